"""The folder of trusted keys."""

import json
import subprocess
import sys

import pytest

from modelvet_hub.model.errors import CouldNotCheck, UsageError
from modelvet_hub.policy.policy import KEYS_VARIABLE, Policy
from modelvet_hub.system.ownership import download_record
from modelvet_hub.trust.key_files import check_keys
from modelvet_hub.trust.openpgp import keyring
from modelvet_hub.trust.openpgp.verify import verify_manifest


def trusted(folder=None):
    return {key.fingerprint for key in keyring.load_keyring(Policy(trusted_keys=folder)).keys}


def write_special_k_index(folder, listed):
    (folder / "keyname-to-fingerprint.json").write_text(json.dumps(listed))
    (folder / "trustdb.txt").write_text("".join(f"{key}:6:\n" for key in listed.values()))


def test_keys_in_any_export_form_and_nothing_else(gpg, keys):
    one, two, three = (gpg.new_key() for _ in range(3))
    (keys / "both.asc").write_bytes(gpg.public(one) + gpg.public(two))
    (keys / "binary.gpg").write_bytes(gpg.run("--export", three))
    (keys / "README.md").write_text("Our publishers.")
    (keys / "._both.asc").write_bytes(b"\0\5")
    assert trusted(keys) == {one, two, three}


def test_the_environment_names_the_folder_unless_the_policy_does(key, keys, tmp_path, monkeypatch):
    monkeypatch.setenv(KEYS_VARIABLE, str(keys))
    assert trusted() == {key}
    assert trusted(tmp_path) == set()


def test_a_removed_key_stops_counting_at_once(key, keys):
    assert trusted(keys) == {key}
    (keys / f"{key}.asc").unlink()
    assert trusted(keys) == set()


def test_a_special_k_folder_trusts_only_what_its_index_lists(gpg, keys):
    listed, stowaway, unlisted = (gpg.new_key() for _ in range(3))
    (keys / "team.pub.asc").write_bytes(gpg.public(listed) + gpg.public(stowaway))
    (keys / "former.pub.asc").write_bytes(gpg.public(unlisted))
    (keys / "my.txt.asc").write_bytes(gpg.sign(b"text", listed))
    write_special_k_index(keys, {"team.pub.asc": listed})
    assert trusted(keys) == {listed}
    write_special_k_index(keys, {"former.pub.asc": listed})
    with pytest.raises(UsageError, match="does not hold the key"):
        trusted(keys)


@pytest.mark.parametrize(
    ("index", "words"),
    [("{", "not JSON"), ("[]", "must map"), ('{"../a.pub.asc": "AB"}', "not in that folder")],
)
def test_a_broken_special_k_index(key, keys, index, words):
    (keys / "keyname-to-fingerprint.json").write_text(index)
    with pytest.raises(UsageError, match=words):
        trusted(keys)


def test_the_key_whose_secret_special_k_published_is_refused(key, keys, monkeypatch):
    monkeypatch.setattr(keyring, "SPECIAL_K_TEST_KEY", key)
    with pytest.raises(UsageError, match="anyone can sign"):
        trusted(keys)


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_file_that_is_no_key_is_an_error(key, keys, content):
    (keys / "broken.asc").write_bytes(content)
    with pytest.raises(UsageError, match=r"broken\.asc") as raised:
        check_keys(Policy(trusted_keys=keys))
    assert "\n" not in str(raised.value)


def test_a_folder_that_is_missing_or_a_file(key, keys):
    for path in (keys / "absent", keys / f"{key}.asc"):
        with pytest.raises(UsageError, match="Cannot read the trusted keys"):
            check_keys(Policy(trusted_keys=path))


def test_requiring_a_signature_needs_a_key(keys, monkeypatch):
    monkeypatch.delenv(KEYS_VARIABLE, raising=False)
    for folder in (None, keys):
        with pytest.raises(UsageError, match="--trusted-keys"):
            check_keys(Policy(trusted_keys=folder, require_signature=True))


def test_a_scope_must_name_a_trusted_key_in_full(key, keys):
    for typo in (key[:-1], key[-16:], "models@example.org"):
        with pytest.raises(UsageError, match="key scope"):
            check_keys(Policy(trusted_keys=keys, key_scopes={typo: ["org/*"]}))


def test_a_downloaded_key_is_never_trusted(gpg, key, keys, tmp_path):
    snapshot = tmp_path / "models--org--model" / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "key.asc").write_bytes(gpg.public(key))
    (tmp_path / "link").symlink_to(snapshot)
    record = download_record(tmp_path, f"keys/{key}.asc")
    record.parent.mkdir(parents=True)
    record.touch()
    for folder in (snapshot, tmp_path / "link", keys):
        with pytest.raises(UsageError, match="downloaded with a repo"):
            trusted(folder)


def test_without_the_extra_nothing_verifies(key, keys, monkeypatch):
    policy = Policy(trusted_keys=keys)
    check_keys(policy)
    monkeypatch.setitem(sys.modules, "pysequoia", None)
    for call in (lambda: check_keys(policy), lambda: verify_manifest(b"", b"", None, policy)):
        with pytest.raises(CouldNotCheck, match=r'pip install "\.\[sign\]"'):
            call()


def test_importing_needs_no_optional_package():
    code = (
        "import sys, modelvet_hub.trust.openpgp.verify, modelvet_hub.bundle;"
        "print(*{'pysequoia', 'numpy', 'safetensors', 'joblib'}.intersection(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_a_pull_that_involves_no_signature_loads_neither_scheme(hub, machine):
    hub.add("org/m", {"config.json": "{}"})
    imports = machine.python("-X", "importtime", "-m", "modelvet_hub", "pull", "org/m").stderr
    assert "trust.lockfile" in imports
    assert "trust.openpgp." not in imports and "trust.openssf." not in imports
