"""The gate's own records save work, and are believed only as far as they hold."""

import json
import os
import shutil
from pathlib import Path

import pytest

from modelvet_hub import ModelRejectedError, safe_hf_hub_download, safe_snapshot_download
from modelvet_hub.system.memo import forget_everything
from testkit import faults, models
from testkit.hub import Hub

WEIGHTS = models.safetensors(100_000)
FILES = {"a.txt": b"a", "m.safetensors": WEIGHTS}


@pytest.fixture
def snapshot(hub, here):
    hub.add("org/m", FILES)
    return Path(safe_snapshot_download("org/m"))


def record(snapshot, kind):
    (path,) = snapshot.parents[1].glob(f".modelvet/{kind}/*")
    return path


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_kill_while_the_cache_is_filled_never_leaves_a_copy_that_seems_whole(
    hub, here, monkeypatch
):
    commit, states, symlink = hub.add("org/m", FILES), [], os.symlink

    def copy_cache_after(*arguments):
        symlink(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(os, "symlink", symlink)
            states.append(shutil.copytree(here.cache, f"state-{len(states)}", symlinks=True))

    with monkeypatch.context() as patch:
        patch.setattr(os, "symlink", copy_cache_after)
        safe_snapshot_download("org/m")
    partial = [state for state in states if len(list(Path(state).glob("*/snapshots/*/*"))) == 1]
    assert partial
    for state in partial:
        assert not list(Path(state).glob("*/refs/*"))
        with pytest.raises(OSError, match="lacks"):
            safe_snapshot_download("org/m", revision=commit, cache_dir=state, local_files_only=True)


@pytest.mark.parametrize("change", ["time", "inode", "version"])
def test_a_receipt_that_no_longer_holds_is_not_believed(snapshot, change):
    blob = (snapshot / "m.safetensors").resolve()
    before, changed = blob.stat(), Path("new") if change == "inode" else blob
    changed.write_bytes(WEIGHTS[:-1] + b"!")
    os.utime(changed, ns=(0, before.st_mtime_ns + (change == "time")))
    changed.replace(blob)
    if change == "version":
        edit(record(snapshot, "receipts"), version=2)
    with pytest.raises(ModelRejectedError, match="digest"):
        safe_snapshot_download("org/m", local_files_only=True)


def test_a_good_file_is_not_refused_on_a_receipts_word(snapshot):
    edit(record(snapshot, "receipts"), sha256="0" * 64)
    assert safe_snapshot_download("org/m", local_files_only=True) == str(snapshot)


@pytest.mark.parametrize(
    "damage",
    [{"version": 2}, {"files": [["a.txt", 1, "../../a", False]]}, {"files": [[]]}, {"files": 1}],
    ids=str,
)
def test_a_listing_that_is_damaged_or_newer_is_fetched_again(hub, snapshot, damage):
    edit(record(snapshot, "listings"), **damage)
    forget_everything()
    hub.log.clear()
    safe_snapshot_download("org/m")
    assert "tree" in {request.kind for request in hub.log}


def test_one_mirrors_listing_is_not_used_for_another(snapshot):
    with Hub() as mirror:
        assert mirror.add("org/m", FILES) == snapshot.name
        safe_snapshot_download("org/m", endpoint=mirror.endpoint)
        assert "tree" in {request.kind for request in mirror.log}


def test_a_ref_that_is_no_commit_leads_nowhere(snapshot):
    (snapshot.parents[1] / "refs/main").write_text(f"../snapshots/{snapshot.name}")
    with pytest.raises(OSError, match="not on this disk"):
        safe_snapshot_download("org/m", local_files_only=True)


def test_a_pull_by_name_does_not_forget_the_whole_listing(snapshot):
    safe_hf_hub_download("org/m", "a.txt", force_download=True)
    (snapshot / "m.safetensors").unlink()
    with pytest.raises(OSError, match="lacks"):
        safe_snapshot_download("org/m", local_files_only=True)


def test_one_failed_request_does_not_make_a_mixed_folder_stand_in(hub, here):
    hub.add("org/m", {"a.txt": b"1", "b.txt": b"1"})
    safe_snapshot_download("org/m", local_dir="out")
    hub.add("org/m", {"a.txt": b"2", "b.txt": b"2"})
    safe_hf_hub_download("org/m", "a.txt", local_dir="out")
    hub.faults.append(faults.on("revision", faults.status(503), times=1))
    assert Path(safe_snapshot_download("org/m", local_dir="out"), "b.txt").read_bytes() == b"2"


def test_a_repo_that_came_file_by_file_is_not_silently_called_whole_offline(hub, here, caplog):
    hub.add("org/m", FILES)
    safe_hf_hub_download("org/m", "a.txt")
    safe_hf_hub_download("org/m", "a.txt", local_files_only=True)
    assert not caplog.text
    safe_snapshot_download("org/m", local_files_only=True)  # the library returns the part, too
    assert "lacks 'm.safetensors'" in caplog.text
