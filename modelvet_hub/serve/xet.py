"""Enough of Xet, the Hub's storage protocol, for hf_xet to download from this server.

huggingface_hub needs it for a file over 50 GB, and uses it unasked for a file whose Xet hash it has
cached from the Hub. The client asks for a token, then for the file's "reconstruction", which is a
list of "xorbs", and then for each xorb. A xorb is a run of chunks, each with an 8-byte header.

hf_xet checks no hash. So no reconstruction is sent until the gate has confirmed the whole file, and
the xorbs are cut from that copy as they are sent.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import secrets
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from aiohttp import web
from huggingface_hub import constants

from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.serve import limits
from modelvet_hub.serve.access import Access, Visit
from modelvet_hub.serve.deliveries import Deliveries, SharedDelivery
from modelvet_hub.serve.exchange import Exchange, read_at, write
from modelvet_hub.serve.refusals import BadRequest, warning_headers
from modelvet_hub.serve.routes import XET_ADVICE

_CHUNK_BYTES = 64 << 10
_CHUNK_HEADER_BYTES = 8
_CHUNKS_PER_WRITE = 8
_XORB_BYTES = 1000 * _CHUNK_BYTES
_TOKEN_SECONDS = 3600
_NO_TOKEN = "anonymous"
_UNKNOWN_HASH = (
    "The commit has no one file with this Xet hash. Delete the `trees` folder of this repo in your "
    "cache, or set HF_HUB_DISABLE_XET=1."
)


class Tickets:
    """Remembers whose token stands behind a xorb's address, to which hf_xet sends none.

    A ticket is good for one file. Given a 403, as after a restart, hf_xet asks for new addresses.
    """

    def __init__(self) -> None:
        self._issued: OrderedDict[str, tuple[Address, str, float]] = OrderedDict()

    def issue(self, file: Address, authorization: str) -> str:
        ticket = secrets.token_hex(16)
        self._issued[ticket] = file, authorization, time.monotonic() + _TOKEN_SECONDS
        if len(self._issued) > limits.MAX_XET_TICKETS:
            self._issued.popitem(last=False)
        return ticket

    def authorization(self, request: web.BaseRequest, file: Address) -> str:
        match self._issued.get(request.query.get("ticket", "")):
            case (issued_for, own, expiry) if issued_for == file and time.monotonic() < expiry:
                return own
        raise BadRequest(403, "This address has expired. Ask for the reconstruction again.")


class XetReplies:
    def __init__(self, access: Access, deliveries: Deliveries, tickets: Tickets) -> None:
        self._access, self._deliveries, self._tickets = access, deliveries, tickets

    async def token(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        """Answer with the store's address. This is the last reply whose refusal a user sees."""
        await self._access.require_repo(visit)
        response = token_reply(
            f"{exchange.endpoint}{_place(visit, 'xet-read')}/{XET_ADVICE}",
            exchange.line.authorization,
        )
        if path := exchange.request.query.get("file"):
            exchange.line.path = path
            listing = await self._access.listing(visit, [path])
            report = await self._access.ask(
                visit, ("vet", path), lambda: visit.gate.vet(listing, path)
            )
            response.headers.extend(warning_headers(report))
        return response

    async def reconstruction(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        listing = await self._access.listing(visit)
        entry = _named_by(str(exchange.route.sha256), visit, listing)
        exchange.line.path = entry.path
        entry = await self._access.readable(visit, entry)
        start, end = _asked_range(exchange.request, entry.size)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        response.headers["Cache-Control"] = "no-store"
        if exchange.request.method == "HEAD":
            return response
        await self._confirmed(exchange, visit, listing, entry, response)

        file = replace(visit.gate.address, revision=visit.commit, path=entry.path)
        ticket = self._tickets.issue(file, exchange.line.authorization)
        path = f"{_place(visit, 'xet-read')}/xorbs/{quote(entry.path)}"
        url = f"{exchange.endpoint}{path}?ticket={ticket}"
        is_v2 = "/v2/reconstruction" in exchange.request.raw_path
        if not response.prepared:
            await exchange.begin(response)
        await write(response, json.dumps(_reconstruction(entry, start, end, url, is_v2)).encode())
        return response

    async def xorb(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        path = exchange.line.path = str(exchange.route.address.path)
        listing = await self._access.listing(visit, [path])
        if path not in listing.entries:
            raise HubDenied("The commit has no such file.", Denial.NO_FILE)
        entry = await self._access.readable(visit, listing.entries[path])
        start, end, wire_start, wire_end = _asked_chunks(exchange.request, entry.size)
        delivery = await self._confirmed(exchange, visit, listing, entry, None)
        with delivery.in_use():
            assert delivery.file
            headers = {
                "Content-Range": f"bytes {wire_start}-{wire_end - 1}/*",
                "Content-Length": str(wire_end - wire_start),
                "Content-Type": "application/octet-stream",
                "Cache-Control": "no-store",
            }
            response = web.StreamResponse(status=206, headers=headers)
            await exchange.begin(response)
            while start < end and exchange.request.method == "GET":
                count = min(end - start, _CHUNK_BYTES * _CHUNKS_PER_WRITE)
                data = read_at(delivery.file, start, count)
                if len(data) < count:
                    raise CouldNotCheck("The file became shorter while it was being sent.")
                await write(response, _as_chunks(data))
                exchange.line.sent += count
                start += count
        return response

    async def _confirmed(
        self,
        exchange: Exchange,
        visit: Visit,
        listing: Listing,
        entry: Entry,
        waiting: web.StreamResponse | None,
    ) -> SharedDelivery:
        """Wait until the gate has confirmed a file, and keep it from eviction for a while.

        Meanwhile `waiting` gets spaces, which JSON allows and which keep the client from giving up.
        """
        silent_until = time.monotonic() + limits.PATIENCE_SECONDS
        while True:
            delivery = self._deliveries.find_or_start(visit, listing, entry)
            with ExitStack() as held:
                held.enter_context(delivery.in_use())
                ended = asyncio.create_task(_end_of(delivery))
                held.callback(ended.cancel)
                while not (await asyncio.wait([ended], timeout=limits.DRIP_SECONDS))[0]:
                    # Until the header has passed, a refusal should still get its status.
                    if waiting is not None and (delivery.report or time.monotonic() > silent_until):
                        if not waiting.prepared:
                            await exchange.begin(waiting)
                        await write(waiting, b" ")
                # The Hub's no to the token of the client that came first is not this client's.
                if isinstance(delivery.failure, HubDenied) and delivery.caller != visit.caller:
                    continue
                if delivery.failure:
                    raise delivery.failure
                assert delivery.report
                exchange.line.listing = listing
                exchange.line.add_findings(delivery.report)
                exchange.line.cache = "miss" if delivery.downloaded else "hit"
                release = held.pop_all().close
                asyncio.get_running_loop().call_later(limits.XET_HOLD_SECONDS, release)
                return delivery


def xet_headers(exchange: Exchange, visit: Visit, entry: Entry) -> dict[str, str]:
    """Return the headers that send huggingface_hub to Xet, if it takes the file no other way."""
    if entry.size <= constants.MAX_HTTP_DOWNLOAD_SIZE:
        return {}
    url = f"{exchange.endpoint}{_place(visit, 'xet-read-token')}?file={quote(entry.path, safe='')}"
    return {"X-Xet-Hash": _own_hash(visit, entry), "Link": f'<{url}>; rel="xet-auth"'}


def token_reply(store: str, authorization: str) -> web.Response:
    """Give a client its own Hub token as its Xet token, so that any replica can check its access.

    huggingface_hub reads the headers of this reply, and hf_xet reads its body.
    """
    token = authorization.rpartition(" ")[2] or _NO_TOKEN
    expiry = int(time.time()) + _TOKEN_SECONDS
    headers = {
        "X-Xet-Cas-Url": store,
        "X-Xet-Access-Token": token,
        "X-Xet-Token-Expiration": str(expiry),
        "Cache-Control": "no-store",
    }
    document = {"casUrl": store, "accessToken": token, "exp": expiry}
    return web.json_response(document, headers=headers)


def client_authorization(header: str) -> str:
    """Read an Authorization header that may hold a token from `token_reply`."""
    return "" if header == f"Bearer {_NO_TOKEN}" else header


def _place(visit: Visit, action: str) -> str:
    """Return a path under the repo's own, which nginx sends to the replica that has the file."""
    address = visit.gate.address
    return f"/api/{address.repo_type}s/{address.repo}/{action}/{visit.commit}"


def _own_hash(visit: Visit, entry: Entry) -> str:
    """Make up a file's Xet hash.

    Clients share files between repos by this hash, so it is not the one that upstream claims.
    """
    return _hashed(visit.gate.address.name, visit.commit, entry.path)


def _hashed(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _named_by(xet_hash: str, visit: Visit, listing: Listing) -> Entry:
    """Find the file that has this hash, the server's or the Hub's."""
    entries = listing.entries.values()
    large = (entry for entry in entries if entry.size > constants.MAX_HTTP_DOWNLOAD_SIZE)
    found = [entry for entry in large if _own_hash(visit, entry) == xet_hash]
    found = found or [entry for entry in entries if entry.xet_hash == xet_hash]
    if len({entry.etag for entry in found}) != 1:
        raise BadRequest(404, _UNKNOWN_HASH)
    return found[0]


def _asked_range(request: web.BaseRequest, size: int) -> tuple[int, int]:
    try:
        start, end, _ = request.http_range.indices(size)
    except ValueError:
        raise BadRequest(400, "The Range header must name one range.") from None
    if start >= end:  # this is how hf_xet finds the end of a file
        raise BadRequest(416, f"The range lies outside the file's {size:,} bytes.")
    return start, end


def _asked_chunks(request: web.BaseRequest, size: int) -> tuple[int, int, int, int]:
    """Return the bytes of the file that a xorb request asks for, and their place in the xorb."""
    number = request.query.get("xorb", "")
    origin = int(number) * _XORB_BYTES if number.isdecimal() and len(number) < 12 else size
    length = max(0, min(size - origin, _XORB_BYTES))
    wire_start, wire_end = _asked_range(request, _on_the_wire(length))
    packed = _CHUNK_BYTES + _CHUNK_HEADER_BYTES
    start = wire_start // packed * _CHUNK_BYTES
    end = min(-(-wire_end // packed) * _CHUNK_BYTES, length)
    if (_on_the_wire(start), _on_the_wire(end)) != (wire_start, wire_end):
        raise BadRequest(416, "A xorb is read in whole chunks.")
    return origin + start, origin + end, wire_start, wire_end


def _on_the_wire(length: int) -> int:
    """Return the size of the first `length` bytes of a xorb, with their chunks' headers."""
    return length + -(-length // _CHUNK_BYTES) * _CHUNK_HEADER_BYTES


def _reconstruction(entry: Entry, start: int, end: int, url: str, is_v2: bool) -> Mapping[str, Any]:
    """List the whole chunks that cover a range. Chunk ranges exclude their end, byte ranges not."""
    terms, sources = [], {}
    for origin in range(start - start % _XORB_BYTES, end, _XORB_BYTES):
        first = max(start - start % _CHUNK_BYTES - origin, 0)
        last = min(end + -end % _CHUNK_BYTES - origin, entry.size - origin, _XORB_BYTES)
        chunks = {"start": first // _CHUNK_BYTES, "end": -(-last // _CHUNK_BYTES)}
        wire = {"start": _on_the_wire(first), "end": _on_the_wire(last) - 1}
        name, own_url = _hashed(entry.etag, origin), f"{url}&xorb={origin // _XORB_BYTES}"
        terms.append({"hash": name, "unpacked_length": last - first, "range": chunks})
        sources[name] = [
            {"url": own_url, "ranges": [{"chunks": chunks, "bytes": wire}]}
            if is_v2
            else {"url": own_url, "range": chunks, "url_range": wire}
        ]
    return {
        "offset_into_first_range": start % _CHUNK_BYTES,
        "terms": terms,
        "xorbs" if is_v2 else "fetch_info": sources,
    }


def _as_chunks(data: bytes) -> bytes:
    pieces: list[bytes | memoryview] = []
    for at in range(0, len(data), _CHUNK_BYTES):
        chunk = memoryview(data)[at : at + _CHUNK_BYTES]
        # Version 0 and the stored size; then "not compressed" and the plain size.
        pieces += [(b"\0" + len(chunk).to_bytes(3, "little")) * 2, chunk]
    return b"".join(pieces)


async def _end_of(delivery: SharedDelivery) -> None:
    while not (delivery.passed or delivery.failure):
        await delivery.change()
