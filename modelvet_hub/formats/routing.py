"""Running the checks: on one file for every format that it could be, and on a repo as a whole.

Some loaders go by a file's name, some by its content, and some open whatever a config or an index
names. So a file gets the check of every format that any of these suggests.
"""

from __future__ import annotations

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from modelvet_hub.formats.inspection import (
    HEAD_BYTES,
    SMALL_FILE_BYTES,
    Candidate,
    Inspection,
    RepoView,
    Role,
    Source,
    has_apple_double_name,
)
from modelvet_hub.formats.sources import OutOfRequests
from modelvet_hub.formats.table import FORMATS
from modelvet_hub.model.findings import Located

if TYPE_CHECKING:
    from modelvet_core import Profile

_IN_ORDER = sorted(FORMATS, key=lambda row: (row.container, row.runs_code))
_APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00"
# What a loader would find even after other bytes: a zip's directory, HDF5, or a tag of Jinja's.
_FOUND_ANYWHERE = re.compile(rb"PK\x05\x06|\x89HDF\r\n|\{[{%]")


@dataclass(frozen=True)
class NameHints:
    """What a file's name and roles tell the checks.

    Two files with equal hints and equal bytes get the same inspection, so they can share it.
    """

    kinds: tuple[tuple[str, str], ...]  # each format that is promised, with the kind of file
    may_be_apple_double: bool

    @classmethod
    def of(cls, name: str, roles: Set[Role] = frozenset()) -> NameHints:
        """`name` is the file's base name, and `roles` are those that other files give it."""
        kinds = tuple((row.name, kind) for row in FORMATS if (kind := row.kind_of(name, roles)))
        return cls(kinds, has_apple_double_name(name) and not roles)


Readings = NameHints


def inspect_as(hints: NameHints, source: Source, profile: Profile, depth: int = 0) -> Inspection:
    """Judge a file as every format that its name, its roles or its first bytes suggest."""
    if hints.may_be_apple_double and _is_apple_double(source):
        return Inspection("unknown")
    kinds, head = dict(hints.kinds), source.head[:HEAD_BYTES]
    by_name: list[Inspection] = []
    as_code: list[Inspection] = []
    by_content: list[Inspection] = []
    for row in _IN_ORDER:
        kind = kinds.get(row.name, "")
        if not (kind or row.by_content(head)):
            continue
        recognised = any(each.format != "unknown" for each in (*by_name, *by_content))
        try:
            found = row.inspect(Candidate(source, profile, kind, recognised, depth))
        except OutOfRequests:
            found = Inspection("unknown", unread="all but the start of the file")
        if found:
            (as_code if row.runs_code else by_name if kind else by_content).append(found)
    return _merged([*by_name, *as_code, *by_content])


def check_repo(view: RepoView) -> list[Located]:
    """Run the checks that span files, for each format that the repo holds."""
    present = {name for seen in view.inspected.values() for name in (seen.format, *seen.facts)}
    return [found for row in FORMATS if row.name in present for found in row.check_repo(view)]


def _is_apple_double(source: Source) -> bool:
    """Whether this is a `._` file, in which macOS keeps the attributes of another file.

    It has that file's suffix and would be refused as a broken copy, though no loader opens it.
    """
    return (
        source.head.startswith(_APPLE_DOUBLE)
        and source.size <= SMALL_FILE_BYTES
        and not _FOUND_ANYWHERE.search(source.read(0, source.size))
    )


def _merged(results: Sequence[Inspection]) -> Inspection:
    """Join all that the checks found. The first that knows a format describes the file."""
    known = (each for each in results if each.format != "unknown")
    return replace(
        next(known, Inspection("unknown")),
        findings=tuple(dict.fromkeys(found for each in results for found in each.findings)),
        facts={key: fact for each in results for key, fact in each.facts.items()},
        references={path: role for each in results for path, role in each.references.items()},
        unread=next((each.unread for each in results if each.unread), None),
    )
