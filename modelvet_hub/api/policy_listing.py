"""`modelvet-hub policy`: the policy in force as TOML, with a comment on where each part is from."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import tomlkit

from modelvet_hub.api.policy_flags import LOCK_VARIABLE, PolicyFlags, with_absolute_paths
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.wording import visible
from modelvet_hub.policy.loading import VERSION, PolicySource, find_policy, user_policy_path
from modelvet_hub.policy.policy import KEYS_VARIABLE, Policy

_FLAGS = {
    "allow": "--allow",
    "profile": "--strict",
    "trusted_keys": "--trusted-keys",
    "require_signature": "--require-signature",
    "convert": "--convert",
}


def describe_policy(flags: PolicyFlags, observer: Observer) -> str:
    """Return the text to print. Saved as a file, it gives the same policy."""
    source = find_policy(flags.policy, observer)
    policy = with_absolute_paths(flags.apply_to(source))
    lines = [*_heading(source), "", f"version = {VERSION}"]
    for field in dataclasses.fields(Policy):
        key, value = field.name.replace("_", "-"), getattr(policy, field.name)
        origin = _origin(field.name, source, flags, value)
        if value is None:
            lines.append(f"# {key} is not set")
        else:
            lines.append(f"{key} = {_as_toml(value)}  # {visible(origin)}")
    return "\n".join(lines) + "\n"


def _heading(source: PolicySource) -> list[str]:
    user = user_policy_path()
    if source.path is None:
        lines = [
            "No policy file was found, so the defaults are in force.",
            f"A user policy would be read from {user}.",
        ]
    else:
        lines = [f"In force: {source.path} ({source.reason})."]
        if source.path != user and os.path.lexists(user):
            lines.append(f"Not used here: {user} (your user policy).")
    return [f"# {visible(line)}" for line in lines]


def _origin(name: str, source: PolicySource, flags: PolicyFlags, value: object) -> str:
    file = source.path.name if source.path and name in source.keys else None
    if name in flags.changes(source.policy):
        flag = _FLAGS.get(name) or _lock_origin(flags)
        return f"from {file} and {flag}" if file and name == "allow" else f"from {flag}"
    if name == "trusted_keys" and value and not source.policy.trusted_keys:
        return f"from {KEYS_VARIABLE}"
    return f"from {file}" if file else "default"


def _lock_origin(flags: PolicyFlags) -> str:
    if flags.lockfile:
        return "--lockfile"
    return "run --locked" if os.environ.get(LOCK_VARIABLE) else "--locked"


def _as_toml(value: Any) -> str:
    """Write a value so that it can stand after `=`. A list of tables gets a line for each."""
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update(value)
        return table.as_string()
    if isinstance(value, tuple) and value and isinstance(value[0], Mapping):
        return "".join(["[\n", *(f"  {_as_toml(item)},\n" for item in value), "]"])
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    return str(tomlkit.item(value).as_string())
