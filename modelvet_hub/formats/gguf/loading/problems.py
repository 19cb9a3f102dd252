"""Compares one model with the table, and reports each reason why llama.cpp would not load it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.gguf.loading import hyperparameters, load_rules
from modelvet_hub.formats.gguf.loading.formulas import Variables
from modelvet_hub.formats.gguf.loading.header import ARCHITECTURE, TOKENIZER_PREFIX, ModelHeader
from modelvet_hub.formats.gguf.loading.table import Architecture, LoaderTable
from modelvet_hub.formats.gguf.loading.tensors import TensorComparison
from modelvet_hub.formats.gguf.metadata import MAX_BLOCKS
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.rule import Rule
from modelvet_hub.model.wording import counted, quoted

_CLAUSES_SHOWN = 3
_STEPS_PER_LAYER = 150
_MODEL, _PRE, _TOKENS, _MERGES = (
    TOKENIZER_PREFIX + name for name in ("model", "pre", "tokens", "merges")
)


def load_problems(header: ModelHeader, table: LoaderTable) -> list[Finding]:
    """Report why the build would not load a language model, in one finding for each rule."""
    opening = f"llama.cpp {table['build']} will not load this model"
    return [
        Finding(rule.id, f"{opening}: {problem}.", advice=rule.advice)  # shown with the warning
        for rule, problem in _problems(header, table)
        if problem
    ]


def unknown_names(header: ModelHeader, table: LoaderTable) -> list[Finding]:
    """Report the model's architecture, tokenizer and tensor types where the build lacks them.

    These may just be newer than the table, so they do not say that the model will not load.
    """
    return [
        Finding(
            rule.id,
            f"The model's {kind}, {quoted(name)}, is unknown to build {table['build']} of "
            "llama.cpp. A newer build or another runtime may load it.",
        )
        for rule, kind, name in _unknown_names(header, table)
    ]


def _unknown_names(header: ModelHeader, table: LoaderTable) -> Iterator[tuple[Rule, str, str]]:
    architecture, model, pre = header.architecture, header.text(_MODEL), header.text(_PRE)
    if architecture is None:
        return
    if architecture not in table["architectures"]:
        # Whatever runtime knows the architecture will know the rest too.
        yield load_rules.ARCHITECTURE, "architecture", architecture
        return
    tokenizer = table["tokenizers"].get(model or "")
    if model is not None and tokenizer is None:
        yield load_rules.TOKENIZER, "tokenizer", model
    if (
        tokenizer
        and tokenizer["checks_pre_tokenizer"]
        and pre
        and pre not in table["pre_tokenizers"]
    ):
        yield load_rules.TOKENIZER, "pre-tokenizer", pre
    for name in sorted(header.tensor_types.difference(table["quantisations"])):
        yield load_rules.TENSOR_TYPE, "tensor type", name


def _problems(header: ModelHeader, table: LoaderTable) -> Iterator[tuple[Rule, str | None]]:
    name = header.architecture
    if name is None:
        yield load_rules.ARCHITECTURE, f"key '{ARCHITECTURE}' is absent or is not a string"
        return
    architecture = table["architectures"].get(name)
    if architecture is None:
        return

    keys = table["common_keys"] | architecture.get("keys", {})
    of_tokenizer = {key: keys.pop(key) for key in list(keys) if key.startswith(TOKENIZER_PREFIX)}
    in_tokenizer = list(_tokenizer_problems(header, table))
    in_tokenizer += hyperparameters.key_problems(header, of_tokenizer)
    yield load_rules.TOKENIZER, _joined(in_tokenizer)

    in_keys = list(hyperparameters.key_problems(header, keys))
    in_keys += hyperparameters.rope_scaling_problems(header, table["rope_scaling_types"])
    if in_keys:  # nothing can be worked out from such keys
        yield load_rules.HYPERPARAMETER, _joined(in_keys)
    else:
        yield from _problems_in_sizes(header, architecture)


def _problems_in_sizes(
    header: ModelHeader, architecture: Architecture
) -> Iterator[tuple[Rule, str | None]]:
    first = Variables(header)
    if not 0 < first["block_count"] <= MAX_BLOCKS:  # metadata.py reports this
        return
    spend(_STEPS_PER_LAYER * first["block_count"] + len(header.tensors))
    layers = [first.at(layer) for layer in range(first["block_count"])]
    if broken := hyperparameters.broken_limit(layers, architecture.get("limits", [])):
        yield load_rules.HYPERPARAMETER, broken
    elif header.whole and "tensors" in architecture:
        tensors = TensorComparison(header, layers, architecture["tensors"])
        yield load_rules.MISSING_TENSOR, tensors.missing()
        yield load_rules.SURPLUS_TENSOR, tensors.surplus()
        if first["vocabulary"]:
            yield load_rules.SHAPE, tensors.misshapen()


def _joined(clauses: Iterable[str]) -> str:
    found = list(clauses)
    rest = len(found) - _CLAUSES_SHOWN
    more = [f"and {counted(rest, 'more problem')} of this kind"] if rest > 0 else []
    return "; ".join(found[:_CLAUSES_SHOWN] + more)


def _tokenizer_problems(header: ModelHeader, table: LoaderTable) -> Iterator[str]:
    """A clause for each part of the tokenizer that is absent."""
    model, pre = header.text(_MODEL), header.text(_PRE)
    if model is None:
        if _MODEL not in header.keys:  # the check of types reports any other case
            yield f"it has no tokenizer, since key '{_MODEL}' is absent"
        return
    tokenizer = table["tokenizers"].get(model)
    if tokenizer is None:
        return
    tokens = header.keys.get(_TOKENS)
    if tokenizer["tokens"] and not (tokens and tokens.length):
        yield f"it has no tokens, since key '{_TOKENS}' is absent or empty"
    exempt = tokenizer.get("merges_unless")
    if exempt is not None and pre not in exempt and _MERGES not in header.keys:
        yield f"its BPE tokenizer has no merges, since key '{_MERGES}' is absent"
