"""Which host names the server answers to, and which web pages may read its replies."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.wording import quoted
from modelvet_hub.serve.refusals import BadRequest

_HOST_AND_PORT = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::\d{1,5})?")
# nginx sends the name of its `upstream` block unless it is told to pass the client's on. A browser
# that connects to the server itself always adds the port.
_NGINX_UPSTREAM = "modelvet"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_EXPOSED_HEADERS = (
    "Accept-Ranges, Content-Range, ETag, Link, Retry-After, "
    "X-Error-Code, X-Error-Message, X-HF-Warning, X-Repo-Commit"
)


class Hosts:
    """The check of the Host header.

    A web page can point its own name at 127.0.0.1, and its browser then lets it read a local
    server's replies. Such a request still carries the page's name. A server on another address
    cannot know its names, so it checks them only if it is given some.
    """

    def __init__(self, listen_host: str, allowed: Sequence[str] = ()) -> None:
        self._on_loopback = _is_loopback(listen_host.lower())
        self._is_open = not (self._on_loopback or allowed)
        self._names = {listen_host.lower(), *map(_given_name, allowed)}

    def check(self, request: web.BaseRequest) -> None:
        """Raise BadRequest unless the request is addressed to this server."""
        host = request.headers.get("Host")
        if self._is_open or host in (None, _NGINX_UPSTREAM):
            return
        name = _name_in(str(host))
        if name in self._names or _is_loopback(name):
            return
        # Health checks come to whichever address the machine has, and an address cannot be rebound.
        if self._on_loopback or _address(name) is None:
            raise BadRequest(
                403,
                f"This modelvet-hub server does not answer to the name {quoted(name or str(host))}."
                " If the name is right, start the server with --allow-host and that name.",
            )


class Cors:
    """The headers that let the pages of some origins read replies."""

    def __init__(self, origins: Sequence[str]) -> None:
        self._origins = set(map(_given_origin, origins))
        self.is_open_to_all = "*" in self._origins

    def headers(self, request: web.BaseRequest) -> dict[str, str]:
        if not self._origins:
            return {}
        origin, headers = request.headers.get("Origin"), {"Vary": "Origin"}
        if origin and self._origins & {origin, "*"}:
            headers["Access-Control-Allow-Origin"] = origin if origin in self._origins else "*"
            headers["Access-Control-Expose-Headers"] = _EXPOSED_HEADERS
        return headers

    def preflight(self, request: web.BaseRequest) -> web.Response:
        """Answer the question that a browser asks before it sends a token or a range."""
        if "Access-Control-Allow-Origin" not in self.headers(request):
            raise BadRequest(403, "The page's origin is not one that --cors-origin names.")
        headers = {
            "Access-Control-Allow-Methods": "GET, HEAD, POST",
            "Access-Control-Allow-Headers": "Authorization, *",  # the star leaves that one out
            "Access-Control-Allow-Private-Network": "true",
            "Access-Control-Max-Age": "600",
        }
        return web.Response(status=204, headers=headers)


def own_address(request: web.BaseRequest, secret: str) -> str:
    """Return the endpoint as this client reaches it, for the links in a reply to that client."""
    if not _name_in(request.host):
        raise BadRequest(400, "The Host header is not a host name.")
    forwarded = request.headers.get("X-Forwarded-Proto", "").partition(",")[0].strip()
    scheme = "https" if request.secure or forwarded == "https" else "http"
    return f"{scheme}://{request.host}/{secret}".removesuffix("/")


def _name_in(host: str) -> str:
    """Return the name in `name:port`, or an empty string if the text is nothing of the kind."""
    match = _HOST_AND_PORT.fullmatch(host.lower())
    return (match["v6"] or match["name"]).removesuffix(".") if match else ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name.rpartition(".")[2] == "localhost"


def _given_name(text: str) -> str:
    """Read the value of --allow-host. People also paste a whole address."""
    bare = text.strip().rpartition("://")[2].removesuffix("/")
    if name := bare.lower() if _address(bare) else _name_in(bare):
        return name
    raise UsageError(f"--allow-host takes a name such as models.example.com, not {quoted(text)}.")


def _given_origin(text: str) -> str:
    """Spell the value of --cors-origin as a browser spells it in the Origin header."""
    origin = text.strip().lower().removesuffix("/")
    if origin == "*":
        return origin
    with suppress(ValueError):
        scheme, host = urlsplit(origin)[:2]
        if origin == f"{scheme}://{host}" and _name_in(host):
            return origin.removesuffix(_DEFAULT_PORTS.get(scheme, ""))
    raise UsageError(
        f"--cors-origin takes an origin such as https://app.example.com, or *, not {quoted(text)}."
    )
