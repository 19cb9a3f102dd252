"""Checking the values of a policy, with messages that say what to write instead."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from difflib import get_close_matches
from typing import Any

from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.findings import Severity
from modelvet_hub.model.rule import Rule
from modelvet_hub.model.wording import quoted
from modelvet_hub.rules import CATALOGUE, unknown_rule_message

_CENTURY_SECONDS = 100 * 365 * 86_400
_SECONDS_IN = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}


def known(value: object, choices: Collection[str], what: str) -> str:
    """Return `value` if it is one of `choices`. Otherwise raise, and suggest the nearest."""
    if isinstance(value, str) and value in choices:
        return value
    nearest = get_close_matches(str(value).lower(), choices, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."
    raise UsageError(f"Unknown {what} {quoted(str(value))}. {hint}")


def rule(name: object) -> Rule:
    """Look a rule up by its id."""
    if not isinstance(name, str) or name not in CATALOGUE:
        raise UsageError(unknown_rule_message(str(name)))
    return CATALOGUE[name]


def waivable_rule(name: object) -> str:
    """Return the id of a rule that a policy may waive."""
    found = rule(name)
    if not found.waivable:
        raise UsageError(f"The rule {found.id} cannot be waived or softened.")
    return found.id


def texts(value: object, what: str) -> tuple[str, ...]:
    """Read one string, or a list of strings, as a tuple."""
    if isinstance(value, str):
        return (value,)
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        items = tuple(value)
        if all(isinstance(item, str) for item in items):
            return items
    raise UsageError(f"{what} must be a list of strings.")


def table(value: object, what: str) -> Mapping[str, Any]:
    """Return `value` if it is a table."""
    if not isinstance(value, Mapping):
        raise UsageError(f"{what} must be a table.")
    return value


def tables(value: object, key: str) -> tuple[dict[str, Any], ...]:
    """Copy a list of tables, such as all those under `[[waivers]]`."""
    if not isinstance(value, list | tuple):
        raise UsageError(f"{key} must be a list of tables, each under [[{key}]].")
    return tuple(dict(table(item, f"Each of {key}")) for item in value)


def byte_count(value: object, what: str) -> int:
    """Read a number of bytes, or a size such as "20 GB" or "512 MiB"."""
    if type(value) is int and value > 0:
        return value
    if isinstance(value, str) and (
        match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?", value.strip().upper())
    ):
        number, prefix, binary = match.groups()
        power = " KMGT".index(prefix or " ")
        return int(float(number) * (1024 if binary else 1000) ** power)
    raise UsageError(f'{what} must be a number of bytes or a size such as "20 GB".')


def duration(value: object, what: str) -> timedelta:
    """Read a length of time such as "7 days", "36 hours" or "2w"."""
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)", str(value).strip().lower()):
        number, unit = match.groups()
        for name, seconds in _SECONDS_IN.items():
            # "m" could be months as well as minutes.
            if unit != "m" and unit in (name, f"{name}s", name[0], name[:3]):
                if (total := float(number) * seconds) > _CENTURY_SECONDS:
                    raise UsageError(f"{what} must be under 100 years.")
                return timedelta(seconds=total)
    raise UsageError(f'{what} must be a number of minutes, hours, days or weeks, such as "7 days".')


def day(value: object, complaint: str) -> date | None:
    """Read a date, if one is given."""
    if value is None:
        return None
    try:
        return datetime.fromisoformat(str(value).strip()).date()
    except ValueError:
        raise UsageError(complaint) from None


def sha256(value: object, what: str) -> str:
    """Read a digest, with or without "sha256:" before it."""
    digest = str(value).strip().lower().removeprefix("sha256:").strip()
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise UsageError(f"{what} must be 64 hex digits.")
    return digest


def short_id(entry: object) -> str:
    """Name a waiver or a denial by what it says, so that the name survives other edits."""
    return hashlib.sha256(ascii(entry).encode()).hexdigest()[:12]


def severities(value: object, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Read the `severities` table as pairs of a rule and a level."""
    for key, level in table(value, "severities").items():
        if isinstance(level, Mapping):  # TOML reads an unquoted rule id as nested tables
            yield from severities(level, f"{prefix}{key}.")
            continue
        found = rule(f"{prefix}{key}")
        level = known(level, [severity.value for severity in Severity], "severity")
        if level != Severity.BLOCK and found.severity is Severity.BLOCK:
            waivable_rule(found.id)
        yield found.id, level


def required_signatures(value: object) -> bool | tuple[str, ...]:
    """Read `require-signature`: true, false or a list of repos."""
    if isinstance(value, bool):
        return value
    if not isinstance(value, list | tuple):
        raise UsageError('require-signature must be true or false, or a list such as ["acme/*"].')
    return texts(value, "require-signature")


def publishers(value: object, what: str) -> tuple[str, ...]:
    """Read a list of users or organisations."""
    names = tuple(name.strip().removesuffix("/*").rstrip("/") for name in texts(value, what))
    for name in names:
        if not name or any(char in name for char in "/, "):
            raise UsageError(f"{what} takes one user or organisation a string, not {quoted(name)}.")
    return names


def licenses(value: object, what: str) -> tuple[str, ...]:
    """Read a list of licence ids or patterns."""
    patterns = tuple(text.strip().lower() for text in texts(value, what))
    for pattern in patterns:
        if not pattern or "," in pattern:
            raise UsageError(f"{what} takes one licence a string, not {quoted(pattern)}.")
    return patterns


def servers(value: object) -> tuple[str, ...]:
    """Read a list of endpoints."""
    addresses = tuple(text.strip().rstrip("/") for text in texts(value, "trusted-servers"))
    for server in addresses:
        if not re.fullmatch(r"(?i)https?://[^\s/*?#@]+(/[^\s*?#]*)?", server):
            raise UsageError(
                f"trusted-servers takes addresses as HF_ENDPOINT has them, such as "
                f'"https://models.example.com", not {quoted(server)}.'
            )
    return addresses
