"""A record of the bytes that were sent before their file was confirmed.

Holding back a file's last byte stops one reply from completing with wrong bytes. It does not stop
a client from keeping the wrong bytes of a failed download, and resuming when a later download is
good. So before unconfirmed bytes go out, their length and sha256 are written down here, where
replicas and later runs see them too. A resume is served only if all that was ever sent of the
file is the beginning of the confirmed file.

A note is one line, "VERSION LENGTH SHA256", in a file of its own for each download.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from modelvet_hub.model.listing import Entry
from modelvet_hub.store.disk import read_range, unique_suffix

VERSION = 1
_WRONG = ".wrong"  # the suffix of a note that is known to differ from the confirmed file


class SentBytes:
    """The notes about one file, among those of its repo in the folder `notes`."""

    def __init__(self, notes: Path, entry: Entry) -> None:
        self._notes_of_repo, self._entry = notes, entry

    @cached_property
    def folder(self) -> Path:
        return self._notes_of_repo / str(self._entry.etag)

    @cached_property
    def _own(self) -> Path:
        return self.folder / unique_suffix()

    def is_about(self, other: SentBytes) -> bool:
        """Tell whether both are about the same bytes of the same repo."""
        return self.folder == other.folder

    def for_another_download(self) -> SentBytes:
        """Leave this download's note where it is, and begin a new one."""
        return SentBytes(self._notes_of_repo, self._entry)

    def note(self, length: int, sha256: str) -> None:
        """Write down that this download's first `length` bytes are about to be sent."""
        self.folder.mkdir(parents=True, exist_ok=True)
        # One write of a fixed length over the last, so that a kill leaves one line or the other.
        descriptor = os.open(self._own, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(descriptor, f"{VERSION} {length:020} {sha256}\n".encode())
        finally:
            os.close(descriptor)

    def note_beginning(self, data: bytes) -> None:
        """Write down that a file's first bytes are about to be sent, with no download."""
        sha256 = hashlib.sha256(data).hexdigest()
        self._own = self.folder / sha256  # so that a header that is read often has one note
        self.note(len(data), sha256)

    def clear(self) -> None:
        """Drop this download's note, because the download was confirmed."""
        with suppress(OSError):
            self._own.unlink()

    def any_noted(self) -> bool:
        return bool(self._notes())

    def agree_with(self, confirmed: Path) -> bool:
        """Tell whether all that was sent is the beginning of this file. It may read the file."""
        for note in self._notes():
            if note.suffix == _WRONG:
                return False
            try:
                line = note.read_bytes()
            except FileNotFoundError:  # another request has just settled it
                return self.agree_with(confirmed)
            # An empty note was cut short by a kill or a full disk, before anything was sent.
            if line and not _describes(line, confirmed):
                with suppress(OSError):
                    note.rename(note.with_suffix(_WRONG))
                return False
            note.unlink(missing_ok=True)
        return True

    def _notes(self) -> list[Path]:
        try:
            return list(self.folder.iterdir())
        except FileNotFoundError:
            return []


def _describes(line: bytes, confirmed: Path) -> bool:
    match line.split():
        case [version, length, sha256] if version == b"%d" % VERSION and length.isdigit():
            digest = hashlib.sha256()
            for chunk in read_range(confirmed, 0, min(int(length), confirmed.stat().st_size)):
                digest.update(chunk)
            return digest.hexdigest().encode() == sha256
    return False
