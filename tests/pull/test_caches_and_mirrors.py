"""Caches and mirrors as people have them: copied, edited, partial, or of another make."""

import hashlib
import json
import shutil

import huggingface_hub
import pytest

from testkit import faults, models
from testkit.faults import on
from testkit.hub import API_KINDS, Blob
from testkit.machine import blocked_by, words
from testkit.serving import flipped

WEIGHTS = models.safetensors(300_000)
FILES = {"config.json": b"{}", "model.safetensors": WEIGHTS}
OFFLINE = {"env": {"HF_HUB_OFFLINE": "1"}}


@pytest.fixture(autouse=True)
def commit(hub):
    return hub.add("org/m", FILES | {"pytorch_model.bin": models.CODE_PICKLE})


@pytest.mark.parametrize("api", [True, False], ids=["hub", "mirror without a listing"])
def test_the_whole_of_a_repo_that_came_by_name_is_not_to_be_had_offline(hub, machine, api):
    if not api:
        hub.faults += [on(kind, faults.status(404)) for kind in API_KINDS]
    assert machine.cli("pull", "org/m", "config.json").returncode == 0
    done = machine.cli("pull", "org/m", **OFFLINE)
    assert done.returncode == 3
    assert ("lacks 'model.safetensors'." if api else "may lack some") in words(done.stderr)


def test_a_pickle_that_a_pull_would_leave_out_is_not_missed(machine):
    machine.cli("pull", "org/m", *FILES)
    assert machine.cli("pull", "org/m", **OFFLINE).returncode == 0


def test_damage_is_found_in_a_stock_cache_whose_links_were_flattened(here, tmp_path, commit):
    huggingface_hub.snapshot_download("org/m", ignore_patterns="*.bin")
    copy = shutil.copytree(here.cache, tmp_path / "copy")
    assert here.cli("pull", "org/m", *FILES, "--cache-dir", copy, **OFFLINE).returncode == 0
    weights = copy / "models--org--m/snapshots" / commit / "model.safetensors"
    weights.write_bytes(flipped(WEIGHTS, 200_000))
    code, report = here.report("pull", "org/m", "--cache-dir", copy, **OFFLINE)
    assert code == 1 and blocked_by(report) == {"transfer.digest-mismatch"}


@pytest.mark.parametrize("ending", ["\n", "\r\n", " "])
def test_a_ref_that_an_editor_saved_is_read(machine, commit, ending):
    folder = machine.cli("pull", "org/m").stdout
    (machine.cache / "models--org--m/refs/main").write_bytes((commit + ending).encode())
    assert machine.cli("pull", "org/m", **OFFLINE).stdout == folder
    assert machine.report("scan")[1]["repos"][0]["revision"] == "main"


def test_a_local_folder_is_filled_from_the_cache_offline(hub, machine):
    machine.cli("pull", "org/m")
    hub.log.clear()
    assert machine.cli("pull", "org/m", "--local-dir", "out", **OFFLINE).returncode == 0
    assert {p.name: p.read_bytes() for p in machine.cwd.glob("out/[!.]*")} == FILES
    shutil.rmtree(machine.cache)
    assert machine.cli("pull", "org/m", "--local-dir", "out", **OFFLINE).returncode == 0
    assert hub.log == []


def test_a_damaged_cache_fills_no_local_folder(machine):
    machine.cli("pull", "org/m")
    next(machine.cache.glob("*/snapshots/*/model.safetensors")).write_bytes(flipped(WEIGHTS, 9999))
    assert machine.cli("pull", "org/m", "--local-dir", "out", **OFFLINE).returncode == 1
    assert list(machine.cwd.glob("out/[!.]*")) == []


def test_a_locked_audit_is_done_from_the_cache_offline(machine):
    machine.cli("lock", "org/m")
    assert machine.cli("audit", "org/m", "--locked", **OFFLINE).returncode == 3
    machine.cli("pull", "org/m", "--locked")
    assert machine.cli("audit", "org/m", "--locked", **OFFLINE).returncode == 0
    next(machine.cache.glob("*/snapshots/*/config.json")).write_bytes(b"[]")
    assert machine.cli("audit", "org/m", "--locked", **OFFLINE).returncode == 1


@pytest.mark.parametrize("names", [(), tuple(FILES)], ids=["whole", "by name"])
def test_a_registry_that_lists_forty_digits_of_the_sha256(hub, machine, names):
    def shorten(request, reply):
        tree = [item | {"oid": item["oid"][:40]} for item in json.loads(reply.body)]
        reply.body = json.dumps(tree).encode()

    def add(repo, content):
        digests = {path: hashlib.sha256(data).hexdigest() for path, data in FILES.items()}
        hub.add(repo, {p: Blob(content[p], lfs=False, digest=digests[p]) for p in FILES})

    hub.redirects = False
    hub.faults.append(on("tree", shorten))
    add("org/good", FILES)
    add("org/bad", FILES | {"model.safetensors": flipped(WEIGHTS, 299_000)})
    for options in ({}, {}, OFFLINE):
        assert machine.cli("pull", "org/good", *names, **options).returncode == 0
    assert [request.kind for request in hub.api_requests].count("tree") == 1
    code, report = machine.report("pull", "org/bad", *names)
    assert code == 1 and blocked_by(report) == {"transfer.digest-mismatch"}


INTERRUPT_AT = """
import os, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
module = sys.argv.pop(1)
def watch(event, what):
    if event == "import" and what[0] == module:
        os.kill(os.getpid(), signal.SIGINT)
sys.addaudithook(watch)
runpy.run_module("modelvet_hub", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["typer", "requests"])
def test_ctrl_c_during_start_up_shows_no_traceback(machine, module):
    done = machine.python("-c", INTERRUPT_AT, module, "pull", "org/m")
    assert done.returncode == 130 and "Traceback" not in done.stderr
