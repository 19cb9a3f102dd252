"""The cache and a local folder as stores that take a converted file in place of its source.

The source is kept nowhere. These stores list it all the same, so that offline a lock, a signature
or a ban still meets the digest that it names. conversion_records.py describes the layout.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from modelvet_hub.model.conversion import Conversion
from modelvet_hub.model.converted_names import converted_name
from modelvet_hub.model.digests import Digests
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.observer import Observer
from modelvet_hub.store.cache import PRIVATE, CacheStore
from modelvet_hub.store.conversion_records import FOLDER, ConversionRecords
from modelvet_hub.store.disk import move, replacing
from modelvet_hub.store.folders import list_folder
from modelvet_hub.store.local_dir import LocalDirStore
from modelvet_hub.store.store import Arrival, Delivery, Store


class ConvertingStore(Store):
    """What the two have in common. It comes first among the bases of each."""

    @cached_property
    def conversions(self) -> ConversionRecords:
        return ConversionRecords(self.private)

    def converted_folder(self, commit: str) -> Path:
        """Return the folder where users find a commit's files if any of them was converted."""
        return self.folder(commit)

    def conversion_of(self, listing: Listing, entry: Entry) -> Conversion | None:
        found = self.conversions.get(entry)
        if not (found and self._is_intact(found)):
            return None
        # Another commit may have given the name to a file of its own.
        name = found.result.path
        fits = listing.on_disk or name == converted_name(entry.path, listing.all_paths)
        return found if fits else None

    def _is_intact(self, conversion: Conversion) -> bool:
        return self.receipts.matching(conversion.file, conversion.result) is not None

    def _with_sources(self, listing: Listing | None, names: Sequence[str]) -> Listing | None:
        """List each converted file as its source."""
        if listing is None or listing.commit is None:
            return listing
        entries = dict(listing.entries)
        for conversion in self.conversions.delivered(listing.commit):
            source, result = conversion.source, conversion.result
            shown, is_named = entries.get(result.path), source.path in names or result.path in names
            if (names and not is_named) or (shown and shown.unreadable):
                continue
            entries.pop(result.path, None)
            if self._is_intact(conversion):
                entries.setdefault(source.path, source)
        return self._with_absent_files(replace(listing, entries=entries))

    def _without_sources(self, delivery: Delivery) -> Delivery:
        """Take the converted sources out, so that they never leave staging."""
        sources = {conversion.source.path for conversion in delivery.conversions}
        if not sources:
            return delivery
        files = [(entry, copy) for entry, copy in delivery.files if entry.path not in sources]
        # A waiver may deliver the same bytes under another path.
        wanted = {self.destination(delivery.commit, entry) for entry, _ in files}
        arrivals = [
            arrival
            for arrival in delivery.arrivals
            if self.destination(delivery.commit, arrival.entry) in wanted
        ]
        return replace(delivery, files=files, arrivals=arrivals)


class ConvertingCache(ConvertingStore, CacheStore):
    def converted_folder(self, commit: str) -> Path:
        return self._shown / PRIVATE / FOLDER / "snapshots" / commit

    def listing(self, revision: str, names: Sequence[str] = ()) -> Listing | None:
        return self._with_sources(CacheStore.listing(self, revision, names), names)

    def _put_in_place(self, delivery: Delivery, observer: Observer) -> None:
        for conversion in delivery.conversions:
            if conversion.staged:
                move(conversion.staged, conversion.file)
                self.receipts.record(conversion.file, Digests(str(conversion.result.etag)))
            self.conversions.add(delivery.commit, conversion)
        CacheStore._put_in_place(self, self._without_sources(delivery), observer)
        if delivery.conversions:
            self._fill_converted_folder(delivery.commit)

    def _fill_converted_folder(self, commit: str) -> None:
        snapshot = self._snapshots / commit
        files = {path: _blob_of(snapshot / path) for path in list_folder(snapshot).entries}
        for conversion in self.conversions.delivered(commit):
            files.pop(conversion.source.path, None)  # another client may have fetched it
            files[conversion.result.path] = conversion.file
        for path, file in files.items():
            link = self.conversions.folder / "snapshots" / commit / path
            if file.is_file() and not _is_link_or_copy(link, file):
                self._link_or_copy(file, link)

    def _link_or_copy(self, file: Path, link: Path) -> None:
        with replacing(link, self.staging) as new:
            if self._uses_links:
                new.symlink_to(os.path.relpath(file, link.parent))
            else:
                try:
                    new.hardlink_to(file)
                except OSError:
                    shutil.copy2(file, new)


class ConvertingLocalDir(ConvertingStore, LocalDirStore):
    @cached_property
    def conversions(self) -> ConversionRecords:
        return ConversionRecords(self.private, self._root)

    def conversion_of(self, listing: Listing, entry: Entry) -> Conversion | None:
        found = super().conversion_of(listing, entry)
        return found or (None if listing.on_disk else self.cache.conversion_of(listing, entry))

    def listing(self, revision: str, names: Sequence[str] = ()) -> Listing | None:
        return self._with_sources(LocalDirStore.listing(self, revision, names), names)

    def _put_in_place(self, delivery: Delivery, observer: Observer) -> None:
        rest = self._without_sources(delivery)
        files, arrivals = list(rest.files), list(rest.arrivals)
        for conversion in delivery.conversions:
            result = conversion.result
            files.append((result, None))
            if conversion.staged:
                arrivals.append(Arrival(result, conversion.staged, Digests(str(result.etag))))
            self.conversions.add(delivery.commit, conversion)
        LocalDirStore._put_in_place(self, replace(rest, files=files, arrivals=arrivals), observer)


def _blob_of(file: Path) -> Path:
    """Follow a snapshot's link by one step, to the name that gives its digest."""
    return Path(os.path.normpath(file.parent / file.readlink())) if file.is_symlink() else file


def _is_link_or_copy(link: Path, file: Path) -> bool:
    if not link.exists() or link.is_symlink():
        return link.exists() and link.samefile(file)
    ours, theirs = link.stat(), file.stat()
    return (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)
