"""The examples run. The signed bundle's test is with the bundle tests."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
import yaml
from nbclient import NotebookClient

from testkit import models

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
LISTED = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "openai-community/gpt2",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


def test_the_demo(machine):
    done = machine.python("-m", "examples.demo", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert "Accepted demo/tiny-model" in done.stderr and "Refused demo/big-model" in done.stderr


def test_the_notebook(machine):
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120).execute(cwd=EXAMPLES, env=machine.env)
    _, download, refusal, audit, guarded = (
        json.dumps(cell.outputs) for cell in notebook.cells if cell.cell_type == "code"
    )
    assert "100%" in download and "model.safetensors'" in download
    assert "Refused demo/big-model" in refusal
    assert "text/html" in audit and "1 accepted, 1 rejected" in audit
    assert "pickle.code" in guarded


@pytest.fixture
def run_job(hub, machine):
    """Runs a CI job's own commands on the example list and policy, against the loopback Hub."""
    for name in LISTED:
        hub.add(name, {"model.safetensors": models.safetensors()})
    for name in ("models.txt", "policy.toml"):
        shutil.copy(EXAMPLES / name, machine.cwd)

    def run(commands, **variables):
        env = machine.env | variables
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        ours = [command for command in commands if command.startswith("modelvet-hub")]
        return [
            subprocess.run(["bash", "-c", c], cwd=machine.cwd, env=env).returncode for c in ours
        ]

    return run


def test_the_github_job(hub, machine, run_job):
    hub.add(LISTED[1], {"modeling.py": "pass"})
    steps = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"]["audit"]["steps"]
    commands = [step.get("run", "") for step in steps]
    assert run_job(commands, GITHUB_STEP_SUMMARY="summary.md") == [1, 1]
    (result,) = json.loads((machine.cwd / "models.sarif").read_text())["runs"][0]["results"]
    assert (result["ruleId"], result["level"]) == ("repo.remote-code", "error")
    assert "3 accepted, 1 rejected" in (machine.cwd / "summary.md").read_text()


@pytest.mark.parametrize("host", ["github", "gitlab"])
def test_the_weekly_update_job(hub, machine, run_job, host):
    if host == "github":
        job = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"]["update"]
        commands = [step.get("run", "") for step in job["steps"]]
    else:
        commands = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())["update-models"][
            "script"
        ]
    hub.repos[LISTED[0]].card = {"license": "mit"}
    machine.cli("lock", "-r", "models.txt")
    hub.repos[LISTED[0]].card = {"license": "cc-by-nc-4.0"}
    commit = hub.add(LISTED[0], {"model.safetensors": models.safetensors(seed=1)})
    refused = hub.add(LISTED[1], {"modeling.py": "pass"})
    assert run_job(commands) == [0]  # one refusal must not hold back the other updates
    lock, review = ((machine.cwd / name).read_text() for name in ("modelvet.lock", "review.md"))
    assert commit in lock and refused not in lock
    assert "cc-by-nc-4.0" in review and "not updated" in review


def test_the_gitlab_job(machine, run_job):
    job = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())["audit-models"]
    suites = []
    for index in ("1", "2"):
        assert run_job(job["script"], CI_NODE_INDEX=index, CI_NODE_TOTAL="2") == [0]
        suites += ElementTree.parse(machine.cwd / "models.xml").getroot()
    assert sorted(suite.get("name") for suite in suites) == sorted(LISTED)
