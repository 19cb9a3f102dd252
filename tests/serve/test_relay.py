"""The routes that are passed on to the Hub, and the listings that need its own reply."""

import json
import re

import pytest

from testkit import models
from testkit.full_hub import QUOTED, REFRESH_TOKEN, TOKEN, XET_WRITE_TOKEN, FullHub
from testkit.hub import Reply
from testkit.serving import MIB, Endpoint, Served, eventually

TWINS = {
    "model.safetensors": models.safetensors(),
    "pytorch_model.bin": models.CODE_PICKLE,
    "config.json": "{}",
}
KEPT = {"model.safetensors", "config.json"}
BATCH = "/tester/m.git/info/lfs/objects/batch"
COMMIT = "/api/models/tester/m/commit/main"


@pytest.fixture(scope="module")
def hub():
    with FullHub(xet=True) as running:
        for name in ("org/a", "org/b", "org/c", "tester/m"):
            running.add(name, TWINS)
        running.add("org/private", TWINS, token=TOKEN)
        yield running


@pytest.fixture(scope="module")
def server(hub, tmp_path_factory):
    """It has a token to lend, which no relayed request may use."""
    root, flags = tmp_path_factory.mktemp("server"), ("--allow-uploads", "--lend-token")
    with Served(root, hub.endpoint, *flags, env={"HF_TOKEN": TOKEN}) as running:
        yield running


@pytest.fixture
def fault(hub, monkeypatch):
    return lambda added: monkeypatch.setattr(hub, "faults", [*hub.faults, added])


def pages(server, path, **options):
    items = []
    while True:
        answer = server.ask(path, **options)
        items += answer.json()
        if "Link" not in answer.headers:
            return items
        path = re.fullmatch(rf'<{server.endpoint}(/.+)>; rel="next"', answer.headers["Link"])[1]


def test_login_uses_the_clients_own_token_and_no_cookie(hub, server):
    answer = server.ask("/api/whoami-v2", token=TOKEN, headers={"Cookie": "console=secret"})
    assert answer.json()["name"] == "tester"
    assert not any("cookie" in request.headers for request in hub.log)
    denial = server.ask("/api/whoami-v2")
    assert (denial.status, denial.error) == (401, "Invalid credentials")
    renewed = server.ask("/oauth/token", "POST", body=f"refresh_token={REFRESH_TOKEN}")
    assert renewed.json()["access_token"] == TOKEN
    assert server.ask("/oauth/token", "POST", body="a=b").json() == {"error": "invalid_grant"}
    assert server.log(decision="relayed", path="/oauth/token")
    assert not re.search(f"{TOKEN}|{REFRESH_TOKEN}", server.log_file.read_text())


def test_search_is_paged_through_the_server_and_quotes_no_file(server):
    public = [{"id": "org/a"}, {"id": "org/b"}, {"id": "org/c"}]
    assert pages(server, "/api/models?search=org/") == public
    assert pages(server, "/api/models?search=org/", token=TOKEN) == [*public, {"id": "org/private"}]
    link = server.ask("/api/models", headers={"X-Forwarded-Proto": "https"}).headers["Link"]
    assert link.startswith(f"<https://127.0.0.1:{server.port}/api/models?")


def test_a_pull_request_comes_without_its_diff(hub, server):
    answer = server.ask("/api/models/org/a/discussions/1?%64iff=1&p=2")
    assert answer.json()["title"] == "A proposal"
    assert not {"diff", "diffUrl"} & answer.json().keys()
    assert "/api/models/org/a/discussions/1?p=2" in [request.url for request in hub.log]


def test_transformers_is_stopped_before_it_posts_a_token_to_its_conversion_service(server):
    path = "/api/models/org/a/commits/main"
    for agent, status in (("transformers/5.0; hf_hub/2.8", 403), ("unknown/None; hf_hub/2.8", 200)):
        assert server.ask(path, token=TOKEN, headers={"User-Agent": agent}).status == status


def test_a_renamed_repo_is_followed_through_the_server(hub, server):
    hub.renamed["org/old"] = "org/a"
    location = server.ask("/api/models/org/old/commits/main").headers["Location"]
    assert location == f"{server.endpoint}/api/models/org/a/commits/main"
    assert Endpoint(location).ask("").json()[0]["id"] == hub.repos["org/a"].refs["main"]


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply(302, {"Location": "/org/a/resolve/main/pytorch_model.bin"}), 502),
        (Reply(200, body=models.CODE_PICKLE), 502),
        (Reply(500, body=b"<script>"), 500),
        (Reply(200, {"Content-Length": "9"}, b"[]", close=True), 503),
    ],
)
def test_a_reply_that_is_not_the_routes_is_not_passed_on(server, fault, reply, status):
    fault(lambda request, _: reply)
    answer = server.ask("/api/models")
    assert answer.status == status
    assert "Location" not in answer.headers
    assert not answer.body or answer.json().keys() == {"error"}


def test_a_rate_limit_reaches_the_client(server, fault):
    fault(lambda request, _: Reply(429, {"Retry-After": "7", "Set-Cookie": "a=b"}))
    answer = server.ask("/api/whoami-v2", token=TOKEN)
    assert (answer.status, answer.headers["Retry-After"]) == (429, "7")
    assert "Set-Cookie" not in answer.headers


def test_a_mirror_may_send_a_request_on_to_the_hub(hub, serve, monkeypatch):
    with FullHub() as real:
        monkeypatch.setattr("modelvet_hub.hub.settings._HUB_ADDRESSES", (real.endpoint,))
        onward = lambda request, _: Reply(308, {"Location": real.endpoint + request.url})  # noqa: E731
        monkeypatch.setattr(hub, "faults", [onward])
        assert serve().ask("/api/whoami-v2", token=TOKEN).json()["name"] == "tester"


def test_an_unknown_route_is_logged_with_its_path_and_no_query(server):
    assert server.ask("/api/jobs/tester?key=secret").status == 404
    assert eventually(lambda: server.log(decision="invalid", path="/api/jobs/tester"))


def test_nothing_goes_upstream_offline_and_no_upload_without_the_flag(hub, serve):
    offline, plain = serve("--offline"), serve()
    before = len(hub.log)
    assert offline.ask("/api/models").status == 503
    for method, path in (
        ("POST", COMMIT),
        ("POST", BATCH),
        ("POST", "/api/repos/create"),
        ("DELETE", "/api/models/tester/m/branch/old"),
        ("GET", "/api/models/tester/m/xet-write-token/main"),
    ):
        assert "--allow-uploads" in plain.ask(path, method, token=TOKEN).error
    assert len(hub.log) == before


def test_a_large_commit_is_passed_on_and_seen_at_once(hub, server, monkeypatch):
    assert server.file("new.txt", "tester/m").status == 404
    body = json.dumps({"key": "file", "value": {"path": "new.txt", "content": "YWJj" * MIB}})
    assert server.ask(COMMIT, "POST", body=body).status == 401
    assert server.ask(COMMIT, "POST", body=body, token=TOKEN).status == 200
    assert server.file("new.txt", "tester/m").body == b"abc" * MIB
    monkeypatch.setattr("modelvet_hub.serve.limits.MAX_UPLOAD_BYTES", 9)
    assert server.ask(COMMIT, "POST", body="0123456789", token=TOKEN).status == 413


def test_the_lfs_batch_route_gives_no_download(hub, server):
    def batch(text):
        objects = '"objects": [{"oid": "ab", "size": 1}]'
        return server.ask(BATCH, "POST", token=TOKEN, body=f"{{{text}, {objects}}}")

    for text in ('"operation": "download"', '"operation": ["upload"]', '"other": 1', "["):
        assert batch(text).status == 403
    (item,) = batch('"operation": "download", "operation": "upload"').json()["objects"]
    assert not any(b"download" in request.body for request in hub.log)
    assert item["actions"] == {
        "upload": {"href": f"{hub.cdn}/storage/ab/1"},
        "verify": {"href": server.endpoint + BATCH.replace("batch", "verify")},
    }


def test_the_xet_stores_token_stays_here_since_it_can_also_read(hub, server):
    path = "/api/models/tester/m/xet-write-token/main?create_pr=1"
    assert server.ask(path).status == 401
    answer = server.ask(path, token=TOKEN)
    assert XET_WRITE_TOKEN not in f"{answer.headers} {answer.body}"
    store = Endpoint(answer.json()["casUrl"])
    assert store.port == server.port
    token = answer.json()["accessToken"]
    assert store.ask("/v1/shards", "POST", token=token, body="shard").json() == {"result": 1}
    assert {request.url for request in hub.log if "write-token" in request.url} == {path}
    assert store.ask("/v1/shards", "POST", token="anonymous", body="shard").status == 401
    assert store.ask(f"/v1/reconstructions/{'a' * 64}", token=token).status == 404
    assert store.ask(f"/v1/xorbs/default/{'a' * 64}", token=token).status == 405
    assert len([request for request in hub.log if request.url.startswith("/cas")]) == 1


def test_an_expanded_tree_has_the_hubs_details_and_the_gates_files(hub, server, monkeypatch):
    monkeypatch.setattr(hub, "page_size", 2)
    items = pages(server, "/api/models/org/a/tree/main?recursive=true&expand=True")
    assert {item["path"] for item in items} == KEPT
    assert all("lastCommit" in item and "xetHash" not in item for item in items)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("x-www-form-urlencoded", "paths=config.json&paths=pytorch_model.bin&expand=True"),
        ("json", json.dumps({"paths": ["config.json", "pytorch_model.bin"], "expand": True})),
    ],
)
def test_expanded_paths_info(server, kind, body):
    headers = {"Content-Type": f"application/{kind}"}
    items = server.ask("/api/models/org/a/paths-info/main", "POST", body=body, headers=headers)
    assert {item["path"] for item in items.json() if "lastCommit" in item} == {"config.json"}


def test_an_expanded_description(server):
    answer = server.ask("/api/models/org/a?expand=downloadsAllTime&expand=config&expand=siblings")
    assert answer.json()["downloadsAllTime"] == 7
    assert {sibling["rfilename"] for sibling in answer.json()["siblings"]} == KEPT
    assert QUOTED.encode() not in answer.body


def test_a_lent_token_lists_a_private_repo_but_does_not_expand_it(server):
    path = "/api/models/org/private/tree/main?expand=true"
    assert ["lastCommit" in item for item in server.ask(path).json()] == [False, False]
    assert ["lastCommit" in item for item in server.ask(path, token=TOKEN).json()] == [True, True]
    assert server.ask(f"{path}&cursor=2").status == 502


def test_only_an_uploader_sees_the_files_that_are_left_out(hub, server, serve):
    def sees_all(server, repo, revision, token):
        body = server.ask(f"/api/models/{repo}/tree/{revision}", token=token).body
        assert b"config.json" in body and b"xetHash" not in body
        return b"pytorch_model.bin" in body

    assert sees_all(server, "tester/m", "main", TOKEN)
    assert not sees_all(server, "tester/m", hub.repos["tester/m"].refs["main"], TOKEN)
    assert not sees_all(server, "tester/m", "main", None)
    assert not sees_all(server, "org/a", "main", TOKEN)
    assert not sees_all(serve(), "tester/m", "main", TOKEN)
    assert server.file("pytorch_model.bin", "tester/m", token=TOKEN).status == 403
