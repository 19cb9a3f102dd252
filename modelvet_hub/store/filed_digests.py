"""Finding the digest that a download filed a file under, so that `scan --hash` can compare them."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from modelvet_hub.model.listing import Listing, is_hex_id
from modelvet_hub.store import trees
from modelvet_hub.store.cache import PRIVATE
from modelvet_hub.store.download_records import read_record
from modelvet_hub.store.saved_listings import SavedListings
from modelvet_hub.system.ownership import LOCAL_DIR_RECORDS, holds_snapshots


def with_filed_digests(listing: Listing) -> Listing:
    """Give each file the etag that the local folder or the cache around it has recorded.

    A download record counts even if the file is newer: a changed file is what is being looked for.
    """
    real_folder = cache(Path.resolve)
    listed_in = cache(_listed_etags)

    @cache
    def has_records(folder: Path) -> bool:
        return os.path.isdir(folder / LOCAL_DIR_RECORDS)  # noqa: PTH112 - must not raise

    def etag_of(file: Path) -> str | None:
        for folder in file.parents:
            if has_records(folder) and (record := read_record(folder, _below(folder, file))):
                return record.etag
            if holds_snapshots(folder.parent):
                with suppress(OSError):  # it is no link
                    if is_hex_id(blob := file.readlink().name):
                        return blob
                return listed_in(folder).get(_below(folder, file))
        return None

    entries = dict(listing.entries)
    for path, entry in listing.entries.items():
        if entry.etag is None and (file := entry.local):
            etag = etag_of(file.absolute()) or etag_of(real_folder(file.parent) / file.name)
            entries[path] = replace(entry, etag=etag)
    return replace(listing, entries=entries)


def _listed_etags(snapshot: Path) -> dict[str, str | None]:
    """The digests of a snapshot's files, for a cache whose snapshots hold real files."""
    repo, commit = snapshot.parents[1], snapshot.name
    saved = SavedListings(repo / PRIVATE / "listings", source=None).get(commit)
    if saved and not saved.listing.partial:
        return {path: entry.etag for path, entry in saved.listing.entries.items()}
    return dict(trees.read_etags(trees.tree_path(repo, commit)) or {})


def _below(folder: Path, file: Path) -> str:
    return file.relative_to(folder).as_posix()
