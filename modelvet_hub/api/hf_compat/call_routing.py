"""Sending the calls that reach the hooks to the gate, and the quirks of the loaders that call."""

from __future__ import annotations

import inspect
import os
import re
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from importlib import import_module
from itertools import islice
from pathlib import Path
from traceback import walk_stack
from types import ModuleType
from typing import Any, Protocol

from .hooks import Hook, HookError, find_hooks
from .on_import import AfterImport

_FRAMES_TO_CALLER = 10
_MAY_BE_CONVERTED = re.compile(r"\.(safetensors|bin|pt|pth|ckpt)\b")


class Downloads(Protocol):
    """The gate, as the hooks see it. The arguments have the names that the library gives them."""

    def file(self, **arguments: Any) -> Any:
        """Do the work of `hf_hub_download`."""

    def snapshot(self, **arguments: Any) -> Any:
        """Do the work of `snapshot_download`."""

    def is_intact(self, **arguments: Any) -> bool:
        """Check a cached file. Raise if it is refused, and return False if it is damaged."""

    def locked_commit(self, **arguments: Any) -> str | None:
        """Return the commit that a lock file gives for a repo's revision, if it gives one."""

    def converts(self) -> bool:
        """Tell whether checkpoints are converted. The methods below are called only if so."""

    def stored_copy(self, **arguments: Any) -> str | None:
        """Return the path that `file` would, if that takes no download and nothing refuses it."""

    def exists(self, **arguments: Any) -> bool:
        """Tell whether `file` knows this name, which may be that of a conversion."""

    def converted_names(self, *, paths: list[str]) -> list[str]:
        """List the safetensors names that conversion adds to a repo with these files."""


@dataclass
class _PipelineDownload:
    """One call of diffusers' `DiffusionPipeline.download`."""

    force_download: bool  # as its caller asked
    checked: bool = False


_pipeline: ContextVar[_PipelineDownload | None] = ContextVar("pipeline", default=None)


class Routing:
    """Takes over the hooks from its creation until `remove`. `downloads` may be replaced."""

    def __init__(self, downloads: Downloads) -> None:
        self.downloads = downloads
        hooks = find_hooks()
        self._installed: list[Hook] = []
        self._removed = False
        self._waiting = (
            AfterImport("diffusers.pipelines.pipeline_utils", self._guard_pipelines),
            AfterImport("transformers.safetensors_conversion", self._block_conversion_service),
        )
        for hook, replacement in (
            (hooks.to_cache, self._file),
            (hooks.to_local_dir, self._file),
            (hooks.snapshot, self._snapshot),
            (hooks.cache_lookup, self._cache_lookup),
            (hooks.resolve_revision, self._resolve_revision),
            (hooks.file_exists, self._file_exists),
            (hooks.model_info, self._model_info),
        ):
            if hook is not None:
                hook.install(partial(replacement, hook.original))
                self._installed.append(hook)

    def remove(self) -> None:
        """Leave the libraries as they were."""
        self._removed = True
        for waiting in self._waiting:
            waiting.cancel()
        for hook in self._installed:
            hook.remove()

    def _file(self, _original: object, **arguments: Any) -> Any:
        if pipeline := _pipeline.get():
            arguments["force_download"] = pipeline.force_download and arguments["force_download"]
        return self.downloads.file(**arguments)

    def _snapshot(self, _original: object, repo_id: str, **arguments: Any) -> Any:
        if pipeline := _pipeline.get():
            pipeline.checked = True
            if not pipeline.force_download:
                arguments.pop("force_download", None)
        # Judging the whole snapshot would refuse a tokenizer over weights that it never loads.
        if _is_called_from("transformers.utils.hub.list_repo_templates"):
            arguments["allow_patterns"] = "additional_chat_templates/"
        return self.downloads.snapshot(repo_id=repo_id, **arguments)

    def _cache_lookup(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        arguments = self._at_locked_commit(original, args, kwargs)
        found = original(**arguments)
        if _MAY_BE_CONVERTED.search(str(arguments["filename"])) and self.downloads.converts():
            # The library sees no conversion, and may have noted that the repo lacks its name.
            return self.downloads.stored_copy(**arguments)
        if not isinstance(found, str):
            return found
        # Check the commit that was found, whatever the ref says by now.
        depth = len(Path(arguments["filename"]).parts)
        arguments["revision"] = Path(found).parents[depth - 1].name
        # A damaged copy is no hit. The download that follows replaces or refuses it.
        return found if self.downloads.is_intact(**arguments) else None

    def _resolve_revision(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        return original(**self._at_locked_commit(original, args, kwargs))

    def _file_exists(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if original(*args, **kwargs):
            return True
        arguments = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
        api = arguments.pop("self")
        if arguments.get("token") is None:
            arguments["token"] = api.token
        if ".safetensors" not in arguments["filename"] or not self.downloads.converts():
            return False
        try:
            return self.downloads.exists(**arguments, endpoint=api.endpoint)
        except Exception as error:
            if type(error).__name__ not in ("RepositoryNotFoundError", "RevisionNotFoundError"):
                raise
            return False

    def _model_info(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Show diffusers the converted names. It asks for no file that this listing lacks."""
        info = original(*args, **kwargs)
        if info.siblings and _is_called_from("diffusers.") and self.downloads.converts():
            names = self.downloads.converted_names(paths=[s.rfilename for s in info.siblings])
            info.siblings += [type(info.siblings[0])(rfilename=name) for name in names]
        return info

    def _at_locked_commit(self, function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
        """Name a call's arguments. Under a lock, a branch stands for its locked commit."""
        arguments = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
        asked = {name: arguments.get(name) for name in ("repo_id", "repo_type")}
        asked["revision"] = commit_or_name(arguments.get("revision"))
        if commit := self.downloads.locked_commit(**asked):
            arguments["revision"] = commit
        return arguments

    def _block_conversion_service(self, module: ModuleType) -> None:
        """Keep transformers from sending the user's token to its service for converting pickles."""

        def refuse(*_: Any, **__: Any) -> None:
            raise OSError(
                "modelvet-hub does not let transformers send your token to its conversion "
                "service. To convert on this machine, use guard(convert=True) or `run --convert`."
            )

        if not self._removed and hasattr(module, "spawn_conversion"):
            hook = Hook(module, "spawn_conversion", module.spawn_conversion)
            hook.install(refuse)
            self._installed.append(hook)

    def _guard_pipelines(self, module: ModuleType) -> None:
        """Make diffusers call `snapshot_download` also for a pipeline that is already cached.

        It skips that call when the files that it wants exist, unless it is told to force the
        download. So it is told that, and the hooks take the order back out of its calls.
        """
        holder = getattr(module, "DiffusionPipeline", None)
        original = vars(holder).get("download") if holder else None
        if not isinstance(original, classmethod):
            raise HookError("diffusers has no DiffusionPipeline.download")
        if self._removed:
            return

        @wraps(original.__func__)
        def download(*args: Any, **kwargs: Any) -> Any:
            outer = _pipeline.get()  # a pipeline may download the pipelines that it is linked to
            force = outer.force_download if outer else bool(kwargs.get("force_download"))
            if kwargs.get("use_safetensors") and self.downloads.converts():
                kwargs["use_safetensors"] = None  # offline, it sees only the pickles' names
            call = _PipelineDownload(force)
            token = _pipeline.set(call)
            try:
                folder = original.__func__(*args, **{**kwargs, "force_download": True})
            finally:
                _pipeline.reset(token)
            if not call.checked:
                raise HookError("diffusers returned a cached pipeline without asking for its files")
            if outer:
                outer.checked = True
            return folder

        hook = Hook(holder, "download", original)  # type: ignore[arg-type]
        setattr(hook.holder, hook.attribute, classmethod(download))
        self._installed.append(hook)


def commit_or_name(revision: Any) -> Any:
    """Unwrap a `ResolvedRevision`, which reads as a branch's name but stands for a commit."""
    return getattr(revision, "resolved", revision)


def is_library_error(error: BaseException) -> bool:
    """Tell one of huggingface_hub's own exceptions, without importing that library."""
    return any(kind.__module__ == "huggingface_hub.errors" for kind in type(error).__mro__)


def library_settings() -> dict[str, Any]:
    """Return the settings that this process's huggingface_hub fixed when it was imported."""
    constants = import_module("huggingface_hub.constants")
    return {
        "endpoint": constants.ENDPOINT,
        "cache_dir": os.fspath(constants.HF_HUB_CACHE),
        "local_files_only": bool(constants.HF_HUB_OFFLINE),
    }


def _is_called_from(prefix: str) -> bool:
    """Tell whether a function whose dotted name starts this way is among the latest callers."""
    return any(
        f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}".startswith(prefix)
        for frame, _ in islice(walk_stack(inspect.currentframe()), _FRAMES_TO_CALLER)
    )
