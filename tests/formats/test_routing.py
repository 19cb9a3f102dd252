import struct
import subprocess
import sys

import pytest

from modelvet_hub.formats import configs, indexes, pickles, templates
from testkit import exports, models
from testkit.checkpoints import torch_zip, zip_of
from testkit.inspecting import inspect, requests, rules

WEIGHTS = {"gguf": models.gguf(), "safetensors": models.safetensors()}


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize("name", ["model.{}", "MODEL.{}", "model.bin", "model.ckpt", "blob"])
def test_weights_under_any_name(kind, name):
    name = name.format(kind.upper() if name[0] == "M" else kind)
    good, cut = inspect(name, WEIGHTS[kind]), inspect(name, WEIGHTS[kind][:-40])
    assert (good.format, good.findings) == (kind, ())
    assert [finding.rule.partition(".")[0] for finding in cut.findings] == [kind]


@pytest.mark.parametrize(("kind", "other"), [("gguf", "safetensors"), ("safetensors", "gguf")])
def test_a_name_holds_the_file_to_its_format(kind, other):
    for data in (b"", b"<html>", WEIGHTS[other], models.CODE_PICKLE, torch_zip()):
        result = inspect(f"model.{kind}", data)
        assert result.format == kind
        assert result.findings[0].rule.startswith(f"{kind}.")


def test_a_disguised_pickle_is_also_called_one():
    assert rules("model.safetensors", models.CODE_PICKLE)[1:] == ["pickle.code"]
    assert rules("config.json", models.CODE_PICKLE) == ["config.unreadable", "pickle.code"]
    assert rules("model.h5", models.CODE_PICKLE) == ["pickle.code", "hdf5.unreadable"]


def safetensors_with(header_length, data):
    header = models.safetensors_header({"w": len(data)})[8:]
    return struct.pack("<Q", header_length) + header.ljust(header_length) + data


@pytest.mark.parametrize(("name", "kind"), [("a.safetensors", "safetensors"), ("a.bin", "pickle")])
def test_valid_safetensors_that_is_also_a_pickle(name, kind):
    # The length's first byte is the opcode that reads a line; the line ends in the tensor data.
    data = safetensors_with(0x4000 + ord("V"), b"\n" + models.CODE_PICKLE)
    assert (inspect(name, data).format, rules(name, data)) == (kind, ["pickle.code"])


def test_valid_safetensors_that_ends_in_a_checkpoint():
    data = safetensors_with(128, torch_zip(models.CODE_PICKLE))
    assert rules("model.pt", data) == ["pickle.code"]


def test_no_header_length_makes_safetensors_a_pickle():
    for length in range(64, 64 + 256):
        data = safetensors_with(length, bytes(600_000))
        assert rules("model.safetensors", data) == []


@pytest.mark.parametrize("suffix", ["gguf.part{}of2", "GGUF.part{}", "gguf.00{}"])
def test_raw_slices(suffix):
    whole = models.gguf(tensors={"w": (32, 64)})
    for cut in (40, len(whole) // 2):
        for number, piece in enumerate((whole[:cut], whole[cut:]), 1):
            result = inspect(f"model.{suffix.format(number)}", piece)
            assert (result.format, result.findings) == ("unknown", ())


def test_a_slice_name_does_not_excuse_a_bad_header():
    bad = models.gguf({"general.architecture": "llama", "tokenizer.chat_template": "{{ x._y }}"})
    assert rules("model.gguf.part1of2", bad) == ["template.code"]
    assert rules("model.gguf.part1of2", bad[:-100]) == ["template.code"]
    assert rules("model.gguf.part1of2", b"GGUF\x63\0\0\0" + bytes(100))[0].startswith("gguf.")


@pytest.mark.parametrize("name", ["model.keras", "model.zip", "model"])
def test_a_zip_with_a_config_and_weights_is_a_keras_model(name):
    config = exports.keras_config(exports.keras_object("Dense")).encode()
    seen = inspect(name, zip_of([("config.json", config), ("model.weights.h5", exports.hdf5())]))
    assert (seen.format, seen.findings, list(seen.facts)) == ("keras", (), ["description"])


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("tokenizer.json", b'{"version": "1.0", "model": "{{ x.__class__ }}"'),
        ("vocab.json", b'{"auto_map": 1'),
        ("tsconfig.json", b"// a comment"),
        ("README.md", b"GGUF quantisations of a model with keras_version"),
        ("NOTES", b"Version one\n"),
        ("other.dat", struct.pack("<Q", 8) + b'{"a": 1}'),
        ("openvino_model.bin", b"\0\0\x80\x3f"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unknown_files_are_not_read(name, start):
    data = start + b" " * 300_000
    result = inspect(name, data)
    assert (result.format, result.findings, requests(name, data)) == ("unknown", (), 0)


def test_parsers_are_imported_only_when_needed():
    script = (
        "import sys; before = set(sys.modules)\n"
        "import modelvet_hub.formats.templates.check\n"
        "from testkit.inspecting import inspect\n"
        "inspect('README.md', b'# A'); inspect('config.json', b'{}')\n"
        "print(*set(sys.modules) - before)"
    )
    root = models.__file__.rpartition("testkit")[0]
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()
    assert "modelvet_hub.formats.configs.check" in loaded
    assert not {"jinja2", "zipfile", "pickletools", "modelvet_hub.formats.gguf.check"} & set(loaded)


def test_only_paths_cannot_be_waived_and_only_two_rules_warn():
    rules = (*configs.RULES, *indexes.RULES, *pickles.RULES, *templates.RULES)
    assert [rule.id for rule in rules if not rule.waivable] == ["index.unsafe-path"]
    warnings = {rule.id for rule in rules if rule.severity == "warn"}
    assert warnings == {"repo.remote-code", "index.missing-shard"}
