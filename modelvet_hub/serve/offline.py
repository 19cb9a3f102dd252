"""The gate of `serve --offline`, which has the cache and no Hub.

Files are checked as an offline `pull` checks them, whichever endpoint they came from. With no Hub
to ask, a token means nothing. So every client gets what the operator put in the cache, and nobody
gets a private or gated repo that is there only because one client's token fetched it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from modelvet_hub import gate
from modelvet_hub.gate.download import Watcher
from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied
from modelvet_hub.model.listing import Entry, Listing, is_hex_id
from modelvet_hub.model.reports import FileReport, Outcome, RepoReport
from modelvet_hub.model.wording import quoted
from modelvet_hub.origins.origin import Origin, Query
from modelvet_hub.origins.stored import StoredOrigin
from modelvet_hub.serve import records
from modelvet_hub.serve.refusals import warning_header
from modelvet_hub.serve.repo_gate import Listed, RepoGate, ServerGate
from modelvet_hub.store.saved_listings import SavedListings
from modelvet_hub.store.store import Store

_NOT_HERE = "the server is offline, and its cache lacks the file"


class OfflineGate(RepoGate):
    def __init__(self, shared: ServerGate, address: Address, settings: HubSettings) -> None:
        # The records of a repo's age and of its being public are filed under its endpoint.
        saved = _any_endpoint(RepoGate(shared, address, settings).store).saved
        found = filter(None, map(saved.get, saved.commits()))
        endpoint = next(filter(None, (each.listing.endpoint for each in found)), settings.endpoint)
        super().__init__(shared, address, replace(settings, endpoint=endpoint))

    @cached_property
    def store(self) -> Store:
        return _any_endpoint(super().store)

    def resolve(self) -> Listing:
        """Find the revision's commit. Raises HubDenied if it is not here, or is not for all."""
        by_pull = self.store.listing(self.revision, ["."])
        by_server = (self.records.public.get(self.revision) or "").partition(" ")[0]
        commits = [c for c in (by_pull and by_pull.commit, by_server) if c and self._is_for_all(c)]
        if not commits:
            # One answer for both cases. After this one, a client may still use its own cache.
            message = (
                f"Your team's gate is offline, and has no {self.address.name}@{self.address.ref} "
                "to serve. Whoever runs it can add the repo with `modelvet-hub pull` or `import`."
            )
            raise HubDenied(message, Denial.NO_REPO, 404, dict([warning_header(message)]))
        commit = max(commits, key=lambda commit: self.store.folder(commit).stat().st_mtime)
        saved = self.store.saved.get(commit)
        resolved = Listing({}, commit, repo_type=self.address.repo_type)
        return resolved.with_metadata(saved.listing.metadata() if saved else {})

    def origin(self, resolved: Listing) -> Origin:
        return _StoredCommit(self.store, self.address, str(resolved.commit))

    def listing(self, resolved: Listing, names: Sequence[str]) -> Listing:
        """List the files that are here, and those that the commit is known to have besides."""
        saved, here = (
            self.store.saved.get(resolved.commit),
            self.store.listing(str(resolved.commit)),
        )
        entries = dict(saved.listing.entries) if saved else {}
        for path, entry in here.entries.items() if here else ():
            if path not in entries or entries[path].etag != entry.etag:
                entries[path] = Entry(path, entry.size, entry.etag, len(entry.etag or "") == 64)
        return replace(resolved, entries=entries)

    def listed(self, resolved: Listing) -> Listed:
        """List only what is here, so that a client can download all that it is shown."""
        listed, known = super().listed(resolved), self.listing(resolved, ()).entries
        explained = {file.path for file in listed.report.files}.union(listed.entries)
        lacking = [
            FileReport(path, entry.size, outcome=Outcome.SKIPPED, left_out=_NOT_HERE)
            for path, entry in known.items()
            if path not in explained and not self.cached_path(resolved, entry).exists()
        ]
        report = replace(listed.report, files=[*listed.report.files, *lacking])
        entries = {path: known[path] for path in listed.entries if path in known}
        return replace(listed, entries=entries, report=report)

    def verdict(self, listing: Listing, path: str) -> gate.Verdict:
        if (self.store.folder(listing.commit) / path).is_file():
            return super().verdict(listing, path)
        # Told that a file is absent, a loader carries on without it. So that must be known.
        if self._is_known_absent(str(listing.commit), path):
            raise HubDenied(f"There is no file {quoted(path)}.", Denial.NO_FILE)
        raise CouldNotCheck(f"It is not known what {quoted(path)} holds: {_NOT_HERE}.")

    def deliver(
        self,
        listing: Listing,
        entry: Entry,
        watcher: Watcher,
        on_accepted: Callable[[RepoReport, bool], None],
    ) -> tuple[Path, RepoReport]:
        report = self.vet(listing, entry.path)
        on_accepted(report, False)
        self._note_approvals(report, entry)
        return self.cached_path(listing, entry), report

    def _is_for_all(self, commit: str) -> bool:
        if not (is_hex_id(commit) and self.store.folder(commit).is_dir()):
            return False
        if not (self.shared.cache_root / records.FOLDER).exists():  # no client ever filled it
            return True
        # A server fetches files by name, so a snapshot was the operator's doing.
        saved = self.store.saved.get(commit)
        return bool(saved and saved.as_snapshot) or self.records.public.get(commit) is not None

    def _is_known_absent(self, commit: str, path: str) -> bool:
        saved = self.store.saved.get(commit)
        if saved and saved.listing.knows_every_path:
            return path not in saved.listing.all_paths
        if (listed := self.store.listed_etags(commit)) is not None:
            return path not in listed
        return (self.store.private.parent / ".no_exist" / commit / path).is_file()


class _StoredCommit(StoredOrigin):
    """The stored copy of a commit, which a server's cache may hold with no ref to it."""

    def __init__(self, store: Store, address: Address, commit: str) -> None:
        super().__init__(store, address)
        self._commit = commit

    def resolve(self, query: Query, *, patient: bool = True) -> Listing:
        return super().resolve(replace(query, revision=self._commit))


def _any_endpoint(store: Store) -> Store:
    store.saved = SavedListings(store.private / "listings", None)
    return store
