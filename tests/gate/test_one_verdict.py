"""A file of a commit gets one verdict, whichever door asks and whatever is asked for with it."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import errors

from modelvet_hub import ModelRejectedError, safe_hf_hub_download, scan
from modelvet_hub.system.memo import forget_everything
from testkit import faults, models
from testkit.doors import Doors
from testkit.faults import on
from testkit.hub import API_KINDS
from testkit.machine import words
from testkit.serving import Served

WEIGHTS = models.safetensors()
LOADS_CODE = json.dumps({"_attn_implementation_internal": "nobody/none"})
# Its start shows nothing, and it calls nothing. Only an unpickler would take it for a pickle.
HIDDEN_PICKLE = b"S'" + b"x" * 300_000 + b"'\n."
LATE_PICKLE = b"N0" * 40_000 + models.CODE_PICKLE[2:] + bytes(200_000)
ONE, TWO = (f"m-0000{number}-of-00002.gguf" for number in (1, 2))


def redirect_to(name):
    return json.dumps({"configuration_files": [name]})


def index_of(name):
    return json.dumps({"weight_map": {"weight": name}})


def shard(number, tensor):
    return models.gguf(models.split_keys(number, 2, 2), {tensor: (8,)})


REDIRECTED = {"config.json": redirect_to("c.json"), "c.json": LOADS_CODE}
INDEXED = {"pytorch_model.bin.index.json": index_of("w.data"), "w.data": HIDDEN_PICKLE}
# Each repo's files, and the rule that refuses each of the bad ones.
TABLE = {
    "ordinary": ({"config.json": "{}", "model.safetensors": WEIGHTS}, {}),
    "nobody-names-them": ({"c.json": LOADS_CODE, "w.data": HIDDEN_PICKLE}, {}),
    "split": ({ONE: shard(0, "a"), TWO: shard(1, "b")}, {}),
    "cut": ({"a.txt": "a", "m.gguf": models.gguf()[:-1]}, {"m.gguf": "gguf.tensor-data-extent"}),
    "pickle": ({"a.txt": "a", "m.pkl": models.CODE_PICKLE}, {"m.pkl": "pickle.code"}),
    "redirected": (REDIRECTED, {"c.json": "config.loads-code"}),
    "indexed": (INDEXED, {"w.data": "pickle.tensors-only"}),
    "late": (INDEXED | {"w.data": LATE_PICKLE}, {"w.data": "pickle.code"}),
    "two-steps-away": (
        {
            "sub/config.json": redirect_to("c.json"),
            "sub/c.json": json.dumps({"transformers_weights": "w.data"}),
            "sub/w.data": HIDDEN_PICKLE,
        },
        {"sub/w.data": "pickle.tensors-only"},
    ),
    "tensor-twice": (
        {ONE: shard(0, "a"), TWO: shard(1, "a")},
        {TWO: "gguf.split-duplicate-tensor"},
    ),
    "shard-missing": ({"a.txt": "a", TWO: shard(1, "b")}, {TWO: "gguf.split-missing-shard"}),
}
FILLER = {f"data/{n}.txt": "" for n in range(5001)}


def expected(bad, name):
    return {path: {rule} for path, rule in bad.items() if name in (None, path)}


@pytest.fixture
def doors(hub, here, tmp_path):
    with Served(tmp_path / "server", hub.endpoint) as server:
        yield Doors(here, server)


@pytest.mark.parametrize("row", TABLE)
def test_every_door_gives_each_file_the_same_verdict(hub, doors, tmp_path, row):
    files, bad = TABLE[row]
    hub.add("org/m", files)
    for path, blob in hub.repos["org/m"].commits[hub.repos["org/m"].refs["main"]].items():
        (file := tmp_path / "folder" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(blob.data)
    for name in (None, *files):
        answers = {
            door: getattr(doors, door)("org/m", name)
            for door in ("audit", "pull", "drop_in", "guard", "serve", "pull_through_serve")
        }
        assert answers == dict.fromkeys(answers, expected(bad, name)), name
        assert doors.lock("org/m", name) == bool(expected(bad, name))
        scanned = doors.scan(tmp_path / "folder", name)
        assert list(scanned.values()) == list(expected(bad, name).values()), name


ASK_FOR_EACH = """
import json, sys, huggingface_hub as hub
refused = []
for repo, name in json.loads(sys.argv[1]):
    try:
        hub.hf_hub_download(repo, name) if name else hub.snapshot_download(repo)
    except Exception as error:
        refused.append([repo, name])
print(json.dumps(refused))
"""


@pytest.mark.parametrize("way", ["script", "native client"])
def test_run_gives_each_file_the_same_verdict(hub, machine, way):
    asked, refused = [], []
    for row, (files, bad) in TABLE.items():
        hub.add(f"org/{row}", files)
        for name in (*files, None):
            asked.append([f"org/{row}", name])
            refused += asked[-1:] if expected(bad, name) else []
    (machine.cwd / "ask.py").write_text(ASK_FOR_EACH)
    # With -E, Python does not load the guard, and so has only the private gate before it.
    program = ["ask.py"] if way == "script" else ["--", sys.executable, "-E", "ask.py"]
    done = machine.cli("run", *program, json.dumps(asked))
    assert json.loads(done.stdout) == refused, done.stderr


@pytest.mark.parametrize("files", [REDIRECTED, INDEXED], ids=["config", "index"])
@pytest.mark.parametrize("where", ["very large repo", "mirror without a listing"])
def test_a_role_holds_where_the_repo_is_not_listed_whole(hub, doors, files, where):
    *_, name = files
    if where == "very large repo":
        hub.add("org/m", files | FILLER)
        assert name in doors.serve("org/m", name)
    else:
        hub.add("org/m", files)
        hub.faults += [on(kind, faults.status(404)) for kind in API_KINDS]
    assert name in doors.drop_in("org/m", name)
    assert "tree" not in {request.kind for request in hub.log}


def test_a_role_is_remembered_offline_though_its_config_was_never_fetched(hub, here):
    hub.add("org/m", INDEXED)
    safe_hf_hub_download("org/m", "w.data", allow=["pickle.code"])
    forget_everything()
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("org/m", "w.data", local_files_only=True)
    assert scan().outcome == "rejected"


def test_a_role_holds_in_a_cache_that_another_client_filled(hub, here):
    import huggingface_hub

    commit = hub.add("org/m", REDIRECTED)
    huggingface_hub.hf_hub_download("org/m", "c.json")
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("org/m", "c.json", revision=commit)
    huggingface_hub.hf_hub_download("org/m", "config.json")
    with pytest.raises(ModelRejectedError):
        safe_hf_hub_download("org/m", "c.json", local_files_only=True)


@pytest.mark.parametrize(
    "fault",
    [
        faults.status(503),
        faults.status(404, {"X-Error-Code": "EntryNotFound"}),
        faults.serve(b"[]"),
    ],
    ids=["outage", "absent", "other bytes"],
)
def test_a_survey_that_cannot_read_a_config_passes_nothing(hub, here, fault):
    hub.add("org/m", {"config.json": "{}", "a.txt": "a"})
    hub.faults.append(on("file", fault, when=lambda request: "config.json" in request.url))
    done = here.cli("pull", "org/m", "a.txt")
    assert done.returncode == 3 and "needs 'config.json' too" in words(done.stderr)
    with pytest.raises(OSError) as caught:
        safe_hf_hub_download("org/m", "a.txt")
    assert not isinstance(caught.value, errors.EntryNotFoundError) and here.published() == []


def test_a_shard_whose_sibling_cannot_be_read_does_not_pass(hub, here):
    hub.add("org/m", TABLE["split"][0])
    hub.faults.append(on("cdn", faults.status(503), when=lambda request: ONE in request.url))
    assert here.cli("pull", "org/m", TWO).returncode == 3


def test_sixty_threads_share_one_survey(hub, here):
    files = {f"{n}.txt": str(n) for n in range(60)}
    hub.add("org/m", files | {"config.json": "{}"})
    with ThreadPoolExecutor(12) as threads:
        paths = list(threads.map(lambda name: safe_hf_hub_download("org/m", name), files))
    assert list(map(os.path.basename, paths)) == list(files) and len(hub.api_requests) == 2


def test_a_later_process_finds_the_survey_saved(hub, machine):
    hub.add("org/m", {"config.json": "{}", "a.txt": "a", "b.txt": "b"})
    machine.cli("pull", "org/m", "a.txt")
    hub.log.clear()
    assert machine.cli("pull", "org/m", "b.txt").returncode == 0
    assert hub.api_requests == [] and hub.bytes_sent("config.json") == 0


def test_serve_hides_what_a_pull_leaves_out_however_many_files_there_are(hub, doors):
    side_files = {f"{n}.txt": "" for n in range(1001)}
    hub.add("org/m", side_files | {"model.safetensors": WEIGHTS, "x.dat": models.CODE_PICKLE})
    assert doors.server.listed() == {*side_files, "model.safetensors"}
