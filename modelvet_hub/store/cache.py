"""The standard Hub cache as a store.

A file's bytes are a blob, named by its digest. A snapshot is a folder of links to blobs, named by
its commit. A ref is a small file that gives the commit of a branch or tag. They are written and
flushed in that order, so whatever a reader can reach is whole, even after a power cut.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from huggingface_hub import constants

from modelvet_hub.model.address import Address
from modelvet_hub.model.digests import Digests, digests_of
from modelvet_hub.model.errors import describe
from modelvet_hub.model.listing import Entry, Listing, is_hex_id
from modelvet_hub.model.observer import Observer
from modelvet_hub.store import staging
from modelvet_hub.store.disk import (
    flush,
    flush_folders,
    make_folder,
    move,
    move_all,
    read_range,
    temporary_in,
    without_length_limit,
    write_atomically,
)
from modelvet_hub.store.folders import list_folder, list_named, names_below
from modelvet_hub.store.store import Delivery, Store, tag_as_cache
from modelvet_hub.system.memo import Memo
from modelvet_hub.system.typed_path import expanded

PRIVATE = ".modelvet"  # inside a repo's folder, where `hf cache` ignores it and removes it
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
_SWEPT: Memo[bool] = Memo()


def cache_root(given: str | os.PathLike[str] | None = None) -> Path:
    """The cache folder that was asked for, or else huggingface_hub's."""
    return expanded(given or constants.HF_HUB_CACHE).resolve()


class CacheStore(Store):
    """One repo's folder in the cache at `root`."""

    def __init__(self, root: Path, address: Address, source: str) -> None:
        name = f"{address.repo_type}s--{address.repo.replace('/', '--')}"
        self._shown = root / name
        self._root = without_length_limit(root)
        self._repo = self._root / name
        self._blobs = self._repo / "blobs"
        self._snapshots = self._repo / "snapshots"
        self._shared: dict[Path, Digests] = {}  # the shared blobs that `find` has hashed
        super().__init__(self._repo / PRIVATE, self._root / ".locks" / name, source)

    def folder(self, commit: str | None) -> Path:
        assert commit
        return self._shown / "snapshots" / commit

    def destination(self, commit: str, entry: Entry) -> Path:
        return self._blob(entry) if self._uses_links else self._pointer(commit, entry)

    def listing(self, revision: str, names: Sequence[str] = ()) -> Listing | None:
        commit = revision if is_hex_id(revision) else self._ref(revision)
        if commit is None or not is_hex_id(commit) or not (self._snapshots / commit).is_dir():
            return None
        snapshot = self._snapshots / commit
        listing = as_snapshot(
            list_named(snapshot, names) if names else list_folder(snapshot), commit
        )
        # Without symlinks, no blob's name gives a file's digest.
        if unfiled := [entry for entry in listing.entries.values() if entry.etag is None]:
            listed = self.listed_etags(commit) or {}
            listing.entries.update({e.path: replace(e, etag=listed.get(e.path)) for e in unfiled})
        return self._with_absent_files(listing)

    def downloaded_paths(self, commit: str | None) -> frozenset[str]:
        return frozenset(names_below(self._snapshots / str(commit)))

    def revision_folders(self, commit: str) -> list[Path]:
        with suppress(OSError):
            others = [folder for folder in self._snapshots.iterdir() if folder.name != commit]
            return sorted(others, key=lambda folder: -folder.stat().st_mtime)
        return []

    def is_this_repo(self, listing: Listing) -> bool:
        return True  # the folder is named after it

    def find(self, commit: str, entry: Entry) -> tuple[Path, Digests] | None:
        if not entry.etag:
            return None
        pointer = self._pointer(commit, entry)
        if found := self._first_match(entry, [pointer]):
            return found
        blob = self._blob(entry)
        found = None if _is_same_file(pointer, blob) else self._first_match(entry, [blob])
        return found or self._find_shared(entry)

    def is_at_hand(self, commit: str, entry: Entry) -> bool:
        return bool(entry.etag) and (
            self.receipts.spares_hashing(self._blob(entry), entry.size)
            or self.receipts.spares_hashing(self._pointer(commit, entry), entry.size)
        )

    def is_in_place(self, commit: str, entry: Entry, copy: Path) -> bool:
        if copy == self._pointer(commit, entry):
            return True
        return self._uses_links and (copy == self._blob(entry) or copy in self._shared)

    def mark_absent(self, commit: str, path: str) -> None:
        """Note that a commit has no such file. Loaders read this instead of asking again."""
        with suppress(OSError):
            write_atomically(self._absence_markers(commit) / path, "", self.staging)
            self._snapshots.mkdir(exist_ok=True)

    def _put_in_place(self, delivery: Delivery, observer: Observer) -> None:
        commit = delivery.commit
        moves = {each.staged: self.destination(commit, each.entry) for each in delivery.arrivals}
        move_all(moves)
        for _, staged, digests in delivery.arrivals:
            self.receipts.record(moves[staged], digests)
        self._link(delivery, arrived=set(moves.values()))
        # Markers win over real files in huggingface_hub, so those that are wrong must go.
        if (markers := self._absence_markers(commit)).is_dir():
            for entry, _ in delivery.files:
                with suppress(OSError):
                    (markers / entry.path).unlink()
        try:
            make_folder(self._snapshots / commit)
            if not is_hex_id(delivery.revision) and self._ref(delivery.revision) != commit:
                write_atomically(self._repo / "refs" / delivery.revision, commit, self.staging)
        except OSError as error:
            if delivery.arrivals or not delivery.files or error.errno not in _READ_ONLY:
                raise
            observer.notice(f"The files are here, but the ref was not updated. {describe(error)}")
        tag_as_cache(self._root)

    def _link(self, delivery: Delivery, arrived: set[Path]) -> None:
        """Point the files of the snapshot at their blobs."""
        links = {}
        for entry, copy in delivery.files:
            pointer = self._pointer(delivery.commit, entry)
            # If the snapshot's own file is the one that was checked, nobody has read the blob.
            if copy == pointer or not self._uses_links:
                continue
            blob = self._blob(entry)
            if copy is not None and copy in self._shared:
                self._adopt_shared(copy, blob)
            if not _is_same_file(pointer, blob):
                links[pointer] = blob
        flush(set(links.values()) - arrived)  # another client may have written them
        folders = {pointer.parent for pointer in links}
        for folder in folders:
            make_folder(folder)
        way_to_blobs = {folder: Path(os.path.relpath(self._blobs, folder)) for folder in folders}
        for pointer, blob in links.items():
            target = way_to_blobs[pointer.parent] / blob.name
            try:
                pointer.symlink_to(target)
            except FileExistsError:
                with temporary_in(self.staging) as link:
                    link.symlink_to(target)
                    link.replace(pointer)
        flush_folders(folders)

    def _find_shared(self, entry: Entry) -> tuple[Path, Digests] | None:
        """Look among the blobs that huggingface_hub shares between repos, from version 1.32.

        They are named by a Xet hash, which we cannot compute, so the file is hashed before use.
        """
        name = entry.xet_hash
        if not (name and is_hex_id(name)) or getattr(
            constants, "HF_HUB_DISABLE_SHARED_BLOBS", False
        ):
            return None
        path = self._root / "blobs" / name[:2] / name
        with suppress(OSError):
            if path.is_file() and path.stat().st_size == entry.size:
                digests = self._shared.get(path) or digests_of(
                    entry, read_range(path, 0, entry.size)
                )
                if digests.match(entry.etag):
                    self._shared[path] = digests
                    return path, digests
        return None

    def _adopt_shared(self, shared: Path, blob: Path) -> None:
        """Make a shared blob this repo's too. A hard link outlives a cleanup of the shared ones."""
        with temporary_in(self.staging) as own:
            try:
                own.hardlink_to(shared)
            except OSError:  # it is another user's file, or the filesystem has no hard links
                shutil.copyfile(shared, own)
            move(own, blob)
        self.receipts.record(blob, self._shared[shared])

    def _prepare_to_receive(self) -> None:
        make_folder(self._snapshots)  # `hf cache ls` complains of a repo without it
        staging.sweep(self.staging)
        if not _SWEPT.get(self._root):  # a server's cache may hold thousands of repos
            _SWEPT.put(self._root, True)
            for other in self._root.glob(f"*/{PRIVATE}/{staging.FOLDER}"):
                staging.sweep(other)

    def _remove_if_unused(self) -> None:
        if {child.name for child in self._repo.iterdir()} == {PRIVATE, "snapshots"}:
            for folder in (self.staging, self.private, self._snapshots, self._repo):
                folder.rmdir()

    def _pointer(self, commit: str, entry: Entry) -> Path:
        return self._snapshots / f"{commit}/{entry.path}"

    def _blob(self, entry: Entry) -> Path:
        assert entry.etag
        return self._blobs / entry.etag

    def _absence_markers(self, commit: str) -> Path:
        return self._repo / ".no_exist" / commit

    def _ref(self, revision: str) -> str | None:
        try:
            return (self._repo / "refs" / revision).read_bytes().decode("ascii", "replace").strip()
        except OSError:
            return None

    @cached_property
    def _uses_links(self) -> bool:
        """Whether symlinks work here. Where they do not, a snapshot holds the real files."""
        if getattr(constants, "HF_HUB_DISABLE_SYMLINKS", False):
            return False
        make_folder(self.staging)
        with temporary_in(self.staging) as probe:
            try:
                probe.symlink_to("probe")
            except (OSError, NotImplementedError):
                return False
        return True


def as_snapshot(listing: Listing, commit: str) -> Listing:
    """Give each file in the listing of a snapshot's folder the digest that its blob is named by."""
    entries = {}
    for path, entry in listing.entries.items():
        entries[path] = entry
        with suppress(OSError):  # it is no link
            if entry.local and is_hex_id(blob := entry.local.readlink().name):
                entries[path] = replace(entry, etag=blob)
    return Listing(entries, commit, partial=True, on_disk=True)


def _is_same_file(pointer: Path, blob: Path) -> bool:
    try:
        return pointer.samefile(blob)
    except OSError:
        return False
