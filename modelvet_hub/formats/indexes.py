"""The index of a sharded model, whose `weight_map` says which file holds each tensor."""

import re
from collections.abc import Collection, Iterator
from functools import partial

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.format import Format
from modelvet_hub.formats.inspection import Candidate, Inspection, RepoView, Role, beside
from modelvet_hub.formats.side_files import (
    Members,
    first_record,
    inspect_side_file,
    parse_json,
    values_of,
    walk,
)
from modelvet_hub.model.findings import Finding, Located, Severity
from modelvet_hub.model.rule import Rule
from modelvet_hub.model.wording import counted, quoted, some

RULES: tuple[Rule, ...] = (
    Rule(
        "index.unsafe-path",
        "Files named outside the model's folder",
        "Loaders join the paths in an index or a config to the model's folder, so an absolute or "
        "'..' path makes them read other files on your machine (CVE-2026-69112).",
        "Do not load this model; take it from another publisher, and report the repo.",
    ),
    Rule(
        "index.missing-shard",
        "Index that names absent shards or tensors",
        "Some loaders fail on a missing shard or tensor and some leave those weights "
        "uninitialised without a word. Others ignore the index, so a stale one is only a warning.",
        "Check that your loader reports no missing weights, or ask the publisher for a new index.",
        severity=Severity.WARN,
        waivable=True,
    ),
)

MAX_INDEX_BYTES = 64 << 20
_STEPS_PER_PATH = 8  # to check a path, to record it, and to look it up in the repo

_NAME = re.compile(r"\.index(\.[^.]+)?\.json\Z")
_WEIGHTS_IN_NAME = re.compile(r"\.(safetensors|bin|pt|pth|ckpt|h5|msgpack)\.")
_NEXT_RECORD = re.compile(rb"[}\]]\s*+[{\[]")
_OF_WEIGHTS = "weights"
# Absolute, UNC, drive or URL, a parent folder (Windows ignores spaces after it), or cut by NUL.
_ESCAPES = re.compile(r"^[/\\]|^[a-z]+:|(^|[/\\])\.\. *([/\\]|\Z)|\0", re.IGNORECASE)


def by_name(name: str) -> str | None:
    if not _NAME.search(name):
        return None
    return _OF_WEIGHTS if _WEIGHTS_IN_NAME.search(name) else "other"


FORMAT = Format(
    "index", __name__, by_name, rules=RULES, comes_in_sets=True, gives_roles=(_OF_WEIGHTS, "other")
)


def inspect(file: Candidate) -> Inspection | None:
    of_weights = file.kind == _OF_WEIGHTS
    if not of_weights and _is_json_lines(file.head):
        return None
    judge = partial(_judge, of_weights=of_weights)
    found = inspect_side_file(file.source, "index", MAX_INDEX_BYTES, judge)
    return None if found.format == "unknown" else found


def _is_json_lines(data: bytes | bytearray) -> bool:
    """Whether these are several JSON values, of which the first is no index.

    Loaders refuse a second value or stop before it, so only the first one matters.
    """
    return any(not values_of(record, "weight_map") for record in first_record(data))


def _judge(data: bytearray, *, of_weights: bool) -> Inspection:
    # The head has ruled JSON Lines out already, unless the first line is longer than it.
    if not of_weights and _NEXT_RECORD.search(data) and _is_json_lines(data):
        return Inspection("unknown")
    document = parse_json(data)
    maps = values_of(document, "weight_map")
    if not maps:
        if not of_weights:
            return Inspection("unknown")
        # accelerate takes an index without that key to be the map itself.
        members = document if isinstance(document, Members) else ()
        maps = [Members(member for member in members if member[0] != "metadata")]
    shards: dict[str, list[str]] = {}
    for tensor, shard in walk(maps):
        if isinstance(shard, str):
            shards.setdefault(shard, []).append(tensor)
    if findings := tuple(check_paths(shards, "The index")):
        return Inspection("index", findings)
    references = dict.fromkeys(shards, Role.WEIGHTS)
    return Inspection("index", facts={"index": shards}, references=references)


def check_paths(paths: Collection[str], subject: str) -> Iterator[Finding]:
    """Refuse the paths that lead out of the model's folder. `subject` is what names them."""
    spend(_STEPS_PER_PATH * len(paths) + sum(map(len, paths)) / 8)
    if unsafe := [path for path in dict.fromkeys(paths) if _ESCAPES.search(path)]:
        message = f"{subject} points outside the model's folder, at {some(unsafe, 3)}."
        yield Finding("index.unsafe-path", message)


def check_repo(view: RepoView) -> Iterator[Located]:
    """Compare each index with the listing, and with the shards whose headers were read."""
    shards = _Shards()
    for path, inspection in view.inspected.items():
        absent: list[str] = []
        lacking: dict[str, list[str]] = {}
        for name, tensors in inspection.facts.get("index", {}).items():
            shard_path = beside(path, name)
            shard = view.inspected.get(shard_path)
            if shard is None:
                if view.complete and shard_path not in view.listed:
                    absent.append(name)
            elif missing := shards.missing_from(shard, tensors):
                lacking[name] = missing
        for message in _messages(absent, lacking):
            yield path, Finding("index.missing-shard", message)


class _Shards:
    """Compares tensor lists with shards, without repeating work for a file with many names.

    All the names of a blob share one inspection, so an object's identity stands for its content.
    """

    def __init__(self) -> None:
        self._held: dict[int, frozenset[str]] = {}
        self._missing: dict[tuple[int, int], list[str]] = {}

    def missing_from(self, shard: Inspection, tensors: list[str]) -> list[str]:
        if shard.format != "safetensors" or shard.findings:
            return []  # its tensors are not known, or it is at fault itself
        if id(shard) not in self._held:
            self._held[id(shard)] = frozenset(shard.tensor_names)
        pair = id(shard), id(tensors)
        if pair not in self._missing:
            spend(len(tensors) / 4)
            held = self._held[id(shard)]
            self._missing[pair] = [tensor for tensor in tensors if tensor not in held]
        return self._missing[pair]


def _messages(absent: list[str], lacking: dict[str, list[str]]) -> Iterator[str]:
    if absent:
        yield (
            f"The index names {counted(len(absent), 'shard')} that the repo does not have: "
            f"{some(absent, 3)}."
        )
    if lacking:
        shard, tensors = next(iter(lacking.items()))
        more = sum(map(len, lacking.values())) - 1
        others = f" (and {more:,} more like it)" if more else ""
        yield (
            f"The index places tensor {quoted(tensors[0])} in {quoted(shard)}, "
            f"which does not hold it{others}."
        )
