"""The table of formats. To add a format, write its folder and list the folder's row here."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Collection, Set

from modelvet_hub.formats import (
    configs,
    containers,
    gguf,
    indexes,
    lfs_pointers,
    nemo,
    pickles,
    safetensors,
    scripts,
    templates,
    yaml_configs,
)
from modelvet_hub.formats.format import Format
from modelvet_hub.formats.inspection import Role
from modelvet_hub.model.rule import Rule

_MODULES = {
    name: importlib.import_module(f"{__package__}.{name}")
    for name in ("onnx", "keras", "hdf5", "tensorflow", "tflite")
    if importlib.util.find_spec(f"{__package__}.{name}")
}
_EXPORTS: list[Format] = [each.FORMAT for each in _MODULES.values() if hasattr(each, "FORMAT")]
RULES: tuple[Rule, ...] = ()
if not hasattr(_keras := _MODULES["keras"], "FORMAT"):
    RULES = (
        Rule(
            "keras.code",
            "Keras model that can carry code",
            "A Keras model's config can hold Lambda layers and name functions to call while it "
            "loads. Keras's own guard has been bypassed (CVE-2025-1550) and was ignored for .h5 "
            "(CVE-2025-9905).",
            "Use a safetensors version of the model, or load this one only if you would run a "
            "program from its publisher.",
            waivable=True,
        ),
    )
    _EXPORTS.append(
        Format(
            "keras",
            _keras.__name__,
            _keras.typical_name,
            _keras.matches,
            RULES,
            weights=True,
            code_rules=("keras.code",),
        )
    )

FORMATS = (
    gguf.FORMAT,
    safetensors.FORMAT,
    templates.FORMAT,
    indexes.FORMAT,
    configs.FORMAT,
    yaml_configs.FORMAT,
    scripts.FORMAT,
    pickles.FORMAT,
    *_EXPORTS,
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
    """Return the format that can run code, if the name alone promises one."""
    if RULES and _keras.typical_name(name.lower()):
        return "keras"
    return "pickle" if pickles.FORMAT.kind_of(name) == pickles.NAMED_AS_PICKLE else None
