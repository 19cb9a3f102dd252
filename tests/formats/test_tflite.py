"""TFLite models, built with the flatbuffers library."""

import pytest

from testkit.exports import tflite
from testkit.inspecting import inspect, message, rules

NAME = "model.tflite"


def test_ordinary_custom_and_flex_operators_pass():
    seen = inspect(NAME, tflite("TFLite_Detection_PostProcess", "FlexErf"))
    assert (seen.format, seen.findings) == ("tflite", ())
    assert seen.summary == {"nodes": 3, "parameters": 4}
    assert seen.facts["description"] == {
        "operators": {"ADD": 1, "TFLite_Detection_PostProcess": 1, "FlexErf": 1},
        "inputs": [{"name": "x", "type": "float32", "shape": [1, 4]}],
        "outputs": [{"name": "y", "type": "float32", "shape": [1, 4]}],
    }


@pytest.mark.parametrize("name", [NAME, "model.dat"])
def test_flex_operators_are_judged_as_tensorflows(name):
    assert rules(name, tflite("FlexWriteFile", runs="Erf")) == ["tensorflow.file-access"]
    assert rules(name, tflite("FlexEagerPyFunc")) == ["tensorflow.code"]


def test_the_operator_in_the_options_counts_too():
    assert message(NAME, tflite("FlexErf", runs="ReadFile")) == (
        "The operator 'FlexErf' runs TensorFlow's ReadFile, which reads any file."
    )


@pytest.mark.parametrize("data", [b"", b"<html>", bytes(range(64)), tflite()[:-20]], ids=len)
def test_what_cannot_be_read_is_no_pass(data):
    assert rules(NAME, data) == ["tflite.malformed"]


def test_a_piece_of_a_model_is_unknown():
    assert inspect("model.tflite.001", tflite()[:-20]).format == "unknown"


def test_an_offset_before_the_start_of_the_file():
    assert rules(NAME, b"\x08\0\0\0TFL3\xff\0\0\0") == ["tflite.malformed"]
