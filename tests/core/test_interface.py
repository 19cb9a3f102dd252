"""The core as a library: streaming, the arena, the summary, misuse and vendoring."""

import mmap
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import modelvet_core
from modelvet_core import (
    DEFAULT,
    STRICT,
    Arena,
    ArenaTooSmallError,
    Code,
    GgufVerifier,
    Report,
    SafetensorsVerifier,
    verify_gguf,
    verify_safetensors,
)
from testkit import models
from testkit.headers import I32, entry, number, numbers, raw_gguf, raw_safetensors, tensor


def test_a_blank_report_is_a_rejection():
    assert not Report().accepted


def test_profiles_are_named_and_hashable():
    assert {DEFAULT: 1, STRICT: 2}[STRICT] == 2
    assert (DEFAULT.name, STRICT.name) == ("default", "strict")


def test_the_header_and_the_length_are_enough():
    header, size = models.gguf_header(tensors={"weight": (100_000, 100_000)})
    for length, code in ((len(header) + size, 0), (len(header) + size - 1, 311)):
        verifier = GgufVerifier(length)
        verifier.feed(header)
        assert verifier.done
        assert verifier.report.code == code


def test_an_empty_file_is_judged_without_feeding():
    assert SafetensorsVerifier(0).report.details == (8, 0)


def test_there_is_no_report_before_the_verdict():
    verifier = GgufVerifier(1000)
    verifier.feed(b"GGUF")
    with pytest.raises(RuntimeError, match="no verdict"):
        _ = verifier.report


def test_misuse_raises():
    with pytest.raises(ValueError, match="more than"):
        GgufVerifier(3).feed(b"GGUF")
    with pytest.raises(ValueError, match="length"):
        GgufVerifier(-1)
    with pytest.raises(TypeError):
        verify_gguf("model.gguf")
    with pytest.raises(TypeError):
        verify_gguf(b"", "strict")
    with pytest.raises(ValueError, match="negative"):
        Arena(-1)


def test_any_buffer_works_and_is_let_go():
    data = models.gguf()
    with mmap.mmap(-1, len(data)) as mapped:  # closing fails while a view of it is alive
        mapped.write(data)
        assert verify_gguf(mapped) == verify_gguf(bytearray(data)) == verify_gguf(data)


def test_an_arena_of_exactly_the_high_water_mark_suffices():
    data, arena = models.gguf(), Arena()
    verify_gguf(data, arena=arena)
    assert verify_gguf(data, arena=Arena(arena.used)).accepted
    with pytest.raises(ArenaTooSmallError):
        verify_gguf(data, arena=Arena(arena.used - 1))


def test_running_out_of_arena_never_turns_into_acceptance():
    data = models.gguf()
    verifier = GgufVerifier(len(data), arena=Arena(0))
    with pytest.raises(ArenaTooSmallError):
        verifier.feed(data[:100])
    with pytest.raises(RuntimeError, match="stopped"):
        verifier.feed(data[100:])
    assert not verifier.done


def test_an_arena_serves_one_verifier_at_a_time():
    arena = Arena()
    first = GgufVerifier(100, arena=arena)
    assert verify_gguf(models.gguf(), arena=arena).accepted
    with pytest.raises(RuntimeError, match="another verifier"):
        first.feed(b"GGUF")


def test_the_gguf_summary():
    pairs = [
        ("general.architecture", "llama"),
        ("signed", number(I32, -2)),
        ("long", "x" * 100),
        ("wanted.text", "y" * 100),
        ("wanted.list", ["a", "", "é"] * 50),
        ("types", numbers(I32, [1] * 40)),
    ]
    tensors = [tensor("norm", [8]), tensor("weight", [32, 16], 8, offset=32)]
    summary = verify_gguf(raw_gguf(pairs, tensors, 576), keep={"wanted.": 2000}).summary
    assert (summary.architecture, summary.quantisation) == ("llama", "Q8_0")
    assert (summary.parameters, summary.tensor_names) == (520, ("norm", "weight"))
    _, signed, long, text, strings, types = summary.metadata
    assert (signed.integer, signed.text) == (-2, None)
    assert (long.size, long.data, long.text) == (100, b"x" * 64, None)
    assert text.text == "y" * 100
    assert list(strings.strings()) == [b"a", b"", "é".encode()] * 50
    assert (types.type, types.count, types.integer, types.complete) == ("i32", 40, None, False)
    with pytest.raises(ValueError, match="string array"):
        list(types.strings())


def test_the_declared_file_type_names_the_quantisation():
    assert verify_gguf(models.gguf({"general.file_type": 15})).summary.quantisation == "Q4_K_M"


def test_the_safetensors_summary():
    data = raw_safetensors(entry("b", "BF16", "2,3", "4,16"), entry(r"\u00e9"), data=16)
    summary = verify_safetensors(data).summary
    assert (summary.tensor_names, summary.parameters) == (("b", "é"), 10)
    assert (summary.quantisation, summary.header_bytes) == ("BF16", len(data) - 16)


def test_names_together_have_a_cap():
    profile = replace(DEFAULT, max_total_name_bytes=10)
    gguf = models.gguf({"12345": 1}, {"123456": (1,)})
    safetensors = raw_safetensors(entry("12345678901"), '"__metadata__":{}')
    for report in (verify_gguf(gguf, profile), verify_safetensors(safetensors, profile)):
        assert (report.code, report.details) == (Code.NAMES_TOO_LARGE, (11, 10))


def test_the_copied_folder_runs_alone_under_another_name(tmp_path):
    shutil.copytree(Path(modelvet_core.__file__).parent, tmp_path / "theirs" / "vetting")
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from theirs.vetting import verify_gguf, verify_safetensors
whole, cut = {models.gguf()!r}, {models.safetensors(8)[:-1]!r}
print(verify_gguf(whole).accepted, verify_safetensors(cut).code)
"""
    # Without site-packages, only the standard library can be imported.
    command = [sys.executable, "-I", "-S", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert done.stdout == "True 545\n"
