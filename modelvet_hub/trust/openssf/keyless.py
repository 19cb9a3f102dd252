"""Keyless signatures, which the `sigstore` library verifies without asking any server."""

from __future__ import annotations

import logging
import threading

from sigstore.models import Bundle
from sigstore.verify import Verifier
from sigstore.verify.policy import Identity

from modelvet_hub.model.errors import describe
from modelvet_hub.model.wording import quoted
from modelvet_hub.trust.signature_check import BadSignature, Unverifiable

# It warns on each use that it is offline, which is what we ask of it.
logging.getLogger("sigstore").addHandler(logging.NullHandler())
# On first use it copies its trust root into its cache, and a second thread could read half of it.
_loading = threading.Lock()
_REFRESH = (
    "Sigstore changes its keys now and then, so run `sigstore plumbing update-trust-root` and try "
    "again. If it still fails, do not use these files, and tell the publisher."
)


def verified_payload(data: bytes, identity: str, issuer: str) -> bytes:
    """Return the statement of a `model.sig` that this identity signed.

    That covers the certificate, the signature and the entry in the transparency log. Raises
    BadSignature with the cause if any of them does not hold.
    """
    verifier = _offline_verifier()
    try:
        policy = Identity(identity=identity, issuer=issuer)
        return verifier.verify_dsse(Bundle.from_json(data), policy)[1]
    except Exception as error:  # a malformed bundle raises the errors of several libraries
        cause = str(error).strip().partition("\n")[0]
        raise BadSignature(f"Sigstore's check says {quoted(cause, 200)}", advice=_REFRESH) from None


def _offline_verifier() -> Verifier:
    """Read the trust root afresh, so that a long-lived process sees it refreshed."""
    try:
        with _loading:
            return Verifier.production(offline=True)
    except Exception as error:
        raise Unverifiable(f"Sigstore's trust root cannot be read: {describe(error)}.") from None
