"""Decides whether a trusted key vouches for a manifest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import quoted, some, visible
from modelvet_hub.policy.policy import Policy
from modelvet_hub.trust.manifest import (
    MANIFEST_NAME,
    MAX_MANIFEST_BYTES,
    SIGNATURE_NAME,
    parse_manifest,
)
from modelvet_hub.trust.openpgp import sequoia
from modelvet_hub.trust.openpgp.detached import read_signatures
from modelvet_hub.trust.openpgp.keyring import Keyring, load_keyring
from modelvet_hub.trust.openpgp.keys import Key, KeyPart, weak_digest
from modelvet_hub.trust.signature_check import SignatureCheck, refused

MAX_SIGNATURE_BYTES = 256 << 10
SIZE_LIMITS = {MANIFEST_NAME: MAX_MANIFEST_BYTES, SIGNATURE_NAME: MAX_SIGNATURE_BYTES}
CLOCK_SKEW = timedelta(minutes=5)


def verify_manifest(
    manifest: bytes, signature: bytes, repo: str | None, policy: Policy
) -> SignatureCheck:
    """Check a manifest's signature. For a plain folder, `repo` is None and any name will do."""
    keyring = load_keyring(policy)
    try:
        signatures = read_signatures(signature)
    except ValueError as error:
        return refused("signature.invalid", f"{SIGNATURE_NAME} cannot be read: {error}.")
    claims = list(_claims(signatures, keyring.keys))
    if not claims:
        issuers = [(s.issuer_fingerprint or s.issuer_key_id or "?").upper() for s in signatures]
        message = (
            f"The signature names the key {some(issuers)}, which is not among your trusted keys."
        )
        return SignatureCheck(
            findings=(Finding("signature.not-checked", message),),
            if_required=Finding("signature.unknown-signer", message),
        )
    for claim, key, part in claims:
        if not part.usable:
            return SignatureCheck(findings=tuple(key.findings(part)))
        if fault := _signature_fault(manifest, claim, key, part):
            return fault
    return _read_signed(manifest, repo, keyring, [(key, part) for _, key, part in claims])


def _claims(
    signatures: Iterable[sequoia.Sig], keys: Iterable[Key]
) -> Iterator[tuple[sequoia.Sig, Key, KeyPart]]:
    """List each signature that says a trusted key made it, with that key."""
    for signature in signatures:
        issuer = (signature.issuer_fingerprint or signature.issuer_key_id or "").upper()
        for key in keys:
            for part in key.parts:
                if issuer in (part.fingerprint, part.key_id):
                    yield signature, key, part


def _signature_fault(
    manifest: bytes, signature: sequoia.Sig, key: Key, part: KeyPart
) -> SignatureCheck | None:
    subject = f"The signature by {key.name}"
    created, expires = signature.created, signature.expiration
    try:
        if digest := weak_digest(signature.hash_algorithm):
            return refused("signature.weak", f"{subject} uses {digest}, which can be forged.")
    except RuntimeError:
        return refused("signature.invalid", f"{subject} uses an unknown digest.")
    if created and _in_future(created):
        return refused(
            "signature.invalid", f"{subject} is dated in the future, {_minute(created)}."
        )
    if expires and expires <= datetime.now(UTC):
        return refused("signature.invalid", f"{subject} expired on {expires:%Y-%m-%d}.")
    if _verifies(manifest, signature, key, part):
        return None
    if created and part.certified and part.created <= created < part.certified:
        return refused(
            "signature.invalid",
            f"{subject} cannot be checked, because the key was renewed after it was made.",
            "Put the key's earlier file beside the renewed one, or ask the publisher to sign "
            "again.",
        )
    return refused("signature.invalid", f"{subject} does not match {MANIFEST_NAME}.")


def _verifies(manifest: bytes, signature: sequoia.Sig, key: Key, part: KeyPart) -> bool:
    try:
        # The other types do not sign a document.
        if signature.signature_type not in (
            sequoia.packet.SignatureType.Binary,
            sequoia.packet.SignatureType.Text,
        ):
            return False
        result = sequoia.verify(bytes=manifest, store=lambda _: [key.cert], signature=signature)
    except RuntimeError:
        return False
    return any(valid.signing_key.upper() == part.fingerprint for valid in result.valid_sigs)


def _read_signed(
    data: bytes, repo: str | None, keyring: Keyring, signers: list[tuple[Key, KeyPart]]
) -> SignatureCheck:
    """The manifest is parsed only now that a trusted key is known to have signed it."""
    try:
        manifest, created = parse_manifest(data)
    except ValueError as error:
        return refused(
            "signature.invalid", f"The signed manifest cannot be read: {visible(str(error))}."
        )
    if _in_future(created):
        return refused(
            "signature.invalid", f"The manifest is dated in the future, {_minute(created)}."
        )
    if repo is not None and manifest.repo.lower() != repo.lower():
        message = f"The manifest was signed for {quoted(manifest.repo)}, not for {quoted(repo)}."
        return refused("signature.wrong-repo", message)
    for key, part in signers:
        if keyring.may_sign(key, manifest.repo):
            return SignatureCheck(manifest.signed_by(key.name), tuple(key.findings(part)))
    message = f"The policy does not let {signers[0][0].name} sign {quoted(manifest.repo)}."
    return refused("signature.out-of-scope", message)


def _in_future(moment: datetime) -> bool:
    return moment > datetime.now(UTC) + CLOCK_SKEW


def _minute(moment: datetime) -> str:
    return moment.isoformat(" ", "minutes")
