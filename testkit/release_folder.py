"""Records a release's `show` report, its interface, and a local folder that it was killed in.

Run it as `testkit/release.py` says, into `tests/released/6d54b69`.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from testkit import models, release
from testkit.hub import Hub
from testkit.machine import Machine

FIXTURES = Path(__file__).parents[1] / "tests" / "released" / "6d54b69"
SHOWN = {"m-Q4_K_M.gguf": models.gguf(), "model.safetensors": models.safetensors()}
OLD = {"config.json": b'{"v": 1}', "m.safetensors": models.safetensors(64, seed=1)}
NEW = {"config.json": b'{"v": 2}', "m.safetensors": models.safetensors(64, seed=2)}
_KILL_HALFWAY = """
import os, runpy, sys
def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("local/m.safetensors"):
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
runpy.run_module("modelvet_hub", run_name="__main__")
"""


def record(out: Path, hub: Hub, machine: Machine) -> None:
    (out / "surface.json").write_text(json.dumps(release.public_surface(), indent=1) + "\n")
    hub.add("org/shown", SHOWN)
    (out / "show.json").write_text(machine.cli("show", "org/shown", "--json").stdout)
    pull = ("pull", "org/m", "--local-dir", "local")
    hub.add("org/m", OLD)
    machine.cli(*pull).check_returncode()
    hub.add("org/m", NEW)
    assert machine.python("-c", _KILL_HALFWAY, *pull).returncode == -9
    for listing in machine.cwd.glob("local/**/listings/*.json"):
        listing.write_text(listing.read_text().replace(hub.endpoint, release.ENDPOINT))

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        is_wanted = "staging-1/" not in member.name  # those names tell of the recording machine
        plain = member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
        return plain if is_wanted else None

    with tarfile.open(out / "interrupted-update.tar.xz", "w:xz") as archive:
        archive.add(machine.cwd / "local", "local", filter=anonymous)


if __name__ == "__main__":
    with Hub() as loopback, tempfile.TemporaryDirectory() as scratch:
        record(Path(sys.argv[1]).resolve(), loopback, Machine(Path(scratch), loopback.endpoint))
