"""Finding the language models among a repo's GGUF files, and warning about those that won't load.

Many GGUF files are not meant for llama.cpp's model loader: adapters, projectors, importance
matrices, drafts, bare vocabularies, and image or speech models. Nothing is said about those.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.gguf import content_rules
from modelvet_hub.formats.gguf.loading import load_rules
from modelvet_hub.formats.gguf.loading.formulas import Variables
from modelvet_hub.formats.gguf.loading.header import TOKENIZER_PREFIX, ModelHeader
from modelvet_hub.formats.gguf.loading.problems import load_problems, unknown_names
from modelvet_hub.formats.gguf.loading.table import load_table
from modelvet_hub.formats.gguf.loading.tensors import layers_of
from modelvet_hub.formats.gguf.splits import SplitName, parse_shard_name
from modelvet_hub.formats.gguf.structure_rules import RULES as STRUCTURE_RULES
from modelvet_hub.formats.inspection import Inspection
from modelvet_hub.model.findings import Finding, Located
from modelvet_hub.model.overview import Loads
from modelvet_hub.model.quants import is_companion
from modelvet_hub.model.reports import FileReport

# Words in an unknown architecture's name that mark a projector, a draft or another kind of model.
_OTHER_KINDS = re.compile(
    r"clip|eagle|dflash|dspark|assistant|mtp|draft|tts|asr|speech|audio|voice|whisper|diffusion"
)

_STOPS_THE_MODEL_LOADER = {
    *(rule.id for rule in load_rules.RULES),
    "gguf.block-count",
    "gguf.split-duplicate-tensor",
    "gguf.split-missing-shard",
    "gguf.tokenizer-array-short",
}
_STOPS_THE_FILE_READER = {rule.id for rule in STRUCTURE_RULES} - {
    "gguf.boolean",
    "gguf.header-limit",
    "gguf.key-name",
    "gguf.tensor-shape",
    "gguf.text-encoding",
    "gguf.trailing-bytes",
}
_DOUBTFUL = {rule.id for rule in (*STRUCTURE_RULES, *content_rules.RULES)}


def check_loading(inspected: Mapping[str, Inspection]) -> Iterator[Located]:
    """Yield the load warnings of every language model among the inspected files."""
    # The quantisations of one model have the same keys and shapes, so they are compared once.
    latest: tuple[ModelHeader, list[Finding]] | None = None
    for path, header in language_models(inspected):
        if latest is None or latest[0] != header:
            latest = header, load_problems(header, load_table())
        findings = unknown_names(header, load_table()) + latest[1]
        yield from ((path, finding) for finding in findings)


def language_models(inspected: Mapping[str, Inspection]) -> Iterator[tuple[str, ModelHeader]]:
    """Each model's header, with the path that a loader is given: the file or the first shard."""
    for path, shards, whole in _group_shards(inspected):
        if not is_companion(path):
            spend(sum(len(shard.tensor_names) for shard in shards))
            header = ModelHeader.of_shards(shards, whole=whole)
            if header and _is_language_model(header):
                yield path, header


def _group_shards(
    inspected: Mapping[str, Inspection],
) -> Iterator[tuple[str, list[Inspection], bool]]:
    """Yield each model's first path, the shards that were seen, and whether those are all."""
    splits: defaultdict[SplitName, dict[int, Inspection]] = defaultdict(dict)
    for path, inspection in sorted(inspected.items()):
        if "gguf" not in inspection.facts:
            continue
        split = inspection.split
        if not split or (split.count or 0) <= 1:
            yield path, [inspection], True
        elif named := parse_shard_name(path):
            splits[named[0]][named[1]] = inspection
        elif split.number == 0:
            yield path, [inspection], False
    for name, by_number in splits.items():
        if (first := by_number.get(1)) and first.split and first.split.number == 0:
            shards = [by_number[number] for number in sorted(by_number) if number]
            tensors = sum(len(shard.tensor_names) for shard in shards)
            yield name.path(1), shards, tensors == first.split.total_tensors


def _is_language_model(header: ModelHeader) -> bool:
    if header.text("general.type") not in (None, "model"):
        return False
    sized = any(key.endswith((".block_count", ".embedding_length")) for key in header.keys)
    tokenized = any(key.startswith(TOKENIZER_PREFIX) for key in header.keys)
    layers = layers_of(header.tensors)
    embedded = "token_embd.weight" in header.tensors
    if sized + tokenized + bool(layers) < 2 or (header.whole and not layers and not embedded):
        return False
    if header.architecture in load_table()["architectures"]:
        return not _is_draft(header, layers)
    if _OTHER_KINDS.search(header.architecture or ""):
        return False
    return sized and tokenized and (not header.whole or (embedded and bool(layers)))


def _is_draft(header: ModelHeader, layers: set[int]) -> bool:
    """A draft for multi-token prediction has its model's keys, but only the last layers."""
    variables = Variables(header)
    total, last = variables["block_count"], variables["nextn_predict_layers"]
    return bool(0 < last < total and min(layers, default=0) >= total - last)


def will_load(header: ModelHeader | None, shards: Sequence[FileReport], *, strict: bool) -> Loads:
    """Sum up the findings on a model's shards as one answer: should llama.cpp load it?

    A yes needs a whole model, all of whose names the table's build knows.
    """
    table = load_table()
    unknown = {it.message for it in unknown_names(header, table)} if header else set()
    rules = {it.rule for shard in shards for it in shard.findings if it.message not in unknown}
    # The strict profile also refuses layouts that llama.cpp takes.
    if rules & _STOPS_THE_MODEL_LOADER or (rules & _STOPS_THE_FILE_READER and not strict):
        return Loads.NO
    if unknown or rules & _DOUBTFUL or not header or not header.whole:
        return Loads.UNKNOWN
    traced = "tensors" in table["architectures"].get(header.architecture or "", {})
    quantisation = shards[0].summary.get("quantisation")
    covered = traced and (quantisation is None or quantisation in table["quantisations"])
    return Loads.YES if covered else Loads.UNKNOWN


def trained_context(header: ModelHeader) -> int | None:
    """The length of context that the model declares, in tokens."""
    return int(Variables(header)["context_length"]) or None
