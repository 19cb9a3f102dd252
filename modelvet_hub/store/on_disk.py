"""Turning a path given to `scan` into repos: a file, a folder, or each revision in a cache."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from modelvet_hub.address import Address, is_repo_id
from modelvet_hub.listing import Listing, is_hex_id
from modelvet_hub.ownership import CACHED_REPO
from modelvet_hub.store.cache import snapshot_listing
from modelvet_hub.store.disk import describe_file, list_folder


@dataclass(frozen=True)
class Place:
    path: Path
    address: Address | None = None  # known for a cached revision

    @property
    def revision(self) -> str | None:
        """The branch or tag that points at a cached revision."""
        if not self.address:
            return None
        snapshot = self.path.resolve()
        refs = snapshot.parent.parent / "refs"
        with suppress(OSError):
            for ref in sorted(refs.rglob("*")):
                if ref.is_file() and ref.read_bytes() == snapshot.name.encode():
                    return ref.relative_to(refs).as_posix()
        return None

    def listing(self) -> Listing:
        if self.address:
            return snapshot_listing(self.path.resolve())
        if self.path.is_dir():
            return list_folder(self.path)
        self.path.lstat()  # a path that does not exist is an error, not an empty folder
        # The neighbours are listed for the checks that look for shards or a signature.
        files = [self.path, *self.path.parent.iterdir()]
        entries = {file.name: describe_file(file, file.name) for file in files}
        return Listing(entries, partial=True, on_disk=True)


def places_in(path: Path) -> Iterator[Place]:
    real = path.resolve()
    if real.parent.name == "snapshots" and (address := _cached_repo(real.parent.parent)):
        yield Place(path, address)
    elif address := _cached_repo(real):
        yield from _revisions(path, address)
    elif _is_cache(path):
        yield from places_in_cache(path)
    else:
        yield Place(path)


def places_in_cache(root: Path) -> Iterator[Place]:
    for folder in sorted(root.iterdir()):
        if address := _cached_repo(folder):
            yield from _revisions(folder, address)


def _is_cache(path: Path) -> bool:
    """Only if it holds nothing else, so that a folder cannot hide files by posing as a cache."""
    try:
        children = list(path.iterdir())
    except OSError:
        return False
    others = {child.name for child in children if not _cached_repo(child)}
    return len(others) < len(children) and others <= {
        ".locks",
        "CACHEDIR.TAG",
        "version.txt",
        "blobs",
        ".DS_Store",
    }


def _cached_repo(folder: Path) -> Address | None:
    match = CACHED_REPO.fullmatch(folder.name)
    if match and is_repo_id(repo := match[2].replace("--", "/")) and folder.is_dir():
        return Address(repo, match[1])
    return None


def _revisions(folder: Path, address: Address) -> Iterator[Place]:
    try:
        snapshots = sorted(child for child in (folder / "snapshots").iterdir() if child.is_dir())
    except FileNotFoundError:
        return
    except OSError:
        yield Place(folder / "snapshots")  # listing it again gives the error row
        return
    for snapshot in snapshots:
        yield Place(snapshot, address if is_hex_id(snapshot.name) else None)
