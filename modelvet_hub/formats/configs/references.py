"""The files and folders that a loader opens because a config names them."""

from collections.abc import Iterator
from typing import NamedTuple

from modelvet_hub.formats.configs import MODULES, PIPELINE
from modelvet_hub.formats.inspection import Role
from modelvet_hub.formats.side_files import Members, strings_in, values_of, walk


class Named(NamedTuple):
    subject: str  # what names the paths, as the start of a sentence
    role: Role
    paths: list[str]


def named_paths(kind: str, document: object) -> Iterator[Named]:
    """List what the config names."""
    for key, role in (("transformers_weights", Role.WEIGHTS), ("configuration_files", Role.CONFIG)):
        yield Named(f"Key '{key}'", role, strings_in(values_of(document, key)))
    if kind == MODULES:
        folders = [path for key, path in walk(document) if key == "path" and isinstance(path, str)]
        yield Named("Key 'path'", Role.MODULE, folders)
    if kind == PIPELINE and isinstance(document, Members):
        folders = [key for key, value in document if _is_component(key, value)]
        yield Named("A component of the pipeline", Role.MODULE, folders)


def _is_component(key: str, value: object) -> bool:
    """diffusers lists a component as its folder's name with `[library, class]`, or with nulls."""
    return (
        not key.startswith("_")
        and isinstance(value, list)
        and len(value) >= 2
        and all(isinstance(part, str) for part in value[:2])
    )
