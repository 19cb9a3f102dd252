"""Keras configs, in each kind of file that carries one."""

import json

import pytest

from testkit.exports import hdf5, keras_config, keras_h5, keras_metadata
from testkit.exports import keras_function as function
from testkit.exports import keras_object as layer
from testkit.inspecting import inspect, message, rules

BYTECODE = {"class_name": "__lambda__", "config": {"code": "AAAA"}}
CARRIERS = {
    "config.json": lambda it: keras_config(it).encode(),
    "task.json": lambda it: keras_config(it).encode(),
    "architecture.json": lambda it: keras_config(it).encode("utf-16"),
    "model.h5": keras_h5,
    "model.keras": keras_h5,
    "trained.hdf5": lambda it: hdf5(
        lambda file: file.attrs.create("training_config", json.dumps({"loss": it}))
    ),
    "keras_metadata.pb": lambda it: keras_metadata(keras_config(), json.dumps(it)),
}


def calling(module, name):
    return layer("Lambda", name="bad", function=function(module, name))


REFUSED = [
    (layer("Lambda", name="bad", function=BYTECODE), "bytecode"),
    (layer("Lambda", None, name="bad", function=["AAAA", None, None]), "bytecode"),
    (layer("Lambda", None, name="bad", function={"class_name": "__tuple__"}), "bytecode"),
    (layer("Mine", None, name="bad", output_shape_type="lambda"), "bytecode"),
    (
        {"class_name": "Lambda", "config": {"name": "bad", "function": "system", "module": "os"}},
        "os",
    ),
    (calling("os", "getcwd"), "imports 'os.getcwd' from outside Keras"),
    (calling("builtins", "eval"), "imports 'builtins.eval'"),
    (calling("keras_evil", "relu"), "outside Keras"),
    (calling("keras.utils", "get_file"), "keras.utils.get_file"),
    (calling("keras", "utils.get_file"), "keras.utils.get_file"),
    (calling("keras.config", "enable_unsafe_deserialization"), "reach files or code"),
    (calling("keras.models", "load_model"), "load_model"),
    (calling("keras.src.layers.core.lambda_layer", "func_load"), "func_load"),
    (calling("keras_hub.src.utils.preset_utils", "load_json"), "load_json"),
    (
        layer(
            "Lambda",
            name="bad",
            f=function("keras.models", "x") | {"registered_name": "load_model"},
        ),
        "load_model",
    ),
    (layer("Popen", "subprocess", name="bad"), "subprocess.Popen"),
    (layer("Popen", "subprocess", "Custom>Dense", name="bad"), "subprocess.Popen"),
    (layer("a>b", "antigravity", name="bad"), "antigravity"),
    (calling("antigravity", "a>b"), "antigravity.a>b"),
    (layer("Mine", "my_package", "Mine", name="bad"), "my_package.Mine"),
    (layer("CSVLogger", "keras.callbacks", name="bad"), "CSVLogger"),
    (layer("TFSMLayer", name="bad", filepath="/x"), "loads a SavedModel"),
    (layer("Dense", "keras.layers", "TorchModuleWrapper", name="bad"), "unpickles"),
    (layer("KerasLayer", None, name="bad", handle="x"), "a path or a URL"),
    (layer("StringLookup", name="bad", vocabulary="/etc/hostname"), "'/etc/hostname'"),
    (layer("GemmaTokenizer", "keras_hub.src.models.gemma", name="bad", proto="a.spm"), "'a.spm'"),
    (layer("TFOpLambda", None, name="bad", function="io.read_file"), "tf.io.read_file"),
    (layer("TFOpLambda", None, name="bad", function="raw_ops.WriteFile"), "WriteFile"),
    (layer("TensorFlowOpLayer", None, name="bad", node_def={"op": "ReadFile"}), "reads any file"),
]
ORDINARY = [
    layer("Mine", None, "Custom>Mine", vocabulary="abcdef", module_name="os"),
    layer("Mine", "__main__", "Mine"),
    layer("Functional", "keras.src.models.functional", "Functional"),
    layer("FeatureSpace", "keras.utils"),
    layer("Dense", "tf_keras.src.layers.core.dense"),
    layer("StringLookup", vocabulary=["a", "/etc/hostname"]),
    layer("BertBackbone", "keras_hub.src.models.bert.bert_backbone", "keras_hub>BertBackbone"),
    layer("TFOpLambda", None, function="io.decode_jpeg"),
    layer("TFOpLambda", None, function="__operators__.add"),
    layer("Lambda", None, function="my_scale", function_type="function", module="my_model"),
    calling("builtins", "gelu"),
    calling("builtins", "Custom>scale"),
    calling("keras.ops", "abs"),
    calling("keras.applications.resnet", "preprocess_input"),
    calling("keras_nlp.src.utils.keras_utils", "gelu_approximate"),
]


@pytest.mark.parametrize("name", CARRIERS)
def test_every_carrier_is_judged(name):
    sound = inspect(name, CARRIERS[name](layer("Dropout")))
    assert sound.findings == ()
    assert sound.format == ("config" if name == "config.json" else "keras")
    assert message(name, CARRIERS[name](REFUSED[0][0])) == "Layer 'bad' holds Python bytecode."


@pytest.mark.parametrize(("bad", "said"), REFUSED, ids=[said for _, said in REFUSED])
def test_what_runs_code_or_reaches_files(bad, said):
    (finding,) = inspect("config.json", keras_config(bad).encode()).findings
    assert finding.rule == "keras.code"
    assert finding.message.startswith("Layer 'bad' ")
    assert said in finding.message


def test_ordinary_layers_pass():
    assert inspect("config.json", keras_config(*ORDINARY).encode()).findings == ()


def test_a_registered_class_from_another_package_only_warns():
    config = keras_config(layer("Mine", "my_package.layers", "mine>Mine")).encode()
    assert rules("config.json", config) == ["keras.custom-module"]


@pytest.mark.parametrize(
    "text",
    [
        '{"class_n\\u0061me": "__lambda__", "config": {}}',
        '{"class_name": "__lambda__", "class_name": "Dense", "config": {}}',
        " " * 300_000 + json.dumps(BYTECODE),
        json.dumps({"wrapped": [BYTECODE]}),
    ],
    ids=["escaped", "repeated", "padded", "wrapped"],
)
def test_other_spellings_of_bytecode(text):
    assert rules("config.json", text.encode()) == ["keras.code"]


def test_other_libraries_configs_are_left_alone():
    config = {"optimizer": {"module": "torch.optim", "class_name": "Adam"}, "_class_name": "UNet"}
    assert rules("config.json", json.dumps(config).encode()) == []
    assert inspect("task.json", b'{"class_name": "cat"}').format == "unknown"


def test_what_cannot_be_read_is_no_pass():
    assert rules("keras_metadata.pb", keras_metadata(keras_config())[:-5]) == ["keras.unreadable"]
    deep = keras_metadata("[" * 100_000 + "]" * 100_000)
    assert "nested too deeply" in message("keras_metadata.pb", deep)
    assert "nor like the zip" in message("model.keras", b"some text")


def test_a_model_is_described():
    config = json.loads(keras_config())
    config["config"]["output_layers"] = {"score": [["dense", 0, 0]]}
    seen = inspect("model.json", json.dumps(config).encode())
    assert seen.summary == {"architecture": "Sequential", "layers": 2}
    assert seen.facts["description"] == {
        "layers": {"InputLayer": 1, "Dense": 1},
        "inputs": [{"name": "features", "type": "float32", "shape": ["?", 4]}],
        "outputs": [{"name": "dense", "type": None, "shape": None}],
    }
