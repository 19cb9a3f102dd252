"""What the Hub cache and a local folder have in common, as places to deliver a repo to."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import huggingface_hub

from modelvet_hub.model.conversion import Conversion
from modelvet_hub.model.digests import Digests
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.observer import Observer
from modelvet_hub.store import staging, trees
from modelvet_hub.store.disk import write_if_absent
from modelvet_hub.store.folders import names_below
from modelvet_hub.store.receipts import Receipts
from modelvet_hub.store.saved_listings import SavedListing, SavedListings

# The first line is fixed by the Cache Directory Tagging Specification.
_CACHE_TAG = (
    "Signature: 8a477f597d28d172789f06886806bc55\n"
    "# Backup tools may skip this folder: what it holds can be downloaded again.\n"
)


class Arrival(NamedTuple):
    """A download that lies in staging and has been confirmed."""

    entry: Entry
    staged: Path
    digests: Digests


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """All that an accepted pull hands to a store."""

    listing: Listing
    revision: str  # as it was asked for: a branch, a tag or a commit
    # Every file to deliver, each with the copy on this disk that was checked, if there was one.
    files: Sequence[tuple[Entry, Path | None]]
    arrivals: Sequence[Arrival] = ()  # one for each destination that lacks its bytes
    left_out: Collection[str] = ()  # selected files that the gate does not deliver
    not_minimal: Collection[str] = ()  # selected files that only `minimal` kept from delivery
    as_snapshot: bool = False  # more was asked for than files by name
    conversions: Sequence[Conversion] = ()  # each is delivered in place of one of `files`

    @property
    def commit(self) -> str:
        assert self.listing.commit
        return self.listing.commit


class Store(ABC):
    """A place for one repo's files.

    `private` is a folder of ours inside the one where huggingface_hub keeps its records. `source`
    names the endpoint and the repo.
    """

    def __init__(self, private: Path, locks: Path, source: str) -> None:
        self.private = private
        self.locks = locks
        self.staging = private / staging.FOLDER
        self.receipts = Receipts(private / "receipts")
        self.saved = SavedListings(private / "listings", source)

    @abstractmethod
    def folder(self, commit: str | None) -> Path:
        """The folder where users find a commit's files."""

    @abstractmethod
    def destination(self, commit: str, entry: Entry) -> Path:
        """The file that holds an entry's bytes. Entries with the same bytes may share one."""

    @abstractmethod
    def listing(self, revision: str, names: Sequence[str] = ()) -> Listing | None:
        """List what is here for a revision, or only which of the named files are."""

    @abstractmethod
    def downloaded_paths(self, commit: str | None) -> frozenset[str]:
        """List the paths of the files that any client has downloaded here."""

    @abstractmethod
    def revision_folders(self, commit: str) -> list[Path]:
        """List the folders that may hold other revisions of this repo, the latest first."""

    def downloaded_in(self, folder: Path) -> Iterable[str]:
        """List the downloaded files in one of the `revision_folders`."""
        return names_below(folder)

    @abstractmethod
    def is_this_repo(self, listing: Listing) -> bool:
        """Whether those files are known to have come from the repo that is asked for."""

    @abstractmethod
    def find(self, commit: str, entry: Entry) -> tuple[Path, Digests] | None:
        """Find a copy on this disk that has the entry's digest."""

    @abstractmethod
    def is_at_hand(self, commit: str, entry: Entry) -> bool:
        """Guess cheaply whether `find` will succeed at once. Only speed may depend on this."""

    @abstractmethod
    def is_in_place(self, commit: str, entry: Entry, copy: Path) -> bool:
        """Whether a copy that `find` gave can be published as it is, with no staging."""

    @abstractmethod
    def _put_in_place(self, delivery: Delivery, observer: Observer) -> None:
        """Make a delivery's files visible to every client."""

    @abstractmethod
    def _prepare_to_receive(self) -> None:
        """Make the folders that a download needs, and sweep up old staging."""

    @abstractmethod
    def _remove_if_unused(self) -> None:
        """Leave no empty folders behind where nothing was ever delivered."""

    def conversion_of(self, listing: Listing, entry: Entry) -> Conversion | None:
        """Find what an entry was converted to earlier, if this store takes conversions."""
        return None

    def recover(self, observer: Observer) -> None:  # noqa: B027 - the cache never needs to
        """Finish a delivery that a killed run left half done. Call it before reading the store."""

    @contextmanager
    def receiving(self) -> Iterator[None]:
        """Keep the staging folder ready while files are downloaded into it."""
        try:
            with staging.in_use(self.staging):
                self._prepare_to_receive()
                yield
        finally:
            with suppress(OSError):
                self._remove_if_unused()

    def publish(self, delivery: Delivery, observer: Observer) -> None:
        """Move confirmed files into place, and record what was delivered."""
        # The lists come first: after a kill, they are what shows that files are missing.
        earlier = self.saved.get(delivery.commit)
        saved = self.saved.save(delivery.listing, delivery.left_out, delivery.as_snapshot)
        self._update_tree(delivery, saved, is_new=saved is not earlier)
        self._put_in_place(delivery, observer)
        staging.sweep(self.staging, (str(entry.etag) for entry, _ in delivery.files))

    def filed_etag(self, commit: str, path: str) -> str | None:
        """The digest that an earlier download recorded for a file of this commit."""
        listing = self.listing(commit, [path])
        entry = listing.entries.get(path) if listing and listing.commit == commit else None
        return entry.etag if entry else None

    def listed_etags(self, commit: str) -> Mapping[str, str | None] | None:
        """Return the digests of a commit's files, as we or huggingface_hub have saved them."""
        if saved := self._whole_listing(commit):
            return {path: entry.etag for path, entry in saved.listing.entries.items()}
        return trees.read_etags(self._tree(commit))

    def _first_match(self, entry: Entry, paths: Iterable[Path]) -> tuple[Path, Digests] | None:
        for path in paths if entry.etag else ():
            if digests := self.receipts.matching(path, entry):
                return path, digests
        return None

    def _tree(self, commit: str) -> Path:
        return trees.tree_path(self.private.parent, commit)

    def _update_tree(self, delivery: Delivery, saved: SavedListing, is_new: bool) -> None:
        """Keep huggingface_hub's list of the commit's files in step with what was left out."""
        tree, folder = self._tree(delivery.commit), self.folder(delivery.commit)
        now_here = {entry.path for entry, _ in delivery.files if entry.path in saved.skipped}
        if not (delivery.as_snapshot or (saved.as_snapshot and now_here)):
            return  # like huggingface_hub, fetching files by name writes no list
        unwanted = saved.skipped.union(delivery.not_minimal) - now_here
        absent = {path for path in unwanted if not os.path.lexists(folder / path)}
        if not (is_new or absent or now_here or delivery.arrivals) and tree.exists():
            return
        entries = [entry for entry in saved.listing.entries.values() if entry.path not in absent]
        if not saved.listing.partial and all(entry.etag for entry in entries):
            trees.write_tree(tree, entries)
        elif absent:  # we cannot write a true list, and an earlier one would name these files
            with suppress(OSError):
                tree.unlink()

    def _whole_listing(self, commit: str | None) -> SavedListing | None:
        saved = self.saved.get(commit)
        return saved if saved and not saved.listing.partial else None

    def _with_absent_files(self, listing: Listing) -> Listing:
        """Add to a listing of the disk what is saved of its commit, and which files it lacks."""
        if not (saved := self.saved.get(listing.commit)):
            return listing
        known = saved.listing
        paths = known.absent if known.partial else known.paths
        absent = None if paths is None else paths - saved.skipped - listing.paths
        return replace(listing.with_metadata(known.metadata()).with_survey(known), absent=absent)


def tag_as_cache(folder: Path) -> None:
    """Tell backup tools to skip a folder, as huggingface_hub does from version 1.9."""
    major, minor = huggingface_hub.__version__.split(".")[:2]
    if (int(major), int(minor)) >= (1, 9):  # earlier ones report the tag as a damaged repo
        write_if_absent(folder / "CACHEDIR.TAG", _CACHE_TAG)
