"""Sorting what lies under a path into the places that `scan` checks.

Each revision of a cached repo is one place, and all other files together are one more. Every file
ends up in a place, is known to be a record (record_files.py), or is named as passed over.
"""

from __future__ import annotations

import filecmp
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath

from modelvet_hub.model.address import Address, is_repo_id
from modelvet_hub.model.conversion import Conversion
from modelvet_hub.model.listing import Entry, Listing, is_hex_id
from modelvet_hub.store import download_records, folder_update, staging
from modelvet_hub.store.cache import PRIVATE, as_snapshot
from modelvet_hub.store.conversion_records import ConversionRecords
from modelvet_hub.store.folders import describe_file, is_bookkeeping, list_folder
from modelvet_hub.store.local_dir import INTERRUPTED
from modelvet_hub.store.quarantine import Quarantine
from modelvet_hub.store.record_files import is_record
from modelvet_hub.store.saved_listings import SavedListings
from modelvet_hub.system.ownership import (
    CACHED_REPO,
    LOCAL_DIR_RECORDS,
    came_with_a_model,
    download_record,
    holds_snapshots,
    repo_above,
)
from modelvet_hub.trust.manifest import MANIFEST_NAME
from modelvet_hub.trust.openssf import MODEL_SIG

_REPO_RECORDS = ("blobs", "refs", ".no_exist", "trees", PRIVATE)
_CACHE_RECORDS = (
    *("blobs", ".locks", ".modelvet-serve", "CACHEDIR.TAG"),
    *("version.txt", "version_diffusers_cache.txt"),
)
_SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"


@dataclass(frozen=True)
class Place:
    """A file, a folder or a cached revision, which is checked as one repo."""

    path: Path
    address: Address | None = None  # known for a cached revision
    listed: Listing | None = None
    # In a cache that was copied without its links: the blobs that hold each file's bytes again.
    blob_copies: Mapping[str, Sequence[Path]] = field(default_factory=dict)

    @property
    def commit(self) -> str | None:
        return self.path.resolve().name if self.address else None

    @property
    def revision(self) -> str | None:
        """The branch or tag that points at a cached revision."""
        if not self.address:
            return None
        snapshot = self.path.resolve()
        refs = repo_above(snapshot.parent) / "refs"
        with suppress(OSError):
            for ref in sorted(refs.rglob("*")):
                if is_record(ref) and ref.read_bytes().strip() == snapshot.name.encode():
                    return ref.relative_to(refs).as_posix()
        return None

    def conversions(self, commit: str | None) -> list[Conversion]:
        """List the files of this commit that a pull delivered here as safetensors."""
        root = self.path.resolve()
        if self.address:
            records = ConversionRecords(repo_above(root.parent) / PRIVATE)
        else:
            records = ConversionRecords(root / download_records.PRIVATE, root)
        # A repo must not vouch for its own files by bringing records that look like ours.
        is_ours = commit and not came_with_a_model(records.folder / "commits" / commit)
        return records.delivered(commit) if commit and is_ours else []

    def listing(self) -> Listing:
        if self.listed:
            return self.listed
        if self.address:
            snapshot = self.path.resolve()
            listing = as_snapshot(list_folder(snapshot, _is_local_dir_record), snapshot.name)
            saved = _saved_listing(repo_above(snapshot.parent) / PRIVATE, snapshot.name)
            return listing.with_metadata(saved.metadata()).with_survey(saved) if saved else listing
        self.path.lstat()  # a path that does not exist is an error, not an empty folder
        # The neighbours are listed for the checks that look for shards or a signature.
        files = [self.path, *self.path.parent.iterdir()]
        entries = {file.name: describe_file(file, file.name) for file in files}
        folder = self.path.parent.resolve()
        return _as_download(folder, Listing(entries, partial=True, on_disk=True))


@dataclass(frozen=True)
class Found:
    """What was found under a path."""

    places: list[Place] = field(default_factory=list)
    passed_over: dict[str, list[str]] = field(default_factory=dict)  # by what they are
    quarantines: list[Quarantine] = field(default_factory=list)


def contents_of(path: Path, downloads_apart: bool = False) -> Found:
    """Find the places under a path, which may be a file, a folder, a cache or part of one.

    With `downloads_apart`, each local folder below it is a place, so that its repo can be judged.
    """
    root = path.resolve()
    walk = _Walk(root)
    if address := revision_at(root):
        return Found([Place(path, address)])
    if not path.is_dir():
        return Found([Place(path)])
    plain = list_folder(root, leave_out=walk.claims).entries
    plain |= {entry.path: entry for entry in walk.remaining_entries()}
    folders: dict[str, dict[str, Entry]] = defaultdict(dict)
    # A signature speaks for all that lies below it.
    apart = downloads_apart and not plain.keys() & {MANIFEST_NAME, MODEL_SIG}
    is_download = cache(lambda folder: download_record(root / folder, "x").parent.is_dir())
    for name, entry in plain.items():
        above = (folder.as_posix() for folder in PurePosixPath(name).parents if apart)
        folder = next(filter(is_download, above), ".")
        inside = name if folder == "." else name.removeprefix(f"{folder}/")
        folders[folder][inside] = replace(entry, path=inside)
    places = [
        Place(path / folder, listed=_as_download(root / folder, Listing(entries, on_disk=True)))
        for folder, entries in sorted(folders.items())
    ]
    places += sorted(walk.revisions, key=lambda place: place.path)
    return Found(places, walk.passed_over, walk.quarantines)


def pulled_from(folder: Path) -> Listing | None:
    """List a local folder with what its records say of the repo, if it has any."""
    has_records = (folder / LOCAL_DIR_RECORDS).is_dir()
    return _as_download(folder.resolve(), list_folder(folder)) if has_records else None


def _as_download(folder: Path, listing: Listing) -> Listing:
    """Add the commit and the repo to the listing of a folder that is, or is part of, a download."""
    for root in (folder, *folder.parents):
        if address := revision_at(root):
            listing = replace(
                listing, commit=root.name, canonical_repo=address.repo, repo_type=address.repo_type
            )
            saved = _saved_listing(repo_above(root.parent) / PRIVATE, root.name)
            return listing.with_metadata(saved.metadata()) if saved else listing
        if not os.path.isdir(root / LOCAL_DIR_RECORDS / "download"):  # noqa: PTH112
            continue
        paths = ((folder / path).relative_to(root).as_posix() for path in listing.entries)
        records = (download_records.read_record(root, path) for path in paths)
        if commits := Counter(record.commit for record in records if record):
            commit, private = commits.most_common(1)[0][0], root / download_records.PRIVATE
            listing, saved = replace(listing, commit=commit), _saved_listing(private, commit)
            # A repo must not gain another's waivers by bringing records that look like ours.
            if saved and not came_with_a_model(private / "listings" / f"{commit}.json"):
                return listing.with_metadata(saved.metadata())
            break
    return listing


class _Walk:
    """Picks out what belongs to caches and local folders, while the folder `root` is listed."""

    def __init__(self, root: Path) -> None:
        self.revisions: list[Place] = []
        self.passed_over: dict[str, list[str]] = {}
        self.quarantines: list[Quarantine] = []
        self._root = root
        self._blobs: list[Path] = []
        self._shared_blobs: list[Path] = []
        self._interrupted: list[Path] = []
        self._repo_at = cache(_cached_repo)
        self._is_cache = cache(self._looks_like_a_cache)
        self._is_among_records = cache(self._is_in_a_record_folder)

    def claims(self, path: Path) -> bool:
        """Whether a file or folder is accounted for here, and so is not a plain one."""
        if address := revision_at(path):
            self.revisions.append(Place(path, address))
        elif quarantine := Quarantine.at(path):
            self.quarantines.append(quarantine)
            self._pass_over(path, "quarantined files")
        elif path.name == ".git" and is_bookkeeping(path):
            self._pass_over(path, "git's own records")
        elif not (self._is_among_records(path.parent) or self._begins_records(path)):
            return False
        elif path.name == folder_update.FOLDER and path.parent.name == "modelvet":
            self._interrupted.append(path)
        elif _is_unfinished_download(path):
            self._pass_over(path, "unfinished downloads")
        elif is_hex_id(path.name) and path.parent.name == "blobs" and path.is_file():
            self._blobs.append(path)
        elif is_hex_id(path.name) and _has_shared_blobs(path.parent.parent) and path.is_file():
            self._shared_blobs.append(path)
        else:
            return is_record(path)
        return True

    def remaining_entries(self) -> list[Entry]:
        """After the walk: the blobs that no revision leads to, and any interrupted update."""
        linked = {
            Path(folder, name).resolve()
            for place in self.revisions
            for folder, _, names in os.walk(place.path)
            for name in names
            if os.path.isfile(Path(folder, name))  # noqa: PTH113 - must not raise
        }
        unlinked = [blob for blob in self._blobs if blob.resolve() not in linked]
        linked.update(blob.resolve() for blob in unlinked)
        if unlinked:
            self.revisions = [_with_blob_copies(place, unlinked) for place in self.revisions]
            copies = {b for p in self.revisions for blobs in p.blob_copies.values() for b in blobs}
            unlinked = [blob for blob in unlinked if blob not in copies]
        for blob in self._shared_blobs:
            if blob.resolve() not in linked:
                self._pass_over(blob, "shared blobs that no repo uses")
        entries = [describe_file(blob, self._relative(blob)) for blob in unlinked]
        return [replace(entry, etag=entry.name) for entry in entries] + [
            Entry(self._relative(path), 0, local=path, unreadable=INTERRUPTED)
            for path in self._interrupted
        ]

    def _begins_records(self, path: Path) -> bool:
        """Whether this is a file or folder that a cache or a local folder keeps for itself."""
        if path.name in _REPO_RECORDS and self._repo_at(path.parent):
            return True
        if path.name in _CACHE_RECORDS and self._is_cache(path.parent):
            return True
        return is_bookkeeping(path)

    def _is_in_a_record_folder(self, folder: Path) -> bool:
        if folder == self._root:  # whatever is asked for by name is checked
            return False
        return self._is_among_records(folder.parent) or self._begins_records(folder)

    def _looks_like_a_cache(self, folder: Path) -> bool:
        if _has_shared_blobs(folder / "blobs") or is_record(folder / "CACHEDIR.TAG"):
            return True
        # A first pull that is refused after its download leaves nothing but its locks.
        return any(map(self._repo_at, folder.glob("*s--*"))) or any(folder.glob(".locks/*s--*"))

    def _pass_over(self, path: Path, what: str) -> None:
        if not path.is_dir() or any(path.iterdir()):
            self.passed_over.setdefault(what, []).append(self._relative(path))

    def _relative(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()


def repos_with(commit: str, cache_root: Path) -> list[str]:
    """Name the repos that a cache knows this commit from, by a snapshot or by a ref."""
    folders = {snapshot.parents[1] for snapshot in cache_root.glob(f"*s--*/snapshots/{commit}")}
    for ref in cache_root.glob("*s--*/refs/*"):
        if is_record(ref) and ref.read_bytes().strip() == commit.encode():
            folders.add(ref.parents[1])
    return sorted(address.name for folder in folders if (address := _cached_repo(folder)))


def _with_blob_copies(revision: Place, blobs: Sequence[Path]) -> Place:
    """Find the blobs that are, byte for byte, a snapshot's real files, as zip leaves a cache."""
    by_size = defaultdict(list)
    for blob in blobs:
        if blob.parents[1] == revision.path.parents[1]:
            by_size[blob.stat().st_size].append(blob)
    copies = {}
    for path, entry in list_folder(revision.path).entries.items() if by_size else ():
        if entry.local and not entry.unreadable and not entry.local.is_symlink():
            with suppress(OSError):  # then the blob is checked on its own
                alike = by_size[entry.size]
                copies[path] = [b for b in alike if filecmp.cmp(b, entry.local, shallow=False)]
    return replace(revision, blob_copies=copies)


def _saved_listing(private: Path, commit: str) -> Listing | None:
    saved = SavedListings(private / "listings", source=None).get(commit)
    return saved.listing if saved else None


def revision_at(path: Path) -> Address | None:
    """The repo of which this folder is a cached revision."""
    is_snapshot = path.parent.name == "snapshots" and is_hex_id(path.name) and path.is_dir()
    return _cached_repo(repo_above(path.parent)) if is_snapshot else None


def _cached_repo(folder: Path) -> Address | None:
    """The repo that a folder of a cache holds."""
    match = CACHED_REPO.fullmatch(folder.name)
    if not match or not is_repo_id(repo := match[2].replace("--", "/")):
        return None
    # A failed download may leave a repo's folder with no snapshots.
    has_layout = any(os.path.isdir(folder / part) for part in ("snapshots", "blobs", "refs"))  # noqa: PTH112
    return Address(repo, match[1]) if has_layout and not _was_downloaded(folder) else None


def _was_downloaded(folder: Path) -> bool:
    """Whether a folder came with some repo. It must not gain the waivers of the one it names."""
    for above in folder.parents:
        record = download_record(above, f"{folder.relative_to(above).as_posix()}/x")
        if os.path.isdir(record.parent):  # noqa: PTH112 - must not raise
            return True
        if holds_snapshots(above):
            return True
    return False


def _has_shared_blobs(folder: Path) -> bool:
    return folder.name == "blobs" and is_record(folder / _SHARED_BLOBS_MARKER)


def _is_unfinished_download(path: Path) -> bool:
    if path.name == staging.FOLDER:
        return path.parent.name in (PRIVATE, "modelvet")
    return path.suffix == ".incomplete" and any(map(is_hex_id, path.name.split(".")))


def _is_local_dir_record(path: Path) -> bool:
    """Whether a file is a record that someone uploaded along with their local folder."""
    return "/.cache/huggingface/" in path.as_posix().rpartition("/snapshots/")[2] and is_record(
        path
    )
