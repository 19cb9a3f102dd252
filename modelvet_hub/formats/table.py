"""The table of formats. To add a format, write its folder and list the folder's row here."""

from __future__ import annotations

from collections.abc import Collection, Set

from modelvet_hub.formats import (
    configs,
    containers,
    gguf,
    hdf5,
    indexes,
    keras,
    lfs_pointers,
    nemo,
    onnx,
    pickles,
    safetensors,
    scripts,
    templates,
    tensorflow,
    tflite,
    yaml_configs,
)
from modelvet_hub.formats.inspection import Role

FORMATS = (
    gguf.FORMAT,
    safetensors.FORMAT,
    templates.FORMAT,
    indexes.FORMAT,
    configs.FORMAT,
    yaml_configs.FORMAT,
    scripts.FORMAT,
    pickles.FORMAT,
    onnx.FORMAT,
    keras.FORMAT,
    hdf5.FORMAT,
    tensorflow.FORMAT,
    tflite.FORMAT,
    nemo.FORMAT,
    containers.ZIP,
    containers.TAR,
    containers.COMPRESSED,
    lfs_pointers.FORMAT,
)

# The formats of weights that cannot run code.
WEIGHT_FORMATS = tuple(row.name for row in FORMATS if row.weights and not row.runs_code)
# The formats that can run code as they are loaded, each with the rules that say so.
CODE_FORMATS = {row.name: row.code_rules for row in FORMATS if row.runs_code}
MAY_BE_COMPRESSED = tuple(row.name for row in FORMATS if row.may_be_compressed)


def gives_roles(path: str, roles: Set[Role] = frozenset()) -> bool:
    """Whether a file of this name, in these roles, can change how other files are checked."""
    name = path.rpartition("/")[2]
    return any(row.gives_roles and row.kind_of(name, roles) in row.gives_roles for row in FORMATS)


def siblings_of(paths: Collection[str], others: Collection[str]) -> set[str]:
    """Return those of `others` that are judged together with any of `paths`, as shards are."""
    found: set[str] = set()
    for set_of in (row.set_of for row in FORMATS if row.set_of):
        if sets := {key for path in paths if (key := set_of(path))}:
            found.update(path for path in others if set_of(path) in sets)
    return found


def needs_listing(path: str) -> bool:
    """Whether a file of this name may be one of a set, whose checks look for the other members."""
    name = path.rpartition("/")[2]
    return any(row.comes_in_sets and row.kind_of(name) for row in FORMATS)


def is_named_weights(name: str) -> bool:
    """Whether the name ends in that of a format of weights that cannot run code."""
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.lower() in WEIGHT_FORMATS


def code_format_by_name(name: str) -> str | None:
    """Return the format that is refused whatever it holds, if the name alone promises it."""
    return "pickle" if pickles.FORMAT.kind_of(name) == pickles.NAMED_AS_PICKLE else None
