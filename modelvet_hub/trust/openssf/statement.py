"""Reads and writes the inside of a `model.sig`: an in-toto statement that lists a model's files."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from modelvet_hub.model.attestation import Pin
from modelvet_hub.model.listing import path_fault
from modelvet_hub.model.wording import quoted
from modelvet_hub.trust.manifest import SIGNATURE_FILES
from modelvet_hub.trust.openssf import MODEL_SIG
from modelvet_hub.trust.signature_check import BadSignature, Unverifiable

MAX_SIGNED_FILES = 50_000
# The reference tool passes over git's files even when a statement does not say so. The others are
# the signatures' own files, and the records that `hf upload` leaves in a folder.
ALWAYS_IGNORED = frozenset(
    {".git", ".gitattributes", ".github", ".gitignore", ".cache/huggingface"}
    | {MODEL_SIG, *SIGNATURE_FILES}
)
_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPE = "https://model_signing/signature/v1.0"
_PREDICATE_TYPE_V0_2 = "https://model_signing/Digests/v0.1"  # as model-signing 0.2 wrote it
_FILE_SHA256 = ("file-sha256", "sha256")
_ONLY_SHA256 = "and only the sha256 of whole files can be compared with a listing"


@dataclass(frozen=True)
class SignedFiles:
    """The files that a signer listed, and the files and folders that they chose to leave out."""

    pins: Mapping[str, Pin]
    ignored: frozenset[str] = ALWAYS_IGNORED

    def ignores(self, path: str) -> bool:
        """Tell whether a file may be in the repo unsigned. A listed file must always match."""
        if path in self.pins:
            return False
        while path and path not in self.ignored:
            path = path.rpartition("/")[0]
        return bool(path)


def read_statement(payload: bytes) -> SignedFiles:
    """Parse a payload whose signature has been verified.

    Raises BadSignature if it is malformed, and Unverifiable if its digests are of a kind that
    cannot be compared with a listing.
    """
    try:
        statement = json.loads(payload)
    except (ValueError, RecursionError):
        raise BadSignature("its statement is not JSON") from None
    if not isinstance(statement, dict) or statement.get("_type") != _STATEMENT_TYPE:
        raise BadSignature(f"its statement's _type is not {_STATEMENT_TYPE}")
    match statement:
        case {"predicateType": kind, "subject": list(subjects)} if kind == _PREDICATE_TYPE_V0_2:
            return SignedFiles(_pins([_as_resource(subject) for subject in subjects], "."))
        case {"predicateType": str(kind)} if kind not in (_PREDICATE_TYPE, _PREDICATE_TYPE_V0_2):
            raise Unverifiable(f"Its statement is of the type {quoted(kind)}, which is not read.")
        case {
            "predicateType": str(),
            "subject": [{"name": str(name), "digest": {"sha256": str(root)}}],
            "predicate": {"serialization": dict(serialization), "resources": list(resources)},
        }:
            _require_whole_file_sha256(serialization)
            pins = _pins(resources, name)
            if _root_digest(pins.values()) != root:
                raise BadSignature("its overall digest is not that of the files it lists")
            return SignedFiles(pins, ALWAYS_IGNORED | _ignored(serialization))
    raise BadSignature("its statement needs one subject, a serialization and a list of resources")


def statement_bytes(name: str, pins: Mapping[str, Pin], has_links: bool) -> bytes:
    """Write the statement for a folder. With `has_links`, the reference tool follows links."""
    pins = dict(sorted(pins.items()))
    serialization = {
        "method": "files",
        "hash_type": "sha256",
        "allow_symlinks": has_links,
        "ignore_paths": sorted(ALWAYS_IGNORED),
    }
    resources = [
        {"name": path, "algorithm": "sha256", "digest": pin.sha256} for path, pin in pins.items()
    ]
    statement = {
        "_type": _STATEMENT_TYPE,
        "subject": [{"name": name, "digest": {"sha256": _root_digest(pins.values())}}],
        "predicateType": _PREDICATE_TYPE,
        "predicate": {"serialization": serialization, "resources": resources},
    }
    return json.dumps(statement).encode()


def _require_whole_file_sha256(serialization: Mapping[str, object]) -> None:
    method, digest = serialization.get("method"), serialization.get("hash_type")
    if (method, digest) != ("files", "sha256"):
        raise Unverifiable(
            f"It was made by hashing {quoted(str(method))} with {quoted(str(digest))}, "
            f"{_ONLY_SHA256}."
        )


def _as_resource(subject: object) -> object:
    """Rewrite a file's entry from model-signing 0.2, which listed the files as subjects."""
    match subject:
        case {"annotations": {"actual_hash_algorithm": str(used)}} if used not in _FILE_SHA256:
            raise Unverifiable(f"It was made with {quoted(used)}, {_ONLY_SHA256}.")
        case {"name": name, "digest": {"sha256": digest}}:
            return {"name": name, "algorithm": "sha256", "digest": digest}
    return None


def _pins(resources: list[object], subject: str) -> dict[str, Pin]:
    if len(resources) > MAX_SIGNED_FILES:
        raise BadSignature(f"it lists more than {MAX_SIGNED_FILES:,} files")
    pins: dict[str, Pin] = {}
    for resource in resources:
        match resource:
            case {"name": str(path), "algorithm": "sha256", "digest": str(digest)} if re.fullmatch(
                "[0-9a-f]{64}", digest
            ):
                path = subject if path == "." else path  # one file was signed, not a folder
            case _:
                raise BadSignature("each file in it needs a name and a sha256")
        if fault := path_fault(path):
            raise BadSignature(f"the path {quoted(path)} {fault}")
        if path in pins:
            raise BadSignature(f"it lists {quoted(path)} twice")
        pins[path] = Pin(None, digest)
    return pins


def _ignored(serialization: Mapping[str, object]) -> set[str]:
    paths = serialization.get("ignore_paths", [])
    if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
        raise BadSignature("its ignore_paths must be a list of paths")
    return {path.rstrip("/") for path in paths}


def _root_digest(pins: Iterable[Pin]) -> str:
    return hashlib.sha256(b"".join(bytes.fromhex(pin.sha256) for pin in pins)).hexdigest()
