"""Graphs and TFLite models that the real TensorFlow writes: `make test-keras` installs it."""

import pytest

from modelvet_hub.formats.tensorflow.operators import PRINTERS, REFUSED, SAMPLER, VOCABULARY_READERS
from testkit.inspecting import inspect, rules

tf = pytest.importorskip("tensorflow")

FILES, CODE = ["tensorflow.file-access"], ["tensorflow.code"]


def module(effect):
    model = tf.Module()
    model.w = tf.Variable([[1.0, 2.0]])

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="x")])
    def run(x):
        with tf.control_dependencies([effect(x)]):
            return x * model.w

    model.run = run
    return model


def saved(model, folder):
    tf.saved_model.save(model, str(folder), signatures=model.run)
    return (folder / "saved_model.pb").read_bytes()


def as_text(data):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return str(SavedModel.FromString(data)).encode()


def checkpointing(x):
    prefix = tf.strings.join(["never", "-run"])
    return tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["x"], shape_and_slices=[""], tensors=[x])


EFFECTS = {
    "none": (lambda x: tf.cond(x[0, 0] > 0, lambda: x, lambda: -x), []),
    "printing": (tf.print, []),
    "printing to a file": (lambda x: tf.print(x, output_stream="file://never-run"), FILES),
    "reading": (lambda x: tf.io.read_file("never-run"), FILES),
    "writing": (lambda x: tf.io.write_file("never-run", "x"), FILES),
    "checkpointing": (checkpointing, FILES),
    "python": (lambda x: tf.py_function(abs, [x], tf.float32), CODE),
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_saved_models(tmp_path, effect):
    build, expected = EFFECTS[effect]
    data = saved(module(build), tmp_path)
    assert rules("saved_model.pb", data) == rules("saved_model.pbtxt", as_text(data)) == expected


def test_a_saved_model_with_a_vocabulary_is_described(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    model = module(tf.identity)
    model.table = tf.lookup.StaticHashTable(words, 0)
    seen = inspect("saved_model.pb", saved(model, tmp_path / "model"))
    assert (seen.findings, seen.summary["parameters"]) == ((), 2)
    assert seen.facts["description"]["inputs"] == [
        {"name": "x", "type": "float32", "shape": ["?", 2]}
    ]


def test_a_first_generation_saved_model_and_its_graph(tmp_path):
    v1 = tf.compat.v1
    (tmp_path / "words.txt").write_text("a\nb\n")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.string, [None])
        words = tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1
        )
        y = tf.lookup.StaticHashTable(words, 0).lookup(x) * v1.Variable(2, dtype=tf.int64)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(
            session, str(tmp_path / "model"), {"x": x}, {"y": y}, v1.tables_initializer()
        )
    data = (tmp_path / "model/saved_model.pb").read_bytes()
    assert rules("saved_model.pb", data) == rules("saved_model.pbtxt", as_text(data)) == []
    # Outside its SavedModel, nothing replaces the path from which the vocabulary was first read.
    assert rules("graph.pb", graph.as_graph_def().SerializeToString()) == FILES


@pytest.mark.parametrize("effect", ["none", "printing", "writing"])
def test_tflite_models(effect):
    build, expected = EFFECTS[effect]
    model = module(build)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [model.run.get_concrete_function()], model
    )
    converter.target_spec.supported_ops = [
        tf.lite.OpsSet.TFLITE_BUILTINS,
        tf.lite.OpsSet.SELECT_TF_OPS,
    ]
    seen = inspect("model.tflite", converter.convert())
    assert [finding.rule for finding in seen.findings] == expected
    assert seen.facts["description"]["inputs"][0]["shape"] == ["?", 2]
    assert "MUL" in seen.facts["description"]["operators"]


def test_every_operator_that_takes_a_path_has_been_considered():
    from tensorflow.python.framework import op_def_registry

    considered = {"RestoreV2", SAMPLER, *REFUSED, *PRINTERS, *VOCABULARY_READERS}
    words = ("file", "path", "prefix", "logdir", "address", "_dir", "directory", "uri", "url")
    missed = set()
    for name in vars(tf.raw_ops):
        if (op := op_def_registry.get(name)) and name not in considered:
            texts = [arg.name for arg in op.input_arg if arg.type == tf.string.as_datatype_enum]
            texts += [attr.name for attr in op.attr if "string" in attr.type]
            missed |= {(name, text) for text in texts if any(word in text for word in words)}
    assert {text for _, text in missed} == {"counter_prefix"}
