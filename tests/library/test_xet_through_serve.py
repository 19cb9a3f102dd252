"""The installed huggingface_hub and the real hf_xet, as clients of `serve`."""

import threading

import pytest
from huggingface_hub import constants

from modelvet_hub.serve import xet
from testkit import faults, models
from testkit.hub import Hub
from testkit.machine import Machine
from testkit.serving import MIB, Served, Valve, eventually, flipped

pytest.importorskip("hf_xet")

NAME = "a b/model+ü.safetensors"
LARGE = models.safetensors(5 * MIB + 3)
TOKEN = "hf_TheClientsOwnToken"
# Prints the outcome for each repo. Files over 1 MiB stand for those over 50 GB.
DOWNLOAD = f"""
import sys
from huggingface_hub import constants, snapshot_download
constants.MAX_HTTP_DOWNLOAD_SIZE = {MIB}
for repo in sys.argv[1:]:
    try:
        print(snapshot_download(repo, force_download=True))
    except Exception as error:
        print("failed:", repr(str(error)), repr(str(error.__cause__)))
"""
QUICK = {"HF_XET_CLIENT_RETRY_BASE_DELAY": "10ms", "HF_XET_CLIENT_READ_TIMEOUT": "1s"}


@pytest.fixture
def hub():
    with Hub(xet=True) as started:
        yield started


@pytest.fixture
def server(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(xet, "_XORB_BYTES", 24 << 16)
    with Served(tmp_path / "server", hub.endpoint, limits={"DRIP_SECONDS": 0.05}) as started:
        yield started


@pytest.fixture
def user(tmp_path, server):
    machine = Machine(tmp_path / "user", server.endpoint)
    del machine.env["HF_HUB_DISABLE_XET"]
    machine.env |= QUICK | {"HF_TOKEN": TOKEN}
    return machine


def delivered(user, repo):
    found = user.cache.glob(f"models--org--{repo}/snapshots/*/{NAME}")
    return [path.read_bytes() for path in found]


def test_a_file_too_large_for_http_comes_whole_or_not_at_all(hub, server, user, monkeypatch):
    monkeypatch.setattr(constants, "MAX_HTTP_DOWNLOAD_SIZE", MIB)
    hub.add("org/good", {NAME: LARGE}, token=TOKEN)
    hub.add("org/refused", {NAME: LARGE[:-1]})
    hub.add("org/damaged", {NAME: LARGE})
    is_damaged = lambda request: "damaged" in request.url  # noqa: E731
    hub.faults.append(faults.on("cdn", faults.serve(flipped(LARGE, 4 * MIB)), when=is_damaged))
    valve = Valve(hub, 3 * MIB)

    def outlast_the_clients_timeout():
        eventually(lambda: hub.bytes_sent(NAME) >= 3 * MIB)
        threading.Timer(1.5, valve.opened.set).start()

    threading.Thread(target=outlast_the_clients_timeout).start()
    done = user.python("-c", DOWNLOAD, "org/good", "org/refused", "org/damaged")
    _, refused, damaged = done.stdout.splitlines()
    assert delivered(user, "good") == [LARGE], done.stdout
    assert not server.log(repo="org/good", decision="abandoned")
    assert len(server.log(repo="org/good", route="xorb")) == 4
    assert "[safetensors." in refused
    assert damaged.startswith("failed:")
    assert delivered(user, "refused") == delivered(user, "damaged") == []
    assert not server.log(repo="org/damaged", route="xorb")
    assert not {"xorb", "reconstruction", "xet-read-token"} & {r.kind for r in hub.log}
    for log in user.home.glob("xet/logs/*"):
        assert TOKEN not in log.read_text()


def test_a_cache_that_holds_the_hubs_xet_hashes_works(hub, server, user):
    hub.add("org/m", {NAME: LARGE, "config.json": "{}"})
    hub.add("org/refused", {NAME: LARGE[:-1], "config.json": "{}"})
    script = f"""
from huggingface_hub import snapshot_download
for repo in ("org/m", "org/refused"):
    snapshot_download(repo, allow_patterns="*.json", endpoint="{hub.endpoint}")
    snapshot_download(repo)
"""
    done = user.python("-c", script)
    assert delivered(user, "m") == [LARGE], done.stderr
    assert "[safetensors." in done.stderr or "set-HF_HUB_DISABLE_XET=1" in done.stderr
    assert delivered(user, "refused") == []
    assert not {"xorb", "reconstruction", "xet-read-token"} & {r.kind for r in hub.log}
    if list(user.cache.glob("*/trees/*")):  # huggingface_hub 0.36 keeps no hashes
        assert server.log(route="xorb")
