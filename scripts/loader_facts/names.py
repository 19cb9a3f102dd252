"""The architectures, tokenizers and pre-tokenizers that a build knows.

llama.cpp has no list of them to ask for. So each word in its library and in the `gguf` package is
tried, and those that it does not call unknown are kept.
"""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

import gguf

from modelvet_hub.formats.gguf.loading.table import KeySpec, Tokenizer
from scripts.loader_facts.key_facts import form_of_key
from scripts.loader_facts.loader import Loader, Sample
from scripts.loader_facts.samples import ARCH, number, strings, text

_MODEL, _PRE, _TOKENS, _MERGES = (
    f"tokenizer.ggml.{name}" for name in ("model", "pre", "tokens", "merges")
)
_PLAIN = Sample(
    "gpt2",
    {
        f"{ARCH}block_count": number(1),
        f"{ARCH}context_length": number(32),
        f"{ARCH}embedding_length": number(8),
        f"{ARCH}attention.layer_norm_epsilon": number(1)._replace(type="f32"),
        _MODEL: text("gpt2"),
        _TOKENS: strings(200),
        _MERGES: strings(1),
    },
)
_LISTS = ("tokens", "merges", "scores", "token_type")  # formats/gguf/tokenizer.py judges these


class Names:
    def __init__(self, loader: Loader, prefix: Path) -> None:
        self._loader, self._prefix = loader, prefix
        self._words = _words_in(prefix / "lib/libllama.so") | {*gguf.MODEL_ARCH_NAMES.values()}

    def architectures(self) -> list[str]:
        unknown = re.compile(r"(unknown|unsupported) (model )?architecture|CLIP cannot")
        return [
            word
            for word in sorted(self._words)
            if not unknown.search(self._loader.trace(Sample(word, {})).error)
        ]

    def pre_tokenizers(self) -> list[str]:
        return self._known(_PRE, "unknown pre-tokenizer")

    def tokenizers(self, pre_tokenizers: list[str]) -> dict[str, Tokenizer]:
        found = {}
        for name in self._known(_MODEL, "unknown tokenizer"):
            sample = _PLAIN.changed({_MODEL: text(name)})
            found[name] = tokenizer = Tokenizer(
                tokens=self._says("cannot find tokenizer vocab", sample, {_TOKENS: None}),
                checks_pre_tokenizer=self._says("unknown pre-", sample, {_PRE: text("?")}),
            )
            bare, complaint = sample.changed({_MERGES: None}), "cannot find tokenizer merges"
            if self._says(complaint, bare, {}):
                tokenizer["merges_unless"] = [
                    pre
                    for pre in pre_tokenizers
                    if not self._says(complaint, bare, {_PRE: text(pre)})
                ]
        return found

    def rope_scaling_types(self) -> list[str]:
        key = f"{ARCH}rope.scaling.type"
        words = sorted(word for word in self._words if word.isalpha())
        return [it for it in words if self._loader.trace(_PLAIN.changed({key: text(it)})).loaded]

    def quantisations(self) -> list[str]:
        """These alone are declared in the public headers."""
        headers = (self._prefix / "include" / name for name in ("llama.h", "ggml.h"))
        declared = r"(?m)^ +(?:LLAMA_FTYPE_MOSTLY|GGML_TYPE)_(?!COUNT)(\w+) += \d"
        return sorted({name for it in headers for name in re.findall(declared, it.read_text())})

    def general_keys(self) -> dict[str, KeySpec]:
        """The forms of the keys that belong to no architecture."""
        asked = self._loader.trace(_PLAIN).keys
        keys = [key for key in asked if key.startswith(("tokenizer.", "general.name"))]
        forms = {
            key: form_of_key(self._loader, _PLAIN, key) for key in keys if not key.endswith(_LISTS)
        }
        bare = self._loader.trace(_PLAIN.changed({_MODEL: text("none")})).keys
        with_tokens = "tokenizer.ggml.model != 'none' and tokenizer.ggml.model != 'no_vocab'"
        return {
            key: form if key in bare else form | {"read": with_tokens}
            for key, form in forms.items()
            if form
        }

    def _known(self, key: str, complaint: str) -> list[str]:
        words = sorted(self._words)
        return [word for word in words if not self._says(complaint, _PLAIN, {key: text(word)})]

    def _says(self, complaint: str, sample: Sample, changes: dict) -> bool:
        return complaint in self._loader.load_vocabulary(sample.changed(changes)).log


def _words_in(library: Path) -> set[str]:
    """The ends of the library's strings, since a linker stores one string as another's end."""
    command = ["objcopy", "-O", "binary", "--only-section=.rodata", library, "/dev/stdout"]
    data = subprocess.run(command, capture_output=True, check=True).stdout
    ends = {end.decode() for end in re.findall(rb"([A-Za-z0-9._-]{2,32})\0", data)}
    return {end[start:] for end in ends for start in range(len(end) - 1) if end[start].isalnum()}
