"""The copy that an earlier pull stored, as an origin that can take the Hub's place."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from modelvet_hub.formats.roles import named_by
from modelvet_hub.formats.table import code_format_by_name
from modelvet_hub.model.address import Address
from modelvet_hub.model.digests import confirmed_sha256
from modelvet_hub.model.errors import CouldNotCheck, HubDenied, Unreachable
from modelvet_hub.model.listing import Entry, Listing, is_hex_id
from modelvet_hub.model.repo_layout import Layout, Part
from modelvet_hub.model.selection import Selection
from modelvet_hub.origins.origin import OpenFile, Origin, Query, on_disk
from modelvet_hub.store.local_dir import LocalDirStore
from modelvet_hub.store.store import Store


class StoredOrigin(Origin):
    """What the cache or a `local_dir` holds of one repo.

    Like huggingface_hub, it stands in even when the Hub denies access. A caller that acts for
    other people turns that off with `despite_denial`.
    """

    address: Address

    def __init__(self, store: Store, address: Address, *, despite_denial: bool = True) -> None:
        self.name, self.address = address.name, address
        self.despite_denial = despite_denial
        self.store = store

    def resolve(self, query: Query, *, patient: bool = True) -> Listing:
        if listing := self.find(query):
            return listing
        raise Unreachable("Offline mode is on, and the files are not on this disk.")

    def find(self, query: Query) -> Listing | None:
        """List what is on disk, if it is of the right commit and has anything for the selection."""
        revision, selection = query.revision, query.selection
        attempts = [query.only_paths] if query.only_paths else []
        if selection.folders or not attempts:  # a name may turn out to be a folder
            attempts.append([])
        for names in attempts:
            listing = self.store.listing(revision, names)
            if listing is None or (is_hex_id(revision) and listing.commit not in (None, revision)):
                continue
            try:
                paths = selection.choose(listing.paths)
            except HubDenied:
                continue
            if (paths or selection.allow_empty) and listing.paths.issuperset(paths):
                return listing
        return None

    def open(self, listing: Listing, entry: Entry) -> OpenFile:
        if done := self.store.conversion_of(listing, entry):
            return OpenFile(entry, sha256=done.source_sha256, conversion=done)
        copy = on_disk(entry)
        if entry.etag is None:
            return OpenFile(entry, copy)
        digests = self.store.receipts.digests(copy, entry)
        return OpenFile(entry, copy, sha256=confirmed_sha256(entry, digests))

    def extended(self, listing: Listing, paths: Sequence[str]) -> Listing:
        unknown = [path for path in paths if path not in listing.entries]
        more = self.store.listing(listing.commit or "", unknown) if unknown else None
        return listing.with_entries(more.entries) if more else listing

    def unlisted_paths(self, listing: Listing) -> frozenset[str]:
        return self.store.downloaded_paths(listing.commit)

    def is_at_hand(self, listing: Listing, entry: Entry) -> bool:
        return self.store.is_at_hand(str(listing.commit), entry)

    def lacking(self, listing: Listing, selection: Selection) -> list[str]:
        if not listing.absent or _has_each_name(listing, selection):
            return []
        wanted = selection.choose(listing.paths | listing.absent)
        spare: set[str] = set()
        if saved := self.store.saved.get(listing.commit):
            entries = {path: entry for path in wanted if (entry := saved.listing.entries.get(path))}
            layout = Layout(entries, named_by(listing.references))
            # A whole pull would have left these out, so the model does not miss them.
            pickles = (path for path, entry in entries.items() if code_format_by_name(entry.name))
            spare.update(path for path in pickles if layout.part(path) in (Part.COPY, Part.CLUTTER))
            spare.update(layout.not_minimal() if selection.minimal else ())
        return [
            path
            for path in wanted
            if path in listing.absent and (path not in spare or selection.spells_out(path))
        ]

    def delivered_earlier(self, listing: Listing, path: str) -> Path | None:
        return listing.entries[path].local

    def or_cache(self, query: Query) -> StoredOrigin:
        """Return this copy, unless it is a local folder that lacks files which the cache has."""
        if not isinstance(self.store, LocalDirStore) or self._has_all(query):
            return self
        cache = StoredOrigin(self.store.cache, self.address)
        listing = cache._has_all(query)
        # A file without a digest could not be given its download record.
        return cache if listing and all(e.etag for e in listing.entries.values()) else self

    def _has_all(self, query: Query) -> Listing | None:
        with suppress(CouldNotCheck):
            if (listing := self.find(query)) and not self.lacking(listing, query.selection):
                return listing
        return None

    def is_this_repo(self, listing: Listing) -> bool:
        """Tell whether the files are known to have come from the repo that is asked for."""
        return self.store.is_this_repo(listing)

    def is_known_whole(self, listing: Listing, selection: Selection) -> bool:
        """Tell whether every wanted file is known to be here."""
        if any(entry.unreadable for entry in listing.entries.values()):
            return False
        if selection.locked is not None or _has_each_name(listing, selection):
            return True
        return listing.absent is not None and not self.lacking(listing, selection)

    def came_by_name_only(self, listing: Listing, selection: Selection) -> bool:
        """Tell whether more than named files is wanted of a commit that was never listed whole."""
        if selection.locked is not None or _has_each_name(listing, selection):
            return False
        saved = self.store.saved.get(listing.commit)
        return saved is not None and listing.absent is None

    def needs_no_hub(self, listing: Listing, query: Query) -> bool:
        """Tell whether the Hub has nothing to add, as huggingface_hub decides it.

        That is so for named files that are all here and intact, at a pinned commit that has been
        surveyed. If signatures are checked, the Hub may hold one that was never downloaded.
        """
        if listing.commit != query.revision or not _has_each_name(listing, query.selection):
            return False
        if query.signature_files or not listing.surveyed_by:
            return False
        return all(
            self.store.find(query.revision, listing.entries[name]) for name in query.selection.names
        )


def _has_each_name(listing: Listing, selection: Selection) -> bool:
    return selection.names_only and listing.paths.issuperset(selection.names)
