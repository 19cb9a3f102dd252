"""The last part of the decide step: one file's judged findings become its row of the report."""

from __future__ import annotations

from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.model.errors import RefusedByServer, WrongBytes, describe
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Entry
from modelvet_hub.model.plan import LeftOut, Reason
from modelvet_hub.model.reports import FileReport, Outcome


def error_of(examined: Examined) -> Exception | None:
    """Return what kept a file from being judged. A refusal is no error."""
    return None if isinstance(examined.failure, WrongBytes | RefusedByServer) else examined.failure


def inspected_report(
    entry: Entry, examined: Examined, findings: list[Finding], spared: Reason | None
) -> FileReport:
    """Report a file that was taken. `spared` is why it is left out after all, if it is."""
    inspection, error, copy = examined.inspection, error_of(examined), examined.file.copy
    if any(finding.blocks for finding in findings):
        outcome = Outcome.REJECTED
    elif examined.failure or not inspection:
        outcome = Outcome.ERROR
    elif spared:
        outcome = Outcome.SKIPPED
    elif inspection.format == "unknown" or inspection.unread:
        outcome = Outcome.UNVERIFIED
    else:
        outcome = Outcome.ACCEPTED
    return FileReport(
        entry.path,
        entry.size,
        inspection.format if inspection else "unknown",
        outcome,
        findings,
        examined.bytes_read,
        str(copy) if copy else None,
        examined.sha256,
        inspection.summary if inspection else {},
        describe(error) if error else None,
        spared.value if spared and outcome is Outcome.SKIPPED else None,
    )


def unread_report(left_out: LeftOut, evidence: Evidence, findings: list[Finding]) -> FileReport:
    """Report a file that the plan leaves out. Only a ban on its digest can refuse it."""
    entry = left_out.entry
    earlier = evidence.left_behind.get(entry.path)
    return FileReport(
        entry.path,
        entry.size,
        left_out.format,
        Outcome.REJECTED if findings else Outcome.SKIPPED,
        findings,
        sha256=entry.etag if findings and entry.lfs else None,
        local_path=str(earlier) if earlier else None,
        left_out=None if findings else left_out.reason.value,
    )
