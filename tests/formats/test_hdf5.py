"""HDF5 files as h5py writes them, in each layout of groups and attributes that it has."""

import io
import pickle
import random
from contextlib import suppress

import h5py
import numpy as np
import pytest

from testkit.exports import hdf5, keras_config, keras_h5
from testkit.inspecting import inspect, inspect_source, message, rules
from testkit.memory import MemorySource

BYTECODE = {"class_name": "__lambda__", "config": {}}
CALL = b"cos\ngetcwd\n(tR."
LAYOUTS = {
    "oldest": {},
    "newest": {"libver": "latest"},
    "ordered": {"track_order": True},
    "after other data": {"userblock_size": 512},
    "after much other data": {"userblock_size": 1 << 15},
    "with an extension": {"fs_strategy": "page", "fs_persist": True},
}


def link(file):
    file["group/bad"] = h5py.ExternalLink("other.h5", "/")


def storage(file):
    file.create_dataset("group/bad", (4,), "u1", external=[("other.h5", 0, 4)])


def virtual(file):
    layout = h5py.VirtualLayout((4,), "u1")
    layout[:] = h5py.VirtualSource("other.h5", "data", (4,))
    file.create_virtual_dataset("group/bad", layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("others", [0, 40])
@pytest.mark.parametrize("spell", [str, np.bytes_, lambda text: np.bytes_(text + " " * 6000)])
def test_a_config_is_found_in_every_layout(layout, others, spell):
    def written(*layers):
        def fill(file):
            file.attrs.update({f"attribute {number}": number for number in range(others)})
            file.attrs["model_config"] = spell(keras_config(*layers))

        return hdf5(fill, **LAYOUTS[layout])

    sound = inspect("model.h5", written())
    assert (sound.format, sound.findings) == ("keras", ())
    assert sound.summary == {"architecture": "Sequential", "layers": 2, "parameters": 8}
    assert rules("model.h5", written(BYTECODE)) == ["keras.code"]


@pytest.mark.parametrize("layout", ["oldest", "newest", "ordered"])
@pytest.mark.parametrize("add", [link, storage, virtual])
def test_other_files_are_found_among_many_members(layout, add):
    def fill(file):
        group = file.create_group("group", track_order=layout == "ordered")
        for number in range(30):
            group[f"member {number}"] = number
        add(file)

    (finding,) = inspect("data.nc", hdf5(fill, **LAYOUTS[layout])).findings
    assert finding.rule == "hdf5.external-file"
    assert finding.message.startswith("'/group/bad' is a")
    assert ("'other.h5'" in finding.message) == (add is not virtual)


@pytest.mark.parametrize("layout", ["oldest", "newest"])
def test_deep_trees_and_large_heaps_are_walked_whole(layout):
    def fill(file):
        for number in range(3000):
            file[f"{number:0200}"] = h5py.SoftLink("/layers") if number % 10 else number

    seen = inspect("data.h5", hdf5(fill, **LAYOUTS[layout]))
    assert (seen.findings, seen.summary) == ((), {"parameters": 308})


@pytest.mark.parametrize("layout", ["oldest", "newest"])
def test_ordinary_data_passes(layout):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", **LAYOUTS[layout]) as file:
        file["loop"], file["type"] = file["/"], np.dtype("S5")
        file.create_dataset("typed", (2,), file["type"])[0] = b"text"
        file.create_dataset("packed", data=np.ones((50, 50)), compression="gzip")
        file.create_dataset("unwritten", (9,), "u1")
        file["texts"], file["empty"] = ["a", ""], h5py.Empty("f")
        file["image"] = np.frombuffer(b"\x80\x03" + bytes(99), "u1")
        file.attrs.create("typed", b"abc.", dtype=file["type"])
        file.attrs.update(note="copyright\nA. Person\nAll rights reserved.", blank="")
        file.attrs.update(name=np.bytes_(b"N."), none=h5py.Empty(h5py.string_dtype()))
        file.attrs.update(model_config="layers: 3", PSEUDOATOM=np.bytes_(b"vlstring"))
    seen = inspect("data.h5", buffer.getvalue())
    assert (seen.format, seen.findings, seen.summary) == ("hdf5", (), {"datasets": 6})


@pytest.mark.parametrize(
    "fill",
    [
        lambda file: file["layers"].attrs.create("x", np.bytes_(CALL)),
        lambda file: file["layers"].attrs.create("x", CALL, dtype="S500"),
        lambda file: file["layers"].attrs.create("x", CALL),
        lambda file: file["layers"].attrs.create("x", np.void(pickle.dumps(print))),
        lambda file: file["layers"].attrs.create("PSEUDOATOM", np.bytes_(b"object")),
        lambda file: file.create_dataset("layers/x", data=np.void(pickle.dumps(print))),
        lambda file: file.create_dataset("layers/x", data=np.frombuffer(b"\x80\2" + CALL, "u1")),
    ],
)
def test_pickles_are_refused(fill):
    (finding,) = inspect("model.weights.h5", hdf5(fill)).findings
    assert finding.rule == "pickle.code"
    assert "'/layers" in finding.message


@pytest.mark.parametrize("data", [b"", b"text", hdf5()[:12], hdf5()[:200], hdf5()[:-1]], ids=len)
def test_what_cannot_be_read_is_no_pass(data):
    assert "cannot be read as an HDF5 file" in message("data.h5", data)


def test_the_first_piece_of_a_data_file_is_unknown_but_that_of_a_model_is_not():
    assert inspect("data.h5.001", hdf5()[:-9]) == inspect("data.001", b"")
    assert rules("model.h5.001", keras_h5(libver="latest")[:-9]) == ["hdf5.unreadable"]


def test_a_large_model_has_its_config_judged_by_ranges_and_the_rest_later():
    def fill(file):
        file.attrs["model_config"] = keras_config(BYTECODE)
        for number in range(30):
            file[f"layer {number}/kernel"] = np.zeros(40_000)
        link(file)

    remote = inspect_source("model.h5", source := MemorySource(hdf5(fill)))
    assert remote.unread
    assert source.requests <= 13
    assert [finding.rule for finding in remote.findings] == ["keras.code"]
    assert rules("model.h5", source.data) == ["keras.code", "hdf5.external-file"]


@pytest.mark.parametrize("layout", ["oldest", "newest"])
def test_a_config_that_survives_damage_is_still_found(layout):
    model, generator = keras_h5(BYTECODE, **LAYOUTS[layout]), random.Random(0)
    for _ in range(300):
        data = bytearray(model)
        data[generator.randrange(8, 200)] = generator.choice([0, 1, 8, 16, 255])
        if not rules("model.h5", bytes(data)):
            with suppress(OSError, KeyError, RuntimeError), h5py.File(io.BytesIO(data)) as file:
                assert "model_config" not in file.attrs
