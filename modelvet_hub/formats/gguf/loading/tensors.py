"""Comparing a model's tensors with those that llama.cpp asks for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

from modelvet_hub.formats.gguf.loading.formulas import LAYER_PREFIX, Variables, formula
from modelvet_hub.formats.gguf.loading.header import ModelHeader, Shape
from modelvet_hub.formats.gguf.loading.table import TensorSpec
from modelvet_hub.model.wording import counted, quoted, some

_LAYER_TENSOR = re.compile(r"blk\.(0|[1-9][0-9]*)\.")
_SCALES = (".scale", ".input_scale")  # nearly any weight may have these


class TensorComparison:
    """Sorts the tensors into those that are missing, surplus and misshapen."""

    def __init__(
        self, header: ModelHeader, layers: Sequence[Variables], specs: Mapping[str, TensorSpec]
    ) -> None:
        self._header = header
        self._layer_count = len(layers)
        self._missing: list[str] = []
        self._surplus: list[str] = []
        self._misshapen: list[str] = []

        unclaimed = dict(header.tensors)
        for name, spec, variables in _places(layers, specs):
            shape = unclaimed.pop(name, None)
            if shape is None:
                if "needed" in spec and formula(spec["needed"])(variables):
                    self._missing.append(name)
            elif "unused" in spec and formula(spec["unused"])(variables):
                self._surplus.append(name)
            elif "shape" in spec and (problem := _wrong_shape(shape, spec, variables)):
                self._misshapen.append(f"tensor {quoted(name)} {problem}")
        self._surplus += [name for name in unclaimed if not name.endswith(_SCALES)]

    def missing(self) -> str | None:
        """A clause about the missing tensors. Whole layers are named before single tensors."""
        if not self._missing:
            return None
        empty = sorted(layers_of(self._missing) - layers_of(self._header.tensors))
        tensors = f"{counted(len(self._missing), 'tensor')}: {some(self._missing, 3)}"
        if not empty:
            return f"it lacks {tensors}"
        more = f" and {len(empty) - 1:,} more" if empty[1:] else ""
        return (
            f"block_count is {self._layer_count:,}, but there is nothing of layer "
            f"{empty[0]:,}{more}, so it lacks {tensors}"
        )

    def surplus(self) -> str | None:
        if not self._surplus:
            return None
        clause = (
            f"it has {counted(len(self._surplus), 'tensor')} that the architecture "
            f"'{self._header.architecture}' does not use: {some(self._surplus, 3)}"
        )
        last = max(layers_of(self._surplus), default=0)
        if last >= self._layer_count:
            return f"block_count is {self._layer_count:,}, so {clause}"
        return clause

    def misshapen(self) -> str | None:
        if not self._misshapen:
            return None
        others = len(self._misshapen) - 1
        more = f" ({counted(others, 'more tensor')} likewise)" if others else ""
        return self._misshapen[0] + more


def _places(
    layers: Sequence[Variables], specs: Mapping[str, TensorSpec]
) -> Iterator[tuple[str, TensorSpec, Variables]]:
    """Each name that the architecture may use, with what is known about it."""
    in_layers = []
    for pattern, spec in specs.items():
        if pattern.startswith(LAYER_PREFIX):
            in_layers.append((pattern.removeprefix(LAYER_PREFIX), spec))
        else:
            yield pattern, spec, layers[0]
    for number, variables in enumerate(layers):
        for rest, spec in in_layers:
            yield f"blk.{number}.{rest}", spec, variables


def _wrong_shape(shape: Shape, spec: TensorSpec, variables: Variables) -> str | None:
    for index, (actual, cases) in enumerate(zip_longest(shape, spec["shape"])):
        if isinstance(cases, dict):
            text = next((text for when, text in cases.items() if formula(when)(variables)), None)
        else:
            text = cases or "1"
        if text and (wanted := formula(text)(variables)) != (1 if actual is None else actual):
            source = "" if text.isdigit() else f" ({_in_plain_words(text)})"
            dimensions = " x ".join(f"{length:,}" for length in shape) or "a single number"
            return f"is {dimensions}, but dimension {index + 1} must be {wanted:,}{source}"
    return None


def _in_plain_words(text: str) -> str:
    return re.sub(r"first\('(.*?)'\)", r"\1", text).replace("vocabulary", "the number of tokens")


def layers_of(names: Iterable[str]) -> set[int]:
    """The numbers of the layers that these tensors belong to."""
    return {int(match[1]) for match in map(_LAYER_TENSOR.match, names) if match}
