"""The usage database: where it lies, its tables, and opening it.

`events` has a row for each delivery and refusal. The other tables are summaries that are kept up
in the same transaction, so that no question has to read every event. Times are seconds since 1970.
An unknown user, commit, path or digest is the empty text, because a key cannot hold NULL.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.findings import Excerpt, Finding, Severity
from modelvet_hub.store import cache

VERSION = 1
BUSY_SECONDS = 30  # how long to wait for another replica's transaction
_PLACE = Path(".modelvet-serve", "usage.sqlite3")
# The Hub ignores case in repo names, and so do the `repo` columns.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    time REAL NOT NULL, user TEXT, address TEXT, repo TEXT COLLATE NOCASE, commit_id TEXT,
    path TEXT, sha256 TEXT, decision TEXT, rule TEXT
);
-- What each client got or was refused, with its first and last use.
CREATE TABLE IF NOT EXISTS uses (
    repo TEXT COLLATE NOCASE, user TEXT, address TEXT, path TEXT, commit_id TEXT, decision TEXT,
    sha256 TEXT, rule TEXT, requests INTEGER, first REAL, last REAL,
    PRIMARY KEY (repo, user, address, path, commit_id, decision)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS uses_by_digest ON uses (sha256);
CREATE INDEX IF NOT EXISTS uses_refused ON uses (repo, commit_id) WHERE decision = 'refused';
-- Who got any file of a repo. `who` is the user, or the address of a client without one.
CREATE TABLE IF NOT EXISTS holders (
    repo TEXT COLLATE NOCASE, who TEXT, first REAL, last REAL, PRIMARY KEY (repo, who)
) WITHOUT ROWID;
-- What the gate last said of a file. `waiting` marks a refusal that nobody has dismissed.
CREATE TABLE IF NOT EXISTS files (
    repo TEXT COLLATE NOCASE, commit_id TEXT, path TEXT, sha256 TEXT, size INTEGER, format TEXT,
    findings TEXT, repo_findings TEXT, delivered INTEGER, waiting INTEGER, last REAL,
    PRIMARY KEY (repo, commit_id, path)
);
CREATE INDEX IF NOT EXISTS files_waiting ON files (last) WHERE waiting;
CREATE INDEX IF NOT EXISTS files_by_digest ON files (sha256);
-- `listing` maps each path to its size and the Hub's digest. It is NULL for a very large repo.
CREATE TABLE IF NOT EXISTS commits (
    repo TEXT COLLATE NOCASE, commit_id TEXT, renamed_to TEXT COLLATE NOCASE, license TEXT,
    hub_id TEXT, contents TEXT, last REAL, listing TEXT, PRIMARY KEY (repo, commit_id)
);
CREATE INDEX IF NOT EXISTS commits_renamed ON commits (renamed_to) WHERE renamed_to IS NOT NULL;
CREATE TABLE IF NOT EXISTS traffic (
    hour INTEGER PRIMARY KEY, hits INTEGER, misses INTEGER, refusals INTEGER, sent INTEGER
);
PRAGMA user_version = {VERSION};
COMMIT;
"""


def server_cache(given: str | None) -> Path:
    """Return the server's cache folder. By default it lies beside the one that clients use."""
    return cache.cache_root(given or Path(constants.HF_HOME) / "modelvet-serve")


def database_path(cache_root: Path) -> Path:
    """Return where the database lies in a server's cache folder."""
    return cache_root / _PLACE


def connect(path: Path) -> sqlite3.Connection:
    """Open the database, and create it if it is new. Raises sqlite3.Error or OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)  # it names people and private repos
    connection = sqlite3.connect(path, BUSY_SECONDS)
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise sqlite3.DatabaseError(f"it has version {version}, so upgrade modelvet-hub")
        if not version:
            # With a write-ahead log, readers never hold up the server, and a commit survives a
            # killed process without waiting for the disk.
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(_SCHEMA)
        connection.execute("PRAGMA synchronous = NORMAL")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the database for a few questions. Any failure of it becomes CouldNotCheck."""
    try:
        with closing(connect(path)) as connection, connection:
            yield connection
    except sqlite3.Error as error:
        raise CouldNotCheck(f"Cannot read the usage database {path}: {error}.") from None


def findings_to_json(findings: Iterable[Finding]) -> str:
    return json.dumps([asdict(finding) for finding in findings], default=bytes.hex)


def findings_from_json(text: str) -> list[Finding]:
    return [_finding(stored) for stored in json.loads(text)]


def _finding(stored: dict[str, Any]) -> Finding:
    shown = stored["excerpt"]
    return Finding(
        stored["rule"],
        stored["message"],
        code=stored["code"],
        offset=stored["offset"],
        excerpt=shown and Excerpt(shown["start"], bytes.fromhex(shown["data"]), shown["length"]),
        advice=stored["advice"],
        severity=Severity(stored["severity"]),
        waiver=stored["waiver"],
        imports=tuple(stored["imports"]),
    )
