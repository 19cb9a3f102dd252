"""The table in docs/pull.md: what a default pull does with each common kind of repo."""

import json
from pathlib import Path

import pytest

from testkit import models
from testkit.checkpoints import torch_zip
from testkit.exports import hdf5, onnx_model
from testkit.machine import blocked_by, findings, outcomes, words

WEIGHTS, TENSORS, CODE = models.safetensors(), torch_zip(), torch_zip(models.CODE_PICKLE)
CONFIG = {"config.json": "{}"}


def index(*shards):
    return json.dumps({"weight_map": {f"t{n}": shard for n, shard in enumerate(shards)}})


def modules(*folders):
    kind = "sentence_transformers.models.Dense"
    return json.dumps([{"idx": n, "path": path, "type": kind} for n, path in enumerate(folders)])


SHARDS = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
PICKLE_SHARDS = [f"pytorch_model-0000{n}-of-00002.bin" for n in (1, 2)]
PIPELINE = json.dumps({"_class_name": "DDPMPipeline", "unet": ["diffusers", "UNet2DModel"]})

# Each is what is delivered, what is left out with a note, and what is left out with a warning.
ACCEPTED = {
    "transformers": (
        CONFIG
        | {"model.safetensors": WEIGHTS, "onnx/model.onnx": onnx_model()}
        | {"tf_model.h5": hdf5()},
        {"pytorch_model.bin": TENSORS, "training_args.bin": CODE},
        {},
    ),
    "sharded": (
        {name: models.safetensors(name=f"t{n}") for n, name in enumerate(SHARDS)}
        | {"model.safetensors.index.json": index(*SHARDS), "original/params.json": "{}"}
        | {"pytorch_model.bin.index.json": index(*PICKLE_SHARDS)},
        dict.fromkeys([*PICKLE_SHARDS, "original/consolidated.00.pth"], TENSORS),
        {},
    ),
    "sentence-transformers": (
        {"modules.json": modules("", "2_Dense"), "model.safetensors": WEIGHTS}
        | {"2_Dense/model.safetensors": WEIGHTS},
        {"2_Dense/pytorch_model.bin": TENSORS},
        {"sparse_linear.pt": TENSORS},
    ),
    "diffusers": (
        {"model_index.json": PIPELINE, "unet/diffusion_pytorch_model.safetensors": WEIGHTS},
        {"unet/diffusion_pytorch_model.bin": TENSORS, "v1-5.ckpt": CODE},
        {},
    ),
    "LoRA": (
        {"adapter_config.json": "{}", "adapter_model.safetensors": WEIGHTS},
        {"adapter_model.bin": TENSORS, "training_args.bin": CODE},
        {},
    ),
    "GGUF": ({"m-Q4_0.gguf": models.gguf(), "m-Q8_0.gguf": models.gguf(seed=1)}, {}, {}),
    "MLX": (CONFIG | {"weights.00.safetensors": WEIGHTS, "tokenizer.model": b"\n\x0e"}, {}, {}),
    "Trainer checkpoint": (
        {"model.safetensors": WEIGHTS, "checkpoint-5/model.safetensors": WEIGHTS},
        {"checkpoint-5/training_args.bin": CODE},
        {f"checkpoint-5/{name}": TENSORS for name in ("optimizer.pt", "rng_state.pth")},
    ),
}

# Each is the repo, and the one rule that has to be allowed.
REFUSED = {
    "bin only": (
        CONFIG | {"pytorch_model.bin": TENSORS, "training_args.bin": CODE, "tf_model.h5": hdf5()},
        "pickle.tensors-only",
    ),
    "a module as a pickle": (
        {"modules.json": modules("", "2_Dense"), "model.safetensors": WEIGHTS}
        | {"2_Dense/pytorch_model.bin": TENSORS},
        "pickle.tensors-only",
    ),
    "TTS voices": (
        {"kokoro.pth": TENSORS, "voices/af.pt": TENSORS, "voices/am.pt": TENSORS},
        "pickle.tensors-only",
    ),
    "YOLO": ({"yolo11n.pt": CODE}, "pickle.code"),
}


def delivered(report):
    folder = Path(report["repos"][0]["path"])
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("layout", ACCEPTED)
def test_a_layout_that_arrives(hub, machine, layout):
    kept, noted, warned = ACCEPTED[layout]
    hub.add("org/m", kept | noted | warned)
    code, report = machine.report("pull", "org/m")
    assert (code, delivered(report)) == (0, set(kept))
    files = report["repos"][0]["files"]
    assert {file["path"] for file in files if file["outcome"] == "skipped"} == {*noted, *warned}
    assert {
        file["path"]
        for file in files
        for each in file["findings"]
        if each["rule"] == "repo.left-out"
    } == set(warned)
    assert not [path for path in noted if hub.bytes_sent(path)]
    assert machine.cli("pull", "org/m", env={"HF_HUB_OFFLINE": "1"}).returncode == 0


@pytest.mark.parametrize("layout", REFUSED)
def test_a_layout_that_needs_one_rule_allowed(hub, machine, layout):
    files, rule = REFUSED[layout]
    hub.add("org/m", files)
    code, report = machine.report("pull", "org/m")
    assert (code, blocked_by(report)) == (1, {rule})
    code, report = machine.report("pull", "org/m", "--allow", rule)
    assert (code, delivered(report)) == (0, files.keys() - {"training_args.bin"})


@pytest.mark.parametrize(
    "sender",
    [
        {"config.json": json.dumps({"transformers_weights": "pytorch_model.bin"})},
        {"model.safetensors.index.json": index("pytorch_model.bin")},
    ],
    ids=["config", "index"],
)
def test_a_twin_that_the_repo_sends_the_loader_to_is_judged(hub, machine, sender):
    hub.add("org/m", sender | {"model.safetensors": WEIGHTS, "pytorch_model.bin": CODE})
    code, report = machine.report("pull", "org/m")
    assert code == 1 and outcomes(report)["pytorch_model.bin"] == "rejected"


def test_a_warning_says_what_may_break_and_how_to_get_the_file(hub, machine):
    hub.add("org/m", {"model.safetensors": WEIGHTS, "optimizer.pt": TENSORS})
    said = words(machine.cli("pull", "org/m").stderr)
    assert "repo.left-out" in said and "resumes" in said and "--allow pickle.tensors-only" in said
    report = machine.report("pull", "org/m", "--allow", "pickle.tensors-only")[1]
    assert "optimizer.pt" in delivered(report)
    assert "repo.left-out" not in [finding["rule"] for finding in findings(report)]


def test_a_minimal_copy_is_whole_for_a_minimal_pull_only(hub, machine):
    kept = CONFIG | {"model.safetensors": WEIGHTS, "head.pt": TENSORS}
    hub.add("org/m", kept | {"onnx/model.onnx": bytes(5000), "pytorch_model.bin": TENSORS})
    (machine.cwd / "modelvet.toml").write_text('minimal = true\nallow = ["pickle.tensors-only"]\n')
    assert delivered(machine.report("pull", "org/m")[1]) == set(kept)
    assert hub.bytes_sent("onnx/model.onnx") == hub.bytes_sent("pytorch_model.bin") == 0
    offline = {"HF_HUB_OFFLINE": "1"}
    assert machine.cli("pull", "org/m", env=offline).returncode == 0
    (machine.cwd / "modelvet.toml").write_text('allow = ["pickle.tensors-only"]\n')
    whole = machine.cli("pull", "org/m", env=offline)
    assert whole.returncode == 3 and "onnx/model.onnx" in whole.stderr


def test_many_quants_are_announced_before_any_is_read(hub, machine):
    hub.add("org/m", ACCEPTED["GGUF"][0])
    said = words(machine.cli("pull", "org/m").stderr)
    assert said.startswith("org/m holds 2 quantisations") and "pull org/m:Q4_0" in said
    assert "quantisations" not in machine.cli("audit", "org/m").stderr
