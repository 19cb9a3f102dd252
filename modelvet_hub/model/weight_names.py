"""Reading a weight file's name: its framework, its precision, and the model it is a shard of."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import IntEnum


class Framework(IntEnum):
    """What loads a weight file. Of two copies, the one with the lower number is kept."""

    SAFETENSORS = 0
    GGUF = 1
    TORCH = 2
    PICKLE = 3  # scikit-learn and the like
    KERAS = 4
    EXPORT = 5  # ONNX, OpenVINO, Flax, Core ML, TensorFlow Lite, Rust

    @property
    def is_plain_data(self) -> bool:
        return self <= Framework.GGUF


_SUFFIXES = {
    Framework.SAFETENSORS: "safetensors",
    Framework.GGUF: "gguf",
    Framework.TORCH: "bin pt pth ckpt",
    Framework.PICKLE: "pkl pickle joblib dill",
    Framework.KERAS: "h5 hdf5 keras",
    Framework.EXPORT: "onnx onnx_data ort msgpack ot tflite mlmodel",
}
_FRAMEWORKS = {suffix: key for key, names in _SUFFIXES.items() for suffix in names.split()}
_SHARD = re.compile(r"-\d+-of-\d+|(?<=^consolidated)\.\d+")
_VARIANT = re.compile(r"\.(fp32|fp16|bf16|fp8|non_ema|ema)(?=\.|$)")
_INDEX = re.compile(r"\.index(?=\.)(.*)\.json$")
_ONNX_DATA = re.compile(r"\.onnx[._]data(_\d+)?$")
# Libraries put their own name into the file's: pytorch_model.bin is model.safetensors's twin.
_LIBRARY = re.compile(r"(?:^|(?<=_))(?:pytorch|tf|flax|rust|openvino|coreml)_(?=\w*model)")


@dataclass(frozen=True)
class WeightName:
    framework: Framework
    stem: str  # the same for every shard, precision and framework of one model
    variant: str = ""  # such as fp16
    is_index: bool = False  # the file lists the shards, and is none itself


def weight_name(name: str) -> WeightName | None:
    """Take a file's base name apart. None means that it is not named like weights."""
    name, indexes = _INDEX.subn(r"\1", _ONNX_DATA.sub(".onnx", name.lower()))
    variant = _VARIANT.search(name := _SHARD.sub("", name))
    stem, _, suffix = _VARIANT.sub("", name).rpartition(".")
    is_openvino = stem.startswith("openvino_") and suffix in ("bin", "xml")
    framework = Framework.EXPORT if is_openvino else _FRAMEWORKS.get(suffix)
    if framework is None or not stem or name.startswith("._"):  # macOS writes those beside files
        return None
    return WeightName(framework, _LIBRARY.sub("", stem), variant[1] if variant else "", indexes > 0)


def onnx_model_of(path: str) -> str | None:
    """Return the ONNX model whose external data exporters would store at this path."""
    model, replaced = _ONNX_DATA.subn(".onnx", path)
    return model if replaced else None
