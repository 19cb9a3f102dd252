"""The traffic of a period, as the steps and the scales of its bar charts."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from sqlite3 import Connection
from typing import NamedTuple

from modelvet_hub.usage import queries
from modelvet_hub.usage.queries import Traffic


class Period(NamedTuple):
    title: str
    steps: int
    hours: int  # in one step
    label: str  # a step's start, as strftime takes it
    label_every: int


PERIODS = {
    "day": Period("24 hours", 24, 1, "%H:%M", 6),
    "week": Period("7 days", 28, 6, "%a %H:%M", 8),
    "month": Period("30 days", 30, 24, "%b %d", 7),
    "year": Period("52 weeks", 52, 168, "%b %d", 13),
}


@dataclass(frozen=True)
class Chart:
    period: Period
    steps: list[tuple[str, Traffic]]  # each with its label, the oldest first

    @property
    def total(self) -> Traffic:
        return Traffic(*map(sum, zip(*(traffic for _, traffic in self.steps), strict=True)))

    @property
    def request_scale(self) -> int:
        return _round_up(max(t.hits + t.misses + t.refusals for _, t in self.steps))

    @property
    def byte_scale(self) -> int:
        return _round_up(max(traffic.sent for _, traffic in self.steps))


def chart(database: Connection, period: Period, now: float) -> Chart:
    """Read the period that ends with the step that `now` lies in."""
    first_hour = (int(now // 3600 // period.hours) - period.steps + 1) * period.hours
    counted = queries.traffic(database, first_hour, period.hours)
    starts = (time.gmtime((first_hour + n * period.hours) * 3600) for n in range(period.steps))
    labels = (time.strftime(period.label, start) for start in starts)
    return Chart(period, [(label, counted.get(n, Traffic())) for n, label in enumerate(labels)])


def _round_up(highest: int) -> int:
    """Return a round number for the top of an axis, whose half is a whole number too."""
    magnitude: int = 10 ** int(math.log10(max(highest, 1)))
    return next(n * magnitude for n in (2, 4, 6, 8, 10) if n * magnitude >= highest)
