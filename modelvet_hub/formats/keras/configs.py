"""Judging a Keras config: the JSON from which Keras rebuilds a model, object by object.

An object is a dictionary with a `class_name` and a `config`. Keras 3 and the later Keras 2 add the
`module` to import it from. Nothing is imported here: the names alone are judged.
"""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Iterator
from typing import Any

from modelvet_hub.formats.inspection import Inspection
from modelvet_hub.formats.side_files import Members, NotJson, UnreadableJson, parse_json
from modelvet_hub.formats.tally import MAX_LISTED, MAX_NAME_LENGTH, Tally, tensor_facts
from modelvet_hub.formats.tensorflow.operators import REFUSED
from modelvet_hub.model.wording import human_size, quoted

MAX_CONFIG_BYTES = 16 << 20

_KERAS_MODULE = re.compile(
    r"(keras(_hub|_nlp|_cv|_core)?|tf_keras|tensorflow(\.python)?\.keras)(\.(src|api))?(?=\.|\Z)"
)
# The parts of Keras that only compute. Its utils, saving and callbacks reach files and the network.
_COMPUTING_PARTS = frozenset(
    """
    activations applications backbones backend constraints dtype_policies engine feature_column
    initializers layers legacy losses metrics mixed_precision models ops optimizer_v2 optimizers
    premade_models quantizers random regularizers samplers tokenizers trainers
    """.split()  # noqa: SIM905
)
_OTHER_PARTS = frozenset(
    """
    callbacks config datasets export preprocessing saving testing tools utils wrappers
    """.split()  # noqa: SIM905
)
_KNOWN_OUTSIDE_THOSE = ("FeatureSpace", "Feature", "Cross", "gelu_approximate", "clone_initializer")
_FUNCTION_WITH_EFFECTS = re.compile(
    r"(^|_)(load|save|open|read|write|file|path|url|download|extract_archive|import|exec|eval|"
    r"system|popen|unsafe|preset|deserialize|from_config|from_json|from_yaml|pickle|export)(_|\Z)"
    r"|^url|^_*(py|numpy)_func"
)
_HARMLESS_BUILTINS = ("abs", "max", "min", "pow", "round", "sum", "float", "int", "bool", "slice")
# Packages that a config has no reason to take a layer from, and that can run or fetch code.
_NO_LAYERS_IN = sys.stdlib_module_names | {
    *("cloudpickle", "dill", "joblib", "numpy", "pandas", "pip", "requests", "setuptools", "torch")
}
_REFUSED_LAYERS = {
    "TFSMLayer": "loads a SavedModel from a path",
    "ReloadedLayer": "loads a SavedModel from a path",
    "KerasLayer": "loads a TensorFlow Hub model from a path or a URL",
    "TorchModuleWrapper": "unpickles a PyTorch module",
}
_HAS_VOCABULARY = re.compile(r"Lookup|TextVectorization|Tokenizer")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{4096,}={0,2}")  # longer than any path
# Keras 2 wraps any function of TensorFlow's in a layer. These reach files or Python.
_TF_FUNCTION_WITH_EFFECTS = re.compile(
    r"(^|\.)(io\.(?!decode|encode|parse|serialize|is_)|(data|saved_model|summary|train|keras|gfile|"
    r"lookup|autograph|config|profiler|lite|distribute|debugging\.experimental)\.|py_func|"
    r"numpy_function|print\Z|load_|read_file|write_file|matching_files|import_graph_def)"
)


class _Object:
    """One dictionary of a config. Parsers differ on repeated keys, so every copy counts."""

    def __init__(self, members: object) -> None:
        self._members = members if isinstance(members, Members) else ()

    def values(self, key: str) -> list[object]:
        return [value for name, value in self._members if name == key]

    def texts(self, key: str) -> list[str]:
        return [value for value in self.values(key) if isinstance(value, str)]

    def text(self, key: str) -> str:
        return (self.texts(key) or [""])[-1]

    def inner(self, key: str) -> _Object:
        """All the dictionaries under a key, as one."""
        parts = (value for value in self.values(key) if isinstance(value, Members))
        return _Object(Members(member for part in parts for member in part))


class Configs:
    """Judges the configs of one file, and describes the model among them."""

    def __init__(self) -> None:
        self.tally = Tally()
        self._architecture = ""
        self._inputs: list[object] = []
        self._outputs: list[object] = []

    def check(self, data: bytearray, *, is_model: bool) -> None:
        """Judge one JSON text. Only the config that `is_model` is described."""
        try:
            if len(data) > MAX_CONFIG_BYTES:
                raise UnreadableJson(f"it is over the limit of {human_size(MAX_CONFIG_BYTES)}")
            document = parse_json(data)
        except NotJson:
            return  # Keras gets nothing out of it either
        except UnreadableJson as error:
            message = f"The Keras config could not be checked: {error}."
            self.tally.report("keras.unreadable", message)
            return
        top = _Object(document)
        is_keras = bool(top.text("class_name") and top.values("config"))
        for found, owner in _objects(document):
            self._judge(found, owner, is_keras=is_keras or not is_model)
        if is_model and is_keras:
            self._describe(top)

    def inspection(self) -> Inspection:
        if not self._architecture:
            return Inspection("keras", self.tally.findings)
        summary: dict[str, str | int] = {"architecture": self._architecture}
        if self.tally.total:
            summary["layers"] = self.tally.total
        description = {"layers": self.tally.kinds, "inputs": self._inputs, "outputs": self._outputs}
        return Inspection("keras", self.tally.findings, summary, facts={"description": description})

    def _judge(self, found: _Object, owner: str, *, is_keras: bool) -> None:
        subject = f"Layer {quoted(owner)}" if owner else "The config"
        for fault in _faults(found):
            self.tally.report("keras.code", f"{subject} {fault}.")
        is_function = "function" in found.texts("class_name")
        # Other libraries' configs have a class and a module too, but no registered name.
        if not (is_keras or is_function or found.values("registered_name")):
            return
        names = found.texts("config" if is_function else "class_name") or [""]
        registered = found.texts("registered_name")
        is_custom = any(">" in name for name in (names if is_function else registered))
        # Where the first name is not in the module, older loaders look for the registered one.
        others = [name for name in registered if name != "function" and ">" not in name]
        for module in found.texts("module"):
            for name in dict.fromkeys((*names, *others)):
                if not _may_import(module, name):
                    self._report_import(subject, module, name, is_custom=is_custom and not others)

    def _report_import(self, subject: str, module: str, name: str, *, is_custom: bool) -> None:
        full_name = quoted(f"{module}.{name}")
        if _KERAS_MODULE.match(module):
            message = f"{subject} names {full_name}, a part of Keras that can reach files or code."
            self.tally.report("keras.code", message)
        elif is_custom and module.split(".")[0] not in _NO_LAYERS_IN:
            message = f"The model uses {full_name}, which its publisher registered with Keras."
            self.tally.report("keras.custom-module", message)
        else:
            self.tally.report("keras.code", f"{subject} imports {full_name} from outside Keras.")

    def _describe(self, model: _Object) -> None:
        self._architecture = model.text("class_name")[:MAX_NAME_LENGTH]
        settings = model.inner("config")
        # The oldest Sequential models have the list of layers as their config.
        lists = (*settings.values("layers"), *model.values("config"))
        for layer in (_Object(item) for each in lists if isinstance(each, list) for item in each):
            self.tally.count(layer.text("class_name"))
            own = layer.inner("config")
            shapes = [*own.values("batch_shape"), *own.values("batch_input_shape")]
            is_first = layer.text("class_name") == "InputLayer" or self.tally.total == 1
            if shapes and is_first and len(self._inputs) < MAX_LISTED:
                element = own.text("dtype")[:MAX_NAME_LENGTH] or None
                self._inputs.append(tensor_facts(own.text("name"), element, _shape(shapes[0])))
        outputs = _output_names(settings.values("output_layers"))
        self._outputs = [tensor_facts(name, None, None) for name in outputs[:MAX_LISTED]]


def _objects(document: object) -> Iterator[tuple[_Object, str]]:
    """Yield every Keras object at any depth, with the name of the nearest layer."""
    pending = [(document, "")]
    while pending:
        value, owner = pending.pop()
        if isinstance(value, Members):
            found = _Object(value)
            if found.values("class_name"):
                owner = found.inner("config").text("name") or owner
                yield found, owner
            pending += [(inner, owner) for _, inner in reversed(value)]
        elif isinstance(value, list):
            pending += [(item, owner) for item in reversed(value) if isinstance(item, list | tuple)]


def _faults(found: _Object) -> Iterator[str]:
    """Say what an object does besides computing, in words that follow its name."""
    settings = found.inner("config")
    classes = {*found.texts("class_name"), *found.texts("registered_name")}
    classes = {re.split(r"[>.]", name)[-1] for name in classes}
    markers = ("function_type", "output_shape_type", "mask_type")
    if (
        "__lambda__" in classes
        or any("lambda" in settings.texts(key) for key in markers)
        or ("Lambda" in classes and any(map(_is_dumped_function, settings.values("function"))))
    ):
        yield "holds Python bytecode"
    elif "Lambda" in classes:  # Keras 2 looks for a named function in the module beside it
        for module, name in _named_functions(settings):
            if not _may_import(module, name):
                yield f"calls {quoted(f'{module}.{name}')}"
    for name in sorted(classes & _REFUSED_LAYERS.keys()):
        yield f"is a {name}, which {_REFUSED_LAYERS[name]}"
    if any(map(_HAS_VOCABULARY.search, classes)):
        for path in (
            text for key in ("vocabulary", "merges", "proto") for text in settings.texts(key)
        ):
            if not _BASE64.fullmatch(path):
                yield f"reads its vocabulary from the file {quoted(path)}"
    if classes & {"TFOpLambda", "SlicingOpLambda"}:
        for name in settings.texts("function"):
            is_refused_op = "raw_ops." in name and name.rpartition(".")[2] in REFUSED
            if is_refused_op or _TF_FUNCTION_WITH_EFFECTS.search(name):
                yield f"calls {quoted(f'tf.{name}')}, which can reach files or Python"
    for operator in settings.inner("node_def").texts("op"):
        if operator in REFUSED:
            yield f"runs the operator {quoted(operator)}, which {REFUSED[operator].does}"


def _is_dumped_function(value: object) -> bool:
    """Keras 2 stores a function as its code, its defaults and its closure."""
    return isinstance(value, list) or "__tuple__" in _Object(value).texts("class_name")


def _named_functions(settings: _Object) -> Iterator[tuple[str, str]]:
    for key, module_key in (("function", "module"), ("output_shape", "output_shape_module")):
        for module in settings.texts(module_key):
            if _KERAS_MODULE.match(module) or module.split(".")[0] in _NO_LAYERS_IN:
                yield from ((module, name) for name in settings.texts(key))


def _may_import(module: str, name: str) -> bool:
    """Whether it is harmless for a loader to take this name from this module and call it."""
    if module == "__main__":  # only the user's own program can have defined it
        return True
    if module == "builtins":  # Keras files activations and losses there, and looks for those first
        return name in _HARMLESS_BUILTINS or not hasattr(builtins, name)
    if not (package := _KERAS_MODULE.match(module)):
        return False
    *path, name = f"{module[package.end() :]}.{name}".removeprefix(".").split(".")
    if name in _KNOWN_OUTSIDE_THOSE or ">" in name:  # no module has a registered name
        return True
    if path and (path[0] in _OTHER_PARTS or "saving" in path):
        return False
    if name[:1].isupper():
        return True
    return bool(path) and path[0] in _COMPUTING_PARTS and not _FUNCTION_WITH_EFFECTS.search(name)


def _shape(value: Any) -> list[int | str] | None:
    sizes = next(iter(_Object(value).values("items")), value)  # a tuple may be wrapped
    if not isinstance(sizes, list):
        return None
    return [int(n) if isinstance(n, float) and n.is_integer() else "?" for n in sizes[:16]]


def _output_names(values: list[object]) -> list[str]:
    """An output is a list of a layer's name and two numbers, alone or in lists and dictionaries."""
    names, pending = [], values[::-1]
    while pending:
        value = pending.pop()
        if isinstance(value, Members):
            pending += [inner for _, inner in reversed(value)]
        elif isinstance(value, list) and value and isinstance(value[0], str):
            names.append(value[0])
        elif isinstance(value, list):
            pending += reversed(value)
    return names
