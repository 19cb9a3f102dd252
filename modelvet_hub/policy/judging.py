"""Giving a finding its severity, by the policy's `allow`, `waivers` and `severities`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from modelvet_hub.model.findings import Finding, Severity
from modelvet_hub.model.listing import Listing
from modelvet_hub.policy.policy import Policy, waivers_of
from modelvet_hub.rules import CATALOGUE

# Whoever accepts any pickle accepts the plainer kind too.
_ALSO_WAIVED_BY = {"pickle.tensors-only": "pickle.code"}


def waives_by_digest(policy: Policy) -> bool:
    """Tell whether judging a file may need its SHA-256."""
    return any(waiver.sha256s for waiver in waivers_of(policy))


def blocks_explicitly(policy: Policy, rule_id: str) -> bool:
    """Tell whether the policy's `severities` set this rule to block."""
    return _chosen_severity(policy, rule_id) is Severity.BLOCK


def may_pass(
    policy: Policy, rule_ids: Iterable[str], repo: str | None = None, path: str | None = None
) -> bool:
    """Tell whether the policy could let this file through under any of these rules.

    It is asked before the file is read, so a waiver that names a digest counts as a match.
    """
    for rule_id in rule_ids:
        rules = covering(rule_id)
        if any(rule in policy.allow for rule in rules):
            return True
        if _severity(policy, rule_id) is not Severity.BLOCK:
            return True
        waivers = (w for w in waivers_of(policy) if w.rule in rules and w.covers(repo, path))
        if not all(waiver.has_expired() for waiver in waivers):
            return True
    return False


def judge(
    policy: Policy,
    finding: Finding,
    repo: str | None,
    sha256: str | None,
    path: str | None = None,
    *,
    listing: Listing | None = None,
    now: datetime | None = None,
    in_folder: bool = False,
) -> Finding:
    """Give a finding its severity. A waived finding becomes a note that carries the reason."""
    rules = covering(finding.rule)
    if any(rule in policy.allow for rule in rules):
        return waived(finding, "allowed")
    in_scope = [w for w in waivers_of(policy) if w.rule in rules and w.covers(repo, path)]
    if in_folder:
        # A folder is judged as the repo that was pulled into it, and reviewed bytes stay reviewed.
        source = listing.current_name if listing else None
        in_scope += [
            w
            for w in waivers_of(policy)
            if w.rule in rules and (w.covers(source, path) or (w.commit and sha256 in w.sha256s))
        ]
    matching = [waiver for waiver in in_scope if waiver.approves(sha256, listing)]
    for waiver in matching:
        if not waiver.has_expired(now):
            return waived(finding, waiver.reason)
    message = finding.message
    if matching:
        message += f" Its waiver expired on {matching[-1].expires}."
    elif approved := [waiver.commit for waiver in in_scope if waiver.commit]:
        message += f" The approval of commit {approved[-1]} does not cover this."
    return replace(finding, message=message, severity=_severity(policy, finding.rule))


def waived(finding: Finding, reason: str) -> Finding:
    """Turn a finding into a note that says why it was let through."""
    return replace(finding, severity=Severity.NOTE, waiver=reason)


def covering(rule_id: str) -> tuple[str, ...]:
    """List the rules whose setting applies to this one, itself first."""
    return (rule_id, _ALSO_WAIVED_BY[rule_id]) if rule_id in _ALSO_WAIVED_BY else (rule_id,)


def _chosen_severity(policy: Policy, rule_id: str) -> Severity | None:
    levels = [policy.severities[rule] for rule in covering(rule_id) if rule in policy.severities]
    return Severity(levels[0]) if levels else None


def _severity(policy: Policy, rule_id: str) -> Severity:
    return _chosen_severity(policy, rule_id) or CATALOGUE[rule_id].severity
