"""The listings that need the Hub's own reply: those asked for with `expand`, and an uploader's.

`expand` adds what only the Hub knows, such as each file's last commit. The Hub is asked with the
client's own token, and its reply is cut down to the files that the plain listing has. If it does
not answer, the client gets the plain listing.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, quote

from aiohttp import web

from modelvet_hub.hub.forwarding import Reply
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.listing import is_hex_id
from modelvet_hub.serve.access import Access, Visit
from modelvet_hub.serve.exchange import Exchange
from modelvet_hub.serve.listings import ListingReplies
from modelvet_hub.serve.relay import Relay, next_page_link, objects_in, parsed, withhold_files

_ITEM_FIELDS = ("type", "path", "size", "oid", "lfs", "lastCommit", "securityFileStatus")


class ExpandedListings:
    def __init__(self, access: Access, plain: ListingReplies, relay: Relay) -> None:
        self._access, self._plain, self._relay = access, plain, relay

    async def info(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        if exchange.request.query.keys() & {"expand", "expand[]", "securityStatus"}:
            entries, headers = await self._plain.listed(exchange, visit)
            reply = await self._ask(exchange, visit, f"revision/{visit.commit}")
            if isinstance(document := reply and parsed(reply), dict):
                withhold_files(document)
                if "siblings" in document:
                    siblings = objects_in(document["siblings"])
                    document["siblings"] = [
                        s for s in siblings if str(s.get("rfilename")) in entries
                    ]
                    withhold_files(document["siblings"])
                return web.json_response(document | {"sha": visit.commit}, headers=headers)
        return await self._plain.info(exchange, visit)

    async def tree(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        address = exchange.route.address
        folder = f"/{quote(address.path)}" if address.path else ""
        response = None
        if await self._is_an_uploaders(exchange, visit):
            action = f"tree/{quote(address.ref, safe='')}{folder}"
            response = _page(exchange, await self._ask(exchange, visit, action), None, [])
        elif _is_true(exchange.request.query.getall("expand", [])):
            response = await self._expanded(exchange, visit, f"tree/{visit.commit}{folder}")
        if response is not None:
            return response
        if "cursor" in exchange.request.query:  # the plain tree would repeat the earlier pages
            raise CouldNotCheck("The Hub did not give the next page of the listing.")
        return await self._plain.tree(exchange, visit)

    async def paths_info(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        if _body_asks_to_expand(exchange):
            response = await self._expanded(exchange, visit, f"paths-info/{visit.commit}")
            if response is not None:
                return response
        return await self._plain.paths_info(exchange, visit)

    async def _expanded(self, exchange: Exchange, visit: Visit, action: str) -> web.Response | None:
        entries, headers = await self._plain.listed(exchange, visit)
        return _page(exchange, await self._ask(exchange, visit, action), entries, headers)

    async def _is_an_uploaders(self, exchange: Exchange, visit: Visit) -> bool:
        """Tell whether a tree may be for an upload, which must see every file to delete old ones.

        An upload lists a branch, and has the right to write. A download lists a commit.
        """
        authorization = exchange.line.authorization
        if not (self._relay.allows_uploads and authorization) or visit.hub_is_down:
            return False
        if is_hex_id(exchange.route.address.ref):
            return False
        path = _api_path(visit, "auth-check/write")
        return await self._access.ask(visit, path, lambda: self._relay.permits(path, authorization))

    async def _ask(self, exchange: Exchange, visit: Visit, action: str) -> Reply | None:
        if visit.hub_is_down:
            return None
        with suppress(CouldNotCheck):
            reply = await self._relay.ask(exchange.request, _api_path(visit, action), exchange.body)
            return reply if reply.status == 200 else None
        return None


def _api_path(visit: Visit, action: str) -> str:
    address = visit.gate.address
    return f"/api/{address.repo_type}s/{visit.resolved.canonical_repo or address.repo}/{action}"


def _page(
    exchange: Exchange,
    reply: Reply | None,
    files: Collection[str] | None,
    headers: list[tuple[str, str]],
) -> web.Response | None:
    """Pass on a page of the Hub's listing, with only these `files` or else with all."""
    if not reply or not isinstance(document := parsed(reply), list):
        return None
    items: list[dict[str, Any]] = [
        {field: item[field] for field in _ITEM_FIELDS if field in item}
        for item in objects_in(document)
        if files is None or item.get("type") == "directory" or str(item.get("path")) in files
    ]
    if reply.next_page:
        link = next_page_link(reply, exchange.endpoint + exchange.line.request_path)
        headers = [*headers, ("Link", link)]
    return web.json_response(items, headers=headers)


def _body_asks_to_expand(exchange: Exchange) -> bool:
    """Read the body of paths-info: a form from huggingface_hub, or JSON from hub.js."""
    with suppress(ValueError, RecursionError, AttributeError):
        if exchange.request.content_type == "application/json":
            return _is_true([json.loads(exchange.body).get("expand")])
        return _is_true(parse_qs(exchange.body.decode()).get("expand", []))
    return False


def _is_true(values: Iterable[object]) -> bool:
    return any(str(value).lower() in ("true", "1") for value in values)
