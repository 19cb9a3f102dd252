"""SavedModels and GraphDefs. tests/oracle/test_tensorflow.py has those that TensorFlow writes."""

import pytest

from testkit.exports import field, graph_def, saved_model, tf_node
from testkit.inspecting import inspect, inspect_source, message, rules
from testkit.memory import MemorySource

NAME, FILES = "saved_model.pb", ["tensorflow.file-access"]


def constant(name, text):
    return tf_node(name, "Const", value=field(8, field(8, text)))


def call(name, function, *inputs):
    return tf_node(name, "StatefulPartitionedCall", *inputs, f=field(10, field(1, function)))


SAVING = graph_def(
    call("saver", "save"),
    call("outer call", "outer"),
    tf_node("after", "Identity", "x", "^saver"),
    save=[tf_node("a", "ShardedFilename"), tf_node("b", "SaveV2"), tf_node("c", "RestoreV2")],
    outer=[tf_node("branch", "Case", branches=field(1, field(9, field(1, "middle"))))],
    middle=[tf_node("direct", "save")],
)


@pytest.mark.parametrize(
    ("operator", "rule"),
    [
        *((name, "file-access") for name in ("ReadFile", "WriteFile", "Save", "TFRecordDataset")),
        *((name, "code") for name in ("PyFunc", "EagerPyFunc")),
    ],
)
def test_operators_in_graphs_and_functions(operator, rule):
    bad = tf_node("bad", operator)
    for graph, place in ((graph_def(bad), ""), (graph_def(f=[bad]), " in function 'f'")):
        for name, data in ((NAME, saved_model(graph)), ("frozen.pb", graph), ("a.dat", graph)):
            (finding,) = inspect(name, data).findings
            assert finding.rule == f"tensorflow.{rule}"
            assert finding.message.startswith(f"The operator '{operator}' of node 'bad'{place} ")


def test_a_second_meta_graph_is_judged_too():
    assert (
        rules(NAME, saved_model(SAVING) + saved_model(graph_def(tf_node("a", "ReadFile")))) == FILES
    )


def test_the_savers_own_writing_passes():
    seen = inspect(NAME, saved_model(SAVING, more=field(3, field(2, "saver:0"))))
    assert (seen.format, seen.findings) == ("tensorflow", ())
    assert seen.facts["description"]["inputs"] == [{"name": "x", "type": "float32", "shape": None}]


def test_a_node_that_is_named_as_its_operator_is_not_run_by_every_such_operator():
    graph = graph_def(
        call("StatefulPartitionedCall", "save"),
        call("serve", "f"),
        save=[tf_node("b", "SaveV2")],
        f=[],
    )
    assert rules(NAME, saved_model(graph, "serve:0")) == []


@pytest.mark.parametrize(
    "model",
    [
        saved_model(SAVING, "after:0"),
        saved_model(SAVING, "outer call:0"),
        saved_model(SAVING, more=field(3, field(3, "saver"))),
        saved_model(SAVING, more=field(7, field(2, field(1, "outer")))),
        saved_model(
            SAVING, more=field(4, field(1, "legacy_init_op"), field(2, field(1, field(1, "saver"))))
        ),
    ],
    ids=["control input", "through functions", "restoring", "object's function", "on loading"],
)
def test_writing_that_the_model_would_run_is_refused(model):
    assert "writes a checkpoint when the model is loaded or called" in message(NAME, model)


def test_a_vocabulary_must_be_the_models_own():
    reader = tf_node("read", "InitializeTableFromTextFileV2", "table", "path:0")
    graph = graph_def(reader, constant("path", "/home/maker/vocab.txt"))

    def asset(name):
        return field(6, field(1, field(1, "path:0")), field(2, name))

    assert "opens '/home/maker/vocab.txt'" in message(NAME, saved_model(graph))
    assert rules(NAME, saved_model(graph, more=asset("vocab.txt"))) == []
    assert "asset '../x'" in message(NAME, saved_model(graph, more=asset("../x")))


def test_a_samplers_vocabulary_must_be_the_models_own():
    for path, expected in (("", []), ("/etc/hostname", FILES)):
        sampler = tf_node("s", "FixedUnigramCandidateSampler", vocab_file=field(2, path))
        assert rules("m.pb", graph_def(sampler)) == expected


def test_printing_passes_unless_it_goes_to_a_file():
    def printing(stream):
        return graph_def(tf_node("p", "PrintV2", output_stream=field(2, stream)))

    assert rules("m.pb", printing("stderr")) == []
    assert rules("m.pb", printing("file:///tmp/x")) == FILES
    debug = tf_node("d", "DebugIdentity", debug_urls=field(1, field(2, "grpc://localhost:1")))
    assert rules("m.pb", graph_def(debug)) == FILES


@pytest.mark.parametrize("data", [b"", b"some text", saved_model(SAVING)[:-3]], ids=len)
def test_a_saved_model_must_parse_but_other_pb_files_need_not(data):
    assert rules(NAME, data) == ["tensorflow.malformed"]
    other = inspect("input_0.pb", data)
    assert (other.format, other.findings) == ("unknown", ())


def test_a_frozen_graph_is_finished_once_it_is_on_disk():
    shape = field(2, field(2, field(1, 40_000)))
    weights = tf_node("w", "Const", value=field(8, shape, field(4, bytes(160_000))))
    graph = graph_def(*[weights] * 100, tf_node("last", "WriteFile"))
    remote = inspect_source("frozen.pb", MemorySource(graph))
    assert (remote.format, remote.findings, bool(remote.unread)) == ("tensorflow", (), True)
    seen = inspect("frozen.pb", graph)
    assert (len(seen.findings), seen.summary["parameters"]) == (1, 4_000_000)


@pytest.mark.parametrize(
    "node",
    [
        'node { name: "a" op: "ReadFile" }',
        "node: < op: 'Read' # comment\n \"\\106\\x69l\\u0065\"; >",
        'node: [{op: "NoOp" attr {key: "n" value {list {i: [-1, 2]}}}}, {other: X op: "ReadFile"}]',
        'library { function { signature { name: "f" } node_def { op: "ReadFile" } } }',
    ],
)
def test_the_text_form(node):
    text = f"saved_model_schema_version: 1 meta_graphs {{ graph_def {{ {node} }} }}"
    assert rules("saved_model.pbtxt", text.encode()) == FILES
    assert rules("frozen.pbtxt", node.encode()) == FILES


@pytest.mark.parametrize("text", ["a {", "}", 'a: "', "a {" * 200, 'a: "\\x"'])
def test_text_that_does_not_parse(text):
    assert rules("saved_model.pbtxt", text.encode()) == ["tensorflow.malformed"]
    assert inspect("labels.pbtxt", b"item { id: 1 }").format == "unknown"
