"""`modelvet-hub allow`: choosing the policy file that a waiver belongs in, and writing it there."""

from __future__ import annotations

import os
from pathlib import Path

from modelvet_hub.api import policy_edits
from modelvet_hub.model.address import parse_address
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.observer import Observer
from modelvet_hub.policy import fields
from modelvet_hub.policy.loading import (
    FILE_NAME,
    find_policy,
    project_folders,
    user_policy_path,
)
from modelvet_hub.system.ownership import came_with_a_model


def allow(rule: str, repo: str | None, reason: str | None, user: bool, observer: Observer) -> str:
    """Waive `rule` for a repo or everywhere. Return a sentence that says what was done."""
    rule = fields.waivable_rule(rule.strip().lower())
    reason = (reason or "").strip()
    scope = None if repo is None else _repo_pattern(repo)
    if scope is not None and not reason:
        raise UsageError('A waiver for a repo needs a reason. Add --reason "why it is acceptable".')
    in_force = find_policy(None, observer).path
    path = user_policy_path() if user else _project_policy(in_force)
    if scope is None:
        changed = policy_edits.allow_everywhere(path, rule, reason)
    else:
        changed = policy_edits.waive_at_any_revision(path, rule, scope, reason=reason)
    if in_force not in (None, path):
        used, unused = (in_force, path) if user else (path, in_force)
        observer.warning(f"In this folder {used} is the policy, so {unused} does not apply.")
    where = "everywhere" if scope is None else f"for {scope}, at every revision"
    return f"{path} {'now' if changed else 'already'} allows {rule} {where}."


def _repo_pattern(typed: str) -> str:
    """Return what a waiver's `repo` must be to match a pattern, an address or a scanned path."""
    typed = typed.strip()
    if "*" in typed:
        return typed
    if typed and os.path.lexists(typed):  # as an address, models/a would be the repo "a"
        return str(Path(typed))
    return parse_address(typed, os.environ.get("HF_ENDPOINT", "").rstrip("/")).name


def _project_policy(in_force: Path | None) -> Path:
    """Return the project's policy file. A new one goes at the root of the git checkout."""
    if in_force not in (None, user_policy_path()):
        return in_force
    *_, top = project_folders()
    path = (top if (top / ".git").exists() else Path.cwd()) / FILE_NAME
    if came_with_a_model(path):
        raise UsageError(
            f"{path} belongs to a downloaded repo, and would be ignored. "
            "Run this in your own project, or add --user."
        )
    return path
