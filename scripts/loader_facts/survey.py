"""Tracing random samples of one architecture until enough of them have loaded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from modelvet_hub.formats.gguf.loading.formulas import LAYER_PREFIX
from scripts.loader_facts.key_facts import form_of_key
from scripts.loader_facts.loader import Loader, Sample, Trace
from scripts.loader_facts.samples import ARCH, LAYER_KEYS, TELLING_VOCABULARY, Sampler, number

_SAMPLES = 420
_RUNNABLE_SAMPLES = 90
_SAMPLES_PER_SPECIAL_DEPTH = 60
_TRIES_PER_SAMPLE = 12
_DEEPEST = 128
_NOT_OF_THE_ARCHITECTURE = ("general.", "split.", "tokenizer.")


class Survey:
    """The traces that loaded, and the simple tests that might explain their differences."""

    def __init__(self, loader: Loader, sampler: Sampler) -> None:
        self.loader, self.sampler = loader, sampler
        self.traces: list[Trace] = []
        self._depth_tests: list[str] = []
        self._collect(_SAMPLES, sampler.free)
        if self.traces:
            self._collect(_RUNNABLE_SAMPLES, sampler.runnable)
            for depth in (depths := self._special_depths()):
                self._collect(_SAMPLES_PER_SPECIAL_DEPTH, partial(sampler.free, depth))
            if depths:  # a key that was first met there must not pass for a sign of that depth
                self._collect(_SAMPLES // 2, sampler.free)

    def _collect(self, count: int, draw: Callable[[], Sample]) -> None:
        goal = len(self.traces) + count
        for _ in range(count * _TRIES_PER_SAMPLE):
            trace = self.loader.trace(draw())
            self._learn_from(trace)
            if trace.loaded:
                self.traces.append(trace)
            if len(self.traces) == goal:
                return

    def _learn_from(self, trace: Trace) -> None:
        sampler = self.sampler
        for key in trace.keys:
            if key not in sampler.keys and not key.startswith(_NOT_OF_THE_ARCHITECTURE):
                sampler.keys[key] = form_of_key(self.loader, trace.sample, key)
        if missed := re.search(r"key not found in model: (\S+?)(llama_|$)", trace.error):
            sampler.missed.add(missed[1].replace(f"{sampler.architecture}.", ARCH, 1))
        sampler.optional_tensors.update(
            pattern for (pattern, _), request in trace.tensors.items() if not request.needed
        )

    def _special_depths(self) -> list[int]:
        """The numbers of layers at which the loader behaves differently, such as for one model."""
        base = max((trace.sample for trace in self.traces), key=_plainness)
        base = base.changed({f"{ARCH}vocab_size": number(TELLING_VOCABULARY)})
        behaviours = {}
        for depth in range(8, _DEEPEST + 1):
            trace = self.loader.trace(base.changed({f"{ARCH}block_count": number(depth)}), layers=1)
            requests = {place: request.needed for place, request in trace.tensors.items()}
            behaviours[depth] = repr((trace.keys, requests))
        usual = Counter(behaviours[depth] for depth in range(8, 48)).most_common(1)[0][0]
        special = [depth for depth, behaviour in behaviours.items() if behaviour != usual]
        if special[-2:] == [_DEEPEST - 1, _DEEPEST]:
            start = max(set(behaviours) - set(special)) + 1
            special = [depth for depth in special if depth <= start]
            self._depth_tests.append(f"block_count >= {start}")
        self._depth_tests += [f"block_count == {depth}" for depth in special]
        return special

    def variables(self) -> list[str]:
        """The numbers that a shape may be made of. Those of the first layer come last."""
        keys = {key.removeprefix(ARCH): spec for key, spec in self.sampler.keys.items()}
        names = [name for name, spec in keys.items() if spec.get("type", "u32") == "u32"]
        lists = [name for name in names if keys[name].get("list") == "per-layer"]
        return [*names, *(f"first('{name}')" for name in lists)]

    def tests(self, *, each_layer: bool, of_tensors: bool = True) -> Iterator[str]:
        """Simple tests, the likeliest first: of two that never differ, the first is used."""
        keys = {key.removeprefix(ARCH): spec for key, spec in self.sampler.keys.items()}
        yield from self.variables()
        yield from (name for name, spec in keys.items() if spec.get("type") == "bool")
        yield from ("expert_count > 1", "rope.scaling.type == 'longrope'", *self._depth_tests)
        for pattern in sorted(self.sampler.optional_tensors) if of_tensors else ():
            if each_layer or not pattern.startswith(LAYER_PREFIX):
                yield f"has('{pattern}')"
        yield from (f"given('{name}')" for name in keys)
        if each_layer:
            yield from ("layer", "layer + 1 == block_count")
            for name in (name for name in LAYER_KEYS if name in keys):
                yield from (f"layer < {name}", f"layer + {name} < block_count")
                yield from (f"(layer + 1) % {name}", f"layer % {name}", f"layer % {name} == 1")
            yield from (f"(layer + 1) % {period}" for period in (2, 3, 4, 6))


def _plainness(sample: Sample) -> tuple[bool, int]:
    """A sample without lists can be given any depth, and one with few zeros shows the most."""
    values = [value for key, value in sample.keys.items() if key.startswith(ARCH)]
    has_lists = any(value.type == "u32" and value.length for value in values)
    return not has_lists, sum(value.content != 0 for value in values)
