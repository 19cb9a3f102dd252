"""YAML configs, which can make a loader call functions: through tags, or through Hydra's targets.

`check.py` follows the parser's events and constructs nothing. `names.py` says which Python names
lead to running code or touching files.
"""

from modelvet_hub.formats.format import Format
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "yaml.code",
        "YAML config that calls code",
        "PyYAML's Python tags, Hydra's _target_ and their like make a loader import a name and "
        "call it with the config's arguments. This one names something that can run commands or "
        "touch files, or works out the name only while it loads.",
        "Take the model from another publisher, or read that line before you load the config.",
        waivable=True,
    ),
)

FORMAT = Format(
    "yaml",
    f"{__name__}.check",
    lambda name: "yaml" if name.endswith((".yaml", ".yml")) else None,
    rules=RULES,
)
