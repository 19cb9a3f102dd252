"""Writing approvals and bans into a policy file, for `allow`, `deny` and the console.

Each function holds a lock while it reads and replaces the file, so edits that are made at the same
time are all kept. It returns False if the file said so already, and raises `UsageError` for input
that would make the policy invalid. `policy.waivers_of` and `policy.denials_of` list the entries.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from modelvet_hub.model.errors import UsageError
from modelvet_hub.policy import editing, fields
from modelvet_hub.policy.denial import Denial
from modelvet_hub.policy.loading import MAX_POLICY_BYTES, read_text
from modelvet_hub.policy.policy import denials_of, waivers_of
from modelvet_hub.policy.waiver import Waiver
from modelvet_hub.store.disk import replacing


def approve(
    path: Path,
    rule: str,
    repo: str | None,
    *,
    reason: str,
    commit: str | None,
    sha256s: Iterable[str] = (),
    contents: str | None = None,
    expires: date | str | None = None,
) -> bool:
    """Waive a rule for the files with these digests or, given none, for the commit as a whole.

    With `contents` from the repo's report, the approval of a commit outlasts a new model card.
    """
    digests = sorted(set(sha256s))
    if not (digests or commit):
        raise UsageError("An approval needs the digests or the commit that were reviewed.")
    reviewed = {
        "commit": commit,
        "sha256": digests[0] if len(digests) == 1 else digests,
        "contents": None if digests else contents,
    }
    return _add_waiver(path, rule, repo, reason, expires, reviewed)


def waive_at_any_revision(
    path: Path, rule: str, repo: str, *, reason: str, expires: date | str | None = None
) -> bool:
    """Waive a rule for a repo or a pattern, whatever the publisher pushes."""
    return _add_waiver(path, rule, repo, reason, expires, {})


def allow_everywhere(path: Path, rule: str, reason: str | None = None) -> bool:
    """Add a rule to the policy's `allow`. A reason becomes a comment."""
    return _edit(path, lambda text: editing.with_rule_allowed(text, path, rule, reason))


def ban(
    path: Path,
    *,
    reason: str,
    repo: str | None = None,
    revision: str | None = None,
    sha256: str | None = None,
    hub_id: str | None = None,
) -> bool:
    """Ban a repo, one revision of it, or a digest. With `hub_id`, the ban follows a rename."""
    given = {"repo": repo, "revision": revision, "sha256": sha256, "hub-id": hub_id}
    entry = {key: value for key, value in {**given, "reason": reason.strip()}.items() if value}
    new = Denial.parse(entry)

    def change(text: str) -> str:
        for known in denials_of(editing.policy_in(text, path)):
            if known.subject.lower() == new.subject.lower() and new.hub_id in (None, known.hub_id):
                return text
        return editing.with_entry(text, path, "denials", entry)

    return _edit(path, change)


def revoke(path: Path, entry_id: str) -> bool:
    """Remove the waiver or the ban that has this `id`, or a rule of this name from `allow`."""

    def change(text: str) -> str:
        policy = editing.policy_in(text, path)
        for key, ids in (
            ("waivers", [waiver.id for waiver in waivers_of(policy)]),
            ("denials", [denial.id for denial in denials_of(policy)]),
            ("allow", list(policy.allow)),
        ):
            if entry_id in ids:  # an entry may stand twice
                return change(editing.without_entry(text, path, key, ids.index(entry_id)))
        return text

    return _edit(path, change)


def _add_waiver(
    path: Path,
    rule: str,
    repo: str | None,
    reason: str,
    expires: date | str | None,
    reviewed: dict[str, Any],
) -> bool:
    day = fields.day(expires or None, "Write the date of expiry as YYYY-MM-DD.")
    given = {"rule": rule, "repo": repo, "reason": reason.strip(), "expires": day, **reviewed}
    entry = {key: value for key, value in given.items() if value}
    new = Waiver.parse(entry)
    if new.has_expired():
        raise UsageError(f"{day} is in the past, so the waiver would never hold.")

    def change(text: str) -> str:
        for index, known in enumerate(waivers_of(editing.policy_in(text, path))):
            if _scope(known) == _scope(new):
                if known.expires == new.expires:
                    return text
                # Kept beside the new one, the longer of the two would win.
                return change(editing.without_entry(text, path, "waivers", index))
        return editing.with_entry(text, path, "waivers", entry)

    return _edit(path, change)


def _scope(waiver: Waiver) -> Waiver:
    """Reduce a waiver to what it covers."""
    commit = None if waiver.sha256s else waiver.commit
    repo = (waiver.repo or "").strip().lower()
    return replace(waiver, reason="", expires=None, repo=repo, commit=commit)


def _edit(path: Path, change: Callable[[str], str]) -> bool:
    target = path.resolve()  # a link that leads to the file stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    with _locked(target):
        before = read_text(target) if target.exists() else editing.NEW_POLICY
        if (after := change(before)) != before:
            _save(target, after.encode())
        return after != before


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Wait for other edits. The folder is what is locked, so no stray file gets into a checkout."""
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(path.with_name(f".{path.name}.lock")):  # there, it removes its file
            yield
    else:
        import fcntl

        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


def _save(path: Path, data: bytes) -> None:
    """Replace the file in one step, flushed, and keep its permissions."""
    if len(data) > MAX_POLICY_BYTES:
        raise UsageError(f"{path} would grow past its limit of {MAX_POLICY_BYTES >> 20} MiB.")
    with replacing(path) as temporary:
        temporary.write_bytes(data)
        if path.exists():
            shutil.copymode(path, temporary)
