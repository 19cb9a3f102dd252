"""`scan`: the same checks, on what is already on disk."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from modelvet_hub import gate
from modelvet_hub.api.context import offline_context
from modelvet_hub.api.policy_flags import PolicyFlags
from modelvet_hub.model.errors import CouldNotCheck, describe
from modelvet_hub.model.observer import NoticesOnly, Observer
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import some
from modelvet_hub.origins.folder import FolderOrigin
from modelvet_hub.policy.loading import PolicyArgument
from modelvet_hub.policy.policy import Policy
from modelvet_hub.report.public import Report
from modelvet_hub.store.cache import cache_root
from modelvet_hub.store.on_disk import Found, Place, contents_of
from modelvet_hub.system.typed_path import expanded

PathArgument = str | os.PathLike[str]


def scan(
    paths: PathArgument | Iterable[PathArgument] | None = None,
    *,
    policy: PolicyArgument = None,
    hash: bool = False,
) -> Report:
    """Check files, folders or, given no path, the whole Hub cache. Nothing is changed.

    Only headers are read, unless `hash` asks to compare each downloaded file with the digest that
    its cache or its local folder has recorded.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    listed = None if given is None else [expanded(path) for path in given]
    return scan_paths(listed, PolicyFlags(policy), Observer(), hash)


def scan_paths(
    paths: Sequence[Path] | None, flags: PolicyFlags, observer: Observer, hash_all: bool
) -> Report:
    """Check each path, or the cache if `paths` is None. A path that fails is one error row."""
    roots = [cache_root()] if paths is None else list(dict.fromkeys(paths))
    if not roots:
        return Report([RepoReport("", error="No path was given, so nothing was checked.")])
    policy = flags.settle(observer, scanned=roots)
    reports: list[RepoReport] = []
    for root in roots:
        try:
            no_cache = paths is None and not root.exists()
            contents = Found([], {}) if no_cache else contents_of(root)
            for what, names in contents.passed_over.items():
                observer.warning(f"In {root}, {what} were not checked: {some(sorted(names))}.")
            if not (places := contents.places) and paths is not None:
                raise CouldNotCheck("The folder holds no files to check.")
        except (OSError, CouldNotCheck) as error:
            reports.append(RepoReport(str(root), error=describe(error)))
            continue
        if not places:
            observer.notice(f"The cache at {root} holds no models.")
        observer.checking(len(places))
        for place in places:
            reports.append(_scan_place(place, policy, observer, hash_all))
            observer.checked()
    return Report(reports)


def _scan_place(place: Place, policy: Policy, observer: Observer, hash_all: bool) -> RepoReport:
    is_folder = os.path.isdir(place.path)  # noqa: PTH112 - must not raise
    context = offline_context(policy, NoticesOnly(observer))
    selection = Selection(include=() if is_folder else (glob.escape(place.path.name),), exact=True)
    request = gate.Request(FolderOrigin(place, hash_files=hash_all), selection)
    return replace(
        gate.vet(context, request).report,
        revision=place.revision,
        hashed=hash_all,
        path=str(place.path if is_folder else place.path.parent),
    )
