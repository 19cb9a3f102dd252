"""`export`: pulling a set of repos into the cache, and writing it as one tar."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from modelvet_hub.api.pulling import Pulled, pull
from modelvet_hub.api.repo_list import Target
from modelvet_hub.formats.roles import Roles
from modelvet_hub.formats.table import gives_roles
from modelvet_hub.gate import Context
from modelvet_hub.model.errors import CouldNotCheck, WrongBytes
from modelvet_hub.model.listing import CARD, Listing
from modelvet_hub.model.reports import Outcome
from modelvet_hub.model.wording import quoted
from modelvet_hub.origins.origin import OpenFile
from modelvet_hub.report.public import Report
from modelvet_hub.store.archive import ArchivedRepo, tar_chunks
from modelvet_hub.trust.lockfile import Lock, LockedRepo
from modelvet_hub.trust.manifest import SIGNATURE_FILES
from modelvet_hub.trust.openssf import MODEL_SIG

# The importer's policy may ask for these, whatever the exporter's does.
_FOR_ANY_POLICY = (CARD, *SIGNATURE_FILES, MODEL_SIG)


@dataclass(frozen=True)
class Export:
    """The verdicts on a set, and what its tar holds. That is nothing unless every repo passed."""

    report: Report
    repos: Sequence[ArchivedRepo]
    blobs: dict[str, OpenFile]  # by sha256

    def chunks(self) -> Iterator[bytes]:
        """Yield the tar. Raises CouldNotCheck if a file is no longer the one that was checked."""
        blobs = self.blobs.items()
        return tar_chunks(self.repos, ((s, f.entry.size, _confirmed(f, s)) for s, f in blobs))


def prepare_export(context: Context, targets: Sequence[Target]) -> Export:
    """Pull each target, which fetches only what the cache lacks, and gather the set's files."""
    pulls = [pull(context, target.address, target.selection) for target in targets]
    named = zip(targets, pulls, strict=True)
    report = Report([replace(p.report, selection=t.part, origin=t.origin) for t, p in named])
    if report.outcome is not Outcome.ACCEPTED:
        return Export(report, (), {})
    by_entry: dict[tuple[str, str | None], list[Pulled]] = defaultdict(list)
    for pulled in pulls:
        by_entry[pulled.report.repo.lower(), pulled.report.revision].append(pulled)
    blobs: dict[str, OpenFile] = {}
    lock = Lock().updated([pulled.report for pulled in pulls])
    repos = [_gather(context, entry, by_entry[entry.key], blobs) for entry in lock.repos]
    return Export(report, repos, blobs)


def _gather(
    context: Context, locked: LockedRepo, pulls: Sequence[Pulled], blobs: dict[str, OpenFile]
) -> ArchivedRepo:
    """Describe one entry of the lock, and add its files to `blobs`."""
    if any(pulled.report.commit != locked.commit for pulled in pulls):
        raise CouldNotCheck(f"{locked.manifest.repo} changed during the export. Run it again.")
    store, pins = pulls[0].store, locked.manifest.files
    listing = _whole_listing(pulls, locked.commit)
    siblings = {path for pulled in pulls for path in pulled.verdict.evidence.siblings}
    # An archive holds the Hub's own bytes, or the importer could not check them. So this origin
    # knows of no conversion, and a converted file's source goes from the Hub straight into the tar.
    plain = context.with_policy(replace(context.policy, convert=False))
    hub = plain.hub(locked.address, plain.store(locked.address))
    converted = {file.path for pulled in pulls for file in pulled.report.files if file.converted}
    for pulled in pulls:
        for entry in (examined.file.entry for examined in pulled.verdict.deliverable()):
            if not (listed := listing.entries.get(entry.path)) or not listed.etag:
                listing.entries[entry.path] = entry
            if entry.path not in converted:
                copy = store.folder(locked.commit) / entry.path
                blobs.setdefault(pins[entry.path].sha256, OpenFile(entry, copy))
            elif hub.offline and not hub.has_copy(listing, entry):
                raise CouldNotCheck(
                    f"The cache holds only the conversion of {quoted(entry.path)}, and an archive "
                    "needs the file itself. Export it with the Hub at hand."
                )
            else:
                blobs.setdefault(pins[entry.path].sha256, hub.open(listing, entry))

    # The importer's gate reads these too, though the selection left them out.
    roles = Roles(listing.references)
    needed = siblings | {p for p in listing.entries if gives_roles(p, roles.of(p))}
    extras = {}
    for path in sorted(needed.union(_FOR_ANY_POLICY) & listing.entries.keys() - pins.keys()):
        try:
            if hub.offline and not hub.has_copy(listing, listing.entries[path]):
                raise CouldNotCheck("It is not in the cache, and offline mode is on.")
            file = hub.open(listing, listing.entries[path])
            extras[path] = file.sha256 or file.hash()
        except (CouldNotCheck, WrongBytes) as error:
            subject = f"{quoted(path)} of {locked.manifest.repo}"
            if path in needed:
                raise CouldNotCheck(f"An import needs {subject} for its checks. {error}") from None
            context.observer.warning(f"The archive will lack {subject}. {error}")
            del listing.entries[path]
        else:
            listing.entries[path] = file.entry
            blobs.setdefault(extras[path], file)
    return ArchivedRepo(locked, listing, extras)


def _whole_listing(pulls: Sequence[Pulled], commit: str) -> Listing:
    """Return a copy of the fullest listing there is. A pull that was offline saw only the disk."""
    seen = pulls[0].verdict.evidence.listing
    saved = pulls[0].store.saved.get(commit)
    listing = saved.listing.with_metadata(seen.metadata()) if saved else seen
    return replace(listing, entries=dict(listing.entries))


def _confirmed(file: OpenFile, sha256: str) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in file.stream(0, file.entry.size):
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != sha256:
        raise CouldNotCheck(
            f"{quoted(file.entry.path)} is no longer the file that was checked, so the archive is "
            "not complete. Fetch it again with `modelvet-hub pull --force-download`."
        )
