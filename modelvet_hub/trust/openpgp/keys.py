"""Reads public keys, and tells whether each key and subkey may sign today.

pysequoia judges a key as of the date on a signature, which the signer chooses, and tells only of
the primary key. The rule here is stricter: the key or subkey must be good now.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import visible
from modelvet_hub.trust.openpgp import sequoia

WARNING_DAYS = 30
MIN_KEY_BITS = 2048

_SIZED_ALGORITHMS = (1, 3, 17)  # RSA, sign-only RSA and DSA
# Sequoia writes the self-signatures that fail to verify after a key's last packet, where they
# look like the last subkey's own. This packet, of a private type, sorts between the two.
_END_OF_VERIFIED = b"\xfc\x08verified"


@dataclass(frozen=True)
class KeyPart:
    """The primary key or a subkey. A subkey inherits whatever is wrong with the primary key."""

    fingerprint: str
    key_id: str
    created: datetime
    can_sign: bool
    certified: datetime | None  # the date of its oldest self-signature
    expires: datetime | None
    revoked: bool
    weakness: str | None

    @property
    def expired(self) -> bool:
        return self.expires_within(0)

    @property
    def usable(self) -> bool:
        return not (self.revoked or self.expired or self.weakness)

    def expires_within(self, days: int) -> bool:
        if self.expires is None:
            return False
        return (self.expires - datetime.now(UTC)) / timedelta(days=1) <= days


@dataclass(frozen=True)
class Key:
    """One public key with its subkeys."""

    cert: sequoia.Cert
    user_id: str
    parts: tuple[KeyPart, ...]  # the primary key first

    @property
    def fingerprint(self) -> str:
        return self.parts[0].fingerprint

    @property
    def name(self) -> str:
        return f"{self.user_id} ({self.fingerprint})"

    @property
    def signing_parts(self) -> list[KeyPart]:
        """The parts that can sign, as gpg prefers them: the newest subkey first, the key last."""
        primary, *subkeys = self.parts
        subkeys.sort(key=lambda part: part.created, reverse=True)
        return [part for part in (*subkeys, primary) if part.can_sign]

    def findings(self, part: KeyPart) -> Iterator[Finding]:
        """Report what is wrong with one part, or soon will be."""
        which = "key" if part is self.parts[0] else f"subkey {part.key_id}"
        subject = f"The {which} of {self.name}"
        if part.revoked:
            yield Finding("signature.revoked-key", f"{subject} is revoked.")
        elif part.weakness:
            yield Finding("signature.weak", f"{subject} cannot be relied on: {part.weakness}.")
        elif part.expired:
            yield Finding("signature.expired-key", f"{subject} expired on {part.expires:%Y-%m-%d}.")
        elif part.expires_within(WARNING_DAYS):
            message = f"{subject} expires on {part.expires:%Y-%m-%d}."
            yield Finding("signature.key-expiring", message)

    def needs_attention(self, days: int) -> bool:
        """Tell whether it cannot sign, or a part expires within `days`.

        Subkeys that were revoked or replaced stay in a key for good, so they do not count.
        """
        parts = [part for part in self.signing_parts if not part.revoked]
        if not parts or not parts[0].usable:
            return True
        return any(part.usable and part.expires_within(days) for part in parts)


def read_certs(data: bytes) -> list[sequoia.Cert]:
    """Read every key in a file. Raises ValueError with the cause."""
    try:
        certs = sequoia.Cert.split_bytes(data)
    except RuntimeError as error:
        raise ValueError(f"it is not an OpenPGP key ({sequoia.cause(error)})") from None
    if not certs:
        raise ValueError("it is empty")
    return certs


def merged_keys(certs: Iterable[sequoia.Cert]) -> list[Key]:
    """Merge the copies of each key, so that an old copy cannot hide a revocation or a renewal."""
    merged: dict[str, sequoia.Cert] = {}
    for cert in certs:
        other = merged.get(cert.fingerprint)
        merged[cert.fingerprint] = cert if other is None else other.merge(cert)
    return [_key(cert) for cert in merged.values()]


def weak_digest(algorithm: sequoia.packet.HashAlgorithm | None) -> str | None:
    """Return the algorithm's name if it is a broken one."""
    name = str(algorithm).rpartition(".")[2]
    return {"MD5": "MD5", "SHA1": "SHA-1", "RipeMD": "RIPEMD-160"}.get(name)


def _key(cert: sequoia.Cert) -> Key:
    primary, *subkeys = (_part(*group) for group in _self_signatures(cert))
    user_id = "unnamed key"
    try:
        user_id = next((visible(str(name)) for name in cert.user_ids), user_id)
        primary = replace(
            primary, expires=cert.expiration, revoked=primary.revoked or cert.is_revoked
        )
    except RuntimeError as error:
        primary = replace(primary, weakness=primary.weakness or visible(sequoia.cause(error)))
    return Key(cert, user_id, (primary, *(_under(primary, subkey) for subkey in subkeys)))


def _self_signatures(
    cert: sequoia.Cert,
) -> list[tuple[sequoia.packet.Packet, list[sequoia.packet.Packet]]]:
    """List each key packet with those signatures by the primary key that verify."""
    groups: list[tuple[sequoia.packet.Packet, list[sequoia.packet.Packet]]] = []
    for packet in sequoia.packet.PacketPile.from_bytes(
        bytes(sequoia.Cert.from_bytes(bytes(cert) + _END_OF_VERIFIED))
    ):
        if bytes(packet) == _END_OF_VERIFIED:
            break
        if packet.fingerprint:
            groups.append((packet, []))
        elif issuer := packet.issuer_fingerprint or packet.issuer_key_id:
            primary = groups[0][0]
            if issuer in (primary.fingerprint, primary.key_id):
                groups[-1][1].append(packet)
    return groups


def _part(key: sequoia.packet.Packet, signatures: list[sequoia.packet.Packet]) -> KeyPart:
    assert key.fingerprint and key.key_id and key.key_created
    created = key.key_created
    revocations = (
        sequoia.packet.SignatureType.KeyRevocation,
        sequoia.packet.SignatureType.SubkeyRevocation,
    )
    bindings = sorted(
        (
            s
            for s in signatures
            if s.key_flags or s.signature_type == sequoia.packet.SignatureType.SubkeyBinding
        ),
        key=lambda signature: signature.signature_created or created,
    )
    newest = bindings[-1] if bindings else None
    lifetime = newest.key_validity_period if newest else None
    return KeyPart(
        fingerprint=key.fingerprint.upper(),
        key_id=key.key_id.upper(),
        created=created,
        can_sign=bool(newest and newest.key_flags and newest.key_flags.signing),
        certified=bindings[0].signature_created if bindings else None,
        expires=created + lifetime if lifetime else None,
        revoked=any(signature.signature_type in revocations for signature in signatures),
        weakness=_weakness(key, newest),
    )


def _weakness(key: sequoia.packet.Packet, binding: sequoia.packet.Packet | None) -> str | None:
    version, algorithm, bits = key.body[0], key.body[5], int.from_bytes(key.body[6:8])
    if version == 4 and algorithm in _SIZED_ALGORITHMS and bits < MIN_KEY_BITS:
        return f"it has only {bits:,} bits"
    if binding and (digest := weak_digest(binding.hash_algorithm)):
        return f"it is certified with {digest}"
    return None


def _under(primary: KeyPart, subkey: KeyPart) -> KeyPart:
    return replace(
        subkey,
        certified=max(filter(None, (primary.certified, subkey.certified)), default=None),
        expires=min(filter(None, (primary.expires, subkey.expires)), default=None),
        revoked=primary.revoked or subkey.revoked,
        weakness=primary.weakness or subkey.weakness,
    )
