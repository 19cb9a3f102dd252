"""Telling the bookkeeping of caches and local folders from model files, for `scan`.

A repo may hold folders with any name, so a file's place alone never excuses it from the checks. A
record must also begin as records do, in a way that no loader could read as a model.
"""

from __future__ import annotations

import re
import stat
from pathlib import Path

_ID = r"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_HEAD_BYTES = 256

# Each kind of record: its whole name, and how its content begins.
_KINDS = [
    (re.compile(name, re.DOTALL), re.compile(start.encode()))
    for name, start in (
        (r".*", rf"{_ID}\s*\Z"),  # a ref
        # JSON named by a digest: a listing, a receipt, an inspection or a record of the server.
        (r"[0-9a-f]{32,64}(\.json)?", r'\{\s*"'),
        (r".*\.metadata|[0-9a-f]{64}", rf"{_ID}\r?\n"),  # a download record
        (r".*\.(metadata|lock)|version\w*\.txt|\.huggingface-shared-blobs", r"\d"),
        (r"[0-9a-f]{64}\.refs", r"(model|dataset|space|kernel)s--"),  # who uses a shared blob
        (r"[0-9a-f]{32}", rf"{_ID} [\w./-]*\Z"),  # the server's note that a commit is public
        # The server's usage database, with its write-ahead log and that log's index.
        (r"usage\.sqlite3(-wal|-shm)?", r"SQLite format 3\0|\x37\x7f\x06|\x18\xe2\x2d\0"),
        (r"CACHEDIR\.TAG", r"Signature: "),
        (r"\.gitignore", r"\*\s*\Z"),
    )
]


def is_record(path: Path) -> bool:
    """Whether a file in a folder of bookkeeping is empty, or one of the known records."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return False
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        is_whole = len(head) < _HEAD_BYTES
    except OSError:
        return False
    return not head or any(
        name.fullmatch(path.name) and start.match(head if is_whole else head + b"...")
        for name, start in _KINDS
    )
