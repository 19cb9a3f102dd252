"""The loopback Hub with the routes that go beyond downloading: login, search, history and uploads.

An upload through LFS becomes a file of the repo. One through Xet is only received, since taking it
apart would need Xet's compression; its commit holds a file of zeros.
"""

from __future__ import annotations

import base64
import json
import re
import time
from urllib.parse import parse_qs, unquote, urlsplit

from testkit.hub import Blob, Hub
from testkit.server import Reply, Request, json_reply

TOKEN = "hf_TheTestersOwnToken"
REFRESH_TOKEN = "the-refresh-token"
XET_WRITE_TOKEN = "the-stores-write-token"
QUOTED = "{{ text that the Hub quotes from a file }}"
DATE = "2024-01-02T03:04:05.000Z"
LFS_FROM_BYTES = 1 << 20
PART_BYTES = 4 << 20  # a larger LFS file is uploaded in parts

_REPO = r"/api/(?:models/)?((?:datasets/)?[^/]+/[^/]+)"
_LFS = r"/(.+)\.git/info/lfs/objects"


class FullHub(Hub):
    """`TOKEN` belongs to "tester", who may write to the repos of that name."""

    def __init__(self, **options):
        super().__init__(**options)
        self.stored: dict[str, dict[int, bytes]] = {}  # the parts of each LFS object
        self.routes.insert(0, self._beyond_downloads)
        self.faults.append(_expand)
        self._open_routes = (
            ("POST", r"/oauth/token", self._refresh),
            ("GET", r"/api/models", self._search),
            ("GET", rf"{_REPO}/commits/([^/]+)", self._commits),
            ("GET", rf"{_REPO}/discussions/(\d+)", self._discussion),
            ("POST", r"/api/validate-yaml", lambda request: json_reply({})),
            ("PUT", r"/storage/(\w+)/(\d+)", self._store),
            ("POST", r"/api/complete_multipart", lambda request: json_reply({})),
            ("GET POST", r"/cas/(.+)", self._xet_store),
        )
        self._own_routes = (
            ("GET", r"/api/whoami-v2", self._account),
            ("POST", r"/api/repos/create", self._create),
            ("GET", rf"{_REPO}/auth-check/write", self._may_write),
            ("POST", rf"{_REPO}/preupload/[^/]+", self._preupload),
            ("POST", rf"{_LFS}/batch", self._batch),
            ("POST", rf"{_LFS}/verify", lambda request, name: Reply()),
            ("POST", rf"{_REPO}/commit/([^/]+)", self._commit),
            ("GET", rf"{_REPO}/xet-write-token/[^/]+", self._xet_write_token),
        )

    def files(self, name: str) -> dict[str, Blob]:
        repo = self.repos[name]
        return repo.commits[repo.refs["main"]]

    def _beyond_downloads(self, request: Request) -> Reply | None:
        if request.body.startswith(b'{"paths"'):  # hub.js sends JSON where others send a form
            request.form = json.loads(request.body)
        path = urlsplit(request.url).path.removeprefix(self.prefix)
        for route in (*self._open_routes, *self._own_routes):
            methods, pattern, answer = route
            if request.method in methods and (match := re.fullmatch(pattern, path)):
                if route in self._own_routes and not _has_token(request, TOKEN):
                    return Reply(401, {"X-Error-Message": "Invalid credentials"})
                return answer(request, *map(unquote, match.groups()))
        return None

    def _account(self, request):
        auth = {"type": "access_token", "accessToken": {"displayName": "own", "role": "write"}}
        return json_reply({"type": "user", "name": "tester", "orgs": [], "auth": auth})

    def _refresh(self, request):
        if request.form.get("refresh_token") != [REFRESH_TOKEN]:
            return Reply(400, body=b'{"error": "invalid_grant"}')
        return json_reply({"access_token": TOKEN, "refresh_token": "next", "expires_in": 3600})

    def _search(self, request):
        query = parse_qs(urlsplit(request.url).query)
        text, start = query.get("search", [""])[0], int(query.get("cursor", [0])[0])
        found = [
            {"id": name, "config": {"chat_template": QUOTED}, "gguf": {"chat_template": QUOTED}}
            for name, repo in sorted(self.repos.items())
            if text in name and (not repo.token or _has_token(request, repo.token))
        ]
        link = f'<{self.endpoint}/api/models?search={text}&cursor={start + 2}>; rel="next"'
        return json_reply(found[start : start + 2], {"Link": link} if found[start + 2 :] else {})

    def _commits(self, request, name, revision):
        if name in self.renamed:
            return Reply(307, {"Location": request.url.replace(name, self.renamed[name])})
        authors = [{"user": "tester"}]
        commit = {"authors": authors, "date": DATE, "title": "A change", "message": ""}
        return json_reply([commit | {"id": sha} for sha in reversed(self.repos[name].commits)])

    def _discussion(self, request, name, number):
        return json_reply(
            {"num": int(number), "title": "A proposal", "status": "open", "createdAt": DATE}
            | {"isPullRequest": True, "filesWithConflicts": [], "events": [], "diff": QUOTED}
            | {"repo": {"name": name, "type": "model"}}
            | {"changes": {"base": "refs/heads/main"}, "diffUrl": f"{self.endpoint}/files.diff"}
        )

    def _create(self, request):
        asked = json.loads(request.body)
        kind = "datasets/" if asked.get("type") == "dataset" else ""
        name = f"{kind}tester/{asked['name']}"
        reply = json_reply({"url": f"{self.endpoint}/{name}"})
        if name in self.repos:
            reply.status = 409
        else:
            self.add(name, {".gitattributes": ""})
        return reply

    def _may_write(self, request, name):
        return Reply(200 if "tester/" in name else 403, body=b"OK")

    def _preupload(self, request, name):
        files = [
            {"path": file["path"], "shouldIgnore": False}
            | {"uploadMode": "lfs" if file["size"] >= LFS_FROM_BYTES else "regular"}
            for file in json.loads(request.body)["files"]
        ]
        return json_reply({"files": files})

    def _batch(self, request, name):
        asked = json.loads(request.body)
        for item in asked["objects"]:
            place = f"{self.cdn}/storage/{item['oid']}"
            upload = {"href": f"{place}/1"}
            if item["size"] > PART_BYTES:
                parts = range(1, -(-item["size"] // PART_BYTES) + 1)
                header = {"chunk_size": PART_BYTES} | {f"{n:05}": f"{place}/{n}" for n in parts}
                upload = {"href": f"{self.endpoint}/api/complete_multipart?id=1", "header": header}
            verify = {"href": f"{self.endpoint}/{name}.git/info/lfs/objects/verify"}
            item["actions"] = {"upload": upload, "verify": verify, "download": {"href": place}}
        transfer = "xet" if "xet" in asked.get("transfers", ()) else "multipart"
        return json_reply({"transfer": transfer, "objects": asked["objects"]})

    def _store(self, request, oid, part):
        self.stored.setdefault(oid, {})[int(part)] = request.body
        return Reply(200, {"ETag": part})

    def _commit(self, request, name, revision):
        files = dict(self.files(name))
        for line in map(json.loads, request.body.splitlines()):
            match line["key"], line["value"]:
                case "file", {"path": path, "content": content}:
                    files[path] = base64.b64decode(content)
                case "lfsFile", {"path": path, "oid": oid, "size": size}:
                    parts = [data for _, data in sorted(self.stored.get(oid, {}).items())]
                    files[path] = Blob(b"".join(parts), size, lfs=True)
                case "deletedFile", {"path": path}:
                    del files[path]
        commit = self.add(name, files, revision=revision)
        url = f"{self.endpoint}/{name}/commit/{commit}"
        return json_reply({"commitUrl": url, "commitOid": commit})

    def _xet_write_token(self, request, name):
        expiry = int(time.time()) + 900
        store = f"{self.endpoint}/cas"
        headers = {
            "X-Xet-Cas-Url": store,
            "X-Xet-Access-Token": XET_WRITE_TOKEN,
            "X-Xet-Token-Expiration": str(expiry),
        }
        return json_reply({"casUrl": store, "accessToken": XET_WRITE_TOKEN, "exp": expiry}, headers)

    def _xet_store(self, request, path):
        if not _has_token(request, XET_WRITE_TOKEN):
            return Reply(401)
        if path.startswith("v1/xorbs/"):
            request.kind = "xorb-upload"
            return json_reply({"was_inserted": True})
        if path in ("v1/shards", "shards"):
            request.kind = "shard-upload"
            return json_reply({"result": 1})
        return Reply(404)


def _has_token(request: Request, token: str) -> bool:
    return request.headers.get("authorization") == f"Bearer {token}"


def _expand(request: Request, reply: Reply) -> None:
    """Add what the Hub adds to a listing that is asked for with `expand`."""
    asked = f"{request.url} {request.body[-100:]}".lower().replace('": ', "=")
    if reply.status != 200 or not re.search("expand=(?!false)", asked):
        return
    document = json.loads(reply.body)
    if request.kind == "revision":
        document |= {"downloadsAllTime": 7, "config": {"chat_template": QUOTED}}
    elif request.kind in ("tree", "paths-info"):
        for item in document:
            item["lastCommit"] = {"id": "c" * 40, "title": "A change", "date": DATE}
        if "Link" in reply.headers:
            reply.headers["Link"] = reply.headers["Link"].replace("?", "?expand=true&")
    reply.body = json.dumps(document).encode()
