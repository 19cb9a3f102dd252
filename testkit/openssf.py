"""Throwaway keys, certificates and `model.sig` files, including ones that no tool would write."""

import base64
import json
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from modelvet_hub.model.attestation import Pin
from modelvet_hub.trust.openssf.ec_keys import PrivateKey, PublicKey
from modelvet_hub.trust.openssf.statement import statement_bytes

PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER
CODE_SIGNING = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CODE_SIGNING])
AUTHORITY = x509.BasicConstraints(ca=True, path_length=None)


def usage(signs_data=False, signs_certificates=False) -> x509.KeyUsage:
    return x509.KeyUsage(signs_data, *[False] * 4, signs_certificates, *[False] * 3)


def statement(files: dict[str, bytes], **serialization) -> dict:
    pins = {path: Pin(None, sha256(data).hexdigest()) for path, data in files.items()}
    document = json.loads(statement_bytes("model", pins, has_links=False))
    document["predicate"]["serialization"] |= serialization
    return document


class EcKey:
    """A key pair in a folder, and optionally a certificate for it."""

    def __init__(self, folder: Path, name: str = "signer", curve=ec.SECP256R1):
        self.name, self.key, self.chain = name, ec.generate_private_key(curve()), []
        self.secret, self.public = folder / f"{name}.key", folder / f"{name}.pub"
        self.certificate = folder / f"{name}.crt"
        self.write_secret()
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        self.public.write_bytes(self.key.public_key().public_bytes(PEM, form))

    def write_secret(self, passphrase: bytes | None = None) -> None:
        lock = passphrase and serialization.BestAvailableEncryption(passphrase)
        form = serialization.PrivateFormat.PKCS8
        self.secret.write_bytes(
            self.key.private_bytes(PEM, form, lock or serialization.NoEncryption())
        )

    def certified(self, by: "EcKey | None", *extensions, days=(-10, 10)) -> "EcKey":
        """Get a certificate that is in force over these days from now. None signs it oneself."""
        by, now = by or self, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={by.name}"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={self.name}"),
            public_key=self.key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now + timedelta(days[0]),
            not_valid_after=now + timedelta(days[1]),
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        certificate = builder.sign(by.key, hashes.SHA256())
        self.chain = [certificate, *by.chain]
        self.certificate.write_bytes(certificate.public_bytes(PEM))
        return self

    def sign(self, payload: dict | bytes, chain=None) -> bytes:
        """Make a `model.sig`. It carries the certificate chain if there is one."""
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        key = PrivateKey(self.secret, self.key, PublicKey.of(self.key.public_key()))
        bundle = json.loads(key.sign(data))
        if chain := chain or self.chain:
            encoded = [{"rawBytes": base64.b64encode(c.public_bytes(DER)).decode()} for c in chain]
            bundle["verificationMaterial"] = {"x509CertificateChain": {"certificates": encoded}}
        return json.dumps(bundle).encode()

    def sign_as_v0_2(self, payload: dict, digest=hashes.SHA256) -> bytes:
        """Make a `model.sig` with the faulty framing of model-signing 0.2, and no key hint."""
        bundle, data = json.loads(self.sign(payload)), json.dumps(payload).encode()
        framed = f"DSSEV1 28 application/vnd.in-toto+json {len(data)} {data!r}".encode()
        signature = base64.b64encode(self.key.sign(framed, ec.ECDSA(digest()))).decode()
        bundle["dsseEnvelope"]["signatures"] = [{"sig": signature, "keyid": None}]
        bundle["verificationMaterial"].get("publicKey", {}).pop("hint", None)
        return json.dumps(bundle).encode()


def statement_v0_2(files: dict[str, bytes], algorithm="file-sha256") -> dict:
    subjects = [
        {
            "name": path,
            "digest": {"sha256": sha256(data).hexdigest()},
            "annotations": {"actual_hash_algorithm": algorithm},
        }
        for path, data in files.items()
    ]
    kind = "https://model_signing/Digests/v0.1"
    return statement({}) | {"subject": subjects, "predicateType": kind, "predicate": {"a": "b"}}


def with_payload(model_sig: bytes, payload: dict) -> bytes:
    """Swap the statement, and keep the signature."""
    bundle = json.loads(model_sig)
    bundle["dsseEnvelope"]["payload"] = base64.b64encode(json.dumps(payload).encode()).decode()
    return json.dumps(bundle).encode()
