"""Judging a config, and the chat templates in it or in any other small JSON file."""

import re
from collections.abc import Iterator
from dataclasses import replace

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.configs import FORMAT, MODEL
from modelvet_hub.formats.configs.keys import (
    CODE_KEYS,
    Settings,
    check_code_keys,
    find_settings,
    named_paths,
)
from modelvet_hub.formats.configs.sizes import model_facts
from modelvet_hub.formats.indexes import check_paths
from modelvet_hub.formats.inspection import SMALL_FILE_BYTES, Candidate, Inspection
from modelvet_hub.formats.side_files import (
    Members,
    NotJson,
    inspect_side_file,
    parse_json,
    strings_in,
    values_of,
    walk,
)
from modelvet_hub.formats.sources import fits
from modelvet_hub.formats.templates.check import Template, inspect_templates
from modelvet_hub.model.wording import quoted

MAX_CONFIG_BYTES = 16 << 20  # a speech model's tokenizer lists some 65,000 added tokens in 12 MB

# The key itself, or an escape that could stand for one of its characters.
_MAY_HOLD_TEMPLATE = re.compile(rb"chat_template|\\u00[5-7]")
_TEXT_KEYS = frozenset({"chat_template", "chat_template_jinja"})
# Under these keys a tokenizer's config can define template variables of any name.
_TOKEN_KEYS = frozenset(
    {"extra_special_tokens", "additional_special_tokens", "model_specific_special_tokens"}
)
TEMPLATE_KEYS = _TEXT_KEYS | _TOKEN_KEYS
_STEPS_PER_TEXT = 10
# Each matches a string first, to keep it whole.
_STRING = rb'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + rb"|(?://|#)[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + rb"|,(?=\s*+[}\]])", re.DOTALL)


def inspect(file: Candidate) -> Inspection | None:
    if not file.kind:
        return _inspect_other_json(file)
    # An archive may hold any program's config.json, and many programs allow comments.
    is_lenient = file.depth and fits(file.source, SMALL_FILE_BYTES)
    parse = _parse_with_comments if is_lenient else parse_json
    return inspect_side_file(
        file.source, "config", MAX_CONFIG_BYTES, lambda data: _judge(file.kind, parse(data))
    )


def _parse_with_comments(data: bytearray) -> object:
    try:
        return parse_json(data.copy())
    except NotJson:
        spend(len(data))
        return parse_json(bytearray(_TRAILING_COMMA.sub(rb"\1", _COMMENT.sub(rb"\1", data))))


def _judge(kind: str, document: object) -> Inspection:
    settings = find_settings(document, CODE_KEYS | TEMPLATE_KEYS)
    named = list(named_paths(kind, document))
    templates = inspect_chat_templates(settings)
    findings = (
        *check_code_keys(kind, document, settings),
        *(finding for each in named for finding in check_paths(each.paths, each.subject)),
        *templates.findings,
    )
    if kind not in FORMAT.gives_roles:  # no loader follows these keys in any other config
        named = []
    return Inspection(
        "config",
        findings,
        facts=templates.facts | (model_facts(document) if kind == MODEL else {}),
        references={path: each.role for each in reversed(named) for path in each.paths},
    )


def _inspect_other_json(file: Candidate) -> Inspection | None:
    """Look for templates in a JSON file that has no config's name, as a server may be given one.

    A small file has been read whole already. A larger one is usually a vocabulary or data, so it
    is fetched only if its first bytes show the key.
    """
    if fits(file.source, SMALL_FILE_BYTES):
        # Dropping the NULs makes the key readable in UTF-16 and UTF-32 too.
        data = file.source.read(0, file.source.size).replace(b"\0", b"")
        wanted = bool(_MAY_HOLD_TEMPLATE.search(data))
    else:
        wanted = b'"chat_template' in file.head and fits(file.source, MAX_CONFIG_BYTES)
    if not wanted:
        return None
    found = inspect_side_file(file.source, "config", MAX_CONFIG_BYTES, _judge_templates)
    return replace(found, format="unknown")  # the rest of the file was not judged


def _judge_templates(data: bytearray) -> Inspection:
    try:
        settings = find_settings(parse_json(data), TEMPLATE_KEYS)
    except NotJson:
        return Inspection("config")  # no loader gets a template out of it either
    return inspect_chat_templates(settings)


def inspect_chat_templates(settings: Settings) -> Inspection:
    """Judge each different template once. `settings` holds the values of `TEMPLATE_KEYS`."""
    places: dict[str, str] = {}
    for key in sorted(_TEXT_KEYS & settings.keys()):
        for value in settings[key]:
            for label, text in _labelled_texts(value):
                # Without a tag Jinja runs nothing. Such a text is often just a template's name.
                if ("{{" in text or "{%" in text) and text not in places:
                    spend(_STEPS_PER_TEXT)
                    named = f" (named {quoted(label)})" if label else ""
                    places[text] = f"key {quoted(key)}{named}"
    maps = [value for key in _TOKEN_KEYS for value in settings.get(key, ())]
    tokens = {name for value in maps if isinstance(value, Members) for name, _ in value}
    templates = [Template.of_text(where, text) for text, where in places.items()]
    return inspect_templates(templates, tokens)


def _labelled_texts(value: object) -> Iterator[tuple[str, str]]:
    """Read one string, a list of `{"name": ..., "template": ...}`, or a map from name to text."""
    for entry in value if isinstance(value, list) else [value]:
        names = strings_in(values_of(entry, "name")) if isinstance(value, list) else []
        for member, text in walk(entry):
            if isinstance(text, str) and not (names and member == "name"):
                yield names[0] if names else member, text
