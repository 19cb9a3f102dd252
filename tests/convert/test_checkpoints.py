"""Reading and rewriting checkpoints, with NumPy's own striding as the reference."""

import hashlib
import json
import pickle
import random
import tracemalloc
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from safetensors.numpy import load

from modelvet_hub.convert import gathering
from modelvet_hub.convert.checkpoint import read_checkpoint
from modelvet_hub.convert.index import converted_index
from modelvet_hub.convert.values import Unconvertible
from modelvet_hub.convert.writer import data_of
from testkit import checkpoints
from testkit.converting import converted
from testkit.inspecting import rules
from testkit.memory import MemorySource
from testkit.tensors import Data, Rebuilt, dense, named, same_tensors, saved, view, weights

FOUR = Data(np.arange(4, dtype="float32"))
FORMS = {
    "zip": {},
    "deflated": {"compression": zipfile.ZIP_DEFLATED},
    "legacy": {"legacy": True},
    "protocol 1": {"protocol": 1},
    "protocol 4": {"legacy": True, "protocol": 4},
}


def header(result: bytes) -> dict:
    return json.loads(result[8 : 8 + int.from_bytes(result[:8], "little")])


@pytest.mark.parametrize("form", FORMS)
def test_every_type_keeps_its_bits(form, tmp_path):
    types = ["bool", "complex64", "float16", "float32", "float64"]
    types += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    tensors = {name: np.arange(15).reshape(3, 5).astype(name) for name in types}
    tensors |= {"scalar": np.array(-0.0), "empty": np.zeros((0, 3)), "é.nan": np.array([np.nan])}
    result = converted(saved(OrderedDict(tensors), **FORMS[form]), tmp_path)
    assert same_tensors(load(result), tensors)


def test_types_that_numpy_lacks(tmp_path):
    def typed(name):
        arguments = (Data(np.arange(4, dtype="uint16")), 0, (2, 4), (4, 1), False, OrderedDict())
        return Rebuilt("_rebuild_tensor_v3", (*arguments, named("torch", name)))

    half = view(Data(np.arange(4, dtype="uint16"), "BFloat16"), 0, [4], [1])
    value = {"a": half, "b": typed("float8_e4m3fn"), "c": typed("float4_e2m1fn_x2")}
    found = header(converted(saved(value), tmp_path))
    assert [(found[name]["dtype"], found[name]["shape"]) for name in "abc"] == [
        ("BF16", [4]),
        ("F8_E4M3", [2, 4]),
        ("F4", [2, 8]),
    ]


@pytest.mark.parametrize("seed", range(6))
def test_views_of_shared_data(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    for name in ("CHUNK_BYTES", "BLOCK_BYTES", "TILE_BYTES"):  # so that small views are cut up too
        monkeypatch.setattr(gathering, name, chance.choice([16, 40, 200, 1 << 20]))
    data = Data(np.arange(2000).astype(["uint8", "int16", "float32", "int64"][seed % 4]))
    value, expected = {}, {}
    for name in map(str, range(40)):
        shape = [chance.randint(1, 6) for _ in range(chance.randint(0, 4))]
        strides = [chance.choice([0, 1, 1, 2, 3, 6, 12, 36, 90]) for _ in shape]
        offset = chance.randrange(100)
        value[name] = view(data, offset, shape, strides)
        in_bytes = [stride * data.array.itemsize for stride in strides]
        expected[name] = as_strided(data.array[offset:], shape, in_bytes)
    value["tied"], expected["tied"] = value["7"], expected["7"]
    assert same_tensors(load(converted(saved(value, legacy=seed % 2), tmp_path)), expected)


@pytest.mark.parametrize("strides", [(1024, 1), (1, 2048)])
def test_memory_does_not_grow_with_a_tensor(strides, tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "BLOCK_BYTES", 1 << 20)
    monkeypatch.setattr(gathering, "TILE_BYTES", 1 << 20)
    data = saved({"w": view(Data(np.zeros(1 << 21)), 0, (2048, 1024), strides)})
    (tmp_path / "source").write_bytes(data)
    checkpoint = read_checkpoint(MemorySource(data))
    tracemalloc.start()
    written = sum(map(len, data_of(checkpoint, tmp_path / "source", tmp_path)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (written, peak < 5 << 20) == (16 << 20, True)


def test_the_result_is_fixed_and_names_its_source(tmp_path):
    state = OrderedDict(w=Rebuilt("_rebuild_parameter", (dense([1.0, 2.0]), True, OrderedDict())))
    state._metadata = OrderedDict({"": {"version": 1}})
    data = saved({"state_dict": {"module": state}})
    metadata = {
        "format": "pt",
        "modelvet.source": "model.pt",
        "modelvet.source_sha256": hashlib.sha256(data).hexdigest(),
        "modelvet.source_key": "state_dict.module",
    }
    entry = {"dtype": "F64", "shape": [2], "data_offsets": [0, 16]}
    text = json.dumps({"__metadata__": metadata, "w": entry}, separators=(",", ":")).encode()
    assert converted(data, tmp_path) == (
        (256).to_bytes(8, "little") + text.ljust(256) + np.array([1.0, 2.0]).tobytes()
    )


def test_a_dict_as_python_2_wrote_it(tmp_path):
    pair = b"](" + checkpoints.text("w") + checkpoints.tensor() + b"e"
    data = checkpoints.torch_zip(b"\x80\x02ccollections\nOrderedDict\n]" + pair + b"a\x85R.")
    assert same_tensors(load(converted(data, tmp_path)), {"w": np.zeros(4, "float32")})


def with_attribute():
    state = OrderedDict(weights())
    state.scale = 2
    return state


def holding_itself():
    value = {}
    value["model"] = value
    return value


def scattered():
    """A thousand columns, each of which takes a pass over all the data."""
    data = Data(np.zeros(1 << 22, "uint8"))
    column = view(data, 0, [1 << 10], [1 << 12])
    return {str(number): column for number in range(2000)}


def two_types():
    floats = checkpoints.text("a") + checkpoints.tensor()
    return checkpoints.torch_zip(b"\x80\x02}(" + floats + floats.replace(b"Float", b"Int") + b"u.")


QUANTISED = Rebuilt("_rebuild_qtensor", (Data(np.zeros(4, "int8"), "QInt8"), 0, (4,), (1,)))
REFUSED = {
    r"a quantised tensor \('w'\)": lambda: saved({"w": QUANTISED}),
    "complex128, which safetensors lacks": lambda: saved({"w": np.zeros(2, "complex128")}),
    "negated or conjugated": lambda: saved({"w": view(FOUR, 0, [4], [1], {"neg": True})}),
    "past the end": lambda: saved({"w": view(FOUR, 1, [4], [1])}),
    "reaches past": lambda: saved({"w": view(FOUR, 0, [2, 2], [3, 1])}),
    "form that PyTorch does not": lambda: saved({"w": view(FOUR, 3, [4], [-1])}),
    "in a form that": lambda: saved({"w": view(FOUR, 0, [2, 2], [1])}),
    r"not tensors \('epoch'\)": lambda: saved({"state_dict": weights(), "epoch": 3}),
    r"not tensors \('w'\)": lambda: saved({"w": [np.zeros(2)]}),
    "under 'model', 'ema'": lambda: saved({"model": weights(), "ema": weights(1)}),
    "under 'encoder'": lambda: saved({"encoder": weights()}),
    "under 'model', so": lambda: saved(holding_itself()),
    "single tensor with no name": lambda: saved(np.zeros(2)),
    "no dict of named tensors": lambda: saved([np.zeros(2)]),
    "holds no tensors": lambda: saved({}),
    "keys that are not text": lambda: saved({**weights(), 1: np.zeros(2)}),
    "too long": lambda: saved({"w" * 600: np.zeros(2)}),
    "attributes": lambda: saved(with_attribute()),
    "cannot hold .'__metadata__": lambda: saved({"__metadata__": np.zeros(2)}),
    "name that safetensors cannot": lambda: saved({"\ud800": np.zeros(2)}),
    "big-endian": lambda: saved(weights(), extra=[("archive/byteorder", b"big")]),
    "not written by torch.save": lambda: pickle.dumps({"a": 1}),
    "would grow": lambda: saved({"w": view(FOUR, 0, [1 << 40, 1 << 40], [0, 0])}),
    "more than the limit": lambda: saved(dict.fromkeys("abc", view(FOUR, 0, [1 << 21], [0]))),
    "too scattered": lambda: saved(scattered()),
    "two types": two_types,
    "other tensor data": lambda: checkpoints.torch_legacy().replace(b"0a.", b"1a."),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_the_header_shows_what_cannot_be_carried_over(reason):
    data = REFUSED[reason]()
    assert rules("model.pt", data) == ["pickle.tensors-only"]
    with pytest.raises(Unconvertible, match=reason):
        read_checkpoint(MemorySource(data))


def test_damage_that_only_the_data_shows(tmp_path):
    legacy = checkpoints.torch_legacy()
    with pytest.raises(Unconvertible, match="another size"):
        converted(legacy[:-24] + b"\x05" + legacy[-23:], tmp_path)
    before, _, after = (
        saved({"w": np.zeros(2)}).partition(b"PK\x03\x04")[2].partition(b"PK\x03\x04")
    )
    with pytest.raises(Unconvertible, match="damaged zip"):
        converted(b"PK\x03\x04" + before + b"XXXX" + after, tmp_path)


def test_an_index_names_the_converted_shards():
    index = {"weight_map": {"a": "pytorch_model-00001-of-00002.bin"}}
    assert json.loads(converted_index(json.dumps(index).encode(), "index", "0" * 64)) == {
        "metadata": {"modelvet.source": "index", "modelvet.source_sha256": "0" * 64},
        "weight_map": {"a": "model-00001-of-00002.safetensors"},
    }
    with pytest.raises(Unconvertible, match="weight_map"):
        converted_index(b'{"a": "pytorch_model.bin"}', "index", "0" * 64)
