"""A file that the checks refuse sends no byte, and the client is told why."""

import json

import pytest

from testkit import faults, models
from testkit.hub import Hub
from testkit.machine import blocked_by
from testkit.serving import MIB, Served, eventually

LARGE = models.safetensors(12 * MIB)
SMALL = models.safetensors(2000)
NAME = "model.safetensors"


@pytest.fixture(scope="module")
def hub():
    with Hub() as running:
        yield running


@pytest.fixture(scope="module")
def server(hub, tmp_path_factory):
    with Served(tmp_path_factory.mktemp("server"), hub.endpoint) as running:
        yield running


def test_no_range_gets_a_byte_and_the_rest_is_never_fetched(hub, server):
    hub.add("org/m", {NAME: LARGE[:-1]})
    assert server.file(NAME, method="HEAD").status == 200
    for part in (None, "0-0", "0-99", "100-", "-1"):
        answer = server.file(NAME, part=part)
        assert answer.status == 403
        assert "[safetensors." in answer.error
        assert answer.json()["error"] == answer.error
    assert hub.bytes_sent(NAME) < MIB
    assert not list(server.cache.glob("models--org--m/blobs/*"))


def test_an_empty_file_that_is_refused_makes_the_client_ask_for_it(hub, server):
    hub.add("org/empty", {NAME: b""})
    assert server.file(NAME, "org/empty", method="HEAD").headers["Content-Length"] == "1"
    assert server.file(NAME, "org/empty").status == 403


def test_a_files_name_stays_text(hub, server):
    hub.add("org/names", {"a\r\nX-Evil: \x1b[1m模型.pkl": models.CODE_PICKLE})
    answer = server.file("a%0D%0AX-Evil:%20%1B%5B1m%E6%A8%A1%E5%9E%8B.pkl", "org/names")
    assert answer.status == 403
    assert "X-Evil" not in answer.headers
    assert answer.error.isascii() and answer.error.isprintable()
    assert eventually(lambda: server.log(repo="org/names", decision="refused"))


def test_listings_lack_what_a_pull_leaves_out(hub, server, machine):
    pickles = ("pytorch_model.bin", "training_args.bin", "extra.pt", "unnamed.data")
    files = {NAME: SMALL, "config.json": "{}", **dict.fromkeys(pickles, models.CODE_PICKLE)}
    hub.add("org/twin", files)
    _, report = machine.report("pull", "org/twin", "--dry-run")
    taken = {f["path"] for f in report["repos"][0]["files"] if f["outcome"] != "skipped"}
    assert server.listed("org/twin") == taken
    assert "pytorch_model.bin" not in taken
    path = "/api/models/org/twin/paths-info/main"
    assert server.ask(path, "POST", body="paths=pytorch_model.bin").json() == []
    assert "[pickle.code]" in server.file("pytorch_model.bin", "org/twin").error
    assert "[repo.left-out]" in server.ask("/api/models/org/twin").headers["X-HF-Warning"]


def test_listing_reads_no_weights_and_hides_no_refusal(hub, server):
    hub.add("org/bad", {"bad.safetensors": SMALL[:-1]})
    hub.add("org/only", {"pytorch_model.bin": models.CODE_PICKLE})
    assert server.listed("org/bad") == {"bad.safetensors"}
    assert server.listed("org/only") == {"pytorch_model.bin"}
    assert hub.bytes_sent("bad.safetensors") == 0


def test_a_listed_file_that_the_hub_does_not_serve_is_an_error_and_not_absent(hub, server):
    commit = hub.add("org/lost", {NAME: SMALL})
    lost = faults.status(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
    hub.faults.append(faults.on("resolve", lost, when=lambda request: "org/lost" in request.url))
    assert server.file(NAME, "org/lost", method="HEAD").status == 200
    assert server.file(NAME, "org/lost").status == 502


def test_a_file_that_only_a_config_makes_harmful_is_refused(hub, server, machine):
    config = json.dumps({"configuration_files": ["notes.txt"]})
    hub.add("org/role", {NAME: SMALL, "config.json": config, "notes.txt": "{ not JSON"})
    code, report = machine.report("pull", "org/role", "--dry-run")
    assert (code, machine.cli("pull", "org/role", "notes.txt").returncode) == (1, 1)
    answer = server.file("notes.txt", "org/role")
    assert answer.status == 403
    assert f"[{min(blocked_by(report))}]" in answer.error
