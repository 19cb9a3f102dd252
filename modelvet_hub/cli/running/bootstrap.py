"""The first thing to run in a Python below `modelvet-hub run`. It waits for huggingface_hub.

Like `hf_compat.relay`, this module keeps to Python 3.8, the standard library and relative imports.
It imports little until a program uses the Hub, so that other programs start as fast as before.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module

from ...api.hf_compat.on_import import AfterImport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

VARIABLE = "MODELVET_RUN"
STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")  # noqa: PTH118, PTH120
_ENV_POSITION = 10  # among the arguments of subprocess.Popen


def start() -> None:
    """Guard this process as its environment says, and see that its children are guarded too."""
    if inherited := os.environ.get(VARIABLE):
        AfterImport("huggingface_hub.constants", lambda module: _leave_view(module, inherited))
        AfterImport("huggingface_hub", lambda _: _guard(inherited))
        cover_subprocesses(inherited)


def child_environment(environment: Mapping[Any, Any], inherited: str) -> dict[str, str]:
    """Return a copy of `environment` in which any Python starts with the guard."""
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    folders = variables["PYTHONPATH"].split(os.pathsep) if variables.get("PYTHONPATH") else []
    others = [folder for folder in folders if folder != STARTUP_FOLDER]
    variables["PYTHONPATH"] = os.pathsep.join([STARTUP_FOLDER, *others])
    variables.setdefault(VARIABLE, inherited)
    return variables


def cover_subprocesses(inherited: str) -> None:
    """Keep the guard in children that get an environment, or a PYTHONPATH, of their own."""

    def patch(subprocess: Any) -> None:
        original = subprocess.Popen.__init__

        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            given = os.environ if kwargs.get("env") is None else kwargs["env"]
            needed = child_environment(given, inherited)
            if len(args) <= _ENV_POSITION and needed != given:
                kwargs["env"] = needed
            original(self, *args, **kwargs)

        subprocess.Popen.__init__ = import_module("functools").wraps(original)(__init__)

    AfterImport("subprocess", patch)


def _leave_view(constants: Any, inherited: str) -> None:
    """Use the real cache, since the guard checks each file in it and can say why it refuses one."""
    behind_view = import_module("json").loads(inherited)["behind_view"]
    constants.HF_HUB_CACHE = behind_view.get(constants.HF_HUB_CACHE, constants.HF_HUB_CACHE)


def _guard(inherited: str) -> None:
    run = import_module("json").loads(inherited)
    if run["prefix"] == sys.prefix and _has_this_package():
        import_module("modelvet_hub.cli.running.inheritance").guard_this_process(inherited)
        return
    compat = f"{__name__.partition('.')[0]}.api.hf_compat"
    worker = [run["python"], "-P", "-m", "modelvet_hub.cli.running.worker"]
    variables = {VARIABLE: inherited, "PYTHONPATH": run["import_path"]}
    relay = import_module(f"{compat}.relay").RelayedDownloads(worker, variables, run["locked"])
    import_module(f"{compat}.call_routing").Routing(relay)


def _has_this_package() -> bool:
    """Tell whether `import modelvet_hub` would load the very copy that this file is part of."""
    spec = import_module("importlib.util").find_spec("modelvet_hub")
    folders = spec and spec.submodule_search_locations
    return any(__file__.startswith(f"{folder}{os.sep}") for folder in folders or ())
