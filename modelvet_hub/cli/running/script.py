"""`run SCRIPT.py` and `run -m`: running a program in this process, as `python` would."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from modelvet_hub.api.guarding import GatedDownloads, Guard
from modelvet_hub.api.hf_compat.call_routing import is_library_error
from modelvet_hub.api.hf_compat.hooks import HookError
from modelvet_hub.api.hf_compat.on_import import AfterImport
from modelvet_hub.cli.running import bootstrap
from modelvet_hub.cli.running.inheritance import environment_for
from modelvet_hub.cli.running.refusals import Refusals, causes
from modelvet_hub.model.errors import UsageError
from modelvet_hub.policy.policy import Policy

_DOORS = ("modelvet_hub.api.guarding", "modelvet_hub.api.drop_ins")


def heed_the_environment() -> None:
    """Start again without `python -E`, which pipx puts in the commands that it installs.

    multiprocessing passes that flag on, and its children would then never load the guard.
    """
    if sys.flags.ignore_environment and os.name == "posix":
        os.execv(sys.executable, [sys.executable, "-P", "-m", "modelvet_hub", *sys.argv[1:]])


def prepare(command: list[str], is_module: bool, policy: Policy) -> Callable[[], None]:
    """Put this process and its children behind the gate, and return the call that runs it."""
    refusals = Refusals()
    guard = Guard(GatedDownloads(policy, refusals.remember))
    os.environ.update(environment_for(policy))
    _require_program(command[0], is_module)
    bootstrap.cover_subprocesses(os.environ[bootstrap.VARIABLE])
    AfterImport("huggingface_hub", lambda _: guard.__enter__())
    return partial(_run, command, is_module, refusals)


def _require_program(name: str, is_module: bool) -> None:
    """Put the program's folder first on the import path, and see that the program exists."""
    folder = str(Path.cwd() if is_module else Path(name).resolve().parent)
    sys.path[: 0 if sys.flags.safe_path else 1] = [folder]
    # Only the top package is looked up: finding a submodule would run its parents.
    top = name.partition(".")[0]
    if is_module and not (top and find_spec(top)):
        raise UsageError(f"There is no module named {name}.")
    if not is_module and not Path(name).exists():
        raise UsageError(
            f"There is no script {name}. To run any other program, put -- before its name."
        )


def _run(command: list[str], is_module: bool, refusals: Refusals) -> None:
    sys.argv = list(command)
    try:
        if is_module:
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(Path(command[0]).absolute()), run_name="__main__")
    except Exception as error:
        if (code := _explain(error, refusals)) is None:
            raise
        sys.exit(code)


def _explain(error: Exception, refusals: Refusals) -> int | None:
    """Print why the program ended and return the exit code, or None if the error is its own."""
    from modelvet_hub.cli import terminal

    frames = traceback.walk_tb(error.__traceback__)
    modules = {frame.f_globals.get("__name__") for frame, _ in frames}
    if isinstance(error, ImportError) and modules <= {__name__, "runpy"}:
        terminal.show_error(f"{error}.")  # the program was not found, so none of it ran
        return 2
    if refusal := refusals.behind(error):
        refusals.show(refusal)
        return 1
    chain, earlier = list(causes(error)), refusals.latest()
    from_the_gate = next(filter(_came_from_the_gate, reversed(chain)), None)
    if from_the_gate:
        terminal.show_error(str(from_the_gate))
    elif earlier or any(map(is_library_error, chain)):
        traceback.print_exception(error)
    else:
        return None
    if earlier is None:
        return 3
    # A loader may swallow a refusal and fail later, as diffusers does when it tries a pickle.
    terminal.show_error("Before that error, the gate had refused a model:")
    refusals.show(earlier)
    return 1


def _came_from_the_gate(error: BaseException) -> bool:
    """Tell whether this is the gate's way of saying that it could not check a file."""
    frames = traceback.walk_tb(error.__traceback__)
    in_a_door = any(frame.f_globals.get("__name__") in _DOORS for frame, _ in frames)
    return isinstance(error, HookError) or (
        in_a_door and (isinstance(error, OSError) or is_library_error(error))
    )
