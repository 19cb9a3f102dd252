"""What `lock` says has changed, as text, as Markdown for a pull request, or as JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum

from modelvet_hub.model.reports import Outcome, RepoReport, worst
from modelvet_hub.model.wording import counted, human_size, json_text, visible
from modelvet_hub.report import json_report, markdown

JSON_VERSION = 1
MAX_MARKDOWN_CHARACTERS = 60_000  # GitHub refuses a pull request whose text is over 65,536
_MAX_ITEMS = 40  # of one kind and one repo, in Markdown
_MAX_VALUE_LENGTH = 200
_SEE_ALL = "`modelvet-hub lock --dry-run` shows everything, when run on the earlier lock file."


class Kind(StrEnum):
    ADDED = "added"
    UPDATED = "updated"
    REMOVED = "removed"
    KEPT_OUT = "not updated"  # the new commit did not pass


@dataclass(frozen=True)
class Difference:
    """A value before and after. None means that there is none."""

    old: str | int | None
    new: str | int | None


@dataclass(frozen=True)
class FileChange:
    path: str
    old_size: int | None
    new_size: int | None


@dataclass(frozen=True)
class Remark:
    """A finding, as far as it stays the same from one commit to the next."""

    rule: str
    path: str | None
    message: str
    severity: str = field(compare=False)


@dataclass(frozen=True)
class TemplateDiff:
    places: list[str]  # each file, with its key, that has this change
    lines: list[str]


@dataclass
class Change:
    """All that changed in one entry of the lock file."""

    repo: str
    revision: str
    kind: Kind
    old_commit: str | None
    new_commit: str | None
    license: Difference | None = None
    architecture: Difference | None = None
    parameters: dict[str, Difference] = field(default_factory=dict)  # by set of weights
    settings: dict[str, Difference] = field(default_factory=dict)  # by config file and key
    remote_code: list[FileChange] = field(default_factory=list)
    new_findings: list[Remark] = field(default_factory=list)
    gone_findings: list[Remark] = field(default_factory=list)
    files: list[FileChange] = field(default_factory=list)
    templates: list[TemplateDiff] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # what could not be compared, and why


@dataclass(frozen=True)
class LockUpdate:
    """The result of `lock`."""

    repos: list[RepoReport]
    changes: list[Change]
    written: bool

    @property
    def outcome(self) -> Outcome:
        return worst(repo.outcome for repo in self.repos)


@dataclass(frozen=True)
class Disagreement:
    """One way in which a list and a lock file differ."""

    repo: str
    revision: str
    reason: str


def as_text(update: LockUpdate) -> str:
    lines = []
    for change in update.changes:
        lines += ["", f"{_title(change)}: {change.kind}"]
        for label, items in _sections(change):
            lines += (f"  {label}: {item}" for item in items)
        for diff in change.templates:
            lines.append(f"  Chat template: {', '.join(diff.places)}")
            lines += (f"    {line}" for line in diff.lines)
    return "".join(f"{visible(line)}\n" for line in lines)


def as_json(update: LockUpdate) -> str:
    return json_text(
        {
            "version": JSON_VERSION,
            "outcome": update.outcome,
            "written": update.written,
            "changes": list(map(asdict, update.changes)),
            "report": json_report.document(update.repos),
        }
    )


def as_markdown(update: LockUpdate) -> str:
    """Each repo gets an equal share of the room, so that no publisher can crowd out another."""
    parts = [list(_markdown_lines(change)) for change in update.changes]
    if failed := [repo for repo in update.repos if repo.outcome is not Outcome.ACCEPTED]:
        parts.append(["", *markdown.render(failed).splitlines()])
    text = f"## Model updates\n\n{counted(len(update.changes), 'change')} to review.\n"
    is_too_long = sum(len(line) + 1 for part in parts for line in part) > MAX_MARKDOWN_CHARACTERS
    for part in parts:
        room = MAX_MARKDOWN_CHARACTERS // len(parts) - len(_SEE_ALL) - 40
        for line in part:
            if is_too_long and (room := room - len(line) - 1) < 0:
                text += f"\n**The rest is left out.** {_SEE_ALL}\n"
                break
            text += f"{line}\n"
    return text


def check_as(form: str, found: Sequence[Disagreement]) -> str:
    """Render the result of `lock --check`."""
    if form == "json":
        listed = list(map(asdict, found))
        return json_text({"version": JSON_VERSION, "agree": not found, "disagreements": listed})
    if not found:
        return "The list and the lock file agree.\n"
    inert = markdown.as_text if form == "markdown" else visible
    lines = "".join(f"- {inert(f'{_title(each)}: {each.reason}')}\n" for each in found)
    advice = "Run `modelvet-hub lock` with this list and `--prune` to make them agree."
    return f"The list and the lock file disagree.\n\n{lines}\n{advice}\n"


def _title(entry: Change | Disagreement) -> str:
    return entry.repo if entry.revision == "main" else f"{entry.repo}@{entry.revision}"


def _markdown_lines(change: Change) -> Iterator[str]:
    yield f"\n### {markdown.as_text(_title(change))}: {change.kind}\n"
    files: list[str] = []
    for label, items in _sections(change):
        lines = [f"- **{label}:** {markdown.as_text(item)}" for item in items[:_MAX_ITEMS]]
        if len(items) > _MAX_ITEMS:
            lines.append(f"- **{label}:** and {len(items) - _MAX_ITEMS:,} more. {_SEE_ALL}")
        if label.startswith("File"):
            files += lines
        else:
            yield from lines
    for diff in change.templates:
        code = "\n".join(map(visible, diff.lines))
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
        yield f"- **Chat template:** {markdown.as_text(', '.join(diff.places))}"
        yield f"\n{fence}diff\n{code}\n{fence}\n"  # in one piece, so that no cut leaves it open
    yield from files


def _sections(change: Change) -> Iterator[tuple[str, list[str]]]:
    """Give the lines of a change under their labels, the weightiest first."""
    commits = dict.fromkeys(c[:12] for c in (change.old_commit, change.new_commit) if c)
    yield "Commit", [" -> ".join(commits)]
    yield "Not compared", change.unread

    def shown(difference: Difference) -> str:
        values = [difference.new] if change.kind is Kind.ADDED else [difference.old, difference.new]
        return " -> ".join(map(_value, values))

    yield "Licence", [shown(change.license)] if change.license else []
    yield "Remote code", [f"{each.path} is {_fate(each)}" for each in change.remote_code]
    yield "New finding", list(map(_remark, change.new_findings))
    yield "Finding gone", list(map(_remark, change.gone_findings))
    yield "Architecture", [shown(change.architecture)] if change.architecture else []
    yield "Parameters", [f"{shown(d)} in {name}" for name, d in change.parameters.items()]
    yield "Setting", [f"{name}: {shown(d)}" for name, d in change.settings.items()]
    if change.kind is Kind.ADDED:
        size = human_size(sum(file.new_size or 0 for file in change.files))
        yield "Files", [f"{len(change.files):,}, of {size} in all"]
        return
    for fate in ("new", "removed", "resized", "changed"):
        label = f"File {'added' if fate == 'new' else fate}"
        yield label, [_file(file) for file in change.files if _fate(file) == fate]


def _value(value: str | int | None) -> str:
    text = f"{value:,}" if isinstance(value, int) else value or "none"
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."


def _fate(file: FileChange) -> str:
    if file.old_size is None or file.new_size is None:
        return "new" if file.old_size is None else "removed"
    return "changed" if file.old_size == file.new_size else "resized"


def _file(file: FileChange) -> str:
    sizes = dict.fromkeys(size for size in (file.old_size, file.new_size) if size is not None)
    shown = list(map(human_size, sizes))
    if len(set(shown)) < len(shown):
        shown = [f"{size:,} B" for size in sizes]
    return f"{file.path} ({' -> '.join(shown)})"


def _remark(remark: Remark) -> str:
    place = f" in {remark.path}" if remark.path else ""
    return f"{remark.rule} ({remark.severity}){place}. {remark.message}"
