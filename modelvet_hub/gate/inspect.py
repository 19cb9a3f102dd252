"""The inspect step: reading each file's header and showing it to the checks."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from modelvet_core import DEFAULT, STRICT
from modelvet_hub.formats.budget import Budget, OverBudget, allowance_for, spend
from modelvet_hub.formats.inspection import Role
from modelvet_hub.formats.roles import Roles
from modelvet_hub.formats.routing import Readings, inspect_as
from modelvet_hub.gate.context import Context, Request
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.gate.reader import Reader, Span
from modelvet_hub.model.digests import confirmed_sha256
from modelvet_hub.model.errors import CouldNotCheck, WrongBytes
from modelvet_hub.model.listing import Entry
from modelvet_hub.origins.origin import OpenFile, Origin
from modelvet_hub.policy.policy import Policy, judge, waives_by_digest
from modelvet_hub.store.inspections import Inspected, InspectionCache, assets_folder
from modelvet_hub.system.workers import check_cancelled, for_each

# A few files may fail on their own. After that it is the Hub, and asking on only wastes time.
MAX_REMOTE_FAILURES = 8
_FILES_AT_ONCE = 8  # of one repo in an audit, where the client's connections bound the total
_KEPT_SMALL_FILES = 128  # held in memory for the download, so that they are fetched only once
# The size taken for a repo that was not listed whole, so that a large model's index has room.
UNLISTED_REPO_BYTES = 500_000_000
_STEPS_PER_REFERENCE = 8  # each name of an index has its own paths for the plan to look up
_STEPS_PER_ROUND = 50_000  # a further round waits for its requests, and may lead to another
_STEPS_PER_NAME = 3  # to match a name with the roles that are given


class Inspector:
    """Inspects the files of one repo, under one budget and with each blob's work done once."""

    def __init__(self, context: Context, request: Request, origin: Origin, known: Evidence) -> None:
        self.files: dict[str, Examined] = {}
        self.budget = _budget_for(known, context.policy)
        self._context, self._origin, self._listing = context, origin, known.listing
        self._all_sha256 = request.all_sha256 or bool(known.attestations)
        most = context.client.connections
        self._workers = most if request.store else min(most, _FILES_AT_ONCE)
        self._stored = request.store and inspection_cache(context, request.store.private)
        # A pull relies on no audit, and what goes into a lock file is read afresh, since it lasts.
        is_audit = not (request.store or request.all_sha256 or known.listing.on_disk)
        self._audited = inspection_cache(context, assets_folder()) if is_audit else None
        self._roles: dict[str, Set[Role]] = {}  # of the few files that have any
        self._remote_failures: list[Exception] = []
        self._room_in_memory = threading.Semaphore(_KEPT_SMALL_FILES if request.store else 0)

    def inspect(self, entries: Sequence[Entry]) -> None:
        """Add these files to `files`. One that cannot be read is added with its failure.

        A file is inspected again if one of the others gives it a role that its name did not.
        """
        while entries:
            self._context.observer.checking(len(entries))
            slow = []
            for names in _by_blob(entries):
                # With nothing to wait for, threads only contend, and take three times as long.
                if self._origin.is_at_hand(self._listing, names[0]):
                    self._inspect_blob(names)
                else:
                    slow.append(names)
            for_each(self._inspect_blob, slow, self._workers)
            entries = self._with_new_roles()

    def _with_new_roles(self) -> list[Entry]:
        inspected = {path: seen.inspection for path, seen in self.files.items() if seen.inspection}
        roles = Roles(inspected)
        if not roles.looked_at:
            return []
        self.budget.spend(_STEPS_PER_NAME * (roles.looked_at + len(inspected)))
        changed = []
        for path in inspected:
            if new := roles.of(path).difference(self._roles.get(path, ())):
                entry = self._listing.entries[path]
                before = self._readings(entry)
                self._roles[path] = new.union(self._roles.get(path, ()))
                if self._readings(entry) != before:
                    changed.append(entry)
        self.budget.spend(_STEPS_PER_ROUND if changed else 0)
        return changed

    def _readings(self, entry: Entry) -> Readings:
        return Readings.of(entry.name, self._roles.get(entry.path, frozenset()))

    def _inspect_blob(self, names: Sequence[Entry]) -> None:
        """Inspect the entries that hold the same bytes. Those read alike share the work."""
        done: dict[tuple[Readings, bool], Examined] = {}
        for entry in names:
            check_cancelled()
            self.files[entry.path] = self._inspect_entry(entry, done)
            self._context.observer.checked()

    def _inspect_entry(self, entry: Entry, done: dict[tuple[Readings, bool], Examined]) -> Examined:
        file, readings = OpenFile(entry, entry.local), self._readings(entry)
        spans: list[Span] = []
        try:
            if len(self._remote_failures) >= MAX_REMOTE_FAILURES:
                raise self._remote_failures[0]
            with self._origin.turn():
                file = self._origin.open(self._listing, entry)
                # A copy on disk is never judged by what the Hub sent for another name.
                key = readings, file.copy is None
                if (twin := done.get(key)) and twin.inspection:
                    self.budget.spend(_STEPS_PER_REFERENCE * len(twin.inspection.references))
                    return replace(twin, file=file, bytes_read=file.bytes_read)
                examined = self._examine(file, readings, spans)
        except (WrongBytes, CouldNotCheck, OSError) as error:
            if not entry.local and not isinstance(error, WrongBytes):
                self._remote_failures.append(error)
            return Examined(file, sha256=file.sha256, bytes_read=_total(spans), failure=error)
        if examined.content is not None and not self._room_in_memory.acquire(blocking=False):
            examined = replace(examined, content=None)
        done[key] = examined
        return examined

    def _examine(self, file: OpenFile, readings: Readings, spans: list[Span]) -> Examined:
        examined = self._recall(file, readings) or self._read(file, readings, spans)
        assert examined.inspection
        waivable = examined.inspection.findings and waives_by_digest(self._context.policy)
        if examined.sha256 is None and (self._all_sha256 or waivable):
            # The listing gives only the git id of a file outside LFS, so it has to be read.
            examined = replace(examined, sha256=file.hash(), bytes_read=file.entry.size)
        return examined

    def _recall(self, file: OpenFile, readings: Readings) -> Examined | None:
        remembered = self._audited.get(file.entry, readings) if self._audited else None
        if self._stored and file.copy and file.sha256:  # the copy is known to have its digest
            remembered = self._stored.get(file.entry, readings, file.copy)
        if not remembered:
            return None
        if self._listing.gated and file.remote:  # knowing the bytes is not having access to them
            file.remote.require_access()
        with self.budget.in_force(allowance_for(file.entry.size)):
            spend(remembered.steps)  # or a repo could pass only because it was audited before
        return Examined(file, remembered.inspection, file.sha256 or remembered.sha256)

    def _read(self, file: OpenFile, readings: Readings, spans: list[Span]) -> Examined:
        entry, sha256, content = file.entry, file.sha256, None
        profile = STRICT if self._context.policy.profile == "strict" else DEFAULT
        with self.budget.in_force(allowance_for(entry.size)) as meter:
            reader = Reader(entry, file.stream, spans, hashing=not file.copy)
            if len(reader.head) == entry.size and (digests := reader.digests()):
                confirmed_sha256(entry, digests)  # wrong bytes are not worth checking
                content = reader.head
            inspection = inspect_as(readings, reader, profile)
        # Only a file that was read whole can be tied to its digest. For any other, one wrong
        # reply would be remembered for good.
        if digests := reader.digests():
            sha256 = confirmed_sha256(entry, digests)
        inspected = Inspected(inspection, sha256, meter.spent)
        if digests and self._audited:
            self._audited.put(entry, readings, inspected)
        to_cache = (readings, inspected) if inspection.format != "unknown" else None
        bytes_read = max(file.bytes_read, _total(spans))
        return Examined(file, inspection, sha256, spans, content, bytes_read, to_cache=to_cache)


def inspection_cache(context: Context, folder: Path) -> InspectionCache:
    """Open the inspection cache under a folder, for this context's endpoint and profile."""
    return InspectionCache(folder, context.client.public_endpoint, context.policy.profile)


def _budget_for(known: Evidence, policy: Policy) -> Budget:
    """Size the budget by the listing. A policy that lets the refusal through lifts the budget."""
    sizes = {e.etag or e.path: e.size for e in known.listing.entries.values()}
    size = max(sum(sizes.values()), UNLISTED_REPO_BYTES if known.listing.partial else 0)
    budget = Budget.for_repo(size)
    refusal = judge(policy, OverBudget(budget.steps).finding, known.judged_as, None)
    return budget if refusal.blocks else Budget(math.inf)


def _by_blob(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Group the entries that are known to hold the same bytes."""
    groups: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(_identity(entry), []).append(entry)
    return list(groups.values())


def _identity(entry: Entry) -> Hashable:
    if entry.local:
        # Two files on disk may be filed under one digest and still differ, so only links count.
        with suppress(OSError):
            if (status := entry.local.stat()).st_ino:
                return entry.etag, status.st_dev, status.st_ino
    elif entry.etag:
        return entry.etag, entry.size, entry.lfs
    return entry.path


def _total(spans: Sequence[Span]) -> int:
    return sum(span.end - span.start for span in spans)
