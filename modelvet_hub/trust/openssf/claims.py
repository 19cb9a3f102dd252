"""Who a `model.sig` says made it, and the proof of that, for each of the three ways to sign."""

from __future__ import annotations

from abc import ABC, abstractmethod
from datetime import UTC, datetime

from modelvet_hub.model.wording import quoted
from modelvet_hub.policy.signers import Signer
from modelvet_hub.trust.openssf.certificates import Chain, load_roots
from modelvet_hub.trust.openssf.ec_keys import load_public_key
from modelvet_hub.trust.openssf.envelope import Envelope, Method
from modelvet_hub.trust.signature_check import BadSignature, require

_MAX_NAME = 300
_MISMATCH = "does not match the list of files in it"


class Claim(ABC):
    """What an envelope says about its maker. Nothing is proven until `prove` has returned."""

    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope

    @abstractmethod
    def describe(self) -> str:
        """Name the claimed maker, for use inside a sentence."""

    @abstractmethod
    def policy_keys(self) -> dict[str, str]:
        """Give the keys of a `[[signers]]` table that would trust this maker."""

    @abstractmethod
    def points_to(self, signer: Signer) -> bool:
        """Tell whether this signer of the policy is the one that is claimed."""

    @abstractmethod
    def prove(self, signer: Signer) -> tuple[str, bytes]:
        """Return the signer's name and what they signed, or raise BadSignature."""


class _KeyClaim(Claim):
    def describe(self) -> str:
        hint = self.envelope.key_hint
        return f"the key {quoted(hint, 16)}" if hint else "a key that it does not name"

    def policy_keys(self) -> dict[str, str]:
        return {"public-key": "the-publishers-key.pem"}

    def points_to(self, signer: Signer) -> bool:
        if signer.public_key is None:
            return False
        key = load_public_key(signer.public_key)
        return key.hint == self.envelope.key_hint or key.signed(self.envelope)

    def prove(self, signer: Signer) -> tuple[str, bytes]:
        assert signer.public_key
        key = load_public_key(signer.public_key)
        if not key.signed(self.envelope):
            raise BadSignature(f"its signature {_MISMATCH}")
        return f"{signer.public_key.name} ({key.hint})", self.envelope.payload


class _CertificateClaim(Claim):
    def __init__(self, envelope: Envelope) -> None:
        super().__init__(envelope)
        self._chain = Chain(envelope.certificates)

    def describe(self) -> str:
        return f"a certificate for {quoted(self._chain.subject, _MAX_NAME)}"

    def policy_keys(self) -> dict[str, str]:
        return {"certificate-roots": "the-publishers-root.pem"}

    def points_to(self, signer: Signer) -> bool:
        """A chain that held when it was issued counts here, so that its expiry can be named."""
        times = (datetime.now(UTC), self._chain.leaf.not_valid_before_utc)
        return any(self._holds(signer, at) for at in times)

    def prove(self, signer: Signer) -> tuple[str, bytes]:
        # The signer chooses any date in the file, so the chain has to be good today.
        if not self._holds(signer, datetime.now(UTC)):
            cause = "a certificate in its chain has expired, or is not yet in force"
            raise BadSignature(cause, "signature.expired-key")
        if not self._chain.is_for_signing:
            raise BadSignature(
                "its certificate was not issued for signing, since it has neither the "
                "digitalSignature nor the codeSigning usage"
            )
        if not self._chain.public_key().signed(self.envelope):
            raise BadSignature(f"its signature {_MISMATCH}")
        return self._chain.subject or self._chain.identity or "no name", self.envelope.payload

    def _holds(self, signer: Signer, at: datetime) -> bool:
        roots = load_roots(signer.certificate_roots)
        return bool(roots) and self._chain.leads_to(roots, at)


class _KeylessClaim(Claim):
    def __init__(self, envelope: Envelope) -> None:
        super().__init__(envelope)
        chain = Chain(envelope.certificates)
        if not chain.identity or not chain.issuer:
            raise BadSignature("its certificate names no identity and issuer")
        self._identity, self._issuer = chain.identity, chain.issuer

    def describe(self) -> str:
        return f"{quoted(self._identity, _MAX_NAME)}, of {quoted(self._issuer, _MAX_NAME)}"

    def policy_keys(self) -> dict[str, str]:
        return {"identity": self._identity[:_MAX_NAME], "issuer": self._issuer[:_MAX_NAME]}

    def points_to(self, signer: Signer) -> bool:
        return (signer.identity, signer.issuer) == (self._identity, self._issuer)

    def prove(self, signer: Signer) -> tuple[str, bytes]:
        assert signer.identity and signer.issuer
        require("sigstore")
        from modelvet_hub.trust.openssf.keyless import verified_payload

        payload = verified_payload(self.envelope.source, signer.identity, signer.issuer)
        return f"{signer.identity} ({signer.issuer})", payload


_CLAIMS: dict[Method, type[Claim]] = {
    Method.KEY: _KeyClaim,
    Method.CERTIFICATE: _CertificateClaim,
    Method.KEYLESS: _KeylessClaim,
}


def claim_of(envelope: Envelope) -> Claim:
    """Read who an envelope claims to be from. Raises BadSignature if that is malformed."""
    return _CLAIMS[envelope.method](envelope)


def check_files(signer: Signer) -> None:
    """Raise UsageError if a signer's key or roots cannot be used."""
    if signer.public_key:
        load_public_key(signer.public_key)
    load_roots(signer.certificate_roots)
