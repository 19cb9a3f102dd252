"""Judging one safetensors file by its header, and a repo's safetensors files together."""

from __future__ import annotations

from collections.abc import Iterator

from modelvet_core import Profile, SafetensorsVerifier
from modelvet_hub.formats.headers import HeaderStream, display_summary
from modelvet_hub.formats.inspection import Candidate, Inspection, RepoView, Source
from modelvet_hub.formats.safetensors import by_content
from modelvet_hub.formats.safetensors.against_config import EMBEDDINGS, check_against_configs
from modelvet_hub.formats.safetensors.messages import structure_findings
from modelvet_hub.formats.safetensors.shards import check_numbered_shards
from modelvet_hub.formats.slices import inspect_whole_or_slice
from modelvet_hub.model.findings import Finding, Located
from modelvet_hub.model.wording import quoted


def inspect(file: Candidate) -> Inspection | None:
    return inspect_whole_or_slice(file, by_content, inspect_safetensors)


def check_repo(view: RepoView) -> Iterator[Located]:
    yield from check_numbered_shards(view)
    yield from check_against_configs(view)


def inspect_safetensors(source: Source, profile: Profile) -> Inspection:
    verifier = SafetensorsVerifier(source.size, profile, keep=EMBEDDINGS)
    stream = HeaderStream(source, verifier)
    # Had this length been over the cap or past the end, the verdict would be in already.
    stream.read_to(8 + int.from_bytes(source.head[:8], "little"))

    findings = structure_findings(stream, source, profile)
    summary = verifier.report.summary
    if summary is None:
        return Inspection("safetensors", tuple(findings))
    if summary.extra_field:
        tensor, field = map(quoted, summary.extra_field)
        message = f"Tensor {tensor} has a field {field}, which is not part of the format."
        findings.append(Finding("safetensors.extra-field", message))
    shown = display_summary(summary)
    embeddings = {name: [dtype, *shape] for name, dtype, shape in verifier.shapes}
    facts = {"safetensors": embeddings} if embeddings else {}
    return Inspection("safetensors", tuple(findings), shown, summary.tensor_names, facts=facts)
