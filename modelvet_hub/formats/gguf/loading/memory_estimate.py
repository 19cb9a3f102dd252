"""Estimating the memory that llama.cpp takes to run a model, with its default settings.

Those are one sequence, a 16-bit cache, flash attention and batches of 512 tokens.
"""

from __future__ import annotations

from modelvet_hub.formats.gguf.loading.formulas import Variables
from modelvet_hub.formats.gguf.loading.header import ModelHeader
from modelvet_hub.formats.gguf.loading.table import load_table
from modelvet_hub.model.overview import MemoryEstimate

_BATCH = 512
_CELLS_AT_ONCE = 256  # llama.cpp rounds a cache up to this
_HALF, _FLOAT = 2, 4  # bytes
_WINDOW, _PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"


def estimate_memory(header: ModelHeader, file_bytes: int, context: int) -> MemoryEstimate:
    """The model must be one that should load, so that its keys can be relied on."""
    first = Variables(header)
    architecture = load_table()["architectures"][header.architecture or ""]
    cells = _rounded(context)
    layers = [first.at(n) for n in range(first["block_count"] - first["nextn_predict_layers"])]
    cache = sum(_state_bytes(layer) for layer in layers if _is_recurrent(layer))
    if first["attention.causal"] or not first["given:attention.causal"]:  # encoders keep nothing
        for layer in layers[: max(0, len(layers) - first["attention.shared_kv_layers"])]:
            windowed = _has_window(layer, header, architecture.get("window_period"))
            kept = min(cells, _rounded(first[_WINDOW] + _BATCH)) if windowed else cells
            cache += kept * _bytes_per_token(layer, windowed)
    return MemoryEstimate(context, file_bytes, cache, _work_bytes(first, header, cells))


def _rounded(cells: int) -> int:
    return -(-cells // _CELLS_AT_ONCE) * _CELLS_AT_ONCE


def _has(layer: Variables, *tensors: str) -> bool:
    return any(layer[f"has:blk.N.{tensor}"] for tensor in tensors)


def _is_recurrent(layer: Variables) -> bool:
    return _has(layer, "ssm_a", "shortconv.conv.weight", "time_mix_key.weight")


def _state_bytes(layer: Variables) -> int:
    width, inner, state = (
        layer["embedding_length"],
        layer["ssm.inner_size"],
        layer["ssm.state_size"],
    )
    convolved = inner + 2 * layer["ssm.group_count"] * state
    numbers = max(0, layer["ssm.conv_kernel"] - 1) * convolved + state * inner
    numbers += width * (max(0, layer["shortconv.l_cache"] - 1) + layer["wkv.head_size"])
    return int(_FLOAT * numbers)


def _has_window(layer: Variables, header: ModelHeader, default_period: int | None) -> bool:
    pattern = header.keys.get(f"{header.architecture}.{_PATTERN}")
    if not layer[_WINDOW]:
        return False
    if pattern and pattern.length:
        return bool(layer[_PATTERN])
    if default_period is None:
        return False
    period = layer[_PATTERN] if pattern else default_period
    return bool(not period or (layer["layer"] + 1) % period)


def _bytes_per_token(layer: Variables, windowed: bool) -> int:
    if not _has(layer, "attn_output.weight"):
        return 0
    key, value = (
        layer[f"{name}_swa" if windowed else name]
        for name in ("attention.key_length", "attention.value_length")
    )
    if layer["attention.key_length_mla"]:  # latent attention reads its values from the keys
        value = 0
    return int(_HALF * layer["attention.head_count_kv"] * (key + value))


def _work_bytes(first: Variables, header: ModelHeader, cells: int) -> int:
    """The larger of two moments: scoring the vocabulary, and the widest step inside a layer."""
    width = first["embedding_length"]
    experts = first["expert_used_count"] * (
        first["expert_feed_forward_length"] or first["feed_forward_length"]
    )
    in_layer = 3 * max(first["feed_forward_length"], experts) + 4 * width + cells * 3 // 2
    scoring = first["vocabulary"] + 2 * width if "output_norm.weight" in header.tensors else 0
    return int(_FLOAT * min(_BATCH, cells) * max(in_layer, scoring))
