"""Running the checks: on one file for every format that it could be, and on a repo as a whole.

Some loaders go by a file's name, some by its content, and some open whatever a config or an index
names. So a file gets the check of every format that any of these suggests.
"""

from __future__ import annotations

import re
from collections.abc import Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from modelvet_hub.formats.budget import REMOTE_ARCHIVE_STEPS, allowance, archive_allowance
from modelvet_hub.formats.containers import COMPRESSED, unpacked_name
from modelvet_hub.formats.format import Format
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
from modelvet_hub.formats.pickles import NAMED_AS_PICKLE, OPENED_AS_PICKLE
from modelvet_hub.formats.sources import OutOfRequests, fits
from modelvet_hub.formats.table import FORMATS, MAY_BE_COMPRESSED
from modelvet_hub.model.findings import Located

if TYPE_CHECKING:
    from modelvet_core import Profile

# The checks of formats that run code come last, as they need to know what the others found.
_IN_ORDER = sorted(FORMATS, key=lambda row: 1 if row.container else 2 * row.runs_code)
_APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00"
# What a loader would find even after other bytes: a zip's directory, HDF5, or a tag of Jinja's.
_FOUND_ANYWHERE = re.compile(rb"PK\x05\x06|\x89HDF\r\n|\{[{%]")
# Corpora end a name with its language's code, and "pt" is Portuguese. A model that is text is a
# failed upload, and so is a web page.
_PORTUGUESE_NAME = re.compile(r"(?!.*(model|weights|checkpoint)).*\.pt", re.IGNORECASE)
_TEXT = re.compile(rb"(?=\S*\s)(?!\s*<(!doctype )?html)[^\0-\x08\x0e-\x1f]+", re.IGNORECASE)


@dataclass(frozen=True)
class NameHints:
    """What a file's name and roles tell the checks.

    Two files with equal hints and equal bytes get the same inspection, so they can share it.
    """

    kinds: tuple[tuple[str, str], ...]  # each format that is promised, with the kind of file
    may_be_apple_double: bool = False
    unpacked_kinds: tuple[tuple[str, str], ...] = ()  # of the content, if the file is compressed
    may_be_text: bool = False  # the name promises a pickle only if the content is not text

    @classmethod
    def of(cls, name: str, roles: Set[Role] = frozenset()) -> NameHints:
        """`name` is the file's base name, and `roles` are those that other files give it."""
        kinds = _kinds(name, roles)
        if inner_name := unpacked_name(name):
            unpacked = _kinds(inner_name, roles)
        else:
            unpacked = tuple(kind for kind in kinds if kind[0] in MAY_BE_COMPRESSED)
        may_be_text = not roles and bool(_PORTUGUESE_NAME.fullmatch(inner_name or name))
        return cls(kinds, has_apple_double_name(name) and not roles, unpacked, may_be_text)


def _kinds(name: str, roles: Set[Role]) -> tuple[tuple[str, str], ...]:
    if roles:
        return tuple((row.name, kind) for row in FORMATS if (kind := row.kind_of(name, roles)))
    name = name.lower()  # this runs for every member of an archive
    return tuple([(row.name, kind) for row in FORMATS if (kind := row.by_name(name))])


def inspect_as(hints: NameHints, source: Source, profile: Profile, depth: int = 0) -> Inspection:
    """Judge a file as every format that its name, its roles or its first bytes suggest."""
    if hints.may_be_apple_double and _is_apple_double(source):
        return Inspection("unknown")
    kinds, head = dict(hints.kinds), source.head[:HEAD_BYTES]
    if hints.may_be_text and _TEXT.fullmatch(head):
        kinds = {}  # text can be a pickle too, which its content then shows
    by_name: list[Inspection] = []
    as_code: list[Inspection] = []
    as_container: list[Inspection] = []
    by_content: list[Inspection] = []
    for row in _IN_ORDER:
        kind = kinds.get(row.name, "")
        if not (kind or row.by_content(head)):
            continue
        recognised = bool(_format_of([*by_name, *by_content]))
        file = Candidate(source, profile, kind, hints, recognised, _format_of(as_container), depth)
        if found := _inspect(row, file):
            plain = by_name if kind else by_content
            (as_container if row.container else as_code if row.runs_code else plain).append(found)
            if row is COMPRESSED and hints.may_be_text:  # the content has answered for the name
                kinds["pickle"] = OPENED_AS_PICKLE
    return _merged([*by_name, *as_code, *as_container, *by_content])


def _inspect(row: Format, file: Candidate) -> Inspection | None:
    try:
        with _allowance_for(file) if row.container and not file.depth else nullcontext():
            return row.inspect(file)
    except OutOfRequests:
        return Inspection("unknown", unread="all but the start of the file")


def _allowance_for(container: Candidate) -> AbstractContextManager[None]:
    """Keep an ordinary dataset from using up the repo's budget, however many members it has."""
    if container.source.cheap:
        return allowance(archive_allowance(container.source.size))
    kinds = dict(container.hints.kinds)
    if "nemo" in kinds or kinds.get("pickle") in (NAMED_AS_PICKLE, OPENED_AS_PICKLE):
        return nullcontext()  # a model is judged before its download, and the repo pays for that
    return allowance(REMOTE_ARCHIVE_STEPS, then_stop=True)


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
        and fits(source, SMALL_FILE_BYTES)
        and not _FOUND_ANYWHERE.search(source.read(0, source.size))
    )


def _format_of(results: Sequence[Inspection]) -> str:
    return next((each.format for each in results if each.format != "unknown"), "")


def _merged(results: Sequence[Inspection]) -> Inspection:
    """Join all that the checks found. The first that knows a format describes the file."""
    if len(results) < 2:
        return results[0] if results else Inspection("unknown")
    known = (each for each in results if each.format != "unknown")
    return replace(
        next(known, Inspection("unknown")),
        findings=tuple(dict.fromkeys(found for each in results for found in each.findings)),
        summary=next((each.summary for each in results if each.summary), {}),
        facts={key: fact for each in results for key, fact in each.facts.items()},
        references={path: role for each in results for path, role in each.references.items()},
        unread=next((each.unread for each in results if each.unread), None),
    )
