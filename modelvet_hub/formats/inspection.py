"""What a check is given and what it returns."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Protocol

from modelvet_hub.model.findings import Finding

if TYPE_CHECKING:
    from modelvet_core import Profile
    from modelvet_hub.formats.routing import NameHints

HEAD_BYTES = 8192  # a source may offer more, but a result must not depend on that
SMALL_FILE_BYTES = 256 << 10  # the first request takes all of such a file, so reading it is free


class Source(Protocol):
    """The bytes of one file, wherever they are.

    A file on the Hub, a file on disk and a member of an archive are all read through this type.
    A failed read raises `CouldNotCheck`, which no check may catch.
    """

    @property
    def size(self) -> int:
        """The length. Finding that of compressed data means unpacking all of it."""

    @property
    def cheap(self) -> bool:
        """True for a file on disk or in memory. Otherwise each read beyond `head` is a request."""

    @property
    def head(self) -> bytes:
        """The first 8 KiB or more; all of a small file."""

    def read(self, offset: int, length: int) -> bytes:
        """`length` bytes at `offset`, fewer only at the end of the file."""

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        """The bytes from `start` up to `end`, as one request, in pieces of at most 1 MiB."""


@dataclass(frozen=True)
class Candidate:
    """A file that may be of some format, as that format's check is given it.

    A check sees what the name promises and never the name, so all names of a blob can share it.
    """

    source: Source
    profile: Profile
    kind: str  # what the format's `by_name` made of the name; empty if only the content matched
    hints: NameHints  # what the name says to every format
    recognised: bool = False  # a format that cannot run code has taken the file for its own
    container_format: str = ""  # what a container's check has made of it, if one has
    depth: int = 0  # how many containers lie around it

    @property
    def head(self) -> bytes:
        return self.source.head[:HEAD_BYTES]


class Role(StrEnum):
    """What a loader takes a path for, when a config or an index names it."""

    WEIGHTS = "weights"
    CONFIG = "config"  # a file that stands in for config.json
    MODULE = "module"  # a folder that holds one part of the model
    DATA = "data"  # raw tensor data, such as the external data of an ONNX model


@dataclass(frozen=True)
class Split:
    """The split keys of a GGUF shard; None where a key is absent or not an integer."""

    number: int | None
    count: int | None
    total_tensors: int | None


@dataclass(frozen=True)
class Inspection:
    """What the checks saw in one file. It does not depend on the policy's waivers.

    `facts` is what a format keeps for its checks across files and for `show`, under the format's
    name. Audit memory stores it as JSON, so it holds only dicts with string keys, lists, strings,
    numbers, booleans and None.

    `unread` is set by a check that ran out of requests, and never for a cheap source. The findings
    are then those made so far, and the gate inspects the file again once it is downloaded.
    """

    format: str  # a name from the format table, or "unknown"
    findings: tuple[Finding, ...] = ()
    summary: dict[str, str | int] = field(default_factory=dict)  # for display
    tensor_names: tuple[str, ...] = ()
    split: Split | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    references: dict[str, Role] = field(default_factory=dict)  # relative to the file's folder
    unread: str | None = None  # a noun phrase, such as "the members after the first 12"

    def referenced_from(self, path: str) -> dict[str, Role]:
        """Return the repo paths that this file names, given that it lies at `path`."""
        return {beside(path, name): role for name, role in self.references.items()}


@dataclass(frozen=True)
class RepoView:
    """What the checks that span files see."""

    inspected: dict[str, Inspection]  # the selected files, by path
    listed: frozenset[str]  # every known path, selected or not
    complete: bool  # False when a path may exist without being listed
    sizes: Mapping[str, int] = field(default_factory=dict)  # of the listed paths


def beside(path: str, name: str) -> str:
    """The repo path of `name`, taken as relative to the folder that holds `path`."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), name))


def has_apple_double_name(name: str) -> bool:
    """Whether this is the base name of a file in which macOS keeps another file's attributes."""
    return name.startswith("._")
