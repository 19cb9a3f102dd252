"""JSON configs: the files that tell a loader how to build a model, and what else to open.

`check.py` judges a config and its chat templates. `keys.py` finds the keys that load code or name
other files, and `sizes.py` records the sizes that the config gives the model.
"""

import json
import re

from modelvet_hub.formats.format import Format
from modelvet_hub.formats.inspection import Role
from modelvet_hub.model.findings import Severity
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "config.loads-code",
        "Config that loads code without consent",
        "Some versions of transformers obey config keys that fetch and import a kernel repo "
        "(CVE-2026-4372) or switch on trust_remote_code (CVE-2026-5241), whatever the caller said. "
        "Some versions of sentence-transformers call any function named as an activation.",
        "Take the model from another publisher, or read the code it names before you load it.",
        waivable=True,
    ),
    Rule(
        "config.unreadable",
        "Config or index that could not be checked",
        "Loaders act on this file. One that is not JSON, or is over a cap, could hide a chat "
        "template, a path or a key that loads code from the checks.",
        "Read the file yourself, or ask the publisher to repair it.",
        waivable=True,
    ),
    Rule(
        "repo.remote-code",
        "Repo with Python code of its own",
        "Loaders run a repo's Python code when given trust_remote_code=True, and some have run it "
        "from a local folder without being asked. The gate does not judge that code.",
        "Read the code before you load the model, and pin the revision that you read.",
        severity=Severity.WARN,
        waivable=True,
    ),
)

# The kinds of config that the check treats differently.
MODEL, MODULES, PIPELINE, OTHER = "model", "modules", "pipeline", "other"

# A config.json can redirect transformers to `config.<version>.json`.
_MODEL_NAME = re.compile(r"config(\..*)?\.json", re.DOTALL)
_OTHER_NAME = re.compile(
    r"(chat_template|config_sentence_transformers|special_tokens_map"
    r"|((audio_)?tokenizer|(video_)?(pre)?processor|generation|adapter|sentence_\w+)_config)\.json"
)


def by_name(name: str) -> str | None:
    if _MODEL_NAME.fullmatch(name):
        return MODEL
    if name in ("model_index.json", "modular_model_index.json"):
        return PIPELINE
    if name == "modules.json":
        return MODULES
    return OTHER if _OTHER_NAME.fullmatch(name) else None


def by_content(head: bytes) -> bool:
    """Whether the file could be a JSON object or list, in any encoding that Python reads."""
    encoding = json.detect_encoding(head)
    # Decoding binary data is slow, and the first few bytes nearly always tell.
    texts = (part.decode(encoding, "replace").lstrip() for part in (head[:64], head))
    return next(filter(None, texts), "")[:1] in ("{", "[", "")


FORMAT = Format(
    "config",
    f"{__name__}.check",
    by_name,
    by_content,
    rules=RULES,
    role=(Role.CONFIG, MODEL),
    gives_roles=(MODEL, MODULES, PIPELINE),
)
