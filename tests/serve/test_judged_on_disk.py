"""A file that ranges cannot read through is held until its download has been judged."""

import random

import pytest

from testkit import archives, models
from testkit.serving import MIB, Valve, read_rest

NOISE = random.Random(0).randbytes(9 * MIB)


@pytest.mark.parametrize("passes", [True, False])
def test_a_client_gets_only_waiting_bytes_until_the_verdict(hub, serve, passes):
    member = ("b.txt", b"b") if passes else ("b.pkl", models.CODE_PICKLE)
    tar = archives.tar_of([("a.dat", NOISE), member, ("c.dat", NOISE)])
    hub.add("org/m", {"m.tar.gz": (data := archives.COMPRESSORS["gz"](tar))})
    server, valve = serve(limits={"DRIP_SECONDS": 0.1}), Valve(hub, len(data) - 100)
    reply = server.open("/org/m/resolve/main/m.tar.gz")
    early = reply.read(3)
    valve.opened.set()
    rest = read_rest(reply)
    assert rest.complete == passes
    assert early + rest.body == data if passes else len(rest.body) < 1000


def test_a_look_at_its_first_bytes_is_no_delivery(hub, serve):
    tar = archives.tar_of([("a.dat", NOISE), ("b.pkl", models.CODE_PICKLE), ("c.dat", NOISE)])
    hub.add("org/m", {"m.tar.gz": archives.COMPRESSORS["gz"](tar), "a.txt": "a"})
    server = serve()
    assert server.file("m.tar.gz", part="0-99").status == 206 and server.file("a.txt").complete
    server.stop()
    usage = server.machine.cli("usage", "--format", "csv").stdout
    assert "a.txt" in usage and "m.tar.gz" not in usage
