"""The resolve step: from a repo and a revision to one commit and its files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from modelvet_hub.gate.attest import signature_files
from modelvet_hub.gate.context import Context, Request
from modelvet_hub.model.address import DEFAULT_REVISION
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Listing, is_hex_id
from modelvet_hub.model.wording import quoted
from modelvet_hub.origins.fallback import pick_origin
from modelvet_hub.origins.origin import Origin, Query
from modelvet_hub.policy.admission import publisher_findings
from modelvet_hub.policy.policy import waivers_of
from modelvet_hub.policy.waiver import matches_repo
from modelvet_hub.trust.lockfile import LockedRepo

_MAX_UNSAFE_SHOWN = 10


@dataclass(frozen=True)
class Lookup:
    """What to ask the origin for, once the lock file has had its say."""

    query: Query
    revision: str | None  # as reports name it: the branch, even if its commit is asked for
    locked: LockedRepo | None = None
    findings: tuple[Finding, ...] = ()


def plan_lookup(context: Context, request: Request) -> Lookup:
    """Work out the revision and the files to ask for. A lock file pins both."""
    address = request.origin.address
    revision = address.ref if address else None
    policy = context.policy
    query = Query(revision or DEFAULT_REVISION, request.selection, signature_files(policy))
    if not address or not context.lock:
        return Lookup(query, revision)
    locked = context.lock.find(address)
    if not locked:
        message = f"The lock file has no entry for {address.name}@{address.ref}."
        return Lookup(query, revision, findings=(Finding("lock.not-locked", message),))
    selection = replace(request.selection, locked=frozenset(locked.manifest.files))
    query = replace(query, revision=locked.commit, selection=selection)
    return Lookup(query, address.revision or locked.revision, locked)


def resolve(
    context: Context, request: Request, lookup: Lookup
) -> tuple[Origin, Listing, tuple[Finding, ...]]:
    """Return the origin that answered, its listing, and what is wrong with the repo as a whole."""
    origin, listing = pick_origin(request.origin, request.stand_in, lookup.query, context.observer)
    # Only the whole listing can show that a new commit differs from an approved one in its card.
    if listing.partial and any(
        w.contents and w.commit != listing.commit and matches_repo(origin.name, w.repo or "*")
        for w in waivers_of(context.policy)
    ):
        listing = origin.whole(listing)
    findings: list[Finding] = []
    if origin.address:
        findings += publisher_findings(context.policy, origin.address.repo, listing.canonical_repo)
    findings += unsafe_path_findings(listing.unsafe_paths.items())
    if lookup.locked and request.warn_if_moved:
        findings += _if_moved(origin, lookup.locked)
    return origin, listing, tuple(findings)


def unsafe_path_findings(faults: Iterable[tuple[str, str]]) -> tuple[Finding, ...]:
    """Refuse the first few paths that must not be written, each given with its fault."""
    return tuple(
        Finding("repo.unsafe-path", f"The listed path {quoted(path)} {fault}.")
        for path, fault in islice(faults, _MAX_UNSAFE_SHOWN)
    )


def _if_moved(origin: Origin, locked: LockedRepo) -> Iterator[Finding]:
    branch = locked.revision
    if not is_hex_id(branch) and (latest := origin.commit_of(branch)) != locked.commit:
        now = f"is now at {latest}" if latest else "no longer exists"
        message = f"{quoted(branch)} was locked at {locked.commit} and {now}."
        yield Finding("lock.branch-moved", message)
