"""The examples in CONTRIBUTING.md work, and touch as few files as it says."""

import os
import re
import shutil
from pathlib import Path

import pytest

from testkit import models
from testkit.machine import findings

ROOT = Path(__file__).parents[1]
EXAMPLES = re.findall(r"```diff\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text("utf-8"), re.S)


def apply(diff, checkout):
    """Put each run of added lines after the line that precedes it. Return the files touched."""
    parts = re.findall(r"^--- (\S+)\n((?:[ +@].*\n)+)", diff, re.M)
    for path, hunks in parts:
        file = checkout / path
        text = file.read_text("utf-8") if file.exists() else ""
        for hunk in hunks.split("@@\n"):
            lines = hunk.splitlines(keepends=True)
            before = "".join(line[1:] for line in lines if line[0] == " ")
            assert text.count(before) == 1
            text = text.replace(before, "".join(line[1:] for line in lines))
        file.write_text(text, "utf-8")
    return len(parts)


@pytest.mark.parametrize(
    ("example", "touched", "name", "data", "rule", "exit_code"),
    [
        (0, 2, "m.safetensors", models.safetensors_header({}), "safetensors.no-tensors", 0),
        (1, 2, "m", b"MZqFpD='\n", "llamafile.program", 1),
    ],
    ids=["rule", "format"],
)
def test_the_example_works(machine, tmp_path, example, touched, name, data, rule, exit_code):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "modelvet_hub", checkout / "modelvet_hub")
    assert apply(EXAMPLES[example], checkout) == touched
    env = {"PYTHONPATH": os.pathsep.join([str(checkout), str(ROOT / "core")])}
    (machine.cwd / name).write_bytes(data)

    code, report = machine.report("scan", name, env=env)
    assert (code, [finding["rule"] for finding in findings(report)]) == (exit_code, [rule])
    code, report = machine.report("scan", name, "--allow", rule, env=env)
    assert (code, [finding["severity"] for finding in findings(report)]) == (0, ["note"])
