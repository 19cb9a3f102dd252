"""`scan --quarantine` and `scan --restore`."""

import json
import os
import shutil
from pathlib import Path

import huggingface_hub as hf
import pytest

from modelvet_hub.store import quarantine
from modelvet_hub.store.cache import CacheStore
from testkit import models
from testkit.machine import words

GOOD = {"config.json": b"{}", "model.safetensors": models.safetensors()}
FILES = GOOD | {"sub/extra.pkl": models.CODE_PICKLE}


def state(folder, visible_only=False):
    """Every file and link below a folder, with what it holds or points at."""
    paths = [path for path in Path(folder).rglob("*") if path.is_symlink() or path.is_file()]
    return {
        path: path.readlink() if path.is_symlink() else path.read_bytes()
        for path in paths
        if not (visible_only and "quarantine" in path.parts)
    }


def flatten(cache):
    for link in [path for path in cache.rglob("*") if path.is_symlink()]:
        data = link.read_bytes()
        link.unlink()
        link.write_bytes(data)


def share_blobs(cache):
    """Lay the cache out as huggingface_hub does for blobs that repos share."""
    for blob in cache.glob("models--*/blobs/" + "?" * 64):
        shared = cache / "blobs" / blob.name[:2] / blob.name
        shared.parent.mkdir(parents=True, exist_ok=True)
        blob.replace(shared)
        blob.symlink_to(os.path.relpath(shared, blob.parent))
    (cache / "blobs/.huggingface-shared-blobs").write_text("1\n")


def deny(here, subject):
    assert here.cli("deny", subject, "--reason", "Reported.").returncode == 0


@pytest.mark.parametrize("layout", ["links", "no links", "flattened", "shared", "folder", "plain"])
def test_a_refused_file_goes_out_of_sight_and_comes_back_as_it_was(hub, here, monkeypatch, layout):
    hub.add("org/m", FILES)
    monkeypatch.setattr(CacheStore, "_uses_links", layout != "no links")
    paths = ["out"] if layout in ("folder", "plain") else []
    here.cli("pull", "org/m", "--allow", "pickle.code", *(["--local-dir", "out"] if paths else []))
    root = here.cwd / "out" if paths else here.cache
    if layout == "plain":
        shutil.rmtree("out/.cache")
    {"flattened": flatten, "shared": share_blobs}.get(layout, id)(root)
    before = state(root)
    done = here.cli("scan", *paths, "--quarantine")
    assert done.returncode == 1 and "Quarantined 'sub/extra.pkl'" in words(done.stdout)
    assert " rm " not in done.stdout
    assert models.CODE_PICKLE not in state(root, visible_only=True).values()
    assert models.CODE_PICKLE in state(root).values()
    again = here.cli("scan", *paths)
    assert again.returncode == 0 and "quarantined files" in words(again.stderr)
    assert here.cli("scan", *paths, "--restore").stdout == "Restored 1 file.\n"
    assert state(root) == before


def test_a_banned_revision_stops_loading_and_its_neighbour_keeps_the_blobs_they_share(hub, here):
    bad = hub.add("org/m", GOOD | {"a.txt": "bad"})
    hub.add("org/m", GOOD, revision="v1")
    snapshot, other = hf.snapshot_download("org/m"), hf.snapshot_download("org/m", revision="v1")
    deny(here, f"org/m@{bad}")
    assert here.cli("scan", snapshot, "--quarantine").returncode == 1
    with pytest.raises(OSError):
        hf.snapshot_download("org/m", local_files_only=True)
    assert Path(other, "config.json").read_bytes() == b"{}"
    cache = hf.scan_cache_dir(here.cache)
    assert not cache.warnings and here.cli("scan").returncode == 0
    shutil.rmtree(other)  # as a cleanup would, with the blobs that only it seems to use
    shutil.rmtree(Path(other).parents[1] / "blobs")
    assert here.cli("scan", snapshot, "--restore").returncode == 0
    assert Path(hf.snapshot_download("org/m", local_files_only=True), "config.json").exists()


def test_a_blob_that_another_repo_shares_stays(hub, here):
    for name in ("org/m", "org/other"):
        hub.add(name, GOOD)
        other = hf.snapshot_download(name)
    share_blobs(here.cache)
    deny(here, "org/m")
    here.cli("scan", "--quarantine")
    assert Path(other, "model.safetensors").read_bytes() == GOOD["model.safetensors"]
    assert not list(here.cache.glob("models--org--m/snapshots/*"))


def test_a_banned_local_folder_keeps_the_users_own_files(hub, here):
    for name in ("bad", "good"):
        hub.add(f"org/{name}", GOOD)
        here.cli("pull", f"org/{name}", "--local-dir", f"models/{name}")
    Path("models/bad/mine.txt").write_text("mine")
    deny(here, "org/bad")
    assert "Add --quarantine" in words(here.cli("scan", "models").stdout)
    before = state("models")
    here.cli("scan", "models", "--quarantine")
    left = {path.as_posix() for path in Path("models").glob("*/[!.]*")}
    assert left == {"models/bad/mine.txt", *(f"models/good/{name}" for name in GOOD)}
    assert here.cli("scan", "models").returncode == 0
    here.cli("scan", "models", "--restore")
    assert state("models") == before


def test_a_folder_that_is_refused_as_a_whole_still_loses_its_refused_files(here):
    Path("m").mkdir()
    Path("m/README.md").write_text("---\nlicense: gpl\n---\n")
    Path("m/m.pkl").write_bytes(models.CODE_PICKLE)
    Path("modelvet.toml").write_text('denied-licenses = ["gpl"]')
    assert here.cli("scan", "m", "--quarantine").returncode == 1
    assert [path.name for path in Path("m").glob("[!.]*")] == ["README.md"]


def test_a_damaged_record_does_not_hold_back_the_others(here, record):
    record.with_name("0.json").write_text("{")
    assert here.cli("scan", "m", "--restore").returncode == 3 and Path("m/m.pkl").exists()


@pytest.fixture
def record(here):
    Path("m").mkdir()
    Path("m/m.pkl").write_bytes(models.CODE_PICKLE)
    assert here.cli("scan", "m/m.pkl", "--quarantine").returncode == 1
    (found,) = Path("m").rglob("*.json")
    return found


def test_restoring_never_overwrites_another_file(here, record):
    Path("m/m.pkl").write_bytes(b"newer")
    assert here.cli("scan", "m", "--restore").returncode == 3
    assert Path("m/m.pkl").read_bytes() == b"newer" and record.with_suffix("").exists()
    Path("m/m.pkl").write_bytes(models.CODE_PICKLE)
    assert here.cli("scan", "m/m.pkl", "--restore").returncode == 0 and not record.exists()
    assert "Nothing is in quarantine" in here.cli("scan", "m", "--restore").stdout


def test_a_record_of_version_1_is_restored(here, record):
    record.write_text('{"version": 1, "path": "a/b.pkl", "link": null, "reason": "", "time": ""}')
    assert here.cli("scan", "m", "--restore").returncode == 0
    assert Path("m/a/b.pkl").read_bytes() == models.CODE_PICKLE


@pytest.mark.parametrize(
    "change", [{"path": "../m.pkl"}, {"path": ".git/hooks/m"}, {"version": 2}, None]
)
def test_a_record_that_is_not_ours_moves_nothing(here, record, change):
    record.write_text(json.dumps(json.loads(record.read_text()) | change) if change else "{")
    before = state(here.cwd)
    assert here.cli("scan", "m", "--restore").returncode == 3 and state(here.cwd) == before


def test_a_move_that_fails_is_reported_and_loses_nothing(hub, here, monkeypatch):
    Path("m.pkl").write_bytes(models.CODE_PICKLE)

    def read_only(*_):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(quarantine, "move", read_only)
    done = here.cli("scan", "m.pkl", "--quarantine")
    assert "Not all of it could be quarantined" in words(done.stdout)
    assert "Quarantined" not in done.stdout and Path("m.pkl").exists()


def test_a_flattened_cache_is_one_repo_unless_a_blob_differs(hub, here):
    hub.add("org/m", FILES)
    hf.snapshot_download("org/m")
    flatten(here.cache)
    here.cli("allow", "pickle.code", "org/m", "--any-revision", "--reason", "Ours.")
    code, report = here.report("scan", "--hash")
    assert (code, [repo["repo"] for repo in report["repos"]]) == (0, ["org/m"])
    (blob,) = (b for b in here.cache.glob("*/blobs/*") if b.read_bytes() == models.CODE_PICKLE)
    blob.write_bytes(models.CODE_PICKLE.replace(b"inert", b"other"))
    assert here.cli("scan").returncode == 1
