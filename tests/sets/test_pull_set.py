"""From `discover` to the commands that take a whole set."""

from pathlib import Path

import pytest

from testkit import models


@pytest.fixture
def repos(hub, machine):
    (machine.cwd / "models.txt").write_text("org/a\norg/g:Q4_0\n")
    hub.add("org/a", {"model.safetensors": models.safetensors()})
    hub.add("org/g", {f"m-{tag}.gguf": models.gguf(seed=tag) for tag in ("Q4_0", "Q8_0")})
    hub.add("org/bad", {"m.gguf": b"junk"})


def delivered(done):
    return [[path.name for path in Path(line).iterdir()] for line in done.stdout.splitlines()]


def test_a_list_is_pulled_past_a_repo_that_is_refused(machine, repos):
    (machine.cwd / "bad.txt").write_text("org/bad\norg/absent")
    done = machine.cli("pull", "-r", "bad.txt", "-r", "models.txt")
    assert (done.returncode, delivered(done)) == (1, [["model.safetensors"], ["m-Q4_0.gguf"]])
    _, report = machine.report("pull", "-r", "bad.txt", "-r", "models.txt")
    assert [r["outcome"] for r in report["repos"]] == ["rejected", "error", "accepted", "accepted"]


def test_locked_with_no_repo_pulls_the_whole_lock(hub, machine, repos):
    machine.cli("lock", "-r", "models.txt")
    hub.add("org/a", {"later.txt": "x"})
    done = machine.cli("pull", "--locked")
    assert (done.returncode, delivered(done)) == (0, [["model.safetensors"], ["m-Q4_0.gguf"]])


@pytest.mark.parametrize(
    "arguments",
    ["", "org/a -r models.txt", "-r models.txt --local-dir x", "--locked", "--lockfile empty"],
)
def test_wrong_usage(machine, repos, arguments):
    (machine.cwd / "empty").write_text('{"version": 1, "repos": []}')
    assert machine.cli("pull", *arguments.split()).returncode == 2
    assert machine.published() == []
