"""The server's own records, which lie beside the cached repos and which replicas share.

    .modelvet-serve/1/<repo>/public/   the commit of each revision, while the repo is public
                            ollama/    manifests that passed, and the blobs the Hub made for them
                            approved/  for each commit, files that a waiver let through
                            sent/      see `sent_bytes`
                            locks/     the locks that keep replicas from downloading a file twice

The 1 is the version of this layout. No record holds a token or a verdict.
"""

from __future__ import annotations

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from modelvet_hub.model.address import Address
from modelvet_hub.store.disk import write_atomically

FOLDER = Path(".modelvet-serve", "1")


class RepoRecords:
    """The records about one repo of one upstream."""

    def __init__(self, cache_root: Path, upstream: str, address: Address) -> None:
        # The Hub ignores case in repo names.
        folder = cache_root / FOLDER / _file_name(f"{upstream}/{address.name.lower()}")
        self.public = Texts(folder / "public")
        self.ollama = Texts(folder / "ollama")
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

    def remove(self, key: str) -> None:
        (self._folder / _file_name(key)).unlink(missing_ok=True)

    def exist(self) -> bool:
        return self._folder.exists()

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder)


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]
