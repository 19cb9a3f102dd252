"""`show`, against a Hub on loopback."""

import json
import os
from functools import cache

import pytest

from testkit import models
from testkit.hub import Blob
from testkit.language_models.families import FAMILIES
from testkit.language_models.real_sizes import hollow_repo_files, qwen3_600m
from testkit.machine import words

REPO = "org/Tiny-GGUF"


@cache
def model():
    """Qwen3 0.6B's layers, with few tokens so that the header is small."""
    real = qwen3_600m()
    few = real.with_keys({"tokenizer.ggml.tokens": real.keys["tokenizer.ggml.tokens"][:512]})
    return few.with_tensors({"token_embd.weight": (512, 1024)})


def quant(tag, shards=1, of=None, stem="tiny"):
    return hollow_repo_files(of or model(), tag, shards, stem)


@pytest.fixture
def files(hub):
    broken = model().with_tensors({"blk.5.ffn_up.weight": None})
    files = quant("Q8_0", shards=3) | quant("Q4_K_M") | quant("Q5_0", of=broken)
    files |= {"mmproj-F16.gguf": models.gguf({"general.architecture": "clip"}), "README.md": "Hi"}
    hub.add(REPO, files, card={"license": "apache-2.0"})
    return files


def test_json_compares_the_quantisations_from_their_headers(hub, machine, files):
    code, shown = machine.report("show", REPO)
    assert (code, shown["outcome"], shown["license"]) == (0, "accepted", "apache-2.0")
    assert (shown["architecture"], shown["context_length"]) == ("qwen3", 131_072)
    assert shown["parameters"] == 440_991_744
    assert shown["companions"] == ["mmproj-F16.gguf"]
    rows = [(it["name"], it["shards"], it["loads"]) for it in shown["models"]]
    assert rows == [("Q4_K_M", 1, "yes"), ("Q5_0", 1, "no"), ("Q8_0", 3, "yes")]

    small, broken, split = shown["models"]
    assert split["size"] == sum(files[path].size for path in split["files"])
    assert broken["memory"] is None
    cache = 8192 * 28 * 8 * (128 + 128) * 2  # tokens, layers, heads, key and value, bytes
    assert (small["memory"]["context"], small["memory"]["cache"]) == (8192, cache)
    assert small["memory"]["total"] == small["size"] + cache + small["memory"]["work"]
    assert hub.bytes_sent() < 2_000_000
    assert machine.published() == []


def test_text_gives_the_table_and_says_why_one_will_not_load(machine, files):
    done = machine.cli("show", REPO, "--context", "1024")
    assert (done.returncode, done.stderr) == (0, "")
    for phrase in (
        f"Accepted {REPO}",
        "Architecture: qwen3 Parameters: 441M Context: 131,072 tokens Licence: apache-2.0",
        f"Q5_0 {files['tiny-Q5_0.gguf'].size / 1e6:.1f} MB 1 accepted no",
        "a context of 1,024 tokens",
        "lacks 1 tensor: 'blk.5.ffn_up.weight'",
        "Beside the model: 'mmproj-F16.gguf'",
    ):
        assert phrase in words(done.stdout)


@pytest.mark.parametrize("part", [[f"{REPO}:q8_0"], [REPO, "tiny-Q8_0-00002-of-00003.gguf"]])
def test_a_tag_or_any_shard_shows_that_whole_model_alone(part, hub, machine, files):
    [shown] = machine.report("show", *part)[1]["models"]
    assert (shown["name"], shown["shards"], shown["loads"]) == ("Q8_0", 3, "yes")
    assert hub.bytes_sent("tiny-Q4_K_M.gguf") == 0


def test_a_refused_file_does_not_hide_the_others(hub, machine):
    [(name, whole)] = quant("Q4_0").items()
    cut = {name: Blob(whole.data, whole.size - 999, digest="1" * 64)}
    hub.add(REPO, quant("Q8_0") | cut | dict(list(quant("Q5_0", shards=2).items())[:1]))
    code, shown = machine.report("show", REPO)
    rows = {it["name"]: (it["outcome"], it["loads"]) for it in shown["models"]}
    assert code == 1
    assert rows["Q8_0"] == ("accepted", "yes")
    assert rows["Q4_0"] == rows["Q5_0"] == ("rejected", "no")
    assert "GGUF cut short" in machine.cli("show", REPO).stdout


def test_without_grounds_the_answer_is_unknown(hub, machine, tmp_path):
    llama = FAMILIES["llama"]()
    repeats = llama.with_keys({"tokenizer.ggml.tokens": ["a"] * 288})
    newer = llama.with_keys({"general.file_type": 42})
    files = {"image.gguf": models.gguf({"general.architecture": "flux"})}
    for name, each in {"repeats.gguf": repeats, "newer.gguf": newer, "plain.gguf": llama}.items():
        files[name] = each.write(tmp_path / name)[0]
    hub.add(REPO, files)
    shown = {it["name"]: it for it in machine.report("show", REPO)[1]["models"]}
    assert [name for name in shown if shown[name]["loads"] != "unknown"] == ["plain"]
    assert shown["plain"]["memory"]["context"] == 256  # the model's own is the shorter


def test_two_models_with_one_tag_go_by_their_names(hub, machine):
    hub.add(REPO, quant("Q4_0", stem="base") | quant("Q4_0", stem="chat\x1b[2J::x"))
    out = machine.cli("show", REPO).stdout
    assert "base-Q4_0" in out
    assert "\x1b" not in out and "::" not in out


def test_safetensors_are_listed_by_set(hub, machine):
    config = json.dumps({"model_type": "llama", "max_position_embeddings": 4096})
    shards = {
        f"model-0000{n}-of-00002.safetensors": models.safetensors(name=str(n)) for n in (1, 2)
    }
    hub.add("org/m", shards | {"config.json": config})
    shown = machine.report("show", "org/m")[1]
    assert [(it["name"], it["shards"]) for it in shown["models"]] == [("model.safetensors", 2)]
    facts = [shown[key] for key in ("architecture", "parameters", "context_length")]
    assert facts == ["llama", 2048, 4096]


def test_a_repo_without_models_or_a_wrong_name_says_so(hub, machine, files):
    hub.add("org/notes", {"README.md": "Hi"})
    assert "no model that `show` can describe" in machine.cli("show", "org/notes").stdout
    done = machine.cli("show", f"{REPO}:Q3_K")
    assert done.returncode == 3
    assert "These exist: Q4_K_M, Q5_0, Q8_0." in words(done.stdout)


def test_a_terminal_sees_progress_through_25_quantisations(hub, machine):
    hub.add(REPO, {name: it for n in range(25) for name, it in quant("Q4_0", stem=n).items()})
    screen, terminal = pytest.importorskip("pty").openpty()
    env = {"TERM": "xterm", "HF_HUB_DISABLE_PROGRESS_BARS": "0"}
    with machine.start("show", REPO, stderr=terminal, env=env) as process:
        os.close(terminal)  # so that reading fails if the command ends without a bar
        drawn = b""
        while b"/25" not in drawn:
            drawn += os.read(screen, 4096)
        assert process.communicate()[0].count("yes") == 25
    os.close(screen)
    assert hub.bytes_sent() < 25 * 300_000
