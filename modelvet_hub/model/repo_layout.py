"""How a repo is laid out: which files are copies of others, and which the model needs.

The answers come from names and sizes, and from what the repo's own configs and indexes name. They
are only ever used to leave a file out, never to let one in. docs/pull.md has the common cases.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from enum import Enum, auto
from functools import cached_property

from modelvet_hub.model.listing import Entry
from modelvet_hub.model.weight_names import Framework, WeightName, weight_name


class Part(Enum):
    """The part that a file plays in its repo."""

    COPY = auto()  # the same weights are in another selected file
    CLUTTER = auto()  # no model loader reads it
    EXTRA = auto()  # it lies beside other weights, and is no copy of them
    NEEDED = auto()


_CLUTTER = re.compile(r"(?i)\w*_args\.(bin|pt|pkl)")
_TRAINING_STATE = re.compile(
    r"(?i)(optimizer|scheduler|scaler|rng_state|random_states|\w*_(optim|model)_states)"
    r"(_\d+)?\.(pt|pth|bin|pkl)"
)
# The stems under which transformers, diffusers and PEFT look for a folder's weights.
_LOADER_STEMS = ("model", "diffusion_model", "adapter_model")
_GENERIC_STEMS = (*_LOADER_STEMS, "weights", "checkpoint", "state_dict")
_EXPORTED_STEM = re.compile(
    r"((en|de)coder(_with_past)?_)?model([_.-].*)?|(de)?tokenizer|\d+(-\w+)?"
)
# Folders that hold the weights of the folder above them over again, for another runtime.
_EXPORT_FOLDERS = ("onnx", "openvino", "coreml", "tflite", "vae_decoder", "vae_encoder")
_SECOND_FOLDERS = (*_EXPORT_FOLDERS, "original", "metal")
_SAME_SIZE = 0.05
# Sizes are compared with this many models of a folder, so that the work stays linear in its files.
_LARGEST_COMPARED = 32


def is_training_state(name: str) -> bool:
    """Tell a file that is only read to resume training."""
    return _TRAINING_STATE.fullmatch(name) is not None


class Layout:
    """The selected files of one repo.

    `named` gives, for each path that a config or an index names, the files that name it.
    `unnamed_weights` are the safetensors and GGUF files whose names do not say so.
    """

    def __init__(
        self,
        entries: Mapping[str, Entry],
        named: Mapping[str, Collection[str]] | None = None,
        unnamed_weights: Collection[str] = (),
    ) -> None:
        self._entries = entries
        self._named = named or {}
        self._unnamed_weights = unnamed_weights

    def part(self, path: str) -> Part:
        """Say what part a file plays, supposing that it is a pickle."""
        entry = self._entries[path]
        if self._is_asked_for(path) or not self._weights:
            return Part.NEEDED
        if _CLUTTER.fullmatch(entry.name):
            return Part.CLUTTER
        if is_training_state(entry.name):
            return Part.EXTRA
        if self.is_copy(path):
            return Part.COPY
        if path in self._named or self._is_all_a_loader_has(entry):
            return Part.NEEDED
        home = self._home(path)
        beside = home in self._largest_plain
        return Part.EXTRA if beside or (not home and self._pipeline_bytes) else Part.NEEDED

    def has_other_weights(self, path: str) -> bool:
        """Tell whether an export lies beside or below weights that a loader would take instead."""
        if self._is_asked_for(path):
            return False
        folders = path.split("/")[:-1]
        above = ("/".join(folders[:depth]) for depth in range(len(folders) + 1))
        return any(each in self._largest_plain or self._has_native_weights(each) for each in above)

    def is_copy(self, path: str) -> bool:
        """Tell whether another selected file holds these weights, in a form that is preferred."""
        entry, home = self._entries[path], self._home(path)
        if self._is_asked_for(path):
            return False
        name = weight_name(entry.name)
        if home != entry.folder and _folder_after(home, path) in _EXPORT_FOLDERS:
            return self._has_native_weights(home)
        if name is None or _CLUTTER.fullmatch(entry.name) or is_training_state(entry.name):
            return False
        if not entry.folder and self._is_whole_pipeline(entry, name):
            return True
        size = self._weights.get(entry.folder, Counter())[name]
        return any(
            _repeats(name, size, other, other_size, apart=home != entry.folder)
            for other, other_size in self._rivals(home, name)
        )

    def not_minimal(self) -> Iterator[str]:
        """List the files that one set of weights, and loading it, can do without."""
        for path, entry in self._entries.items():
            is_clutter = _CLUTTER.fullmatch(entry.name) and self.part(path) is Part.CLUTTER
            if is_clutter or self.is_copy(path):
                yield path

    @cached_property
    def _weights(self) -> dict[str, Counter[WeightName]]:
        """The models in each folder, with the size of all their shards together."""
        folders: dict[str, Counter[WeightName]] = defaultdict(Counter)
        for path, entry in self._entries.items():
            if _CLUTTER.fullmatch(entry.name) or is_training_state(entry.name):
                continue
            name = weight_name(entry.name)
            if path in self._unnamed_weights:
                name = WeightName(Framework.SAFETENSORS, entry.name)
            if name and not name.is_index:
                folders[entry.folder][name] += entry.size
        return dict(folders)

    @cached_property
    def _by_stem(self) -> dict[tuple[str, str], list[tuple[WeightName, int]]]:
        models = defaultdict(list)
        for folder, names in self._weights.items():
            for name, size in names.items():
                models[folder, name.stem].append((name, size))
        return dict(models)

    @cached_property
    def _pipeline_bytes(self) -> int:
        """The size of the largest part of a diffusers pipeline, or 0 if this is none."""
        if "model_index.json" not in self._entries:
            return 0
        return max(
            (
                min(sizes)
                for folder, names in self._weights.items()
                if folder and "/" not in folder
                if (sizes := [size for name, size in names.items() if _is_loaded(name)])
            ),
            default=0,
        )

    @cached_property
    def _largest_plain(self) -> dict[str, list[tuple[WeightName, int]]]:
        """The largest safetensors and GGUF models of each folder that has any."""
        plain = {
            folder: [model for model in names.most_common() if model[0].framework.is_plain_data]
            for folder, names in self._weights.items()
        }
        return {folder: models[:_LARGEST_COMPARED] for folder, models in plain.items() if models}

    def _rivals(self, home: str, name: WeightName) -> Iterator[tuple[WeightName, int]]:
        """List the models that this one could be a copy of. A folder may hold thousands more."""
        for stem in {name.stem, *_LOADER_STEMS}:
            yield from self._by_stem.get((home, stem), ())
        if name.stem in _GENERIC_STEMS:
            yield from self._largest_plain.get(home, ())

    def _home(self, path: str) -> str:
        """The folder whose model a file belongs to: its own, or the one above onnx/ or the like."""
        folders = path.split("/")[:-1]
        for depth, folder in enumerate(folders):
            is_second = folder.lower() in _SECOND_FOLDERS
            if is_second and "/".join(folders[: depth + 1]) not in self._named:
                return "/".join(folders[:depth])
        return "/".join(folders)

    def _has_native_weights(self, folder: str) -> bool:
        return folder in self._native_folders or (not folder and self._pipeline_bytes > 0)

    @cached_property
    def _native_folders(self) -> frozenset[str]:
        """The folders where transformers or diffusers would find weights."""
        return frozenset(
            folder for folder, names in self._weights.items() if any(map(_is_loaded, names))
        )

    def _is_asked_for(self, path: str) -> bool:
        """Tell whether a loader is sent to this file even when it has the preferred weights.

        The index of a set of pickles names its shards too, but is read only in their absence.
        """
        senders = (weight_name(posixpath.basename(by)) for by in self._named.get(path, ()))
        return any(
            name is None or (name.framework.is_plain_data and not self._is_spare(path, name))
            for name in senders
        )

    def _is_spare(self, path: str, index: WeightName) -> bool:
        """Tell whether a file is a shard of the very model that its index is named after."""
        name = weight_name(posixpath.basename(path))
        return name is not None and (name.framework, name.stem) == (index.framework, index.stem)

    def _is_whole_pipeline(self, entry: Entry, name: WeightName) -> bool:
        """Tell a single-file checkpoint at the root of a diffusers pipeline."""
        if not self._pipeline_bytes or "lora" in name.stem:
            return False
        is_large = (
            name.framework is Framework.SAFETENSORS and entry.size >= self._pipeline_bytes / 2
        )
        return is_large or entry.name.lower().endswith(".ckpt")

    def _is_all_a_loader_has(self, entry: Entry) -> bool:
        """Tell the main weights of a folder that holds only a small head or adapter besides."""
        name = weight_name(entry.name)
        if name is None or name.stem not in _LOADER_STEMS or name.framework is not Framework.TORCH:
            return False
        if entry.folder in self._named:  # a module of its own, with no twin
            return True
        if self._home(entry.path) != entry.folder:
            return False
        plain = self._largest_plain.get(entry.folder, [])
        if any(other.framework is Framework.GGUF for other, _ in plain):
            return False
        own_size = self._weights.get(entry.folder, Counter())[name]
        return sum(size for _, size in plain) < own_size / 4


def _is_native(name: WeightName) -> bool:
    return name.framework in (Framework.SAFETENSORS, Framework.TORCH)


def _is_loaded(name: WeightName) -> bool:
    """Tell the weights that transformers, diffusers or PEFT would find by their name."""
    return _is_native(name) and name.stem in _LOADER_STEMS


def _folder_after(home: str, path: str) -> str:
    return path.removeprefix(home).lstrip("/").partition("/")[0].lower()


def _repeats(name: WeightName, size: int, other: WeightName, other_size: int, apart: bool) -> bool:
    """Tell whether one model is a spare copy of another. `apart` puts it in a folder of its own."""
    if not _is_native(other) or name.framework is Framework.GGUF:
        return False
    # Without the plain precision a loader finds nothing, unless its caller names a variant.
    if other.variant not in ("", name.variant):
        return False
    is_preferred = (other.framework, other.variant, False) < (name.framework, name.variant, apart)
    if name.stem == other.stem and name.framework is not Framework.PICKLE:
        return is_preferred
    if name.stem == "consolidated":  # Meta's and Mistral's own format
        return other.stem == "model" and other.framework <= name.framework
    if name.framework is Framework.EXPORT:
        return other.stem in _LOADER_STEMS and _EXPORTED_STEM.fullmatch(name.stem) is not None
    same_size = abs(size - other_size) <= _SAME_SIZE * other_size
    is_pickle_of_it = other.framework.is_plain_data and not name.framework.is_plain_data
    return same_size and is_pickle_of_it and name.stem in _GENERIC_STEMS
