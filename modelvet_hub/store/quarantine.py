"""Moving files out of loaders' sight, and back. Nothing is deleted.

Each cached repo or local folder has its own quarantine among our records, so a move is a rename. An
item there is a file with a random name, and a JSON record of the same name that says where it came
from. The record is written first, so an interruption loses nothing.
"""

from __future__ import annotations

import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePath

from modelvet_hub.model.errors import CouldNotCheck, describe
from modelvet_hub.model.listing import is_hex_id
from modelvet_hub.store import cache, conversion_records, download_records
from modelvet_hub.store.disk import flush, flush_folders, make_folder, move, unique_suffix
from modelvet_hub.system.ownership import CACHED_REPO, was_downloaded

FOLDER = "quarantine"
VERSION = 1
_SHARED_BLOB = re.compile(r"\.\./blobs/[0-9a-f]{2}/[0-9a-f]{64}")


@dataclass(frozen=True)
class Item:
    """One file in quarantine."""

    record: Path
    original: Path
    link: str | None  # where it pointed, if it was a link

    @property
    def content(self) -> Path:
        return self.record.with_suffix("")


class Quarantine:
    """The quarantine of `home`, which is a cached repo's folder or any other folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.is_cache = is_cached_repo(home)
        private = cache.PRIVATE if self.is_cache else download_records.PRIVATE
        self.folder = home / private / FOLDER

    @classmethod
    def at(cls, folder: Path) -> Quarantine | None:
        """Return the quarantine whose own folder this is, if it is one."""
        homes = folder.parents[1:4:2] if folder.name == FOLDER else ()
        return next((found for home in homes if (found := cls(home)).folder == folder), None)

    @classmethod
    def for_file(cls, file: Path, scanned: Path) -> Quarantine:
        """Return the quarantine for a file that was found in the folder `scanned`."""
        for folder in file.parents:
            relative = file.relative_to(folder).as_posix()
            if is_cached_repo(folder) or download_records.read_record(folder, relative):
                return cls(folder)
        return cls(scanned if file.is_relative_to(scanned) else file.parent)

    def take(self, files: Iterable[Path], reason: str) -> None:
        """Move files in. In a cache, the blobs and refs that nothing else needs go with them."""
        files = [file for file in files if os.path.lexists(file)]
        blobs = {blob for file in files if self.is_cache and (blob := _target(file))}
        for file in files:
            self._take(file, reason)
        if not self.is_cache:
            return
        roots = self.home, self.home / cache.PRIVATE / conversion_records.FOLDER
        in_use = {_target(link) for root in roots for link in _files_under(root / "snapshots")}
        unused = [blob for blob in blobs - in_use if blob.parent in (r / "blobs" for r in roots)]
        shared = {target for blob in unused if (target := _target(blob))}
        for blob in unused:
            self._take(blob, reason)
        if shared:
            shared -= {_target(blob) for blob in self.home.parent.glob("*s--*/blobs/*")}
        for blob in shared:
            if _SHARED_BLOB.fullmatch(self._relative(blob)):
                self._take(blob, reason)
        self._retire_empty_snapshots(files, reason)

    def records(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"))

    def item(self, record: Path) -> Item:
        """Read a record. Raises CouldNotCheck if it cannot be followed."""
        try:
            document = json.loads(record.read_bytes())
            version, path, link = document["version"], str(document["path"]), document["link"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise CouldNotCheck(f"The record {record} is damaged: {describe(error)}.") from None
        if version != VERSION:
            raise CouldNotCheck(f"The record {record} needs a newer modelvet-hub.")
        # A repo can bring along a folder that looks like ours.
        original = Path(os.path.normpath(self.home / path))
        is_inside = original.parent.resolve().is_relative_to(self.home)
        is_shared = self.is_cache and _SHARED_BLOB.fullmatch(path)
        in_git = ".git" in PurePath(path.lower()).parts
        if not (is_inside or is_shared) or in_git or was_downloaded(record):
            raise CouldNotCheck(f"The record {record} was not written by `scan --quarantine`.")
        return Item(record, original, link and str(link))

    def is_blob_or_ref(self, item: Item) -> bool:
        """Tell whether an item only went along with the files of a snapshot."""
        return self.is_cache and self.home / "snapshots" not in item.original.parents

    def restore(self, item: Item) -> None:
        """Put an item back. A different file that has taken its place is never overwritten."""
        original, content = item.original, item.content
        if os.path.lexists(original):
            is_same = not content.exists() or (
                original.is_file() and filecmp.cmp(original, content, shallow=False)
            )
            if not is_same:
                raise CouldNotCheck(f"Another file is at {original} now. The old one is {content}.")
        else:
            original.parent.mkdir(parents=True, exist_ok=True)
            if item.link and ((original.parent / item.link).exists() or not content.exists()):
                original.symlink_to(item.link)
            else:
                move(content, original)
        content.unlink(missing_ok=True)  # it is only a second name or copy by now
        item.record.unlink()
        with suppress(OSError):  # unless they hold more
            for folder in (self.folder, *self.folder.parents[: 0 if self.is_cache else 3]):
                folder.rmdir()

    def _take(self, file: Path, reason: str) -> None:
        if not os.path.lexists(file):
            return
        link = str(file.readlink()) if file.is_symlink() else None
        item = Item(self.folder / f"{unique_suffix()}.json", file, link)
        document = {
            "version": VERSION,
            "path": self._relative(file),
            "link": link,
            "reason": reason,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        make_folder(self.folder)
        with item.record.open("x", encoding="ascii") as record:
            json.dump(document, record)
            record.flush()
            os.fsync(record.fileno())  # it is all that will know the file's name
        if link is None:
            move(file, item.content)
            return
        # Its blob may stay for another revision, and later be cleaned away with that one.
        if self.is_cache and file.exists():
            try:
                item.content.hardlink_to(file.resolve())
            except OSError:
                shutil.copy2(file, item.content)
                flush([item.content])
        flush_folders([self.folder])
        file.unlink()

    def _retire_empty_snapshots(self, moved: Iterable[Path], reason: str) -> None:
        """A loader would take an empty snapshot for the model, so it goes, and its refs too."""
        snapshots = self.home / "snapshots"
        commits = {
            file.relative_to(snapshots).parts[0] for file in moved if snapshots in file.parents
        }
        for commit in filter(is_hex_id, commits):
            if next(_files_under(snapshots / commit), None):
                continue
            for ref in list(_files_under(self.home / "refs")):
                if ref.read_bytes().strip() == commit.encode():
                    self._take(ref, reason)
            for folder, _, _ in os.walk(snapshots / commit, topdown=False):
                Path(folder).rmdir()

    def _relative(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.home)).as_posix()


def is_cached_repo(folder: Path) -> bool:
    return bool(CACHED_REPO.fullmatch(folder.name)) and os.path.isdir(folder / "snapshots")  # noqa: PTH112


def _target(file: Path) -> Path | None:
    """Follow a link by one step."""
    if not file.is_symlink():
        return None
    target = file.parent / file.readlink()
    return target.parent.resolve() / target.name


def _files_under(folder: Path) -> Iterator[Path]:
    return (Path(above, name) for above, _, names in os.walk(folder) for name in names)
