"""Putting the server's questions to the gate. All of it blocks, and runs in threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from modelvet_hub import gate
from modelvet_hub.gate.attest import signature_files
from modelvet_hub.gate.download import Watcher
from modelvet_hub.hub.api_routes import list_files
from modelvet_hub.hub.client import Client
from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied, Unreachable
from modelvet_hub.model.listing import Entry, Listing, is_client_record
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.origins.hub import HubOrigin
from modelvet_hub.origins.origin import Query
from modelvet_hub.policy.policy import Policy, selection_under
from modelvet_hub.serve.cache_limit import CacheLimit
from modelvet_hub.serve.records import RepoRecords
from modelvet_hub.serve.refusals import Refused
from modelvet_hub.store.cache import CacheStore
from modelvet_hub.store.store import Store
from modelvet_hub.trust.lockfile import Lock

T = TypeVar("T")

_LOOKUP_RETRY_SECONDS = 1.0  # clients try again themselves, and should hear of an outage soon


@dataclass(frozen=True)
class ServerGate:
    """What all of a server's requests share."""

    policy: Policy
    lock: Lock | None
    cache_root: Path
    cache_limit: CacheLimit | None
    observer: Observer


class _ListedOrigin(HubOrigin):
    """The Hub, with a listing that the server has already fetched."""

    def __init__(self, client: Client, repo: RepoGate, store: Store, listing: Listing) -> None:
        super().__init__(client, repo.address, repo.shared.observer, store)
        self._listing = listing

    def resolve(self, query: Query, *, patient: bool = True) -> Listing:
        return self._listing


class RepoGate:
    """The gate for one repo and revision. It reaches the Hub with one client's token."""

    def __init__(self, shared: ServerGate, address: Address, settings: HubSettings) -> None:
        self.shared, self.address, self.settings = shared, address, settings
        self.locked = shared.lock.find(address) if shared.lock else None
        self.revision = self.locked.commit if self.locked else address.ref
        self.upstream = self.client().public_endpoint
        self.records = RepoRecords(shared.cache_root, self.upstream, address)

    def client(self) -> Client:
        """Make a client for a short question, which gives up soon."""
        seconds = min(self.settings.retry_seconds, _LOOKUP_RETRY_SECONDS)
        return Client(replace(self.settings, retry_seconds=seconds), self.shared.observer, None)

    def offline(self) -> RepoGate:
        return RepoGate(self.shared, self.address, replace(self.settings, offline=True))

    def listing(self, resolved: Listing, names: Sequence[str]) -> Listing:
        """List a commit's files. In a very large repo, list only `names` if there are any."""
        store = self._store()
        # A saved listing of a gated repo may hold digests that the Hub hides from this client.
        saved = None if resolved.gated else store.saved.get(resolved.commit)
        if saved and not saved.listing.partial:
            return replace(resolved, entries=saved.listing.entries, partial=False)
        wanted = [*names, *signature_files(self.shared.policy)] if names else []
        if self.settings.offline:
            stored = store.listing(str(resolved.commit), wanted) if names else None
            if not stored or not stored.paths.issuperset(names):
                raise Unreachable("The Hub is down, and this is not in the server's cache.")
            entries = {path: replace(entry, local=None) for path, entry in stored.entries.items()}
            return replace(resolved, entries=entries, partial=True)
        client = self.client()
        listing = try_twice(lambda: list_files(client, self.address, resolved, wanted, tries=1))
        entries = {path: e for path, e in listing.entries.items() if not is_client_record(path)}
        return replace(listing, entries=entries)

    def vet(self, listing: Listing, path: str) -> RepoReport:
        """Check a file as `pull --dry-run` does. Raises Refused or CouldNotCheck."""
        session = self.session(self.client())
        return require_pass(gate.vet(session, self.request(session, listing, path)))

    def deliver(
        self,
        listing: Listing,
        entry: Entry,
        watcher: Watcher,
        on_accepted: Callable[[RepoReport, bool], None],
    ) -> Path:
        """Bring a file into the cache as `pull` does. Raises Refused or CouldNotCheck.

        `on_accepted` gets the report before any download, and whether one is needed.
        """
        if listing.entries[entry.path] != entry:  # the listing hid its digest
            listing = replace(listing, entries=listing.entries | {entry.path: entry})
        session = self.session(Client(self.settings, self.shared.observer, None))
        verdict = gate.vet(session, self.request(session, listing, entry.path))
        report = require_pass(verdict)
        is_cached = verdict.evidence.files[entry.path].file.copy is not None
        on_accepted(report, not is_cached)
        if self.shared.cache_limit and not is_cached:
            self.shared.cache_limit.make_room(entry.size)
        store = self._store()
        require_pass(gate.deliver(session, verdict, store, watcher=watcher))
        return store.folder(listing.commit) / entry.path

    def _store(self) -> Store:
        store = CacheStore(
            self.shared.cache_root, self.address, f"{self.upstream}/{self.address.name}"
        )
        # A client that shares the cache holds the usual lock while it waits for this very file.
        store.locks = self.records.locks
        return store

    def session(self, client: Client) -> gate.Context:
        shared = self.shared
        return gate.Context(
            settings=client.settings,
            policy=shared.policy,
            lock=shared.lock,
            observer=shared.observer,
            cache_root=shared.cache_root,
        )

    def request(self, context: gate.Context, listing: Listing, *names: str) -> gate.Request:
        """Ask for the named files of a listing or, with no names, for the whole repo."""
        origin = _ListedOrigin(context.client, self, self._store(), listing)
        asked = Selection(names, folders=False, allow_empty=True)
        store = self._store() if names else None
        return gate.Request(origin, selection_under(self.shared.policy, asked), store)


def require_pass(verdict: gate.Verdict) -> RepoReport:
    """Return the report of a verdict that accepts. Raise Refused, or the error, for any other."""
    if verdict.refused:
        raise Refused(verdict.report)
    failure = verdict.failure
    # Told that a listed file is absent, a loader would carry on without it.
    if isinstance(failure, HubDenied) and failure.denial is Denial.NO_FILE and verdict.report.files:
        raise CouldNotCheck("The Hub lists the file, but does not serve it.")
    if failure:
        raise failure
    return verdict.report


def try_twice(attempt: Callable[[], T]) -> T:
    """Repeat a failed request at once. Waiting out a rate limit would hold up other clients."""
    try:
        return attempt()
    except Unreachable:
        return attempt()
