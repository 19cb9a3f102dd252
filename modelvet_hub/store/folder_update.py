"""Replacing many files of a local folder as one step, which survives an error or a kill.

No filesystem renames many files at once. So the new files are first gathered in a private folder,
with a journal of the moves to make. One rename of that folder, to `update-1`, commits the update.
Then every old file is moved out, and only after that is any new file moved in, so even a loader
that reads the folder in between finds no old file beside a new one.

An error undoes the moves. A kill or a power cut leaves `update-1` behind, and the next pull
completes it. How far it got can be read from which of its `old/N` and `new/N` files exist. Each
stage is flushed before the next begins.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.store import staging
from modelvet_hub.store.disk import flush, flush_folders, rename
from modelvet_hub.store.download_records import PRIVATE

FOLDER = "update-1"  # the number is the version of the layout and the journal
_JOURNAL = "journal.json"


class _Journal(NamedTuple):
    """Paths relative to the local folder. The Nth of each list goes to old/N or leaves new/N."""

    old: list[str]
    new: list[str]


class FolderUpdate:
    """Updates the local folder `root`. Whoever calls `apply` or `complete` holds its lock."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / PRIVATE / FOLDER

    def is_unfinished(self) -> bool:
        return os.path.lexists(self._folder)

    def unfinished_paths(self) -> frozenset[str]:
        """The files that an update has begun to replace, add or remove."""
        journal = self._read_journal()
        return frozenset((*journal.old, *journal.new) if journal else ())

    def apply(self, new: Mapping[Path, Path | str], removed: Collection[Path] = ()) -> None:
        """Give each path of `new` its content, a staged file or a text, and remove `removed`."""
        old = dict.fromkeys([*removed, *filter(_is_file_or_link, new)])
        journal = _Journal(*([self._relative(path) for path in paths] for paths in (old, new)))
        with self._scratch() as draft:
            for part in ("old", "new"):
                (draft / part).mkdir(parents=True)
            try:
                for number, content in enumerate(new.values()):
                    if isinstance(content, str):
                        (draft / f"new/{number}").write_bytes(content.encode())
                    else:
                        content.replace(draft / f"new/{number}")
                (draft / _JOURNAL).write_text(json.dumps(journal._asdict()))
                flush([draft / _JOURNAL, *(draft / "new").iterdir()])
                flush_folders([draft, draft / "new"])
                draft.rename(self._folder)
                self._carry_out(journal, draft, resuming=False)
            except BaseException:
                # Give the downloads back, so that the next try need not fetch them again.
                for number, content in enumerate(new.values()):
                    if isinstance(content, Path):
                        with suppress(OSError):
                            (draft / f"new/{number}").replace(content)
                raise

    def complete(self) -> None:
        """Finish the update that a killed run left, or undo it if it cannot be finished."""
        if journal := self._read_journal():
            with self._scratch() as finished:
                self._carry_out(journal, finished, resuming=True)

    def _carry_out(self, journal: _Journal, afterwards: Path, resuming: bool) -> None:
        """Make the moves or none of them, and then rename the update's folder to `afterwards`."""
        try:
            flush_folders([self._folder.parent])
            self._move_forward(journal, resuming)
        except BaseException:
            self._move_back(journal)  # if this fails too, the update stays unfinished
            self._end(afterwards)
            raise
        self._end(afterwards)

    def _end(self, afterwards: Path) -> None:
        self._folder.rename(afterwards)
        # If it came back without its old files, the new ones would be taken for those.
        flush_folders([self._folder.parent])

    def _move_forward(self, journal: _Journal, resuming: bool) -> None:
        for path, kept in self._pairs(journal.old, "old"):
            if _is_file_or_link(path) and not os.path.lexists(kept):
                rename(path, kept)
        self._flush_names(journal.old, "old")
        for path, waiting in self._pairs(journal.new, "new"):
            if not resuming or waiting.exists():
                _remove_empty_folders(path)
                rename(waiting, path)
        self._flush_names(journal.new, "new")

    def _move_back(self, journal: _Journal) -> None:
        """Undo the moves in reverse order, so that a kill in here can be completed as well."""
        for path, waiting in reversed(self._pairs(journal.new, "new")):
            if not waiting.exists() and _is_file_or_link(path):
                rename(path, waiting)
        self._flush_names(journal.new, "new")
        for path, kept in reversed(self._pairs(journal.old, "old")):
            if os.path.lexists(kept):
                _remove_empty_folders(path)
                rename(kept, path)
        self._flush_names(journal.old, "old")

    def _flush_names(self, paths: list[str], part: str) -> None:
        folders = {path.parent for pair in self._pairs(paths, part) for path in pair}
        flush_folders(filter(os.path.isdir, folders))

    def _pairs(self, paths: list[str], part: str) -> list[tuple[Path, Path]]:
        return [(self._root / path, self._folder / f"{part}/{n}") for n, path in enumerate(paths)]

    def _relative(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """A name in staging, where whatever a kill leaves behind is swept up later."""
        root = self._root / PRIVATE / staging.FOLDER
        root.mkdir(exist_ok=True)
        folder = staging.own_folder(root, "update")
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _read_journal(self) -> _Journal | None:
        try:
            journal = _Journal(**json.loads((self._folder / _JOURNAL).read_bytes()))
            paths = [PurePath(path) for path in journal.old + journal.new]
            if not any(path.anchor or ".." in path.parts for path in paths):
                return journal
        except (OSError, ValueError, TypeError):
            if not self.is_unfinished():
                return None
        raise CouldNotCheck(
            f"An update of {self._root} was interrupted, and its journal cannot be used. "
            f"Delete {self._folder} and pull again with the Hub at hand."
        )


def _is_file_or_link(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)  # noqa: PTH113, PTH114 - must not raise


def _remove_empty_folders(path: Path) -> None:
    """Clear the way for a file, where the folder that had its name has been emptied."""
    for folder, _, _ in os.walk(path, topdown=False):
        Path(folder).rmdir()
