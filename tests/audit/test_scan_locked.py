"""`scan --locked` compares a disk with the lock file."""

import shutil
from pathlib import Path

import huggingface_hub as hf
import pytest

from modelvet_hub import scan
from testkit import models
from testkit.machine import blocked_by
from testkit.serving import Served, eventually

WEIGHTS = models.safetensors()
FILES = {"config.json": b"{}", "model.safetensors": WEIGHTS, "a.txt": b"a"}


@pytest.fixture(autouse=True)
def locked(hub, here):
    hub.add("org/m", FILES)
    hub.add("org/other", {"b.txt": b"b"})
    assert here.cli("lock", "org/m", "org/other").returncode == 0


@pytest.mark.parametrize("kind", ["cache", "local folder", "copy"])
def test_changed_missing_and_unlisted_files_are_reported_together(here, kind):
    folder = Path(hf.snapshot_download("org/m", local_dir=None if kind == "cache" else "out"))
    if kind == "copy":
        shutil.rmtree(folder / ".cache")
    assert here.cli("scan", folder, "--locked").returncode == 0
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors").write_bytes(WEIGHTS[:-1] + b"!")
    (folder / "a.txt").unlink()
    (folder / "new.txt").write_text("new")
    assert blocked_by(here.report("scan", folder, "--locked")[1]) >= {
        "lock.changed-file",
        "lock.missing-file",
        "lock.unlisted-file",
    }


def test_a_whole_disk_must_hold_each_locked_commit_and_no_other(hub, here):
    assert blocked_by(here.report("scan", "--locked")[1]) == {"lock.missing-file"}
    for name in ("org/m", "org/other"):
        hf.snapshot_download(name)
        hf.snapshot_download(name, local_dir=f"models/{name}")
    assert here.cli("scan", "--locked").returncode == 0
    assert scan("models", lockfile="modelvet.lock").outcome == "accepted"
    shutil.rmtree("models/org/other")
    assert blocked_by(here.report("scan", "models", "--locked")[1]) == {"lock.missing-file"}
    hub.add("org/m", FILES | {"a.txt": b"b"})
    hf.snapshot_download("org/m")
    assert blocked_by(here.report("scan", "--locked")[1]) == {"lock.not-locked"}


def test_a_missing_file_is_no_reason_to_quarantine_the_others(here):
    folder = Path(hf.snapshot_download("org/m"))
    (folder / "a.txt").unlink()
    assert here.cli("scan", folder, "--locked", "--quarantine").returncode == 1
    assert (folder / "config.json").exists()


def test_the_lock_that_a_policy_names_binds_a_scan_only_when_asked(here):
    Path("modelvet.lock").rename("team.lock")
    Path("modelvet.toml").write_text('lockfile = "team.lock"')
    assert (here.cli("scan").returncode, here.cli("scan", "--locked").returncode) == (0, 1)


def test_a_servers_records_are_no_model(hub, here, tmp_path):
    here.cli("pull", "--locked")
    with Served(tmp_path, hub.endpoint, "--cache-dir", here.cache) as served:
        assert served.file("a.txt").status == 200
        eventually(lambda: here.cli("scan", "--locked").returncode == 0)  # once it is created
    assert any(here.cache.rglob("usage.sqlite3"))
    assert here.cli("scan", "--locked").returncode == 0


def test_a_cache_that_holds_only_locks_is_empty(here):
    (here.cache / ".locks/models--org--m").mkdir(parents=True)
    (here.cache / ".locks/models--org--m/a.lock").touch()
    assert blocked_by(here.report("scan", "--locked")[1]) == {"lock.missing-file"}
