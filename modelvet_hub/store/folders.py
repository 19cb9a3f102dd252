"""Describing the files of a folder as a `Listing`."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.listing import MAX_FILES, Entry, Listing
from modelvet_hub.system.ownership import LOCAL_DIR_RECORDS


def describe_file(path: Path, relative: str) -> Entry:
    """Make the entry for one file. If it cannot be read, the entry says why."""
    try:
        status = path.stat()
    except OSError as error:
        broken = os.path.islink(path) and isinstance(error, FileNotFoundError)  # noqa: PTH114
        reason = "It is a link to a file that is gone" if broken else error.strerror
        return Entry(relative, 0, local=path, unreadable=f"{reason}.")
    if not stat.S_ISREG(status.st_mode):
        return Entry(relative, 0, local=path, unreadable="It is not a regular file.")
    return Entry(relative, status.st_size, local=path)


def list_named(root: Path, names: Iterable[str]) -> Listing:
    """List those of the named files that are in a folder."""
    entries = {name: describe_file(root / name, name) for name in names if (root / name).is_file()}
    return Listing(entries, partial=True, on_disk=True)


def names_below(folder: Path) -> Iterator[str]:
    """List every file and link below a folder. Links are not followed."""
    for path in folder.rglob("*"):
        if path.is_symlink() or not path.is_dir():
            yield path.relative_to(folder).as_posix()


def is_bookkeeping(path: Path) -> bool:
    """Whether this is the folder where git or huggingface_hub keeps its records of a model."""
    if path.name == LOCAL_DIR_RECORDS.name and path.parent.name == LOCAL_DIR_RECORDS.parent.name:
        # In a home folder, that name holds the cache itself.
        return os.path.isdir(path) and not os.path.isdir(path / "hub")  # noqa: PTH112
    return path.name == ".git" and os.path.isdir(path)  # noqa: PTH112


def list_folder(root: Path, leave_out: Callable[[Path], bool] = is_bookkeeping) -> Listing:
    """List every file below a folder, following links. `leave_out` sees files and folders."""
    entries: dict[str, Entry] = {}
    pending: list[tuple[Path, str, frozenset[Path]]] = [(root, "", frozenset())]
    for _ in range(MAX_FILES):
        if not pending or len(entries) > MAX_FILES:
            break
        folder, prefix, ancestors = pending.pop()
        if (real := folder.resolve()) in ancestors:  # a link that leads back up
            continue
        try:
            children = list(folder.iterdir())
        except OSError as error:
            name = prefix or "."
            entries[name] = Entry(name, 0, local=folder, unreadable=f"{error.strerror}.")
            continue
        for child in children:
            if leave_out(child):
                continue
            entry = describe_file(child, prefix + child.name)
            if entry.unreadable and os.path.isdir(child):  # noqa: PTH112 - must not raise
                pending.append((child, f"{entry.path}/", ancestors | {real}))
            else:
                entries[entry.path] = entry
    if pending or len(entries) > MAX_FILES:
        raise CouldNotCheck(f"{root} holds more than the limit of {MAX_FILES:,} files or folders.")
    return Listing(entries, on_disk=True)
