"""The server's calls of the gate: list a commit, check a file, deliver it. They run in threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from modelvet_hub import gate
from modelvet_hub.formats.inspection import SMALL_FILE_BYTES
from modelvet_hub.gate.download import Watcher
from modelvet_hub.gate.resolve import plan_lookup
from modelvet_hub.hub.client import Client
from modelvet_hub.hub.retries import Outage, RateLimited, Retries, Streak, Transient
from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied, Unreachable
from modelvet_hub.model.findings import Finding, Severity
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.origins.origin import Origin
from modelvet_hub.policy.policy import Policy, denials_of, selection_under
from modelvet_hub.rules import CATALOGUE
from modelvet_hub.serve.cache_limit import CacheLimit
from modelvet_hub.serve.records import RepoRecords
from modelvet_hub.serve.refusals import AskLater, Refused
from modelvet_hub.store.store import Store
from modelvet_hub.trust.lockfile import Lock
from modelvet_hub.usage.database import findings_to_json

T = TypeVar("T")

# Clients try again themselves, and should hear of an outage soon.
_LOOKUP_RETRY_SECONDS = 1.0
_LONGEST_LOOKUP_WAIT = 3.0  # of those that the Hub may ask for
_TRIES_DESPITE_EVICTION = 3


@dataclass(frozen=True)
class ServerGate:
    """What all of a server's requests share."""

    policy: Policy
    lock: Lock | None
    cache_root: Path
    cache_limit: CacheLimit | None
    observer: Observer

    @cached_property
    def policy_without_convert(self) -> Policy:
        return replace(self.policy, convert=False) if self.policy.convert else self.policy


@dataclass(frozen=True)
class Listed:
    """The files of a commit that clients are shown: those that a pull of it would take."""

    entries: Mapping[str, Entry]
    report: RepoReport  # on the files that are left out
    is_refused: bool = False  # as a whole, which time alone can change, as with `min-age`


class RepoGate:
    """The gate for one repo and revision. It reaches the Hub with one client's token."""

    converts = False  # a path that the repo has is never converted: see conversions.py

    def __init__(self, shared: ServerGate, address: Address, settings: HubSettings) -> None:
        self.shared, self.address, self.settings = shared, address, settings
        self.locked = shared.lock.find(address) if shared.lock else None
        self.revision = self.locked.commit if self.locked else address.ref
        self._policy = shared.policy if self.converts else shared.policy_without_convert
        self._context = self._new_context()
        upstream = self.client().public_endpoint
        self.records = RepoRecords(shared.cache_root, upstream, address, settings.offline)

    def client(self) -> Client:
        """Return the client for short questions, which gives up soon."""
        return self._context.client

    @cached_property
    def store(self) -> Store:
        store = self._context.store(self.address)
        # A client that shares the cache holds the usual lock while it waits for this very file.
        store.locks = self.records.locks
        return store

    @cached_property
    def bans_a_branch(self) -> bool:
        """Whether a ban names a branch or tag of the repo, whose commit only a verdict knows."""
        bans = denials_of(self.shared.policy)
        return any(ban.ref and ban.covers_repo([self.address.name]) for ban in bans)

    def origin(self, resolved: Listing) -> Origin:
        """Return where the commit's files are read from."""
        return self._context.hub(self.address, self.store, resolved=resolved)

    def listing(self, resolved: Listing, names: Sequence[str]) -> Listing:
        """List a commit's files. In a very large repo, list only `names` if there are any."""
        request = self._request(self.origin(resolved), names)
        query = plan_lookup(self._context, request).query
        return try_twice(lambda: request.origin.resolve(query))

    def listed(self, resolved: Listing) -> Listed:
        """Select from the whole commit, as a pull does. Raises Refused or CouldNotCheck.

        A refused file stays listed, or a loader would miss it in silence. Its GET gives the reason.
        """
        verdict = self._vet(replace(self._request(self.origin(resolved), ()), listing_only=True))
        known, is_offline = verdict.evidence, self.settings.offline
        if not (known.plan.taken or known.plan.left_out or known.uninspected):
            # No GET would show these.
            if known.plan.findings or not verdict.refused or Refused(verdict.report).recalled:
                require_pass(verdict)
            # Some refusals come before the listing. With no file, a download would just succeed.
            listing = known.listing if known.listing.paths else self.listing(resolved, ())
            paths = sorted(listing.paths - listing.unsafe_paths.keys())
            entries = {path: listing.entries[path] for path in paths}
            return Listed(entries, verdict.report, verdict.refused)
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

    def verdict(self, listing: Listing, path: str) -> gate.Verdict:
        """Check a file as `pull --dry-run` does. Raises Refused or CouldNotCheck."""
        verdict = self._vet(self._request(self.origin(listing), [path]))
        require_pass(verdict)
        return verdict

    def vet(self, listing: Listing, path: str) -> RepoReport:
        return self.verdict(listing, path).report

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
        # A large file has connections of its own, so that it holds up no other.
        is_small = entry.size <= SMALL_FILE_BYTES
        context = self._patient_context if is_small else self._new_context(patient=True)
        store = self.store
        request = self._request(context.hub(self.address, store, resolved=listing), [entry.path])
        verdict = self._vet(request, context)
        report = require_pass(verdict)
        is_cached = verdict.evidence.files[entry.path].file.copy is not None
        on_accepted(report, not is_cached)
        limit = None if is_cached else self.shared.cache_limit
        with limit.room_for(entry.size) if limit else nullcontext():
            report = require_pass(gate.deliver(context, verdict, store, watcher=watcher))
        self._note_approvals(report, entry)
        return store.destination(str(listing.commit), entry), report

    def refusal(self, finding: Finding, commit: str | None = None) -> Refused:
        """Make a refusal that is the server's own, and comes from no verdict."""
        report = RepoReport(self.address.name, self.address.ref, commit, findings=[finding])
        return Refused(replace(report, contact=self.shared.policy.contact))

    def cached_path(self, listing: Listing, entry: Entry) -> Path:
        """Return where a file's bytes lie in the cache, if they do."""
        return self.store.folder(listing.commit) / entry.path

    def _vet(self, request: gate.Request, context: gate.Context | None = None) -> gate.Verdict:
        """Reach a verdict, again if a config or a shard that it needs was evicted meanwhile."""
        for _ in range(_TRIES_DESPITE_EVICTION):
            verdict = gate.vet(context or self._context, request)
            if not isinstance(verdict.failure and verdict.failure.__cause__, FileNotFoundError):
                break
        return verdict

    def _note_approvals(self, report: RepoReport, entry: Entry) -> None:
        """Write down that the policy excused a finding, so that the file can be recalled later."""
        path = entry.path
        excused = [
            (file, finding)
            for file, finding in report.all_findings()
            if CATALOGUE[finding.rule].severity is Severity.BLOCK
        ]
        own = [(file, finding) for file, finding in excused if file and file.path == path]
        with suppress(OSError):
            for file, finding in excused:
                # A waiver for the whole repo needs only one file to stand for it.
                self.records.approved(report.commit).put(path if file else finding.rule, path)
            # A client links cached bytes into each later commit that has them, and sends no GET.
            if own or (excused and entry.lfs):
                sha256 = own[0][0].sha256 if own else entry.etag
                findings = findings_to_json(finding for _, finding in own)
                self.records.excused.put(str(entry.etag), f"{sha256} {findings}")

    @cached_property
    def _patient_context(self) -> gate.Context:
        return self._new_context(patient=True)

    def _new_context(self, *, patient: bool = False) -> gate.Context:
        seconds = min(self.settings.retry_seconds, math.inf if patient else _LOOKUP_RETRY_SECONDS)
        context = gate.Context(
            settings=replace(self.settings, retry_seconds=seconds),
            policy=self._policy,
            lock=self.shared.lock,
            observer=self.shared.observer,
            cache_root=self.shared.cache_root,
        )
        if not patient:
            context.client.retries = _ShortWaits(self.shared.observer, seconds)
        return context

    def _request(self, origin: Origin, names: Sequence[str]) -> gate.Request:
        """Ask for the named files of a commit or, with no names, for all of it."""
        asked = Selection(tuple(names), folders=False, allow_empty=True, external_data=not names)
        return gate.Request(origin, selection_under(self._policy, asked), self.store)


class OutageGate(RepoGate):
    """The gate for a public repo whose revision the Hub has just failed to look up.

    It answers from the cache. For what is not there it asks the Hub after all, since the failure
    may have been short, or the limit only that of the API.
    """

    def __init__(self, online: RepoGate) -> None:
        super().__init__(online.shared, online.address, replace(online.settings, offline=True))
        self._online = online

    def listing(self, resolved: Listing, names: Sequence[str]) -> Listing:
        return self._either(RepoGate.listing, resolved, names)

    def listed(self, resolved: Listing) -> Listed:
        return self._either(RepoGate.listed, resolved)

    def verdict(self, listing: Listing, path: str) -> gate.Verdict:
        return self._either(RepoGate.verdict, listing, path)

    def deliver(
        self,
        listing: Listing,
        entry: Entry,
        watcher: Watcher,
        on_accepted: Callable[[RepoReport, bool], None],
    ) -> tuple[Path, RepoReport]:
        if self.cached_path(listing, entry).exists():
            return self._either(RepoGate.deliver, listing, entry, watcher, on_accepted)
        self._online.verdict(listing, entry.path)  # unlike a download, this gives up soon
        return self._online.deliver(listing, entry, watcher, on_accepted)

    def _either(self, method: Callable[..., T], *arguments: object) -> T:
        try:
            return method(self, *arguments)
        except Unreachable:
            return method(self._online, *arguments)


class _ShortWaits(Retries):
    """Waits only briefly when the Hub asks it to, since a client is waiting too."""

    def back_off(self, error: Transient, streak: Streak) -> None:
        if isinstance(error, Outage) and (error.retry_after or 0) > _LONGEST_LOOKUP_WAIT:
            raise AskLater(error, error.retry_after or 0) from None
        if isinstance(error, RateLimited):
            streak.tries = 2
        super().back_off(error, streak)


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
    """Repeat a failed request at once, unless the Hub has asked for a wait."""
    try:
        return attempt()
    except AskLater:
        raise
    except Unreachable:
        return attempt()
