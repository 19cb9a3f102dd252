"""Round trips, and what saving promises about the model and the disk."""

import json
import os
import tarfile
import threading
import tracemalloc
from collections import Counter, defaultdict
from dataclasses import dataclass
from http import HTTPMethod, HTTPStatus
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from modelvet_hub.bundle import packages, register_serializer
from modelvet_hub.model.errors import UsageError
from modelvet_hub.report.public import ModelRejectedError
from testkit.publisher import files_in


@dataclass(frozen=True, slots=True)
class Frozen:
    vocab: dict


class DropsItsLock:
    def __init__(self):
        self.lock = threading.Lock()

    def __getstate__(self):
        return {}

    @property
    def computed(self):
        return [1]


@pytest.mark.parametrize("name", ["bundle", "new/bundle.tar.gz", "bundle.tgz", "bundle.tar"])
def test_every_built_in_serializer(publisher, tmp_path, name):
    matrix = np.arange(6, dtype="float32").reshape(2, 3)
    weights = {"z": matrix.T, "a": matrix[:, ::2], "scalar": np.array(3), "none": np.zeros(0)}
    model = SimpleNamespace(W=weights, w={"é": [1, None]}, raw=b"\0", tags={1}, fit=matrix, rest=7)
    before = dict(vars(model))
    parts = {"W": "safetensors", "w": "json", "raw": "bytes", "tags": "pickle", "fit": "joblib"}

    path = publisher.save(model, str(tmp_path / name), parts=parts)
    loaded = publisher.load(str(path))

    assert path.is_dir() == (name == "bundle")
    assert vars(model).keys() == before.keys()
    assert all(getattr(model, attribute) is value for attribute, value in before.items())
    np.testing.assert_equal(vars(loaded), before)
    assert [(k, v.dtype, v.shape) for k, v in loaded.W.items()] == [
        (k, v.dtype, v.shape) for k, v in weights.items()
    ]


def test_the_stored_format(publisher, tmp_path):
    model = SimpleNamespace(vocab={"only-in-the-part": 1}, weights={"w": np.ones(2)})
    parts = {"vocab": "json", "weights": "safetensors"}
    folder = publisher.save(model, tmp_path / "bundle", parts=parts)
    files = files_in(folder)
    assert list(files) == [
        "model.pkl",
        "modelvet.bundle.json",
        "modelvet.manifest.json",
        "modelvet.manifest.json.asc",
        "parts/1-vocab/part.json",
        "parts/2-weights/part.safetensors",
        "samples.pkl",
    ]
    assert [name for name, data in files.items() if b"only-in-the-part" in data] == [
        "parts/1-vocab/part.json"
    ]
    description = json.loads(files["modelvet.bundle.json"])
    assert description["version"] == 1
    assert description["packages"]["numpy"] == np.__version__
    assert len({(folder / name).stat().st_mode for name in files}) == 1


def test_shared_references_to_a_part_stay_shared(publisher, tmp_path):
    vocab = {"a": 1}
    model = SimpleNamespace(vocab=vocab, inner=Frozen(vocab))
    loaded = publisher.load(publisher.save(model, tmp_path / "bundle", parts={"vocab": "json"}))
    assert loaded.inner.vocab is loaded.vocab == vocab


def test_a_frozen_model_with_slots(publisher, tmp_path):
    path = publisher.save(Frozen({"a": 1}), tmp_path / "bundle", parts={"vocab": "json"})
    assert publisher.load(path) == Frozen({"a": 1})


@pytest.mark.parametrize("model", [SimpleNamespace(lock=threading.Lock()), DropsItsLock()])
def test_a_registered_serializer_stores_what_pickle_cannot(publisher, tmp_path, model):
    register_serializer(
        "lock", save=lambda _, path: path.touch(), load=lambda path: path.name, suffix=".lock"
    )
    path = publisher.save(model, tmp_path / "bundle", parts={"lock": "lock"})
    assert publisher.load(path).lock == "part.lock"


@pytest.mark.parametrize(
    ("name", "suffix"), [("json", ".json"), ("mine", "pt"), ("mine", "./../x")]
)
def test_bad_registrations(name, suffix):
    with pytest.raises(UsageError):
        register_serializer(name, save=print, load=print, suffix=suffix)


@pytest.mark.parametrize(
    ("value", "options", "words"),
    [
        (1, {"parts": {"absent": "json"}}, "no attribute 'absent'"),
        (1, {"parts": {"part": "jsn"}}, "no serializer 'jsn'"),
        ({"labels": [{0: "a"}]}, {"parts": {"part": "json"}}, "key that is not a string"),
        ([(1, 2)], {"parts": {"part": "json"}}, "tuple"),
        (defaultdict(int, a=1), {"parts": {"part": "json"}}, "'defaultdict' into a plain dict"),
        ({"a": [Counter("a")]}, {"parts": {"part": "json"}}, "'Counter' into a plain dict"),
        (type("Row", (list,), {})(), {"parts": {"part": "json"}}, "'Row' into a plain list"),
        ([True, HTTPStatus.OK], {"parts": {"part": "json"}}, "'HTTPStatus' into a plain int"),
        ({HTTPMethod.GET: 1}, {"parts": {"part": "json"}}, "'HTTPMethod' into a plain str"),
        ([np.float64(1)], {"parts": {"part": "json"}}, "'float64' into a plain float"),
        ({1}, {"parts": {"part": "json"}}, "Cannot save 'part' as json"),
        ("text", {"parts": {"part": "bytes"}}, "Cannot save 'part' as bytes"),
        ({"w": [1]}, {"parts": {"part": "safetensors"}}, "NumPy arrays"),
        (1, {"parts": {"part": "idle"}}, "wrote no file"),
        (1, {"samples": [1]}, "no predict"),
        (1, {"samples": "text"}, "must be a list"),
        (1, {"tolerance": -1}, "tolerance"),
        (1, {"tolerance": float("nan")}, "tolerance"),
    ],
)
def test_wrong_arguments_leave_nothing(publisher, tmp_path, value, options, words):
    register_serializer("idle", save=lambda value, path: None, load=print)
    with pytest.raises(UsageError, match=words):
        publisher.save(SimpleNamespace(part=value), tmp_path / "bundle", **options)
    assert not (tmp_path / "bundle").exists()


def test_a_computed_attribute_cannot_be_a_part(publisher, tmp_path):
    with pytest.raises(UsageError, match="computed"):
        publisher.save(DropsItsLock(), tmp_path / "bundle", parts={"computed": "json"})


@pytest.mark.parametrize("version", [None, "0.7.9"])
def test_a_serializer_whose_package_is_absent_or_old(publisher, tmp_path, monkeypatch, version):
    monkeypatch.setattr(packages, "_version", {"numpy": "1.100rc1", "safetensors": version}.get)
    with pytest.raises(UsageError, match=r'`pip install "safetensors>=0\.8"`'):
        publisher.save(SimpleNamespace(w={}), tmp_path / "bundle", parts={"w": "safetensors"})


def test_a_malformed_part_is_not_signed(publisher, tmp_path):
    register_serializer(
        "gguf", save=lambda data, path: path.write_bytes(data), load=print, suffix=".gguf"
    )
    with pytest.raises(ModelRejectedError):
        publisher.save(SimpleNamespace(part=b"GGUF"), tmp_path / "bundle", parts={"part": "gguf"})
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("name", ["bundle", "bundle.tar.gz"])
def test_an_earlier_bundle_is_replaced_whole_or_not_at_all(publisher, tmp_path, name, monkeypatch):
    path = publisher.save(SimpleNamespace(old=1), tmp_path / name, parts={"old": "json"})
    with pytest.raises(TypeError, match="pickle"):
        publisher.save(SimpleNamespace(new=2, lock=threading.Lock()), path, parts={"new": "json"})

    def interrupted(source, target):
        if source.name == name and source != path:
            raise KeyboardInterrupt
        return rename(source, target)

    rename = Path.rename
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupted)
        patch.setattr(Path, "replace", interrupted)
        publisher.save(SimpleNamespace(new=2), path)
    assert publisher.load(path) == SimpleNamespace(old=1)
    publisher.save(SimpleNamespace(new=2), path, parts={"new": "json"})
    assert publisher.load(path) == SimpleNamespace(new=2)


def test_other_files_are_never_deleted(publisher, tmp_path):
    folder = publisher.save(SimpleNamespace(), tmp_path / "bundle")
    (folder / "notes.txt").write_text("mine")
    before = files_in(folder)
    for target in (folder, folder / "notes.txt"):
        with pytest.raises(FileExistsError):
            publisher.save(SimpleNamespace(), target)
    assert files_in(folder) == before


def test_only_a_bundle_is_replaced_under_a_tarballs_name(publisher, tmp_path):
    target = tmp_path / "backup.tar"
    target.touch()
    for number in (1, 2):
        publisher.save(SimpleNamespace(number=number), target)
        assert publisher.load(target).number == number
    with tarfile.open(target, "a") as archive:
        archive.add(publisher.keys / "publisher.asc", "notes.txt")
    for mine in (target.read_bytes(), b"not even an archive", bytes(10240)):
        target.write_bytes(mine)
        with pytest.raises(FileExistsError):
            publisher.save(SimpleNamespace(), target)
        assert target.read_bytes() == mine


@pytest.mark.parametrize("name", ["bundle", "bundle.tgz"])
def test_a_bundle_is_on_the_disk_before_it_has_its_name(publisher, tmp_path, monkeypatch, name):
    target, flushed = tmp_path / name, set()
    monkeypatch.setattr(os, "fsync", lambda fd: target.exists() or flushed.add(os.fstat(fd).st_ino))
    publisher.save(SimpleNamespace(p=b"x"), target, parts={"p": "bytes"})
    assert {it.stat().st_ino for it in (target, *target.rglob("*")) if it.is_file()} <= flushed


@pytest.mark.parametrize(
    ("serializer", "name"),
    [("safetensors", "bundle"), ("pickle", "bundle.tar"), ("joblib", "bundle"), ("bytes", "b.tgz")],
)
def test_a_large_part_is_not_held_twice(publisher, tmp_path, serializer, name):
    size = 32 << 20
    part = bytes(size) if serializer == "bytes" else {"w": np.zeros(size, "uint8")}
    tracemalloc.start()
    try:
        path = publisher.save(SimpleNamespace(p=part), tmp_path / name, parts={"p": serializer})
        saving = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        loaded = publisher.load(path)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(loaded.p if serializer == "bytes" else loaded.p["w"]) == size
    assert saving < 0.6 * size
    assert size <= loading < 1.4 * size


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's peak memory")
def test_nor_is_it_mapped_beside_its_copy(publisher, here, tmp_path):
    """tracemalloc sees neither mapped files nor what native code allocates."""
    size = 128 << 20
    model = SimpleNamespace(p={"w": np.zeros(size, "uint8")})
    path = publisher.save(model, tmp_path / "bundle", parts={"p": "safetensors"})
    code = """if True:
        import sys, numpy, modelvet_hub.bundle
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        before = peak()
        modelvet_hub.bundle.load_model(sys.argv[1], trusted_keys=sys.argv[2])
        print(peak() - before)
    """
    assert 0.9 * size < int(here.python("-c", code, path, publisher.keys).stdout) < 1.4 * size
