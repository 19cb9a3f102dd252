"""The approvals that a team's server shares with the clients that trust it.

A colleague's `pull` checks each file again, and would refuse what the server's operator has
approved. So a client takes over the server's waivers for a repo, but only from a server that the
client's own policy or environment names. Any other endpoint can loosen nothing.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.findings import Severity
from modelvet_hub.policy.judging import blocks_explicitly
from modelvet_hub.policy.policy import Policy, waivers_of
from modelvet_hub.policy.waiver import Waiver, matches_repo
from modelvet_hub.rules import CATALOGUE

SERVER_VARIABLE = "MODELVET_TRUSTED_SERVER"
VERSION = 1


def trusts_server(policy: Policy, endpoint: str) -> bool:
    """Tell whether the user accepts the approvals of the server at this address."""
    named = (*policy.trusted_servers, os.environ.get(SERVER_VARIABLE, ""))
    return endpoint.lower() in (address.strip().rstrip("/").lower() for address in named)


def approvals_document(policy: Policy, repo: str) -> dict[str, Any]:
    """Write all that a server's policy lets through in one repo as waivers, for its clients."""
    softened = [
        rule
        for rule, level in policy.severities.items()
        if level != Severity.BLOCK and CATALOGUE[rule].severity is Severity.BLOCK
    ]
    waivers: list[Mapping[str, Any]] = [
        {"rule": rule, "reason": "Allowed for every repo."} for rule in (*policy.allow, *softened)
    ]
    for table, waiver in zip(policy.waivers, waivers_of(policy), strict=True):
        if waiver.repo is None or matches_repo(repo, waiver.repo):
            expires = {"expires": waiver.expires.isoformat()} if waiver.expires else {}
            waivers.append({**table, **expires})
    # A pattern could tell a client the names of other repos.
    return {"version": VERSION, "waivers": [{**waiver, "repo": repo} for waiver in waivers]}


def with_approvals(policy: Policy, document: object, repo: str) -> Policy:
    """Add a server's waivers for a repo, except those that the user's own policy forbids.

    It forbids a rule that it sets to block, and each `policy.` rule, which only it can raise.
    """
    match document:
        case {"version": version, "waivers": list(tables)} if version == VERSION:
            added = []
        case _:
            return policy
    for table in tables:
        with suppress(UsageError):  # a newer server may know more rules and keys
            waiver = Waiver.parse(table)
            if not (waiver.rule.startswith("policy.") or _is_forbidden(policy, waiver.rule)):
                reason = f"Approved by the team's server: {waiver.reason}"
                added.append({**table, "repo": repo, "reason": reason})
    return replace(policy, waivers=(*policy.waivers, *added)) if added else policy


def _is_forbidden(policy: Policy, rule: str) -> bool:
    # A waiver of any pickle covers the plainer kind too.
    covered = (rule, "pickle.tensors-only") if rule == "pickle.code" else (rule,)
    return any(blocks_explicitly(policy, each) for each in covered)
