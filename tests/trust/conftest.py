import pytest

from testkit.gpg import temporary_gpg


@pytest.fixture(scope="package")
def gpg():
    with temporary_gpg() as gpg:
        yield gpg


@pytest.fixture
def keys(tmp_path):
    """An empty folder of trusted keys."""
    folder = tmp_path / "keys"
    folder.mkdir()
    return folder


@pytest.fixture
def trust(gpg, keys):
    """Exports keys, as they are at that moment, into the folder."""

    def trust(*fingerprints):
        for fingerprint in fingerprints:
            (keys / f"{fingerprint}.asc").write_bytes(gpg.public(fingerprint))

    return trust


@pytest.fixture
def key(gpg, trust):
    """A trusted key with nothing wrong."""
    fingerprint = gpg.new_key()
    trust(fingerprint)
    return fingerprint
