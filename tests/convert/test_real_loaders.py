"""Tiny models that exist only as pickles, loaded by the real libraries through each door.

This file is also the program that runs in the child processes, since the libraries read the Hub's
address when they are imported.
"""

import json
import os
import socket
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from testkit.hub import Hub
from testkit.machine import Machine
from testkit.serving import Served

LIBRARIES = ("torch", "transformers", "diffusers", "peft", "sentence_transformers")
pytestmark = pytest.mark.skipif(not all(map(find_spec, LIBRARIES)), reason="needs the loaders")
REPOS = ("tied", "sharded", "variant", "adapter", "pipeline", "unet", "sentences")
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def save_models(root: Path) -> None:
    import diffusers
    import peft
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer, models

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=50, n_embd=8, n_layer=2, n_head=2, n_positions=8)
    model = transformers.GPT2LMHeadModel(config)
    state = model.state_dict()
    for name in ("tied", "sharded", "variant"):
        config.save_pretrained(root / name)
    torch.save(state, root / "tied/pytorch_model.bin", _use_new_zipfile_serialization=False)
    torch.save({k: v.half() for k, v in state.items()}, root / "variant/pytorch_model.fp16.bin")
    places = {key: f"pytorch_model-0000{n % 2 + 1}-of-00002.bin" for n, key in enumerate(state)}
    for shard in set(places.values()):
        torch.save({k: v for k, v in state.items() if places[k] == shard}, root / "sharded" / shard)
    index = {"metadata": {}, "weight_map": places}
    (root / "sharded/pytorch_model.bin.index.json").write_text(json.dumps(index))

    lora = peft.LoraConfig(target_modules=["c_attn"], init_lora_weights=False, fan_in_fan_out=True)
    peft.get_peft_model(model, lora).save_pretrained(root / "adapter", safe_serialization=False)

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, block_out_channels=[8], norm_num_groups=2, **blocks)
    unet.save_pretrained(root / "unet", safe_serialization=False, max_shard_size="20KB")
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipeline.save_pretrained(root / "pipeline", safe_serialization=False)

    sizes = {"vocab_size": 6, "hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    bert = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, **sizes))
    bert.save_pretrained(root / "bert")
    (root / "bert/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nword\n")
    modules = [models.Transformer(str(root / "bert")), models.Pooling(8), models.Dense(8, 4)]
    SentenceTransformer(modules=modules).save(
        str(root / "sentences"), safe_serialization=False, create_model_card=False
    )
    (root / "sentences/model.safetensors").unlink(missing_ok=True)  # transformers 5 writes no other
    torch.save(bert.state_dict(), root / "sentences/pytorch_model.bin")


def outputs(where: dict[str, str], safetensors: bool) -> dict[str, dict]:
    import torch
    from diffusers import DiffusionPipeline, UNet2DModel
    from peft import PeftModel
    from sentence_transformers import SentenceTransformer
    from transformers import AutoModelForCausalLM

    def language_model(name, **options):
        return AutoModelForCausalLM.from_pretrained(where[name], **options)

    def result(model, output):
        weights = {name: value.tolist() for name, value in model.state_dict().items()}
        return {"weights": weights, "output": output.flatten().tolist()}

    def spoken(model):
        return result(model, model(torch.arange(6)[None]).logits)

    def drawn(**options):
        pipeline = DiffusionPipeline.from_pretrained(where["pipeline"], **options)
        made = pipeline(1, torch.manual_seed(0), num_inference_steps=2, output_type="np")
        return result(pipeline.unet, made.images)

    offline = "HF_HUB_OFFLINE" in os.environ  # diffusers overlooks this for a sharded model
    unet = UNet2DModel.from_pretrained(
        where["unet"], use_safetensors=safetensors, local_files_only=offline
    )
    sentences = SentenceTransformer(where["sentences"])
    return {
        "tied": spoken(language_model("tied")),
        "insisting": spoken(language_model("tied", use_safetensors=safetensors)),
        "sharded": spoken(language_model("sharded")),
        "variant": spoken(language_model("variant", variant="fp16", dtype="float32")),
        "adapter": spoken(PeftModel.from_pretrained(language_model("tied"), where["adapter"])),
        "pipeline": drawn(),
        "insisting pipeline": drawn(use_safetensors=safetensors),
        "unet": result(unet, unet(torch.ones(1, 3, 8, 8), 1).sample),
        "sentences": result(sentences, sentences.encode("word")),
    }


def main(task: str, argument: str) -> None:
    def loopback_only(event, arguments):
        if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", "localhost"):
            reached.append(arguments[0])
            raise socket.gaierror(arguments[0])

    reached: list[str] = []
    sys.addaudithook(loopback_only)
    if task == "save":
        save_models(Path(argument))
        result = outputs({name: f"{argument}/{name}" for name in REPOS}, safetensors=False)
    else:
        import torch

        torch.load = None  # nothing may be unpickled
        result = outputs(json.loads(argument), safetensors=True)
    print(json.dumps({"outputs": result, "reached": reached}))


def child(machine, *arguments, before=(), env=None) -> dict:
    env = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **(env or {})}
    done = machine.python(*before, __file__, *arguments, env=env)
    assert done.returncode == 0, done.stderr[-3000:]
    result = json.loads(done.stdout.splitlines()[-1])
    assert result["reached"] == []
    return result["outputs"]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A Hub with the models, and what they put out when they are loaded from their pickles."""
    root = tmp_path_factory.mktemp("models")
    with Hub() as hub:
        expected = child(Machine(root, hub.endpoint), "save", root)
        for name in REPOS:
            hub.add_folder(f"org/{name}", root / name)
            assert not list((root / name).rglob("*.safetensors"))
        # How a tensor is aligned in memory can change the last digits of a sum.
        for each in expected.values():
            each["output"] = pytest.approx(each["output"], abs=1e-4)
        yield hub, expected


BY_NAME = json.dumps({name: f"org/{name}" for name in REPOS})


def test_pulled_folders_load_as_they_are(published, tmp_path):
    hub, expected = published
    machine = Machine(tmp_path, hub.endpoint)
    folders = {n: machine.cli("pull", f"org/{n}", "--convert").stdout.strip() for n in REPOS}
    assert child(machine, "load", json.dumps(folders), env=OFFLINE) == expected


def test_under_run_and_offline_afterwards(published, tmp_path):
    hub, expected = published
    machine, run = Machine(tmp_path, hub.endpoint), ("-m", "modelvet_hub", "run", "--convert")
    assert child(machine, "load", BY_NAME, before=run) == expected
    assert child(machine, "load", BY_NAME, before=run, env=OFFLINE) == expected
    assert not list(machine.cache.rglob("*.bin"))


def test_through_serve(published, tmp_path):
    hub, expected = published
    (policy := tmp_path / "policy.toml").write_text("convert = true\n")
    server = Served(tmp_path / "server", hub.endpoint, "--policy", policy)
    try:
        assert child(Machine(tmp_path, server.endpoint), "load", BY_NAME) == expected
    finally:
        server.stop()
    assert not list(tmp_path.rglob("*.bin"))


if __name__ == "__main__":
    main(*sys.argv[1:])
