"""Steps 1 and 2: one commit, its files, and which of them are wanted."""

from __future__ import annotations

from dataclasses import replace

from modelvet_hub.errors import CouldNotCheck, Denial, HubDenied, Unreachable
from modelvet_hub.hub.client import MAX_TRIES
from modelvet_hub.hub.repo import list_files, resolve_revision
from modelvet_hub.listing import Listing, is_hex_id, path_fault
from modelvet_hub.pipeline.job import Item, Job
from modelvet_hub.policy.policy import publisher_findings, uses_signatures
from modelvet_hub.result import FileReport, Finding
from modelvet_hub.trust.manifest import MANIFEST_NAME, SIGNATURE_NAME, missing_files
from modelvet_hub.wording import quoted

_MAX_UNSAFE_SHOWN = 10


def resolve(job: Job) -> None:
    if job.place:
        job.listing = job.place.listing()
    else:
        assert job.address
        job.report.revision = job.address.ref
        if job.lock:
            job.locked = job.lock.find(job.address)
            if not job.locked:
                message = f"The lock file has no entry for {job.address.name}@{job.address.ref}."
                job.add_to_repo([Finding("lock.not-locked", message)])
                return
            job.report.revision = job.address.revision or job.locked.revision
        job.listing = _listing(job, job.locked.commit if job.locked else job.address.ref)
    job.report.commit = job.listing.commit
    if job.address:
        job.add_to_repo(
            publisher_findings(job.policy, job.address.repo, job.listing.canonical_repo)
        )
    job.add_to_repo(
        Finding("repo.unsafe-path", f"The listed path {quoted(path)} {fault}.")
        for path, fault in list(job.listing.unsafe_paths.items())[:_MAX_UNSAFE_SHOWN]
    )
    if job.locked and not job.store:
        _warn_if_moved(job)


def select(job: Job) -> None:
    paths = _wanted(job, job.listing)
    if not paths and (job.selection.include or job.selection.exclude):
        if not job.may_select_nothing:
            raise HubDenied("No file in the repo matches the patterns.", Denial.NO_FILE)
        job.observer.notice(f"No file in {job.report.repo} matches the patterns.")
    if job.signed and job.store:  # so that the signature can be checked again offline
        paths = sorted({*paths, MANIFEST_NAME, SIGNATURE_NAME})
    if lost := [path for path in paths if path not in job.listing.entries]:
        job.add_to_repo([missing_files("lock" if job.locked else "signature", lost)])
        return
    for path in paths:
        entry = job.listing.entries[path]
        job.items[path] = Item(entry, FileReport(path, entry.size))
    job.report.files = [item.report for item in job.items.values()]


def _wanted(job: Job, listing: Listing) -> list[str]:
    if not job.locked:
        # A signed file that is gone is a refusal. Reported as absent, a loader would carry on.
        promised = job.signed.files if job.signed and not listing.on_disk else None
        return job.selection.choose(listing.paths.union(promised) if promised else listing.paths)
    locked = job.locked.manifest.files
    asked = job.selection.choose(listing.paths.union(locked))
    # A file outside the lock stays selected, and so is refused, only if it was really asked for.
    inside = [path for path in asked if path in locked]
    if job.selection.quant or not inside:
        return asked
    return [path for path in asked if path in locked or job.selection.spells_out(path)]


def _listing(job: Job, revision: str) -> Listing:
    assert job.client
    if job.client.settings.offline:
        if job.force:
            raise Unreachable("A download cannot be forced in offline mode.")
        if stored := _stored_listing(job, revision):
            return stored
        raise Unreachable("Offline mode is on, and the files are not on this disk.")
    stored = None if job.force else _stand_in(job, revision)
    if stored and _needs_no_hub(job, revision, stored):
        return stored
    try:
        with job.client.slots:
            return _hub_listing(job, revision, tries=1 if stored else MAX_TRIES)
    except (Unreachable, HubDenied) as error:
        denial = getattr(error, "denial", None)
        # A local folder does not record which repo it holds, so a typo must not pass for it.
        in_cache = job.store and stored and job.store.folder(stored.commit).name == stored.commit
        if not stored or denial is Denial.NO_REVISION or (denial and not in_cache):
            raise
        job.observer.notice(f"{error} Checking the copy on this disk instead.")
        return stored


def _hub_listing(job: Job, revision: str, tries: int) -> Listing:
    assert job.client and job.address
    known = None if job.force else job.saved
    if is_hex_id(revision) and known and (saved := known.get(revision)):
        return saved.listing
    resolved = resolve_revision(job.client, job.address, revision, tries)
    if known and (saved := known.get(str(resolved.commit))):
        return replace(resolved, entries=saved.listing.entries)
    return list_files(job.client, job.address, resolved, _named(job))


def _named(job: Job) -> list[str]:
    """The files that are enough to know about, if the selection is only a list of names."""
    names = job.selection.names
    if not job.selection.names_only or any(map(path_fault, names)):
        return []
    return [*names, MANIFEST_NAME, SIGNATURE_NAME]


def _stored_listing(job: Job, revision: str) -> Listing | None:
    """What is on disk, if the selection can be met from it."""
    if not job.store:
        return None
    attempts = [_named(job)] if _named(job) else []
    if job.selection.folders or not attempts:
        attempts.append([])
    for names in attempts:
        listing = job.store.listing(revision, names)
        if listing is None or (is_hex_id(revision) and listing.commit not in (None, revision)):
            continue
        try:
            wanted = _wanted(job, listing)
        except HubDenied:
            continue
        if (wanted or job.may_select_nothing) and listing.paths.issuperset(wanted):
            return listing
    return None


def _stand_in(job: Job, revision: str) -> Listing | None:
    """The copy on disk that may replace a failing Hub: a known commit, not known to be partial."""
    try:
        listing = _stored_listing(job, revision)
    except CouldNotCheck:
        return None
    if not job.store or not listing or not listing.commit:
        return None
    if job.locked or (job.selection.names_only and listing.paths >= set(job.selection.names)):
        return listing
    saved = job.saved and job.saved.get(listing.commit)
    whole = listing.paths.union(saved.listing.paths - saved.skipped if saved else ())
    return listing if listing.paths.issuperset(job.selection.choose(whole)) else None


def _needs_no_hub(job: Job, revision: str, stored: Listing) -> bool:
    """Named files at a pinned commit, all here and intact, as with huggingface_hub."""
    assert job.store and stored.commit
    if not is_hex_id(revision) or not job.selection.names_only or uses_signatures(job.policy):
        return False
    entries = [stored.entries.get(name) for name in job.selection.names]
    return all(e and e.etag and job.store.find(stored.commit, e) for e in entries)


def _warn_if_moved(job: Job) -> None:
    assert job.client and job.address and job.locked
    branch, commit = job.locked.revision, job.locked.commit
    if is_hex_id(branch):
        return
    try:
        with job.client.slots:
            now = f"is now at {resolve_revision(job.client, job.address, branch).commit}"
    except HubDenied as error:
        if error.denial is not Denial.NO_REVISION:
            raise
        now = "no longer exists"
    if not now.endswith(commit):
        message = f"{quoted(branch)} was locked at {commit} and {now}."
        job.add_to_repo([Finding("lock.branch-moved", message)])
