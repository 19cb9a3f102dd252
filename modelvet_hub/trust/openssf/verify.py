"""Decides whether a signer in the policy vouches for a `model.sig`.

The file names no repo, and re-uploads carry copies of it. So only the signers whose `repos` cover
the repo are asked, and if there are any, one of them must have made it.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from modelvet_hub.model.attestation import SIGNATURE_RULES, Attestation
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy.policy import Policy
from modelvet_hub.policy.signers import Signer
from modelvet_hub.trust.openssf import MODEL_SIG
from modelvet_hub.trust.openssf.envelope import MAX_MODEL_SIG_BYTES, read_envelope
from modelvet_hub.trust.openssf.statement import read_statement
from modelvet_hub.trust.signature_check import (
    BadSignature,
    SignatureCheck,
    Unverifiable,
    refused,
    require,
)

if TYPE_CHECKING:
    from modelvet_hub.trust.openssf.claims import Claim

_TREATED_AS_UNSIGNED = "Until that is mended, the repo is treated like an unsigned one."


def signers_for(policy: Policy, repo: str | None) -> list[Signer]:
    """List who may sign this repo. A plain folder has no name, so for None that is every signer."""
    signers = map(Signer.parse, policy.signers)
    return [signer for signer in signers if repo is None or signer.covers(repo)]


def check_signers(policy: Policy) -> None:
    """Raise UsageError if a signer's files cannot be used, before any repo depends on them."""
    for signer in signers_for(policy, None):
        if signer.identity is None:
            with suppress(Unverifiable):  # a missing extra is reported for the repo that needs it
                require("cryptography")
                from modelvet_hub.trust.openssf.claims import check_files

                check_files(signer)


def check_model_sig(
    size: int, read: Callable[[], bytes], repo: str | None, policy: Policy
) -> SignatureCheck:
    """Check a `model.sig` of this size, which `read` fetches. `repo` is None for a plain folder."""
    signers = signers_for(policy, repo)
    expected = bool(signers) and repo is not None
    try:
        claim = _read_claim(size, read)
        matching = [signer for signer in signers if claim.points_to(signer)]
        if not matching:
            return _from_unknown_signer(claim, repo, policy, expected)
        expected = True
        ignored = {path for signer in matching for path in signer.ignore_paths}
        return SignatureCheck(_attestation(*claim.prove(matching[0]), ignored))
    except BadSignature as fault:
        message = f"{MODEL_SIG} does not hold: {fault}."
        if expected:
            return refused(fault.rule, message, fault.advice)
        return _noted(message, Finding(fault.rule, message))
    except Unverifiable as limit:
        message = f"{MODEL_SIG} could not be checked. {limit}"
        if not signers:
            return _noted(message, CouldNotCheck(message))
        warning = Finding("signature.not-checked", message, advice=_TREATED_AS_UNSIGNED)
        return SignatureCheck(findings=(warning,), if_required=CouldNotCheck(message))


def _read_claim(size: int, read: Callable[[], bytes]) -> Claim:
    if size > MAX_MODEL_SIG_BYTES:
        raise BadSignature(f"it is {size:,} bytes long, over the limit of {MAX_MODEL_SIG_BYTES:,}")
    require("cryptography")
    from modelvet_hub.trust.openssf.claims import claim_of

    return claim_of(read_envelope(read()))


def _attestation(signer: str, payload: bytes, ignored: set[str]) -> Attestation:
    """Parse a verified statement. `ignored` adds the policy's paths to the statement's own."""
    files = read_statement(payload)
    files = replace(files, ignored=files.ignored | ignored)
    return Attestation(
        MODEL_SIG,
        SIGNATURE_RULES,
        files.pins,
        signer=signer,
        own_files=(MODEL_SIG,),
        ignores=files.ignores,
    )


def _from_unknown_signer(
    claim: Claim, repo: str | None, policy: Policy, expected: bool
) -> SignatureCheck:
    """Report a signature that none of the repo's signers made. It refuses only if `expected`."""
    claimed = f"{MODEL_SIG} claims to be from {claim.describe()}."
    if repo is not None and any(map(claim.points_to, signers_for(policy, None))):
        refusal = Finding(
            "signature.out-of-scope",
            f"{claimed} The policy does not let that signer sign {quoted(repo)}.",
            advice="If they should sign this repo, add it to their `repos` in the policy.",
        )
    else:
        refusal = Finding(
            "signature.unknown-signer",
            f"{claimed} That is not a signer whom the policy trusts for this repo.",
            advice=_how_to_trust(claim, repo),
        )
    if expected:
        return SignatureCheck(findings=(refusal,))
    return _noted(f"{claimed} The claim was not checked.", refusal, refusal.advice)


def _how_to_trust(claim: Claim, repo: str | None) -> str:
    """Write the advice to pin a signer. The lines after the first are for the policy file."""
    publisher, slash, _ = (repo or "org/model").rpartition("/")
    table = {"repos": [f"{publisher}/*" if slash else repo], **claim.policy_keys()}
    lines = [f"{key} = {json.dumps(value)}" for key, value in table.items()]
    opening = "If the publisher confirms elsewhere that this is them, add to the policy:"
    return "\n".join([opening, "[[signers]]", *lines])


def _noted(
    message: str, if_required: Finding | CouldNotCheck, advice: str | None = None
) -> SignatureCheck:
    note = Finding("signature.no-signer", message, advice=advice)
    return SignatureCheck(findings=(note,), if_required=if_required)
