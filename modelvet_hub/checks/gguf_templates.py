"""The chat templates inside a GGUF."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from modelvet_core import Entry
from modelvet_hub.checks.gguf_metadata import kind_of
from modelvet_hub.checks.templates import MAX_TEMPLATE_BYTES, check_template, unreadable
from modelvet_hub.result import Finding
from modelvet_hub.wording import human_size, quoted

MAX_TEMPLATES = 32

_KEY = "tokenizer.chat_template"
KEEP = {_KEY: MAX_TEMPLATE_BYTES}


def check_templates(metadata: Mapping[str, Entry]) -> Iterator[Finding]:
    # Not tokenizer.chat_templates, which only lists the names.
    entries = [entry for key, entry in metadata.items() if f"{key}.".startswith(f"{_KEY}.")]
    for entry in entries[:MAX_TEMPLATES]:
        yield from _check(entry)
    if len(entries) > MAX_TEMPLATES:
        reason = f"the file has {len(entries):,} templates, over the limit of {MAX_TEMPLATES}"
        yield unreadable(f"key {quoted(entries[MAX_TEMPLATES].key)}", reason)


def _check(entry: Entry) -> list[Finding]:
    where = f"key {quoted(entry.key)}"
    if entry.type != "string" or entry.count is not None:
        return [unreadable(where, f"it is {kind_of(entry)}, not one string")]
    if entry.size > MAX_TEMPLATE_BYTES:
        reason = f"it is longer than the limit of {human_size(MAX_TEMPLATE_BYTES)}"
        return [unreadable(where, reason)]
    if not entry.complete:
        return [unreadable(where, "the tokenizer's keys together are over the size limit")]
    try:
        text = entry.data.decode()
    except UnicodeDecodeError:
        return [unreadable(where, "it is not UTF-8 text")]
    return check_template(text, where)
