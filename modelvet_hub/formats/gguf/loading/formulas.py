"""Evaluates the table's formulas, such as `attention.head_count * attention.key_length`.

They are written in a small part of Python's syntax. A name stands for a hyperparameter, and a call
such as `has('output.weight')` for the variable `has:output.weight`. Formulas come only from this
package, never from a repo. `Variables` gives them one model's values.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from modelvet_hub.formats.gguf.loading.header import TOKENIZER_PREFIX, ModelHeader, Value

Formula = Callable[[Mapping[str, Any]], Any]

# Dividing by zero gives zero. There is no branch, so that the script can pass whole arrays.
_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // (b + (b == 0)) * (b != 0),
    ast.Mod: lambda a, b: a % (b + (b == 0)),
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@cache
def formula(text: str) -> Formula:
    """Turn a formula into a function of the variables."""
    return _compile(ast.parse(text, mode="eval").body)


def _compile(node: ast.expr) -> Formula:
    match node:
        case ast.Constant(value):
            return lambda variables: value
        case ast.Name() | ast.Attribute():
            return operator.itemgetter(ast.unparse(node))
        case ast.Call(ast.Name(kind), [ast.Constant(str(name))]):
            return operator.itemgetter(f"{kind}:{name}")
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            apply, first, second = _OPERATORS[type(op)], _compile(left), _compile(right)
            return lambda variables: apply(first(variables), second(variables))
        case ast.UnaryOp(ast.Not(), operand):
            inner = _compile(operand)
            return lambda variables: not inner(variables)
        case ast.BoolOp(joiner, operands):
            join, parts = all if isinstance(joiner, ast.And) else any, list(map(_compile, operands))
            return lambda variables: join(part(variables) for part in parts)
    raise ValueError(f"{ast.unparse(node)} is not a formula")


LAYER_PREFIX = "blk.N."  # how the table writes the tensors that each layer has

_TEXTS = ("rope.scaling.type", TOKENIZER_PREFIX + "model")
_HEAD_SIZES = ("attention.key_length", "attention.value_length")

# The key whose value llama.cpp takes when another is absent.
_STAND_INS = {
    "attention.head_count_kv": "attention.head_count",
    "attention.key_length_swa": "attention.key_length",
    "attention.value_length_swa": "attention.value_length",
    "rope.dimension_count_swa": "rope.dimension_count",
}


class Variables(dict[str, Any]):
    """A variable is named like its key, without the architecture in front.

    Numbers are unsigned and of 32 bits, as in llama.cpp. An absent key counts as 0, unless
    llama.cpp derives it from others. A list of numbers stands for its item at this layer, and a
    list of strings for its length.

    Besides the keys there are `layer`, `vocabulary`, `given:KEY`, `has:TENSOR` and `first:KEY`,
    which is the value at the first layer. Each is worked out when it is first asked for.
    """

    def __init__(self, header: ModelHeader) -> None:
        super().__init__(layer=0)
        self._header = header
        self._prefix = f"{header.architecture}."
        self._first = self

    def at(self, layer: int) -> Variables:
        """The same model's variables at another layer."""
        other = Variables(self._header)
        other["layer"], other._first = layer, self._first
        return other

    def __missing__(self, name: str) -> Any:
        self[name] = found = self._work_out(name)
        return found

    def _work_out(self, name: str) -> Any:
        kind, _, subject = name.partition(":")
        if kind == "has":
            return subject.replace(LAYER_PREFIX, f"blk.{self['layer']}.") in self._header.tensors
        if kind == "first":
            return self._first[subject]
        if kind == "given":
            return self._value(subject) is not None
        if name == "vocabulary":
            tokens = self._header.keys.get(TOKENIZER_PREFIX + "tokens")
            unused = self._header.text(TOKENIZER_PREFIX + "model") in ("none", "no_vocab")
            return self["vocab_size"] if unused or not tokens else tokens.length or 0
        if name in (*_HEAD_SIZES, "rope.dimension_count"):
            return self._head_size(name)
        if name in _STAND_INS and not self._value(name):
            return self[_STAND_INS[name]]
        return self._content(name, self["layer"])

    def _head_size(self, name: str) -> Any:
        """llama.cpp takes these from the first layer, and ignores them if that has no heads."""
        heads = self._content("attention.head_count", 0)
        if not heads:
            return 0
        if self._value(name):
            return self._content(name, 0)
        return self["embedding_length"] // heads if name in _HEAD_SIZES else self[_HEAD_SIZES[0]]

    def _content(self, name: str, layer: int) -> Any:
        value = self._value(name)
        if value is None:
            return 0
        content = value.content
        if isinstance(content, str):  # text must never reach arithmetic
            return content if name in _TEXTS else 0
        if isinstance(content, list):
            content = content[layer] if layer < len(content) else 0
        return (value.length or 0 if content is None else content) % (1 << 32)

    def _value(self, name: str) -> Value | None:
        key = name if name.startswith(TOKENIZER_PREFIX) else self._prefix + name
        return self._header.keys.get(key)
