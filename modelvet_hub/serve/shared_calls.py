"""Running blocking work for the event loop, once for all the requests that need it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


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


class SharedCalls:
    """Calls with the same key share one run, and its result is remembered for a while.

    A failure is shared by those who are waiting, but is not remembered.
    """

    def __init__(self, at_once: int) -> None:
        self._turns = asyncio.Semaphore(at_once)
        self._calls: dict[Hashable, asyncio.Task[Any]] = {}

    async def call(self, key: Hashable, work: Callable[[], T], remember_seconds: float = 0) -> T:
        if key not in self._calls:
            task = self._calls[key] = asyncio.create_task(self._run(work))
            task.add_done_callback(lambda done: self._forget_later(key, done, remember_seconds))
        # The shield keeps one client's hanging up from cancelling the run for the others.
        result: T = await asyncio.shield(self._calls[key])
        return result

    async def _run(self, work: Callable[[], T]) -> T:
        async with self._turns:
            return await in_thread(work)

    def forget(self, matches: Callable[[Any], bool]) -> None:
        """Drop the remembered results, and the runs under way, whose keys match."""
        self._calls = {key: task for key, task in self._calls.items() if not matches(key)}

    def _forget_later(self, key: Hashable, task: asyncio.Task[Any], seconds: float) -> None:
        if task.cancelled() or task.exception() or not seconds:
            self._drop(key, task)
        else:
            task.get_loop().call_later(seconds, self._drop, key, task)

    def _drop(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        if self._calls.get(key) is task:
            del self._calls[key]
