"""The guard inside a Python that cannot import this package, such as another environment's.

The hooks are installed here, but each call is passed, as a line of JSON, to a worker process in
the Python that has modelvet-hub. The worker checks the files and writes them into this program's
own cache, then answers with the path or with the error to raise.
"""

from __future__ import annotations

import builtins
import inspect
import json
import os
import subprocess
import threading
from collections.abc import Iterable, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from .call_routing import commit_or_name, library_settings


class ModelRejectedError(OSError):
    """Stands in for the package's own class. It has the same text, and no report."""


class RelayedDownloads:
    """The `Downloads` of `call_routing`, done by a worker that starts at the first call."""

    def __init__(self, command: list[str], variables: dict[str, str], locked: bool) -> None:
        self._command, self._variables, self._locked = command, variables, locked
        self._forget_worker()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_worker)

    def file(self, **arguments: Any) -> Any:
        return self._call("file", arguments)

    def snapshot(self, **arguments: Any) -> Any:
        return self._call("snapshot", arguments)

    def is_intact(self, **arguments: Any) -> bool:
        return self._call("is_intact", arguments) is True

    def converts(self, **arguments: Any) -> Any:
        return self._call("converts", arguments)

    def stored_copy(self, **arguments: Any) -> Any:
        return self._call("stored_copy", arguments)

    def exists(self, **arguments: Any) -> Any:
        return self._call("exists", arguments)

    def converted_names(self, **arguments: Any) -> Any:
        return self._call("converted_names", arguments)

    def locked_commit(self, **arguments: Any) -> str | None:
        return self._call("locked_commit", arguments) if self._locked else None

    def _forget_worker(self) -> None:
        self._lock = threading.Lock()
        self._worker: Any = None
        self._started_with: object = None

    def _call(self, method: str, arguments: dict[str, Any]) -> Any:
        for name, value in library_settings().items():
            arguments[name] = arguments.get(name) or value
        arguments["revision"] = commit_or_name(arguments.get("revision"))
        arguments.pop("tqdm_class", None)  # the worker draws its own bar
        request = json.dumps([method, arguments], default=_as_json)
        with self._lock:
            reply = self._exchange(request)
        if "error" in reply:
            raise _rebuilt_error(**reply["error"])
        return _rebuilt_result(reply["result"])

    def _exchange(self, request: str) -> Any:
        # The token and relative paths must mean to the worker what they mean here.
        state = dict(os.environ), os.getcwd()  # noqa: PTH109
        if self._worker is None or state != self._started_with:
            self._stop_worker()
            variables = {name: value for name, value in state[0].items() if name != "PYTHONHOME"}
            pipe = subprocess.PIPE
            self._worker = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, env={**variables, **self._variables}
            )
            self._started_with = state
        try:
            self._worker.stdin.write(request.encode() + b"\n")
            self._worker.stdin.flush()
            return json.loads(self._worker.stdout.readline())
        except BaseException as error:
            self._stop_worker()  # or its late answer would be taken for that of the next call
            if isinstance(error, (OSError, ValueError)):
                raise ConnectionError(
                    "modelvet-hub stopped before it had checked a file."
                ) from None
            raise

    def _stop_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.kill()
            worker.communicate()


def error_as_json(error: Exception) -> dict[str, Any]:
    """Describe an error in the worker, so that the other side can raise the like of it."""
    response = getattr(error, "response", None)
    return {
        "classes": [kind.__name__ for kind in type(error).__mro__],
        "message": str(error),
        "response": None if response is None else [response.status_code, dict(response.headers)],
        "snapshot_path": getattr(error, "snapshot_path", None),
    }


def _rebuilt_error(
    classes: list[str], message: str, response: Any, snapshot_path: str | None
) -> Exception:
    """Build the nearest class that exists here, where the library's version may be another."""
    known = {**vars(builtins), **vars(import_module("huggingface_hub.errors"))}
    known["ModelRejectedError"] = ModelRejectedError
    if "EntryNotFoundError" in classes and response:  # 1.0 gave this case a class of its own
        classes = ["RemoteEntryNotFoundError", "EntryNotFoundError"]
    kind = next(known[name] for name in classes if name in known)
    extras: dict[str, Any] = {"snapshot_path": snapshot_path}
    if response:
        status, headers = response
        extras["response"] = SimpleNamespace(status_code=status, headers=headers, request=None)
    taken = inspect.signature(kind.__init__).parameters
    error: Exception = kind(message, **{name: extras[name] for name in extras if name in taken})
    return error


def _rebuilt_result(result: Any) -> Any:
    if isinstance(result, list):
        return [_rebuilt_result(item) for item in result]
    if isinstance(result, dict):
        return import_module("huggingface_hub.file_download").DryRunFileInfo(**result)
    return result


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else os.fspath(value)
