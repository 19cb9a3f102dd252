"""Reading a request's path: which of the routes it is, and what it names.

There are two lists. The server answers the first itself, through the gate, and builds its upstream
addresses anew from the validated `Address`. It relays the second, whose replies hold no file.
Nothing else goes upstream.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from urllib.parse import unquote

from modelvet_hub.model.address import DEFAULT_REVISION, REPO_TYPES, Address
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.listing import path_fault
from modelvet_hub.model.wording import quoted


class RouteKind(StrEnum):
    FILE = "file"
    INFO = "info"
    TREE = "tree"
    PATHS_INFO = "paths-info"
    REFS = "refs"
    AUTH_CHECK = "auth-check"
    APPROVALS = "approvals"
    MANIFEST = "manifest"
    BLOB = "blob"
    XET_TOKEN = "xet-token"
    RECONSTRUCTION = "reconstruction"
    XORB = "xorb"


class RelayKind(StrEnum):
    ACCOUNT = "account"
    SEARCH = "search"
    HISTORY = "history"
    # The rest need --allow-uploads.
    UPLOAD = "upload"  # a step that prepares a change
    CHANGE = "change"  # it moves a branch or a tag
    LFS_BATCH = "lfs-batch"
    XET_WRITE_TOKEN = "xet-write-token"
    XET_UPLOAD = "xet-upload"

    @property
    def writes(self) -> bool:
        return self not in (RelayKind.ACCOUNT, RelayKind.SEARCH, RelayKind.HISTORY)


@dataclass(frozen=True)
class Route:
    """A route that the server answers through the gate."""

    kind: RouteKind
    address: Address  # `path` is the file or folder, and `quant` is Ollama's tag
    sha256: str | None = None  # the blob that Ollama asks for, or the hash that hf_xet asks for

    @property
    def methods(self) -> tuple[str, ...]:
        return ("POST",) if self.kind is RouteKind.PATHS_INFO else ("GET", "HEAD")


@dataclass(frozen=True)
class RelayRoute:
    """A route that is passed on to the Hub."""

    kind: RelayKind
    methods: tuple[str, ...]
    path: str  # as it came, still percent-encoded
    repo: Address | None


_TYPE = rf"(?P<type>{'|'.join(REPO_TYPES)})s"
_REPO = r"(?P<repo>[^/]+(?:/[^/]+)?)"  # old repos such as gpt2 have no publisher part
_REVISION = r"(?P<revision>refs/pr/\d+|refs/convert/[^/]+|[^/]+)"
_API = rf"/api/{_TYPE}/{_REPO}"
_HASH = r"(?P<sha256>[0-9a-f]{64})"
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_LFS = rf"/(?!api/)(?:{_TYPE}/)?{_REPO}\.git/info/lfs/objects"
# hf_xet prints nothing of a refusal but its status and its address, so the address gives advice.
XET_ADVICE = "to-see-why-modelvet-hub-refuses-set-HF_HUB_DISABLE_XET=1"
_XET_READ = rf"{_API}/xet-read/{_REVISION}(?:/{XET_ADVICE})?"
_XET_WRITE = rf"{_API}/xet-write/[^/]+(?:/v\d)?"

_GATED = (
    (RouteKind.INFO, rf"{_API}/revision/{_REVISION}"),
    (RouteKind.TREE, rf"{_API}/tree/{_REVISION}(?:/(?P<path>.+?))?/?"),
    (RouteKind.PATHS_INFO, rf"{_API}/paths-info/{_REVISION}"),
    (RouteKind.REFS, rf"{_API}/refs"),
    (RouteKind.AUTH_CHECK, rf"{_API}/auth-check"),
    (RouteKind.APPROVALS, rf"{_API}/modelvet-approvals/{_REVISION}"),
    (RouteKind.XET_TOKEN, rf"{_API}/xet-read-token/{_REVISION}"),
    (RouteKind.RECONSTRUCTION, rf"{_XET_READ}(?:/v[12])?/reconstructions?/{_HASH}"),
    (RouteKind.XORB, rf"{_API}/xet-read/{_REVISION}/xorbs/(?P<path>.+)"),
    (RouteKind.INFO, rf"(?!/api/spaces/(?:semantic-search|hardware|templates)$){_API}"),
    (RouteKind.FILE, rf"/(?!api/)(?:{_TYPE}/)?{_REPO}/resolve/{_REVISION}/(?P<path>.+)"),
    (RouteKind.MANIFEST, rf"/v2/{_REPO}/manifests/(?P<tag>[^/]+)"),
    (RouteKind.BLOB, rf"/v2/{_REPO}/blobs/sha256:{_HASH}"),
)

# Before you add a route, find out whether its reply can quote a file or link to one.
_RELAYED = (
    (RelayKind.ACCOUNT, "GET", r"/api/whoami-v2"),
    (RelayKind.ACCOUNT, "POST", r"/oauth/(?:token|device)|/api/credentials/revoke"),
    (RelayKind.SEARCH, "GET", rf"/api/{_TYPE}(?:-tags-by-type)?"),
    (RelayKind.SEARCH, "GET", r"/api/spaces/(?:semantic-search|hardware|templates)"),
    (RelayKind.SEARCH, "GET", rf"/api/collections(?:/{_NAME}/{_NAME})?"),
    (RelayKind.SEARCH, "GET", rf"/api/(?:daily_papers|papers/{_NAME})"),
    (
        RelayKind.SEARCH,
        "GET",
        rf"/api/(?:users|organizations)/{_NAME}/(?:overview|members|likes|followers|following)",
    ),
    (RelayKind.HISTORY, "GET", rf"{_API}/commits/{_REVISION}"),
    (RelayKind.HISTORY, "GET", rf"{_API}/(?:likers|discussions(?:/[0-9]+)?)"),
    (RelayKind.UPLOAD, "GET", rf"{_API}/auth-check/write"),
    (RelayKind.UPLOAD, "POST", r"/api/(?:repos/create|validate-yaml|complete_multipart)"),
    (RelayKind.UPLOAD, "POST", rf"{_API}/(?:preupload/{_REVISION}|lfs-files/duplicate)"),
    (RelayKind.UPLOAD, "POST", rf"{_API}/discussions(?:/[0-9]+/(?:comment|title|status))?"),
    (RelayKind.UPLOAD, "POST", rf"{_LFS}/verify"),
    (RelayKind.LFS_BATCH, "POST", rf"{_LFS}/batch"),
    (RelayKind.CHANGE, "POST", rf"{_API}/(?:commit/{_REVISION}|discussions/[0-9]+/merge)"),
    (RelayKind.CHANGE, "POST DELETE", rf"{_API}/(?:branch|tag)/{_REVISION}"),
    (RelayKind.XET_WRITE_TOKEN, "GET", rf"{_API}/xet-write-token/{_REVISION}"),
    # These go to the Xet store. A "chunks" query asks which parts of an upload it has already.
    (RelayKind.XET_UPLOAD, "POST", rf"{_XET_WRITE}/(?:shards?|xorbs?)(?:/{_NAME})*"),
    (RelayKind.XET_UPLOAD, "POST", rf"{_XET_WRITE}/xorb-(?:grants|commits)(?:/{_NAME})*"),
    (RelayKind.XET_UPLOAD, "GET", rf"{_XET_WRITE}/chunks?/{_NAME}/{_HASH}"),
)

_GATED_PATTERNS = [(kind, re.compile(pattern)) for kind, pattern in _GATED]


@lru_cache(maxsize=1024)  # a team asks for the same files again and again
def parse_route(method: str, raw_path: str) -> Route | RelayRoute | None:
    """Read a path that is still percent-encoded. Return None if it is none of the routes.

    The route may be one that takes other methods. Raises UsageError for a name that no repo,
    revision or file can have.
    """
    for kind, pattern in _GATED_PATTERNS:
        if match := pattern.fullmatch(raw_path):
            parts = _parts(match)
            return Route(kind, _address(parts), parts.get("sha256"))
    relayed = [
        RelayRoute(relay_kind, tuple(methods.split()), raw_path, _repo_in(match))
        for relay_kind, methods, text in _RELAYED
        if (match := re.fullmatch(text, raw_path))
    ]
    return max(relayed, key=lambda route: method in route.methods, default=None)


def checked_path(path: str) -> str:
    """Return a path inside a repo, or raise UsageError if it could lead out of one."""
    if fault := path_fault(path):
        raise UsageError(f"The path {quoted(path)} {fault}.")
    return path


def _parts(match: re.Match[str]) -> dict[str, str]:
    return {name: unquote(text) for name, text in match.groupdict().items() if text}


def _repo_in(match: re.Match[str]) -> Address | None:
    """Validate a path that goes upstream as it is, where it must lead to the same route."""
    checked_path(unquote(match[0]).removeprefix("/"))
    if not re.fullmatch(r"[!-~]+", match[0]) or "#" in match[0]:
        raise UsageError("The path holds a character that must be percent-encoded.")
    parts = _parts(match)
    if "repo" not in parts:
        return None
    if parts["repo"] != match["repo"]:
        raise UsageError("A repo's name is written without percent signs.")
    return _address(parts)


def _address(parts: dict[str, str]) -> Address:
    revision, path = parts.get("revision"), parts.get("path")
    return Address(
        parts["repo"],
        parts.get("type", "model"),
        # Clients spell out "main" when their user named no revision.
        None if revision == DEFAULT_REVISION else revision,
        parts.get("tag") and checked_path(parts["tag"]),
        path and checked_path(path),
    )
