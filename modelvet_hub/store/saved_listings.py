"""The listing of each commit that was pulled, so that a later pull need not ask for it again."""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from modelvet_hub.listing import Entry, Listing, is_hex_id
from modelvet_hub.store.disk import write_atomically

VERSION = 1


@dataclass(frozen=True)
class Saved:
    listing: Listing
    skipped: frozenset[str]  # their absence does not make the copy on disk partial


class SavedListings:
    """`source` is the endpoint and repo. Another mirror's listing may differ, and is not used."""

    def __init__(self, folder: Path, source: str) -> None:
        self._folder, self._source = folder, source
        self._read: dict[str, Saved | None] = {}

    def get(self, commit: str) -> Saved | None:
        if commit not in self._read:
            self._read[commit] = self._load(commit)
        return self._read[commit]

    def save(self, listing: Listing, skipped: Collection[str]) -> None:
        assert listing.commit
        earlier = self.get(listing.commit)
        saved = Saved(listing, frozenset(skipped).union(earlier.skipped if earlier else ()))
        if earlier and (earlier.listing.entries, earlier.skipped) == (
            listing.entries,
            saved.skipped,
        ):
            return
        document = {
            "version": VERSION,
            "source": self._source,
            "repo": listing.canonical_repo,
            "files": [[e.path, e.size, e.etag, e.lfs] for e in listing.entries.values()],
            "skipped": sorted(saved.skipped),
        }
        with suppress(OSError):  # a read-only cache is only slower
            write_atomically(self._folder / f"{listing.commit}.json", json.dumps(document))

    def _load(self, commit: str) -> Saved | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            document = json.loads((self._folder / f"{commit}.json").read_bytes())
            entries = [Entry(*fields[:4]) for fields in document["files"]]
            is_ours = (document["version"], document["source"]) == (VERSION, self._source)
            if is_ours and all(entry.etag is None or is_hex_id(entry.etag) for entry in entries):
                listing = Listing(
                    {entry.path: entry for entry in entries}, commit, document["repo"]
                )
                return Saved(listing, frozenset(document["skipped"]))
        return None
