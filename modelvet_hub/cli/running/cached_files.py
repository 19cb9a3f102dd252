"""Keeping a command from the refused files that are in its cache already.

A Python child is guarded, and has each cached file checked as it asks for it. A native client such
as llama.cpp may load one without any request. So the cached models are scanned before the command
starts and, if any file does not pass, the command is given a view of the cache without it.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from modelvet_hub import gate
from modelvet_hub.gate.approvals import with_server_approvals
from modelvet_hub.model.reports import Outcome
from modelvet_hub.model.selection import Selection
from modelvet_hub.origins.folder import FolderOrigin
from modelvet_hub.store.cache import cache_root
from modelvet_hub.store.cache_view import cache_without
from modelvet_hub.store.disk import write_atomically
from modelvet_hub.store.folders import names_below
from modelvet_hub.store.inspections import assets_folder, checker_version
from modelvet_hub.store.on_disk import contents_of, revision_at


@contextmanager
def cache_views(context: gate.Context) -> Iterator[dict[str, tuple[Path, Path]]]:
    """Yield each variable that must point at a view, with the real cache and that view."""
    caches = {"HF_HUB_CACHE": context.cache_root}
    if own := os.environ.get("LLAMA_CACHE"):
        caches["LLAMA_CACHE"] = cache_root(own)
    with ExitStack() as stack:
        views = {}
        for cache in set(caches.values()):
            snapshots = sorted(cache.glob("models--*/snapshots/*/"))
            if hidden := [path for each in snapshots for path in _not_passing(context, each)]:
                views[cache] = stack.enter_context(cache_without(cache, hidden))
        yield {name: (cache, views[cache]) for name, cache in caches.items() if cache in views}


def _not_passing(context: gate.Context, snapshot: Path) -> list[Path]:
    """Scan a snapshot, unless nothing that the answer depends on has changed since last time."""
    names = sorted(names_below(snapshot))
    # What a trusted server has approved is part of the policy, and may have changed.
    policy = with_server_approvals(context, revision_at(snapshot)).policy
    state = (
        policy,
        context.lock,
        checker_version(),
        [_stamp(snapshot / name) for name in names],
        names,
        # A waiver expires, and a commit comes of age, with no change to any file.
        datetime.now(UTC).date() if policy.waivers or policy.min_age else None,
    )
    key = _digest(state)
    record = assets_folder() / "scans" / _digest(snapshot)
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [snapshot / name for name in json.loads(record.read_bytes())[key]]
    passed, is_settled = _passing(context, snapshot, names)
    hidden = [name for name in names if name not in passed]
    if is_settled:
        with suppress(OSError):
            write_atomically(record, json.dumps({key: hidden}))
    return [snapshot / name for name in hidden]


def _passing(context: gate.Context, snapshot: Path, names: list[str]) -> tuple[set[str], bool]:
    """Return the files that pass, and whether all could be checked.

    The files are asked for by name, since a client may have fetched only a part of the repo.
    """
    passed: set[str] = set()
    is_settled = True
    selection = Selection(tuple(names), folders=False, exact=True)
    for place in contents_of(snapshot).places if names else ():
        report = gate.vet(context, gate.Request(FolderOrigin(place), selection)).report
        is_settled &= not report.error  # the next download may bring the licence or the date
        if not report.error and not any(finding.blocks for finding in report.findings):
            good = (Outcome.ACCEPTED, Outcome.UNVERIFIED)
            passed.update(file.path for file in report.files if file.outcome in good)
    return passed, is_settled


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_ctime_ns
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
