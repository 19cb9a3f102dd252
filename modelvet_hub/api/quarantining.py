"""`scan --quarantine` and `scan --restore`: which files are moved, and what the user is told."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from modelvet_hub.model.errors import CouldNotCheck, describe
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.wording import counted
from modelvet_hub.store.cache import cache_root
from modelvet_hub.store.on_disk import Place, contents_of
from modelvet_hub.store.quarantine import Quarantine
from modelvet_hub.system.ownership import was_downloaded

# These say that a file is absent, which is nothing against the files that are there.
_ABSENCE_RULES = ("lock.missing-file",)


def quarantine_refused(place: Place, report: RepoReport, observer: Observer) -> None:
    """Move the files that a scan refused. One that could not be checked stays where it is.

    If the repo is refused as a whole, all that was downloaded goes, and the user's own files stay.
    """
    if report.outcome is not Outcome.REJECTED:
        return
    entries = place.listing().entries
    on_disk = {path: e.local.parent.resolve() / e.name for path, e in entries.items() if e.local}
    refused = {file.path for file in report.files if file.outcome is Outcome.REJECTED}
    is_folder = place.path.is_dir()
    if any(finding.blocks and finding.rule not in _ABSENCE_RULES for finding in report.findings):
        own = on_disk if is_folder else [place.path.name]
        refused.update(path for path in own if was_downloaded(on_disk[path]))
        if not refused:
            observer.warning(f"{report.label} is no download, so its files were left in place.")
    moved = sorted(refused.intersection(on_disk))
    scanned = (place.path if is_folder else place.path.parent).resolve()
    homes: dict[Path, list[Path]] = defaultdict(list)
    for path in moved:
        home = Quarantine.for_file(on_disk[path], scanned).home
        homes[home] += [on_disk[path], *place.blob_copies.get(path, ())]
    rules = ", ".join(dict.fromkeys(f.rule for _, f in report.all_findings() if f.blocks))
    for home, files in homes.items():
        try:
            Quarantine(home).take(files, rules)
        except OSError as error:
            report.error = f"Not all of it could be quarantined. {describe(error)}."
    gone = {path for path in moved if not os.path.lexists(on_disk[path])}
    for file in report.files:
        if file.path in gone:
            file.local_path = None
    report.quarantined = sorted(gone)


def restore(paths: Sequence[Path] | None, observer: Observer) -> str:
    """Put back what was quarantined under each path, or in the cache. Say what was done."""
    restored = failed = 0
    for root in [path.resolve() for path in paths] if paths else [cache_root()]:
        quarantines = [Quarantine(folder) for folder in (root, *root.parents)]
        if root.is_dir():
            quarantines += contents_of(root).quarantines
        for quarantine in {found.home: found for found in quarantines}.values():
            items = quarantine.items()
            asked = [
                i
                for i in items
                if i.original.is_relative_to(root) or root in quarantine.home.parents
            ]
            if (
                quarantine.is_cache and asked
            ):  # blobs and refs lie beside the snapshot that is named
                snapshots = quarantine.home / "snapshots"
                wanted = set(asked)
                asked = [i for i in items if i in wanted or snapshots not in i.original.parents]
            for item in asked:
                try:
                    quarantine.restore(item)
                    restored += not quarantine.is_cache or "snapshots" in item.original.parts
                except (OSError, CouldNotCheck) as error:
                    observer.warning(describe(error))
                    failed += 1
    if failed:
        raise CouldNotCheck(f"{counted(failed, 'file')} could not be restored.")
    return (
        f"Restored {counted(restored, 'file')}." if restored else "Nothing is in quarantine here."
    )
