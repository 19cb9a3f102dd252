"""Limits, eviction, the log, metrics, stopping, a kill and a full disk."""

import hashlib
import resource
import socket
from contextlib import ExitStack

import pytest

from testkit import models
from testkit.serving import MIB, NotStarted, Valve, eventually, free_port, read_rest

NAME = "model.safetensors"
PATH = f"/org/m/resolve/main/{NAME}"
LARGE = models.safetensors(24 * MIB)


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_health_metrics_and_log(hub, serve):
    good = models.safetensors()
    commit = hub.add("org/m", {NAME: good, "bad.pkl": models.CODE_PICKLE})
    server = serve()
    assert server.endpoint.startswith("http://127.0.0.1:")
    assert server.ask("/healthz").status == 200
    for name in (NAME, NAME, "bad.pkl"):
        server.file(name)
    assert server.metric('modelvet_requests_total{decision="served",route="file"}') == 2
    assert server.metric('modelvet_findings_total{rule="pickle.code",severity="block"}') == 1
    assert server.metric('modelvet_cache_requests_total{result="hit"}') == 1
    assert server.metric("modelvet_sent_bytes_total") == 2 * len(good)
    assert server.metric("modelvet_upstream_bytes_total") == len(good)
    miss, hit, refusal = server.log(repo="org/m", commit=commit)
    assert (miss["cache"], hit["cache"], hit["sent"]) == ("miss", "hit", len(good))
    assert (refusal["decision"], refusal["status"], refusal["path"]) == ("refused", 403, "bad.pkl")
    assert refusal["findings"][0]["rule"] == "pickle.code"


def test_connections_over_the_limit_are_turned_away(serve):
    server = serve(limits={"MAX_CONNECTIONS": 3})
    with ExitStack() as held:
        for _ in range(3):
            held.enter_context(connect(server))
        answer = server.ask("/healthz")
        assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
    eventually(lambda: server.ask("/healthz").status == 200)


def test_requests_that_are_too_large_or_too_slow(serve):
    server = serve(limits={"IDLE_SECONDS": 0.5})
    assert server.ask("/healthz", headers={"X": "x" * 9000}).status == 400
    assert server.ask("/healthz", headers={f"X{n}": "x" for n in range(70)}).status == 400
    assert server.ask("/" + "x" * 9000).status == 400
    post = b"POST /api/models/org/m/paths-info/main HTTP/1.1\r\nHost: localhost\r\n"
    for sent, answer in (
        (b"", b""),
        (b"GET /healthz HTTP/1.1\r\nHost:", b""),
        (post + b"Content-Length: 5\r\n\r\nx", b"HTTP/1.1 408"),
        (post + b"Content-Length: 5000000\r\n\r\n", b"HTTP/1.1 413"),
        (post + b"Transfer-Encoding: chunked\r\n\r\n200000\r\n" + bytes(MIB + 1), b"HTTP/1.1 413"),
    ):
        with connect(server) as client:
            client.sendall(sent)
            assert client.recv(12) == answer
    assert not server.log(event="fault")


def test_a_client_that_stops_reading_is_dropped(hub, serve):
    hub.add("org/m", {NAME: LARGE})
    server = serve(limits={"SLICE_SECONDS": 0.3})
    reply = server.open(PATH)
    eventually(lambda: server.log(decision="abandoned"))
    assert not read_rest(reply).complete


def test_eviction_takes_the_least_recently_used(hub, serve):
    files = {f"{n}.safetensors": models.safetensors(MIB, seed=n) for n in range(3)}
    hub.add("org/m", files)
    server = serve("--max-cache", "2.5MiB")
    for n in (0, 1, 0, 2):
        assert server.file(f"{n}.safetensors").body == files[f"{n}.safetensors"]
    assert server.blobs() == sorted(sha256(files[f"{n}.safetensors"]) for n in (0, 2))
    assert server.file("1.safetensors").body == files["1.safetensors"]


def test_eviction_spares_a_file_that_another_replica_is_sending(hub, serve):
    hub.add("org/m", {NAME: LARGE})
    sending = serve()
    reply = sending.open(PATH)
    eventually(sending.blobs)
    evicting = serve("--max-cache", "1MB")
    eventually(lambda: evicting.metric("modelvet_cache_bytes") == len(LARGE))
    assert evicting.blobs() == [sha256(LARGE)]
    assert reply.read() == LARGE
    eventually(lambda: evicting.blobs() == [])
    assert evicting.file(NAME).body == LARGE  # a file over the limit is still served


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_stop_or_a_kill_publishes_nothing_and_the_next_run_resumes(hub, serve, how):
    hub.add("org/m", {NAME: LARGE})
    valve, server = Valve(hub, 20 * MIB), serve(limits={"STOP_SECONDS": 0.2}, child=True)
    reply = server.open(PATH)
    head = reply.read(19 * MIB)
    getattr(server.process, how)()
    assert server.process.wait(20) == (0 if how == "terminate" else -9)
    assert not read_rest(reply).complete
    assert server.blobs() == []
    assert not server.log(event="fault")
    hub.faults.clear()
    valve.opened.set()
    hub.log.clear()
    assert head + serve().file(NAME, part=f"{len(head)}-").body == LARGE
    assert hub.bytes_sent(NAME) < len(LARGE) / 2


def test_a_reply_under_way_may_finish_after_sigterm(hub, serve):
    hub.add("org/m", {NAME: LARGE})
    server = serve(limits={"STOP_SECONDS": 60}, child=True)
    reply = server.open(PATH)
    server.process.terminate()
    assert reply.read() == LARGE
    assert server.process.wait(20) == 0


def test_a_full_disk_fails_that_file_alone(hub, serve):
    small = models.safetensors()
    hub.add("org/m", {NAME: LARGE, "small.safetensors": small})
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MIB, 2 * MIB))  # noqa: E731
    server = serve(preexec_fn=limit)
    assert server.file("small.safetensors").body == small
    answer = server.file(NAME)
    assert answer.status == 507 or not answer.complete
    assert "disk is full" in eventually(lambda: server.log(decision="error"))[0]["reason"]
    assert server.blobs() == [sha256(small)]
    assert server.file("small.safetensors").body == small


def test_wrong_usage_is_named(serve):
    taken = serve().port
    free = free_port()
    for arguments, cause in (
        (("--port", taken), "Cannot listen"),
        (("--port", free, "--upstream", f"http://localhost:{free}/"), "this very server"),
        (("--max-cache", "lots"), "--max-cache"),
        (("--locked",), "no lock file"),
        (("--offline", "--max-cache", "1GB"), "cannot be fetched again"),
        (("--allow-host", "a b"), "--allow-host takes a name"),
        (("--cors-origin", "app.example"), "--cors-origin takes an origin"),
        (("--cors-origin", "https://app.example/page"), "--cors-origin takes an origin"),
    ):
        with pytest.raises(NotStarted, match=f"^Exit code 2: .*{cause}"):
            serve(*arguments)
