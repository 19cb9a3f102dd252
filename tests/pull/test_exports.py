"""Pulling repos with ONNX, Keras and TensorFlow exports."""

from pathlib import Path

import onnxruntime
import pytest
from onnx import helper

from modelvet_hub import safe_hf_hub_download
from testkit import models
from testkit.exports import (
    external_tensor,
    graph_def,
    keras_config,
    keras_h5,
    onnx_model,
    onnx_tensor,
    saved_model,
    tf_node,
    tflite,
)
from testkit.machine import blocked_by, findings, outcomes

BYTECODE = {"class_name": "__lambda__", "config": {}}
WITH_DATA = {
    "onnx/model.onnx": onnx_model([external_tensor("weights/w")]),
    "onnx/weights/w": bytes(16),
    "onnx/other.onnx": onnx_model([external_tensor("other.onnx_data")]),
    "onnx/other.onnx_data": bytes(16),
}
# Too many tensors to skip by ranges, so that what follows them is seen only after the download.
MANY = [onnx_tensor(f"t{number}", 10_000) for number in range(120)]
REFUSED = {
    "onnx/model.onnx": (onnx_model(nodes=[helper.make_node("PyOp", [], [])]), "onnx.code"),
    "onnx/cut.onnx": (onnx_model()[:-1], "onnx.malformed"),
    "onnx/no-data.onnx": (onnx_model([external_tensor()]), "onnx.external-data"),
    "onnx/late.onnx": (onnx_model([*MANY, external_tensor("../../x")]), "onnx.external-path"),
    "tf_model.h5": (keras_h5(BYTECODE), "keras.code"),
    "tf/1/saved_model.pb": (saved_model(graph_def(tf_node("a", "PyFunc"))), "tensorflow.code"),
    "64.tflite": (tflite("FlexReadFile"), "tensorflow.file-access"),
}


def delivered(report):
    folder = Path(report["repos"][0]["path"])
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("selection", [["onnx/model.onnx"], ["--include", "*/model.onnx"]])
def test_a_model_takes_its_own_data_along(hub, machine, selection):
    hub.add("org/m", WITH_DATA)
    code, report = machine.report("pull", "org/m", *selection)
    assert (code, delivered(report)) == (0, {"onnx/model.onnx", "onnx/weights/w"})


def test_a_model_fetched_by_name_loads(hub, here):
    hub.add("org/m", WITH_DATA)
    session = onnxruntime.InferenceSession(safe_hf_hub_download("org/m", "onnx/other.onnx"))
    assert session.run(None, {"x": [[1.0, 2, 3, 4]]})[0].tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize("data", ["model.onnx_data", "unusual name"])
def test_data_that_only_the_download_reveals_comes_too(hub, machine, data):
    files = {"model.onnx": onnx_model([*MANY, external_tensor(data)]), data: bytes(16)}
    hub.add("org/m", files | {"README.md": "text"})
    planned = outcomes(machine.report("pull", "org/m", "model.onnx", "--dry-run")[1])
    assert (data in planned) == (data == "model.onnx_data")
    code, report = machine.report("pull", "org/m", "model.onnx")
    assert (code, delivered(report)) == (0, set(files))
    assert outcomes(report)["model.onnx"] == "accepted"


def test_a_minimal_pull_keeps_the_data_of_the_model_that_it_keeps(hub, machine):
    files = {"model.safetensors": models.safetensors(), "onnx/w": bytes(16)}
    hub.add("org/m", files | {"vad.onnx": onnx_model([external_tensor("onnx/w")])})
    assert "onnx/w" in delivered(machine.report("pull", "org/m", "--minimal")[1])


def test_excluded_data_is_left_out_with_a_warning(hub, machine):
    hub.add("org/m", WITH_DATA)
    code, report = machine.report("pull", "org/m", "--exclude", "*_data")
    assert (code, delivered(report)) == (0, WITH_DATA.keys() - {"onnx/other.onnx_data"})
    (warning,) = findings(report)
    assert "will not load without 'onnx/other.onnx_data'" in warning["message"]


def test_short_data_is_refused_before_it_is_downloaded(hub, machine):
    model = onnx_model([external_tensor(elements=1 << 20)])
    hub.add("org/m", {"model.onnx": model, "model.onnx_data": bytes((4 << 20) - 1)})
    code, report = machine.report("pull", "org/m", "model.onnx")
    assert (code, blocked_by(report), machine.published()) == (1, {"onnx.external-data"}, [])
    assert hub.bytes_sent("model.onnx_data") < 1 << 20


@pytest.mark.parametrize("path", REFUSED)
def test_a_refused_export_is_left_out_only_beside_other_weights(hub, machine, path):
    data, rule = REFUSED[path]
    hub.add("org/alone", {path: data})
    code, report = machine.report("pull", "org/alone")
    assert (code, blocked_by(report), machine.published()) == (1, {rule}, [])

    hub.add("org/m", {path: data, "model.safetensors": models.safetensors()})
    code, report = machine.report("pull", "org/m")
    assert (code, delivered(report)) == (0, {"model.safetensors"})
    assert [each["rule"] for each in findings(report) if each["severity"] == "warn"] == [
        "repo.left-out"
    ]
    assert blocked_by(machine.report("pull", "org/m", path)[1]) == {rule}


def test_an_unzipped_keras_model_is_judged(hub, machine):
    hub.add("org/m", {"config.json": keras_config(BYTECODE), "model.weights.h5": keras_h5()})
    assert blocked_by(machine.report("pull", "org/m")[1]) == {"keras.code"}
    assert machine.cli("pull", "org/m", "--allow", "keras.code").returncode == 0
