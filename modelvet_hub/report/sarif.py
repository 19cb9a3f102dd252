"""SARIF 2.1.0, within the subset that GitHub's code scanning reads.

There is one result for each group of alike findings. It points at the line of code that uses the
repo if the list's comment gives one, and otherwise at the list's line or the scanned file.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from modelvet_hub.model.findings import Finding, Severity
from modelvet_hub.model.reports import FileReport, RepoReport
from modelvet_hub.model.rule import Rule
from modelvet_hub.model.wording import json_text, visible
from modelvet_hub.report import advice, sentences
from modelvet_hub.report.grouping import AlikeFindings, grouped
from modelvet_hub.rules import CATALOGUE
from modelvet_hub.version import __version__

MAX_RESULTS = 25_000  # GitHub refuses a run that has more
_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_LEVELS = {Severity.BLOCK: "error", Severity.WARN: "warning", Severity.NOTE: "note"}
# GitHub shows these as high, medium and low. The worst level comes first.
_SECURITY_SEVERITIES = {"error": "8.0", "warning": "5.0", "note": "2.0"}
# Code scanning shows only results, so an error has to be one or it would look like a pass.
_NOT_CHECKED = Rule(
    "could-not-check",
    "The repo could not be checked",
    "The network, access rights or the disk kept the gate from reaching a verdict.",
    "Remove the cause that the message names, and run the check again.",
)


def render(repos: Sequence[RepoReport]) -> str:
    results: list[dict[str, Any]] = []
    waived: list[dict[str, str]] = []
    for repo in repos:
        for group in grouped([*sentences.blocking(repo), *sentences.remarks(repo), *_errors(repo)]):
            if reason := group.first.waiver:
                # GitHub ignores SARIF's `suppressions`, so as a result this would be an alert.
                text = " ".join(sentences.statements(group))
                waived.append(
                    {"repo": repo.label, "rule": group.first.rule, "reason": reason, "text": text}
                )
            else:
                results.append(_result(repo, group))
    omitted = max(0, len(results) - MAX_RESULTS)
    if omitted:
        results = sorted(results, key=_rank)[:MAX_RESULTS]
    run = {
        "tool": {
            "driver": {"name": "modelvet-hub", "version": __version__, "rules": _rules(results)}
        },
        # False would make GitHub discard every result, even though only one repo had failed.
        "invocations": [{"executionSuccessful": True}],
        "results": results,
        "properties": {
            "coverage": sentences.hashing(repos),
            "waived": waived,
            "omittedResults": omitted,
        },
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _errors(repo: RepoReport) -> Iterator[tuple[FileReport | None, Finding]]:
    for file, error in repo.all_errors():
        yield file, Finding(_NOT_CHECKED.id, error)


def _rank(result: dict[str, Any]) -> int:
    return list(_SECURITY_SEVERITIES).index(result["level"])


def _rule(rule_id: str) -> Rule:
    return _NOT_CHECKED if rule_id == _NOT_CHECKED.id else CATALOGUE[rule_id]


def _rules(results: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Describe the rules that were used. A rule's severity is the worst that the policy gave it."""
    levels = {result["ruleId"]: result["level"] for result in sorted(results, key=_rank)[::-1]}
    return [
        {
            "id": rule.id,
            "shortDescription": {"text": rule.title},
            "fullDescription": {"text": rule.why},
            "help": {"text": rule.advice},
            "defaultConfiguration": {"level": _LEVELS[rule.severity]},
            "properties": {
                "tags": ["security"],
                "security-severity": _SECURITY_SEVERITIES[levels[rule.id]],
            },
        }
        for rule in map(_rule, sorted(levels))
    ]


def _result(repo: RepoReport, group: AlikeFindings) -> dict[str, Any]:
    finding, files = group.first, group.files
    file = files[0] if files else None
    parts = [f"{repo.label}:", *sentences.statements(group), *sentences.own_advice(finding)]
    waivable = finding.blocks and _rule(finding.rule).waivable
    if waivable and (command := advice.allow_command(repo, finding.rule)):
        parts.append(f"To accept it anyway, run `{command}`.")
    # GitHub reads only the first fingerprint. It leaves out the line, the commit and the file
    # names, so that an alert lives on when the list is edited or the repo gains one more file.
    alert = _digest(repo.label, finding.rule, finding.code, finding.advice, file is None)
    return {
        "ruleId": finding.rule,
        "level": _LEVELS[finding.severity],
        "message": {"text": _literal(" ".join(parts))},
        "locations": [{"physicalLocation": _location(repo, file)}],
        "partialFingerprints": {
            "primaryLocationLineHash": f"{alert[:16]}:1",
            "repoFileRule/v1": _digest(repo.label, file and file.path, finding.rule),
        },
    }


def _digest(*identity: object) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()


def _location(repo: RepoReport, file: FileReport | None) -> dict[str, Any]:
    if repo.origin:
        path, line = Path(repo.origin[0]), repo.origin[1]
    else:
        path, line = Path(repo.path or repo.repo, file.path if file else ""), 1
    region = {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 1}
    return {"artifactLocation": {"uri": _uri(path)}, "region": region}


def _uri(path: Path) -> str:
    """Make the path relative to the working folder where it can be, as code scanning wants."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolving would follow cache links
    if not path.is_relative_to(Path.cwd()):
        return path.as_uri()
    return quote(os.fsencode(path.relative_to(Path.cwd()).as_posix()))


def _literal(text: str) -> str:
    """Escape brackets, which make links in a SARIF message, and braces, which make placeholders."""
    return re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\\\[\]]", r"\\\g<0>", visible(text)))
