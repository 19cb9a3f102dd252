"""Input past a cap is refused by a process that could not hold it."""

import itertools
import resource
import struct
import sys

import pytest

from testkit import models
from testkit.faults import on
from testkit.hub import Blob, Reply

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")

HUGE = 8 << 30
LONG_STRING = struct.pack("<IQ", models.STRING, HUGE // 2)
OVERSIZED = {
    "m.safetensors": struct.pack("<Q", HUGE // 2) + b'{"',
    "m.gguf": models.gguf_header({"general.name": LONG_STRING})[0],
    "config.json": b"{",
    "model.safetensors.index.json": b"{",
    "chat_template.jinja": b"{{",
    "m.pkl": b"\x80\x04\x8e" + struct.pack("<Q", HUGE // 2),
}


def pull_in_256_mib(machine):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))

    done = machine.cli("pull", "org/m", preexec_fn=cap)
    assert "MemoryError" not in done.stderr
    return done


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_header_or_side_file(hub, machine, name):
    hub.add("org/m", {name: Blob(OVERSIZED[name], HUGE, digest="ab" * 32)})
    assert pull_in_256_mib(machine).returncode == 1
    assert hub.bytes_sent() < 4 << 20


def test_a_gigabyte_of_listing(hub, machine):
    hub.add("org/m", {})
    hub.faults.append(on("tree", lambda *_: Reply(body=itertools.repeat(b" " * (1 << 20), 1024))))
    done = pull_in_256_mib(machine)
    assert done.returncode == 3 and "over 32 MiB" in done.stderr
