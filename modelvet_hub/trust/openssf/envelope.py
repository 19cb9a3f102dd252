"""Reads and writes the outside of a `model.sig`: a Sigstore bundle that holds a DSSE envelope.

Nothing that is read here has been verified yet.
"""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from modelvet_hub.trust.signature_check import BadSignature

MAX_MODEL_SIG_BYTES = 16 << 20
MAX_CERTIFICATES = 8
# Parsed JSON takes up to 25 times its size. A real bundle has under 200 values, since the list
# of files is one base64 string.
MAX_JSON_VALUES = 10_000
PAYLOAD_TYPE = "application/vnd.in-toto+json"
_MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"


class Method(Enum):
    """The three ways to sign."""

    KEY = auto()
    CERTIFICATE = auto()
    KEYLESS = auto()


@dataclass(frozen=True)
class Envelope:
    """A signature, what it signs, and what the bundle claims about who made it."""

    source: bytes  # the whole file
    method: Method
    payload: bytes
    signature: bytes
    key_hint: str | None = None  # the sha256 of the public key as PEM; release 1.0 gave none
    certificates: tuple[bytes, ...] = ()  # in DER, the signer's own first


def read_envelope(data: bytes) -> Envelope:
    """Parse a `model.sig`. Raises BadSignature with the cause."""
    if sum(data.count(mark) for mark in (b",", b"[", b"{")) > MAX_JSON_VALUES:
        raise BadSignature(f"it holds more than {MAX_JSON_VALUES:,} JSON values")
    try:
        bundle = json.loads(data)
    except (ValueError, RecursionError):
        raise BadSignature("it is not JSON") from None
    match bundle:
        case {
            "verificationMaterial": dict(material),
            "dsseEnvelope": {"payloadType": kind, "payload": payload, "signatures": [{"sig": sig}]},
        } if kind == PAYLOAD_TYPE:
            envelope = _with_signer(data, material, _decoded(payload), _decoded(sig))
            # A keyless bundle may be of an earlier version, and `sigstore` checks its type.
            if envelope.method is not Method.KEYLESS and bundle.get("mediaType") != _MEDIA_TYPE:
                raise BadSignature(f"its mediaType is not {_MEDIA_TYPE}")
            return envelope
    raise BadSignature("it is not a Sigstore bundle with one signature of an in-toto statement")


def signed_bytes(payload: bytes) -> bytes:
    """Frame a payload as DSSE does before signing, so that its type is signed along with it."""
    kind = PAYLOAD_TYPE.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def signed_bytes_v0_2(payload: bytes) -> bytes:
    """Frame a payload as model-signing 0.2 did, which by mistake signed the payload's repr."""
    return f"DSSEV1 {len(PAYLOAD_TYPE)} {PAYLOAD_TYPE} {len(payload)} {payload!r}".encode()


def envelope_text(payload: bytes, signature: bytes, key_hint: str) -> str:
    """Write the `model.sig` for a payload that was signed with a key."""
    signatures = [{"sig": base64.b64encode(signature).decode(), "keyid": ""}]
    bundle = {
        "mediaType": _MEDIA_TYPE,
        "verificationMaterial": {"publicKey": {"hint": key_hint}, "tlogEntries": []},
        "dsseEnvelope": {
            "payload": base64.b64encode(payload).decode(),
            "payloadType": PAYLOAD_TYPE,
            "signatures": signatures,
        },
    }
    return json.dumps(bundle) + "\n"


def _with_signer(
    data: bytes, material: dict[str, object], payload: bytes, signature: bytes
) -> Envelope:
    match material:
        case {"publicKey": dict(key)} if isinstance(key.get("hint"), str | None):
            return Envelope(data, Method.KEY, payload, signature, key_hint=key.get("hint") or None)
        case {"certificate": certificate}:
            return Envelope(
                data, Method.KEYLESS, payload, signature, certificates=_der([certificate])
            )
        case {"x509CertificateChain": {"certificates": list(chain)}}:
            # Before version 0.3, a keyless bundle also gave its certificate as a chain.
            method = Method.KEYLESS if material.get("tlogEntries") else Method.CERTIFICATE
            return Envelope(data, method, payload, signature, certificates=_der(chain))
    raise BadSignature("it names no key and no certificate")


def _der(chain: list[object]) -> tuple[bytes, ...]:
    if not 1 <= len(chain) <= MAX_CERTIFICATES:
        raise BadSignature(f"its chain must hold from 1 to {MAX_CERTIFICATES} certificates")
    return tuple(_decoded(c.get("rawBytes") if isinstance(c, dict) else None) for c in chain)


def _decoded(value: Any) -> bytes:
    try:
        return base64.b64decode(value, validate=True)
    except (TypeError, ValueError):
        raise BadSignature("one of its fields is not base64") from None
