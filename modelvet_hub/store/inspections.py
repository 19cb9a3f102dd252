"""The inspection cache: what the checks saw in a file, so that it need not be parsed again.

A large model's headers name a hundred thousand tensors, and parsing them is most of a warm pull.
A record is written only for bytes that matched their digest, so no wrong reply is remembered. It
holds no verdict: the policy and the checks across files run every time. A record that other checks
wrote, or that is damaged, counts as none.
"""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import constants

import modelvet_core
from modelvet_hub import formats
from modelvet_hub.formats.inspection import Inspection, Role, Split
from modelvet_hub.formats.routing import NameHints
from modelvet_hub.model.findings import Excerpt, Finding
from modelvet_hub.model.listing import Entry
from modelvet_hub.rules import CATALOGUE
from modelvet_hub.store.disk import write_unflushed
from modelvet_hub.version import __version__

FOLDER = "inspections-2"  # the number is the version of the format
_CHEAPER_TO_CHECK = 64 << 10  # a copy on disk of up to this many bytes may go without a record


class Inspected(NamedTuple):
    """One record of the cache."""

    inspection: Inspection
    sha256: str | None
    steps: float  # what the checks took from the budget


class InspectionCache:
    """The records under one folder, for one endpoint and one profile.

    Where a method is given a `copy` on disk, the record holds only while that file is untouched.
    """

    def __init__(self, parent: Path, endpoint: str, profile: str) -> None:
        self._folder = parent / FOLDER
        self._scope = [endpoint, profile]

    def get(self, entry: Entry, hints: NameHints, copy: Path | None = None) -> Inspected | None:
        if copy and _is_cheaper_to_check(entry, hints):
            return None
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            record = json.loads(self._file(entry, hints, copy).read_bytes())
            if record["stamp"] == _stamp(copy):
                inspection = _inspection(**record["inspection"])
                return Inspected(inspection, record["sha256"], float(record["steps"]))
        return None

    def put(
        self, entry: Entry, hints: NameHints, inspected: Inspected, copy: Path | None = None
    ) -> None:
        """Write a record. The inspected bytes must have matched the entry's digest."""
        if entry.etag and not (copy and _is_cheaper_to_check(entry, hints)):
            with suppress(OSError):  # a read-only cache is only slower
                text = json.dumps({"stamp": _stamp(copy), **inspected._asdict()}, default=_as_json)
                write_unflushed(self._file(entry, hints, copy), text)

    def _file(self, entry: Entry, hints: NameHints, copy: Path | None) -> Path:
        key = [*self._scope, entry.etag, entry.size, hints, copy and entry.path]
        digest = hashlib.sha256(json.dumps(key, default=_as_json).encode()).hexdigest()
        return self._folder / digest[:32]


def assets_folder() -> Path:
    """Return the gate's folder for records that belong to no stored repo, such as an audit's."""
    return Path(constants.HF_ASSETS_CACHE) / "modelvet-hub"


@cache
def checker_version() -> str:
    """Hash the checks' code and tables, since installs from git share a version number."""
    digest = hashlib.sha256(__version__.encode())
    for package in (modelvet_core, formats):
        for folder, below, names in os.walk(package.__path__[0]):
            below[:] = sorted(set(below) - {"__pycache__"})
            for name in sorted(names):
                with suppress(FileNotFoundError):  # an editor's lock is a link to nowhere
                    digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


def _is_cheaper_to_check(entry: Entry, hints: NameHints) -> bool:
    """Even a short config or chat template is not, because its checks are slow to import."""
    is_slow = any(name in ("config", "template") for name, _ in hints.kinds)
    return entry.size <= _CHEAPER_TO_CHECK and not is_slow


def _stamp(copy: Path | None) -> list[object]:
    """List all that must be unchanged. The ctime shows a write even if the mtime was put back."""
    if copy is None:
        return [checker_version()]
    status = copy.stat()
    return [checker_version(), status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def _as_json(value: Any) -> object:
    """Turn bytes or a dataclass into what JSON can hold, without copying a large index."""
    if isinstance(value, bytes):
        return value.hex()
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _inspection(
    findings: list[dict[str, Any]],
    tensor_names: list[str],
    split: Any,
    references: dict[str, str],
    **rest: Any,
) -> Inspection:
    return Inspection(
        findings=tuple(_finding(**finding) for finding in findings),
        tensor_names=tuple(tensor_names),
        split=split and Split(**split),
        references={path: Role(role) for path, role in references.items()},
        **rest,
    )


def _finding(rule: str, excerpt: Any, severity: str, **rest: Any) -> Finding:
    shown = excerpt and Excerpt(excerpt["start"], bytes.fromhex(excerpt["data"]), excerpt["length"])
    rest = {name: tuple(it) if isinstance(it, list) else it for name, it in rest.items()}
    return Finding(CATALOGUE[rule].id, excerpt=shown, **rest)
