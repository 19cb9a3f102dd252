"""A plain folder of real files, with the records that huggingface_hub keeps beside them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from modelvet_hub.digests import Digests
from modelvet_hub.listing import Entry, Listing, is_hex_id
from modelvet_hub.ownership import LOCAL_DIR_RECORDS, download_record
from modelvet_hub.store.base import Store
from modelvet_hub.store.cache import CacheStore
from modelvet_hub.store.disk import list_folder, list_named, write_atomically


class LocalDirStore(Store):
    def __init__(self, root: Path, cache: CacheStore) -> None:
        self._root = root
        self._cache = cache
        private = root / LOCAL_DIR_RECORDS / "modelvet"  # `hf upload` leaves this folder out
        super().__init__(private, private / "locks")

    def folder(self, commit: str | None) -> Path:
        return self._root

    def destination(self, commit: str, entry: Entry) -> Path:
        return self._root / entry.path

    def find(self, commit: str, entry: Entry) -> tuple[Path, Digests] | None:
        return super().find(commit, entry) or self._cache.find(commit, entry)

    def listing(self, revision: str, names: Sequence[str] = ()) -> Listing | None:
        """The commit is known only if every file has a record, and they all agree."""
        if not self._root.is_dir():
            return None
        found = list_named(self._root, names) if names else list_folder(self._root)
        records = {path: self._record(path) for path in found.entries}
        commits = {commit for commit, _ in records.values()}
        entries = {path: replace(e, etag=records[path][1]) for path, e in found.entries.items()}
        commit = commits.pop() if len(commits) == 1 else None
        return Listing(entries, commit, partial=True, on_disk=True) if entries else None

    def prepare(self) -> None:
        self.staging.mkdir(parents=True, exist_ok=True)
        self.sweep()

    def place(self, commit: str, entry: Entry, staged: Path, digests: Digests) -> None:
        # Emptied first: it must not vouch for the wrong file, yet it marks this one as downloaded.
        write_atomically(download_record(self._root, entry.path), "", self.staging)
        super().place(commit, entry, staged, digests)

    def expose(self, commit: str, entry: Entry) -> None:
        if self._record(entry.path) != (commit, entry.etag):
            record = f"{commit}\n{entry.etag}\n{time.time()}\n"
            write_atomically(download_record(self._root, entry.path), record, self.staging)

    def finish(self, revision: str, commit: str) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        with suppress(OSError), (self._root / LOCAL_DIR_RECORDS / ".gitignore").open("x") as file:
            file.write("*")

    def tidy(self) -> None:
        super().tidy()
        with suppress(OSError):
            (self._root / LOCAL_DIR_RECORDS).rmdir()
            (self._root / LOCAL_DIR_RECORDS.parent).rmdir()

    def _record(self, path: str) -> tuple[str | None, str | None]:
        """A file's commit and etag, unless it was changed after they were written down."""
        with suppress(OSError, ValueError):
            commit, etag, written = download_record(self._root, path).read_text().split()
            unchanged = (self._root / path).stat().st_mtime - 1 <= float(written)
            if unchanged and is_hex_id(commit) and is_hex_id(etag):
                return commit, etag
        return None, None
