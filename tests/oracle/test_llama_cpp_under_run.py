"""`modelvet-hub run -- llama-completion -hf ...`, with a real llama.cpp."""

from pathlib import Path

import pytest

from testkit import models

GOOD = models.gguf(tensors={"token_embd.weight": (1024, 512)})


def test_it_gets_a_private_model_into_its_own_cache_and_hears_why_not_the_cut_one(
    prefix, hub, machine
):
    hub.add("org/m", {"m-Q2_K.gguf": GOOD[:-1], "m-Q4_K_M.gguf": GOOD}, token="saved")
    machine.home.mkdir()
    (machine.home / "token").write_text("saved")  # llama.cpp does not read this file

    def run(model):
        llama = [prefix / "bin/llama-completion", "-hf", model, "-p", "a", "-n", "1", "-no-cnv"]
        options = {"env": {"HOME": str(machine.home)}, "input": "", "errors": "replace"}
        return machine.cli("run", "--", *llama, **options)

    def large_files():
        files = [
            path for path in machine.home.rglob("*") if path.is_file() and not path.is_symlink()
        ]
        return [path.read_bytes() for path in files if path.stat().st_size > 1 << 20]

    refused = run("org/m:Q2_K")
    assert refused.returncode != 0 and refused.stderr.count("Refused org/m") == 1
    assert large_files() == []
    assert "Refused" not in run("org/m:Q4_K_M").stderr
    assert large_files() == [GOOD]


@pytest.mark.parametrize("mode", [[], ["--offline"]], ids=["online", "offline"])
def test_it_does_not_load_a_cached_file_that_the_gate_refuses(prefix, hub, machine, mode):
    hub.add("org/m", {"m-Q4_K_M.gguf": GOOD})
    llama = [prefix / "bin/llama-completion", "-hf", "org/m", "-p", "a", "-n", "1", "-no-cnv"]
    options = {"env": {"HOME": str(machine.home)}, "input": "", "errors": "replace"}

    def opens_the_model():
        return "snapshots/" in machine.cli("run", "--", *llama, *mode, **options).stderr

    cached = Path(machine.cli("pull", "org/m", "--print-file").stdout.strip())
    assert opens_the_model()
    (machine.cwd / "modelvet.toml").write_text('denied-publishers = ["org"]')
    assert not opens_the_model() and cached.read_bytes() == GOOD
