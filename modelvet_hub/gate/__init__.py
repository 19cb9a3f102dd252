"""The gate: the steps that every file goes through, whichever command or function asked for it.

| Step     | Takes                          | Returns                                            |
|----------|--------------------------------|----------------------------------------------------|
| survey   | an origin, a revision          | the commit's listing, attestations and file roles  |
| select   | the survey, the selection      | a `Plan`: each file taken or left out              |
| inspect  | the plan, the origin's readers | what the checks saw in each file                   |
| decide   | all that `Evidence`, a policy  | the `Verdict`                                      |
| reuse    | files of earlier revisions     | staged files that needed only a new header         |
| transfer | an accepted verdict, a `Store` | staged files that are the inspected ones           |
| convert  | staged checkpoints, if asked   | safetensors files, to be published in their place  |
| publish  | the staged files               | their paths, by flush and atomic rename            |

`vet` runs the steps up to the verdict, which is all that `audit`, `scan` and a dry run need. A
pull goes on to `deliver`, and `lock` to `read_to_the_end`. Each step is the module of its name, and
the survey also uses `resolve`, `provenance` and `attest`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from modelvet_hub.formats.budget import OverBudget
from modelvet_hub.formats.table import FORMATS
from modelvet_hub.gate.approvals import with_server_approvals
from modelvet_hub.gate.attest import attest
from modelvet_hub.gate.context import Context, Request
from modelvet_hub.gate.convertible import shards_to_read
from modelvet_hub.gate.converting import converting
from modelvet_hub.gate.decide import Verdict, decide
from modelvet_hub.gate.download import Download, FileFailed, Watcher
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.gate.inspect import Inspector
from modelvet_hub.gate.provenance import trace
from modelvet_hub.gate.publish import publish
from modelvet_hub.gate.resolve import plan_lookup, resolve
from modelvet_hub.gate.reuse import EarlierFiles, reuse_data
from modelvet_hub.gate.select import hint_for, may_be_left_out, select
from modelvet_hub.gate.survey import (
    failure_of_survey,
    incomplete,
    read_siblings,
    survey_roles,
    with_data_files,
)
from modelvet_hub.gate.transfer import confirm, staging, transfer
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.reports import Outcome
from modelvet_hub.model.wording import human_size, quoted
from modelvet_hub.store.cache import CacheStore
from modelvet_hub.store.store import Store

__all__ = ["Context", "Request", "Verdict", "deliver", "read_to_the_end", "vet"]

_MODEL_FORMATS = frozenset(row.name for row in FORMATS if row.weights)


def vet(context: Context, request: Request) -> Verdict:
    """Reach a verdict from the listing, the headers and small side files."""
    evidence = Evidence(request.origin.name, request.selection)
    try:
        context = with_server_approvals(context, request.origin.address)
        for evidence in _gather(context, request):
            verdict = decide(evidence, context.policy)
            if verdict.refused:  # a repo that is refused as a whole is not worth another request
                break
        return verdict
    except UsageError:
        raise
    except Exception as error:  # even a fault of ours is one repo's error, and never a pass
        return decide(_ended_by(evidence, error), context.policy)


def deliver(
    context: Context,
    verdict: Verdict,
    store: Store,
    *,
    fresh: bool = False,
    watcher: Watcher | None = None,
) -> Verdict:
    """Download, confirm and publish the files of an accepted verdict.

    After one refusal or error, in any file, nothing is published. `fresh` forgoes what an earlier
    run left. A `watcher` is told of the bytes as they arrive.
    """
    if verdict.report.outcome is not Outcome.ACCEPTED:
        return verdict
    context = context.with_policy(verdict.policy)
    if converted := {file.path for file in verdict.report.files if file.converted}:
        watcher = None  # a pickle's bytes go no further than staging
    downloads: list[Download] = []
    staged: set[str] = set()
    try:
        with ExitStack() as stack:
            # A file that is read whole only now may name further files that the model needs.
            while files := [f for f in verdict.deliverable() if f.file.entry.path not in staged]:
                staged.update(each.file.entry.path for each in files)
                known = verdict.evidence
                new = stack.enter_context(staging(context, known, files, store, fresh, watcher))
                for download in new:
                    download.staged.will_be_kept = not converted.issuperset(download.paths)
                if not fresh:
                    reuse_data(context, EarlierFiles(store, known.listing), new)
                transfer(context, new)
                confirm(context, new)
                downloads += new
                verdict = _with_downloads_inspected(context, verdict, store, new)
                downloads = _still_wanted(verdict, downloads)
                if verdict.report.outcome is not Outcome.ACCEPTED:
                    return verdict
            verdict = stack.enter_context(converting(context, verdict, store, downloads))
            if verdict.report.outcome is not Outcome.ACCEPTED:
                return verdict
            return publish(context, verdict, store, downloads)
    except FileFailed as failed:
        return decide(verdict.evidence.blaming(failed.paths, failed.error), context.policy)
    except Exception as error:
        return decide(_ended_by(verdict.evidence, error), context.policy)


def read_to_the_end(context: Context, verdict: Verdict, address: Address) -> Verdict:
    """Reach the verdict that a pull would, where ranges left part of a file unread.

    Such a file is read from the cache, or else from a download that is thrown away.
    """
    context = context.with_policy(verdict.policy)
    try:
        while examined := _next_unread(verdict, address):
            known, entry = verdict.evidence, examined.file.entry
            inspector = Inspector(context, known, None, all_sha256=True)
            if found := context.store(address).find(str(known.listing.commit), entry):
                inspector.inspect_again(entry.path, found[0])
            else:
                what = f"{quoted(entry.path)} ({human_size(entry.size)}) of {known.repo}"
                context.observer.notice(f"Downloading {what}, to check all of it.")
                with TemporaryDirectory(prefix="modelvet-") as folder:
                    scratch = CacheStore(Path(folder), address, known.repo)
                    with staging(context, known, [examined], scratch, True, None) as downloads:
                        transfer(context, downloads)
                        confirm(context, downloads)
                        inspector.inspect_again(entry.path, downloads[0].staged.path)
            verdict = _decided_again(context, inspector, known)
        return verdict
    except FileFailed as failed:
        return decide(verdict.evidence.blaming(failed.paths, failed.error), context.policy)
    except Exception as error:
        return decide(_ended_by(verdict.evidence, error), context.policy)


def _next_unread(verdict: Verdict, address: Address) -> Examined | None:
    """Find a file that was read in part. A dataset's archives are too large to fetch for that."""
    for examined in verdict.deliverable() if verdict.report.outcome is Outcome.ACCEPTED else ():
        seen = examined.inspection
        if seen and seen.unread and (address.repo_type == "model" or seen.format in _MODEL_FORMATS):
            return examined
    return None


def _gather(context: Context, request: Request) -> Iterator[Evidence]:
    """Run the steps before the decision, and yield what is known wherever it could refuse."""
    policy = context.policy
    lookup = plan_lookup(context, request)
    selection = lookup.query.selection
    known = Evidence(request.origin.name, selection, lookup.revision, findings=lookup.findings)
    yield (known := replace(known, now=context.clock()))

    origin, listing, findings = resolve(context, request, lookup)
    known = replace(known, origin=origin, listing=listing, findings=known.findings + findings)
    yield known

    listing, provenance = trace(context, request, origin, listing, lookup.query.revision)
    yield (known := replace(known, listing=listing, provenance=provenance))

    # Naming an unknown signer costs a request, which a loader would pay for each of its files.
    attestations, findings = attest(
        origin, listing, lookup.locked, policy, note_unknown_signer=not selection.names_only
    )
    yield (known := replace(known, attestations=attestations, findings=known.findings + findings))

    inspector = Inspector(context, known, request.store, all_sha256=request.all_sha256)
    known = replace(known, listing=survey_roles(inspector, origin, listing, selection.only_paths))
    known = _select_and_inspect(context, inspector, known, listing_only=request.listing_only)
    if hint := hint_for(known, known.plan):
        context.observer.hint(hint)
    earlier = {path: origin.delivered_earlier(listing, path) for path in known.plan.left_out}
    yield replace(
        known,
        left_behind={path: file for path, file in earlier.items() if file},
        lacking=tuple(origin.lacking(known.listing, selection)),
        failure=failure_of_survey(context, request, known),
    )


def _select_and_inspect(
    context: Context, inspector: Inspector, known: Evidence, *, listing_only: bool = False
) -> Evidence:
    """Select and inspect in turn, since what a file holds can change which others are needed."""
    origin = inspector.origin
    while True:
        plan = select(known, context.policy)
        due = may_be_left_out(known, plan) if listing_only else plan.taken
        if not (unread := [entry for path, entry in due.items() if path not in known.files]):
            break
        inspector.inspect(unread)
        files = {path: inspector.files[path] for path in (*known.files, *due)}
        listing = with_data_files(inspector, origin, known.listing)
        known = replace(known, files=files, listing=listing)

    uninspected = {path: entry for path, entry in plan.taken.items() if path not in known.files}
    if uninspected:
        taken = {path: entry for path, entry in plan.taken.items() if path in known.files}
        optional = {path: reason for path, reason in plan.optional.items() if path in taken}
        plan = replace(plan, taken=taken, optional=optional)
    indexed = shards_to_read(replace(known, plan=plan))
    listing, siblings = read_siblings(inspector, origin, known.listing, plan.taken, indexed)
    unselected = [each for path, each in inspector.files.items() if path not in plan.taken]
    return replace(
        known,
        listing=listing,
        plan=plan,
        siblings=siblings,
        uninspected=uninspected,
        steps_allowed=inspector.budget.steps,
        steps_spent=inspector.budget.spent,
        failure=incomplete([*unselected, *siblings.values()]),
    )


def _with_downloads_inspected(
    context: Context, verdict: Verdict, store: Store, downloads: list[Download]
) -> Verdict:
    """Inspect on disk each file that ranges could not read through, and decide again."""
    known = verdict.evidence
    unread = [each for each in verdict.deliverable() if each.inspection and each.inspection.unread]
    if not unread:
        return verdict
    inspector = Inspector(context, known, store)
    copies = {path: download.staged.path for download in downloads for path in download.paths}
    for entry in (examined.file.entry for examined in unread):
        if entry.path not in copies:  # another run delivered it while this one waited
            found = store.find(str(known.listing.commit), entry)
            assert found
            copies[entry.path] = found[0]
        inspector.inspect_again(entry.path, copies[entry.path])
    return _decided_again(context, inspector, known)


def _decided_again(context: Context, inspector: Inspector, known: Evidence) -> Verdict:
    """Select and decide anew, now that the inspector has read more."""
    listing = with_data_files(inspector, inspector.origin, known.listing)
    known = replace(known, files=dict(inspector.files), listing=listing)
    return decide(_select_and_inspect(context, inspector, known), context.policy)


def _still_wanted(verdict: Verdict, downloads: list[Download]) -> list[Download]:
    """Throw away the downloads that turned out to be refused or left out, and return the rest."""
    passed = (Outcome.ACCEPTED, Outcome.UNVERIFIED)
    wanted = {file.path for file in verdict.report.files if file.outcome in passed}
    for download in downloads:
        if wanted.isdisjoint(download.paths):
            download.discard()
    return [download for download in downloads if not wanted.isdisjoint(download.paths)]


def _ended_by(evidence: Evidence, error: Exception) -> Evidence:
    if isinstance(error, OverBudget):
        return replace(evidence, findings=(*evidence.findings, error.finding))
    return evidence.ended_by(error)
