"""When what is on disk may stand in for the Hub, and when it may not."""

from pathlib import Path

import huggingface_hub as hf
import pytest

from modelvet_hub import ModelRejectedError, safe_hf_hub_download, safe_snapshot_download
from modelvet_hub.store.cache import CacheStore
from testkit import faults, models
from testkit.faults import on
from testkit.machine import words

WEIGHTS = models.safetensors(1 << 20)
FILES = {"m.safetensors": WEIGHTS, "config.json": b"{}", "extra.pkl": models.CODE_PICKLE}
OFFLINE = {"HF_HUB_OFFLINE": "1"}


@pytest.fixture(autouse=True)
def served(hub, here):
    hub.add("org/m", FILES)


@pytest.mark.parametrize("target", [[], ["--local-dir", "out"]], ids=["cache", "local-dir"])
def test_only_a_whole_copy_replaces_the_hub(hub, machine, target):
    machine.cli("pull", "org/m", "config.json", *target)
    partial = machine.cli("pull", "org/m", *target, env=OFFLINE)
    assert partial.returncode == 3 and "'m.safetensors'" in partial.stderr
    hub.faults.append(faults.status(403))
    assert machine.cli("pull", "org/m", "config.json", *target).returncode == 0
    assert machine.cli("pull", "org/m", *target).returncode == 3
    hub.faults.clear()
    path = machine.cli("pull", "org/m", *target).stdout
    hub.closing.set()
    whole = machine.cli("pull", "org/m", *target)
    assert whole.stdout == path and "copy on this disk" in words(whole.stderr)
    assert "Trying again" not in whole.stderr


def test_one_failed_request_does_not_make_a_doubtful_copy_do(hub):
    hf.hf_hub_download("org/m", "config.json")
    hub.faults.append(on("revision", faults.status(503), times=1))
    assert Path(safe_snapshot_download("org/m"), "m.safetensors").read_bytes() == WEIGHTS


@pytest.mark.parametrize("status", [401, 503])
def test_another_repo_does_not_pass_for_what_a_local_dir_holds(hub, status):
    safe_snapshot_download("org/m", local_dir="out")
    hub.faults.append(faults.status(status))
    with pytest.raises(OSError, match="org/other"):
        safe_snapshot_download("org/other", local_dir="out")


def test_the_users_own_files_in_a_local_dir_are_not_the_repos(here):
    safe_snapshot_download("org/m", local_dir="out")
    (here.cwd / "out/run").mkdir()
    (here.cwd / "out/run/training_args.bin").write_bytes(models.CODE_PICKLE)
    assert here.cli("pull", "org/m", "--local-dir", "out", env=OFFLINE).returncode == 0


def test_without_symlinks_damage_is_still_found_offline(monkeypatch):
    monkeypatch.setattr(CacheStore, "_uses_links", False)
    weights = Path(safe_hf_hub_download("org/m", "m.safetensors"))
    weights.write_bytes(WEIGHTS[:-1] + b"!")
    with pytest.raises(ModelRejectedError, match="digest"):
        safe_hf_hub_download("org/m", "m.safetensors", local_files_only=True)


def test_a_checked_file_is_not_relinked_to_a_blob_that_nobody_read():
    weights = Path(safe_hf_hub_download("org/m", "m.safetensors"))
    weights.resolve().write_bytes(models.CODE_PICKLE)
    weights.unlink()
    weights.write_bytes(WEIGHTS)
    assert Path(safe_hf_hub_download("org/m", "m.safetensors")).read_bytes() == WEIGHTS


def test_a_cached_file_of_a_gated_repo_needs_no_token(hub):
    hub.add("org/gated", FILES, token="secret", gated=True)
    path = hf.hf_hub_download("org/gated", "m.safetensors", token="secret")
    assert safe_hf_hub_download("org/gated", "m.safetensors") == path
