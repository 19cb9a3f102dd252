"""The rules for checkpoints that are delivered as safetensors."""

from modelvet_hub.model.findings import Severity
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "convert.converted",
        "Pickle delivered as safetensors",
        "Conversion was asked for, and this pickle holds only named tensors. They are delivered "
        "as safetensors, and the pickle is neither loaded nor kept.",
        "Load the converted file. Code that opens the pickle by its name will not find it.",
        severity=Severity.NOTE,
        waivable=True,
    ),
    Rule(
        "convert.failed",
        "Checkpoint whose data contradicts its header",
        "The checkpoint's header promised tensors that could be converted, but the rest of the "
        "file does not hold them as described.",
        "Pick another upload of the model, and tell the publisher.",
    ),
)
