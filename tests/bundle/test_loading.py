"""Nothing is deserialised until everything is checked."""

import json
import os
import sys
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import pytest

from modelvet_hub.bundle import load_model, loading, register_serializer
from modelvet_hub.model.errors import CouldNotCheck, UsageError
from modelvet_hub.policy.policy import KEYS_VARIABLE, Policy
from modelvet_hub.report.public import ModelRejectedError
from modelvet_hub.trust.manifest import (
    MANIFEST_NAME,
    SIGNATURE_NAME,
    Manifest,
    Pin,
    manifest_bytes,
    needs_no_signature,
)
from modelvet_hub.trust.openpgp.secret_key import unlock
from testkit.checkpoints import zip_of
from testkit.models import CODE_PICKLE
from testkit.publisher import Publisher, files_in

DESCRIPTION, LAST = "modelvet.bundle.json", "parts/2-last/part.dat"


@pytest.fixture
def folder(publisher, tmp_path, deserialised):
    model = SimpleNamespace(first="one", last=b"two")
    return publisher.save(model, tmp_path / "bundle", parts={"first": "witness", "last": "bytes"})


def rules_refusing(load, *arguments, **options):
    with pytest.raises(ModelRejectedError) as raised:
        load(*arguments, **options)
    (repo,) = raised.value.report.repos
    return {finding.rule for _, finding in repo.all_findings() if finding.blocks}


def sign_unchecked(publisher, folder):
    files = {name: data for name, data in files_in(folder).items() if not needs_no_signature(name)}
    pins = {name: Pin(len(data), sha256(data).hexdigest()) for name, data in files.items()}
    data = manifest_bytes(Manifest("org/model", pins), datetime.now(UTC))
    (folder / MANIFEST_NAME).write_bytes(data)
    (folder / SIGNATURE_NAME).write_bytes(unlock(publisher.secret).sign(data))


@pytest.mark.parametrize(
    ("name", "data", "rule"),
    [
        (LAST, b"TWO", "signature.changed-file"),
        ("model.pkl", CODE_PICKLE, "signature.changed-file"),
        ("samples.pkl", CODE_PICKLE, "signature.changed-file"),
        (DESCRIPTION, b"{}", "signature.changed-file"),
        (LAST, None, "signature.missing-file"),
        ("extra.txt", b"", "signature.unlisted-file"),
        (MANIFEST_NAME, b"{}", "signature.invalid"),
        (SIGNATURE_NAME, None, "signature.missing"),
    ],
)
def test_tampering(publisher, folder, deserialised, capsys, name, data, rule):
    if data is None:
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(data)
    lenient = Policy(allow=["pickle.code"], require_signature=False)
    assert rules_refusing(publisher.load, folder, policy=lenient) == {rule}
    assert (deserialised, capsys.readouterr().out) == ([], "")


def test_another_publishers_key(folder, tmp_path, deserialised):
    stranger = Publisher(tmp_path / "stranger")
    assert rules_refusing(stranger.load, folder) == {"signature.unknown-signer"}
    assert deserialised == []


def test_keys_may_come_from_the_policy_or_the_environment(publisher, folder, monkeypatch):
    with pytest.raises(UsageError, match="No key is trusted"):
        load_model(folder)
    assert load_model(folder, policy=Policy(trusted_keys=publisher.keys)).first == "one"
    monkeypatch.setenv(KEYS_VARIABLE, str(publisher.keys))
    assert load_model(folder).first == "one"


def test_key_scopes_apply(publisher, folder):
    scopes = {unlock(publisher.secret).public.fingerprint: ["other/*"]}
    rules = rules_refusing(publisher.load, folder, policy=Policy(key_scopes=scopes))
    assert rules == {"signature.out-of-scope"}


def test_a_signature_does_not_excuse_bad_structure(publisher, folder, deserialised):
    (folder / "weights.safetensors").write_bytes(b"\xff" * 64)
    sign_unchecked(publisher, folder)
    (rule,) = rules_refusing(publisher.load, folder)
    assert rule.startswith("safetensors.") and deserialised == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"serializer": "torch"}, "no serializer 'torch'"),
        ({"file": "../publisher/secret.asc"}, "absent from the signed files"),
        ({"file": ".gitignore"}, "absent from the signed files"),
        ({"file": None}, "each part needs"),
        ({"version": 2}, "newer modelvet-hub"),
    ],
)
def test_a_description_that_cannot_be_followed(publisher, folder, deserialised, change, words):
    document = json.loads((folder / DESCRIPTION).read_bytes())
    (document if "version" in change else document["parts"]["last"]).update(change)
    (folder / DESCRIPTION).write_text(json.dumps(document))
    (folder / ".gitignore").write_text("anyone may change this")
    sign_unchecked(publisher, folder)
    with pytest.raises(UsageError, match=words):
        publisher.load(folder)
    assert deserialised == []


def test_a_signed_folder_that_is_no_bundle(publisher, folder):
    (folder / DESCRIPTION).unlink()
    sign_unchecked(publisher, folder)
    with pytest.raises(UsageError, match="not a bundle"):
        publisher.load(folder)


def test_a_file_changed_just_after_the_check(publisher, folder, deserialised, monkeypatch):
    def scan_then_tamper(*arguments, scan=loading.scan, **options):
        report = scan(*arguments, **options)
        (folder / LAST).write_bytes(b"TWO")
        return report

    monkeypatch.setattr(loading, "scan", scan_then_tamper)
    assert rules_refusing(publisher.load, folder) == {"signature.changed-file"}
    assert deserialised == []


def test_a_file_changed_while_loading_is_not_read(publisher, folder):
    register_serializer("witness", save=print, load=lambda _: (folder / LAST).write_bytes(b"TWO"))
    assert publisher.load(folder).last == b"two"
    assert (folder / LAST).read_bytes() == b"TWO"


def test_an_unreadable_file_is_no_pass(publisher, folder, deserialised):
    (folder / LAST).unlink()
    (folder / LAST).symlink_to("gone")
    with pytest.raises(CouldNotCheck, match="link"):
        publisher.load(folder)
    assert deserialised == []


def test_a_mistyped_path_is_not_sought_on_the_hub(publisher, tmp_path, hub):
    for source in ("models/bundle.tar.gz", "./bundle", str(tmp_path / "x"), tmp_path / "x"):
        with pytest.raises(FileNotFoundError, match="no bundle at"):
            publisher.load(source)
    assert hub.log == []


def test_from_the_hub_and_then_offline(publisher, folder, hub, monkeypatch):
    hub.add("org/model", files_in(folder) | {".gitattributes": "*.pkl filter=lfs"})
    assert publisher.load("org/model").last == b"two"
    hub.log.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert publisher.load("org/model").last == b"two"
    assert hub.log == []


def test_a_revision_a_token_and_a_cache_of_ones_own(publisher, folder, hub, here, tmp_path):
    hub.add_folder("org/model", folder, revision="v1", token="hf_test")
    options = {"token": "hf_test", "cache_dir": tmp_path / "cache"}
    assert publisher.load("org/model@v1", **options).first == "one"
    assert publisher.load("org/model", revision="v1", **options).first == "one"
    assert here.published() == []
    with pytest.raises(UsageError, match="is a cache"):
        publisher.load(tmp_path / "cache")


def test_refusals_from_the_hub_leave_the_cache_empty(publisher, folder, hub, here, deserialised):
    files = files_in(folder)
    hub.add("org/copy", files)
    hub.add("org/model", files | {LAST: b"TWO"})
    assert rules_refusing(publisher.load, "org/copy") == {"signature.wrong-repo"}
    assert rules_refusing(publisher.load, "org/model") == {"signature.changed-file"}
    del files[SIGNATURE_NAME]
    hub.add("org/model", files)
    assert rules_refusing(publisher.load, "org/model") == {"signature.missing"}
    assert (deserialised, here.published()) == ([], [])


def test_a_cached_file_changed_in_place(publisher, folder, hub, here, deserialised):
    hub.add_folder("org/model", folder)
    publisher.load("org/model")
    deserialised.clear()
    (cached,) = here.cache.glob(f"*/snapshots/*/{LAST}")
    before = cached.stat()
    cached.chmod(0o644)
    cached.write_bytes(b"TWO")
    os.utime(cached, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ModelRejectedError):
        publisher.load(cached.parents[2])
    assert deserialised == []
    assert publisher.load("org/model").last == b"two"  # the pull fetches it again


def test_the_example_runs(here):
    done = here.python("-m", "examples.signed_bundle", cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    for words in ("-> spam", "-> ham", "signature.changed-file", "ModelValidationError"):
        assert words in done.stdout


def test_without_the_extra(publisher, folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pysequoia", None)
    with pytest.raises(CouldNotCheck, match="pip install"):
        publisher.load(folder)
    with pytest.raises(CouldNotCheck, match="pip install"):
        publisher.save(SimpleNamespace(), tmp_path / "new")


def test_a_keras_part_is_covered_by_the_signature(publisher, tmp_path):
    archive = zip_of([("config.json", b"{}"), ("metadata.json", b'{"keras_version": "3"}')])
    register_serializer(
        "keras",
        save=lambda data, path: path.write_bytes(data),
        load=Path.read_bytes,
        suffix=".keras",
    )
    saved = publisher.save(
        SimpleNamespace(net=archive), tmp_path / "b.tar.gz", parts={"net": "keras"}
    )
    assert publisher.load(saved).net == archive
