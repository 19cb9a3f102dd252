"""A plain folder of real files as a store: what `--local-dir` delivers to.

The folder may also hold the user's own files, and files of other repos or of earlier commits. Only
the download records (download_records.py) tell them apart.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from modelvet_hub.model.digests import Digests
from modelvet_hub.model.errors import CouldNotCheck, describe
from modelvet_hub.model.listing import Entry, Listing, is_client_record
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.wording import quoted, some
from modelvet_hub.store import staging
from modelvet_hub.store.cache import CacheStore
from modelvet_hub.store.conversion_records import ConversionRecords
from modelvet_hub.store.disk import flush, make_folder, without_length_limit, write_if_absent
from modelvet_hub.store.download_records import (
    PRIVATE,
    DownloadRecord,
    read_record,
    record_path,
    record_text,
)
from modelvet_hub.store.folder_update import FolderUpdate
from modelvet_hub.store.folders import list_folder, list_named, names_below
from modelvet_hub.store.locks import folder_lock
from modelvet_hub.store.store import Delivery, Store, tag_as_cache

INTERRUPTED = "An update of this folder was interrupted. Pull the repo into it again."
_MIXED = (
    "It came from another commit than the other files in this folder. "
    "Pull the repo into it again with the Hub at hand."
)


class LocalDirStore(Store):
    """The folder `root`. A file that is already in `cache` is copied from there."""

    def __init__(self, root: Path, cache: CacheStore, source: str) -> None:
        self._shown = root
        self._root = without_length_limit(root)
        self.cache = cache
        self._update = FolderUpdate(self._root)
        super().__init__(self._root / PRIVATE, self._root / PRIVATE / "locks", source)

    def folder(self, commit: str | None) -> Path:
        return self._shown

    def destination(self, commit: str, entry: Entry) -> Path:
        return self._root / entry.path

    def find(self, commit: str, entry: Entry) -> tuple[Path, Digests] | None:
        return self._first_match(entry, [self._root / entry.path]) or self.cache.find(commit, entry)

    def is_at_hand(self, commit: str, entry: Entry) -> bool:
        record = read_record(self._root, entry.path)
        if record is None or record.etag != entry.etag:
            return False
        return self.receipts.spares_hashing(self._root / entry.path, entry.size)

    def is_in_place(self, commit: str, entry: Entry, copy: Path) -> bool:
        return copy == self._root / entry.path

    def downloaded_paths(self, commit: str | None) -> frozenset[str]:
        records = names_below(record_path(self._root, "any").parent)
        return frozenset(name.removesuffix(".metadata") for name in records)

    def revision_folders(self, commit: str) -> list[Path]:
        return [self._root, *self.cache.revision_folders(commit)]

    def downloaded_in(self, folder: Path) -> Iterable[str]:
        return self.downloaded_paths(None) if folder == self._root else names_below(folder)

    def is_this_repo(self, listing: Listing) -> bool:
        return self.saved.get(listing.commit) is not None

    def listing(self, revision: str, names: Sequence[str] = ()) -> Listing | None:
        """List the folder as one commit. A file that cannot belong to it is marked unreadable."""
        if not self._root.is_dir():
            return None
        found = (list_named(self._root, names) if names else list_folder(self._root)).entries
        records = {path: record for path in found if (record := read_record(self._root, path))}
        commit, mixed = self._commit_of(records, revision)
        saved = None if names else self._whole_listing(commit)
        entries = {}
        for path, entry in found.items():
            record = records.get(path)
            if path in mixed:
                entries[path] = replace(entry, unreadable=_MIXED)
            elif record and record.is_current(self._root / path):
                entries[path] = replace(entry, etag=record.etag)
            elif not record and os.path.lexists(record_path(self._root, path)):
                # Earlier releases emptied a record while they replaced its file.
                entries[path] = replace(entry, unreadable=INTERRUPTED)
            elif record or not saved or path in saved.listing.entries:
                entries[path] = entry
            # Any other file is neither the repo's nor a download, and so is the user's own.
        for path in self._update.unfinished_paths():
            if not is_client_record(path) and (not names or path in names):
                entries[path] = Entry(path, 0, local=self._root / path, unreadable=INTERRUPTED)
        listing = Listing(entries, commit, partial=True, on_disk=True)
        return self._with_absent_files(listing) if entries else None

    def recover(self, observer: Observer) -> None:
        if self._update.is_unfinished():
            try:
                with self._lock(observer):
                    self._complete_update(observer)
            except (OSError, CouldNotCheck) as error:  # `listing` will refuse what is left of it
                observer.warning(f"The interrupted update was not finished. {describe(error)}")

    def _commit_of(
        self, records: Mapping[str, DownloadRecord], revision: str
    ) -> tuple[str | None, set[str]]:
        """Choose the commit that the folder holds, and name the files that contradict it."""
        newest_first = sorted(records.values(), key=lambda record: -record.written)
        commits = list(dict.fromkeys(record.commit for record in newest_first))
        if len(commits) <= 1:
            return (commits[0] if commits else None), set()
        ours = [commit for commit in commits if self.saved.get(commit)]
        candidates = [revision] if revision in commits else ours or commits
        readings = [(commit, self._contradicting(records, commit)) for commit in candidates]
        return min(readings, key=lambda reading: len(reading[1]))

    def _contradicting(self, records: Mapping[str, DownloadRecord], commit: str) -> set[str]:
        """The files from other commits that differ from this commit's, or may do so."""
        others = {path: record.etag for path, record in records.items() if record.commit != commit}
        listed = self.listed_etags(commit)
        if listed is None:
            return set(others)
        return {path for path, etag in others.items() if listed.get(path, etag) != etag}

    def _put_in_place(self, delivery: Delivery, observer: Observer) -> None:
        make_folder(self._root)
        if delivery.arrivals:
            self._replace_files(delivery, observer)
        elif any(not self._is_recorded(delivery.commit, entry) for entry, _ in delivery.files):
            # The files are right, so a read-only folder will do without new records.
            with suppress(OSError):
                self._replace_files(delivery, observer)
        write_if_absent(self.private.parent / ".gitignore", "*")
        tag_as_cache(self.private.parent)

    def _replace_files(self, delivery: Delivery, observer: Observer) -> None:
        commit = delivery.commit
        arrived = {arrival.entry.path: arrival for arrival in delivery.arrivals}
        with self._lock(observer):
            self._complete_update(observer)
            new: dict[Path, Path | str] = {self._root / p: a.staged for p, a in arrived.items()}
            found = []  # files that were here already, perhaps written by another client
            for entry, _ in delivery.files:
                if entry.path in arrived or not self._is_recorded(commit, entry):
                    if entry.path not in arrived:
                        self._require_unchanged(entry)
                        found.append(self._root / entry.path)
                    new[record_path(self._root, entry.path)] = record_text(commit, str(entry.etag))
            flush(found)
            in_the_way = {file: None for path in arrived for file in self._in_the_way_of(path)}
            outdated = self._outdated(delivery) if delivery.as_snapshot else []
            removed = [self._root / path for path in in_the_way]
            self._update.apply(new, removed + [record_path(self._root, p) for p in in_the_way])
            for path, arrival in arrived.items():
                self.receipts.record(self._root / path, arrival.digests)
        if outdated := [path for path in outdated if path not in in_the_way]:
            observer.warning(
                f"This commit no longer has {some(outdated)}, which an earlier pull put in "
                f"{self._shown}. Nothing was deleted, so a loader may still read the old version."
            )

    def _require_unchanged(self, entry: Entry) -> None:
        """Another pull may have replaced a file since it was checked, while we held no lock."""
        if not self.receipts.matching(self._root / entry.path, entry):
            raise CouldNotCheck(f"{quoted(entry.path)} changed during the pull. Pull again.")

    def _in_the_way_of(self, path: str) -> list[str]:
        """Find the files that must go because a folder has become a file, or a file a folder.

        Only unchanged downloads are ever removed. Anything else stops the update before it begins.
        """
        target = self._root / path
        if os.path.isdir(target) and not target.is_symlink():  # noqa: PTH112 - must not raise
            files = [f"{path}/{name}" for name in names_below(target)]
        else:
            parents = (parent.as_posix() for parent in Path(path).parents)
            files = [parent for parent in parents if (self._root / parent).is_file()]
        for file in files:
            record = read_record(self._root, file)
            if not (record and record.is_current(self._root / file)):
                raise CouldNotCheck(
                    f"{quoted(path)} cannot be written to {self._shown}, because {quoted(file)} is "
                    "in its way and is not an unchanged download. Move that and pull again."
                )
        return files

    def _outdated(self, delivery: Delivery) -> list[str]:
        """The files that an earlier commit of this repo left here, and that this one lacks."""
        paths = set()
        for commit in self.saved.commits():
            if commit != delivery.commit and (saved := self._whole_listing(commit)):
                for path in saved.listing.entries.keys() - delivery.listing.entries.keys():
                    if (self._root / path).is_file() and read_record(self._root, path):
                        paths.add(path)
        # A file that was converted from other bytes than this commit has is outdated too.
        delivered = {entry.path for entry, _ in delivery.files}
        for old in ConversionRecords(self.private, self._root).delivered():
            now, record = (
                delivery.listing.entries.get(old.source.path),
                read_record(self._root, old.result.path),
            )
            is_here = record and record.etag == old.result.etag and old.file.is_file()
            if is_here and not (now and now.etag in (None, old.source.etag)):
                paths.add(old.result.path)
        return sorted(paths - delivered)

    def _is_recorded(self, commit: str, entry: Entry) -> bool:
        record = read_record(self._root, entry.path)
        if record is None or (record.commit, record.etag) != (commit, entry.etag):
            return False
        return record.is_current(self._root / entry.path)

    def _complete_update(self, observer: Observer) -> None:
        if self._update.is_unfinished():
            observer.notice(f"Finishing an interrupted update of {self._shown}.")
            self._update.complete()

    def _lock(self, observer: Observer) -> AbstractContextManager[None]:
        return folder_lock(self.locks / "update.lock", observer)

    def _prepare_to_receive(self) -> None:
        staging.sweep(self.staging)

    def _remove_if_unused(self) -> None:
        records = self.private.parent
        if list(records.iterdir()) == [self.private]:
            for folder in (self.staging, self.private, records, records.parent):
                folder.rmdir()
