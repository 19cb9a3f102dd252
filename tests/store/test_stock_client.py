"""The parts of the cache that huggingface_hub keeps beside blobs, snapshots and refs."""

import hashlib
import json
import subprocess
from pathlib import Path

import huggingface_hub as hf
import pytest

from modelvet_hub import safe_hf_hub_download, safe_snapshot_download, scan
from testkit import models
from testkit.faults import on

WEIGHTS = models.safetensors(1 << 20)
FILES = {"config.json": b"{}", "model.safetensors": WEIGHTS}
TWIN = {"pytorch_model.bin": models.CODE_PICKLE}
VERSION = tuple(map(int, hf.__version__.split(".")[:2]))
needs_trees = pytest.mark.skipif(
    not hasattr(hf, "get_cached_repo_tree"), reason="this huggingface_hub keeps no trees"
)
both_stores = pytest.mark.parametrize("where", [{}, {"local_dir": "out"}], ids=["cache", "local"])


def tree(commit, **where):
    return {file.path: file for file in hf.get_cached_repo_tree("org/m", revision=commit, **where)}


@needs_trees
@both_stores
@pytest.mark.parametrize("earlier_tree", [False, True])
def test_a_snapshot_with_files_left_out_is_listed_and_complete(hub, here, where, earlier_tree):
    commit = hub.add("org/m", FILES | TWIN)
    if earlier_tree:
        call = f"snapshot_download('org/m', allow_patterns='*.json', **{where})"
        here.python("-c", f"from huggingface_hub import *; {call}").check_returncode()
    folder = safe_snapshot_download("org/m", **where)
    assert tree(commit, **where).keys() == FILES.keys()
    assert hf.snapshot_download("org/m", revision=commit, local_files_only=True, **where) == folder


@needs_trees
def test_a_minimal_snapshot_is_complete_and_a_fuller_pull_lists_the_rest(hub, here):
    commit = hub.add("org/m", FILES | {"onnx/model.ort": bytes(1 << 20)})
    listed = here.cache / f"models--org--m/trees/{commit}.json"
    safe_snapshot_download("org/m", minimal=True)
    assert hf.snapshot_download("org/m", local_files_only=True)
    assert "onnx" not in listed.read_text()
    safe_snapshot_download("org/m")
    assert "onnx/model.ort" in listed.read_text()


@needs_trees
def test_files_that_were_not_asked_for_stay_on_the_list(hub, here):
    commit = hub.add("org/m", FILES)
    safe_hf_hub_download("org/m", "config.json")
    assert not list(here.cache.glob("*/trees"))
    safe_snapshot_download("org/m", allow_patterns="*.json")
    assert tree(commit).keys() == FILES.keys()
    with pytest.raises(hf.errors.IncompleteSnapshotError):
        hf.snapshot_download("org/m", local_files_only=True)
    assert Path(hf.snapshot_download("org/m"), "model.safetensors").read_bytes() == WEIGHTS


@needs_trees
def test_the_list_gives_the_git_id_of_an_lfs_pointer(hub, here):
    commit = hub.add("org/m", FILES)
    safe_snapshot_download("org/m")
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"
    pointer = pointer.format(hashlib.sha256(WEIGHTS).hexdigest(), len(WEIGHTS))
    git = ["git", "hash-object", "--stdin"]
    expected = subprocess.run(git, input=pointer, text=True, capture_output=True, cwd="/").stdout
    assert tree(commit)["model.safetensors"].blob_id == expected.strip()


def test_caches_are_tagged_for_backup_tools_and_the_model_is_not(hub, here):
    hub.add("org/m", FILES)
    safe_snapshot_download("org/m")
    safe_snapshot_download("org/m", local_dir="out")
    tags = sorted(here.home.parent.rglob("CACHEDIR.TAG"))
    folders = [here.cache, here.cwd / "out/.cache/huggingface"] if VERSION >= (1, 9) else []
    assert [tag.parent for tag in tags] == folders
    signature = hashlib.md5(b".IsCacheDirectory").hexdigest()
    assert all(tag.read_text().startswith(f"Signature: {signature}") for tag in tags)
    assert not hf.scan_cache_dir(here.cache).warnings


def test_an_absent_file_is_marked_even_before_the_first_download(hub, here):
    hub.add("org/m", FILES)
    with pytest.raises(hf.errors.EntryNotFoundError):
        safe_hf_hub_download("org/m", "sub/absent.json")
    assert not hf.scan_cache_dir(here.cache).warnings
    safe_hf_hub_download("org/m", "config.json")
    assert hf.try_to_load_from_cache("org/m", "sub/absent.json") is hf._CACHED_NO_EXIST


def test_a_wrong_absence_marker_is_removed(hub, here):
    commit = hub.add("org/m", FILES)
    marker = here.cache / f"models--org--m/.no_exist/{commit}/config.json"
    marker.parent.mkdir(parents=True)
    marker.touch()
    path = safe_hf_hub_download("org/m", "config.json")
    assert hf.try_to_load_from_cache("org/m", "config.json") == path


XET_HASH = "ab" * 32


@pytest.fixture
def shared(hub, here):
    """A blob in the shared store, under the Xet hash that the Hub lists for the weights."""

    def with_hash(request, reply):
        entries = json.loads(reply.body)
        for entry in entries:
            if "lfs" in entry:
                entry["xetHash"] = XET_HASH
        reply.body = json.dumps(entries).encode()

    hub.add("org/m", FILES)
    hub.faults.append(on("tree", with_hash))
    blob = here.cache / "blobs" / XET_HASH[:2] / XET_HASH
    blob.parent.mkdir(parents=True)
    blob.write_bytes(WEIGHTS)
    (here.cache / "blobs/.huggingface-shared-blobs").write_text("1\n")
    return blob


def test_a_shared_blob_is_reused_with_no_second_copy(hub, shared):
    weights = Path(safe_snapshot_download("org/m"), "model.safetensors")
    assert weights.samefile(shared) and hub.bytes_sent("model.safetensors") == 0
    shared.unlink()
    assert weights.read_bytes() == WEIGHTS


@both_stores
def test_a_shared_blob_is_copied_where_it_cannot_be_linked(hub, shared, where, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    weights = Path(safe_snapshot_download("org/m", **where), "model.safetensors")
    assert weights.read_bytes() == WEIGHTS and not weights.samefile(shared)
    assert hub.bytes_sent("model.safetensors") == 0


def test_a_shared_blob_with_other_bytes_is_not_used(shared):
    shared.write_bytes(WEIGHTS[:-1] + b"!")
    assert Path(safe_snapshot_download("org/m"), "model.safetensors").read_bytes() == WEIGHTS


def test_the_shared_store_can_be_switched_off(hub, shared, monkeypatch):
    monkeypatch.setattr(hf.constants, "HF_HUB_DISABLE_SHARED_BLOBS", True, raising=False)
    assert not Path(safe_snapshot_download("org/m"), "model.safetensors").samefile(shared)


def test_the_shared_store_is_no_repo(here, shared, caplog):
    assert not scan().repos and "shared blobs that no repo uses" in caplog.text
    blob = Path(hf.snapshot_download("org/m"), "model.safetensors").resolve()
    blob.unlink()
    blob.symlink_to(f"../../blobs/{XET_HASH[:2]}/{XET_HASH}")
    shared.with_suffix(".refs").write_text(f"models--org--m/blobs/{blob.name}\n")
    shared.with_suffix(".lock").touch()
    caplog.clear()
    assert [(repo.repo, repo.outcome) for repo in scan(hash=True).repos] == [("org/m", "accepted")]
    assert not caplog.text
