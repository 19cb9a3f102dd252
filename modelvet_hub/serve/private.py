"""A server for one command, as `modelvet-hub run` starts it.

Any local user can connect to a loopback port, so the endpoint ends in a secret. The client keeps
its own cache, so files only pass through a scratch folder here.
"""

from __future__ import annotations

import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.policy.policy import Policy
from modelvet_hub.serve.reloading import InForce
from modelvet_hub.serve.server import ServerOptions, in_background
from modelvet_hub.store.cache import cache_root
from modelvet_hub.trust.lockfile import Lock

_SCRATCH_PREFIX = "modelvet-run-"
_KEEP_SECONDS = 10.0  # long enough for a client that probes a file and then fetches it
_LOCKING_SECONDS = 5.0  # a younger scratch folder may be about to get its lock


@contextmanager
def private_gate(
    settings: HubSettings,
    policy: Policy,
    lock: Lock | None,
    on_refusal: Callable[[RepoReport], None],
) -> Iterator[str]:
    """Serve from a background thread for as long as the block lasts, and yield the endpoint.

    The token in `settings` is lent to a client that sends none. `on_refusal` is called from that
    thread for each request that is refused.
    """
    with _scratch_folder() as folder:
        options = ServerOptions(
            settings=settings,
            in_force=InForce(policy, lock),
            allow_uploads=True,
            cache_root=folder,
            max_cache=0,
            keep_seconds=_KEEP_SECONDS,
            secret=secrets.token_hex(16),
            stop_seconds=0.1,
            on_refusal=on_refusal,
        )
        with in_background(options) as running:
            yield running.endpoint


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """Make a folder that only this user can read, and remove those that killed runs left."""
    # The Hub cache is on a disk with room for models, and /tmp may be memory. huggingface_hub
    # looks for no repos in `.locks`.
    parent = cache_root() / ".locks"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent))
    except OSError:  # the cache is read-only
        folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
    try:
        with FileLock(folder / "in-use"):
            for other in folder.parent.glob(f"{_SCRATCH_PREFIX}*"):
                if other != folder:
                    _remove_if_abandoned(other)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    marker = folder / "in-use"
    with suppress(OSError):  # filelock's Timeout is one
        if not marker.exists() and time.time() - folder.stat().st_mtime < _LOCKING_SECONDS:
            return
        with FileLock(marker, blocking=False):
            shutil.rmtree(folder)
