"""`import`: passing each repo in a tar from `export` through the gate, into the cache."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from modelvet_hub import gate
from modelvet_hub.gate.provenance import license_in_card
from modelvet_hub.gate.resolve import unsafe_path_findings
from modelvet_hub.model.errors import CouldNotCheck, WrongBytes
from modelvet_hub.model.listing import CARD, license_text
from modelvet_hub.model.observer import NoticesOnly
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import some
from modelvet_hub.origins.archive import ArchiveOrigin
from modelvet_hub.report.public import Report
from modelvet_hub.store.archive import Archive, ArchivedRepo
from modelvet_hub.trust.lockfile import Lock


def import_archive(context: gate.Context, archive: Archive) -> Report:
    """Import each repo whole or not at all. The context's lock binds, or else the archive's own."""
    if archive.unsafe:
        findings = unsafe_path_findings(archive.unsafe.items())
        return Report([RepoReport(archive.name, findings=list(findings))])
    repos, observer = archive.repos(), context.observer
    carried = Lock(tuple(repo.locked for repo in repos))
    if context.lock is None:
        observer.notice(
            "Without --locked, only the archive says which repo and commit its files belong to."
        )
    elif lacking := [e.manifest.repo for e in context.lock.repos if not carried.find(e.address)]:
        observer.warning(f"The lock file also pins {some(lacking)}, which the archive lacks.")
    context = replace(context, lock=context.lock or carried, observer=NoticesOnly(observer))
    report = Report([])
    observer.checking(len(repos))
    for repo in repos:
        report.repos.append(_import_repo(context, archive, repo))
        observer.checked()
    return report


def _import_repo(context: gate.Context, archive: Archive, repo: ArchivedRepo) -> RepoReport:
    assert context.lock
    address, commit = repo.locked.address, repo.locked.commit
    pinned = context.lock.find(address)
    if pinned is None or pinned.commit != commit:
        # Ask for the commit itself: the gate refuses it unless another entry pins it.
        pinned = context.lock.find(address := replace(address, revision=commit))
    if pinned:
        address = pinned.address  # the ref that is set is the lock's, and not the archive's
    store = context.store(address)
    # The copy stands for the repo on this machine's own endpoint, as a pulled one does.
    place = {"endpoint": context.client.public_endpoint, "repo_type": address.repo_type}
    repo = replace(repo, listing=repo.listing.with_metadata(place))
    repo = _with_the_cards_license(repo, ArchiveOrigin(archive, repo, address, store))
    selection = Selection(convert=context.policy.convert)
    request = gate.Request(ArchiveOrigin(archive, repo, address, store), selection, store)
    return gate.deliver(context, gate.vet(context, request), store).report


def _with_the_cards_license(repo: ArchivedRepo, origin: ArchiveOrigin) -> ArchivedRepo:
    """Let the model card, which a lock can pin, overrule the licence that the listing claims."""
    listing = repo.listing
    if card := listing.entries.get(CARD):
        with suppress(CouldNotCheck, WrongBytes, OSError):  # the gate reports a damaged card
            licenses, name = license_in_card(origin, listing, card)
            if licenses:
                text = license_text(licenses, name)
                listing = replace(listing, license=text, licenses=licenses, license_name=name)
    return replace(repo, listing=listing)
