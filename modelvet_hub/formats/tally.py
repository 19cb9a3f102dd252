"""Collecting what a check sees in a graph, which may repeat one fault in a million nodes."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import replace

from modelvet_hub.formats.budget import allowance
from modelvet_hub.formats.inspection import Candidate
from modelvet_hub.model.findings import Finding

MAX_FINDINGS_PER_RULE = 3
MAX_LISTED = 256  # kinds of operator or layer, inputs or outputs that a description keeps
MAX_NAME_LENGTH = 120

_BYTES_PER_EARNED_STEP, _MAX_EARNED_STEPS = 6, 20_000_000
_ROOTED = re.compile(r"[/\\]|[A-Za-z][A-Za-z0-9+.-]*:(?=[/\\])|[A-Za-z]:")


class Tally:
    """The first few findings of each rule, and how often each operator or layer is used."""

    def __init__(self) -> None:
        self._findings: dict[Finding, None] = {}
        self._by_rule: Counter[str] = Counter()
        self._kinds: Counter[str] = Counter()
        self.total = 0

    def report(self, rule: str, message: str, offset: int | None = None) -> None:
        finding = Finding(rule, message, offset=offset)
        if finding not in self._findings:
            self._by_rule[rule] += 1
            if self._by_rule[rule] <= MAX_FINDINGS_PER_RULE:
                self._findings[finding] = None

    def count(self, kind: str) -> None:
        self.total += 1
        if len(self._kinds) < MAX_LISTED or kind in self._kinds:
            self._kinds[kind[:MAX_NAME_LENGTH]] += 1

    @property
    def kinds(self) -> dict[str, int]:
        """Each operator or layer with its count, the most used first."""
        return dict(self._kinds.most_common())

    @property
    def findings(self) -> tuple[Finding, ...]:
        findings = list(self._findings)
        for rule, index in {finding.rule: index for index, finding in enumerate(findings)}.items():
            if (more := self._by_rule[rule] - MAX_FINDINGS_PER_RULE) > 0:
                message = f"{findings[index].message} The file has {more:,} more like this."
                findings[index] = replace(findings[index], message=message)
        return tuple(findings)


def allowance_of(file: Candidate) -> AbstractContextManager[None]:
    """Give a large graph the steps that its own size earns. Packed data earns none."""
    earned = 0 if file.depth else file.source.size / _BYTES_PER_EARNED_STEP
    return allowance(min(earned, _MAX_EARNED_STEPS))


def tensor_facts(name: str, element: str | None, shape: list[int | str] | None) -> object:
    """Describe an input or an output for `show`. A dimension is a number, a name or "?"."""
    return {"name": name[:MAX_NAME_LENGTH], "type": element, "shape": shape}


def leaves_its_folder(path: str) -> bool:
    """Whether a path that a model names could lead out of its folder, on any operating system."""
    if _ROOTED.match(path) or "\0" in path:
        return True
    # Where a backslash is no separator, "a\b/../.." climbs further than it does on Windows.
    return any(_climbs(parts) for parts in (path.split("/"), re.split(r"[/\\]", path)))


def _climbs(parts: list[str]) -> bool:
    depth = 0
    for part in parts:
        depth += -1 if part.rstrip(" ") == ".." else part not in ("", ".")
        if depth < 0:
            return True
    return False
