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
from modelvet_hub.store.quarantine import Item, Quarantine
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
    restored = 0
    failures: list[Exception] = []
    for root in [path.resolve() for path in paths] if paths else [cache_root()]:
        homes = [root, *root.parents]
        if root.is_dir():
            homes += (found.home for found in contents_of(root).quarantines)
        for quarantine in map(Quarantine, dict.fromkeys(homes)):
            for item in _items_for(root, quarantine, failures):
                try:
                    quarantine.restore(item)
                    restored += not quarantine.is_blob_or_ref(item)
                except (OSError, CouldNotCheck) as error:
                    failures.append(error)
    for failure in failures:
        observer.warning(describe(failure))
    done = f"Restored {counted(restored, 'file')}"
    if failures:
        raise CouldNotCheck(f"{done}, and {len(failures):,} could not be restored.")
    return f"{done}." if restored else "Nothing is in quarantine here."


def _items_for(root: Path, quarantine: Quarantine, failures: list[Exception]) -> list[Item]:
    """List the items that came from under `root`, each link after what it may point at."""
    items = []
    for record in quarantine.records():
        try:
            items.append(quarantine.item(record))
        except CouldNotCheck as error:
            failures.append(error)
    is_all = quarantine.home.is_relative_to(root)
    if asked := {item for item in items if is_all or item.original.is_relative_to(root)}:
        asked.update(filter(quarantine.is_blob_or_ref, items))
    return sorted(asked, key=lambda item: (bool(item.link), not quarantine.is_blob_or_ref(item)))
