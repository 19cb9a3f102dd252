"""The server's calls of the gate: list a commit, check a file, deliver it. They run in threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from modelvet_hub import gate
from modelvet_hub.gate.download import Watcher
from modelvet_hub.gate.resolve import plan_lookup
from modelvet_hub.hub.client import Client
from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied, Unreachable
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.policy.policy import Policy, selection_under
from modelvet_hub.serve.cache_limit import CacheLimit
from modelvet_hub.serve.records import RepoRecords
from modelvet_hub.serve.refusals import Refused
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


@dataclass(frozen=True)
class Listed:
    """The files of a commit that clients are shown: those that a pull of it would take."""

    entries: Mapping[str, Entry]
    report: RepoReport  # on the files that are left out


class RepoGate:
    """The gate for one repo and revision. It reaches the Hub with one client's token."""

    def __init__(self, shared: ServerGate, address: Address, settings: HubSettings) -> None:
        self.shared, self.address, self.settings = shared, address, settings
        self.locked = shared.lock.find(address) if shared.lock else None
        self.revision = self.locked.commit if self.locked else address.ref
        self.records = RepoRecords(shared.cache_root, self.client().public_endpoint, address)

    def client(self) -> Client:
        """Make a client for a short question, which gives up soon."""
        return self._context().client

    def offline(self) -> RepoGate:
        return RepoGate(self.shared, self.address, replace(self.settings, offline=True))

    def listing(self, resolved: Listing, names: Sequence[str]) -> Listing:
        """List a commit's files. In a very large repo, list only `names` if there are any."""
        context = self._context()
        request = self._request(context, resolved, *names)
        return try_twice(lambda: request.origin.resolve(plan_lookup(context, request).query))

    def listed(self, resolved: Listing) -> Listed:
        """Select from the whole commit, as a pull does. Raises Refused or CouldNotCheck.

        A refused file stays listed, or a loader would miss it in silence. Its GET gives the reason.
        """
        context = self._context()
        verdict = gate.vet(context, replace(self._request(context, resolved), listing_only=True))
        known, is_offline = verdict.evidence, self.settings.offline
        if not (known.plan.taken or known.plan.left_out or known.uninspected):
            if known.plan.findings or not verdict.refused:  # no GET would show these
                require_pass(verdict)
            paths = sorted(known.listing.paths - known.listing.unsafe_paths.keys())
            return Listed({path: known.listing.entries[path] for path in paths}, verdict.report)
        # Anyone may list a gated repo, and an outage hides only what could not be delivered.
        if isinstance(verdict.failure, Unreachable) and not is_offline:
            raise verdict.failure
        left_out = [
            file
            for file in verdict.report.files
            if file.outcome is Outcome.SKIPPED
            or (is_offline and file.error and file.path in known.plan.optional)
        ]
        entries = dict(sorted({**known.plan.taken, **known.uninspected}.items()))
        for file in left_out:
            entries.pop(file.path, None)
        return Listed(entries, replace(verdict.report, files=left_out, findings=[]))

    def vet(self, listing: Listing, path: str) -> RepoReport:
        """Check a file as `pull --dry-run` does. Raises Refused or CouldNotCheck."""
        context = self._context()
        return require_pass(gate.vet(context, self._request(context, listing, path)))

    def deliver(
        self,
        listing: Listing,
        entry: Entry,
        watcher: Watcher,
        on_accepted: Callable[[RepoReport, bool], None],
    ) -> tuple[Path, RepoReport]:
        """Bring a file into the cache as `pull` does. Raises Refused or CouldNotCheck.

        `on_accepted` gets the report before any download, and whether one is needed.
        """
        context = self._context(patient=True)
        request = self._request(context, listing, entry.path)
        verdict = gate.vet(context, request)
        report = require_pass(verdict)
        is_cached = verdict.evidence.files[entry.path].file.copy is not None
        on_accepted(report, not is_cached)
        if self.shared.cache_limit and not is_cached:
            self.shared.cache_limit.make_room(entry.size)
        assert request.store
        report = require_pass(gate.deliver(context, verdict, request.store, watcher=watcher))
        return request.store.folder(listing.commit) / entry.path, report

    def _context(self, *, patient: bool = False) -> gate.Context:
        seconds = min(self.settings.retry_seconds, math.inf if patient else _LOOKUP_RETRY_SECONDS)
        return gate.Context(
            settings=replace(self.settings, retry_seconds=seconds),
            policy=self.shared.policy,
            lock=self.shared.lock,
            observer=self.shared.observer,
            cache_root=self.shared.cache_root,
        )

    def _request(self, context: gate.Context, resolved: Listing, *names: str) -> gate.Request:
        """Ask for the named files of a commit or, with no names, for all of it."""
        store = context.store(self.address)
        # A client that shares the cache holds the usual lock while it waits for this very file.
        store.locks = self.records.locks
        asked = Selection(names, folders=False, allow_empty=True)
        origin = context.hub(self.address, store, resolved=resolved)
        return gate.Request(origin, selection_under(context.policy, asked), store)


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
