"""One request on its way through the server: reading its body, and sending its reply."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import BinaryIO

from aiohttp import web
from aiohttp.http import HttpProcessingError

from modelvet_hub.policy.policy import Policy
from modelvet_hub.serve import limits
from modelvet_hub.serve.hosts import own_address
from modelvet_hub.serve.refusals import BadRequest
from modelvet_hub.serve.routes import Route
from modelvet_hub.serve.telemetry import LogLine

_TLS_PIECE_BYTES = 256 << 10


@dataclass(frozen=True)
class Exchange:
    """A request that is answered through the gate."""

    request: web.BaseRequest
    body: bytes
    route: Route
    line: LogLine  # filled in as the request goes along
    patience: asyncio.Timeout  # runs out before the client would stop waiting for a reply
    cors_headers: Mapping[str, str]
    secret: str  # what every path of a private gate begins with
    newer_policy: Callable[[], Policy | None]  # one that has come into force since the request

    @property
    def endpoint(self) -> str:
        """The server's address, as this client reaches it."""
        return own_address(self.request, self.secret)

    async def begin(self, response: web.StreamResponse) -> None:
        """Send the status and headers. From here on, a failure can only break the connection."""
        self.patience.reschedule(None)
        self.line.status = response.status
        response.headers.update(self.cors_headers)
        await response.prepare(self.request)

    async def send_file(self, file: BinaryIO, start: int, count: int) -> int:
        """Send part of a file, and return how many bytes there were."""
        transport = self.request.transport
        if not transport:
            raise ConnectionResetError
        if not self.request.secure:
            # asyncio's fallback relies on the file's position, which all its readers share.
            loop = asyncio.get_running_loop()
            return await loop.sendfile(transport, file, start, count, fallback=False)
        sent = 0
        while piece := read_at(file, start + sent, min(count - sent, _TLS_PIECE_BYTES)):
            await self.request.writer.write(piece)
            await asyncio.sleep(0)  # a fast reader never makes `write` wait
            sent += len(piece)
        return sent


async def write(response: web.StreamResponse, data: bytes) -> None:
    """Send a piece of a reply. Raises ConnectionError if the client has gone or has stalled."""
    try:
        async with asyncio.timeout(limits.SLICE_SECONDS):
            await response.write(data)
    except TimeoutError:
        raise ConnectionResetError from None
    await asyncio.sleep(0)  # a fast reader never makes it wait, and others need their turn


def read_at(file: BinaryIO, start: int, count: int) -> bytes:
    """Read from a file that other requests share. Call it only on the event loop."""
    file.seek(start)
    return file.read(count)


async def read_body(request: web.BaseRequest) -> bytes:
    """Read a small body, all of which must arrive in time."""
    if not request.can_read_body:
        return b""
    pieces = body_pieces(request, limits.MAX_BODY_BYTES)
    try:
        async with asyncio.timeout(limits.IDLE_SECONDS):
            return b"".join([piece async for piece in pieces])
    except TimeoutError:
        raise _too_slow() from None


async def body_pieces(request: web.BaseRequest, most: int) -> AsyncIterator[bytes]:
    """Yield a body as it arrives. Raises BadRequest if it is too long, stalls or is malformed."""
    too_long = BadRequest(413, f"This request's body may have {most:,} bytes.")
    if (request.content_length or 0) > most:
        raise too_long
    while True:
        try:
            async with asyncio.timeout(limits.IDLE_SECONDS):
                piece = await request.content.readany()
        except TimeoutError:
            raise _too_slow() from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise BadRequest(400, "The request's body is malformed.") from None
        if not piece:
            return
        if (most := most - len(piece)) < 0:
            raise too_long
        yield piece


def _too_slow() -> BadRequest:
    return BadRequest(408, "The request's body did not arrive in time.")
