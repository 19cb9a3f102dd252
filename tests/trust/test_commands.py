"""`sign` and `keys`, through the real command."""

import json
import sys
from hashlib import sha256

import pytest
from pysequoia import Sig

from modelvet_hub.api.signing import repo_to_sign, sign_folder
from modelvet_hub.model.errors import CouldNotCheck, UsageError
from modelvet_hub.model.observer import Observer
from modelvet_hub.policy.policy import KEYS_VARIABLE, Policy
from modelvet_hub.trust.key_files import PASSPHRASE_VARIABLE
from modelvet_hub.trust.manifest import MANIFEST_NAME, SIGNATURE_NAME
from modelvet_hub.trust.openpgp.keyring import load_keyring
from modelvet_hub.trust.openpgp.secret_key import unlock
from testkit import models
from testkit.machine import words

FILES = {"model.safetensors": models.safetensors(), "extra/args.pkl": models.CODE_PICKLE}


@pytest.fixture
def folder(tmp_path):
    ignored = dict.fromkeys([".git/HEAD", ".cache/huggingface/x", ".gitattributes"], b"")
    for name, data in (FILES | ignored).items():
        (tmp_path / "model" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "model" / name).write_bytes(data)
    return tmp_path / "model"


@pytest.fixture
def secret(gpg, key, tmp_path):
    (tmp_path / "secret.asc").write_bytes(gpg.secret(key))
    return tmp_path / "secret.asc"


@pytest.fixture
def sign(machine, folder):
    return lambda *more, **options: machine.cli(
        "sign", folder, "--repo", "org/model", *more, **options
    )


def gpg_verdict(gpg, folder):
    return gpg.run("--status-fd=1", "--verify", folder / SIGNATURE_NAME, folder / MANIFEST_NAME)


def test_gpg_accepts_what_we_sign(gpg, key, keys, secret, folder, sign):
    (folder / MANIFEST_NAME).write_text("stale")
    (folder / SIGNATURE_NAME).write_text("stale")
    done = sign("--key", secret, env={KEYS_VARIABLE: str(keys)})
    assert (done.returncode, done.stderr) == (0, "")
    assert "2 files" in done.stdout and key in done.stdout
    assert f"VALIDSIG {key}".encode() in gpg_verdict(gpg, folder)
    document = json.loads((folder / MANIFEST_NAME).read_bytes())
    assert (document["version"], document["repo"]) == (1, "org/model")
    assert document["files"] == {
        name: {"size": len(data), "sha256": sha256(data).hexdigest()}
        for name, data in FILES.items()
    }


def test_we_accept_what_gpg_signs(gpg, key, keys, folder, sign, machine):
    (folder / SIGNATURE_NAME).write_text("stale")
    assert "gpg --armor --detach-sign" in sign("--manifest-only").stdout
    gpg.run("--local-user", key, "--armor", "--detach-sign", folder / MANIFEST_NAME)
    code, report = machine.report("scan", folder, "--trusted-keys", keys, "--require-signature")
    assert code == 0 and key in report["repos"][0]["signer"]


def test_a_malformed_file_is_not_signed(secret, folder, sign):
    (folder / "model.gguf").write_bytes(models.gguf()[:-100])
    done = sign("--key", secret)
    assert done.returncode == 1 and "gguf." in done.stderr
    assert not list(folder.glob("modelvet.*"))


def test_what_users_would_block_is_signed_with_a_notice(secret, folder, sign):
    (folder / "chat_template.jinja").write_text("{{ ''.__class__.__mro__ }}")
    done = sign("--key", secret)
    assert done.returncode == 0 and "allow template.code" in words(done.stderr)


def test_a_key_or_manifest_only_must_be_chosen(secret, sign):
    assert (sign().returncode, sign("--key", secret, "--manifest-only").returncode) == (2, 2)


def test_without_the_extra(secret, keys, folder, machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "pysequoia", None)
    for arguments in (
        ("sign", folder, "--repo", "org/model", "--key", secret),
        ("pull", "org/model", "--trusted-keys", keys),
    ):
        done = machine.cli(*arguments)
        assert done.returncode == 3 and 'pip install ".[sign]"' in done.stderr


def test_folders_that_must_not_be_signed(secret, folder, tmp_path):
    def attempt(path):
        sign_folder(path, "org/model", unlock(secret), Observer())

    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match="no file to sign"):
        attempt(tmp_path / "empty")
    with pytest.raises(UsageError, match="not a folder"):
        attempt(folder / "model.safetensors")
    (folder / "link").symlink_to(secret)
    with pytest.raises(UsageError, match="would be published"):
        attempt(folder)
    (folder / "link").rename(folder / "..\\link")
    with pytest.raises(UsageError, match="no one could pull"):
        attempt(folder)
    (folder / "..\\link").unlink()
    (folder / "link").symlink_to("gone")
    with pytest.raises(CouldNotCheck, match="link"):
        attempt(folder)
    assert not list(folder.glob("modelvet.*"))


def test_a_signature_is_for_a_whole_repo():
    assert repo_to_sign("https://huggingface.co/datasets/org/name") == "datasets/org/name"
    with pytest.raises(UsageError, match="whole repo"):
        repo_to_sign("org/model@v1")


def test_the_passphrase_comes_from_the_environment_or_a_prompt(gpg, tmp_path, monkeypatch):
    key, path = gpg.new_key(passphrase="open sesame"), tmp_path / "secret.asc"
    path.write_bytes(gpg.secret(key, passphrase="open sesame"))
    monkeypatch.setenv(PASSPHRASE_VARIABLE, "wrong")
    with pytest.raises(UsageError, match="does not unlock"):
        unlock(path)
    monkeypatch.setenv(PASSPHRASE_VARIABLE, "open sesame")
    assert b"PGP SIGNATURE" in unlock(path).sign(b"data")
    monkeypatch.delenv(PASSPHRASE_VARIABLE)
    monkeypatch.setattr("getpass.getpass", lambda prompt: "open sesame")
    monkeypatch.setattr(sys.stdin, "isatty", lambda: False)
    with pytest.raises(UsageError, match=PASSPHRASE_VARIABLE):
        unlock(path)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    assert b"PGP SIGNATURE" in unlock(path).sign(b"data")


@pytest.mark.parametrize("export", ["--export-secret-keys", "--export-secret-subkeys"])
def test_the_newest_good_subkey_signs(gpg, own_key, folder, tmp_path, export):
    gpg.add_subkey(own_key, days_ago=90)
    newest_good = gpg.add_subkey(own_key, kind="rsa2048", days_ago=80)
    gpg.add_subkey(own_key, expires="1d", days_ago=70)
    (tmp_path / "secret.asc").write_bytes(gpg.run(export, own_key))
    sign_folder(folder, "org/model", unlock(tmp_path / "secret.asc"), Observer())
    assert Sig.from_file(str(folder / SIGNATURE_NAME)).issuer_fingerprint.upper() == newest_good
    assert b"VALIDSIG" in gpg_verdict(gpg, folder)


def test_keys_that_must_not_sign(gpg, key, tmp_path):
    revoked, offline = gpg.new_key(), gpg.new_key()
    gpg.revoke(revoked, 2)
    gpg.add_subkey(offline, kind="cv25519", usage="encr")
    for data, reason in (
        (gpg.public(key), "no secret signing key"),
        (gpg.run("--export-secret-subkeys", offline), "no secret signing key"),
        (gpg.secret(gpg.new_key(expires="1d")), "expired"),
        (gpg.secret(revoked), "revoked"),
        (gpg.secret(gpg.new_key(kind="rsa1024")), "1,024 bits"),
        (gpg.secret(gpg.new_key(usage="cert")), "not a signing key"),
        (gpg.secret(key) + gpg.secret(offline), "holds 2 keys"),
        (b"text", "not an OpenPGP key"),
    ):
        (tmp_path / "secret.asc").write_bytes(data)
        with pytest.raises(UsageError, match=reason):
            unlock(tmp_path / "secret.asc")


def test_signing_warns_of_a_near_expiry(gpg, folder, tmp_path, caplog):
    (tmp_path / "secret.asc").write_bytes(gpg.secret(gpg.new_key(expires="110d")))
    sign_folder(folder, "org/model", unlock(tmp_path / "secret.asc"), Observer())
    assert "expires on" in caplog.text


def test_the_keys_command(gpg, key, keys, trust, machine):
    assert machine.cli("keys").returncode == 2
    closing = gpg.new_key("[bold]Closing", expires="145d")
    trust(closing)
    policy = f'trusted-keys = "{keys.as_posix()}"\nkey-scopes.{key} = ["org/*"]'
    (machine.cwd / "modelvet.toml").write_text(policy)
    done = machine.cli("keys")
    assert done.returncode == 0
    assert all(text in done.stdout for text in (key, closing, "[bold]Closing", "org/*"))
    done = machine.cli("keys", "--days", 60)
    assert done.returncode == 1 and f"{closing}  expires soon" in done.stdout
    trust(expired := gpg.new_key(expires="1d"))
    done = machine.cli("keys", "--trusted-keys", keys, "--days", 0)
    assert done.returncode == 1 and f"{expired}  expired" in done.stdout


@pytest.mark.parametrize(
    ("subkeys", "revoke", "attention"),
    [
        (["110d"], None, True),
        (["110d", "never"], None, True),
        (["10d"], None, True),
        (["10d", "never"], None, False),
        (["10d"], "subkey", False),
        (["never"], "key", True),
    ],
)
def test_which_subkeys_need_attention(gpg, own_key, keys, trust, subkeys, revoke, attention):
    for number, expires in enumerate(subkeys):
        gpg.add_subkey(own_key, expires=expires, days_ago=99 - number)
    gpg.add_subkey(own_key, kind="cv25519", usage="encr", expires="110d")  # never signs
    if revoke:
        gpg.revoke(own_key, 2, subkey=revoke == "subkey")
    trust(own_key)
    (loaded,) = load_keyring(Policy(trusted_keys=keys)).keys
    assert loaded.needs_attention(30) == attention
