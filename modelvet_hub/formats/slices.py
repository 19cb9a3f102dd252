"""Weights files that were cut into raw slices, such as `model.gguf.part1of2`.

Users join the slices with `cat`. The first one holds the header, which is judged as usual.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from modelvet_core import Code, Profile
from modelvet_hub.formats.inspection import Candidate, Inspection, Source

# Pieces of one file, to be joined with `cat`: .gguf.part1of2, .gguf-split-a, .gguf.001.
_SLICE_NAME = re.compile(
    r"\.(gguf|safetensors)[._-]((part|split)[._-]?(\d+(of\d+)?|[a-z]{1,2})|\d+|a{1,2})\Z"
)
_SLICE = "slice"
_CUT_SHORT = (Code.TRUNCATED, Code.DATA_EXTENT, Code.ST_DATA_EXTENT)


@dataclass(frozen=True)
class _Joined:
    """A slice, with the length that its header gives for the joined file."""

    first: Source
    size: int

    @property
    def cheap(self) -> bool:
        return self.first.cheap

    @property
    def head(self) -> bytes:
        return self.first.head

    def read(self, offset: int, length: int) -> bytes:
        return b"".join(self.chunks(offset, offset + length))

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        if start < self.first.size:
            yield from self.first.chunks(start, min(end, self.first.size))


def slice_name(name: str) -> str | None:
    """Return the kind "slice", if `name` is that of one."""
    return _SLICE if _SLICE_NAME.search(name) else None


def inspect_whole_or_slice(
    file: Candidate,
    by_content: Callable[[bytes], bool],
    inspect: Callable[[Source, Profile], Inspection],
) -> Inspection | None:
    """Judge a weights file. A slice's length cannot be judged, so its format stays unknown."""
    if file.kind != _SLICE:
        return inspect(file.source, file.profile)
    if not by_content(file.head):  # only the first slice has a header
        return None
    findings = inspect(file.source, file.profile).findings
    for finding in findings:
        if finding.code == Code.DATA_EXTENT:
            # The metadata is judged only once the structure holds.
            findings = inspect(_Joined(file.source, finding.details[0]), file.profile).findings
    return Inspection("unknown", tuple(f for f in findings if f.code not in _CUT_SHORT))
