"""The questions that `modelvet-hub usage` and the console ask of the usage database."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from sqlite3 import Connection, Cursor
from typing import NamedTuple

from modelvet_hub.model.address import parse_address
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import quoted
from modelvet_hub.usage.database import findings_from_json

# A renamed repo is one model, under whichever name a client asked for it.
_NAMES = (
    "(SELECT :repo UNION SELECT repo FROM commits WHERE renamed_to = :repo "
    "UNION SELECT renamed_to FROM commits WHERE repo = :repo)"
)
_WHO = "iif(user = '', address, user)"


@dataclass(frozen=True)
class Subject:
    """What a question is about: a repo, one of its commits, a file's digest, or everything."""

    repo: str = ""
    commit: str = ""  # or its first digits
    sha256: str = ""

    @classmethod
    def parse(cls, text: str) -> Subject:
        """Read `REPO`, `REPO@COMMIT`, a Hub address or `sha256:DIGEST`."""
        if digest := typed_digest(text):
            return cls(sha256=digest)
        address = parse_address(text)
        commit = (address.revision or "").lower()
        if not re.fullmatch(r"([0-9a-f]{7,64})?", commit) and commit != "main":
            raise UsageError(
                f"Usage is kept by commit, and {quoted(commit)} is not one. "
                f"Ask about {address.name} to see them all."
            )
        return cls(address.name, "" if commit == "main" else commit)

    @property
    def condition(self) -> str:
        """The SQL that picks the subject's rows, with its fields as named parameters."""
        parts = ["sha256 = :sha256"] if self.sha256 else []
        parts += [f"repo IN {_NAMES} AND commit_id LIKE :commit || '%'"] if self.repo else []
        return " AND ".join(parts) or "1"

    def __str__(self) -> str:
        if self.sha256:
            return f"sha256:{self.sha256}"
        return f"{self.repo}@{self.commit}" if self.commit else self.repo


class Use(NamedTuple):
    """One client's deliveries or refusals of one file."""

    user: str
    address: str
    repo: str
    commit: str
    path: str
    sha256: str
    decision: str
    rule: str
    requests: int
    first: float
    last: float


class UserSummary(NamedTuple):
    """One user's deliveries or refusals of one commit. Without an account, an address is a user."""

    user: str
    address: str  # one of them
    addresses: int
    repo: str
    commit: str
    decision: str
    rule: str
    files: int
    requests: int
    first: float
    last: float

    @property
    def who(self) -> str:
        return self.user or self.address


class Model(NamedTuple):
    repo: str
    users: list[str]
    first: float
    last: float


@dataclass(frozen=True)
class StoredFile:
    """What the gate last said of a file. The path is empty where a whole repo was asked for."""

    repo: str
    commit: str
    path: str
    sha256: str
    size: int
    format: str
    findings: list[Finding]
    repo_findings: list[Finding]
    last: float


class Commit(NamedTuple):
    repo: str
    id: str
    renamed_to: str | None = None
    license: str | None = None
    hub_id: str | None = None
    contents: str | None = None  # see `Listing.contents`


class Traffic(NamedTuple):
    hits: int = 0
    misses: int = 0
    refusals: int = 0
    sent: int = 0


def typed_digest(text: str) -> str | None:
    """Read a sha256, with or without its prefix. Return None if the text is meant as a repo."""
    text = text.strip().lower()
    digest = re.fullmatch(r"(?:sha256:\s*)?([0-9a-f]{64})", text)
    if text.startswith("sha256:") and not digest:
        raise UsageError("A digest has 64 hex digits after sha256:.")
    return digest and digest[1]


def uses(database: Connection, subject: Subject) -> list[Use]:
    rows = database.execute(
        "SELECT user, address, repo, commit_id, path, sha256, decision, rule, requests, first, "
        f"last FROM uses WHERE {subject.condition}",
        vars(subject),
    )
    return list(map(Use._make, rows))


def users(database: Connection, subject: Subject, only_refused: bool = False) -> list[UserSummary]:
    """Sum up each user's uses of each commit, the latest first."""
    refused = "AND decision = 'refused'" if only_refused else ""
    rows = database.execute(
        "SELECT user, min(address), count(DISTINCT address), repo, commit_id, decision, "
        "group_concat(DISTINCT nullif(rule, '')), count(DISTINCT nullif(path, '')), sum(requests), "
        f"min(first), max(last) FROM uses WHERE {subject.condition} {refused} "
        f"GROUP BY repo, commit_id, decision, {_WHO} ORDER BY max(last) DESC",
        vars(subject),
    )
    return [
        summary._replace(rule=" ".join(sorted(set(re.findall("[^ ,]+", summary.rule or "")))))
        for summary in map(UserSummary._make, rows)
    ]


def models(database: Connection, search: str = "") -> list[Model]:
    """List the repos that were delivered, the last used first.

    `search` is part of a repo's name, a user's name or a licence, or the start of a digest.
    """
    search = search.strip().lower().removeprefix("sha256:")
    matching = (
        "WHERE repo IN (SELECT repo FROM holders WHERE instr(lower(repo || ' ' || who), :text) "
        "UNION SELECT repo FROM commits WHERE instr(lower(license), :text) "
        "UNION SELECT repo FROM files WHERE length(:text) >= 7 AND delivered "
        "AND sha256 BETWEEN :text AND :text || 'g')"
    )
    rows = database.execute(
        "SELECT repo, json_group_array(who), min(first), max(last) FROM holders "
        f"{matching if search else ''} GROUP BY repo ORDER BY max(last) DESC",
        {"text": search},
    )
    return _models(rows)


def refused_models(database: Connection) -> list[Model]:
    """List the repos that somebody was refused, the latest first."""
    rows = database.execute(
        f"SELECT repo, json_group_array(DISTINCT {_WHO}), min(first), max(last) "
        "FROM uses INDEXED BY uses_refused WHERE decision = 'refused' "
        "GROUP BY repo ORDER BY max(last) DESC"
    )
    return _models(rows)


def delivered_files(database: Connection, subject: Subject, most: int) -> list[StoredFile]:
    """List the files that were delivered, the largest first."""
    clause = f"{subject.condition} AND delivered ORDER BY size DESC, path LIMIT :most"
    return _files(database, clause, {**vars(subject), "most": most})


def deliveries_by_commit(database: Connection, subject: Subject) -> list[tuple[str, str]]:
    """List each repo and commit of which a file was delivered, the latest delivery first."""
    return database.execute(
        f"SELECT repo, commit_id FROM files WHERE {subject.condition} AND delivered "
        "GROUP BY repo, commit_id ORDER BY max(last) DESC",
        vars(subject),
    ).fetchall()


def refused_files(database: Connection, subject: Subject, most: int) -> list[StoredFile]:
    """List the latest refusals that were neither dismissed nor followed by a delivery."""
    clause = f"{subject.condition} AND waiting ORDER BY last DESC LIMIT :most"
    return _files(database, clause, {**vars(subject), "most": most})


def dismiss(database: Connection, repo: str, commit: str) -> None:
    """Take a commit's refusals off the list, until somebody asks for it again."""
    database.execute(
        "UPDATE files SET waiting = 0 WHERE repo = ? AND commit_id = ?", (repo, commit)
    )


def commit(database: Connection, repo: str, commit_id: str) -> Commit:
    """Return what is known of a commit, which may be nothing."""
    row = database.execute(
        "SELECT renamed_to, license, hub_id, contents FROM commits "
        "WHERE repo = ? AND commit_id = ?",
        (repo, commit_id),
    ).fetchone()
    return Commit(repo, commit_id, *(row or ()))


def hub_id(database: Connection, repo: str) -> str | None:
    """Return the Hub's own id of the repo that last had this name."""
    row = database.execute(
        "SELECT hub_id FROM commits WHERE repo = ? AND hub_id IS NOT NULL ORDER BY last DESC",
        (repo,),
    ).fetchone()
    return str(row[0]) if row else None


def listing(database: Connection, repo: str, commit: str) -> dict[str, tuple[int, str]] | None:
    """Return the size and the Hub's digest of each file of a commit, if they were kept."""
    row = database.execute(
        f"SELECT listing FROM commits WHERE repo IN {_NAMES} AND commit_id = :commit "
        "AND listing IS NOT NULL",
        {"repo": repo, "commit": commit},
    ).fetchone()
    if not row:
        return None
    return {path: (size, etag or "") for path, (size, etag) in json.loads(row[0]).items()}


def traffic(database: Connection, first_hour: int, hours: int) -> dict[int, Traffic]:
    """Add up the traffic in steps of `hours`. The keys count the steps since `first_hour`."""
    rows = database.execute(
        "SELECT (hour - :first) / :hours, sum(hits), sum(misses), sum(refusals), sum(sent) "
        "FROM traffic WHERE hour >= :first GROUP BY 1",
        {"first": first_hour, "hours": hours},
    )
    return {step: Traffic(*counts) for step, *counts in rows}


def _models(rows: Cursor) -> list[Model]:
    return [Model(repo, json.loads(names), first, last) for repo, names, first, last in rows]


def _files(database: Connection, clause: str, values: dict[str, object]) -> list[StoredFile]:
    rows = database.execute(
        "SELECT repo, commit_id, path, sha256, size, format, findings, repo_findings, last "
        f"FROM files WHERE {clause}",
        values,
    )
    read = findings_from_json
    return [
        StoredFile(repo, commit, path, sha256, size, kind, read(own), read(shared), last)
        for repo, commit, path, sha256, size, kind, own, shared, last in rows
    ]
