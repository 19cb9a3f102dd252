"""Showing a sample to llama.cpp: tracing what it asks for, or running it as a tiny model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from modelvet_hub.formats.gguf.loading.formulas import LAYER_PREFIX
from modelvet_hub.formats.gguf.loading.header import ModelHeader, Shape, Value
from testkit import headers
from testkit.llama_cpp import Run, Runner
from testkit.models import gguf_header

_TAGS = {"u32": headers.U32, "i32": headers.I32, "f32": headers.F32, "bool": headers.BOOL}
_TAGS["u64"] = headers.U64
_FIRST_TOKENS = ["<unk>", "<s>", "</s>", "\N{LOWER ONE EIGHTH BLOCK}", "a", "\n"]
_ALL_LAYERS = 512
_LARGEST_MODEL = 1 << 28  # bytes


@dataclass(frozen=True)
class Sample:
    """A header to try. It has whichever tensors llama.cpp asks for, but for the absent ones."""

    architecture: str
    keys: Mapping[str, Value]  # named as in the table, with "{arch}"
    absent: frozenset[str] = frozenset()  # patterns or names of optional tensors

    def changed(self, changes: Mapping[str, Value | None]) -> Sample:
        """The same sample with some keys set, or removed where the value is None."""
        keys = {key: value for key, value in {**self.keys, **changes}.items() if value}
        return replace(self, keys=keys)

    def header(self, tensors: Mapping[str, Shape] | None = None) -> ModelHeader:
        keys = {key.format(arch=self.architecture): value for key, value in self.keys.items()}
        keys["general.architecture"] = Value("string", None, self.architecture)
        return ModelHeader(keys, tensors or {})


class Request(NamedTuple):
    needed: bool
    shape: Shape  # empty where llama.cpp does not compare it


@dataclass
class Trace:
    sample: Sample
    loaded: bool
    error: str = ""
    keys: dict[str, None] = field(default_factory=dict)  # in the order of asking
    tensors: dict[tuple[str, int], Request] = field(default_factory=dict)  # by pattern and layer
    peeked: bool = False

    def tensors_to_write(self) -> dict[str, Shape]:
        tensors = {}
        for (pattern, layer), (needed, shape) in self.tensors.items():
            name = name_at(pattern, layer)
            if needed or (not {pattern, name} & self.sample.absent and min(shape, default=1) > 0):
                tensors[name] = shape or (1,)
        return tensors


class Loader:
    def __init__(self, tracer: Runner, runner: Runner, scratch: Path) -> None:
        self._tracer, self._runner, self._scratch = tracer, runner, scratch

    def trace(self, sample: Sample, layers: int = _ALL_LAYERS) -> Trace:
        options = {"trace.layers": layers, "trace.absent": sorted(sample.absent)}
        self._write(*gguf_header(_encoded(sample) | options, {}))
        ran, log = self._tracer.run(self._scratch)
        trace = Trace(sample, ran)
        for line in log.splitlines():
            kind, _, rest = line.partition(" ")
            if kind == "tensor":
                pattern, layer, needed, *shape = rest.split()
                place, request = (pattern, int(layer)), Request(needed == "1", (*map(int, shape),))
                first = trace.tensors.setdefault(place, request)
                if request.needed and not first.needed:
                    trace.tensors[place] = first._replace(needed=True)
            elif kind == "key":
                own = rest.removeprefix(f"{sample.architecture}.")
                trace.keys[rest if own == rest else f"{{arch}}.{own}"] = None
            elif kind == "peek":
                trace.peeked = True
            else:
                trace.error += line
        return trace

    def run(self, trace: Trace, context: int = 32) -> Run:
        """Write the traced model with weights of zero, and run it."""
        tensors = trace.tensors_to_write()
        if not trace.loaded or any(min(shape) < 0 for shape in tensors.values()):
            return Run(False, trace.error)
        header, size = gguf_header(_encoded(trace.sample), tensors)
        if size > _LARGEST_MODEL:  # a size has wrapped around
            return Run(False, "")
        self._write(header, size)
        return self._runner.run(self._scratch, context)

    def load_vocabulary(self, sample: Sample) -> Run:
        self._write(*gguf_header(_encoded(sample), {}))
        return self._runner.run(self._scratch, context=0)

    def _write(self, header: bytes, zeros: int) -> None:
        self._scratch.unlink(missing_ok=True)  # overwriting makes some file systems wait for disk
        with self._scratch.open("wb") as file:
            file.write(header)
            file.truncate(len(header) + zeros)


def name_at(pattern: str, layer: int) -> str:
    return pattern.replace(LAYER_PREFIX, f"blk.{layer}.")


def _encoded(sample: Sample) -> dict[str, object]:
    return {key: _encode(value) for key, value in sample.header().keys.items()}


def _encode(value: Value) -> object:
    """Floats are all 1, and lists of strings are all tokens."""
    if value.type == "string" and value.length is not None:
        return [*_FIRST_TOKENS, *(f"t{n}" for n in range(value.length))][: value.length]
    if value.type == "string":
        return value.content
    if value.length is None:
        return headers.number(_TAGS[value.type], 1 if value.content is None else value.content)
    return headers.numbers(_TAGS[value.type], value.content or [1] * value.length)
