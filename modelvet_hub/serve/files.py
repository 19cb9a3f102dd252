"""Answering HEAD and GET for one file.

Bytes are sent while they arrive, but no reply gets its last byte until the gate has confirmed the
whole file. No client keeps a body that is shorter than its Content-Length, so breaking the
connection is enough to keep a file that fails from completing. `ranges` has the exceptions.
"""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from aiohttp import web

from modelvet_hub.formats.inspection import HEAD_BYTES
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.model.wording import quoted
from modelvet_hub.serve import limits, recalls
from modelvet_hub.serve.access import Access, Visit
from modelvet_hub.serve.conversions import find_conversion, source_of
from modelvet_hub.serve.deliveries import Deliveries, SharedDelivery
from modelvet_hub.serve.exchange import Exchange, read_at, write
from modelvet_hub.serve.ranges import ByteRange, UnconfirmedRanges, asked_part
from modelvet_hub.serve.refusals import PARTLY_READ, Refused, warning_headers
from modelvet_hub.serve.routes import RouteKind
from modelvet_hub.serve.shared_calls import SharedCalls
from modelvet_hub.serve.xet import xet_headers

# Kept back so that there is a byte to drip while upstream is silent. It lasts for about a day.
_RESERVE_BYTES = 32 << 10
_GATHER_SECONDS = 0.02  # between two sends, so that each is worth its cost
_FAST_SLICE_SECONDS = 0.5
_LARGEST_SLICE_BYTES = 32 << 20
_COPIED_BYTES = 64 << 10  # up to here, one write with the headers costs less than `sendfile`
_SHRUNK = "The file became shorter while it was being sent."


class FileReplies:
    def __init__(self, access: Access, deliveries: Deliveries) -> None:
        self._access, self._deliveries = access, deliveries
        self._comparisons = SharedCalls(limits.MAX_LOOKUPS)
        self._ranges = UnconfirmedRanges()

    async def resolve(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        return await self.answer(exchange, visit, str(exchange.route.address.path))

    async def answer(self, exchange: Exchange, visit: Visit, path: str) -> web.StreamResponse:
        exchange.line.path = path
        listing = exchange.line.listing = await self._access.listing(visit, [path])
        entry = listing.entries.get(path)
        if entry:
            entry = await self._access.readable(visit, entry)
        # No GET follows the HEAD of an absent or empty file, so the gate is asked now. It refuses
        # the absence of a file that a lock or a signature promises.
        if not entry or not entry.size:
            try:
                if found := await find_conversion(
                    self._access, self._deliveries, exchange, visit, listing
                ):
                    if exchange.request.method == "HEAD":
                        return _head(exchange, *found)
                    return await self._get(exchange, found[0], listing, found[1])
                await self._access.ask(visit, ("vet", path), lambda: visit.gate.vet(listing, path))
            except Refused as refusal:
                if exchange.request.method == "GET" or refusal.recalled:
                    raise
                return _head(exchange, visit, _stand_in(path, refusal))
            except HubDenied as error:
                if error.denial is not Denial.NO_FILE:
                    raise
        if not entry:
            # Given the commit, a client never asks again, and would miss a later `convert = true`.
            headers = {} if source_of(listing, path) else {"X-Repo-Commit": visit.commit}
            raise HubDenied(f"There is no file {quoted(path)}.", Denial.NO_FILE, 404, headers)
        # After a 4xx on HEAD, huggingface_hub hides the reason. So refusals wait for the GET.
        if exchange.request.method == "HEAD":
            if recalls.may_concern(visit.gate, visit.commit, entry):
                check = partial(recalls.require_not_recalled, visit.gate, listing, entry)
                await self._access.ask(visit, ("recall", path), check)
            return _head(exchange, visit, entry)
        return await self._get(exchange, visit, listing, entry)

    async def _get(
        self, exchange: Exchange, visit: Visit, listing: Listing, entry: Entry
    ) -> web.StreamResponse:
        part = asked_part(exchange.request, entry.size, str(entry.etag))
        self._deliveries.require_not_refused(visit, entry)
        if not (_is_probe(part) and self._deliveries.is_running(visit, entry)):
            opened = await self._ranges.open(exchange.request, visit, listing, entry, part)
            if opened:
                return await _send_unconfirmed(exchange, visit, entry, part, *opened)
        while True:
            delivery = self._deliveries.find_or_start(visit, listing, entry)
            with delivery.in_use():
                while not (delivery.passed or delivery.failure or delivery.arrived > part.start):
                    await delivery.change()
                # The Hub's no to the token of the client that came first is not this client's.
                if isinstance(delivery.failure, HubDenied) and delivery.caller != visit.caller:
                    continue
                return await self._send(exchange, visit, entry, part, delivery)

    async def _send(
        self,
        exchange: Exchange,
        visit: Visit,
        entry: Entry,
        part: ByteRange,
        delivery: SharedDelivery,
    ) -> web.StreamResponse:
        if delivery.failure:
            raise delivery.failure
        exchange.line.cache = "miss" if delivery.downloaded else "hit"
        starts = delivery.starts
        # Ollama always asks for ranges, and checks the digest of what it has put together.
        is_resume = part.start > 0 and exchange.route.kind is not RouteKind.BLOB
        if is_resume:
            await self._require_sound_resume(exchange, visit, delivery)
        headers = [*(_headers(exchange, visit, entry) | part.headers).items()]
        headers += warning_headers(delivery.report) if delivery.report else []
        if delivery.passed and delivery.file and part.length <= _COPIED_BYTES:
            body = read_at(delivery.file, part.start, part.length)
            if len(body) < part.length:
                raise CouldNotCheck(_SHRUNK)
            exchange.line.sent = len(body)
            exchange.line.add_findings(delivery.passed.report)
            return web.Response(status=part.status, headers=headers, body=body)
        response = web.StreamResponse(status=part.status, headers=headers)
        response.content_length = part.length
        await exchange.begin(response)
        position = await _send_while_arriving(exchange, part, delivery, starts)
        if position < part.end:
            if is_resume or delivery.starts != starts:
                await self._require_sound_resume(exchange, visit, delivery)
            await _send_bytes(exchange, delivery, position, part.end)
        if delivery.report:  # by now it has the digests that the download learned
            exchange.line.add_findings(delivery.report)
        return response

    async def _require_sound_resume(
        self, exchange: Exchange, visit: Visit, delivery: SharedDelivery
    ) -> None:
        """Refuse to add to what a client has, if wrong bytes of this file were ever sent."""
        passed, sent = delivery.passed, delivery.sent
        if not passed:
            return
        if sent.any_noted() and not await self._comparisons.call(
            sent.folder, lambda: sent.agree_with(passed.path)
        ):
            message = (
                f"An earlier download of {quoted(str(exchange.line.path))} sent wrong bytes, so it "
                "cannot be resumed. Download it from the start, as `--force-download` does."
            )
            raise visit.gate.refusal(Finding("transfer.digest-mismatch", message), visit.commit)


def _is_probe(part: ByteRange) -> bool:
    """Every check reads a file's first bytes, so a probe for them need not wait for the rest."""
    return part.end <= min(HEAD_BYTES, part.size - 1)


def _awaits_its_verdict(delivery: SharedDelivery) -> bool:
    """Tell whether the checks can read the whole file only once it is here."""
    findings = delivery.report.all_findings() if delivery.report else ()
    return any(finding.rule == PARTLY_READ for _, finding in findings)


async def _send_unconfirmed(
    exchange: Exchange,
    visit: Visit,
    entry: Entry,
    part: ByteRange,
    report: RepoReport,
    pieces: AsyncIterator[bytes],
) -> web.StreamResponse:
    response = web.StreamResponse(status=206, headers=_headers(exchange, visit, entry))
    response.headers.extend(part.headers)
    response.headers.extend(warning_headers(report))
    response.content_length = part.length
    exchange.line.add_findings(report)
    async for piece in pieces:
        if not response.prepared:  # only now, so that the Hub's failure can still get a status
            exchange.line.cache = "unconfirmed"
            await exchange.begin(response)
        await write(response, piece)
        exchange.line.sent += len(piece)
    return response


async def _send_while_arriving(
    exchange: Exchange, part: ByteRange, delivery: SharedDelivery, starts: int
) -> int:
    """Send what may be sent until the file is confirmed, and return the position reached."""
    is_probe = _is_probe(part)
    loop = asyncio.get_running_loop()
    position, drip_at = part.start, loop.time() + limits.DRIP_SECONDS
    while position < part.end:
        if delivery.failure:
            raise delivery.failure
        if delivery.passed:
            break
        if delivery.starts != starts:  # only the confirmed file can show if what was sent is right
            await delivery.change()
            continue
        most = min(delivery.arrived, part.end if is_probe else part.end - 1)
        end = min(most if is_probe else most - _RESERVE_BYTES, position + _LARGEST_SLICE_BYTES)
        if not is_probe and _awaits_its_verdict(delivery):
            end = position  # a client that unpacks as it reads would use what is then refused
        if loop.time() >= drip_at:
            end, drip_at = max(end, min(most, position + 1)), loop.time() + limits.DRIP_SECONDS
        if end > position:
            delivery.note_before_sending(end)
            await _send_bytes(exchange, delivery, position, end)
            position = end
            if delivery.arrived - position < _LARGEST_SLICE_BYTES:
                await asyncio.sleep(_GATHER_SECONDS)
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(drip_at):
                    await delivery.change()
    return position


async def _send_bytes(exchange: Exchange, delivery: SharedDelivery, start: int, end: int) -> None:
    """Have the kernel send part of the file. Raises ConnectionError if the client has gone."""
    loop, transport, file = asyncio.get_running_loop(), exchange.request.transport, delivery.file
    size = limits.SLICE_BYTES
    while start < end:
        if not transport or transport.is_closing() or not file:
            raise ConnectionResetError
        recalls.require_not_banned_meanwhile(exchange)
        count, began = min(size, end - start), loop.time()
        try:
            async with asyncio.timeout(limits.SLICE_SECONDS):
                sent = await exchange.send_file(file, start, count)
        except (TimeoutError, asyncio.SendfileNotAvailableError):
            raise ConnectionResetError from None  # asyncio reports a closed socket as the latter
        exchange.line.sent += sent
        if sent < count:
            raise CouldNotCheck(_SHRUNK)
        # Each slice costs some processor time, so a fast client gets larger ones.
        is_fast = loop.time() - began < _FAST_SLICE_SECONDS
        start, size = (
            start + count,
            min(2 * size, _LARGEST_SLICE_BYTES) if is_fast else limits.SLICE_BYTES,
        )


def _head(exchange: Exchange, visit: Visit, entry: Entry) -> web.StreamResponse:
    headers = _headers(exchange, visit, entry) | {"Content-Length": str(entry.size)}
    headers |= xet_headers(exchange, visit, entry)
    return web.StreamResponse(headers=headers)


def _stand_in(path: str, refusal: Refused) -> Entry:
    """Describe a file that no client has cached, so that it goes on to GET and sees the reason."""
    return Entry(path, 1, hashlib.sha256(ascii(str(refusal)).encode()).hexdigest())


def _headers(exchange: Exchange, visit: Visit, entry: Entry) -> dict[str, str]:
    headers = {
        "ETag": f'"{entry.etag}"',
        "X-Repo-Commit": visit.commit,
        "Accept-Ranges": "bytes",
        # A browser must not run a repo's HTML as a page of this server.
        "Content-Type": "application/octet-stream",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private",
    }
    if exchange.route.kind is RouteKind.BLOB:  # Ollama wants to be told where the bytes are
        headers["Location"] = exchange.request.raw_path
    return headers
