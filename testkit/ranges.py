"""A check's view of a remote weights file, which records the ranges asked for."""

from collections.abc import Iterator

HEAD_BYTES = 256 << 10
PIECE_BYTES = 1 << 20


class RemoteLikeSource:
    """A file of `size` bytes that starts with `start` and goes on with zeros."""

    def __init__(self, start: bytes, size: int) -> None:
        self._start = start
        self.size = size
        self.head = self._bytes(0, min(size, HEAD_BYTES))
        self.requests: list[tuple[int, int]] = []
        self.delivered = len(self.head)

    @property
    def asked(self) -> int:
        return len(self.head) + sum(end - start for start, end in self.requests)

    def read(self, offset: int, length: int) -> bytes:
        return b"".join(self.chunks(offset, min(offset + length, self.size)))

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        assert 0 <= start < end <= self.size
        self.requests.append((start, end))
        for offset in range(start, end, PIECE_BYTES):
            piece = self._bytes(offset, min(end, offset + PIECE_BYTES))
            self.delivered += len(piece)
            yield piece

    def _bytes(self, start: int, end: int) -> bytes:
        return self._start[start:end].ljust(end - start, b"\0")
