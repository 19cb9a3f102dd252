"""X.509 certificates: whom one names, and whether it chains to a trusted root."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.x509 import verification
from cryptography.x509.oid import ExtendedKeyUsageOID

from modelvet_hub.model.errors import UsageError
from modelvet_hub.trust.key_files import read_trusted
from modelvet_hub.trust.openssf.ec_keys import PublicKey
from modelvet_hub.trust.signature_check import BadSignature

# Where Sigstore's authority records the login service that confirmed an identity.
_ISSUER_EXTENSION = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1")
_MALFORMED = (
    ValueError,
    UnsupportedAlgorithm,
    x509.DuplicateExtension,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)
Extension = TypeVar("Extension", bound=x509.ExtensionType)


class Chain:
    """The certificates in a bundle. What they say is only a claim until `leads_to` is true."""

    def __init__(self, certificates: Sequence[bytes]) -> None:
        """Parse certificates in DER, the signer's own first. Raises BadSignature."""
        try:
            self.leaf, *self._others = map(x509.load_der_x509_certificate, certificates)
            self.subject = self.leaf.subject.rfc4514_string()
            self.identity, self.issuer = _identity(self.leaf), _issuer(self.leaf)
            self._key = self.leaf.public_key()
        except _MALFORMED:
            raise BadSignature("a certificate in it is malformed") from None

    def public_key(self) -> PublicKey:
        """Return the signer's key. Raises BadSignature if the format does not allow its kind."""
        try:
            return PublicKey.of(self._key)
        except ValueError as error:
            raise BadSignature(f"its certificate's key is of no use, since {error}") from None

    def leads_to(self, roots: Sequence[x509.Certificate], at: datetime) -> bool:
        """Tell whether one of the roots certifies the signer, with all in force at that time."""
        # The library's defaults are for TLS, and would refuse a certificate for signing code.
        either = verification.Criticality.AGNOSTIC
        authorities = (
            verification.ExtensionPolicy.permit_all()
            .require_present(x509.BasicConstraints, either, None)
            .may_be_present(x509.KeyUsage, either, _require_certificate_signing)
            .may_be_present(x509.ExtendedKeyUsage, either, None)
        )
        signers = (
            verification.ExtensionPolicy.permit_all()
            .may_be_present(x509.KeyUsage, either, None)
            .may_be_present(x509.ExtendedKeyUsage, either, None)
        )
        verifier = (
            verification.PolicyBuilder()
            .store(verification.Store(list(roots)))
            .time(at)
            .extension_policies(ca_policy=authorities, ee_policy=signers)
            .build_client_verifier()
        )
        try:
            verifier.verify(self.leaf, self._others)
        except (verification.VerificationError, *_MALFORMED):
            return False
        return True

    @property
    def is_for_signing(self) -> bool:
        """Whether the certificate has either of the two usages that the reference tool accepts."""
        usage = _extension(self.leaf, x509.KeyUsage)
        purposes = _extension(self.leaf, x509.ExtendedKeyUsage) or ()
        signs_data = usage is not None and usage.digital_signature
        return signs_data or ExtendedKeyUsageOID.CODE_SIGNING in purposes


def load_roots(paths: Sequence[Path]) -> list[x509.Certificate]:
    """Read a signer's `certificate-roots` files. Raises UsageError if one cannot be used."""
    roots = []
    for path in paths:
        data = read_trusted(path)
        try:
            roots += x509.load_pem_x509_certificates(data)
        except _MALFORMED:
            raise UsageError(f"{path} does not hold certificates in PEM form.") from None
    return roots


def _require_certificate_signing(
    _policy: verification.Policy, _certificate: x509.Certificate, usage: x509.KeyUsage | None
) -> None:
    if usage is not None and not usage.key_cert_sign:
        raise ValueError("the authority's key may not sign certificates")


def _extension(certificate: x509.Certificate, kind: type[Extension]) -> Extension | None:
    return next((e.value for e in certificate.extensions if isinstance(e.value, kind)), None)


def _identity(certificate: x509.Certificate) -> str | None:
    names = _extension(certificate, x509.SubjectAlternativeName) or ()
    kinds = x509.RFC822Name | x509.UniformResourceIdentifier
    return next((name.value for name in names if isinstance(name, kinds)), None)


def _issuer(certificate: x509.Certificate) -> str | None:
    values = (e.value for e in certificate.extensions if e.oid == _ISSUER_EXTENSION)
    return next((value.public_bytes().decode(errors="replace") for value in values), None)
