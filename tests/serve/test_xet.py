"""The Xet routes, request by request. tests/library has the real client."""

import json
from urllib.parse import urlsplit

import pytest

from testkit import faults, models
from testkit.hub import Blob, Hub, Reply
from testkit.serving import MIB, Served, Valve, eventually, flipped, read_rest

NAME = "model.safetensors"
WEIGHTS = models.safetensors(200_000)
TOKEN = "hf_TheClientsOwnToken"


@pytest.fixture
def hub():
    with Hub(xet=True) as running:
        yield running


def reconstruction_path(hub, name=NAME, repo="org/m", version="v2"):
    commit = hub.repos[repo].refs["main"]
    xet_hash = hub.xet.register(hub.repos[repo].commits[commit][name])
    return f"/api/models/{repo}/xet-read/{commit}/{version}/reconstructions/{xet_hash}"


def first_xorb(answer):
    """The path and the Range header with which to fetch it."""
    ((source,),) = answer.json()["xorbs"].values()
    place, span = urlsplit(source["url"]), source["ranges"][0]["bytes"]
    return f"{place.path}?{place.query}", {"Range": "bytes={start}-{end}".format(**span)}


def unpacked(xorb):
    data = b""
    while xorb:
        end = 8 + int.from_bytes(xorb[1:4], "little")
        data, xorb = data + xorb[8:end], xorb[end:]
    return data


def test_only_a_file_over_50_gb_is_offered_by_xet_and_not_by_the_hubs_hash(hub, serve):
    sizes = {"over.gguf": 50 * 10**9 + 1, "at.gguf": 50 * 10**9}
    hub.add("org/m", {name: Blob(b"", size, digest="a" * 64) for name, size in sizes.items()})
    server = serve()
    assert "X-Xet-Hash" not in server.file("at.gguf", method="HEAD").headers
    headers = server.file("over.gguf", method="HEAD").headers
    assert headers["Link"].startswith(f"<{server.endpoint}/api/models/org/m/xet-read-token/")
    assert headers["X-Xet-Hash"] not in reconstruction_path(hub, "over.gguf")


def test_a_range_gets_the_chunks_that_cover_it_in_both_versions(hub, serve):
    hub.add("org/m", {NAME: WEIGHTS})
    server, part = serve(), {"Range": "bytes=70000-140000"}
    answer = server.ask(reconstruction_path(hub), headers=part)
    path, whole = first_xorb(answer)
    data = unpacked(server.ask(path, headers=whole).body)
    assert data[answer.json()["offset_into_first_range"] :] == WEIGHTS[70000 : 3 << 16]
    older = server.ask(reconstruction_path(hub, version="v1"), headers=part).json()
    ((source,),) = older["fetch_info"].values()
    assert "bytes={start}-{end}".format(**source["url_range"]) == whole["Range"]
    assert server.ask(reconstruction_path(hub), headers={"Range": "bytes=999999-"}).status == 416
    assert server.ask(path, headers={"Range": "bytes=1-9"}).status == 416
    assert server.ask(path.replace("xorb=0", "xorb=-1"), headers=whole).status == 416


@pytest.mark.parametrize("gated", [False, True])
def test_access_is_checked_at_every_step(hub, serve, gated):
    hub.add("org/m", {NAME: WEIGHTS, "other.txt": "x"}, token=TOKEN, gated=gated)
    server, token_path = (
        serve(limits={"ACCESS_SECONDS": 0}),
        "/api/models/org/m/xet-read-token/main",
    )
    token = server.ask(token_path, token=TOKEN).json()["accessToken"]
    path, whole = first_xorb(server.ask(reconstruction_path(hub), token=token))
    assert TOKEN not in path
    assert unpacked(server.ask(path, headers=whole).body) == WEIGHTS
    assert server.ask(token_path).status == 401
    for other in (None, "anonymous", "hf_other"):
        assert server.ask(reconstruction_path(hub), token=other).status in (401, 403, 404)
    for wrong in (path.replace("ticket=", "ticket=0"), path.replace(NAME, "other.txt")):
        assert server.ask(wrong).status == 403
    hub.repos["org/m"].token = "hf_somebody_else"
    assert server.ask(path, headers=whole).status in (403, 404)


def test_a_lent_token_is_used_and_never_handed_out(hub, serve):
    hub.add("org/m", {NAME: WEIGHTS}, token=TOKEN)
    server = serve("--lend-token", env={"HF_TOKEN": TOKEN})
    answer = server.ask("/api/models/org/m/xet-read-token/main")
    assert TOKEN not in f"{answer.headers} {answer.body}"
    token = answer.json()["accessToken"]
    path, whole = first_xorb(server.ask(reconstruction_path(hub), token=token))
    assert unpacked(server.ask(path, headers=whole).body) == WEIGHTS


def test_a_refused_file_gets_no_reconstruction_and_an_address_dies_with_its_policy(
    hub, serve, tmp_path
):
    hub.add("org/m", {"m.pkl": models.CODE_PICKLE})
    (policy := tmp_path / "policy.toml").write_text('allow = ["pickle.code"]')
    server = serve("--policy", policy, limits={"POLICY_POLL_SECONDS": 0.02})
    path, whole = first_xorb(server.ask(reconstruction_path(hub, "m.pkl")))
    policy.write_text("")
    eventually(lambda: server.log(event="policy"))
    assert "[pickle.code]" in server.ask(path, headers=whole).error
    assert "[pickle.code]" in server.ask(reconstruction_path(hub, "m.pkl")).error


def test_nothing_but_spaces_is_sent_for_a_file_that_fails_its_digest(hub, serve):
    large = models.safetensors(5 * MIB)
    hub.add("org/m", {NAME: large})
    hub.faults.append(faults.on("cdn", faults.serve(flipped(large, 4 * MIB))))
    valve, server = Valve(hub, 3 * MIB), serve(limits={"DRIP_SECONDS": 0.01})
    reply = server.open(reconstruction_path(hub))
    assert reply.read(3) == b"   "
    valve.opened.set()
    rest = read_rest(reply)
    assert not rest.complete and not rest.body.strip()
    assert "[transfer.digest-mismatch]" in server.ask(reconstruction_path(hub)).error


def test_a_slow_check_gets_spaces_and_no_redirect_which_hf_xet_would_not_follow(hub, serve):
    hub.add("org/m", {NAME: WEIGHTS})
    limits = dict.fromkeys(("DRIP_SECONDS", "PATIENCE_SECONDS", "SHORT_PATIENCE_SECONDS"), 0.01)
    valve, server = Valve(hub, 0), serve(limits=limits)
    reply = server.open(reconstruction_path(hub), headers={"User-Agent": "hf_hub/2.8"})
    assert (reply.status, reply.read(2)) == (200, b"  ")
    valve.opened.set()
    assert read_rest(reply).json()["terms"][0]["unpacked_length"] == len(WEIGHTS)


def test_a_hash_that_names_two_files_or_none_is_not_answered(hub, serve):
    def one_hash(request, reply):
        items = [item | {"xetHash": "e" * 64} for item in json.loads(reply.body)]
        return Reply(body=json.dumps(items).encode())

    hub.add("org/m", {NAME: WEIGHTS, "other.safetensors": models.safetensors()})
    hub.faults.append(faults.on("tree", one_hash))
    server = serve()
    for xet_hash in ("e" * 64, "f" * 64):
        assert server.ask(reconstruction_path(hub)[:-64] + xet_hash).status == 404


def test_a_file_is_kept_from_eviction_between_two_xorbs(hub, tmp_path):
    hub.add("org/m", {NAME: WEIGHTS, "next.txt": "x"})
    with Served(tmp_path, hub.endpoint, "--max-cache", "1kB") as server:
        path, whole = first_xorb(server.ask(reconstruction_path(hub)))
        assert server.file("next.txt").status == 200  # room is made for it
        hub.log.clear()
        assert unpacked(server.ask(path, headers=whole).body) == WEIGHTS
        assert hub.bytes_sent(NAME) == 0
