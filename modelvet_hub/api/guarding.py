"""`guard`: sending the downloads that other libraries make through the gate."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from modelvet_hub.api.hf_compat.call_routing import Routing, library_settings
from modelvet_hub.api.policy_flags import PolicyFlags, bound_lock, with_absolute_paths
from modelvet_hub.model.address import Address
from modelvet_hub.model.converted_names import loader_names
from modelvet_hub.model.observer import Observer, logger
from modelvet_hub.policy.loading import PolicyArgument
from modelvet_hub.policy.policy import Policy, uses_signatures
from modelvet_hub.report.public import ModelRejectedError

_lock = threading.RLock()
_active: list[Guard] = []
_routing: Routing | None = None


def guard(
    policy: PolicyArgument = None, *, allow: Sequence[str] = (), convert: bool = False
) -> AbstractContextManager[None]:
    """Send every `hf_hub_download` and `snapshot_download` in this process through the gate.

    Called bare, it stays on. In a `with` statement, it ends with the block. While several guards
    are on, the newest one's policy holds, in every thread. `allow` lists rules to waive on top of
    the policy: the one given, or else that of the guard already on, or else the one in force.
    With `convert`, loaders get PyTorch checkpoints that hold only tensors as safetensors.
    """
    with _lock:
        older = _active[-1].downloads if _active else None
    flags = PolicyFlags(policy, allow, convert=convert)
    if older and (allow or convert) and policy is None:
        downloads = replace(older, policy=replace(flags, policy=older.policy).settle(Observer()))
    else:
        on_refusal = older.on_refusal if older else None
        downloads = GatedDownloads(flags.settle(Observer()), on_refusal)
    added = Guard(downloads)
    added.__enter__()
    return added


@dataclass
class GatedDownloads:
    """The drop-ins under one policy, in the form that the hooks call.

    `on_refusal` hears of each refusal before it is raised, since a loader may hide it. `upstreams`
    maps the address of a gate to the Hub behind it, which is then asked directly.
    """

    policy: Policy
    on_refusal: Callable[[ModelRejectedError], None] | None = None
    upstreams: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.policy = with_absolute_paths(self.policy)  # the program may change its working folder
        bound_lock(self.policy)  # a missing lock file should fail now, not inside a loader

    def file(self, **arguments: Any) -> Any:
        with self._reporting_refusals():
            return self._call("safe_hf_hub_download", arguments)

    def snapshot(self, **arguments: Any) -> Any:
        with self._reporting_refusals():
            return self._call("safe_snapshot_download", arguments)

    def is_intact(self, **arguments: Any) -> bool:
        with self._reporting_refusals():
            try:
                # A cache that another client filled may lack the repo's signature, its licence or
                # the commit's date. The Hub is asked then.
                if not uses_signatures(self.policy):
                    with suppress(ConnectionError):
                        self._call("safe_hf_hub_download", {**arguments, "local_files_only": True})
                        return True
                self._call("safe_hf_hub_download", arguments)
            except ModelRejectedError as error:
                findings = error.report.repos[0].all_findings()
                if any(finding.rule == "transfer.digest-mismatch" for _, finding in findings):
                    return False
                raise
        return True

    def converts(self, **_: Any) -> bool:
        return self.policy.convert

    def stored_copy(self, **arguments: Any) -> str | None:
        try:
            path: str = self._call("safe_hf_hub_download", {**arguments, "local_files_only": True})
            if uses_signatures(self.policy):  # as in `is_intact`
                path = self._call("safe_hf_hub_download", arguments)
        except OSError:  # a refusal too, which the download that follows will raise again
            return None
        return path

    def exists(self, **arguments: Any) -> bool:
        return bool(self._call("is_there_to_download", arguments))

    def converted_names(self, *, paths: list[str], **_: Any) -> list[str]:
        return list(loader_names(paths).values())

    def locked_commit(self, **arguments: Any) -> str | None:
        if (lock := bound_lock(self.policy)) is None:
            return None
        repo_type = arguments["repo_type"] or "model"
        entry = lock.find(Address(arguments["repo_id"], repo_type, arguments["revision"]))
        return entry.commit if entry else None

    def _call(self, drop_in: str, arguments: dict[str, Any]) -> Any:
        endpoint = arguments.get("endpoint") or library_settings()["endpoint"]
        arguments["endpoint"] = self.upstreams.get(endpoint, endpoint)
        # The drop-ins import huggingface_hub, and `run` starts the guard from inside that import.
        function = getattr(import_module("modelvet_hub.api.drop_ins"), drop_in)
        return function(**arguments, policy=self.policy)

    @contextmanager
    def _reporting_refusals(self) -> Iterator[None]:
        try:
            yield
        except ModelRejectedError as error:
            if self.on_refusal:
                self.on_refusal(error)
            raise


class Guard(AbstractContextManager[None]):
    """One entry on the stack of guards. The hooks are installed while the stack has any."""

    def __init__(self, downloads: GatedDownloads) -> None:
        self.downloads = downloads

    def __enter__(self) -> None:
        global _routing
        import_module("huggingface_hub")  # under `run`, this starts an older guard first
        with _lock:
            if _routing is None:
                _routing = Routing(self.downloads)
                logger.addFilter(_once)
            if self not in _active:
                _active.append(self)
            _routing.downloads = _active[-1].downloads

    def __exit__(self, *_: object) -> None:
        global _routing
        with _lock:
            if self not in _active or _routing is None:
                return
            _active.remove(self)
            if _active:
                _routing.downloads = _active[-1].downloads
                return
            _routing.remove()
            _routing = None
            logger.removeFilter(_once)
            _once.seen.clear()


class _Once(logging.Filter):
    """Drops repeated notices: a loader asks for the same file several times."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self.seen
        self.seen.add(record.getMessage())
        return is_new


_once = _Once()
