"""The decide step: the policy turns the evidence into a verdict.

`decide` is pure, and is the only place where an outcome is set.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, replace

from modelvet_hub.formats.table import CODE_FORMATS
from modelvet_hub.gate import check_findings, policy_findings
from modelvet_hub.gate.convertible import Conversions
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.gate.file_reports import error_of, inspected_report, unread_report
from modelvet_hub.model.errors import (
    CouldNotCheck,
    Incomplete,
    RefusedByServer,
    describe,
)
from modelvet_hub.model.findings import Finding, Located, Severity
from modelvet_hub.model.listing import Entry
from modelvet_hub.model.plan import Reason
from modelvet_hub.model.repo_layout import is_training_state
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.wording import some
from modelvet_hub.policy.admission import size_findings
from modelvet_hub.policy.judging import blocks_explicitly, judge, waived
from modelvet_hub.policy.policy import Policy
from modelvet_hub.rules import CATALOGUE

_CODE_RULES = frozenset(rule for rules in CODE_FORMATS.values() for rule in rules)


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
    found.add((None, finding) for finding in check_findings.of_server(evidence.failure))
    conversions = Conversions(evidence)
    for path in plan.taken:
        own = conversions.findings(path, check_findings.of_file(evidence.files[path]))
        found.add((path, finding) for finding in own)
    if plan.taken or plan.left_out:
        found.add(check_findings.against_attestations(evidence))

    optional = {path: reason for path, reason in plan.optional.items() if path in plan.taken}
    for path, reason in optional.items():
        if reason is not Reason.EXPORT:
            found.spare_if_only(path, _CODE_RULES)
    # One of these very checks may be what failed. A caller may use an incomplete copy, though.
    together: list[Located] = []
    if not evidence.failure or isinstance(evidence.failure, Incomplete):
        together += check_findings.across_files(evidence, found.kept())
        found.add(together)
    for path, reason in optional.items():
        # An export that is faulty in any way must not hold back the weights beside it.
        if reason is Reason.EXPORT and (inspection := evidence.files[path].inspection):
            faults = [*inspection.findings, *(fault for at, fault in together if at == path)]
            found.spare_if_only(path, {fault.rule for fault in faults})
    kept, spared = found.kept(), found.spared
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
    failure = _failure(evidence, doubts, report.outcome)
    if not failure and report.outcome is Outcome.ACCEPTED:
        failure = conversions.absent()
    report.error = describe(failure) if failure else None
    errors = (error_of(evidence.files[path]) for path in plan.taken)
    return Verdict(report, evidence, policy, next(filter(None, errors), failure))


def _failure(evidence: Evidence, doubts: list[Finding], outcome: Outcome) -> Exception | None:
    """Return what kept the repo as a whole from being checked.

    Callers may go on to use an incomplete copy, so a refusal or any other error comes first.
    """
    failure = None if isinstance(evidence.failure, RefusedByServer) else evidence.failure
    doubt = next((doubt for doubt in doubts if doubt.blocks), None)
    if doubt and (not failure or isinstance(failure, Incomplete)):
        return CouldNotCheck(f"{doubt.message} {doubt.advice} ({doubt.rule})")
    if evidence.lacking and not failure and outcome is not Outcome.REJECTED:
        lacking = some(evidence.lacking)
        return Incomplete(f"The copy on this disk lacks {lacking}. Pull it with the Hub at hand.")
    return failure


class _Judged:
    """The findings so far, each with its severity, by the path that they are about."""

    def __init__(self, evidence: Evidence, policy: Policy) -> None:
        self.about: dict[str | None, list[Finding]] = defaultdict(list)
        self.spared: dict[str, Reason] = {}  # the optional files that are left out after all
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

    def kept(self) -> list[str]:
        return [path for path in self._evidence.plan.taken if path not in self.spared]

    def spare_if_only(self, path: str, rules: Set[str]) -> None:
        """Leave an optional file out if it is refused, and under none but these rules.

        Its findings become notes, with a warning if the model may miss the file.
        """
        blocking = [finding for finding in self.about[path] if finding.blocks]
        plan = self._evidence.plan
        if self._evidence.files[path].failure or not blocking:
            return
        if all(finding.rule in rules for finding in blocking):
            self.spared[path] = reason = plan.optional[path]
            self.about[path] = [replace(f, severity=Severity.NOTE) for f in self.about[path]]
            if reason in (Reason.EXTRA, Reason.EXPORT):
                self.add([(path, _left_out_warning(plan.taken[path], blocking[0], reason))])

    def _signer_of_pickle(self, path: str, sha256: str | None, finding: Finding) -> str | None:
        """A trusted signer's pickles are let through, unless the policy blocks them by name."""
        if finding.rule not in CODE_FORMATS["pickle"]:
            return None
        if blocks_explicitly(self._policy, finding.rule):
            return None
        signatures = self._evidence.signatures
        return next((s.signer for s in signatures if s.vouches_for(path, sha256)), None)


def _left_out_warning(entry: Entry, cause: Finding, reason: Reason) -> Finding:
    if reason is Reason.EXPORT:
        harm = f"{cause.message} The repo's other weights are delivered."
    elif is_training_state(entry.name):
        harm = "Training that resumes from here may start this state afresh without saying so."
    else:
        harm = "It is no copy of the other weights, so whatever uses it may fail or go without it."
    rule, advice = cause.rule, "To do without it and silence this warning, exclude it."
    if CATALOGUE[rule].waivable:
        advice = (
            f'To get it, pull again with --allow {rule}, or allow=["{rule}"] in Python. {advice}'
        )
    message = f"It was left out, because the policy refuses it ({rule}). {harm}"
    return Finding("repo.left-out", message, advice=advice)
