"""Random headers for one architecture.

Free samples have unrelated sizes, so that only the right formula explains a shape. Runnable samples
have sizes that fit together, so that many of them run. Nothing here is a claim about llama.cpp: a
sample that does not load is simply dropped.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from modelvet_hub.formats.gguf.loading.formulas import Variables, formula
from modelvet_hub.formats.gguf.loading.header import Value
from modelvet_hub.formats.gguf.loading.table import KeySpec
from scripts.loader_facts.loader import Sample

ARCH = "{arch}."
TOKEN_TYPES = "tokenizer.ggml.token_type_count"

# llama.cpp tells a few models apart by their vocabulary, which chance would never hit.
TELLING_VOCABULARY = 128_256

# Keys that count layers, and so need small values.
LAYER_KEYS = (
    "leading_dense_block_count",
    "nextn_predict_layers",
    "attention.shared_kv_layers",
    "full_attention_interval",
    "interleave_moe_layer_step",
    "moe_every_n_layers",
    "attention.sliding_window_pattern",
)

# Some architectures load or run only if these hold. Each is applied to some of the samples.
_TIES = {
    "embedding_length": "attention.head_count * attention.key_length",
    "attention.value_length": "attention.key_length",
    "rope.dimension_count": "attention.key_length",
    "attention.value_length_swa": "attention.key_length_swa",
    "rope.dimension_count_swa": "attention.key_length_swa",
    "ssm.inner_size": "2 * embedding_length",
    "ssm.state_size": "ssm.inner_size // ssm.time_step_rank",
    "dense_2_feat_in": "embedding_length",
    "dense_3_feat_out": "embedding_length",
    "token_shift_count": "2",
}
_LATENT_ATTENTION = {
    "rope.dimension_count": "4",
    "attention.key_length": "attention.kv_lora_rank + 4",
    "attention.value_length": "attention.kv_lora_rank",
    "attention.head_count_kv": "1",
}
_RUNNABLE = {
    "context_length": (256,),
    "attention.head_count": (4, 8),
    "attention.head_count_kv": (1, 2, 4),
    "attention.key_length_mla": (16, 32),
    "expert_gating_func": (1, 2),
    "experts_per_group": (1, 2),
    "n_deepstack_layers": (0, 1),
    "shortconv.l_cache": (3,),
    "ssm.conv_kernel": (4,),
    "ssm.group_count": (1, 2),
    "ssm.time_step_rank": (4, 8),
    **dict.fromkeys(LAYER_KEYS, (1, 2, 2)),
    "leading_dense_block_count": (0, 1, 1, 4),
}
_ALTERNATING = (
    "attention.head_count_kv",
    "feed_forward_length",
    "attention.sliding_window_pattern",
)
_SELDOM_RUNNABLE = (
    "attention.causal",
    "attention.key_length_swa",
    "attention.value_length_swa",
    "attention.shared_kv_layers",
    "embedding_length_out",
    "nextn_predict_layers",
    "pooling_type",
    "rope.dimension_count_swa",
)


def number(value: int) -> Value:
    return Value("u32", None, value)


def text(value: str) -> Value:
    return Value("string", None, value)


def strings(count: int) -> Value:
    return Value("string", count, None)


class Sampler:
    """Draws samples from the keys and the optional tensors that have been met so far."""

    def __init__(self, architecture: str, rope_scaling_types: list[str]) -> None:
        self.architecture = architecture
        self.keys: dict[str, KeySpec] = {}
        self.missed: set[str] = set()  # keys whose absence has stopped a sample
        self.optional_tensors: set[str] = set()
        self._rope_scaling_types = rope_scaling_types
        self._random = random.Random(architecture)

    def free(self, layers: int | None = None) -> Sample:
        draw = self._random
        layers = layers or (draw.randint(9, 24) if self._chance(0.05) else draw.randint(1, 8))
        sample = self._draw(layers, self._free_number, runnable=False)
        return self._tied(sample, {k: v for k, v in _TIES.items() if self._chance(0.35)})

    def runnable(self) -> Sample:
        sample = self._alternating(self._draw(4, self._runnable_number, runnable=True))
        if f"{ARCH}attention.kv_lora_rank" in self.keys and self._chance(0.5):
            return with_values(sample, _LATENT_ATTENTION)
        return self._tied(sample, {k: v for k, v in _TIES.items() if self._chance(0.9)})

    def _alternating(self, sample: Sample) -> Sample:
        """Hybrid models run only with layers of both kinds, so some samples get two kinds."""
        for name in _ALTERNATING:
            key = ARCH + name
            is_list = self.keys.get(key, {}).get("list") == "per-layer"
            if is_list and self._chance(0.8 if name in LAYER_KEYS else 0.35):
                items = [0, self._runnable_number(name)] * 2
                sample = sample.changed({key: Value("u32", len(items), items)})
        return sample

    def partly_fused(self, sample: Sample) -> Sample:
        """Some hybrids run only with a fused attention tensor in one kind of layer alone."""
        if self._chance(0.5):
            return sample
        return replace(sample, absent=sample.absent | {f"blk.{n}.attn_qkv.weight" for n in (1, 3)})

    def _draw(self, layers: int, draw_number: Callable[[str], int], runnable: bool) -> Sample:
        draw = self._random
        left_out, lists = draw.choice((0.0, 0.2, 0.5)), not runnable and self._chance(0.35)
        keys = {
            "tokenizer.ggml.model": text("llama"),
            "tokenizer.ggml.tokens": strings(draw.randint(6, 40)),
            TOKEN_TYPES: number(draw.randint(1, 5)),
        }
        for key, spec in self.keys.items():
            name = key.removeprefix(ARCH)
            absence = 0.9 if runnable and name in _SELDOM_RUNNABLE else left_out
            if key in self.missed:
                absence = 0 if runnable else 0.02
            if not self._chance(absence):
                keys[key] = self._value(name, spec, layers if lists else None, draw_number)
        keys[f"{ARCH}block_count"] = number(layers)
        denied = draw.choice((0.0, 0.0, 0.1, 0.5) if runnable else (0.0, 0.15, 0.5, 0.5, 0.85))
        absent = frozenset(name for name in sorted(self.optional_tensors) if self._chance(denied))
        return Sample(self.architecture, keys, absent).changed(self._experts(runnable))

    def _value(
        self, name: str, spec: KeySpec, layers: int | None, draw_number: Callable[[str], int]
    ) -> Value:
        kind, as_list = spec.get("type"), spec.get("list")
        if kind is None:
            return strings(self._random.randint(1, 5))
        if kind == "string":
            return text(self._random.choice(self._rope_scaling_types))
        if kind == "f32":
            return Value(kind, None, None)
        if kind == "bool":
            return Value(kind, None, self._random.randint(0, 1))
        if isinstance(as_list, int):
            return Value(kind, as_list, [1] * as_list)
        if as_list == "per-layer" and layers and self._chance(0.7):
            usual, varied = draw_number(name), self._chance(0.5)
            items = [draw_number(name) if varied else usual for _ in range(layers)]
            gaps = self._random.choice((0, 0.4, 0.4))
            return Value(kind, layers, [0 if self._chance(gaps) else item for item in items])
        return Value(kind, None, draw_number(name))

    def _free_number(self, name: str) -> int:
        if name in LAYER_KEYS:
            return self._random.randint(0, 4)
        if name == "vocab_size" and self._chance(0.4):
            return TELLING_VOCABULARY
        if name in ("embedding_length", "attention.key_length_mla"):
            return self._random.randint(60, 400)
        return self._random.randint(0, 1) if self._chance(0.1) else self._random.randint(2, 50)

    def _runnable_number(self, name: str) -> int:
        return self._random.choice(_RUNNABLE.get(name, (8, 16, 32)))

    def _experts(self, runnable: bool) -> dict[str, Value | None]:
        draw = self._random
        count = draw.choice((0, 4, 8) if runnable else (0, 0, 0, 1, *draw.sample(range(2, 40), 4)))
        groups = count % 2 == 0 and count > 2 and self._chance(0.3)
        explicit = count or self._chance(0.3)
        used = min(count, 2 if runnable else draw.randint(1, 6))
        return {
            f"{ARCH}expert_count": number(count) if explicit else None,
            f"{ARCH}expert_used_count": number(used) if explicit else None,
            f"{ARCH}expert_group_count": number(2) if groups else None,
            f"{ARCH}expert_group_used_count": number(1) if groups else None,
        }

    def _tied(self, sample: Sample, ties: Mapping[str, str]) -> Sample:
        return with_values(sample, {k: v for k, v in ties.items() if ARCH + k in sample.keys})

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability


def with_values(sample: Sample, formulas: Mapping[str, str | None]) -> Sample:
    """Set keys one after another to the values of formulas, or remove them."""
    for name, source in formulas.items():
        value: Any = source and number(max(0, formula(source)(Variables(sample.header()))))
        sample = sample.changed({ARCH + name: value})
    return sample
