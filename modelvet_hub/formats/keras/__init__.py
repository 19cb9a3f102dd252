"""Keras models, whose JSON config tells the loader which classes to build and functions to call.

`configs.py` judges such a config, wherever it came from. `check.py` finds it in a JSON file or in
a SavedModel's `keras_metadata.pb`. The checks of zip and HDF5 find it in `.keras` and `.h5` files.
"""

from modelvet_hub.formats import configs as json_configs
from modelvet_hub.formats.format import Format
from modelvet_hub.model.findings import Severity
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "keras.code",
        "Keras model that runs code or reaches files",
        "A Keras config can hold Python bytecode, import any module, and name layers and functions "
        "that open files, download or unpickle. All of that happens as the model is loaded. "
        "Keras's own guard has been bypassed (CVE-2025-1550) and was ignored for .h5 "
        "(CVE-2025-9905).",
        "Load only the weights into a model that you build yourself, or load this one only if you "
        "would run a program from its publisher.",
        waivable=True,
    ),
    Rule(
        "keras.custom-module",
        "Custom layer from a module outside Keras",
        "The model uses a class or function that its publisher registered with Keras. If your "
        "program has not registered it too, an older Keras imports the module that it names.",
        "Import the package that defines it before you load the model, and use a current Keras.",
        Severity.WARN,
        waivable=True,
    ),
    Rule(
        "keras.unreadable",
        "Keras config that could not be checked",
        "The config is damaged or over a cap, and what was not read could hold code.",
        "Ask the publisher to save the model again.",
        waivable=True,
    ),
)

METADATA, CONFIG = "metadata", "config"
# A model's own config, and those of a keras_hub preset.
_CONFIG_NAMES = {
    f"{stem}.json"
    for stem in ("config", "task", "preprocessor", "image_converter", "audio_converter")
}


def by_name(name: str) -> str | None:
    if name == "keras_metadata.pb":
        return METADATA
    return CONFIG if name in _CONFIG_NAMES else None


FORMAT = Format(
    "keras",
    f"{__name__}.check",
    by_name,
    json_configs.by_content,
    rules=RULES,
    weights=True,
    code_rules=("keras.code",),
    export=True,
)
