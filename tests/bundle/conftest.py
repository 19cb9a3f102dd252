import tempfile

import pytest

from modelvet_hub.bundle import register_serializer, serializers
from testkit.publisher import Publisher


@pytest.fixture
def publisher(tmp_path):
    return Publisher(tmp_path / "publisher")


@pytest.fixture(autouse=True)
def no_leftovers(here, tmp_path, monkeypatch):
    """Whatever happens, private copies and half-written bundles are removed."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(serializers, "_registered", {})
    yield
    assert [*scratch.iterdir(), *tmp_path.glob(".modelvet-*")] == []


@pytest.fixture
def deserialised():
    """The text of each part that the serializer "witness" has loaded."""
    seen = []

    def load(path):
        seen.append(path.read_text())
        return seen[-1]

    register_serializer("witness", save=lambda text, path: path.write_text(text), load=load)
    return seen
