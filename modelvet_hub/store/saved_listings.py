"""The listing of each commit that was pulled.

It spares a later pull the survey, and shows offline whether the copy on disk is whole.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from modelvet_hub.model.listing import Entry, Listing, is_hex_id
from modelvet_hub.store.disk import write_atomically

VERSION = 1


@dataclass(frozen=True)
class SavedListing:
    listing: Listing  # partial and without entries for a repo that was never listed whole
    skipped: frozenset[str]  # left out by the gate, so the copy on disk is whole without them
    as_snapshot: bool  # some pull asked for more than files by name


class SavedListings:
    """The listings in one folder that came from `source`, which names an endpoint and a repo.

    Another mirror may list the same commit differently, so its listing is not used. With no
    `source`, the listings of every source are read.
    """

    def __init__(self, folder: Path, source: str | None) -> None:
        self._folder, self._source = folder, source
        self._covered: tuple[object, object] = (None, None)  # a listing, and the saved one with it

    def get(self, commit: str | None) -> SavedListing | None:
        file = self._folder / f"{commit}.json"
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            status = file.stat()
            return _load(file, self._source, (status.st_ino, status.st_size, status.st_mtime_ns))
        return None

    def commits(self) -> list[str]:
        """The commits that have a listing here, from any source."""
        return [file.stem for file in self._folder.glob("*.json")]

    def save(self, listing: Listing, skipped: Collection[str], as_snapshot: bool) -> SavedListing:
        """Add what one pull has learned about a commit, and return all that is known of it."""
        earlier = self.get(listing.commit)
        is_known = self._covered[0] is listing and self._covered[1] is earlier
        if (
            earlier
            and is_known  # a server saves the same listing for each of its files
            and earlier.skipped.issuperset(skipped)
            and earlier.as_snapshot >= as_snapshot
        ):
            return earlier
        before = earlier or SavedListing(Listing({}, partial=True), frozenset(), False)
        files = before.listing if listing.partial else listing
        merged = Listing(files.entries, listing.commit, partial=files.partial, absent=files.absent)
        if merged.partial and listing.absent is not None:
            merged = replace(merged, absent=listing.all_paths)
        is_further = listing.surveyed_by or not before.listing.surveyed_by
        merged = merged.with_survey(listing if is_further else before.listing)
        merged = merged.with_metadata(listing.metadata()).with_metadata(before.listing.metadata())
        saved = SavedListing(
            merged, before.skipped.union(skipped), before.as_snapshot or as_snapshot
        )
        if earlier and saved == earlier:
            self._covered = listing, earlier
            return earlier
        with suppress(OSError):  # a read-only cache is only slower
            write_atomically(self._folder / f"{listing.commit}.json", self._text(saved))
        return saved

    def _text(self, saved: SavedListing) -> str:
        listing = saved.listing
        entries = listing.entries.values()
        document = {
            "version": VERSION,
            "source": self._source,
            "repo": listing.canonical_repo,
            "partial": listing.partial,
            "files": [[e.path, e.size, e.etag, e.lfs, e.xet_hash] for e in entries],
            "skipped": sorted(saved.skipped),
            "as_snapshot": saved.as_snapshot,
            "metadata": listing.metadata(),
            "paths": listing.absent and sorted(listing.absent),
            "references": listing.references,
            "surveyed_by": listing.surveyed_by,
        }
        return json.dumps(document)


@lru_cache(maxsize=16)
def _load(file: Path, source: str | None, stamp: tuple[int, int, int]) -> SavedListing | None:
    """Parse a listing once for each `stamp`, since a loader asks for one file at a time."""
    document = json.loads(file.read_bytes())
    if document["version"] != VERSION or source not in (None, document["source"]):
        return None
    entries = {row[0]: _entry(*row) for row in document["files"]}
    listing = Listing(
        entries,
        file.stem,
        document["repo"],
        document["partial"],
        absent=frozenset(document["paths"]) if document.get("paths") else None,
        references=document.get("references", {}),
        surveyed_by=document.get("surveyed_by"),
    )
    listing = listing.with_metadata(document.get("metadata", {}))
    return SavedListing(listing, frozenset(document["skipped"]), document["as_snapshot"])


def _entry(path: str, size: int, etag: str | None, lfs: bool, xet_hash: str | None = None) -> Entry:
    if etag is not None and not is_hex_id(etag):  # it is about to be used as a file name
        raise ValueError(etag)
    return Entry(path, size, etag, lfs, xet_hash=xet_hash)
