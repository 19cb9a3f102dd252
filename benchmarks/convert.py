"""`pull --convert` beside a pull under a waiver, and beside torch: `python -m benchmarks.convert`.

Name some of the groups to run only those. `time` needs about 7 GiB of temporary disk space, and
`large` 42 GiB. With `--torch PYTHON`, `time` also converts with that Python's torch.
"""

import argparse
import io
import os
import shutil
import statistics
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Cost, Row, compile_product, cost, show
from testkit import checkpoints
from testkit.hub import Hub
from testkit.machine import Machine

MIB, GIB = 1 << 20, 1 << 30
TENSOR_BYTES = 64 * MIB
_ZEROS = bytes(MIB)
PULL = ("modelvet-hub", "pull", "org/m")
WAIVED, CONVERTED = (*PULL, "--allow", "pickle.tensors-only"), (*PULL, "--convert")
WITH_TORCH = """
import sys, torch, safetensors.torch
safetensors.torch.save_file(torch.load(sys.argv[1], weights_only=True), sys.argv[2])
"""


def checkpoint(folder: Path, size: int) -> Path:
    """Write a checkpoint of float tensors. A large one's data is left as holes in the file."""
    path, tensors = folder / "pytorch_model.bin", size // TENSOR_BYTES
    block = os.urandom(MIB) if size <= 2 * GIB else _ZEROS
    with _Sparse(path, "w") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", checkpoints.state_dict(tensors, TENSOR_BYTES // 4))
        for number in range(tensors):
            with archive.open(f"archive/data/{number}", "w") as member:
                for _ in range(TENSOR_BYTES // MIB):
                    member.write(block)
        archive.writestr("archive/version", "3\n")
    return path


class _Sparse(io.FileIO):
    """A file that skips over blocks of zeros."""

    def write(self, data):
        if data != _ZEROS:
            return super().write(data)
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


def measured(hub: Hub, folder: Path, commands: list[tuple], rounds: int) -> list[Cost]:
    """Let the commands take turns, each from an empty cache. Gives median time and peak memory."""
    costs: list[list[Cost]] = [[] for _ in commands]
    machine = Machine(folder, hub.endpoint)
    for _ in range(rounds):
        for command, series in zip(commands, costs, strict=True):
            machine.home.mkdir()
            os.sync()
            series.append(cost(machine, command))
            shutil.rmtree(machine.home)
    return [
        Cost(statistics.median(c.seconds for c in series), max(c.mib for c in series))
        for series in costs
    ]


def timing(folder: Path, torch: str | None) -> Iterator[Row]:
    source = checkpoint(folder, 2 * GIB)
    commands = [WAIVED, CONVERTED]
    with Hub() as hub:
        hub.add("org/m", {source.name: source})
        if torch:
            commands.append((torch, "-c", WITH_TORCH, source, folder / "hf/model.safetensors"))
        waived, converted, *others = measured(hub, folder, commands, rounds=3)
    yield _beside("2 GiB, loopback, beside a pull under a waiver", converted, waived, 1.5)
    yield Row("2 GiB, peak memory", "", converted.mib, 128, " MiB")
    for by_torch in others:
        both = Cost(waived.seconds + by_torch.seconds, by_torch.mib)
        yield _beside("2 GiB, beside that pull, torch.load and save_file", converted, both)
        yield Row("2 GiB, peak memory of torch.load and save_file", "", by_torch.mib, None, " MiB")


def gigabit(folder: Path, _torch: str | None) -> Iterator[Row]:
    source = checkpoint(folder, 2 * GIB)
    with Hub(link_rate=125e6) as hub:
        hub.add("org/m", {source.name: source})
        waived, converted = measured(hub, folder, [WAIVED, CONVERTED], rounds=1)
    yield _beside("2 GiB, 1 Gbit/s, beside a pull under a waiver", converted, waived, 1.5)


def large(folder: Path, _torch: str | None) -> Iterator[Row]:
    source = checkpoint(folder, 20 * GIB)
    with Hub() as hub:
        hub.add("org/m", {source.name: source})
        (converted,) = measured(hub, folder, [CONVERTED], rounds=1)
    yield Row("20 GiB, peak memory", f"{converted.seconds:.0f} s", converted.mib, 128, " MiB")


def _beside(work: str, ours: Cost, theirs: Cost, target: float | None = None) -> Row:
    figures = f"{ours.seconds:.2f} / {theirs.seconds:.2f} s"
    return Row(work, figures, ours.seconds / theirs.seconds, target)


def main() -> int:
    groups = {"time": timing, "gigabit": gigabit, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="|".join(groups))
    parser.add_argument("--torch", metavar="PYTHON", type=os.path.abspath)
    arguments = parser.parse_args()
    compile_product()
    missed = 0
    for name in arguments.groups or groups:
        with tempfile.TemporaryDirectory() as folder:
            missed |= show(groups[name](Path(folder), arguments.torch))
    return missed


if __name__ == "__main__":
    sys.exit(main())
