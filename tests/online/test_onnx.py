"""Opt-in: `make test-online` pulls public ONNX models from huggingface.co, and loads them."""

import json
import os
from pathlib import Path

import pytest

from testkit.machine import Machine, findings, outcomes

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.skipif(not os.environ.get("MODELVET_ONLINE"), reason="needs the network")

MODELS = [
    ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
    ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    ("rhasspy/piper-voices", "en/en_US/john/medium/en_US-john-medium.onnx"),
    ("rhasspy/piper-voices", "en/en_GB/cori/high/en_GB-cori-high.onnx"),
]


@pytest.mark.parametrize(("repo", "path"), MODELS)
def test_a_model_arrives_verified_and_loads(tmp_path, repo, path):
    done = Machine(tmp_path, "https://huggingface.co").spawn("pull", repo, path, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, outcomes(report), findings(report)) == (0, {path: "accepted"}, [])
    assert onnxruntime.InferenceSession(Path(report["repos"][0]["path"], path)).get_inputs()
