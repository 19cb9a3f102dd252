"""`modelvet-hub run`: its options and examples. `running/` does the work."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from modelvet_hub.cli import options

EXAMPLES = """
modelvet-hub run train.py --epochs 3
modelvet-hub run --policy modelvet.toml -m my_package.serve --port 8000
modelvet-hub run -- llama-cli -hf org/model-GGUF:Q4_K_M
modelvet-hub run --locked -- torchrun train.py
"""
# Everything after the program's name is the program's.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


class Handover(BaseException):
    """Carries the program out of typer, which would catch and reword its exceptions."""

    def __init__(self, program: Callable[[], None]) -> None:
        self.program = program


def run(
    command: Annotated[
        list[str],
        Argument(
            metavar="PROGRAM",
            help="A Python script or module, or after -- any command; then its arguments.",
        ),
    ],
    module: Annotated[bool, Option("-m", help="Run a module, as `python -m` does.")] = False,
    locked: options.Locked = False,
    lockfile: options.Lockfile = None,
    convert: options.Convert = False,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Run a program, and check what it and its children download from the Hub."""
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.cli.running import script
    from modelvet_hub.model.observer import Observer

    after_dashes = sys.argv[-len(command) - 1] == "--"
    is_python = module or not after_dashes or _is_script(command[0])
    if is_python:
        script.heed_the_environment()
    in_force = PolicyFlags(
        policy,
        allow or (),
        strict,
        trusted_keys,
        require_signature,
        locked,
        lockfile,
        convert=convert,
    ).settle(Observer())
    if is_python:
        raise Handover(script.prepare(command, module, in_force))
    # Not before now: this loads huggingface_hub, which must first see what a script sets.
    from modelvet_hub.cli.running.command import run_command

    run_command(command, in_force)


def _is_script(name: str) -> bool:
    """Tell whether a name after `--` is a Python program here, rather than a command."""
    path = Path(name)
    return path.exists() and (path.suffix == ".py" or shutil.which(name) is None)
