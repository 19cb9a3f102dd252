"""A small in-memory cache that threads share, for answers that cost requests."""

from __future__ import annotations

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

V = TypeVar("V")

KEEP_SECONDS = 300.0
_CAPACITY = 100_000  # in the unit of `weigh`, which is a name or an entry
_WEIGHT_OF_ANY_VALUE = 100
_ALL: list[Memo[Any]] = []


class Memo(Generic[V]):
    """Keeps values for `seconds` or five minutes, and drops the least recently used when full."""

    def __init__(
        self, weigh: Callable[[V], int] = lambda _: 0, seconds: float | None = None
    ) -> None:
        self._weigh, self._seconds = weigh, seconds
        self.clear()
        _ALL.append(self)

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._values: OrderedDict[Hashable, tuple[V, int, float]] = OrderedDict()
        self._weight = 0
        self._makers: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if key not in self._values or self._values[key][2] < time.monotonic():
                return None
            self._values.move_to_end(key)
            return self._values[key][0]

    def put(self, key: Hashable, value: V) -> V:
        weight = _WEIGHT_OF_ANY_VALUE + self._weigh(value)
        with self._lock:
            if key in self._values:
                self._weight -= self._values.pop(key)[1]
            while self._values and self._weight + weight > _CAPACITY:
                self._weight -= self._values.popitem(last=False)[1][1]
            self._values[key] = value, weight, time.monotonic() + (self._seconds or KEEP_SECONDS)
            self._weight += weight
        return value

    def once(self, key: Hashable, make: Callable[[], V]) -> V:
        """Return the value, and make it if there is none. Other threads wait for the first."""
        with self._lock:
            maker = self._makers.setdefault(key, threading.Lock())
        with maker:
            value = self.get(key)
            return self.put(key, make()) if value is None else value


def forget_everything() -> None:
    """Empty every memo, as in a new process. A forked child must not inherit a held lock."""
    for memo in _ALL:
        memo.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_everything)
