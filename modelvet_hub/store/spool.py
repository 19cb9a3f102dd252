"""Holding the small files that were read whole for their checks, so that each is fetched once."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import BinaryIO

_FILES_IN_MEMORY = 128
_MOST_BYTES = 256 << 20  # beyond those, in a temporary file that has no name


class Spool:
    """Keeps contents for as long as anyone can still ask for them. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 0
        self._file: BinaryIO | None = None

    def keep(self, content: bytes) -> Callable[[], bytes] | None:
        """Return a function that gives the content back, or None if there is no room for it."""
        with self._lock, suppress(OSError):
            self._count += 1
            if self._count <= _FILES_IN_MEMORY:
                return lambda: content
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed with self
                weakref.finalize(self, self._file.close)
            start = self._file.seek(0, os.SEEK_END)
            if start + len(content) <= _MOST_BYTES and self._file.write(content) == len(content):
                return partial(self._read, start, len(content))
        return None

    def _read(self, start: int, length: int) -> bytes:
        assert self._file
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)
