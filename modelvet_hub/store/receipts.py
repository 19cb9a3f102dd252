"""Notes that "this inode, size and mtime had this digest", so that a cache hit is not hashed.

A receipt holds no verdict: the file is still judged on every hit.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
from contextlib import suppress
from pathlib import Path

from modelvet_hub.model.digests import Digests, digests_of
from modelvet_hub.model.listing import Entry
from modelvet_hub.store.disk import flush, read_range, write_unflushed

VERSION = 1
_CHEAPER_TO_HASH = 64 << 10  # a file of up to this many bytes gets no receipt


class Receipts:
    """The receipts in one folder. Each is named by a hash of its file's real path."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def matching(self, path: Path, entry: Entry) -> Digests | None:
        """The digests of the file at `path`, if there is one and it has the entry's bytes."""
        try:
            status = path.stat()
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode) or status.st_size != entry.size:
            return None
        digests = self._digests(path, entry, status)
        return digests if digests.match(entry.etag) else None

    def digests(self, path: Path, entry: Entry) -> Digests:
        """The digests of a file: from its receipt if that still holds, and otherwise by hashing."""
        return self._digests(path, entry, path.stat())

    def record(self, path: Path, digests: Digests, status: os.stat_result | None = None) -> None:
        """Write the receipt of a flushed file. `status` is the file's from before it was hashed."""
        with suppress(OSError):  # a read-only cache is only slower
            status = status or path.stat()
            if status.st_size > _CHEAPER_TO_HASH:
                receipt = {"version": VERSION, "stamp": _stamp(status)}
                receipt |= {"sha256": digests.sha256, "git": digests.git}
                write_unflushed(self.path_of(path), json.dumps(receipt))

    def spares_hashing(self, real_path: Path, size: int) -> bool:
        """Guess whether a file is here and quick to confirm. Its receipt is not read."""
        return os.path.lexists(self._named_for(real_path) if size > _CHEAPER_TO_HASH else real_path)

    def path_of(self, path: Path) -> Path:
        """Where the receipt of a file is kept."""
        return self._named_for(path.resolve())

    def _named_for(self, real_path: Path) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(real_path)).hexdigest()[:32]

    def _digests(self, path: Path, entry: Entry, status: os.stat_result) -> Digests:
        if entry.size > _CHEAPER_TO_HASH:
            with suppress(OSError, ValueError, KeyError, TypeError):
                receipt = json.loads(self.path_of(path).read_bytes())
                if (receipt["version"], receipt["stamp"]) == (VERSION, _stamp(status)):
                    noted = Digests(receipt["sha256"], receipt["git"])
                    # A file is never called wrong on a receipt's word.
                    if noted.match(entry.etag):
                        return noted
        digests = digests_of(entry, read_range(path, 0, entry.size))
        if entry.size > _CHEAPER_TO_HASH:
            with suppress(OSError):
                flush([path])  # whoever wrote it may not have, and we have hashed only memory
                self.record(path, digests, status)
        return digests


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_ino, status.st_size, status.st_mtime_ns]
