"""The `Policy` class, and the look-ups of what a policy says."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.selection import Selection
from modelvet_hub.policy import fields
from modelvet_hub.policy.denial import Denial
from modelvet_hub.policy.signers import signer_tables
from modelvet_hub.policy.waiver import Waiver, matches_path, matches_repo
from modelvet_hub.system.typed_path import expanded

KEYS_VARIABLE = "SERIALIZATION_TRUSTED_KEYS_DIR"
PROFILES = ("default", "strict")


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
