"""Opt-in: `make test-online` reads a few public models from huggingface.co."""

import os
from pathlib import Path

import pytest

from testkit.machine import Machine

pytestmark = pytest.mark.skipif(not os.environ.get("MODELVET_ONLINE"), reason="needs the network")

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ORDINARY = [
    MINILM,
    "Xenova/all-MiniLM-L6-v2",
    "openai-community/gpt2",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "openai/whisper-tiny",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "timm/resnet18.a1_in1k",
    "facebook/detr-resnet-50",
    "onnx-community/Kokoro-82M-v1.0-ONNX",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


@pytest.fixture
def online(tmp_path):
    return Machine(tmp_path, "https://huggingface.co")


def test_ordinary_models_pass(online):
    report = online.report("audit", *ORDINARY)[1]
    assert {repo["repo"]: repo["outcome"] for repo in report["repos"]} == dict.fromkeys(
        ORDINARY, "accepted"
    )


def test_stock_huggingface_hub_finds_a_pull_offline(online):
    folder = online.cli("pull", MINILM, "--exclude", "onnx/", "--exclude", "openvino/").stdout
    find = f"import huggingface_hub as h; print(h.snapshot_download({MINILM!r}))"
    assert online.python("-c", find, env={"HF_HUB_OFFLINE": "1"}).stdout == folder
    assert Path(folder.strip(), "model.safetensors").stat().st_size == 90_868_376
