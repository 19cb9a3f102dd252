"""Sources that are made from bytes or from other sources: a part of a file, and a buffered file."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from modelvet_hub.formats.inspection import HEAD_BYTES, Source

MAX_REQUESTS = 32
MAX_FETCHED_BYTES = 16 << 20

CHUNK_BYTES = 1 << 20
_KEPT_BLOCKS = 4


class OutOfRequests(Exception):
    """A check has read all that it may of a remote file. It reports the rest as `unread`."""


class InMemory:
    """Bytes that are already here."""

    cheap = True

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size = len(data)
        self.head = data[:HEAD_BYTES]

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        return read_in_chunks(self, start, end)


class Section:
    """The `size` bytes at `start` in another source, as if they were a file."""

    def __init__(self, whole: Source, start: int, size: int) -> None:
        self._whole, self._start = whole, start
        self.size = size
        self.cheap = whole.cheap

    @cached_property
    def head(self) -> bytes:
        return self.read(0, HEAD_BYTES)

    def read(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        return self._whole.read(self._start + offset, length) if length > 0 else b""

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        return self._whole.chunks(self._start + start, self._start + min(end, self.size))


class Buffered:
    """A source for a check that makes many small reads. It reads ahead, and keeps a few blocks.

    Unless the source is cheap, it raises `OutOfRequests` when a read would take more than
    `requests` requests or `limit` bytes in all.
    """

    def __init__(
        self,
        source: Source,
        *,
        read_ahead: int = 64 << 10,
        requests: int = MAX_REQUESTS,
        limit: int = MAX_FETCHED_BYTES,
    ) -> None:
        self._source, self._read_ahead = source, read_ahead
        self._requests_left, self._bytes_left = requests, limit
        self._blocks: list[tuple[int, bytes]] = []  # each with its offset, the latest first
        self.cheap = source.cheap
        self.head = source.head

    @property
    def size(self) -> int:
        return self._source.size

    def read(self, offset: int, length: int) -> bytes:
        if offset + length <= len(self.head):
            return self.head[offset : offset + length]
        for start, block in self._blocks:
            if start <= offset and offset + length <= start + len(block):
                return block[offset - start : offset - start + length]
        if offset + length > self.size:
            return self.read(offset, self.size - offset) if offset < self.size else b""
        wanted = min(max(length, self._read_ahead), self.size - offset)
        self._count_request(wanted)
        block = self._source.read(offset, wanted)
        if wanted <= max(CHUNK_BYTES, self._read_ahead):
            self._blocks = [(offset, block), *self._blocks[: _KEPT_BLOCKS - 1]]
        return block[:length]

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        end = min(end, self.size)
        if end - start <= CHUNK_BYTES:
            return read_in_chunks(self, start, end)
        self._count_request(end - start)
        return self._source.chunks(start, end)

    def _count_request(self, length: int) -> None:
        if self.cheap:
            return
        if self._requests_left < 1 or self._bytes_left < length:
            raise OutOfRequests
        self._requests_left -= 1
        self._bytes_left -= length


def read_in_chunks(source: Source, start: int, end: int) -> Iterator[bytes]:
    """Implement `Source.chunks` with `Source.read`."""
    while start < end and (chunk := source.read(start, min(end - start, CHUNK_BYTES))):
        yield chunk
        start += len(chunk)
