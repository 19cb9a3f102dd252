"""A view of the Hub cache that lacks some files, for a program that must not load them.

The view is a folder of links to the real cache, in which nothing is moved or deleted. What the
program downloads into the view is moved into the cache afterwards. The view then becomes a plain
link to the cache, so that the paths which the program has printed stay good.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelvet_hub.store.disk import move
from modelvet_hub.store.folders import names_below

FOLDER = "modelvet-views"  # beside the cache, and so on the disk that has room for models
_KEEP_SECONDS = 30 * 24 * 3600


@contextmanager
def cache_without(cache: Path, hidden: Collection[Path]) -> Iterator[Path]:
    """Yield a view of `cache` without these files of its snapshots, and without their blobs."""
    view = _new_folder(cache)
    unseen = {*hidden, *filter(None, map(_blob_of, hidden))}
    affected = {path.relative_to(cache).parts[0] for path in hidden}
    for entry in cache.iterdir():
        if entry.name in affected:
            _link_files(entry, view / entry.name, unseen)
        else:
            (view / entry.name).symlink_to(entry, target_is_directory=entry.is_dir())
    try:
        yield view
    finally:
        with suppress(OSError):  # into a read-only cache, nothing can be moved
            _move_downloads(view, cache)
            shutil.rmtree(view)
            view.symlink_to(cache, target_is_directory=True)


def _new_folder(cache: Path) -> Path:
    views = cache.parent / FOLDER
    try:
        views.mkdir(exist_ok=True)
        view = Path(tempfile.mkdtemp(dir=views))
    except OSError:
        return Path(tempfile.mkdtemp(prefix=FOLDER))
    for old in filter(Path.is_symlink, views.iterdir()):
        with suppress(OSError):
            if old.lstat().st_mtime < time.time() - _KEEP_SECONDS:
                old.unlink()
    return view


def _blob_of(path: Path) -> Path | None:
    """Return the repo's own blob, which may in turn be a link to one that repos share."""
    return Path(os.path.normpath(path.parent / path.readlink())) if path.is_symlink() else None


def _link_files(repo: Path, copy: Path, unseen: Collection[Path]) -> None:
    """Make a repo's folders anew, with a link to each file that may be seen."""
    for name in names_below(repo):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if repo / name not in unseen:
            (copy / name).symlink_to(repo / name)


def _move_downloads(view: Path, cache: Path) -> None:
    """Move whatever is not one of our own links: the blobs first, and the refs last."""
    names = sorted(names_below(view), key=lambda name: ("/refs/" in name, "/blobs/" not in name))
    for name in names:
        path = view / name
        if not (path.is_symlink() and path.readlink() == cache / name):
            move(path, cache / name)
