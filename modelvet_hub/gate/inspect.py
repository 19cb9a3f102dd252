"""The inspect step: reading each file's header and showing it to the checks."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from modelvet_core import DEFAULT, STRICT
from modelvet_hub.formats.budget import Budget, OverBudget, allowance_for, spend
from modelvet_hub.formats.inspection import SMALL_FILE_BYTES, Inspection
from modelvet_hub.formats.roles import Roles
from modelvet_hub.formats.routing import NameHints, inspect_as
from modelvet_hub.formats.table import gives_roles
from modelvet_hub.gate.context import Context
from modelvet_hub.gate.convertible import Replaying, inspection_of_source, with_conversion_facts
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.gate.reader import Reader, Span, Stream
from modelvet_hub.gate.reuse import EarlierFiles
from modelvet_hub.model.digests import confirmed_sha256
from modelvet_hub.model.errors import CouldNotCheck, RefusedByServer, WrongBytes
from modelvet_hub.model.listing import Entry
from modelvet_hub.origins.origin import OpenFile
from modelvet_hub.policy.judging import judge, waives_by_digest
from modelvet_hub.policy.policy import Policy, denies_by_digest
from modelvet_hub.store.inspections import (
    Inspected,
    InspectionCache,
    assets_folder,
    checker_version,
)
from modelvet_hub.store.spool import Spool
from modelvet_hub.store.store import Store
from modelvet_hub.system.memo import Memo
from modelvet_hub.system.workers import check_cancelled, for_each

# A few files may fail on their own. After that it is the Hub, and asking on only wastes time.
MAX_REMOTE_FAILURES = 8
_FILES_AT_ONCE = 8  # of one repo in an audit, where the client's connections bound the total
# The size taken for a repo that was not listed whole, so that a large model's index has room.
UNLISTED_REPO_BYTES = 500_000_000
_STEPS_PER_REFERENCE = 8  # each name of an index has its own paths for the plan to look up
_STEPS_PER_ROUND = 50_000  # a further round waits for its requests, and may lead to another
_STEPS_PER_NAME = 3  # to match a name with the roles that are given

_SIBLINGS: Memo[Inspection] = Memo(lambda inspection: len(inspection.tensor_names))


class Inspector:
    """Inspects the files of one repo, under one budget and with each blob's work done once.

    It goes on from the files and the budget in `known`. `store` is where they will be delivered.
    """

    def __init__(
        self, context: Context, known: Evidence, store: Store | None, *, all_sha256: bool = False
    ) -> None:
        assert known.origin
        self.origin = known.origin
        self.files = dict(known.files)
        self.references = dict(known.listing.references)
        self.roles = Roles(self.references)
        self.budget = _budget_for(known, context.policy)
        self._context, self._listing = context, known.listing
        self._all_sha256 = all_sha256 or bool(known.attestations)
        self._stored = store and inspection_cache(context, store.private)
        # A pull relies on no audit, and what goes into a lock file is read afresh, since it lasts.
        is_audit = not (store or all_sha256 or known.listing.on_disk)
        self._audited = inspection_cache(context, assets_folder()) if is_audit else None
        self._earlier = store and EarlierFiles(store, known.listing)
        most = context.client.connections
        self._workers = most if store else min(most, _FILES_AT_ONCE)
        self._remote_failures: list[Exception] = []
        self._spool = Spool() if store else None

    @property
    def checks(self) -> str:
        """The version of the checks. What another version found in a config is read again."""
        return checker_version()

    def inspect(self, entries: Sequence[Entry]) -> None:
        """Add these files to `files`. One that cannot be read is added with its failure.

        A file is inspected again if one of the others gives it a role that it did not have.
        """
        entries = [entry for entry in entries if entry.path not in self.files]
        while entries:
            self._context.observer.checking(len(entries))
            slow = []
            for names in _by_blob(entries):
                # With nothing to wait for, threads only contend, and take three times as long.
                if self.origin.is_at_hand(self._listing, names[0]):
                    self._inspect_blob(names)
                else:
                    slow.append(names)
            for_each(self._inspect_blob, slow, self._workers)
            entries = self._with_new_roles(entries)

    def inspect_siblings(self, entries: Sequence[Entry]) -> dict[str, Examined]:
        """Inspect files that are not delivered, but that the checks across files need.

        A loader asks for one shard after another, so each header is kept in memory for a while.
        """
        siblings = {}

        def inspect(entry: Entry) -> None:
            key = self._context.client.public_endpoint, self._context.policy.profile, entry
            is_kept = self._stored and entry.etag and not entry.local
            if is_kept and (inspection := _SIBLINGS.get(key)):
                siblings[entry.path] = Examined(OpenFile(entry), inspection)
                return
            examined = siblings[entry.path] = self._inspect_entry(entry, {})
            if is_kept and examined.inspection:
                _SIBLINGS.put(key, examined.inspection)

        for_each(inspect, entries, self._workers)
        return siblings

    def inspect_again(self, path: str, copy: Path) -> None:
        """Inspect a file anew, from a download of it that has been confirmed."""
        before = self.files[path]
        file = OpenFile(before.file.entry, copy, sha256=before.sha256)
        whole = self._examine(file, self._hints(file.entry), [])
        if self._stored and whole.to_cache and whole.inspection and whole.inspection.findings:
            # It may be thrown away now, and the next pull must not download it to learn the same.
            self._stored.put(file.entry, *whole.to_cache)
        self.files[path] = replace(whole, file=before.file, bytes_read=before.bytes_read)

    def _with_new_roles(self, inspected: Iterable[Entry]) -> list[Entry]:
        """Take in what these files name, and return the files whose checks that changes."""
        named = {
            path: inspection.references
            for path in (entry.path for entry in inspected)
            if (inspection := self.files[path].inspection) and inspection.references
            if gives_roles(path, self.roles.of(path))
            if inspection.references != self.references.get(path)
        }
        if not named:
            return []
        for path, names in named.items():  # roles are only ever added, so the rounds must end
            earlier = self.references.get(path)
            self.references[path] = {**names, **earlier} if earlier else names
        before, self.roles = self.roles, Roles(self.references)
        self.budget.spend(_STEPS_PER_NAME * (self.roles.looked_at + len(self.files)))
        changed = [
            entry
            for path, examined in self.files.items()
            if examined.inspection and (roles := before.of(path)) != self.roles.of(path)
            if self._hints(entry := examined.file.entry) != NameHints.of(entry.name, roles)
        ]
        self.budget.spend(_STEPS_PER_ROUND if changed else 0)
        return changed

    def _hints(self, entry: Entry) -> NameHints:
        return NameHints.of(entry.name, self.roles.of(entry.path))

    def _inspect_blob(self, names: Sequence[Entry]) -> None:
        """Inspect the entries that hold the same bytes. Those read alike share the work."""
        done: dict[tuple[NameHints, bool], Examined] = {}
        for entry in names:
            check_cancelled()
            self.files[entry.path] = self._inspect_entry(entry, done)
            self._context.observer.checked()

    def _inspect_entry(
        self, entry: Entry, done: dict[tuple[NameHints, bool], Examined]
    ) -> Examined:
        file, hints = OpenFile(entry, entry.local), self._hints(entry)
        spans: list[Span] = []
        try:
            if len(self._remote_failures) >= MAX_REMOTE_FAILURES:
                raise self._remote_failures[0]
            with self.origin.turn():
                file = self.origin.open(self._listing, entry)
                # A copy on disk is never judged by what the Hub sent for another name.
                key = hints, file.copy is None
                if (twin := done.get(key)) and twin.inspection and not twin.file.conversion:
                    self.budget.spend(_STEPS_PER_REFERENCE * len(twin.inspection.references))
                    return replace(twin, file=file, bytes_read=file.bytes_read)
                examined = self._examine(file, hints, spans)
        except (WrongBytes, CouldNotCheck, OSError) as error:
            if not entry.local and not isinstance(error, WrongBytes | RefusedByServer):
                self._remote_failures.append(error)
            return Examined(file, sha256=file.sha256, bytes_read=_total(spans), failure=error)
        done[key] = examined
        return examined

    def _examine(self, file: OpenFile, hints: NameHints, spans: list[Span]) -> Examined:
        if file.conversion:
            return Examined(file, inspection_of_source(file.conversion), file.sha256)
        examined = self._recall(file, hints) or self._read(file, hints, spans)
        assert examined.inspection
        policy = self._context.policy
        waivable = examined.inspection.findings and waives_by_digest(policy)
        if examined.sha256 is None and (self._all_sha256 or waivable or denies_by_digest(policy)):
            # The listing gives only the git id of a file outside LFS, so it has to be read.
            examined = replace(examined, sha256=file.hash(), bytes_read=file.entry.size)
        return examined

    def _recall(self, file: OpenFile, hints: NameHints) -> Examined | None:
        remembered = self._audited.get(file.entry, hints) if self._audited else None
        if self._stored and file.copy and file.sha256:  # the copy is known to have its digest
            remembered = self._stored.get(file.entry, hints, file.copy)
        elif self._stored and not file.copy:  # see `inspect_again`
            remembered = self._stored.get(file.entry, hints)
        if not remembered:
            return None
        if self._listing.gated and file.remote:  # knowing the bytes is not having access to them
            file.remote.require_access()
        with self.budget.in_force(allowance_for(file.entry.size)):
            spend(remembered.steps)  # or a repo could pass only because it was audited before
        return Examined(file, remembered.inspection, file.sha256 or remembered.sha256)

    def _read(self, file: OpenFile, hints: NameHints, spans: list[Span]) -> Examined:
        entry, sha256, content = file.entry, file.sha256, None
        stream: Stream = file.stream
        header = bytearray()
        if self._earlier and not file.copy and self._earlier.like(entry):
            stream = self._earlier.keeping_header(stream, header)
        profile = STRICT if self._context.policy.profile == "strict" else DEFAULT
        with self.budget.in_force(allowance_for(entry.size)) as meter:
            reader = Reader(entry, stream, spans, hashing=not file.copy, cheap=bool(file.copy))
            if len(reader.head) == entry.size and (digests := reader.digests()):
                confirmed_sha256(entry, digests)  # wrong bytes are not worth checking
                content = self._spool.keep(reader.head) if self._spool else None
            source = Replaying(reader)
            inspection = with_conversion_facts(inspect_as(hints, source, profile), source, profile)
        # Only a file that was read whole can be tied to its digest. For any other, one wrong
        # reply would be remembered for good.
        if digests := reader.digests():
            sha256 = confirmed_sha256(entry, digests)
        inspected = Inspected(inspection, sha256, meter.spent)
        if digests and self._audited and not inspection.unread:
            self._audited.put(entry, hints, inspected)
        was_work = inspection.format != "unknown" or _total(spans) > SMALL_FILE_BYTES
        to_cache = (hints, inspected) if was_work and not inspection.unread else None
        bytes_read = max(file.bytes_read, _total(spans))
        return Examined(
            file, inspection, sha256, spans, content, bytes_read, None, to_cache, bytes(header)
        )


def inspection_cache(context: Context, folder: Path) -> InspectionCache:
    """Open the inspection cache under a folder, for this context's endpoint and profile."""
    return InspectionCache(folder, context.client.public_endpoint, context.policy.profile)


def _budget_for(known: Evidence, policy: Policy) -> Budget:
    """Size the budget by the listing. A policy that lets the refusal through lifts the budget."""
    size = max(known.listing.total_bytes, UNLISTED_REPO_BYTES if known.listing.partial else 0)
    budget = Budget.for_repo(size)
    refusal = judge(
        policy, OverBudget(budget.steps).finding, known.judged_as, None, listing=known.listing
    )
    return Budget(budget.steps if refusal.blocks else math.inf, known.steps_spent)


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
