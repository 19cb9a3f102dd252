"""The roles that a repo's configs and indexes give its other files."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping

from modelvet_hub.formats.inspection import Role, beside, has_apple_double_name

# The path of each config and index, then each name in it with the role that it gives.
References = Mapping[str, Mapping[str, str]]


class Roles:
    """Looks up the roles that a repo's configs and indexes give to a path.

    Loaders differ in the folder that they join a name to, and disks differ in the spellings that
    they take for one name. So a role goes to every file whose base name could be the one given.
    That can only add checks, and a file is not refused for having a role.
    """

    def __init__(self, references: References) -> None:
        self._by_name: dict[str, set[Role]] = {}
        # All the names of a blob share one mapping, which is looked through once.
        naming = {
            (id(names), ".safetensors.index." in path.rpartition("/")[2]): names
            for path, names in references.items()
        }
        self.looked_at = sum(map(len, naming.values()))
        for (_, of_safetensors), names in naming.items():
            for path, role in names.items():
                if not (of_safetensors and _is_plain_shard(path)):
                    self._by_name.setdefault(_folded_name(path), set()).add(Role(role))

    def of(self, path: str) -> frozenset[Role]:
        return frozenset(self._by_name.get(_folded_name(path), ()) if self._by_name else ())


def named_by(references: References) -> dict[str, list[str]]:
    """Return each path that is named, with the files that name it."""
    named: dict[str, list[str]] = {}
    for path, names in references.items():
        for name in names:
            named.setdefault(beside(path, name), []).append(path)
    return named


def _is_plain_shard(path: str) -> bool:
    """Whether loaders open it as safetensors. For any other suffix or case they call torch.load."""
    return path.endswith(".safetensors") and not has_apple_double_name(_folded_name(path))


def _folded_name(path: str) -> str:
    """Return the base name without what macOS or Windows ignores: case, form and a last dot."""
    name = re.split(r"[/\\]", path.rstrip("/\\. "))[-1]
    return unicodedata.normalize("NFKC", name).casefold()
