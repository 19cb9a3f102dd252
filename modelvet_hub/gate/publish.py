"""The publish step: handing the confirmed files to the store, which moves them into place.

How that stays safe from a kill is up to each store: see store/cache.py and store/folder_update.py.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from modelvet_hub.formats.roles import named_by
from modelvet_hub.formats.table import code_format_by_name
from modelvet_hub.gate.context import Context
from modelvet_hub.gate.converting import delivered_to
from modelvet_hub.gate.decide import Verdict
from modelvet_hub.gate.download import Download
from modelvet_hub.gate.inspect import inspection_cache
from modelvet_hub.model.plan import Reason
from modelvet_hub.model.repo_layout import Layout, Part
from modelvet_hub.model.reports import FileReport, Outcome
from modelvet_hub.store.store import Arrival, Delivery, Store


def publish(
    context: Context, verdict: Verdict, store: Store, downloads: Sequence[Download]
) -> Verdict:
    """Return the verdict with the files' folder, and with the digests that the download learned."""
    listing, report = verdict.evidence.listing, verdict.report
    if not verdict.evidence.is_read_from(store):
        store.publish(_delivery(verdict, downloads), context.observer)
    elif any(file.converted for file in report.files):  # the rest is already where it belongs
        conversions = replace(_delivery(verdict, ()), files=(), as_snapshot=False)
        store.publish(conversions, context.observer)
    inspections = inspection_cache(context, store.private)
    for examined in verdict.deliverable():
        if examined.to_cache:
            entry = examined.file.entry
            inspections.put(entry, *examined.to_cache, store.folder(listing.commit) / entry.path)
    by_path = {path: download for download in downloads for path in download.paths}
    report = replace(
        report,
        files=[
            _as_downloaded(f, by_path[f.path]) if f.path in by_path else f for f in report.files
        ],
        hashed=all(examined.file.entry.etag for examined in verdict.deliverable()),
        path=str(delivered_to(store, report)),
    )
    return replace(verdict, report=report)


def _as_downloaded(file: FileReport, download: Download) -> FileReport:
    assert download.digests
    size = download.sizes[file.path]
    reused = min(download.reused, size)
    return replace(file, sha256=download.digests.sha256, downloaded=size - reused, reused=reused)


def _delivery(verdict: Verdict, downloads: Sequence[Download]) -> Delivery:
    evidence = verdict.evidence
    assert evidence.revision
    arrivals = []
    for download in downloads:
        assert download.digests  # only a confirmed download has them
        arrivals.append(Arrival(download.entry, download.staged.path, download.digests))
    skipped = {file.path for file in verdict.report.files if file.outcome is Outcome.SKIPPED}
    # A copy is whole without what the policy left out, but not without what `minimal` did.
    left_out = evidence.plan.left_out
    not_minimal = {path for path, out in left_out.items() if out.reason is Reason.NOT_MINIMAL}
    if evidence.selection.locked is not None:  # nor without the files that a lock passes over
        listing = evidence.listing
        unlocked = listing.paths - evidence.selection.locked
        # But no lock pins the pickles that a pull leaves out, such as optimizer.pt.
        if pickles := [p for p in unlocked if code_format_by_name(listing.entries[p].name)]:
            layout = Layout(listing.entries, named_by(listing.references))
            skipped.update(path for path in pickles if layout.part(path) is Part.EXTRA)
        not_minimal |= unlocked - skipped
    return Delivery(
        listing=evidence.listing,
        revision=evidence.revision,
        files=[(examined.file.entry, examined.file.copy) for examined in verdict.deliverable()],
        arrivals=arrivals,
        left_out=skipped - not_minimal,
        not_minimal=not_minimal,
        as_snapshot=not evidence.selection.names_only,
        conversions=[done for each in verdict.deliverable() if (done := each.file.conversion)],
    )
