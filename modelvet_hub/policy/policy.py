"""The `Policy` class, and the functions that apply it to what the checks found."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.findings import Finding, Severity
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy import fields
from modelvet_hub.policy.denial import Denial
from modelvet_hub.policy.signers import signer_tables
from modelvet_hub.policy.waiver import Waiver, matches_path, matches_repo
from modelvet_hub.rules import CATALOGUE
from modelvet_hub.system.typed_path import expanded

KEYS_VARIABLE = "SERIALIZATION_TRUSTED_KEYS_DIR"
PROFILES = ("default", "strict")
# Whoever accepts any pickle accepts the plainer kind too.
_ALSO_WAIVED_BY = {"pickle.tensors-only": "pickle.code"}


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What to let through. The arguments are the keys of `modelvet.toml`, with `_` for `-`."""

    profile: str = "default"
    allow: Sequence[str] = ()
    severities: Mapping[str, str] = field(default_factory=dict)
    allowed_publishers: Sequence[str] | None = None
    denied_publishers: Sequence[str] = ()
    max_size: int | str | None = None
    waivers: Sequence[Mapping[str, Any]] = ()
    trusted_keys: str | os.PathLike[str] | None = None
    key_scopes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    require_signature: bool | Sequence[str] = False
    signers: Sequence[Mapping[str, Any]] = ()
    lockfile: str | os.PathLike[str] | None = None
    minimal: bool = False
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    contact: str | None = None
    allowed_licenses: Sequence[str] | None = None
    denied_licenses: Sequence[str] = ()
    min_age: str | timedelta | None = None
    convert: bool = False
    trusted_servers: Sequence[str] = ()
    denials: Sequence[Mapping[str, Any]] = ()

    def __post_init__(self) -> None:
        def settle(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        settle("profile", fields.known(str(self.profile).lower(), PROFILES, "profile"))
        settle("allow", tuple(map(fields.waivable_rule, fields.texts(self.allow, "allow"))))
        settle("severities", dict(fields.severities(self.severities)))
        settle("denied_publishers", fields.publishers(self.denied_publishers, "denied-publishers"))
        if self.allowed_publishers is not None:
            settle(
                "allowed_publishers",
                fields.publishers(self.allowed_publishers, "allowed-publishers"),
            )
        if self.max_size is not None:
            settle("max_size", fields.byte_count(self.max_size, "max-size"))
        settle("waivers", fields.tables(self.waivers, "waivers"))
        _ = self._waivers
        if not isinstance(self.trusted_keys, str | os.PathLike | None):
            raise UsageError("trusted-keys must be the path of a folder.")
        scopes = fields.table(self.key_scopes, "key-scopes").items()
        settle("key_scopes", {key: fields.texts(repos, "A key scope") for key, repos in scopes})
        settle("require_signature", fields.required_signatures(self.require_signature))
        settle("signers", signer_tables(self.signers))
        if self.lockfile == "" or not isinstance(self.lockfile, str | os.PathLike | None):
            raise UsageError('lockfile must be the path of a file, such as "modelvet.lock".')
        for name in ("minimal", "convert"):
            if not isinstance(getattr(self, name), bool):
                raise UsageError(f"{name} must be true or false.")
        settle("include", fields.texts(self.include, "include"))
        settle("exclude", fields.texts(self.exclude, "exclude"))
        if not isinstance(self.contact, str | None):
            raise UsageError('contact must be one text, such as "#ml-platform".')
        settle("contact", " ".join((self.contact or "").split()) or None)
        settle("denied_licenses", fields.licenses(self.denied_licenses, "denied-licenses"))
        if self.allowed_licenses is not None:
            settle("allowed_licenses", fields.licenses(self.allowed_licenses, "allowed-licenses"))
        if isinstance(self.min_age, timedelta):
            settle("min_age", f"{self.min_age / timedelta(days=1):f} days")
        if self.min_age is not None:
            fields.duration(self.min_age, "min-age")
        settle("trusted_servers", fields.servers(self.trusted_servers))
        settle("denials", fields.tables(self.denials, "denials"))
        _ = self._denials

    @cached_property
    def _waivers(self) -> tuple[Waiver, ...]:
        return tuple(map(Waiver.parse, self.waivers))

    @cached_property
    def _denials(self) -> tuple[Denial, ...]:
        return tuple(map(Denial.parse, self.denials))

    @cached_property
    def _denials_by_digest(self) -> dict[str | None, Denial]:
        return {denial.sha256: denial for denial in self._denials if denial.sha256}


def waivers_of(policy: Policy) -> tuple[Waiver, ...]:
    """List the policy's waivers, expired ones too."""
    return policy._waivers


def denials_of(policy: Policy) -> tuple[Denial, ...]:
    """List the policy's bans."""
    return policy._denials


def denial_for(
    policy: Policy,
    *names: str | None,
    revisions: Iterable[str | None] = (),
    sha256: str | None = None,
    hub_id: str | None = None,
) -> Denial | None:
    """Return the ban that covers a repo, a commit or a digest, if there is one.

    `names` are those that the repo goes by, and `revisions` are a commit's id and its refs.
    """
    if denial := policy._denials_by_digest.get(sha256):
        return denial
    repos, refs = [name for name in names if name], [ref for ref in revisions if ref]
    for denial in policy._denials:
        # A folder may know its commit but not its repo, and a commit's id is one of a kind.
        is_meant = denial.covers_repo(repos, hub_id) if repos else denial.commit is not None
        if is_meant and denial.covers_revision(refs):
            return denial
    return None


def denies_by_digest(policy: Policy) -> bool:
    """Tell whether every file's SHA-256 is needed, to compare it with the bans."""
    return bool(policy._denials_by_digest)


def keys_folder(policy: Policy) -> Path | None:
    """Return the folder of trusted OpenPGP keys, from the policy or else the environment."""
    folder = policy.trusted_keys or os.environ.get(KEYS_VARIABLE)
    return expanded(folder) if folder else None


def uses_signatures(policy: Policy) -> bool:
    """Tell whether the policy requires a signature anywhere, or trusts any signer."""
    return bool(policy.require_signature or policy.signers) or keys_folder(policy) is not None


def requires_signature(policy: Policy, repo: str | None) -> bool:
    """Tell whether this repo must be signed. None stands for a folder that is no known repo."""
    if isinstance(policy.require_signature, bool):
        return policy.require_signature
    # A bare "acme" covers that publisher's repos. Matching nothing would waive the requirement.
    return repo is not None and any(
        matches_repo(repo, pattern) or matches_repo(repo, f"{pattern.strip().rstrip('/')}/*")
        for pattern in policy.require_signature
    )


def selection_under(policy: Policy, asked: Selection) -> Selection:
    """Add the policy's `include`, `exclude` and `minimal` to what a caller asked for.

    These keys say what to take when the caller does not. So `include` applies only to a request
    for the whole repo, and an `exclude` pattern yields to a name or pattern that it would cover.
    A lock file has recorded a selection already, so under one they do not apply again.
    """
    asked = replace(asked, convert=policy.convert)
    if policy.lockfile is not None:
        return asked
    spelled = (*asked.names, *(f"{name}/" for name in asked.names), *asked.include)
    exclude = [
        pattern
        for pattern in policy.exclude
        if not any(matches_path(text, pattern) for text in spelled)
    ]
    whole_repo = not (asked.names or asked.include or asked.quant)
    return replace(
        asked,
        include=tuple(policy.include) if whole_repo else asked.include,
        exclude=(*asked.exclude, *exclude),
        minimal=asked.minimal or policy.minimal,
    )


def waives_by_digest(policy: Policy) -> bool:
    """Tell whether judging a file may need its SHA-256."""
    return any(waiver.sha256s for waiver in policy._waivers)


def blocks_explicitly(policy: Policy, rule_id: str) -> bool:
    """Tell whether the policy's `severities` set this rule to block."""
    return _chosen_severity(policy, rule_id) is Severity.BLOCK


def may_pass(
    policy: Policy, rule_ids: Iterable[str], repo: str | None = None, path: str | None = None
) -> bool:
    """Tell whether the policy could let this file through under any of these rules.

    It is asked before the file is read, so a waiver that names a digest counts as a match.
    """
    for rule_id in rule_ids:
        rules = covering(rule_id)
        if any(rule in policy.allow for rule in rules):
            return True
        if _severity(policy, rule_id) is not Severity.BLOCK:
            return True
        waivers = (w for w in policy._waivers if w.rule in rules and w.covers(repo, path))
        if not all(waiver.has_expired() for waiver in waivers):
            return True
    return False


def judge(
    policy: Policy,
    finding: Finding,
    repo: str | None,
    sha256: str | None,
    path: str | None = None,
    *,
    listing: Listing | None = None,
    now: datetime | None = None,
    in_folder: bool = False,
) -> Finding:
    """Give a finding its severity. A waived finding becomes a note that carries the reason."""
    rules = covering(finding.rule)
    if any(rule in policy.allow for rule in rules):
        return waived(finding, "allowed")
    in_scope = [w for w in policy._waivers if w.rule in rules and w.covers(repo, path)]
    if in_folder:
        # A folder is judged as the repo that was pulled into it, and reviewed bytes stay reviewed.
        source = listing.current_name if listing else None
        in_scope += [
            w
            for w in policy._waivers
            if w.rule in rules and (w.covers(source, path) or (w.commit and sha256 in w.sha256s))
        ]
    matching = [waiver for waiver in in_scope if waiver.approves(sha256, listing)]
    for waiver in matching:
        if not waiver.has_expired(now):
            return waived(finding, waiver.reason)
    message = finding.message
    if matching:
        message += f" Its waiver expired on {matching[-1].expires}."
    elif approved := [waiver.commit for waiver in in_scope if waiver.commit]:
        message += f" The approval of commit {approved[-1]} does not cover this."
    return replace(finding, message=message, severity=_severity(policy, finding.rule))


def waived(finding: Finding, reason: str) -> Finding:
    """Turn a finding into a note that says why it was let through."""
    return replace(finding, severity=Severity.NOTE, waiver=reason)


def publisher_findings(policy: Policy, repo: str, canonical: str | None) -> Iterator[Finding]:
    """Check a repo's publisher. A renamed repo has two, and both must be acceptable."""
    publishers = {name.partition("/")[0] for name in (repo, canonical or "") if "/" in name}
    allowed = policy.allowed_publishers
    if allowed is not None and not publishers:
        message = f"{quoted(repo)} names no publisher, and the policy allows only some."
        yield Finding("policy.publisher", message)
    for publisher in sorted(publishers):
        if any(matches_repo(publisher, pattern) for pattern in policy.denied_publishers):
            message = f"The policy denies the publisher {quoted(publisher)}."
            yield Finding("policy.publisher", message)
        elif allowed is not None and not any(matches_repo(publisher, p) for p in allowed):
            message = f"{quoted(publisher)} is not among the publishers that the policy allows."
            yield Finding("policy.publisher", message)


def covering(rule_id: str) -> tuple[str, ...]:
    """List the rules whose setting applies to this one, itself first."""
    return (rule_id, _ALSO_WAIVED_BY[rule_id]) if rule_id in _ALSO_WAIVED_BY else (rule_id,)


def _chosen_severity(policy: Policy, rule_id: str) -> Severity | None:
    levels = [policy.severities[rule] for rule in covering(rule_id) if rule in policy.severities]
    return Severity(levels[0]) if levels else None


def _severity(policy: Policy, rule_id: str) -> Severity:
    return _chosen_severity(policy, rule_id) or CATALOGUE[rule_id].severity
