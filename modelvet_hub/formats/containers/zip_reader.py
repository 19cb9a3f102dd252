"""Reading a zip archive by ranges, and the ways in which two zip readers could disagree about it.

`zipfile.ZipFile` is not used, since it holds the whole directory in memory. This reader finds the
same directory, and lists it a piece at a time.
"""

import struct
import zlib
from collections.abc import Iterator
from itertools import pairwise
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, ZipInfo

from modelvet_hub.formats.budget import BYTES_PER_STEP, spend
from modelvet_hub.formats.containers.decompression import Decompressed
from modelvet_hub.formats.containers.members import Member
from modelvet_hub.formats.inspection import HEAD_BYTES, Source
from modelvet_hub.formats.sources import Buffered, InMemory, Section, Unreadable, read_in_chunks
from modelvet_hub.model.wording import quoted

MAX_LISTED_BYTES = 8 << 20  # of a directory that is held in memory, or fetched by one request
MAX_WHOLE_MEMBER_BYTES = 32 << 20

AMBIGUOUS_DIRECTORY = "has a zip directory that readers could find in different places"

_TAIL_BYTES = 66 << 10  # the end record with the longest comment
_END = struct.Struct("<4s6xHII2x")  # the number of entries, the directory's size and its offset
_ZIP64_END = struct.Struct("<4s28xQQQ4s4xQ4x")  # the same, and the locator with the record's offset
_ENTRY = struct.Struct("<4s4xHH4x3I3H4xII")
_LONGEST_ENTRY = _ENTRY.size + 3 * 0xFFFF
_LOCAL = struct.Struct("<4s2xHH4x3IHH")
_ENCRYPTED, _SIZES_FOLLOW_DATA, _UTF8_NAME = 0x41, 0x08, 0x800
_ZIP64_FIELD, _UNICODE_PATH_FIELD = 0x0001, 0x7075
_METHODS = {ZIP_DEFLATED: "deflate", ZIP_BZIP2: "bz2", ZIP_LZMA: "lzma", 93: "zstd"}


class Damaged(Unreadable):
    """This reader cannot open the zip. Others forgive more."""

    def __init__(self) -> None:
        super().__init__("is a damaged zip archive")


class Zip:
    """A zip archive. A member's `orig_filename` is the name that is stored, whatever it holds."""

    def __init__(self, source: Source, depth: int = 0) -> None:
        self._source, self._depth = Buffered(source, read_ahead=32 << 10), depth
        tail_start = max(0, source.size - _TAIL_BYTES)
        tail = self._source.read(tail_start, _TAIL_BYTES)
        end = tail.rfind(b"PK\x05\x06", 0, max(0, len(tail) - _END.size + 4))
        if end < 0:
            raise Damaged
        _, self._stated_count, size, stated_start = _END.unpack_from(tail, end)
        self._has_comment = end + _END.size < len(tail)
        located = True
        if end >= _ZIP64_END.size and tail.startswith(b"PK\x06\x07", end - 20):
            magic, count, size64, start64, _, place = _ZIP64_END.unpack_from(
                tail, end - _ZIP64_END.size
            )
            located = (magic, place) == (b"PK\x06\x06", tail_start + end - _ZIP64_END.size)
            if magic == b"PK\x06\x06":
                self._stated_count, size, stated_start = count, size64, start64
                end -= _ZIP64_END.size
        # As in zipfile, the directory ends where the end record starts, and offsets move with it.
        self._directory = range(tail_start + end - size, tail_start + end)
        self._shift = self._directory.start - stated_start
        self.directory_is_ambiguous = bool(self._shift) or not located  # others go by the offsets
        if self._directory.start < 0:
            raise Damaged
        self.can_be_listed = size <= MAX_LISTED_BYTES
        self._members: list[ZipInfo] | None = None

    @property
    def members(self) -> list[ZipInfo]:
        """All the members, in the order in which they lie in the file."""
        if not self.can_be_listed:
            raise Unreadable("is too large to read to the end")
        if self._members is None:
            self._members = sorted(self.entries(), key=lambda member: member.header_offset)
        return self._members

    def entries(self) -> Iterator[ZipInfo]:
        """Yield the members in the directory's order, however many there are."""
        at, end = self._directory.start, self._directory.stop
        while at < end:
            length = min(end - at, MAX_LISTED_BYTES)
            spend(length / 8)
            block = self._source.read(at, length)
            # An entry that may not be whole is left for the next block.
            stop = len(block) - (_LONGEST_ENTRY if len(block) == MAX_LISTED_BYTES else 0)
            index = 0
            while index < max(stop, 1):
                member, index = self._entry(block, index)
                yield member
            at += index

    def _entry(self, block: bytes, at: int) -> tuple[ZipInfo, int]:
        """Parse one entry of the directory, and return it with the start of the next."""
        if not block.startswith(b"PK\x01\x02", at) or at + _ENTRY.size > len(block):
            raise Damaged
        _, flags, method, crc, packed, size, *lengths, mode, offset = _ENTRY.unpack_from(block, at)
        at += _ENTRY.size
        name, extra = block[at : at + lengths[0]], block[at + lengths[0] : at + sum(lengths[:2])]
        member = ZipInfo(name.decode("utf-8" if flags & _UTF8_NAME else "cp437", "replace"))
        numbers = [size, packed, offset]
        for field, data in _extra_fields(extra):
            if field == _ZIP64_FIELD:
                wide = (int.from_bytes(data[n : n + 8], "little") for n in (0, 8, 16))
                numbers = [next(wide) if number == 0xFFFFFFFF else number for number in numbers]
            elif field == _UNICODE_PATH_FIELD and data[5:]:
                member.filename = data[5:].decode(errors="replace")
        member.flag_bits, member.compress_type, member.CRC = flags, method, crc
        member.file_size, member.compress_size = numbers[:2]
        member.header_offset, member.external_attr = numbers[2] + self._shift, mode
        return member, at + sum(lengths)

    def data_offset(self, member: ZipInfo) -> int:
        """Return where a member's stored bytes start in the file."""
        *_, name_length, extra_length = self._local_header(member)
        return member.header_offset + _LOCAL.size + name_length + extra_length

    def content(self, member: ZipInfo) -> Source:
        """Give access to a member, which is read and unpacked only as far as it is asked for."""
        start, name = self.data_offset(member), member.filename
        if member.flag_bits & _ENCRYPTED:
            raise Unreadable(f"has an encrypted member, {quoted(name)}")
        if member.compress_type == ZIP_STORED:
            unpacked: Source = Section(self._source, start, member.compress_size)
        elif method := _METHODS.get(member.compress_type):
            packed = Section(self._source, start, member.compress_size)
            data = _LzmaFile(packed) if method == "lzma" else packed
            unpacked = Decompressed(method, data, self._depth)
        else:
            raise Unreadable(f"packs {quoted(name)} in an unusual way")
        head = unpacked.head
        if len(head) != min(member.file_size, HEAD_BYTES):
            raise Unreadable(f"has a zip entry that contradicts itself ({quoted(name)})")
        return InMemory(head) if len(head) < HEAD_BYTES else Member(unpacked, 0, member.file_size)

    def read_checked(self, member: ZipInfo) -> bytes:
        """Read a whole member as PyTorch would, and compare its checksum."""
        if member.file_size > MAX_WHOLE_MEMBER_BYTES:
            raise Unreadable("is too large to read to the end")
        spend(member.file_size / BYTES_PER_STEP)
        if member.compress_type == ZIP_STORED:  # one request, where `content` could take two
            data = self._source.read(self.data_offset(member), member.file_size)
        elif member.compress_type == ZIP_DEFLATED:
            data = self.content(member).read(0, member.file_size)
        else:
            raise Unreadable(f"packs {quoted(member.filename)} in an unusual way")
        if zlib.crc32(data) != member.CRC or member.flag_bits & _ENCRYPTED:
            raise Damaged
        return data

    def _local_header(self, member: ZipInfo) -> tuple[int, ...]:
        offset = member.header_offset
        header = self._source.read(offset, _LOCAL.size) if offset >= 0 else b""
        if len(header) < _LOCAL.size or not header.startswith(b"PK\x03\x04"):
            raise Damaged
        return _LOCAL.unpack(header)[1:]

    def header_agrees(self, member: ZipInfo) -> bool:
        """Whether a member's own header says what the directory says."""
        flags, method, *stated, _, _ = self._local_header(member)
        expected = (member.CRC, member.compress_size, member.file_size)
        return (flags, method) == (member.flag_bits, member.compress_type) and all(
            value in (wanted, 0xFFFFFFFF) or (value == 0 and flags & _SIZES_FOLLOW_DATA)
            for value, wanted in zip(stated, expected, strict=True)
        )

    def disagreements(self) -> Iterator[str]:
        """Yield each way in which two zip readers could see different members here."""
        if not self.directory_is_where_stated(len(self.members)):
            yield AMBIGUOUS_DIRECTORY
        seen: set[str] = set()
        for member in self.members:
            name = member.filename.lower()  # PyTorch looks names up in any case
            if name in seen:
                yield f"has two zip entries named {quoted(member.filename)}"
            seen.add(name)
            uneven = member.compress_type == ZIP_STORED and member.compress_size != member.file_size
            if uneven or member.orig_filename != member.filename:
                yield f"has a zip entry that contradicts itself ({quoted(member.filename)})"
        for member, following in pairwise(self.members):
            if member.header_offset + _LOCAL.size + member.compress_size > following.header_offset:
                yield f"has zip entries that overlap ({quoted(member.filename)})"

    def directory_is_where_stated(self, count: int) -> bool:
        """Whether PyTorch, which goes by the stated offset and count, finds the same entries."""
        regular = not (self.directory_is_ambiguous or self._has_comment)
        return regular and count == self._stated_count


def _extra_fields(extra: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + 4 <= len(extra):
        field, length = struct.unpack_from("<HH", extra, at)
        at += 4 + length
        yield field, extra[at - length : at]


class _LzmaFile:
    """LZMA data with the header of a .lzma file of unknown length, in place of a zip's."""

    def __init__(self, packed: Source) -> None:
        self._packed, self._header = packed, packed.read(4, 5) + b"\xff" * 8
        self.size, self.cheap = packed.size + 4, packed.cheap
        self.head = self.read(0, HEAD_BYTES)

    def read(self, offset: int, length: int) -> bytes:
        start = self._header[offset : offset + length]
        return start + self._packed.read(max(offset, len(self._header)) - 4, length - len(start))

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        return read_in_chunks(self, start, end)
