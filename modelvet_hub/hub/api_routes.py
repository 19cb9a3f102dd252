"""Asking the Hub's API for a repo's commit and files, which are validated as they arrive."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

from modelvet_hub.hub.client import Client
from modelvet_hub.model.address import Address, is_repo_id
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.listing import (
    MAX_FILES,
    MAX_LICENSE_LENGTH,
    Entry,
    Listing,
    is_hex_id,
    license_text,
    parse_time,
    path_fault,
)
from modelvet_hub.model.wording import quoted, some

MAX_PAGES = 500
MAX_COMMIT_PAGES = 10
MAX_FILE_BYTES = 1 << 44
# Past this many pages, asking about a few named files is far cheaper than listing them all.
PAGES_FOR_NAMED_FILES = 5
MAX_BASE_MODELS = 100
_PAGE_ENTRIES = 1000
_PATHS_PER_REQUEST = 100


def resolve_revision(
    client: Client, address: Address, revision: str, tries: int | None = None
) -> Listing:
    """Ask which commit a revision stands for.

    The listing describes the repo, but has no entries. If the repo is very large, it is `partial`
    and has the files' paths.
    """
    url = api_url(client, address, "revision", revision)
    answer, _ = client.json(url, timeout=client.settings.metadata_timeout, tries=tries)
    document = answer if isinstance(answer, dict) else {}
    name, card = document.get("id"), document.get("cardData")
    files = document.get("siblings")
    is_large = isinstance(files, list) and len(files) > PAGES_FOR_NAMED_FILES * _PAGE_ENTRIES
    card = card if isinstance(card, dict) else {}
    licenses, license_name = card_license(card)
    return Listing(
        {},
        checked_commit(document.get("sha"), revision),
        name if isinstance(name, str) and is_repo_id(name) else None,
        partial=is_large,
        absent=_sibling_paths(files) if is_large else None,
        gated=bool(document.get("gated")),
        # If a mirror does not say, only an answer given without a token shows a repo to be public.
        private=bool(document.get("private", client.has_token)),
        license=license_text(licenses, license_name),
        licenses=licenses,
        license_name=license_name,
        committed_at=parse_time(document.get("lastModified")),
        created_at=parse_time(document.get("createdAt")),
        repo_type=address.repo_type,
        endpoint=client.public_endpoint,
        hub_id=next(iter(_texts(document.get("_id"))), None),
        base_models=_base_models(card),
    )


def list_files(
    client: Client,
    address: Address,
    resolved: Listing,
    named: Sequence[str],
    tries: int | None = None,
) -> Listing:
    """List every file at a commit or, in a very large repo, only the `named` ones if any."""
    commit = str(resolved.commit)
    tree = api_url(client, address, "tree", commit)
    query = "recursive=true&expand=false"
    found, queries, last_page = _Found(), set(), None
    if named and resolved.partial:
        described = _describe(client, address, commit, named, tries)
        if not described.any_folder:
            return resolved.with_entries(described.files)
    for _ in range(MAX_PAGES):
        page, next_link = client.json(f"{tree}?{query}", tries=tries)
        found.add(page)
        queries.add(query)
        # Mirrors pass on links to the real Hub, so only the cursor is taken from the link.
        query = _query_of(next_link or "")
        if (page and page == last_page) or (next_link and query in queries):
            raise CouldNotCheck(
                f"{client.site.host} keeps sending the same page of the repo's listing. "
                "A mirror or proxy may be dropping the `cursor` parameter."
            )
        if next_link is None:
            if found.others:
                others = some(found.others, 3)
                client.observer.notice(f"Passing over {others}: not listed as a file or a folder.")
            return replace(resolved, entries=found.files, partial=False, absent=None)
        last_page = page
    raise CouldNotCheck(f"The repo's listing runs past the limit of {MAX_PAGES} pages.")


def list_commits(
    client: Client, address: Address, revision: str, tries: int | None = None
) -> Iterator[list[tuple[str, datetime | None]]]:
    """List a revision's commits with their dates, newest first. Each page is one request."""
    url, query = api_url(client, address, "commits", revision), ""
    for _ in range(MAX_COMMIT_PAGES):
        page, next_link = client.json(f"{url}?{query}" if query else url, tries=tries)
        items = [item for item in page if isinstance(item, dict)] if isinstance(page, list) else []
        yield [
            (item["id"], parse_time(item.get("date")))
            for item in items
            if is_hex_id(item.get("id"))
        ]
        if not (query := _query_of(next_link or "")):
            return


def file_url(client: Client, address: Address, revision: str, path: str) -> str:
    """The address of a file's `resolve` route."""
    revision = quote(revision, safe="")
    return f"{client.settings.endpoint}/{address.name}/resolve/{revision}/{quote(path)}"


def checked_commit(commit: object, revision: str) -> str:
    """The commit that the Hub gave for a revision, if it is one and can be the right one."""
    if not isinstance(commit, str) or not is_hex_id(commit):
        raise CouldNotCheck(f"The Hub gave {quoted(str(commit))} as the commit, which is not one.")
    if is_hex_id(revision) and commit != revision:
        raise CouldNotCheck(f"Asked for commit {revision}, the Hub answered with {commit}.")
    return commit


def checked_etag(etag: object, path: str, lfs: bool) -> str:
    """The digest that the Hub gave for a file, if it is one. It will be used as a file name."""
    if not isinstance(etag, str) or not is_hex_id(etag) or (lfs and len(etag) != 64):
        raise CouldNotCheck(
            f"The Hub gave {quoted(str(etag))} as the digest of {quoted(path)}, which is not one."
        )
    return etag


def checked_entry(path: str, size: object, etag: object, lfs: bool, xet: object = None) -> Entry:
    """An entry from what the Hub said of a file. Raises CouldNotCheck if that cannot be true."""
    if type(size) is not int or not 0 <= size <= MAX_FILE_BYTES:
        raise CouldNotCheck(f"The Hub lists {quoted(path)} with an impossible size.")
    if lfs and isinstance(etag, str) and set(etag) == {"*"}:  # hidden while a repo is gated
        return Entry(path, size, None, lfs)
    xet_hash = xet if isinstance(xet, str) and len(xet) == 64 and is_hex_id(xet) else None
    return Entry(path, size, checked_etag(etag, path, lfs), lfs, xet_hash=xet_hash)


class _Found:
    """What the pages of a listing have shown so far."""

    def __init__(self) -> None:
        self.files: dict[str, Entry] = {}
        self.others: list[str] = []  # the paths of entries such as git submodules
        self.any_folder = False

    def add(self, page: object) -> None:
        if not isinstance(page, list):
            raise CouldNotCheck("The Hub's listing is not a list of files.")
        for entry in self._files_in(page):
            if self.files.setdefault(entry.path, entry) != entry:
                raise CouldNotCheck(f"The Hub lists {quoted(entry.path)} twice, in different ways.")
        if len(self.files) + len(self.others) > MAX_FILES:
            raise CouldNotCheck(f"The repo has more than the limit of {MAX_FILES:,} files.")

    def _files_in(self, page: list[Any]) -> Iterable[Entry]:
        for item in page:
            match item:
                case {"type": "directory"}:
                    self.any_folder = True
                case {"type": "file", "path": str(path), "size": size, "lfs": dict(lfs)}:
                    size, xet = lfs.get("size", size), item.get("xetHash")
                    yield checked_entry(path, size, lfs.get("oid"), lfs=True, xet=xet)
                case {"type": "file", "path": str(path), "size": size, "oid": oid}:
                    yield checked_entry(path, size, oid, lfs=False)
                case {"type": str(kind), "path": str(path)} if kind != "file":
                    self.others.append(path)
                case _:
                    raise CouldNotCheck("The Hub's listing has an entry that is no file or folder.")


def _describe(
    client: Client, address: Address, commit: str, paths: Sequence[str], tries: int | None
) -> _Found:
    """Ask about some paths only."""
    url, found = api_url(client, address, "paths-info", commit), _Found()
    for start in range(0, len(paths), _PATHS_PER_REQUEST):
        form = {"paths": paths[start : start + _PATHS_PER_REQUEST], "expand": False}
        found.add(client.json(url, form=form, tries=tries)[0])
    return found


def api_url(client: Client, address: Address, action: str, revision: str | None = None) -> str:
    """The address of one of a repo's API routes."""
    url = f"{client.settings.endpoint}/api/{address.repo_type}s/{address.repo}/{action}"
    return url if revision is None else f"{url}/{quote(revision, safe='')}"


def _sibling_paths(siblings: Any) -> frozenset[str]:
    names = (item.get("rfilename") for item in siblings if isinstance(item, dict))
    return frozenset(name for name in names if isinstance(name, str) and not path_fault(name))


def _query_of(link: str) -> str:
    try:
        return urlsplit(link).query
    except ValueError:
        raise CouldNotCheck("The Hub's listing links to a page that is not an address.") from None


def card_license(card: Mapping[str, Any]) -> tuple[tuple[str, ...], str | None]:
    """Return the card's licence ids, and the name that it gives a licence of the id "other"."""
    ids = tuple(dict.fromkeys(text[:MAX_LICENSE_LENGTH] for text in _texts(card.get("license"))))
    name = ", ".join(_texts(card.get("license_name")))[:MAX_LICENSE_LENGTH]
    return ids, name if name and "other" in map(str.lower, ids) else None


def _base_models(card: Mapping[str, Any]) -> tuple[str, ...]:
    """The repos that the card names. Training scripts often put a local path there instead."""
    names = filter(is_repo_id, _texts(card.get("base_model")))
    return tuple(dict.fromkeys(names))[:MAX_BASE_MODELS]


def _texts(value: object) -> list[str]:
    """A card's field may hold one text or a list of them."""
    values = value if isinstance(value, list) else [value]
    return [text.strip() for text in values if isinstance(text, str) and text.strip()]
