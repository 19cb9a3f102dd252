"""What llama.cpp requires of each key: its type, its length as a list, and its presence."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from modelvet_hub.formats.gguf.loading.header import Value
from modelvet_hub.formats.gguf.loading.table import KeySpec
from scripts.loader_facts.conditions import ConditionFinder
from scripts.loader_facts.loader import Loader, Sample, Trace
from scripts.loader_facts.samples import ARCH

_ODD_LENGTH = 131  # of no model's layers in a sample
_REMOVALS = 16


def form_of_key(loader: Loader, sample: Sample, key: str) -> KeySpec:
    """Give the key a type and then a length that nothing takes, and read the complaints."""
    error = loader.trace(sample.changed({key: Value("u64", None, 1)})).error
    wanted = re.search(r"has wrong type u64 but expected type (\w+?)(llama_|$)", error)
    if not wanted or wanted[1] == "arr":
        return {}
    spec: KeySpec = {"type": "string" if wanted[1] == "str" else wanted[1]}
    error = loader.trace(sample.changed({key: Value("u32", _ODD_LENGTH, None)})).error
    if length := re.search(rf"wrong array length; expected (\d+), got {_ODD_LENGTH}", error):
        fixed = key.endswith("sections")  # their number may equal that of the layers by chance
        if fixed or int(length[1]) == sample.keys[f"{ARCH}block_count"].content:
            spec["list"] = int(length[1]) if fixed else "per-layer"
    elif "has wrong type arr" in error or "found array" in error:
        spec["list"] = "refused"
    return spec


def key_specs(
    loader: Loader, forms: Mapping[str, KeySpec], traces: Sequence[Trace], finder: ConditionFinder
) -> dict[str, KeySpec]:
    """Add to each key's form when it is read, and whether it is required then."""
    specs = {}
    for key, form in forms.items():
        read = finder.implying(np.array([key in trace.keys for trace in traces]))
        spec = form.copy()
        if _is_required(loader, key, [trace.sample for trace in traces if key in trace.keys]):
            spec["required"] = True
        if spec and read:
            specs[key] = spec if read == "True" else spec | {"read": read}
    return specs


def _is_required(loader: Loader, key: str, readers: Sequence[Sample]) -> bool:
    if not readers or any(key not in sample.keys for sample in readers):
        return False
    spread = readers[:: len(readers) // _REMOVALS + 1]
    return not any(loader.trace(sample.changed({key: None}), 0).loaded for sample in spread)
