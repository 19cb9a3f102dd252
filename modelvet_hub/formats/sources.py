"""Sources that are made from bytes or from other sources."""

from __future__ import annotations

from collections.abc import Iterator

from modelvet_hub.formats.inspection import HEAD_BYTES, Source

MAX_REQUESTS = 32
MAX_FETCHED_BYTES = 16 << 20

CHUNK_BYTES = 1 << 20
_KEPT_BLOCKS = 4


class OutOfRequests(Exception):
    """A check has read all that it may of a remote file. It reports the rest as `unread`."""


class Unreadable(Exception):
    """A loader might read on from here, but the check cannot. The text goes on from "it"."""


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
        self._head: bytes | None = None

    @property
    def head(self) -> bytes:
        # Python 3.11's cached_property would hold one lock, for all sources, during a request.
        if self._head is None:
            self._head = self.read(0, HEAD_BYTES)
        return self._head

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
        self.cheap = source.cheap
        self.head = source.head
        # A block is an offset, bytes, and whether the file ends with them. The latest is first.
        self._first = (0, self.head, len(self.head) < HEAD_BYTES)
        self._blocks: list[tuple[int, bytes, bool]] = []

    @property
    def size(self) -> int:
        return self._source.size

    def read(self, offset: int, length: int) -> bytes:
        for start, block, is_last in (*self._blocks, self._first):
            if start <= offset and (is_last or offset + length <= start + len(block)):
                return block[offset - start : offset - start + length]
        wanted = max(length, self._read_ahead)
        self._count_request(wanted)
        block = self._source.read(offset, wanted)
        if wanted <= max(CHUNK_BYTES, self._read_ahead):
            self._blocks = [(offset, block, len(block) < wanted), *self._blocks[: _KEPT_BLOCKS - 1]]
        return block[:length]

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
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


def fits(source: Source, limit: int) -> bool:
    """Whether a source has at most `limit` bytes. No more than that is unpacked to find out."""
    if getattr(source, "size_is_known", True):
        return source.size <= limit
    return not source.read(limit, 1)


def read_in_chunks(source: Source, start: int, end: int) -> Iterator[bytes]:
    """Implement `Source.chunks` with `Source.read`."""
    while start < end and (chunk := source.read(start, min(end - start, CHUNK_BYTES))):
        yield chunk
        start += len(chunk)
