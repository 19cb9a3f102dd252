"""Offering checkpoints under their safetensors names, when the policy has `convert = true`.

A path that the repo has is judged as it is, so a request for the pickle itself is still refused.
Only a path that the repo lacks can be a conversion. Its ETag is its sha256, as for any other file,
so even a HEAD waits until the checkpoint has been downloaded and converted.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from modelvet_hub import gate
from modelvet_hub.gate.convertible import NotConverted
from modelvet_hub.gate.download import Watcher
from modelvet_hub.model.conversion import Converted
from modelvet_hub.model.converted_names import usual_names
from modelvet_hub.model.errors import CouldNotCheck, HubDenied
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.serve.access import Access, Visit
from modelvet_hub.serve.deliveries import Deliveries
from modelvet_hub.serve.exchange import Exchange
from modelvet_hub.serve.refusals import Refused
from modelvet_hub.serve.repo_gate import Listed, RepoGate, require_pass

MAX_LISTED_CONVERSIONS = 1000  # each costs a few requests; any more keep their own names


class ConvertingGate(RepoGate):
    """The gate for the converted names of one repo and revision."""

    converts = True

    @classmethod
    def beside(cls, plain: RepoGate) -> ConvertingGate:
        return cls(plain.shared, plain.address, plain.settings)

    def listed(self, resolved: Listing) -> Listed:
        listed = super().listed(resolved)
        entries = dict(listed.entries)
        names = usual_names(self.listing(resolved, ()).all_paths)
        sources = [path for path in entries if path in names][:MAX_LISTED_CONVERSIONS]
        request = self._request(self.origin(resolved), sources)
        for file in self._vet(request).report.files if sources else ():
            result = file.converted
            if result and result.size is None:  # an index, which is quickly converted
                with suppress(Refused, CouldNotCheck):  # its GET will tell
                    result = _result(self._convert(resolved, result.path).report, result.path)
            if result and result.size is not None:
                del entries[file.path]
                entries[result.path] = _entry(result)
        return replace(listed, entries=dict(sorted(entries.items())))

    def deliver(
        self,
        listing: Listing,
        entry: Entry,
        watcher: Watcher,
        on_accepted: Callable[[RepoReport, bool], None],
    ) -> tuple[Path, RepoReport]:
        verdict = self._convert(listing, entry.path, on_accepted)
        self._note_approvals(verdict.report, entry)
        done = (each.file.conversion for each in verdict.deliverable())
        return next(c.file for c in done if c and c.result.path == entry.path), verdict.report

    def _convert(
        self,
        listing: Listing,
        name: str,
        on_accepted: Callable[[RepoReport, bool], None] | None = None,
    ) -> gate.Verdict:
        context = self._new_context(patient=True)
        request = self._request(context.hub(self.address, self.store, resolved=listing), [name])
        verdict = self._vet(request, context)
        if isinstance(verdict.failure, NotConverted):
            raise verdict.failure
        result = _result(require_pass(verdict), name)
        if on_accepted:
            on_accepted(verdict.report, result.sha256 is None)
        limit = self.shared.cache_limit if result.sha256 is None else None
        room = 2 * (result.size or 0)  # for the source too
        with limit.room_for(room) if limit else nullcontext():
            verdict = gate.deliver(context, verdict, self.store)
        require_pass(verdict)
        return verdict


def listed_with_conversions(plain: RepoGate, resolved: Listing) -> Listed:
    """List a commit as a pull would deliver it, with each conversion in place of its source."""
    listed = plain.listed(resolved)
    if not plain.shared.policy.convert or listed.is_refused:
        return listed
    has_checkpoints = usual_names(plain.listing(resolved, ()).all_paths)
    return ConvertingGate.beside(plain).listed(resolved) if has_checkpoints else listed


def source_of(listing: Listing, name: str) -> str | None:
    """Return the path of the checkpoint that would be converted to this name."""
    names = usual_names(listing.all_paths) if ".safetensors" in name else {}
    return next((path for path in names if names[path] == name), None)


async def find_conversion(
    access: Access, deliveries: Deliveries, exchange: Exchange, visit: Visit, listing: Listing
) -> tuple[Visit, Entry] | None:
    """Convert the file that a request names, and return it with the visit that can deliver it.

    None means that no conversion has that name. Raises Refused or CouldNotCheck.
    """
    name = str(exchange.line.path)
    if not (visit.gate.shared.policy.convert and (path := source_of(listing, name))):
        return None
    source = await access.readable(visit, (await access.listing(visit, [path])).entries[path])
    visit = replace(visit, gate=ConvertingGate.beside(visit.gate))
    while True:
        delivery = deliveries.find_or_start(visit, listing, replace(source, path=name))
        with delivery.in_use():
            while not (delivery.passed or delivery.failure):
                await delivery.change()
        if delivery.passed:
            files = delivery.passed.report.files
            # `usage` and bans go by the digest that the Hub has.
            exchange.line.sha256 = next(file.sha256 for file in files if file.path == path)
            return visit, _entry(_result(delivery.passed.report, name))
        if isinstance(delivery.failure, NotConverted):  # a waiver lets the pickle itself through
            return None
        # The Hub's no to the token of the client that came first is not this client's.
        if not isinstance(delivery.failure, HubDenied) or delivery.caller == visit.caller:
            assert delivery.failure
            raise delivery.failure


def _result(report: RepoReport, name: str) -> Converted:
    return next(f.converted for f in report.files if f.converted and f.converted.path == name)


def _entry(result: Converted) -> Entry:
    return Entry(result.path, result.size or 0, result.sha256, lfs=True)
