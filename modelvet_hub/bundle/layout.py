"""The files of a bundle, and `modelvet.bundle.json`, which describes them."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass

from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.model.wording import some
from modelvet_hub.report.public import ModelRejectedError, Report
from modelvet_hub.trust.manifest import SIGNATURE_FILES

VERSION = 1
DESCRIPTION_NAME = "modelvet.bundle.json"
MODEL_NAME = "model.pkl"
SAMPLES_NAME = "samples.pkl"
PARTS_FOLDER = "parts"
_TOP_LEVEL = {*SIGNATURE_FILES, DESCRIPTION_NAME, MODEL_NAME, SAMPLES_NAME, PARTS_FOLDER}


@dataclass(frozen=True)
class StoredPart:
    serializer: str
    file: str


@dataclass(frozen=True)
class Description:
    """The content of `modelvet.bundle.json`."""

    parts: dict[str, StoredPart]  # by attribute
    tolerance: float
    packages: dict[str, str]

    @property
    def files(self) -> list[str]:
        return [MODEL_NAME, SAMPLES_NAME, *(part.file for part in self.parts.values())]

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=2).encode() + b"\n"


def part_file(number: int, attribute: str, suffix: str) -> str:
    """Name a part's file.

    Each part has a folder, so that a pull never takes a pickle for a copy of the weights beside it.
    The number keeps `W` and `w` apart on a disk that ignores letter case.
    """
    return f"{PARTS_FOLDER}/{number}-{re.sub('[^A-Za-z0-9]', '_', attribute)[:64]}/part{suffix}"


def is_only_a_bundle(names: set[str]) -> bool:
    """Tell whether these top-level names are a bundle's, with nothing added to it."""
    return DESCRIPTION_NAME in names and names <= _TOP_LEVEL


def parse_description(data: bytes, signed: Collection[str]) -> Description:
    """Read a bundle's description. Every file that it names must be among the `signed` ones."""
    try:
        description = _description(json.loads(data))
        if unsigned := [file for file in description.files if file not in signed]:
            raise ValueError(f"it names {some(unsigned)}, absent from the signed files")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot use {DESCRIPTION_NAME}: {error}.") from None
    return description


def _description(document: object) -> Description:
    match document:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"version {version} needs a newer modelvet-hub")
        case {
            "version": 1,
            "parts": dict(parts),
            "tolerance": int(tolerance) | float(tolerance),
            "packages": dict(packages),
        }:
            stored = {attribute: _part(fields) for attribute, fields in parts.items()}
            return Description(stored, tolerance, packages)
    raise ValueError("it needs a 'version', 'parts', a 'tolerance' and 'packages'")


def _part(fields: object) -> StoredPart:
    match fields:
        case {"serializer": str(serializer), "file": str(file)}:
            return StoredPart(serializer, file)
    raise ValueError("each part needs a 'serializer' and a 'file'")


def refusal(source: object, *findings: Finding) -> ModelRejectedError:
    """Make the error for a fault in a bundle's files that this package found, not the gate."""
    return ModelRejectedError(Report([RepoReport(str(source), findings=list(findings))]))
