"""The server stays quick and small under a rate limit, many repos and slow downloads."""

from concurrent.futures import ThreadPoolExecutor

import huggingface_hub as hf
import pytest

from modelvet_hub.serve import records, shared_calls
from modelvet_hub.store import staging
from modelvet_hub.store.cache import CacheStore
from testkit import faults, models
from testkit.serving import MIB, Valve, eventually

NAME = "model.safetensors"
FILES = {NAME: models.safetensors(2000), "config.json": b"{}", "a.txt": b"a"}


def rate_limit(seconds):
    return faults.status(429, {"Retry-After": str(seconds)})


@pytest.mark.parametrize("is_known", [True, False])
def test_a_short_rate_limit_is_waited_out(hub, serve, is_known):
    hub.add("org/m", FILES)
    if is_known:
        assert serve().file("config.json").status == 200
    hub.faults.append(faults.on("revision", rate_limit(0.1), times=1))
    assert serve().file(NAME).body == FILES[NAME]


def test_a_long_rate_limit_is_named_and_stops_only_what_it_must(hub, serve):
    hub.add("org/m", FILES)
    assert serve().file("config.json").status == 200
    hub.faults.append(faults.on("revision", rate_limit(200)))
    server = serve()
    assert server.file(NAME).body == FILES[NAME]  # files do not count against the API's limit
    hub.faults.append(rate_limit(200))
    for answer in (server.file("a.txt"), server.file(NAME, "org/other")):
        assert (answer.status, answer.headers["Retry-After"]) == (503, "200")
        assert "rate limit" in answer.error
    hub.faults.clear()
    assert server.file("a.txt").body == b"a"


def test_a_download_does_no_work_for_other_repos(hub, serve, monkeypatch):
    server, swept = serve(), []
    monkeypatch.setattr(staging, "sweep", lambda root, *_: swept.append(root))
    for number in range(3):
        swept.clear()
        hub.add(f"org/{number}", FILES)
        assert server.file(NAME, f"org/{number}").status == 200
    assert {root.parents[1].name for root in swept} == {"models--org--2"}


def test_a_public_repos_files_share_one_access_check(hub, serve):
    hub.add("org/m", FILES)
    hub.add("org/private", FILES, token="hf_a")
    server = serve()
    for repo, checks in (("org/m", 1), ("org/private", len(FILES))):
        hub.log.clear()
        assert all(server.file(n, repo, method="HEAD", token="hf_a").status == 200 for n in FILES)
        assert sum(request.kind == "resolve" for request in hub.log) == checks


def test_an_evicted_repo_leaves_nothing_behind(hub, serve, monkeypatch):
    monkeypatch.setattr(records, "_VISIT_SECONDS", 0.5)
    server = serve("--max-cache", "150kB")
    for number in range(4):
        hub.add(f"datasets/Org/{number}", {f"in/a/{NAME}": models.safetensors(100_000, number)})
        assert server.file(f"in/a/{NAME}", f"datasets/Org/{number}").status == 200
    kept = server.cache / records.FOLDER
    assert [repo.name for repo in server.cache.glob("datasets*")] == ["datasets--Org--3"]
    (last,) = kept.iterdir()
    hub.add("org/looked-at", FILES)
    assert server.file(NAME, "org/looked-at", method="HEAD").status == 200
    eventually(lambda: list(kept.iterdir()) == [last])


def test_two_replicas_that_evict_serve_every_request(hub, serve):
    files = {f"{n}.safetensors": models.safetensors(70_000, n) for n in range(6)}
    hub.add("org/m", files | {"config.json": "{}"})
    replicas = [serve("--max-cache", "100kB") for _ in range(2)]

    def is_served(turn):
        name = f"{turn // 4 % 6}.safetensors"
        answer = replicas[turn % 2].file(name)
        return answer.body == files[name] or answer.error

    with ThreadPoolExecutor(24) as pool:
        assert set(pool.map(is_served, range(120))) == {True}
    assert not [line for replica in replicas for line in replica.log(event="notice")]
    links = replicas[0].cache.glob("*/snapshots/*")
    eventually(lambda: all(link.exists() for folder in links for link in folder.iterdir()))


def test_a_reply_goes_on_when_its_download_has_to_start_over(hub, serve, monkeypatch):
    failures, publish = [FileNotFoundError()], CacheStore._put_in_place

    def evicted_once(*arguments):
        if failures:
            raise failures.pop()
        publish(*arguments)

    large = models.safetensors(5 * MIB)
    hub.add("org/m", {NAME: large})
    valve, server = Valve(hub, 2 * MIB), serve()
    reply = server.open(f"/org/m/resolve/main/{NAME}")
    assert reply.read(MIB) == large[:MIB]
    monkeypatch.setattr(CacheStore, "_put_in_place", evicted_once)
    valve.opened.set()
    assert reply.read() == large[MIB:] and not failures


def test_a_small_file_does_not_wait_behind_slow_downloads(hub, serve):
    large = {f"{n}.safetensors": models.safetensors(5 * MIB, n) for n in range(2)}
    hub.add("org/m", large | FILES)
    valve, server = Valve(hub, MIB), serve(limits={"MAX_DELIVERIES": 2})
    replies = [server.open(f"/org/m/resolve/main/{name}") for name in large]
    assert server.file("a.txt", timeout=10).body == b"a"
    valve.opened.set()
    assert [reply.read() for reply in replies] == list(large.values())


def test_a_client_is_told_what_its_pattern_could_not_match(hub, serve, here, monkeypatch):
    hub.add("org/twins", FILES | {"pytorch_model.bin": models.CODE_PICKLE})
    hub.add("org/m", FILES)
    server, warnings = serve(), []
    monkeypatch.setattr(hf.utils._http.logger, "warning", warnings.append)
    for repo in ("org/m", "org/twins"):
        hf.snapshot_download(repo, allow_patterns=["*.bin"], endpoint=server.endpoint)
    (warning,) = warnings
    assert "without 'pytorch_model.bin'" in warning and "can run code" in warning


def test_only_so_many_answers_are_remembered():
    kept = shared_calls.Expiring(capacity=10)
    for key in range(100):
        kept.put(key, "answer", seconds=60, weight=2)
    assert [key for key in range(100) if kept.get(key)] == [95, 96, 97, 98, 99]
    kept.put("old", "answer", seconds=0)
    assert kept.get("old") is None
