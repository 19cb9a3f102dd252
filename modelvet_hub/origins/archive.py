"""One repo in a tar from `export`, as an origin. The gate reads it as it would read the Hub."""

from __future__ import annotations

from dataclasses import replace

from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck, WrongBytes
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.origins.origin import OpenFile, Origin, Query
from modelvet_hub.store.archive import Archive, ArchivedRepo
from modelvet_hub.store.store import Store


class ArchiveOrigin(Origin):
    """What the `store` already knows of the commit outweighs what the archive says of it."""

    def __init__(
        self, archive: Archive, repo: ArchivedRepo, address: Address, store: Store
    ) -> None:
        self.name, self.address = address.name, address
        self._archive, self._repo, self._store = archive, repo, store
        saved = store.saved.get(repo.locked.commit)
        self._known = saved.listing if saved and not saved.listing.partial else None

    def resolve(self, query: Query, *, patient: bool = True) -> Listing:
        listing, known = self._repo.listing, self._known
        if known is None:
            return listing
        carried = {path: e for path, e in listing.entries.items() if self._repo.sha256_of(path)}
        merged = Listing(known.entries | carried, listing.commit)
        return merged.with_metadata(known.metadata()).with_metadata(listing.metadata())

    def open(self, listing: Listing, entry: Entry) -> OpenFile:
        commit, sha256 = self._repo.locked.commit, self._repo.sha256_of(entry.path)
        member = self._archive.blob(sha256)
        if sha256 is None:
            raise CouldNotCheck(
                "The archive does not carry this file. Export it under the importer's lock file "
                "and policy."
            )
        if member is None:
            raise CouldNotCheck("The archive lacks this file. It may have been cut short.")
        if member.size != entry.size:
            raise WrongBytes(f"The archive holds {member.size:,} bytes, but lists {entry.size:,}.")
        if entry.etag is None:
            entry = replace(entry, etag=sha256, lfs=True)
        if self._contradicts_this_disk(entry):
            raise WrongBytes(
                f"The cache already holds commit {commit[:12]}, and this is not its file. If the "
                "cache is what is wrong, remove the repo from it."
            )
        if found := self._store.find(commit, entry):
            return OpenFile(entry, found[0], sha256=found[1].sha256)
        return OpenFile(entry, None, member, entry.etag if entry.lfs else None)

    def _contradicts_this_disk(self, entry: Entry) -> bool:
        listed = self._known.entries.get(entry.path) if self._known else entry
        filed = self._store.filed_etag(self._repo.locked.commit, entry.path)
        return listed is None or bool({listed.etag, filed} - {None, entry.etag})
