"""Judging a config, and looking for a chat template in any other small JSON file."""

import re
from dataclasses import replace

from modelvet_hub.formats.configs import FORMAT, MODEL
from modelvet_hub.formats.configs.chat_templates import TEMPLATE_KEYS, inspect_chat_templates
from modelvet_hub.formats.configs.code_keys import CODE_KEYS, check_code_keys
from modelvet_hub.formats.configs.nested_keys import find_settings
from modelvet_hub.formats.configs.references import named_paths
from modelvet_hub.formats.configs.sizes import model_facts
from modelvet_hub.formats.indexes import check_paths
from modelvet_hub.formats.inspection import SMALL_FILE_BYTES, Candidate, Inspection
from modelvet_hub.formats.side_files import NotJson, inspect_side_file, parse_json
from modelvet_hub.formats.sources import fits

MAX_CONFIG_BYTES = 16 << 20  # a speech model's tokenizer lists some 65,000 added tokens in 12 MB

# The key itself, or an escape that could stand for one of its characters.
_MAY_HOLD_TEMPLATE = re.compile(rb"chat_template|\\u00[5-7]")


def inspect(file: Candidate) -> Inspection | None:
    if not file.kind:
        return _inspect_other_json(file)
    return inspect_side_file(
        file.source, "config", MAX_CONFIG_BYTES, lambda data: _judge(file.kind, data)
    )


def _judge(kind: str, data: bytearray) -> Inspection:
    document = parse_json(data)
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
