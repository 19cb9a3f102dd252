"""Deciding whether a trusted key vouches for a manifest."""

from __future__ import annotations

from dataclasses import dataclass

from modelvet_hub.errors import CouldNotCheck
from modelvet_hub.policy.policy import Policy
from modelvet_hub.result import Finding
from modelvet_hub.trust.manifest import Manifest

MAX_MANIFEST_BYTES = 64 << 20
MAX_SIGNATURE_BYTES = 256 << 10


@dataclass(frozen=True)
class Verdict:
    """`manifest` and `signer` are set only when a trusted key vouches for this very repo."""

    manifest: Manifest | None = None
    signer: str | None = None
    findings: tuple[Finding, ...] = ()


def check_keys(policy: Policy) -> None:
    raise CouldNotCheck("This build cannot read keys.")


def verify_manifest(manifest: bytes, signature: bytes, repo: str | None, policy: Policy) -> Verdict:
    raise CouldNotCheck("This build cannot verify signatures.")
