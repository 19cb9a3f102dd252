"""Finding the private places in huggingface_hub that the guard takes over.

Replacing the public functions would miss code that has already imported them. Each place here is
reached on every call, however and whenever the public function was imported.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from typing import Any

# The arguments that the drop-ins know. A hook with any other might be misunderstood.
ARGUMENTS = frozenset(
    {
        *("repo_id", "filename", "subfolder", "repo_type", "revision"),
        *("allow_patterns", "ignore_patterns", "cache_dir", "local_dir"),
        *("force_download", "local_files_only", "dry_run", "max_workers", "tqdm_class"),
        *("token", "endpoint", "headers", "proxies", "etag_timeout"),
        *("library_name", "library_version", "user_agent"),
        *("use_auth_token", "resume_download", "force_filename", "local_dir_use_symlinks"),
    }
)


class HookError(RuntimeError):
    """The installed library is not built as the guard expects."""

    def __init__(self, problem: str) -> None:
        version = import_module("huggingface_hub").__version__
        super().__init__(
            f"Cannot guard huggingface_hub {version}: {problem}. Nothing is guarded. "
            "Upgrade modelvet-hub, or install a huggingface_hub that it supports."
        )


@dataclass(frozen=True)
class Hook:
    """One attribute through which the library calls a function, and the function it held."""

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
    resolve_revision: Hook | None  # from 1.26 on, loaders pin a branch's commit through this
    file_exists: Hook  # PEFT asks this before it picks a format
    model_info: Hook  # diffusers picks the files of a pipeline from this listing


def find_hooks() -> Hooks:
    """Find every hook. Raise `HookError` if one is missing or takes an unknown argument."""
    required = (
        _module_function("file_download", "_hf_hub_download_to_cache_dir"),
        _module_function("file_download", "_hf_hub_download_to_local_dir"),
        _decorated_body(_module_function("_snapshot_download", "snapshot_download")),
        _decorated_body(_module_function("file_download", "try_to_load_from_cache")),
    )
    for hook in required:
        if unknown := set(inspect.signature(hook.original).parameters) - ARGUMENTS:
            raise HookError(f"{hook.original.__name__} has new arguments {sorted(unknown)}")
    api = _module_function("hf_api", "HfApi").original

    def method(name: str) -> Hook:
        return _decorated_body(Hook(api, name, getattr(api, name, None)))  # type: ignore[arg-type]

    resolve = method("resolve_revision") if hasattr(api, "resolve_revision") else None
    return Hooks(*required, resolve, method("file_exists"), method("model_info"))


def _module_function(module_name: str, name: str) -> Hook:
    try:
        module = import_module(f"huggingface_hub.{module_name}")
        return Hook(module, name, getattr(module, name))
    except (ImportError, AttributeError):
        raise HookError(f"it has no {module_name}.{name}") from None


def _decorated_body(public: Hook) -> Hook:
    """Find the closure cell through which the library's decorator calls a public function."""
    body = getattr(public.original, "__wrapped__", None)
    for cell in getattr(public.original, "__closure__", None) or ():
        held = cell.cell_contents
        # A child of `run` that has its own copy of this package finds our replacement here.
        if body is not None and (held is body or getattr(held, "__wrapped__", None) is body):
            return Hook(cell, "cell_contents", held)
    raise HookError(f"{public.attribute} is not wrapped in the expected way")
