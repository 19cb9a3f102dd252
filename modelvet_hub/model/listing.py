"""The files of a repo or folder, and the rules a name must meet before it touches the disk."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

MAX_FILES = 250_000
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255
MAX_LICENSE_LENGTH = 200
CARD = "README.md"

# The Hub's description of a repo may name only some of its files once there are this many.
_MOST_SIBLINGS = 50_000
_ON_WINDOWS = os.name == "nt"
_HEX_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_WINDOWS_SPECIAL = re.compile(r'(?i)[<>:"|?*\\]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)|~\d')


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    size: int
    etag: str | None = None  # a sha256 or a git blob id; None when hidden or unknown
    lfs: bool = False  # the etag is the sha256 of the content
    local: Path | None = None  # set when the listing was made from the disk
    unreadable: str | None = None  # why the disk could not describe it
    xet_hash: str | None = None  # its name among the blobs that cached repos share; never trusted

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]


@dataclass(frozen=True)
class Listing:
    entries: dict[str, Entry]
    commit: str | None = None
    canonical_repo: str | None = None  # differs from the name asked for after a rename
    partial: bool = False  # the repo may hold files that are not listed
    on_disk: bool = False
    gated: bool = False
    absent: frozenset[str] | None = None  # the commit's other files, if their paths are known
    private: bool = False
    license: str | None = None  # for display: see `license_text`
    licenses: tuple[str, ...] = ()  # the ids that the model card gives
    license_name: str | None = None  # the card's free text beside "other", which is never an id
    license_file: str | None = None  # the GGUF file that gave `licenses`, if the card gives none
    base_models: tuple[str, ...] = ()  # the repos that the card says this one was made from
    committed_at: datetime | None = None  # the commit's date, which the publisher can set
    created_at: datetime | None = None  # when the Hub made the repo
    hub_id: str | None = None  # the Hub's own id of the repo, which a rename keeps
    repo_type: str | None = None
    endpoint: str | None = None  # the Hub or mirror that gave the facts above
    known_contents: str | None = None  # `contents`, if this listing is too short to work it out

    # What each config and index names: its path, then each name in it with the role that it gives.
    references: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    surveyed_by: str | None = None  # the version of the checks that read all of those

    @property
    def knows_every_path(self) -> bool:
        if self.absent is None:
            return not self.partial
        return len(self.entries) + len(self.absent) < _MOST_SIBLINGS

    def may_have(self, path: str) -> bool:
        """Tell whether the commit could have this file, though it is not among the entries."""
        return path in (self.absent or ()) or not self.knows_every_path

    def with_entries(self, entries: Mapping[str, Entry]) -> Listing:
        """Add files to a partial listing."""
        if not entries:
            return self
        absent = None if self.absent is None else self.absent.difference(entries)
        return replace(self, entries={**self.entries, **entries}, absent=absent)

    def with_survey(self, other: Listing) -> Listing:
        """Take over what a survey found in another listing of the same commit."""
        return replace(self, references=other.references, surveyed_by=other.surveyed_by)

    @property
    def current_name(self) -> str | None:
        """`canonical_repo` as a policy spells it, which for a dataset is "datasets/org/name"."""
        prefix = "" if self.repo_type in (None, "model") else f"{self.repo_type}s/"
        return self.canonical_repo and prefix + self.canonical_repo

    @cached_property
    def contents(self) -> str | None:
        """A digest of the licence and of every file but the card. None if files may be missing."""
        if self.known_contents or self.partial or self.on_disk:
            return self.known_contents
        files = sorted((e.path, e.etag) for e in self.entries.values() if e.path != CARD)
        if not all(etag for _, etag in files):
            return None
        return hashlib.sha256(ascii((self.licenses, self.license_name, files)).encode()).hexdigest()

    def metadata(self) -> dict[str, Any]:
        """What is known of the commit besides its files, as JSON values."""
        return {
            "canonical_repo": self.canonical_repo,
            "license": self.license,
            "licenses": list(self.licenses),
            "license_name": self.license_name,
            "base_models": list(self.base_models),
            "committed_at": self.committed_at and self.committed_at.isoformat(),
            "created_at": self.created_at and self.created_at.isoformat(),
            "license_file": self.license_file,
            "repo_type": self.repo_type,
            "endpoint": self.endpoint,
            "hub_id": self.hub_id,
            "contents": self.contents,
        }

    def with_metadata(self, metadata: Mapping[str, Any]) -> Listing:
        """Fill in what this listing lacks from the `metadata()` of another of the same commit."""
        return replace(
            self,
            canonical_repo=self.canonical_repo or metadata.get("canonical_repo"),
            license=self.license or metadata.get("license"),
            licenses=self.licenses or tuple(metadata.get("licenses", ())),
            license_name=self.license_name or metadata.get("license_name"),
            base_models=self.base_models or tuple(metadata.get("base_models", ())),
            committed_at=self.committed_at or parse_time(metadata.get("committed_at")),
            created_at=self.created_at or parse_time(metadata.get("created_at")),
            license_file=self.license_file if self.licenses else metadata.get("license_file"),
            repo_type=self.repo_type or metadata.get("repo_type"),
            endpoint=self.endpoint or metadata.get("endpoint"),
            hub_id=self.hub_id or metadata.get("hub_id"),
            known_contents=self.known_contents or metadata.get("contents"),
        )

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(self.entries)

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {path: entry.size for path, entry in self.entries.items()}

    @cached_property
    def total_bytes(self) -> int:
        """The size of all the files, with equal ones counted once."""
        return sum({e.etag or e.path: e.size for e in self.entries.values()}.values())

    @cached_property
    def all_paths(self) -> frozenset[str]:
        """The paths of the entries, and of the commit's other files as far as they are known."""
        return self.paths | self.absent if self.absent else self.paths

    @cached_property
    def unsafe_paths(self) -> dict[str, str]:
        """Each path that must not be written, with the reason."""
        if self.on_disk:
            return {}
        faults = {path: fault for path in self.entries if (fault := path_fault(path))}
        for entry in self.entries.values():
            folder = entry.folder
            while folder and entry.path not in faults:
                if folder in self.entries:
                    faults[folder] = "is both a file and a folder"
                folder = folder.rpartition("/")[0]
        return faults


def license_text(licenses: Sequence[str], name: str | None) -> str | None:
    """Put a card's licence into one text, for display. Never match a policy against it."""
    text = name if name and tuple(licenses) == ("other",) else ", ".join(licenses)
    return text[:MAX_LICENSE_LENGTH] or None


def license_ids(text: object) -> tuple[str, ...]:
    """Read a GGUF file's `general.license`. llama.cpp joins a card's list with commas."""
    parts = text.split(",") if isinstance(text, str) else []
    return tuple(part.strip() for part in parts if part.strip())


def parse_time(value: object) -> datetime | None:
    """Read a time as the Hub writes it. Anything else counts as unknown."""
    try:
        time = datetime.fromisoformat(str(value))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def is_hex_id(value: object) -> bool:
    """Whether this is a commit, a git blob id or a sha256, and so harmless as a file name."""
    return isinstance(value, str) and _HEX_ID.fullmatch(value) is not None


def is_client_record(path: str) -> bool:
    """Whether a path lies where the Hub client keeps its records of a local folder."""
    return "/.cache/huggingface/" in f"/{path.lower()}/".replace("\\", "/")


def path_fault(path: str) -> str | None:
    """Why a relative path could leave its folder or overwrite bookkeeping, on any system."""
    if re.search("[\0\ud800-\udfff]", path):
        return "holds a character that no file name can"
    parts = re.split(r"[/\\]", path.lower())
    if not parts[0] or re.match(r"[a-z]:", parts[0]):
        return "is absolute"
    if {"", ".", ".."}.intersection(parts):
        return "has an empty, '.' or '..' part"
    if ".git" in parts or is_client_record(path):
        return "lies in a folder that git or the Hub client keeps for itself"
    if len(path.encode()) > MAX_PATH_BYTES or any(
        len(name.encode()) > MAX_NAME_BYTES for name in path.split("/")
    ):
        return f"is longer than {MAX_PATH_BYTES} bytes, or {MAX_NAME_BYTES} in one part"
    return None


def local_name_fault(path: str) -> str | None:
    """Why this system cannot store a path that others can. It matters only for a file we write."""
    if _ON_WINDOWS and any(_WINDOWS_SPECIAL.search(name) for name in path.split("/")):
        return "has a special meaning on Windows"
    return None
