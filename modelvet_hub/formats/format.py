"""`Format`, the type of a row in the table of formats."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass

from modelvet_hub.formats.inspection import Candidate, Inspection, RepoView, Role
from modelvet_hub.model.findings import Located
from modelvet_hub.model.rule import Rule


@dataclass(frozen=True)
class Format:
    """Every trait of one format. Its folder defines the row as `FORMAT`, and `table.py` lists it.

    A file goes to the check if `by_name` or `by_content` says so, or if a config or an index has
    given it the role in `role`. `by_name` takes a base name in lower case. It returns None if the
    name says nothing of this format, and otherwise a word for the kind of file that the name
    promises, such as "slice". The check gets that word as `Candidate.kind`. `by_content` takes the
    first 8 KiB.

    The module `check` is imported only when a file needs it. It has a function `inspect` and, if
    some checks span files, a function `check_repo`, each with the signature of the method below.
    """

    name: str
    check: str
    by_name: Callable[[str], str | None] = lambda name: None
    by_content: Callable[[bytes], bool] = lambda head: False
    rules: tuple[Rule, ...] = ()
    weights: bool = False  # such a file holds a model's weights
    code_rules: tuple[str, ...] = ()  # if loading it can run code: the rules that say so
    export: bool = False  # a model for another runtime, which a repo with sound weights can spare
    container: bool = False  # it holds other files
    may_be_compressed: bool = False  # its loaders unpack gzip and the like, whatever the name
    comes_in_sets: bool = False  # its checks look in the repo's listing for related files
    # For a file that is judged together with others, what the paths of all of them share.
    set_of: Callable[[str], Hashable | None] | None = None
    role: tuple[Role, str] | None = None  # a role, and the kind that a file in that role is
    gives_roles: tuple[str, ...] = ()  # the kinds that can change how other files are checked
    summary: Callable[[Inspection], Mapping[str, str | int]] = lambda seen: seen.summary  # to show

    @property
    def runs_code(self) -> bool:
        return bool(self.code_rules)

    def kind_of(self, name: str, roles: Set[Role] = frozenset()) -> str | None:
        """Return the kind of file that a base name or a role promises, if it is of this format."""
        by_role = self.role[1] if self.role and self.role[0] in roles else None
        return self.by_name(name.lower()) or by_role

    def inspect(self, file: Candidate) -> Inspection | None:
        """Judge one file. None means that it is not of this format after all."""
        found: Inspection | None = importlib.import_module(self.check).inspect(file)
        return found

    def check_repo(self, view: RepoView) -> Iterable[Located]:
        """Judge the files together. It is called if any of them has this format or its facts."""
        check = getattr(importlib.import_module(self.check), "check_repo", None)
        return check(view) if check else ()
