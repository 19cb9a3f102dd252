"""The ONNX check against the onnx library as a writer, and onnxruntime as a judge of damage.

Run it with `-s` for the counts. MODELVET_DAMAGES sets the number of damaged copies of each model.
"""

import os
import random
import re
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from modelvet_hub import scan
from testkit.exports import onnx_graph, onnx_model, onnx_tensor
from testkit.inspecting import inspect

DAMAGES = int(os.environ.get("MODELVET_DAMAGES", "250"))
# How onnxruntime says that it cannot parse a file, or that a tensor's data does not fit.
CANNOT_PARSE_OR_SIZE = re.compile(
    r"(?i)protobuf parsing failed|no graph was found|missing opset|missing model IR"
    r"|size mismatch|pre-allocated? (buffer )?size|does not match the data size|data size"
    r"|corrupted protobuf|negative|raw_data|UnpackTensor|does not match (the )?expected"
)


def constant(name, tensor):
    return helper.make_node("Constant", [], [name], value=tensor)


def dense() -> bytes:
    tensors = [
        onnx_tensor(),
        helper.make_tensor("m", TensorProto.FLOAT, [4, 3], range(12)),
        helper.make_tensor("shape", TensorProto.INT64, [2], [-1, 3]),
        helper.make_tensor("half", TensorProto.FLOAT16, [3], [1, 2, 3]),
    ]
    graph = onnx_graph(tensors)
    graph.node.extend(
        [
            helper.make_node("MatMul", ["y", "m"], ["a"]),
            helper.make_node("Reshape", ["a", "shape"], ["b"]),
            helper.make_node("Cast", ["half"], ["c"], to=TensorProto.FLOAT),
            helper.make_node("Mul", ["b", "c"], ["z"]),
        ]
    )
    graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, None))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model.SerializeToString()


def branching() -> bytes:
    result = [helper.make_tensor_value_info("r", TensorProto.FLOAT, [4])]
    then = helper.make_graph([constant("r", onnx_tensor("t"))], "then", [], result)
    other = helper.make_graph(
        [helper.make_node("Neg", ["e"], ["r"])], "else", [], result, [onnx_tensor("e")]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    body = [constant("k", onnx_tensor("k")), helper.make_node("Mul", ["i", "k"], ["o"])]
    nodes = [
        helper.make_node("If", ["flag"], ["v"], then_branch=then, else_branch=other),
        helper.make_node("Scale", ["v"], ["w"], domain="local"),
    ]
    return onnx_model(
        [numpy_helper.from_array(np.array(True), "flag")],
        nodes,
        opset_imports=opsets,
        functions=[helper.make_function("local", "Scale", ["i"], ["o"], body, opsets[:1])],
    )


def damaged(model: bytes, generator: random.Random) -> bytes:
    data, at = bytearray(model), generator.randrange(len(model))
    length = generator.choice([1, 1, 2, 4, 16])
    match generator.randrange(6):
        case 0:
            data[at] ^= 1 << generator.randrange(8)
        case 1:
            data[at] = (data[at] + generator.choice([-1, 1])) % 256
        case 2:
            data[at : at + length] = generator.randbytes(length)
        case 3:
            data[at:at] = generator.randbytes(length)
        case 4:
            del data[at : at + length]
        case 5:
            del data[at:]
    return bytes(data)


def onnxruntime_says(model: bytes) -> str:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
        session.run(None, {"x": np.ones((1, 4), np.float32)})
    except UnicodeDecodeError as error:  # its message quotes a damaged name
        said = error.object.decode(errors="replace")
    except Exception as error:
        said = str(error)
    else:
        return "runs"
    return "cannot parse or size" if CANNOT_PARSE_OR_SIZE.search(said) else "fails otherwise"


def test_damage_is_refused_as_onnxruntime_refuses_it():
    generator, counts, false_alarms = random.Random(0), Counter(), []
    for model in (onnx_model(), dense(), branching()):
        assert onnxruntime_says(model) == "runs"
        for _ in range(DAMAGES):
            data = damaged(model, generator)
            findings = inspect("model.onnx", data).findings
            refusals = [each.message for each in findings if each.rule != "onnx.unknown-domain"]
            judged = onnxruntime_says(data)
            counts[judged] += 1
            counts[judged, "refused"] += bool(refusals)
            false_alarms += refusals if judged == "runs" else []
    print(counts)
    assert false_alarms == []
    assert counts["runs"] > DAMAGES / 10
    assert (
        counts["cannot parse or size", "refused"] >= 0.95 * counts["cannot parse or size"] > DAMAGES
    )


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_as_onnx_writes_it(tmp_path, here, one_file):
    folder = tmp_path / "model"
    folder.mkdir()
    onnx.save_model(
        onnx.load_from_string(branching()),
        folder / "model.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        size_threshold=0,
        convert_attribute=True,
    )
    assert scan(folder).outcome == scan(folder / "model.onnx").outcome == "accepted"
    data = next(path for path in sorted(folder.iterdir()) if path.suffix != ".onnx")
    data.write_bytes(data.read_bytes()[:-1])
    assert scan(folder).outcome == scan(folder / "model.onnx").outcome == "rejected"
    data.unlink()
    assert scan(folder).outcome == scan(folder / "model.onnx").outcome == "rejected"
