"""Finding the policy in force, which every command and function does before its first request."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from modelvet_hub.model.observer import Observer
from modelvet_hub.policy import fields
from modelvet_hub.policy.loading import PolicyArgument, PolicySource, find_policy
from modelvet_hub.policy.policy import Policy, keys_folder, uses_signatures
from modelvet_hub.policy.signers import signer_tables
from modelvet_hub.system.typed_path import expanded
from modelvet_hub.trust.key_files import check_keys
from modelvet_hub.trust.lockfile import Lock, lock_path, read_lock

# `run --locked` sets this, so that its lock also binds a program that names a policy of its own.
LOCK_VARIABLE = "MODELVET_RUN_LOCKFILE"


@dataclass(frozen=True)
class PolicyFlags:
    """A policy, and the command-line flags or Python arguments that go on top of it."""

    policy: PolicyArgument = None
    allow: Sequence[str] = ()
    strict: bool = False
    trusted_keys: Path | None = None
    require_signature: bool = False
    locked: bool = False
    lockfile: str | os.PathLike[str] | None = None
    convert: bool = False

    def settle(self, observer: Observer, scanned: Sequence[Path] = ()) -> Policy:
        """Return the policy in force. Raise `UsageError` if it or its keys cannot be used."""
        return self.apply_to(find_policy(self.policy, observer, scanned))

    def apply_to(self, source: PolicySource) -> Policy:
        """Put the flags on top of a policy that has been found."""
        changes = self.changes(source.policy)
        policy = replace(source.policy, **changes) if changes else source.policy
        if uses_signatures(policy):
            check_keys(policy)
        return policy

    def changes(self, base: Policy) -> dict[str, Any]:
        """Return the fields of `base` that the flags set, with their new values."""
        added = fields.texts(self.allow, "allow")
        lockfile = self.lockfile or os.environ.get(LOCK_VARIABLE)
        if self.locked and not (lockfile or base.lockfile):
            lockfile = lock_path(None)
        changes = {
            "allow": added and tuple(dict.fromkeys((*base.allow, *added))),
            "profile": self.strict and "strict",
            "trusted_keys": self.trusted_keys,
            "require_signature": self.require_signature,
            "convert": self.convert,
            "lockfile": lockfile and expanded(lockfile),
        }
        return {name: value for name, value in changes.items() if value}


def with_absolute_paths(policy: Policy) -> Policy:
    """Return a policy that means the same in any working folder and any environment."""
    keys = keys_folder(policy)
    return replace(
        policy,
        trusted_keys=keys and keys.absolute(),
        lockfile=policy.lockfile and expanded(policy.lockfile).absolute(),
        signers=signer_tables(policy.signers, Path.cwd()),
    )


def bound_lock(policy: Policy) -> Lock | None:
    """Read the lock file that the policy names. A missing one is an error, never "no lock"."""
    if policy.lockfile is None:
        return None
    path = expanded(policy.lockfile)
    try:
        status = path.stat()
    except OSError:
        return read_lock(path)  # raises, with the reason
    return _parsed_lock(path, (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _parsed_lock(path: Path, _version_on_disk: tuple[int, ...]) -> Lock:
    """Parse a lock file once, since a guarded loader asks for it with every file."""
    return read_lock(path)
