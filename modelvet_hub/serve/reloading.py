"""Keeping a running server's policy and lock file the same as those on disk.

The files are polled, which works on every filesystem and needs nothing between replicas.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from modelvet_hub.api.policy_flags import PolicyFlags, bound_lock, with_absolute_paths
from modelvet_hub.model.errors import UsageError, describe
from modelvet_hub.model.observer import Observer
from modelvet_hub.policy.loading import (
    FILE_NAME,
    POLICY_VARIABLE,
    find_policy,
    project_folders,
    user_policy_path,
)
from modelvet_hub.policy.policy import Policy
from modelvet_hub.serve import limits
from modelvet_hub.serve.shared_calls import in_thread
from modelvet_hub.serve.telemetry import Telemetry
from modelvet_hub.system.typed_path import expanded
from modelvet_hub.trust.lockfile import Lock

_MOST_READINGS = 8  # a script that writes edit after edit must not keep them all from holding

_Version = tuple[int, ...] | None


@dataclass(frozen=True)
class InForce:
    """A policy and its lock, with the versions of the files that they depend on."""

    policy: Policy
    lock: Lock | None
    path: Path | None = None  # of the policy's file
    versions: Mapping[Path, _Version] = field(default_factory=dict, compare=False)

    def is_outdated(self) -> bool:
        return any(_version(path) != version for path, version in self.versions.items())


class PolicyFiles:
    """The files from which a server's policy and lock come, and the flags that go on top."""

    def __init__(self, flags: PolicyFlags) -> None:
        named = flags.policy or os.environ.get(POLICY_VARIABLE)
        lockfile = flags.lockfile and expanded(flags.lockfile).absolute()
        self._flags = replace(flags, lockfile=lockfile)
        if named and not isinstance(named, Policy):
            self.new_file = expanded(named).absolute()
            self._flags, self._places = replace(self._flags, policy=self.new_file), [self.new_file]
            return
        folders = list(project_folders())
        # This is where `modelvet-hub allow` would create one.
        self.new_file = folders[-1 if (folders[-1] / ".git").exists() else 0] / FILE_NAME
        nearby = [folder / name for folder in folders for name in (FILE_NAME, "pyproject.toml")]
        self._places = [*nearby, user_policy_path()]

    def read(self, observer: Observer) -> InForce:
        """Raises UsageError if the policy, its keys or its lock file cannot be used."""
        # Each version is noted first, so that a write during the reading shows as a change.
        versions = {path: _version(path) for path in self._places}
        source = find_policy(self._flags.policy, observer)
        policy = with_absolute_paths(self._flags.apply_to(source))
        if policy.lockfile:
            versions[Path(policy.lockfile)] = _version(Path(policy.lockfile))
        return InForce(policy, bound_lock(policy), source.path, versions)


class LivePolicy:
    """The policy and lock in force. With no `files`, they never change."""

    def __init__(
        self, first: InForce, files: PolicyFiles | None, telemetry: Telemetry, observer: Observer
    ) -> None:
        self._in_force, self._files = first, files
        self._telemetry, self._observer = telemetry, observer
        self._reading = asyncio.Lock()
        self.error: str | None = None  # why the last edit could not be used
        self.on_change: Callable[[], None] = lambda: None

    @property
    def policy(self) -> Policy:
        return self._in_force.policy

    @property
    def lock(self) -> Lock | None:
        return self._in_force.lock

    @property
    def path(self) -> Path | None:
        """The policy's file or, if there is none yet, the place where one would be found."""
        return self._in_force.path or (self._files.new_file if self._files else None)

    async def follow(self) -> None:
        """Take up each change to the files. Runs until it is cancelled."""
        while self._files:
            await asyncio.sleep(limits.POLICY_POLL_SECONDS)
            # What mends a broken edit may be a file that is not watched, such as a key.
            is_outdated = await in_thread(self._in_force.is_outdated)
            if is_outdated or self.error:
                await self.reload(asked=False)

    async def reload(self, asked: bool = True) -> None:
        """Read the files now. If someone `asked`, forget the verdicts even if nothing differs."""
        if not (files := self._files):
            return
        async with self._reading:
            try:
                found = await (
                    in_thread(lambda: self._read(files)) if asked else self._settled(files)
                )
            except Exception as error:
                if self.error != describe(error):
                    self.error = describe(error)
                    self._report("broken", f"{self.error} The last good policy still holds.")
                return
            is_news = asked or self.error or found != self._in_force
            self._in_force, self.error = found, None
            if is_news:
                self.on_change()
                self._report("ok", f"The policy is now {found.path or 'the default one'}.")

    async def _settled(self, files: PolicyFiles) -> InForce:
        """Read until the files hold still. An empty or half-written policy may be a valid one."""
        for _ in range(_MOST_READINGS):
            found = await in_thread(lambda: self._read(files))
            await asyncio.sleep(limits.POLICY_SETTLE_SECONDS)
            if not await in_thread(found.is_outdated):
                break
        return found

    def _read(self, files: PolicyFiles) -> InForce:
        found, last = files.read(self._observer), self._in_force.path
        # Falling back to another file, or to the defaults, would lift every ban in silence.
        if last and found.path != last and not last.exists():
            raise UsageError(f"The policy {last} is gone. To run without it, restart the server.")
        return found

    def _report(self, result: str, text: str) -> None:
        self._telemetry.policy_broken.set(bool(self.error))
        self._telemetry.policy_reloads.labels(result).inc()
        self._telemetry.event("policy", result=result, text=text)


def _version(path: Path) -> _Version:
    """Describe a file. It is opened, because on NFS a bare `stat` may be a minute old."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
