"""Elliptic-curve keys: verifying an envelope with a public one, and signing with a private one."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from modelvet_hub.model.errors import UsageError
from modelvet_hub.trust.key_files import ask_passphrase, read_trusted
from modelvet_hub.trust.openssf.envelope import (
    Envelope,
    envelope_text,
    signed_bytes,
    signed_bytes_v0_2,
)

# The curves that the format allows, each with the hash that it prescribes.
_HASHES = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
_CURVES = "P-256, P-384 or P-521"


@dataclass(frozen=True)
class PublicKey:
    """A public key on one of the curves that the format allows."""

    key: ec.EllipticCurvePublicKey

    @classmethod
    def of(cls, key: object) -> PublicKey:
        """Wrap a key from `cryptography`. Raises ValueError for any other kind."""
        if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in _HASHES:
            raise ValueError(f"it is not an elliptic-curve key on {_CURVES}")
        return cls(key)

    @property
    def hint(self) -> str:
        """The digest by which a bundle names this key."""
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return hashlib.sha256(self.key.public_bytes(serialization.Encoding.PEM, form)).hexdigest()

    @property
    def algorithm(self) -> ec.ECDSA:
        return ec.ECDSA(_HASHES[self.key.curve.name])

    def signed(self, envelope: Envelope) -> bool:
        """Tell whether this key made the envelope's signature over its payload."""
        for frame, algorithm in (
            (signed_bytes, self.algorithm),
            (signed_bytes_v0_2, self.algorithm),
            (signed_bytes_v0_2, ec.ECDSA(hashes.SHA256())),  # 0.2 took this hash for any curve
        ):
            with suppress(InvalidSignature):
                self.key.verify(envelope.signature, frame(envelope.payload), algorithm)
                return True
        return False


@dataclass(frozen=True)
class PrivateKey:
    """An unlocked key that signs a `model.sig`."""

    path: Path
    key: ec.EllipticCurvePrivateKey
    public: PublicKey

    def sign(self, payload: bytes) -> str:
        """Sign a statement, and return the whole text of the `model.sig`."""
        signature = self.key.sign(signed_bytes(payload), self.public.algorithm)
        return envelope_text(payload, signature, self.public.hint)


def load_public_key(path: Path) -> PublicKey:
    """Read a signer's `public-key` file. Raises UsageError if it cannot be used."""
    data = read_trusted(path)
    try:
        return PublicKey.of(serialization.load_pem_public_key(data))
    except (ValueError, UnsupportedAlgorithm):
        raise UsageError(f"{path} is not a public key on {_CURVES} in PEM form.") from None


def unlock_private_key(path: Path, data: bytes) -> PrivateKey:
    """Open the content of a private key file, asking for its passphrase if it has one."""
    try:
        try:
            key = serialization.load_pem_private_key(data, None)
        except TypeError:  # how `cryptography` says that the key is encrypted
            key = serialization.load_pem_private_key(data, ask_passphrase(str(path)).encode())
        public = PublicKey.of(key.public_key())
    except UsageError:
        raise
    except (ValueError, UnsupportedAlgorithm):
        raise UsageError(
            f"Cannot use {path}: it is not a private key on {_CURVES} in PEM form, or the "
            "passphrase is wrong."
        ) from None
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return PrivateKey(path, key, public)
