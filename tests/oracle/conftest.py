"""These tests compare the load warnings with a real llama.cpp. `make test-oracle` gets one."""

import os
from pathlib import Path

import pytest

from testkit.llama_cpp import VARIABLE, Runner, compile_runner


@pytest.fixture(scope="session")
def prefix():
    if VARIABLE not in os.environ:
        pytest.skip(f"{VARIABLE} is not set")
    return Path(os.environ[VARIABLE]).resolve()


@pytest.fixture(scope="session")
def llama_cpp(prefix, tmp_path_factory):
    with Runner(compile_runner(prefix, tmp_path_factory.mktemp("runner") / "runner")) as runner:
        yield runner
