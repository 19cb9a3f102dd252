"""Deciding when to evict, so that the cache stays under `--max-cache`."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from modelvet_hub.hub.client import Client
from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.observer import Observer
from modelvet_hub.serve import records
from modelvet_hub.serve.shared_calls import in_thread
from modelvet_hub.serve.telemetry import Telemetry
from modelvet_hub.store.eviction import CacheContents

_CHECK_SECONDS = 1.0
# Counting reads every folder. It gets this share of the time, unless it is done in no time at all.
_COUNTING_SHARE, _QUICK_COUNT_SECONDS = 0.02, 0.01
# A full cache is emptied by this share more than needed, so that not every small file has to evict.
_SLACK = 0.01


class CacheLimit:
    """Files in use, and files used in the last `keep_seconds`, stay even above the limit.

    Other replicas add files too, which shows only at the next count.
    """

    def __init__(
        self,
        root: Path,
        max_bytes: int,
        keep_seconds: float,
        telemetry: Telemetry,
        upstream: HubSettings,
    ) -> None:
        self._root, self._max_bytes, self._keep_seconds = root, max_bytes, keep_seconds
        self._telemetry = telemetry
        self._upstream = Client(upstream, Observer(), None).public_endpoint
        self._evicting = threading.Lock()
        self._adding = threading.Lock()
        self._contents = CacheContents(root)
        self._count_at = 0.0
        self._is_stuck = False  # since the last count, nothing more can be evicted
        self._on_its_way = self._arrived = 0  # bytes; the latter since the last count began

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Evict until a file fits, which the block then downloads."""
        with self._adding:
            self._on_its_way += size
        try:
            if self._size() + self._on_its_way > self._max_bytes:
                self._evict(with_downloads=True)
            yield
        finally:
            with self._adding:
                self._on_its_way -= size
                self._arrived += size

    async def watch(self) -> None:
        """Evict what was in use at the last try, once it no longer is. Runs until cancelled."""
        while True:
            try:
                await in_thread(self._check)
            except OSError as error:
                self._telemetry.event("notice", text=f"Eviction failed: {error}")
            await asyncio.sleep(_CHECK_SECONDS)

    def _check(self) -> None:
        if self._evict(with_downloads=False):
            with self._evicting:
                self._contents.remove_empty_repos()
            records.sweep(self._root, self._upstream)

    def _size(self) -> int:
        return self._contents.size + self._arrived

    def _evict(self, *, with_downloads: bool) -> bool:
        """Get under the limit, if that can be done. Return whether the cache was counted."""
        with self._evicting:
            if counted := time.monotonic() >= self._count_at:
                self._count()
            incoming = self._on_its_way if with_downloads else 0
            if self._size() + incoming > self._max_bytes and not self._is_stuck:
                fits = self._shrink(incoming)
                if not (fits or counted):  # the files that the last count found are used up
                    self._count()
                    fits = self._shrink(incoming)
                self._is_stuck = not fits
            self._telemetry.cache_bytes.set(self._size())
            return counted

    def _shrink(self, incoming: int) -> bool:
        goal = int(self._max_bytes * (1 - _SLACK)) - incoming - self._arrived
        evicted = self._contents.shrink(goal, self._keep_seconds)
        self._telemetry.evicted.inc(evicted.bytes_freed)
        for repo in evicted.emptied_repos:
            records.remove(self._root, self._upstream, repo)
        return self._size() + incoming <= self._max_bytes

    def _count(self) -> None:
        began, before = time.monotonic(), self._arrived
        self._contents.count()
        with self._adding:
            self._arrived -= before
        seconds = time.monotonic() - began
        rest = 0 if seconds < _QUICK_COUNT_SECONDS else seconds / _COUNTING_SHARE
        self._count_at, self._is_stuck = began + rest, False
