"""TensorFlow Lite (LiteRT) models. `check.py` is what the format table calls.

Their built-in operators only compute. A Flex operator runs one of TensorFlow's, and is judged by
the rules for TensorFlow graphs.
"""

from modelvet_hub.formats.format import Format
from modelvet_hub.formats.weights_advice import DAMAGED
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "tflite.malformed",
        "File that is not a whole TFLite model",
        "The file is cut short, damaged or something else under that name, so its operators could "
        "not all be checked.",
        DAMAGED,
        waivable=True,
    ),
)


def by_content(head: bytes) -> bool:
    return head.startswith(b"TFL3", 4)


FORMAT = Format(
    "tflite",
    f"{__name__}.check",
    lambda name: "model" if name.endswith(".tflite") else None,
    by_content,
    rules=RULES,
    weights=True,
    code_rules=("tensorflow.code", "tensorflow.file-access"),
    export=True,
)
