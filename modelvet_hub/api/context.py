"""Building the gate's context from a caller's arguments and the environment."""

from __future__ import annotations

import os

from modelvet_hub.api.policy_flags import PolicyFlags, bound_lock
from modelvet_hub.gate import Context
from modelvet_hub.hub.settings import HubSettings, hub_settings
from modelvet_hub.model.observer import Observer
from modelvet_hub.policy.policy import Policy
from modelvet_hub.store.cache import cache_root

Folder = str | os.PathLike[str] | None


def make_context(
    settings: HubSettings,
    flags: PolicyFlags,
    observer: Observer,
    *,
    cache_dir: Folder = None,
    max_connections: int | None = None,
    with_lock: bool = True,
) -> Context:
    """Find the policy in force and, unless told not to, read the lock file that it names."""
    policy = flags.settle(observer)
    return Context(
        settings=settings,
        policy=policy,
        lock=bound_lock(policy) if with_lock else None,
        observer=observer,
        cache_root=cache_root(cache_dir),
        max_connections=max_connections,
    )


def offline_context(policy: Policy, observer: Observer) -> Context:
    """Make the context for checking files on this disk, which needs no token and no Hub."""
    return Context(
        settings=hub_settings(token=False, offline=True), policy=policy, observer=observer
    )
