import pytest

from testkit.console import Operator
from testkit.serving import Served


@pytest.fixture
def policy(tmp_path):
    path = tmp_path / "team.toml"
    path.write_text('# Ours.\nversion = 1\ndenied-licenses = ["cc-by-nc-*"]\n')
    return path


@pytest.fixture
def server(tmp_path, hub, policy):
    options = ("--policy", policy, "--console-port", 0)
    with Served(tmp_path / "server", hub.endpoint, *options) as running:
        yield running


@pytest.fixture
def operator(server):
    return Operator(server.console)
