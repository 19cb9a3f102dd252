"""What the checks, the attestations and a team's server found, drawn from the evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from modelvet_hub.formats.budget import Budget, OverBudget
from modelvet_hub.formats.inspection import RepoView
from modelvet_hub.formats.routing import check_repo
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.model.errors import (
    RefusedByServer,
    WrongBytes,
)
from modelvet_hub.model.findings import Finding, Located
from modelvet_hub.rules import CATALOGUE

_REFETCH = "Pull the repo again while online: a damaged copy is fetched afresh."


def of_file(examined: Examined) -> Iterator[Finding]:
    """List what is known of one file by itself."""
    if inspection := examined.inspection:
        yield from inspection.findings
        if inspection.unread:
            yield Finding("repo.partly-read", f"The check did not read {inspection.unread}.")
    if isinstance(examined.failure, WrongBytes):
        advice = _REFETCH if examined.file.entry.local else None
        yield Finding("transfer.digest-mismatch", str(examined.failure), advice=advice)
    yield from of_server(examined.failure)


def of_server(failure: Exception | None) -> Iterator[Finding]:
    """Pass on a server's refusal. It may know rules that this release does not."""
    if isinstance(failure, RefusedByServer):
        advice = (
            f"Your team's gate at {failure.host} refused this, so a waiver on this machine would "
            f"not help. Ask {failure.contact or 'whoever runs it'} to review it."
        )
        for rule, message in failure.reasons:
            known = rule if rule in CATALOGUE else "policy.server"
            yield Finding(known, message, advice=advice, by_server=True)


def against_attestations(evidence: Evidence) -> Iterator[Located]:
    """Compare the files with each attestation. A file that could not be read has its error."""
    listing, taken = evidence.listing, evidence.plan.taken
    read = {path: evidence.files[path] for path in taken}
    sha256s = {path: examined.sha256 for path, examined in read.items() if examined.inspection}
    for attestation in evidence.attestations:
        whole_repo = attestation.signer and not listing.partial
        paths = listing.paths.union(attestation.pins) if whole_repo else taken
        compared = [path for path in paths if path in sha256s or path not in taken]
        yield from attestation.differences(listing, compared, sha256s)


def across_files(evidence: Evidence, kept: Iterable[str]) -> Iterable[Located]:
    """Run the checks that look at several files together, such as a model's shards."""
    listing = evidence.listing
    together = {**evidence.siblings, **{path: evidence.files[path] for path in kept}}
    inspected = {path: each.inspection for path, each in together.items() if each.inspection}
    # A partial listing lacks what was never asked for; a whole pull from it must still be whole.
    complete = listing.knows_every_path or not evidence.selection.names_only
    try:
        with Budget(evidence.steps_allowed, evidence.steps_spent).in_force():
            found = check_repo(RepoView(inspected, listing.all_paths, complete, listing.sizes))
    except OverBudget as error:
        return [(None, error.finding)]
    return [(path, finding) for path, finding in found if path not in evidence.siblings]
