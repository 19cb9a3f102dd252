"""The server's own records, which lie beside the cached repos and which replicas share.

    .modelvet-serve/1/<repo>/public/   the commit of each revision, while the repo is public
                            ollama/    manifests that passed, and the blobs the Hub made for them
                            approved/  for each commit, files that a waiver let through
                            excused/   for the bytes of such a file, in any commit, the findings
                            sent/      see `sent_bytes`
                            locks/     the locks that keep replicas from downloading a file twice

The 1 is the version of this layout. No record holds a token or a verdict.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from modelvet_hub.model.address import Address
from modelvet_hub.store.disk import write_atomically
from modelvet_hub.system.ownership import CACHED_REPO

FOLDER = Path(".modelvet-serve", "1")
# FOLDER marks a cache that clients' tokens have filled, so `serve --offline` must not create it.
_OFFLINE_FOLDER = FOLDER.with_name(f"{FOLDER.name}-offline")
_VISIT_SECONDS = 60  # between a client's look at a repo and its first download
_MANIFEST_SECONDS = 24 * 3600  # between Ollama's request for a manifest and that for its last blob


class RepoRecords:
    """The records about one repo of one upstream."""

    def __init__(self, cache_root: Path, upstream: str, address: Address, offline: bool) -> None:
        is_unmarked = offline and not (cache_root / FOLDER).exists()
        root = cache_root / (_OFFLINE_FOLDER if is_unmarked else FOLDER)
        folder = root / _folder_name(upstream, address.name)
        self.public = Texts(folder / "public")
        self.ollama = Texts(folder / "ollama")
        self.excused = Texts(folder / "excused")  # by etag: the sha256, a space and the findings
        self.sent = folder / "sent"
        self.locks = folder / "locks"
        self._approved = folder / "approved"

    def approved(self, commit: str | None) -> Texts:
        """The paths of a commit's files that were delivered only because a waiver allowed it."""
        return Texts(self._approved / str(commit))


class Texts:
    """A folder of short texts, each under a key."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> str | None:
        try:
            return (self._folder / _file_name(key)).read_bytes().decode()
        except (OSError, ValueError):
            return None

    def values(self) -> list[str]:
        try:
            return [path.read_bytes().decode() for path in self._folder.glob("[!.]*")]
        except (OSError, ValueError):
            return []

    def put(self, key: str, text: str) -> None:
        if self.get(key) != text:
            write_atomically(self._folder / _file_name(key), text)

    def touch(self) -> None:
        """Mark the texts as used now, which spares them when their repo is evicted."""
        with suppress(OSError):
            os.utime(self._folder)

    def remove(self, key: str) -> None:
        (self._folder / _file_name(key)).unlink(missing_ok=True)

    def exist(self) -> bool:
        return self._folder.exists()

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder)


def remove(cache_root: Path, upstream: str, cached_repo: str) -> None:
    """Remove the records of a repo whose folder in the cache, of this name, has been evicted."""
    _remove(cache_root / FOLDER / _folder_name(upstream, _repo_name(cached_repo)))


def sweep(cache_root: Path, upstream: str) -> None:
    """Remove the records of repos that were only looked at, and have nothing in the cache."""
    cached = (path.name for path in cache_root.iterdir() if CACHED_REPO.fullmatch(path.name))
    wanted = {_folder_name(upstream, _repo_name(name)) for name in cached}
    for folder in (cache_root / FOLDER).glob("*"):
        if folder.name not in wanted and _is_older(folder, _VISIT_SECONDS):
            _remove(folder)


def _remove(folder: Path) -> None:
    """Notes of approvals and of unconfirmed bytes stay, since they are about clients' copies."""
    is_done = _is_older(folder / "ollama", _MANIFEST_SECONDS)
    for name in ("public", "locks", "ollama") if is_done else ("public", "locks"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for empty in (*folder.glob("sent/*"), folder / "sent", folder):
        with suppress(OSError):
            empty.rmdir()


def _is_older(path: Path, seconds: float) -> bool:
    try:
        return time.time() - path.stat().st_mtime > seconds
    except OSError:
        return False


def _repo_name(cached_repo: str) -> str:
    return cached_repo.replace("--", "/").removeprefix("models/")


def _folder_name(upstream: str, repo: str) -> str:
    return _file_name(f"{upstream}/{repo.lower()}")  # the Hub ignores case in repo names


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]
