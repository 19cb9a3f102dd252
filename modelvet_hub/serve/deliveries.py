"""Taking a file through the gate once, however many clients want it, while they read along.

A delivery belongs to no client. It runs to its end in a thread even if they all hang up, so that
the next one finds the file in the cache.
"""

from __future__ import annotations

import asyncio
import os
import threading
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from modelvet_hub.formats.inspection import SMALL_FILE_BYTES
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.serve import limits
from modelvet_hub.serve.access import Visit
from modelvet_hub.serve.refusals import Refused
from modelvet_hub.serve.sent_bytes import SentBytes
from modelvet_hub.serve.shared_calls import Expiring, in_thread
from modelvet_hub.serve.telemetry import Telemetry
from modelvet_hub.store.eviction import open_in_use
from modelvet_hub.system.workers import Cancelled

# A smaller file is soon here, so it is sent only once it is confirmed.
STREAMED_FROM_BYTES = 4 << 20
# Files take their turns among those of their own size, so that no config waits behind weights.
_SIZE_CLASSES = (SMALL_FILE_BYTES, 32 << 20)
_TRIES = 5
_MAX_REMEMBERED = 8192

_Key = tuple[Hashable, Entry]  # the commit of a repo, and the file


@dataclass(frozen=True)
class Passed:
    """A file in the cache that the gate has let through."""

    path: Path
    stamp: tuple[int, int, int]  # which file was at that path
    report: RepoReport


class SharedDelivery:
    """How far one file has come. Only the event loop reads or changes it."""

    def __init__(self, sent: SentBytes, caller: bytes) -> None:
        self.sent = sent
        self.caller = caller  # whose token the download uses
        self.file: BinaryIO | None = None  # the staged file, and later the confirmed one
        self.arrived = 0  # how many bytes of the staged file may be sent
        self.starts = 0  # how often the download has started over
        self.report: RepoReport | None = None  # set once the file's header is accepted
        self.downloaded = False
        self.passed: Passed | None = None
        self.failure: Exception | None = None
        self._sha256 = ""  # of the bytes that have arrived
        self._noted = 0
        self._changed = asyncio.Event()
        self._open: list[BinaryIO] = []
        self._users = 0
        self._following: asyncio.Task[None] | None = None

    async def change(self) -> None:
        """Wait until more bytes have arrived, or the delivery has ended."""
        await self._changed.wait()

    def note_before_sending(self, end: int) -> None:
        if end > self._noted and not self.passed:
            self.sent.note(self.arrived, self._sha256)
            self._noted = self.arrived

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the files open, which also keeps every replica from evicting them."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            while self._open and not self._users:
                self._open.pop().close()

    def accept(self, report: RepoReport, downloaded: bool) -> None:
        self.report, self.downloaded = report, downloaded

    def follow(self, leader: SharedDelivery) -> None:
        """Pass on the bytes of another download of this file, for whose lock this one waits."""
        self._following = asyncio.create_task(self._copy_progress(leader))

    def advance(self, opened: BinaryIO | None, count: int, sha256: str) -> None:
        if self._stop_following() and self.arrived:
            self.start_over()
        self._take(opened)
        self.arrived, self._sha256 = count, sha256
        self._announce()

    def start_over(self) -> None:
        self.sent = self.sent.for_another_download()
        self.arrived = self._noted = 0
        self.starts += 1
        self._announce()

    def succeed(self, opened: BinaryIO, passed: Passed) -> None:
        self._stop_following()
        if self.file and self.arrived:
            if _stamp(self.file) == passed.stamp:
                self.sent.clear()
            else:  # the gate settled on another copy than the one that clients were reading
                self.starts += 1
        self._take(opened)
        self.passed, self.report = passed, passed.report
        self._announce()

    def fail(self, error: Exception) -> None:
        self._stop_following()
        self.failure = error
        self._announce()

    async def _copy_progress(self, leader: SharedDelivery) -> None:
        starts = leader.starts
        with leader.in_use():
            while not (leader.failure or leader.passed):
                if leader.starts != starts:
                    starts = leader.starts
                    self.start_over()
                if leader.file and leader.arrived > self.arrived:
                    if not self.arrived:
                        self._take(os.fdopen(os.dup(leader.file.fileno()), "rb"))
                    self.arrived, self._sha256 = leader.arrived, leader._sha256
                    self._announce()
                await leader.change()

    def _stop_following(self) -> bool:
        following, self._following = self._following, None
        if following:
            following.cancel()
        return following is not None

    def _take(self, opened: BinaryIO | None) -> None:
        if opened:
            self.file = opened
            self._open.append(opened)

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class _Relay:
    """Watches a download from the gate's threads, and passes its progress to the event loop."""

    def __init__(self, delivery: SharedDelivery, entry: Entry, stopping: threading.Event) -> None:
        self._delivery, self._entry, self._stopping = delivery, entry, stopping
        self._loop = asyncio.get_running_loop()
        self._has_file = False
        self.held = ExitStack()  # files that must not be evicted before the delivery has ended

    def hold(self, file: Path) -> None:
        # Windows cannot rename a file that is open, as publishing does.
        if os.name == "posix":
            with suppress(OSError):
                self.held.enter_context(open_in_use(file))

    def ready(self, path: str, file: Path, count: int, sha256: str) -> None:
        if self._stopping.is_set():
            raise Cancelled
        if path != self._entry.path:
            return
        is_first, self._has_file = not self._has_file, True
        if self._entry.size >= STREAMED_FROM_BYTES and os.name == "posix":
            opened = open_in_use(file) if is_first else None
            self.tell(lambda: self._delivery.advance(opened, count, sha256))
        elif is_first:
            self.hold(file)

    def withdrawn(self, path: str) -> None:
        if path == self._entry.path:
            self._has_file = False
            self.tell(self._delivery.start_over)

    def tell(self, change: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(change)


class Deliveries:
    """The deliveries that are under way, and for a short while how the last ones ended.

    `others` are those of earlier policies, whose downloads may still be running.
    """

    def __init__(self, telemetry: Telemetry, others: Iterable[Deliveries] = ()) -> None:
        self._telemetry, self._others = telemetry, others
        self._running: dict[_Key, SharedDelivery] = {}
        self._ended: Expiring[Passed | RepoReport] = Expiring(_MAX_REMEMBERED)
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns = [
            asyncio.Semaphore(limits.MAX_DELIVERIES) for _ in range(len(_SIZE_CLASSES) + 1)
        ]
        self._stopping = threading.Event()

    def find_or_start(self, visit: Visit, listing: Listing, entry: Entry) -> SharedDelivery:
        """Return the delivery of a file that the client may read. Enter its `in_use` at once."""
        key = (visit.key, entry)
        if running := self._running.get(key):
            return running
        self.require_not_refused(visit, entry)
        delivery = SharedDelivery(SentBytes(visit.gate.records.sent, entry), visit.caller)
        ended = self._ended.get(key)
        if isinstance(ended, Passed) and (opened := _reopen(ended)):
            delivery.succeed(opened, ended)
            return delivery
        self._running[key] = delivery
        task = asyncio.create_task(self._run(key, delivery, visit, listing))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return delivery

    def is_running(self, visit: Visit, entry: Entry) -> bool:
        return (visit.key, entry) in self._running

    def require_not_refused(self, visit: Visit, entry: Entry) -> None:
        """Raise Refused if a delivery of this file has just ended so."""
        if isinstance(ended := self._ended.get((visit.key, entry)), RepoReport):
            raise Refused(ended)

    async def stop(self) -> None:
        """End the downloads. What has arrived stays in staging, where the next run resumes it."""
        self._stopping.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)

    async def _run(
        self, key: _Key, delivery: SharedDelivery, visit: Visit, listing: Listing
    ) -> None:
        entry = key[1]
        relay = _Relay(delivery, entry, self._stopping)

        def accepted(report: RepoReport, downloaded: bool) -> None:
            relay.tell(lambda: self._accept(entry, delivery, report, downloaded))

        def deliver() -> tuple[Path, RepoReport, BinaryIO]:
            for _ in range(_TRIES):
                try:
                    with relay.held:
                        relay.hold(visit.gate.cached_path(listing, entry))
                        path, report = visit.gate.deliver(listing, entry, relay, accepted)
                        return path, report, open_in_use(path)
                except FileNotFoundError:  # it was evicted just now, or its folder was
                    relay.withdrawn(entry.path)
                except Cancelled:
                    raise CouldNotCheck("The server is stopping.") from None
            raise CouldNotCheck("The file keeps vanishing from the server's cache.")

        with delivery.in_use(), self._telemetry.deliveries.track_inprogress():
            try:
                async with self._turns[bisect_left(_SIZE_CLASSES, entry.size)]:
                    path, report, opened = await in_thread(deliver)
            except Exception as error:
                delivery.fail(error)
                if isinstance(error, Refused):
                    self._ended.put(key, error.report, limits.REFUSAL_SECONDS)
            else:
                passed = Passed(path, _stamp(opened), report)
                delivery.succeed(opened, passed)
                self._ended.put(key, passed, limits.PASS_SECONDS)
            finally:
                del self._running[key]

    def _accept(
        self, entry: Entry, delivery: SharedDelivery, report: RepoReport, downloaded: bool
    ) -> None:
        """Note that a file's header has passed, so that a download of the same bytes may be sent.

        There can be one for another commit, or from before the policy changed.
        """
        is_first = delivery.report is None
        delivery.accept(report, downloaded)
        if is_first and downloaded and entry.size >= STREAMED_FROM_BYTES:
            for other in (it for each in (self, *self._others) for it in each._running.values()):
                if (
                    other is not delivery
                    and other.downloaded
                    and other.sent.is_about(delivery.sent)
                ):
                    delivery.follow(other)
                    return


def _reopen(passed: Passed) -> BinaryIO | None:
    """Open a file that passed, unless it has since been evicted, replaced or changed."""
    with suppress(OSError):
        opened = open_in_use(passed.path)
        if _stamp(opened) == passed.stamp:
            return opened
        opened.close()
    return None


def _stamp(file: BinaryIO) -> tuple[int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns
