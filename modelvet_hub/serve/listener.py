"""The server's socket: TLS, and the limits on connections and headers."""

from __future__ import annotations

import asyncio
import json
import logging
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from modelvet_hub.model.errors import UsageError
from modelvet_hub.serve import limits
from modelvet_hub.serve.telemetry import Telemetry

if sys.platform != "win32":
    import resource

_FULL = "modelvet-hub has too many connections. Try again shortly."

RequestHandler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


@asynccontextmanager
async def listening(
    handler: RequestHandler,
    telemetry: Telemetry,
    place: tuple[str, int],
    tls: ssl.SSLContext | None,
    stop_seconds: float,
) -> AsyncIterator[str]:
    """Pass requests to `handler` for as long as the block lasts, and yield the address."""
    http = _LimitedServer(handler, telemetry)
    try:
        listener = await asyncio.get_running_loop().create_server(
            lambda: _NewConnection(http),
            *place,
            backlog=limits.MAX_CONNECTIONS,
            ssl=tls,
            ssl_handshake_timeout=limits.IDLE_SECONDS if tls else None,
        )
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {place[0]} port {place[1]}: {error.strerror}."
        ) from None
    try:
        address, port = listener.sockets[0].getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        scheme = "https" if tls else "http"
        yield f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    finally:
        listener.close()
        http.pre_shutdown()
        # aiohttp waits twice: for the replies to end, and again before it cancels them.
        await http.shutdown(stop_seconds / 2)


def tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """Load a certificate chain and its key, which may be in the same PEM file."""
    if not certificate:
        if key:
            raise UsageError("--tls-key needs --tls-cert.")
        return None

    def refuse_passphrase() -> str:
        raise UsageError(f"The key in {key or certificate} has a passphrase. Give one without.")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    files = f"the certificate {certificate}" + (f" with the key {key}" if key else "")
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except ssl.SSLError as error:
        cause = "a certificate and a key (--tls-key), both in PEM form, are needed"
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            cause = "the key belongs to another certificate"
        raise UsageError(f"Cannot use {files}: {cause}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {files}: {error.strerror}.") from None
    return context


def allow_more_descriptors() -> None:
    """Raise the usual soft limit of 1024, which would be reached before MAX_CONNECTIONS."""
    if sys.platform != "win32":
        wanted = 8 * limits.MAX_CONNECTIONS
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = wanted if hard == resource.RLIM_INFINITY else hard
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, wanted), hard))


class _LimitedServer(web.Server):
    """aiohttp's server, with a limit on connections."""

    def __init__(self, handler: RequestHandler, telemetry: Telemetry) -> None:
        # aiohttp would log a malformed header as it came, and that may be a token.
        silent = logging.Logger("modelvet_hub.serve", logging.CRITICAL)
        super().__init__(
            handler,
            handler_cancellation=True,
            logger=silent,
            access_log=None,
            keepalive_timeout=limits.IDLE_SECONDS,
            max_headers=limits.MAX_HEADERS,
            max_line_size=limits.MAX_HEADER_BYTES,
            max_field_size=limits.MAX_HEADER_BYTES,
            auto_decompress=False,
            lingering_time=1,
        )
        self._telemetry = telemetry
        self._open = 0
        telemetry.connections.set_function(lambda: self._open)

    def admit(self) -> asyncio.Protocol | None:
        """Return the protocol for one more connection, or None if there is no room for it."""
        if self._open >= limits.MAX_CONNECTIONS:
            self._telemetry.turned_away.inc()
            return None
        self._open += 1
        return self()

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        self._open -= 1
        super().connection_lost(handler, exc)


class _NewConnection(asyncio.Protocol):
    """Hands a connection to the server, or answers 503 without reading a request.

    A connection counts only from here, since asyncio reports no end for a failed TLS handshake.
    """

    def __init__(self, server: _LimitedServer) -> None:
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        if protocol := self._server.admit():
            transport.set_protocol(protocol)
            protocol.connection_made(transport)
            return
        body = json.dumps({"error": _FULL})
        headers = f"Retry-After: 1\r\nConnection: close\r\nX-Error-Message: {_FULL}\r\n"
        headers += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        transport.write(f"HTTP/1.1 503 Service Unavailable\r\n{headers}\r\n{body}".encode())
        # Closing at once would reset a client that is still sending, and it would miss the reply.
        asyncio.get_running_loop().call_later(0.2, transport.abort)
