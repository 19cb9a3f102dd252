"""Reading a JSON side file within bounds, keeping every copy of a repeated key."""

import json
from collections.abc import Iterator

from modelvet_hub.checks.base import MAX_SIDE_FILE_BYTES, Source
from modelvet_hub.result import Finding
from modelvet_hub.wording import human_size

MAX_JSON_VALUES = 2_000_000


class Members(tuple[tuple[str, object], ...]):
    """A JSON object. Parsers differ on which copy of a key wins, so all of them are judged."""

    __slots__ = ()


class UnreadableJson(Exception):
    """Its text is the reason, as a clause."""

    def finding(self) -> Finding:
        return Finding("config.unreadable", f"This file could not be checked: {self}.")


def read_json(source: Source) -> object:
    if source.size > MAX_SIDE_FILE_BYTES:
        size, limit = human_size(source.size), human_size(MAX_SIDE_FILE_BYTES)
        raise UnreadableJson(f"it is {size}, over the limit of {limit} for a side file")
    data = source.read(0, source.size)
    if not data.strip():
        return Members()  # publishers add an empty config.json to have downloads counted
    if sum(map(data.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
        raise UnreadableJson(f"it holds more than {MAX_JSON_VALUES:,} values")
    try:
        # No check needs an exact integer, and `float` takes any number of digits.
        return json.loads(data, object_pairs_hook=Members, parse_int=float)
    except json.JSONDecodeError as error:
        raise UnreadableJson(f"line {error.lineno:,} is not valid JSON") from None
    except UnicodeDecodeError:
        raise UnreadableJson("it is not UTF-8 text") from None
    except RecursionError:
        raise UnreadableJson("it is nested too deeply") from None


def values_of(document: object, key: str) -> list[object]:
    """The values of `key` at the top of an object."""
    members = document if isinstance(document, Members) else ()
    return [value for name, value in members if name == key]


def walk(document: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Every value at any depth, with the key of the nearest member that holds it."""
    pending: list[tuple[str, object]] = [(key, document)]
    while pending:
        key, value = pending.pop()
        yield key, value
        if isinstance(value, Members):
            pending += reversed(value)
        elif isinstance(value, list):
            pending += [(key, item) for item in reversed(value)]


def strings_in(document: object) -> list[str]:
    return [value for _, value in walk(document) if isinstance(value, str)]
