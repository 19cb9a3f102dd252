"""Cutting downloads into parts, and deciding which part is fetched next."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from modelvet_hub.gate.download import Download
from modelvet_hub.hub.concurrency import DownloadSlots
from modelvet_hub.store.staging import Range

SMALLEST_PART_BYTES = 4 << 20
LARGEST_PART_BYTES = 32 << 20  # what one connection loses to `kill -9`
# A part should last long enough to be worth its request, and end soon if the limit is lowered.
_SECONDS_PER_PART = 1.0
# A file is hashed from its start on one core. So a few take turns, each with its hash running.
_FILES_AT_ONCE = 4


class PartQueue:
    """The parts that are still to be fetched. Each is cut when it is asked for."""

    def __init__(self, downloads: Sequence[Download], slots: DownloadSlots) -> None:
        self._slots = slots
        self._waiting = deque(downloads)
        self._turns: deque[Download] = deque()
        self._bytes_left = sum(each.bytes_to_fetch for each in downloads)

    def is_empty(self) -> bool:
        """Drop the downloads that need no more parts, and tell whether that was all of them."""
        self._turns = deque(filter(Download.needs_parts, self._turns))
        while self._waiting and len(self._turns) < _FILES_AT_ONCE:
            if (download := self._waiting.popleft()).needs_parts():
                self._turns.append(download)
        return not self._turns

    def take(self) -> tuple[Download, Range]:
        """Return the next part. Call `is_empty` before each."""
        download = self._turns[0]
        self._turns.rotate(-1)
        start, end = download.next_part(self._part_bytes())
        self._bytes_left -= end - start
        return download, (start, end)

    def _part_bytes(self) -> int:
        """Parts shrink towards the end, so that all connections finish at about the same time."""
        by_speed = int(self._slots.rate_per_connection * _SECONDS_PER_PART)
        fair_share = self._bytes_left // self._slots.limit
        return max(SMALLEST_PART_BYTES, min(by_speed, fair_share, LARGEST_PART_BYTES))
