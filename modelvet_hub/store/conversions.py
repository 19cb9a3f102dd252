"""The cache and a local folder as stores that take a converted file in place of its source.

Both keep their records in the folder `converted-1`, inside their private folder:

    sources/KEY.json      what a source was converted to; KEY stands for its digest and path
    commits/COMMIT/KEY    an empty file: that conversion was delivered for this commit

A local folder holds the converted files themselves like any others. In the cache, the commit's
snapshot holds only the Hub's bytes, so `converted-1` also has:

    blobs/SHA256          a converted file
    snapshots/COMMIT/     the folder to load: links to those blobs, and to the snapshot's files

The source is kept nowhere. These stores list it all the same, so that offline a lock, a signature
or a ban still meets the digest that it names.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from modelvet_hub.model.conversion import Conversion
from modelvet_hub.model.converted_names import converted_name
from modelvet_hub.model.digests import Digests
from modelvet_hub.model.listing import Entry, Listing, is_hex_id, path_fault
from modelvet_hub.model.observer import Observer
from modelvet_hub.store.cache import PRIVATE, CacheStore
from modelvet_hub.store.disk import move, temporary_in, write_atomically
from modelvet_hub.store.folders import list_folder
from modelvet_hub.store.local_dir import LocalDirStore
from modelvet_hub.store.store import Arrival, Delivery, Store

FOLDER = "converted-1"  # the number is the version of the layout and the records


class ConvertingStore(Store):
    """What the two have in common. It comes first among the bases of each."""

    def converted_folder(self, commit: str) -> Path:
        """The folder where users find a commit's files if any of them was converted."""
        return self.folder(commit)

    def place_of(self, result: Entry) -> Path:
        """The file that holds a conversion's bytes."""
        return self.folder(None) / result.path

    def conversion_of(self, listing: Listing, entry: Entry) -> Conversion | None:
        found = self._intact(_key(entry))
        # Another commit may have given the name to a file of its own.
        if found and not listing.on_disk:
            return (
                found
                if found.result.path == converted_name(entry.path, listing.all_paths)
                else None
            )
        return found

    def _with_sources(self, listing: Listing | None, names: Sequence[str]) -> Listing | None:
        """List each converted file as its source."""
        if listing is None or listing.commit is None:
            return listing
        entries = dict(listing.entries)
        for conversion in self._delivered(listing.commit):
            source, result = conversion.source, conversion.result
            shown, is_named = entries.get(result.path), source.path in names or result.path in names
            if (names and not is_named) or (shown and shown.unreadable):
                continue
            entries.pop(result.path, None)
            if self.receipts.matching(conversion.file, result):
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

    def _delivered(self, commit: str) -> Iterator[Conversion]:
        markers = (self.private / FOLDER / "commits" / commit).glob("*")
        return filter(None, (self._recorded(marker.name) for marker in markers))

    def _intact(self, key: str) -> Conversion | None:
        found = self._recorded(key)
        return found if found and self.receipts.matching(found.file, found.result) else None

    def _recorded(self, key: str) -> Conversion | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads((self.private / FOLDER / "sources" / f"{key}.json").read_bytes())
            source, result = Entry(*record["source"]), Entry(*record["result"])
            if _key(source) == key and is_hex_id(result.etag) and not path_fault(result.path):
                file = self.place_of(result)
                return Conversion(source, record["source_sha256"], result, file, record["shards"])
        return None

    def _record(self, commit: str, conversion: Conversion) -> None:
        key, folder = _key(conversion.source), self.private / FOLDER
        recorded = self._recorded(key)
        if not recorded or recorded.result != conversion.result:
            record = {
                "source": _fields(conversion.source),
                "source_sha256": conversion.source_sha256,
                "result": _fields(conversion.result),
                "shards": conversion.shards,
            }
            write_atomically(folder / "sources" / f"{key}.json", json.dumps(record), self.staging)
        if not (marker := folder / "commits" / commit / key).exists():
            write_atomically(marker, "", self.staging)


class ConvertingCache(ConvertingStore, CacheStore):
    def converted_folder(self, commit: str) -> Path:
        return self._shown / PRIVATE / FOLDER / "snapshots" / commit

    def place_of(self, result: Entry) -> Path:
        return self.private / FOLDER / "blobs" / str(result.etag)

    def listing(self, revision: str, names: Sequence[str] = ()) -> Listing | None:
        return self._with_sources(CacheStore.listing(self, revision, names), names)

    def _put_in_place(self, delivery: Delivery, observer: Observer) -> None:
        commit, view = delivery.commit, self.private / FOLDER / "snapshots" / delivery.commit
        for conversion in delivery.conversions:
            if conversion.file != (blob := self.place_of(conversion.result)):
                move(conversion.file, blob)
                self.receipts.record(blob, Digests(str(conversion.result.etag)))
            self._record(commit, conversion)
        CacheStore._put_in_place(self, self._without_sources(delivery), observer)
        if not delivery.conversions:
            return
        snapshot = self._snapshots / commit
        shown = {path: snapshot / path for path in list_folder(snapshot).entries}
        for conversion in self._delivered(commit):
            shown.pop(conversion.source.path, None)  # another client may have fetched it
            shown[conversion.result.path] = conversion.file
        for path, file in shown.items():
            if file.is_file():
                self._show(file.resolve(), view / path)

    def _show(self, file: Path, link: Path) -> None:
        if link.exists() and (link.samefile(file) or _is_copy(link, file)):
            return
        link.parent.mkdir(parents=True, exist_ok=True)
        self.staging.mkdir(parents=True, exist_ok=True)
        with temporary_in(self.staging) as new:
            if self._uses_links:
                new.symlink_to(os.path.relpath(file, link.parent.resolve()))
            else:
                try:
                    new.hardlink_to(file)
                except OSError:
                    shutil.copy2(file, new)
            new.replace(link)


class ConvertingLocalDir(ConvertingStore, LocalDirStore):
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
            if conversion.file != self.place_of(result):
                arrivals.append(Arrival(result, conversion.file, Digests(str(result.etag))))
            self._record(delivery.commit, conversion)
        LocalDirStore._put_in_place(self, replace(rest, files=files, arrivals=arrivals), observer)


def _is_copy(copy: Path, file: Path) -> bool:
    ours, theirs = copy.stat(), file.stat()
    same_stamp = (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)
    return same_stamp and not copy.is_symlink()


def _key(source: Entry) -> str:
    """The path is part of it, since a converted file's metadata names its source."""
    return hashlib.sha256(json.dumps([source.etag, source.path]).encode()).hexdigest()


def _fields(entry: Entry) -> list[object]:
    return [entry.path, entry.size, entry.etag, entry.lfs]
