"""One selection, one lock and one list of allowed rules, whichever door a download comes by."""

import json
import ntpath
import os
import shlex
import warnings
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub as hf
import pytest

from modelvet_hub import (
    ModelRejectedError,
    Policy,
    audit,
    guard,
    safe_hf_hub_download,
    safe_snapshot_download,
    scan,
)
from modelvet_hub.api import drop_ins
from testkit import models
from testkit.exports import onnx_model
from testkit.machine import blocked_by, outcomes, words

NEEDED = {"config.json": b"{}", "model.safetensors": models.safetensors()}
FILES = NEEDED | {"onnx/model.onnx": onnx_model(), "my notes/a.txt": b"a"}
QUANTS = {
    "m-Q4_0.gguf": models.gguf(seed=4),
    "mmproj-m-Q4_0.gguf": models.gguf(seed=5),
    **{
        f"Q8_0/m-Q8_0-0000{n + 1}-of-00002.gguf": models.gguf(
            models.split_keys(n, 2, 2), {f"t{n}": (32,)}
        )
        for n in range(2)
    },
}
# Flags, the same as policy keys, and the files that they select.
SELECTIONS = [
    (["--minimal"], "minimal = true", {*NEEDED, "my notes/a.txt"}),
    (["--exclude", "my notes/*"], 'exclude = ["my notes/*"]', {*NEEDED, "onnx/model.onnx"}),
    (["--include", "*.json", "--include", "*.safet*"], 'include = ["*.json", "*.s*"]', {*NEEDED}),
]


@pytest.fixture(autouse=True)
def served(hub, here):
    hub.add("org/m", FILES)
    hub.add("org/gguf", QUANTS)
    hub.add("org/extra", NEEDED | {"sparse_linear.pt": models.CODE_PICKLE})


def files_in(folder):
    return {p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file()}


def taken(report):
    return {path for path, outcome in outcomes(report).items() if outcome != "skipped"}


def pinned(machine, name="modelvet.lock"):
    return set(json.loads((machine.cwd / name).read_text())["repos"][0]["files"])


@pytest.mark.parametrize("place", ["flags", "line", "policy"])
@pytest.mark.parametrize(("flags", "keys", "wanted"), SELECTIONS)
def test_what_was_audited_is_locked_and_then_pulled(here, place, flags, keys, wanted):
    line = shlex.join(flags) if place == "line" else ""
    (here.cwd / "models.txt").write_text(f"org/m {line}  # why\n")
    (here.cwd / "modelvet.toml").write_text(keys if place == "policy" else "")
    arguments = ["-r", "models.txt", *(flags if place == "flags" else [])]
    assert taken(here.report("audit", *arguments)[1]) == wanted
    assert here.cli("lock", *arguments).returncode == 0 and pinned(here) == wanted
    assert files_in(here.cli("pull", "org/m", "--locked").stdout.strip()) == wanted


@pytest.mark.parametrize(("flags", "keys", "wanted"), SELECTIONS)
def test_a_pull_takes_the_selection_from_flags_or_the_policy(here, flags, keys, wanted):
    assert files_in(here.cli("pull", "org/m", *flags, "--cache-dir", "a").stdout.strip()) == wanted
    (here.cwd / "modelvet.toml").write_text(keys)
    assert files_in(safe_snapshot_download("org/m", cache_dir="b")) == wanted
    with guard():
        assert files_in(hf.snapshot_download("org/m", cache_dir="c")) == wanted


def test_what_is_asked_for_outright_wins_over_the_policys_selection(here):
    (here.cwd / "modelvet.toml").write_text('include = ["*.json"]\nexclude = ["onnx/"]')
    for number, patterns in enumerate(["onnx/*", "onnx/model.onnx"]):
        folder = safe_snapshot_download("org/m", allow_patterns=patterns, cache_dir=str(number))
        assert files_in(folder) == {"onnx/model.onnx"}
    assert Path(safe_hf_hub_download("org/m", "onnx/model.onnx")).is_file()
    assert files_in(safe_snapshot_download("org/gguf", quant="q4_0")) == {"m-Q4_0.gguf"}
    here.cli("lock", "org/m --include=onnx/*")
    assert taken(here.report("audit", "org/m", "--locked")[1]) == {"onnx/model.onnx"}


def test_locking_again_drops_what_is_now_ruled_out_and_says_so(hub, here):
    here.cli("lock", "org/m")
    here.cli("lock", "org/m --minimal", "org/m --include onnx/*")
    assert pinned(here) == set(FILES)
    assert here.cli("lock", "org/m --minimal", "org/m --include absent").returncode == 3
    assert pinned(here) == set(FILES)
    done = here.cli("lock", "org/m", "--minimal", "--exclude", "*.txt", "--quiet")
    assert pinned(here) == set(NEEDED) and "no longer pins 'my notes/a.txt'" in words(done.stderr)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--exclude", "needs a pattern"),
        ("--exclude --minimal", "needs a pattern"),
        ("--include *.json *.txt", "'*.txt' cannot follow"),
        ("--allow pickle.code", "'--allow' cannot follow"),
        ('--exclude "onnx/*', "not closed"),
        ("--exclude \u201connx/*\u201d", "plain quotes"),
        ("--exclude onnx\\*", "forward slashes"),
    ],
)
def test_a_wrong_option_on_a_line_names_the_line(here, options, cause):
    (here.cwd / "models.txt").write_text(f"org/m\norg/m {options}\n", encoding="utf-8")
    done = here.cli("audit", "-r", "models.txt")
    assert done.returncode == 2 and "line 2" in done.stderr and cause in words(done.stderr)


def test_the_policys_lock_file_binds_every_door(hub, here, monkeypatch):
    (here.cwd / "modelvet.toml").write_text('lockfile = "locks/prod.lock"')
    (here.cwd / "sub").mkdir()
    monkeypatch.chdir("sub")
    with pytest.raises(ValueError, match="no lock file"):
        safe_snapshot_download("org/m")
    assert here.cli("lock", "org/m", cwd=Path.cwd()).returncode == 0
    assert pinned(here, "locks/prod.lock") == set(FILES)
    hub.add("org/m", {"config.json": b'{"moved": true}'})
    with guard():
        for download in (safe_hf_hub_download, hf.hf_hub_download):
            assert Path(download("org/m", "config.json")).read_bytes() == b"{}"
            with pytest.raises(ModelRejectedError, match=r"lock\.not-locked"):
                download("org/extra", "config.json")
    assert blocked_by(audit("org/extra").to_dict()) == {"lock.not-locked"}
    assert blocked_by(here.report("pull", "org/extra")[1]) == {"lock.not-locked"}
    here.cli("lock", "org/extra")
    assert Path(safe_hf_hub_download("org/extra", "config.json")).is_file()


def test_allow_adds_to_the_policy_in_force(here):
    assert "sparse_linear.pt" in files_in(
        safe_snapshot_download("org/extra", allow=["pickle.code"])
    )
    (here.cwd / "modelvet.toml").write_text('denied-publishers = ["org"]')
    with pytest.raises(ModelRejectedError, match=r"policy\.publisher"):
        safe_hf_hub_download("org/extra", "sparse_linear.pt", allow=["pickle.code"])
    with pytest.raises(ValueError, match="cannot be waived"):
        safe_snapshot_download("org/m", allow=["transfer.digest-mismatch"])


def test_minimal_is_an_argument_too():
    assert "onnx/model.onnx" not in files_in(safe_snapshot_download("org/m", minimal=True))


def test_a_file_left_out_is_a_warning_that_points_at_the_caller(here, caplog):
    with guard():
        for download in (safe_snapshot_download, hf.snapshot_download):
            with pytest.warns(UserWarning, match=r"sparse_linear\.pt.*repo\.left-out") as caught:
                download("org/extra")
            assert [warning.filename for warning in caught] == [__file__]
    assert "repo.left-out" not in caplog.text
    assert "repo.left-out" in here.cli("pull", "org/extra", "--quiet").stderr
    with pytest.raises(ModelRejectedError):
        safe_snapshot_download("org/extra", policy=Policy(severities={"repo.left-out": "block"}))
    with warnings.catch_warnings(action="error"):
        safe_snapshot_download("org/extra", ignore_patterns="*.pt")
        safe_snapshot_download("org/extra", policy=Policy(severities={"repo.left-out": "note"}))


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        (["org/gguf:Q4_0", "--include", "mmproj*"], "m-Q4_0.gguf"),
        (["org/gguf:Q8_0"], "Q8_0/m-Q8_0-00001-of-00002.gguf"),
        (["org/m"], "model.safetensors"),
        (["org/m", "onnx"], "onnx/model.onnx"),
    ],
)
def test_print_file_gives_the_file_for_a_loader(here, arguments, file):
    done = here.cli("pull", *arguments, "--print-file", "--local-dir", "out")
    assert done.stdout == f"{here.cwd / 'out' / file}\n", done.stderr
    assert Path(done.stdout.strip()).is_file()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["org/gguf"], "REPO:QUANT"),
        (["org/m", "--exclude", "*.safetensors"], "Name that file"),
        (["org/m", "--json"], "Choose one"),
    ],
)
def test_print_file_with_no_one_file_downloads_nothing(here, arguments, cause):
    done = here.cli("pull", *arguments, "--print-file")
    assert (done.returncode, done.stdout, here.published()) == (2, "", [])
    assert cause in words(done.stderr)


def test_on_windows_a_backslash_in_a_subfolder_is_a_separator(hub, monkeypatch):
    hub.add("org/deep", {"a/b/c.txt": b"c"})
    monkeypatch.setattr(drop_ins, "os", SimpleNamespace(sep=ntpath.sep, fspath=os.fspath))
    for path in (
        safe_hf_hub_download("org/deep", "c.txt", subfolder="a\\b"),
        safe_hf_hub_download("org/deep", "a\\b\\c.txt"),
    ):
        assert Path(path).read_bytes() == b"c"
    with pytest.raises(ValueError, match="file name"):
        safe_hf_hub_download("org/deep", "c.txt", subfolder="..\\..")


@pytest.mark.parametrize("fault", [KeyError("a bug of ours"), OSError(28, "No space left")])
def test_once_audit_and_scan_have_begun_a_failure_is_a_row(here, monkeypatch, fault):
    def fail(*_):
        raise fault

    (here.cwd / "m.safetensors").write_bytes(NEEDED["model.safetensors"])
    here.home.mkdir()
    for cache in ("hub", "assets"):
        (here.home / cache).write_text("A file stands where a folder should be.")
    assert audit("org/m").outcome == scan("m.safetensors").outcome == "accepted"
    assert audit("org/none").outcome == scan("absent").outcome == "error"
    monkeypatch.setattr("modelvet_hub.gate.select", fail)
    assert audit("org/m").outcome == scan("m.safetensors").outcome == "error"


def test_audit_and_scan_raise_for_wrong_usage_and_for_settings_that_cannot_be_read(here):
    for call in (lambda: audit("not a repo"), lambda: scan(".", policy="absent.toml")):
        with pytest.raises(ValueError):
            call()
    with pytest.raises(OSError, match=r"(?i)token"):
        audit("org/m", token=True)
