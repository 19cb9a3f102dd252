"""Refusals, errors and warnings, in the form that Hub clients show to their users."""

from __future__ import annotations

import errno
import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from modelvet_hub.model.errors import (
    CouldNotCheck,
    Denial,
    HubDenied,
    Unreachable,
    UsageError,
    describe,
)
from modelvet_hub.model.findings import Finding, Severity
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.model.wording import quoted, visible
from modelvet_hub.policy.denial import RULE as BAN_RULE
from modelvet_hub.report.advice import can_be_allowed, next_step
from modelvet_hub.serve.telemetry import Decision

_MAX_FINDINGS_SHOWN = 3
_MAX_HEADER_CHARACTERS = 1500  # a reply may have two such, and nginx has room for 4 KiB of headers
_MAX_BODY_BYTES = 3500  # our own client reads no more of an error than 4 KiB
# Within a message, in the characters that a header needs for them.
_MAX_CONTACT, _MAX_REASONS, _MAX_FINDING = 200, 900, 400
# The server reads such a file whole before a client has it, so the warning of an audit is idle.
PARTLY_READ = "repo.partly-read"
_CONVERT = (
    "With convert = true in its policy, the gate serves these tensors as safetensors. If it has "
    "that, load again with force_download=True, and without use_safetensors=False. "
)
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ERROR_CODES = {
    Denial.NO_REPO: "RepoNotFound",
    Denial.NO_REVISION: "RevisionNotFound",
    Denial.NO_FILE: "EntryNotFound",
    Denial.GATED: "GatedRepo",
}


class Refused(Exception):
    """The gate blocks what was asked for. The message says whom to ask, why, and what to do.

    It is `recalled` if clients may have the file cached: it is banned, or was once approved.
    """

    def __init__(self, report: RepoReport, *, recalled: bool = False) -> None:
        blocking = [finding for _, finding in report.all_findings() if finding.blocks]
        bans = [finding for finding in blocking if finding.rule == BAN_RULE]
        converts = not bans and any(file.convertible for file in report.files)
        whom = _header_text(report.contact or "whoever runs it", _MAX_CONTACT)
        super().__init__(
            f"This is your team's gate, and your token is not at fault. Ask {whom} about it. "
            f"modelvet-hub refused {report.repo}: {_reasons(report, Severity.BLOCK)} "
            f"{_CONVERT if converts else ''}{_way_forward(bans or blocking)}"
        )
        self.report, self.recalled = report, recalled or bool(bans)


class AskLater(Unreachable):
    """The Hub wants a longer wait than a client's request can be held for."""

    def __init__(self, cause: object, seconds: float) -> None:
        self.seconds = math.ceil(seconds)
        super().__init__(f"Try again in {self.seconds:,} s: {cause}.")


class BadRequest(Exception):
    """The request is none that the server answers."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None):
        super().__init__(message)
        self.status, self.headers = status, dict(headers or {})


@dataclass(frozen=True)
class Failure:
    decision: Decision
    status: int
    message: str
    headers: Mapping[str, str] = field(default_factory=dict)
    report: RepoReport | None = None  # of a refusal

    def response(self) -> web.Response:
        """Python clients show the header, and llama.cpp, Ollama and hub.js the body."""
        message = _header_text(self.message)
        headers = {**self.headers, "X-Error-Message": message}
        body = _refusal_body(message, self.report) if self.report else {"error": message}
        return web.json_response(body, status=self.status, headers=headers)


def failure_of(error: Exception, *, is_lookup: bool = True) -> Failure:
    """Choose the reply for whatever ended a request. "Refused" and "could not check" differ.

    A lookup is a request with which a client checks the copy in its cache: a HEAD, or a revision.
    """
    if isinstance(error, Refused):
        status, headers = 403, {"X-Modelvet-Refused": "1", "X-Error-Code": "ModelRejected"}
        if error.recalled and is_lookup:
            # After any other error, huggingface_hub loads its cached copy. `hf` hides the message
            # of this one, but prints a warning.
            status, headers["X-Error-Code"] = 404, "RevisionNotFound"
            headers.update([warning_header(str(error))])
        return Failure(Decision.REFUSED, status, str(error), headers, error.report)
    if isinstance(error, BadRequest):
        return Failure(Decision.INVALID, error.status, str(error), error.headers)
    if isinstance(error, UsageError):
        return Failure(Decision.INVALID, 400, str(error))
    if isinstance(error, HubDenied) and 400 <= error.status < 500:
        headers = {name.title(): visible(value) for name, value in error.headers.items()}
        if code := _ERROR_CODES.get(error.denial):
            headers["X-Error-Code"] = code
        decision = Decision.NOT_FOUND if error.status == 404 else Decision.DENIED
        return Failure(decision, error.status, str(error), headers)
    if isinstance(error, OSError):  # its full text would show clients the server's paths
        status = 507 if error.errno in _DISK_FULL else 500
        cause = "the server's disk is full" if status == 507 else error.strerror
        return Failure(Decision.ERROR, status, f"modelvet-hub could not store the file: {cause}.")
    if isinstance(error, CouldNotCheck):
        status = 503 if isinstance(error, Unreachable) else 502
        headers = {"Retry-After": str(error.seconds)} if isinstance(error, AskLater) else {}
        message = f"modelvet-hub could not check: {describe(error)}"
        return Failure(Decision.ERROR, status, message, headers)
    return Failure(Decision.ERROR, 500, f"modelvet-hub met an unexpected {type(error).__name__}.")


def warning_headers(report: RepoReport) -> list[tuple[str, str]]:
    """Put a report's warnings in the header that huggingface_hub prints."""
    warnings = _reasons(report, Severity.WARN)
    return [warning_header(f"modelvet-hub warns of {report.repo}: {warnings}")] if warnings else []


def warning_header(message: str) -> tuple[str, str]:
    """Make an `X-HF-Warning`. huggingface_hub prints one for each topic, so each has its own."""
    text = _header_text(message)
    return "X-HF-Warning", f"modelvet-{zlib.crc32(text.encode()):08x}; {text}"


def _way_forward(findings: list[Finding]) -> str:
    """Say what to do next, with no full stop, since huggingface_hub adds one."""
    if final := next((finding for finding in findings if not can_be_allowed(finding)), None):
        return next_step(final).removesuffix(".")
    return "It can be approved after a review: send them this message"


def _refusal_body(message: str, report: RepoReport) -> dict[str, Any]:
    """Describe a refusal for programs, with as many of its findings as there is room for."""
    findings: list[dict[str, str | None]] = []
    contact = report.contact and _header_text(report.contact, _MAX_CONTACT)
    body = {"error": message, "findings": findings, "contact": contact}
    for file, finding in report.all_findings():
        if finding.blocks:
            text = _header_text(finding.message, _MAX_FINDING)
            path = file.path if file else None
            findings.append({"rule": finding.rule, "path": path, "message": text})
            if len(json.dumps(body)) > _MAX_BODY_BYTES:
                findings.pop()
                break
    return body


def _reasons(report: RepoReport, severity: Severity) -> str:
    reasons = [
        f"[{finding.rule}] {f'{quoted(file.path)}: ' if file else ''}{finding.message}"
        for file, finding in report.all_findings()
        if finding.severity is severity and (finding.blocks or finding.rule != PARTLY_READ)
    ]
    if not reasons:
        return ""
    more = len(reasons) - _MAX_FINDINGS_SHOWN
    shown = _header_text(" ".join(reasons[:_MAX_FINDINGS_SHOWN]), _MAX_REASONS)
    return shown + (f" And {more:,} more." if more > 0 else "")


def _header_text(text: str, most: int = _MAX_HEADER_CHARACTERS) -> str:
    """Make text inert and ASCII, and short enough also once JSON has escaped it."""
    text = visible(text).encode("ascii", "backslashreplace").decode()
    if (escaped := len(json.dumps(text)) - 2) <= most:
        return text
    return f"{text[: max(most // 2, most - escaped + len(text)) - 3]}..."
