"""Reading a pickle's bytes in order, in few requests and bounded memory."""

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.inspection import HEAD_BYTES, Source
from modelvet_hub.formats.sources import Unreadable

_FIRST_WINDOW, _LAST_WINDOW = 64 << 10, 4 << 20


class Malformed(Exception):
    """A loader would fail here too. The text goes on from "it", as in "ends too early"."""


class CannotFollow(Unreadable):
    """A loader might carry on from here, but the check cannot."""


class Stream:
    """Reads forward through a growing window, and jumps over what it is told to skip."""

    def __init__(self, source: Source, position: int = 0) -> None:
        self.position = position
        self.source = source
        self._start, self._buffer = 0, source.head[:HEAD_BYTES]
        self._window = _FIRST_WINDOW
        self._ended = len(self._buffer) < HEAD_BYTES

    def peek(self, length: int) -> bytes:
        index = self.position - self._start
        if index + length > len(self._buffer) and not self._ended:
            self._refill(length)
            index = 0
        return self._buffer[index : index + length]

    def take(self, length: int) -> bytes:
        index = self.position - self._start
        data = self._buffer[index : index + length]
        if len(data) < length and len(data := self.peek(length)) < length:
            raise Malformed("ends too early")
        self.position += length
        return data

    def skip(self, length: int) -> None:
        self.position += length

    def line(self, most: int) -> bytes:
        """Move past the next newline, and return up to `most` bytes of what came before it."""
        kept = b""
        while self.peek(1):
            index = self.position - self._start
            newline = self._buffer.find(b"\n", index)
            end = len(self._buffer) if newline < 0 else newline
            kept += self._buffer[index : min(end, index + most - len(kept))]
            self.position += end - index
            if newline >= 0:
                self.position += 1
                return kept
        raise Malformed("ends too early")

    def _refill(self, length: int) -> None:
        index = self.position - self._start
        if index > len(self._buffer) + self._window:
            self._window = _FIRST_WINDOW
        kept = self._buffer[index:]
        wanted = max(length - len(kept), self._window)
        data = self.source.read(self.position + len(kept), wanted)
        spend(5 + len(data) / 512)
        self._ended = len(data) < wanted
        self._start, self._buffer = self.position, kept + data
        self._window = min(4 * self._window, _LAST_WINDOW)
