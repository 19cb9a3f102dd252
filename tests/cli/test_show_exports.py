"""`show` for ONNX, Keras, TensorFlow and TFLite models, and its memory for safetensors."""

import json

import pytest
from onnx import helper

from testkit import exports, models
from testkit.checkpoints import zip_of
from testkit.machine import words

MANY = [exports.onnx_tensor(f"t{number}", 100_000) for number in range(100)]
X = {"name": "x", "type": "float32", "shape": ["batch", 4]}


def shown(hub, machine, files, *arguments):
    hub.add("org/m", files)
    document = json.loads(machine.cli("show", "org/m", "--json", *arguments).stdout)
    return {model["name"]: model for model in document["models"]}


def test_an_onnx_model_with_its_data(hub, machine):
    files = {"m.onnx": exports.onnx_model([exports.external_tensor("w")]), "w": bytes(16)}
    (model,) = shown(hub, machine, files).values()
    assert (model["format"], model["files"], model["parameters"]) == ("onnx", ["m.onnx", "w"], 4)
    assert (model["opsets"], model["operators"]) == ({"ai.onnx": 17}, {"Add": 1})
    assert (model["inputs"], model["outputs"], model["layers"]) == ([X], [X | {"name": "y"}], None)
    assert (
        "m.onnx Opsets: ai.onnx 17 Inputs: x float32[batch, 4] Outputs: y float32[batch, 4] "
        "Operators: Add 1"
    ) in words(machine.cli("show", "org/m").stdout)


def test_the_main_model_is_described_past_its_many_tensors(hub, machine):
    files = {"m.onnx": exports.onnx_model(MANY)}
    model = shown(hub, machine, files)["m.onnx"]
    assert (model["inputs"], model["parameters"], model["outcome"]) == ([X], 10**7, "accepted")
    assert hub.bytes_sent("m.onnx") < len(files["m.onnx"]) / 8

    hub.add("org/bad", {"m.onnx": exports.onnx_model([*MANY, exports.external_tensor("/x")])})
    assert machine.cli("show", "org/bad").returncode == 1


def test_many_exports_are_listed_and_the_weights_stand_for_the_repo(hub, machine):
    files = {f"onnx/m{number}.onnx": exports.onnx_model() for number in range(4)}
    assert len(shown(hub, machine, files | {"model.safetensors": models.safetensors(8)})) == 5
    page = words(machine.cli("show", "org/m").stdout)
    assert "Name one export after the repo" in page
    assert "Opsets" not in page


@pytest.mark.parametrize(
    "files",
    [
        {"model.h5": exports.keras_h5()},
        {"model.weights.h5": exports.hdf5(), "config.json": exports.keras_config()},
        {
            "m.keras": zip_of(
                [("config.json", exports.keras_config()), ("model.weights.h5", exports.hdf5())]
            )
        },
    ],
    ids=["h5", "unzipped", "zip"],
)
def test_a_keras_model(hub, machine, files):
    (model,) = shown(hub, machine, files).values()
    assert (model["format"], model["architecture"]) == ("keras", "Sequential")
    assert (model["layers"], model["parameters"]) == ({"InputLayer": 1, "Dense": 1}, 8)
    assert model["files"] == list(files)


def test_tensorflow_and_tflite(hub, machine):
    saved = {
        "tf/saved_model.pb": exports.saved_model(exports.graph_def()),
        "tf/keras_metadata.pb": exports.keras_metadata(exports.keras_config()),
        "tf/variables/variables.index": bytes(9),
    }
    found = shown(hub, machine, saved | {"m.tflite": exports.tflite()})
    graph, lite = found["tf/saved_model.pb"], found["m.tflite"]
    assert (graph["files"], graph["operators"]) == (list(saved), {"Placeholder": 1})
    assert (graph["layers"]["Dense"], graph["outputs"][0]["name"]) == (1, "y")
    assert (lite["operators"], lite["parameters"]) == ({"ADD": 1}, 4)


def test_names_from_a_graph_stay_text(hub, machine):
    hub.add("org/m", {"m.onnx": exports.onnx_model(nodes=[helper.make_node("\x1b[2J", [], [])])})
    assert "\\x1b[2J 1" in machine.cli("show", "org/m").stdout


LLAMA = {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA |= {"hidden_size": 4096, "architectures": ["LlamaForCausalLM"]}
MIXED = {"sliding_window": 1024, "layer_types": ["sliding_attention", "full_attention"] * 16}


@pytest.mark.parametrize(
    ("config", "arguments", "context", "cache"),
    [
        (LLAMA, [], 8192, 1 << 30),
        (LLAMA, ["--context", "1024"], 1024, 1 << 27),
        (LLAMA | MIXED, [], 8192, (1 << 29) + (1 << 26)),
        (LLAMA | {"architectures": ["BertModel"]}, [], 0, 0),
    ],
)
def test_memory_for_safetensors(hub, machine, config, arguments, context, cache):
    weights = models.safetensors()
    files = {"model.safetensors": weights, "config.json": json.dumps(config)}
    assert shown(hub, machine, files, *arguments)["model.safetensors"]["memory"] == {
        "context": context,
        "weights": len(weights),
        "cache": cache,
        "work": 0,
        "total": len(weights) + cache,
    }
