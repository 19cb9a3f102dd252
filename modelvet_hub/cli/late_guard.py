"""Starting the guard at the moment a program imports huggingface_hub.

The library reads `HF_*` once, on import. Any sooner, and it would miss what the program sets,
and could send a mirror's token to the default Hub.
"""

from __future__ import annotations

import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType

from modelvet_hub.api.guarding import guard
from modelvet_hub.policy.policy import Policy

_LIBRARY = "huggingface_hub"


def guard_on_import(policy: Policy) -> None:
    spec = None if _LIBRARY in sys.modules else find_spec(_LIBRARY)
    if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _GuardingLoader(spec.origin, policy)
        sys.meta_path.insert(0, _Finder(spec))
    else:
        guard(policy)


class _GuardingLoader(SourceFileLoader):
    def __init__(self, path: str, policy: Policy) -> None:
        super().__init__(_LIBRARY, path)
        self._policy = policy

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        guard(self._policy)  # if this fails, so does the import


class _Finder(MetaPathFinder):
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        return self._spec if fullname == _LIBRARY else None
