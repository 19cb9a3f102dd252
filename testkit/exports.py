"""Builders of small ONNX, Keras, TensorFlow and TFLite files. Every payload is inert."""

import json
import tempfile

import flatbuffers
import h5py
import numpy as np
from flatbuffers import flexbuffers
from onnx import TensorProto, helper, numpy_helper


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number: int, *values: int | str | bytes) -> bytes:
    """One protobuf field: an integer, or texts and bytes joined."""
    if values and isinstance(values[0], int):
        return varint(number << 3) + varint(values[0])
    data = b"".join(value.encode() if isinstance(value, str) else value for value in values)
    return varint(number << 3 | 2) + varint(len(data)) + data


def onnx_tensor(name="w", elements=4):
    return numpy_helper.from_array(np.ones(elements, np.float32), name)


def external_tensor(location="model.onnx_data", name="w", elements=4, **more):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[elements])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **more}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def onnx_graph(tensors=(), nodes=()):
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", 4]) for n in "xy")
    nodes = [helper.make_node("Add", ["x", "w"], ["y"], "add"), *nodes]
    return helper.make_graph(nodes, "graph", [x], [y], tensors or [onnx_tensor()])


def onnx_model(tensors=(), nodes=(), **more) -> bytes:
    """y = x + w, with any further nodes."""
    more = {"opset_imports": [helper.make_opsetid("", 17)], "ir_version": 9, **more}
    return helper.make_model(onnx_graph(tensors, nodes), **more).SerializeToString()


def keras_object(class_name, module="keras.layers", registered=None, /, **config):
    return {
        "module": module,
        "class_name": class_name,
        "config": config,
        "registered_name": registered,
    }


def keras_function(module: str, name: str) -> dict:
    return {"module": module, "class_name": "function", "config": name, "registered_name": name}


def keras_config(*layers: dict) -> str:
    first = keras_object("InputLayer", name="features", batch_shape=[None, 4], dtype="float32")
    dense = keras_object("Dense", name="dense", units=2, activation="relu")
    return json.dumps(keras_object("Sequential", "keras", name="m", layers=[first, dense, *layers]))


def keras_metadata(*configs: str) -> bytes:
    paths = ["root", *(f"root.layer-{number}" for number in range(len(configs)))]
    nodes = zip(paths, configs, strict=False)
    return b"".join(field(1, field(3, path), field(5, config)) for path, config in nodes)


def hdf5(fill=lambda file: None, **layout) -> bytes:
    """A file that h5py writes, with one dataset of weights and whatever `fill` adds."""
    with tempfile.TemporaryFile() as stored:  # a BytesIO cannot grow to the end of a page
        with h5py.File(stored, "w", **layout) as file:
            file["layers/dense/vars/0"] = np.zeros((4, 2), np.float32)
            fill(file)
        stored.seek(0)
        return stored.read()


def keras_h5(*layers: dict, **layout) -> bytes:
    return hdf5(lambda file: file.attrs.create("model_config", keras_config(*layers)), **layout)


def tf_node(name: str, operator: str, *inputs: str, **attributes: bytes) -> bytes:
    entries = (field(5, field(1, key), field(2, value)) for key, value in attributes.items())
    return b"".join([field(1, name), field(2, operator), *(field(3, i) for i in inputs), *entries])


def graph_def(*nodes: bytes, **functions: list[bytes]) -> bytes:
    library = (
        field(1, field(1, field(1, name)), *(field(3, node) for node in body))
        for name, body in functions.items()
    )
    nodes = (tf_node("x", "Placeholder", dtype=field(6, 1)), *nodes)
    return b"".join(field(1, node) for node in nodes) + field(2, *library)


def saved_model(graph: bytes, output: str = "x:0", more: bytes = b"") -> bytes:
    """`more` holds further fields of the meta graph."""
    ends = (
        field(n, field(1, key), field(2, field(1, name), field(2, 1)))
        for n, key, name in ((1, "x", "x:0"), (2, "y", output))
    )
    signature = field(5, field(1, "serving_default"), field(2, *ends))
    return field(1, 1) + field(2, field(2, graph), signature, more)


def tflite(*custom: str, runs: str | None = None) -> bytes:
    """A model of one ADD and these custom operators, whose options name the operator `runs`."""
    builder = flatbuffers.Builder()

    def table(**slots):
        builder.StartObject(8)
        for slot, (kind, value) in slots.items():
            getattr(builder, f"Prepend{kind}Slot")(int(slot[1:]), value, 0)
        return builder.EndObject()

    def tables(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return "UOffsetTRelative", builder.EndVector()

    def vector(values, dtype=np.int32):
        return "UOffsetTRelative", builder.CreateNumpyVector(np.array(list(values), dtype))

    def text(value):
        return "UOffsetTRelative", builder.CreateString(value)

    codes = [table(), *(table(s0=("Int8", 32), s1=text(name)) for name in custom)]
    operators = [table(s1=vector([0, 1]), s2=vector([2]))]
    for index, name in enumerate(custom, 1):
        operator = runs or name.removeprefix("Flex")
        options = flexbuffers.Dumps([operator, tf_node("n", operator).decode()])
        operators.append(table(s0=("Uint32", index), s5=vector(options, np.uint8)))
    tensors = [table(s0=vector([1, 4]), s3=text(name)) for name in "xwy"]
    graph = table(s0=tables(tensors), s1=vector([0]), s2=vector([2]), s3=tables(operators))
    builder.Finish(table(s0=("Uint32", 3), s1=tables(codes), s2=tables([graph])), b"TFL3")
    return bytes(builder.Output())


def fuzz_seeds() -> dict[str, list[bytes]]:
    """Files from which to start fuzzing each of these parsers, by the name to give them."""
    branch = helper.make_node("If", ["c"], ["z"], then_branch=onnx_graph([external_tensor()]))
    lookup = keras_object("StringLookup", vocabulary="v.txt", f=keras_function("keras.ops", "abs"))
    call = tf_node("call", "PartitionedCall", "x", f=field(10, field(1, "f")))
    graph = graph_def(call, f=[tf_node("save", "SaveV2", "p"), tf_node("p", "Const")])

    def crowd(file):
        file.attrs["model_config"] = keras_config()
        file["link"] = h5py.ExternalLink("other.h5", "/")
        for number in range(10):
            file.attrs[f"a{number}"], file[f"d{number}"] = np.bytes_(b"N."), "text"

    return {
        "model.onnx": [onnx_model(), onnx_model(nodes=[branch])],
        "model.h5": [keras_h5(), hdf5(crowd, libver="latest")],
        "task.json": [keras_config(lookup).encode()],
        "keras_metadata.pb": [keras_metadata(keras_config())],
        "saved_model.pb": [saved_model(graph, "call:0"), graph],
        "saved_model.pbtxt": [b'meta_graphs { graph_def { node { name: "a\\n" op: "NoOp" } } }'],
        "model.tflite": [tflite(), tflite("FlexAddV2", "Custom")],
    }
