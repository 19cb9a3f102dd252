"""The part of a GGUF's header that llama.cpp's loader looks at: keys, shapes and types."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from modelvet_core import Entry
from modelvet_hub.formats.gguf.metadata import MAX_BLOCKS, name_in
from modelvet_hub.formats.inspection import Inspection

ARCHITECTURE = "general.architecture"
TOKENIZER_PREFIX = "tokenizer.ggml."

# Real language models stay far below these. A file past one gets no load warnings.
MAX_TENSORS = 32_768
MAX_KEYS = 512

# Any key may be a list with one 4-byte number for each layer.
KEEP = {"": 4 * MAX_BLOCKS}

_MAX_TEXT = 128
_OTHER_KEYS = (ARCHITECTURE, "general.name", "general.type", TOKENIZER_PREFIX, "xielu.")
_ITEM_FORMATS = {"u32": "I", "i32": "i", "bool": "B"}

Shape = tuple[int, ...]


class Value(NamedTuple):
    """One key's value. `content` is None where no check needs it, as for floats and tokens."""

    type: str
    length: int | None  # None for a single value
    content: int | str | list[int] | None


@dataclass(frozen=True)
class ModelHeader:
    """A whole model: the keys of its first shard and the tensors of all that were seen."""

    keys: Mapping[str, Value]
    tensors: Mapping[str, Shape]
    whole: bool = True  # False if a shard was not seen
    # Left out of comparisons, so that the quantisations of one model are equal.
    tensor_types: frozenset[str] = field(default=frozenset(), compare=False)

    @classmethod
    def of_shards(cls, shards: Sequence[Inspection], *, whole: bool) -> ModelHeader | None:
        """Join shards, the first one first. None if one of them was not recorded."""
        tensors: dict[str, Shape] = {}
        for shard in shards:
            if not (facts := shard.facts.get("gguf")):
                return None
            shapes = [tuple(shape) for shape in facts["shapes"]]
            for name, number in zip(shard.tensor_names, facts["shape_of"], strict=True):
                tensors[name] = shapes[number]
        keys = {key: Value(*value) for key, value in shards[0].facts["gguf"]["keys"].items()}
        types = frozenset(name for it in shards for name in it.facts["gguf"]["types"])
        return cls(keys, tensors, whole, types)

    def text(self, key: str) -> str | None:
        value = self.keys.get(key)
        return value.content if value and isinstance(value.content, str) else None

    @property
    def architecture(self) -> str | None:
        return self.text(ARCHITECTURE)


class HeaderRecorder:
    """Collects the shapes of one file as the core reads them, each distinct shape once."""

    def __init__(self) -> None:
        self._numbers: dict[Shape, int] = {}
        self._shape_of: list[int] = []

    def add_tensor(self, name: str, shape: Shape) -> None:
        if len(self._shape_of) <= MAX_TENSORS:
            self._shape_of.append(self._numbers.setdefault(shape, len(self._numbers)))

    def facts(self, metadata: Mapping[str, Entry], types: Sequence[str]) -> dict[str, Any]:
        """Return what was recorded, with the keys and tensor types, as `Inspection.facts`."""
        wanted = (f"{name_in(metadata, ARCHITECTURE)}.", *_OTHER_KEYS)
        entries = [
            entry
            for key, entry in metadata.items()
            if len(key) <= _MAX_TEXT and (key.startswith(wanted) or key.endswith(".block_count"))
        ]
        if len(entries) > MAX_KEYS or len(self._shape_of) > MAX_TENSORS:
            return {}
        keys = {entry.key: [entry.type, entry.count, _content(entry)] for entry in entries}
        shapes = [list(shape) for shape in self._numbers]
        tensors = {"shapes": shapes, "shape_of": self._shape_of, "types": list(types)}
        return {"gguf": {"keys": keys, **tensors}}


def _content(entry: Entry) -> int | str | list[int] | None:
    if entry.count is not None:
        item = _ITEM_FORMATS.get(entry.type)
        if item and entry.complete and entry.count <= MAX_BLOCKS:
            return list(struct.unpack(f"<{entry.count}{item}", entry.data))
        return None
    if entry.type == "string":
        return entry.data[:_MAX_TEXT].partition(b"\0")[0].decode(errors="replace")
    return entry.data[0] if entry.type == "bool" else entry.integer
