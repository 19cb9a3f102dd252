"""The ways a part is written to a file and read back."""

from __future__ import annotations

import json
import pickle
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from modelvet_hub.bundle.packages import is_installed
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.wording import quoted

PICKLE_PROTOCOL = 5  # streams large buffers without copying them
_KEY_ORDER = "modelvet.order"


@dataclass(frozen=True)
class Serializer:
    save: Callable[[Any, Path], object]
    load: Callable[[Path], Any]
    suffix: str
    needs: tuple[str, ...] = ()  # each as "name>=major.minor"


def register_serializer(
    name: str,
    *,
    save: Callable[[Any, Path], object],
    load: Callable[[Path], Any],
    suffix: str = ".dat",
) -> None:
    """Add a way to store a part, in the process that saves and in the one that loads.

    `save(value, path)` writes one file, whose name ends in `suffix`. `load(path)` returns the
    value, and must be done with the file by then.
    """
    if name in _BUILT_IN:
        raise UsageError(f"The serializer {quoted(name)} is built in. Choose another name.")
    if not re.fullmatch(r"(\.[A-Za-z0-9_]+)+", suffix):
        raise UsageError(f"{quoted(suffix)} is not a file suffix such as '.pt'.")
    _registered[name] = Serializer(save, load, suffix)


def serializer_named(name: str) -> Serializer:
    """Look up a serializer. Raises UsageError if it is unknown or its packages are missing."""
    known = _BUILT_IN | _registered
    if name not in known:
        raise UsageError(
            f"There is no serializer {quoted(name)}. Add it with register_serializer; "
            f"those present are {', '.join(known)}."
        )
    if absent := [f'"{need}"' for need in known[name].needs if not is_installed(need)]:
        raise UsageError(f"The serializer {quoted(name)} needs `pip install {' '.join(absent)}`.")
    return known[name]


def save_pickle(value: object, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(value, file, PICKLE_PROTOCOL)


def load_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def _save_json(value: object, path: Path) -> None:
    with path.open("w", encoding="ascii") as file:
        json.dump(value, file)
    _check_json_keeps(value)


def _check_json_keeps(value: object) -> None:
    """Raise TypeError for a value that JSON would silently turn into something else."""
    if isinstance(value, tuple):
        raise TypeError("JSON would turn a tuple into a list")
    for plain in (dict, list, str, int, float):
        if isinstance(value, plain) and type(value) not in (plain, bool):
            kind = quoted(type(value).__name__)
            raise TypeError(f"JSON would turn a value of type {kind} into a plain {plain.__name__}")
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("JSON would turn a key that is not a string into one")
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            _check_json_keeps(item)


def _save_arrays(arrays: object, path: Path) -> None:
    import numpy
    from safetensors.numpy import save_file

    if not isinstance(arrays, Mapping) or not all(
        isinstance(array, numpy.ndarray) for array in arrays.values()
    ):
        raise TypeError("it is not a dict of NumPy arrays")
    # The library writes an array's memory as it lies, and sorts the names.
    in_c_order = {name: numpy.asarray(array, order="C") for name, array in arrays.items()}
    save_file(in_c_order, path, metadata={_KEY_ORDER: json.dumps(list(arrays))})
    path.chmod(path.parent.stat().st_mode & 0o666)  # it ignores the umask, too


def _load_arrays(path: Path) -> dict[str, Any]:
    # Mapping the file, as is the default, would double the resident memory.
    with import_module("safetensors").safe_open(path, "numpy", backend="pread") as file:
        return {name: file.get_tensor(name) for name in json.loads(file.metadata()[_KEY_ORDER])}


_BUILT_IN = {
    "json": Serializer(_save_json, lambda path: json.loads(path.read_bytes()), ".json"),
    "bytes": Serializer(lambda value, path: path.write_bytes(value), Path.read_bytes, ".dat"),
    "safetensors": Serializer(
        _save_arrays, _load_arrays, ".safetensors", ("safetensors>=0.8", "numpy>=1.21")
    ),
    "pickle": Serializer(save_pickle, load_pickle, ".pkl"),
    "joblib": Serializer(
        lambda value, path: import_module("joblib").dump(value, path),
        lambda path: import_module("joblib").load(path),
        ".joblib",
        ("joblib>=1.0",),
    ),
}
_registered: dict[str, Serializer] = {}


def save_without_parts(model: object, parts: Mapping[str, object], path: Path) -> None:
    """Pickle a model, with the name of the attribute in place of each of its `parts`.

    The name is a persistent id. So the model is neither copied nor changed, and every reference
    to a part, however deep, is restored to the same object.
    """
    attributes = {id(value): attribute for attribute, value in parts.items()}
    unreferenced = set(parts)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            attribute = attributes.get(id(value))
            unreferenced.discard(attribute)
            return attribute

    with path.open("wb") as file:
        Pickler(file, PICKLE_PROTOCOL).dump(model)
    for attribute in unreferenced:
        descriptor = getattr(type(model), attribute, None)
        if isinstance(descriptor, property) and descriptor.fset is None:
            raise UsageError(f"The part {quoted(attribute)} is computed, and could not be set.")


def load_with_parts(parts: Mapping[str, object], path: Path) -> Any:
    """Unpickle a model, and put its `parts` back."""
    unreferenced = dict(parts)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, attribute: str) -> object:
            unreferenced.pop(attribute, None)
            return parts[attribute]

    with path.open("rb") as file:
        model = Unpickler(file).load()
    # The model's own __getstate__ left these out.
    for attribute, value in unreferenced.items():
        setattr(model, attribute, value)
    return model
