"""What only shows when a model runs: limits, vital tensors, and the layers with a window."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from modelvet_hub.formats.gguf.loading.formulas import Variables, formula
from modelvet_hub.formats.gguf.loading.header import ModelHeader
from modelvet_hub.formats.gguf.loading.hyperparameters import LIMITS
from scripts.loader_facts.loader import Sample, Trace, name_at
from scripts.loader_facts.samples import ARCH, with_values
from scripts.loader_facts.survey import Survey

_MODELS = 10
_TRIES = 200
_LEAST_FAILURES = 8

_HEADS, _KV_HEADS = "attention.head_count", "attention.head_count_kv"
_KEY, _VALUE, _ROPE = "attention.key_length", "attention.value_length", "rope.dimension_count"
_EXPERTS, _USED = "expert_count", "expert_used_count"
_GROUPS, _GROUPS_USED = "expert_group_count", "expert_group_used_count"

# For each limit, ways to break it: the keys to set to a formula's value, or to remove.
_BREACHES: dict[str, list[dict[str, str | None]]] = {
    "no-width": [{"embedding_length": "0"}],
    "no-heads": [{_HEADS: None}, {_HEADS: "0"}, {_HEADS: "0", _KV_HEADS: None}],
    "no-kv-heads": [{_KV_HEADS: "0"}, {_HEADS: None, _KV_HEADS: None}],
    "no-window": [{"attention.sliding_window": None}, {"attention.sliding_window": "0"}],
    "uneven-groups": [{_KV_HEADS: "3"}, {_KV_HEADS: f"2 * {_HEADS}"}],
    "wide-rope": [{_ROPE: f"{_KEY} + 2"}, {_ROPE: f"2 * {_KEY}"}],
    "narrow-rope": [{_ROPE: f"{_KEY} - 2"}, {_ROPE: f"{_KEY} // 2"}],
    "odd-rope": [{_ROPE: f"{_ROPE} - 1"}],
    "unequal-heads": [
        {_VALUE: f"2 * {_KEY}"},
        {_VALUE: _VALUE, _KEY: f"2 * {_VALUE}", _ROPE: _KEY},
    ],
    "latent-heads": [{_KV_HEADS: heads} for heads in (None, "2", _HEADS)],
    "latent-keys": [{_KEY: length} for length in (None, f"{_KEY} + 8", f"{_KEY} - 8")],
    "many-experts": [{_EXPERTS: "514", _USED: "2"}],
    "no-experts-used": [{_EXPERTS: "4", _USED: None}, {_EXPERTS: "4", _USED: "0"}],
    "too-many-experts-used": [{_USED: f"{_EXPERTS} + 1"}, {_EXPERTS: None, _USED: "2"}],
    "uneven-expert-groups": [{_EXPERTS: "8", _USED: "2", _GROUPS: "3", _GROUPS_USED: "1"}],
    "expert-groups-used": [
        {_EXPERTS: "8", _USED: "2", _GROUPS: "2", _GROUPS_USED: used} for used in (None, "2")
    ],
    "only-draft-layers": [{"nextn_predict_layers": "block_count"}],
}


class RunFacts:
    """Changes models that run, one thing at a time, and sees whether they still do.

    If too few samples of an architecture run, only the loader's own refusals count.
    """

    def __init__(self, survey: Survey) -> None:
        self._survey, self._loader = survey, survey.loader
        self.ran: list[Trace] = []  # every model that ran, changed or not
        self._can_run = True
        for _ in range(_TRIES):
            if len(self.ran) < _MODELS:
                self._works(survey.sampler.partly_fused(survey.sampler.runnable()))
        self._can_run = len(self.ran) >= _LEAST_FAILURES
        self._models = list(self.ran) if self._can_run else survey.traces[:_MODELS]

    def limits(self) -> list[str]:
        return [name for name in LIMITS if self._always_fail(self._breaches(name))]

    def _breaches(self, name: str) -> Iterator[Sample]:
        for trace in self._models:
            yield from (it for it in [trace.sample] if _breaks(it.header(), name))
        for trace in self._models:
            for changes in _BREACHES[name]:
                if all(ARCH + key in self._survey.sampler.keys for key in changes):
                    sample = with_values(trace.sample, changes)
                    if _breaks(sample.header(), name):
                        yield sample

    def vital_tensors(self) -> set[str]:
        """The tensors that the loader calls optional, but that no model ran without."""
        if not self._can_run:
            return set()
        optional = sorted(self._survey.sampler.optional_tensors)
        for trace in self._models[:2]:  # a tensor may be vital only beside another optional one
            sample = trace.sample
            for pattern in optional:
                if self._works(barer := replace(sample, absent=sample.absent | {pattern})):
                    sample = barer
        spared = set()
        for trace in self.ran:
            written = trace.tensors_to_write()
            spared |= {place[0] for place in trace.tensors if name_at(*place) not in written}
        return {it for it in optional if it not in spared and self._always_fail(self._without(it))}

    def _without(self, pattern: str) -> Iterator[Sample]:
        for trace in [*reversed(self.ran[-_MODELS:]), *self._models]:
            requests = [it for (name, _), it in trace.tensors.items() if name == pattern]
            if any(request.shape and not request.needed for request in requests):
                yield replace(trace.sample, absent=trace.sample.absent | {pattern})

    def window_period(self) -> int | None:
        """Count the layers in the cache for the sliding window, when no key gives a pattern."""
        depth = 24
        plain = dict.fromkeys(("attention.sliding_window_pattern", "nextn_predict_layers"))
        plain |= {"attention.shared_kv_layers": None, "attention.sliding_window": "8"}
        for trace in self._models if self._can_run else ():
            sample = with_values(trace.sample, plain | {"block_count": str(depth)})
            ran, log = self._loader.run(self._loader.trace(sample))
            caches = [int(layers) for layers in re.findall(r"cells, +(\d+) layers", log)]
            if ran:
                if len(caches) != 2 or sum(caches) != depth or not caches[1]:
                    return None
                return depth // caches[0] if caches[0] else 0
        return None

    def _always_fail(self, samples: Iterable[Sample]) -> bool:
        failures = 0
        for sample in samples:
            if self._works(sample):
                return False
            failures += 1
        return failures >= _LEAST_FAILURES

    def _works(self, sample: Sample) -> bool:
        trace = self._loader.trace(sample)
        if not self._can_run:
            return trace.loaded
        if ran := self._loader.run(trace).ran:
            self.ran.append(trace)
        return ran


def _breaks(header: ModelHeader, limit: str) -> bool:
    first = Variables(header)
    broken = formula(LIMITS[limit].broken)
    return all(broken(first.at(layer)) for layer in range(first["block_count"]))
