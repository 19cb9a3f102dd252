"""Reading FlatBuffers, in which a table finds each of its fields through a list of offsets."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.inspection import Source
from modelvet_hub.formats.sources import Buffered

MAX_VECTOR_BYTES = 16 << 20  # of a vector that is read, which a tensor's data never is

_PAGE_BYTES, _KEPT_PAGES, _STEPS_PER_PAGE = 128 << 10, 32, 50


class MalformedBuffer(Exception):
    """The text of the exception says what is wrong, as a clause."""


class Pages:
    """Reads a file in whole pages, since a FlatBuffer is read backwards as often as forwards."""

    def __init__(self, source: Source) -> None:
        self._source = Buffered(source, read_ahead=0)
        self._page = lru_cache(_KEPT_PAGES)(self._fetch)

    def read(self, at: int, length: int) -> bytes:
        if length <= 0:
            return b""
        size = self._source.size
        if not 0 <= at <= size - length:
            raise MalformedBuffer(f"it points to byte {at + length:,}, and has {size:,} bytes")
        if length > MAX_VECTOR_BYTES:
            raise MalformedBuffer("one of its lists is too long to check")
        spend(0.5 + length / 16)
        first, start = divmod(at, _PAGE_BYTES)
        if start + length <= _PAGE_BYTES:
            return self._page(first)[start : start + length]
        pages = map(self._page, range(first, (at + length - 1) // _PAGE_BYTES + 1))
        return b"".join(pages)[start : start + length]

    def number(self, at: int, layout: str) -> int:
        number: int = struct.unpack(layout, self.read(at, struct.calcsize(layout)))[0]
        return number

    def _fetch(self, page: int) -> bytes:
        spend(_STEPS_PER_PAGE)
        return self._source.read(page * _PAGE_BYTES, _PAGE_BYTES)


class Table:
    """One table. A field is named by its slot, which is its place in the schema."""

    def __init__(self, pages: Pages, at: int) -> None:
        self._pages, self._at = pages, at
        slots = at - pages.number(at, "<i")
        count = min(pages.number(slots, "<H") // 2 - 2, 32)
        self._offsets = struct.unpack(f"<{max(count, 0)}H", pages.read(slots + 4, 2 * count))

    @classmethod
    def root(cls, pages: Pages) -> Table:
        return cls(pages, pages.number(0, "<I"))

    def number(self, slot: int, layout: str) -> int:
        at = self._field(slot)
        return self._pages.number(at, layout) if at else 0

    def data(self, slot: int, item_bytes: int = 1) -> bytes:
        """Return the bytes of a text, or of a vector of numbers."""
        start, count = self._vector(slot)
        return self._pages.read(start, count * item_bytes)

    def integers(self, slot: int) -> list[int]:
        return [number for (number,) in struct.iter_unpack("<i", self.data(slot, 4))]

    def tables(self, slot: int) -> Iterator[Table]:
        start, _ = self._vector(slot)
        for index, (offset,) in enumerate(struct.iter_unpack("<I", self.data(slot, 4))):
            yield Table(self._pages, start + 4 * index + offset)

    def _field(self, slot: int) -> int | None:
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return self._at + offset if offset else None

    def _vector(self, slot: int) -> tuple[int, int]:
        if (at := self._field(slot)) is None:
            return 0, 0
        at += self._pages.number(at, "<I")
        return at + 4, self._pages.number(at, "<I")


def flexbuffer_text(data: bytes, index: int) -> bytes:
    """Return a text from a FlexBuffer that is a vector. Its root is at the end."""

    def number(at: int, width: int) -> int:
        if not 0 <= at <= len(data) - width:
            raise MalformedBuffer("the options of a Flex operator are damaged")
        return int.from_bytes(data[at : at + width], "little")

    root_width, root_type = number(len(data) - 1, 1), number(len(data) - 2, 1)
    root = len(data) - 2 - root_width
    vector, width = root - number(root, root_width), 1 << (root_type & 3)
    item_type = number(vector + number(vector - width, width) * width + index, 1)
    text = vector + index * width - number(vector + index * width, width)
    length_width = 1 << (item_type & 3)
    return data[text : text + number(text - length_width, length_width)]
