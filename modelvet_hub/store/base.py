"""What the Hub cache and a local folder have in common as places to deliver to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from modelvet_hub.digests import Digests
from modelvet_hub.listing import Entry, Listing
from modelvet_hub.store import staging
from modelvet_hub.store.receipts import Receipts


class Store(ABC):
    def __init__(self, private: Path, locks: Path) -> None:
        self.private = private
        self.locks = locks
        self.staging = private / staging.FOLDER
        self.receipts = Receipts(private / "receipts")

    @abstractmethod
    def folder(self, commit: str | None) -> Path:
        """Where users find the files."""

    @abstractmethod
    def destination(self, commit: str, entry: Entry) -> Path:
        """Where a file's bytes are kept."""

    @abstractmethod
    def listing(self, revision: str, names: Sequence[str] = ()) -> Listing | None:
        """What is here for a revision; only the named files, if all of them are."""

    @abstractmethod
    def prepare(self) -> None:
        """Make the folders that staging needs."""

    @abstractmethod
    def expose(self, commit: str, entry: Entry) -> None:
        """Make a file whose bytes are in place known to huggingface_hub."""

    @abstractmethod
    def finish(self, revision: str, commit: str) -> None:
        """The last step of a delivery."""

    def find(self, commit: str, entry: Entry) -> tuple[Path, Digests] | None:
        """A copy on this disk that has the entry's digest."""
        for path in self._candidates(commit, entry):
            if path.is_file() and path.stat().st_size == entry.size:
                digests = self.receipts.digests(path, entry)
                if digests.match(entry.etag):
                    return path, digests
        return None

    def _candidates(self, commit: str, entry: Entry) -> Iterable[Path]:
        return (self.folder(commit) / entry.path,)

    def is_in_place(self, commit: str, entry: Entry, copy: Path) -> bool:
        return copy == self.folder(commit) / entry.path or copy == self.destination(commit, entry)

    def place(self, commit: str, entry: Entry, staged: Path, digests: Digests) -> None:
        destination = self.destination(commit, entry)
        destination.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(destination)
        self.receipts.record(destination, digests)

    def sweep(self, delivered: Iterable[str] = ()) -> None:
        staging.sweep(self.staging, delivered)

    def tidy(self) -> None:
        """After a failure, leave no empty folders of ours."""
        with suppress(OSError):
            self.staging.rmdir()
            self.private.rmdir()
