"""`show`: the gate's verdict on a repo, arranged to answer "which one do I take?"."""

from __future__ import annotations

import glob
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from modelvet_hub import gate
from modelvet_hub.formats.gguf.loading.header import ModelHeader
from modelvet_hub.formats.gguf.loading.language_models import (
    language_models,
    trained_context,
    will_load,
)
from modelvet_hub.formats.gguf.loading.memory_estimate import estimate_memory
from modelvet_hub.formats.gguf.loading.table import load_table
from modelvet_hub.formats.gguf.splits import parse_shard_name
from modelvet_hub.formats.inspection import Inspection, beside
from modelvet_hub.formats.onnx.check import inspect_onnx
from modelvet_hub.gate.decide import decide
from modelvet_hub.gate.reader import Reader, Span
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.observer import NoticesOnly
from modelvet_hub.model.overview import Loads, MemoryEstimate, ModelChoice, Overview
from modelvet_hub.model.quants import gguf_models, is_gguf_name, tag_of
from modelvet_hub.model.reports import FileReport, Outcome
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.weight_names import Framework, weight_name
from modelvet_hub.policy.policy import Policy

DEFAULT_CONTEXT = 8192  # or the model's own, if that is shorter
_REQUESTS_FOR_MAIN_MODEL = 400
_CACHE_BYTES_PER_VALUE = 2
_EXPORT_FORMATS = ("onnx", "keras", "tensorflow", "tflite")


class _WithoutHints(NoticesOnly):
    """Passes on progress too. The hints are about pulling, and would only lead back to `show`."""

    def checking(self, total: int) -> None:
        self._observer.checking(total)

    def checked(self) -> None:
        self._observer.checked()


def show(
    context: gate.Context, address: Address, file: str | None, tokens: int | None = None
) -> Overview:
    """Read the headers of a repo, or of one quantisation or file, and describe each model.

    `tokens` is the length of context that memory is estimated for.
    """
    context = replace(context, observer=_WithoutHints(context.observer))
    verdict = gate.vet(context, gate.Request(context.hub(address), _selection(address, file)))
    overview = _overview(verdict, tokens, context.policy)
    if (main := overview.main) and main.format == "onnx":
        overview = _overview(
            _read_further(verdict, main.name, context.policy), tokens, context.policy
        )
    asked = address.quant or address.path or file
    return replace(overview, report=replace(overview.report, selection=asked))


def _overview(verdict: gate.Verdict, tokens: int | None, policy: Policy) -> Overview:
    report = verdict.report
    files = {file.path: file for file in report.files if file.outcome is not Outcome.SKIPPED}
    seen = {path: it.inspection for path, it in verdict.evidence.files.items() if it.inspection}
    offers = [
        *_gguf_offers(files, seen, tokens, policy),
        *_safetensors_offers(files, seen, tokens),
        *_export_offers(files, seen),
    ]
    offered = {file.path for offer in offers for file in offer.files}
    companions = [files[path] for path in files if is_gguf_name(path) and path not in offered]
    offers.sort(key=lambda offer: offer.size)
    return Overview(report, offers, companions, load_table()["build"])


def _read_further(verdict: gate.Verdict, path: str, policy: Policy) -> gate.Verdict:
    """Skip over all the tensors of an ONNX model, since its inputs and outputs follow them."""
    known = verdict.evidence
    examined = known.files[path]
    if not (examined.inspection and examined.inspection.unread):
        return verdict
    spans: list[Span] = []
    try:
        reader = Reader(examined.file.entry, examined.file.stream, spans)
        further = inspect_onnx(reader, named=True, requests=_REQUESTS_FOR_MAIN_MODEL)
    except CouldNotCheck:
        return verdict  # it already says what was left unread
    assert further
    findings = tuple(dict.fromkeys((*examined.inspection.findings, *further.findings)))
    examined = replace(
        examined,
        inspection=replace(further, findings=findings),
        bytes_read=examined.bytes_read + sum(span.end - span.start for span in spans),
    )
    return decide(replace(known, files={**known.files, path: examined}), policy)


def _selection(address: Address, file: str | None) -> Selection:
    """A shard stands for its whole model, since no one shard says whether that loads."""
    selection = Selection.of(address, [file] if file else [])
    splits = [named[0] for name in selection.names if (named := parse_shard_name(name))]
    siblings = (f"{glob.escape(it.stem)}-?????-of-{it.shards:05}{it.suffix}" for it in splits)
    return replace(selection, include=tuple(siblings))


def _gguf_offers(
    files: Mapping[str, FileReport],
    seen: Mapping[str, Inspection],
    context: int | None,
    policy: Policy,
) -> Iterator[ModelChoice]:
    models = gguf_models(files)
    headers = dict(language_models(seen))
    tags = Counter(tag_of(paths[0]) for paths in models.values())
    for stem, paths in models.items():
        tag, shards = tag_of(paths[0]), [files[path] for path in paths]
        header = headers.get(paths[0])
        architecture = shards[0].summary.get("architecture")
        offer = ModelChoice(
            tag if tag and tags[tag] == 1 else stem,
            shards,
            will_load(header, shards, strict=policy.profile == "strict"),
            str(architecture) if architecture else None,
        )
        yield _with_sizes(offer, header, context) if header else offer


def _with_sizes(offer: ModelChoice, header: ModelHeader, context: int | None) -> ModelChoice:
    trained = trained_context(header)
    context = context or min(trained or DEFAULT_CONTEXT, DEFAULT_CONTEXT)
    memory = estimate_memory(header, offer.size, context) if offer.loads is Loads.YES else None
    return replace(offer, context_length=trained, memory=memory)


def _safetensors_offers(
    files: Mapping[str, FileReport], seen: Mapping[str, Inspection], context: int | None
) -> Iterator[ModelChoice]:
    """One offer for each set of shards. Nothing is known of the program that will load them."""
    sets: defaultdict[str, list[FileReport]] = defaultdict(list)
    for path, file in files.items():
        name = weight_name(posixpath.basename(path))
        if name and name.framework is Framework.SAFETENSORS and not name.is_index:
            stem = ".".join(filter(None, (name.stem, name.variant, "safetensors")))
            sets[posixpath.join(posixpath.dirname(path), stem)].append(file)
    for stem, shards in sets.items():
        model = _config_beside(stem, seen)
        label = stem if shards[1:] else shards[0].path
        memory = _safetensors_memory(sum(shard.size for shard in shards), model, context)
        described = model.get("architecture"), model.get("context_length")
        yield ModelChoice(label, shards, Loads.UNKNOWN, *described, memory, "safetensors")


def _safetensors_memory(size: int, model: Mapping[str, Any], context: int | None) -> MemoryEstimate:
    """Count the weights as they are stored and, for a text generator, its keys and values."""
    if not (attention := model.get("attention")):
        return MemoryEstimate(0, size, 0, 0)
    context = context or min(model.get("context_length", DEFAULT_CONTEXT), DEFAULT_CONTEXT)
    window = min(attention["window"] or context, context)
    tokens = attention["full_layers"] * context + attention["sliding_layers"] * window
    return MemoryEstimate(
        context, size, 2 * tokens * attention["width"] * _CACHE_BYTES_PER_VALUE, 0
    )


def _export_offers(
    files: Mapping[str, FileReport], seen: Mapping[str, Inspection]
) -> Iterator[ModelChoice]:
    """One offer for each ONNX, Keras, TensorFlow or TFLite model, with the files that it needs."""
    for path, file in files.items():
        is_config = path.endswith((".json", "keras_metadata.pb"))
        if file.format not in _EXPORT_FORMATS or is_config or path not in seen:
            continue
        parts = [path, *(part for part in _parts_of(path, seen) if part in files)]
        # Keras may keep a model's layers in another file than its weights or its graph.
        described = [seen[part] for part in reversed(parts) if part in seen]
        description = {k: v for it in described for k, v in it.facts.get("description", {}).items()}
        summary = {key: value for it in described for key, value in it.summary.items()}
        model = _config_beside(path, seen) or _config_beside(posixpath.dirname(path), seen)
        architecture = summary.get("architecture") or model.get("architecture")
        yield ModelChoice(
            path,
            [files[part] for part in parts],
            Loads.UNKNOWN,
            str(architecture) if architecture else None,
            model.get("context_length"),
            format=file.format,
            description=description,
        )


def _parts_of(path: str, seen: Mapping[str, Inspection]) -> list[str]:
    name = posixpath.basename(path)
    if name in ("saved_model.pb", "saved_model.pbtxt"):
        own = tuple(beside(path, folder) + "/" for folder in ("variables", "assets"))
        return [beside(path, "keras_metadata.pb"), *(it for it in seen if it.startswith(own))]
    if name == "model.weights.h5":
        return [beside(path, "config.json")]
    usual = (beside(path, name + suffix) for suffix in ("_data", ".data") if seen[path].unread)
    return sorted({*seen[path].referenced_from(path), *usual} - {path})


def _config_beside(path: str, seen: Mapping[str, Inspection]) -> Mapping[str, Any]:
    config = seen.get(beside(path, "config.json"))
    return config.facts.get("model", {}) if config else {}
