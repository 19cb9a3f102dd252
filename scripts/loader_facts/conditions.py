"""Finding the conditions under which llama.cpp does something, from rows of examples.

A row is one layer of one traced sample. A set of rows is an integer with one bit for each.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from modelvet_hub.formats.gguf.loading.formulas import Variables, formula
from scripts.loader_facts.loader import Trace

_BY_LAYER = (
    "layer",
    "attention.head_count",
    "attention.head_count_kv",
    "attention.sliding_window_pattern",
    "feed_forward_length",
)
_LONGEST_CLAUSE = 5
_MOST_CLAUSES = 6
_STARTS = 6
_LEAST_SAMPLES = 6  # that must bear a clause out, among those that it was not fitted to


class Rows(dict[str, Any]):
    """The rows of some traces. As a mapping, it gives each variable as an array over the rows."""

    def __init__(self, traces: Sequence[Trace], *, each_layer: bool) -> None:
        super().__init__()
        self.places: list[tuple[Trace, int]] = []
        self._traces = traces
        self._firsts = [Variables(trace.sample.header()) for trace in traces]
        self._variables: list[Variables] = []
        samples = []
        for index, (trace, first) in enumerate(zip(traces, self._firsts, strict=True)):
            for layer in range(first["block_count"]) if each_layer else (-1,):
                self.places.append((trace, layer))
                self._variables.append(first.at(max(layer, 0)))
                samples.append(index)
        self.samples = np.array(samples)

    def __missing__(self, name: str) -> np.ndarray:
        rows: Any = self.samples
        if name.startswith("has:"):
            values = [name[4:] not in trace.sample.absent for trace in self._traces]
        elif name in _BY_LAYER:
            values, rows = [variables[name] for variables in self._variables], slice(None)
        else:
            values = [first[name] for first in self._firsts]
        is_text = any(isinstance(value, str) for value in values)
        self[name] = np.array(values, dtype=object if is_text else np.int64)[rows]
        return self[name]

    def values(self, text: str) -> np.ndarray:
        return np.broadcast_to(formula(text)(self), len(self.places))


class ConditionFinder:
    """Joins simple tests with `and`, `or` and `not`.

    Clauses are fitted to two thirds of the samples. One is kept only if the other third bears it
    out and has no example against it.
    """

    def __init__(self, rows: Rows, tests: Iterable[str]) -> None:
        self._rows = rows
        self._all = _bits(np.ones(len(rows.places), bool))
        self._held_back = _bits(rows.samples % 3 == 0)
        by_rows: dict[int, str] = {}
        for test in tests:
            true = _bits(rows.values(test) != 0)
            by_rows.setdefault(true, test)
            by_rows.setdefault(self._all ^ true, f"not {test}")
        self._known: dict[tuple[int, int], str | None] = {}
        self._tests = {test: true for true, test in by_rows.items() if 0 < true < self._all}

    def implying(self, holds: np.ndarray, among: np.ndarray | None = None) -> str | None:
        """A condition that is true only where `holds` is, and there as often as can be found."""
        scope = self._all if among is None else _bits(among)
        wanted, against = _bits(holds) & scope, ~_bits(holds) & scope
        if (wanted, against) not in self._known:
            self._known[wanted, against] = self._separate(wanted, against)
        return self._known[wanted, against]

    def _separate(self, wanted: int, against: int) -> str | None:
        if not wanted or not against:
            return "True" if self._count_samples(wanted) >= _LEAST_SAMPLES else None
        clauses = []
        for _ in range(_MOST_CLAUSES):
            options = [
                (clause, covered)
                for clause in self._clauses(wanted & ~self._held_back, against & ~self._held_back)
                if not (covered := self._cover(clause)) & against
                if self._count_samples(covered & wanted & self._held_back) >= _LEAST_SAMPLES
            ]
            if not options:
                break
            clause, covered = max(options, key=lambda o: ((o[1] & wanted).bit_count(), -len(o[0])))
            clauses.append(" and ".join(clause))
            wanted &= ~covered
        return " or ".join(clauses) or None

    def _clauses(self, wanted: int, against: int) -> Iterator[list[str]]:
        """Start from each of the most telling tests, and add tests until nothing is against."""
        for start in self._ranked(wanted, against)[:_STARTS]:
            clause = [start]
            while (covered := self._cover(clause)) & against and len(clause) < _LONGEST_CLAUSE:
                if not (ranked := self._ranked(wanted & covered, against & covered)):
                    break
                clause.append(ranked[0])
            for test in list(clause):
                if not self._cover([t for t in clause if t != test]) & against:
                    clause.remove(test)
            yield sorted(clause, key=list(self._tests).index)

    def _ranked(self, wanted: int, against: int) -> list[str]:
        """The tests that raise the share of wanted rows, by their gain in information."""
        if not wanted:
            return []
        before = math.log(wanted.bit_count() / (wanted | against).bit_count())
        gains = {}
        for test, true in self._tests.items():
            if kept := (wanted & true).bit_count():
                share = kept / (kept + (against & true).bit_count())
                gains[test] = kept * (math.log(share) - before)
        return sorted((test for test in gains if gains[test] > 0), key=lambda test: -gains[test])

    def _cover(self, clause: Iterable[str]) -> int:
        covered = self._all
        for test in clause:
            covered &= self._tests[test]
        return covered

    def _count_samples(self, rows: int) -> int:
        size = len(self._rows.places)
        packed = np.frombuffer(rows.to_bytes(-(-size // 8), "little"), np.uint8)
        chosen = np.unpackbits(packed, count=size, bitorder="little").astype(bool)
        return len(np.unique(self._rows.samples[chosen]))


def _bits(flags: np.ndarray) -> int:
    return int.from_bytes(np.packbits(flags.astype(bool), bitorder="little").tobytes(), "little")
