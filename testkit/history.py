"""Dates, a commits route and lasting repo ids for the loopback Hub."""

import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

from testkit.hub import Hub
from testkit.server import json_reply


def days_ago(days: float) -> str:
    return f"{datetime.now(UTC) - timedelta(days=days):%Y-%m-%dT%H:%M:%S}.000Z"


class History:
    """Commits that are pushed through this have a date and a parent."""

    def __init__(self, hub: Hub):
        self.hub = hub
        self.dates: dict[str, str] = {}
        self.parents: dict[str, str | None] = {}
        self.created: dict[str, str] = {}
        self.page_size = 50
        hub.routes.append(self.commits)
        hub.faults.append(self._describe)

    def push(self, name: str, files: dict, *, age: float = 100, **options) -> str:
        """Commit files, dated `age` days ago."""
        repo = self.hub.repos.get(name)
        parent = repo and repo.refs.get(options.get("revision", "main"))
        commit = self.hub.add(name, files, **options)
        self.dates[commit], self.parents[commit] = days_ago(age), parent
        return commit

    def rename(self, old: str, new: str) -> None:
        repo = self.hub.repos[new] = self.hub.repos.pop(old)
        repo.name, self.hub.renamed[old] = new, new

    def commits(self, request):
        match = re.fullmatch(r"/api/models/(.+)/commits/([^?]+)(?:\?p=(\d+))?", request.url)
        if not match or not (repo := self.hub.repos.get(match[1])):
            return None
        request.kind, line = "commits", []
        commit = repo.refs.get(unquote(match[2]), match[2])
        while commit in self.dates:
            line.append({"id": commit, "date": self.dates[commit]})
            commit = self.parents[commit]
        page = int(match[3] or 0)
        reply = json_reply(line[page * self.page_size :][: self.page_size])
        if (page + 1) * self.page_size < len(line):
            url = self.hub.endpoint + request.url.partition("?")[0]
            reply.headers["Link"] = f'<{url}?p={page + 1}>; rel="next"'
        return reply

    def _describe(self, request, reply):
        if request.kind != "revision" or reply.status != 200:
            return None
        document = json.loads(reply.body)
        repo = self.hub.repos.get(document["id"])
        facts = {
            "_id": f"{id(repo):024x}",
            "lastModified": self.dates.get(document["sha"]),
            "createdAt": self.created.get(document["id"]),
        }
        return json_reply(document | facts)
