"""From a request to its reply: the host name, the route, the answer and the log line."""

from __future__ import annotations

import asyncio
import hmac
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from modelvet_hub.model.reports import RepoReport
from modelvet_hub.policy.approvals import approvals_document
from modelvet_hub.policy.policy import Policy
from modelvet_hub.serve import limits
from modelvet_hub.serve.access import Access, Visit
from modelvet_hub.serve.deliveries import Deliveries
from modelvet_hub.serve.exchange import Exchange, read_body
from modelvet_hub.serve.expansions import ExpandedListings
from modelvet_hub.serve.files import FileReplies
from modelvet_hub.serve.hosts import Cors, Hosts, own_address
from modelvet_hub.serve.listings import ListingReplies
from modelvet_hub.serve.ollama import OllamaReplies
from modelvet_hub.serve.refusals import BadRequest, Refused, failure_of
from modelvet_hub.serve.relay import Relay
from modelvet_hub.serve.routes import RelayKind, RelayRoute, Route, RouteKind, parse_route
from modelvet_hub.serve.telemetry import Decision, LogLine, Telemetry
from modelvet_hub.serve.xet import Tickets, XetReplies, client_authorization

_NO_ROUTE = (
    "modelvet-hub does not answer this route. It answers those for downloading, logging in and "
    "searching, and with --allow-uploads those for uploading."
)


class GatedReplies:
    """Answers the routes that go through the gate, under one policy.

    Every verdict that the server remembers is held in here, so a new policy gets a new one.
    """

    def __init__(
        self, access: Access, deliveries: Deliveries, relay: Relay, tickets: Tickets
    ) -> None:
        self.access, self._tickets = access, tickets
        files, listings = FileReplies(access, deliveries), ListingReplies(access)
        ollama, xet = OllamaReplies(access, files), XetReplies(access, deliveries, tickets)
        expanded = ExpandedListings(access, listings, relay)
        self._listings = listings
        self._answers = {
            RouteKind.FILE: files.resolve,
            RouteKind.INFO: expanded.info,
            RouteKind.TREE: expanded.tree,
            RouteKind.PATHS_INFO: expanded.paths_info,
            RouteKind.REFS: listings.refs,
            RouteKind.AUTH_CHECK: self._auth_check,
            RouteKind.APPROVALS: self._approvals,
            RouteKind.MANIFEST: ollama.manifest,
            RouteKind.BLOB: ollama.blob,
            RouteKind.XET_TOKEN: xet.token,
            RouteKind.RECONSTRUCTION: xet.reconstruction,
            RouteKind.XORB: xet.xorb,
        }

    async def answer(self, exchange: Exchange) -> web.StreamResponse:
        route, request, line = exchange.route, exchange.request, exchange.line
        if route.kind is RouteKind.XORB:
            line.authorization = self._tickets.authorization(request, route.address)
        line.authorization = client_authorization(line.authorization)
        visit = await self.access.visit(route.address, {"Authorization": line.authorization})
        line.commit = visit.commit
        if route.kind is RouteKind.FILE:
            await self._listings.require_none_recalled(exchange, visit)
        return await self._answers[route.kind](exchange, visit)

    async def _approvals(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        gate = visit.gate
        return web.json_response(approvals_document(gate.shared.policy, gate.address.name))

    async def _auth_check(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        await self.access.require_repo(visit)
        return web.Response(text="OK")


@dataclass(kw_only=True)
class Handler:
    gated: GatedReplies  # replaced when the policy changes
    relay: Relay
    hosts: Hosts
    cors: Cors
    telemetry: Telemetry
    secret: str  # if set, every path must begin with it
    on_refusal: Callable[[RepoReport], None]

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        path = self._without_secret(request.raw_path.partition("?")[0])
        line, cors_headers = LogLine.of(request, path), self.cors.headers(request)
        is_logged = True
        try:
            self.hosts.check(request)
            response = self._about_the_server(request, path)
            is_logged = response is None
            if response is None:
                response = await self._answer(request, path, line, cors_headers)
            line.status = response.status
        except ConnectionError:
            response = _break_off(request)
        except Exception as error:
            response = self._fail(request, error, line)
        finally:
            if is_logged:
                self.telemetry.request(line)
        if not response.prepared:
            response.headers.update(cors_headers)
        return response

    def _without_secret(self, path: str) -> str:
        """Return the path from the slash after the secret, or nothing if the secret is wrong."""
        prefix = f"/{self.secret}/" if self.secret else "/"
        is_right = hmac.compare_digest(
            path[: len(prefix)].encode(errors="replace"), prefix.encode()
        )
        return path[len(prefix) - 1 :] if is_right else ""

    def _about_the_server(self, request: web.BaseRequest, path: str) -> web.StreamResponse | None:
        """Answer a health check, a request for the metrics or a browser's CORS preflight."""
        match request.method, path:
            case "GET" | "HEAD", "/healthz":
                return web.json_response({"status": "ok"})
            case "GET" | "HEAD", "/metrics":
                headers = {"Content-Type": CONTENT_TYPE_LATEST}
                return web.Response(body=self.telemetry.metrics(), headers=headers)
            case "OPTIONS", _ if "Origin" in request.headers:
                return self.cors.preflight(request)
        return None

    async def _answer(
        self, request: web.BaseRequest, path: str, line: LogLine, cors_headers: Mapping[str, str]
    ) -> web.StreamResponse:
        route = _read_route(request, path)
        line.route = route.kind
        if isinstance(route, RelayRoute):
            relayed = await self.relay.answer(request, route, own_address(request, self.secret))
            if route.kind is RelayKind.CHANGE and route.repo:
                self.gated.access.forget(route.repo)
            line.decision = Decision.RELAYED
            return relayed
        line.repo = route.address.name
        body = await read_body(request)
        patience = asyncio.timeout(_patience_seconds(request, route))
        gated = self.gated

        def newer_policy() -> Policy | None:
            return None if self.gated is gated else self.gated.access.policy

        exchange = Exchange(
            request, body, route, line, patience, cors_headers, self.secret, newer_policy
        )
        try:
            async with patience:
                response = await gated.answer(exchange)
        except TimeoutError:
            if not patience.expired():
                raise
            # The work goes on. A redirect to the same address restarts the client's clock, and
            # the clients follow one, which is not so of "102 Processing".
            response = web.Response(status=307, headers={"Location": request.raw_path})
        line.decision = Decision.WAITING if response.status == 307 else Decision.SERVED
        return response

    def _fail(
        self, request: web.BaseRequest, error: Exception, line: LogLine
    ) -> web.StreamResponse:
        is_lookup = request.method == "HEAD" or line.route == RouteKind.INFO
        failure = failure_of(error, is_lookup=is_lookup)
        line.decision, line.reason = failure.decision, failure.message
        if isinstance(error, Refused):
            line.refused(error.report)
            self.on_refusal(error.report)
        if failure.status == 500:
            self.telemetry.event("fault", traceback=traceback.format_tb(error.__traceback__))
        if line.status:
            return _break_off(request)
        line.status = failure.status
        response = failure.response()
        if request.can_read_body:
            response.force_close()
        return response


def _read_route(request: web.BaseRequest, path: str) -> Route | RelayRoute:
    route = parse_route(request.method, path)
    methods = route.methods if route else ("GET", "HEAD")
    if request.method not in methods:
        raise BadRequest(405, _NO_ROUTE, {"Allow": ", ".join(methods)})
    if not route:
        raise BadRequest(404, _NO_ROUTE)
    return route


def _patience_seconds(request: web.BaseRequest, route: Route) -> float | None:
    """Return how long a client may wait for a reply before it is told to ask again."""
    if route.kind in (RouteKind.RECONSTRUCTION, RouteKind.XORB):
        return None  # hf_xet follows no redirect, and waits for five minutes
    is_hasty = "hf_hub/" in request.headers.get("User-Agent", "")
    return limits.SHORT_PATIENCE_SECONDS if is_hasty else limits.PATIENCE_SECONDS


def _break_off(request: web.BaseRequest) -> web.StreamResponse:
    """Drop the connection, which is how a client learns that a body is not complete."""
    if request.transport:
        request.transport.abort()
    return web.Response(status=500)  # it has nowhere to go
