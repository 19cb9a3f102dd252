"""What the load checks add to an audit of GGUF repos: `python -m benchmarks.loading`.

Two runs of one audit differ by more than the checks cost, so the checks are timed inside a
single run, with its imports and its table. The figures are processor time. There is no latency to
hide behind, so a real audit slows by less.
"""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Row, compile_product, show
from testkit.hub import Hub
from testkit.language_models.real_sizes import REAL_SIZES, hollow_repo_files
from testkit.machine import Machine

ROUNDS = 5
TARGET = 1.1
TIMED_AUDIT = """
import atexit, importlib, sys, time
from modelvet_hub.cli.app import main
import modelvet_hub.formats.gguf.splits, modelvet_hub.model.quants  # an audit needs these anyway

spent = []

def timed(function):
    def call(*arguments):
        start = time.thread_time()
        result = function(*arguments)
        spent.append(time.thread_time() - start)
        return result
    return call

models = timed(importlib.import_module)("modelvet_hub.formats.gguf.loading.language_models")
from modelvet_hub.formats.gguf.loading.header import HeaderRecorder as Recorder
models.check_loading = timed(lambda seen, check=models.check_loading: list(check(seen)))
Recorder.add_tensor, Recorder.facts = timed(Recorder.add_tensor), timed(Recorder.facts)
atexit.register(lambda: print(sum(spent), time.process_time(), file=sys.stderr))
main()
"""


def timed_audit(hub: Hub, repos: list[str]) -> tuple[float, float]:
    """Return the seconds of the load checks, and those of the whole audit."""
    with tempfile.TemporaryDirectory() as scratch:
        done = Machine(Path(scratch), hub.endpoint).python("-c", TIMED_AUDIT, "audit", *repos)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    checks, whole = map(float, done.stderr.split()[-2:])
    return checks, whole


def row(hub: Hub, label: str, repos: list[str]) -> Row:
    rounds = [timed_audit(hub, repos) for _ in range(ROUNDS)]
    checks, whole = map(statistics.median, zip(*rounds, strict=True))
    return Row(label, f"{checks:.3f} of {whole:.2f} s", whole / (whole - checks), TARGET)


def rows() -> Iterator[Row]:
    with Hub() as hub:
        for name, build in REAL_SIZES.items():
            hub.add(f"org/{name}", hollow_repo_files(build(), "Q4_0"))
        yield row(hub, "Audit of 1 GGUF, beside no load checks", ["org/llama_3_8b"])
        yield row(hub, "The same, 5 models", [f"org/{name}" for name in REAL_SIZES])
        model, files = REAL_SIZES["llama_3_8b"](), {}
        for number in range(10):
            files |= hollow_repo_files(model, "Q4_0", stem=f"model{number}")
        hub.add("org/quants", files)
        yield row(hub, "The same, 1 model in 10 quantisations", ["org/quants"])


if __name__ == "__main__":
    compile_product()
    sys.exit(show(rows()))
