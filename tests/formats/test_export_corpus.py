"""Real ONNX, Keras, TensorFlow and TFLite files, which other projects wrote."""

from testkit.corpus import unpacked
from testkit.inspecting import inspect

FORMATS = {".onnx": "onnx", ".h5": "keras", ".keras": "keras", ".tflite": "tflite"}
BY_NAME = {"saved_model.pb": "tensorflow", "keras_metadata.pb": "keras"}


def test_every_real_model_is_accepted(tmp_path):
    seen, expected = {}, {}
    for path in unpacked("more-formats.tar.xz", tmp_path).rglob("*"):
        if name := BY_NAME.get(path.name) or FORMATS.get(path.suffix):
            found = inspect(path.name, path.read_bytes())
            seen[path], expected[path] = (found.format, found.findings), (name, ())
    assert len(seen) > 50
    assert seen == expected
