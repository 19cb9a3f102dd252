"""Rewriting the index of a sharded checkpoint so that it names the converted shards."""

from __future__ import annotations

import json

from modelvet_hub.convert.values import Unconvertible
from modelvet_hub.convert.writer import provenance
from modelvet_hub.model.converted_names import usual_name


def converted_index(data: bytes, path: str, sha256: str) -> bytes:
    """Return the safetensors index for the index `data`, which has this path and digest."""
    match json.loads(data):
        case {"weight_map": dict(shards), **rest} if all(type(s) is str for s in shards.values()):
            metadata = rest.get("metadata")
        case _:
            raise Unconvertible("has no `weight_map` that gives a file for each tensor")
    document = rest | {
        # transformers fails on an index without this key.
        "metadata": (metadata if isinstance(metadata, dict) else {}) | provenance(path, sha256),
        "weight_map": {tensor: usual_name(shard) or shard for tensor, shard in shards.items()},
    }
    return json.dumps(document, indent=2).encode() + b"\n"
