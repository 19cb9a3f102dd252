"""Putting the server's parts together, and starting and stopping it."""

from __future__ import annotations

import asyncio
import signal
import ssl
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakSet

from modelvet_hub.hub.settings import HubSettings
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.serve import limits, records
from modelvet_hub.serve.access import Access
from modelvet_hub.serve.cache_limit import CacheLimit
from modelvet_hub.serve.deliveries import Deliveries
from modelvet_hub.serve.handler import GatedReplies, Handler
from modelvet_hub.serve.hosts import Cors, Hosts
from modelvet_hub.serve.listener import allow_more_descriptors, listening
from modelvet_hub.serve.relay import Relay
from modelvet_hub.serve.reloading import InForce, LivePolicy, PolicyFiles
from modelvet_hub.serve.repo_gate import ServerGate
from modelvet_hub.serve.telemetry import Telemetry
from modelvet_hub.serve.xet import Tickets


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    settings: HubSettings  # a token in them is lent to the clients that send none
    in_force: InForce  # the policy and the lock at the start
    policy_files: PolicyFiles | None = None  # if set, the server follows their changes
    cache_root: Path
    host: str = "127.0.0.1"
    port: int = 0
    console_port: int | None = None
    allowed_hosts: Sequence[str] = ()
    cors_origins: Sequence[str] = ()
    tls: ssl.SSLContext | None = None
    allow_uploads: bool = False
    max_cache: int | None = None
    keep_seconds: float = 0.0  # a file that was used this recently is not evicted
    secret: str = field(default="", repr=False)  # if set, every path must begin with it
    stop_seconds: float = limits.STOP_SECONDS
    log: Callable[[str], None] = lambda line: None
    on_refusal: Callable[[RepoReport], None] = lambda report: None


@dataclass(frozen=True)
class Running:
    endpoint: str
    policy: LivePolicy
    console: str | None  # its address, with its secret


def run_until_stopped(options: ServerOptions, announce: Callable[[Running], None]) -> None:
    """Serve until SIGTERM or SIGINT, and reload the policy on SIGHUP."""

    async def run() -> None:
        signals: asyncio.Queue[int] = asyncio.Queue()
        if sys.platform != "win32":  # there, Ctrl-C cancels this task
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
        async with serving(options) as running:
            announce(running)
            while await signals.get() not in (signal.SIGTERM, signal.SIGINT):
                await running.policy.reload()

    allow_more_descriptors()
    asyncio.run(run())


@contextmanager
def in_background(options: ServerOptions) -> Iterator[Running]:
    """Serve from a thread of this process for as long as the block lasts."""
    started: Future[Running] = Future()
    stop: Future[None] = Future()

    async def run() -> None:
        try:
            async with serving(options) as running:
                started.set_result(running)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(run()), daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set_result(None)
        thread.join()


@asynccontextmanager
async def serving(options: ServerOptions) -> AsyncIterator[Running]:
    """Answer requests for as long as the block lasts."""
    hosts, cors = Hosts(options.host, options.allowed_hosts), Cors(options.cors_origins)
    if cors.is_open_to_all and "authorization" in options.settings.headers:
        raise UsageError(
            "With --lend-token, --cors-origin '*' would let any web page read your private repos. "
            "Name the origins."
        )
    # The private server of `run` has a secret, and keeps only a scratch folder.
    if options.settings.offline and options.max_cache is not None and not options.secret:
        raise UsageError(
            "With --offline, --max-cache would delete files that cannot be fetched again."
        )
    options.cache_root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds private models
    if not options.settings.offline:  # tells --offline that clients' tokens filled this cache
        (options.cache_root / records.FOLDER).mkdir(parents=True, exist_ok=True)
    telemetry = Telemetry(options.log)
    observer = _LoggingObserver(telemetry)
    live = LivePolicy(options.in_force, options.policy_files, telemetry, observer)
    relay, tickets = Relay(options.settings, options.allow_uploads), Tickets()
    cache_limit = None
    if options.max_cache is not None:
        cache_limit = CacheLimit(
            options.cache_root, options.max_cache, options.keep_seconds, telemetry, options.settings
        )
    # Those of an earlier policy live on until their last download has ended.
    all_deliveries: WeakSet[Deliveries] = WeakSet()

    def gated_replies() -> GatedReplies:
        shared = ServerGate(live.policy, live.lock, options.cache_root, cache_limit, observer)
        all_deliveries.add(deliveries := Deliveries(telemetry, all_deliveries))
        return GatedReplies(Access(options.settings, shared), deliveries, relay, tickets)

    def use_new_policy() -> None:
        handler.gated = gated_replies()

    async def stop_deliveries() -> None:
        await asyncio.gather(*(deliveries.stop() for deliveries in all_deliveries))

    live.on_change = use_new_policy
    handler = Handler(
        gated=gated_replies(),
        relay=relay,
        hosts=hosts,
        cors=cors,
        telemetry=telemetry,
        secret=options.secret,
        on_refusal=options.on_refusal,
    )
    async with AsyncExitStack() as stack:
        if not options.secret:  # `run` keeps no records
            await stack.enter_async_context(
                telemetry.recording(options.cache_root, options.settings)
            )
        stack.callback(asyncio.create_task(live.follow()).cancel)
        if cache_limit:
            stack.callback(asyncio.create_task(cache_limit.watch()).cancel)
        stack.push_async_callback(stop_deliveries)
        place = options.host, options.port
        address = await stack.enter_async_context(
            listening(handler, telemetry, place, options.tls, options.stop_seconds)
        )
        if options.settings.endpoint.replace("//localhost:", "//127.0.0.1:") == address:
            raise UsageError(
                "HF_ENDPOINT points at this very server. Name the Hub with --upstream, as in "
                "--upstream https://huggingface.co."
            )
        console = None
        if options.console_port is not None:
            from modelvet_hub.console.server import console_running

            console = await stack.enter_async_context(
                console_running(options.console_port, options.cache_root, live)
            )
        yield Running(f"{address}/{options.secret}".removesuffix("/"), live, console)


class _LoggingObserver(Observer):
    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry = telemetry

    def notice(self, text: str) -> None:
        self._telemetry.event("notice", text=text)

    def received(self, path: str, count: int) -> None:
        self._telemetry.received.inc(max(count, 0))
