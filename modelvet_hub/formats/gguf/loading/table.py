"""Reads `llama_cpp.json`: the keys and tensors that one build requires of each architecture.

Each condition in it is a formula (see `formulas.py`) that may miss a case but raises no false
alarm: where `needed` is true, llama.cpp asked for the tensor in every sample.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

TABLE = Path(__file__).with_name("llama_cpp.json")


class KeySpec(TypedDict, total=False):
    type: str  # that a single value must have
    list: Literal["refused", "per-layer"] | int  # a number is a fixed length
    required: bool
    read: str  # when the key is looked at, if not always


class TensorSpec(TypedDict, total=False):
    needed: str
    unused: str  # when the tensor is one too many
    shape: list[str | dict[str, str]]  # for each dimension a formula, or one for each condition


class Architecture(TypedDict, total=False):
    keys: dict[str, KeySpec]  # beside the common keys, or in their place
    tensors: dict[str, TensorSpec]  # absent if they could not be traced
    limits: list[str]  # names from hyperparameters.py
    window_period: int  # by default, every layer but each nth has a sliding window


class Tokenizer(TypedDict):
    tokens: bool  # whether it needs the list of tokens
    checks_pre_tokenizer: bool
    merges_unless: NotRequired[list[str]]  # it needs merges, except with these pre-tokenizers


class LoaderTable(TypedDict):
    build: str
    tokenizers: dict[str, Tokenizer]
    pre_tokenizers: list[str]
    rope_scaling_types: list[str]
    quantisations: list[str]  # the names of file types and tensor types
    common_keys: dict[str, KeySpec]  # "{arch}" in a key stands for the architecture
    architectures: dict[str, Architecture]


@cache
def load_table() -> LoaderTable:
    table: LoaderTable = json.loads(TABLE.read_bytes())
    return table
