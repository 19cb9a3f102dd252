"""Refusing a bundle for something found outside the pipeline."""

from modelvet_hub.report.model import ModelRejectedError, Report
from modelvet_hub.result import Finding, RepoReport


def refusal(source: object, *findings: Finding) -> ModelRejectedError:
    return ModelRejectedError(Report([RepoReport(str(source), findings=list(findings))]))
