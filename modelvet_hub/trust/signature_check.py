"""The result of checking one signature in either scheme, and the reasons why a check fails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from modelvet_hub.model.attestation import Attestation
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.findings import Finding

# The optional libraries that do all the cryptography, each with the extra that installs it.
_EXTRAS = {"pysequoia": "sign", "cryptography": "sign", "sigstore": "sigstore"}


class BadSignature(Exception):
    """A signature is malformed or does not hold. The text is the cause, as a clause."""

    def __init__(
        self, cause: str, rule: str = "signature.invalid", advice: str | None = None
    ) -> None:
        super().__init__(cause)
        self.rule = rule
        self.advice = advice


class Unverifiable(CouldNotCheck):
    """A signature may be good, but it is of a kind that cannot be checked here."""


@dataclass(frozen=True)
class SignatureCheck:
    """The result of checking one signature.

    `attestation` is set only when a trusted signer vouches for this repo.

    A signature that is merely not trusted, or cannot be checked, does no harm by itself, and its
    `findings` do not block. `if_required` takes their place when the repo must be signed and no
    other signature vouches for it.
    """

    attestation: Attestation | None = None
    findings: tuple[Finding, ...] = ()
    if_required: Finding | CouldNotCheck | None = None


def refused(rule: str, message: str, advice: str | None = None) -> SignatureCheck:
    """Make the result for a signature that refuses its repo, required or not."""
    return SignatureCheck(findings=(Finding(rule, message, advice=advice),))


def combined(
    checks: Sequence[SignatureCheck], required: bool
) -> tuple[tuple[Attestation, ...], tuple[Finding, ...]]:
    """Return the attestations and the findings of all a repo's signatures.

    Raises CouldNotCheck if a signature is required, none verified, and one cannot be checked.
    """
    attestations = tuple(check.attestation for check in checks if check.attestation)
    if attestations or not required:
        return attestations, tuple(finding for check in checks for finding in check.findings)
    refusals = [f for check in checks if check.if_required is None for f in check.findings]
    shortfalls = [check.if_required for check in checks]
    errors = [error for error in shortfalls if isinstance(error, CouldNotCheck)]
    if errors and not refusals:
        raise errors[0]
    return (), (*refusals, *(finding for finding in shortfalls if isinstance(finding, Finding)))


def require(library: str) -> None:
    """Raise Unverifiable, with the way to install it, unless the library can be imported."""
    try:
        import_module(library)
    except ImportError:
        extra = _EXTRAS[library]
        raise Unverifiable(
            f'Signatures need the "{extra}" extra: run `pip install ".[{extra}]"` in a checkout '
            f"of modelvet-hub, or `pip install {library}`."
        ) from None
