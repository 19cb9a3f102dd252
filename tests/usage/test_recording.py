"""What a running server records and logs of each request."""

import asyncio
import hashlib
import threading
from contextlib import closing

import pytest

from modelvet_hub.hub.settings import hub_settings
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.serve import accounts
from modelvet_hub.serve.telemetry import Decision, LogLine, Telemetry
from modelvet_hub.usage import queries
from modelvet_hub.usage.database import connect, database_path
from testkit import faults, models
from testkit.serving import Served, eventually
from testkit.whoami import add_accounts

NAME = "model.safetensors"
FILES = {NAME: models.safetensors(), "notes.txt": b"notes", "bad.pkl": models.CODE_PICKLE}
DIGESTS = {name: hashlib.sha256(data).hexdigest() for name, data in FILES.items()}


@pytest.fixture
def token(hub):
    hub.add("org/m", FILES)
    return add_accounts(hub, "data-team")["data-team"]


@pytest.fixture
def server(tmp_path, hub, token):
    with Served(tmp_path / "server", hub.endpoint) as running:
        yield running


def recorded(server):
    server.stop()
    return server.machine.report("usage", "org/m")[1]["uses"]


def whoami_count(hub):
    return sum(request.kind == "whoami" for request in hub.log)


def test_deliveries_and_refusals_name_the_user_and_the_digest(hub, server, token):
    for name in (*FILES, NAME):
        server.file(name, token=token)
    uses = recorded(server)
    assert {u["path"]: (u["decision"], u["rule"], u["requests"]) for u in uses} == {
        NAME: ("delivered", None, 2),
        "notes.txt": ("delivered", None, 1),
        "bad.pkl": ("refused", "pickle.code", 1),
    }
    for record in (*uses, *server.log(event="request")):
        assert (record["user"], record["sha256"]) == ("data-team", DIGESTS[record["path"]])
        assert record["commit"] == hub.repos["org/m"].refs["main"]
    assert whoami_count(hub) == 1
    stored = [path.read_bytes() for path in server.log_file.parent.rglob("*") if path.is_file()]
    assert not any(token.encode() in data for data in stored)


@pytest.mark.parametrize("size", [0, 100_000, 9_000_000])
def test_a_file_outside_lfs_is_found_by_its_sha256(hub, server, size):
    """The Hub lists only a git id for it, so the digest has to come from the download."""
    hub.add("org/m", {"rows.csv": (data := b"1" * size)})
    assert server.file("rows.csv").body == data
    assert [use["sha256"] for use in recorded(server)] == [hashlib.sha256(data).hexdigest()]


def test_the_log_keeps_its_version_1_fields(server, token):
    server.file(NAME, token=token, headers={"X-Forwarded-For": "10.0.0.7"})
    (line,) = eventually(lambda: server.log(event="request", version=1))
    assert line.keys() == {
        *("version", "time", "event", "client", "forwarded_for", "method", "decision", "status"),
        *("route", "repo", "commit", "path", "cache", "sent", "user", "sha256"),
    }


def test_a_head_or_a_probe_delivers_nothing(server):
    server.file("bad.pkl", method="HEAD")
    server.file(NAME, part="0-0")
    server.file("absent.txt")
    assert recorded(server) == []
    assert server.log(method="HEAD")[0]["decision"] == "described"


def test_a_delivery_counts_once_and_only_if_every_byte_went_out(tmp_path, hub):
    listing = Listing({NAME: Entry(NAME, 100)})
    requests = [
        ("xet", "xet-token", Decision.SERVED, 0),
        ("xet", "reconstruction", Decision.SERVED, 0),
        *[("xet", "xorb", Decision.SERVED, 50)] * 2,
        ("left-early", "file", Decision.ABANDONED, 99),
        ("left-at-the-end", "file", Decision.ABANDONED, 100),
    ]

    async def record():
        telemetry = Telemetry(lambda line: None)
        async with telemetry.recording(tmp_path, hub_settings(token=False, endpoint=hub.endpoint)):
            for client, route, decision, sent in requests:
                line = LogLine(client, None, "GET", decision, 200, route, "org/m", path=NAME)
                line.sent, line.listing = sent, listing
                telemetry.request(line)

    asyncio.run(record())
    with closing(connect(database_path(tmp_path))) as database:
        counted = {use.address: use.requests for use in queries.uses(database, queries.Subject())}
        assert counted == {"xet": 1, "left-at-the-end": 1}
        assert sum(step.sent for step in queries.traffic(database, 0, 1).values()) == 299


def test_a_token_that_the_hub_rejects_is_not_asked_about(hub, server):
    hub.faults.append(faults.on("revision", faults.status(401)))
    assert server.file(NAME, token="made-up").status == 401
    assert (recorded(server), whoami_count(hub)) == ([], 0)


def test_an_unknown_route_logs_its_path_and_no_token(hub, server, token):
    server.ask(f"/no/such/{token}/route?token=in-the-query", token=token)
    (line,) = eventually(lambda: server.log(event="request"))
    assert (line["path"], line["decision"]) == ("/no/such/hf_.../route", "invalid")
    assert not hub.log


@pytest.mark.parametrize(
    ("forwarded", "address"), [("1.1.1.1, 10.0.0.7", "10.0.0.7"), ("=1+1", "127.0.0.1")]
)
def test_behind_a_proxy_the_address_is_the_one_that_the_proxy_saw(server, forwarded, address):
    server.file(NAME, headers={"X-Forwarded-For": forwarded})
    assert [(use["user"], use["address"]) for use in recorded(server)] == [(None, address)]


def test_a_lent_token_does_not_name_the_operator(tmp_path, hub, token):
    with Served(tmp_path, hub.endpoint, "--lend-token", env={"HF_TOKEN": token}) as server:
        server.file(NAME)
        assert recorded(server)[0]["user"] is None


def test_a_download_waits_for_neither_whoami_nor_the_database(hub, server, token):
    answer = threading.Event()
    hub.faults.append(faults.on("whoami", lambda request, reply: answer.wait(30) and None))
    with closing(connect(database_path(server.cache))) as other_replica:
        other_replica.execute("BEGIN IMMEDIATE")
        for _ in range(2):
            assert server.file(NAME, token=token, timeout=8).body == FILES[NAME]
        assert not server.log(event="request")
        answer.set()
        eventually(lambda: len(server.log(user="data-team")) == 2)
    assert [(use["user"], use["requests"]) for use in recorded(server)] == [("data-team", 2)]


def test_whoami_is_asked_again_after_an_outage_but_not_of_a_bad_token(
    hub, server, token, monkeypatch
):
    monkeypatch.setattr(accounts, "ASK_AGAIN_SECONDS", 0)
    hub.faults.append(faults.on("whoami", faults.status(503), times=1))
    for count, sent in enumerate((token, token, "bad", "bad"), 1):
        assert server.file(NAME, token=sent).status == 200
        eventually(lambda count=count: len(server.log(event="request")) == count)
    users = [line.get("user") for line in server.log(event="request")]
    assert (users, whoami_count(hub)) == ([None, "data-team", None, None], 3)


def test_a_damaged_database_stops_no_download(tmp_path, hub, token):
    path = database_path(tmp_path / "cache")
    path.parent.mkdir(parents=True)
    path.write_bytes(b"damaged" * 100)
    with Served(tmp_path, hub.endpoint, "--cache-dir", tmp_path / "cache") as server:
        assert server.file(NAME).body == FILES[NAME]
        eventually(lambda: server.metric("modelvet_unrecorded_total") == 1)
        (notice,) = server.log(event="notice")
        assert "Usage is not being recorded" in notice["text"]


def test_records_survive_a_kill(tmp_path, hub, token):
    with Served(tmp_path, hub.endpoint, child=True) as server:
        server.file(NAME, token=token)
        with closing(connect(database_path(server.cache))) as database:
            eventually(lambda: database.execute("SELECT 1 FROM events").fetchall())
        server.process.kill()
        assert [use["user"] for use in recorded(server)] == ["data-team"]
