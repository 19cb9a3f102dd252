"""What the gate asks of every origin."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from modelvet_hub.model.address import Address
from modelvet_hub.model.conversion import Conversion
from modelvet_hub.model.digests import confirmed_sha256, digests_of
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.selection import Selection
from modelvet_hub.store.disk import read_range


class Ranges(Protocol):
    """A file that is not on this disk as it is, and is read in ranges. See `RemoteFile`."""

    def stream(self, start: int, end: int) -> Generator[bytes, None, None]: ...

    def download(self, start: int, end: int) -> Iterable[bytes]: ...

    def require_access(self) -> None: ...


@dataclass(frozen=True)
class Query:
    """What a listing is wanted for. An origin may list less than everything if that will do."""

    revision: str
    selection: Selection
    signature_files: tuple[str, ...] = ()  # needed besides, if the policy checks signatures
    may_be_on_disk: bool = False  # a stored copy could stand in, though it may be partial

    @property
    def only_paths(self) -> list[str]:
        """The paths that are all there is to know about, or nothing if a listing is needed."""
        names = self.selection.only_paths
        return [*names, *self.signature_files] if names else []


@dataclass(frozen=True, slots=True)
class OpenFile:
    """One file, ready to be read: from `copy` if there is one, and otherwise from `remote`."""

    entry: Entry  # with its etag, if the origin has one
    copy: Path | None = None
    remote: Ranges | None = None
    sha256: str | None = None  # set if knowing it cost nothing more
    bytes_read: int = 0  # to open it
    conversion: Conversion | None = None  # takes the file's place, so that it need not be read

    def stream(self, start: int, end: int) -> Generator[bytes, None, None]:
        """Read the bytes from `start` up to `end`."""
        if self.copy:
            return read_range(self.copy, start, end)
        assert self.remote
        return self.remote.stream(start, end)

    def hash(self) -> str:
        """Read the whole file for its sha256. Raises WrongBytes if it is not the listed file."""
        entry = self.entry
        return confirmed_sha256(entry, digests_of(entry, self.stream(0, entry.size)))


class Origin(ABC):
    """A place that lists a repo's files and reads ranges of them."""

    name: str  # what reports call the repo
    address: Address | None = None  # None for a folder that is no known repo
    offline: bool = False  # it may not be asked at present

    @abstractmethod
    def resolve(self, query: Query, *, patient: bool = True) -> Listing:
        """List the files at one commit. Unless `patient`, give up at the first failure."""

    @abstractmethod
    def open(self, listing: Listing, entry: Entry) -> OpenFile:
        """Find a listed file's bytes."""

    def extended(self, listing: Listing, paths: Sequence[str]) -> Listing:
        """Add those of the paths that exist to a listing that was made for named files."""
        return listing

    def whole(self, listing: Listing) -> Listing:
        """List all the files of a commit that was listed for named files, if that can be done."""
        return listing

    def unlisted_paths(self, listing: Listing) -> frozenset[str]:
        """Return the paths that `extended` is known to find."""
        return listing.absent or frozenset()

    def remember(self, listing: Listing) -> None:  # noqa: B027 - only the Hub is worth sparing
        """Keep a surveyed listing for the next request for the same commit."""

    def has_copy(self, listing: Listing, entry: Entry) -> bool:
        """Tell whether a file can be read with no request."""
        return True

    def is_at_hand(self, listing: Listing, entry: Entry) -> bool:
        """Guess whether a file opens with no request and no long hashing."""
        return False

    def turn(self) -> AbstractContextManager[object]:
        """Wait until one more file may be read. Opening and reading belong inside the block."""
        return nullcontext()

    def commit_of(self, branch: str) -> str | None:
        """Return the commit that a branch points at today, or None if it is gone."""
        raise CouldNotCheck("Only the Hub knows where a branch points.")

    def lacking(self, listing: Listing, selection: Selection) -> list[str]:
        """List the wanted files that the repo is known to have, and this origin does not."""
        return []

    def delivered_earlier(self, listing: Listing, path: str) -> Path | None:
        """Return where an earlier download left this file, if it did."""
        return None


def on_disk(entry: Entry) -> Path:
    """Return the path of a file that was listed from the disk."""
    if entry.unreadable or entry.local is None:
        raise CouldNotCheck(entry.unreadable)
    return entry.local
