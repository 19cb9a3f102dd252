"""Opt-in, with MODELVET_ONLINE: SmolLM2 from huggingface.co, converted, quantised and split.

conda-forge has no build of llama.cpp's converter, so the `gguf` package's writer and name map do
the converting. llama.cpp's own programs do the rest.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors
from gguf import LlamaFileType, TokenType

from modelvet_hub.formats.gguf.loading.language_models import language_models
from testkit.language_models.judging import findings_on, inspected
from testkit.language_models.model import gguf_names, write_gguf

pytestmark = pytest.mark.skipif(not os.environ.get("MODELVET_ONLINE"), reason="needs the network")

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
KEYS_FROM_CONFIG = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "vocab_size": "vocab_size",
}


def keys_of(config, tokenizer, settings):
    vocabulary, special = (
        tokenizer["model"]["vocab"],
        {it["id"] for it in tokenizer["added_tokens"]},
    )
    merges = tokenizer["model"]["merges"]
    kinds = [
        TokenType.CONTROL if n in special else TokenType.NORMAL for n in range(len(vocabulary))
    ]
    return {
        "general.architecture": "llama",
        "general.file_type": int(LlamaFileType.MOSTLY_F16),
        **{f"llama.{key}": config[name] for key, name in KEYS_FROM_CONFIG.items()},
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(vocabulary, key=vocabulary.get),
        "tokenizer.ggml.token_type": list(map(int, kinds)),
        "tokenizer.ggml.merges": [it if isinstance(it, str) else " ".join(it) for it in merges],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.chat_template": settings["chat_template"],
    }


def weights_of(checkpoint, head_size):
    for name, tensor in safetensors.deserialize(checkpoint.read_bytes()):
        assert tensor["dtype"] == "BF16"
        widened = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        array = widened.view(np.float32).reshape(tensor["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp pairs neighbouring rows
            halves = array.reshape(-1, 2, head_size // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        yield name, array.astype(np.float16) if array.ndim > 1 else array


@pytest.fixture(scope="module")
def converted(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm2")
    pull = [sys.executable, "-m", "modelvet_hub", "pull", REPO, *FILES, "--local-dir", folder]
    subprocess.run(pull, check=True, env=os.environ | {"HF_HUB_CACHE": str(folder / "cache")})
    config, tokenizer, settings = (json.loads((folder / it).read_bytes()) for it in FILES[:3])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    checkpoint = dict(weights_of(folder / FILES[3], head_size))
    weights = gguf_names("llama", config["num_hidden_layers"], checkpoint)
    return write_gguf(folder / "f16.gguf", keys_of(config, tokenizer, settings), weights)[0]


def assert_runs_without_a_warning(prefix, shards):
    command = [prefix / "bin/llama-simple", "-m", shards[0], "-n", "3", "The capital of France is"]
    assert "Paris" in subprocess.run(command, capture_output=True, check=True).stdout.decode()
    assert findings_on(shards) == []
    [(_, header)] = language_models(inspected(shards))  # so it was checked, not passed over
    assert header.whole


def test_converted(prefix, converted):
    assert_runs_without_a_warning(prefix, [converted])


@pytest.mark.parametrize("quantisation", ["Q4_K_M", "Q8_0"])
def test_quantised_and_then_split(prefix, converted, quantisation, tmp_path):
    model = tmp_path / "quantised.gguf"
    subprocess.run([prefix / "bin/llama-quantize", converted, model, quantisation], check=True)
    assert_runs_without_a_warning(prefix, [model])

    for name, options in {"plain": [], "bare": ["--no-tensor-first-split"]}.items():
        split = [prefix / "bin/llama-gguf-split", "--split-max-tensors", "100", *options]
        subprocess.run([*split, model, tmp_path / name], check=True)
        shards = sorted(tmp_path.glob(f"{name}-*.gguf"))
        assert len(shards) >= 3
        assert_runs_without_a_warning(prefix, shards)
