"""A Hub on loopback: real HTTP, with its CDN under another host name.

It answers as huggingface.co does: metadata on the redirect, relative 307s for git files, signed
URLs that expire and are bound to a range if one was sent, paged listings and error codes.
"""

from __future__ import annotations

import hashlib
import json
import re
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

LFS_SUFFIXES = (".gguf", ".safetensors", ".bin", ".pt", ".pkl", ".pickle", ".h5", ".keras", ".onnx")
CHUNK = 1 << 20


@dataclass
class Blob:
    """`data`, followed by zeros up to `size`; or a file on disk."""

    data: bytes | Path
    size: int | None = None
    lfs: bool | None = None
    digest: str | None = None  # in place of the true one

    def __post_init__(self):
        if self.size is None:
            self.size = self.data.stat().st_size if isinstance(self.data, Path) else len(self.data)

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        for at in range(start, end, CHUNK):
            length = min(CHUNK, end - at)
            if isinstance(self.data, Path):
                with self.data.open("rb") as file:
                    file.seek(at)
                    yield file.read(length)
            else:
                yield self.data[at : at + length].ljust(length, b"\0")

    @cached_property
    def etag(self) -> str:
        if self.digest:
            return self.digest
        digest = hashlib.sha256() if self.lfs else hashlib.sha1(b"blob %d\0" % self.size)
        for chunk in self.chunks(0, self.size):
            digest.update(chunk)
        return digest.hexdigest()


@dataclass
class Repo:
    name: str
    commits: dict[str, dict[str, Blob]] = field(default_factory=dict)
    refs: dict[str, str] = field(default_factory=dict)
    token: str | None = None  # needed to see it at all, or with `gated` only for its files
    gated: bool = False


@dataclass
class Request:
    method: str
    kind: str  # revision, tree, paths-info, resolve, file (git bytes) or cdn (LFS bytes)
    url: str
    headers: dict[str, str]
    form: dict[str, list[str]]
    path: str | None = None  # the file in the repo
    sent: int = 0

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


# Sees each request with the honest reply, and may return another.
Fault = Callable[[Request, Reply], Reply | None]


class Hub:
    def __init__(
        self,
        *,
        prefix: str = "",
        latency: float = 0.0,
        rate: float | None = None,
        tls: ssl.SSLContext | None = None,
    ):
        self.prefix, self.latency, self.rate = prefix, latency, rate
        self.repos: dict[str, Repo] = {}
        self.renamed: dict[str, str] = {}
        self.faults: list[Fault] = []
        self.log: list[Request] = []
        self.page_size = 1000
        self.redirects = True  # False: serve bytes at the resolve URL, as mirrors do
        self.epoch = 0  # raising it expires every signed URL
        self.most_at_once = 0
        self.closing = threading.Event()
        self._at_once = 0
        self._counting = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        if tls:
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        scheme, port = "https" if tls else "http", self._server.server_port
        self.endpoint = f"{scheme}://127.0.0.1:{port}{prefix}"
        self.cdn = f"{scheme}://localhost:{port}"

    def __enter__(self) -> Hub:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, name: str, files: dict, *, revision: str = "main", **access) -> str:
        """Commit files (bytes, text, a Path or a Blob each) to a branch, and return the commit."""
        repo = self.repos.setdefault(name, Repo(name, **access))
        blobs = {}
        for path, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            blob = blobs[path] = content if isinstance(content, Blob) else Blob(content)
            if blob.lfs is None:
                blob.lfs = path.lower().endswith(LFS_SUFFIXES) or blob.size > 10 << 20
        tree = [name, sorted((path, blob.etag) for path, blob in blobs.items())]
        commit = hashlib.sha1(json.dumps(tree).encode()).hexdigest()
        repo.commits[commit], repo.refs[revision] = blobs, commit
        return commit

    def add_folder(self, name: str, folder: Path, **options) -> str:
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
        return self.add(name, contents, **options)

    def bytes_sent(self, path: str | None = None) -> int:
        """Of file contents, for one path or for all."""
        return sum(r.sent for r in self.log if r.path and path in (None, r.path))

    def answer(self, request: Request) -> Reply:
        path, query = urlsplit(request.url)[2:4]
        query = {key: values[0] for key, values in parse_qs(query).items()}
        if match := re.fullmatch(r"/cdn/([^/]+)/(\w+)/(.+)", path):
            return self._cdn(request, *map(unquote, match.groups()), query)
        if not path.startswith(f"{self.prefix}/"):
            return Reply(404)
        path = path.removeprefix(self.prefix)
        if match := re.fullmatch(r"/api/resolve-cache/([^/]+)/(\w+)/(.+)", path):
            request.kind, (name, revision, file) = "file", map(unquote, match.groups())
        elif match := re.fullmatch(
            r"/api/(.+?)(?:/(revision|tree|paths-info)/([^/]+)(/.*)?)?", path
        ):
            name, request.kind = match[1].removeprefix("models/"), match[2] or "revision"
            revision, file = unquote(match[3] or "main"), unquote(match[4] or "/")[1:]
        elif match := re.fullmatch(r"/(.+?)/resolve/([^/]+)/(.+)", path):
            request.kind, (name, revision, file) = "resolve", map(unquote, match.groups())
        else:
            return Reply(404)
        if name in self.renamed:
            return Reply(307, {"Location": request.url.replace(name, self.renamed[name], 1)})
        repo = self.repos.get(name)
        allowed = repo and request.headers.get("authorization") == f"Bearer {repo.token}"
        allowed = allowed or (repo and repo.token is None)
        if not repo or not (allowed or repo.gated):
            return _error(404 if "authorization" in request.headers else 401, "RepoNotFound")
        commit = repo.refs.get(revision, revision)
        if commit not in repo.commits:
            return _error(404, "RevisionNotFound")
        if request.kind in ("revision", "tree", "paths-info"):
            return self._api(request, repo, commit, file, query, hide=not allowed)
        if not allowed:
            return _error(403 if "authorization" in request.headers else 401, "GatedRepo")
        return self._resolve(request, repo, commit, file)

    def _api(self, request, repo, commit, folder, query, hide) -> Reply:
        files = repo.commits[commit]
        if request.kind == "revision":
            siblings = [{"rfilename": path} for path in files]
            name = re.sub("^(datasets|spaces)/", "", repo.name)
            gated = repo.gated and "manual"
            return _json({"id": name, "sha": commit, "gated": gated, "siblings": siblings})
        folders = {"/".join(p.split("/")[:n]) for p in files for n in range(1, p.count("/") + 1)}
        entries = [{"type": "directory", "path": p, "oid": "0" * 40} for p in sorted(folders)]
        entries += [_tree_entry(path, blob, hide) for path, blob in files.items()]
        if request.kind == "paths-info":
            return _json([entry for entry in entries if entry["path"] in request.form["paths"]])
        prefix = f"{folder}/" if folder else ""
        entries = [entry for entry in entries if entry["path"].startswith(prefix)]
        if folder and not entries:
            return _error(404, "EntryNotFound")
        if query.get("recursive", "").lower() != "true":
            entries = [entry for entry in entries if "/" not in entry["path"][len(prefix) :]]
        start = int(query.get("cursor", 0))
        reply = _json(entries[start : start + self.page_size])
        if start + self.page_size < len(entries):
            base = self.endpoint.removesuffix(self.prefix) + urlsplit(request.url).path
            link = f"{base}?recursive=true&cursor={start + self.page_size}"
            reply.headers["Link"] = f'<{link}>; rel="next"'
        return reply

    def _resolve(self, request, repo, commit, path) -> Reply:
        blob = repo.commits[commit].get(path)
        if blob is None:
            return _error(404, "EntryNotFound", {"X-Repo-Commit": commit})
        place = f"{quote(repo.name, safe='')}/{commit}/{quote(path)}"
        if request.kind == "file" or not self.redirects:
            reply = _bytes(request, path, blob)
            reply.headers |= {"X-Repo-Commit": commit, "ETag": f'"{blob.etag}"'}
            return reply
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{blob.etag}"'}
        if not blob.lfs:
            location = f"{self.prefix}/api/resolve-cache/{place}?etag=%22{blob.etag}%22"
            return Reply(307, headers | {"Location": location}, b"Temporary Redirect")
        bound = request.headers.get("range", "any")
        location = f"{self.cdn}/cdn/{place}?Expires={self.epoch}&Range={bound}&Signature=s%7Eg~"
        return Reply(
            302, headers | {"X-Linked-Size": str(blob.size), "Location": location}, b"Found"
        )

    def _cdn(self, request, name, commit, path, query) -> Reply:
        request.kind = "cdn"
        if query.get("Expires") != str(self.epoch) or query.get("Signature") != "s~g~":
            return Reply(403, body=b"expired")
        if query["Range"] not in ("any", request.headers.get("range")):
            return Reply(403, body=b"invalid range")
        reply = _bytes(request, path, self.repos[name].commits[commit][path])
        reply.headers["ETag"] = '"not-the-digest"'
        return reply

    def count_in(self, change: int) -> None:
        with self._counting:
            self._at_once += change
            self.most_at_once = max(self.most_at_once, self._at_once)


def _tree_entry(path: str, blob: Blob, hide: bool) -> dict:
    entry = {"type": "file", "path": path, "size": blob.size, "oid": blob.etag}
    if blob.lfs:
        oid = "*" * 64 if hide else blob.etag
        entry |= {"oid": "1" * 40, "lfs": {"oid": oid, "size": blob.size, "pointerSize": 134}}
    return entry


def _json(document) -> Reply:
    return Reply(200, {"Content-Type": "application/json"}, json.dumps(document).encode())


def _error(status: int, code: str, headers: dict | None = None) -> Reply:
    return Reply(status, {"X-Error-Code": code, "X-Error-Message": code, **(headers or {})})


def _bytes(request: Request, path: str, blob: Blob) -> Reply:
    request.path = path
    start, end = request.range or (0, blob.size)
    end = min(end, blob.size)
    if request.range and start >= blob.size:
        return Reply(416, {"Content-Range": f"bytes */{blob.size}"})
    headers = {"Content-Length": str(end - start), "Accept-Ranges": "bytes"}
    if request.range:
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{blob.size}"
    file = (blob.data, start, end - start) if isinstance(blob.data, Path) and end else None
    return Reply(206 if request.range else 200, headers, blob.chunks(start, end), file=file)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    hub: Hub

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
        form = parse_qs(self.rfile.read(int(headers.get("content-length", 0))).decode())
        request = Request(self.command, "other", self.path, headers, form)
        hub.count_in(1)
        try:
            time.sleep(hub.latency)
            reply = hub.answer(request)
            hub.log.append(request)
            for fault in list(hub.faults):
                reply = fault(request, reply) or reply
                reply.file = None
        finally:
            hub.count_in(-1)
        self.send_response(reply.status)
        if isinstance(reply.body, bytes):
            reply.headers.setdefault("Content-Length", str(len(reply.body)))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = reply.close or "Content-Length" not in reply.headers
        if self.command != "HEAD":
            self.send_body(request, reply, hub.rate)

    do_GET = do_HEAD = do_POST = serve

    def send_body(self, request: Request, reply: Reply, rate: float | None):
        if reply.file and not rate:
            path, start, request.sent = reply.file
            with path.open("rb") as file:
                self.connection.sendfile(file, start, request.sent)
            return
        started = time.monotonic()
        for chunk in [reply.body] if isinstance(reply.body, bytes) else reply.body:
            request.sent += len(chunk)
            if rate:
                time.sleep(max(0, started + request.sent / rate - time.monotonic()))
            self.wfile.write(chunk)
