"""The tar that `export` writes and `import` reads. Its layout, version 1, in this order:

    modelvet-export.json   the version, and for each entry of the lock the listing of its commit
    modelvet.lock          the set, as a lock file
    blobs/<sha256>         each distinct file, once

Nothing is ever extracted. A member's name only says which bytes of the tar to read.
"""

from __future__ import annotations

import json
import os
import posixpath
import tarfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelvet_hub.model.errors import UsageError, describe
from modelvet_hub.model.listing import MAX_FILES, Entry, Listing, is_hex_id, path_fault
from modelvet_hub.model.wording import quoted
from modelvet_hub.store.disk import read_range
from modelvet_hub.trust.lockfile import DEFAULT_NAME, Lock, LockedRepo, parse_lock

VERSION = 1
INDEX = "modelvet-export.json"
MAX_RECORD_BYTES = 128 << 20  # of the index, and of the lock
MAX_MEMBERS = 1_000_000

_BLOCK = tarfile.BLOCKSIZE
_ABOUT_THE_NEXT_MEMBER = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME)
_TEXTS = ("canonical_repo", "license", "license_name", "license_file", "hub_id")
_TIMES = ("committed_at", "created_at")
_LISTS = ("licenses", "base_models")


@dataclass(frozen=True)
class ArchivedRepo:
    """One entry of the lock, with the listing of its commit."""

    locked: LockedRepo
    listing: Listing
    extras: Mapping[str, str]  # the sha256 of each file that is carried only for the checks

    def sha256_of(self, path: str) -> str | None:
        pin = self.locked.manifest.files.get(path)
        return pin.sha256 if pin else self.extras.get(path)


def tar_chunks(
    repos: Sequence[ArchivedRepo], blobs: Iterable[tuple[str, int, Iterable[bytes]]]
) -> Iterator[bytes]:
    """Yield a whole tar, given each blob's sha256, size and bytes. It holds no date or owner."""
    index = json.dumps({"version": VERSION, "repos": list(map(_to_json, repos))}).encode()
    lock = Lock(tuple(repo.locked for repo in repos)).to_text().encode()
    yield from _member(INDEX, len(index), [index])
    yield from _member(DEFAULT_NAME, len(lock), [lock])
    for sha256, size, chunks in blobs:
        yield from _member(f"blobs/{sha256}", size, chunks)
    yield bytes(2 * _BLOCK)


def _member(name: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size = size
    yield header.tobuf(tarfile.GNU_FORMAT)
    yield from chunks
    yield bytes(-size % _BLOCK)


def _to_json(repo: ArchivedRepo) -> dict[str, object]:
    listing, metadata = repo.listing, repo.listing.metadata()
    return {
        "repo": repo.locked.manifest.repo,
        "revision": repo.locked.revision,
        "commit": repo.locked.commit,
        "partial": listing.partial,
        "metadata": {key: metadata[key] for key in (*_TEXTS, *_TIMES, *_LISTS)},
        "files": [[e.path, e.size, e.etag, e.lfs] for _, e in sorted(listing.entries.items())],
        "extras": dict(sorted(repo.extras.items())),
    }


@dataclass(frozen=True)
class Member:
    """The bytes of one member, read in place."""

    tar: Path
    offset: int
    size: int

    def stream(self, start: int, end: int) -> Generator[bytes, None, None]:
        return read_range(self.tar, self.offset + start, self.offset + min(end, self.size))

    download = stream

    def require_access(self) -> None:
        """Whoever holds the archive has the file."""


class Archive:
    """A tar whose headers have been read. `name` is what messages call it."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self.unsafe: dict[str, str] = {}  # the members that no export holds, each with its fault
        self._members: dict[str, Member] = {}
        try:
            self._read_headers(path)
        except OSError as error:
            raise UsageError(f"Cannot read the archive: {describe(error)}.") from None

    def blob(self, sha256: str | None) -> Member | None:
        return self._members.get(f"blobs/{sha256}")

    def repos(self) -> list[ArchivedRepo]:
        """Read the lock and the listings. Raises UsageError if they are missing or malformed."""
        try:
            match json.loads(self._record(INDEX)):
                case {"version": 1, "repos": list(listings)}:
                    entries = parse_lock(self._record(DEFAULT_NAME)).repos
                case {"version": int(version)} if version > VERSION:
                    raise ValueError(f"version {version} needs a newer modelvet-hub")
                case _:
                    raise ValueError(f"{INDEX} needs a 'version' and a list of 'repos'")
            if not 0 < len(listings) == len(entries) == len({entry.key for entry in entries}):
                raise ValueError("its lock and its listings do not name the same repos")
            return list(map(_from_json, entries, listings))
        except (ValueError, RecursionError) as error:
            reason = describe(error).rstrip(".")
            raise UsageError(f"Cannot import {self.name}: {reason}.") from None

    def _record(self, name: str) -> bytes:
        if not (member := self._members.get(name)):
            raise ValueError(f"it holds no {name}. It must be a tar from `export`, not compressed")
        if member.size > MAX_RECORD_BYTES:
            raise ValueError(f"its {name} is over {MAX_RECORD_BYTES >> 20} MiB")
        return b"".join(member.stream(0, member.size))

    def _read_headers(self, path: Path) -> None:
        """Go from header to header. `tarfile.open` would load an extended header of any size."""
        with path.open("rb") as file:
            length, offset = file.seek(0, os.SEEK_END), 0
            for _ in range(MAX_MEMBERS):
                file.seek(offset)
                try:
                    header = tarfile.TarInfo.frombuf(file.read(_BLOCK), "utf-8", "replace")
                except tarfile.HeaderError:
                    return  # the end; if it came early, the repos that lack a file will say so
                offset += _BLOCK
                if not 0 <= header.size <= length - offset:
                    return
                self._add(header, Member(path, offset, header.size))
                offset += header.size + -header.size % _BLOCK
        raise UsageError(f"Cannot import {self.name}: it has over {MAX_MEMBERS:,} members.")

    def _add(self, header: tarfile.TarInfo, member: Member) -> None:
        name = header.name.removeprefix("./")  # as when the tar was unpacked and packed again
        if header.type in _ABOUT_THE_NEXT_MEMBER or (header.isdir() and name in (".", "blobs")):
            return
        if fault := path_fault(name):
            self.unsafe[name] = fault
        elif header.type not in (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE):
            self.unsafe[name] = "is a link or a special file"
        elif name in self._members:
            self.unsafe[name] = "is in the archive twice"
        elif name in (INDEX, DEFAULT_NAME) or posixpath.dirname(name) == "blobs":
            self._members[name] = member


def _from_json(locked: LockedRepo, document: object) -> ArchivedRepo:
    match document:
        case {
            "repo": locked.manifest.repo,
            "revision": locked.revision,
            "commit": locked.commit,
            "partial": bool(partial),
            "metadata": dict(metadata),
            "files": list(files),
            "extras": dict(extras),
        } if len(files) <= MAX_FILES and locked.address.name == locked.manifest.repo:
            entries = {entry.path: entry for entry in map(_entry, files)}
            listing = Listing(entries, locked.commit, partial=partial)
            return ArchivedRepo(locked, listing.with_metadata(_typed(metadata)), extras)
    raise ValueError(f"the listing of {quoted(locked.manifest.repo)} does not fit its lock")


def _entry(row: object) -> Entry:
    match row:
        case [str(path), int(size), str() | None as etag, bool(lfs)] if size >= 0 and (
            etag is None or is_hex_id(etag)
        ):
            return Entry(path, size, etag, lfs)
    raise ValueError("a listed file needs a path, a size, a digest and its kind")


def _typed(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the facts that an export writes, where they have the right type."""
    texts = {key: metadata[key] for key in (*_TEXTS, *_TIMES) if type(metadata.get(key)) is str}
    lists = (key for key in _LISTS if type(metadata.get(key)) is list)
    return texts | {key: list(map(str, metadata[key])) for key in lists}
