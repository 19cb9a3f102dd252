"""The decide step: the policy turns the evidence into a verdict.

`decide` is pure, and is the only place where an outcome is set.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from modelvet_hub.formats.budget import Budget, OverBudget
from modelvet_hub.formats.inspection import RepoView
from modelvet_hub.formats.routing import check_repo
from modelvet_hub.formats.table import CODE_FORMATS
from modelvet_hub.gate import policy_findings
from modelvet_hub.gate.convertible import Conversions
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.gate.file_reports import error_of, inspected_report, unread_report
from modelvet_hub.model.errors import (
    CouldNotCheck,
    Incomplete,
    RefusedByServer,
    WrongBytes,
    describe,
)
from modelvet_hub.model.findings import Finding, Located, Severity
from modelvet_hub.model.listing import Entry
from modelvet_hub.model.plan import Reason
from modelvet_hub.model.repo_layout import is_training_state
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.wording import some
from modelvet_hub.policy.admission import size_findings
from modelvet_hub.policy.policy import Policy, blocks_explicitly, judge, waived
from modelvet_hub.rules import CATALOGUE

_CODE_RULES = frozenset(rule for rules in CODE_FORMATS.values() for rule in rules)
_REFETCH = "Pull the repo again while online: a damaged copy is fetched afresh."


@dataclass(frozen=True)
class Verdict:
    """The gate's answer for one repo, with the evidence that it rests on."""

    report: RepoReport
    evidence: Evidence
    policy: Policy
    failure: Exception | None = None  # the first error, for callers that raise

    @property
    def refused(self) -> bool:
        return self.report.outcome is Outcome.REJECTED

    def deliverable(self) -> list[Examined]:
        """List the files that are not left out."""
        files = self.evidence.files
        return [files[f.path] for f in self.report.files if f.outcome is not Outcome.SKIPPED]


def decide(evidence: Evidence, policy: Policy) -> Verdict:
    """Judge each file, then the files together."""
    plan, listing = evidence.plan, evidence.listing
    found = _Judged(evidence, policy)
    banned: dict[str | None, list[Finding]] = defaultdict(list)
    for about, ban in policy_findings.bans(evidence, policy):  # these skip `judge` and its waivers
        (banned if about in plan.left_out else found.about)[about].append(ban)
    found.add(policy_findings.age(evidence, policy))
    found.add((None, finding) for finding in (*evidence.findings, *plan.findings))
    found.add((None, finding) for finding in _server_findings(evidence.failure))
    conversions = Conversions(evidence)
    for path in plan.taken:
        own = conversions.findings(path, _own_findings(evidence.files[path]))
        found.add((path, finding) for finding in own)
    if plan.taken or plan.left_out:
        found.add(_departures(evidence))

    spared = {path: reason for path, reason in plan.optional.items() if found.only_runs_code(path)}
    for path, reason in spared.items():
        found.leave_out(path, reason)
    kept = [path for path in plan.taken if path not in spared]
    # One of these very checks may be what failed. A caller may use an incomplete copy, though.
    if not evidence.failure or isinstance(evidence.failure, Incomplete):
        found.add(_across_files(evidence, kept))
    found.add(policy_findings.licenses(evidence, policy, kept))
    doubts = [found.judged(None, doubt) for doubt in policy_findings.unknowns(evidence, policy)]
    found.about[None] += (doubt for doubt in doubts if not doubt.blocks)
    total = sum(conversions.size(plan.taken[path]) for path in kept)
    found.add((None, finding) for finding in size_findings(policy, total))

    files = [
        inspected_report(entry, evidence.files[path], found.about[path], spared.get(path))
        for path, entry in plan.taken.items()
    ]
    for file in files:
        file.signed = any(s.vouches_for(file.path, file.sha256) for s in evidence.signatures)
        conversions.add_to(file)
        file.listed_digest = evidence.files[file.path].file.entry.etag is not None
    files += (unread_report(out, evidence, banned[path]) for path, out in plan.left_out.items())
    report = RepoReport(
        evidence.repo,
        evidence.revision,
        listing.commit,
        files=sorted(files, key=lambda file: file.path),
        findings=found.about[None],
        signer=next((signed.signer for signed in evidence.signatures), None),
        license=listing.license,
        licenses=listing.licenses,
        license_name=listing.license_name,
        contents=listing.contents,
        hub_id=listing.hub_id,
        endpoint=listing.endpoint,
        contact=policy.contact,
        base_models=listing.base_models,
    )
    failure = None if isinstance(evidence.failure, RefusedByServer) else evidence.failure
    if not failure and (doubt := next((doubt for doubt in doubts if doubt.blocks), None)):
        failure = CouldNotCheck(f"{doubt.message} {doubt.advice} ({doubt.rule})")
    # Callers may go on to use the part of a copy that is here, so a refusal comes first.
    if evidence.lacking and not failure and report.outcome is not Outcome.REJECTED:
        lacking = some(evidence.lacking)
        failure = Incomplete(
            f"The copy on this disk lacks {lacking}. Pull it with the Hub at hand."
        )
    if not failure and report.outcome is Outcome.ACCEPTED:
        failure = conversions.absent()
    report.error = describe(failure) if failure else None
    errors = (error_of(evidence.files[path]) for path in plan.taken)
    return Verdict(report, evidence, policy, next(filter(None, errors), failure))


class _Judged:
    """The findings so far, each with its severity, by the path that they are about."""

    def __init__(self, evidence: Evidence, policy: Policy) -> None:
        self.about: dict[str | None, list[Finding]] = defaultdict(list)
        self._evidence, self._policy = evidence, policy

    def add(self, findings: Iterable[Located]) -> None:
        """Judge findings. One about a file that is not taken is filed under the repo."""
        for path, finding in findings:
            taken = path if path in self._evidence.plan.taken else None
            self.about[taken].append(self.judged(path, finding))

    def judged(self, path: str | None, finding: Finding) -> Finding:
        if finding.by_server:
            return finding
        evidence = self._evidence
        sha256 = evidence.files[path].sha256 if path and path in evidence.plan.taken else None
        judged = judge(
            self._policy,
            finding,
            evidence.judged_as,
            sha256,
            path,
            listing=evidence.listing,
            now=evidence.now,
            in_folder=evidence.revision is None,
        )
        if path and sha256 and (signer := self._signer_of_pickle(path, sha256, finding)):
            return waived(judged, f"signed by {signer}")
        return judged

    def only_runs_code(self, path: str) -> bool:
        """Tell whether a file is refused, and for nothing but being able to run code."""
        blocking = {finding.rule for finding in self.about[path] if finding.blocks}
        return bool(blocking) and blocking <= _CODE_RULES and not self._evidence.files[path].failure

    def leave_out(self, path: str, reason: Reason) -> None:
        """Turn a file's findings into notes, and warn if the model may miss the file."""
        rule = next(finding.rule for finding in self.about[path] if finding.blocks)
        self.about[path] = [replace(f, severity=Severity.NOTE) for f in self.about[path]]
        if reason is Reason.EXTRA:
            self.add([(path, _left_out_warning(self._evidence.plan.taken[path], rule))])

    def _signer_of_pickle(self, path: str, sha256: str | None, finding: Finding) -> str | None:
        """A trusted signer's pickles are let through, unless the policy blocks them by name."""
        if finding.rule not in CODE_FORMATS["pickle"]:
            return None
        if blocks_explicitly(self._policy, finding.rule):
            return None
        signatures = self._evidence.signatures
        return next((s.signer for s in signatures if s.vouches_for(path, sha256)), None)


def _own_findings(examined: Examined) -> Iterator[Finding]:
    if examined.inspection:
        yield from examined.inspection.findings
    if isinstance(examined.failure, WrongBytes):
        advice = _REFETCH if examined.file.entry.local else None
        yield Finding("transfer.digest-mismatch", str(examined.failure), advice=advice)
    yield from _server_findings(examined.failure)


def _server_findings(failure: Exception | None) -> Iterator[Finding]:
    """Pass on a server's refusal. It may know rules that this release does not."""
    if isinstance(failure, RefusedByServer):
        advice = (
            f"Your team's gate at {failure.host} refused this, so a waiver on this machine would "
            f"not help. Ask {failure.contact or 'whoever runs it'} to review it."
        )
        for rule, message in failure.reasons:
            known = rule if rule in CATALOGUE else "policy.server"
            yield Finding(known, message, advice=advice, by_server=True)


def _departures(evidence: Evidence) -> Iterator[Located]:
    """Compare the files with each attestation. A file that could not be read has its error."""
    listing, taken = evidence.listing, evidence.plan.taken
    read = {path: evidence.files[path] for path in taken}
    sha256s = {path: examined.sha256 for path, examined in read.items() if examined.inspection}
    for attestation in evidence.attestations:
        whole_repo = attestation.signer and not listing.partial
        paths = listing.paths.union(attestation.pins) if whole_repo else taken
        compared = [path for path in paths if path in sha256s or path not in taken]
        yield from attestation.differences(listing, compared, sha256s)


def _across_files(evidence: Evidence, kept: Iterable[str]) -> Iterable[Located]:
    listing = evidence.listing
    together = {**evidence.siblings, **{path: evidence.files[path] for path in kept}}
    inspected = {path: each.inspection for path, each in together.items() if each.inspection}
    # A partial listing lacks what was never asked for; a whole pull from it must still be whole.
    complete = listing.knows_every_path or not evidence.selection.names_only
    sizes = {path: entry.size for path, entry in listing.entries.items()}
    try:
        with Budget(evidence.steps_allowed, evidence.steps_spent).in_force():
            found = check_repo(RepoView(inspected, listing.all_paths, complete, sizes))
    except OverBudget as error:
        return [(None, error.finding)]
    return [(path, finding) for path, finding in found if path not in evidence.siblings]


def _left_out_warning(entry: Entry, rule: str) -> Finding:
    if is_training_state(entry.name):
        harm = "Training that resumes from here may start this state afresh without saying so."
    else:
        harm = "It is no copy of the other weights, so whatever uses it may fail or go without it."
    return Finding(
        "repo.left-out",
        f"It was left out, because the policy refuses it ({rule}). {harm}",
        advice=f'To get it, pull again with --allow {rule}, or allow=["{rule}"] in Python. '
        "To do without it and silence this warning, exclude it.",
    )
