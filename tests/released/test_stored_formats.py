"""Files that the release wrote open whole, and are really used. `testkit/release.py` made them."""

import hashlib
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from huggingface_hub import constants

from modelvet_hub import audit, safe_snapshot_download, scan
from modelvet_hub.bundle import load_model
from testkit import models, release, release_folder
from testkit.machine import blocked_by, findings
from testkit.release import FIXTURES, MIB

POLICY = FIXTURES / "modelvet.toml"


@pytest.fixture(autouse=True)
def served(hub):
    for name, files in release.repos().items():
        hub.add(name, files)


@pytest.fixture
def stores(hub, here):
    """The machine, with the release's cache, audit memory and local folder `local`."""
    root = here.home.parent
    with tarfile.open(FIXTURES / "stores.tar.xz") as archive:
        archive.extractall(root, filter="tar")
    for listing in root.glob("**/listings/*.json"):
        listing.write_text(listing.read_text().replace(release.ENDPOINT, hub.endpoint))
    for journal in root.glob("**/staging-1/*/written"):
        journal.touch()  # an unfinished download is kept for seven days only
    return here


def test_each_key_of_the_policy_file_takes_effect(hub, here):
    pickled = {"extra.pkl": models.CODE_PICKLE}
    remote_code = {"config.json": '{"auto_map": {"AutoModel": "m.M"}}', "m.py": "pass"}
    long_key = models.gguf({"general.architecture": "llama", "k" * 300: 1})
    hub.add("org/legacy-1", pickled)
    cases = {
        "org/new": (pickled, "pickle.code"),
        "other/m": ({"a.txt": "a"}, "policy.publisher"),
        "google-old/m": ({"a.txt": "a"}, "policy.publisher"),
        "org/huge": ({"m.safetensors": release.zero_weights(20 * MIB)}, "policy.size"),
        "org/code": (remote_code, "repo.remote-code"),
    }
    for name, (files, rule) in cases.items():
        hub.add(name, files)
        assert blocked_by(audit(name, policy=POLICY).to_dict()) == {rule}
    waived = audit("org/legacy-1", policy=POLICY).to_dict()
    assert waived["outcome"] == "accepted" and findings(waived)[0]["waiver"] == "Reviewed."
    hub.add("org/lenient", {"m.gguf": long_key})
    assert audit("org/lenient").outcome == "accepted"
    assert audit("org/lenient", policy=POLICY).outcome == "rejected"


def test_the_lock_file_pins_its_commit_and_its_bytes(hub, here):
    lock = FIXTURES / "modelvet.lock"
    (locked,) = json.loads(lock.read_text())["repos"]
    hub.add("org/m", {"config.json": "{ }"})
    (repo,) = audit("org/m", lockfile=lock).repos
    assert (repo.outcome, repo.commit) == ("accepted", locked["commit"])
    assert {file.path: file.sha256 for file in repo.files if file.outcome != "skipped"} == {
        path: pin["sha256"] for path, pin in locked["files"].items()
    }
    commits = hub.repos["org/m"].commits
    commits[locked["commit"]]["config.json"] = commits[hub.repos["org/m"].refs["main"]][
        "config.json"
    ]
    assert blocked_by(audit("org/m", lockfile=lock).to_dict()) == {"lock.changed-file"}


def test_the_signed_manifest_vouches_for_its_files_and_no_others(hub, here):
    pytest.importorskip("pysequoia")
    hub.add_folder("org/signed", FIXTURES / "signed")
    (repo,) = audit("org/signed", policy=POLICY).repos
    assert repo.outcome == "accepted" and "Publisher" in repo.signer
    changed = shutil.copytree(FIXTURES / "signed", here.cwd / "changed")
    (changed / "model.safetensors").write_bytes(release.zero_weights(16)[:-1] + b"!")
    assert "signature.changed-file" in blocked_by(scan(changed, policy=POLICY).to_dict())


@pytest.mark.parametrize("name", ["bundle", "bundle.tar.gz"])
def test_the_bundle_loads_with_all_its_parts(here, name):
    pytest.importorskip("pysequoia")
    model = load_model(FIXTURES / name, trusted_keys=FIXTURES / "keys")
    assert (model.labels, model.raw, model.predict(2)) == (["ham", "spam"], b"raw", -2)


both_stores = pytest.mark.parametrize(
    "options", [{}, {"local_dir": "local"}], ids=["cache", "local-dir"]
)


@both_stores
def test_the_listing_spares_a_request_and_shows_what_is_missing(hub, stores, options, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder = Path(safe_snapshot_download("org/m", **options))  # whole, though a file was left out
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert safe_snapshot_download("org/m", **options) == str(folder)
    assert hub.bytes_sent() == 0 and "tree" not in {request.kind for request in hub.log}
    (folder / "config.json").unlink()
    if options:  # or the cache would fill the gap
        shutil.rmtree(stores.cache)
    done = stores.cli(
        *("pull", "org/m", *(["--local-dir", "local"] if options else [])),
        env={"HF_HUB_OFFLINE": "1"},
    )
    assert done.returncode == 3 and "config.json" in done.stderr


@both_stores
def test_the_receipt_spares_hashing(hub, stores, options):
    root = stores.cwd / "local" if options else stores.cache / "models--org--m"
    weights = next(root.glob("**/model.safetensors")).resolve()
    # Only a hash would notice this byte.
    changed = weights.read_bytes()[:-1] + b"!"
    weights.write_bytes(changed)
    os.utime(weights, (0, 0))
    # A receipt is tied to a path and an inode, which unpacking has changed.
    (receipt,) = root.glob("**/receipts/*")
    stamp = [weights.stat().st_ino, len(changed), 0]
    moved = receipt.with_name(hashlib.sha256(bytes(weights)).hexdigest()[:32])
    moved.write_text(json.dumps(json.loads(receipt.read_text()) | {"stamp": stamp}))
    safe_snapshot_download("org/m", **options)
    assert weights.read_bytes() == changed and hub.bytes_sent("model.safetensors") == 0


def test_the_unfinished_download_is_resumed(hub, stores):
    weights = Path(safe_snapshot_download("org/large")) / "model.safetensors"
    assert weights.read_bytes() == release.repos()["org/large"]["model.safetensors"]
    assert 4 * MIB <= hub.bytes_sent() < 5 * MIB  # of 12
    assert not list(stores.cache.glob("*/.modelvet/staging*/*"))


def test_what_the_older_checks_remembered_is_kept_but_not_believed(hub, stores):
    remembered = {path: path.read_bytes() for path in stores.home.glob("assets/*/audit-1/*/*")}
    report = audit(["org/m", "org/bad"])
    assert [repo.outcome for repo in report.repos] == ["accepted", "rejected"]
    assert hub.bytes_sent("model.safetensors") > 0
    assert remembered and all(path.read_bytes() == data for path, data in remembered.items())


def test_an_update_that_the_release_was_killed_in_is_finished_offline(hub, here):
    with tarfile.open(release_folder.FIXTURES / "interrupted-update.tar.xz") as archive:
        archive.extractall(here.cwd, filter="tar")
    for listing in here.cwd.glob("**/listings/*.json"):
        listing.write_text(listing.read_text().replace(release.ENDPOINT, hub.endpoint))
    assert scan("local").outcome == "error"
    safe_snapshot_download("org/m", local_dir="local", local_files_only=True)
    assert {p.name: p.read_bytes() for p in Path("local").glob("[!.]*")} == release_folder.NEW
