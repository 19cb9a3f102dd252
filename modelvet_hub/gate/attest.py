"""The attest step: finding out who vouches for the repo's digests, before any weights are read.

A lock file, an OpenPGP manifest and an OpenSSF `model.sig` can each vouch. Where a signature is
required, one of either scheme is enough, but a repo is held to every one that verifies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from modelvet_hub.model.attestation import Attestation
from modelvet_hub.model.digests import confirmed_sha256, digests_of
from modelvet_hub.model.errors import CouldNotCheck, WrongBytes
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Listing
from modelvet_hub.origins.origin import Origin
from modelvet_hub.policy.policy import Policy, keys_folder, requires_signature
from modelvet_hub.trust.lockfile import LockedRepo
from modelvet_hub.trust.manifest import MANIFEST_NAME, SIGNATURE_FILES, SIGNATURE_NAME
from modelvet_hub.trust.openssf import MODEL_SIG
from modelvet_hub.trust.signature_check import SignatureCheck, combined, refused

Attested = tuple[tuple[Attestation, ...], tuple[Finding, ...]]
_Read = Callable[[str], bytes]


def signature_files(policy: Policy) -> tuple[str, ...]:
    """List the files that this step looks for, so that even a short listing includes them."""
    openpgp = SIGNATURE_FILES if keys_folder(policy) else ()
    return (*openpgp, MODEL_SIG) if policy.signers else openpgp


def attest(
    origin: Origin,
    listing: Listing,
    locked: LockedRepo | None,
    policy: Policy,
    *,
    note_unknown_signer: bool = False,
) -> Attested:
    """Return the attestations that hold, and findings about those that do not.

    A `model.sig` that the policy has no use for is read only with `note_unknown_signer`.
    """
    asked = origin.address.name if origin.address else None
    names = [asked, *_current_name(origin, listing)]
    required = any(requires_signature(policy, name) for name in names)
    read = partial(_read, origin, listing)
    checks: list[SignatureCheck] = []
    notes: tuple[Finding, ...] = ()
    try:
        if keys_folder(policy) and listing.paths.issuperset(SIGNATURE_FILES):
            checks.append(_openpgp(listing, read, asked, policy))
        if entry := listing.entries.get(MODEL_SIG):
            # Each scheme is imported on use, since most pulls involve no signature.
            from modelvet_hub.trust.openssf.verify import check_model_sig, signers_for

            scoped = [name for name in names if signers_for(policy, name)]
            repo = scoped[0] if scoped else asked
            check = partial(check_model_sig, entry.size, partial(read, MODEL_SIG), repo, policy)
            if scoped or (required and policy.signers):
                checks.append(check())
            elif note_unknown_signer:
                notes = _notes(check)
    except WrongBytes as error:
        checks = [refused("transfer.digest-mismatch", f"In the signature's files: {error}")]
    if required and not checks:
        checks.append(_missing(listing, policy))
    signatures, findings = combined(checks, required)
    return ((locked.attestation, *signatures) if locked else signatures), findings + notes


def _current_name(origin: Origin, listing: Listing) -> Iterator[str]:
    """Give a renamed repo's new name. Its old one must not be a way around the policy."""
    if origin.address and listing.canonical_repo:
        yield origin.address.name.removesuffix(origin.address.repo) + listing.canonical_repo


def _openpgp(listing: Listing, read: _Read, repo: str | None, policy: Policy) -> SignatureCheck:
    from modelvet_hub.trust.openpgp.verify import SIZE_LIMITS, verify_manifest

    for name, limit in SIZE_LIMITS.items():
        if (size := listing.entries[name].size) > limit:
            message = f"{name} is {size:,} bytes long, over the limit of {limit:,}."
            return refused("signature.invalid", message)
    return verify_manifest(read(MANIFEST_NAME), read(SIGNATURE_NAME), repo, policy)


def _notes(check: Callable[[], SignatureCheck]) -> tuple[Finding, ...]:
    """Run a check that can only add a note. A failure to read its file must change no verdict."""
    try:
        return check().findings
    except (CouldNotCheck, WrongBytes, OSError):
        return ()


def _missing(listing: Listing, policy: Policy) -> SignatureCheck:
    absent = [name for name in signature_files(policy) if name not in listing.entries]
    wanted = " and no ".join(name for name in absent if name != MANIFEST_NAME) or MANIFEST_NAME
    where = "on this disk" if listing.on_disk else "in the repo"
    message = f"A signature is required, but there is no {wanted} {where}."
    return refused("signature.missing", message)


def _read(origin: Origin, listing: Listing, name: str) -> bytes:
    with origin.turn():
        file = origin.open(listing, listing.entries[name])
        data = b"".join(file.stream(0, file.entry.size))
    confirmed_sha256(file.entry, digests_of(file.entry, [data]))
    return data
