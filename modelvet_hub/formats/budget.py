"""One budget of work and memory for all the checks of a repo.

The caps of each format bound what one file can cost. The budget bounds what the files cost
together. Work is counted in steps and not timed, so that a repo gets the same verdict on every
machine. A step stands for about a microsecond of a processor or for `BYTES_PER_STEP` of memory,
and a check charges whichever is more, by calling `spend` before it does the work.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from modelvet_hub.formats.inspection import SMALL_FILE_BYTES
from modelvet_hub.formats.sources import OutOfRequests
from modelvet_hub.model.findings import Finding, Severity
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "repo.over-budget",
        "Repo that costs too much to check",
        "A few small files can be made to take minutes or gigabytes to check, which would stall "
        "an audit or a server. Each repo therefore has a budget that grows with its size. Allowing "
        "this rule lifts the budget, and every file is then still checked.",
        "Select fewer files, or lift the budget if you trust the repo not to waste your time.",
        waivable=True,
    ),
    Rule(
        "repo.partly-read",
        "File that an audit could read only in part",
        "An audit reads a few ranges of each file. They cannot cover a large compressed file, an "
        "archive of many members or a graph of many tensors, and the rest could hold anything.",
        "Pull the file: the gate then reads all of it before it is published.",
        Severity.WARN,
        waivable=True,
    ),
)

BYTES_PER_STEP = 64
BASE_STEPS = 2_000_000
REPO_BYTES_PER_STEP = 250  # larger models have more tensors, so their size earns further steps
# A file's own allowance keeps a repo of many ordinary small files from using up the budget.
_ALLOWANCE_STEPS, _ALLOWANCE_PER_BYTE, _MAX_ALLOWANCE = 1000, 4, 64_000
REMOTE_ARCHIVE_STEPS = 250_000

_T = TypeVar("_T")
_METER: ContextVar[Meter | None] = ContextVar("meter", default=None)


class OverBudget(Exception):
    """The repo's budget is used up. No check may catch this."""

    def __init__(self, steps: float) -> None:
        super().__init__(
            f"Checking this repo takes more than the limit of {steps:,.0f} steps of work and "
            "memory that a repo of its size is given."
        )

    @property
    def finding(self) -> Finding:
        return Finding("repo.over-budget", str(self))


class Budget:
    """The steps that one repo's checks may take together, on any number of threads."""

    def __init__(self, steps: float, spent: float = 0.0) -> None:
        self.steps = steps
        self.spent = spent
        self._lock = threading.Lock()
        self._results: dict[Hashable, Any] = {}
        self._results_lock = threading.Lock()

    @classmethod
    def for_repo(cls, size: int) -> Budget:
        """Return the budget of a repo whose different files add up to `size` bytes."""
        return cls(BASE_STEPS + round(size // REPO_BYTES_PER_STEP, -3))

    @contextmanager
    def in_force(self, allowance: float = 0) -> Iterator[Meter]:
        """Charge this budget with what the calling thread spends beyond `allowance`."""
        self.spend(0)  # once the budget is used up, nothing new starts
        meter = Meter(self, allowance)
        token = _METER.set(meter)
        try:
            yield meter
        finally:
            _METER.reset(token)

    def spend(self, steps: float) -> None:
        with self._lock:
            self.spent += steps
        if self.spent > self.steps:
            raise OverBudget(self.steps)

    def once(self, key: Hashable, work: Callable[[], _T]) -> _T:
        with self._results_lock:  # a second thread waits for the result, and is not charged
            if key not in self._results:
                self._results[key] = work()
            return cast(_T, self._results[key])


class Meter:
    """Counts the steps of one piece of work, such as the checks of one file."""

    def __init__(
        self, budget: Budget, allowance: float, pay: Callable[[float], None] | None = None
    ) -> None:
        self.spent = 0.0
        self.budget = budget
        self._allowance = allowance
        self._pay = pay or budget.spend  # for the steps beyond the allowance

    def spend(self, steps: float) -> None:
        self.spent += steps
        if self.spent > self._allowance:
            self._pay(min(steps, self.spent - self._allowance))


def allowance_for(size: int) -> int:
    """Return the steps that a file of this size may take before it draws on the repo's budget."""
    return min(_ALLOWANCE_STEPS + _ALLOWANCE_PER_BYTE * size, _MAX_ALLOWANCE)


def archive_allowance(size: int) -> int:
    """Return the steps that an archive on disk earns, so that a large dataset can be read whole."""
    # An audit reads a small file whole, so that earns less.
    return min(size + 7 * max(0, size - SMALL_FILE_BYTES), 64_000_000 + size // 2)


@contextmanager
def allowance(steps: float, *, then_stop: bool = False) -> Iterator[None]:
    """Let the work inside take `steps` for free, because it grows with an ordinary file's size.

    Further steps are charged as usual. With `then_stop` they raise `OutOfRequests` instead, for
    work on a remote file that can wait until the file is downloaded.
    """
    outer = _METER.get()
    token = _METER.set(outer and Meter(outer.budget, steps, _stop if then_stop else outer.spend))
    try:
        yield
    finally:
        _METER.reset(token)


def _stop(steps: float) -> None:
    raise OutOfRequests


def spend(steps: float) -> None:
    """Charge work that a check is about to do. Outside `Budget.in_force` nothing is counted."""
    if meter := _METER.get():
        meter.spend(steps)


def once(key: Hashable, work: Callable[[], _T]) -> _T:
    """Do `work` once for a repo, however many of its files need it. It must read no file."""
    meter = _METER.get()
    return meter.budget.once(key, work) if meter else work()
