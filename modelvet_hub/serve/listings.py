"""Answering the API routes that list a repo's files and branches.

Each reply is written anew from the validated listing. So it holds no Xet hash and no link that
would lead a client round the server, and no file that a pull would leave out.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import parse_qs

from aiohttp import web

from modelvet_hub.hub.api_routes import api_url
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied
from modelvet_hub.model.listing import Entry, Listing, is_hex_id
from modelvet_hub.model.wording import quoted, some
from modelvet_hub.serve import limits, recalls
from modelvet_hub.serve.access import Access, Visit
from modelvet_hub.serve.conversions import listed_with_conversions
from modelvet_hub.serve.exchange import Exchange, write
from modelvet_hub.serve.refusals import BadRequest, Refused, warning_header, warning_headers
from modelvet_hub.serve.repo_gate import Listed
from modelvet_hub.serve.routes import RouteKind
from modelvet_hub.serve.shared_calls import SharedCalls

Document = dict[str, Any]

# What a repo's description passes on. `config` and `gguf` are not among them, because they quote
# files, chat templates included, that the gate may refuse.
_DESCRIPTION = (
    *("_id", "author", "createdAt", "lastModified", "disabled", "downloads", "likes", "tags"),
    *("pipeline_tag", "library_name", "cardData", "transformersInfo", "safetensors", "sdk"),
)
_ITEMS_PER_WRITE = 500
_FILES_PER_PLACE = 100  # how much of the memory for answers a listing takes


class ListingReplies:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._listings = SharedCalls(
            limits.MAX_LOOKUPS, lambda listed: 1 + len(listed.entries) // _FILES_PER_PLACE
        )

    async def info(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        entries, headers = await self.listed(exchange, visit)
        resolved = visit.resolved
        with_sizes = _is_set(exchange, "blobs")
        document = await self._access.ask(visit, "description", lambda: _description(visit)) | {
            "id": resolved.canonical_repo or visit.gate.address.repo,
            "sha": visit.commit,
            "private": resolved.private,
            "gated": resolved.gated and "manual",
        }
        opening = json.dumps(document)[:-1] + ', "siblings": '
        siblings = (_sibling(entry, with_sizes) for entry in entries.values())
        return await _send_list(exchange, siblings, headers, opening, "}")

    async def tree(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        """Send the whole tree as one page, since llama.cpp reads no second one."""
        entries, headers = await self.listed(exchange, visit)
        if exchange.request.headers.get("User-Agent", "").startswith("llama-cpp"):
            await self._require_a_gguf(visit, entries)
        folder = exchange.route.address.path
        prefix = f"{folder}/" if folder else ""
        paths = [path for path in (*_folders(entries), *entries) if path.startswith(prefix)]
        if folder and not paths:
            raise HubDenied(f"There is no folder {quoted(folder)}.", Denial.NO_FILE)
        if not _is_set(exchange, "recursive"):
            paths = [path for path in paths if "/" not in path.removeprefix(prefix)]
        return await _send_list(exchange, (_item(path, entries) for path in paths), headers)

    async def paths_info(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        asked = _asked_paths(exchange)
        entries, headers = await self.listed(exchange, visit)
        known = {*_folders(entries), *entries}
        items = (_item(path, entries) for path in dict.fromkeys(asked) if path in known)
        return await _send_list(exchange, items, headers)

    async def refs(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        return web.json_response(await self._access.ask(visit, "refs", lambda: _refs(visit)))

    async def listed(
        self, exchange: Exchange, visit: Visit
    ) -> tuple[Mapping[str, Entry], list[tuple[str, str]]]:
        """Return the files that a client is shown, and the headers that tell of the others."""
        listed = await self._listed(exchange, visit)
        exchange.line.add_findings(listed.report)
        exchange.line.left_out = [file.path for file in listed.report.files]
        return listed.entries, [*warning_headers(listed.report), *_left_out_headers(listed)]

    async def require_none_recalled(self, exchange: Exchange, visit: Visit) -> None:
        """Treat the HEAD of a file as a revision lookup, if that is what the client uses it for."""
        if _checks_a_cached_copy(exchange) and recalls.may_concern(visit.gate, visit.commit):
            try:
                with suppress(CouldNotCheck):  # the file's own answer will tell
                    await self._listed(exchange, visit)
            except Refused as refusal:
                if refusal.recalled:
                    raise

    async def _listed(self, exchange: Exchange, visit: Visit) -> Listed:
        # What a gated repo shows depends on the token, and what an outage leaves is short-lived.
        is_lasting = not (visit.resolved.gated or visit.hub_is_down)

        def seconds(listed: Listed) -> float:
            holds = is_lasting and not listed.is_refused
            return limits.PASS_SECONDS if holds else limits.ACCESS_SECONDS

        key = visit.key, None if is_lasting else visit.caller
        listed = await self._listings.call(
            key, lambda: listed_with_conversions(visit.gate, visit.resolved), seconds
        )
        if _checks_a_cached_copy(exchange) and recalls.may_concern(visit.gate, visit.commit):
            exchange.line.listing = await self._access.listing(visit)
            check = partial(recalls.require_none_recalled, visit.gate, visit.resolved, listed)
            await self._access.ask(visit, "recalls", check)
        return listed

    async def _require_a_gguf(self, visit: Visit, entries: Mapping[str, Entry]) -> None:
        """Refuse the listing if every GGUF is refused. llama.cpp shows a reason nowhere else."""
        listing = await self._access.listing(visit)
        models = [entry.path for entry in entries.values() if entry.name.endswith(".gguf")]
        if models:
            await self._access.ask(visit, "gguf", lambda: _require_one(visit, listing, models))


def _checks_a_cached_copy(exchange: Exchange) -> bool:
    """Tell whether a client may load a whole model from its cache once it has this reply."""
    request, route = exchange.request, exchange.route
    agent, names_commit = request.headers.get("User-Agent", ""), is_hex_id(route.address.ref)
    # Our own client describes a commit on its way to single files, each of which it asks about.
    is_ours = "modelvet-hub/" in agent
    if route.kind is RouteKind.FILE:
        # transformers 4 and early 5 learn the commit from the HEAD of a config, and ask no more.
        is_loader = "transformers/" in agent and not is_ours
        return request.method == "HEAD" and is_loader and not names_commit
    return route.kind is RouteKind.INFO and not (is_ours and names_commit)


def _left_out_headers(listed: Listed) -> list[tuple[str, str]]:
    """Name the files that a listing omits, since a pattern that matches none of it is no error."""
    paths = [file.path for file in listed.report.files if file.left_out]
    if not paths:
        return []
    reasons = dict.fromkeys(file.left_out for file in listed.report.files if file.left_out)
    message = (
        f"Your team's gate, modelvet-hub, lists {listed.report.repo} without {some(paths)} "
        f"({'; '.join(reasons)}). Ask for such a file by its name to get it, or the full reason."
    )
    return [warning_header(message)]


def _require_one(visit: Visit, listing: Listing, paths: list[str]) -> None:
    refusals = []
    for path in paths:
        try:
            with suppress(CouldNotCheck):  # the GET will tell
                visit.gate.vet(listing, path)
            return
        except Refused as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _description(visit: Visit) -> Document:
    """Fetch the repo's tags and card. No download needs them, so a failure leaves them out."""
    client = visit.gate.client()
    with suppress(CouldNotCheck):
        url = api_url(client, visit.gate.address, "revision", visit.commit)
        document, _ = client.json(url, tries=1)
        if isinstance(document, dict):
            return {key: document[key] for key in _DESCRIPTION if key in document}
    return {}


def _refs(visit: Visit) -> Document:
    """List the refs. Under a lock, and where upstream gives none, there is only the one branch."""
    gate, client = visit.gate, visit.gate.client()
    refs: Document = {"branches": [], "tags": [], "converts": [], "pullRequests": []}
    if not gate.locked:
        with suppress(CouldNotCheck):  # some mirrors lack the route
            document, _ = client.json(
                f"{api_url(client, gate.address, 'refs')}?include_prs=1", tries=1
            )
            if isinstance(document, dict):
                refs = {kind: list(_valid_refs(document.get(kind))) for kind in refs}
    main = {"name": "main", "ref": "refs/heads/main", "targetCommit": visit.commit}
    return refs | {"branches": [main, *(r for r in refs["branches"] if r["name"] != "main")]}


def _valid_refs(items: object) -> Iterator[Document]:
    for item in items if isinstance(items, list) else ():
        match item:
            case {"name": str(name), "ref": str(ref), "targetCommit": commit} if is_hex_id(commit):
                yield {"name": name, "ref": ref, "targetCommit": commit}


def _asked_paths(exchange: Exchange) -> list[str]:
    """Read the body of paths-info: a form from huggingface_hub, or JSON from hub.js."""
    with suppress(ValueError, RecursionError):
        if exchange.request.content_type != "application/json":
            return parse_qs(exchange.body.decode()).get("paths", [])
        match json.loads(exchange.body):
            case {"paths": str(path)}:
                return [path]
            case {"paths": list(paths)} if all(isinstance(path, str) for path in paths):
                return paths
    raise BadRequest(400, "The body must hold 'paths', as a form or as JSON.")


def _is_set(exchange: Exchange, option: str) -> bool:
    return exchange.request.query.get(option, "").lower() in ("true", "1")


def _folders(paths: Iterable[str]) -> list[str]:
    return sorted({path[:at] for path in paths for at, char in enumerate(path) if char == "/"})


def _item(path: str, entries: Mapping[str, Entry]) -> Document:
    if not (entry := entries.get(path)):
        return {"type": "directory", "path": path, "size": 0, "oid": "0" * 40}
    item = {"type": "file", "path": path, "size": entry.size, "oid": entry.etag}
    if not entry.lfs:
        return item
    # Git holds a pointer in place of the file, and `oid` is the id of that.
    sha256 = entry.etag or "*" * 64
    pointer = (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {entry.size}\n"
    )
    oid = hashlib.sha1(f"blob {len(pointer)}\0{pointer}".encode(), usedforsecurity=False)
    lfs = {"oid": sha256, "size": entry.size, "pointerSize": len(pointer)}
    return item | {"oid": oid.hexdigest(), "lfs": lfs}


def _sibling(entry: Entry, with_sizes: bool) -> Document:
    sibling: Document = {"rfilename": entry.path}
    if with_sizes:
        item = _item(entry.path, {entry.path: entry})
        sibling |= {"size": entry.size, "blobId": item["oid"]}
        if lfs := item.get("lfs"):
            sibling["lfs"] = {"sha256": lfs.pop("oid"), **lfs}
    return sibling


async def _send_list(
    exchange: Exchange,
    items: Iterator[Document],
    headers: list[tuple[str, str]],
    opening: str = "",
    closing: str = "",
) -> web.StreamResponse:
    """Send a JSON list in pieces, so that a huge repo costs each client little memory."""
    response = web.StreamResponse(headers=[("Content-Type", "application/json"), *headers])
    await exchange.begin(response)
    if exchange.request.method == "HEAD":
        return response
    text, separator = f"{opening}[", ""
    while batch := list(islice(items, _ITEMS_PER_WRITE)):
        await write(response, text.encode())
        text, separator = separator + json.dumps(batch)[1:-1], ", "
    await write(response, f"{text}]{closing}".encode())
    return response
