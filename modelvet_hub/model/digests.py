"""The digests that the Hub names a file by."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from modelvet_hub.model.errors import WrongBytes
from modelvet_hub.model.listing import Entry

# The Hub keeps larger files in LFS, so a longer file's 64 digits are a plain sha256.
MAX_GIT_FILE_BYTES = 10 << 20


@dataclass(frozen=True)
class Digests:
    sha256: str
    git: str | None = None

    def match(self, etag: str | None) -> bool:
        """Some registries list the first 40 digits of the sha256 in place of a git id."""
        return etag is not None and etag in (self.sha256, self.git, self.sha256[:40])


class Hasher:
    """Computes a file's sha256, and its git blob id if its etag may be one."""

    def __init__(self, entry: Entry) -> None:
        self._sha256 = hashlib.sha256()
        self._git = None
        prefix = b"blob %d\0" % entry.size
        if entry.etag and len(entry.etag) == 40:
            self._git = hashlib.sha1(prefix, usedforsecurity=False)
        elif entry.etag and not entry.lfs and entry.size <= MAX_GIT_FILE_BYTES:
            self._git = hashlib.sha256(prefix)

    def update(self, data: bytes | memoryview) -> None:
        self._sha256.update(data)
        if self._git:
            self._git.update(data)

    def result(self) -> Digests:
        return Digests(self._sha256.hexdigest(), self._git.hexdigest() if self._git else None)


def digests_of(entry: Entry, chunks: Iterable[bytes]) -> Digests:
    hasher = Hasher(entry)
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.result()


def confirmed_sha256(entry: Entry, digests: Digests) -> str:
    """Return the sha256 of bytes that are the entry's own. Raises WrongBytes for any others."""
    if entry.etag is not None and not digests.match(entry.etag):
        found = digests.git if len(entry.etag) == 40 else digests.sha256
        if entry.local:
            raise WrongBytes(f"The copy on disk has digest {found}, but is filed as {entry.etag}.")
        raise WrongBytes(f"The bytes received have digest {found}, but the Hub lists {entry.etag}.")
    return digests.sha256
