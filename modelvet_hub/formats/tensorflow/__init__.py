"""TensorFlow graphs: a SavedModel's `saved_model.pb`, and a bare GraphDef such as a frozen model.

`check.py` is what the format table calls. `graph.py` walks the nodes and functions, `operators.py`
lists the operators that do more than compute, and `text_format.py` reads the `.pbtxt` spelling.
"""

import re

from modelvet_hub.formats.format import Format
from modelvet_hub.formats.weights_advice import DAMAGED
from modelvet_hub.model.rule import Rule

_ONLY_IF_TRUSTED = (
    "Use another version of the model, or run this one only if you would run a program from its "
    "publisher."
)
RULES: tuple[Rule, ...] = (
    Rule(
        "tensorflow.file-access",
        "Graph that reaches files or the network",
        "A TensorFlow graph is a program. Besides saving and restoring its own variables, this "
        "one reads, writes or lists files, or sends data elsewhere, with your rights.",
        _ONLY_IF_TRUSTED,
        waivable=True,
    ),
    Rule(
        "tensorflow.code",
        "Graph that calls Python",
        "This operator calls a Python function of the process that runs the graph, or runs a graph "
        "that is only made at run time. What that does cannot be told from the file.",
        _ONLY_IF_TRUSTED,
        waivable=True,
    ),
    Rule(
        "tensorflow.malformed",
        "File that is not a whole SavedModel",
        "TensorFlow cannot parse this file, or it is over a cap. Nothing after that point could be "
        "checked.",
        DAMAGED,
        waivable=True,
    ),
)

SAVED_MODEL, SAVED_MODEL_TEXT, GRAPH, GRAPH_TEXT = "saved model", "saved text", "graph", "text"
_KINDS = {
    "saved_model.pb": SAVED_MODEL,
    "saved_model.pbtxt": SAVED_MODEL_TEXT,
    "keras_metadata.pb": None,
    "fingerprint.pb": None,
    "graph.pbtxt": None,  # a training run's log for TensorBoard, with its input pipeline
}
# A SavedModel's version and first graph; or a graph's first node, with its name and operator.
_START = re.compile(
    rb"\x08\x01\x12|\x0a[\x80-\xff]{0,4}[\x01-\x7f]\x0a[\x01-\x7f][\w./-]+\x12[\x01-\x7f][A-Z]"
)


def by_name(name: str) -> str | None:
    if name in _KINDS:
        return _KINDS[name]
    if name.endswith(".pbtxt"):
        return GRAPH_TEXT
    return GRAPH if name.endswith((".pb", ".graphdef")) else None


FORMAT = Format(
    "tensorflow",
    f"{__name__}.check",
    by_name,
    lambda head: bool(_START.match(head)),
    rules=RULES,
    weights=True,
    code_rules=("tensorflow.code", "tensorflow.file-access"),
    export=True,
)
