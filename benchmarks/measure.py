"""Running a command for its time and memory, and printing figures beside their targets."""

import compileall
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import modelvet_core
import modelvet_hub
from testkit.machine import Machine

# A child's peak memory starts from its parent's, so a small parent does the measuring.
_STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_RSS_PER_MIB = 1 << 20 if sys.platform == "darwin" else 1 << 10


class Row(NamedTuple):
    work: str
    figures: str
    value: float
    target: float | None = None
    unit: str = "x"


class Cost(NamedTuple):
    seconds: float
    mib: float


def compile_product() -> None:
    """An install has bytecode, as `hf` does; an editable checkout may not."""
    for package in (modelvet_core, modelvet_hub):
        compileall.compile_dir(package.__path__[0], quiet=1)


def cost(machine: Machine, command: Sequence[str]) -> Cost:
    program = Path(sys.executable).parent / command[0]
    done = machine.python("-c", _STOPWATCH, program, *command[1:])
    if done.returncode:
        raise subprocess.SubprocessError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return Cost(seconds, peak / _RSS_PER_MIB)


def show(rows: Iterable[Row]) -> int:
    """The exit code: 1 if a target is missed."""
    missed = False
    for row in rows:
        verdict = ""
        if row.target is not None:
            verdict = f"target <= {row.target:g}: {'met' if row.value <= row.target else 'MISSED'}"
            missed |= row.value > row.target
        print(f"{row.work:52}{row.figures:>26} {row.value:8.2f}{row.unit:5} {verdict}", flush=True)
    return int(missed)
