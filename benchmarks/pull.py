"""`pull` beside `hf download` over HTTP, on loopback: `python -m benchmarks.pull`.

Needs about 12 GiB of temporary disk space.
"""

import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Row, compile_product, cost, show
from testkit import models
from testkit.hub import Blob, Hub
from testkit.machine import Machine

MIB, GIB = 1 << 20, 1 << 30
OURS, THEIRS = ("modelvet-hub", "pull", "org/m"), ("hf", "download", "org/m")
SIDE_FILES = {
    "config.json": '{"model_type": "llama"}',
    "tokenizer_config.json": '{"chat_template": "{% for m in messages %}{{ m }}{% endfor %}"}',
    "tokenizer.json": '{"vocab": "%s"}' % ("word " * 400_000),
    "README.md": "# A model\n",
}


def weights(folder: Path, size: int) -> Path:
    path, block = folder / f"{size}.safetensors", os.urandom(MIB)
    with path.open("wb") as file:
        file.write(models.safetensors_header({"weight": size}))
        file.writelines([block] * (size // MIB))
    return path


def race(work: str, hub: Hub, folder: Path, target: float, rounds: int, cached: bool) -> Row:
    """The two take turns, each with a cache of its own, and the medians are compared."""
    machines = {command: Machine(folder / command[0], hub.endpoint) for command in (OURS, THEIRS)}
    times: dict[tuple[str, ...], list[float]] = {OURS: [], THEIRS: []}
    for _ in range(rounds + cached):
        for command, machine in machines.items():
            os.sync()
            times[command].append(cost(machine, command).seconds)
            if not cached:
                shutil.rmtree(machine.home)
    ours, theirs = (statistics.median(series[cached:]) for series in times.values())
    for machine in machines.values():
        shutil.rmtree(machine.home, ignore_errors=True)
    return Row(work, f"{ours:.2f} / {theirs:.2f} s", ours / theirs, target)


def peak_memory(folder: Path, size: int) -> Row:
    tokens = [f"{index:030}" for index in range(263_000)]
    header, _ = models.gguf_header({"tokenizer.ggml.tokens": tokens}, {"weight": (size // 4,)})
    with Hub() as hub:
        hub.add("org/m", {"m.gguf": Blob(header, len(header) + size)})
        machine = Machine(folder / "memory", hub.endpoint)
        peak = cost(machine, OURS).mib
        shutil.rmtree(machine.home)
    return Row(
        f"Peak memory, {size // GIB} GiB", f"{len(header) / 1e6:.0f} MB header", peak, 128, " MiB"
    )


def header_requests(folder: Path) -> Row:
    merges = ["x" * 32] * 400_000
    with Hub() as hub:
        hub.add("org/m", {"m.gguf": models.gguf({"tokenizer.ggml.merges": merges})})
        cost(Machine(folder / "requests", hub.endpoint), (*OURS, "--dry-run"))
        return Row("Requests to inspect a 16 MB header", "listing included", len(hub.log), 8, "")


def rows(folder: Path) -> Iterator[Row]:
    with Hub() as hub:
        hub.add("org/m", {"model.safetensors": weights(folder, GIB)})
        yield race("1 GiB, loopback", hub, folder, 0.7, rounds=5, cached=False)
        hub.add(
            "org/m", {**hub.repos["org/m"].commits[hub.repos["org/m"].refs["main"]], **SIDE_FILES}
        )
        yield race("A cached repo", hub, folder, 1.2, rounds=9, cached=True)
    with Hub(rate=40e6, latency=0.03) as hub:
        hub.add("org/m", {"model.safetensors": weights(folder, 256 * MIB)})
        yield race(
            "256 MiB, 40 MB/s a connection, 30 ms", hub, folder, 0.33, rounds=3, cached=False
        )
    yield header_requests(folder)
    for size in (GIB, 10 * GIB):
        yield peak_memory(folder, size)


if __name__ == "__main__":
    compile_product()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(show(rows(Path(scratch))))
