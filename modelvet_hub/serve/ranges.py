"""Byte ranges, and the two kinds that are answered without downloading the file.

Nothing ties part of a file to its digest, so such a reply is unconfirmed. It may hold

- any file's header, as the checks saw it, but never the file's last byte; or
- any part of a dataset's data file that has passed, unless it looks like a download.

All other ranges wait for the whole file, as does every range where a digest is promised.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass

from aiohttp import web

from modelvet_hub.formats.inspection import HEAD_BYTES, SMALL_FILE_BYTES
from modelvet_hub.formats.table import FORMATS
from modelvet_hub.gate.evidence import Examined
from modelvet_hub.gate.reader import Span
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Entry, Listing
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy.policy import denies_by_digest
from modelvet_hub.serve import limits
from modelvet_hub.serve.access import Visit
from modelvet_hub.serve.refusals import BadRequest
from modelvet_hub.serve.sent_bytes import SentBytes
from modelvet_hub.serve.shared_calls import MAX_REMEMBERED, SharedCalls, in_thread

MAX_INSPECTED_BYTES = 16 << 20  # of one file, which are held in memory to answer from
_BYTES_PER_PLACE = 2 * MAX_INSPECTED_BYTES // MAX_REMEMBERED
_DATA_FILE = re.compile(
    r".*\.(parquet|arrow|feather|orc|avro|lance|csv|tsv|txt|json|jsonl|ndjson|xml|tar|zip"
    r"|wav|flac|mp3|ogg|opus|mp4|mkv|webm|tif|tiff)(\.(gz|zst|bz2|xz|lz4))?",
    re.IGNORECASE | re.DOTALL,
)
_MODEL_FORMATS = {row.name for row in FORMATS if row.weights or row.runs_code}


@dataclass(frozen=True)
class ByteRange:
    """The bytes of a file that a request asks for."""

    start: int
    end: int
    size: int  # of the whole file
    is_range: bool

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def status(self) -> int:
        return 206 if self.is_range else 200

    @property
    def headers(self) -> dict[str, str]:
        stated = f"bytes {self.start}-{self.end - 1}/{self.size}"
        return {"Content-Range": stated} if self.is_range else {}


def asked_part(request: web.BaseRequest, size: int, digest: str) -> ByteRange:
    """Read the Range header. As HTTP allows, anything but one range gets the whole file."""
    whole, etag = ByteRange(0, size, size, is_range=False), f'"{digest}"'
    if "Range" not in request.headers or request.headers.get("If-Range", etag) != etag:
        return whole
    try:
        start, end, _ = request.http_range.indices(size)
    except ValueError:
        return whole
    if start >= end:
        headers = {"Content-Range": f"bytes */{size}"}
        raise BadRequest(416, f"The range lies outside the file's {size:,} bytes.", headers)
    return ByteRange(start, end, size, is_range=True)


@dataclass(frozen=True)
class _Readable:
    """A file that has passed its checks, and of which parts may be sent unconfirmed."""

    examined: Examined
    report: RepoReport
    header_end: int
    is_data: bool


class UnconfirmedRanges:
    def __init__(self) -> None:
        self._verdicts = SharedCalls(limits.MAX_LOOKUPS)
        self._spans = SharedCalls(
            limits.MAX_LOOKUPS, lambda data: 1 + len(data) // _BYTES_PER_PLACE
        )
        self._turns = asyncio.Semaphore(limits.MAX_DELIVERIES)

    async def open(
        self,
        request: web.BaseRequest,
        visit: Visit,
        listing: Listing,
        entry: Entry,
        part: ByteRange,
    ) -> tuple[RepoReport, AsyncIterator[bytes]] | None:
        """Return the file's report and the range's bytes, or None if it must wait for the file.

        Raises Refused or CouldNotCheck.
        """
        if not part.is_range or entry.size <= SMALL_FILE_BYTES or visit.gate.converts:
            return None
        may_be_data = _reads_data(request, visit, entry, part)
        may_be_header = part.end < min(entry.size, MAX_INSPECTED_BYTES)
        if not (may_be_data or may_be_header) or visit.gate.cached_path(listing, entry).exists():
            return None
        file = await self._verdicts.call(
            (visit.caller, visit.key, entry),
            lambda: _readable(visit, listing, entry),
            limits.ACCESS_SECONDS,
        )
        if not file or not ((may_be_data and file.is_data) or part.end <= file.header_end):
            return None
        inspected = [
            (span.start, await self._bytes_of(span, visit, file))
            for span in sorted(file.examined.spans, key=lambda span: span.start)
            if span.start < part.end and part.start < span.end
        ]
        return file.report, self._in_threads(_pieces(file.examined, inspected, part))

    async def _bytes_of(self, span: Span, visit: Visit, file: _Readable) -> bytes:
        """Fetch bytes that the checks were shown. Only their digest was kept."""
        entry = file.examined.file.entry

        def fetch() -> bytes:
            data = b"".join(file.examined.file.stream(span.start, span.end))
            if not span.is_in(lambda start, end: (chunk for chunk in [data])):
                message = f"The Hub sent other bytes of {quoted(entry.path)} than were inspected."
                raise visit.gate.refusal(Finding("transfer.digest-mismatch", message), visit.commit)
            if not (span.start or file.is_data):  # a client could go on from here, as a resume
                SentBytes(visit.gate.records.sent, entry).note_beginning(data)
            return data

        return await self._spans.call(span, fetch, limits.ACCESS_SECONDS)

    async def _in_threads(self, pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
        while True:
            async with self._turns:
                piece = await in_thread(lambda: next(pieces, None))
            if piece is None:
                return
            yield piece


def _reads_data(request: web.BaseRequest, visit: Visit, entry: Entry, part: ByteRange) -> bool:
    """Tell whether a request reads in a data file, and is no step towards keeping all of it."""
    is_resume = request.headers["Range"].endswith("-")
    is_our_download = "modelvet-hub/" in request.headers.get("User-Agent", "")
    return (
        visit.gate.address.repo_type == "dataset"
        and _DATA_FILE.fullmatch(entry.name) is not None
        and part.length < entry.size
        and not (is_resume or is_our_download)
    )


def _readable(visit: Visit, listing: Listing, entry: Entry) -> _Readable | None:
    verdict = visit.gate.verdict(listing, entry.path)
    examined = verdict.evidence.files[entry.path]
    inspection, spans = examined.inspection, examined.spans
    # Each of these vouches for a digest, or needs one that the listing does not give.
    if verdict.evidence.attestations or (denies_by_digest(verdict.policy) and not entry.lfs):
        return None
    if any(file and finding.waiver for file, finding in verdict.report.all_findings()):
        return None
    if not (inspection and spans) or sum(s.end - s.start for s in spans) > MAX_INSPECTED_BYTES:
        return None
    if inspection.unread:  # it has not passed yet, so it answers only a probe
        return _Readable(examined, verdict.report, HEAD_BYTES, is_data=False)
    is_data = inspection.format not in _MODEL_FORMATS
    is_data = is_data and visit.gate.address.repo_type == "dataset"
    return _Readable(examined, verdict.report, min(spans[0].end, entry.size - 1), is_data)


def _pieces(
    examined: Examined, inspected: Sequence[tuple[int, bytes]], part: ByteRange
) -> Iterator[bytes]:
    """Yield a range: the inspected bytes where it has any, and the Hub's in between."""
    position = part.start
    for start, data in (*inspected, (part.end, b"")):
        if position < start:
            yield from examined.file.stream(position, start)
            position = start
        if piece := data[position - start : part.end - start]:
            yield piece
            position += len(piece)
