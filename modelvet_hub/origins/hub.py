"""The Hub as an origin: it lists a repo's files, and opens them on disk or for ranged reads."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from modelvet_hub.hub.api_routes import file_url, resolve_revision
from modelvet_hub.hub.client import Client
from modelvet_hub.hub.remote_file import RemoteFile
from modelvet_hub.hub.retries import USUAL_TRIES
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import Denial, HubDenied, Unreachable
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.origins.hub_listing import Lister
from modelvet_hub.origins.origin import OpenFile, Origin, Query
from modelvet_hub.store.store import Store


class HubOrigin(Origin):
    """One repo on the Hub.

    A listing or a file that the `store` holds already is not fetched again, unless `fresh`.
    A caller that has asked the API about the revision already passes the answer as `resolved`.
    """

    address: Address

    def __init__(
        self,
        client: Client,
        address: Address,
        store: Store | None = None,
        *,
        fresh: bool = False,
        resolved: Listing | None = None,
    ) -> None:
        self.name, self.address = address.name, address
        self.offline = client.settings.offline
        self._client = client
        self._store = None if fresh else store
        self._destination, self._fresh = store, fresh
        self._resolved = resolved
        self._lister = Lister(client, address, self._store)

    def resolve(self, query: Query, *, patient: bool = True) -> Listing:
        if self._resolved:
            with self.turn():
                return self._lister.of_resolved(self._resolved, query)
        if self.offline and self._fresh:
            raise Unreachable("A download cannot be forced in offline mode.")
        if self.offline:
            raise Unreachable("Offline mode is on, and the files are not on this disk.")
        # An outage is waited out in full only if no copy on disk could take the Hub's place.
        self._lister.tries = (USUAL_TRIES if query.may_be_on_disk else None) if patient else 1
        with self.turn():
            listing = self._lister.listing(query)
        self._lister.tries = None
        return listing

    def extended(self, listing: Listing, paths: Sequence[str]) -> Listing:
        return self._lister.extended(listing, paths)

    def whole(self, listing: Listing) -> Listing:
        if self.offline or listing.absent is None:  # a mirror without the API cannot list it
            return listing
        with self.turn():
            return self._lister.whole(listing)

    def remember(self, listing: Listing) -> None:
        self._lister.remember(listing)

    def has_copy(self, listing: Listing, entry: Entry) -> bool:
        store, commit = self._store, str(listing.commit)
        return bool(store and (store.find(commit, entry) or store.conversion_of(listing, entry)))

    def open(self, listing: Listing, entry: Entry) -> OpenFile:
        commit, store = listing.commit, self._store
        assert commit
        remote = None
        if entry.etag is None:  # a gated repo's listing hides it
            filed = store.filed_etag(commit, entry.path) if store else None
            remote = None if filed else self._remote(commit, entry)
            entry = replace(entry, etag=remote.ask_etag() if remote else filed)
        if store and (done := store.conversion_of(listing, entry)):
            return OpenFile(entry, sha256=done.source_sha256, conversion=done)
        if store and (found := store.find(commit, entry)):
            return OpenFile(entry, found[0], sha256=found[1].sha256)
        remote = remote or self._remote(commit, entry)
        return OpenFile(entry, None, remote, entry.etag if entry.lfs else None)

    def is_at_hand(self, listing: Listing, entry: Entry) -> bool:
        return self._store is not None and self._store.is_at_hand(str(listing.commit), entry)

    def turn(self) -> AbstractContextManager[object]:
        return self._client.slots

    def commit_of(self, branch: str) -> str | None:
        try:
            with self.turn():
                return resolve_revision(self._client, self.address, branch).commit
        except HubDenied as error:
            if error.denial is not Denial.NO_REVISION:
                raise
            return None

    def delivered_earlier(self, listing: Listing, path: str) -> Path | None:
        file = self._destination and self._destination.folder(listing.commit) / path
        return file if file and file.exists() else None

    def _remote(self, commit: str, entry: Entry) -> RemoteFile:
        url = file_url(self._client, self.address, commit, entry.path)
        return RemoteFile(self._client, url, entry, self._lister.locations.get(entry.path))
