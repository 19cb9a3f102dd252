"""ONNX files as the onnx library writes them, sound and not."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from modelvet_hub.formats.inspection import RepoView
from modelvet_hub.formats.routing import check_repo
from testkit.exports import external_tensor, field, onnx_graph, onnx_model, onnx_tensor
from testkit.inspecting import inspect, inspect_source, message, rules
from testkit.memory import MemorySource

NAME = "model.onnx"
OPSETS = [helper.make_opsetid("", 17)]


def node(operator="Identity", **more):
    return helper.make_node(operator, [], ["z"], "the node", **more)


def function(*nodes, **more):
    return helper.make_function("local", "Body", [], ["z"], nodes, OPSETS, **more)


def sparse(values):
    indices = helper.make_tensor("i", TensorProto.INT64, [4], [0, 1, 2, 3])
    return helper.make_sparse_tensor(values, indices, [8])


def in_training(graph):
    return onnx_model() + field(20, field(2, graph.SerializeToString()))


NODE_PLACES = {
    "graph": lambda it: onnx_model(nodes=[it]),
    "subgraph": lambda it: onnx_model(nodes=[node("If", then_branch=onnx_graph(nodes=[it]))]),
    "list of subgraphs": lambda it: onnx_model(nodes=[node(bodies=[onnx_graph(nodes=[it])])]),
    "function": lambda it: onnx_model(functions=[function(it)]),
    "training": lambda it: in_training(onnx_graph(nodes=[it])),
    "second copy of the graph": lambda it: onnx_model(nodes=[it]) + onnx_model(),
}
TENSOR_PLACES = {
    "initializer": lambda it: onnx_model([it]),
    "constant": lambda it: onnx_model(nodes=[node("Constant", value=it)]),
    "list": lambda it: onnx_model(nodes=[node(values=[it])]),
    "sparse": lambda it: onnx_model(nodes=[node("Constant", sparse_value=sparse(it))]),
    "sparse list": lambda it: onnx_model(nodes=[node(values=[sparse(it)])]),
    "sparse initializer": lambda it: (
        onnx_model() + field(7, field(15, sparse(it).SerializeToString()))
    ),
    "subgraph": lambda it: onnx_model(nodes=[node("Loop", body=onnx_graph([it]))]),
    "function": lambda it: onnx_model(functions=[function(node("Constant", value=it))]),
    "default attribute": lambda it: onnx_model(
        functions=[function(attribute_protos=[helper.make_attribute("a", it)])]
    ),
    "training": lambda it: in_training(onnx_graph([it])),
}


def across(model, complete=True, **sizes):
    sizes = {f"onnx/{name}": size for name, size in sizes.items()}
    view = RepoView({"onnx/model.onnx": inspect(NAME, model)}, frozenset(sizes), complete, sizes)
    return [finding.message for _, finding in check_repo(view)]


def test_a_model_is_described():
    seen = inspect(NAME, onnx_model(producer_name="maker"))
    assert (seen.format, seen.findings) == ("onnx", ())
    assert seen.summary == {"producer": "maker", "opset": 17, "nodes": 1, "parameters": 4}
    assert seen.facts["description"] == {
        "opsets": {"ai.onnx": 17},
        "operators": {"Add": 1},
        "inputs": [{"name": "x", "type": "float32", "shape": ["batch", 4]}],
        "outputs": [{"name": "y", "type": "float32", "shape": ["batch", 4]}],
    }


def test_content_counts_under_any_name():
    assert rules("weights.dat", onnx_model([external_tensor("../x")])) == ["onnx.external-path"]
    assert inspect("weights.dat", b"\x08\x07\x12\x03abc").format == "unknown"


def test_a_model_cut_anywhere_is_refused():
    model = onnx_model()
    assert {tuple(rules(NAME, model[:end])) for end in range(len(model))} == {("onnx.malformed",)}


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (
            b"version https://git-lfs.github.com/spec/v1\nsize 9\n",
            "not an ONNX model but a Git LFS",
        ),
        (onnx_model()[:40], "the file ends after 40"),
        (onnx_model() + b"\x0c", "impossible tag"),
        (onnx_model() + b"\x7b", "not closed"),
        (onnx_model() + b"\x78" + b"\xff" * 11, "too many bytes"),
        (onnx_model() + field(7, field(5, field(7, b"\x80" * 10 + b"\1"))), "too many bytes"),
        (onnx_model() + field(7, field(5, field(7, b"\x80"))), "ends inside a number"),
        (onnx_model() + field(7, field(5, field(4, b"abc"))), "ends inside a number"),
        (onnx_model() + field(7, field(1, b"\x22\x05a")) + field(6, "text"), "runs past the end"),
    ],
)
def test_what_is_wrong_is_said(data, said):
    assert said in inspect(NAME, data).findings[0].message


def test_unknown_fields_and_groups_are_passed_over():
    assert (
        rules(NAME, onnx_model() + field(99, "new") + b"\x7b" + field(7, b"\xff") + b"\x7c") == []
    )


def test_deep_nesting_is_refused():
    graph, value_type = b"", b""
    for _ in range(400):
        graph, value_type = field(1, field(5, field(6, graph))), field(4, field(1, value_type))
    for inner in (graph, field(13, field(2, value_type))):
        assert "nested" in message(NAME, onnx_model() + field(7, inner))


@pytest.mark.parametrize("kind", sorted(set(TensorProto.DataType.values()) - {0}))
def test_every_element_type_is_sized(kind):
    is_text = kind == TensorProto.STRING
    values = [b"a"] * 5 if is_text else np.ones(5, helper.tensor_dtype_to_np_dtype(kind))
    for raw in {False, not is_text}:
        tensor = helper.make_tensor("t", kind, [5], values, raw=raw)
        assert rules(NAME, onnx_model([tensor])) == []
        tensor.dims[0] = 9
        assert rules(NAME, onnx_model([tensor])) == ["onnx.tensor-size"]


@pytest.mark.parametrize("dims", [[-2, -2], [1 << 62, 4, 1], [0]])
def test_shapes_that_would_wrap_around_are_refused(dims):
    tensor = TensorProto(name="t", data_type=1, dims=dims, raw_data=bytes(16))
    assert rules(NAME, onnx_model([tensor])) == ["onnx.tensor-size"]


@pytest.mark.parametrize("place", TENSOR_PLACES)
def test_tensors_are_checked_wherever_they_are(place):
    build, short = TENSOR_PLACES[place], onnx_tensor("short")
    short.raw_data = bytes(15)
    assert rules(NAME, build(onnx_tensor())) == []
    assert "'short'" in message(NAME, build(short))
    assert "takes 16 bytes, but it has 15" in message(NAME, build(short))
    assert rules(NAME, build(external_tensor("../secret"))) == ["onnx.external-path"]
    assert "not in the repo" in across(build(external_tensor()))[0]


@pytest.mark.parametrize(
    "path",
    [
        *("/etc/hostname", "a/../../b", "..", "..\\b", "C:\\b", "c:b", "\\\\host\\b", "a\0b"),
        *("a\\b/../../c", "file:///b", "*/_ORT_MEM_ADDR_/*", "./" * 3000 + "../b"),
    ],
    ids=lambda path: ascii(path[:20]),
)
def test_paths_that_leave_the_folder(path):
    assert rules(NAME, onnx_model([external_tensor(path)])) == ["onnx.external-path"]


def test_a_path_cannot_hide_in_a_copy_of_a_field():
    tensor = external_tensor("../secret")
    tensor.external_data.add(key="location", value="data")
    assert rules(NAME, onnx_model([tensor])) == ["onnx.external-path"]
    # Parsers merge the two halves into one external tensor.
    inline = onnx_tensor()
    inline.external_data.add(key="location", value="absent")
    halves = field(5, inline.SerializeToString()) + field(5, field(14, 1), field(14, 7))
    assert "not in the repo" in across(onnx_model() + field(7, field(1, field(5, halves))))[0]


def test_external_data_is_compared_with_the_listing():
    model = onnx_model([external_tensor("./sub/../data", offset=100, length=16, checksum="x")])
    assert (rules(NAME, model), across(model, data=116)) == ([], [])
    assert across(model, data=115) == [
        "Tensor 'w' takes its data from 'data' up to byte 116, but that file has 115 bytes."
    ]
    assert across(model, complete=False) == []


@pytest.mark.parametrize(
    ("tensor", "rule"),
    [
        (external_tensor(""), "onnx.external-data"),
        (external_tensor(offset=-1), "onnx.external-data"),
        (external_tensor(length="many"), "onnx.external-data"),
        (external_tensor(length=17), "onnx.tensor-size"),
        (TensorProto(name="t", data_type=99), "onnx.tensor-size"),
    ],
)
def test_impossible_external_data(tensor, rule):
    assert rules(NAME, onnx_model([tensor])) == [rule]


@pytest.mark.parametrize("place", NODE_PLACES)
def test_operators_are_checked_wherever_they_are(place):
    build = NODE_PLACES[place]
    assert rules(NAME, build(node("Attention", domain="com.microsoft"))) == []
    assert rules(NAME, build(node("Own", domain="org.example"))) == ["onnx.unknown-domain"]
    assert "'PyOp' of node 'the node'" in message(NAME, build(node("PyOp", domain="any")))


@pytest.mark.parametrize(
    ("operator", "domain"),
    [("EPContext", "com.microsoft"), ("ATen", ""), ("PyInverse", "ai.onnx.contrib")],
)
def test_operators_that_run_code(operator, domain):
    assert rules(NAME, onnx_model(nodes=[node(operator, domain=domain)])) == ["onnx.code"]


def test_a_local_function_is_no_unknown_operator():
    model = onnx_model(nodes=[node("Body", domain="local")], functions=[function(node())])
    assert rules(NAME, model) == []


def test_a_fault_in_many_nodes_is_said_a_few_times():
    nodes = [helper.make_node("PyOp", [], [], f"n{number}") for number in range(50)]
    findings = inspect(NAME, onnx_model(nodes=nodes)).findings
    assert len(findings) == 3
    assert findings[-1].message.endswith("47 more like this.")


def test_ranges_finish_few_tensors_and_give_up_early_on_many():
    tensors = [onnx_tensor(f"t{number}", 40_000) for number in range(120)]
    few = inspect_source(NAME, MemorySource(onnx_model(tensors[:12])))
    assert (few.unread, few.summary["parameters"]) == (None, 480_000)

    model = onnx_model([*tensors, external_tensor("/abs")], [node("PyOp")])
    many = inspect_source(NAME, source := MemorySource(model))
    assert many.unread
    assert source.requests < 10
    assert [finding.rule for finding in many.findings] == ["onnx.code"]
    assert rules(NAME, model) == ["onnx.code", "onnx.external-path"]


def test_a_graph_longer_than_any_read_is_walked_whole():
    nodes = [helper.make_node("Relu", ["x" * (n % 97)], ["y"], f"n{n}") for n in range(5000)]
    assert inspect(NAME, onnx_model(nodes=nodes)).summary["nodes"] == 5001
