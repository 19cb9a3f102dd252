"""Reading a side file: a JSON config or index that lies beside a model's weights.

The reading stays within caps and the repo's budget, and keeps every copy of a repeated key. Large
files take turns, so that a process which checks many repos at once does not hold them all.
"""

import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from modelvet_hub.formats.budget import BYTES_PER_STEP, spend
from modelvet_hub.formats.inspection import Inspection, Source
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import human_size

MAX_JSON_VALUES = 2_000_000
LARGE_BYTES = 1 << 20
MAX_WAITING_BYTES = 128 << 20  # two of the largest, so that one slow server holds up no others
_STEPS_PER_VALUE = 3  # a parsed member of an object takes up to some 200 bytes
_WIDE_ESCAPE = re.compile(rb"\\u(?!00)")


class Members(tuple[tuple[str, object], ...]):
    """A JSON object. Parsers differ on which copy of a key wins, so all of them are judged."""

    __slots__ = ()


# No check needs an exact integer, and `float` takes any number of digits.
_DECODER = json.JSONDecoder(object_pairs_hook=Members, parse_int=float)


class UnreadableJson(Exception):
    """The file could not be parsed. The text of the exception is the reason, as a clause."""


class NotJson(UnreadableJson):
    """The file is at fault, and not one of the caps, so no loader can parse it either."""


def inspect_side_file(
    source: Source, kind: str, limit: int, judge: Callable[[bytearray], Inspection]
) -> Inspection:
    """Read the file whole and give its bytes to `judge`, unless it is longer than `limit`.

    Large files take turns, and what `judge` has parsed is gone before the next turn starts.
    """
    if source.size > limit:
        size, most = human_size(source.size), human_size(limit)
        return _unreadable(kind, f"it is {size}, over the limit of {most} for {kind} files")
    spend(source.size / BYTES_PER_STEP)
    with room_for(source.size):
        data = bytearray()
        for chunk in source.chunks(0, source.size):
            data += chunk
        with turn_to_parse(source.size):
            try:
                return judge(data)
            except UnreadableJson as error:
                return _unreadable(kind, str(error))
            finally:
                del data


def _unreadable(kind: str, reason: str) -> Inspection:
    message = f"This file could not be checked: {reason}."
    return Inspection(kind, (Finding("config.unreadable", message),))


def parse_json(data: bytearray) -> object:
    """Parse the bytes, and empty `data` on the way so that the parsed values can have its room."""
    if not data or data.isspace():
        return Members()  # publishers add an empty config.json to have downloads counted
    if _count_values(data) > MAX_JSON_VALUES:
        raise UnreadableJson(f"it holds more than {MAX_JSON_VALUES:,} values")
    _pay_to_parse(data)
    try:
        text = data.decode(json.detect_encoding(data), "surrogatepass")
        data.clear()
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise NotJson(f"line {error.lineno:,} is not valid JSON") from None
    except UnicodeDecodeError:
        raise NotJson("it is not UTF-8 text") from None
    except RecursionError:
        raise UnreadableJson("it is nested too deeply") from None


def first_record(data: bytes | bytearray) -> list[object]:
    """Return the first of several JSON values, as in JSON Lines, or else an empty list."""
    if _count_values(data) > MAX_JSON_VALUES:
        return []
    _pay_to_parse(data)
    text = data.decode("utf-8-sig", "replace").strip()
    try:
        record, end = _DECODER.raw_decode(text)
    except (json.JSONDecodeError, RecursionError):
        return []
    return [record] if end < len(text) else []


def _count_values(data: bytes | bytearray) -> int:
    """Return at least the number of values, since commas inside strings count as well."""
    return sum(map(data.count, (b",", b"[", b"{")))


def _pay_to_parse(data: bytes | bytearray) -> None:
    """Charge the budget for the memory of the parsed values, which outweighs their time."""
    # One wide character can make the text and its strings take four bytes for each of theirs.
    copies = 1 if data.isascii() and not _WIDE_ESCAPE.search(data) else 7
    spend(copies * len(data) / BYTES_PER_STEP + _STEPS_PER_VALUE * _count_values(data))


def values_of(document: object, key: str) -> list[object]:
    """Return the values of `key` at the top of an object."""
    members = document if isinstance(document, Members) else ()
    return [value for name, value in members if name == key]


def walk(document: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Yield every value at any depth, with the key of the nearest member that holds it."""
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


class _Turns:
    def __init__(self) -> None:
        self.parsing = threading.Lock()
        self.room = threading.Condition()
        self.taken = 0  # the bytes of the large files that are arriving, waiting or being parsed


_turns = _Turns()


def _start_afresh() -> None:
    """A forked child has none of the threads that held the locks, so it needs new ones."""
    global _turns
    _turns = _Turns()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_start_afresh)


@contextmanager
def room_for(size: int) -> Iterator[None]:
    """Wait until there is room for a file. Hold it from before its bytes arrive until they go."""
    turns = _turns
    share = size if size > LARGE_BYTES else 0
    with turns.room:
        turns.room.wait_for(lambda: turns.taken + share <= MAX_WAITING_BYTES)
        turns.taken += share
    try:
        yield
    finally:
        with turns.room:
            turns.taken -= share
            turns.room.notify_all()


def turn_to_parse(size: int) -> AbstractContextManager[object]:
    """Let one large file be parsed at a time. Read nothing from the network while holding this."""
    return _turns.parsing if size > LARGE_BYTES else nullcontext()
