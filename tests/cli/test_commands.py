import os
import re

import pytest

from modelvet_hub import __version__
from modelvet_hub.rules import CATALOGUE
from testkit.machine import words

COMMANDS = ["pull", "show", "audit", "scan", "lock", "allow", "policy", "explain"]
COMMANDS += ["sign", "keys", "run", "serve"]
HTTP_STACK = {"requests", "urllib3", "httpx", "httpx2", "huggingface_hub", "ssl"}


def imported(done):
    return set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples_and_loads_no_http_stack(machine, command):
    done = machine.python("-X", "importtime", "-m", "modelvet_hub", *command.split(), "--help")
    assert done.returncode == 0 and f"\n    modelvet-hub {command}" in done.stdout
    assert "typer" in imported(done) and not imported(done) & HTTP_STACK
    assert not imported(done) & {"dataclasses", "json", "logging", "rich"}


def test_importing_the_package_loads_no_http_stack(machine):
    done = machine.python("-X", "importtime", "-c", "from modelvet_hub import Policy")
    assert "modelvet_hub" in imported(done) and not imported(done) & HTTP_STACK


def test_version(machine):
    assert machine.cli("--version").stdout == f"modelvet-hub {__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"), [("pu", "pull"), ("pull org/m --allow pickle.c", "pickle.code")]
)
def test_shell_completion(machine, typed, offered):
    env = {
        "_MODELVET_HUB_COMPLETE": "complete_bash",
        "COMP_WORDS": f"modelvet-hub {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert machine.cli(env=env).stdout.split() == [offered]


def test_explain(machine):
    assert all(rule in machine.cli("explain").stdout for rule in list(CATALOGUE)[::25])
    assert "gguf.tensor-data-extent" in machine.cli("explain", "311").stdout
    assert CATALOGUE["pickle.code"].why in words(machine.cli("explain", "Pickle.Code").stdout)
    for unknown, hint in (("pickle.cod", "Did you mean pickle.code?"), ("9999", "No rule")):
        done = machine.cli("explain", unknown)
        assert done.returncode == 2 and hint in done.stderr


@pytest.mark.parametrize(
    "arguments", ["--help", "--version", "pull --help", "explain", "policy", "pull", "explain x"]
)
def test_a_closed_pipe_is_never_reported_as_a_rejection(machine, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        options = {"capture_output": False, "stdout": closed, "stderr": closed}
        assert machine.cli(*arguments.split(), **options).returncode in (0, 2, 3)
