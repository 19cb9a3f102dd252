"""The HTTP server under the loopback Hub: requests, replies, and the network that they cross."""

from __future__ import annotations

import json
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

if TYPE_CHECKING:
    from testkit.hub import Hub

# A throttled body is sent in pieces of this size, so that it flows evenly.
THROTTLED_PIECE = 256 << 10


@dataclass
class Request:
    method: str
    # revision, tree, paths-info, refs, auth-check, whoami, resolve, file (git bytes),
    # cdn (LFS bytes), xet-read-token, reconstruction, xorb, manifest, blob or other
    kind: str
    url: str
    headers: dict[str, str]
    form: dict[str, list[str]]
    path: str | None = None  # the file in the repo
    sent: int = 0
    body: bytes = b""

    @property
    def range(self) -> tuple[int, int] | None:
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("range", ""))
        return match and (int(match[1]), int(match[2]) + 1 if match[2] else 1 << 62)


@dataclass
class Reply:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | Iterator[bytes] = b""
    close: bool = False  # drop the connection after the body
    file: tuple[Path, int, int] | None = None  # lets the kernel send an untouched body
    raw: bool = False  # the body is all that goes on the wire, with no status line or headers


def json_reply(document, headers: dict | None = None) -> Reply:
    headers = {"Content-Type": "application/json", **(headers or {})}
    return Reply(200, headers, json.dumps(document).encode())


class Link:
    """A line that carries `rate` bytes a second, shared by whoever sends on it."""

    def __init__(self, rate: float):
        self._rate = rate
        self._free_at = time.monotonic()
        self._lock = threading.Lock()

    def book(self, count: int) -> float:
        """Take a turn on the line, and return the time at which `count` bytes have crossed it."""
        with self._lock:
            # A sender that overslept may catch up by 20 ms, but an idle line saves up no more.
            self._free_at = max(self._free_at, time.monotonic() - 0.02) + count / self._rate
            return self._free_at


class Gauge:
    """Counts how many of something are under way, and remembers the peak."""

    def __init__(self):
        self.now = self.most = 0
        self._lock = threading.Lock()

    @contextmanager
    def counting(self) -> Iterator[None]:
        with self._lock:
            self.now += 1
            self.most = max(self.most, self.now)
        try:
            yield
        finally:
            with self._lock:
                self.now -= 1


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, hub: Hub, port: int):
        super().__init__(("127.0.0.1", port), _Handler)
        self.hub = hub

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # clients hang up all the time
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def log_message(self, *_):
        pass

    def serve(self):
        hub = self.server.hub
        if hub.closing.is_set():
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        form = parse_qs(body.decode(errors="replace"))
        request = Request(self.command, "other", self.path, headers, form, body=body)
        with hub.answering.counting():
            time.sleep(hub.latency)
            reply = hub.answer(request)
            hub.log.append(request)
            for fault in list(hub.faults):
                reply = fault(request, reply) or reply
                reply.file = None
        if reply.raw:
            self.close_connection = True
            self.send_body(request, reply)
            return
        self.send_response(reply.status)
        if isinstance(reply.body, bytes):
            reply.headers.setdefault("Content-Length", str(len(reply.body)))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = reply.close or "Content-Length" not in reply.headers
        if self.command != "HEAD":
            with hub.sending.counting():
                self.send_body(request, reply)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def send_body(self, request: Request, reply: Reply):
        hub = self.server.hub
        links = [link for link in (hub.rate and Link(hub.rate), hub.link) if link]

        def pieces(length: int) -> Iterator[tuple[int, int]]:
            """The offset and size of each piece, given out once the links have carried it."""
            step = THROTTLED_PIECE if links else length
            for at in range(0, length, step or 1):
                size = min(step, length - at)
                if links:
                    time.sleep(max(0, max(link.book(size) for link in links) - time.monotonic()))
                request.sent += size
                yield at, size

        if reply.file:
            path, start, length = reply.file
            with path.open("rb") as file:
                for at, size in pieces(length):
                    self.connection.sendfile(file, start + at, size)
            return
        for chunk in [reply.body] if isinstance(reply.body, bytes) else reply.body:
            for at, size in pieces(len(chunk)):
                self.wfile.write(memoryview(chunk)[at : at + size])
