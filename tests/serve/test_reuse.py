"""The server builds a revision from an earlier one of the same repo, and sends no guess."""

import threading

import pytest

from modelvet_hub.gate.download import Download
from testkit.serving import MIB, flipped, read_rest
from tests.pull.test_reuse import DATA, HEADER_READ, UNSAMPLED, safetensors

NAME = "model.safetensors"


@pytest.mark.parametrize("is_right", [True, False])
def test_only_the_header_is_sent_before_a_guess_is_confirmed(hub, serve, monkeypatch, is_right):
    hub.add("org/m", {NAME: safetensors("first")})
    server, confirm, go_on = serve(), Download.confirm_reused, threading.Event()
    assert server.file(NAME).complete
    new = safetensors("second", DATA if is_right else flipped(DATA, UNSAMPLED))
    commit = hub.add("org/m", {NAME: new})
    hub.log.clear()
    announced = []

    def held(download, *arguments):
        go_on.wait(30)
        announced.append(download._hashed)
        confirm(download, *arguments)

    monkeypatch.setattr(Download, "confirm_reused", held)
    reply = server.open(f"/org/m/resolve/{commit}/{NAME}")
    early = reply.read(1000)
    go_on.set()
    rest = read_rest(reply)
    assert announced == [HEADER_READ] and rest.complete and early + rest.body == new
    assert (hub.bytes_sent() < MIB) == is_right


def test_another_repos_bytes_are_never_used(hub, serve):
    hub.add("org/private", {NAME: safetensors("first")}, token="secret")
    hub.add("org/m", {NAME: safetensors("second")})
    server = serve()
    assert server.file(NAME, repo="org/private", token="secret").complete
    hub.log.clear()
    assert server.file(NAME).complete and hub.bytes_sent() > len(DATA)
