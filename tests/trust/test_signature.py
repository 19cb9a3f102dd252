"""Signatures made by the real gpg, judged by `verify_manifest`."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from pysequoia import Cert, Profile, SignatureMode, Tsk, sign
from pysequoia.packet import PacketPile

from modelvet_hub.policy.judging import judge
from modelvet_hub.policy.policy import Policy
from modelvet_hub.trust.manifest import Manifest, Pin, manifest_bytes
from modelvet_hub.trust.openpgp.verify import verify_manifest
from modelvet_hub.trust.signature_check import combined

MANIFEST = Manifest("org/model", {"model.safetensors": Pin(5, "a" * 64)})
DATA = manifest_bytes(MANIFEST, datetime.now(UTC))


@pytest.fixture
def verify(keys):
    def verify(signature, data=DATA, repo="org/model", **policy):
        check = verify_manifest(data, signature, repo, Policy(trusted_keys=keys, **policy))
        attestations, findings = combined([check], policy.get("require_signature", False))
        signed = attestations[0] if attestations else None
        manifest = signed and Manifest(signed.repo, signed.pins)
        return SimpleNamespace(
            manifest=manifest, signer=signed and signed.signer, findings=findings
        )

    return verify


def assert_refused(verdict, rule, words=""):
    (finding,) = verdict.findings
    assert (verdict.manifest, verdict.signer, finding.rule) == (None, None, f"signature.{rule}")
    assert judge(Policy(), finding, None, None).blocks
    assert words in finding.message


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("rsa3072", ()),
        ("nistp256", ()),
        ("ed25519", ()),
        ("ed25519", ("--no-armor",)),
        ("ed25519", ("--textmode",)),
        ("ed25519", ("--comment", "made: by hand", "--emit-version")),
        ("ed25519", ("--sig-notation", f"note@example.org={'x' * 500}")),
    ],
    ids=["rsa", "ecdsa", "ed25519", "binary", "text-mode", "armor-headers", "long"],
)
def test_gpg_signatures_are_accepted(gpg, trust, verify, kind, options):
    key = gpg.new_key(kind=kind)
    trust(key)
    signature = gpg.sign(DATA, key, *options)
    # gpg writes the old packet framing, and Sequoia the new.
    (packet,) = PacketPile.from_bytes(signature)
    widest = b"\xc2\xff" + len(packet.body).to_bytes(4) + packet.body
    for form in (signature, bytes(packet), widest):
        verdict = verify(form)
        assert (verdict.manifest, verdict.findings) == (MANIFEST, ())
        assert verdict.signer == f"Publisher <models@example.org> ({key})"


def test_armor_with_windows_line_ends(gpg, key, verify):
    assert verify(gpg.sign(DATA, key).replace(b"\n", b"\r\n")).manifest == MANIFEST


def test_version_6_key(keys, verify):
    secret = Tsk.generate("Publisher", profile=Profile.RFC9580)
    (keys / "v6.asc").write_text(str(secret.extract_certificate()))
    assert verify(sign(secret.signer(), DATA, mode=SignatureMode.DETACHED)).manifest == MANIFEST


def test_a_subkey_signs_for_its_primary_key(gpg, trust, verify):
    key = gpg.new_key(usage="cert")
    gpg.add_subkey(key)
    trust(key)
    assert key in verify(gpg.sign(DATA, key)).signer


def test_a_keys_own_certification_is_no_signature_of_a_manifest(gpg, key, verify):
    packets = PacketPile.from_bytes(gpg.public(key))
    certification = next(packet for packet in packets if packet.signature_type)
    assert_refused(verify(bytes(certification)), "invalid")


def test_changed_manifest(gpg, key, verify):
    changed = DATA.replace(b"aaaa", b"bbbb")
    assert_refused(verify(gpg.sign(DATA, key), changed), "invalid", "does not match")


def test_unknown_signer_blocks_only_when_a_signature_is_required(gpg, key, verify):
    stranger = gpg.new_key()  # with the very same user id
    signature = gpg.sign(DATA, stranger)
    assert_refused(verify(signature, require_signature=True), "unknown-signer", stranger)
    verdict = verify(signature)
    (finding,) = verdict.findings
    assert (verdict.manifest, verdict.signer) == (None, None)
    assert judge(Policy(), finding, None, None).severity == "warn"


def test_a_stranger_cannot_borrow_a_trusted_fingerprint(gpg, key, verify):
    stranger = gpg.new_key()
    signature = gpg.sign(DATA, stranger, "--no-armor")
    for length in (40, 16):
        signature = signature.replace(
            bytes.fromhex(stranger[-length:]), bytes.fromhex(key[-length:])
        )
    assert_refused(verify(signature), "invalid", "does not match")


def test_expired_signature(gpg, key, verify):
    signature = gpg.sign(DATA, key, "--default-sig-expire=1d", days_ago=10)
    assert_refused(verify(signature), "invalid", "expired on")


def test_signature_from_the_future(gpg, key, verify):
    assert_refused(verify(gpg.sign(DATA, key, days_ago=-1500)), "invalid", "future")


def test_a_clock_one_minute_fast_is_tolerated(gpg, key, verify):
    assert verify(gpg.sign(DATA, key, days_ago=-1 / 1440)).manifest == MANIFEST


@pytest.mark.parametrize(("primary", "subkey"), [("10d", None), ("never", "10d"), ("10d", "never")])
def test_expired_now_though_valid_when_it_signed(gpg, trust, verify, primary, subkey):
    key = gpg.new_key(expires=primary)
    if subkey:
        gpg.add_subkey(key, expires=subkey)
    trust(key)
    assert_refused(verify(gpg.sign(DATA, key, days_ago=95)), "expired-key")


def test_signed_after_the_key_expired(gpg, trust, verify):
    key = gpg.new_key(expires="10d")
    trust(key)
    gpg.run("--quick-set-expire", key, "never", days_ago=95)  # known only to the signer
    assert_refused(verify(gpg.sign(DATA, key)), "expired-key")


def test_a_forged_renewal_does_not_revive_a_subkey(gpg, keys, verify):
    key = gpg.new_key(usage="cert")
    subkey = gpg.add_subkey(key, expires="10d")
    signature = gpg.sign(DATA, key, days_ago=95)
    expired = bytes(Cert.from_bytes(gpg.public(key)))
    gpg.run("--quick-set-expire", key, "5y", subkey, days_ago=94)
    renewal = bytes(list(PacketPile.from_bytes(gpg.public(key)))[-1])
    (keys / "key.pgp").write_bytes(expired + renewal)
    assert verify(signature).manifest == MANIFEST
    (keys / "key.pgp").write_bytes(expired + renewal[:-1] + bytes([renewal[-1] ^ 1]))
    assert_refused(verify(signature), "expired-key")


@pytest.mark.parametrize("reason", [0, 1, 2], ids=["no-reason", "compromised", "superseded"])
@pytest.mark.parametrize("revoked", ["key", "subkey", "key-of-subkey"])
def test_revoked_after_signing(gpg, trust, verify, revoked, reason):
    key = gpg.new_key()
    if revoked != "key":
        gpg.add_subkey(key)
    signature = gpg.sign(DATA, key, days_ago=50)
    gpg.revoke(key, reason, subkey=revoked == "subkey")
    trust(key)
    assert_refused(verify(signature), "revoked-key")


def test_a_revoked_subkey_leaves_its_successor_alone(gpg, trust, verify):
    key = gpg.new_key(usage="cert")
    gpg.add_subkey(key)
    gpg.revoke(key, 1, subkey=True)
    gpg.add_subkey(key)
    trust(key)
    assert verify(gpg.sign(DATA, key)).manifest == MANIFEST


@pytest.mark.parametrize("name", ["0.asc", "z.asc"])
def test_an_old_copy_of_a_key_does_not_hide_its_revocation(gpg, own_key, keys, verify, name):
    signature = gpg.sign(DATA, own_key, days_ago=50)
    assert verify(signature).manifest == MANIFEST
    gpg.revoke(own_key, 2)
    (keys / name).write_bytes(gpg.public(own_key))
    assert_refused(verify(signature), "revoked-key")


def test_a_signature_older_than_a_renewal_needs_the_earlier_key_file(gpg, keys, verify):
    key = gpg.new_key(expires="60d")
    earlier, signature = gpg.public(key), gpg.sign(DATA, key, days_ago=90)
    gpg.run("--quick-set-expire", key, "5y", days_ago=50)
    (keys / "renewed.asc").write_bytes(gpg.public(key))
    assert_refused(verify(signature), "invalid", "renewed")
    (keys / "earlier.asc").write_bytes(earlier)
    assert verify(signature).manifest == MANIFEST


@pytest.mark.parametrize(("digest", "name"), [("SHA1", "SHA-1"), ("RIPEMD160", "RIPEMD-160")])
def test_weak_digest(gpg, trust, verify, digest, name):
    key = gpg.new_key(kind="rsa2048")
    trust(key)
    assert_refused(verify(gpg.sign(DATA, key, "--digest-algo", digest)), "weak", name)


@pytest.mark.parametrize(
    ("primary", "subkey"), [("rsa1024", None), ("ed25519", "rsa1024"), ("rsa1024", "ed25519")]
)
def test_weak_key(gpg, trust, verify, primary, subkey):
    key = gpg.new_key(kind=primary)
    if subkey:
        gpg.add_subkey(key, kind=subkey)
    trust(key)
    assert_refused(verify(gpg.sign(DATA, key)), "weak", "1,024 bits")


@pytest.mark.parametrize("armor", ["--armor", "--no-armor"])
def test_one_trusted_signature_among_two_in_either_order(gpg, key, verify, armor):
    stranger = gpg.new_key()
    for first, second in ((key, stranger), (stranger, key)):
        together = gpg.sign(DATA, first, "--local-user", second, armor)
        appended = gpg.sign(DATA, first, armor) + gpg.sign(DATA, second, armor)
        assert key in verify(together, require_signature=True).signer
        assert key in verify(appended, require_signature=True).signer


def test_a_good_signature_does_not_excuse_a_bad_one(gpg, key, verify):
    assert_refused(verify(gpg.sign(DATA, key) + gpg.sign(b"other", key)), "invalid")


@pytest.mark.parametrize(("days_left", "warns"), [(29, True), (32, False)])
def test_warning_before_expiry(gpg, trust, verify, days_left, warns):
    key = gpg.new_key(expires=f"{100 + days_left}d")
    trust(key)
    verdict = verify(gpg.sign(DATA, key))
    assert verdict.manifest == MANIFEST
    judged = [judge(Policy(), finding, None, None) for finding in verdict.findings]
    expected = [("signature.key-expiring", "warn")] if warns else []
    assert [(finding.rule, finding.severity) for finding in judged] == expected


def test_the_manifest_is_bound_to_its_repo(gpg, key, verify):
    signature = gpg.sign(DATA, key)
    assert verify(signature, repo="ORG/Model").manifest == MANIFEST
    assert verify(signature, repo=None).manifest == MANIFEST
    assert_refused(verify(signature, repo="org/other"), "wrong-repo", "'org/model'")
    assert_refused(verify(signature, repo="datasets/org/model"), "wrong-repo")


@pytest.mark.parametrize("repo", ["org/model", None])
def test_key_scopes(gpg, key, verify, repo):
    signature = gpg.sign(DATA, key)
    spaced = " ".join(key[i : i + 4] for i in range(0, 40, 4))
    for written in (key, key.lower(), spaced):
        assert verify(signature, repo=repo, key_scopes={written: ["x/y", "Org/*"]}).signer
        assert_refused(verify(signature, repo=repo, key_scopes={written: "x/*"}), "out-of-scope")
    assert_refused(verify(signature, repo=repo, key_scopes={key: []}), "out-of-scope")


def test_a_cosigner_in_scope_is_enough(gpg, key, trust, verify):
    other = gpg.new_key()
    trust(other)
    signature = gpg.sign(DATA, other) + gpg.sign(DATA, key)
    assert key in verify(signature, key_scopes={other: "x/*"}).signer


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "newer modelvet-hub"),
        ({"version": None}, "'version'"),
        ({"created": "2020-01-01"}, "time zone"),
        ({"created": "soon\x1b[2J"}, "cannot be read"),
        ({"created": (datetime.now(UTC) + timedelta(days=2)).isoformat()}, "future"),
        ({"files": []}, "'files'"),
        ({"files": {"../x": {"size": 1, "sha256": "a" * 64}}}, "'../x'"),
        ({"files": {"x": {"size": True, "sha256": "a" * 64}}}, "a size and a sha256"),
        ({"files": {"x": {"size": -1, "sha256": "a" * 64}}}, "a size and a sha256"),
        ({"files": {"x": {"size": 1, "sha256": "a" * 63}}}, "a size and a sha256"),
    ],
)
def test_signed_but_unusable_manifest(gpg, key, verify, change, words):
    data = json.dumps(json.loads(DATA) | change).encode()
    verdict = verify(gpg.sign(data, key), data)
    assert_refused(verdict, "invalid", words)
    assert verdict.findings[0].message.isprintable()


def test_signed_text_that_is_no_manifest(gpg, key, verify):
    for data in (b"Dear colleague", b"[" * 100_000):
        assert_refused(verify(gpg.sign(data, key), data), "invalid", "not JSON")


def test_files_that_are_not_detached_signatures(gpg, key, verify):
    good = gpg.sign(DATA, key, "--no-armor")
    compressed = b"\x02" + zlib.compress(good)
    for signature, words in (
        (b"", "no signature"),
        (b"version https://git-lfs.github.com/spec/v1", "no signature"),
        (gpg.public(key), "no signature"),
        (gpg.sign(DATA, key).replace(b"\n\n", b"\n\n!"), "damaged"),
        (good[:-1], "cut short"),
        (good * 17, "more than 16"),
        (good + b"\xc8\xff" + len(compressed).to_bytes(4) + compressed, "other than"),
        (gpg.run("--local-user", key, "--sign", stdin=DATA), "other than"),
    ):
        assert_refused(verify(signature), "invalid", words)


def test_no_flipped_bit_crashes_or_vouches_for_other_data(gpg, key, verify):
    good = gpg.sign(b"other", key, "--no-armor")
    for index in range(len(good)):
        for bit in (1, 16, 128):
            flipped = good[:index] + bytes([good[index] ^ bit]) + good[index + 1 :]
            verdict = verify(flipped)
            assert verdict.manifest is None and verdict.findings


def test_controls_in_a_user_id_are_spelled_out(keys, verify):
    secret = Tsk.generate("Publisher\x1b[2J")
    (keys / "key.asc").write_text(str(secret.extract_certificate()))
    signer = verify(sign(secret.signer(), DATA, mode=SignatureMode.DETACHED)).signer
    assert signer.startswith(r"Publisher\x1b[2J")


def test_many_threads(gpg, key, verify):
    signatures = [gpg.sign(DATA, key), gpg.sign(b"other", key)] * 50
    with ThreadPoolExecutor(8) as pool:
        assert [v.manifest for v in pool.map(verify, signatures)] == [MANIFEST, None] * 50
