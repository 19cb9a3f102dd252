"""The `Source` that checks read from. It notes every byte they were shown."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Generator, Iterator

from modelvet_hub.formats.inspection import HEAD_BYTES, SMALL_FILE_BYTES
from modelvet_hub.formats.table import is_named_weights
from modelvet_hub.model.digests import Digests, Hasher, confirmed_sha256
from modelvet_hub.model.listing import Entry

Stream = Callable[[int, int], Generator[bytes, None, None]]

_MAX_HASHED_BYTES = 64 << 20  # no check reads the whole of a longer file
# Spans catch a server that changes its bytes. An archive on disk could need millions of them.
_MAX_SPANS_ON_DISK = 4096


class Span:
    """A run of inspected bytes, which the downloaded file must hold too."""

    __slots__ = ("_hash", "end", "start")

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self._hash = hashlib.sha256()

    def extend(self, data: bytes) -> None:
        self.end += len(data)
        self._hash.update(data)

    def is_in(self, stream: Stream) -> bool:
        """Whether the file that `stream` reads has these very bytes at this place."""
        found = Span(self.start)
        for chunk in stream(self.start, self.end):
            found.extend(chunk)
        return found._hash.digest() == self._hash.digest()


class Reader:
    """Reads one file for the checks, and adds each run of bytes that it reads to `spans`.

    With `hashing`, it also works out the file's digests if the checks happen to read all of it.
    `cheap` says that `stream` reads from a disk, and not by requests.
    """

    def __init__(
        self,
        entry: Entry,
        stream: Stream,
        spans: list[Span],
        *,
        hashing: bool = False,
        cheap: bool = False,
    ) -> None:
        self.size = entry.size
        self.cheap = cheap or entry.size <= SMALL_FILE_BYTES
        self._entry, self._stream = entry, stream
        self._spans = spans
        self._hasher = Hasher(entry) if hashing and entry.size <= _MAX_HASHED_BYTES else None
        self._hashed = 0
        self.head = b""
        # A small file is read whole, and as much of a weights file usually holds its header.
        wide = is_named_weights(entry.name) or entry.size <= SMALL_FILE_BYTES
        self.head = self.read(0, SMALL_FILE_BYTES if wide else HEAD_BYTES)

    def digests(self) -> Digests | None:
        """Return the file's digests, if they cover every byte that the checks were shown."""
        return self._hasher.result() if self._hasher and self._hashed == self.size else None

    def read(self, offset: int, length: int) -> bytes:
        return b"".join(self.chunks(offset, offset + length))

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        if start < 0:
            raise ValueError("A check asked for bytes before the start of a file.")
        end = min(end, self.size)
        if start < min(end, len(self.head)):
            yield self.head[start:end]
        start = max(start, len(self.head))
        if start < end:
            for chunk in self._stream(start, end):
                self._note(start, chunk)
                self._hash(start, chunk)
                start += len(chunk)
                yield chunk

    def _note(self, offset: int, chunk: bytes) -> None:
        if not self._spans or self._spans[-1].end != offset:
            if self.cheap and len(self._spans) >= _MAX_SPANS_ON_DISK:
                return
            self._spans.append(Span(offset))
        self._spans[-1].extend(chunk)

    def _hash(self, offset: int, chunk: bytes) -> None:
        if offset == len(self.head) and (earlier := self.digests()):
            # A second check reads the file again. Each pass has to match the digest by itself.
            confirmed_sha256(self._entry, earlier)
            self._hasher, self._hashed = Hasher(self._entry), offset
            self._hasher.update(self.head)
        if self._hasher and offset == self._hashed:
            self._hasher.update(chunk)
            self._hashed += len(chunk)
        else:
            self._hasher = None  # a server could have sent other bytes the second time
