"""Provenance: what a commit is called and how old it is, which bans and `min-age` are judged by."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class CommitAge:
    """What is known of when a commit was published."""

    commit: str
    dated: datetime | None = None  # the publisher's word
    not_before: datetime | None = None  # from sources that the publisher cannot set
    first_seen: datetime | None = None  # by this gate, or on this disk

    @property
    def published(self) -> datetime | None:
        """The time to count its age from, or None if nothing says that it is older than now."""
        if self.dated is None:
            return self.first_seen
        claimed = max(self.dated, self.not_before or self.dated)
        return min(claimed, self.first_seen or claimed)

    def is_older_than(self, limit: datetime) -> bool | None:
        """Tell whether it was published by then, or return None if that is unknown."""
        if self.published is not None and self.published <= limit:
            return True
        is_known = self.dated is not None or (self.not_before or limit) > limit
        return False if is_known else None


@dataclass(frozen=True)
class Provenance:
    """What the policy needs to know of a commit besides its listing."""

    names: tuple[str, ...] = ()  # the repo as it was asked for, then as it is called today
    refs: tuple[str, ...] = ()  # the banned branches and tags that point at the commit
    history: tuple[CommitAge, ...] = ()  # the commit, then its ancestors as far as they are known
    card_unknown: bool = False  # it is not on this disk, so it may or may not give a licence
