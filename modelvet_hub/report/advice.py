"""What a user can do about a finding: the rule's advice, and commands that are ready to paste."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from modelvet_hub.formats.table import CODE_FORMATS, WEIGHT_FORMATS
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.reports import FileReport, Outcome, RepoReport
from modelvet_hub.rules import CATALOGUE

STILL_CACHED = "It is in the cache, where other programs can load it, and was not deleted."
QUARANTINE = "`modelvet-hub scan --quarantine` moves it out of their sight."
CONVERT = (
    "To get its tensors as safetensors, with no pickle loaded, add --convert, or convert=True in "
    "Python, or set convert = true in the policy."
)


def next_step(finding: Finding) -> str:
    """Give the finding's own advice, or else its rule's."""
    return finding.advice or CATALOGUE[finding.rule].advice


def in_full(repo: RepoReport, file: FileReport | None, finding: Finding) -> str:
    """Put all the advice for one finding into one paragraph, for outputs that have no layout."""
    parts = [next_step(finding)]
    if finding.blocks and repo.contact:
        parts.insert(0, f"({whom_to_ask(repo)})")
    if file and file.convertible and (finding.blocks or finding.rule == "repo.left-out"):
        parts.append(CONVERT)
    if can_be_allowed(finding):
        if command := allow_command(repo, finding.rule):
            parts.append(f"To accept it anyway, run `{command}`.")
        parts.append(allow_once(repo, [finding.rule]))
    if finding.blocks and file and (command := remove_command(repo, file)):
        parts.append(f"{STILL_CACHED} To remove it, run `{command}`.")
    return " ".join(parts)


def whom_to_ask(repo: RepoReport) -> str:
    """Name the policy's contact. No full stop follows, since it may end in an address."""
    return f"Contact: {repo.contact}" if repo.contact else ""


def can_be_allowed(finding: Finding) -> bool:
    """Tell whether the finding refuses a repo, and a waiver would change that."""
    return finding.blocks and CATALOGUE[finding.rule].waivable and not finding.by_server


def allow_command(repo: RepoReport, rule: str) -> str | None:
    """Write the command that approves this very commit, whatever is pushed in the meantime."""
    if not repo.is_on_the_hub:
        return None
    target = f"{repo.repo}@{repo.commit}" if repo.commit else repo.repo
    return f'modelvet-hub allow {rule} {shlex.quote(target)} --reason "Reviewed."'


def allow_once(repo: RepoReport, rules: Sequence[str]) -> str:
    """Say how to waive rules without changing the policy file."""
    flags = " ".join(f"--allow {rule}" for rule in rules)
    if not repo.is_on_the_hub:
        return f"To accept it anyway, add {flags}."
    return f"For one run, add {flags}. In Python, download with allow={json.dumps(list(rules))}."


def remove_command(repo: RepoReport, file: FileReport) -> str | None:
    """Write the command that takes one file out of the Hub cache, if it is there.

    A snapshot holds only a link. The blob must go too, or the next download would link it again.
    """
    if not file.local_path or repo.commit not in Path(file.local_path).parts:
        return None
    paths = [os.path.abspath(file.local_path)]  # noqa: PTH100 - the link itself, not its target
    if os.path.islink(paths[0]):  # noqa: PTH114 - must not raise
        paths.append(os.path.realpath(paths[0]))
    return f"rm {shlex.join(paths)}"


def leave_out(repo: RepoReport, files: Sequence[FileReport]) -> str | None:
    """Suggest leaving refused pickles out, if the repo has other weights that may be enough."""
    if not files or repo.path or any(file.format not in CODE_FORMATS for file in files):
        return None
    if not any(f.format in WEIGHT_FORMATS and f.outcome is Outcome.ACCEPTED for f in repo.files):
        return None
    how = f"--exclude {shlex.quote(files[0].path)}" if len(files) == 1 else "--exclude"
    them = "it" if len(files) == 1 else "them"
    return f"If your loader does not need {them}, use {how}, or ignore_patterns in Python."
