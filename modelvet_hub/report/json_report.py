"""The JSON report, which keeps every file and finding. `docs/report.schema.json` describes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from modelvet_hub.model.findings import Finding
from modelvet_hub.model.reports import FileReport, RepoReport, worst
from modelvet_hub.model.wording import json_text
from modelvet_hub.report import advice, sentences

SCHEMA = 1


def render(repos: Sequence[RepoReport]) -> str:
    return json_text(document(repos))


def document(repos: Sequence[RepoReport]) -> dict[str, Any]:
    """Build the report from plain dicts and lists."""
    return {
        "schema": SCHEMA,
        "outcome": worst(repo.outcome for repo in repos).value,
        "repos": [_repo(repo) for repo in repos],
    }


def _repo(repo: RepoReport) -> dict[str, Any]:
    return {
        "repo": repo.repo,
        "revision": repo.revision,
        "commit": repo.commit,
        "selection": repo.selection,
        "outcome": repo.outcome.value,
        # A repo that could not be checked always says why, even if only a file failed.
        "error": next((error for _, error in repo.all_errors()), None),
        "signer": repo.signer,
        "hashed": repo.hashed,
        "path": repo.path,
        "license": repo.license,
        "base_models": list(repo.base_models),
        "left_out_bytes": sum(file.size for file in sentences.skipped_files(repo)),
        "findings": [_finding(repo, None, finding) for finding in repo.findings],
        "files": [_file(repo, file) for file in repo.files],
    }


def _file(repo: RepoReport, file: FileReport) -> dict[str, Any]:
    return {
        "path": file.path,
        "size": file.size,
        "format": file.format,
        "outcome": file.outcome.value,
        "error": file.error,
        "bytes_read": file.bytes_read,
        "sha256": file.sha256,
        "local_path": file.local_path,
        "summary": dict(file.summary),
        "signed": file.signed,
        "left_out": file.left_out,
        "converted": file.converted and asdict(file.converted),
        "findings": [_finding(repo, file, finding) for finding in file.findings],
    }


def _finding(repo: RepoReport, file: FileReport | None, finding: Finding) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "severity": finding.severity.value,
        "code": finding.code,
        "offset": finding.offset,
        "details": list(finding.details),
        "message": finding.message,
        "advice": advice.in_full(repo, file, finding),
        "waiver": finding.waiver,
        "imports": list(finding.imports),
    }
