"""`lock`: auditing repos, and pinning the files of those that pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from modelvet_hub.api.auditing import audit_targets
from modelvet_hub.api.repo_list import Target
from modelvet_hub.gate import Context
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import counted, some
from modelvet_hub.policy.policy import selection_under
from modelvet_hub.policy.waiver import matches_path
from modelvet_hub.report.public import Report
from modelvet_hub.store.disk import write_atomically
from modelvet_hub.system.typed_path import expanded
from modelvet_hub.trust.lockfile import Lock, LockedRepo, lock_path, read_lock


def lock_targets(context: Context, targets: Sequence[Target]) -> Report:
    """Update the policy's lock file. That file does not bind the audit that rewrites it."""
    path = expanded(context.policy.lockfile or lock_path(None))
    policy, observer = replace(context.policy, lockfile=None), context.observer
    earlier = read_lock(path) if path.exists() else Lock()
    report = audit_targets(replace(context, policy=policy, lock=None), targets, all_sha256=True)
    selections = [selection_under(policy, target.selection) for target in targets]
    audited = list(zip(selections, report.repos, strict=True))
    updated = earlier.updated(report.repos)
    lock = Lock(tuple(_without_unwanted(entry, audited, observer) for entry in updated.repos))
    if lock != earlier:
        write_atomically(path, lock.to_text())
    state = "now pins" if lock != earlier else "is unchanged, and pins"
    observer.notice(f"{path} {state} {counted(len(lock.repos), 'repo')}.")
    return report


def _without_unwanted(
    entry: LockedRepo, audited: Sequence[tuple[Selection, RepoReport]], observer: Observer
) -> LockedRepo:
    """Drop the earlier pins that `exclude` or `minimal` now rule out, or a pull would get them."""
    mine = [pair for pair in audited if (pair[1].repo.lower(), pair[1].revision) == entry.key]
    if any(report.outcome is not Outcome.ACCEPTED for _, report in mine):
        return entry
    pins, unwanted, taken = entry.manifest.files, set(), set()
    for selection, report in mine:
        unwanted |= {
            path for path in pins for glob in selection.exclude if matches_path(path, glob)
        }
        for file in report.files:
            if file.outcome is not Outcome.SKIPPED:
                taken.add(file.path)
            elif selection.minimal:
                unwanted.add(file.path)
    if not (dropped := (unwanted - taken) & pins.keys()):
        return entry
    observer.warning(f"{entry.manifest.repo} no longer pins {some(sorted(dropped))}.")
    kept = {path: pin for path, pin in pins.items() if path not in dropped}
    return replace(entry, manifest=replace(entry.manifest, files=kept))
