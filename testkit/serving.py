"""Running `modelvet-hub serve` for a test, and talking to it as a plain HTTP client."""

import http.client
import io
import json
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, chdir, closing, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

from testkit.machine import Machine, environment, words

MIB = 1 << 20
# The real command, with some of its limits changed first so that a test need not wait for them.
_WITH_LIMITS = """
import json, sys
from modelvet_hub.cli.app import main
from modelvet_hub.serve import limits
for name, value in json.loads(sys.argv.pop(1)).items():
    assert hasattr(limits, name), name
    setattr(limits, name, value)
main()
"""


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes
    complete: bool  # False if the connection broke before the body's end

    def json(self):
        return json.loads(self.body)

    @property
    def error(self) -> str:
        return self.headers.get("X-Error-Message", "")


class Endpoint:
    """A client that follows no redirect and tries nothing twice."""

    def __init__(self, endpoint: str, tls: ssl.SSLContext | None = None):
        self.endpoint, self.tls = endpoint, tls
        self.port, self.prefix = urlsplit(endpoint).port, urlsplit(endpoint).path

    def open(self, path, method="GET", token=None, headers=None, body=None, timeout=60):
        """Send a request, and return the reply with its body still unread."""
        headers = dict(headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
        connect = partial(HTTPSConnection, context=self.tls) if self.tls else HTTPConnection
        connection = connect("127.0.0.1", self.port, timeout=timeout)
        connection.request(method, self.prefix + path, body, {"Connection": "close", **headers})
        return connection.getresponse()

    def ask(self, path, method="GET", **options) -> Answer:
        with closing(self.open(path, method, **options)) as reply:
            return read_rest(reply)

    def file(self, name, repo="org/m", part=None, method="GET", **options) -> Answer:
        """Fetch a file of the main branch, or the `part` of it that a Range header spells."""
        headers = options.pop("headers", {}) | ({"Range": f"bytes={part}"} if part else {})
        return self.ask(f"/{repo}/resolve/main/{name}", method, headers=headers, **options)

    def listed(self, repo="org/m") -> set[str]:
        """The files in the tree, which the repo's description must agree with."""
        api = f"/api/models/{repo}"
        tree = self.ask(f"{api}/tree/main?recursive=true").json()
        paths = {item["path"] for item in tree if item["type"] == "file"}
        assert {sibling["rfilename"] for sibling in self.ask(api).json()["siblings"]} == paths
        return paths

    def metric(self, name: str) -> float:
        text = self.ask("/metrics").body.decode()
        return float(re.search(rf"(?m)^{re.escape(name)} (\S+)$", text)[1])


class NotStarted(Exception):
    """The command ended before it listened."""


class Served(Endpoint):
    """The real command on a machine of its own, with its log in a file.

    It runs in a thread of this process, where `limits` hold for every server until it stops. For
    a signal, a limit on the process or a policy that is searched for again later, pass `child`:
    then it has a `process`, and other options go to `subprocess.Popen`.
    """

    def __init__(
        self, root: Path, upstream: str, *arguments, limits=None, env=None, child=False, **options
    ):
        self.machine = Machine(root, upstream)
        self.cache = self.machine.home / "modelvet-serve"
        self.log_file = root / f"{os.urandom(4).hex()}.log"
        command = ["serve", "--port", "0", *map(str, arguments)]
        start = self._start_child if child or options else self._start_here
        with ExitStack() as stack:
            log = stack.enter_context(self.log_file.open("w", buffering=1))
            output = start(stack, command, self.machine.env | (env or {}), limits, log, options)
            line = output.readline()
            if not line.startswith("export HF_ENDPOINT="):
                code = self.process.wait() if child or options else self._exit_code
                raise NotStarted(f"Exit code {code}: {words(self.log_file.read_text())}")
            if "--console-port" in command:
                self.console = output.readline().removeprefix("# Console:").strip()
            self.stop = stack.pop_all().close
        super().__init__(line.strip().partition("=")[2])

    def _start_child(self, stack, command, env, limits, log, options):
        start = ["-c", _WITH_LIMITS, json.dumps(limits)] if limits else ["-m", "modelvet_hub"]
        self.process = subprocess.Popen(
            [sys.executable, *start, *command],
            env=env,
            cwd=self.machine.cwd,
            stdout=subprocess.PIPE,
            stderr=log,
            encoding="utf-8",
            **options,
        )
        stack.enter_context(self.process)
        stack.callback(self.process.terminate)  # unlike a kill, it lets coverage write its data
        return self.process.stdout

    def _start_here(self, stack, command, env, limits, log, _):
        from modelvet_hub.cli.app import run_command
        from modelvet_hub.serve import server

        def run_in_background(options, announce):
            def write(line):
                with suppress(ValueError):  # a download's thread may outlive the server
                    log.write(f"{line}\n")

            seconds = (limits or {}).get("STOP_SECONDS", 0.1)
            options = replace(options, log=write, stop_seconds=seconds)
            announce(stack.enter_context(server.in_background(options)))

        stack.enter_context(mock.patch("modelvet_hub.hub.retries.FIRST_BACKOFF_SECONDS", 0.01))
        if limits:
            stack.enter_context(mock.patch.multiple(server.limits, **limits))
        with (
            environment(env),
            chdir(self.machine.cwd),
            mock.patch.object(server, "run_until_stopped", run_in_background),
            redirect_stdout(io.StringIO()) as output,
            redirect_stderr(log),
        ):
            self._exit_code = run_command(command)
        return io.StringIO(output.getvalue())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def log(self, **matching) -> list[dict]:
        """The log's lines with these values. Each line of the log must be JSON."""
        lines = map(json.loads, self.log_file.read_text().split("\n")[:-1])
        return [line for line in lines if matching.items() <= line.items()]

    def blobs(self) -> list[str]:
        return sorted(path.name for path in self.cache.glob("*/blobs/*"))


class Valve:
    """A fault that holds up every body from the Hub once it reaches byte `at` of its file."""

    def __init__(self, hub, at: int):
        self.at, self.opened, self._hub = at, threading.Event(), hub
        self.cut = False  # set it to break the connections when the valve opens
        hub.faults.append(self)

    def __call__(self, request, reply):
        if request.kind == "cdn" and request.method == "GET" and reply.status < 300:
            reply.body = self._held(reply.body, request.range[0] if request.range else 0)

    def _held(self, body, position):
        for chunk in [body] if isinstance(body, bytes) else body:
            early = max(0, self.at - position)
            yield chunk[:early]
            while chunk[early:] and not (self.opened.wait(0.05) or self._hub.closing.is_set()):
                pass
            if chunk[early:] and self.cut:
                raise ConnectionResetError
            yield chunk[early:]
            position += len(chunk)


def read_rest(reply: http.client.HTTPResponse) -> Answer:
    chunks = []
    try:
        while chunk := reply.read1(MIB):
            chunks.append(chunk)
        complete = not reply.length
    except (ConnectionError, http.client.IncompleteRead):
        complete = False
    return Answer(reply.status, reply.headers, b"".join(chunks), complete)


def eventually(condition, seconds=30):
    """Wait for something that another process does, and return it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return result


def flipped(data: bytes, at: int) -> bytes:
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
