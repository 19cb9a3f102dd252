"""Keeping a cache under a size limit, by removing the files that were used longest ago.

Several servers may share one cache folder, so all that they need to agree on is in the files
themselves: the access time says when one was last used, and a shared lock that it is in use now.
"""

from __future__ import annotations

import heapq
import os
import shutil
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from modelvet_hub.model.listing import is_hex_id
from modelvet_hub.store import conversion_records, inspections, staging, trees
from modelvet_hub.store.cache import PRIVATE
from modelvet_hub.store.receipts import Receipts
from modelvet_hub.system.ownership import CACHED_REPO

if sys.platform != "win32":
    import fcntl

# A download that may still be running, here or on another machine, is spared for this long after
# its last write.
STALLED_SECONDS = 3600
MAX_CANDIDATES = 20_000  # the oldest files of a count, which are kept in memory for eviction
_NEW_REPO_SECONDS = 10  # an empty repo this young may be about to get its first file
_CONVERTED = f"{PRIVATE}/{conversion_records.FOLDER}"
# What a repo's folder holds besides files. A quarantine is not among them, and so stays.
_RECORDS = ("refs", ".no_exist", "trees", f"{PRIVATE}/listings", f"{PRIVATE}/receipts")


class Eviction(NamedTuple):
    bytes_freed: int
    emptied_repos: list[str]  # the names of the folders that went with their last file


class _CachedFile(NamedTuple):
    last_used: float
    size: int
    path: str
    repo: str
    is_staged: bool


def open_in_use(path: Path) -> BinaryIO:
    """Open a file for reading, mark it as used now, and spare it from eviction until closed."""
    file = path.open("rb", buffering=0)
    if sys.platform != "win32":  # Windows itself refuses to remove an open file
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_SH)
    with suppress(OSError):  # the modification time stays, since the file's receipt rests on it
        target = file.fileno() if os.utime in os.supports_fd else path
        os.utime(target, ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))
    return file


class CacheContents:
    """The files of the cache at `root`, as of the last `count`. Unfinished downloads count too."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.size = 0
        self._oldest: deque[_CachedFile] = deque()
        self._empty_repos: list[str] = []

    def count(self) -> None:
        """Read every folder. One count serves for many evictions."""
        size, empty = 0, []

        def files() -> Iterator[_CachedFile]:
            nonlocal size
            for repo in _children(str(self._root)):
                if CACHED_REPO.fullmatch(repo.name):
                    found = list(_files_of(repo.path))
                    size += sum(file.size for file in found)
                    if not found:
                        empty.append(repo.path)
                    yield from found

        self._oldest = deque(heapq.nsmallest(MAX_CANDIDATES, files()))
        self.size, self._empty_repos = size, empty

    def shrink(self, max_bytes: int, keep_seconds: float = 0.0) -> Eviction:
        """Remove the files that were used longest ago, until at most `max_bytes` are left.

        A file stays if it is in use, was used in the last `keep_seconds` or since the count, or is
        a download that somebody may be writing. So the cache can remain too large.
        """
        freed, links = 0, {}
        while self._oldest and self.size > max_bytes:
            file = self._oldest.popleft()
            if file.repo not in links:
                links[file.repo] = _links_by_blob(file.repo)
            try:
                if _remove(file, links[file.repo], keep_seconds):
                    self.size, freed = self.size - file.size, freed + file.size
            except FileNotFoundError:  # another server has just removed it
                self.size -= file.size
            except OSError:  # it is locked, or not ours to remove
                continue
        return Eviction(freed, [Path(repo).name for repo in links if _tidy(Path(repo))])

    def remove_empty_repos(self) -> None:
        """Remove what is left of repos that hold no file, as after a download that failed."""
        for repo in map(Path, self._empty_repos):
            with suppress(OSError):
                if time.time() - repo.stat().st_mtime > _NEW_REPO_SECONDS:
                    _tidy(repo)


def _files_of(repo: str) -> Iterator[_CachedFile]:
    blobs = (*_children(f"{repo}/blobs"), *_children(f"{repo}/{_CONVERTED}/blobs"))
    downloads = _children(f"{repo}/{PRIVATE}/{staging.FOLDER}")
    staged = [file for each in downloads for file in _children(each.path) if file.name == "data"]
    # Where symlinks do not work, the snapshots hold the real files.
    for file in (*(b for b in blobs if is_hex_id(b.name)), *staged, *_below(f"{repo}/snapshots")):
        with suppress(OSError):
            if file.is_file(follow_symlinks=False):
                status = file.stat()
                used = _last_used(status)
                yield _CachedFile(used, status.st_size, file.path, repo, file in staged)


def _children(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _below(folder: str) -> Iterator[os.DirEntry[str]]:
    """List all that is below a folder, each folder after its contents."""
    for child in _children(folder):
        if child.is_dir(follow_symlinks=False):
            yield from _below(child.path)
        yield child


def _links_by_blob(repo: str) -> dict[str, list[Path]]:
    links = defaultdict(list)
    for path in map(Path, _below(f"{repo}/snapshots")):
        with suppress(OSError):
            links[path.readlink().name].append(path)
    return links


def _remove(file: _CachedFile, links: dict[str, list[Path]], keep_seconds: float) -> bool:
    """Remove one file unless it was used lately. Raises OSError if it is in use."""
    path = Path(file.path)
    if file.is_staged and not staging.is_abandoned(path.parent):
        keep_seconds = max(keep_seconds, STALLED_SECONDS)
    # NFS gives an exclusive lock only on a file that is open for writing.
    with path.open("r+b" if os.access(path, os.W_OK) else "rb") as opened:
        if sys.platform != "win32":
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        else:
            opened.close()
        used = _last_used(path.stat())
        if used > file.last_used or (keep_seconds and time.time() - used < keep_seconds):
            return False
        for link in links.get(path.name, ()):  # first, so that a kill leaves none dangling
            link.unlink(missing_ok=True)
        path.unlink()
    if file.is_staged:
        shutil.rmtree(path.parent, ignore_errors=True)
    else:
        Receipts(Path(file.repo, PRIVATE, "receipts")).path_of(path).unlink(missing_ok=True)
    return True


def _tidy(repo: Path) -> bool:
    """Remove what only evicted files needed. Return whether the whole repo has gone.

    A folder that can hold files is removed only when empty, since another server may be filling it.
    """
    private = repo / PRIVATE
    is_busy = bool(_children(str(private / staging.FOLDER)))
    for snapshots in (repo / "snapshots", repo / _CONVERTED / "snapshots"):
        for child in _below(str(snapshots)):
            with suppress(OSError):
                if child.is_symlink() and not Path(child).exists():
                    Path(child).unlink()
                elif child.is_dir(follow_symlinks=False) and not is_busy:
                    Path(child).rmdir()
    if is_busy:
        return False
    shutil.rmtree(private / inspections.FOLDER, ignore_errors=True)  # their names say nothing
    for listing in (private / "listings").glob("*.json"):
        if not (repo / "snapshots" / listing.stem).exists():
            for record in (listing, trees.tree_path(repo, listing.stem)):
                record.unlink(missing_ok=True)
    if _children(str(repo / "snapshots")) or any(_files_of(str(repo))):
        return False
    for name in (*_RECORDS, f"{_CONVERTED}/sources", f"{_CONVERTED}/commits"):
        shutil.rmtree(repo / name, ignore_errors=True)
    for folder in (*map(Path, _below(str(repo))), repo):
        with suppress(OSError):
            folder.rmdir()
    return not repo.exists()


def _last_used(status: os.stat_result) -> float:
    return max(status.st_atime, status.st_mtime)
