"""What ranges cannot reach is read after the download, and before anything is published."""

import random

import pytest

from testkit import models
from testkit.archives import COMPRESSORS, tar_of
from testkit.checkpoints import torch_zip
from testkit.machine import blocked_by, findings, outcomes

AUDIO = ("talk.wav", b"RIFF" + random.Random(0).randbytes(2_500_000))


def shard(last):
    return COMPRESSORS["gz"](tar_of([AUDIO, ("last", last)]))


def test_an_audit_says_what_it_left_unread_and_a_pull_reads_it(hub, machine):
    hub.add("org/m", {"data.tar.gz": shard(models.CODE_PICKLE)})
    code, report = machine.report("audit", "org/m")
    (warning,) = findings(report)
    assert (code, outcomes(report)) == (0, {"data.tar.gz": "unverified"})
    assert (warning["rule"], warning["severity"]) == ("repo.partly-read", "warn")
    assert "the first 1 member" in warning["message"]

    code, report = machine.report("pull", "org/m")
    assert (code, blocked_by(report), machine.published()) == (1, {"pickle.code"}, [])


def test_a_sound_archive_arrives_with_no_warning(hub, machine):
    hub.add("org/m", {"data.tar.gz": shard(b"words")})
    code, report = machine.report("pull", "org/m")
    assert (code, findings(report)) == (0, [])
    assert any(path.endswith("data.tar.gz") for path in machine.published())


@pytest.mark.parametrize("beside", [{}, {"model.safetensors": models.safetensors()}], ids=len)
def test_a_nemo_model_is_treated_as_its_checkpoint_would_be(hub, machine, beside):
    hub.add("org/m", {"asr.nemo": tar_of([("./model_weights.ckpt", torch_zip())]), **beside})
    code, report = machine.report("pull", "org/m")
    assert (code, outcomes(report)["asr.nemo"]) == ((0, "skipped") if beside else (1, "rejected"))
    code, report = machine.report("pull", "org/m", "--allow", "pickle.tensors-only")
    assert (code, outcomes(report)["asr.nemo"]) == (0, "accepted")


def test_a_file_that_was_left_out_after_its_download_is_not_downloaded_again(hub, machine):
    nemo = COMPRESSORS["gz"](tar_of([AUDIO, ("./model_weights.ckpt", torch_zip())]))
    hub.add("org/m", {"asr.nemo": nemo, "model.safetensors": models.safetensors()})
    for downloads in (True, False):
        hub.log.clear()
        code, report = machine.report("pull", "org/m")
        assert (code, outcomes(report)["asr.nemo"]) == (0, "skipped")
        assert bool(hub.bytes_sent("asr.nemo")) == downloads
    code, report = machine.report("pull", "org/m", "--allow", "pickle.tensors-only")
    assert (code, outcomes(report)["asr.nemo"]) == (0, "accepted")
    assert next(machine.cache.glob("*/snapshots/*/asr.nemo")).read_bytes() == nemo


def test_a_portuguese_corpus_arrives(hub, machine):
    text = "Olá, mundo.\n".encode()
    hub.add("datasets/org/d", {"dev.pt": text, "train.pt.gz": COMPRESSORS["gz"](text)})
    code, report = machine.report("pull", "datasets/org/d")
    assert (code, set(outcomes(report).values())) == (0, {"unverified"})
