"""`discover` beside parsing alone, and `export` and `import` beside `tar` and `sha256sum`.

    python -m benchmarks.sets [--files 5000] [--megabytes 2000]

The Python files are the first ones of this environment's libraries, transformers before the rest,
since its calls and docstrings give `discover` the most work.
"""

import argparse
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.measure import Row, compile_product, cost, show
from testkit import models
from testkit.hub import Hub
from testkit.machine import Machine

_PARSE = """
import ast, gc, pathlib, warnings
warnings.simplefilter("ignore")
gc.set_threshold(100_000)  # as the command does
for path in pathlib.Path("code").rglob("*.py"):
    try:
        ast.parse(path.read_bytes())
    except SyntaxError:
        pass
"""
_SHARDS = 4


def discover_rows(machine: Machine, count: int) -> Iterator[Row]:
    libraries = Path(sysconfig.get_path("purelib"))
    sources = sorted(libraries.rglob("*.py"), key=lambda p: ("transformers" not in p.parts, p))
    for number, source in enumerate(islice(cycle(sources), count)):
        folder = machine.cwd / f"code/{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / f"m{number}.py")
    base = cost(machine, ["python", "-c", _PARSE]).seconds
    ours = cost(machine, ["modelvet-hub", "discover", "code"]).seconds
    yield Row(f"discover, {count:,} files", f"{ours:.1f} s, {base:.1f} s", ours / base, 3)


def archive_rows(hub: Hub, near: Machine, far: Machine, megabytes: int) -> Iterator[Row]:
    size, files = megabytes * 1_000_000 // _SHARDS, {}
    for number in range(_SHARDS):
        path = files[f"part{number}.safetensors"] = near.cwd / f"part{number}"
        with path.open("wb") as file:
            file.write(models.safetensors_header({"weight": size}))
            file.writelines([os.urandom(size // 250)] * 250)
    hub.add("org/m", files)
    near.cli("lock", "org/m").check_returncode()
    folder = near.cli("pull", "--locked").stdout.strip()
    for path in files.values():
        path.unlink()

    def timed(machine: Machine, *command: str) -> tuple[float, float]:
        os.sync()  # or one command would wait for the writes of the one before
        return cost(machine, command)

    def shell(script: str) -> float:
        return timed(near, shutil.which("sh"), "-ec", script)[0]

    packing = shell(f"tar chf plain.tar -C '{folder}' .; sha256sum plain.tar")
    unpacking = shell("mkdir out; sha256sum plain.tar; tar xf plain.tar -C out")
    shell("rm -r out plain.tar")
    tar = str(far.cwd / "set.tar")
    for machine, base, command in (
        (near, packing, ["export", "--locked", "-o", tar]),
        (far, unpacking, ["import", tar]),
    ):
        seconds, mib = timed(machine, "modelvet-hub", *command)
        work = f"{command[0]}, {megabytes:,} MB"
        yield Row(work, f"{seconds:.1f} s, {base:.1f} s", seconds / base, 1.5)
        yield Row(f"{work}: peak memory", "", mib, 100, " MiB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--megabytes", type=int, default=2000)
    given = parser.parse_args()
    compile_product()
    with tempfile.TemporaryDirectory() as folder, Hub() as hub:
        near, far = (Machine(Path(folder, name), hub.endpoint) for name in ("near", "far"))
        missed = show(discover_rows(near, given.files))
        return show(archive_rows(hub, near, far, given.megabytes)) or missed


if __name__ == "__main__":
    sys.exit(main())
