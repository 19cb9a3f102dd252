"""Signed repos at the gate: pull, audit, scan and the drop-ins, against the loopback Hub."""

import random
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import pytest

from modelvet_hub import (
    ModelRejectedError,
    Policy,
    audit,
    safe_hf_hub_download,
    safe_snapshot_download,
    scan,
)
from modelvet_hub.trust.manifest import MANIFEST_NAME, SIGNATURE_NAME, Manifest, Pin, manifest_bytes
from modelvet_hub.trust.openpgp.verify import MAX_SIGNATURE_BYTES, SIZE_LIMITS
from testkit import models
from testkit.hub import Blob
from testkit.machine import blocked_by, findings, outcomes, words
from testkit.publisher import files_in

REPO, WEIGHTS = "org/model", "model.safetensors"
FILES = {
    WEIGHTS: models.safetensors(2 << 20),
    "config.json": b'{"layers": 1}',
    "head.pkl": models.CODE_PICKLE,
    "vocab.dat": b"\0" + random.Random(0).randbytes(300_000),  # in git, and not read whole
}
OTHER_WEIGHTS = models.safetensors(2 << 20, seed=1)
CHANGES = {
    "weights": ({WEIGHTS: OTHER_WEIGHTS}, "changed-file"),
    "size": ({WEIGHTS: models.safetensors(1 << 20)}, "changed-file"),
    "small-git-file": ({"config.json": b'{"layers": 2}'}, "changed-file"),
    "large-git-file": ({"vocab.dat": FILES["vocab.dat"][:-4] + b"else"}, "changed-file"),
    "pickle": ({"head.pkl": models.CODE_PICKLE.replace(b"inert", b"other")}, "changed-file"),
    "removed": ({"config.json": None}, "missing-file"),
    "added": ({"adapter/config.json": b"{}"}, "unlisted-file"),
    "manifest": ({MANIFEST_NAME: b"{}"}, "invalid"),
    "huge-signature": ({SIGNATURE_NAME: bytes(MAX_SIGNATURE_BYTES + 1)}, "invalid"),
}


@pytest.fixture
def signed(gpg, key):
    def signed(files=FILES, repo=REPO, by=key):
        pins = {name: Pin(len(data), sha256(data).hexdigest()) for name, data in files.items()}
        data = manifest_bytes(Manifest(repo, pins), datetime.now(UTC))
        return files | {MANIFEST_NAME: data, SIGNATURE_NAME: gpg.sign(data, by)}

    return signed


@pytest.fixture
def required(keys):
    return Policy(trusted_keys=keys, require_signature=True)


@pytest.fixture
def flags(keys):
    return "--trusted-keys", keys, "--require-signature"


@pytest.fixture
def everywhere(hub, here, tmp_path):
    """The signature rules that block in an audit, a scan and a pull, which must all agree."""

    def everywhere(files, policy):
        files = {name: data for name, data in files.items() if data is not None}
        hub.add(REPO, files)
        for name, data in files.items():
            (tmp_path / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "copy" / name).write_bytes(data)
        reports = [audit(REPO, policy=policy), scan(tmp_path / "copy", policy=policy)]
        with pytest.raises(ModelRejectedError) as raised:
            safe_snapshot_download(REPO, policy=policy)
        assert here.published() == []
        assert hub.bytes_sent(WEIGHTS) < 1 << 20
        audited, scanned, pulled = (
            {rule for rule in blocked_by(report.to_dict()) if not rule.startswith("pickle.")}
            for report in (*reports, raised.value.report)
        )
        assert audited == scanned == pulled
        return pulled

    return everywhere


def refusal(download, *arguments, **options):
    with pytest.raises(ModelRejectedError) as raised:
        download(REPO, *arguments, **options)
    return blocked_by(raised.value.report.to_dict())


def test_the_commands_name_the_signer_online_and_offline(hub, machine, signed, key, flags):
    hub.add(REPO, signed() | {".gitattributes": "*.pkl filter=lfs"})
    offline = {"HF_HUB_OFFLINE": "1"}
    for arguments, env in (
        (("audit", REPO), {}),
        (("pull", REPO), {}),
        (("pull", REPO), offline),
        (("scan",), offline),
    ):
        hub.log.clear()
        code, report = machine.report(*arguments, *flags, env=env)
        assert code == 0 and key in report["repos"][0]["signer"]
        assert outcomes(report)["head.pkl"] == "accepted"
        assert bool(hub.log) != bool(env)
    done = machine.cli("pull", REPO, *flags)
    assert key in words(done.stdout + done.stderr)
    assert files_in(Path(done.stdout.splitlines()[-1])).items() >= FILES.items()


def test_the_commands_refuse_changed_weights_before_they_move(hub, machine, signed, keys):
    hub.add(REPO, signed() | {WEIGHTS: OTHER_WEIGHTS})
    for command in ("audit", "pull"):
        code, report = machine.report(command, REPO, "--trusted-keys", keys)
        assert (code, blocked_by(report)) == (1, {"signature.changed-file"})
    assert machine.published() == [] and hub.bytes_sent(WEIGHTS) < 1 << 20
    assert machine.cli("pull", REPO, "--allow", "signature.changed-file").returncode == 2


@pytest.mark.parametrize("require", [True, False])
@pytest.mark.parametrize(("change", "rule"), CHANGES.values(), ids=CHANGES)
def test_a_trusted_signature_that_does_not_match(everywhere, signed, keys, change, rule, require):
    policy = Policy(trusted_keys=keys, require_signature=require)
    assert everywhere(signed() | change, policy) == {f"signature.{rule}"}


@pytest.mark.parametrize("absent", [MANIFEST_NAME, SIGNATURE_NAME])
def test_half_a_signature(everywhere, signed, required, absent):
    assert everywhere(signed() | {absent: None}, required) == {"signature.missing"}


def test_an_unsigned_repo(everywhere, key, keys, required):
    assert everywhere(FILES, required) == {"signature.missing"}
    assert audit(REPO, policy=Policy(trusted_keys=keys)).outcome == "accepted"


def test_an_unknown_signer_vouches_for_nothing(everywhere, signed, gpg, keys, required):
    assert everywhere(signed(by=gpg.new_key()), required) == {"signature.unknown-signer"}
    optional = Policy(trusted_keys=keys)
    report = audit(REPO, policy=optional).to_dict()
    assert (report["outcome"], report["repos"][0]["signer"]) == ("accepted", None)
    assert "signature.not-checked" in {finding["rule"] for finding in findings(report)}
    assert refusal(safe_hf_hub_download, "head.pkl", policy=optional) == {"pickle.code"}


def test_a_key_outside_its_scope(everywhere, signed, key, keys):
    policy = Policy(trusted_keys=keys, key_scopes={key: ["other/*"]})
    assert everywhere(signed(), policy) == {"signature.out-of-scope"}


def test_a_signature_does_not_excuse_bad_structure(everywhere, signed, required):
    (rule,) = everywhere(signed(FILES | {WEIGHTS: FILES[WEIGHTS][:-1]}), required)
    assert rule.startswith("safetensors.")


def test_a_manifest_for_another_repo(hub, here, signed, keys):
    hub.add(REPO, signed(repo="org/other"))
    policy = Policy(trusted_keys=keys)
    assert refusal(safe_snapshot_download, policy=policy) == {"signature.wrong-repo"}
    safe_snapshot_download(REPO)  # with no keys, the signature is not looked at
    assert blocked_by(scan(policy=policy).to_dict()) == {"signature.wrong-repo"}


def test_a_dataset_is_signed_under_its_own_name(hub, here, signed, required):
    hub.add(f"datasets/{REPO}", signed(repo=f"datasets/{REPO}"))
    folder = safe_snapshot_download(REPO, repo_type="dataset", policy=required)
    assert files_in(Path(folder)).items() >= FILES.items()


@pytest.mark.parametrize("local", [False, True], ids=["cache", "local-dir"])
def test_one_file_alone_and_then_offline(hub, here, signed, required, tmp_path, local):
    hub.add(REPO, signed())
    options = {"policy": required, "local_dir": tmp_path / "out" if local else None}
    path = safe_hf_hub_download(REPO, "head.pkl", **options)
    assert Path(path).read_bytes() == models.CODE_PICKLE
    assert hub.bytes_sent(WEIGHTS) == hub.bytes_sent("vocab.dat") == 0
    hub.log.clear()
    assert safe_hf_hub_download(REPO, "head.pkl", local_files_only=True, **options) == path
    assert scan(path, policy=required).outcome == "accepted"
    assert hub.log == []


def test_some_files_by_pattern(hub, here, signed, required):
    hub.add(REPO, signed())
    folder = safe_snapshot_download(REPO, allow_patterns="*.pkl", policy=required)
    assert set(files_in(Path(folder))) == {"head.pkl", MANIFEST_NAME, SIGNATURE_NAME}


def test_one_file_alone_is_still_compared(hub, here, signed, required):
    hub.add(REPO, signed() | {WEIGHTS: OTHER_WEIGHTS, "new.json": b"{}"})
    for name, rule in ((WEIGHTS, "changed-file"), ("new.json", "unlisted-file")):
        assert f"signature.{rule}" in refusal(safe_hf_hub_download, name, policy=required)
    assert here.published() == []


def test_a_signed_file_that_was_removed_is_not_merely_absent(hub, here, signed, required):
    """Loaders take "no such file" for an answer, and carry on without it."""
    files = signed()
    del files["config.json"]
    hub.add(REPO, files)
    rules = refusal(safe_hf_hub_download, "config.json", policy=required)
    assert rules == {"signature.missing-file"}


def test_a_hub_that_lists_the_signed_digest_and_serves_other_bytes(hub, here, signed, required):
    lie = Blob(OTHER_WEIGHTS, digest=sha256(FILES[WEIGHTS]).hexdigest())
    hub.add(REPO, signed() | {WEIGHTS: lie})
    assert refusal(safe_snapshot_download, policy=required) <= {
        "transfer.digest-mismatch",
        "signature.changed-file",
    }
    assert here.published() == []


def test_a_cached_copy_is_judged_again(hub, here, signed, required, gpg, own_key, trust):
    hub.add(REPO, signed(by=own_key))
    safe_snapshot_download(REPO, policy=required)
    assert refusal(safe_hf_hub_download, "head.pkl") == {"pickle.code"}  # with no keys
    gpg.revoke(own_key, 1)
    trust(own_key)
    for offline in (False, True):
        rules = refusal(safe_snapshot_download, policy=required, local_files_only=offline)
        assert rules == {"signature.revoked-key"}
    assert blocked_by(audit(REPO, policy=required).to_dict()) == {"signature.revoked-key"}


def test_an_unsigned_cached_copy_is_refused_offline(hub, here, key, required):
    commit = hub.add(REPO, FILES)
    safe_hf_hub_download(REPO, WEIGHTS)
    for options in ({"local_files_only": True}, {"revision": commit}):
        rules = refusal(safe_hf_hub_download, WEIGHTS, policy=required, **options)
        assert rules == {"signature.missing"}


@pytest.mark.parametrize("local", [False, True], ids=["cache", "local-dir"])
def test_a_file_changed_on_disk_after_the_pull(hub, here, signed, required, tmp_path, local):
    hub.add(REPO, signed())
    options = {"policy": required, "local_dir": tmp_path / "out" if local else None}
    folder = Path(safe_snapshot_download(REPO, **options))
    (folder / WEIGHTS).chmod(0o644)
    (folder / WEIGHTS).write_bytes(OTHER_WEIGHTS)
    assert scan(folder, policy=required).outcome == "rejected"
    with pytest.raises(OSError):  # refused, or not on this disk; never delivered
        safe_snapshot_download(REPO, local_files_only=True, **options)
    safe_snapshot_download(REPO, **options)
    assert (folder / WEIGHTS).read_bytes() == FILES[WEIGHTS]


@pytest.mark.parametrize("locked_with_keys", [True, False])
def test_one_quant_of_a_signed_repo_can_be_locked(hub, machine, signed, keys, locked_with_keys):
    hub.add(REPO, signed({"m-Q4_0.gguf": models.gguf(), "m-Q8_0.gguf": models.gguf(seed=1)}))
    trust = ["--trusted-keys", keys, "--require-signature"]
    assert machine.cli("lock", f"{REPO}:Q4_0", *(trust if locked_with_keys else [])).returncode == 0
    code, report = machine.report("pull", f"{REPO}:Q4_0", "--locked", *trust)
    assert code == 0 and report["repos"][0]["signer"]
    assert (MANIFEST_NAME in outcomes(report)) == locked_with_keys


@pytest.mark.parametrize("name", SIZE_LIMITS)
def test_an_oversized_manifest_or_signature_is_not_fetched(hub, here, signed, required, name):
    hub.add(REPO, signed() | {name: Blob(b"", SIZE_LIMITS[name] + 1, lfs=True, digest="0" * 64)})
    (finding,) = findings(audit(REPO, policy=required).to_dict())
    assert finding["rule"] == "signature.invalid" and "over the limit" in finding["message"]
    assert not any(request.path == name for request in hub.log)
