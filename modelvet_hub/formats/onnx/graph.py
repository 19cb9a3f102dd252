"""Walking an ONNX model: its graph, the subgraphs in its nodes, its functions and its tensors.

The field numbers are those of onnx.proto. Every message is parsed, even where nothing in it is
judged, because a runtime refuses the whole file if one of them is malformed.
"""

from __future__ import annotations

import re
from itertools import islice

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.onnx.tensors import ELEMENT_TYPES, Tensors
from modelvet_hub.formats.protobuf import (
    FIXED32,
    MAX_DEPTH,
    MAX_MESSAGE_BYTES,
    VARINT,
    MalformedMessage,
    Messages,
    Schema,
    Span,
    signed,
    tag,
)
from modelvet_hub.formats.tally import MAX_LISTED, MAX_NAME_LENGTH, Tally, tensor_facts
from modelvet_hub.model.wording import human_size, quoted

_STANDARD = ("", "ai.onnx")
_EXTENSIONS = ("ai.onnx.contrib", "com.microsoft.extensions")
_KNOWN_DOMAINS = {
    *_STANDARD,
    *_EXTENSIONS,
    *(f"ai.onnx.{name}" for name in ("ml", "training", "preview", "preview.training")),
    *(f"com.microsoft{name}" for name in ("", ".nchwc", ".experimental", ".dml")),
    "com.ms.internal.nhwc",
}
# These are refused in any domain, since runtimes have registered them in several.
_CODE_OPERATORS = {
    **dict.fromkeys(("PyOp", "PythonOp", "PythonOpGrad", "TritonOp"), "calls Python code"),
    **dict.fromkeys(("ATen", "ATenOp"), "calls any PyTorch operator that it names"),
    **dict.fromkeys(("EPContext", "Snpe"), "loads a compiled program"),
    "ImageReader": "opens a file",
    **dict.fromkeys(
        ("AzureAudioToText", "AzureTextToText", "AzureTritonInvoker", "OpenAIAudioToText"),
        "sends its input to a server",
    ),
}
_PYTHON_EXTENSION = re.compile(r"Py[A-Z]")
_FIRST_IR_WITH_OPSETS = 3
_MAX_DIMS_SHOWN = 16
# Short attributes and types repeat thousands of times in a model, and are checked once.
_MAX_REMEMBERED_BYTES, _MAX_REMEMBERED = 160, 20_000

_FLAT: Schema = {}
_TENSOR_TYPE: Schema = {tag(2): {tag(1): _FLAT}}
_TYPE: dict[int, Schema | int] = {tag(1): _TENSOR_TYPE, tag(7): _FLAT, tag(8): _TENSOR_TYPE}
_TYPE |= {tag(4): {tag(1): _TYPE}, tag(5): {tag(2): _TYPE}, tag(9): {tag(1): _TYPE}}
_SHARDING: Schema = {tag(2): VARINT, tag(3): {tag(2): VARINT}, tag(4): {tag(2): _FLAT}}
# The fields of each message that are only parsed.
_OF_MODEL: Schema = {tag(14): _FLAT, tag(26): _FLAT}
_OF_GRAPH: Schema = {tag(14): {tag(2): _FLAT}, tag(16): _FLAT}
_OF_NODE: Schema = {tag(9): _FLAT, tag(10): {tag(2): _SHARDING}}
_OF_ATTRIBUTE: Schema = {tag(7): FIXED32, tag(8): VARINT, tag(14): _TYPE, tag(15): _TYPE}
_OF_FUNCTION: Schema = {tag(9): _FLAT, tag(14): _FLAT}

_IR_VERSION, _PRODUCER, _GRAPH, _OPSET = tag(1, VARINT), tag(2), tag(7), tag(8)
_TRAINING, _FUNCTION = tag(20), tag(25)
_NODE, _INITIALIZER, _SPARSE_INITIALIZER = tag(1), tag(5), tag(15)
_INPUT, _OUTPUT, _VALUE_INFO = tag(11), tag(12), tag(13)
_NODE_NAME, _OP_TYPE, _ATTRIBUTE, _DOMAIN = tag(3), tag(4), tag(5), tag(7)


class Model:
    """What is known of a model. It stays valid if `walk` ends early."""

    def __init__(self, messages: Messages) -> None:
        self._messages = messages
        self.tally = Tally()
        self.tensors = Tensors(messages, self.tally)
        self.has_graph = False
        self.producer = ""
        self.opsets: dict[str, int] = {}
        self.parameters = 0
        self.inputs: list[object] = []
        self.outputs: list[object] = []
        self._functions: set[tuple[str, str]] = set()
        self._initializers: set[int] = set()  # the hashes of their names
        self._unknown_domains: set[str] = set()
        self._checked: set[tuple[int, bytes]] = set()

    def walk(self) -> None:
        """Check the whole model. Raises `MalformedMessage` where a runtime would stop."""
        messages = self._messages
        parts = self._read_top_level()
        for span in parts[_FUNCTION]:  # first, so that calls to them are known for what they are
            self._functions.add((messages.text_of(tag(10), span), messages.text_of(tag(1), span)))
        for span in parts[_FUNCTION]:
            self._function(span)
        for span in parts[_TRAINING]:
            for key, start, end in messages.fields(span):
                if key in (tag(1), tag(2)):
                    self._graph((start, end), " in the training graph", 1)
                elif key in (tag(3), tag(4)):
                    messages.validate(_FLAT, start, end)
        for span in parts[_GRAPH]:
            self._graph(span, "", 0)

    def _read_top_level(self) -> dict[int, list[Span]]:
        messages, version = self._messages, None
        size = messages.whole[1]
        parts: dict[int, list[Span]] = {_GRAPH: [], _FUNCTION: [], _TRAINING: []}
        for key, start, end in messages.fields(messages.whole):
            if key in parts:
                spend(2)
                parts[key].append((start, end))
            elif key == _IR_VERSION:
                version = start
            elif key == _PRODUCER:
                self.producer = messages.text(start, end)[:MAX_NAME_LENGTH]
            elif key == _OPSET:
                self._opset((start, end))
            else:
                messages.validate(_OF_MODEL.get(key), start, end)
        if size > MAX_MESSAGE_BYTES:
            most = human_size(MAX_MESSAGE_BYTES)
            raise MalformedMessage(f"it is larger than the {most} that the format allows", 0)
        if not parts[_GRAPH] or version is None:
            raise MalformedMessage(f"it has no {'IR version' if parts[_GRAPH] else 'graph'}", 0)
        if version >= _FIRST_IR_WITH_OPSETS and not self.opsets:
            raise MalformedMessage("it names no opset, so it was probably cut short", size)
        self.has_graph = True
        return parts

    def _opset(self, span: Span) -> None:
        domain = self._messages.text_of(tag(1), span)[:MAX_NAME_LENGTH] or "ai.onnx"
        version = 0
        for key, number, _ in self._messages.fields(span):
            version = signed(number) if key == tag(2, VARINT) else version
        if len(self.opsets) < MAX_LISTED:
            self.opsets[domain] = version

    def _function(self, span: Span) -> None:
        messages = self._messages
        place = f" in function {quoted(messages.text_of(tag(1), span))}"
        for key, start, end in messages.fields(span):
            if key == tag(7):
                self._node((start, end), place, 0)
            elif key == tag(11):  # the default value of an attribute
                self._attribute((start, end), place, 0)
            elif key == tag(12):
                self._value_info((start, end))
            else:
                messages.validate(_OF_FUNCTION.get(key), start, end)

    def _graph(self, span: Span, place: str, depth: int) -> None:
        if depth > MAX_DEPTH // 3:  # a graph, its node and that node's attribute are three messages
            raise MalformedMessage("its subgraphs are nested too deeply", span[0])
        for key, start, end in self._messages.fields(span):
            if key == _NODE:
                self._node((start, end), place, depth)
            elif key == _INITIALIZER:
                tensor = self.tensors.check(place, (start, end))
                self.parameters += max(tensor.elements, 0)
                self._initializers.add(hash(tensor.name))
            elif key == _SPARSE_INITIALIZER:
                self.parameters += self._sparse_tensor(place, (start, end))
            elif key in (_INPUT, _OUTPUT, _VALUE_INFO):
                self._value_info((start, end))
                if key != _VALUE_INFO and not depth:
                    self._describe((start, end), self.inputs if key == _INPUT else self.outputs)
            else:
                self._messages.validate(_OF_GRAPH.get(key), start, end)

    def _node(self, span: Span, place: str, depth: int) -> None:
        messages = self._messages
        name = operator = domain = ""
        for key, start, end in messages.fields(span):
            if key == _OP_TYPE:
                operator = messages.text(start, end)
            elif key == _NODE_NAME:
                name = messages.text(start, end)
            elif key == _DOMAIN:
                domain = messages.text(start, end)
            elif key == _ATTRIBUTE:
                if self._is_new(key, start, end):
                    self._attribute((start, end), f" in {_node_name(name, operator)}", depth)
            elif key in _OF_NODE and self._is_new(key, start, end):
                messages.validate(_OF_NODE[key], start, end)
        self.tally.count(operator if domain in _STANDARD else f"{domain}.{operator}")
        if operator in _CODE_OPERATORS or domain not in _STANDARD:
            self._judge_operator(domain, operator, f"{_node_name(name, '')}{place}", span[0])

    def _judge_operator(self, domain: str, operator: str, node: str, offset: int) -> None:
        does = _CODE_OPERATORS.get(operator)
        if domain in _EXTENSIONS and _PYTHON_EXTENSION.match(operator):
            does = _CODE_OPERATORS["PyOp"]
        if does:
            message = f"The operator {quoted(operator)} of {node} {does}."
            self.tally.report("onnx.code", message, offset)
        elif not (
            domain in _KNOWN_DOMAINS
            or domain in self._unknown_domains
            or (domain, operator) in self._functions
        ):
            if len(self._unknown_domains) < MAX_LISTED:
                self._unknown_domains.add(domain)
            message = (
                f"The operator {quoted(operator)} of {node} comes from the unknown domain "
                f"{quoted(domain)}."
            )
            self.tally.report("onnx.unknown-domain", message, offset)

    def _attribute(self, span: Span, place: str, depth: int) -> None:
        # A field that is not a list is merged from all its copies, so they are checked as one.
        tensor: list[Span] = []
        sparse: list[Span] = []
        for key, start, end in self._messages.fields(span):
            if key in (tag(5), tag(22)):
                spend(2)
                (tensor if key == tag(5) else sparse).append((start, end))
            elif key in (tag(6), tag(11)):
                self._graph((start, end), place.replace(" in ", " in a subgraph of ", 1), depth + 1)
            elif key == tag(10):
                self.tensors.check(place, (start, end))
            elif key == tag(23):
                self._sparse_tensor(place, (start, end))
            else:
                self._messages.validate(_OF_ATTRIBUTE.get(key), start, end)
        if tensor:
            self.tensors.check(place, *tensor)
        if sparse:
            self._sparse_tensor(place, *sparse)

    def _sparse_tensor(self, place: str, *spans: Span) -> int:
        """Check its values and its indices, and return how many values it stores."""
        values, indices, dims = (list(self._messages.spans(tag(n), *spans)) for n in (1, 2, 3))
        for span in dims:
            self._messages.validate(VARINT, *span)
        if indices:
            self.tensors.check(place, *indices)
        return max(self.tensors.check(place, *values).elements, 0) if values else 0

    def _value_info(self, span: Span) -> None:
        for key, start, end in self._messages.fields(span):
            if key in (tag(2), tag(4)) and self._is_new(key, start, end):
                self._messages.validate(_TYPE if key == tag(2) else _FLAT, start, end)

    def _describe(self, span: Span, into: list[object]) -> None:
        messages = self._messages
        name = messages.text_of(tag(1), span)
        # Older models list their weights among their inputs.
        if len(into) >= MAX_LISTED or (into is self.inputs and hash(name) in self._initializers):
            return
        element, shape = None, None
        for key, start, end in messages.fields(
            *messages.spans(tag(1), *messages.spans(tag(2), span))
        ):
            if key == tag(1, VARINT) and start in ELEMENT_TYPES:
                element = ELEMENT_TYPES[start].name
            elif key == tag(2):
                dims = islice(messages.spans(tag(1), (start, end)), _MAX_DIMS_SHOWN)
                shape = [self._dimension(dim) for dim in dims]
        into.append(tensor_facts(name, element, shape))

    def _dimension(self, span: Span) -> int | str:
        size: int | str = "?"
        for key, start, end in self._messages.fields(span):
            if key == tag(1, VARINT):
                size = signed(start)
            elif key == tag(2):
                size = self._messages.text(start, end)[:MAX_NAME_LENGTH]
        return size

    def _is_new(self, key: int, start: int, end: int) -> bool:
        if end - start > _MAX_REMEMBERED_BYTES:
            return True
        value = key, self._messages.read(start, end)
        if value in self._checked:
            return False
        if len(self._checked) < _MAX_REMEMBERED:
            self._checked.add(value)
        return True


def _node_name(name: str, operator: str) -> str:
    if name:
        return f"node {quoted(name)}"
    return f"a node of type {quoted(operator)}" if operator else "a node"
