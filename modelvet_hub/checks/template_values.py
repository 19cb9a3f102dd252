"""What a template's expression might hold, as far as its constants tell.

A value is a string, a small integer or a tuple (a list or dict, one set of values an item). Two
marks stand inside strings for text that is not known: DATA came from the conversation, and BUILT
was made by the template, in a way not followed here, from something that can spell an internal
name.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from typing import TypeAlias

Value: TypeAlias = "str | int | tuple[Values, ...]"
Values: TypeAlias = frozenset[Value]

DATA, BUILT = "\ufdd0", "\ufdd1"
UNKNOWN: Values = frozenset({DATA})
DISGUISED: Values = frozenset({BUILT})

MAX_ALTERNATIVES = 32
MAX_ITEMS = 64
MAX_TEXT = 512

# A generator leads to its frame, and a frame to the built-ins, with no leading underscore.
_FRAME_NAMES = re.compile(r"(gi|cr|ag|tb)_(frame|code)|f_(back|builtins|code|globals|locals)")
_PLAIN_FIELD = re.compile(r"%[sd]|\{\}")
_CHARACTER_FIELD = re.compile(r"%[^a-zA-Z%]{0,40}[hlL]?c|\)[^a-zA-Z%]{0,40}c|:[^{}]{0,40}(c\}|\{)")

_TEXT_METHODS = frozenset(
    {"lower", "upper", "title", "capitalize", "casefold", "swapcase"}
    | {"strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "replace", "split", "rsplit"}
)


def is_internal(name: str) -> bool:
    """Whether looking up `name` reaches into Python. DATA may turn out to be empty."""
    bare = name.replace(DATA, "")
    return name.startswith("_") or bare.startswith("__") or bool(_FRAME_NAMES.fullmatch(bare))


def strings(values: Iterable[Value]) -> Iterator[str]:
    """The strings among the values and inside their lists."""
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, tuple):
            for item in value:
                yield from strings(item)


def blur(values: Iterable[Value]) -> Values:
    """Forget the values, but not that one of them was dangerous."""
    risky = any(BUILT in text or "__" in text or is_internal(text) for text in strings(values))
    return DISGUISED if risky else UNKNOWN


def scramble(subject: Values, arguments: Iterable[Values] = ()) -> Values:
    """The result of an operation that is not followed: it may bring any underscore to the front."""
    if any("_" in text or BUILT in text for text in strings(subject)):
        return DISGUISED
    return blur(value for argument in arguments for value in argument)


def union(alternatives: Iterable[Values]) -> Values:
    merged: Values = frozenset().union(*alternatives)
    return merged if len(merged) <= MAX_ALTERNATIVES else blur(merged)


def sequence(items: Sequence[Values]) -> Values:
    """One list. Lists inside it are blurred, so that values never nest."""
    if len(items) > MAX_ITEMS:
        return blur(value for item in items for value in item)
    flat = (
        union(blur([value]) if isinstance(value, tuple) else frozenset({value}) for value in item)
        for item in items
    )
    return frozenset({tuple(flat)})


def items_of(values: Values) -> Values:
    """What a loop over the values might see."""
    return union(
        union(value) if isinstance(value, tuple) else scramble(frozenset({value}))
        for value in values
    )


def concatenate(parts: Iterable[Values]) -> Values:
    texts = {""}
    for part in parts:
        # The text of a list or of a lazy filter holds Python's own names.
        endings = {BUILT if isinstance(value, tuple) else str(value) for value in part}
        if len(texts) * len(endings) > MAX_ALTERNATIVES:
            endings = set(strings(blur(endings)))
        texts = {text + ending for text in texts for ending in endings}
        if any(len(text) > MAX_TEXT for text in texts):
            texts = set(strings(blur(texts)))
    return frozenset(texts)


def add(left: Values, right: Values) -> Values:
    results = []
    texts = [frozenset(v for v in side if isinstance(v, str)) for side in (left, right)]
    if all(texts):
        results.append(concatenate(texts))
    lists = [[v for v in side if isinstance(v, tuple)] for side in (left, right)]
    if len(lists[0]) == len(lists[1]) == 1:
        results.append(sequence(lists[0][0] + lists[1][0]))
    elif any(lists):
        results.append(blur(lists[0] + lists[1]))
    return union(results) or UNKNOWN


def join(subject: Values, separator: Values) -> Values:
    if len(subject) > 4:
        return scramble(subject, [separator])
    results = []
    for value in subject:
        if isinstance(value, tuple):
            results.append(concatenate([part for item in value for part in (separator, item)][1:]))
        else:
            results.append(concatenate([frozenset({value}), separator]))
    return union(results)


def fill(patterns: Values, arguments: Sequence[Values]) -> Values:
    """The result of `%`, the `format` filter or `str.format`."""
    results = []
    for pattern in patterns:
        if not isinstance(pattern, str):
            results.append(UNKNOWN)
        elif _CHARACTER_FIELD.search(pattern):
            results.append(DISGUISED)
        elif len(pieces := _PLAIN_FIELD.split(pattern)) == len(arguments) + 1:
            parts: list[Values] = [frozenset({pieces[0]})]
            for argument, piece in zip(arguments, pieces[1:], strict=True):
                parts += [argument, frozenset({piece})]
            results.append(concatenate(parts))
        else:
            results.append(scramble(frozenset({pattern}), arguments))
    return union(results)


def pick(subject: Values, keys: Values) -> Values:
    """The result of `subject[key]`."""
    index = next(iter(keys)) if len(keys) == 1 else None
    results: list[Values] = []
    for value in subject:
        if isinstance(value, tuple):
            # Any item: a dict is kept as a list, and filters may have reordered this one.
            results.append(union(value))
        elif isinstance(index, int) and is_known(value) and isinstance(value, str):
            results.append(frozenset({value[index:][:1]}))
        elif isinstance(index, str) and is_known(index):
            results.append(DISGUISED if value == BUILT else UNKNOWN)
        else:
            results.append(scramble(frozenset({value})))
    return union(results) or UNKNOWN


def cut(subject: Values, bounds: slice | None) -> Values:
    """The result of slicing; `bounds` is None unless they are constants."""
    results: list[Values] = []
    for value in subject:
        if isinstance(value, tuple):
            results.append(frozenset({value}) if bounds is None else frozenset({value[bounds]}))
        elif isinstance(value, str) and bounds is not None and is_known(value):
            results.append(frozenset({value[bounds]}))
        else:
            results.append(scramble(frozenset({value})))
    return union(results)


def edit(method: str, subject: Values, arguments: Sequence[Values]) -> Values:
    """The result of a string method, or of the filter of the same name."""
    if method not in _TEXT_METHODS or len(arguments) > 3:
        return scramble(subject, arguments)
    if len(subject) * prod(map(len, arguments)) > MAX_ALTERNATIVES:
        return scramble(subject, arguments)
    return union(_edit_one(method, text, rest) for text, *rest in product(subject, *arguments))


def _edit_one(method: str, text: Value, arguments: list[Value]) -> Values:
    texts = list(strings([text, *arguments]))
    if all(BUILT not in t and len(t) <= MAX_TEXT for t in texts) and all(map(is_known, arguments)):
        with suppress(TypeError, ValueError):
            result: str | list[str] = getattr(str, method)(text, *arguments)
            if isinstance(result, list):
                return sequence([frozenset({piece}) for piece in result])
            return concatenate([frozenset({result})])
    return scramble(frozenset({text}), [frozenset(arguments)])


def is_known(value: Value) -> bool:
    return not isinstance(value, str) or not (DATA in value or BUILT in value)
