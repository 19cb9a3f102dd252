"""Shards with names such as `model-00001-of-00003.safetensors`, which must all be there."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from modelvet_hub.formats.inspection import RepoView
from modelvet_hub.model.findings import Finding, Located

# A variant such as `.fp16` may come before the number or after the count.
_NAME = re.compile(r"(.*[-_])([0-9]{1,6})-of-([0-9]{1,6})((?:\.[^./]+)?\.safetensors)", re.DOTALL)
_NUMBERS_SHOWN = 5


@dataclass
class ShardSet:
    """The paths that differ only in their shard number."""

    count: int
    paths: dict[int, str] = field(default_factory=dict)

    @property
    def numbers(self) -> range:
        """The numbers that there should be. A few publishers count from 0."""
        first = 0 if 0 in self.paths else 1
        return range(first, max(first + self.count, self.count + (self.count in self.paths)))

    @property
    def missing(self) -> int:
        numbers = self.numbers
        return len(numbers) - sum(number in numbers for number in self.paths)


def shard_sets(paths: Iterable[str]) -> dict[tuple[str, int, str], ShardSet]:
    """Group the numbered shards by what comes before the number, the count, and what follows."""
    sets: dict[tuple[str, int, str], ShardSet] = {}
    for path in paths:
        if path.endswith(".safetensors") and (name := _NAME.fullmatch(path)):
            before, number, count, after = name[1], int(name[2]), int(name[3]), name[4]
            sets.setdefault((before, count, after), ShardSet(count)).paths[number] = path
    return sets


def check_numbered_shards(view: RepoView) -> Iterator[Located]:
    """Warn once for each set that a selected shard belongs to and that the repo holds in part."""
    if not view.complete:
        return
    for (before, _, _), shards in shard_sets(sorted(view.listed)).items():
        selected = [
            path
            for path in shards.paths.values()
            if path in view.inspected and view.inspected[path].format == "safetensors"
        ]
        index = f"{before[:-1]}.safetensors.index.json"
        if selected and shards.missing and not _names_absent_files(index, view):
            yield selected[0], Finding("safetensors.missing-shard", _message(shards))


def _names_absent_files(index: str, view: RepoView) -> bool:
    """Whether the index names absent files. It then draws a warning, and one is enough."""
    named = view.inspected[index].referenced_from(index) if index in view.inspected else ()
    return not view.listed.issuperset(named)


def _message(shards: ShardSet) -> str:
    absent = (str(number) for number in shards.numbers if number not in shards.paths)
    listed = ", ".join(islice(absent, _NUMBERS_SHOWN))
    if shards.missing > _NUMBERS_SHOWN:
        listed += f" and {shards.missing - _NUMBERS_SHOWN:,} more"
    noun = "shard" if shards.missing == 1 else "shards"
    return f"This is one of {len(shards.numbers):,} shards, and the repo lacks {noun} {listed}."
