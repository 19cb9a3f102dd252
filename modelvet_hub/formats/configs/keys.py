"""The keys of a config that make a loader run code or open other files."""

import re
from collections.abc import Iterator, Set
from typing import NamedTuple

from modelvet_hub.formats.configs import MODEL, MODULES, PIPELINE
from modelvet_hub.formats.inspection import Role
from modelvet_hub.formats.side_files import Members, strings_in, values_of, walk
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import quoted, some

Settings = dict[str, list[object]]  # for each key that was found, every value that it has

# The keys of maps from a label or token to its number: label2id, lang_to_id, vocab.
_NUMBERING = re.compile(r"(2|_)(ids?|idx|index|map|mapping)\Z|vocab|label|tokens|classes|stoi")
# transformers reads "owner/name" under these keys as a kernel to fetch from the Hub and import.
_KERNEL_KEYS = frozenset(
    spelling.format(part)
    for part in ("attn", "experts")
    for spelling in ("{}_implementation", "_{}_implementation", "_{}_implementation_internal")
)
_ACTIVATION = re.compile(r"torch\.nn\.|transformers\.activations\.")
CODE_KEYS = _KERNEL_KEYS | {"trust_remote_code", "auto_map", "custom_pipelines"}


def find_settings(document: object, keys: Set[str]) -> Settings:
    """Collect the values of `keys`, wherever they are in the document."""
    found: Settings = {}
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, Members):
            for key, inner in value:
                if key in keys:
                    found.setdefault(key, []).append(inner)
                elif not _is_vocabulary(key, inner):
                    pending.append(inner)
    return found


def _is_vocabulary(key: str, value: object) -> bool:
    """Whether this maps labels or tokens to numbers. Such keys are data, and can be any word."""
    return (
        isinstance(value, Members)
        and all(isinstance(number, float) for _, number in value)
        and bool(_NUMBERING.search(key))
        and not key.endswith(("config", "kwargs"))
    )


def check_code_keys(kind: str, document: object, settings: Settings) -> Iterator[Finding]:
    """`settings` holds the values of `CODE_KEYS`."""
    yield from _kernels(settings)
    yield from _self_granted_trust(kind, settings)
    yield from _activation(document)
    yield from _custom_code(kind, document, settings)


def _kernels(settings: Settings) -> Iterator[Finding]:
    for key in sorted(_KERNEL_KEYS & settings.keys()):
        if repos := [text for text in strings_in(settings[key]) if "/" in text]:
            yield Finding(
                "config.loads-code",
                f"Key {quoted(key)} makes transformers download and run code from "
                f"{some(repos, 3)} without asking you.",
            )


def _self_granted_trust(kind: str, settings: Settings) -> Iterator[Finding]:
    if not any(settings.get("trust_remote_code", ())):
        return
    if kind == MODEL:
        yield Finding(
            "config.loads-code",
            "Key 'trust_remote_code' gives the model permission to run its own code, "
            "which only you should give.",
        )
    else:
        # Saving a tokenizer or processor copies its author's arguments into these files.
        yield Finding(
            "repo.remote-code",
            "Key 'trust_remote_code' is switched on, so the model may expect to run its own code.",
        )


def _activation(document: object) -> Iterator[Finding]:
    """A Dense module of sentence-transformers imports its activation by name, and calls it."""
    if values_of(document, "in_features"):
        names = strings_in(values_of(document, "activation_function"))
        if foreign := [name for name in names if "." in name and not _ACTIVATION.match(name)]:
            yield Finding(
                "config.loads-code",
                f"Key 'activation_function' makes sentence-transformers call {some(foreign, 3)} "
                "without asking you.",
            )


def _custom_code(kind: str, document: object, settings: Settings) -> Iterator[Finding]:
    pipelines = walk(settings.get("custom_pipelines"))
    classes = {
        "auto_map": strings_in(settings.get("auto_map")),
        "custom_pipelines": [v for key, v in pipelines if key == "impl" and isinstance(v, str)],
    }
    if kind == MODULES:
        types = [value for key, value in walk(document) if key == "type" and isinstance(value, str)]
        classes["type"] = [name for name in types if not name.startswith("sentence_transformers.")]
    # diffusers reads a pair here as a file of the repo and a class in it.
    pairs = [value for value in values_of(document, "_class_name") if isinstance(value, list)]
    classes["_class_name"] = [".".join(strings_in(pair)) for pair in pairs]

    for key, names in classes.items():
        if names:
            listed = some(list(dict.fromkeys(names)), 3)
            message = f"Key {quoted(key)} asks the loader to run custom Python code: {listed}."
            yield Finding("repo.remote-code", message)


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
