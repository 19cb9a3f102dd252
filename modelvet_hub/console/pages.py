"""What each page of the console shows, and rendering it. All of it blocks, and runs in threads."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from modelvet_hub.console import reviews
from modelvet_hub.console.chart import PERIODS, chart
from modelvet_hub.model.wording import counted, human_size, visible
from modelvet_hub.policy.denial import Denial
from modelvet_hub.policy.policy import Policy, denial_for, denials_of, waivers_of
from modelvet_hub.policy.waiver import matches_repo
from modelvet_hub.report import advice, sentences
from modelvet_hub.report.blocks import hex_rows
from modelvet_hub.rules import CATALOGUE
from modelvet_hub.usage import output, queries
from modelvet_hub.usage.queries import Commit, Subject
from modelvet_hub.usage.recorder import RETENTION_DAYS

MAX_ROWS = 200  # in any one table
MAX_COMMITS = 5  # whose files a model's page lists

Query = Mapping[str, str]
Values = dict[str, Any]
# Takes the database, the policy in force and the address's query. Its name is its template's.
Page = Callable[[Connection, Policy, Query], Values]


def overview(database: Connection, policy: Policy, query: Query) -> Values:
    waiting = reviews.waiting(database, policy, Subject())
    return {
        "waiting": waiting,
        "rows": [(review, reviews.askers(database, review)) for review in waiting[:MAX_ROWS]],
        "chart": chart(database, PERIODS["day"], time.time()),
    }


def review(database: Connection, policy: Policy, query: Query) -> Values:
    repo, commit = query.get("repo", ""), query.get("commit", "")
    found = reviews.find(database, policy, repo, commit)
    return {
        "repo": repo,
        "review": found,
        "askers": found and reviews.askers(database, found),
        "changes": found and reviews.changes(database, policy, found),
        "commit": queries.commit(database, repo, commit),
    }


def models(database: Connection, policy: Policy, query: Query) -> Values:
    search = query.get("q", "").strip()
    found = queries.models(database, search)
    banned_files = {
        repo.lower()
        for denial in denials_of(policy)
        if denial.sha256
        for repo, _ in queries.deliveries_by_commit(database, Subject(sha256=denial.sha256))
    }
    waived = {w.repo for w in waivers_of(policy) if w.repo and not w.has_expired()}
    rows = []
    for entry in found[:MAX_ROWS]:
        commits = _delivered_commits(database, Subject(entry.repo))
        is_banned = entry.repo.lower() in banned_files or any(_ban(policy, c) for c in commits)
        is_waived = any(matches_repo(entry.repo, pattern) for pattern in waived)
        rows.append((entry, commits[0].license if commits else None, is_banned, is_waived))
    return {"search": search, "count": len(found), "rows": rows}


def model(database: Connection, policy: Policy, query: Query) -> Values:
    subject = Subject.parse(query.get("name", ""))
    commits, sections = _delivered_commits(database, subject), []
    for commit in commits[:MAX_COMMITS]:
        within = Subject(commit.repo, commit.id, subject.sha256)
        files = queries.delivered_files(database, within, MAX_ROWS + 1)
        banned = [denial_for(policy, sha256=file.sha256) for file in files]
        sections.append((commit, _ban(policy, commit), list(zip(files, banned, strict=True))))
    return {
        "subject": subject,
        "ban": denial_for(policy, subject.repo, revisions=[subject.commit], sha256=subject.sha256),
        "users": sorted(queries.users(database, subject), key=lambda user: user.decision),
        "sections": sections,
        "older": commits[MAX_COMMITS:MAX_ROWS],
    }


def decisions(database: Connection, policy: Policy, query: Query) -> Values:
    return {
        "waivers": waivers_of(policy)[::-1],
        "denials": denials_of(policy)[::-1],
        "allowed": policy.allow,
    }


def traffic(database: Connection, policy: Policy, query: Query) -> Values:
    period = PERIODS.get(query.get("period", ""), PERIODS["week"])
    return {"periods": PERIODS, "chart": chart(database, period, time.time())}


def render(template: str, values: Values) -> str:
    today = datetime.now(UTC).date()
    return _TEMPLATES.get_template(template).render(values, today=today)


def _delivered_commits(database: Connection, subject: Subject) -> list[Commit]:
    delivered = queries.deliveries_by_commit(database, subject)
    return [queries.commit(database, repo, commit) for repo, commit in delivered]


def _ban(policy: Policy, commit: Commit) -> Denial | None:
    names = (commit.repo, commit.renamed_to)
    return denial_for(policy, *names, revisions=[commit.id], hub_id=commit.hub_id)


def _ago(seconds: float) -> str:
    age = time.time() - seconds
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if age >= length:
            return f"{counted(int(age // length), unit)} ago"
    return "just now"


def _printable(value: object) -> object:
    """Spell out control and direction marks, which escaping for HTML leaves as they are."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return visible(value)
    return value


_TEMPLATES = Environment(
    loader=PackageLoader("modelvet_hub.console"),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    ago=_ago, minute=output.minute, few=output.few, size=human_size, counted=counted
)
_TEMPLATES.globals.update(
    url=lambda path, **query: f"{path}?{urlencode(query)}",
    rules=CATALOGUE,
    sentences=sentences,
    next_step=advice.next_step,
    hex_rows=hex_rows,
    max_rows=MAX_ROWS,
    retention_days=RETENTION_DAYS,
)
