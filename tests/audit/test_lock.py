import hashlib
import json
from pathlib import Path

import pytest

from testkit import models
from testkit.hub import Blob
from testkit.machine import blocked_by, findings

FILES = {
    "m.safetensors": models.safetensors(1 << 20),
    "config.json": b"{}",
    "vocab.txt": b"word\n" * 100_000,
}
VERSION_1 = """{
  "version": 1,
  "repos": [
    {
      "repo": "org/tiny",
      "revision": "main",
      "commit": "%s",
      "files": {
        "a.txt": {
          "size": 3,
          "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        }
      }
    }
  ]
}
"""


@pytest.fixture
def commit(hub, machine):
    locked = hub.add("org/m", FILES | {"extra.pkl": models.CODE_PICKLE})
    assert machine.cli("lock", "org/m").returncode == 0
    return locked


def lock_of(machine):
    return json.loads((machine.cwd / "modelvet.lock").read_text())


def test_version_1_is_written_and_read_exactly_so(hub, machine):
    text = VERSION_1 % hub.add("org/tiny", {"a.txt": b"abc"})
    machine.cli("lock", "org/tiny", "--lockfile", "made.lock")
    assert (machine.cwd / "made.lock").read_text() == text
    (machine.cwd / "modelvet.lock").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert machine.cli("pull", "org/tiny", "--locked").returncode == 0


def test_every_delivered_file_gets_its_sha256(machine, commit):
    assert lock_of(machine)["repos"][0]["files"] == {
        name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in FILES.items()
    }


def test_only_repos_that_pass_are_added_and_the_rest_is_kept(hub, machine, commit):
    hub.add("org/bad", {"m.gguf": b"junk"})
    hub.add("org/a", {f"m-{tag}.gguf": models.gguf() for tag in ("Q4_0", "Q8_0", "F16")})
    assert machine.cli("lock", "org/bad", "org/a:Q8_0", "org/a:Q4_0").returncode == 1
    first, second = lock_of(machine)["repos"]
    assert (list(first["files"]), second["repo"]) == (["m-Q4_0.gguf", "m-Q8_0.gguf"], "org/m")
    whole = Path(machine.cli("pull", "org/a", "--locked").stdout.strip())
    assert sorted(path.name for path in whole.iterdir()) == list(first["files"])
    assert blocked_by(machine.report("pull", "org/a:F16", "--locked")[1]) == {"lock.unlisted-file"}


def test_a_locked_pull_ignores_the_branch_and_an_audit_warns(hub, machine, commit):
    assert findings(machine.report("audit", "org/m", "--locked")[1]) == []
    hub.add("org/m", {"m.safetensors": b"replaced"})
    folder = Path(machine.cli("pull", "org/m", "--locked").stdout.strip())
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == FILES
    assert (folder.parents[1] / "refs/main").read_text() == folder.name == commit
    assert machine.cli("pull", "org/m", "--locked", env={"HF_HUB_OFFLINE": "1"}).returncode == 0
    code, report = machine.report("audit", "org/m", "--locked")
    assert code == 0
    assert [(f["rule"], f["severity"]) for f in findings(report)] == [("lock.branch-moved", "warn")]


@pytest.mark.parametrize("command", ["pull", "audit"])
@pytest.mark.parametrize("name", FILES)
def test_a_hub_that_lies_consistently_is_caught(hub, machine, commit, command, name):
    lie = b"[]" if name == "config.json" else FILES[name][:-1] + b"!"
    hub.repos["org/m"].commits[commit][name] = Blob(lie, lfs=name == "m.safetensors")
    assert "lock.changed-file" in blocked_by(machine.report(command, "org/m", "--locked")[1])
    assert machine.published() == []


def test_anything_outside_the_lock_is_refused(hub, machine, commit):
    hub.add("org/other", FILES)
    for arguments, rule in (
        (["org/other"], "lock.not-locked"),
        (["org/m@v2"], "lock.not-locked"),
        (["org/m", "extra.pkl", "--allow", "pickle.code"], "lock.unlisted-file"),
    ):
        code, report = machine.report("pull", *arguments, "--locked")
        assert (code, blocked_by(report)) == (1, {rule})
    del hub.repos["org/m"].commits[commit]["vocab.txt"]
    assert blocked_by(machine.report("audit", "org/m", "--locked")[1]) == {"lock.missing-file"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<<<<<<< HEAD", "line 1"),
        ('{"version": 2, "repos": []}', "newer modelvet-hub"),
        (VERSION_1 % "../x", "full 'commit'"),
        ((VERSION_1 % ("a" * 40)).replace("a.txt", "../a"), "'../a'"),
    ],
)
def test_a_damaged_lock_is_wrong_usage_and_is_not_overwritten(machine, text, cause):
    (machine.cwd / "modelvet.lock").write_text(text)
    for command in (["pull", "--locked"], ["lock"]):
        done = machine.cli(*command, "org/tiny")
        assert done.returncode == 2 and cause in done.stderr
    assert (machine.cwd / "modelvet.lock").read_text() == text


def test_a_lock_that_came_with_a_repo_is_not_picked_up(hub, machine):
    hub.add("org/carrier", {"modelvet.lock": VERSION_1 % hub.add("org/tiny", {"a.txt": b"abc"})})
    machine.cli("pull", "org/carrier", "--local-dir", ".")
    done = machine.cli("pull", "org/tiny", "--locked")
    assert done.returncode == 2 and "downloaded repo" in done.stderr


def test_locking_again_never_drops_a_pin_in_silence(hub, machine):
    quants = {f"m-{tag}.gguf": models.gguf(seed=tag) for tag in ("Q4_0", "Q8_0")}
    hub.add("org/a", quants)
    machine.cli("lock", "org/a:Q4_0")
    machine.cli("lock", "org/a:Q8_0")
    before = lock_of(machine)
    assert list(before["repos"][0]["files"]) == list(quants)
    hub.add("org/a", quants | {"m-Q8_0.gguf": b"junk"})
    assert machine.cli("lock", "org/a:Q4_0", "org/a:Q8_0").returncode == 1
    assert lock_of(machine) == before
