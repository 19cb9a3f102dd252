import bz2
import gzip
import io
import lzma
import pickle
import random
import struct
import tarfile
import zipfile
import zlib
from fractions import Fraction

import joblib
import numpy as np
import pytest

from modelvet_hub.formats.budget import Budget, OverBudget
from modelvet_hub.formats.pickles import walker
from modelvet_hub.formats.pickles.opcodes import read_opcodes
from modelvet_hub.formats.pickles.streams import Stream
from modelvet_hub.formats.pickles.trace import Trace
from modelvet_hub.formats.sources import MAX_REQUESTS, InMemory
from modelvet_hub.model.errors import CouldNotCheck
from testkit.checkpoints import (
    EMPTY_ORDERED_DICT,
    state_dict,
    tensor,
    text,
    torch_legacy,
    torch_zip,
    zip_of,
)
from testkit.inspecting import inspect, inspect_source, message, requests, rules
from testkit.memory import MemorySource
from testkit.models import CODE_PICKLE

CODE, TENSORS = ["pickle.code"], ["pickle.tensors-only"]
PRINT = CODE_PICKLE[2:]  # without the protocol number


def written(save, *values, **options):
    buffer = io.BytesIO()
    save(buffer, *values, **options)
    return buffer.getvalue()


def tar_of(name):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["model.pt", "MODEL.BIN", "notes.txt", "weights"])
@pytest.mark.parametrize("build", [torch_zip, torch_legacy])
def test_checkpoints_under_any_name(name, build):
    assert inspect(name, build()).format == "pickle"
    assert rules(name, build()) == TENSORS
    assert "'torch._utils._rebuild_tensor_v2'" in message(name, build())
    assert rules(name, build(CODE_PICKLE)) == CODE
    assert "'builtins.print'" in message(name, build(CODE_PICKLE))


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("name", ["model.bin", "notes.txt"])
def test_every_protocol(name, protocol):
    assert "'fractions.Fraction'" in message(name, pickle.dumps([Fraction(1, 3)], protocol))


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_imports_nothing(protocol):
    data = pickle.dumps({"a": [1, 2.5, None, "x" * 70_000, 1 << 80]}, protocol)
    assert rules("data.bin", data) == TENSORS
    assert "imports nothing" in message("data.bin", data)


def test_a_finding_lists_every_import():
    names = [f"module.name{number}" for number in range(40)]
    data = b"\x80\x02" + "".join(f"c{name}\n".replace(".", "\n") for name in names).encode() + b"."
    assert inspect("a.pkl", data).findings[0].imports == tuple(names)
    assert "torch.FloatStorage" in inspect("a.pt", torch_zip()).findings[0].imports


HIDDEN = {
    "after a long string": b"B" + struct.pack("<I", 3 << 20) + bytes(3 << 20) + PRINT,
    "after a long line": b"V" + b"a" * 100_000 + b"\n" + PRINT,
    "after a number that pickletools refuses": b"I0x10\n" + PRINT,
    "after a string that pickletools refuses": b"S'\\xff'\n" + PRINT,
    "in a second pickle": b"N." + PRINT,
    "before a bad opcode": PRINT[:-1] + b"\xff",
    "by INST": b"(ibuiltins\nprint\n.",
    "through the memo": text("print") + b"q\x010" + text("builtins") + b"h\x01\x93.",
}


@pytest.mark.parametrize("how", HIDDEN)
def test_hidden_imports(how):
    assert rules("model.bin", HIDDEN[how]) == CODE
    assert "'builtins.print'" in message("model.bin", HIDDEN[how])


PADDINGS = {
    "a string": b"S'" + b"x" * 500_000 + b"'\n0",
    "a line": b"V" + b"x" * 500_000 + b"\n0",
    "bytes": b"B" + struct.pack("<I", 500_000) + bytes(500_000) + b"0",
    "opcodes": b"N0" * 5000,
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: zip_of([("a", data)])])
@pytest.mark.parametrize("padding", PADDINGS)
def test_padding_does_not_hide_a_pickle_under_an_odd_name(padding, pack):
    assert "'builtins.print'" in message("weights.data", pack(PADDINGS[padding] + PRINT))
    assert rules("weights.data", pack(PADDINGS[padding] + b"plain words")) == []


ODD = {
    "only while it loads": text("torch") + EMPTY_ORDERED_DICT + b"\x93.",
    "invalid instruction": tensor() + b"\xff",
    "ends too early": tensor(),
    "more data after its end": tensor() + b".N.",
    "applies SETITEM": tensor() + b"NNs.",
    "applies BUILD": tensor() + b"}b.",
    "applies APPEND": tensor() + b"Na.",
    "does not rebuild a tensor": b"ctorch\nFloatStorage\n)R.",
    "irregular arguments": b"ctorch\nSize\nNR.",
    "instruction EXT1": b"\x82\x01.",
    "instruction NEWOBJ": b"ccollections\nOrderedDict\n)\x81.",
    "another size": tensor(count=5) + b".",
    "another size than it declares ('7')": tensor(key="7") + b".",
    "two sizes": tensor(count=4) + tensor(count=400) + b".",
    "PyTorch does not write": b"NQ.",
    "broken frame": b"\x95" + struct.pack("<Q", 2) + text("abc") + b".",
    "pads a reference": b"Np" + b" " * 600 + b"1\n.",
    "missing value": b"h\x09.",
}


@pytest.mark.parametrize("reason", ODD)
def test_allowed_imports_used_oddly(reason):
    data = torch_zip(b"\x80\x02" + ODD[reason])
    assert rules("model.pt", data) == CODE
    assert reason in message("model.pt", data)


@pytest.mark.parametrize("name", [b"torch\nload", b"torch\nSize.mro", b"torch.Size\nSize"])
def test_the_allow_list_is_exact(name):
    assert rules("model.pt", torch_zip(b"\x80\x02c" + name + b"\n.")) == CODE


def patched(data, offset, value):
    return data[:offset] + value + data[offset + len(value) :]


def with_entry_field(name, field, value):
    """A checkpoint with four bytes of one directory entry changed."""
    data = torch_zip(tensors=2)
    return patched(data, data.rindex(name) - 46 + field, struct.pack("<I", value))


ODD_ZIPS = {
    "two zip entries": torch_zip(extra=[("archive/data.pkl", state_dict())]),
    "two zip entries named 'archive/DATA/0'": torch_zip(extra=[("archive/DATA/0", b"")]),
    "TorchScript": torch_zip(extra=[("archive/code/__torch__.py", b"")]),
    "no part of a plain checkpoint": torch_zip(extra=[("archive/extra/run.sh", b"")]),
    "other pickles": torch_zip(extra=[("archive/data/more.pkl", b"N.")]),
    "headers that disagree": patched(torch_zip(), 8, b"\x08"),
    "different places": torch_zip(CODE_PICKLE) + torch_zip(),
    "overlap": with_entry_field(b"archive/data/1", 42, 1),
    "contradicts itself": with_entry_field(b"archive/data/1", 20, 1),
    "damaged zip": torch_zip()[:-30],
    "a damaged zip": torch_zip().replace(b"layer0", b"layer1"),
    "unusual way": zip_of([("archive/data.pkl", b"N.")], zipfile.ZIP_BZIP2),
    "leaves out": torch_zip(CODE_PICKLE) + zip_of([("a.txt", b"")]),
}


@pytest.mark.parametrize("reason", ODD_ZIPS)
@pytest.mark.parametrize("name", ["model.pt", "model.dat"])
def test_odd_zips(name, reason):
    assert rules(name, ODD_ZIPS[reason]) == CODE
    assert reason in message(name, ODD_ZIPS[reason])


def test_a_checkpoint_inside_a_zip():
    assert "'policy.pth'" in message("agent.zip", zip_of([("policy.pth", torch_zip())]))


MEMBERS = {
    "numbered": CODE_PICKLE,
    "protocol 0": pickle.dumps(Fraction(1, 3), 0),
    "compressed": gzip.compress(CODE_PICKLE),
    "array": written(np.save, np.array([{}])),
    "checkpoint": torch_zip(),
}


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
@pytest.mark.parametrize("kind", MEMBERS)
@pytest.mark.parametrize("name", ["frame.zip", "frame.pkl.zip", "frame.npz"])
def test_a_member_is_judged_by_its_content(name, kind, method):
    others = [(f"{number}.csv", b"country,total\nchad,1\n") for number in range(3)]
    alone = TENSORS if kind == "checkpoint" else CODE
    assert rules(name, zip_of([*others, ("frame", MEMBERS[kind])], method)) == alone
    assert rules(name, zip_of(others, method)) == []


def test_the_only_member_of_a_zipped_pickle_is_read_to_its_end():
    data = zip_of([("frame", b"N0" * 30_000 + PRINT)], zipfile.ZIP_DEFLATED)
    assert "'builtins.print'" in message("frame.pkl.zip", data)


def test_a_member_that_cannot_be_opened_does_not_end_the_search():
    data = zip_of([("first", b"text"), ("second", CODE_PICKLE)])
    unknown_method = patched(data, data.rindex(b"first") - 46 + 10, b"\x63")
    assert rules("data.zip", unknown_method) == ["archive.unreadable", *CODE]


def test_a_large_zip_is_searched_in_few_requests_and_likely_names_first():
    images = [(f"{number}.png", b"\x89PNG" + bytes(50_000)) for number in range(100)]
    assert requests("images.zip", zip_of(images)) <= MAX_REQUESTS
    assert rules("images.zip", zip_of([*images, ("model.sav", CODE_PICKLE), *images])) == CODE


def test_a_checkpoint_behind_a_second_directory():
    assert rules("model.bin", zip_of([("a/b", b"")]) + zip_of([("a/c", b"")])) == CODE


def test_a_pickle_need_not_come_first_in_its_zip():
    data = zip_of([("a/data/0", bytes(200_000)), ("a/DATA.PKL", CODE_PICKLE)])
    assert "'builtins.print'" in message("model.zip", data)


@pytest.mark.parametrize("data", [torch_legacy()[:-1], torch_legacy() + b"\0"], ids=len)
def test_legacy_storages_must_fill_the_file(data):
    assert rules("model.bin", data) == CODE


@pytest.mark.parametrize("tensors", [1, 300, 3000])
def test_a_checkpoint_takes_few_requests(tensors):
    source = MemorySource(torch_zip(tensors=tensors, count=1000))
    assert [finding.rule for finding in inspect_source("m.pt", source).findings] == TENSORS
    assert source.requests <= 3
    assert source.bytes_read < 150_000 + 250 * tensors


@pytest.mark.parametrize("method", ["zlib", "gzip", "bz2", "lzma", "xz", 0])
@pytest.mark.parametrize("name", ["model.joblib", "model.dat"])
def test_joblib(name, method):
    buffer = io.BytesIO()
    joblib.dump({"weights": np.random.default_rng(0).random(5000)}, buffer, compress=method)
    assert rules(name, buffer.getvalue()) == CODE
    assert "NumpyArrayWrapper" in message(name, buffer.getvalue())


def test_a_pickle_spread_over_compressed_streams():
    data = gzip.compress(CODE_PICKLE[:1]) + bytes(9) + gzip.compress(CODE_PICKLE[1:])
    assert "'builtins.print'" in message("model.dat", data)


def test_compression_that_cannot_be_unpacked():
    lz4_start = b"\x04\x22\x4d\x18\x60\x40\x82\x20\x00\x00\x80"
    assert rules("model.dat", lz4_start + CODE_PICKLE) == CODE
    assert rules("table.lz4", lz4_start + b"a,b,c\n1,2,3\n" * 4) == []
    assert rules("model.dat", b"ZF0x21" + b" " * 15 + zlib.compress(CODE_PICKLE)) == CODE


def test_pytorchs_tar_format():
    assert rules("model.dat", tar_of("pickle")) == CODE
    assert rules("model.bin", tar_of("first")) == CODE
    assert rules("images.tar", tar_of("first")) == []


OBJECTS = np.array([{"a": 1}], dtype=object)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.dat"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays(name, save):
    for array in (OBJECTS, np.zeros(2, dtype=[("a", "i4"), ("b", [("c", "O")])])):
        assert rules(name, written(save, array)) == CODE
        assert "'numpy.ndarray'" in message(name, written(save, array))
    for dtype in ("f2", ">i8", "?", "U3", "S3", "M8[ns]", [("Object", "f4", (2,)), ("O", "u1")]):
        assert inspect(name, written(save, np.zeros(3, dtype))).format == "unknown"


def test_every_member_of_an_npz_counts():
    members = [(f"{n}.npy", written(np.save, np.zeros(9))) for n in range(50)]
    assert rules("a.npz", zip_of(members)) == []
    assert rules("a.npz", zip_of([*members, ("last", written(np.save, OBJECTS))])) == CODE
    assert rules("a.npz", b"PK\x05\x06" + written(np.savez, OBJECTS)) == CODE * 2


def test_array_headers():
    def npy(header):
        return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header

    assert rules("a.npy", npy(b"{'descr': '<f4', 'shape': (3L, 4L)}")) == []
    assert rules("a.npy", npy(b"{'descr': '<f4', 'descr': '\\x4f'}")) == CODE
    assert rules("a.npy", npy(b"-" * 60_000 + b"1")) == CODE


@pytest.mark.parametrize("name", ["a.pkl", "a.PT", "a.ckpt", "a.joblib.gz", "pytorch_model.bin"])
def test_a_pickle_by_name_alone(name):
    assert inspect(name, b"\xff\xff").format == "pickle"
    assert rules(name, b"\xff\xff") == CODE


CSV = b"country,total\nchad,1\ncuba,2\n" * 500
LOOK_ALIKES = {
    "labels.txt": b"cat\ndog\ncow\nhen\nbird\n",
    "places.txt": b"car\nbus\nVan\nRoad\n",
    "LICENSE": b"MIT License\n\ncopyright\nholders\n",
    "pickle.md": b"Never load this:\ncos\nsystem\n(S'true'\ntR.",
    "table.csv": CSV,
    "table.csv.gz": gzip.compress(CSV),
    "table.csv.xz": lzma.compress(CSV),
    "table.csv.bz2": bz2.compress(CSV),
    "table.bin": zlib.compress(CSV),
    "images.zip": zip_of([("a/1.png", b"\x89PNG"), ("labels.json", b"{}")]),
    "words.bin": b"coverage\ncoveralls\nflake8\n",
    "tool.whl": zip_of([("tool.pth", b"/a/folder\n")]),
    "bundle.bin": zip_of([("README", b""), ("readme", b"")]),
    "images.zip.001": zip_of([("a/1.png", bytes(500))])[:200],
    "voices.bin": written(np.savez, af=np.zeros(5000, "f4"), am=np.ones(5000, "f4")),
    "tokenizer.model": b"\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02",
    "graph.dat": b"\x08\x07\x12\x07pytorch\x1a\x052.1.0",
    "ggml-base.bin": b"lmgg" + bytes(100),
    "openvino_model.bin": b"\x80\x02" + bytes(100),
    "int4.bin": b"\x88" * 20_000 + bytes(100),
    "frame.bin": b"\x95" * 200,
    "tokens.bin": struct.pack("<q", 0x3067) + bytes(1000) + b"\n" + bytes(100),
    "more-tokens.bin": struct.pack("<qq", 20_000, 0x227B) + bytes(100),
    "empty.bin": b"",
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alikes(name):
    assert inspect(name, LOOK_ALIKES[name]).format == "unknown"


def test_raw_weights_starting_with_any_byte():
    generator = np.random.default_rng(0)
    for first in range(256):
        for body in (
            generator.bytes(4000),
            generator.normal(0, 0.05, 1000).astype("f4").tobytes()[1:],
            generator.normal(0, 40, 4000).astype("i1").tobytes(),
        ):
            assert rules("openvino_model.bin", bytes([first]) + body) == []


@pytest.mark.parametrize("name", ["a.bin", "a.data"])
@pytest.mark.parametrize("cap", ["MAX_OPCODES", "MAX_KEPT_TOTAL"])
def test_a_cap_is_no_pass_under_any_name(monkeypatch, name, cap):
    monkeypatch.setattr(walker, cap, 100)
    assert "too large" in message(name, b"K\x010" * 200 + PRINT)


def test_bulk_hides_no_pickle():
    content = b"\x80\x04\x8e" + struct.pack("<Q", 40 << 20) + bytes(40 << 20) + b"."
    assert "'builtins.print'" in message("a.dat", zlib.compress(content[:-1] + PRINT, 1))
    assert "too large" in message("a.dat", zip_of([("a/data.pkl", content)], zipfile.ZIP_DEFLATED))
    assert rules("a.bin", gzip.compress(b"") * 5000 + gzip.compress(CODE_PICKLE)) == CODE
    assert rules("a.pkl", b"\x80\x04\x8e" + b"\xff" * 8) == CODE


def test_memo_numbers_are_not_hashed_as_numbers():
    """Multiples of 2**61 - 1 share one hash, which made a memo of them quadratic."""
    slots = [b"%d\n" % (number * (2**61 - 1)) for number in range(1, 1000)]
    machine = walker.Machine(Trace())
    data = b"N" + b"".join(b"p" + slot for slot in slots) + b"0g" + slots[5] + b"."
    for opcode, argument in read_opcodes(Stream(InMemory(data))):
        machine.step(opcode, argument)
    assert len({hash(key) for key in machine._memo}) == len(slots)


COSTLY = {
    "opcodes": bz2.compress(b"\x80\x04N" + b"\x94" * 200_000 + b"."),
    "unpacking": gzip.compress(b"\x80\x04B" + struct.pack("<I", 30 << 20) + bytes(30 << 20), 1),
    "zip entries": zip_of([(f"{number:0200}/", b"") for number in range(5000)]),
    "array header": b"\x93NUMPY\x01\x00\xff\xff" + b"[" + b"1," * 32767,
}


@pytest.mark.parametrize("kind", COSTLY)
def test_work_is_charged_to_the_budget(kind):
    with Budget(100_000).in_force(), pytest.raises(OverBudget):
        rules("data.bin", COSTLY[kind])


def test_deep_nesting_needs_no_recursion():
    assert rules("a.pkl", b"\x80\x02)" + b"\x85" * 50_000 + b".") == TENSORS


def test_jumps_cost_a_bounded_number_of_requests():
    data = b"\x80\x04" + (b"B" + struct.pack("<I", 300_000) + bytes(300_000) + b"0") * 100
    assert requests("a.pkl", data) <= 48


SEEDS = {
    "zip": torch_zip(),
    "legacy": torch_legacy(),
    "npz": written(np.savez_compressed, OBJECTS),
    "xz": lzma.compress(state_dict()),
    "bz2": bz2.compress(state_dict()),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_any_damage_gives_a_verdict(seed):
    generator = random.Random(seed)
    for _ in range(400):
        data = SEEDS[seed]
        for _ in range(generator.randint(1, 3)):
            value = generator.choice([generator.randbytes(1), b"\xff" * 4, b"\0"])
            data = patched(data, generator.randrange(len(data)), value)
        found = rules("model.pt", data)
        assert found == TENSORS or found[0] == "pickle.code"


@pytest.mark.parametrize(
    "data",
    [
        torch_zip(tensors=2000),
        torch_legacy(state_dict(500)),
        bz2.compress(pickle.dumps(random.Random(0).randbytes(100_000))),
        written(np.savez, *[np.zeros(10_000)] * 3),
    ],
    ids=["zip", "legacy", "bz2", "npz"],
)
def test_a_failed_read_is_never_a_verdict(data):
    class Failing(MemorySource):
        def read(self, offset, length):
            result = super().read(offset, length)
            if self.requests > allowed:
                raise CouldNotCheck("connection lost")
            return result

    needed = requests("model.bin", data)
    assert needed > 0
    for allowed in range(needed):  # noqa: B007
        with pytest.raises(CouldNotCheck):
            inspect_source("model.bin", Failing(data))
