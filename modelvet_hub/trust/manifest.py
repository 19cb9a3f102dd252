"""Manifests: the size and sha256 of each file of a repo.

A lock file holds one for each repo, and `modelvet.manifest.json` is one that a publisher signs.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from modelvet_hub.model.attestation import SIGNATURE_RULES, Attestation
from modelvet_hub.model.attestation import Pin as Pin
from modelvet_hub.model.listing import path_fault
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.wording import quoted

MANIFEST_NAME = "modelvet.manifest.json"
SIGNATURE_NAME = f"{MANIFEST_NAME}.asc"
SIGNATURE_FILES = (MANIFEST_NAME, SIGNATURE_NAME)
VERSION = 1
MAX_MANIFEST_BYTES = 64 << 20
_GIT_FILES = (".gitattributes", ".gitignore")


@dataclass(frozen=True)
class Manifest:
    repo: str  # as in Address.name: org/model, or datasets/org/name
    files: Mapping[str, Pin]

    def to_json(self) -> dict[str, object]:
        files = {
            path: {"size": pin.size, "sha256": pin.sha256}
            for path, pin in sorted(self.files.items())
        }
        return {"repo": self.repo, "files": files}

    @classmethod
    def from_json(cls, document: object) -> Manifest:
        """Read what `to_json` wrote. Raises ValueError with the cause."""
        match document:
            case {"repo": str(repo), "files": dict(files)}:
                return cls(repo, {path: _pin(path, fields) for path, fields in files.items()})
        raise ValueError("it needs a 'repo' and a table of 'files'")

    def signed_by(self, signer: str) -> Attestation:
        """Return what this manifest vouches for, once its signature has been verified."""
        return Attestation(
            "the signed manifest",
            SIGNATURE_RULES,
            self.files,
            signer=signer,
            repo=self.repo,
            own_files=SIGNATURE_FILES,
            ignores=needs_no_signature,
        )


def pins_of(report: RepoReport) -> dict[str, Pin]:
    """Pin the files that are not left out. The run must have learned every sha256."""
    pins = {}
    for file in report.files:
        if file.outcome is not Outcome.SKIPPED:
            assert file.sha256
            pins[file.path] = Pin(file.size, file.sha256)
    return pins


def needs_no_signature(path: str) -> bool:
    """Tell whether a path is one of the signature's own, or git's, which the Hub rewrites."""
    return path in SIGNATURE_FILES or path.rpartition("/")[2] in _GIT_FILES


def _pin(path: str, fields: object) -> Pin:
    if fault := path_fault(path):
        raise ValueError(f"the path {quoted(path)} {fault}")
    match fields:
        case {"size": int(size), "sha256": str(sha256)} if (
            type(size) is int and size >= 0 and re.fullmatch("[0-9a-f]{64}", sha256)
        ):
            return Pin(size, sha256)
    raise ValueError(f"{quoted(path)} needs a size and a sha256")


def manifest_bytes(manifest: Manifest, created: datetime) -> bytes:
    """Write `modelvet.manifest.json`, whose exact bytes are signed."""
    document = {"version": VERSION, "created": created.isoformat(timespec="seconds")}
    return json.dumps(document | manifest.to_json(), indent=2).encode() + b"\n"


def parse_manifest(data: bytes) -> tuple[Manifest, datetime]:
    """Return the manifest and when it was made. Raises ValueError with the cause."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    match document:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"version {version} needs a newer modelvet-hub")
        case {"version": 1, "created": str(text)}:
            created = datetime.fromisoformat(text)
            if created.tzinfo is None:
                raise ValueError("its 'created' time has no time zone")
            return Manifest.from_json(document), created
    raise ValueError("it needs a 'version' and a 'created' time")
