"""The replies to well-formed requests, and the refusal of all others."""

import hashlib
import json
import socket
import subprocess

import pytest

from testkit import faults, models
from testkit.hub import Hub
from testkit.serving import Served

WEIGHTS = models.safetensors(300_000)
FILES = {"config.json": "{}", "model.safetensors": WEIGHTS, "a b/ü+%.txt": "odd", "empty": b""}


@pytest.fixture(scope="module")
def hub():
    with Hub(xet=True) as running:
        running.add("org/m", FILES, card={"license": "mit"})
        running.add("org/m", {"config.json": '{"pr": 1}'}, revision="refs/pr/1")
        yield running


@pytest.fixture(scope="module")
def server(hub, tmp_path_factory):
    with Served(tmp_path_factory.mktemp("server"), hub.endpoint) as running:
        yield running


def test_a_file_has_the_headers_that_clients_need_and_none_that_lead_round_the_server(hub, server):
    for method in ("HEAD", "GET"):
        answer = server.file("model.safetensors", method=method)
        assert answer.status == 200
        assert answer.headers["ETag"] == f'"{hashlib.sha256(WEIGHTS).hexdigest()}"'
        assert answer.headers["X-Repo-Commit"] == hub.repos["org/m"].refs["main"]
        assert answer.headers["Content-Length"] == str(len(WEIGHTS))
        assert answer.headers["Accept-Ranges"] == "bytes"
        assert not {"link", "location", "x-xet-hash"} & set(map(str.lower, answer.headers))
    assert answer.body == WEIGHTS


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/org/m/resolve/main/a%20b/%C3%BC+%25.txt", b"odd"),
        ("/org/m/resolve/main/empty", b""),
        ("/org/m/resolve/main/config.json?download=true", b"{}"),
        ("/org/m/resolve/refs%2Fpr%2F1/config.json", b'{"pr": 1}'),
        ("/org/m/resolve/refs/pr/1/config.json", b'{"pr": 1}'),
    ],
)
def test_spellings_of_a_file(server, path, body):
    answer = server.ask(path)
    assert (answer.status, answer.body) == (200, body)


@pytest.mark.parametrize("repo", ["datasets/org/d", "spaces/org/s", "gpt2"])
def test_each_kind_of_repo(hub, server, repo):
    hub.add(repo, {"x.txt": repo})
    assert server.file("x.txt", repo).body == repo.encode()
    api = f"/api/{repo}" if "/" in repo else f"/api/models/{repo}"
    assert server.ask(api).json()["siblings"] == [{"rfilename": "x.txt"}]
    assert [item["path"] for item in server.ask(f"{api}/tree/main").json()] == ["x.txt"]


@pytest.mark.parametrize(
    ("part", "start", "end"),
    [("0-0", 0, 1), ("5-", 5, None), ("-7", len(WEIGHTS) - 7, None), ("9-99999999", 9, None)],
)
def test_ranges(server, part, start, end):
    answer = server.file("model.safetensors", part=part)
    assert (answer.status, answer.body) == (206, WEIGHTS[start:end])
    last = (end or len(WEIGHTS)) - 1
    assert answer.headers["Content-Range"] == f"bytes {start}-{last}/{len(WEIGHTS)}"


def test_ranges_that_cannot_be_served(server):
    assert server.file("model.safetensors", part=f"{len(WEIGHTS)}-").status == 416
    for options in ({"part": "0-1,5-6"}, {"part": "5-", "headers": {"If-Range": '"other"'}}):
        answer = server.file("model.safetensors", **options)
        assert (answer.status, answer.body) == (200, WEIGHTS)


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("/org/m/resolve/main/absent", 404, "EntryNotFound"),
        ("/org/m/resolve/main/a%20b", 404, "EntryNotFound"),
        ("/api/models/org/m/tree/main/absent", 404, "EntryNotFound"),
        ("/org/m/resolve/absent/config.json", 404, "RevisionNotFound"),
        ("/org/absent/resolve/main/config.json", 401, "RepoNotFound"),
    ],
)
def test_what_is_absent_has_the_hubs_error_code(server, path, status, code):
    for method in ("HEAD", "GET"):
        answer = server.ask(path, method)
        assert (answer.status, answer.headers["X-Error-Code"]) == (status, code)


def test_the_tree_is_the_hubs_in_one_page_without_xet(hub, server, tmp_path):
    hub.add("org/many", {f"d/{n}.txt": str(n) for n in range(1200)})
    assert len(server.ask("/api/models/org/many/tree/main?recursive=True").json()) == 1201
    top = {item["path"]: item for item in server.ask("/api/models/org/m/tree/main").json()}
    assert set(top) == {"a b", "config.json", "model.safetensors", "empty"}
    item = top["model.safetensors"]
    assert set(item) == {"type", "path", "size", "oid", "lfs"}
    assert item["lfs"]["oid"] == hashlib.sha256(WEIGHTS).hexdigest()
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n"
    blob_id = subprocess.check_output(
        ["git", "hash-object", "--stdin"], input=pointer.format(**item["lfs"]), text=True
    )
    assert item["oid"] == blob_id.strip()
    inside = server.ask("/api/models/org/m/tree/main/a%20b").json()
    assert [item["path"] for item in inside] == ["a b/ü+%.txt"]


def test_a_named_file_of_a_huge_repo_needs_no_whole_listing(hub, server):
    hub.add("org/huge", {f"{n}.txt": str(n) for n in range(5001)})
    for n in (39, 38):
        assert server.file(f"{n}.txt", "org/huge").body == b"%d" % n
    assert server.file("absent", "org/huge").status == 404
    assert not [r for r in hub.log if "org/huge" in r.url and r.kind == "tree"]
    assert len(server.ask("/api/models/org/huge/tree/main").json()) == 5001


def test_the_description(hub, server):
    info = server.ask("/api/models/org/m/revision/main?blobs=true").json()
    assert (info["id"], info["sha"]) == ("org/m", hub.repos["org/m"].refs["main"])
    assert info["cardData"] == {"license": "mit"}
    sibling = next(s for s in info["siblings"] if s["rfilename"] == "model.safetensors")
    assert sibling["lfs"]["sha256"] == hashlib.sha256(WEIGHTS).hexdigest()
    assert server.ask("/api/models/org/m/auth-check").status == 200


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/x-www-form-urlencoded", "paths=config.json&paths=absent&expand=False"),
        ("application/json", json.dumps({"paths": ["config.json", "absent"]})),
        ("application/json", json.dumps({"paths": "config.json"})),
    ],
)
def test_paths_info(server, kind, body):
    path, headers = "/api/models/org/m/paths-info/main", {"Content-Type": kind}
    answer = server.ask(path, "POST", body=body, headers=headers)
    assert [(item["path"], item["size"]) for item in answer.json()] == [("config.json", 2)]


@pytest.mark.parametrize("body", ["{", '{"paths": [1]}', "[" * 100_000, b"\xff"], ids=range(4))
def test_a_malformed_body(server, body):
    path, headers = "/api/models/org/m/paths-info/main", {"Content-Type": "application/json"}
    assert server.ask(path, "POST", body=body, headers=headers).status == 400


def test_refs_even_from_a_mirror_that_lacks_the_route(hub, server, monkeypatch):
    branches = server.ask("/api/models/org/m/refs").json()["branches"]
    assert {b["name"]: b["targetCommit"] for b in branches} == hub.repos["org/m"].refs
    commit = hub.add("org/mirrored", {"x": "x"})
    monkeypatch.setattr(hub, "faults", [faults.on("refs", faults.status(403))])
    branches = server.ask("/api/models/org/mirrored/refs").json()["branches"]
    assert [(b["name"], b["targetCommit"]) for b in branches] == [("main", commit)]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("PUT", "/org/m/resolve/main/config.json", 405),
        ("DELETE", "/api/repos/delete", 405),
        ("POST", "/api/models/org/m/commit/main", 405),
        ("GET", "/api/models/org/m/paths-info/main", 405),
        ("GET", "/api/models/org/m/lfs-files", 404),
        ("GET", "/api/datasets/org/m/parquet", 404),
        ("GET", "/api/models/org/m/compare/a..b", 404),
        ("GET", "/org/m.git/info/refs", 404),
        ("GET", "/api/models/org/m/commits/..%2f..%2fraw", 400),
        ("GET", "/api/models/org/%2e%2e/commits/main", 400),
        ("GET", "/api/models/org%2fm/discussions/1", 400),
        ("GET", "/api/resolve-cache/models/org/m/resolve/main/x", 404),
        ("GET", "/org/m/raw/main/config.json", 404),
        ("GET", "/org/m/resolve/main/../../../../api/whoami-v2", 400),
        ("GET", "/org/m/resolve/main/%2e%2e%2fconfig.json", 400),
        ("GET", "/org/m/resolve/main/..%5cconfig.json", 400),
        ("GET", "/org/m/resolve/main//config.json", 400),
        ("GET", "/org/m/resolve/main/a%00b", 400),
        ("GET", "/org/m/resolve/%2e%2e/config.json", 400),
        ("GET", "/org/m/resolve/a%0d%0aX:y/config.json", 400),
        ("GET", "/org/%2e%2e/resolve/main/config.json", 400),
        ("GET", "/org/m%3Fx=/resolve/main/config.json", 400),
        ("GET", "/v2/org/m/manifests/..", 400),
        ("GET", "/v2/org/m/manifests/a%2Fb", 400),
        ("GET", "/v2/org/m/blobs/sha256:short", 404),
    ],
)
def test_nothing_else_goes_upstream(hub, server, method, path, status):
    before = len(hub.log)
    assert server.ask(path, method).status == status
    assert len(hub.log) == before


def test_it_is_no_proxy_for_another_server(server):
    with Hub() as other:
        other.add("org/m", {"config.json": "the other's"})
        place = other.endpoint.removeprefix("http://")
        assert server.ask(f"{other.endpoint}/org/m/resolve/main/config.json").status == 404
        assert server.ask(f"//{place}/org/m/resolve/main/config.json").status == 404
        assert server.file("config.json", headers={"Host": place}).body == b"{}"
        with socket.create_connection(("127.0.0.1", server.port)) as client:
            client.sendall(f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n\r\n".encode())
            assert client.recv(100).startswith(b"HTTP/1.1 405")
        assert not other.log
