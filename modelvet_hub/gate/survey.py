"""The survey: what holds for a whole commit, whichever of its files are asked for.

A config or an index can tell a loader to open another file as weights or as a config, and that
file is then checked as one. So every config and index of the commit is read before any file is
judged. What they name is kept with the listing, and so is read once for each commit.
"""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import replace
from pathlib import PurePosixPath

from modelvet_hub.formats.inspection import Role, beside
from modelvet_hub.formats.table import gives_roles, siblings_of
from modelvet_hub.gate.context import Context, Request
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.gate.inspect import Inspector
from modelvet_hub.model.errors import (
    CouldNotCheck,
    Denial,
    HubDenied,
    Incomplete,
    RefusedByServer,
    Unreachable,
    describe,
)
from modelvet_hub.model.listing import Entry, Listing, path_fault
from modelvet_hub.model.wording import quoted
from modelvet_hub.origins.origin import Origin

# The configs and indexes that loaders look for. Where there is no listing, these are asked for.
WELL_KNOWN_NAMES = (
    "config.json",
    "model_index.json",
    "modules.json",
    "model.safetensors.index.json",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.bin.index.json",
)


def survey_roles(
    inspector: Inspector, origin: Origin, listing: Listing, named: Sequence[str]
) -> Listing:
    """Return the listing with what its configs and indexes name. `named` are the wanted files."""
    if listing.surveyed_by == inspector.checks:
        return listing
    is_short = listing.partial and bool(named)
    paths = set(listing.paths)
    if is_short:
        paths.update(origin.unlisted_paths(listing), _well_known_above(named))
    seen: set[str] = set()
    while due := sorted(p for p in paths - seen if gives_roles(p, inspector.roles.of(p))):
        seen.update(due)
        if is_short:
            listing = origin.extended(listing, due)
        inspector.inspect(_readable(origin, listing, due))
        if is_short:
            paths.update(_named_as(Role.CONFIG, inspector))

    listing = replace(listing, references=dict(inspector.references))
    complete = not (origin.offline or listing.on_disk) and listing.knows_every_path
    if complete and not any(each.failure for each in inspector.files.values()):
        listing = replace(listing, surveyed_by=inspector.checks)
        origin.remember(listing)
    return listing


def read_siblings(
    inspector: Inspector, origin: Origin, listing: Listing, taken: Collection[str], also: Set[str]
) -> tuple[Listing, dict[str, Examined]]:
    """Inspect the shards that were not selected of each split model that has one selected.

    `also` are further unselected files to inspect with them.
    """
    shards = siblings_of(taken, taken)
    if not (shards or also):
        return listing, {}
    others = listing.paths | origin.unlisted_paths(listing) if listing.partial else listing.paths
    paths = sorted(also | (siblings_of(shards, others) - shards))
    if listing.partial:
        listing = origin.extended(listing, paths)
    return listing, inspector.inspect_siblings(_readable(origin, listing, paths))


def with_data_files(inspector: Inspector, origin: Origin, listing: Listing) -> Listing:
    """Add to a partial listing the files in which the inspected models keep their tensors."""
    if not listing.partial:
        return listing
    named = (
        target
        for path, examined in inspector.files.items()
        if examined.inspection
        for target, role in examined.inspection.referenced_from(path).items()
        if role is Role.DATA and not path_fault(target)
    )
    return origin.extended(listing, sorted(set(named)))


def incomplete(unselected: Iterable[Examined]) -> Exception | None:
    """Return the error for a file that the verdict depends on, and that could not be read."""
    for examined in unselected:
        error = examined.failure
        # A loader that is told "no such file" carries on without the one that it asked for.
        if isinstance(error, HubDenied) and error.denial is not Denial.NO_FILE:
            return error
        if error and not isinstance(error, RefusedByServer):  # no loader gets that file either
            kind = Unreachable if isinstance(error, Unreachable) else CouldNotCheck
            name = quoted(examined.file.entry.path)
            text = f"The check needs {name} too, which could not be read. {describe(error)}"
            failure = kind(text)
            failure.__cause__ = error  # a server tries again if the file was only evicted
            return failure
    return None


def failure_of_survey(context: Context, request: Request, known: Evidence) -> Exception | None:
    """Return the error that the request ends with, now that a stored copy has had its say."""
    stand_in, failure = request.stand_in, known.failure
    if stand_in is None:
        return failure
    is_all_here = all(each.file.copy for each in known.files.values())
    if isinstance(failure, HubDenied) and is_all_here and stand_in.despite_denial:
        context.observer.warning(f"{failure} Checking the copy on this disk instead.")
        return None
    if (
        not failure
        and request.origin.offline
        and stand_in.came_by_name_only(known.listing, known.selection)
    ):
        return Incomplete(
            f"{known.repo} was only ever pulled file by file, and no list of its files was kept, "
            "so the copy on this disk may lack some. Pull it with the Hub at hand."
        )
    return failure


def _readable(origin: Origin, listing: Listing, paths: Iterable[str]) -> list[Entry]:
    """List the entries of those paths that exist. While the Hub is down, only copies do."""
    entries = [listing.entries[path] for path in paths if path in listing.entries]
    return [e for e in entries if not origin.offline or origin.has_copy(listing, e)]


def _well_known_above(paths: Iterable[str]) -> set[str]:
    folders = {folder for path in paths for folder in PurePosixPath(path).parents}
    return {posixpath.normpath(folder / name) for folder in folders for name in WELL_KNOWN_NAMES}


def _named_as(role: Role, inspector: Inspector) -> set[str]:
    """List where a loader may look for the named files: beside the config, or from the root."""
    return {
        path
        for config, names in inspector.references.items()
        for name in names
        if names[name] == role
        for path in (beside(config, name), posixpath.normpath(name))
        if not path_fault(path)
    }
