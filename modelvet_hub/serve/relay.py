"""Passing requests that carry no file content on to the Hub: login, search, history and uploads.

Only the client's own token goes with them, never a lent one. A reply is passed back as JSON that
was parsed and written anew, without the fields that quote a file or lead to one.
"""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote_plus, urljoin, urlsplit

from aiohttp import web

from modelvet_hub.hub.forwarding import Reply, forward
from modelvet_hub.hub.settings import HubSettings, hub_addresses
from modelvet_hub.hub.sites import redirect_target
from modelvet_hub.model.address import REPO_TYPES
from modelvet_hub.model.errors import CouldNotCheck, UsageError
from modelvet_hub.serve import limits
from modelvet_hub.serve.exchange import body_pieces, read_body
from modelvet_hub.serve.refusals import BadRequest
from modelvet_hub.serve.routes import RelayKind, RelayRoute, parse_route
from modelvet_hub.serve.shared_calls import SharedCalls, in_thread
from modelvet_hub.serve.xet import client_authorization, token_reply

# `config` and `gguf` quote a repo's files, chat templates included, and `diff` is a pull request's.
_WITHHELD_FIELDS = ("config", "gguf", "diff", "diffUrl", "xetHash")
_REQUEST_HEADERS = ("Accept", "Authorization", "Content-Encoding", "Content-Type", "User-Agent")
_REPLY_HEADERS = (
    *("RateLimit", "RateLimit-Policy", "Retry-After", "WWW-Authenticate"),
    *("X-Error-Code", "X-Error-Message", "X-HF-Warning", "X-Request-Id", "X-Total-Count"),
)
_XET_WRITE = re.compile(r"(?P<repo>.+)/xet-write(?:-token)?/(?P<revision>[^/]+)(?P<rest>.*)")
_NO_UPLOADS = (
    "This modelvet-hub server passes no uploads or other changes on to the Hub. "
    "Its operator can start it with --allow-uploads."
)
_NO_CONVERSION = (
    "modelvet-hub does not let transformers send your token to its conversion service. "
    "To get safetensors, use `modelvet-hub pull --convert`."
)


class Relay:
    def __init__(self, settings: HubSettings, allow_uploads: bool) -> None:
        self._settings, self.allows_uploads = settings, allow_uploads
        # Kept apart, so that slow uploads do not hold up logins and searches.
        self._read_turns = asyncio.Semaphore(limits.MAX_RELAYED)
        self._upload_turns = asyncio.Semaphore(limits.MAX_RELAYED)
        self._xet_tokens = SharedCalls(limits.MAX_RELAYED)

    async def answer(
        self, request: web.BaseRequest, route: RelayRoute, endpoint: str
    ) -> web.Response:
        """`endpoint` is this server's address, for the links in the reply."""
        if route.kind.writes and not self.allows_uploads:
            raise BadRequest(405, _NO_UPLOADS, {"Allow": ""})
        # transformers lists commits only on its way to posting the user's token to a conversion
        # service and loading that service's pull request. It stops at the first error.
        if route.kind is RelayKind.HISTORY and "transformers/" in _agent(request):
            raise BadRequest(403, _NO_CONVERSION)
        if route.kind in (RelayKind.XET_WRITE_TOKEN, RelayKind.XET_UPLOAD):
            return await self._xet_write(request, route, endpoint)
        url = f"{self._settings.endpoint}{route.path}{_query(request)}"
        headers = _own_headers(request)
        if route.kind is RelayKind.CHANGE:
            reply = await self._upload(request, url, headers)
        else:
            body = await read_body(request)
            if route.kind is RelayKind.LFS_BATCH:
                body = _upload_batch(body)
            reply = await self._send(request.method, url, headers, body)
        return self._response(request, reply, url, route, endpoint)

    async def ask(self, request: web.BaseRequest, path: str, body: bytes) -> Reply:
        """Send a client's request to another path of the Hub, and return the reply as it is."""
        url = f"{self._settings.endpoint}{path}{_query(request)}"
        return await self._send("POST" if body else "GET", url, _own_headers(request), body)

    def permits(self, path: str, authorization: str) -> bool:
        """Tell whether the Hub says yes to this token. It blocks."""
        with suppress(CouldNotCheck):
            url, headers = self._settings.endpoint + path, {"Authorization": authorization}
            return self._send_now("GET", url, headers, b"").status == 200
        return False

    async def _send(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Reply:
        async with self._read_turns:
            return await in_thread(partial(self._send_now, method, url, headers, body))

    def _send_now(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Reply:
        """Send a request. A mirror may pass it to the same route of the Hub itself."""
        send = partial(forward, self._settings, method)
        reply = send(url, headers, body, limits.RELAY_SECONDS)
        if 300 <= reply.status < 400:
            target = redirect_target(url, reply.headers.get("Location", ""))
            path = url.removeprefix(self._settings.endpoint).partition("?")[0]
            if target.partition("?")[0] in (hub.rstrip("/") + path for hub in hub_addresses()):
                return send(target, headers, body, limits.RELAY_SECONDS)
        return reply

    async def _upload(self, request: web.BaseRequest, url: str, headers: dict[str, str]) -> Reply:
        """Pass a body on as it arrives, since it may be large."""
        loop, pieces = asyncio.get_running_loop(), body_pieces(request, limits.MAX_UPLOAD_BYTES)

        async def next_piece() -> bytes:
            return await anext(pieces, b"")

        def rest(piece: bytes) -> Iterator[bytes]:
            while piece:
                yield piece
                piece = asyncio.run_coroutine_threadsafe(next_piece(), loop).result()

        first = await next_piece()
        if request.content_length:
            headers["Content-Length"] = str(request.content_length)
        body: bytes | Iterable[bytes] = first and rest(first)
        send = partial(forward, self._settings, request.method, url, headers, body)
        async with self._upload_turns:
            return await in_thread(partial(send, limits.UPLOAD_SECONDS))

    async def _xet_write(
        self, request: web.BaseRequest, route: RelayRoute, endpoint: str
    ) -> web.Response:
        """Stand between hf_xet and the Xet store, whose write token can also read files."""
        place = _XET_WRITE.fullmatch(route.path)
        assert place
        # The query of the token's address must come back with each request, and hf_xet only
        # appends to the store's address. So it travels in the path, after a colon.
        revision, for_pr, _ = place["revision"].partition(":pr")
        if request.query.get("create_pr", "").lower() in ("1", "true"):
            for_pr = ":pr"
        url = f"{self._settings.endpoint}{place['repo']}/xet-write-token/{revision}"
        url += "?create_pr=1" if for_pr else ""
        headers = _own_headers(request)
        own = client_authorization(headers.pop("Authorization", ""))
        ask = partial(self._xet_store, url, {"Authorization": own} if own else {})
        try:
            store, token = await self._xet_tokens.call((url, own), ask, limits.ACCESS_SECONDS)
        except _NoToken as denial:
            return self._response(request, denial.reply, url, route, endpoint)
        if route.kind is RelayKind.XET_WRITE_TOKEN:
            return token_reply(f"{endpoint}{place['repo']}/xet-write/{revision}{for_pr}", own)
        headers["Authorization"] = f"Bearer {token}"
        reply = await self._upload(request, f"{store}{place['rest']}", headers)
        kind = {"Content-Type": reply.headers.get("Content-Type", "application/octet-stream")}
        headers = _reply_headers(reply) | kind | {"Content-Security-Policy": "sandbox"}
        return web.Response(status=reply.status, headers=headers, body=reply.body)

    def _xet_store(self, url: str, headers: Mapping[str, str]) -> tuple[str, str]:
        """Return the Xet store's address, and a token to write to it."""
        reply = self._send_now("GET", url, headers, b"")
        if reply.status != 200:
            raise _NoToken(reply)
        match parsed(reply):
            case {"casUrl": str(store), "accessToken": str(token)}:
                return redirect_target(url, store).rstrip("/"), token
        raise CouldNotCheck("The Hub's reply holds no Xet token.")

    def _response(
        self, request: web.BaseRequest, reply: Reply, url: str, route: RelayRoute, endpoint: str
    ) -> web.Response:
        headers = _reply_headers(reply)
        if 300 <= reply.status < 400:  # such as for a repo that was renamed
            target = redirect_target(url, reply.headers.get("Location", ""))
            if not (location := self._through_here(target, endpoint)):
                raise CouldNotCheck("The Hub redirects to an address that is not relayed.")
            return web.Response(status=reply.status, headers=headers | {"Location": location})
        if reply.next_page:  # the client follows it with its token
            headers["Link"] = next_page_link(reply, endpoint + route.path)
        document = parsed(reply)
        if document is None:
            if reply.status < 300 and not route.kind.writes and request.method == "GET":
                raise CouldNotCheck("The Hub did not answer with JSON.")
            return web.Response(status=reply.status, headers=headers)
        withhold_files(document)
        if route.kind.writes and isinstance(document, dict):
            self._relink_repo(document, endpoint, _agent(request))
            self._relink_lfs(document, url, endpoint)
        return web.json_response(document, status=reply.status, headers=headers)

    def _relink_repo(self, document: dict[str, Any], endpoint: str, user_agent: str) -> None:
        """Rewrite the links from which huggingface_hub reads a repo's name, where it could not.

        It knows only the Hub's address and its own endpoint. Version 0 also takes the secret that
        ends a private gate's address for the repo's type, unless the type is spelled out.
        """
        upstream = f"{self._settings.endpoint}/"
        needs_type = "hf_hub/0." in user_agent and bool(urlsplit(endpoint).path)
        if upstream == "https://huggingface.co/" and not needs_type:
            return
        for field in ("url", "commitUrl", "pullRequestUrl"):
            if str(document.get(field)).startswith(upstream):
                page = document[field].removeprefix(upstream)
                if needs_type and not page.startswith(tuple(f"{kind}s/" for kind in REPO_TYPES)):
                    page = f"models/{page}"
                document[field] = f"{endpoint}/{page}"

    def _relink_lfs(self, document: dict[str, Any], url: str, endpoint: str) -> None:
        """Point the next steps of an upload at this server. Those at a storage service stay."""
        for item in objects_in(document.get("objects")):
            if isinstance(actions := item.get("actions"), dict):
                actions.pop("download", None)
                for action in objects_in(list(actions.values())):
                    with suppress(ValueError):
                        href = urljoin(url, str(action.get("href")))
                        action["href"] = self._through_here(href, endpoint) or href

    def _through_here(self, url: str, endpoint: str) -> str | None:
        """Return this server's address for one of upstream's, if it is a relayed route."""
        for base in (self._settings.endpoint, *hub_addresses()):
            if (rest := url.removeprefix(base.rstrip("/"))) != url:
                with suppress(UsageError):
                    if isinstance(parse_route("GET", rest.partition("?")[0]), RelayRoute):
                        return endpoint + rest
        return None


class _NoToken(Exception):
    """The Hub gave no Xet token. Unlike a result, an exception is not remembered."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def parsed(reply: Reply) -> Any:
    """Return a reply's JSON, or None if it has none."""
    with suppress(ValueError, RecursionError):
        return json.loads(reply.body)
    return None


def withhold_files(document: object) -> None:
    """Remove the fields that quote files, from a repo, a list of repos or a collection."""
    for item in objects_in(document if isinstance(document, list) else [document]):
        for field in _WITHHELD_FIELDS:
            item.pop(field, None)
        withhold_files(objects_in(item.get("items")))


def next_page_link(reply: Reply, own_url: str) -> str:
    """Return the Link header for a reply's next page. Only its query is taken from upstream."""
    query = str(reply.next_page).partition("?")[2]
    return f'<{own_url}?{query}>; rel="next"'


def objects_in(items: object) -> list[dict[str, Any]]:
    """Return the objects in what should be a JSON list of them."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _query(request: web.BaseRequest) -> str:
    """Return the query as it came, less the request for a pull request's diff."""
    query = urlsplit(request.raw_path).query
    if not re.fullmatch(r"[!-~]*", query):
        raise UsageError("The query holds a character that must be percent-encoded.")
    kept = [part for part in query.split("&") if unquote_plus(part).partition("=")[0] != "diff"]
    return f"?{'&'.join(kept)}".removesuffix("?")


def _agent(request: web.BaseRequest) -> str:
    return request.headers.get("User-Agent", "")


def _own_headers(request: web.BaseRequest) -> dict[str, str]:
    headers = {name: request.headers[name] for name in _REQUEST_HEADERS if name in request.headers}
    for name, value in headers.items():
        if not re.fullmatch(r"[ -~]*", value):
            raise BadRequest(400, f"The {name} header holds a character that HTTP cannot carry.")
    return headers | {"Accept-Encoding": "gzip"}


def _reply_headers(reply: Reply) -> dict[str, str]:
    passed = {name: reply.headers.get(name, "") for name in _REPLY_HEADERS}
    headers = {name: text for name, text in passed.items() if re.fullmatch(r"[ -~]+", text)}
    return headers | {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def _upload_batch(body: bytes) -> bytes:
    """Return an LFS batch request if it is for an upload. The same route also gives downloads."""
    with suppress(ValueError, RecursionError):
        match json.loads(body):
            case {"operation": "upload"} as document:
                return json.dumps(document).encode()  # so the Hub reads just what was read here
    raise BadRequest(403, "modelvet-hub passes on only the LFS operation 'upload'.")
