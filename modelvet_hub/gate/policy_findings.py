"""Holding the evidence against the policy's bans, licences and `min-age`. It is pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from modelvet_hub.gate.convertible import related_digests
from modelvet_hub.gate.evidence import Evidence
from modelvet_hub.model.findings import Finding, Located
from modelvet_hub.model.listing import CARD, license_ids
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy import admission
from modelvet_hub.policy.policy import Policy, denial_for, denies_by_digest


def bans(evidence: Evidence, policy: Policy) -> Iterator[Located]:
    """Find the ban on the repo or its commit, and those on any selected file's digest."""
    listing, provenance = evidence.listing, evidence.provenance
    names = [*(provenance.names if provenance else ()), *(s.repo for s in evidence.signatures)]
    if evidence.revision:  # otherwise `repo` is the path of a folder
        names.append(evidence.repo)
    revisions = (evidence.revision, listing.commit, *(provenance.refs if provenance else ()))
    if denial := denial_for(policy, *names, revisions=revisions, hub_id=listing.hub_id):
        yield None, denial.finding
    if not denies_by_digest(policy):
        return
    left_out = {path: file.entry for path, file in evidence.plan.left_out.items()}
    for path, entry in {**evidence.plan.taken, **left_out}.items():
        examined = evidence.files.get(path)
        digests = ((examined and examined.sha256) or entry.etag, *related_digests(examined))
        if denial := next(filter(None, (denial_for(policy, sha256=d) for d in digests)), None):
            advice = (
                "Exclude this file, use another model, or ask the policy's owner about the ban."
            )
            yield path, replace(denial.finding, advice=advice)


def licenses(evidence: Evidence, policy: Policy, kept: Sequence[str]) -> Iterator[Located]:
    """Judge the card's licence or, if it gives none, each GGUF file's own.

    Other files then go by the first GGUF file that states one, whether or not it is selected.
    """
    listing = evidence.listing
    if not evidence.provenance or not admission.judges_licenses(policy):
        return
    in_card = needs_the_repos = bool(listing.licenses) and not listing.license_file
    for path in () if in_card else kept:
        inspection = evidence.files[path].inspection
        if own := license_ids(inspection and inspection.facts.get("license")):
            for finding in admission.license_findings(policy, own, source="this file"):
                yield path, finding
        elif inspection:
            needs_the_repos = True
    if needs_the_repos and (listing.licenses or not evidence.provenance.card_unknown):
        source = quoted(listing.license_file) if listing.license_file else "the model card"
        for finding in admission.license_findings(
            policy, listing.licenses, listing.license_name, source
        ):
            yield None, finding


def age(evidence: Evidence, policy: Policy) -> Iterator[Located]:
    """Refuse a commit that is known to be younger than `min-age`."""
    if finding := _age_finding(evidence, policy, is_old=False):
        yield None, finding


def unknowns(evidence: Evidence, policy: Policy) -> Iterator[Finding]:
    """List the rules that could be neither confirmed nor ruled out. That is never a pass."""
    if finding := _age_finding(evidence, policy, is_old=None):
        yield finding
    if evidence.provenance and evidence.provenance.card_unknown and not evidence.listing.licenses:
        yield Finding(
            admission.LICENSE_RULE,
            f"The policy judges licences, and this repo's {CARD} is not on this disk.",
            advice="Pull the repo once with the Hub at hand.",
        )


def _age_finding(evidence: Evidence, policy: Policy, is_old: bool | None) -> Finding | None:
    provenance, now = evidence.provenance, evidence.now
    if not (policy.min_age and provenance and provenance.history and now):
        return None
    if provenance.history[0].is_older_than(admission.age_limit(policy, now)) is not is_old:
        return None
    return admission.age_finding(policy, evidence.repo, provenance.history, now)
