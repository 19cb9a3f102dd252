"""`lock` reads a model to its end, and so pins what a pull would deliver."""

import json
import random
import tempfile

import pytest

from testkit import models
from testkit.archives import COMPRESSORS, tar_of
from testkit.checkpoints import torch_zip
from testkit.exports import external_tensor, onnx_model, onnx_tensor
from testkit.hub import Blob

AUDIO = ("talk.wav", b"RIFF" + random.Random(0).randbytes(2_500_000))
NEMO = COMPRESSORS["gz"](tar_of([AUDIO, ("./model_weights.ckpt", torch_zip())]))


def large_onnx(location):
    tensors = [onnx_tensor(f"t{number}", 40_000) for number in range(120)]
    return onnx_model([*tensors, external_tensor(location)])


def pins(machine):
    (repo,) = json.loads((machine.cwd / "modelvet.lock").read_text())["repos"]
    return set(repo["files"])


def test_a_model_that_a_pull_leaves_out_is_not_pinned(hub, machine, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    hub.add("org/m", {"asr.nemo": NEMO, "model.safetensors": models.safetensors()})
    assert machine.cli("lock", "org/m").returncode == 0
    assert pins(machine) == {"model.safetensors"}
    assert machine.published() == list(scratch.iterdir()) == []
    assert machine.cli("pull", "--locked").returncode == 0


@pytest.mark.parametrize("repo", ["org/m", "datasets/org/m"])
def test_a_model_that_a_pull_refuses_is_not_locked(hub, machine, repo):
    hub.add(repo, {"model.onnx": large_onnx("/abs")})
    assert machine.cli("audit", repo).returncode == 0
    assert machine.cli("lock", repo).returncode == 1
    assert not (machine.cwd / "modelvet.lock").exists()


def test_external_data_is_pinned_under_any_name_and_a_cached_model_is_not_fetched(hub, machine):
    model = large_onnx("odd")
    hub.add("org/m", {"model.onnx": model, "odd": bytes(16), "other": "a"})
    for cached in (False, True):
        hub.log.clear()
        assert machine.cli("lock", "org/m", "--include", "model.onnx", "--prune").returncode == 0
        assert pins(machine) == {"model.onnx", "odd"}
        assert (hub.bytes_sent("model.onnx") < len(model)) == cached
        assert machine.cli("pull", "--locked").returncode == 0


def test_a_datasets_archive_is_not_downloaded(hub, machine):
    data = COMPRESSORS["gz"](tar_of([AUDIO, ("more.wav", AUDIO[1])]))
    hub.add("datasets/org/d", {"data.tar.gz": Blob(data, lfs=True)})
    assert machine.cli("lock", "datasets/org/d").returncode == 0
    assert hub.bytes_sent("data.tar.gz") < len(data)
