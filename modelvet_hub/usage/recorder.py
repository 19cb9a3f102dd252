"""Writing deliveries and refusals to the usage database, without ever holding up a request.

`Recorder.add` only puts an event in a queue. One thread commits it at once, or on a busy server
within a twentieth of a second, so a killed server loses only the events of its last moment.
"""

from __future__ import annotations

import json
import math
import queue
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import groupby
from pathlib import Path

from modelvet_hub.model.address import parse_address
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.reports import FileReport, Outcome, RepoReport
from modelvet_hub.policy import denial
from modelvet_hub.usage.database import connect, findings_to_json

RETENTION_DAYS = 400  # after a record's last use
MAX_EVENTS = 2_000_000  # older events go sooner, and stay counted in the summaries
MAX_QUEUED = 50_000
MAX_LISTED_FILES = 5000  # the listing of a larger commit is not kept
_BATCH = 1000
# A transaction for each request would slow a busy server down, so past this rate events gather.
_PROMPT_COMMITS_A_SECOND = 50
_GATHER_SECONDS = 0.05
_PRUNE_SECONDS = 3600
_TRIES = 3
_STOP_SECONDS = 5


class Kind(StrEnum):
    DELIVERED = "delivered"
    REFUSED = "refused"
    LOOKED_UP = "looked-up"  # as a client does before it loads its cached copy
    PIECE = "piece"  # bytes that count as traffic, and are no delivery of their own


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    """One request. An unknown value is the empty text."""

    time: float
    kind: Kind
    user: str
    address: str
    repo: str
    commit: str
    path: str = ""
    sha256: str = ""
    cache_hit: bool = False
    sent: int = 0
    report: RepoReport | None = None
    listing: Listing | None = None

    @property
    def rule(self) -> str:
        """The rules that refused the request, or for a delivery those that were waived."""
        found = [finding for _, finding in self.report.all_findings()] if self.report else []
        refused = self.kind is Kind.REFUSED
        return " ".join(sorted({f.rule for f in found if (f.blocks if refused else f.waiver)}))


class Recorder:
    """`on_loss` is told how many events could not be written, and why. Any thread may call it."""

    def __init__(self, path: Path, on_loss: Callable[[int, str], None]) -> None:
        self._path, self._on_loss = path, on_loss
        self._queue: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._database: sqlite3.Connection | None = None
        self._prune_at = 0.0
        self._thread = threading.Thread(target=self._run, name="usage", daemon=True)
        self._thread.start()

    def add(self, event: Event) -> None:
        if self._queue.qsize() < MAX_QUEUED:
            self._queue.put(event)
        else:
            self._on_loss(1, "the database does not keep up")

    def close(self) -> None:
        """Write what is queued, waiting a few seconds at most."""
        self._queue.put(None)
        self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        batch: list[Event | None] = []
        commits = deque([-math.inf], _PROMPT_COMMITS_A_SECOND)  # the times of the latest ones
        while True:
            self._commit([event for event in batch if event])
            if None in batch:
                self._disconnect()
                return
            batch = []
            commits.append(time.monotonic())
            with suppress(queue.Empty):
                batch.append(self._queue.get(timeout=_PRUNE_SECONDS))
                if time.monotonic() - commits[0] < 1 and self._queue.qsize() < _BATCH:
                    time.sleep(_GATHER_SECONDS)
                while len(batch) < _BATCH:
                    batch.append(self._queue.get_nowait())

    def _commit(self, events: Sequence[Event]) -> None:
        for attempt in range(1, _TRIES + 1):
            try:
                self._try_commit(events)
                return
            except Exception as error:  # whatever it is, the thread must live on
                self._disconnect()
                if attempt == _TRIES:
                    self._on_loss(len(events), str(error))
                time.sleep(0.02)  # replicas that create the database together may collide

    def _try_commit(self, events: Sequence[Event]) -> None:
        if not (self._database and self._path.exists()):  # the cache may have been emptied
            self._disconnect()
            self._database = connect(self._path)
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            write(database, *events)
            if time.monotonic() >= self._prune_at:
                prune(database, time.time())
                self._prune_at = time.monotonic() + _PRUNE_SECONDS

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
            self._database = None


def write(database: sqlite3.Connection, *events: Event) -> None:
    """Add events to every table that they bear on. What many of them repeat is written once."""
    traffic = [event for event in events if event.kind is not Kind.LOOKED_UP]
    for hour, within in groupby(traffic, lambda event: int(event.time // 3600)):
        _note_traffic(database, hour, list(within))
    for event in events:
        if event.kind is not Kind.PIECE:
            _note_use(database, event)
    judged = [event for event in traffic if event.kind is not Kind.PIECE]
    for event in _latest(judged, lambda e: (e.repo, e.commit, not e.listing, not e.report)):
        _note_commit(database, event)
    for event in _latest(judged, lambda e: (e.repo, e.commit, e.path, e.kind, id(e.report))):
        if denial.RULE not in event.rule.split():  # a ban leaves nothing to review
            _note_files(database, event)


def _latest(events: Sequence[Event], key: Callable[[Event], Hashable]) -> list[Event]:
    """Keep the last event for each key, in their order."""
    last = {key(event): index for index, event in enumerate(events)}
    return [events[index] for index in sorted(last.values())]


def _note_use(database: sqlite3.Connection, event: Event) -> None:
    row = {
        "time": event.time,
        "user": event.user,
        "address": event.address,
        "who": event.user or event.address,
        "repo": event.repo,
        "commit": event.commit,
        "path": _storable(event.path),
        "sha256": event.sha256,
        "decision": event.kind.value,
        "rule": event.rule,
    }
    if event.kind is Kind.LOOKED_UP:
        _note_cached_use(database, row)
        return
    database.execute(
        "INSERT INTO events VALUES "
        "(:time, :user, :address, :repo, :commit, :path, :sha256, :decision, :rule)",
        row,
    )
    database.execute(
        "INSERT INTO uses VALUES (:repo, :user, :address, :path, :commit, :decision, :sha256, "
        ":rule, 1, :time, :time) ON CONFLICT DO UPDATE SET requests = requests + 1, rule = :rule, "
        "sha256 = max(sha256, :sha256), first = min(first, :time), last = max(last, :time)",
        row,
    )
    if event.kind is Kind.DELIVERED:
        _note_holder(database, row)


def prune(database: sqlite3.Connection, now: float) -> None:
    """Remove the records that are past their retention."""
    oldest = now - RETENTION_DAYS * 86400
    database.execute(
        "DELETE FROM events WHERE time < ? OR rowid <= (SELECT max(rowid) FROM events) - ?",
        (oldest, MAX_EVENTS),
    )
    database.execute("DELETE FROM traffic WHERE hour < ?", (oldest // 3600,))
    for table in ("uses", "holders"):
        database.execute(f"DELETE FROM {table} WHERE last < ?", (oldest,))
    # A model that people load from their caches is still in use, though nobody downloads it.
    for table in ("files", "commits"):
        database.execute(
            f"DELETE FROM {table} WHERE last < ? AND repo NOT IN (SELECT repo FROM holders)",
            (oldest,),
        )


def _note_cached_use(database: sqlite3.Connection, row: dict[str, object]) -> None:
    """Move the last use of what this client already has. A lookup alone delivers nothing."""
    files = "commit_id = :commit"
    if row["path"]:
        files = f"path = :path AND ({files} OR sha256 = nullif(:sha256, ''))"
    moved = database.execute(
        "UPDATE uses SET last = max(last, :time) WHERE repo = :repo AND user = :user "
        f"AND address = :address AND decision = 'delivered' AND {files}",
        row,
    )
    if moved.rowcount:
        _note_holder(database, row)


def _note_traffic(database: sqlite3.Connection, hour: int, events: Sequence[Event]) -> None:
    hits = [event.cache_hit for event in events if event.kind is Kind.DELIVERED]
    refusals = sum(event.kind is Kind.REFUSED for event in events)
    database.execute(
        "INSERT INTO traffic VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
        "hits = hits + excluded.hits, misses = misses + excluded.misses, "
        "refusals = refusals + excluded.refusals, sent = sent + excluded.sent",
        (hour, sum(hits), hits.count(False), refusals, sum(event.sent for event in events)),
    )


def _note_holder(database: sqlite3.Connection, row: dict[str, object]) -> None:
    database.execute(
        "INSERT INTO holders VALUES (:repo, :who, :time, :time) "
        "ON CONFLICT DO UPDATE SET first = min(first, :time), last = max(last, :time)",
        row,
    )


def _note_commit(database: sqlite3.Connection, event: Event) -> None:
    key, listing = (event.repo, event.commit), event.listing
    known = event.report or RepoReport(event.repo)
    ((is_listed,),) = database.execute(
        "INSERT INTO commits VALUES (?, ?, ?, ?, ?, ?, ?, NULL) ON CONFLICT DO UPDATE SET "
        "renamed_to = coalesce(excluded.renamed_to, renamed_to), last = excluded.last, "
        "license = coalesce(excluded.license, license), "
        "hub_id = coalesce(excluded.hub_id, hub_id), "
        "contents = coalesce(excluded.contents, contents) RETURNING listing IS NOT NULL",
        (
            *key,
            _new_name(event),
            known.license and _storable(known.license),
            known.hub_id and _storable(known.hub_id),
            known.contents,
            event.time,
        ),
    )
    if listing and not (is_listed or listing.partial or len(listing.entries) > MAX_LISTED_FILES):
        files = {path: (entry.size, entry.etag) for path, entry in listing.entries.items()}
        database.execute(
            "UPDATE commits SET listing = ? WHERE repo = ? AND commit_id = ?",
            (json.dumps(files), *key),
        )


def _new_name(event: Event) -> str | None:
    """Return the repo's name after a rename, with `datasets/` or the like as it was asked for."""
    canonical = event.listing and event.listing.canonical_repo
    if not canonical:
        return None
    name = replace(parse_address(event.repo), repo=canonical).name
    return None if name.lower() == event.repo.lower() else name


def _note_files(database: sqlite3.Connection, event: Event) -> None:
    """Keep the gate's word on the file that was asked for, and on any that refused it."""
    report, refused = event.report or RepoReport(event.repo), event.kind is Kind.REFUSED
    files = {
        file.path: file
        for file in report.files
        if file.path == event.path or (refused and file.outcome is Outcome.REJECTED)
    }
    if event.path not in files:
        entry = event.listing.entries.get(event.path) if event.listing else None
        files[event.path] = FileReport(event.path, entry.size if entry else 0)
    for path, file in files.items():
        is_asked = path == event.path
        database.execute(
            "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
            "sha256 = coalesce(nullif(excluded.sha256, ''), sha256), "
            "size = max(size, excluded.size), findings = excluded.findings, "
            "format = coalesce(nullif(excluded.format, 'unknown'), format), "
            "repo_findings = excluded.repo_findings, waiting = excluded.waiting, "
            "delivered = max(delivered, excluded.delivered), last = excluded.last",
            (
                event.repo,
                event.commit,
                _storable(path),
                file.sha256 or (event.sha256 if is_asked else ""),
                file.size,
                file.format,
                findings_to_json(file.findings),
                findings_to_json(report.findings if is_asked else ()),
                not refused,
                refused,
                event.time,
            ),
        )


def _storable(text: str) -> str:
    """Spell out lone surrogates, which a publisher can put in a name and SQLite cannot store."""
    return text.encode(errors="backslashreplace").decode()
