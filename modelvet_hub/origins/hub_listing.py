"""Getting a commit's listing from the Hub with few API requests.

The Hub grants few API requests and many `resolve` requests, and a loader asks for its files one
call at a time. So for named files a HEAD gives the commit, and each commit is listed only once:
later calls find its listing in memory, or in the store that a pull saved it to.

A listing is `partial` in two cases. Of a very large repo it has the named files, and the others'
paths alone. From a mirror without the API it has the named files, and nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from modelvet_hub.formats.table import gives_roles, needs_listing
from modelvet_hub.hub.api_routes import list_files, resolve_revision
from modelvet_hub.hub.client import Client, NotAnApiReply
from modelvet_hub.hub.file_headers import FileHeaders, ask_about_file
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied, Unreachable
from modelvet_hub.model.listing import Entry, Listing, is_client_record, is_hex_id
from modelvet_hub.model.wording import quoted, some
from modelvet_hub.origins.origin import Query
from modelvet_hub.store.store import Store
from modelvet_hub.system.memo import Memo
from modelvet_hub.system.workers import for_each

# After one of these answers to a HEAD, the API would have nothing to add.
_FINAL_DENIALS = (Denial.NO_REPO, Denial.NO_REVISION, Denial.DISABLED)

_LISTINGS: Memo[Listing] = Memo(lambda listing: len(listing.entries) + len(listing.absent or ()))
_FILES: Memo[FileHeaders] = Memo()


class Lister:
    """Lists the commits of one repo. With no `store`, nothing is reused and nothing is kept."""

    def __init__(self, client: Client, address: Address, store: Store | None) -> None:
        self._client, self._address, self._store = client, address, store
        self._token = client.settings.headers.get("authorization")
        self.tries: int | None = None  # for each request, as in `hub.retries`
        self.locations: dict[str, str] = {}  # where a HEAD said that a path's bytes are

    def listing(self, query: Query) -> Listing:
        """List the commit that the query's revision stands for."""
        revision, names = query.revision, query.only_paths
        if is_hex_id(revision) and (known := self._known(revision)) and not known.partial:
            return known
        if names and (first := self._ask_about_first(revision, names[0])):
            return self._for_names(first, query)
        resolved = resolve_revision(self._client, self._address, revision, self.tries)
        return self.of_resolved(resolved, query)

    def of_resolved(self, resolved: Listing, query: Query) -> Listing:
        """List a commit that the API has just described."""
        if not resolved.gated:
            self._token = None  # whoever may see such a repo is shown the same listing
        key, names = self._key(resolved.commit), query.only_paths
        known = self._known(resolved.commit)
        if not (known and _state(known) == _state(resolved)):
            known = (saved := self._from_saved(resolved)) and self._remembered(key, saved)
        if self._client.settings.offline:
            return known if known and not known.partial else self._from_disk(resolved, names)
        known = known or self._once(key, lambda: self._from_api(resolved, names))
        if _state(known) != _state(resolved):
            known = self._remembered(key, self._from_api(resolved, names))
        if not known.partial:
            return known
        if names and not _names_a_folder(known, query):
            return self.extended(known, names)
        return self._remembered(key, self._from_api(resolved, []))

    def extended(self, listing: Listing, paths: Sequence[str]) -> Listing:
        """Add those of the paths that exist to a partial listing, at a HEAD for each."""
        commit, found = str(listing.commit), {}

        def ask(path: str) -> None:
            key = (self._key(commit), path)
            if entry := self._once_for_file(key, commit, path).entry:
                found[path] = entry

        unknown = [p for p in paths if p not in listing.entries and listing.may_have(p)]
        if self._client.settings.offline:
            return listing.with_entries(self._stored_entries(commit, unknown))
        for_each(ask, unknown, self._client.connections)
        return listing.with_entries(found)

    def whole(self, listing: Listing) -> Listing:
        """List every file of a very large repo after all."""
        found = self._from_api_if_any(str(listing.commit), [])
        return listing if found.partial else self._remembered(self._key(listing.commit), found)

    def remember(self, listing: Listing) -> None:
        """Keep a listing that the survey has added to."""
        self._remembered(self._key(listing.commit), listing)

    def _for_names(self, first: FileHeaders, query: Query) -> Listing:
        key, names = self._key(first.commit), query.only_paths
        listing = self._known(first.commit)
        if listing is None:
            listing = self._once(key, lambda: self._from_api_if_any(first.commit, names))
        elif not _agree(listing, first, names[0]):
            listing = self._remembered(key, self._from_api_if_any(first.commit, names, afresh=True))
        if first.renamed_to not in (None, listing.canonical_repo):
            listing = replace(listing, canonical_repo=first.renamed_to)
        if not listing.partial:
            return listing
        if _names_a_folder(listing, query):
            return self._remembered(key, self._from_api(listing, []))
        if listing.absent is None and any(map(needs_listing, names)):
            self._client.observer.warning(
                f"{self._client.site.host} does not list {self._address.name}, so it was not "
                "checked whether all the shards of the model are there."
            )
        listing = listing.with_entries({names[0]: first.entry} if first.entry else {})
        return self.extended(listing, names[1:])

    def _known(self, commit: str | None) -> Listing | None:
        """Return the listing that this process has seen, or that a pull has surveyed and saved."""
        if self._store is None:
            return None
        if listing := _LISTINGS.get(self._key(commit)):
            return listing
        saved = self._store.saved.get(commit)
        if saved and saved.listing.surveyed_by:
            return replace(saved.listing, private=self._client.has_token)
        return None

    def _from_saved(self, resolved: Listing) -> Listing | None:
        saved = self._store.saved.get(resolved.commit) if self._store else None
        # A saved listing of a gated repo may hold digests that the Hub hides from this client.
        if not saved or saved.listing.partial or resolved.gated:
            return None
        listing = replace(resolved, entries=saved.listing.entries, partial=False, absent=None)
        return listing.with_survey(saved.listing)

    def _from_api_if_any(self, commit: str, names: Sequence[str], afresh: bool = False) -> Listing:
        try:
            resolved = resolve_revision(self._client, self._address, commit, self.tries)
            return (None if afresh else self._from_saved(resolved)) or self._from_api(
                resolved, names
            )
        except (HubDenied, NotAnApiReply):  # it serves files, so it is a mirror without the API
            return Listing({}, commit, partial=True, private=self._client.has_token)

    def _from_api(self, resolved: Listing, names: Sequence[str]) -> Listing:
        if names:  # in a very large repo, the survey needs these described as well
            names = sorted({*names, *filter(gives_roles, resolved.absent or ())})
        listing = list_files(self._client, self._address, resolved, names, tries=self.tries)
        saved = self._store.saved.get(resolved.commit) if self._store else None
        if saved and saved.listing.all_paths == listing.all_paths:
            listing = listing.with_survey(saved.listing)
        # Someone may push a local folder with git. Written out, its records would forge ours.
        if records := [path for path in listing.entries if is_client_record(path)]:
            self._client.observer.notice(
                f"Leaving out {some(records, 3)}: not content, but a client's records."
            )
            kept = {path: e for path, e in listing.entries.items() if not is_client_record(path)}
            return replace(listing, entries=kept)
        return listing

    def _from_disk(self, resolved: Listing, names: Sequence[str]) -> Listing:
        entries = self._stored_entries(str(resolved.commit), names)
        if not names or names[0] not in entries:
            raise Unreachable("The Hub cannot be asked, and this is not in the cache.")
        return replace(resolved, entries=entries, partial=True)

    def _stored_entries(self, commit: str, names: Sequence[str]) -> dict[str, Entry]:
        stored = self._store.listing(commit, names) if self._store and names else None
        return {p: replace(e, local=None) for p, e in stored.entries.items()} if stored else {}

    def _ask_about_first(self, revision: str, path: str) -> FileHeaders | None:
        """Return None if the answer leaves anything open. The API is asked then."""
        try:
            return self._ask(revision, path)
        except HubDenied as error:
            if error.denial in _FINAL_DENIALS:
                raise
            return None

    def _once_for_file(self, key: Hashable, commit: str, path: str) -> FileHeaders:
        def ask() -> FileHeaders:
            try:
                headers = self._ask(commit, path)
            except HubDenied as error:
                if error.status == 404:
                    return FileHeaders(commit)
                raise
            if headers is None:
                raise CouldNotCheck(f"The Hub gave no digest and size for {quoted(path)}.")
            return headers

        return _FILES.once(key, ask) if self._store else ask()

    def _ask(self, revision: str, path: str) -> FileHeaders | None:
        headers = ask_about_file(self._client, self._address, revision, path, self.tries)
        if headers and headers.location:
            self.locations[path] = headers.location
        return headers

    def _key(self, commit: str | None) -> Hashable:
        place = self._store and self._store.private
        return place, self._client.public_endpoint, self._address.name, commit, self._token

    def _once(self, key: Hashable, fetch: Callable[[], Listing]) -> Listing:
        return _LISTINGS.once(key, fetch) if self._store else fetch()

    def _remembered(self, key: Hashable, listing: Listing) -> Listing:
        if self._store:
            _LISTINGS.put(key, listing)
        return listing


def _state(listing: Listing) -> tuple[object, ...]:
    """List what the Hub may change about a repo without a new commit."""
    return listing.canonical_repo, listing.gated, listing.private


def _names_a_folder(listing: Listing, query: Query) -> bool:
    """Tell whether a name on the command line is a folder, which only a whole listing can fill."""
    if not query.selection.folders:
        return False
    folders = tuple(f"{name}/" for name in query.selection.names)
    return any(path.startswith(folders) for path in listing.all_paths)


def _agree(known: Listing, headers: FileHeaders, path: str) -> bool:
    """Whether a kept listing says of a file what the Hub says now. If not, it is not trusted."""
    then, now = known.entries.get(path), headers.entry
    if then is None or now is None:
        return then is now or (then is None and known.may_have(path))
    return then.size == now.size and str(now.etag).startswith(then.etag or "")
