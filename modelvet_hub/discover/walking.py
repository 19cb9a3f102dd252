"""Lists the files of a code base as git sees it, without running git."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from modelvet_hub.discover.uses import Gap
from modelvet_hub.model.errors import UsageError, describe

_NEVER_SOURCE = {".git", ".hg", "node_modules", "__pycache__", ".ipynb_checkpoints"}
_MARKS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}


@dataclass(frozen=True)
class _IgnoreFile:
    """The patterns of one ignore file, and the way from its folder to the one being listed."""

    patterns: GitIgnoreSpec
    prefix: str = ""

    def inside(self, folder: str) -> _IgnoreFile:
        return _IgnoreFile(self.patterns, f"{self.prefix}{folder}/")


def files_under(root: Path) -> Iterator[str | Gap]:
    """Yield each file's path. A file or folder that is given by name is read even if ignored."""
    if root.is_dir():
        yield from _walk(root, list(_inherited(root.resolve())), is_root=True)
    elif root.is_file():
        yield str(root)
    else:
        raise UsageError(f"There is no file or folder {root}.")


def _walk(folder: Path, ignores: list[_IgnoreFile], is_root: bool = False) -> Iterator[str | Gap]:
    try:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
    except OSError as error:
        yield Gap(str(folder), 1, f"It cannot be read: {describe(error)}.")
        return
    if not is_root and not _MARKS_OF_AN_ENVIRONMENT.isdisjoint(entries):
        return
    if ".gitignore" in entries:
        ignores = [*ignores, _IgnoreFile(_patterns(folder / ".gitignore"))]
    for name, entry in sorted(entries.items()):
        if entry.is_dir(follow_symlinks=False):
            if name not in _NEVER_SOURCE and not _is_ignored(f"{name}/", ignores):
                yield from _walk(folder / name, [each.inside(name) for each in ignores])
        elif os.path.isfile(entry) and not _is_ignored(name, ignores):  # noqa: PTH113
            yield entry.path.removeprefix(f".{os.sep}")


def _is_ignored(name: str, ignores: Sequence[_IgnoreFile]) -> bool:
    """The nearest ignore file that says anything about the name decides."""
    for each in reversed(ignores):
        if (ignored := each.patterns.check_file(each.prefix + name).include) is not None:
            return ignored
    return False


def _inherited(root: Path) -> Iterator[_IgnoreFile]:
    """Yield the ignore files of the work tree that lie above the root, outermost first."""
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), None)
    if top is None:
        return
    above = [each for each in reversed(root.parents) if each.is_relative_to(top)]
    files = [(top, top / ".git/info/exclude"), *((each, each / ".gitignore") for each in above)]
    for folder, file in files:
        patterns = _patterns(file)
        prefix = "".join(f"{part}/" for part in root.relative_to(folder).parts)
        if not (prefix and patterns.match_file(prefix)):
            yield _IgnoreFile(patterns, prefix)


def _patterns(file: Path) -> GitIgnoreSpec:
    """Read an ignore file. As in git, an unreadable file or a wrong line hides nothing."""
    try:
        lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError:
        lines = []
    return GitIgnoreSpec.from_lines(filter(_is_pattern, lines))


def _is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
