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


@pytest.fixture(scope="package")
def shared_key(gpg):
    fingerprint = gpg.new_key()
    return fingerprint, gpg.public(fingerprint)


@pytest.fixture
def key(shared_key, keys):
    """A trusted key with nothing wrong. Tests share it, so one that changes it takes `own_key`."""
    fingerprint, public = shared_key
    (keys / f"{fingerprint}.asc").write_bytes(public)
    return fingerprint


@pytest.fixture
def own_key(gpg, trust):
    """A trusted key that a test may revoke or extend."""
    fingerprint = gpg.new_key()
    trust(fingerprint)
    return fingerprint
