"""Running blocking work for the event loop, once for all the requests that need it."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

T = TypeVar("T")

MAX_REMEMBERED = 1024  # answers in one place, however many clients ask


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread that the process does not wait for when it exits.

    `asyncio.to_thread` would let one stalled upstream socket hold up a stop.
    """
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class Expiring(Generic[T]):
    """Values that are each kept for a time. Past the `capacity`, the oldest go first."""

    def __init__(self, capacity: int = MAX_REMEMBERED) -> None:
        self._values: OrderedDict[Hashable, tuple[T, float, int]] = OrderedDict()
        self._room = capacity

    def get(self, key: Hashable) -> T | None:
        found = self._values.get(key)
        return found[0] if found and time.monotonic() < found[1] else None

    def put(self, key: Hashable, value: T, seconds: float, weight: int = 1) -> None:
        self._drop(key)
        now = time.monotonic()
        while self._values:
            oldest, (_, expiry, _) = next(iter(self._values.items()))
            if self._room >= weight and now < expiry:
                break
            self._drop(oldest)
        self._values[key] = value, now + seconds, weight
        self._room -= weight

    def forget(self, matches: Callable[[Any], bool]) -> None:
        for key in list(filter(matches, self._values)):
            self._drop(key)

    def _drop(self, key: Hashable) -> None:
        if found := self._values.pop(key, None):
            self._room += found[2]


class SharedCalls:
    """Calls with the same key share one run, and its result is remembered for a while.

    A failure is shared by those who are waiting, but is not remembered. `weigh` says how many of
    the `MAX_REMEMBERED` places a large result takes.
    """

    def __init__(self, at_once: int, weigh: Callable[[Any], int] = lambda result: 1) -> None:
        self._turns, self._weigh = asyncio.Semaphore(at_once), weigh
        self._running: dict[Hashable, asyncio.Task[Any]] = {}
        self._results: Expiring[tuple[Any]] = Expiring()

    async def call(
        self, key: Hashable, work: Callable[[], T], seconds: float | Callable[[T], float] = 0
    ) -> T:
        """Return the result of `work`. For how many `seconds` it holds may depend on it."""
        result: T
        if remembered := self._results.get(key):
            (result,) = remembered
            return result
        if key not in self._running:
            task = self._running[key] = asyncio.create_task(self._run(work))
            task.add_done_callback(lambda done: self._remember(key, done, seconds))
        # The shield keeps one client's hanging up from cancelling the run for the others.
        result = await asyncio.shield(self._running[key])
        return result

    def forget(self, matches: Callable[[Any], bool]) -> None:
        """Drop the remembered results, and the runs under way, whose keys match."""
        self._running = {key: task for key, task in self._running.items() if not matches(key)}
        self._results.forget(matches)

    async def _run(self, work: Callable[[], T]) -> T:
        async with self._turns:
            return await in_thread(work)

    def _remember(
        self, key: Hashable, task: asyncio.Task[T], seconds: float | Callable[[T], float]
    ) -> None:
        has_failed = task.cancelled() or task.exception()
        if self._running.get(key) is task:
            del self._running[key]
            if seconds and not has_failed:
                result = task.result()
                seconds = seconds(result) if callable(seconds) else seconds
                self._results.put(key, (result,), seconds, self._weigh(result))
