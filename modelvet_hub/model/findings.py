"""Findings: the single observations that checks make about a file or a repo."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    BLOCK = "block"
    WARN = "warn"
    NOTE = "note"


@dataclass(frozen=True)
class Excerpt:
    """A few rows of a file, around the `length` bytes at a finding's offset."""

    start: int
    data: bytes
    length: int


@dataclass(frozen=True)
class Finding:
    """One thing a check saw. The policy, not the check, sets `severity` and `waiver`."""

    rule: str
    message: str
    code: int | None = None
    offset: int | None = None
    details: tuple[int, ...] = ()
    excerpt: Excerpt | None = None
    advice: str | None = None  # replaces the rule's general advice
    severity: Severity = Severity.BLOCK
    waiver: str | None = None  # the reason it was let through
    imports: tuple[str, ...] = ()  # every name that a pickle imports; the message shows a few
    by_server: bool = False  # a modelvet-hub server said so, and no policy here can waive it

    @property
    def blocks(self) -> bool:
        return self.severity is Severity.BLOCK


# A finding with the path of the file that it is about, or None for the repo as a whole.
Located = tuple[str | None, Finding]
