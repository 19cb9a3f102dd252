import pytest

from modelvet_hub.model.converted_names import converted_name, likely_source, loader_names
from modelvet_hub.model.selection import Selection

LOADED = {
    "pytorch_model.bin": "model.safetensors",
    "pytorch_model.fp16.bin": "model.fp16.safetensors",
    "pytorch_model-00001-of-00002.bin": "model-00001-of-00002.safetensors",
    "pytorch_model.fp16-00001-of-00002.bin": "model.fp16-00001-of-00002.safetensors",
    "pytorch_model.bin.index.json": "model.safetensors.index.json",
    "pytorch_model.bin.index.fp16.json": "model.safetensors.index.fp16.json",
    "unet/diffusion_pytorch_model.bin": "unet/diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin.index.json": "diffusion_pytorch_model.safetensors.index.json",
    "adapter_model.bin": "adapter_model.safetensors",
    "pytorch_lora_weights.bin": "pytorch_lora_weights.safetensors",
    "learned_embeds.bin": "learned_embeds.safetensors",
    "2_Dense/pytorch_model.bin": "2_Dense/model.safetensors",
}


def test_the_names_that_loaders_look_for():
    assert loader_names([*LOADED, "config.json", "head.pt"]) == LOADED
    assert list(map(likely_source, LOADED.values())) == list(LOADED)
    assert likely_source("pytorch_model.bin") is likely_source("head.safetensors") is None


@pytest.mark.parametrize(
    ("path", "others", "expected"),
    [
        ("head.pth", [], "head.safetensors"),
        ("weights", [], "weights.safetensors"),
        ("pytorch_model.bin", ["model.pt"], "model.safetensors"),
        ("model.pt", ["pytorch_model.bin"], "model.pt.safetensors"),
        ("a.pt", ["A.pth"], "a.pt.safetensors"),
        ("a.pt.bin", ["a.pt"], "a.pt.bin.safetensors"),
        ("pytorch_model.bin", ["model.safetensors"], "pytorch_model.bin.safetensors"),
        ("pytorch_model.bin", ["model.safetensors/x"], "pytorch_model.bin.safetensors"),
        (
            "pytorch_model.bin",
            ["model-00001-of-00002.safetensors"],
            "pytorch_model.bin.safetensors",
        ),
        ("pytorch_model.fp16.bin", ["model.safetensors"], "model.fp16.safetensors"),
    ],
)
def test_a_conversion_takes_no_other_files_name(path, others, expected):
    assert converted_name(path, [path, *others]) == expected


def test_a_checkpoint_answers_to_its_converted_name():
    paths = ["config.json", "[a]/pytorch_model.bin", "optimizer.pt"]

    def chosen(**asked):
        return Selection(**asked).choose(paths)

    assert chosen(names=("[a]/model.safetensors",), convert=True) == paths[1:2]
    assert chosen(include=("*.safetensors",), convert=True) == paths[1:2]
    assert chosen(include=("*.safetensors",), exclude=("*.bin",), convert=True) == []
    assert chosen(include=("*.safetensors",)) == []
