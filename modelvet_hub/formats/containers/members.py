"""Sending the members of an archive through the table of formats, and gathering the results."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import replace

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.inspection import Candidate, Inspection, Role, Source
from modelvet_hub.formats.routing import NameHints, inspect_as
from modelvet_hub.formats.sources import Section, Unreadable, read_in_chunks
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import quoted

MAX_DEPTH = 8  # a .tar.gz counts twice
MAX_FINDINGS_PER_RULE = 10

_STEPS_PER_MEMBER = 40
_IN_MEMBER = "In member "
# Absolute, with a drive, with a parent folder (Windows ignores spaces after it), or cut by NUL.
_ESCAPES = re.compile(r"^[/\\]|^[a-zA-Z]:|(^|[/\\])\.\. *([/\\]|\Z)|\0")
_TEXT = re.compile(rb"[^\0-\x08\x0e-\x1f]*")


class Member(Section):
    """A member's bytes, at the length that its archive states."""

    def read(self, offset: int, length: int) -> bytes:
        data = super().read(offset, length)
        if len(data) < min(length, self.size - offset):
            raise _ShorterThanStated(self)
        return data

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        return read_in_chunks(self, start, end)

    def as_far_as_it_goes(self) -> Section:
        return Section(self._whole, self._start, max(0, self._whole.size - self._start))


class _ShorterThanStated(Unreadable):
    def __init__(self, member: Member) -> None:
        super().__init__("has a member that is cut short")
        self.member = member


class Members:
    """What the checks have found in the members of one archive so far."""

    def __init__(self, archive: Candidate) -> None:
        self.count = 0
        self.unread: str | None = None
        self._archive = archive
        self._findings: list[Finding] = []
        self._per_rule: Counter[str] = Counter()
        self._any_known = False

    def check_name(self, path: str, *, link: bool = False) -> None:
        """Judge an entry of any kind by its path. Call it before `inspect`."""
        spend(_STEPS_PER_MEMBER + len(path) / 16)
        self.count += 1
        if _ESCAPES.search(path):
            message = f"Member {quoted(path)} would be unpacked outside the archive's folder."
            self.add(Finding("archive.unsafe-path", message))
        if link:
            message = f"Member {quoted(path)} is a link or a device, and not a plain file."
            self.add(Finding("archive.link", message))

    def inspect(self, path: str, content: Source, roles: Set[Role] = frozenset()) -> Inspection:
        """Judge a member as if it were a file of the repo."""
        name = path.replace("\\", "/").rpartition("/")[2]
        try:
            found = self._inspect(name, content, roles)
        except _ShorterThanStated as error:  # as in the first slice of a split archive
            if error.member is not content:
                raise
            found = self._inspect(name, error.member.as_far_as_it_goes(), roles)
        for finding in found.findings:
            self.add(_in_member(path, finding))
        if found.unread:
            self.unread = self.unread or f"part of member {quoted(path)}"
        self._any_known |= found.format != "unknown"
        return found

    def add(self, finding: Finding) -> None:
        self._per_rule[finding.rule] += 1
        if self._per_rule[finding.rule] <= MAX_FINDINGS_PER_RULE:
            self._findings.append(finding)

    def result(self, format_name: str) -> Inspection:
        """Describe the archive. One that holds only files of unknown formats stays unknown."""
        findings = list(self._findings)
        for rule, count in self._per_rule.items():
            if (more := count - MAX_FINDINGS_PER_RULE) > 0:
                findings.append(Finding(rule, f"The archive has {more:,} more findings like this."))
        if not (findings or self._any_known):
            return Inspection("unknown", unread=self.unread)
        summary: dict[str, str | int] = {} if self.unread else {"members": self.count}
        return Inspection(format_name, tuple(findings), summary, unread=self.unread)

    def _inspect(self, name: str, content: Source, roles: Set[Role]) -> Inspection:
        if name.endswith((".pt", ".pth")) and _TEXT.fullmatch(content.head):
            name = (
                ""  # Portuguese text, or a wheel's list of folders. Its content is still checked.
            )
        return inspect_inside(self._archive, NameHints.of(name, roles), content)


def inspect_inside(container: Candidate, hints: NameHints, content: Source) -> Inspection:
    """Send what a container holds through the table, one level deeper."""
    if container.depth >= MAX_DEPTH:
        raise Unreadable(f"lies inside more than the limit of {MAX_DEPTH} containers")
    return inspect_as(hints, content, container.profile, container.depth + 1)


def unreadable(reason: object) -> Finding:
    """`reason` goes on from "it", as in "is cut short"."""
    return Finding("archive.unreadable", f"This archive could not be checked: it {reason}.")


def _in_member(path: str, finding: Finding) -> Finding:
    """Name the member in a finding. An offset into the member would mislead, so it is dropped."""
    if finding.message.startswith(_IN_MEMBER):
        rest = f", member {finding.message.removeprefix(_IN_MEMBER)}"
    else:
        rest = f": {finding.message}"
    return replace(finding, message=_IN_MEMBER + quoted(path) + rest, offset=None, excerpt=None)
