"""Comparing the weights in a folder with the sizes that its config.json gives the model.

Only the files that transformers would load are compared, and only when all of their headers were
read. Wherever a layout is unfamiliar, nothing is said.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.inspection import Inspection, RepoView, beside
from modelvet_hub.formats.safetensors.shards import shard_sets
from modelvet_hub.model.findings import Finding, Located
from modelvet_hub.model.wording import counted, quoted

# How the name of the table of token embeddings ends.
EMBEDDINGS = (
    "embed_tokens.weight",
    "word_embeddings.weight",
    "tok_embeddings.weight",
    "embed_in.weight",
    "wte.weight",
)
_UNPACKED_TYPES = ("F16", "BF16", "F32", "F64")  # a quantised row may pack values together
_LAYER = re.compile(r"(?:^|\.)(?:layers?|h|blocks?)\.([0-9]{1,6})\.")
_NOT_TEXT = re.compile(r"vis(ion|ual)|image|audio|speech")


def check_against_configs(view: RepoView) -> Iterator[Located]:
    configs = {
        path: seen.facts["config"]
        for path, seen in view.inspected.items()
        if "config" in seen.facts and posixpath.basename(path) == "config.json"
    }
    whole_sets = {
        before: list(shards.paths.values())
        for (before, _, after), shards in shard_sets(view.inspected if configs else ()).items()
        if after == ".safetensors" and not shards.missing
    }
    for path, sizes in configs.items():
        weights = [view.inspected.get(each) for each in _loaded_with(path, view, whole_sets)]
        sound = [each for each in weights if each and each.format == "safetensors"]
        if len(sound) == len(weights) and not any(each.findings for each in sound):
            for finding in (*_check_layers(sizes, sound), *_check_embedding(sizes, sound)):
                yield path, finding


def _loaded_with(config: str, view: RepoView, whole_sets: dict[str, list[str]]) -> list[str]:
    """Return the paths of the weights that go with a config, in a loader's order of choice."""
    if view.inspected[config].references:  # it sends the loader to other weights or another config
        return []
    single, index = (beside(config, f"model.safetensors{end}") for end in ("", ".index.json"))
    if single in view.listed:
        return [single]
    if index in view.inspected:
        return list(view.inspected[index].referenced_from(index))
    return [] if index in view.listed else whole_sets.get(beside(config, "model-"), [])


def _check_layers(sizes: dict[str, Any], weights: Sequence[Inspection]) -> Iterator[Finding]:
    if "layers" not in sizes:
        return
    key, wanted = sizes["layers"]
    held: set[tuple[str, str]] = set()  # each layer, as the name of its stack and its number
    for shard in weights:
        spend(2 * len(shard.tensor_names) + sum(map(len, shard.tensor_names)) / 32)
        for name in shard.tensor_names:
            if layer := _LAYER.search(name):
                held.add((name[: layer.start(1)], layer[1]))
    # Some models spread their layers over several stacks, so all that may be for text count.
    count = sum(1 for stack, _ in held if not (sizes["multimodal"] and _NOT_TEXT.search(stack)))
    if 0 < count < wanted:
        yield Finding(
            "safetensors.missing-layers",
            f"Key {quoted(key)} asks for {counted(wanted, 'layer')}, but the weights hold "
            f"only {count:,}.",
        )


def _check_embedding(sizes: dict[str, Any], weights: Sequence[Inspection]) -> Iterator[Finding]:
    tables = {
        name: described
        for shard in weights
        for name, described in shard.facts.get("safetensors", {}).items()
    }
    if len(tables) != 1:
        return
    ((name, (dtype, *shape)),) = tables.items()
    if len(shape) != 2 or _NOT_TEXT.search(name):
        return
    rows, columns = shape
    packed = dtype not in _UNPACKED_TYPES
    if packed and columns == 1:  # bitsandbytes stores a 4-bit table as one long column
        return
    found = {"vocabulary": rows} if packed else {"vocabulary": rows, "width": columns}
    wrong = [sizes[size] for size in found if size in sizes and sizes[size][1] != found[size]]
    if wrong:
        stated = " and ".join(f"{quoted(key)} is {value:,}" for key, value in wrong)
        yield Finding(
            "safetensors.embedding-size",
            f"The embedding {quoted(name)} has {counted(rows, 'row')} of {columns:,}, "
            f"but {stated} in the config.",
        )
