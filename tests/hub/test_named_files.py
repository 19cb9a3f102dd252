"""Named files cost few API requests, need no API at all, and lose no check by that."""

import json
from pathlib import Path

import pytest
from huggingface_hub import errors

from modelvet_hub import ModelRejectedError, Policy, safe_hf_hub_download, safe_snapshot_download
from testkit import faults, models
from testkit.faults import on
from testkit.hub import API_KINDS, Reply
from testkit.machine import words

SHARD = "model-00001-of-00002.safetensors"
INDEX = json.dumps({"weight_map": {"weight": SHARD, "gone": "model-00002-of-00002.safetensors"}})
FILES = {"config.json": b'{"a": 1}', "m.safetensors": models.safetensors(300_000)}
NO_API = {
    "404": faults.status(404),
    "401": faults.status(401),
    "501": faults.status(501),
    "a web page": faults.serve(b"<html>", ranges=False),
}


def fetched(name, repo="org/m", **options):
    return Path(safe_hf_hub_download(repo, name, **options)).read_bytes()


def without_api(hub, answer="404"):
    hub.faults += [on(kind, NO_API[answer]) for kind in API_KINDS]


@pytest.mark.parametrize(
    ("suffix", "policy", "api_requests"),
    [
        ("json", None, 2),
        ("safetensors", None, 2),
        ("json", Policy(allowed_publishers=["org"]), 2),
    ],
)
def test_sixty_small_files(hub, here, suffix, policy, api_requests):
    content = models.safetensors if suffix == "safetensors" else lambda n: b"[%d]" % n
    files = {f"{n}.{suffix}": content(n + 1) for n in range(60)}
    hub.add("org/m", files)
    assert {name: fetched(name, policy=policy) for name in files} == files
    assert len(hub.api_requests) == api_requests
    assert sum(request.kind == "resolve" for request in hub.log) == 60


def test_files_that_are_not_there_share_one_listing(hub, here):
    commit = hub.add("org/m", FILES)
    for name in ("adapter_config.json", "added_tokens.json", "chat_template.jinja"):
        with pytest.raises(errors.EntryNotFoundError):
            fetched(name)
    assert len(hub.api_requests) == 2
    assert (here.cache / "models--org--m/.no_exist" / commit / "adapter_config.json").exists()


def test_an_index_is_checked_against_the_listing_after_a_call_that_needed_none(hub, here, caplog):
    hub.add("org/m", FILES | {"model.safetensors.index.json": INDEX, SHARD: models.safetensors()})
    fetched("config.json")
    fetched("model.safetensors.index.json")
    assert "index.missing-shard" in caplog.text


def test_the_egress_limit_raises_the_librarys_exception(hub, here):
    hub.add("org/m", FILES)
    said = {"X-Error-Code": "EgressLimitReached", "X-Error-Message": "Upgrade your plan."}
    hub.faults.append(on("resolve", faults.status(402, said)))
    expected = getattr(errors, "EgressLimitError", errors.HfHubHTTPError)
    for download in (lambda: fetched("config.json"), lambda: safe_snapshot_download("org/m")):
        with pytest.raises(expected, match="Upgrade your plan"):
            download()


def test_a_moved_branch_is_noticed(hub, here):
    hub.add("org/m", FILES)
    safe_snapshot_download("org/m")
    commit = hub.add("org/m", {"config.json": b"{}"})
    assert fetched("config.json") == b"{}"
    assert (here.cache / "models--org--m/refs/main").read_text() == commit


def test_a_saved_listing_that_the_hub_contradicts_is_not_trusted(hub, here):
    hub.add("org/m", FILES)

    def drop_the_config(request, reply):
        kept = [entry for entry in json.loads(reply.body) if entry["path"] != "config.json"]
        reply.body = json.dumps(kept).encode()

    hub.faults.append(on("tree", drop_the_config, times=1))
    safe_snapshot_download("org/m")
    assert fetched("config.json") == FILES["config.json"]


@pytest.mark.parametrize("api", [True, False])
def test_a_rename_to_a_denied_publisher_is_seen(hub, here, api):
    hub.add("resolve/m", FILES)
    hub.renamed["org/m"] = "resolve/m"
    if not api:
        without_api(hub)
    assert fetched("config.json") == FILES["config.json"]
    with pytest.raises(ModelRejectedError, match="denies the publisher 'resolve'"):
        fetched("config.json", policy=Policy(denied_publishers=["resolve"]))


@pytest.mark.parametrize("redirects", [True, False])
@pytest.mark.parametrize("answer", NO_API)
def test_a_mirror_with_no_api_serves_named_files(hub, here, caplog, answer, redirects):
    hub.add("org/m", FILES)
    hub.redirects = redirects
    without_api(hub, answer)
    assert fetched("config.json") == FILES["config.json"] and not caplog.text
    assert fetched("m.safetensors") == FILES["m.safetensors"]
    assert "not checked whether all the shards" in caplog.text


def test_the_command_pulls_several_named_files_from_a_mirror_with_no_api(hub, machine):
    hub.add("org/m", FILES | {"bad.safetensors": b"\xff" * 100})
    without_api(hub)
    folder = Path(machine.cli("pull", "org/m", *FILES).stdout.strip())
    assert {name: (folder / name).read_bytes() for name in FILES} == FILES
    assert machine.cli("pull", "org/m", "config.json", "bad.safetensors").returncode == 1
    missing = machine.cli("pull", "org/m", "config.json", "absent.json")
    assert missing.returncode == 3 and "no file 'absent.json'" in words(missing.stderr)


@pytest.mark.parametrize(
    ("name", "value"),
    [("X-Repo-Commit", None), ("X-Linked-Etag", '"../../x"'), ("X-Linked-Size", "-1")],
)
def test_the_api_is_asked_if_the_headers_will_not_do(hub, here, name, value):
    hub.add("org/m", {"data.bin": b"\x08" * 100})
    hub.faults.append(on("resolve", faults.header(name, value)))
    assert fetched("data.bin") == b"\x08" * 100 and len(hub.api_requests) == 2


def test_headers_that_name_another_commit_than_the_pinned_one_are_an_error(hub, here):
    commit = hub.add("org/m", FILES)
    hub.faults.append(on("resolve", faults.header("X-Repo-Commit", "b" * 40)))
    with pytest.raises(OSError, match="Asked for commit"):
        fetched("m.safetensors", revision=commit)
    assert here.published() == []


def test_a_branch_that_moves_after_the_head_changes_nothing(hub, here):
    hub.add("org/m", FILES)
    hub.redirects = False

    def move(request, reply):
        hub.add("org/m", {"config.json": b'{"a": 2}'})

    hub.faults.append(on("resolve", move, times=1))
    assert fetched("config.json") == FILES["config.json"]


@pytest.mark.timeout(20)
@pytest.mark.parametrize("known_whole", [True, False])
def test_a_cached_copy_stands_in_without_the_outage_being_waited_out(
    hub, here, monkeypatch, known_whole
):
    hub.add("org/m", FILES)
    folder = safe_snapshot_download("org/m")
    if not known_whole:  # as if an older huggingface_hub had filled the cache
        for records in (".modelvet", "trees"):
            (here.cache / "models--org--m" / records).rename(here.cwd / records)
    monkeypatch.setenv("MODELVET_RETRY_SECONDS", "40")
    hub.faults.append(lambda *_: Reply(503))
    hub.log.clear()
    assert safe_snapshot_download("org/m") == folder
    assert len(hub.log) == (1 if known_whole else 5)
    hub.log.clear()
    assert fetched("config.json") == FILES["config.json"] and len(hub.log) == 1
