"""Recalling what clients have cached, once it is banned or its approval has ended.

A client with a cached model asks only for the revision, or sends a HEAD, and those get no verdict.
So these checks run there. They read nothing unless the policy has a ban, or a waiver was once used
in the repo. Each raises a Refused that is `recalled`. Those that take a gate, other
than `may_concern`, run in threads.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from modelvet_hub.model.errors import CouldNotCheck, WrongBytes
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.policy.judging import judge
from modelvet_hub.policy.policy import denial_for, denies_by_digest
from modelvet_hub.rules import CATALOGUE
from modelvet_hub.serve.exchange import Exchange
from modelvet_hub.serve.refusals import PARTLY_READ, Refused
from modelvet_hub.serve.repo_gate import Listed, RepoGate
from modelvet_hub.system.memo import Memo
from modelvet_hub.usage.database import findings_from_json

MAX_APPROVED_CHECKED = 32  # of one commit's files, at each lookup
# A listing gives no sha256 for a file outside LFS. Those in the cache are hashed, and so many more.
MAX_FETCHED_TO_HASH = 64

_SHA256_BY_GIT_ID: Memo[str] = Memo()


def require_not_banned(gate: RepoGate, resolved: Listing) -> None:
    """Refuse a banned repo or revision. `resolved` is empty until the Hub has been asked."""
    names = gate.address.name, resolved.current_name
    revisions = gate.address.ref, gate.revision, resolved.commit
    if ban := denial_for(gate.shared.policy, *names, revisions=revisions, hub_id=resolved.hub_id):
        raise gate.refusal(ban.finding, resolved.commit)


def require_not_banned_meanwhile(exchange: Exchange) -> None:
    """Refuse a file that was banned during its reply, since its client would load it at once."""
    line, address = exchange.line, exchange.route.address
    if (policy := exchange.newer_policy()) and (listing := line.listing):
        entry = listing.entries.get(str(line.path))
        if ban := denial_for(
            policy,
            address.name,
            listing.current_name,
            revisions=[address.ref, line.commit],
            sha256=line.sha256 or (entry.etag if entry else None),
            hub_id=listing.hub_id,
        ):
            report = RepoReport(address.name, address.ref, line.commit, findings=[ban.finding])
            raise Refused(replace(report, contact=policy.contact))


def require_nothing_banned_was_delivered(gate: RepoGate) -> None:
    """Refuse a repo that the Hub no longer shows, if the cache has a banned commit or file of it.

    The client may have no right to the repo, so it is told the ban and nothing else.
    """
    policy = gate.shared.policy
    for commit in gate.store.saved.commits() if policy.denials else ():
        if saved := gate.store.saved.get(commit):
            listing = saved.listing
            names = gate.address.name, listing.current_name
            bans = [denial_for(policy, *names, revisions=[commit], hub_id=listing.hub_id)]
            for entry in listing.entries.values() if denies_by_digest(policy) else ():
                found = None if entry.lfs else gate.store.find(commit, entry)
                bans.append(denial_for(policy, sha256=found[1].sha256 if found else entry.etag))
            if ban := next(filter(None, bans), None):
                raise gate.refusal(ban.finding)


def may_concern(gate: RepoGate, commit: str, entry: Entry | None = None) -> bool:
    """Tell quickly whether a commit, or one file of it, needs the checks below."""
    policy = gate.shared.policy
    if denies_by_digest(policy) and (
        not (entry and entry.lfs) or denial_for(policy, sha256=entry.etag)
    ):
        return True
    return gate.bans_a_branch or _was_approved(gate, commit, entry)


def require_not_recalled(gate: RepoGate, listing: Listing, entry: Entry) -> None:
    """Refuse a file that is banned, or that is refused though a waiver once let it through."""
    was_approved = _was_approved(gate, listing.commit, entry)
    if was_approved or gate.bans_a_branch or _is_banned(gate, listing, entry):
        _require_pass(gate, listing, [entry.path], was_approved)


def require_none_recalled(gate: RepoGate, resolved: Listing, listed: Listed) -> None:
    """Refuse a commit that has such a file. A loader asks about no file that it has cached."""
    listing = gate.listing(resolved, ())
    if denies_by_digest(gate.shared.policy):
        fetches = MAX_FETCHED_TO_HASH
        for entry in listing.entries.values():
            is_known = entry.lfs or gate.cached_path(listing, entry).exists()
            fetches -= not is_known
            if (is_known or fetches >= 0) and _is_banned(gate, listing, entry):
                _require_pass(gate, listing, [entry.path], was_approved=False)
        for path in listed.entries.keys() - listing.entries.keys():  # the conversions
            if ban := denial_for(gate.shared.policy, sha256=listed.entries[path].etag):
                raise gate.refusal(ban.finding, listing.commit)
    # Without its waiver, a file may be one that is merely left out, and the model is then fine.
    noted, excused = set(gate.records.approved(listing.commit).values()), gate.records.excused
    approved = (p for p, e in listed.entries.items() if p in noted or excused.get(str(e.etag)))
    if noted or excused.exist():
        _require_pass(gate, listing, islice(approved, MAX_APPROVED_CHECKED), was_approved=True)


def _was_approved(gate: RepoGate, commit: str | None, entry: Entry | None) -> bool:
    """Tell whether a waiver was used for this commit, or in any commit for this file's bytes."""
    excused = gate.records.excused
    if gate.records.approved(commit).exist():
        return True
    return excused.get(str(entry.etag)) is not None if entry else excused.exist()


def _is_banned(gate: RepoGate, listing: Listing, entry: Entry) -> bool:
    def read() -> str:
        file = gate.origin(listing).open(listing, entry)
        return file.sha256 or file.hash()

    if denies_by_digest(gate.shared.policy) and entry.etag:
        with suppress(CouldNotCheck, WrongBytes, OSError):  # then no GET of it passes either
            sha256 = entry.etag if entry.lfs else _SHA256_BY_GIT_ID.once(entry.etag, read)
            return denial_for(gate.shared.policy, sha256=sha256) is not None
    return False


def _require_pass(
    gate: RepoGate, listing: Listing, paths: Iterable[str], was_approved: bool
) -> None:
    for path in paths:
        try:
            with suppress(CouldNotCheck):  # the GET will tell
                _require_still_excused(gate, listing, gate.vet(listing, path))
        except Refused as refusal:
            if was_approved or refusal.recalled:
                raise Refused(refusal.report, recalled=True) from None


def _require_still_excused(gate: RepoGate, listing: Listing, report: RepoReport) -> None:
    """Judge again what the download of an evicted file found, where ranges cannot show it."""
    for file, finding in report.all_findings():
        entry = listing.entries.get(file.path) if file and finding.rule == PARTLY_READ else None
        if file and entry and (noted := gate.records.excused.get(str(entry.etag))):
            sha256, _, text = noted.partition(" ")
            policy, found = gate.shared.policy, findings_from_json(text)
            judged = [
                judge(
                    policy, replace(f, waiver=None), report.repo, sha256, file.path, listing=listing
                )
                for f in found
                if f.rule in CATALOGUE  # an upgrade may drop a rule
            ]
            if blocking := [each for each in judged if each.blocks]:
                refused = replace(file, sha256=sha256, findings=blocking, outcome=Outcome.REJECTED)
                raise Refused(replace(report, files=[refused]))
