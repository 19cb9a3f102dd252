"""Working out which files of a repo clients are shown: those that a pull of it would take.

It runs the gate's steps on the whole repo, but reads no weights, since one GGUF repo can hold
dozens of large headers. A file that a pull would refuse stays listed, because a loader would miss
it in silence. So do the files of a repo that is refused as a whole. Each GET then gives the reason.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from modelvet_hub.formats.budget import OverBudget
from modelvet_hub.formats.roles import Roles
from modelvet_hub.formats.routing import Readings
from modelvet_hub.formats.table import is_named_weights
from modelvet_hub.gate.attest import attest
from modelvet_hub.gate.decide import decide
from modelvet_hub.gate.evidence import Evidence
from modelvet_hub.gate.inspect import Inspector
from modelvet_hub.gate.resolve import plan_lookup, resolve
from modelvet_hub.gate.select import select
from modelvet_hub.model.errors import Unreachable
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.plan import Plan
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.policy.policy import Policy
from modelvet_hub.serve.refusals import Refused
from modelvet_hub.serve.vetting import RepoGate, require_pass

# With more files than this beside its weights, a repo is listed by the files' names alone.
MAX_FILES_READ = 1000


@dataclass(frozen=True)
class Offer:
    entries: dict[str, Entry]  # the files that are listed
    report: RepoReport  # on the files that are not


def offer_of(repo: RepoGate, listing: Listing) -> Offer:
    """Raises Refused for a fault that no request for a single file would bring to light."""
    policy = repo.shared.policy
    session = repo.session(repo.client())
    request = repo.request(session, listing)
    lookup = plan_lookup(session, request)
    origin, _, unfit = resolve(session, request, lookup)
    known = Evidence(origin.name, lookup.query.selection, lookup.revision, listing)
    attestations, unsigned = attest(
        origin, listing, lookup.locked, policy, note_unknown_signer=False
    )
    known = replace(known, attestations=attestations, findings=lookup.findings + unfit + unsigned)
    if (verdict := decide(known, policy)).refused:
        safe = sorted(listing.paths - listing.unsafe_paths.keys())
        return Offer({path: listing.entries[path] for path in safe}, verdict.report)

    inspector = Inspector(session, request, origin, known)
    known = _inspect_all_but_weights(inspector, known, policy)
    hub_is_down = repo.settings.offline
    for examined in known.files.values():
        if isinstance(examined.failure, Unreachable) and not hub_is_down:
            raise examined.failure

    plan = known.plan
    read = {path: entry for path, entry in plan.taken.items() if path in known.files}
    optional = {path: reason for path, reason in plan.optional.items() if path in read}
    report = decide(replace(known, plan=Plan(read, plan.left_out, optional)), policy).report
    _require_no_refusal_by_role(known, report)
    left_out = [
        file
        for file in report.files
        # An optional file that cannot be read in an outage could not be delivered either.
        if file.outcome is Outcome.SKIPPED or (hub_is_down and file.error and file.path in optional)
    ]
    hidden = {file.path for file in left_out}
    entries = {path: entry for path, entry in plan.taken.items() if path not in hidden}
    return Offer(entries, replace(report, files=left_out, findings=[]))


def _inspect_all_but_weights(inspector: Inspector, known: Evidence, policy: Policy) -> Evidence:
    """Select and inspect in turn, since a config may name a file that the plan left out."""
    while True:
        plan = select(known, policy)
        if plan.findings:  # such as a locked or signed file that is gone
            require_pass(decide(replace(known, plan=plan), policy))
        unread = [entry for entry in _worth_reading(plan) if entry.path not in known.files]
        if not unread:
            return replace(known, plan=plan)
        try:
            inspector.inspect(unread)
        except OverBudget as error:
            raise Refused(RepoReport(known.repo, findings=[error.finding])) from None
        known = replace(known, files=inspector.files)


def _worth_reading(plan: Plan) -> list[Entry]:
    """List the files that may be pickles or may name them. Without weights, none is left out."""
    others = [entry for entry in plan.taken.values() if not is_named_weights(entry.name)]
    has_index = any(entry.name.endswith(".index.json") for entry in others)
    has_weights = has_index or plan.optional or plan.left_out or len(others) < len(plan.taken)
    return others if has_weights and len(others) <= MAX_FILES_READ else []


def _require_no_refusal_by_role(known: Evidence, report: RepoReport) -> None:
    """Refuse a repo in which an index or a config makes a loader misuse a harmless-looking file."""
    roles = Roles({path: file.inspection for path, file in known.files.items() if file.inspection})
    refused = [
        file
        for file in report.files
        if file.outcome is Outcome.REJECTED
        and Readings.of(name := known.listing.entries[file.path].name, roles.of(file.path))
        != Readings.of(name)
    ]
    if refused:
        raise Refused(replace(report, files=refused, findings=[]))
