"""Bytes that are not the listed or the inspected ones never complete at a client."""

import pytest

from testkit import faults, models
from testkit.serving import MIB, Valve, flipped, read_rest

LARGE = models.safetensors(12 * MIB)
SMALL = models.safetensors(2000)
NAME = "model.safetensors"
PATH = f"/org/m/resolve/main/{NAME}"
FORGETFUL = {"REFUSAL_SECONDS": 0}


def test_a_small_file_is_refused_before_any_byte(hub, serve):
    hub.add("org/m", {NAME: SMALL})
    hub.faults.append(faults.on("cdn", faults.serve(flipped(SMALL, 1000))))
    answer = serve().file(NAME)
    assert answer.status == 403
    assert "[transfer.digest-mismatch]" in answer.error


def test_no_reply_completes_and_a_retry_gets_the_reason(hub, serve):
    hub.add("org/m", {NAME: LARGE})
    hub.faults.append(faults.on("cdn", faults.serve(flipped(LARGE, MIB))))
    valve, server = Valve(hub, 8 * MIB), serve(limits={"DRIP_SECONDS": 0.01})
    ranges = ("0-", f"0-{2 * MIB}", f"{MIB}-{MIB + 1}", f"{3 * MIB}-")
    replies = [server.open(PATH, headers={"Range": f"bytes={part}"}) for part in ranges]
    assert replies[0].read(6 * MIB)
    valve.opened.set()
    assert not any(read_rest(reply).complete for reply in replies)
    assert "[transfer.digest-mismatch]" in server.file(NAME, part="-1").error
    assert server.blobs() == []


def test_a_header_other_than_the_inspected_one_is_never_sent(hub, serve):
    # The Hub lists the bad file's digest, and shows the checks a good header.
    bad = b"\xff" * 8 + LARGE[8:]
    hub.add("org/m", {NAME: bad})
    only_header = lambda request: request.method == "GET" and request.range[1] <= MIB  # noqa: E731
    hub.faults.append(faults.on("cdn", faults.serve(LARGE), times=1, when=only_header))
    server = serve()
    for part in ("0-7", None):
        answer = server.file(NAME, part=part)
        assert b"\xff" * 8 not in answer.body
    assert not (answer.status == 200 and answer.complete)


@pytest.mark.parametrize("killed", [False, True])
def test_wrong_bytes_cannot_be_completed_from_a_later_good_download(hub, serve, killed):
    hub.add("org/m", {NAME: LARGE})
    hub.faults.append(faults.on("cdn", faults.serve(flipped(LARGE, MIB))))
    valve, server = Valve(hub, 8 * MIB), serve(limits=FORGETFUL, child=killed)
    reply = server.open(PATH)
    assert reply.read(2 * MIB) != LARGE[: 2 * MIB]
    if killed:
        server.process.kill()
        server.process.wait()
        server = serve(limits=FORGETFUL)
    hub.faults.clear()
    valve.opened.set()
    assert not read_rest(reply).complete

    first = server.file(NAME, part=f"{2 * MIB}-")
    assert first.status == 403 or not first.complete
    assert server.file(NAME).body == LARGE
    assert "cannot be resumed" in server.file(NAME, part=f"{2 * MIB}-").error


def test_a_reply_is_broken_off_when_a_damaged_resume_starts_over(hub, serve):
    hub.add("org/m", {NAME: LARGE})
    valve, first = Valve(hub, 10 * MIB), serve(limits={"STOP_SECONDS": 0.2}, child=True)
    assert first.open(PATH).read(9 * MIB)
    first.stop()
    (staged,) = first.cache.glob("*/.modelvet/staging-1/*/data")
    with staged.open("r+b") as file:
        file.seek(MIB)
        file.write(b"damage")

    second = serve()
    reply = second.open(PATH)
    assert b"damage" in reply.read(2 * MIB)
    valve.opened.set()
    assert not read_rest(reply).complete
    assert second.file(NAME).body == LARGE
