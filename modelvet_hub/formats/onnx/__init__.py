"""ONNX models: a graph of operators, with its tensors inside the file or in files beside it.

`check.py` is what the format table calls. `graph.py` walks the graph with its subgraphs and
functions, and `tensors.py` checks the size and the place of each tensor's data.
"""

import re

from modelvet_hub.formats.format import Format
from modelvet_hub.formats.weights_advice import DAMAGED
from modelvet_hub.model.findings import Severity
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "onnx.malformed",
        "File that is not a whole ONNX model",
        "An ONNX runtime cannot parse this file: it is cut short, damaged, encrypted or something "
        "else under that name. Nothing after the fault could be checked.",
        DAMAGED,
        waivable=True,
    ),
    Rule(
        "onnx.tensor-size",
        "Tensor whose data does not fit its shape",
        "A runtime takes a tensor's size from its shape and type. If the data has another size, "
        "the model fails to load, or the runtime reads memory that is not the tensor's.",
        DAMAGED,
        waivable=True,
    ),
    Rule(
        "onnx.external-path",
        "External data outside the model's folder",
        "A tensor can take its data from another file. With a path that leaves the model's folder, "
        "loading the model reads a file of yours into it, or writes one when the model is saved.",
        "Do not load this model, and tell the publisher.",
    ),
    Rule(
        "onnx.external-data",
        "External data that is absent or too short",
        "A tensor takes its data from a file that the repo does not have, or from past the end of "
        "that file. The model will not load.",
        "Ask the publisher to upload the data file again, or pick another export of the model.",
        waivable=True,
    ),
    Rule(
        "onnx.code",
        "Operator that runs or loads code",
        "Most operators only compute. This one calls Python or PyTorch, loads a compiled program, "
        "opens a file or calls a server.",
        "Use another export of the model, or run this one only if you would run a program from "
        "its publisher.",
        waivable=True,
    ),
    Rule(
        "onnx.unknown-domain",
        "Operator from an unknown domain",
        "Neither the ONNX standard, onnxruntime nor the model itself defines this operator. The "
        "model runs only with a plug-in library, which the gate knows nothing about.",
        "See the model card for the library that it needs, and where that comes from.",
        Severity.WARN,
        waivable=True,
    ),
)

# The version of the format, then the tag of a producer, domain, version, comment or graph.
_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]")

FORMAT = Format(
    "onnx",
    f"{__name__}.check",
    lambda name: "model" if name.endswith(".onnx") else None,
    lambda head: bool(_START.match(head)),
    rules=RULES,
    weights=True,
    code_rules=("onnx.code",),
    export=True,
    comes_in_sets=True,
)
