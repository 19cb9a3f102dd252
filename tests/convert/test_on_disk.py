"""Converted files on the disk: what `scan`, a signature and later pulls make of them."""

from pathlib import Path

import pytest

from testkit.machine import blocked_by, words
from testkit.openssf import EcKey, statement
from testkit.tensors import saved, weights

MODEL = {"config.json": b"{}", "pytorch_model.bin": saved(weights())}
PLACES = pytest.mark.parametrize("place", [(), ("--local-dir", "model")], ids=["cache", "folder"])


def pull(machine, *arguments, **options) -> Path:
    done = machine.cli("pull", "org/m", "--convert", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


@PLACES
def test_a_scan_holds_a_conversion_to_its_locked_source(place, hub, machine):
    hub.add("org/m", MODEL)
    assert machine.cli("lock", "org/m", "--convert").returncode == 0
    result = pull(machine, "--locked", *place) / "model.safetensors"
    scanned = place[1:]
    assert machine.cli("scan", "--locked", *scanned).returncode == 0
    result.write_bytes(result.read_bytes()[:-1] + b"\x01")
    assert machine.cli("scan", "--locked", *scanned).returncode == 1


@PLACES
def test_a_signature_binds_the_source(place, hub, machine, tmp_path):
    key = EcKey(tmp_path)
    (machine.cwd / "modelvet.toml").write_text(
        f"require-signature = true\n[[signers]]\nrepos = ['org/*']\npublic-key = '{key.public}'\n"
    )
    signed = MODEL | {"model.sig": key.sign(statement(MODEL))}
    hub.add("org/m", signed)
    folder = pull(machine, *place)
    assert pull(machine, *place, env={"HF_HUB_OFFLINE": "1"}) == folder
    assert machine.cli("scan", *place[1:]).returncode == 0
    hub.add("org/m", signed | {"pytorch_model.bin": saved(weights(1))})
    report = machine.report("pull", "org/m", "--convert", *place)[1]
    assert "signature.changed-file" in blocked_by(report)


@PLACES
@pytest.mark.parametrize("banned", ["repo", "source", "result"])
def test_a_ban_reaches_a_conversion(banned, place, hub, machine):
    hub.add("org/m", MODEL)
    repo = machine.report("pull", "org/m", "--convert", *place)[1]["repos"][0]
    file, result = repo["files"][1], Path(repo["path"], "model.safetensors")
    digests = {"source": file["sha256"], "result": file["converted"]["sha256"]}
    subject = "org/m" if banned == "repo" else f"sha256:{digests[banned]}"
    assert machine.cli("deny", subject, "--reason", "Bad.").returncode == 0
    assert blocked_by(machine.report("pull", "org/m", "--convert", *place)[1]) == {"policy.denied"}
    assert machine.cli("scan", "--quarantine", *place[1:]).returncode == 1
    assert not result.exists() and not list(machine.cache.glob("**/converted-1/blobs/*"))
    assert machine.cli("scan", "--restore", *place[1:]).returncode == 0
    assert result.exists()


def test_a_policy_in_a_converted_folder_is_the_publishers(hub, machine):
    hub.add("org/m", MODEL | {"modelvet.toml": 'allow = ["pickle.tensors-only"]\n'})
    assert machine.cli("pull", "org/m", cwd=pull(machine)).returncode == 1


def test_an_outdated_conversion_in_a_local_folder_is_pointed_out(hub, machine):
    waived = ("pull", "org/m", "--local-dir", "model", "--allow", "pickle.tensors-only")
    hub.add("org/m", MODEL)
    pull(machine, "--local-dir", "model")
    assert "model.safetensors" not in machine.cli(*waived).stderr
    hub.add("org/m", {"pytorch_model.bin": saved(weights(1)), "config.json": b"{}"})
    assert "no longer has 'model.safetensors'" in words(machine.cli(*waived).stderr)
    assert "no longer has" not in words(machine.cli(*waived[:4], "--convert").stderr)
