"""The plan: which files of a repo are taken, which are left out, and why."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Entry


class Reason(Enum):
    """Why a file is left out. The value is shown after the names of one file or of several."""

    COPY = "the format can run code, and the same weights come in another file"
    CLUTTER = "the format can run code, and no model loader reads such a file"
    EXTRA = "the format can run code, and the repo has other weights"
    EXPORT = "the policy refuses this export, and the repo has other weights"
    NOT_MINIMAL = "a minimal pull takes one set of weights"


@dataclass(frozen=True)
class LeftOut:
    """A file that is neither read nor delivered."""

    entry: Entry
    reason: Reason
    format: str = "unknown"  # as far as the name tells


@dataclass(frozen=True)
class Plan:
    """`taken` files are inspected. Each is then delivered, unless it is refused.

    One refused file refuses the repo. The exception is an `optional` file that is refused only
    because it can run code, or an export that is refused for its content: that one is left out,
    for the given reason.
    """

    taken: Mapping[str, Entry] = field(default_factory=dict)
    left_out: Mapping[str, LeftOut] = field(default_factory=dict)
    optional: Mapping[str, Reason] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()  # why no plan could be made, or what it lacks
