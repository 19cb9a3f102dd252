"""Which files of a listing are wanted: by name, by glob or by quantisation tag."""

from __future__ import annotations

import glob
import posixpath
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from modelvet_hub.model.address import Address
from modelvet_hub.model.converted_names import (
    likely_source,
    loader_names,
    usual_names,
)
from modelvet_hub.model.errors import Denial, HubDenied
from modelvet_hub.model.listing import path_fault
from modelvet_hub.model.quants import quant_files
from modelvet_hub.model.wording import quoted


@dataclass(frozen=True)
class Selection:
    """What a caller asks for. With nothing set, it is the whole repo.

    `names`, `quant` and `include` add to each other, and `exclude` takes away from the last two.
    """

    names: tuple[str, ...] = ()  # files, or folders if `folders` is set
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    quant: str | None = None
    folders: bool = True
    minimal: bool = False  # take one set of weights, and drop its copies
    exact: bool = False  # leave nothing out, as when the files are on disk already
    allow_empty: bool = False  # patterns that match nothing are no error
    external_data: bool = True  # an ONNX model brings the files that hold its tensors
    convert: bool = False  # a checkpoint also answers to the name of its conversion
    locked: frozenset[str] | None = None  # the paths that a lock file pins; the gate sets this

    @classmethod
    def of(
        cls,
        address: Address,
        names: Iterable[str] = (),
        include: Iterable[str] = (),
        exclude: Iterable[str] = (),
        minimal: bool = False,
    ) -> Selection:
        """Join what an address names with what was given beside it."""
        typed = [address.path, *names] if address.path else names
        cleaned = dict.fromkeys(posixpath.normpath(name) for name in typed)
        return cls(tuple(cleaned), tuple(include), tuple(exclude), address.quant, minimal=minimal)

    @property
    def names_only(self) -> bool:
        return bool(self.names) and not self.include and not self.quant

    @property
    def only_paths(self) -> tuple[str, ...]:
        """The paths that are all there is to know about, or nothing if a listing is needed."""
        if not self.names_only or any(map(path_fault, self.names)):
            return ()
        sources = filter(None, map(likely_source, self.names)) if self.convert else ()
        return (*self.names, *sources)

    def spells_out(self, path: str) -> bool:
        """Whether the file was asked for by its own name."""
        return path in self.names or path in self.include

    def choose(self, paths: Collection[str]) -> list[str]:
        """Return the wanted paths in order. A locked path is wanted even if it is not there."""
        selection = self._with_sources(paths)
        if (locked := self.locked) is None:
            return selection._asked(paths)
        asked = selection._asked(locked.union(paths))
        # A file outside the lock stays, and so is refused, only if it was really asked for.
        if self.quant or locked.isdisjoint(asked):
            return asked
        return [path for path in asked if path in locked or selection.spells_out(path)]

    def _with_sources(self, paths: Collection[str]) -> Selection:
        """Ask for the checkpoints among `paths` whose conversions are named or matched."""
        if not self.convert or not (self.names or self.include):
            return self
        sources = {name: path for path, name in usual_names(paths).items()}
        matched = [
            glob.escape(path)
            for path, name in loader_names(paths).items()
            if _matches(name, self.include) and not _matches(name, self.exclude)
        ]
        # diffusers spells out the safetensors that it wants, and excludes *.bin.
        spelled = (name for name in self.include if name in sources)
        names = dict.fromkeys(sources.get(name, name) for name in (*self.names, *spelled))
        return replace(self, names=tuple(names), include=(*self.include, *matched))

    def _asked(self, paths: Collection[str]) -> list[str]:
        chosen = {name for name in self.names if name in paths}
        matched: set[str] = set()
        for name in self.names:
            if name not in chosen:
                matched.update(self._under(name, paths))
        if self.quant:
            matched.update(quant_files(self.quant, paths))
        if self.include:
            matched.update(path for path in paths if _matches(path, self.include))
        elif not self.names and not self.quant:
            matched.update(paths)
        return sorted(chosen.union(path for path in matched if not _matches(path, self.exclude)))

    def _under(self, name: str, paths: Collection[str]) -> list[str]:
        found = [path for path in paths if path.startswith(f"{name}/")] if self.folders else []
        if found:
            return found
        nearest = get_close_matches(name, paths, n=1) if len(paths) <= 2000 else []
        hint = f" Did you mean {quoted(nearest[0])}?" if nearest else ""
        if "*" in name:
            hint = " Patterns go after --include."
        raise HubDenied(f"There is no file {quoted(name)}.{hint}", Denial.NO_FILE)


def _matches(path: str, patterns: Iterable[str]) -> bool:
    return any(
        fnmatchcase(path, f"{pattern}*" if pattern.endswith("/") else pattern)
        for pattern in patterns
    )
