"""Checks that the shards of a split GGUF belong together. Loaders find them by their names."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from posixpath import basename, dirname
from typing import NamedTuple

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.gguf.structure_rules import MALFORMED_GGUF
from modelvet_hub.formats.inspection import Inspection, RepoView, Split, has_apple_double_name
from modelvet_hub.model.findings import Finding, Located
from modelvet_hub.model.wording import counted, quoted, some

_SHARD_NAME = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)", re.IGNORECASE | re.DOTALL)
_NO_KEYS = Split(None, None, None)
_MISSING_SHOWN = 3


class SplitName(NamedTuple):
    """What the names of one model's shards have in common."""

    stem: str
    shards: int
    suffix: str

    def path(self, number: int) -> str:
        return f"{self.stem}-{number:05}-of-{self.shards:05}{self.suffix}"


def check_splits(view: RepoView) -> list[Located]:
    """Compare the shards of each model with their names, each other and the listing."""
    listed: defaultdict[SplitName, set[int]] = defaultdict(set)
    ggufs_by_folder: Counter[str] = Counter()
    for path in view.listed | view.inspected.keys():
        ggufs_by_folder[dirname(path)] += _counts_as_gguf(basename(path))
        if named := parse_shard_name(path):
            listed[named[0]].add(named[1])

    found: list[Located] = []
    models: defaultdict[SplitName, dict[int, Inspection]] = defaultdict(dict)
    for path, inspection in sorted(view.inspected.items()):
        if inspection.format != "gguf" or _is_malformed(inspection):
            continue
        if named := parse_shard_name(path):
            models[named[0]][named[1]] = inspection
        elif inspection.split and (count := inspection.split.count or 0) > 1:
            too_few = view.complete and ggufs_by_folder[dirname(path)] < count
            found.append((path, _renamed_shard(count, too_few)))

    for model, shards in models.items():
        # A merged file keeps the keys with a count of 0, and may keep a shard's name too.
        if any(shard.split and shard.split.count != 0 for shard in shards.values()):
            mismatches = list(_check_keys(model, shards))
            found += mismatches or _check_tensors(model, shards)
            if view.complete:
                found += _check_listing(model, shards, listed[model])
    return found


def parse_shard_name(path: str) -> tuple[SplitName, int] | None:
    """Split a shard's path into what it shares with the others, and its number."""
    match = _SHARD_NAME.fullmatch(path)
    return (SplitName(match[1], int(match[3]), match[4]), int(match[2])) if match else None


def _counts_as_gguf(name: str) -> bool:
    return ".gguf" in name.lower() and not has_apple_double_name(name)


def _is_malformed(inspection: Inspection) -> bool:
    return any(
        finding.code is not None and finding.rule in MALFORMED_GGUF
        for finding in inspection.findings
    )


def _renamed_shard(count: int, too_few: bool) -> Finding:
    if too_few:
        message = f"This is one of {count:,} shards, but its folder has fewer GGUF files than that."
        return Finding("gguf.split-missing-shard", message)
    message = (
        f"This is one of {count:,} shards, but its name does not end like "
        f"'-00001-of-{count:05}.gguf', so loaders will not find the others."
    )
    return Finding("gguf.split-name", message)


def _check_listing(
    model: SplitName, inspected: Iterable[int], listed: set[int]
) -> Iterator[Located]:
    numbers = range(1, model.shards + 1)
    missing = model.shards - sum(number in numbers for number in listed)
    if missing:
        absent = (basename(model.path(number)) for number in numbers if number not in listed)
        names = some(list(islice(absent, _MISSING_SHOWN)))
        more = f" and {missing - _MISSING_SHOWN:,} more" if missing > _MISSING_SHOWN else ""
        message = (
            f"The model is split into {counted(model.shards, 'shard')}, but {names}{more} "
            f"{'is' if missing == 1 else 'are'} missing."
        )
        for number in inspected:  # none of them is of any use
            yield model.path(number), Finding("gguf.split-missing-shard", message)


def _check_keys(model: SplitName, shards: dict[int, Inspection]) -> Iterator[Located]:
    first = min(shards)
    agreed_total = (shards[first].split or _NO_KEYS).total_tensors
    for number, shard in shards.items():
        keys = shard.split or _NO_KEYS
        named = f"The name says shard {number:,} of {model.shards:,}"
        if keys.number is None or keys.count is None or keys.total_tensors is None:
            message = f"{named}, but split.no, split.count or split.tensors.count is not given."
        elif (keys.number + 1, keys.count) != (number, model.shards):
            message = f"{named}, but the header says {keys.number + 1:,} of {keys.count:,}."
        elif not 1 <= number <= model.shards:
            message = f"{named}, and there is no such shard."
        elif agreed_total is not None and keys.total_tensors != agreed_total:
            message = (
                f"This shard says the model has {counted(keys.total_tensors, 'tensor')}, but "
                f"shard {first:,} says {agreed_total:,}."
            )
        else:
            continue
        yield model.path(number), Finding("gguf.split-mismatch", message)


def _check_tensors(model: SplitName, shards: dict[int, Inspection]) -> Iterator[Located]:
    holders: dict[str, int] = {}
    for number, shard in shards.items():
        spend(len(shard.tensor_names))
        if repeated := [name for name in shard.tensor_names if name in holders]:
            more = (
                f" ({counted(len(repeated) - 1, 'more tensor')} likewise)" if repeated[1:] else ""
            )
            message = (
                f"Tensor {quoted(repeated[0])} is in both shard {holders[repeated[0]]:,} and "
                f"shard {number:,}{more}."
            )
            yield model.path(number), Finding("gguf.split-duplicate-tensor", message)
            return
        holders.update(dict.fromkeys(shard.tensor_names, number))

    first = min(shards)
    declared = (shards[first].split or _NO_KEYS).total_tensors or 0
    all_seen = len(shards) == model.shards
    if len(holders) > declared or (all_seen and len(holders) != declared):
        message = (
            f"The header says the model has {counted(declared, 'tensor')}, but its shards hold "
            f"{'' if all_seen else 'at least '}{len(holders):,}."
        )
        yield model.path(first), Finding("gguf.split-mismatch", message)
