"""Each client gets what the Hub would give it, whatever is in the cache."""

import socket

import pytest

from testkit import faults, models
from testkit.hub import Reply
from testkit.serving import MIB, Valve, eventually

WEIGHTS = models.safetensors(100_000)
NAME = "model.safetensors"
TOKEN = "hf_TheClientsOwnToken"
NO_MEMORY = {"ACCESS_SECONDS": 0}
QUICK = {"MODELVET_RETRY_SECONDS": "0"}


def outage(request, reply):
    return Reply(503)


@pytest.mark.parametrize("gated", [False, True])
def test_a_cache_hit_needs_access_too(hub, serve, gated):
    hub.add("org/m", {NAME: WEIGHTS, "config.json": "{}"}, token=TOKEN, gated=gated)
    server = serve()
    assert server.file(NAME, token=TOKEN).body == WEIGHTS
    assert server.file("config.json", token=TOKEN).body == b"{}"
    digest = server.file(NAME, token=TOKEN, method="HEAD").headers["ETag"].strip('"')
    for token in (None, "hf_other"):
        for name in (NAME, "config.json"):
            for method in ("HEAD", "GET"):
                answer = server.file(name, token=token, method=method)
                assert answer.status in (401, 403, 404)
                assert answer.headers["X-Error-Code"] == ("GatedRepo" if gated else "RepoNotFound")
        tree = server.ask("/api/models/org/m/tree/main", token=token)
        assert (tree.status == 200) == gated
        assert digest.encode() not in tree.body
        assert server.ask(f"/v2/org/m/blobs/sha256:{digest}", token=token).status >= 400
        assert server.ask("/api/models/org/m/auth-check", token=token).status >= 400


@pytest.mark.parametrize("kind", ["revision", "resolve"])
@pytest.mark.parametrize("status", [401, 403])
def test_a_denial_never_falls_back_to_the_cache(hub, serve, kind, status):
    commit = hub.add("org/m", {NAME: WEIGHTS})
    server = serve(limits=NO_MEMORY)
    assert server.file(NAME).body == WEIGHTS
    hub.faults.append(faults.on(kind, faults.status(status)))
    for revision in ("main", commit):
        assert server.ask(f"/org/m/resolve/{revision}/{NAME}").status == status


def test_in_an_outage_only_what_is_known_to_be_public_is_served(hub, serve):
    files = {NAME: WEIGHTS, "never-fetched.txt": "x", "pytorch_model.bin": models.CODE_PICKLE}
    commit = hub.add("org/public", files)
    hub.add("org/private", files, token=TOKEN)
    hub.add("org/gated", files, token=TOKEN, gated=True)
    for repo in ("org/closed", "org/closed-to-a-token"):
        hub.add(repo, files)
    server = serve(limits=NO_MEMORY, env=QUICK)
    for repo in hub.repos:
        assert server.file(NAME, repo, token=TOKEN).body == WEIGHTS
    for repo, token in (("org/closed", None), ("org/closed-to-a-token", TOKEN)):
        hub.repos[repo].token = "hf_somebody_else"
        assert server.file(NAME, repo, token=token).status in (401, 404)

    hub.faults.append(outage)
    server = serve(env=QUICK)  # it remembers nothing but what is on disk
    assert server.file(NAME, "org/public").body == WEIGHTS
    assert server.ask(f"/org/public/resolve/{commit}/{NAME}", token="hf_any").body == WEIGHTS
    siblings = server.ask("/api/models/org/public").json()["siblings"]
    assert {s["rfilename"] for s in siblings} == {NAME, "never-fetched.txt"}
    assert server.file("never-fetched.txt", "org/public").status == 503
    for repo in hub.repos.keys() - {"org/public"}:
        for token in (None, TOKEN):
            assert server.file(NAME, repo, token=token).status == 503


def test_a_rate_limit_is_not_waited_out(hub, serve):
    hub.add("org/m", {NAME: WEIGHTS})
    server = serve(limits=NO_MEMORY)
    assert server.file(NAME).body == WEIGHTS
    hub.faults.append(lambda request, reply: Reply(429, {"Retry-After": "300"}))
    assert server.file(NAME).body == WEIGHTS
    assert server.file(NAME, "org/other").status == 503


def test_a_private_repo_that_a_mirror_does_not_mark_is_not_taken_for_public(hub, serve):
    def unmarked(request, reply):
        reply.body = faults.whole(reply).replace(b'"private": true', b'"private": null')

    hub.add("org/m", {NAME: WEIGHTS}, token=TOKEN)
    hub.faults.append(faults.on("revision", unmarked))
    server = serve(limits=NO_MEMORY, env=QUICK)
    assert server.file(NAME, token=TOKEN).body == WEIGHTS
    hub.faults.append(faults.on("resolve", outage))
    assert server.file(NAME, token=TOKEN).status == 503
    hub.faults.append(outage)
    assert server.file(NAME).status == 503


def test_a_token_does_not_make_a_public_repo_private_where_a_mirror_omits_the_field(hub, serve):
    def omitted(request, reply):
        return Reply(200, body=faults.whole(reply).replace(b'"private"', b'"other"'))

    hub.add("org/m", {NAME: WEIGHTS})
    hub.faults.append(faults.on("revision", omitted))
    server = serve(limits=NO_MEMORY, env=QUICK)
    for token in (None, TOKEN):
        assert server.file(NAME, token=token).body == WEIGHTS
    hub.faults.append(outage)
    assert server.file(NAME).body == WEIGHTS


def test_the_servers_token_is_lent_only_when_asked(hub, serve):
    hub.add("org/m", {NAME: WEIGHTS}, token=TOKEN)
    assert serve(env={"HF_TOKEN": TOKEN}).file(NAME).status == 401
    assert not any("authorization" in request.headers for request in hub.log)
    lending = serve("--lend-token", env={"HF_TOKEN": TOKEN})
    assert lending.file(NAME).body == WEIGHTS
    assert lending.file(NAME, token="hf_wrong").status == 404


def test_a_denial_of_the_first_clients_token_is_not_passed_to_the_next(hub, serve):
    large = models.safetensors(5 * MIB)
    hub.add("org/m", {NAME: large})
    server, valve = serve(), Valve(hub, 0)
    with socket.create_connection(("127.0.0.1", server.port)) as first:
        request = (
            f"GET /org/m/resolve/main/{NAME} HTTP/1.1\r\nHost: [::1]\r\nAuthorization: Bearer {{}}"
        )
        first.sendall(f"{request.format('revoked')}\r\n\r\n".encode())
        eventually(lambda: any(r.kind == "cdn" for r in hub.log))
        with socket.create_connection(("127.0.0.1", server.port)) as second:
            second.sendall(f"{request.format('good')}\r\n\r\n".encode())
            sent_by = lambda r, token: r.headers.get("authorization") == f"Bearer {token}"  # noqa: E731
            eventually(lambda: any(r.kind == "resolve" and sent_by(r, "good") for r in hub.log))
            denial = faults.status(403, {"X-Error-Code": "GatedRepo"})
            hub.faults.append(faults.on("resolve", denial, when=lambda r: sent_by(r, "revoked")))
            hub.epoch += 1
            valve.opened.set()
            assert first.recv(12) == b"HTTP/1.1 403"
            assert second.recv(12) == b"HTTP/1.1 200"


def test_a_token_is_neither_stored_nor_logged_nor_sent_to_the_cdn(hub, serve):
    hub.add("org/m", {NAME: WEIGHTS}, token=TOKEN)
    server = serve()
    assert server.file(f"{NAME}?token={TOKEN}", token=TOKEN).body == WEIGHTS
    assert server.file(NAME, token=f"{TOKEN}\xe9").status == 400
    assert server.file(NAME, token=TOKEN * 1000).status == 400
    hub.faults.append(faults.on("revision", faults.status(403, {"X-Error-Message": TOKEN})))
    assert server.file(NAME, "org/echo", token=TOKEN).status == 403
    assert TOKEN.encode() not in server.ask("/metrics").body
    for path in server.log_file.parent.rglob("*"):
        assert TOKEN not in path.name
        assert not path.is_file() or TOKEN.encode() not in path.read_bytes()
    assert not any("authorization" in r.headers for r in hub.log if r.kind == "cdn")
