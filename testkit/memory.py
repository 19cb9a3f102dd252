"""A check's view of bytes in memory."""


class MemorySource:
    """Counts the reads that would have been requests."""

    def __init__(self, data: bytes, *, cheap: bool = False) -> None:
        self.cheap = cheap
        self.data = data
        self.size = len(data)
        self.head = data[:8192]
        self.requests = 0
        self.bytes_read = len(self.head)

    def read(self, offset: int, length: int) -> bytes:
        return b"".join(self.chunks(offset, offset + length))

    def chunks(self, start: int, end: int):
        assert start >= 0
        end = min(end, self.size)
        if end > max(start, len(self.head)):
            self.requests += 1
            self.bytes_read += end - max(start, len(self.head))
        for offset in range(start, end, 1 << 20):
            yield self.data[offset : min(end, offset + (1 << 20))]
