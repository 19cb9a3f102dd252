"""Repos with a `model.sig` at each door, and `sign` beside the real model-signing tool."""

from datetime import UTC, datetime
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from modelvet_hub import (
    ModelRejectedError,
    Policy,
    audit,
    guard,
    safe_hf_hub_download,
    safe_snapshot_download,
    scan,
)
from modelvet_hub.api import signing
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.observer import Observer
from modelvet_hub.trust.key_files import PASSPHRASE_VARIABLE
from modelvet_hub.trust.manifest import MANIFEST_NAME, SIGNATURE_NAME, Manifest, Pin, manifest_bytes
from testkit import models
from testkit.hub import Blob, Reply
from testkit.machine import blocked_by, findings, outcomes, words
from testkit.openssf import AUTHORITY, CODE_SIGNING, EcKey, statement, statement_v0_2, usage
from testkit.publisher import Publisher, files_in

REPO, WEIGHTS = "acme/model", "model.safetensors"
FILES = {WEIGHTS: models.safetensors(2 << 20), "config.json": b"{}", "head.pkl": models.CODE_PICKLE}
OTHER_USAGE = usage(signs_certificates=True)
CHANGES = {
    "weights": ({WEIGHTS: models.safetensors(2 << 20, seed=1)}, "changed-file"),
    "git-file": ({"config.json": b"[]"}, "changed-file"),
    "removed": ({"config.json": None}, "missing-file"),
    "added": ({"sub/.gitignore": b"x"}, "unlisted-file"),
    "rubbish": ({"model.sig": b"{}"}, "invalid"),
}


@pytest.fixture
def signer(tmp_path):
    return EcKey(tmp_path)


@pytest.fixture
def signed(signer):
    return lambda files=FILES, **how: files | {"model.sig": signer.sign(statement(files, **how))}


@pytest.fixture
def trusting(signer):
    table = {"repos": ["acme/*"], "public-key": signer.public}
    return lambda **more: Policy(signers=[table], **more)


def write(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def blocked(report):
    return blocked_by(report.to_dict())


def test_a_signed_repo_passes_every_door_and_then_offline(hub, here, signer, signed):
    hub.add(REPO, signed() | {".gitattributes": "added by the Hub"})
    (here.cwd / "keys").mkdir()
    (here.cwd / "keys/acme.pem").write_bytes(signer.public.read_bytes())
    (here.cwd / "modelvet.toml").write_text(
        'require-signature = ["acme/*"]\n[[signers]]\nrepos = ["acme/*"]\n'
        'public-key = "keys/acme.pem"\n'
    )
    for arguments in (("audit", REPO), ("pull", REPO, "head.pkl"), ("pull", REPO), ("scan",)):
        code, report = here.report(*arguments, cwd=here.cwd / "keys")
        assert code == 0 and report["repos"][0]["signer"].startswith("acme.pem (")
        assert outcomes(report)["head.pkl"] == "accepted"
    assert "Signed by acme.pem" in here.cli("lock", REPO).stdout
    for arguments in ((), (WEIGHTS,), ("--locked",)):
        assert here.cli("pull", REPO, *arguments, env={"HF_HUB_OFFLINE": "1"}).returncode == 0


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_is_refused_before_weights_move(hub, here, tmp_path, signed, trusting, change):
    edits, rule = CHANGES[change]
    files = {path: data for path, data in (signed() | edits).items() if data is not None}
    hub.add(REPO, files)
    with pytest.raises(ModelRejectedError) as refusal:
        safe_snapshot_download(REPO, policy=trusting())
    folder = scan(write(tmp_path / "folder", files), policy=trusting(require_signature=True))
    for report in (refusal.value.report, audit(REPO, policy=trusting()), folder):
        assert blocked(report) == {f"signature.{rule}"}
    assert here.published() == []
    assert sum(r.sent for r in hub.log if r.path == WEIGHTS) < len(FILES[WEIGHTS]) // 2


def test_one_file_and_the_guard(hub, here, signed, trusting):
    import huggingface_hub

    hub.add(REPO, signed() | {"config.json": b"[]"})
    with pytest.raises(ModelRejectedError, match="changed-file"):
        safe_hf_hub_download(REPO, "config.json", policy=trusting())
    with guard(trusting()), pytest.raises(ModelRejectedError, match="changed-file"):
        huggingface_hub.hf_hub_download(REPO, "config.json")


def test_a_hub_that_lists_the_signed_digest_but_sends_other_bytes(hub, here, signed, trusting):
    lie = Blob(CHANGES["weights"][0][WEIGHTS], digest=sha256(FILES[WEIGHTS]).hexdigest())
    hub.add(REPO, signed() | {WEIGHTS: lie})
    with pytest.raises(ModelRejectedError, match="digest-mismatch"):
        safe_snapshot_download(REPO, policy=trusting())
    assert here.published() == []


def test_a_model_sig_that_is_not_the_listed_one(hub, here, signed, trusting):
    files = signed({WEIGHTS: FILES[WEIGHTS]})
    hub.add(REPO, files | {"model.sig": Blob(files["model.sig"], digest="0" * 40)})
    (repo,) = audit(REPO, policy=trusting()).repos
    assert repo.signer is None and [f.rule for f in repo.findings] == ["transfer.digest-mismatch"]


def test_a_bundle_is_not_loaded_on_the_word_of_a_model_sig(tmp_path, signer, trusting):
    publisher = Publisher(tmp_path / "publisher")
    folder = write(tmp_path / "bundle", FILES)
    signing.sign_with_key_file(folder, None, signer.secret, Observer())
    with pytest.raises(ModelRejectedError, match=r"signature\.missing"):
        publisher.load(folder, policy=trusting())


def test_an_ignored_file_gets_the_ordinary_checks(hub, here, signed, trusting):
    hub.add(REPO, signed(ignore_paths=["extra"]) | {"extra/x.pkl": models.CODE_PICKLE})
    with pytest.raises(ModelRejectedError) as refusal:
        safe_hf_hub_download(REPO, "extra/x.pkl", policy=trusting(require_signature=True))
    assert blocked(refusal.value.report) == {"pickle.code"}


def test_a_report_tells_signed_files_from_ignored_ones(here, tmp_path, signed, trusting):
    folder = write(
        tmp_path / "m", signed({"a.dat": b"a"}, ignore_paths=["b.dat"]) | {"b.dat": b"b"}
    )
    report = scan(folder, policy=trusting())
    files = report.to_dict()["repos"][0]["files"]
    assert [file["path"] for file in files if file["signed"]] == ["a.dat"]
    assert "a.dat 1 B digest checked b.dat 1 B no check applies" in words(str(report))


def test_an_explicit_block_wins_over_the_signature(hub, here, signed, trusting):
    hub.add(REPO, signed({"head.pkl": models.CODE_PICKLE}))
    assert audit(REPO, policy=trusting()).outcome == "accepted"
    strict = trusting(severities={"pickle.code": "block"})
    assert blocked(audit(REPO, policy=strict)) == {"pickle.code"}


def test_only_the_repos_that_match_must_be_signed(hub, here, signed, trusting):
    plain = {WEIGHTS: FILES[WEIGHTS]}
    for name in (REPO, "other/model"):
        hub.add(name, plain)
    hub.add("copy/model", signed(plain))
    hub.renamed["old/model"] = REPO
    policy = trusting(require_signature=["acme/*", "copy/*"])
    rules = {
        REPO: {"signature.missing"},
        "old/model": {"signature.missing"},
        "other/model": set(),
        "copy/model": {"signature.out-of-scope"},
    }
    assert {name: blocked(audit(name, policy=policy)) for name in rules} == rules


def test_a_renamed_repo_is_held_to_the_signer_of_its_new_name(hub, here, signed, trusting):
    hub.add(REPO, signed() | {"config.json": b"[]"})
    hub.renamed["old/model"] = REPO
    assert blocked(audit("old/model", policy=trusting())) == {"signature.changed-file"}


def test_with_no_signer_it_is_a_note_that_changes_no_verdict(hub, machine, signed):
    hub.add(REPO, signed({WEIGHTS: FILES[WEIGHTS]}) | {"added.txt": "x"})
    hub.add("acme/pickle", signed({"head.pkl": models.CODE_PICKLE}))
    done = machine.cli("audit", REPO)
    assert done.returncode == 0 and "note: model.sig claims to be from the key" in words(
        done.stdout
    )
    assert '\n  [[signers]]\n  repos = ["acme/*"]\n' in done.stdout
    assert blocked_by(machine.report("audit", "acme/pickle")[1]) == {"pickle.code"}


def test_a_model_sig_that_cannot_be_fetched(hub, here, signed, trusting):
    hub.add(REPO, signed({WEIGHTS: FILES[WEIGHTS]}))
    hub.faults.append(lambda r, _: Reply(403) if r.path == "model.sig" else None)
    assert audit(f"hf://{REPO}/{WEIGHTS}").outcome == "accepted"
    assert safe_snapshot_download(REPO, allow_patterns=WEIGHTS)
    assert audit(REPO, policy=trusting()).outcome == "error"


def test_a_mode_that_cannot_be_checked_is_never_a_pass_if_required(hub, here, signed, trusting):
    hub.add(REPO, signed({WEIGHTS: FILES[WEIGHTS]}, method="shards"))
    (repo,) = audit(REPO, policy=trusting(require_signature=True)).repos
    assert repo.outcome == "error" and "shards" in repo.error
    report = audit(REPO, policy=trusting()).to_dict()
    assert report["repos"][0]["signer"] is None and report["outcome"] == "accepted"
    assert [(f["rule"], f["severity"]) for f in findings(report)] == [
        ("signature.not-checked", "warn")
    ]


def test_either_scheme_satisfies_a_requirement(hub, here, gpg, key, keys, signed, trusting):
    def with_openpgp(files, by=key):
        pins = {name: Pin(len(data), sha256(data).hexdigest()) for name, data in files.items()}
        data = manifest_bytes(Manifest(REPO, pins), datetime.now(UTC))
        return files | {MANIFEST_NAME: data, SIGNATURE_NAME: gpg.sign(data, by)}

    policy, stranger = trusting(trusted_keys=keys, require_signature=True), gpg.new_key()
    unverifiable = signed(hash_type="blake3")
    cases = [
        (with_openpgp(FILES), "accepted"),
        (signed(), "accepted"),
        (with_openpgp(signed()), "accepted"),
        (with_openpgp(signed(), stranger), "accepted"),
        (with_openpgp(unverifiable), "accepted"),
        (with_openpgp(unverifiable, stranger), "error"),
        (with_openpgp(unverifiable) | {MANIFEST_NAME: b"{}"}, "rejected"),
        (with_openpgp(signed() | {"config.json": b"[]"}), "rejected"),
        (FILES, "rejected"),
    ]
    for number, (files, outcome) in enumerate(cases):
        hub.add(REPO, files, revision=f"v{number}")
        assert audit(f"{REPO}@v{number}", policy=policy).outcome == outcome, number


def model_signing(*arguments):
    """Run the reference tool's command line in this process, and return its exit code."""
    command = pytest.importorskip("model_signing._cli").main
    return (
        pytest.importorskip("click.testing")
        .CliRunner()
        .invoke(command, list(map(str, arguments)))
        .exit_code
    )


@pytest.mark.parametrize("curve", [ec.SECP256R1, ec.SECP521R1])
def test_the_reference_tool_verifies_what_sign_writes(machine, tmp_path, curve):
    signer = EcKey(tmp_path, curve=curve)
    extra = {".gitattributes": b"x", ".github/a": b"x", "sub/.gitignore": b"x", "sub/é.txt": b"x"}
    folder = write(tmp_path / "model", FILES | extra | {".cache/huggingface/x": b""})
    done = machine.cli("sign", folder, "--key", signer.secret)
    assert done.returncode == 0 and "Signed 5 files" in done.stdout
    verify = ("verify", "key", folder, "--signature", folder / "model.sig")
    assert model_signing(*verify, "--public_key", signer.public) == 0
    if curve is ec.SECP256R1:
        (folder / "config.json").write_text("[]")
        assert model_signing(*verify, "--public_key", signer.public) == 1


def test_the_gate_verifies_what_the_reference_tool_writes(hub, here, tmp_path, signer, trusting):
    folder = write(tmp_path / "model", FILES | {"logs/a.txt": b"a", "sub/b.txt": b"b"})
    options = ("--signature", folder / "model.sig", "--ignore-paths", folder / "logs")
    assert model_signing("sign", "key", folder, "--private_key", signer.secret, *options) == 0
    hub.add(REPO, files_in(folder) | {"logs/a.txt": b"changed", ".gitattributes": b"x"})
    assert audit(REPO, policy=trusting(require_signature=True)).outcome == "accepted"


@pytest.mark.filterwarnings("ignore::DeprecationWarning:model_signing")
@pytest.mark.parametrize(
    ("usages", "valid"),
    [([usage(True)], True), ([OTHER_USAGE, CODE_SIGNING], True), ([OTHER_USAGE], False)],
)
def test_the_gate_and_the_reference_tool_agree_on_a_0_2_certificate(here, tmp_path, usages, valid):
    root = EcKey(tmp_path, "root").certified(None, AUTHORITY, days=(-100, 100))
    signer = EcKey(tmp_path, curve=ec.SECP384R1).certified(root, *usages)
    folder = write(
        tmp_path / "m", FILES | {"model.sig": signer.sign_as_v0_2(statement_v0_2(FILES))}
    )
    options = ("--signature", folder / "model.sig", "--certificate_chain", root.certificate)
    assert (model_signing("verify", "certificate", folder, *options) == 0) is valid
    policy = Policy(signers=[{"repos": ["*"], "certificate-roots": root.certificate}])
    assert blocked(scan(folder, policy=policy)) == (set() if valid else {"signature.invalid"})


def test_paths_that_the_policy_ignores_pass_and_get_the_ordinary_checks(hub, here, signer, signed):
    hub.add(REPO, signed() | {"notes.txt": b"x", "extra/x.pkl": models.CODE_PICKLE})
    table = f'[[signers]]\nrepos = ["acme/*"]\npublic-key = "{signer.public}"\n'
    (here.cwd / "modelvet.toml").write_text(table)
    assert blocked(audit(f"hf://{REPO}/notes.txt")) == {"signature.unlisted-file"}
    (here.cwd / "modelvet.toml").write_text(table + 'ignore-paths = ["notes.txt", "extra"]\n')
    assert audit(f"hf://{REPO}/notes.txt").outcome == "accepted"
    assert blocked(audit(f"hf://{REPO}/extra/x.pkl")) == {"pickle.code"}


class TestSign:
    @pytest.fixture
    def folder(self, tmp_path):
        return write(tmp_path / "model", FILES)

    def sign(self, folder, key, repo=None):
        return signing.sign_with_key_file(folder, repo, key, Observer())

    def test_signing_again_replaces_the_signature(self, folder, signer, trusting, caplog):
        self.sign(folder, signer.secret)
        write(folder, {"new.txt": b"x", MANIFEST_NAME: b"{}"})
        assert "new.txt" in self.sign(folder, signer.secret, REPO).pins
        assert scan(folder, policy=trusting(require_signature=True)).outcome == "accepted"
        assert "Sign with OpenPGP again" in caplog.text

    def test_a_passphrase(self, folder, signer, monkeypatch):
        signer.write_secret(b"open sesame")
        monkeypatch.delenv(PASSPHRASE_VARIABLE, raising=False)
        with pytest.raises(UsageError, match=PASSPHRASE_VARIABLE):
            self.sign(folder, signer.secret)
        monkeypatch.setenv(PASSPHRASE_VARIABLE, "wrong")
        with pytest.raises(UsageError, match="passphrase is wrong"):
            self.sign(folder, signer.secret)
        monkeypatch.setenv(PASSPHRASE_VARIABLE, "open sesame")
        assert self.sign(folder, signer.secret).signer

    def test_what_is_not_signed(self, folder, tmp_path, signer, monkeypatch):
        for key in (signer.public, EcKey(tmp_path, "odd", ec.SECP256K1).secret):
            with pytest.raises(UsageError, match="not a private key on P-256"):
                self.sign(folder, key)
        with pytest.raises(UsageError, match="--repo"):
            self.sign(folder, None)
        for limit in ("MAX_SIGNED_FILES", "MAX_MODEL_SIG_BYTES"):
            with monkeypatch.context() as patch, pytest.raises(UsageError, match=r"model\.sig"):
                patch.setattr(signing, limit, 1)
                self.sign(folder, signer.secret)
        write(folder, {".github/key.pem": signer.secret.read_bytes()})
        with pytest.raises(UsageError, match="Move the secret key"):
            self.sign(folder, folder / ".github/key.pem")
        write(folder, {WEIGHTS: FILES[WEIGHTS][:-1]})
        with pytest.raises(ModelRejectedError):
            self.sign(folder, signer.secret)
        assert not (folder / "model.sig").exists()
