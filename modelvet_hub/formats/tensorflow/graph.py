"""Walking a TensorFlow graph and its functions, for operators that do more than compute.

The field numbers are those of saved_model.proto, meta_graph.proto, graph.proto, function.proto,
node_def.proto and attr_value.proto.

Every SavedModel can write checkpoints, but only when its user asks it to save. So a node that
writes one is refused only if loading or calling the model would run it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from modelvet_hub.formats.budget import spend
from modelvet_hub.formats.protobuf import (
    MAX_DEPTH,
    VARINT,
    MalformedMessage,
    Messages,
    Span,
    signed,
    tag,
)
from modelvet_hub.formats.tally import MAX_LISTED, Tally, leaves_its_folder, tensor_facts
from modelvet_hub.formats.tensorflow.operators import (
    CHECKPOINT_WRITERS,
    PRINTERS,
    REFUSED,
    SAMPLER,
    VOCABULARY_READERS,
)
from modelvet_hub.model.wording import quoted

_OPERATOR_NAME = re.compile(r"[A-Z_][\w>]*")
_URL = re.compile(r"[a-z]+://")
_RUN_ON_LOADING = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_LOOKED_INTO = {*REFUSED, *PRINTERS, *VOCABULARY_READERS, SAMPLER}
_ELEMENT_TYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    19: "float16",
}
_MAX_REMEMBERED_BYTES, _MAX_REMEMBERED = 96, 20_000

_NAME, _OPERATOR, _INPUT, _ATTRIBUTE = tag(1), tag(2), tag(3), tag(5)
_KEY, _VALUE = tag(1), tag(2)  # of an entry in a map


class Graphs:
    """What is known of the graphs in one file. It stays valid if a walk ends early."""

    def __init__(self, messages: Messages) -> None:
        self._messages = messages
        self.tally = Tally()
        self.is_graph = False  # other kinds of message have no nodes with operators
        self.parameters = 0
        self.inputs: list[object] = []
        self.outputs: list[object] = []
        self._plain_attributes: set[bytes] = set()
        self._start_graph()

    def _start_graph(self) -> None:
        # What running each node of the top graph, or each function, also runs.
        self._needs: dict[str, list[str]] = defaultdict(list)
        self._writers: dict[str, tuple[str, int]] = {}  # by the node or function that holds them
        self._fed: set[str] = set()  # constants that the loader replaces with a path of its own
        self._describes = not self.is_graph

    def walk_saved_model(self) -> None:
        for meta_graph in self._at(self._messages.whole, 2):
            self._start_graph()
            self._meta_graph(meta_graph)

    def walk_graph_def(self) -> None:
        self._graph(self._messages.whole, frozen=True)

    def _meta_graph(self, span: Span) -> None:
        messages = self._messages
        for asset in (*self._at(span, 6), *self._collection(span, "saved_model_assets", 5, 1, 2)):
            self._fed.update(map(_node_of, self._texts(asset, 1, 1)))
            if leaves_its_folder(path := messages.text_of(tag(2), asset)):
                message = f"The asset {quoted(path)} is outside the model's folder."
                self.tally.report("tensorflow.file-access", message, asset[0])
        self._fed.update(map(_node_of, self._texts(span, 3, 1)))
        for graph in self._at(span, 2):
            self._graph(graph, frozen=False)
        self._signatures(span)
        functions = map(_function_key, self._texts(span, 7, 2, 1))  # of the saved Python objects
        self._refuse_writers_run_by([*map(_node_of, self._entry_points(span)), *functions])

    def _entry_points(self, span: Span) -> Iterator[str]:
        """Yield the nodes that loading or calling the model runs."""
        yield from self._texts(span, 3, 3)  # the saver's restore operation
        for output in self._at(span, 5, 2, 2, 2):  # of each signature: dense, sparse or composite
            yield from self._texts(output, 1)
            yield from (name for part in (1, 2, 3) for name in self._texts(output, 4, part))
            yield from self._texts(output, 5, 2, 1)
        for name in _RUN_ON_LOADING:
            yield from (self._messages.text(*node) for node in self._collection(span, name, 1, 1))

    def _refuse_writers_run_by(self, pending: list[str]) -> None:
        while pending:
            name = pending.pop()
            pending += self._needs.pop(name, ())
            if writer := self._writers.pop(name, None):
                message = f"{writer[0]} writes a checkpoint when the model is loaded or called."
                self.tally.report("tensorflow.file-access", message, writer[1])

    def _graph(self, span: Span, *, frozen: bool) -> None:
        constants: dict[str, Span] = {}
        readers: list[tuple[str, str, int]] = []
        for key, start, end in self._messages.fields(span):
            if key == tag(1):
                self._node((start, end), "", constants, readers, frozen)
            elif key == tag(2):
                for function in self._at((start, end), 1):
                    self._function(function)
        self._refuse_fixed_paths(readers, constants, self._fed)

    def _function(self, span: Span) -> None:
        constants: dict[str, Span] = {}
        readers: list[tuple[str, str, int]] = []
        name = ([*self._texts(span, 1, 1)] or ["?"])[-1]
        for node in self._at(span, 3):
            self._node(node, name, constants, readers, frozen=False)
        self._refuse_fixed_paths(readers, constants, set())

    def _node(
        self,
        span: Span,
        function: str,
        constants: dict[str, Span],
        users: list[tuple[str, str, int]],
        frozen: bool,
    ) -> None:
        """`constants` and `users` collect the nodes that may hold a path and that use one."""
        messages = self._messages
        name = operator = ""
        inputs, called = [], []
        for key, start, end in messages.fields(span):
            if key == _NAME:
                name = messages.text(start, end)
            elif key == _OPERATOR:
                operator = messages.text(start, end)
            elif key == _INPUT:
                spend(1)
                inputs.append(_node_of(messages.text(start, end)))
            elif key == _ATTRIBUTE:
                called += self._functions_in((start, end))
        self.is_graph = self.is_graph or bool(_OPERATOR_NAME.fullmatch(operator))
        if self._describes:
            self.tally.count(operator)
        # An operator may be the name of a function.
        holder = _function_key(function) if function else name
        self._needs[holder] += map(_function_key, (*called, operator))
        if not function:
            self._needs[holder] += inputs
        if operator == "Const":
            constants[name] = span
        if self._describes and not function:
            self._describe(span, name, operator, frozen)
        if operator not in _LOOKED_INTO:
            return
        place = f" in function {quoted(function)}" if function else ""
        subject = f"The operator {quoted(operator)} of node {quoted(name)}{place}"
        if operator in CHECKPOINT_WRITERS:
            self._writers[holder] = (subject, span[0])
            users += [(subject, path, span[0]) for path in inputs[:1]]
        elif operator in VOCABULARY_READERS:
            users += [(subject, path, span[0]) for path in inputs[1:2]]
        elif operator == SAMPLER:
            paths = (
                it for each in self._attribute(span, "vocab_file") for it in self._texts(each, 2)
            )
            if path := next(filter(leaves_its_folder, paths), None):
                self._refuse_path(subject, path, span[0])
        elif operator in PRINTERS:
            self._judge_printer(span, subject)
        elif effect := REFUSED.get(operator):
            self.tally.report(effect.rule, f"{subject} {effect.does}.", span[0])

    def _judge_printer(self, node: Span, subject: str) -> None:
        values = list(self._at(node, 5, 2))
        targets = [
            text for each in values for path in ((2,), (1, 2)) for text in self._texts(each, *path)
        ]
        if target := next(filter(_URL.search, targets), None):
            message = f"{subject} writes to {quoted(target)}."
            self.tally.report("tensorflow.file-access", message, node[0])

    def _refuse_fixed_paths(
        self, users: list[tuple[str, str, int]], constants: dict[str, Span], fed: set[str]
    ) -> None:
        for subject, source, offset in users:
            if source not in constants or source in fed:
                continue
            values = self._attribute(constants[source], "value")
            paths = (path for value in values for path in self._texts(value, 8, 8))
            if path := next(filter(leaves_its_folder, paths), None):
                self._refuse_path(subject, path, offset)

    def _refuse_path(self, subject: str, path: str, offset: int) -> None:
        message = f"{subject} opens {quoted(path)}, which is outside the model's folder."
        self.tally.report("tensorflow.file-access", message, offset)

    def _functions_in(self, attribute: Span, depth: int = 0) -> list[str]:
        """List the functions that an attribute names. Most attributes repeat, and name none."""
        if depth > MAX_DEPTH // 3:
            raise MalformedMessage("its attributes are nested too deeply", attribute[0])
        messages = self._messages
        is_short = attribute[1] - attribute[0] <= _MAX_REMEMBERED_BYTES
        if is_short and (data := messages.read(*attribute)) in self._plain_attributes:
            return []
        functions: list[Span] = []
        for key, start, end in messages.fields(*messages.spans(_VALUE, attribute)):
            if key == tag(10):
                functions.append((start, end))
            elif key == tag(1):
                functions += self._at((start, end), 9)
        names = [name for function in functions for name in self._texts(function, 1)]
        for inner in (each for function in functions for each in self._at(function, 2)):
            names += self._functions_in(inner, depth + 1)
        if is_short and not names and len(self._plain_attributes) < _MAX_REMEMBERED:
            self._plain_attributes.add(data)
        return names

    def _describe(self, node: Span, name: str, operator: str, frozen: bool) -> None:
        # TensorFlow keeps the path of each asset in a variable of text.
        if (
            operator in _VARIABLES
            and self._element_type(6, *self._attribute(node, "dtype")) != "string"
        ):
            for value in self._attribute(node, "shape"):
                self.parameters += _elements(self._shape(*self._at(value, 7)))
        elif frozen and operator == "Const":
            for value in self._attribute(node, "value"):
                self.parameters += _elements(self._shape(*self._at(value, 8, 2)))
        elif frozen and operator == "Placeholder" and len(self.inputs) < MAX_LISTED:
            element = self._element_type(6, *self._attribute(node, "dtype"))
            shapes = [
                each for value in self._attribute(node, "shape") for each in self._at(value, 7)
            ]
            self.inputs.append(tensor_facts(name, element, self._shape(*shapes)))

    def _signatures(self, meta_graph: Span) -> None:
        """Describe the default signature, or else the first that is not TensorFlow's own."""
        named = {self._messages.text_of(_KEY, entry): entry for entry in self._at(meta_graph, 5)}
        names = sorted(named, key=lambda name: (name != "serving_default", name[:2] == "__", name))
        if not (self._describes and names):
            return
        for number, into in ((1, self.inputs), (2, self.outputs)):
            for entry in islice(self._at(named[names[0]], 2, number), MAX_LISTED):
                name = self._messages.text_of(_KEY, entry)
                element = self._element_type(2, *self._at(entry, 2))
                into.append(tensor_facts(name, element, self._shape(*self._at(entry, 2, 3))))

    def _element_type(self, number: int, *spans: Span) -> str | None:
        codes = (code for code, _ in self._messages.spans(tag(number, VARINT), *spans))
        return _ELEMENT_TYPES.get(next(codes, 0))

    def _shape(self, *spans: Span) -> list[int | str] | None:
        if not spans or any(self._messages.spans(tag(3, VARINT), *spans)):  # the rank is unknown
            return None
        sizes = (
            next((signed(size) for size, _ in self._messages.spans(tag(1, VARINT), dim)), 0)
            for dim in islice(self._messages.spans(tag(2), *spans), 16)
        )
        return [size if size >= 0 else "?" for size in sizes]

    def _attribute(self, node: Span, name: str) -> Iterator[Span]:
        return self._in_map(node, 5, name)

    def _collection(self, meta_graph: Span, name: str, *path: int) -> Iterator[Span]:
        return (
            item for each in self._in_map(meta_graph, 4, name) for item in self._at(each, *path)
        )

    def _in_map(self, span: Span, number: int, key: str) -> Iterator[Span]:
        for entry in self._at(span, number):
            if self._messages.text_of(_KEY, entry) == key:
                yield from self._at(entry, 2)

    def _at(self, span: Span, number: int, *further: int) -> Iterator[Span]:
        """Yield every value at the end of a path of field numbers."""
        for found in self._messages.spans(tag(number), span):
            yield from self._at(found, *further) if further else (found,)

    def _texts(self, span: Span, *path: int) -> Iterator[str]:
        return (self._messages.text(*found) for found in self._at(span, *path))


def _node_of(tensor: str) -> str:
    """Return the node's name from that of one of its outputs, as in "^save/Const:0"."""
    return tensor.lstrip("^").partition(":")[0]


def _function_key(name: str) -> str:
    """Keep a function apart from a node of the same name. Many nodes are named as an operator."""
    return f"{name}()"


def _elements(shape: list[int | str] | None) -> int:
    count = 0 if shape is None else 1
    for size in shape or ():
        count = min(count * size, 1 << 63) if isinstance(size, int) else 0
    return count
