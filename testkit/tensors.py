"""Checkpoints with real values, pickled as `torch.save` does but from NumPy arrays."""

import io
import json
import pickle
import struct
import sys
import types
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from unittest import mock

import numpy

from testkit.checkpoints import zip_of

_STORAGES = {
    "float64": "Double",
    "float32": "Float",
    "float16": "Half",
    "bool": "Bool",
    "int64": "Long",
    "int32": "Int",
    "int16": "Short",
    "int8": "Char",
    "uint8": "Byte",
    "complex64": "ComplexFloat",
    "complex128": "ComplexDouble",
}
_MODULES = {name: types.ModuleType(name) for name in ("torch", "torch._utils", "torch.storage")}


def named(module: str, name: str):
    """An empty class that pickles as this name."""
    if not hasattr(_MODULES[module], name):
        setattr(_MODULES[module], name, type(name, (), {"__module__": module}))
    return getattr(_MODULES[module], name)


@dataclass(eq=False)
class Data:
    """The storage that holds a one-dimensional array."""

    array: numpy.ndarray
    kind: str | None = None  # its class, where that does not follow from the array


@dataclass
class Rebuilt:
    """A call to a function of `torch._utils`."""

    function: str
    arguments: tuple

    def __reduce__(self):
        return named("torch._utils", self.function), self.arguments


def view(data: Data, offset, shape, strides, *flags) -> Rebuilt:
    arguments = (data, offset, tuple(shape), tuple(strides), False, OrderedDict())
    if data.kind or data.array.dtype.name in _STORAGES:
        return Rebuilt("_rebuild_tensor_v2", (*arguments, *flags))
    return Rebuilt(
        "_rebuild_tensor_v3", (*arguments, named("torch", data.array.dtype.name), *flags)
    )


def dense(array) -> Rebuilt:
    array = numpy.array(array, order="C")
    strides = [stride // array.itemsize for stride in array.strides]
    return view(Data(array.reshape(-1)), 0, array.shape, strides)


def saved(value, *, legacy=False, protocol=2, compression=zipfile.ZIP_STORED, extra=()) -> bytes:
    """The file that `torch.save` would write. Arrays in `value` become tensors."""
    keys: dict[Data, str] = {}

    class Pickler(pickle.Pickler):
        def reducer_override(self, item):
            return dense(item).__reduce__() if isinstance(item, numpy.ndarray) else NotImplemented

        def persistent_id(self, item):
            if not isinstance(item, Data):
                return None
            key = keys.setdefault(item, str(len(keys)))
            return ("storage", *_typed(item, key), *([None] if legacy else []))

    buffer = io.BytesIO()
    with mock.patch.dict(sys.modules, _MODULES):
        Pickler(buffer, protocol).dump(value)
    if not legacy:
        members = [(f"archive/data/{key}", data.array.tobytes()) for data, key in keys.items()]
        members += [("archive/version", b"3\n"), *extra]
        return zip_of([("archive/data.pkl", buffer.getvalue()), *members], compression)
    in_order = sorted(keys, key=keys.get)
    before = [pickle.dumps(item, protocol) for item in (0x1950A86A20F9469CFC6C, 1001, {})]
    after = [struct.pack("<Q", _typed(d, "")[-1]) + d.array.tobytes() for d in in_order]
    listed = pickle.dumps([keys[data] for data in in_order], protocol)
    return b"".join([*before, buffer.getvalue(), listed, *after])


def _typed(data: Data, key: str) -> tuple:
    if kind := data.kind or _STORAGES.get(data.array.dtype.name):
        return named("torch", f"{kind}Storage"), key, "cpu", data.array.size
    return named("torch.storage", "UntypedStorage"), key, "cpu", data.array.nbytes


def weights(seed: int = 0, prefix: str = "layer", rows: int = 4) -> dict[str, numpy.ndarray]:
    random = numpy.random.default_rng(seed)
    shapes = {f"{prefix}.weight": (rows, 8), f"{prefix}.bias": (8,)}
    return {name: random.random(shape, numpy.float32) for name, shape in shapes.items()}


def sharded(*shards: dict, stem: str = "pytorch_model") -> dict[str, bytes]:
    """The files of a sharded checkpoint, with its index."""
    names = [f"{stem}-{n:05}-of-{len(shards):05}.bin" for n in range(1, len(shards) + 1)]
    files = dict(zip(names, shards, strict=True))
    places = {tensor: name for name, shard in files.items() for tensor in shard}
    index = json.dumps({"metadata": {"total_size": 1}, "weight_map": places}).encode()
    return {name: saved(shard) for name, shard in files.items()} | {f"{stem}.bin.index.json": index}


def same_tensors(found: dict, expected: dict) -> bool:
    def bits(tensors):
        return {name: (t.dtype, t.shape, t.tobytes()) for name, t in tensors.items()}

    return bits(found) == bits(expected)
