"""GGUF, the format of llama.cpp: its checks, its rules and their messages.

`check.py` has the core verify one file's structure, and then looks at its metadata, tokenizer and
chat templates. `splits.py` compares the shards of a model, and `loading/` says whether llama.cpp
will load it.
"""

from modelvet_hub.formats.format import Format
from modelvet_hub.formats.gguf import content_rules, structure_rules
from modelvet_hub.formats.gguf.loading import load_rules
from modelvet_hub.formats.gguf.splits import parse_shard_name
from modelvet_hub.formats.slices import slice_name


def by_name(name: str) -> str | None:
    return "whole" if name.endswith(".gguf") else slice_name(name)


def by_content(head: bytes) -> bool:
    # Text can start with the word, but has no NUL where the version is.
    return head.startswith(b"GGUF") and b"\0" in head[4:8]


FORMAT = Format(
    "gguf",
    f"{__name__}.check",
    by_name,
    by_content,
    rules=(*structure_rules.RULES, *content_rules.RULES, *load_rules.RULES),
    weights=True,
    comes_in_sets=True,
    set_of=lambda path: (shard := parse_shard_name(path)) and shard[0],
)
