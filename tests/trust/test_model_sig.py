"""Which `model.sig` files vouch for a repo, and why each of the others does not."""

import base64
import json
import sys
import tomllib
from hashlib import sha256

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from modelvet_hub import Policy
from modelvet_hub.model.errors import CouldNotCheck, UsageError
from modelvet_hub.trust.openssf import envelope
from modelvet_hub.trust.openssf import statement as statements
from modelvet_hub.trust.openssf.verify import check_model_sig, check_signers
from testkit.corpus import corpus_folder
from testkit.openssf import (
    AUTHORITY,
    CODE_SIGNING,
    EcKey,
    statement,
    statement_v0_2,
    usage,
    with_payload,
)

REPO, FILES = "acme/model", {"a.txt": b"a", "sub/b.txt": b"b"}
SERVER_AUTH = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])
OTHER_FILES = {"a.txt": b"changed"}


def trusting(repos="acme/*", **keys):
    return Policy(signers=[{"repos": [repos], **keys}])


def check(data, policy, repo=REPO):
    return check_model_sig(len(data), lambda: data, repo, policy)


def refusal(data, policy, repo=REPO):
    """The rule and message that refuse a signature even when none is required."""
    result = check(data, policy, repo)
    (finding,) = result.findings
    assert result.attestation is None and result.if_required is None
    return f"{finding.rule}: {finding.message}"


@pytest.fixture
def signer(tmp_path):
    return EcKey(tmp_path)


@pytest.fixture
def policy(signer):
    return trusting(public_key=signer.public)


@pytest.mark.parametrize("curve", [ec.SECP256R1, ec.SECP384R1, ec.SECP521R1])
def test_a_key_vouches_for_the_files_that_it_signed(tmp_path, curve):
    signer = EcKey(tmp_path, curve=curve)
    result = check(signer.sign(statement(FILES)), trusting(public_key=signer.public))
    assert result.findings == () and result.attestation.signer.startswith("signer.pub (")
    assert result.attestation.vouches_for("sub/b.txt", sha256(b"b").hexdigest())


def test_a_swapped_statement(signer, policy):
    swapped = with_payload(signer.sign(statement(FILES)), statement(OTHER_FILES))
    for repo in (REPO, None):
        assert refusal(swapped, policy, repo).startswith("signature.invalid")


def test_another_key(tmp_path, policy):
    signed = EcKey(tmp_path, "other").sign(statement(FILES))
    assert refusal(signed, policy).startswith("signature.unknown-signer")
    assert check(signed, policy, None).if_required.rule == "signature.unknown-signer"


def test_a_copy_in_another_repo_vouches_for_nothing(tmp_path, signer, policy):
    signed = signer.sign(statement(FILES))
    result = check(signed, policy, "reuploader/model")
    assert result.attestation is None and result.if_required.rule == "signature.out-of-scope"
    assert [finding.rule for finding in result.findings] == ["signature.no-signer"]
    theirs = {"repos": ["reuploader/*"], "public-key": EcKey(tmp_path, "other").public}
    both = Policy(signers=[*policy.signers, theirs])
    assert refusal(signed, both, "reuploader/model").startswith("signature.out-of-scope")


def test_any_one_of_a_repos_signers_will_do(tmp_path, signer, policy):
    root = EcKey(tmp_path, "root").certified(None, AUTHORITY)
    others = [
        {"repos": ["*"], "identity": "a@example.org", "issuer": "https://example.org"},
        {"repos": ["*"], "certificate-roots": root.certificate},
        {"repos": ["*"], "public-key": root.public},
    ]
    assert check(
        signer.sign(statement(FILES)), Policy(signers=[*others, *policy.signers])
    ).attestation


def test_what_the_signer_ignores_is_allowed_but_not_vouched_for(signer, policy):
    files = FILES | {"logs/kept.txt": b"k"}
    signed = signer.sign(statement(files, ignore_paths=["logs/", "x.pkl", ".", ""]))
    attestation = check(signed, policy).attestation
    assert all(map(attestation.ignores, ["logs/a/b", "x.pkl", ".github/w.yml", "model.sig"]))
    assert not any(map(attestation.ignores, ["logs2/a", "sub/x.pkl", "new", "logs/kept.txt"]))


@pytest.mark.parametrize("digest", [hashes.SHA256, hashes.SHA384])
def test_a_signature_from_model_signing_0_2(tmp_path, digest):
    signer = EcKey(tmp_path, curve=ec.SECP384R1)
    policy = trusting(public_key=signer.public)
    signed = signer.sign_as_v0_2(statement_v0_2(FILES), digest)
    assert check(signed, policy).attestation.vouches_for("sub/b.txt", sha256(b"b").hexdigest())
    assert refusal(with_payload(signed, statement_v0_2(OTHER_FILES)), policy)


@pytest.mark.parametrize("typed", ["logs", "./logs/", " logs ", ["x", ".\\logs"]])
def test_the_policy_can_name_ignored_paths(signer, policy, typed):
    signed = signer.sign(statement(FILES | {"logs/kept.txt": b"k"}))
    narrow = trusting(REPO, public_key=signer.public, ignore_paths=typed)
    both = Policy(signers=[*policy.signers, *narrow.signers])
    ignores = check(signed, both).attestation.ignores
    assert ignores("logs/a.txt") and not any(map(ignores, ["logs/kept.txt", "logs2", "a/logs"]))
    assert not check(signed, both, "acme/other").attestation.ignores("logs/a.txt")


@pytest.mark.parametrize("typed", ["", ".", "/logs", "../a", "*.md", [1]])
def test_an_ignored_path_that_could_never_match(signer, typed):
    with pytest.raises(UsageError, match="ignore-paths"):
        trusting(public_key=signer.public, ignore_paths=typed)


def edited(edit):
    document = statement(FILES)
    edit(document, document["predicate"]["resources"])
    return document


BAD_STATEMENTS = {
    "not JSON": b"{",
    "_type": edited(lambda d, _: d.update(_type="https://in-toto.io/Statement/v0.1")),
    "_type is not": edited(lambda d, _: d.pop("_type")),
    "statement's _type": b"[]",
    "each file in it": statement_v0_2(FILES) | {"subject": [{"name": "a.txt"}]},
    "is absolute": statement_v0_2({"/a": b"a"}),
    "needs one subject": edited(lambda d, _: d.pop("predicateType")),
    "overall digest": edited(lambda _, files: files.pop()),
    "twice": edited(lambda _, files: files[1].update(name="a.txt")),
    "'..' part": edited(lambda _, files: files[0].update(name="../a")),
    "a name and a sha256": edited(lambda _, files: files[0].update(algorithm="md5")),
    "needs a name": edited(lambda _, files: files[0].update(digest="abc")),
    "ignore_paths": statement(FILES, ignore_paths="a.txt"),
    "a list of paths": statement(FILES, ignore_paths=[1]),
}


@pytest.mark.parametrize("cause", BAD_STATEMENTS)
def test_a_signed_but_malformed_statement(signer, policy, cause):
    message = refusal(signer.sign(BAD_STATEMENTS[cause]), policy)
    assert message.startswith("signature.invalid") and cause in message


def test_the_list_is_capped(signer, policy, monkeypatch):
    monkeypatch.setattr(statements, "MAX_SIGNED_FILES", 1)
    assert "more than 1 files" in refusal(signer.sign(statement(FILES)), policy)


def test_an_oversized_file_is_not_even_read(policy):
    (finding,) = check_model_sig(
        envelope.MAX_MODEL_SIG_BYTES + 1, pytest.fail, REPO, policy
    ).findings
    assert finding.rule == "signature.invalid" and "over the limit" in finding.message


def chain_of(*certificates):
    return {"x509CertificateChain": {"certificates": list(certificates)}}


BAD_BUNDLES = {
    "JSON values": lambda b: b.update(padding=[0] * envelope.MAX_JSON_VALUES),
    "mediaType": lambda b: b.update(mediaType="application/json"),
    "its mediaType": lambda b: b.pop("mediaType"),
    "one signature": lambda b: b["dsseEnvelope"]["signatures"].append({"sig": ""}),
    "in-toto": lambda b: b["dsseEnvelope"].update(payloadType="text/plain"),
    "base64": lambda b: b["dsseEnvelope"].update(payload="*"),
    "not base64": lambda b: b.update(verificationMaterial={"certificate": 1}),
    "no key": lambda b: b.update(verificationMaterial={"publicKey": {"hint": []}}),
    "from 1": lambda b: b.update(verificationMaterial=chain_of()),
    "to 8": lambda b: b.update(verificationMaterial=chain_of(*[{"rawBytes": ""}] * 9)),
    "malformed": lambda b: b.update(verificationMaterial=chain_of({"rawBytes": "AAAA"})),
}


@pytest.mark.parametrize("cause", BAD_BUNDLES)
def test_a_malformed_bundle(signer, policy, cause):
    bundle = json.loads(signer.sign(statement(FILES)))
    BAD_BUNDLES[cause](bundle)
    message = refusal(json.dumps(bundle).encode(), policy)
    assert message.startswith("signature.invalid") and cause in message


@pytest.mark.parametrize("data", [b"", b"\xff", b"[" * 5000, b"null"])
def test_with_no_signer_even_rubbish_is_only_a_note(policy, data):
    result = check(data, Policy())
    assert [finding.rule for finding in result.findings] == ["signature.no-signer"]
    assert result.if_required.rule == "signature.invalid"
    assert refusal(data, policy).startswith("signature.invalid")


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (statement(FILES, method="shards"), "shards"),
        (statement(FILES, hash_type="blake3"), "blake3"),
        (statement(FILES) | {"predicateType": "https://model_signing/Shards/v0.1"}, "v0.1"),
        (statement_v0_2(FILES, "file-blake2b"), "blake2b"),
    ],
)
def test_a_mode_that_a_listing_cannot_confirm(signer, policy, payload, cause):
    result = check(signer.sign(payload), policy)
    assert result.attestation is None and result.findings[0].rule == "signature.not-checked"
    assert isinstance(result.if_required, CouldNotCheck) and cause in str(result.if_required)


def test_without_cryptography(signer, policy, monkeypatch):
    signed = signer.sign(statement(FILES))
    monkeypatch.setitem(sys.modules, "cryptography", None)
    check_signers(policy)
    for used, rule in ((policy, "signature.not-checked"), (Policy(), "signature.no-signer")):
        result = check(signed, used)
        assert result.attestation is None and result.findings[0].rule == rule
        assert '"sign" extra' in str(result.if_required)


@pytest.mark.parametrize("key", ["public_key", "certificate_roots"])
def test_a_signers_file_must_be_usable_and_the_users_own(tmp_path, signer, key):
    downloaded = tmp_path / "models--a--b/snapshots/c/signer.pem"
    downloaded.parent.mkdir(parents=True)
    downloaded.write_bytes(signer.public.read_bytes())
    weak = EcKey(tmp_path, "weak", ec.SECP192R1).public
    causes = {tmp_path / "none": "Cannot read", weak: "PEM form", downloaded: "vouch for itself"}
    for path, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            check_signers(trusting(**{key: path}))


class TestCertificates:
    @pytest.fixture
    def root(self, tmp_path):
        return EcKey(tmp_path, "root").certified(None, AUTHORITY, days=(-100, 100))

    @pytest.fixture
    def policy(self, root):
        return trusting(certificate_roots=root.certificate)

    @pytest.mark.parametrize(
        "purpose",
        [
            [CODE_SIGNING],
            [usage(True)],
            [CODE_SIGNING, usage(True)],
            [CODE_SIGNING, usage()],
            [SERVER_AUTH, usage(True)],
        ],
    )
    def test_a_chain_to_the_root(self, tmp_path, root, signer, policy, purpose):
        between = EcKey(tmp_path, "between").certified(root, AUTHORITY, CODE_SIGNING)
        signed = signer.certified(between, *purpose).sign(statement(FILES))
        assert check(signed, policy).attestation.signer == "CN=signer"

    def test_a_root_of_the_same_name_that_came_with_the_bundle(self, tmp_path, signer, policy):
        (tmp_path / "other").mkdir()
        impostor = EcKey(tmp_path / "other", "root").certified(None, AUTHORITY)
        signed = signer.certified(impostor, CODE_SIGNING).sign(statement(FILES))
        assert refusal(signed, policy).startswith("signature.unknown-signer")

    @pytest.mark.parametrize(
        "extensions",
        [[], [x509.BasicConstraints(False, None)], [AUTHORITY, usage(True)]],
        ids=["no-constraints", "no-authority", "wrong-usage"],
    )
    def test_only_an_authority_may_certify(self, tmp_path, root, signer, policy, extensions):
        between = EcKey(tmp_path, "between").certified(root, *extensions)
        signed = signer.certified(between, CODE_SIGNING).sign(statement(FILES))
        assert refusal(signed, policy).startswith("signature.unknown-signer")

    @pytest.mark.parametrize(
        "purpose",
        [
            [],
            [usage()],
            [usage(), SERVER_AUTH],
        ],
    )
    def test_a_certificate_for_something_else(self, root, signer, policy, purpose):
        signed = signer.certified(root, *purpose).sign(statement(FILES))
        assert "not issued for signing" in refusal(signed, policy)

    @pytest.mark.parametrize("days", [(-10, -1), (1, 10)])
    def test_it_must_be_in_force_today(self, root, signer, policy, days):
        signed = signer.certified(root, CODE_SIGNING, days=days).sign(statement(FILES))
        assert refusal(signed, policy).startswith("signature.expired-key")

    def test_the_media_type(self, root, signer, policy):
        bundle = json.loads(signer.certified(root, CODE_SIGNING).sign(statement(FILES)))
        assert "mediaType" in refusal(json.dumps(bundle | {"mediaType": "x"}).encode(), policy)

    def test_someone_elses_certificate(self, tmp_path, root, signer, policy):
        chain = signer.certified(root, CODE_SIGNING).chain
        signed = EcKey(tmp_path, "thief").sign(statement(FILES), chain)
        assert "does not match" in refusal(signed, policy)

    def test_a_curve_that_the_format_does_not_allow(self, tmp_path, root, signer, policy):
        chain = EcKey(tmp_path, "odd", ec.SECP256K1).certified(root, CODE_SIGNING).chain
        assert check(signer.sign(statement(FILES), chain), policy).attestation is None

    def test_a_home_made_certificate_is_no_sigstore_identity(self, signer, monkeypatch, tmp_path):
        pytest.importorskip("sigstore")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        identity = {"identity": "a@example.org", "issuer": "https://example.org"}
        issuer = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1")
        names = x509.SubjectAlternativeName([x509.RFC822Name("a@example.org")])
        for extensions, cause in [
            ([names], "names no identity"),
            ([names, x509.UnrecognizedExtension(issuer, b"https://example.org")], "Sigstore's"),
        ]:
            bundle = json.loads(signer.certified(None, *extensions).sign(statement(FILES)))
            bundle["verificationMaterial"]["tlogEntries"] = [{}]
            assert cause in refusal(json.dumps(bundle).encode(), trusting(**identity))


class TestTheReferenceToolsBundles:
    @pytest.fixture(autouse=True)
    def corpus(self, tmp_path, monkeypatch):
        pytest.importorskip("sigstore")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # where sigstore keeps its trust root
        return corpus_folder() / "model-sig"

    @pytest.fixture
    def keyless(self, corpus):
        return (corpus / "v1.1.0-sigstore/model.sig").read_bytes()

    def advised(self, data):
        """The signer that the note on an unknown signature says to put into the policy."""
        (note,) = check(data, Policy()).findings
        (table,) = tomllib.loads(note.advice.partition("\n")[2])["signers"]
        assert table["repos"] == ["acme/*"]
        return table

    @pytest.mark.parametrize("release", ["v1.0.0", "v1.1.0"])
    @pytest.mark.parametrize("method", ["certificate", "elliptic-key", "sigstore"])
    def test_each_verifies(self, corpus, release, method):
        folder = corpus / f"{release}-{method}"
        data = (folder / "model.sig").read_bytes()
        table = self.advised(data)
        own = {"public-key": "signing-key-pub.pem", "certificate-roots": "ca-cert.pem"}
        table |= {key: corpus / name for key, name in own.items() if key in table}
        pins = check(data, Policy(signers=[table])).attestation.pins
        assert {path: pin.sha256 for path, pin in pins.items()} == {
            file.name: sha256(file.read_bytes()).hexdigest() for file in folder.glob("signme-*")
        }

    @pytest.mark.parametrize("key", ["identity", "issuer"])
    def test_a_wrong_identity_or_issuer(self, keyless, key):
        policy = Policy(signers=[self.advised(keyless) | {key: "https://example.org"}])
        assert refusal(keyless, policy).startswith("signature.unknown-signer")

    def test_a_swapped_statement(self, keyless):
        policy = Policy(signers=[self.advised(keyless)])
        swapped = with_payload(keyless, statement(FILES))
        assert refusal(swapped, policy).startswith("signature.invalid")

    def test_an_altered_log_entry(self, keyless):
        bundle = json.loads(keyless)
        proof = bundle["verificationMaterial"]["tlogEntries"][0]["inclusionProof"]
        proof["hashes"][0] = base64.b64encode(bytes(32)).decode()
        policy = Policy(signers=[self.advised(keyless)])
        (finding,) = check(json.dumps(bundle).encode(), policy).findings
        assert finding.rule == "signature.invalid" and "update-trust-root" in finding.advice

    def test_without_sigstore(self, keyless, monkeypatch):
        monkeypatch.setitem(sys.modules, "sigstore", None)
        result = check(keyless, Policy(signers=[self.advised(keyless)]))
        assert result.attestation is None and '"sigstore" extra' in str(result.if_required)

    def test_without_a_trust_root(self, keyless, tmp_path, monkeypatch):
        (tmp_path / "file").touch()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
        result = check(keyless, Policy(signers=[self.advised(keyless)]))
        assert result.attestation is None and "trust root" in str(result.if_required)
