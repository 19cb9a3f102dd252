"""Comparing a model's keys with those that llama.cpp reads for its architecture."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from modelvet_hub.formats.gguf.loading.formulas import Variables, formula
from modelvet_hub.formats.gguf.loading.header import ModelHeader, Value
from modelvet_hub.formats.gguf.loading.table import KeySpec
from modelvet_hub.formats.gguf.metadata import kind_of
from modelvet_hub.model.wording import counted, quoted


class Limit(NamedTuple):
    """A value that fits every shape, but that llama.cpp cannot work with.

    Not every limit binds every architecture, so the table lists those that do.
    """

    broken: str  # a formula that is true at every layer of a model that breaks the limit
    problem: str  # a clause, in which {name} is the value of a variable


_HEADS, _KV_HEADS = "attention.head_count", "attention.head_count_kv"
_KEY, _VALUE, _ROPE = "attention.key_length", "attention.value_length", "rope.dimension_count"
_ONE_ROPE = f"not given('{_ROPE}_swa') and not given('{_KEY}_swa')"
_LATENT = f"{_KEY}_mla and {_VALUE}_mla"


def _is(name: str) -> str:
    return f"{name} is {{{name}}}"


def _above_zero(name: str) -> Limit:
    return Limit(f"not {name}", f"{name} is absent or 0, but must be above 0")


LIMITS = {
    "no-width": _above_zero("embedding_length"),
    "no-heads": _above_zero(_HEADS),
    "no-kv-heads": _above_zero(_KV_HEADS),
    "no-window": _above_zero("attention.sliding_window"),
    "uneven-groups": Limit(
        f"{_HEADS} % {_KV_HEADS}",
        f"{_is(_HEADS)}, which is not a multiple of {_KV_HEADS}, {{{_KV_HEADS}}}",
    ),
    "wide-rope": Limit(
        f"{_ROPE} > {_KEY} and {_ONE_ROPE}", f"{_is(_ROPE)}, but a head is only {{{_KEY}}} wide"
    ),
    "narrow-rope": Limit(
        f"{_ROPE} < {_KEY} and {_ONE_ROPE}",
        f"{_is(_ROPE)}, but must equal the width of a head, {{{_KEY}}}",
    ),
    "odd-rope": Limit(f"{_ROPE} % 2 and {_ONE_ROPE}", f"{_is(_ROPE)}, but must be even"),
    "unequal-heads": Limit(f"{_KEY} != {_VALUE}", f"{_is(_KEY)}, but {_is(_VALUE)}"),
    "latent-heads": Limit(
        f"{_LATENT} and {_KV_HEADS} > 1", f"{_is(_KV_HEADS)}, but latent attention needs 1"
    ),
    "latent-keys": Limit(
        f"{_LATENT} and {_KEY} != attention.kv_lora_rank + {_ROPE}",
        f"{_is(_KEY)}, but must be attention.kv_lora_rank plus {_ROPE}",
    ),
    "many-experts": Limit("expert_count > 512", f"{_is('expert_count')}, over the limit of 512"),
    "no-experts-used": Limit(
        "expert_count > 1 and not expert_used_count",
        f"{_is('expert_count')}, but expert_used_count is absent or 0",
    ),
    "too-many-experts-used": Limit(
        "expert_used_count > expert_count",
        f"{_is('expert_used_count')}, but {_is('expert_count')}",
    ),
    "uneven-expert-groups": Limit(
        "expert_count > 1 and expert_group_count > 1 and expert_count % expert_group_count",
        f"{_is('expert_count')}, which does not divide into {{expert_group_count}} groups",
    ),
    "expert-groups-used": Limit(
        "expert_count > 1 and expert_group_count > 1 and "
        "(not expert_group_used_count or expert_group_used_count >= expert_group_count)",
        f"{_is('expert_group_used_count')}, but must be above 0 and below expert_group_count, "
        "{expert_group_count}",
    ),
    "only-draft-layers": Limit(
        "nextn_predict_layers >= block_count",
        f"{_is('nextn_predict_layers')}, which leaves none of the {{block_count}} layers",
    ),
}


_WHOLE_NUMBERS = ("u32", "i32", "bool")  # in a list, llama.cpp takes any of them for another


def key_problems(header: ModelHeader, specs: Mapping[str, KeySpec]) -> Iterator[str]:
    """A clause for each key that is absent or has the wrong type or length."""
    variables = Variables(header)
    for pattern, spec in specs.items():
        key = pattern.format(arch=header.architecture)
        value = header.keys.get(key)
        if value is None:
            problem = "is absent" if spec.get("required") else None
        else:
            problem = _wrong_form(value, spec, variables["block_count"])
        if problem and formula(spec.get("read", "True"))(variables):
            yield f"key '{key}' {problem}"


def _wrong_form(value: Value, spec: KeySpec, layers: int) -> str | None:
    wanted, as_list = spec.get("type"), spec.get("list")
    if wanted is None or (value.length is not None and as_list is None):
        return None
    actual = kind_of(value.type, value.length)
    if value.length is None or as_list == "refused":
        right = value.length is None and value.type == wanted
        return None if right else f"is {actual}, but must be a single {wanted} value"
    if value.type not in (_WHOLE_NUMBERS if wanted in _WHOLE_NUMBERS else (wanted,)):
        return f"is {actual}, but its items must be {wanted} values"
    if as_list == "per-layer":
        right = value.length == layers or not layers
        return None if right else f"is {actual}, but the model has {counted(layers, 'layer')}"
    return None if value.length == as_list else f"is {actual}, but must have {as_list}"


def rope_scaling_problems(header: ModelHeader, known: Sequence[str]) -> Iterator[str]:
    kind = header.text(f"{header.architecture}.rope.scaling.type")
    if kind is not None and kind not in known:
        yield f"rope.scaling.type is {quoted(kind)}, which is none of {', '.join(known)}"


def broken_limit(layers: Sequence[Variables], names: Sequence[str]) -> str | None:
    """A clause about the first of the named limits that the model breaks."""
    for limit in map(LIMITS.__getitem__, names):
        if all(map(formula(limit.broken), layers)):
            return re.sub(r"\{(.*?)\}", lambda name: f"{layers[0][name[1]]:,}", limit.problem)
    return None
