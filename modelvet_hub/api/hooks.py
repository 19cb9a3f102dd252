"""The private places in huggingface_hub that the guard takes over, and nothing else.

Each is reached on every call, however and whenever the public function was imported.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from typing import Any

import huggingface_hub

from modelvet_hub.errors import CouldNotCheck


class HookError(CouldNotCheck, RuntimeError):
    def __init__(self, problem: str) -> None:
        super().__init__(
            f"Cannot guard huggingface_hub {huggingface_hub.__version__}: {problem}. Nothing is "
            "guarded. Upgrade modelvet-hub, or install an earlier huggingface_hub."
        )


@dataclass(frozen=True)
class Hook:
    holder: object
    attribute: str
    original: Callable[..., Any]

    def install(self, replacement: Callable[..., Any]) -> None:
        # The library's decorator asks for the function's name.
        setattr(self.holder, self.attribute, wraps(self.original)(replacement))

    def remove(self) -> None:
        setattr(self.holder, self.attribute, self.original)


@dataclass(frozen=True)
class Hooks:
    to_cache: Hook
    to_local_dir: Hook
    snapshot: Hook
    cache_lookup: Hook  # transformers reads a warm cache through this, with no download call


def find_hooks(understood: Collection[str]) -> Hooks:
    """Raises HookError unless every hook is there and takes only `understood` arguments."""
    hooks = Hooks(
        _module_function("file_download", "_hf_hub_download_to_cache_dir"),
        _module_function("file_download", "_hf_hub_download_to_local_dir"),
        _decorated_body("_snapshot_download", "snapshot_download"),
        _decorated_body("file_download", "try_to_load_from_cache"),
    )
    for hook in vars(hooks).values():
        if unknown := set(inspect.signature(hook.original).parameters).difference(understood):
            raise HookError(f"{hook.original.__name__} has new arguments {sorted(unknown)}")
    return hooks


def _module_function(module_name: str, name: str) -> Hook:
    try:
        module = import_module(f"huggingface_hub.{module_name}")
        return Hook(module, name, getattr(module, name))
    except (ImportError, AttributeError):
        raise HookError(f"it has no {module_name}.{name}") from None


def _decorated_body(module_name: str, name: str) -> Hook:
    """The cell through which the library's argument-checking decorator calls the function."""
    public = _module_function(module_name, name).original
    body = getattr(public, "__wrapped__", None)
    for cell in getattr(public, "__closure__", None) or ():
        if body is not None and cell.cell_contents is body:
            return Hook(cell, "cell_contents", body)
    raise HookError(f"{name} is not wrapped in the expected way")
