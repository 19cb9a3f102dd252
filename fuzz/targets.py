"""The table of fuzz targets: for each parser, its first inputs and what must hold on any input."""

import io
import json
import pickle
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from modelvet_hub.formats.budget import Budget, OverBudget
from modelvet_hub.formats.inspection import Inspection, RepoView
from modelvet_hub.formats.routing import check_repo
from modelvet_hub.formats.sources import InMemory
from modelvet_hub.rules import CATALOGUE
from testkit.archives import COMPRESSORS, tar_of
from testkit.checkpoints import state_dict, torch_legacy, torch_zip, zip_of
from testkit.exports import fuzz_seeds
from testkit.inspecting import inspect_source
from testkit.invariants import check_invariants
from testkit.models import CODE_PICKLE
from testkit.mutations import mutated_gguf, mutated_safetensors

STEPS = 50_000  # a small budget, so that a bomb does not slow the run


class Target(NamedTuple):
    seeds: Callable[[], Iterable[bytes]]
    check: Callable[[bytes], object]


def check_core(kind: str, data: bytes) -> None:
    """An input must get the C library's verdict under STRICT, however it is cut into pieces."""
    cuts = (1 + len(data) % 61, 1, 7)
    check_invariants(kind, data, cuts)
    if kind == "safetensors":
        # Most insertions break the length field, so also try the input with that mended.
        mended = struct.pack("<Q", max(0, data.rfind(b"}") - 7)) + data[8:]
        if mended != data:
            check_invariants(kind, mended, cuts)


def check_file(name: str, data: bytes) -> Inspection | None:
    """An input must get a verdict that can be stored and printed, or use up the budget."""
    try:
        with Budget(STEPS).in_force():
            seen = inspect_source(name, InMemory(data))
            across = check_repo(RepoView({name: seen}, frozenset({name}), True, {name: len(data)}))
    except OverBudget:
        return None
    assert not seen.unread
    json.dumps([seen.facts, seen.summary])
    for finding in (*seen.findings, *(finding for _, finding in across)):
        assert finding.rule in CATALOGUE
        assert finding.message.isprintable()
    return seen


def check_zip(data: bytes) -> None:
    """A zip from which zipfile gets the pickle must have a finding."""
    seen, starts = check_file("a.zip", data), []
    if seen and not seen.findings:
        with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist():
                starts.append(archive.open(member).read(len(CODE_PICKLE)))
    assert CODE_PICKLE not in starts


def check_tar(data: bytes) -> None:
    """The same for tarfile. The checksums are mended first, or no changed header would count."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    data = b"".join(_with_checksum(block) if b"ustar" in block else block for block in blocks)
    seen, starts = check_file("a.tar", data), []
    if seen and not seen.findings:
        with suppress(Exception), tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                starts.append(archive.extractfile(member).read(len(CODE_PICKLE)))
    assert CODE_PICKLE not in starts


def _with_checksum(header: bytes) -> bytes:
    checksum = sum(header[:148]) + 8 * ord(" ") + sum(header[156:])
    return header[:148] + b"%06o\0 " % checksum + header[156:]


def pickles() -> list[bytes]:
    values = {"a": [1, 2.5, None, b"x", {3}, 1j, bytearray(2), 1 << 70]}
    written = [pickle.dumps(values, protocol) for protocol in range(6)]
    headers = [
        b"{'descr': %s, 'shape': (1L,)}" % kind for kind in (b"'|O'", b"[('a', '<f4', (2,))]")
    ]
    arrays = [b"\x93NUMPY\1\0" + struct.pack("<H", len(h)) + h + CODE_PICKLE for h in headers]
    return [*written, *arrays, state_dict(), torch_legacy(), CODE_PICKLE]


def zips() -> list[bytes]:
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    plain = [zip_of([("a/", b""), ("a/b", CODE_PICKLE)], method) for method in methods]
    return [*plain, zip_of([("inner", plain[1])]), torch_zip(b"\x80\x02}.")]


def tars() -> list[bytes]:
    members = [("a" * 101, b"words"), ("b", CODE_PICKLE)]
    return [tar_of(members, form)[:3584] for form in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT)]


def compressed() -> list[bytes]:
    return [pack(CODE_PICKLE[:9]) + pack(CODE_PICKLE[9:]) for pack in COMPRESSORS.values()]


def export(name: str) -> Target:
    return Target(lambda: fuzz_seeds()[name], partial(check_file, name))


TEMPLATE = b"""{% macro f(a) %}{{ a['x_' ~ 'y'] | map(attribute='b') | join }}{% endmacro %}
{% set ns = namespace(n=0) %}{% for m in messages if m.role %}{{ f(m)[1:] ~ '{}'.format(a_token) }}
{% endfor %}"""
CONFIG = b"""{"auto_map": {"a": "b.C"}, "text_config": {"vocab_size": 3, "n_layer": 2},
"configuration_files": ["c.json"], "chat_template": [{"name": "a", "template": "{{ a }}"}]}"""
INDEX = b'{"metadata": {}, "weight_map": {"a": "b.safetensors", "c": "d/../e.bin"}}'
YAML = b"""%TAG !p! tag:yaml.org,2002:python/
---
a: &a {_target_: torch.nn.ReLU, path: "b\\x41", target: c.D, n: !p!tuple [1]}
b: [*a, !new:a.B {}, "${eval:'1 + ${c}'}"]
? c
: |
  text
"""

TARGETS = {
    "gguf": Target(lambda: map(mutated_gguf, range(400)), partial(check_core, "gguf")),
    "safetensors": Target(
        lambda: map(mutated_safetensors, range(400)), partial(check_core, "safetensors")
    ),
    "pickle": Target(pickles, partial(check_file, "a.bin")),
    "zip": Target(zips, check_zip),
    "tar": Target(tars, check_tar),
    "compressed": Target(compressed, partial(check_file, "a")),
    "template": Target(lambda: [TEMPLATE], partial(check_file, "a.jinja")),
    "config": Target(lambda: [CONFIG], partial(check_file, "config.json")),
    "index": Target(lambda: [INDEX], partial(check_file, "model.bin.index.json")),
    "yaml": Target(lambda: [YAML], partial(check_file, "a.yaml")),
    "onnx": export("model.onnx"),
    "hdf5": export("model.h5"),
    "keras-config": export("task.json"),
    "keras-metadata": export("keras_metadata.pb"),
    "tensorflow": export("saved_model.pb"),
    "tensorflow-text": export("saved_model.pbtxt"),
    "tflite": export("model.tflite"),
}
