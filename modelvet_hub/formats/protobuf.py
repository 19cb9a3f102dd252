"""Reading the wire format of Protocol Buffers, in which ONNX and TensorFlow store their graphs.

A message is a run of fields, each a tag and a value. A value that holds text, bytes or another
message is given as its place in the file, so a tensor's data is skipped and never loaded.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.inspection import Source
from modelvet_hub.formats.sources import (
    CHUNK_BYTES,
    MAX_FETCHED_BYTES,
    MAX_REQUESTS,
    Buffered,
    OutOfRequests,
)

VARINT, FIXED64, LENGTH, _GROUP_START, _GROUP_END, FIXED32 = range(6)
MAX_MESSAGE_BYTES = 2**31 - 1  # these two are the limits of the protobuf libraries
MAX_DEPTH = 100
MAX_TEXT_BYTES = 4096  # a longer name is cut, and then matches no operator and no file

_FIRST_READ = 32 << 10
_FIELD_HEAD_BYTES = 20  # a tag and a number
_STEPS_PER_FIELD = 0.5
_JUMPS_TO_ESTIMATE = 3
_HIGH_BITS = bytes(byte & 0x80 for byte in range(256))

Span: TypeAlias = tuple[int, int]
# What some fields of a message hold, by tag: a message, or packed numbers of some wire type.
Schema: TypeAlias = Mapping[int, "Schema | int"]


def tag(number: int, wire_type: int = LENGTH) -> int:
    """Return the tag of a field. Parsers ignore a field that comes with another wire type."""
    return number << 3 | wire_type


def signed(number: int) -> int:
    """Read a field's value as an int64."""
    return number - (1 << 64) if number >> 63 else number


class MalformedMessage(Exception):
    """No protobuf library parses these bytes. The text of the exception says why, as a clause."""

    def __init__(self, reason: str, offset: int) -> None:
        super().__init__(reason)
        self.offset = offset


class Messages:
    """The messages in one file. Reading raises `OutOfRequests` after `requests` requests."""

    def __init__(self, source: Source, requests: int = MAX_REQUESTS) -> None:
        limit = max(MAX_FETCHED_BYTES, 2 * requests * _FIRST_READ)
        self._source = Buffered(source, read_ahead=0, requests=requests, limit=limit)
        self._is_patient = source.cheap or requests > MAX_REQUESTS
        self._start, self._block = 0, source.head
        self._unpaid = 0
        self.whole: Span = (0, source.size)

    def fields(self, *spans: Span) -> Iterator[tuple[int, int, int]]:
        """Yield the tag of each field, then its value's start and end, or else its number twice.

        A message that is given in several parts is their fields together.
        """
        for start, end in spans:
            at, base, block = start, self._start, self._block
            groups: list[int] = []
            count = jumps = 0
            while at < end:
                index = at - base
                if index < 0 or index + _FIELD_HEAD_BYTES > len(block) < end - base:
                    jumps += at > self._start + len(self._block)
                    self._give_up_early(jumps, at - start, end - at)
                    self._pay(count)
                    self._load(at, min(_FIELD_HEAD_BYTES, end - at))
                    base, block, count = self._start, self._block, 0
                    index = at - base
                field = at
                try:
                    key, index = block[index], index + 1
                    if key > 0x7F:
                        key, index = _varint(block, index - 1, 5)
                        key &= 0xFFFFFFFF
                    wire_type, value = key & 7, 0
                    if wire_type in (LENGTH, VARINT):
                        value, index = block[index], index + 1
                        if value > 0x7F:
                            value, index = _varint(block, index - 1, 10)
                except IndexError:
                    raise self._past_the_end(field, base + len(block) + 1, end) from None
                except OverflowError:
                    raise MalformedMessage("a number has too many bytes", field) from None
                first = at = base + index
                count += 1
                if key < 8 or wire_type > FIXED32:
                    raise MalformedMessage("a field has an impossible tag", field)
                if wire_type == LENGTH:
                    at += value
                elif wire_type in (FIXED32, FIXED64):
                    at += 4 if wire_type == FIXED32 else 8
                elif wire_type != VARINT:
                    _follow_group(groups, key, field)
                    continue
                if at > end:
                    raise self._past_the_end(field, at, end)
                if not groups:  # no schema here has groups, so what is inside one is ignored
                    yield (key, value, value) if wire_type == VARINT else (key, first, at)
            if groups or at > end:
                raise MalformedMessage("a group of fields is not closed", start)
            self._pay(count + 2)

    def spans(self, wanted: int, *spans: Span) -> Iterator[Span]:
        """Yield the place of each field that has this tag."""
        return ((start, end) for key, start, end in self.fields(*spans) if key == wanted)

    def read(self, start: int, end: int) -> bytes:
        if end - start > CHUNK_BYTES:
            return b"".join(self._source.chunks(start, end))
        if start < self._start or end > self._start + len(self._block):
            self._load(start, end - start)
        return self._block[start - self._start : end - self._start]

    def text(self, start: int, end: int) -> str:
        return self.read(start, min(end, start + MAX_TEXT_BYTES)).decode(errors="replace")

    def text_of(self, wanted: int, *spans: Span) -> str:
        """Return the text of the last field that has this tag, as parsers do."""
        last = (0, 0)
        for last in self.spans(wanted, *spans):  # noqa: B007
            pass
        return self.text(*last) if last[1] else ""

    def numbers(self, start: int, end: int) -> Iterator[int]:
        """Yield the integers of a packed field."""
        self.count_packed(start, end, VARINT)
        while start < end:
            self._pay(2)
            number, length = _varint(self.read(start, min(end, start + 10)), 0, 10)
            start += length
            yield number

    def count_packed(self, start: int, end: int, wire_type: int) -> int:
        """Count the numbers of a packed field. Only integers have to be read for that."""
        if wire_type != VARINT:
            count, rest = divmod(end - start, 4 if wire_type == FIXED32 else 8)
            if rest:
                raise MalformedMessage("a list ends inside a number", start)
            return count
        count, tail = 0, b""
        for at in range(start, end, CHUNK_BYTES):
            # A number ends with its first byte whose high bit is clear.
            bits = self.read(at, min(end, at + CHUNK_BYTES)).translate(_HIGH_BITS)
            if b"\x80" * 10 in tail + bits:
                raise MalformedMessage("a number has too many bytes", at)
            count, tail = count + bits.count(0), bits[-9:]
        if tail and tail[-1] > 0x7F:
            raise MalformedMessage("a list ends inside a number", start)
        return count

    def validate(self, inner: Schema | int | None, start: int, end: int, depth: int = 0) -> None:
        """Parse a field's value as its schema says, only to find out whether it is malformed."""
        if depth > MAX_DEPTH:
            raise MalformedMessage(f"messages are nested more than {MAX_DEPTH} deep", start)
        if isinstance(inner, int):
            self.count_packed(start, end, inner)
        elif inner is not None:
            for key, first, last in self.fields((start, end)):
                if key in inner:
                    self.validate(inner[key], first, last, depth + 1)

    def _load(self, start: int, length: int) -> None:
        """Make the block hold these bytes. Reading on from the last block reads ever further."""
        end = self._start + len(self._block)
        if self._start <= start and start + length <= end:
            return
        head = self._source.head
        if start + length <= len(head):
            self._start, self._block = 0, head
            return
        ahead = max(4 * len(self._block), _FIRST_READ) if self._start <= start <= end else 0
        ahead = min(ahead or _FIRST_READ, CHUNK_BYTES)
        self._start, self._block = start, self._source.read(start, max(length, ahead))

    def _give_up_early(self, jumps: int, done: int, left: int) -> None:
        """Each large tensor costs a request to skip. Stop once it is clear that too many remain."""
        if self._is_patient or jumps <= _JUMPS_TO_ESTIMATE:
            return
        if (jumps - 1) * left > 2 * MAX_REQUESTS * done:
            raise OutOfRequests

    def _pay(self, fields: int) -> None:
        self._unpaid += fields
        if self._unpaid > 256:
            spend(self._unpaid * _STEPS_PER_FIELD)
            self._unpaid = 0

    def _past_the_end(self, field: int, field_end: int, end: int) -> MalformedMessage:
        if end == self.whole[1]:
            reason = f"a field needs {field_end:,} bytes, and the file ends after {end:,}"
            return MalformedMessage(reason, field)
        return MalformedMessage("a field runs past the end of the message that holds it", field)


def _varint(data: bytes, at: int, most_bytes: int) -> tuple[int, int]:
    """Return the number at `at`, and where it ends."""
    number = 0
    for shift in range(0, 7 * most_bytes, 7):
        byte, at = data[at], at + 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number & 0xFFFFFFFFFFFFFFFF, at
    raise OverflowError


def _follow_group(groups: list[int], key: int, offset: int) -> None:
    if key & 7 == _GROUP_START and len(groups) < MAX_DEPTH:
        groups.append(key >> 3)
    elif key & 7 == _GROUP_START or not groups or groups.pop() != key >> 3:
        raise MalformedMessage("a field has an impossible tag", offset)
