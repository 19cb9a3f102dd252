"""Adding and removing waivers and bans in the text of a policy file, keeping its comments."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, InlineTable

from modelvet_hub.model.errors import UsageError
from modelvet_hub.policy.loading import BYTE_ORDER_MARK, VERSION, parse_policy, settings_in
from modelvet_hub.policy.policy import Policy

NEW_POLICY = f"# `modelvet-hub policy` shows the policy in force.\nversion = {VERSION}\n"


def with_rule_allowed(text: str, path: Path, rule: str, reason: str | None) -> str:
    """Return the policy's text with `rule` added to `allow`. A reason becomes a comment."""
    policy = policy_in(text, path)
    if rule in policy.allow:
        return text
    document, settings = _editable(text, path)
    allowed = written = settings.get("allow")
    if not isinstance(allowed, Array):  # it is absent, or one bare string
        allowed = tomlkit.array()
        allowed.extend(policy.allow)
    if reason:
        allowed.add_line(rule, comment=" ".join(reason.split()))
        allowed.add_line(indent="")
    else:
        allowed.append(rule)
    if allowed is not written:
        settings["allow"] = allowed
    return _checked(text, document, path, replace(policy, allow=(*policy.allow, rule)))


def with_entry(text: str, path: Path, key: str, entry: Mapping[str, Any]) -> str:
    """Return the policy's text with one more table under `key`: "waivers" or "denials"."""
    policy = policy_in(text, path)
    changes: dict[str, Any] = {key: (*getattr(policy, key), entry)}
    wanted = replace(policy, **changes)
    document, settings = _editable(text, path)
    entries = written = settings.get(key)
    if entries is None:
        entries = tomlkit.array() if isinstance(settings, InlineTable) else tomlkit.aot()
    table = tomlkit.table() if isinstance(entries, AoT) else tomlkit.inline_table()
    table.update(entry)
    if isinstance(entries, AoT):
        table.trivia.indent = "\n" if entries else ""
        if isinstance(digests := table.get("sha256"), Array):
            digests.multiline(True)
    entries.append(table)
    if entries is not written:
        settings[key] = entries
    return _checked(text, document, path, wanted)


def without_entry(text: str, path: Path, key: str, index: int) -> str:
    """Return the policy's text without one item of "waivers", "denials" or "allow"."""
    policy = policy_in(text, path)
    kept = [entry for number, entry in enumerate(getattr(policy, key)) if number != index]
    changes: dict[str, Any] = {key: kept}
    document, settings = _editable(text, path)
    entries, following = settings[key], ""
    if isinstance(entries, AoT):
        # tomlkit counts the comments above the next table as part of this one, so they are kept.
        lines = entries[index].as_string().splitlines(keepends=True)
        following = "".join(reversed([*takewhile(_is_comment_or_blank, reversed(lines))]))
    if following.strip():
        plain = _plain(text)
        gone = entries[index].as_string()
        start = plain.rfind("[[", 0, plain.find(gone))
        start = plain.rfind("\n", 0, start) + 1
        after = plain[:start] + following.lstrip("\n") + plain[plain.find(gone) + len(gone) :]
        return _as_saved(text, after, path, replace(policy, **changes))
    if kept:
        del entries[index]
    else:
        del settings[key]
    return _as_saved(text, document.as_string(), path, replace(policy, **changes))


def _is_comment_or_blank(line: str) -> bool:
    return line.strip()[:1] in ("", "#")


def policy_in(text: str, path: Path) -> Policy:
    """Parse the text of a file that must hold a policy."""
    source = parse_policy(text, path)
    if source is None:
        raise UsageError(f"{path} has no [tool.modelvet] table.")
    return source.policy


def _editable(text: str, path: Path) -> tuple[tomlkit.TOMLDocument, Any]:
    """Return the whole document, and the table in it that holds the policy."""
    try:
        document = tomlkit.parse(_plain(text))
    except TOMLKitError:
        raise _cannot_edit(path) from None
    return document, settings_in(document, path)


def _checked(before: str, document: tomlkit.TOMLDocument, path: Path, wanted: Policy) -> str:
    return _as_saved(before, _above_comments(_plain(before), document.as_string()), path, wanted)


def _as_saved(before: str, text: str, path: Path, wanted: Policy) -> str:
    """Restore the file's line ends and mark, and make sure that only the policy changed."""
    if "\r\n" in before:
        text = text.replace("\n", "\r\n")
    if before.startswith(BYTE_ORDER_MARK):
        text = BYTE_ORDER_MARK + text
    try:
        if policy_in(text, path) == wanted and _the_rest(text, path) == _the_rest(before, path):
            return text
    except UsageError:
        pass
    raise _cannot_edit(path)


def _plain(text: str) -> str:
    return text.removeprefix(BYTE_ORDER_MARK).replace("\r\n", "\n")


def _above_comments(before: str, after: str) -> str:
    """Move added lines above the comment of the next table, which tomlkit would part from it."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    at = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(old))
    added = new[at : at + len(new) - len(old)]
    if new != old[:at] + added + old[at:] or not "".join(old[at:]).startswith("["):
        return after
    while at and _is_comment_or_blank(old[at - 1]):
        at -= 1
    block = "".join(added).strip("\n") + "\n"
    return "".join([*old[:at], "\n" if block.startswith("[") else "", block, *old[at:]])


def _the_rest(text: str, path: Path) -> dict[str, Any]:
    """Parse a file and drop its policy. In a pyproject.toml, much else remains."""
    document = tomllib.loads(text.removeprefix(BYTE_ORDER_MARK))
    settings_in(document, path).clear()
    return document


def _cannot_edit(path: Path) -> UsageError:
    return UsageError(
        f"{path} is laid out in a way that cannot be edited reliably, so it was not changed. "
        "Make the change by hand."
    )
