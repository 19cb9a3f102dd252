"""Archives and compressed files: every member is judged as it would be alone."""

import gzip
import io
import random
import stat
import struct
import tarfile
import zipfile
from functools import partial

import pytest

from modelvet_hub.formats import budget, routing
from modelvet_hub.formats.containers import decompression, zip_reader
from modelvet_hub.formats.containers.decompression import Decompressed
from modelvet_hub.formats.containers.members import MAX_DEPTH, MAX_FINDINGS_PER_RULE
from modelvet_hub.formats.sources import MAX_REQUESTS, InMemory
from testkit import models
from testkit.archives import COMPRESSORS, tar_of, zstd
from testkit.checkpoints import torch_zip, zip_of
from testkit.inspecting import inspect, inspect_source, message, rules
from testkit.memory import MemorySource
from testkit.models import CODE_PICKLE

CODE, UNREADABLE = ["pickle.code"], ["archive.unreadable"]
NOISE = random.Random(0).randbytes(3 << 20)
CONFIG = b"encoder:\n  _target_: nemo.collections.asr.modules.ConformerEncoder\n"


def packed_tar(method, members):
    return COMPRESSORS[method](tar_of(members))


ARCHIVES = {
    "a.zip": zip_of,
    "deflated.zip": partial(zip_of, compression=zipfile.ZIP_DEFLATED),
    "a.tar": tar_of,
    "gnu.tar": partial(tar_of, tar_format=tarfile.GNU_FORMAT),
    "a.tgz": partial(packed_tar, "gz"),
    "no-suffix": partial(packed_tar, "gz"),
    **{f"a.tar.{method}": partial(packed_tar, method) for method in COMPRESSORS},
}
REFUSED_ALONE = {
    "notes.txt": CODE_PICKLE,
    "w.ckpt": torch_zip(),
    "w.safetensors": models.safetensors()[:-1],
    "w.gguf": models.gguf()[:-40],
    "config.json": b'{"trust_remote_code": true}',
    "t.jinja": b"{{ a.__class__ }}",
    "c.yaml": b"_target_: os.getcwd",
}
SOUND = [("w.safetensors", models.safetensors()), ("config.json", b"{}"), ("c.yaml", CONFIG)]


def patched(data, offset, value):
    return data[:offset] + value + data[offset + len(value) :]


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_member_gets_the_verdict_that_it_would_get_alone(name):
    folder = "long/" * 30
    for member, data in REFUSED_ALONE.items():
        (alone,) = inspect(member, data).findings
        (inside,) = inspect(name, ARCHIVES[name]([*SOUND, (folder + member, data)])).findings
        assert (inside.rule, inside.offset) == (alone.rule, None)
        assert inside.message.startswith("In member 'long/long/")
        assert inside.message.endswith(alone.message)
    sound = inspect(name, ARCHIVES[name](SOUND))
    assert (sound.format, sound.findings) == ("zip" if "zip" in name else "tar", ())
    assert inspect(name, ARCHIVES[name]([("a.png", b"\x89PNG")])).format == "unknown"


@pytest.mark.parametrize("method", COMPRESSORS)
def test_a_compressed_file_is_judged_under_its_name_without_the_suffix(method):
    compress = COMPRESSORS[method]
    for name, data in REFUSED_ALONE.items():
        assert rules(f"{name}.{method}", compress(data)) == rules(name, data)
    weights = inspect(f"w.safetensors.{method}", compress(models.safetensors()))
    assert (weights.findings, weights.tensor_names) == ((), ())
    assert weights.format != "safetensors"


def test_nested_members_are_named_from_the_outside_in():
    inner = zip_of([("model.pkl", CODE_PICKLE)], zipfile.ZIP_DEFLATED)
    data = packed_tar("xz", [("outer.zip", zip_of([("inner", inner)]))])
    assert message("a.txz", data).startswith(
        "In member 'outer.zip', member 'inner', member 'model.pkl': This pickle can run code"
    )


@pytest.mark.parametrize(
    "wrap", [gzip.compress, lambda data: zip_of([("a", data)]), lambda data: tar_of([("a", data)])]
)
def test_nesting_past_the_limit_is_no_pass(wrap):
    data = b"plain words"
    for _ in range(MAX_DEPTH):
        data = wrap(data)
    assert (rules("a", data), rules("a", wrap(data))) == ([], UNREADABLE)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_no_position_hides_a_member_and_no_number_of_members_is_refused(name):
    rows = [(f"rows/{number}.txt", b"row") for number in range(1500)]
    assert rules(name, ARCHIVES[name](rows)) == []
    assert rules(name, ARCHIVES[name]([*rows, ("rows/last.txt", CODE_PICKLE)])) == CODE


def test_a_directory_too_large_to_hold_is_read_in_pieces(monkeypatch):
    monkeypatch.setattr(zip_reader, "MAX_LISTED_BYTES", 300_000)
    rows = [(f"{number:01000}", b"row") for number in range(600)]
    assert rules("a.zip", zip_of(rows)) == []
    assert rules("a.zip", zip_of([*rows, ("last", CODE_PICKLE)])) == CODE
    assert "too large" in message("model.bin", zip_of(rows))
    assert rules("a.zip", zip_of([("a", CODE_PICKLE)]) + zip_of(rows)) == UNREADABLE


def test_a_zip64_archive_is_read(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 4)
    assert b"PK\x06\x06" in torch_zip()
    assert rules("model.pt", torch_zip()) == ["pickle.tensors-only"]
    assert rules("a.zip", zip_of([("a", b"words"), ("b", CODE_PICKLE)])) == CODE


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_requests_are_few_and_the_rest_is_read_from_the_disk(name):
    images = [(f"{n}.png", b"\x89PNG" + NOISE[n * 70_000 :][:70_000]) for n in range(40)]
    data = ARCHIVES[name]([("first.yaml", b"_target_: os.getcwd"), *images, ("z", CODE_PICKLE)])
    remote = MemorySource(data)
    seen = inspect_source(name, remote)
    assert [finding.rule for finding in seen.findings] == ["yaml.code"]
    assert "member" in seen.unread
    assert remote.requests <= MAX_REQUESTS
    assert remote.bytes_read < 2_300_000
    assert rules(name, data) == ["yaml.code", *CODE]


def test_a_large_compressed_pickle_is_refused_from_its_start():
    bulk = b"B" + struct.pack("<I", len(NOISE)) + NOISE
    seen = inspect_source("a.dat", MemorySource(COMPRESSORS["gz"](CODE_PICKLE[:-1] + bulk + b".")))
    assert ([finding.rule for finding in seen.findings], bool(seen.unread)) == (CODE, True)
    hidden = COMPRESSORS["gz"](bulk + CODE_PICKLE)
    seen = inspect_source("a.dat", MemorySource(hidden))
    assert (seen.findings, bool(seen.unread), rules("a.dat", hidden)) == ((), True, CODE)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_paths_that_leave_the_folder(name):
    for path in ("../a", "/a", "a/../../b", "C:a", "a\\..\\..\\b", "\\\\host\\a", "a/.. /b", "../"):
        assert rules(name, ARCHIVES[name]([(path, b"")])) == ["archive.unsafe-path"], path
    for path in ("./a", "a..b", "..a/b..", "12:30.wav", "é/ü"):
        assert rules(name, ARCHIVES[name]([(path, b"")])) == [], path


@pytest.mark.parametrize("name", ["a.zip", "a.npz", "a.bin"])
def test_a_zip_member_whose_name_starts_with_nul(name):
    data = zip_of([("?a", CODE_PICKLE)]).replace(b"?a", b"\0a")
    assert rules(name, data) == ["archive.unsafe-path", *CODE]


def zip_with(name, data=b"", **fields):
    member, buffer = zipfile.ZipInfo(name), io.BytesIO()
    for field, value in fields.items():
        setattr(member, field, value)
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(member, data)
    return buffer.getvalue()


def test_both_names_of_a_zip_member_count():
    def renamed(stored, other):
        extra = struct.pack("<HHB4x", 0x7075, 5 + len(other), 1) + other.encode()
        return zip_with(stored, b"_target_: os.getcwd", extra=extra)

    assert rules("a.zip", renamed("a.txt", "a.yaml")) == ["yaml.code"]
    assert rules("a.zip", renamed("a.yaml", "a.txt")) == ["yaml.code"]
    assert rules("a.zip", renamed("a.txt", "../a.txt")) == ["archive.unsafe-path"]


def test_links_and_devices():
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE, tarfile.FIFOTYPE):
        data = tar_of([("a", b"", {"type": kind, "linkname": "b" * 200})], tarfile.GNU_FORMAT)
        assert rules("a.tar", data) == ["archive.link"]
    assert rules("a.zip", zip_with("a", b"b", external_attr=stat.S_IFLNK << 16)) == ["archive.link"]
    assert rules("a.tar", tar_of([("a", b"", {"type": tarfile.DIRTYPE})])) == []


def test_a_checkpoints_other_members_are_judged_too():
    data = torch_zip(extra=[("archive/data/..", b""), ("archive/c.yaml", b"_target_: os.getcwd")])
    assert rules("model.pt", data) == [*CODE, "archive.unsafe-path", "yaml.code"]


def test_repeated_findings_are_counted_and_do_not_end_the_search():
    data = tar_of([*((f"../{n}", b"") for n in range(30)), ("last", CODE_PICKLE)])
    findings = inspect("a.tar", data).findings
    assert [finding.rule for finding in findings[MAX_FINDINGS_PER_RULE:-1]] == CODE
    assert "20 more" in findings[-1].message


def with_header_field(data, offset, value, signed=False):
    header = patched(patched(data[:512], offset, value), 148, b" " * 8)
    checksum = sum(struct.unpack("512b" if signed else "512B", header))
    return patched(header, 148, b"%06o\0" % checksum) + data[512:]


def pax(kind, records):
    return with_header_field(tar_of([("x", records)])[:1024], 156, kind)


BAD, WORDS = tar_of([("b", CODE_PICKLE)]), tar_of([("a", b"words")])
TARS_THAT_TARFILE_READS = {
    "no magic": with_header_field(BAD, 257, bytes(8)),
    "a signed checksum": with_header_field(BAD, 0, b"\xff", signed=True),
    "a binary size": with_header_field(BAD, 124, b"\x80" + len(CODE_PICKLE).to_bytes(11)),
    "an unknown type": with_header_field(BAD, 156, b"Z"),
    "a folder with a size": with_header_field(with_header_field(WORDS, 156, b"5"), 0, b"d")[:512]
    + BAD,
    "a size in a pax header": pax(b"x", b"10 size=0\n") + WORDS[:512] + BAD,
    "a comment for all": pax(b"g", b"13 comment=a\n") + BAD,
    "after the end marker": WORDS + b"junk".ljust(512) + BAD,
}


@pytest.mark.parametrize("how", TARS_THAT_TARFILE_READS)
def test_what_tarfile_can_unpack_is_found(how):
    data = TARS_THAT_TARFILE_READS[how]
    with tarfile.open(fileobj=io.BytesIO(data), ignore_zeros=True) as archive:
        assert archive.extractfile(archive.getmembers()[-1]).read() == CODE_PICKLE
    assert rules("a.dat", data) == CODE


ZIP = zip_of([("member", b"words")])
ENTRY = ZIP.rindex(b"PK\x01\x02")
CANNOT_BE_READ = {
    "damaged header": ("a", WORDS[:1024] + b"junk".ljust(512) + BAD),
    "cut short": ("a.tar", WORDS[:514]),
    "is cut short": ("a.tar", pax(b"x", b"10 size=0\n")[:514]),
    "not a number": ("a", with_header_field(WORDS, 124, b"-1\0")),
    "sparse": ("a", with_header_field(WORDS, 156, b"S")),
    "a sparse": ("a", pax(b"x", b"22 GNU.sparse.major=1\n") + WORDS),
    "damaged extended": ("a", pax(b"x", b"99 path=a\n") + WORDS),
    "too long": ("a", with_header_field(pax(b"x", b"a"), 124, b"7" * 11)),
    "differently": ("a", pax(b"x", b"10 path=a\n") + pax(b"x", b"10 path=b\n") + WORDS),
    "read differently": ("a", pax(b"g", b"10 size=0\n") + WORDS),
    "damaged zip": ("a.zip", ZIP[:-30]),
    "a damaged zip": ("a.zip", patched(ZIP, ENTRY, b"??")),
    "leaves out": ("a.zip", zip_of([("b", CODE_PICKLE)]) + ZIP),
    "different places": (
        "a.zip",
        patched(patched(ZIP, ENTRY + 42, b"\1"), len(ZIP) - 6, bytes([ENTRY + 1])),
    ),
    "encrypted": ("a.zip", patched(ZIP, ENTRY + 8, b"\1")),
    "contradicts itself": ("a.zip", patched(ZIP, ENTRY + 24, b"\0")),
    "too much memory": ("a.zst", b"\x28\xb5\x2f\xfd\0\xa0" + b"\x09\0\0a"),
    "much memory": ("a", patched(COMPRESSORS["lzma"](CODE_PICKLE), 1, b"\0\0\0\x40")),
    "not a tar": ("a.nemo", b"words"),
    "is not a tar": ("a.nemo", gzip.compress(b"words")),
}


@pytest.mark.parametrize("reason", CANNOT_BE_READ)
def test_what_cannot_be_read_is_no_pass(reason):
    assert rules(*CANNOT_BE_READ[reason]) == UNREADABLE
    assert reason in message(*CANNOT_BE_READ[reason])


@pytest.mark.parametrize("method", ["", *COMPRESSORS])
@pytest.mark.parametrize("archive", [None, "a.zip", "a.tar"])
def test_portuguese_text_is_no_checkpoint(method, archive):
    def found(data, name="train.pt"):
        if method:
            name, data = f"{name}.{method}", COMPRESSORS[method](data)
        return rules(archive, ARCHIVES[archive]([(name, data)])) if archive else rules(name, data)

    for text in ("Olá, mundo.\n", "casa\ncão\n", "Bom dia.\n" * 40_000):
        assert found(text.encode()) == found(text.encode("latin-1")) == []
    for data in (b"cbuiltins\nprint\n(tR.", b"V" + b"a" * 9000 + b"\n" + CODE_PICKLE, b"\0\1"):
        assert found(data) == CODE
    assert found(torch_zip()) == ["pickle.tensors-only"]
    assert found(b"words", "train.pkl") == CODE
    if not archive:
        assert found(b"Not found", "model.pt") == found(b"<html>Sign in</html>") == CODE


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_a_config_in_an_archive_may_have_comments_and_is_still_judged(name):
    def found(text):
        return rules(name, ARCHIVES[name]([("tool/config.json", text)]))

    text = b'// a "note\n{"url": "http://a/*\\"#", /* b */ %s "c": [1,], # d\r\n}'
    assert found(text % b"") == []
    assert found(text % b'"trust_remote_code": true,') == ["config.loads-code"]
    assert found(text % b"trust_remote_code: true,") == ["config.unreadable"]
    assert rules("config.json", text % b"") == ["config.unreadable"]


def test_text_in_an_archive_may_have_a_checkpoints_suffix():
    assert rules("corpus.zip", zip_of([("train.pt", "Olá, mundo.\n".encode())])) == []
    assert rules("corpus.zip", zip_of([("train.pt", b"cbuiltins\nprint\n(tR.")])) == CODE
    assert rules("corpus.zip", zip_of([("train.pt", b"\0\1")])) == CODE


def test_a_zip_after_other_bytes():
    assert rules("a.zip", b"#!/bin/sh\n" + zip_of([("b", CODE_PICKLE)])) == CODE
    assert rules("a.zip", b"the last slice of a split archive" + ZIP[ENTRY:]) == []


@pytest.mark.parametrize("pack", [bytes, COMPRESSORS["gz"]])
def test_the_first_slice_of_a_split_tar_is_judged_as_far_as_it_goes(pack):
    for start, expected in ((b"\x89PNG", []), (CODE_PICKLE, CODE)):
        data = pack(tar_of([("a", start + NOISE[:5000])]))
        assert rules("data.tar.aa", data[:3000]) == expected


FORGIVEN_BY_GZIP = {
    "a wrong checksum": lambda data: patched(data, len(data) - 8, b"\0\0"),
    "no trailer": lambda data: data[:-8],
    "every optional field": lambda data: (
        patched(data[:10], 3, b"\xfe") + b"\1\0?" + b"name" * 3000 + b"\0comment\0??" + data[10:]
    ),
}


@pytest.mark.parametrize("how", FORGIVEN_BY_GZIP)
def test_what_gzip_gives_a_loader_is_judged(how):
    data = FORGIVEN_BY_GZIP[how](gzip.compress(CODE_PICKLE))
    assert gzip.GzipFile(fileobj=io.BytesIO(data)).read1(1000) == CODE_PICKLE
    assert rules("a.dat", data) == CODE


@pytest.mark.parametrize("method", ["z", "xz", "bz2"])
def test_what_comes_before_damage_is_judged(method):
    data = COMPRESSORS[method](CODE_PICKLE)
    assert rules("a.dat", data[:-3] + b"\xff\xff\xff") == CODE


def test_streams_that_follow_one_another():
    first, rest = CODE_PICKLE[:1], CODE_PICKLE[1:]
    skippable = b"\x50\x2a\x4d\x18\1\0\0\0?"
    assert rules("a", skippable + zstd.compress(first) + zstd.compress(rest)) == CODE
    assert rules("a", COMPRESSORS["xz"](first) + bytes(4) + COMPRESSORS["xz"](rest)) == CODE


@pytest.mark.parametrize(("method", "suffix"), [("gzip", "gz"), ("zstd", "zst")])
def test_compressed_data_reads_the_same_in_any_order(monkeypatch, method, suffix):
    for name, value in (("_KEPT_BYTES", 1000), ("_FIRST_STRIDE", 1000), ("_MAX_BOOKMARKS", 4)):
        monkeypatch.setattr(decompression, name, value)
    data, generator = NOISE[:1_000_000], random.Random(1)
    content = Decompressed(method, InMemory(COMPRESSORS[suffix](data)))
    for _ in range(60):
        start, length = generator.randrange(len(data) + 50_000), generator.randrange(100_000)
        assert content.read(start, length) == data[start : start + length]
    assert content.size == len(data)


def test_a_bomb_uses_up_the_budget_and_a_large_dataset_does_not():
    bomb = packed_tar("zst", [("zeros", bytes(20 << 20))])
    with budget.Budget(50_000).in_force(), pytest.raises(budget.OverBudget):
        inspect_source("a", InMemory(bomb))
    dataset = packed_tar("zst", [(str(n), b"\0" + NOISE[n * 999 :][:999]) for n in range(500)])
    with budget.Budget(1000).in_force():
        assert inspect_source("a", InMemory(dataset)).findings == ()


@pytest.mark.parametrize("name", ["a.zip", "a.npz", "a.tgz"])
def test_many_remote_members_are_left_for_later_and_cost_the_repo_nothing(monkeypatch, name):
    monkeypatch.setattr(routing, "REMOTE_ARCHIVE_STEPS", 5000)
    data = ARCHIVES.get(name, zip_of)([(str(n), b"row") for n in range(200)])
    with budget.Budget(100).in_force():
        seen = inspect_source(name, MemorySource(data))
    assert (seen.findings, "the first" in seen.unread) == ((), True)


@pytest.mark.parametrize("pack", [bytes, COMPRESSORS["gz"]])
def test_nemo(pack):
    def nemo(config, weights):
        members = [("./model_config.yaml", config), ("./model_weights.ckpt", weights)]
        return pack(tar_of([(".", b"", {"type": tarfile.DIRTYPE}), *members]))

    ordinary = nemo(CONFIG, torch_zip(tensors=20, count=50_000))
    remote = MemorySource(ordinary)
    seen = inspect_source("model.nemo", remote)
    assert (seen.format, seen.unread) == ("nemo", None)
    assert [finding.rule for finding in seen.findings] == ["pickle.tensors-only"]
    assert remote.requests <= 5
    hostile = nemo(b"target: os.getcwd", torch_zip(CODE_PICKLE))
    assert rules("model.nemo", hostile) == ["yaml.code", *CODE]


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 2000000\n" % (b"0" * 64)


@pytest.mark.parametrize("name", ["tokenizer.json", "spiece.model", "a.zip", "no-suffix"])
@pytest.mark.parametrize("data", [POINTER, b"\xef\xbb\xbf" + POINTER.replace(b"\n", b"\r\n")])
def test_a_git_lfs_pointer_warns_under_any_name(name, data):
    assert rules(name, data) == ["repo.lfs-pointer"]
    assert "stand in for a file of 2.0 MB" in message(name, data)
    assert rules(name, b"A pointer starts with " + POINTER) == []
