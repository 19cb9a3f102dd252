"""safetensors, the format that transformers and diffusers save weights in.

`check.py` is what the format table calls. The core verifies a file's structure, and `messages.py`
words what it finds. `shards.py` and `against_config.py` then look at a folder's files together, and
warn if the model will not load.
"""

import re

from modelvet_hub.formats.format import Format
from modelvet_hub.formats.inspection import HEAD_BYTES
from modelvet_hub.formats.safetensors import structure_rules
from modelvet_hub.formats.slices import slice_name
from modelvet_hub.model.findings import Severity
from modelvet_hub.model.rule import Rule

_ADVICE = "Ask the publisher to upload the config and the weights of the same model."

RULES: tuple[Rule, ...] = (
    Rule(
        "safetensors.missing-shard",
        "Numbered shards with some missing",
        "The name of a shard says how many there are. With one missing, some loaders fail after "
        "the download and some leave its weights uninitialised without a word.",
        "Ask the publisher to upload the missing shards, or take the model from another repo.",
        Severity.WARN,
        waivable=True,
    ),
    Rule(
        "safetensors.missing-layers",
        "Config with more layers than the weights",
        "transformers builds the layers that config.json asks for, and fills those without "
        "weights with random numbers. The model then loads and gives nonsense.",
        _ADVICE,
        Severity.WARN,
        waivable=True,
    ),
    Rule(
        "safetensors.embedding-size",
        "Embedding of another size than the config says",
        "transformers refuses weights whose shape is not the one that config.json implies. It "
        "often happens when tokens were added and the old config was uploaded.",
        _ADVICE,
        Severity.WARN,
        waivable=True,
    ),
)

_START = re.compile(rb'.{4}\0{4}[ \t\r\n]*\{[ \t\r\n]*"[^\0]{8}', re.DOTALL)


def by_name(name: str) -> str | None:
    return "whole" if name.endswith(".safetensors") else slice_name(name)


def by_content(head: bytes) -> bool:
    if not _START.match(head):
        return False
    # Other formats also start with a length and JSON; a short header shows which this is.
    end = 8 + int.from_bytes(head[:8], "little")
    return end > HEAD_BYTES or b'"data_offsets"' in head or b'"__metadata__"' in head


FORMAT = Format(
    "safetensors",
    f"{__name__}.check",
    by_name,
    by_content,
    rules=(*structure_rules.RULES, *RULES),
    weights=True,
    comes_in_sets=True,
)
