"""From `discover` to the commands that take a whole set."""

import json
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


def test_sarif_points_at_the_line_that_uses_the_model(machine, repos):
    code = machine.cwd / "my src/app.py"
    code.parent.mkdir()
    code.write_text('import x\n\nx.from_pretrained("org/bad")\nx.from_pretrained(name)')
    found = machine.cli("discover", ".")
    assert (found.returncode, found.stdout) == (0, "org/bad  # my src/app.py:3\n")
    assert "my src/app.py:4: Cannot work out the repo 'name'" in found.stderr
    assert machine.cli("discover", ".", "--strict").returncode == 3

    def place(*arguments, **options):
        done = machine.cli("audit", "--format", "sarif", "-r", *arguments, **options)
        where = json.loads(done.stdout)["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
        return where["artifactLocation"]["uri"], where["region"]["startLine"]

    (machine.cwd / "found.txt").write_text(found.stdout)
    assert place("-", input=found.stdout) == place("found.txt") == ("my%20src/app.py", 3)
    code.unlink()
    assert place("found.txt") == ("found.txt", 1)
