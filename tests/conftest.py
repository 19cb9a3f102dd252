import gc
import os
import socket

import pytest

from testkit.hub import Hub
from testkit.machine import Machine


def pytest_collection_finish():
    """Spare each garbage collection a walk through all that the test modules have imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A library setting that a fixture misses must fail a test, not reach the real Hub."""
    look_up = socket.getaddrinfo

    def restricted(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"A test tried to reach {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", restricted)


@pytest.fixture
def hub():
    with Hub() as running:
        yield running


@pytest.fixture
def machine(tmp_path, hub):
    """Runs the real command, with its own cache, against `hub`."""
    return Machine(tmp_path, hub.endpoint)


@pytest.fixture
def here(machine, hub, monkeypatch):
    """Makes this very process that machine, for calling the Python functions."""
    from huggingface_hub import constants, file_download

    from modelvet_hub.hub import retries

    for name in os.environ.keys() - machine.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", machine.env["XDG_CONFIG_HOME"])
    monkeypatch.setenv("MODELVET_RETRY_SECONDS", "0")
    monkeypatch.chdir(machine.cwd)
    settings = {
        "ENDPOINT": hub.endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HOME": str(machine.home),
        "HF_HUB_CACHE": str(machine.cache),
        "HF_ASSETS_CACHE": str(machine.home / "assets"),
        "HF_TOKEN_PATH": str(machine.home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_ETAG_TIMEOUT": 10,
        "HF_HUB_DOWNLOAD_TIMEOUT": 10,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
        if hasattr(file_download, name):  # 0.36 keeps copies
            monkeypatch.setattr(file_download, name, value)
    monkeypatch.setattr(retries, "FIRST_BACKOFF_SECONDS", 0.01)
    return machine
