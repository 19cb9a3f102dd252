"""Judging a TFLite model by its operators. The slots are those of TensorFlow Lite's schema.fbs."""

from __future__ import annotations

from itertools import islice
from math import prod

from modelvet_hub.formats.impostors import identify
from modelvet_hub.formats.inspection import Candidate, Inspection
from modelvet_hub.formats.protobuf import MalformedMessage, Messages, tag
from modelvet_hub.formats.sources import InMemory, OutOfRequests
from modelvet_hub.formats.tally import MAX_LISTED, Tally, allowance_of, tensor_facts
from modelvet_hub.formats.tensorflow.operators import REFUSED
from modelvet_hub.formats.tflite import by_content
from modelvet_hub.formats.tflite.flatbuffer import MalformedBuffer, Pages, Table, flexbuffer_text
from modelvet_hub.formats.tflite.operators import BUILTIN_NAMES, ELEMENT_TYPES
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import quoted

_FLEX = "Flex"
_MAX_DIMS = 16
# The slots of Model, OperatorCode, SubGraph, Operator and Tensor.
_OPERATOR_CODES, _SUBGRAPHS = 1, 2
_NARROW_CODE, _CUSTOM_NAME, _WIDE_CODE = 0, 1, 3
_TENSORS, _INPUTS, _OUTPUTS, _OPERATORS = 0, 1, 2, 3
_CODE_INDEX, _RESULTS, _CUSTOM_OPTIONS, _INTERMEDIATES, _OPTIONS_OFFSET, _OPTIONS_SIZE = (
    0,
    2,
    5,
    8,
    9,
    10,
)
_SHAPE, _TYPE, _NAME, _IS_VARIABLE, _SHAPE_SIGNATURE = 0, 1, 3, 5, 7


def inspect(file: Candidate) -> Inspection | None:
    model = _Model(Pages(file.source))
    try:
        if not by_content(file.head):
            raise MalformedBuffer("it lacks the mark TFL3")
        with allowance_of(file):
            model.walk()
    except (MalformedBuffer, MalformedMessage) as error:
        if not file.kind:  # such as the first piece of a large file
            return Inspection("unknown", model.tally.findings)
        fault = Finding("tflite.malformed", f"This file cannot be read as a TFLite model: {error}.")
        if impostor := identify(file.head, file.source.size, "TFLite"):
            fault = Finding(fault.rule, impostor.message, advice=impostor.advice)
        return Inspection("tflite", (*model.tally.findings, fault))
    except OutOfRequests:
        return Inspection("tflite", model.tally.findings, unread="the rest of its operators")
    summary: dict[str, str | int] = {"nodes": model.tally.total, "parameters": model.parameters}
    description = {"operators": model.tally.kinds, "inputs": model.inputs, "outputs": model.outputs}
    return Inspection("tflite", model.tally.findings, summary, facts={"description": description})


class _Model:
    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self.tally = Tally()
        self.parameters = 0
        self.inputs: list[object] = []
        self.outputs: list[object] = []
        self._refused: set[str] = set()

    def walk(self) -> None:
        root = Table.root(self._pages)
        names = [_operator_name(code) for code in root.tables(_OPERATOR_CODES)]
        for name in names:
            if name.startswith(_FLEX):
                self._judge(name, name.removeprefix(_FLEX))
        for number, subgraph in enumerate(root.tables(_SUBGRAPHS)):
            computed = set(subgraph.integers(_INPUTS))
            for operator in subgraph.tables(_OPERATORS):
                if (index := operator.number(_CODE_INDEX, "<I")) >= len(names):
                    raise MalformedBuffer("a node has an operator that the model does not list")
                self.tally.count(names[index])
                computed.update(operator.integers(_RESULTS), operator.integers(_INTERMEDIATES))
                if names[index].startswith(_FLEX):
                    self._judge(names[index], self._flex_operator(operator))
            self._describe(subgraph, computed, is_main=number == 0)

    def _flex_operator(self, operator: Table) -> str:
        """Return the operator that really runs, which a TensorFlow node in the options names."""
        options = operator.data(_CUSTOM_OPTIONS)
        if (offset := operator.number(_OPTIONS_OFFSET, "<Q")) > 1:  # after the end of a large model
            options = self._pages.read(offset, operator.number(_OPTIONS_SIZE, "<Q"))
        if not options:
            return ""
        node = Messages(InMemory(flexbuffer_text(options, 1)))
        return node.text_of(tag(2), node.whole)

    def _judge(self, name: str, operator: str) -> None:
        if (effect := REFUSED.get(operator)) and operator not in self._refused:
            self._refused.add(operator)
            message = (
                f"The operator {quoted(name)} runs TensorFlow's {operator}, which {effect.does}."
            )
            self.tally.report(effect.rule, message)

    def _describe(self, subgraph: Table, computed: set[int], *, is_main: bool) -> None:
        """Count as parameters the tensors that are neither given nor computed."""
        ends = [
            subgraph.integers(slot)[:MAX_LISTED] if is_main else [] for slot in (_INPUTS, _OUTPUTS)
        ]
        wanted, described = {*ends[0], *ends[1]}, {}
        for index, tensor in enumerate(subgraph.tables(_TENSORS)):
            if index in wanted:
                described[index] = _tensor_facts(tensor)
            elif index not in computed and not tensor.number(_IS_VARIABLE, "<B"):
                self.parameters += min(abs(prod(tensor.integers(_SHAPE)[:_MAX_DIMS])), 1 << 63)
        for indexes, into in zip(ends, (self.inputs, self.outputs), strict=True):
            into += (described[index] for index in indexes if index in described)


def _operator_name(code: Table) -> str:
    if custom := code.data(_CUSTOM_NAME).partition(b"\0")[0]:
        return custom[:256].decode(errors="replace")
    number = max(code.number(_NARROW_CODE, "<b"), code.number(_WIDE_CODE, "<i"))
    return BUILTIN_NAMES[number] if 0 <= number < len(BUILTIN_NAMES) else f"BUILTIN_{number}"


def _tensor_facts(tensor: Table) -> object:
    sizes = tensor.integers(_SHAPE_SIGNATURE) or tensor.integers(_SHAPE)
    code = tensor.number(_TYPE, "<B")
    return tensor_facts(
        tensor.data(_NAME).decode(errors="replace"),
        ELEMENT_TYPES[code] if code < len(ELEMENT_TYPES) else None,
        [size if size >= 0 else "?" for size in islice(sizes, _MAX_DIMS)],
    )
