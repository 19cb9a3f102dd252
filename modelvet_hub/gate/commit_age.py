"""Finding out how old a commit and its ancestors are, for a policy with `min-age`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from modelvet_hub.gate.context import Context
from modelvet_hub.hub.api_routes import list_commits
from modelvet_hub.hub.client import NotAnApiReply
from modelvet_hub.model.address import DEFAULT_REVISION, Address
from modelvet_hub.model.errors import HubDenied, Unreachable
from modelvet_hub.model.listing import Listing, is_hex_id
from modelvet_hub.model.provenance import CommitAge
from modelvet_hub.policy.admission import age_limit
from modelvet_hub.store.commit_history import CommitHistory


def commit_ages(
    context: Context, address: Address, revision: str, listing: Listing, *, online: bool
) -> tuple[CommitAge, ...]:
    """Return the age of the listed commit, then of its ancestors.

    The Hub is asked only about a commit that is new to the gate, or whose date it did not get.
    """
    commit, now = str(listing.commit), context.clock()
    record = CommitHistory(f"{context.client.public_endpoint}/{address.name}")
    if online:
        try:
            _Observation(context, address, record, listing, now).update(revision)
        except Unreachable:
            if not listing.on_disk:
                raise
    line = list(record.line_of(commit)) or [CommitAge(commit)]
    seen = [time for time in (line[0].first_seen, max(_arrivals(listing), default=None)) if time]
    line[0] = replace(
        line[0], dated=line[0].dated or listing.committed_at, first_seen=min(seen, default=None)
    )
    # No commit is older than its repo, or than a commit that it was made from.
    floor = listing.created_at
    for index, age in reversed(list(enumerate(line))):
        floor = max(filter(None, (floor, age.not_before)), default=None)
        line[index] = replace(age, not_before=floor)
        if age.dated and age.dated <= (
            age.first_seen or now
        ):  # a date in the future proves nothing
            floor = max(floor or age.dated, age.dated)
    return tuple(line)


class _Observation:
    """Adds what the Hub says at one moment to the record."""

    def __init__(
        self,
        context: Context,
        address: Address,
        record: CommitHistory,
        listing: Listing,
        now: datetime,
    ) -> None:
        self._context, self._address, self._record = context, address, record
        self._listing, self._now = listing, now
        self._limit = age_limit(context.policy, now)

    def update(self, revision: str) -> None:
        record, commit = self._record, str(self._listing.commit)
        # A copy on disk says nothing of where its branch points today.
        branch = None if is_hex_id(revision) or self._listing.on_disk else revision
        if commit not in record.commits and branch != DEFAULT_REVISION:
            # Asking for a new commit of main by its id, or by a new tag, must not get round this.
            last_seen = self._last_seen(DEFAULT_REVISION)
            if last_seen and (commits := list(self._fetch(DEFAULT_REVISION, last_seen))):
                record.add(commits, last_seen)
                record.branches[DEFAULT_REVISION] = self._now
        if commit not in record.commits or record.commits[commit].dated is None:
            last_seen = self._last_seen(branch) if branch else None
            commits = list(self._fetch(commit, last_seen))
            if not commits or commits[0].commit != commit:
                commits = [CommitAge(commit, self._listing.committed_at, first_seen=self._now)]
            record.add(commits, last_seen)
        if branch:
            record.branches[branch] = self._now
        record.save()

    def _last_seen(self, branch: str) -> datetime | None:
        """Tell when the gate last saw a branch. A pull made without `min-age` counts too."""
        if branch in self._record.branches:
            return self._record.branches[branch]
        cached = self._context.store(self._address).listing(branch)
        if cached is None or (pulled := min(_arrivals(cached), default=None)) is None:
            return None
        self._record.add([CommitAge(str(cached.commit), first_seen=pulled)], None)
        return pulled

    def _fetch(self, revision: str, last_seen: datetime | None) -> Iterator[CommitAge]:
        """List a revision's commits, a page at a time, until one is old enough."""
        are_new = last_seen is not None and last_seen > self._limit
        tries = 1 if self._listing.on_disk else None  # a copy stands in, so no outage is waited out
        with suppress(HubDenied, NotAnApiReply):  # not every mirror has this route
            for page in list_commits(self._context.client, self._address, revision, tries):
                found_one = False
                for commit, dated in page:
                    yield CommitAge(commit, dated, first_seen=self._now)
                    are_new = are_new and commit not in self._record.commits
                    found_one = found_one or bool(not are_new and dated and dated <= self._limit)
                if found_one:
                    return


def _arrivals(listing: Listing) -> Iterator[datetime]:
    """Tell when each file of a copy arrived on this disk."""
    for entry in listing.entries.values():
        if entry.local:
            with suppress(OSError, ValueError, OverflowError):
                yield datetime.fromtimestamp(entry.local.lstat().st_mtime, UTC)
