"""The gate: the steps that every file goes through, whichever command or function asked for it.

| Step     | Takes                                  | Returns                                   |
|----------|----------------------------------------|-------------------------------------------|
| resolve  | an origin, a revision                  | a `Listing`: commit, paths, sizes, digests |
| attest   | the listing, the policy                | `Attestation`s: who vouches for what      |
| select   | the listing, selection, attestations   | a `Plan`: each file taken or left out     |
| inspect  | the plan, the origin's readers         | what the checks saw in each file          |
| decide   | all of that as `Evidence`, the policy  | the `Verdict`                             |
| transfer | an accepted verdict, a `Store`         | staged files that are the inspected ones  |
| publish  | the staged files                       | their paths, by atomic rename             |

`vet` runs the steps up to the verdict, which is all that `audit`, `lock`, `scan` and a dry run
need. A pull goes on to `deliver`. Each step is the module of its name.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from modelvet_hub.formats.budget import OverBudget
from modelvet_hub.gate.attest import attest
from modelvet_hub.gate.context import Context, Request
from modelvet_hub.gate.decide import Verdict, decide
from modelvet_hub.gate.download import Watcher
from modelvet_hub.gate.evidence import Evidence
from modelvet_hub.gate.inspect import Inspector
from modelvet_hub.gate.publish import publish
from modelvet_hub.gate.resolve import plan_lookup, resolve
from modelvet_hub.gate.select import hint_for, select
from modelvet_hub.gate.transfer import FileFailed, confirm, staging, transfer
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.reports import Outcome
from modelvet_hub.store.store import Store

__all__ = ["Context", "Request", "Verdict", "deliver", "vet"]


def vet(context: Context, request: Request) -> Verdict:
    """Reach a verdict from the listing, the headers and small side files."""
    evidence = Evidence(request.origin.name, request.selection)
    try:
        for evidence in _gather(context, request):
            # A repo that is refused as a whole is not worth another request.
            if evidence.findings and decide(evidence, context.policy).refused:
                break
        return decide(evidence, context.policy)
    except UsageError:
        raise
    except Exception as error:  # even a fault of ours is one repo's error, and never a pass
        return decide(evidence.ended_by(error), context.policy)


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
    try:
        with staging(context, verdict, store, fresh, watcher) as downloads:
            transfer(context, downloads)
            confirm(context, downloads)
            return publish(context, verdict, store, downloads)
    except FileFailed as failed:
        return decide(verdict.evidence.blaming(failed.paths, failed.error), context.policy)
    except Exception as error:
        return decide(verdict.evidence.ended_by(error), context.policy)


def _gather(context: Context, request: Request) -> Iterator[Evidence]:
    """Run the steps before the decision, and yield what is known after each."""
    policy = context.policy
    lookup = plan_lookup(context, request)
    selection = lookup.query.selection
    known = Evidence(request.origin.name, selection, lookup.revision, findings=lookup.findings)
    yield known

    origin, listing, findings = resolve(context, request, lookup)
    yield (known := replace(known, listing=listing, findings=known.findings + findings))

    # A note is not worth one more request to a loader that fetches its files one by one.
    attestations, findings = attest(
        origin, listing, lookup.locked, policy, note_unknown_signer=not selection.names_only
    )
    yield (known := replace(known, attestations=attestations, findings=known.findings + findings))

    plan = select(known, policy)
    if hint := hint_for(known, plan):
        context.observer.hint(hint)

    # A config or an index may turn out to name a file that the plan left out.
    inspector = Inspector(context, request, origin, known)
    while unread := [entry for path, entry in plan.taken.items() if path not in known.files]:
        try:
            inspector.inspect(unread)
        except OverBudget as error:
            yield replace(known, findings=(*known.findings, error.finding))
            raise  # not reached, since that finding refuses the repo
        known = replace(known, files=inspector.files)
        plan = select(known, policy)

    earlier = {path: origin.delivered_earlier(listing, path) for path in plan.left_out}
    yield replace(
        known,
        plan=plan,
        steps_allowed=inspector.budget.steps,
        steps_spent=inspector.budget.spent,
        left_behind={path: file for path, file in earlier.items() if file},
        lacking=tuple(origin.lacking(listing, selection)),
    )
