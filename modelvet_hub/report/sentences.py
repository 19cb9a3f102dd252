"""The sentences that several outputs share. They hold repo text, which each output must escape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from modelvet_hub.model.findings import Finding, Severity
from modelvet_hub.model.reports import FileReport, Outcome, RepoReport
from modelvet_hub.model.wording import counted, human_size, some, visible
from modelvet_hub.report.advice import CONVERT
from modelvet_hub.report.grouping import AlikeFindings, FileFinding, grouped

MAX_VARIANTS = 5


def rule_label(finding: Finding) -> str:
    """Name a finding's rule, and its violation code if it has one."""
    return f"{finding.rule}, code {finding.code}" if finding.code else finding.rule


def subject(files: Sequence[FileReport]) -> str:
    """Name one file in full, or the first few of several."""
    return files[0].path if len(files) == 1 else some([file.path for file in files], 3)


def statement(files: Sequence[FileReport], finding: Finding) -> str:
    """State a finding about these files, or about the repo if there are none."""
    waiver = f" Waived: {finding.waiver.rstrip('.')}." if finding.waiver else ""
    return f"{f'{subject(files)}: ' if files else ''}{finding.message}{waiver}"


def statements(group: AlikeFindings, limit: int = MAX_VARIANTS) -> list[str]:
    """State each different finding of a group, up to `limit`, and count the rest."""
    shown = [statement(variant.files, variant.finding) for variant in group.variants[:limit]]
    return [*shown, *the_rest(group, limit)]


def the_rest(group: AlikeFindings, limit: int) -> list[str]:
    """Count what a group holds beyond its first `limit` variants, if it holds more."""
    rest = sum(len(variant.files) or 1 for variant in group.variants[limit:])
    return [f"And {rest:,} more of this kind; --json lists each."] if rest else []


def blocking(repo: RepoReport) -> list[FileFinding]:
    """List the findings that refuse the repo."""
    return [(file, finding) for file, finding in repo.all_findings() if finding.blocks]


def remarks(repo: RepoReport) -> Iterator[FileFinding]:
    """List the warnings and notes. Notes on a skipped file only explain the skip, so not those."""
    for file, finding in repo.all_findings():
        skipped = file is not None and file.outcome is Outcome.SKIPPED
        if finding.severity is Severity.WARN or not (finding.blocks or skipped):
            yield file, finding


def skipped_files(repo: RepoReport) -> list[FileReport]:
    """List the files that a pull leaves out."""
    return [file for file in repo.files if file.outcome is Outcome.SKIPPED]


def why_skipped(file: FileReport) -> str:
    """Give the reason for leaving a file out, as a phrase."""
    return (file.left_out or "can run code, and other weights are delivered").rstrip(".")


def skip_notes(repo: RepoReport) -> Iterator[str]:
    """Say which files are left out, one sentence for each reason.

    A file with a warning of its own is not named again here.
    """
    by_reason: dict[str, list[FileReport]] = {}
    for file in skipped_files(repo):
        if not any(finding.severity is Severity.WARN for finding in file.findings):
            by_reason.setdefault(why_skipped(file), []).append(file)
    for reason, files in by_reason.items():
        size = human_size(sum(file.size for file in files))
        yield f"Skipped {some([file.path for file in files])} ({size}): {reason}."
    if present := [file.path for file in skipped_files(repo) if file.local_path]:
        yield f"An earlier download left {some(present)} on disk."


def savings(repos: Iterable[RepoReport]) -> str:
    """Say how much was not downloaded because files were left out, if any were."""
    files = [file for repo in repos for file in skipped_files(repo)]
    size = human_size(sum(file.size for file in files))
    return f"Skipping {counted(len(files), 'file')} saves {size}." if files else ""


def notices(repo: RepoReport) -> Iterator[str]:
    """List what a caller who sees no report should still hear. The text is already inert."""
    for note in skip_notes(repo):
        yield visible(f"{repo.label}: {note}")
    for group in grouped(remarks(repo)):
        if group.first.severity is Severity.WARN:
            yield warning_text(repo, group)


def left_out_warnings(repo: RepoReport) -> list[str]:
    """List those of the `notices` that warn of a file left out, which must never go unseen."""
    found = [(file, finding) for file, finding in remarks(repo) if finding.rule == "repo.left-out"]
    return [warning_text(repo, g) for g in grouped(found) if g.first.severity is Severity.WARN]


def warning_text(repo: RepoReport, group: AlikeFindings) -> str:
    """Put a group of findings into one inert line, for a log or for `warnings.warn`."""
    parts = [f"{repo.label}:", *statements(group), *group_advice(group)]
    return visible(f"{' '.join(parts)} ({group.first.rule})")


def group_advice(group: AlikeFindings) -> list[str]:
    """Give a group's own advice. For a file that was left out, converting it comes first."""
    lines = own_advice(group.first)
    if lines and group.first.rule == "repo.left-out" and all(f.convertible for f in group.files):
        lines[0] = f"{CONVERT} {lines[0]}"
    return lines


def own_advice(finding: Finding) -> list[str]:
    """Give the lines of advice that were written for this very finding, unless it is waived."""
    return finding.advice.split("\n") if finding.advice and not finding.waiver else []


def model_summary(file: FileReport) -> str:
    """Describe a weights file, such as "llama, Q4_K_M, 8.03B params"."""
    summary = file.summary
    parts = [str(summary[key]) for key in ("architecture", "quantisation") if summary.get(key)]
    if isinstance(count := summary.get("parameters"), int) and count:
        parts.append(f"{rounded_count(count)} params")
    return ", ".join(parts)


def rounded_count(count: int) -> str:
    """Write a positive number of parameters as model names do, such as "8.03B"."""
    units = (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3), ("", 1))
    unit, size = next((unit, size) for unit, size in units if count >= size)
    return f"{count / size:.3g}{unit}"


def reading(repos: Iterable[RepoReport]) -> str:
    """Say how little had to be read to reach the verdicts."""
    files = [file for repo in repos for file in repo.files]
    read, size = sum(file.bytes_read for file in files), sum(file.size for file in files)
    return f"Read {human_size(read)} of {human_size(size)} in {counted(len(files), 'file')}."


def tally(repos: Sequence[RepoReport]) -> str:
    """Count the repos by outcome."""
    counts = Counter(repo.outcome for repo in repos)
    return (
        f"{counts[Outcome.ACCEPTED]:,} accepted, {counts[Outcome.REJECTED]:,} rejected, "
        f"{counts[Outcome.ERROR]:,} could not be checked."
    )


def hashing(repos: Sequence[RepoReport]) -> str:
    """Say whether the verdicts rest on whole files or on headers."""
    if repos and all(repo.hashed for repo in repos):
        return "Whole files were hashed."
    return "Weights were not hashed: verdicts rest on headers and small side files."


def main_reason(repo: RepoReport) -> str:
    """Name the rules behind a repo's row in a table."""
    rules = [finding.rule for _, finding in blocking(repo)]
    rules = rules or [
        f"{finding.rule} ({'waived' if finding.waiver else finding.severity})"
        for _, finding in remarks(repo)
    ]
    return ", ".join(dict.fromkeys(rules))
