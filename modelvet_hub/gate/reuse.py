"""Building a weights file from its new header and the tensor data of an earlier revision.

In GGUF and safetensors, the tensor data follows the header and runs to the end of the file. So two
files with the same tensor table have their data at the same distance from the end, however much
their headers differ. A few ranges are compared there, and if they agree, the old data is copied.
That is only a guess until the Hub's digest confirms it. A wrong guess is downloaded over.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from modelvet_hub.gate.context import Context
from modelvet_hub.gate.download import Download, blaming
from modelvet_hub.gate.reader import Stream
from modelvet_hub.hub.remote_file import RangesIgnored, RemoteFile
from modelvet_hub.model.digests import Hasher
from modelvet_hub.model.errors import CouldNotCheck, WrongBytes
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.store.disk import read_range
from modelvet_hub.store.store import Store
from modelvet_hub.system.workers import for_each

_SUFFIXES = (".gguf", ".safetensors")
_SMALLEST_BYTES = 1 << 20  # less tensor data than this is simply fetched
_LARGEST_HEADER_BYTES = 64 << 20
_KEPT_HEADER_BYTES = 32 << 20  # for all of a repo's files together
_CANDIDATES = 3  # for each file
_SAMPLES, _SAMPLE_BYTES = 17, 2048
_FILES_AT_ONCE = 4


class EarlierFiles:
    """The files in a store that may hold the tensor data of a commit's files."""

    def __init__(self, store: Store, listing: Listing) -> None:
        self._listing = listing
        self._store = store
        self._room = _KEPT_HEADER_BYTES

    def like(self, entry: Entry) -> list[tuple[Path, int]]:
        """List the likeliest files with their sizes: those of its name, or else renamed ones."""
        if entry.size <= _SMALLEST_BYTES or not entry.path.lower().endswith(_SUFFIXES):
            return []
        found = _sizes([folder / entry.path for folder in self._folders])
        found = found or sorted(self._renamed, key=lambda file: abs(file[1] - entry.size))
        near = [file for file in found if abs(file[1] - entry.size) <= _LARGEST_HEADER_BYTES]
        return near[:_CANDIDATES]

    def keeping_header(self, stream: Stream, header: bytearray) -> Stream:
        """Wrap a stream so that what it reads from the start on is added to `header`.

        A vocabulary takes megabytes, which would otherwise be fetched a second time.
        """

        def read(start: int, end: int) -> Generator[bytes]:
            for chunk in stream(start, end):
                if start == len(header) and len(chunk) <= self._room:
                    self._room -= len(chunk)
                    header.extend(chunk)
                start += len(chunk)
                yield chunk

        return read

    @cached_property
    def _folders(self) -> list[Path]:
        return self._store.revision_folders(str(self._listing.commit))

    @cached_property
    def _renamed(self) -> list[tuple[Path, int]]:
        listed = self._listing.all_paths
        return _sizes(
            [
                folder / path
                for folder in self._folders
                for path in self._store.downloaded_in(folder)
                if path.lower().endswith(_SUFFIXES) and path not in listed
            ]
        )


def reuse_data(context: Context, earlier: EarlierFiles, downloads: Sequence[Download]) -> None:
    """Complete each download that an earlier file has the data for. The others stay as they are."""

    def attempt(download: Download) -> None:
        # The checks have read the whole header, and perhaps a little more.
        start, size = download.sharers[0].spans[0].end, download.entry.size
        if start > min(size - _SMALLEST_BYTES, _LARGEST_HEADER_BYTES) or download.has_any_of(start):
            return
        with blaming(download), suppress(RangesIgnored):
            for file, old_size in earlier.like(download.entry):
                shift = old_size - size
                if start + shift >= 0 and _samples_agree(context, download, start, file, shift):
                    context.observer.reusing(download.entry.path)
                    _build(download, start, file, shift)
                    return  # each wrong guess costs a copy, so there is only one

    wanted = [each for each in downloads if _is_weights(each) and earlier.like(each.entry)]
    for_each(attempt, wanted, _FILES_AT_ONCE)


def _is_weights(download: Download) -> bool:
    examined = download.sharers[0]
    is_remote = isinstance(download.file.remote, RemoteFile) and bool(examined.spans)
    inspection = examined.inspection if is_remote else None
    return inspection is not None and inspection.format in ("gguf", "safetensors")


def _samples_agree(context: Context, download: Download, start: int, old: Path, shift: int) -> bool:
    """Compare ranges from all over the data. Other weights most often fail at the first."""
    remote, slots = download.file.remote, context.client.download_slots
    assert remote
    last = download.entry.size - _SAMPLE_BYTES
    offsets = [start + (last - start) * n // (_SAMPLES - 1) for n in range(_SAMPLES)]
    differing: list[int] = []

    def compare(offset: int) -> None:
        if differing:
            return
        slots.acquire()
        try:
            new = b"".join(remote.download(offset, offset + _SAMPLE_BYTES))
        finally:
            slots.release()
        with suppress(OSError, CouldNotCheck):  # the old file may go at any moment
            if new == b"".join(read_range(old, offset + shift, offset + shift + _SAMPLE_BYTES)):
                return
        differing.append(offset)

    compare(offsets.pop(_SAMPLES // 2))
    for_each(compare, offsets, 1 if differing else context.client.connections)
    return not differing


def _build(download: Download, start: int, old: Path, shift: int) -> None:
    """Copy the old data while another thread hashes it, and offer the result to the download."""
    from concurrent.futures import ThreadPoolExecutor

    size, kept = download.entry.size, download.sharers[0].header[:start]
    header = memoryview(kept + b"".join(download.file.stream(len(kept), start)))
    hasher = Hasher(download.entry)

    def pieces() -> Iterator[bytes]:
        hashing, end = helper.submit(hasher.update, header), start
        for piece in read_range(old, start + shift, size + shift):
            previous, hashing = hashing, helper.submit(hasher.update, piece)
            yield piece
            previous.result()
            # Only the header is known to be right. It is released a little at a time, so that a
            # server's client does not time out while it waits for the rest.
            end += len(piece)
            download.supply(header[: start * end // size])
        hashing.result()

    # A fault of the disk or the Hub, and not of the guess, will be met again by the download.
    with suppress(OSError, CouldNotCheck, WrongBytes), ThreadPoolExecutor(1) as helper:
        download.staged.write(start, pieces(), resumable=False)
        download.confirm_reused(hasher.result(), size - start)


def _sizes(paths: Sequence[Path]) -> list[tuple[Path, int]]:
    """Pair each file that exists with its size. Links to one blob count once."""
    files: dict[str, tuple[Path, int]] = {}
    for path in paths:
        with suppress(OSError):
            if path.is_file():
                files.setdefault(os.path.realpath(path), (path, path.stat().st_size))
    return list(files.values())
