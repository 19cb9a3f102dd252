"""The report for people: the pages shown after a pull, a refusal, an audit and a scan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from modelvet_hub.model.findings import Severity
from modelvet_hub.model.reports import FileReport, Outcome, RepoReport
from modelvet_hub.model.wording import counted, human_size, some
from modelvet_hub.report import advice, export, sentences
from modelvet_hub.report.blocks import (
    COLOURS,
    Card,
    Command,
    Indented,
    hex_rows,
    labelled,
    plain,
    table,
)
from modelvet_hub.report.grouping import AlikeFindings, grouped
from modelvet_hub.rules import CATALOGUE

MAX_CARDS = 5
MAX_CARD_VARIANTS = 3
MAX_REMOVALS = 5
MAX_REMARKS = 20
MAX_FILE_ROWS = 30
MAX_ALIKE_ROWS = 5
_VERDICTS = {
    Outcome.ACCEPTED: "Accepted",
    Outcome.REJECTED: "Refused",
    Outcome.ERROR: "Could not check",
}


def render(repos: Sequence[RepoReport]) -> str:
    return export.as_plain(overview(repos), width=100)


def pulled(repo: RepoReport, dry_run: bool = False) -> RenderableType:
    """Show one repo after a pull or a dry run."""
    if repo.outcome is not Outcome.ACCEPTED:
        return refusals([repo])
    kept = [file for file in repo.files if file.outcome is not Outcome.SKIPPED]
    if dry_run:
        new = [file.size for file in kept if not file.local_path]
    else:
        new = [file.downloaded for file in kept if file.downloaded is not None]
    size = human_size(sum(new))
    moved = f"{'Would download' if dry_run else 'Downloaded'} {counted(len(new), 'file')}, {size}"
    found = f"; {len(kept) - len(new):,} already on disk." if len(new) < len(kept) else "."
    closing = moved + found if new else "Everything is already on disk."
    if reused := sum(file.reused for file in kept):
        closing += f" Reused {human_size(reused)} from an earlier revision."
    if savings := sentences.savings([repo]):
        closing += f" {savings}"
    if dry_run:
        closing += f" {sentences.hashing([repo])}"
    elif repo.hashed:
        closing += " Every file matches its digest."
    return _page([_heading(repo), *_files(repo), *_remarks(repo), plain(closing)])


def refusals(repos: Sequence[RepoReport]) -> RenderableType:
    """Show why repos were refused or could not be checked, and what to do."""
    parts: list[RenderableType] = []
    for repo in repos:
        parts += _failures(repo)
        if repo.outcome is Outcome.REJECTED and repo.path is None:
            read = f"{sentences.reading([repo])} " if repo.files else ""
            parts.append(plain(f"{read}Nothing was delivered."))
    return _page(parts)


def overview(repos: Sequence[RepoReport]) -> RenderableType:
    """Show any number of repos after an audit or a scan."""
    parts: list[RenderableType] = []
    if len(repos) == 1:
        parts += [*_failures(repos[0], with_files=True), *_remarks(repos[0])]
    elif repos:
        parts += [_repo_table(repos), ""]
        for repo in repos:
            if repo.outcome is not Outcome.ACCEPTED or repo.signer or any(sentences.remarks(repo)):
                parts += [*_failures(repo), *_remarks(repo), ""]
    parts.append(plain(f"{sentences.tally(repos)} {sentences.reading(repos)}", "bold"))
    accepted = [repo for repo in repos if repo.outcome is Outcome.ACCEPTED]
    parts.append(plain(f"{sentences.savings(accepted)} {sentences.hashing(repos)}".strip(), "dim"))
    return _page(parts)


def around(repo: RepoReport, body: Iterable[RenderableType]) -> list[RenderableType]:
    """Put a repo's verdict above another page's body, and its findings and errors below."""
    heading, *failures = _failures(repo)
    return [heading, *body, *failures, *_remarks(repo)]


def _page(parts: Iterable[RenderableType]) -> RenderableType:
    return Indented(Group(*parts))


def _heading(repo: RepoReport) -> Text:
    heading = labelled(_VERDICTS[repo.outcome], repo.label, f"bold {COLOURS[repo.outcome]}")
    return heading.append(f" at {repo.commit[:7]}" if repo.commit else "", "dim")


def _repo_table(repos: Sequence[RepoReport]) -> RenderableType:
    rows = table(
        "Repo",
        "Outcome",
        "Files",
        "Size",
        "Findings",
        names=[repo.label for repo in repos],
        right=("Files", "Size"),
    )
    for repo in repos:
        rows.add_row(
            plain(repo.label),
            plain(repo.outcome, COLOURS[repo.outcome]),
            f"{len(repo.files):,}" if repo.files else "",
            human_size(sum(file.size for file in repo.files)) if repo.files else "",
            plain(sentences.main_reason(repo)),
        )
    return rows


def _files(repo: RepoReport) -> Iterator[RenderableType]:
    if not repo.files:
        return
    ranked = sorted(repo.files, key=lambda file: (not file.findings, -file.size))
    shown = sorted(ranked[:MAX_FILE_ROWS], key=lambda file: file.path)
    rows = table(
        "File", "Size", "Outcome", "Contents", names=[file.path for file in shown], right=("Size",)
    )
    for file in shown:
        kind = "" if file.format == "unknown" else file.format
        rows.add_row(
            plain(file.path),
            human_size(file.size),
            plain(_outcome_words(repo, file), COLOURS[file.outcome]),
            plain(sentences.model_summary(file) or kind, "dim"),
        )
    yield from ("", Indented(rows, 2))
    if rest := Counter(_outcome_words(repo, file) for file in ranked[MAX_FILE_ROWS:]):
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in rest.items())
        yield plain(f"  and {rest.total():,} more: {counts}", "dim")
    yield ""


def _outcome_words(repo: RepoReport, file: FileReport) -> str:
    """Name a file's outcome. "unverified" would read as a failure, so say what was done instead."""
    if file.outcome is not Outcome.UNVERIFIED:
        return file.outcome
    if repo.path is None:  # the file is not on this disk yet
        return "digest on pull"
    compared = file.signed or (repo.hashed and file.listed_digest)
    return "digest checked" if compared else "no check applies"


def _failures(repo: RepoReport, with_files: bool = False) -> Iterator[RenderableType]:
    yield _heading(repo)
    groups = grouped(sentences.blocking(repo))
    if groups and repo.contact:  # loaders show only the start of an error
        yield Indented(Command(advice.whom_to_ask(repo)), 2)
    # A table of many files that were refused for one reason would push that reason off the screen.
    if with_files and all(len(group.files) <= MAX_ALIKE_ROWS for group in groups):
        yield from _files(repo)
    for group in groups[:MAX_CARDS]:
        yield _card(repo, group)
    yield from _listed([line for group in groups[MAX_CARDS:] for line in _lines(group)], "refusal")
    yield Indented(Group(*_how_to_allow(repo, groups), *_how_to_remove(repo, groups)), 2)
    if repo.quarantined:
        moved = f"Quarantined {some(repo.quarantined)}. `modelvet-hub scan --restore` undoes that."
        yield Indented(plain(moved), 2)
    yield from _errors(repo)


def _card(repo: RepoReport, group: AlikeFindings) -> Card:
    finding, files = group.first, group.files
    who = files[0].path if len(files) == 1 else counted(len(files), "file")
    title = CATALOGUE[finding.rule].title
    lines: list[RenderableType] = [
        Text.assemble(plain(f"{who}: " if files else "", "bold"), (title, "bold red")),
        plain(sentences.rule_label(finding), "dim"),
        "",
    ]
    for variant in group.variants[:MAX_CARD_VARIANTS]:
        named = variant.files if len(files) > 1 else []
        lines.append(plain(sentences.statement(named, variant.finding)))
        if variant.finding is finding and finding.excerpt and finding.offset is not None:
            lines += ["", *hex_rows(finding.excerpt, finding.offset)]
    lines += [plain(rest, "dim") for rest in sentences.the_rest(group, MAX_CARD_VARIANTS)]
    sentence, *more = advice.next_step(finding).split("\n")
    lines += ["", labelled("What to do:", sentence), *map(plain, more)]
    if suggestion := advice.leave_out(repo, files):
        lines.append(plain(suggestion))
    return Card(lines, "red")


def _how_to_allow(repo: RepoReport, groups: Sequence[AlikeFindings]) -> Iterator[RenderableType]:
    """Commands stand outside the cards, where no frame or line break gets into a copy."""
    rules = list(dict.fromkeys(g.first.rule for g in groups if advice.can_be_allowed(g.first)))
    if any(file.convertible for group in groups for file in group.files):
        yield plain(advice.CONVERT)
    if commands := [command for rule in rules if (command := advice.allow_command(repo, rule))]:
        yield plain("To accept it anyway, record that in the project's policy:")
        yield from (Indented(Command(command), 2) for command in commands)
    if rules:
        yield plain(advice.allow_once(repo, rules))


def _how_to_remove(repo: RepoReport, groups: Sequence[AlikeFindings]) -> Iterator[RenderableType]:
    files = {file.path: file for group in groups for file in group.files}.values()
    if commands := [command for file in files if (command := advice.remove_command(repo, file))]:
        yield plain(f"{advice.STILL_CACHED} {advice.QUARANTINE} To remove only what was refused:")
        yield from (Indented(Command(command), 2) for command in commands[:MAX_REMOVALS])
    elif (
        repo.path and not repo.quarantined and any(g.first.rule == "policy.denied" for g in groups)
    ):
        yield plain("It is still on this disk. Add --quarantine to put it out of loaders' sight.")
    if len(commands) > MAX_REMOVALS:
        yield plain(f"And {len(commands) - MAX_REMOVALS:,} more; --json lists each.", "dim")


def _errors(repo: RepoReport) -> Iterator[RenderableType]:
    """Give one line for each cause, however many files share it."""
    causes: dict[str, list[str]] = {}
    for file, error in repo.all_errors():
        causes.setdefault(error, []).extend([file.path] if file else [])
    lines = [plain(f"{some(paths, 3)}: {e}" if paths else e) for e, paths in causes.items()]
    yield from _listed(lines, "error")


def _remarks(repo: RepoReport) -> Iterator[RenderableType]:
    lines: list[RenderableType] = []
    if repo.signer:
        lines.append(labelled("Signed by", repo.signer, "green"))
    groups = sorted(
        grouped(sentences.remarks(repo)), key=lambda g: g.first.severity != Severity.WARN
    )
    lines += [line for group in groups for line in _lines(group)]
    if repo.outcome is Outcome.ACCEPTED:
        lines += map(plain, sentences.skip_notes(repo))
    yield from _listed(lines, "remark")


def _lines(group: AlikeFindings) -> Iterator[RenderableType]:
    """State a group briefly. Advice that was written for this very finding follows it."""
    finding = group.first
    label = "waived" if finding.waiver else finding.severity
    for statement in sentences.statements(group):
        line = labelled(f"{label}:", statement, COLOURS[finding.severity])
        yield line.append(f" ({sentences.rule_label(finding)})", "dim")
    for number, advised in enumerate(sentences.group_advice(group)):
        yield Command(advised) if number else plain(advised)  # further lines are there to be copied


def _listed(lines: Sequence[RenderableType], noun: str) -> Iterator[RenderableType]:
    for line in lines[:MAX_REMARKS]:
        yield Indented(line, 2)
    if len(lines) > MAX_REMARKS:
        more = counted(len(lines) - MAX_REMARKS, f"more {noun}")
        yield Indented(plain(f"and {more}; --json has them all.", "dim"), 2)
