"""Judging one GGUF file: first its structure, then what its metadata would do to a loader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from modelvet_core import Entry, GgufVerifier, Profile
from modelvet_hub.formats.gguf import by_content
from modelvet_hub.formats.gguf import chat_templates as gguf_templates
from modelvet_hub.formats.gguf import tokenizer as gguf_tokenizer
from modelvet_hub.formats.gguf.loading import header
from modelvet_hub.formats.gguf.loading.language_models import check_loading
from modelvet_hub.formats.gguf.messages import structure_findings
from modelvet_hub.formats.gguf.metadata import check_metadata, name_in
from modelvet_hub.formats.gguf.splits import check_splits
from modelvet_hub.formats.headers import HeaderStream, display_summary
from modelvet_hub.formats.inspection import Candidate, Inspection, RepoView, Source, Split
from modelvet_hub.formats.slices import inspect_whole_or_slice
from modelvet_hub.model.findings import Located

# A header does not state its length. Doubling plus this reaches 17 MiB from 256 KiB in four
# requests, and always asks for less than twice the header plus 1 MiB.
_GROWTH_BYTES = 900 << 10
_KEEP = {**header.KEEP, **gguf_templates.KEEP, **gguf_tokenizer.KEEP}
_SPLIT_KEYS = ("split.no", "split.count", "split.tensors.count")


def inspect(file: Candidate) -> Inspection | None:
    """Judge one file."""
    return inspect_whole_or_slice(file, by_content, inspect_gguf)


def check_repo(view: RepoView) -> Iterable[Located]:
    """Judge the shards of each model together, and say which models will not load."""
    return [*check_splits(view), *check_loading(view.inspected)]


def inspect_gguf(source: Source, profile: Profile) -> Inspection:
    """Read the header in a few requests and run every check that needs only this file."""
    recorder = header.HeaderRecorder()
    verifier = GgufVerifier(source.size, profile, keep=_KEEP, on_tensor=recorder.add_tensor)
    stream = HeaderStream(source, verifier)
    while not verifier.done:
        stream.read_to(2 * stream.position + _GROWTH_BYTES)

    report, summary = verifier.report, verifier.report.summary
    metadata = {entry.key: entry for entry in summary.metadata} if summary else {}
    split = _split(metadata)
    findings = structure_findings(stream, source, profile, split)
    if summary is None:
        return Inspection("gguf", tuple(findings))
    if all(violation.foreign for violation in report.violations):
        findings += check_metadata(metadata, summary.tensor_names)
        findings += gguf_tokenizer.check_tokenizer(metadata)
        findings += gguf_templates.check_templates(metadata)
    shown = display_summary(summary)
    if split and split.number:  # only the first shard names the quantisation; this would be a guess
        shown.pop("quantisation", None)
    facts = recorder.facts(metadata, summary.tensor_types) if report.accepted else {}
    if license_id := name_in(metadata, "general.license"):
        facts = {**facts, "license": license_id}
    return Inspection("gguf", tuple(findings), shown, summary.tensor_names, split, facts)


def _split(metadata: Mapping[str, Entry]) -> Split | None:
    entries = [metadata.get(key) for key in _SPLIT_KEYS]
    if not any(entries):
        return None
    return Split(*(entry.integer if entry else None for entry in entries))
