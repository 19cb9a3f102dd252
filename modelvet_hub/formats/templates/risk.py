"""Rating how close a template's value comes to spelling an internal name such as `__class__`.

`'role'` has no underscore and is harmless, `'_'` is harmless until it is joined to other text, and
`'__cl'` could become anything. The functions here give the rating of a constant, and of the result
of joining, slicing or filtering rated values. An unknown operation gets the worst rating.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from modelvet_hub.formats.templates.names import FRAME_NAMES, starts_an_attribute


class Risk(IntEnum):
    DATA = 0  # comes from the conversation
    PLAIN = 1  # made by the template, with no underscore
    OBJECT = 2  # has an underscore only once printed, like `<generator object sync_do_map>`
    WORD = 3  # has an underscore, but is harmless unless it is cut up: 'tool_calls'
    PIECE = 4  # harmless by itself, but not when joined to other text: '_'
    ANY = 5  # could be any name


DATA, PLAIN, OBJECT, WORD, PIECE, ANY = Risk


class Rating(NamedTuple):
    text: Risk = DATA  # the value itself
    inside: Risk = DATA  # what it holds, at any depth, if it is a list, dict or other object
    keys: Risk = DATA  # its keys, if it is a dict


ANYTHING = Rating(ANY, ANY)
_FRAME_TEXT = " ".join(FRAME_NAMES)
_CASES = {"lower", "upper", "title", "capitalize", "trim", "strip", "lstrip", "rstrip", "string"}
_EDITS = _CASES | {"replace", "removeprefix", "removesuffix", "tojson", "indent", "e", "safe", "%"}
_SPLITS = {"split", "rsplit", "splitlines", "partition", "rpartition"}
_LISTS = {"list", "sort", "dictsort", "copy"}
_LAZY = {"select", "reject", "selectattr", "rejectattr", "unique", "items", "keys", "values"}
_NO_TEXT = {"length", "count", "abs", "round", "index", "find", "rfind", "startswith", "endswith"}


def rate(text: str, data_keys: Collection[str]) -> Risk:
    """Rate a constant."""
    name = unicodedata.normalize("NFKC", text).strip().upper().lower()  # as a template could
    if "_" not in name and "%" not in name:  # `'%c' % 95` makes an underscore
        return PLAIN
    # Filters and format strings take a path of names, such as 'a.b' or '{0[b]}'.
    steps = re.findall(r"(?:^|(?<=[.,\[]))\w*_\w*", name)
    if text in data_keys:
        could_grow = starts_an_attribute(name) or name in _FRAME_TEXT
        return PIECE if could_grow or len(name) <= 2 else WORD
    if name != "_" and any(step.startswith("_") or step in _FRAME_TEXT for step in steps):
        return ANY
    return PIECE if len(name) <= 2 else WORD  # two characters can pass for a key and a value


def with_suffix(start: Iterable[Rating], suffix: str) -> Rating:
    """Rate text that ends in a constant, such as `role ~ '_end'`."""
    return Rating(ANY if worst(start) >= PIECE or suffix.lower() in _FRAME_TEXT else PIECE)


def either(*values: Rating) -> Rating:
    """Rate something that may be any one of these."""
    return Rating(*map(max, Rating(), Rating(), *values))


def worst(values: Iterable[Rating]) -> Risk:
    return max(map(max, values), default=DATA)


def joined(values: Iterable[Rating]) -> Rating:
    """Rate the text of all these, one after another."""
    risk = worst(values)
    return Rating({DATA: PLAIN, OBJECT: WORD, PIECE: ANY}.get(risk, risk))


def item(value: Rating) -> Rating:
    """Rate what a loop over the value sees: an item, a key or a character."""
    inside = max(value.inside, value.keys)
    character = PIECE if value.text >= WORD else PLAIN if value.text == PLAIN else DATA
    return Rating(max(inside, character), inside)


def cut(value: Rating) -> Rating:
    """Rate a slice or a reversal, which can bring any underscore to the front."""
    return value._replace(text=ANY) if value.text >= WORD else value


def applied(name: str, subject: Rating, arguments: Sequence[Rating]) -> Rating:
    """Rate the result of the filter or method `name`."""
    if name in _NO_TEXT:
        return Rating(PLAIN)
    if name in _LISTS or name in _LAZY:
        return Rating(OBJECT if name in _LAZY else DATA, item(subject).text)
    if name in _CASES and not arguments:
        return Rating(PIECE) if max(subject) == PIECE else joined([subject])
    if name == "replace" and max(subject) == DATA and worst(arguments[1:]) == PIECE:
        return Rating(PIECE)  # as in `tools[name.replace('-', '_')]`
    if name in _EDITS:
        return Rating(ANY if worst([subject, *arguments]) >= OBJECT else PLAIN)
    if name in _SPLITS:
        return Rating(DATA, cut(subject).text)
    match name:
        case "int" | "float":
            return either(Rating(PLAIN), *arguments)
        case "default" | "d":
            return either(subject, *arguments)
        case "get" | "pop":
            return either(Rating(subject.inside, subject.inside), *arguments[1:])
        case "first" | "last" | "random" | "min" | "max" | "sum":
            return either(item(subject), *arguments)
        case "join" if len(arguments) < 2:
            return joined([item(subject), *arguments])
        case "reverse":
            return either(cut(subject), Rating(OBJECT))
    # A filter such as `from_json` or `batch` leaves the conversation's data as data.
    harmless = max(subject) == DATA and not hasattr(str, name) and name != "urlencode"
    return Rating(OBJECT, worst(arguments)) if harmless and worst(arguments) <= PLAIN else ANYTHING
