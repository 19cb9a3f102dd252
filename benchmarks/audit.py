"""`audit` of many repos on loopback, at 50 ms a request: `python -m benchmarks.audit`."""

import hashlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Cost, Row, compile_product, cost, show
from testkit import models
from testkit.hub import Blob, Hub
from testkit.machine import Machine

LATENCY = 0.05
LAYER_BYTES = 5_000_000
HEADER = models.safetensors_header({f"layers.{n}.weight": LAYER_BYTES for n in range(200)})


def publish(hub: Hub, count: int) -> list[str]:
    """Each repo has files of its own, so that one repo's results do not serve another."""
    names = [f"org/model-{n}" for n in range(count)]
    for name in names:
        digest = hashlib.sha256(name.encode()).hexdigest()
        files = {
            "model.safetensors": Blob(HEADER, len(HEADER) + 200 * LAYER_BYTES, digest=digest),
            "config.json": f'{{"_name_or_path": "{name}"}}',
            "tokenizer_config.json": f'{{"chat_template": "{name} {{{{ messages }}}}"}}',
            "README.md": f"# {name}",
        }
        hub.add(name, files)
    return names


def run(hub: Hub, folder: Path, names: list[str]) -> Cost:
    machine = Machine(folder, hub.endpoint)
    (machine.cwd / "models.txt").write_text("\n".join(names))
    hub.log.clear()
    return cost(machine, ("modelvet-hub", "audit", "-r", "models.txt", "--format", "json"))


def traffic(hub: Hub, label: str, count: int) -> Iterator[Row]:
    api = sum(request.kind in ("revision", "tree") for request in hub.log) / count
    resolves = sum(request.kind == "resolve" for request in hub.log) / count
    figures = f"{api:g} API, {resolves:g} resolve"
    yield Row(f"Requests a repo, {label}", figures, len(hub.log) / count, unit="")
    covered = count * 200 * LAYER_BYTES
    figures = f"{hub.bytes_sent() / 1e6:.0f} MB of {covered / 1e9:.0f} GB"
    yield Row(f"Bytes read, {label}", figures, 100 * hub.bytes_sent() / covered, unit=" %")


def rows(folder: Path) -> Iterator[Row]:
    with Hub(latency=LATENCY) as hub:
        names = publish(hub, 1000)
        hundred = run(hub, folder / "100", names[:100])
        summed = len(hub.log) * LATENCY
        figures = f"{hundred.seconds:.1f} / {summed:.1f} s"
        yield Row("100 repos, beside the summed latency", figures, hundred.seconds / summed, 1 / 6)
        yield from traffic(hub, "first audit", 100)
        run(hub, folder / "100", names[:100])
        yield from traffic(hub, "unchanged", 100)
        thousand = run(hub, folder / "1000", names)
        figures = f"{thousand.seconds:.1f} / {hundred.seconds:.1f} s"
        yield Row("1,000 repos, beside 100", figures, thousand.seconds / hundred.seconds, 12)
        yield Row("Peak memory, 1,000 repos", "", thousand.mib, 256, " MiB")


if __name__ == "__main__":
    compile_product()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(show(rows(Path(scratch))))
