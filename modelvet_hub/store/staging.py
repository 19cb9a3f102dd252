"""Private files that downloads are written into, and the journal that lets one resume.

Each run writes to a file of its own, so two runs cannot spoil each other even where file locks do
nothing. A download is a folder named `<etag>.<host>.<pid>.<random>`. It holds the bytes in `data`,
and in `written` one line for each range of them that has arrived. A pid of 0 means that the run
ended and set the folder aside for the next one. A file too small to resume has that name itself.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.store.disk import make_folder, read_range, start_flushing, unique_suffix

FOLDER = "staging-1"  # the number is the version of the layout and the journal
RESUMABLE_BYTES = 1 << 20  # a file of up to this size is simply fetched again
KEEP_SECONDS = 7 * 24 * 3600
_WRITEBACK_BYTES = 8 << 20
_MAKING_TRIES = 20
_HOST = hashlib.sha256(platform.node().encode()).hexdigest()[:8]

Range = tuple[int, int]


class Leftovers:
    """What other runs have put in a staging folder, listed once for any number of look-ups."""

    def __init__(self, root: Path) -> None:
        self._by_etag: dict[str, list[Path]] = defaultdict(list)
        with suppress(OSError):
            for folder in root.iterdir():
                self._by_etag[folder.name.partition(".")[0]].append(folder)

    def of(self, etag: str, size: int) -> list[Path]:
        """The unfinished downloads of a file, with the one that got furthest first."""
        folders = self._by_etag.get(etag, []) if size > RESUMABLE_BYTES else []
        return sorted(folders, key=lambda folder: -_bytes_written(folder, size))

    def resumable_bytes(self, etag: str, size: int) -> int:
        """How much of a file can be taken over, and so needs no more disk space."""
        folders = self.of(etag, size)
        return _bytes_written(folders[0], size) if folders and is_abandoned(folders[0]) else 0


class StagedFile:
    """One download's private file. It grows as ranges are written, in any order."""

    def __init__(self, root: Path, etag: str, size: int) -> None:
        self._etag, self._size = etag, size
        self.will_be_kept = True  # if not, nothing is gained by hurrying it to the disk
        self._is_resumable = size > RESUMABLE_BYTES
        self.path = own_folder(root, etag) / ("data" if self._is_resumable else "")

    @property
    def _folder(self) -> Path:
        return self.path.parent

    @property
    def _journal(self) -> Path:
        return self._folder / "written"

    def open(self, leftovers: Leftovers | None) -> list[Range]:
        """Create the file, resuming from `leftovers`, and return the ranges that it has."""
        if not self._is_resumable:
            self.path.touch(exist_ok=False)
            return []
        earlier = leftovers.of(self._etag, self._size) if leftovers else []
        if earlier and is_abandoned(earlier[0]):
            with suppress(OSError):  # another run may take it first
                earlier.pop(0).rename(self._folder)
                if written := _written(self._folder, self._size):
                    self._journal.write_text("".join(f"{a} {b}\n" for a, b in written))
                    return written
        self.restart()
        # Its writer may be alive on another machine, so its inode must not become ours.
        for start, end in _written(earlier[0], self._size) if earlier else ():
            with suppress(FileNotFoundError, PermissionError, CouldNotCheck):
                self.write(start, read_range(earlier[0] / "data", start, end))
        return _written(self._folder, self._size)

    def restart(self) -> None:
        """Begin again with an empty file."""
        self.discard()
        if self._is_resumable:
            self._folder.mkdir()
        # It is not given its full size now: without sparse files, that would write it twice.
        self.path.touch(exist_ok=False)

    def write(
        self,
        start: int,
        chunks: Iterable[bytes | memoryview],
        progress: Callable[[int], None] | None = None,
        *,
        resumable: bool = True,
    ) -> None:
        """Write bytes from an offset on. If `resumable`, the journal notes how far they got."""
        end = flushing = start
        try:
            with self.path.open("r+b", buffering=0) as file:
                file.seek(start)
                for chunk in chunks:
                    left = memoryview(chunk)
                    while left:
                        left = left[file.write(left) :]
                    end += len(chunk)
                    if progress:
                        progress(len(chunk))
                    if self.will_be_kept and end - flushing >= _WRITEBACK_BYTES:
                        start_flushing(file.fileno(), flushing, end)
                        flushing = end
                if self.will_be_kept and end > flushing:
                    start_flushing(file.fileno(), flushing, end)
        finally:
            if resumable and end > start and self._is_resumable:
                with suppress(OSError), self._journal.open("a") as journal:
                    journal.write(f"{start} {end}\n")

    def set_aside(self) -> None:
        """Keep what has arrived for the next run."""
        if self._is_resumable and self._journal.exists() and self.path.exists():
            with suppress(OSError):
                self._folder.rename(self._folder.with_name(f"{self._etag}.any.0.{unique_suffix()}"))
        self.discard()

    def discard(self) -> None:
        if self._is_resumable:
            shutil.rmtree(self._folder, ignore_errors=True)
        else:
            with suppress(OSError):
                self.path.unlink()


@contextmanager
def in_use(root: Path) -> Iterator[None]:
    """Make the staging folder, and put a marker in it so that no other run removes it as empty."""
    marker = own_folder(root, "run")
    for tries_left in reversed(range(_MAKING_TRIES)):
        try:
            make_folder(root)
            marker.mkdir()
            break
        except (FileNotFoundError, FileExistsError):  # a parent was removed just now
            if not tries_left:
                raise
    try:
        yield
    finally:
        with suppress(OSError):
            marker.rmdir()


def sweep(root: Path, delivered: Iterable[str] = ()) -> None:
    """Remove staging that nobody came back for, or whose etag has since been `delivered`."""
    leftovers = list(root.glob("*"))
    finished = set(delivered) if leftovers else set()
    for leftover in leftovers:
        with suppress(OSError):
            is_useless = is_abandoned(leftover) and (
                leftover.name.partition(".")[0] in finished or not (leftover / "written").exists()
            )
            if is_useless or _has_expired(leftover):
                if leftover.is_dir():
                    shutil.rmtree(leftover)
                else:
                    leftover.unlink()


def own_folder(root: Path, name: str) -> Path:
    """A new path in staging, whose name says that it belongs to this process."""
    return root / f"{name}.{_HOST}.{os.getpid()}.{unique_suffix()}"


def _has_expired(leftover: Path) -> bool:
    cutoff = time.time() - KEEP_SECONDS
    if leftover.stat().st_mtime >= cutoff:
        return False
    return all(path.stat().st_mtime < cutoff for path in leftover.glob("*"))


def is_abandoned(folder: Path) -> bool:
    """Whether the run that made a folder is known to have ended."""
    match = re.fullmatch(r"\w+\.(\w+)\.(\d{1,9})\.\w+", folder.name)
    if not match or match[2] == "0":
        return bool(match)
    return match[1] == _HOST and not _is_running(int(match[2]))


def _is_running(pid: int) -> bool:
    if sys.platform == "win32":  # there, signal 0 would be a Ctrl-C
        import psutil

        return psutil.pid_exists(pid)
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _bytes_written(folder: Path, size: int) -> int:
    return sum(end - start for start, end in _written(folder, size))


def _written(folder: Path, size: int) -> list[Range]:
    """The journal's ranges, merged and in order. Whatever is damaged counts as not written."""
    try:
        if (length := (folder / "data").stat().st_size) > size:
            return []
        lines = re.findall(rb"(?m)^(\d{1,20}) (\d{1,20})\r?\n", (folder / "written").read_bytes())
    except OSError:
        return []
    merged: list[Range] = []
    for start, end in sorted((int(a), int(b)) for a, b in lines if int(a) < int(b) <= length):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
