"""What looking inside an ONNX model costs, on loopback: `python -m benchmarks.onnx`.

It needs about 3 GiB of temporary disk space.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Cost, Row, compile_product, cost, show
from testkit.exports import field, onnx_model, varint
from testkit.hub import Hub
from testkit.inspecting import inspect_source
from testkit.machine import Machine
from testkit.memory import MemorySource

TENSORS, TENSOR_BYTES = 500, (1 << 30) // 2000 * 4
ROUNDS = 5


def write_model(path: Path, first_byte: bytes) -> Path:
    """Write a graph of inline tensors. With another first byte it is no format at all."""
    data, heads = os.urandom(TENSOR_BYTES), []
    for number in range(TENSORS):
        head = field(1, TENSOR_BYTES // 4) + field(2, 1) + field(8, f"tensor {number}")
        head += b"\x4a" + varint(TENSOR_BYTES)
        heads.append(b"\x2a" + varint(len(head) + TENSOR_BYTES) + head)
    with path.open("wb") as file:
        file.write(first_byte + onnx_model()[1:])
        file.write(b"\x3a" + varint(sum(map(len, heads)) + TENSORS * TENSOR_BYTES))
        for head in heads:
            file.writelines([head, data])
    return path


def pulls(folder: Path) -> Iterator[Row]:
    # ONNX is recognised by its content under any name, so the unread twin differs in one byte.
    costs: dict[str, list[Cost]] = {"org/onnx": [], "org/unknown": []}
    with Hub() as hub:
        hub.add("org/onnx", {"model.onnx": write_model(folder / "onnx", b"\x08")})
        hub.add("org/unknown", {"model.dat": write_model(folder / "unknown", b"\x00")})
        for _ in range(ROUNDS):
            for repo, series in costs.items():
                machine = Machine(folder / "machine", hub.endpoint)
                os.sync()
                series.append(cost(machine, ("modelvet-hub", "pull", repo)))
                shutil.rmtree(folder / "machine")
    read, unread = (statistics.median(c.seconds for c in series) for series in costs.values())
    figures = f"{read:.2f} s / {unread:.2f} s"
    yield Row("Pull 1 GiB of ONNX in 500 tensors, beside unread", figures, read / unread, 1.1)
    yield Row("Its peak memory", "", max(c.mib for c in costs["org/onnx"]), 128, " MiB")


def seconds_to_check(nodes: int) -> float:
    """Return the least processor time of a few checks of a chain of nodes."""
    attribute = field(5, field(1, "alpha"), b"\x15\0\0\0\0", field(20, 1))
    chain = (
        field(
            1,
            field(1, f"t{n}"),
            field(2, f"t{n + 1}"),
            field(3, f"n{n}"),
            field(4, "Elu"),
            attribute,
        )
        for n in range(nodes)
    )
    source, times = MemorySource(onnx_model() + field(7, *chain), cheap=True), []
    for _ in range(3):
        start = time.process_time()
        assert inspect_source("model.onnx", source).summary["nodes"] == nodes + 1
        times.append(time.process_time() - start)
    return min(times)


def rows() -> Iterator[Row]:
    few, many = seconds_to_check(20_000), seconds_to_check(200_000)
    yield Row("Check 200,000 nodes, beside 20,000", f"{many:.2f} s / {few:.2f} s", many / few, 12)
    with tempfile.TemporaryDirectory() as folder:
        yield from pulls(Path(folder))


if __name__ == "__main__":
    compile_product()
    sys.exit(show(rows()))
