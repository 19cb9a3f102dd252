import pytest

from testkit.history import History


@pytest.fixture
def history(hub):
    return History(hub)


@pytest.fixture
def policy(here):
    """Writes the project's policy file."""
    return (here.cwd / "modelvet.toml").write_text
