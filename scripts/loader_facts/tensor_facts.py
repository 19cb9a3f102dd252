"""What llama.cpp requires of each tensor: when it is needed, when it is unused, and its shape."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, combinations_with_replacement, permutations

import numpy as np

from modelvet_hub.formats.gguf.loading.formulas import LAYER_PREFIX
from modelvet_hub.formats.gguf.loading.table import TensorSpec
from scripts.loader_facts.conditions import ConditionFinder, Rows
from scripts.loader_facts.samples import LAYER_KEYS, TOKEN_TYPES
from scripts.loader_facts.survey import Survey

_MOST_CASES = 4
_NOT_SIZES = ("pooling_type", "expert_group_count", "expert_group_used_count", *LAYER_KEYS)

# Longer formulas to try, besides all the short ones. A dimension that none explains is not judged.
_H, _KV = "attention.head_count", "attention.head_count_kv"
_K, _V, _ROPE = "attention.key_length", "attention.value_length", "rope.dimension_count"
_KINDS_OF_LAYER = (
    *("layer", "block_count", "attention.sliding_window", f"{_K}_mla", f"{_V}_mla"),
    *LAYER_KEYS,
)
_STATES = "ssm.group_count * ssm.state_size"
_LONG_FORMULAS = (
    f"{_K} * ({_H} + {_KV}) + {_V} * {_KV}",
    f"{_K} * ({_H} + 2 * {_KV})",
    f"2 * {_K} * {_H} + ({_K} + {_V}) * {_KV}",
    f"embedding_length + 2 * {_V} * {_KV}",
    f"embedding_length + 2 * {_K} * {_KV}",
    f"embedding_length + ({_K} + {_V}) * {_KV}",
    f"embedding_length // {_H} * {_KV}",
    f"embedding_length // {_H} * {_H}",
    f"embedding_length // {_H} // 2",
    f"{_H} * ({_K} - {_ROPE} + {_V})",
    f"{_H} * ({_K}_mla - {_ROPE} + {_V}_mla)",
    "feed_forward_length // expert_used_count * expert_shared_count",
    "ssm.time_step_rank + 2 * ssm.state_size",
    f"ssm.inner_size + 2 * {_STATES}",
    f"2 * ssm.inner_size + 2 * {_STATES} + ssm.time_step_rank",
    f"2 * {_STATES} + ssm.time_step_rank * ssm.state_size",
    f"2 * {_STATES} + 2 * ssm.time_step_rank * ssm.state_size",
)


class TensorFacts:
    """Explains the requests for the tensors of layers, or for the others."""

    def __init__(self, survey: Survey, *, each_layer: bool) -> None:
        self._survey, self._each_layer = survey, each_layer
        self._rows = Rows(survey.traces, each_layer=each_layer)
        self._finder = ConditionFinder(self._rows, survey.tests(each_layer=each_layer))
        self._formulas = list(_formulas(survey.variables()))
        self._values = np.array([self._rows.values(text) for text in self._formulas], np.int32)
        self._explained: dict[bytes, str | dict[str, str]] = {}

    def patterns(self) -> list[str]:
        seen = {pattern for trace in self._survey.traces for pattern, _ in trace.tensors}
        return sorted(name for name in seen if name.startswith(LAYER_PREFIX) == self._each_layer)

    def spec(self, pattern: str, *, vital: bool) -> TensorSpec:
        """A vital tensor is one that the loader calls optional, but that no model runs without."""
        requests = [trace.tensors.get((pattern, layer)) for trace, layer in self._rows.places]
        needed = [bool(it and (it.needed or (vital and it.shape))) for it in requests]
        spec: TensorSpec = {}
        if condition := self._finder.implying(np.array(needed)):
            spec["needed"] = condition
        if condition := self._finder.implying(np.array([it is None for it in requests])):
            spec["unused"] = condition

        shapes = [request.shape if request else () for request in requests]
        rank = max(map(len, shapes))
        if rank and not any(trace.peeked for trace in self._survey.traces):
            # A length of -1 marks a tensor that is taken whatever its shape. A length of 0 is left
            # out: nearly any formula gives it now and then, and no real tensor has it.
            padded = np.array([(*it, 1, 1, 1)[:rank] if it else (-1,) * rank for it in shapes])
            asked = np.array([request is not None for request in requests])
            spec["shape"] = [self._dimension(it, asked & (it != 0)) for it in padded.T]
        return spec

    def _dimension(self, lengths: np.ndarray, asked: np.ndarray) -> str | dict[str, str]:
        identity = lengths.tobytes() + asked.tobytes()
        if identity not in self._explained:
            self._explained[identity] = self._explain(lengths, asked)
        return self._explained[identity]

    def _explain(self, lengths: np.ndarray, asked: np.ndarray) -> str | dict[str, str]:
        fits = self._values == lengths
        cases: dict[str, str] = {}
        left = asked & (lengths >= 0)
        for _ in range(_MOST_CASES):
            if not left.any():
                break
            best = int(np.count_nonzero(fits & left, axis=1).argmax())
            condition = self._finder.implying(fits[best], asked)
            if condition == "True":
                return self._formulas[best]
            if condition:
                cases.setdefault(condition, self._formulas[best])
            left &= ~fits[best]
        return plausible_cases(cases)


def plausible_cases(cases: Mapping[str, str]) -> dict[str, str]:
    """Keep the clauses that speak only of the dimension's own sizes and of the kinds of layer.

    Where the right formula is not among those tried, a wrong one still fits some samples by
    chance, and unrelated keys can seem to single those samples out.
    """
    related = _names_in(" ".join([*cases.values(), *_KINDS_OF_LAYER]))
    kept = {}
    for condition, text in cases.items():
        if clauses := [it for it in condition.split(" or ") if _names_in(it) <= related]:
            kept.setdefault(" or ".join(clauses), text)
    return kept


def _names_in(text: str) -> set[str]:
    """The variables in a formula. A size for sliding windows counts as the plain one."""
    words = set(re.findall(r"[a-z][\w.]*", text.replace("_swa", "")))
    return words - {"and", "not", "given", "first"}


def _formulas(variables: Sequence[str]) -> Iterator[str]:
    """The formulas to try, the simplest first."""
    sizes = [name for name in variables if name not in _NOT_SIZES]
    sizes = ["vocabulary", *sizes, TOKEN_TYPES]
    yield from map(str, range(1, 9))
    yield from sizes
    for name in sizes:
        yield from (f"{name} // 2", *(f"{factor} * {name}" for factor in range(2, 7)))
    for a, b in combinations_with_replacement(sizes, 2):
        yield from (f"{a} * {b}", f"2 * {a} * {b}")
    yield from (f"{a} + {b}" for a, b in combinations(sizes, 2))
    yield from (f"{a} {sign} {b}" for a, b in permutations(sizes, 2) for sign in ("//", "-"))
    for text in _LONG_FORMULAS:
        yield text
        yield re.sub(r"attention\.head_count(_kv)?|feed_forward_length", r"first('\g<0>')", text)
