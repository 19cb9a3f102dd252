"""A checkpoint that is delivered as safetensors: the plan for one, and the finished file."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from modelvet_hub.model.listing import Entry


@dataclass(frozen=True)
class Converted:
    """What a report says of the file that is delivered in another's place."""

    path: str
    size: int | None = None  # for an index, known only once it is written
    sha256: str | None = None  # known only once it is written


@dataclass(frozen=True)
class Conversion:
    """A converted file on this disk, with what the gate needs to know of its source."""

    source: Entry
    source_sha256: str
    result: Entry  # its etag is its sha256
    file: Path
    shards: dict[str, list[str]] = field(default_factory=dict)  # for an index: each one's tensors
    staged: Path | None = None  # where its bytes wait to be published as `file`
