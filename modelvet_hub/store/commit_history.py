"""A record of which commits of a repo the gate has seen, and when. `min-age` relies on it.

A publisher can give a commit any date. But if the gate saw a branch on Monday and the commit was
not in it, then the commit was published after Monday. Without this record, only that proof is lost.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from modelvet_hub.model.listing import parse_time
from modelvet_hub.model.provenance import CommitAge
from modelvet_hub.store.disk import write_atomically
from modelvet_hub.store.inspections import assets_folder

VERSION = 1


class CommitHistory:
    """The record for one `source`, which names an endpoint and a repo."""

    def __init__(self, source: str) -> None:
        name = hashlib.sha256(source.lower().encode()).hexdigest()[:32]
        self._file = assets_folder() / "commits" / f"{name}.json"
        self.commits: dict[str, CommitAge] = {}
        self.branches: dict[str, datetime | None] = {}  # when each was last seen
        self._previous: dict[str, str] = {}  # the commit that the Hub lists after each
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            self._load(json.loads(self._file.read_bytes()))

    def add(self, commits: Iterable[CommitAge], branch_last_seen: datetime | None) -> None:
        """Add a branch's commits, newest first. Those above the first known one are new to it."""
        later = None
        for age in commits:
            if known := self.commits.get(age.commit):
                branch_last_seen = None
                self.commits[age.commit] = replace(known, dated=known.dated or age.dated)
            else:
                self.commits[age.commit] = replace(age, not_before=branch_last_seen)
            if later:
                self._previous[later] = age.commit
            later = age.commit

    def line_of(self, commit: str) -> Iterator[CommitAge]:
        """List a commit and then its ancestors, as far as they are known."""
        for _ in self.commits:  # a mirror could list commits in a circle
            if commit in self.commits:
                yield self.commits[commit]
                commit = self._previous.get(commit, "")

    def save(self) -> None:
        document = {
            "version": VERSION,
            "commits": [
                [a.commit, a.dated, a.not_before, a.first_seen] for a in self.commits.values()
            ],
            "previous": self._previous,
            "branches": self.branches,
        }
        with suppress(OSError):
            write_atomically(self._file, json.dumps(document, default=datetime.isoformat))

    def _load(self, document: dict[str, Any]) -> None:
        if document["version"] == VERSION:
            rows = document["commits"]
            commits = {row[0]: CommitAge(row[0], *map(parse_time, row[1:])) for row in rows}
            branches = {name: parse_time(time) for name, time in document["branches"].items()}
            self.commits, self.branches, self._previous = (
                commits,
                branches,
                dict(document["previous"]),
            )
