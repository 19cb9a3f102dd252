"""One file being written in parts, hashed as they arrive, and confirmed.

Parts arrive in any order. The unbroken run of bytes from the start of the file is called its
prefix. Hashing and comparing follow the prefix as it grows, and both read back what was written,
so what they confirm is what will be published.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from modelvet_hub.gate.evidence import Examined
from modelvet_hub.gate.reader import Span
from modelvet_hub.hub.remote_file import RangesIgnored
from modelvet_hub.model.digests import Digests, Hasher, confirmed_sha256, digests_of
from modelvet_hub.model.errors import CouldNotCheck, WrongBytes
from modelvet_hub.model.observer import Observer
from modelvet_hub.store.disk import read_range
from modelvet_hub.store.staging import Leftovers, Range, StagedFile

_TWO_ANSWERS = "The server sent one set of bytes to be inspected and another to be kept."


class FileFailed(Exception):
    """The download of these files failed, or brought the wrong bytes."""

    def __init__(self, paths: Sequence[str], error: Exception) -> None:
        self.paths, self.error = paths, error


class Watcher(Protocol):
    """Follows files as they arrive in staging, to pass their bytes on. Any thread may call it."""

    def ready(self, path: str, file: Path, count: int, sha256: str) -> None:
        """The first `count` bytes of `file` are written, and agree with what was inspected.

        `sha256` is the digest of those bytes. The count only grows, and reaches the size once the
        whole file is confirmed. Open the file in this call, since it is renamed later. The call
        holds up the download, so it must be quick.
        """

    def withdrawn(self, path: str) -> None:
        """The bytes announced so far are wrong. If the file starts over, so does the count."""


def require_inspected(examined: Examined, file: Path) -> None:
    """Raise WrongBytes unless the file holds every byte that the checks were shown."""
    if not all(_holds(file, span) for span in examined.spans):
        raise WrongBytes(_TWO_ANSWERS)


class Download:
    """One blob on its way into staging. `sharers` are the files that have these bytes."""

    _gaps: list[Range]  # what has not been handed out as a part yet
    _written: dict[int, int]  # the start and the present end of each range that has bytes
    _last_range: int  # the start of the range in which the prefix ends
    _prefix: int
    _spans: list[Span]  # those not yet found in the prefix, with the earliest at the end
    _differs: bool  # one of them is not there
    _agreed: int  # the prefix, up to the first of those spans and without the file's last byte
    _hashed: int
    _hasher_in_use: Hasher | None

    def __init__(
        self,
        sharers: list[Examined],
        staged: StagedFile,
        observer: Observer,
        watcher: Watcher | None = None,
    ) -> None:
        self.sharers = sharers
        self.paths = [examined.file.entry.path for examined in sharers]
        self.file = sharers[0].file
        self.entry = self.file.entry
        self.staged = staged
        self.resumed = 0  # the bytes that an earlier run left
        self.reused = 0  # the bytes that came from an earlier revision
        self.digests: Digests | None = None  # set once the file is confirmed
        self._observer = observer
        self._watcher = watcher
        self._growing = threading.Lock()
        self._hashing = threading.Lock()
        self._begin([])

    def open(self, leftovers: Leftovers | None) -> None:
        """Create the staged file, with whatever `leftovers` has of it."""
        self._begin(self.staged.open(leftovers))
        self._extend_prefix()

    def restart(self) -> None:
        """Throw away what has arrived, and begin again."""
        self.discard()
        self.staged.restart()
        self._begin([])

    def discard(self) -> None:
        """Throw away what has arrived, since it is wrong."""
        with self._growing:
            self._differs = True  # parts that are still arriving must announce nothing more
            if self._watcher:
                for path in self.paths:
                    self._watcher.withdrawn(path)
        self.staged.discard()

    @property
    def sizes(self) -> dict[str, int]:
        """Files with the same content are fetched once, so only the first counts its bytes."""
        return dict.fromkeys(self.paths, 0) | {self.entry.path: self.entry.size}

    @property
    def bytes_to_fetch(self) -> int:
        return sum(end - start for start, end in self._gaps)

    def has_any_of(self, offset: int) -> bool:
        """Tell whether any of the bytes from this offset on has arrived."""
        return not any(start <= offset and end == self.entry.size for start, end in self._gaps)

    def supply(self, head: memoryview) -> None:
        """Write the first bytes of the file, which have been fetched already, where they lack."""
        while self._gaps and (first := self._gaps[0][0]) < len(head) and not self._differs:
            start, end = self.next_part(len(head) - first)
            self._write(start, [head[start:end]], is_news=False)

    def needs_parts(self) -> bool:
        """Tell whether there is a part left to hand out that is worth fetching."""
        return bool(self._gaps) and not self._ranges_ignored and not self._differs

    def next_part(self, most: int) -> Range:
        """Hand out the first range that is still to be fetched, of at most `most` bytes."""
        start, end = self._gaps.pop(0)
        if end - start > most:
            self._gaps.insert(0, (start + most, end))
        return start, min(end, start + most)

    def write_kept(self, content: bytes) -> None:
        """Write and confirm a small file, all of which was fetched for the checks."""
        self._gaps.clear()
        while self._spans:
            if not self._spans.pop().is_in(lambda a, b: (piece for piece in [content[a:b]])):
                raise WrongBytes(_TWO_ANSWERS)
        self.staged.write(0, [content], partial(self._observer.received, self.entry.path))
        self._accept(digests_of(self.entry, [content]))

    def fetch(self, start: int, end: int) -> None:
        """Write one part. The caller holds a download slot."""
        file = self.file
        if file.copy:
            chunks: Iterable[bytes] = read_range(file.copy, start, end)
        else:
            assert file.remote
            chunks = file.remote.download(start, end)
        try:
            self._write(start, chunks)
        except RangesIgnored:
            self._ranges_ignored = True

    def hash_prefix(self) -> None:
        """Hash and announce what agrees with the inspection, unless another thread is at it."""
        while self._hashed < self._agreed and self._hashing.acquire(blocking=False):
            try:
                for chunk in read_range(self.staged.path, self._hashed, self._agreed):
                    self._hasher.update(chunk)
                    self._hashed += len(chunk)
                    self._announce()
            finally:
                self._hashing.release()

    def confirm(self) -> None:
        """Raise WrongBytes unless the staged file is both the listed one and the inspected one."""
        size = self.entry.size
        if self._prefix < size and not self._differs:
            # Only a server without ranges leaves gaps. What lies past the first is written anew.
            self._written, self._last_range = {}, self._prefix
            self._write(self._prefix, self.file.stream(self._prefix, size))
        if self._differs or self._spans:
            raise WrongBytes(_TWO_ANSWERS)
        self.hash_prefix()
        for chunk in read_range(self.staged.path, self._hashed, size):  # the last byte
            self._hasher.update(chunk)
        self._accept(self._hasher.result())

    def confirm_reused(self, digests: Digests, count: int) -> None:
        """Like `confirm`, when the last `count` bytes were copied in and have these digests."""
        for examined in self.sharers:
            require_inspected(examined, self.staged.path)
        self._accept(digests)
        self.reused = count

    def _accept(self, digests: Digests) -> None:
        for examined in self.sharers:
            sha256 = confirmed_sha256(examined.file.entry, digests)
            if examined.sha256 not in (None, sha256):
                raise WrongBytes(_TWO_ANSWERS)
        self.digests, self._hashed = digests, self.entry.size
        self._announce()

    @property
    def _hasher(self) -> Hasher:
        """It is made on first use, since thousands of small files need none."""
        self._hasher_in_use = self._hasher_in_use or Hasher(self.entry)
        return self._hasher_in_use

    def _begin(self, written: list[Range]) -> None:
        size = self.entry.size
        edges = [0, *(edge for each in written for edge in each), size]
        self._gaps = [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
        self._written = dict(written)
        self._last_range = self._prefix = self._agreed = self._hashed = 0
        spans = [span for each in self.sharers for span in each.spans if span.start < span.end]
        self._spans = sorted(spans, key=lambda span: -span.start)
        self._differs = self._ranges_ignored = False
        self._hasher_in_use = None
        self.resumed = sum(end - start for start, end in written)

    def _write(
        self, start: int, chunks: Iterable[bytes | memoryview], is_news: bool = True
    ) -> None:
        def written(count: int) -> None:
            self._written[start] = self._written.get(start, start) + count
            if is_news:
                self._observer.received(self.entry.path, count)
            if start <= self._prefix:  # the other parts are spared the lock
                self._extend_prefix()
            if self._differs and not self.resumed:  # a resumed file gets a second chance
                raise WrongBytes(_TWO_ANSWERS)
            if self._watcher:
                self.hash_prefix()  # on a slow line, it could not wait for the end of the part

        self.staged.write(start, chunks, written)

    def _extend_prefix(self) -> None:
        """Follow the ranges that join up, and compare each inspected span as soon as it is in."""
        with self._growing:
            self._prefix = self._written.get(self._last_range, self._prefix)
            while self._prefix != self._last_range and self._prefix in self._written:
                self._last_range, self._prefix = self._prefix, self._written[self._prefix]
            while self._spans and self._spans[-1].end <= self._prefix and not self._differs:
                self._differs = not _holds(self.staged.path, self._spans.pop())
            if not self._differs:
                held_back = self._spans[-1].start if self._spans else self.entry.size - 1
                self._agreed = min(self._prefix, held_back)

    def _announce(self) -> None:
        if not self._watcher:
            return
        with self._growing:
            sha256 = (self.digests or self._hasher.result()).sha256
            for path in () if self._differs else self.paths:
                self._watcher.ready(path, self.staged.path, self._hashed, sha256)


@contextmanager
def blaming(download: Download) -> Iterator[None]:
    """Turn an error in the block into a FileFailed that names the files of this download."""
    try:
        yield
    except WrongBytes as error:
        raise FileFailed(download.paths, error) from None
    except CouldNotCheck as error:
        raise FileFailed(download.paths[:1], error) from None


def _holds(file: Path, span: Span) -> bool:
    return span.is_in(partial(read_range, file))
