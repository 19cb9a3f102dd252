"""The standard Hub cache: blobs, snapshot links and refs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from huggingface_hub import constants

from modelvet_hub.address import Address
from modelvet_hub.listing import Entry, Listing, is_hex_id
from modelvet_hub.store import staging
from modelvet_hub.store.base import Store
from modelvet_hub.store.disk import list_folder, list_named, unique_suffix, write_atomically

_PRIVATE = ".modelvet"  # inside a repo's folder, where `hf cache` ignores it and removes it


def cache_root(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or constants.HF_HUB_CACHE).expanduser().resolve()


class CacheStore(Store):
    def __init__(self, root: Path, address: Address) -> None:
        name = f"{address.repo_type}s--{address.repo.replace('/', '--')}"
        self._root = root
        self._repo = root / name
        super().__init__(self._repo / _PRIVATE, root / ".locks" / name)

    def folder(self, commit: str | None) -> Path:
        assert commit
        return self._repo / "snapshots" / commit

    def destination(self, commit: str, entry: Entry) -> Path:
        return self._blob(entry) if self._uses_links else self.folder(commit) / entry.path

    def listing(self, revision: str, names: Sequence[str] = ()) -> Listing | None:
        commit = revision if is_hex_id(revision) else self._ref(revision)
        if commit is None or not is_hex_id(commit) or not self.folder(commit).is_dir():
            return None
        return snapshot_listing(self.folder(commit), names)

    def prepare(self) -> None:
        # `hf cache ls` complains of a repo folder without it.
        (self._repo / "snapshots").mkdir(parents=True, exist_ok=True)
        self.staging.mkdir(parents=True, exist_ok=True)
        for other in self._root.glob(f"*/{_PRIVATE}/{staging.FOLDER}"):
            staging.sweep(other)

    def expose(self, commit: str, entry: Entry) -> None:
        pointer = self.folder(commit) / entry.path
        blob = self._blob(entry)
        if not _holds_the_same(pointer, blob) and blob.exists() and self._uses_links:
            pointer.parent.mkdir(parents=True, exist_ok=True)
            self.staging.mkdir(parents=True, exist_ok=True)
            link = self.staging / f".{unique_suffix()}.tmp"
            link.symlink_to(os.path.relpath(blob, pointer.parent))
            link.replace(pointer)
        with suppress(OSError):
            self._absence_marker(commit, entry.path).unlink()

    def finish(self, revision: str, commit: str) -> None:
        self.folder(commit).mkdir(parents=True, exist_ok=True)
        if not is_hex_id(revision) and self._ref(revision) != commit:
            write_atomically(self._repo / "refs" / revision, commit, self.staging)

    def mark_absent(self, commit: str, path: str) -> None:
        """Loaders probe for optional files, and read this to avoid asking again."""
        if self.folder(commit).is_dir():
            with suppress(OSError):
                write_atomically(self._absence_marker(commit, path), "", self.staging)

    def tidy(self) -> None:
        super().tidy()
        with suppress(OSError):
            if [child.name for child in self._repo.iterdir()] == ["snapshots"]:
                (self._repo / "snapshots").rmdir()
                self._repo.rmdir()

    def _candidates(self, commit: str, entry: Entry) -> Iterable[Path]:
        pointer, blob = self.folder(commit) / entry.path, self._blob(entry)
        return (pointer,) if _holds_the_same(pointer, blob) else (pointer, blob)

    def _blob(self, entry: Entry) -> Path:
        assert entry.etag
        return self._repo / "blobs" / entry.etag

    def _absence_marker(self, commit: str, path: str) -> Path:
        return self._repo / ".no_exist" / commit / path

    def _ref(self, revision: str) -> str | None:
        try:
            return (self._repo / "refs" / revision).read_bytes().decode("ascii", "replace")
        except OSError:
            return None

    @cached_property
    def _uses_links(self) -> bool:
        if getattr(constants, "HF_HUB_DISABLE_SYMLINKS", False):
            return False
        self.staging.mkdir(parents=True, exist_ok=True)
        probe = self.staging / f".{unique_suffix()}.tmp"
        try:
            probe.symlink_to("probe")
        except (OSError, NotImplementedError):
            return False
        probe.unlink()
        return True


def snapshot_listing(snapshot: Path, names: Sequence[str] = ()) -> Listing:
    """A cached revision, each file with the digest that its blob is named by."""
    listing = list_named(snapshot, names) if names else list_folder(snapshot)
    entries = {}
    for path, entry in listing.entries.items():
        blob = (snapshot / path).readlink().name if (snapshot / path).is_symlink() else None
        entries[path] = replace(entry, etag=blob) if is_hex_id(blob) else entry
    return Listing(entries, snapshot.name, partial=True, on_disk=True)


def _holds_the_same(pointer: Path, blob: Path) -> bool:
    try:
        return pointer.samefile(blob)
    except OSError:
        return False
