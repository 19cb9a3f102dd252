"""`lock`: pinning the files of the repos that pass, and comparing a list with the lock file."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from modelvet_hub.api.auditing import audit_targets
from modelvet_hub.api.repo_list import Target
from modelvet_hub.api.reviewing import review
from modelvet_hub.gate import Context
from modelvet_hub.model.errors import HubDenied
from modelvet_hub.model.listing import Entry
from modelvet_hub.model.repo_layout import Layout
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.weight_names import onnx_model_of
from modelvet_hub.model.wording import counted, some
from modelvet_hub.policy.policy import selection_under
from modelvet_hub.policy.waiver import matches_path
from modelvet_hub.report.changes import Disagreement, LockUpdate
from modelvet_hub.store.disk import write_atomically
from modelvet_hub.system.typed_path import expanded
from modelvet_hub.trust.lockfile import Lock, LockedRepo, lock_path, read_lock
from modelvet_hub.trust.manifest import SIGNATURE_FILES
from modelvet_hub.trust.openssf import MODEL_SIG

_Key = tuple[str, str]  # a repo's name in lower case, and its revision
_WHOLE_REPO = "*"


def lock_targets(
    context: Context, targets: Sequence[Target], *, prune: bool = False, dry_run: bool = False
) -> LockUpdate:
    """Update the policy's lock file, and say what changed.

    With `prune`, the entries and files that the targets do not ask for are dropped.
    """
    context, path, earlier = _without_lock(context)
    report = audit_targets(context, targets, all_sha256=True, to_the_end=True)
    selections = _selections(context, targets)
    reports: dict[_Key, list[RepoReport]] = defaultdict(list)
    for target, repo in zip(targets, report.repos, strict=True):
        reports[_key(target)].append(repo)

    entries = {} if prune else {entry.key: entry for entry in earlier.repos}
    before = {entry.key: entry for entry in earlier.repos}
    for key, audited in reports.items():
        if entry := _updated(before.get(key), selections[key], audited, prune):
            entries[key] = entry
    lock = Lock(tuple(entries[key] for key in sorted(entries)))
    for key in sorted(before.keys() & entries.keys()):
        old, new = before[key], entries[key]
        dropped = old.manifest.files.keys() - new.manifest.files.keys()
        if dropped and old.commit == new.commit:
            context.observer.warning(f"{old.manifest.repo} no longer pins {some(sorted(dropped))}.")

    # The review comes first, so that an interrupted run leaves no update that nobody has seen.
    changes = review(context, before, entries, reports)
    differs = entries != before
    if differs and not dry_run:
        write_atomically(path, lock.to_text())
    state = "is unchanged, and pins" if not differs else "would pin" if dry_run else "now pins"
    context.observer.notice(f"{path} {state} {counted(len(lock.repos), 'repo')}.")
    return LockUpdate(report.repos, changes, written=differs and not dry_run)


def disagreements(context: Context, targets: Sequence[Target]) -> list[Disagreement]:
    """Compare the targets with the lock file. The Hub is not asked."""
    context, _, lock = _without_lock(context)
    selections, entries = _selections(context, targets), {entry.key: entry for entry in lock.repos}
    names = {_key(target): target.address.name for target in targets}
    found = []
    for key in sorted(selections.keys() | entries.keys()):
        entry = entries.get(key)
        if entry is None:
            reasons = ["It is listed, but not locked."]
        elif key not in selections:
            reasons = ["It is locked, but not listed."]
        else:
            reasons = list(_differences(entry, selections[key]))
        name = entry.manifest.repo if entry else names[key]
        found += [Disagreement(name, key[1], reason) for reason in reasons]
    return found


def _without_lock(context: Context) -> tuple[Context, Path, Lock]:
    """Read the lock file, which must not bind the audit that rewrites it."""
    path = expanded(context.policy.lockfile or lock_path(None))
    context = replace(context, policy=replace(context.policy, lockfile=None), lock=None)
    return context, path, read_lock(path) if path.exists() else Lock()


def _key(target: Target) -> _Key:
    return target.address.name.lower(), target.address.ref


def _selections(context: Context, targets: Sequence[Target]) -> dict[_Key, list[Selection]]:
    selections = defaultdict(list)
    for target in targets:
        selections[_key(target)].append(selection_under(context.policy, target.selection))
    return dict(selections)


def _updated(
    earlier: LockedRepo | None,
    selections: Sequence[Selection],
    reports: Sequence[RepoReport],
    prune: bool,
) -> LockedRepo | None:
    """Work out the entry for one revision of a repo, from each line that names it."""
    passed = [s for s, r in zip(selections, reports, strict=True) if r.outcome is Outcome.ACCEPTED]
    if not passed:
        return earlier
    (entry,) = Lock((earlier,) if earlier else ()).updated(reports).repos
    selected = set(map(_spelled, passed))
    if earlier and earlier.commit == entry.commit:
        if len(passed) == len(selections):
            entry = _without_unwanted(entry, selections, reports, prune)
        if entry == earlier and (len(passed) < len(selections) or not earlier.selected):
            return earlier
        if not prune and entry.manifest.files.keys() >= earlier.manifest.files.keys():
            selected.update(earlier.selected or [_WHOLE_REPO])
    return replace(entry, selected=() if selected == {_WHOLE_REPO} else tuple(sorted(selected)))


def _without_unwanted(
    entry: LockedRepo, selections: Sequence[Selection], reports: Sequence[RepoReport], prune: bool
) -> LockedRepo:
    """Drop the earlier pins that `exclude` or `minimal` now rule out, or a pull would get them."""
    pins = entry.manifest.files
    unwanted, taken = set(pins if prune else ()), set()
    for selection, report in zip(selections, reports, strict=True):
        unwanted |= {
            path for path in pins for glob in selection.exclude if matches_path(path, glob)
        }
        for file in report.files:
            if file.outcome is not Outcome.SKIPPED:
                taken.add(file.path)
            elif selection.minimal:
                unwanted.add(file.path)
    kept = {path: pin for path, pin in pins.items() if path in taken or path not in unwanted}
    return replace(entry, manifest=replace(entry.manifest, files=kept))


def _spelled(selection: Selection) -> str:
    """Write a selection in one way, much as a list's line does."""
    words = [
        *sorted(selection.names),
        *([f":{selection.quant.upper()}"] if selection.quant else []),
    ]
    for option, patterns in (("--include", selection.include), ("--exclude", selection.exclude)):
        words += (word for pattern in sorted(set(patterns)) for word in (option, pattern))
    return shlex.join(words + ["--minimal"] * selection.minimal) or _WHOLE_REPO


def _differences(entry: LockedRepo, selections: Sequence[Selection]) -> Iterator[str]:
    pins, asked_for = entry.manifest.files, set()
    for selection in selections:
        try:
            chosen = set(selection.choose(pins))
        except HubDenied:
            chosen = set()
        spelled = _spelled(selection)
        if not chosen or (entry.selected and spelled not in entry.selected):
            wanted = "the whole repo" if spelled == _WHOLE_REPO else spelled
            yield f"The list asks for {wanted}, which is not what was locked."
        if selection.minimal and spelled not in entry.selected:
            layout = Layout({path: Entry(path, pins[path].size or 0) for path in chosen})
            chosen -= {path for path in layout.not_minimal() if not selection.spells_out(path)}
        asked_for |= chosen
    # A signature and an ONNX model's external data come along unasked. The data may have any name,
    # so beside such a model, it is enough that every selection that was locked is still listed.
    asked_for.update(
        SIGNATURE_FILES, [MODEL_SIG], [p for p in pins if onnx_model_of(p) in asked_for]
    )
    is_as_locked = entry.selected and set(entry.selected) <= set(map(_spelled, selections))
    if is_as_locked and any(path.lower().endswith(".onnx") for path in asked_for & pins.keys()):
        return
    if surplus := sorted(pins.keys() - asked_for):
        yield f"The lock pins {some(surplus)}, which the list does not ask for."
