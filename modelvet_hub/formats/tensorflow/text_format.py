"""Turning the text form of a graph (`.pbtxt`) into the binary form, so that one walk judges both.

Only the fields that the walk reads are carried over.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.protobuf import MAX_DEPTH, MalformedMessage, tag

# For each field's name: its number, and the fields inside it if it is a message.
Fields: TypeAlias = "dict[bytes, tuple[int, Fields]]"


def _fields(**fields: int | tuple[int, Fields]) -> Fields:
    return {
        name.encode(): (each, {}) if isinstance(each, int) else each
        for name, each in fields.items()
    }


def _map(values: Fields) -> Fields:
    return _fields(key=1, value=(2, values))


_VALUE = _fields(s=2, tensor=(8, _fields(string_val=8)))
_CALL = _fields(name=1, attr=(2, _map(_VALUE)))
_VALUE |= _fields(func=(10, _CALL), list=(1, _fields(s=2, func=(9, _CALL))))
_NODE = _fields(name=1, op=2, input=3, attr=(5, _map(_VALUE)))
_FUNCTION = _fields(signature=(1, _fields(name=1)), node_def=(3, _NODE))
GRAPH_DEF = _fields(node=(1, _NODE), library=(2, _fields(function=(1, _FUNCTION))))
_SPARSE = _fields(values_tensor_name=1, indices_tensor_name=2, dense_shape_tensor_name=3)
_TENSOR = _fields(name=1, coo_sparse=(4, _SPARSE))
_TENSOR |= _fields(composite_tensor=(5, _fields(components=(2, _TENSOR))))
_COLLECTION = _fields(
    node_list=(1, _fields(value=1)), any_list=(5, _fields(value=(1, _fields(value=2))))
)
_META_GRAPH = _fields(
    graph_def=(2, GRAPH_DEF),
    saver_def=(3, _fields(filename_tensor_name=1, restore_op_name=3)),
    collection_def=(4, _map(_COLLECTION)),
    signature_def=(5, _map(_fields(inputs=(1, _map(_TENSOR)), outputs=(2, _map(_TENSOR))))),
    asset_file_def=(6, _fields(tensor_info=(1, _TENSOR), filename=2)),
    object_graph_def=(7, _fields(concrete_functions=(2, _map({})))),
)
SAVED_MODEL = _fields(meta_graphs=(2, _META_GRAPH))

_TOKEN = re.compile(
    rb"""(?:\s++|\#[^\n]*+)*+("(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|[\w.+/-]++|.|\Z)""",
    re.DOTALL,
)
_UNICODE_ESCAPE = re.compile(rb"\\(?:u00|U000000|X)([0-9A-Fa-f]{2})|(\\[abfnrtvx0-7\\'\"])|\\")


@dataclass
class _Open:
    """A message whose closing bracket has not been reached."""

    fields: Fields
    number: int = 0  # in the message around it; 0 if it is not carried over
    data: bytearray = field(default_factory=bytearray)
    name: bytes = b""  # of the field that is being read
    in_list: bool = False

    def add(self, number: int, value: bytes | bytearray) -> None:
        if number:
            self.data += _varint(tag(number)) + _varint(len(value)) + value


def to_binary(text: bytes, fields: Fields) -> bytes:
    stack = [_Open(fields)]
    for token, offset in _tokens(text):
        top = stack[-1]
        number, inner = top.fields.get(top.name, (0, {}))
        if token in (b"{", b"<"):
            if len(stack) > MAX_DEPTH:
                raise MalformedMessage(f"messages are nested more than {MAX_DEPTH} deep", offset)
            stack.append(_Open(inner, number))
            continue
        if token in (b"}", b">"):
            if len(stack) == 1:
                raise MalformedMessage("a bracket closes nothing", offset)
            stack.pop()
            stack[-1].add(top.number, top.data)
            top = stack[-1]
        elif token in (b"[", b"]"):
            top.in_list = token == b"["
        elif token in (b":", b",", b";", b"-"):
            continue
        elif token.startswith(b'"'):
            top.add(number, token[1:])
        elif not (top.name or top.in_list):
            top.name = token
            continue
        if not top.in_list:  # the field's value is complete
            top.name = b""
    if len(stack) > 1:
        raise MalformedMessage("it ends inside a message", len(text))
    return bytes(stack[0].data)


def _tokens(text: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield each token with its offset. Text is given decoded and joined, after a double quote."""
    pieces: list[bytes] = []
    for match in _TOKEN.finditer(text):
        spend(1)
        token = match[1]
        if token[:1] in (b'"', b"'"):
            pieces.append(_unescaped(token, match.start(1)))
            continue
        if pieces:
            yield b'"' + b"".join(pieces), match.start()
            pieces = []
        if token:
            yield token, match.start(1)


def _unescaped(token: bytes, offset: int) -> bytes:
    try:
        if len(token) < 2:
            raise ValueError
        # Python's escapes are those of the text format, once code points are written as bytes.
        spend(token.count(b"\\") / 2)
        plain = _UNICODE_ESCAPE.sub(lambda it: b"\\x" + it[1] if it[1] else it[2] or b"", token)
        return codecs.decode(plain[1:-1], "unicode_escape").encode("latin-1")
    except ValueError:
        raise MalformedMessage("a text is not closed, or has a bad escape", offset) from None


def _varint(number: int) -> bytes:
    digits = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(digit | 0x80 for digit in digits[:-1]), digits[-1]])
