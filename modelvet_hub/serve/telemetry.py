"""What operators see of each request: a JSON line, Prometheus metrics and a usage record."""

from __future__ import annotations

import asyncio
import ipaddress
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest

from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.model.wording import json_text
from modelvet_hub.serve.accounts import Accounts
from modelvet_hub.serve.routes import RouteKind
from modelvet_hub.serve.shared_calls import in_thread
from modelvet_hub.usage.database import database_path
from modelvet_hub.usage.recorder import Event, Kind, Recorder

LOG_VERSION = 1
ACCOUNT_SECONDS = 15.0  # how long a finished request's record waits for its user's name
_STOP_SECONDS = 1.0
_LOSS_NOTICE_SECONDS = 60.0
_MAX_PATH_LENGTH = 300
_HUB_TOKEN = re.compile(r"hf_\w{20,}")


class Decision(StrEnum):
    SERVED = "served"
    DESCRIBED = "described"  # a HEAD of a file, which gives no verdict
    RELAYED = "relayed"  # passed to the Hub; it carries no file content
    REFUSED = "refused"  # the gate blocks it
    DENIED = "denied"  # the Hub does not let this client have it
    NOT_FOUND = "not-found"
    INVALID = "invalid"  # the request is none that the server answers
    ERROR = "error"  # the server could not check
    WAITING = "waiting"  # the client was told to ask again
    ABANDONED = "abandoned"  # the client left or stalled, or the server stopped


@dataclass
class LogLine:
    """What became of one request. The log gets the fields that `repr` shows, and no query."""

    client: str | None
    forwarded_for: str | None
    method: str
    decision: Decision = Decision.ABANDONED
    status: int | None = None
    route: str = "other"
    repo: str | None = None
    commit: str | None = None
    path: str | None = None  # the file; or the request's path, if that names no repo
    sha256: str | None = None
    user: str | None = None
    cache: str | None = None  # "hit" or "miss"
    sent: int = 0
    reason: str | None = None
    left_out: list[str] = field(default_factory=list)
    findings: list[dict[str, str | None]] = field(default_factory=list)
    listing: Listing | None = field(default=None, repr=False)
    report: RepoReport | None = field(default=None, repr=False)
    authorization: str = field(default="", repr=False)
    request_path: str = field(default="", repr=False)

    @classmethod
    def of(cls, request: web.BaseRequest, path: str) -> LogLine:
        """Start the line of a request. `path` must be without the private gate's secret."""
        return cls(
            request.remote,
            request.headers.get("X-Forwarded-For"),
            request.method,
            authorization=request.headers.get("Authorization", ""),
            request_path=path,
        )

    def add_findings(self, report: RepoReport) -> None:
        """Note a report. A later one on the same file, which may know more, takes its place."""
        if self.path:
            self.findings.clear()
        self.report = report
        self.findings += [
            {"rule": finding.rule, "severity": finding.severity, "waiver": finding.waiver}
            for _, finding in report.all_findings()
        ]

    def refused(self, report: RepoReport) -> None:
        self.decision = Decision.REFUSED
        self.findings.clear()
        self.add_findings(report)

    def complete(self) -> None:
        """Fill in what follows from the other fields, once the request has ended."""
        if not self.repo:
            self.path = _HUB_TOKEN.sub("hf_...", self.request_path)[:_MAX_PATH_LENGTH]
        elif self.path:
            self.sha256 = self.sha256 or self._digest(self.path)
            if self.method == "HEAD" and self.decision is Decision.SERVED:
                self.decision = Decision.DESCRIBED

    def _digest(self, path: str) -> str | None:
        for file in self.report.files if self.report else ():
            if file.path == path and file.sha256:
                return file.sha256
        entry = self.listing.entries.get(path) if self.listing else None
        return entry.etag if entry and entry.lfs else None


_LOGGED = [column.name for column in fields(LogLine) if column.repr]


class Telemetry:
    """`write` takes one line of the log. Any thread may call `event` and move the metrics."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = self._counter("requests", "Requests answered.", "route", "decision")
        self._findings = self._counter("findings", "Findings in requests.", "rule", "severity")
        self._cache = self._counter("cache_requests", "Requests for a file's bytes.", "result")
        self._sent = self._counter("sent_bytes", "Bytes of files sent to clients.")
        self.received = self._counter("upstream_bytes", "Bytes of files downloaded from upstream.")
        self.evicted = self._counter("evicted_bytes", "Bytes removed to stay under --max-cache.")
        self.turned_away = self._counter("turned_away", "Connections over the limit.")
        self.connections = self._gauge("connections", "Open client connections.")
        self.deliveries = self._gauge("deliveries", "Files being checked or downloaded.")
        self.cache_bytes = self._gauge("cache_bytes", "The cache's size, with --max-cache.")
        self.policy_broken = self._gauge("policy_broken", "1 while the policy's last edit is bad.")
        self.policy_reloads = self._counter("policy_reloads", "Edits of the policy.", "result")
        self._unrecorded = self._counter("unrecorded", "Events missing from the usage database.")
        self._accounts: Accounts | None = None
        self._recorder: Recorder | None = None
        self._unnamed: set[asyncio.Task[None]] = set()
        self._loss_notice_at = 0.0

    @asynccontextmanager
    async def recording(self, cache_root: Path, upstream: HubSettings) -> AsyncIterator[None]:
        """Name users, and write the usage database, for as long as the block lasts."""
        self._accounts = Accounts(upstream)
        self._recorder = Recorder(database_path(cache_root), self._note_loss)
        try:
            yield
        finally:
            if self._unnamed:
                _, late = await asyncio.wait(self._unnamed, timeout=_STOP_SECONDS)
                for task in late:
                    task.cancel()
                await asyncio.gather(*late, return_exceptions=True)
            await in_thread(self._recorder.close)

    def request(self, line: LogLine) -> None:
        """Count, log and record a request that has ended. It never waits."""
        line.complete()
        self._requests.labels(line.route, line.decision).inc()
        self._sent.inc(line.sent)
        if line.cache:
            self._cache.labels(line.cache).inc()
        for finding in line.findings:
            self._findings.labels(finding["rule"], finding["severity"]).inc()
        # Made-up tokens must not use up the Hub's patience with questions about accounts.
        if self._accounts and line.repo and line.status not in (400, 401):
            line.user = self._accounts.remembered(line.authorization)
            if line.user is None:
                task = asyncio.create_task(self._name_and_write(self._accounts, line, time.time()))
                self._unnamed.add(task)
                task.add_done_callback(self._unnamed.discard)
                return
        self._write_request(line, time.time())

    def event(self, event: str, **values: object) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = json_text({"version": LOG_VERSION, "time": now, "event": event, **values}, None)
        with suppress(OSError):  # a log on a full disk must not stop cached files being served
            self._write(line.rstrip())

    def metrics(self) -> bytes:
        return generate_latest(self._registry)

    async def _name_and_write(self, accounts: Accounts, line: LogLine, ended: float) -> None:
        try:
            with suppress(TimeoutError):
                line.user = await asyncio.wait_for(
                    accounts.ask(line.authorization), ACCOUNT_SECONDS
                )
        finally:
            self._write_request(line, ended)

    def _write_request(self, line: LogLine, ended: float) -> None:
        if self._recorder and (event := _usage_event(line, ended)):
            self._recorder.add(event)
        self.event("request", **{name: value for name in _LOGGED if (value := getattr(line, name))})

    def _note_loss(self, count: int, cause: str) -> None:
        self._unrecorded.inc(count)
        if time.monotonic() >= self._loss_notice_at:
            self._loss_notice_at = time.monotonic() + _LOSS_NOTICE_SECONDS
            self.event("notice", text=f"Usage is not being recorded: {cause}.")

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, namespace="modelvet", registry=self._registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(name, meaning, namespace="modelvet", registry=self._registry)


def _usage_event(line: LogLine, ended: float) -> Event | None:
    kind = _usage_kind(line)
    if not (kind and line.repo):
        return None
    return Event(
        time=ended,
        kind=kind,
        user=line.user or "",
        address=_client_address(line),
        repo=line.repo,
        commit=line.commit or (line.report and line.report.commit) or "",
        path=line.path or "",
        sha256=line.sha256 or "",
        cache_hit=line.cache == "hit",
        sent=line.sent,
        report=line.report,
        listing=line.listing,
    )


def _usage_kind(line: LogLine) -> Kind | None:
    if line.decision is Decision.REFUSED:
        return Kind.REFUSED
    if line.decision is Decision.DESCRIBED:
        return Kind.LOOKED_UP
    if line.route == RouteKind.XORB:  # the Xet download was recorded when it began
        return Kind.PIECE
    if line.decision is not Decision.SERVED and line.sent:
        # A client may hang up between its last byte and the end of the request.
        entry = line.listing.entries.get(line.path or "") if line.listing else None
        return Kind.DELIVERED if entry and line.sent >= entry.size else Kind.PIECE
    if line.decision is not Decision.SERVED or line.route == RouteKind.XET_TOKEN:
        return None
    if line.route in (RouteKind.INFO, RouteKind.REFS):
        return Kind.LOOKED_UP
    # The JavaScript clients ask for one byte to learn whether a file exists.
    # Nor is a look at a file that is not judged yet a delivery, which would close its review.
    is_unjudged = any(finding["rule"] == "repo.partly-read" for finding in line.findings)
    is_probe = line.status == 206 and (line.sent == 1 or is_unjudged)
    return Kind.DELIVERED if line.path and line.method == "GET" and not is_probe else None


def _client_address(line: LogLine) -> str:
    """Return the client's address. Only a proxy on this host is believed about who it is for."""
    with suppress(ValueError):
        if line.forwarded_for and ipaddress.ip_address(line.client or "").is_loopback:
            # The proxy appends the address that it saw. Any before it are the client's own word.
            last = line.forwarded_for.rpartition(",")[2].partition("%")[0]
            return str(ipaddress.ip_address(last.strip()))
    return line.client or ""
