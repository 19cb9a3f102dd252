"""The names that PyTorch checkpoints get when they are converted to safetensors.

A checkpoint gets the name that its loader looks for first: `pytorch_model.fp16.bin` becomes
`model.fp16.safetensors`. Where the repo has a better claim to that name, `.safetensors` is added to
the whole name instead, so that a conversion never takes the place of another file.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache

_SUFFIX = ".safetensors"
_VARIANT_OR_SHARD = r"(?:\.\w+|-\d+-of-\d+)*"
# What transformers, sentence-transformers, diffusers and PEFT look for when they find no
# safetensors. An index's variant follows `.index`.
_LOADED = re.compile(
    r"(?P<folder>(?:.*/)?)(?:pytorch_(?=model)|(?!model))"
    r"(?P<stem>(?:(?:diffusion_pytorch_|adapter_)?model|pytorch_lora_weights|learned_embeds)"
    rf"{_VARIANT_OR_SHARD})\.bin(?P<index>(?:\.index(?:\.\w+)?\.json)?)",
    re.DOTALL,
)
_OTHER = re.compile(r"(.*[^/])\.(?:bin|pt|pth|ckpt)((?:\.index(?:\.\w+)?\.json)?)", re.DOTALL)
_SHARD_OR_INDEX = re.compile(r"-\d+-of-\d+|\.safetensors(?:\.index)?|\.json\Z")


def usual_name(path: str) -> str | None:
    """Return the converted path of a checkpoint or of its index, if nothing else claims it."""
    if loaded := _LOADED.fullmatch(path):
        return f"{loaded['folder']}{loaded['stem']}{_SUFFIX}{loaded['index']}"
    other = _OTHER.fullmatch(path)
    return f"{other[1]}{_SUFFIX}{other[2]}" if other else None


def likely_source(name: str) -> str | None:
    """Return the checkpoint that a loader would try next, if a repo lacks this safetensors file."""
    path = re.sub(r"(?<![^/])(?=model[^/]*\Z)", "pytorch_", name).replace(_SUFFIX, ".bin")
    return path if _LOADED.fullmatch(path) and usual_name(path) == name else None


def converted_name(path: str, paths: Collection[str]) -> str:
    """Return the path that a checkpoint's conversion has in a repo with these files."""
    return usual_names(paths).get(path, path + _SUFFIX)


def usual_names(paths: Collection[str]) -> Mapping[str, str]:
    """Map each file that may have its usual name to it. No other model has that name."""
    return _usual_names(frozenset(paths))


def is_loader_source(path: str, paths: Collection[str]) -> bool:
    """Tell a checkpoint or index that a loader finds by its name, for want of safetensors."""
    return _LOADED.fullmatch(path) is not None and path in usual_names(paths)


def loader_names(paths: Collection[str]) -> dict[str, str]:
    """Map each of the files that `is_loader_source` tells to its converted path."""
    return {path: name for path, name in usual_names(paths).items() if _LOADED.fullmatch(path)}


@lru_cache(maxsize=4)
def _usual_names(paths: frozenset[str]) -> dict[str, str]:
    taken = {_model_of(path) for path in paths if _SUFFIX in path}
    taken.update(
        path.partition(f"{_SUFFIX}/")[0].lower() for path in paths if f"{_SUFFIX}/" in path
    )
    named = {path: name for path in sorted(paths) if (name := usual_name(path))}
    loaded = {path: name for path, name in named.items() if _LOADED.fullmatch(path)}
    others = {path: name for path, name in named.items() if path not in loaded}
    usual = {}
    for group in (loaded, others):
        claims = Counter(name.lower() for name in group.values())  # some disks ignore case
        for path, name in group.items():
            is_whole_name = name.removesuffix(_SUFFIX) in paths  # a.bin.pt beside a.bin
            if claims[name.lower()] == 1 and _model_of(name) not in taken and not is_whole_name:
                usual[path] = name
        taken.update(map(_model_of, group.values()))
    return usual


def _model_of(path: str) -> str:
    """Reduce a safetensors path to what a model's single file, its shards and its index share."""
    return _SHARD_OR_INDEX.sub("", path.lower())
