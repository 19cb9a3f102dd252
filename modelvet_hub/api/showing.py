"""`show`: the gate's verdict on a repo, arranged to answer "which one do I take?"."""

from __future__ import annotations

import glob
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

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
from modelvet_hub.model.address import Address
from modelvet_hub.model.observer import NoticesOnly
from modelvet_hub.model.overview import Loads, ModelChoice, Overview
from modelvet_hub.model.quants import gguf_models, is_gguf_name, tag_of
from modelvet_hub.model.reports import FileReport, Outcome
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.weight_names import Framework, weight_name
from modelvet_hub.policy.policy import Policy

DEFAULT_CONTEXT = 8192  # or the model's own, if that is shorter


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

    report = replace(verdict.report, selection=address.quant or address.path or file)
    files = {file.path: file for file in report.files if file.outcome is not Outcome.SKIPPED}
    seen = {path: it.inspection for path, it in verdict.evidence.files.items() if it.inspection}
    offers = [*_gguf_offers(files, seen, tokens, context.policy), *_safetensors_offers(files, seen)]
    offered = {file.path for offer in offers for file in offer.files}
    companions = [files[path] for path in files if is_gguf_name(path) and path not in offered]
    offers.sort(key=lambda offer: offer.size)
    return Overview(report, offers, companions, load_table()["build"])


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
    files: Mapping[str, FileReport], seen: Mapping[str, Inspection]
) -> Iterator[ModelChoice]:
    """One offer for each set of shards. Nothing is known of the program that will load them."""
    sets: defaultdict[str, list[FileReport]] = defaultdict(list)
    for path, file in files.items():
        name = weight_name(posixpath.basename(path))
        if name and name.framework is Framework.SAFETENSORS and not name.is_index:
            stem = ".".join(filter(None, (name.stem, name.variant, "safetensors")))
            sets[posixpath.join(posixpath.dirname(path), stem)].append(file)
    for stem, shards in sets.items():
        config = seen.get(beside(stem, "config.json"))
        model = config.facts.get("model", {}) if config else {}
        label = stem if shards[1:] else shards[0].path
        yield ModelChoice(
            label, shards, Loads.UNKNOWN, model.get("architecture"), model.get("context_length")
        )
