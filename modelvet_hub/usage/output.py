"""The answers of `modelvet-hub usage`: a summary as text, and every record as JSON or CSV."""

from __future__ import annotations

import csv
import io
import re
import time
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from sqlite3 import Connection

from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.wording import counted, human_size, json_text, visible
from modelvet_hub.usage import queries
from modelvet_hub.usage.database import database_path, opened
from modelvet_hub.usage.queries import Subject, Use

JSON_VERSION = 1
COLUMNS = (*Use._fields[:-2], "first_use", "last_use")
_MAX_FILE_ROWS = 40
_MAX_NAMES = 4
# Where a spreadsheet would see a formula start. Some also start a new cell at a semicolon.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])')


def answer(cache_root: Path, subject: Subject, form: str) -> str:
    """Say who has the subject, from the records in a server's cache folder."""
    path = database_path(cache_root)
    if not path.exists():  # an empty answer would read as "nobody has it"
        raise UsageError(
            f"{cache_root} holds no usage records. Run this where `modelvet-hub serve` runs, "
            "with the same --cache-dir."
        )
    with opened(path) as database:
        if form == "json":
            return as_json(queries.uses(database, subject))
        if form == "csv":
            return as_csv(queries.uses(database, subject))
        lines = _overview(database) if subject == Subject() else _details(database, subject)
        return "".join(f"{line}\n" for line in lines)


def as_json(uses: Sequence[Use]) -> str:
    records = [
        dict(zip(COLUMNS, (*[v or None for v in use[:-2]], *_times(use)), strict=True))
        for use in uses
    ]
    return json_text({"version": JSON_VERSION, "uses": records}, indent=None)


def as_csv(uses: Sequence[Use]) -> str:
    """Write CSV in which the names that publishers and clients chose stay text."""
    inert = cache(lambda text: _FORMULA.sub(r"\1'", visible(text)))
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(COLUMNS)
    writer.writerows(
        (inert(use.user), *use[1:4], inert(use.path), *use[5:-2], *_times(use)) for use in uses
    )
    return out.getvalue()


def minute(seconds: float) -> str:
    """Write a time for people, in UTC."""
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(seconds))


def few(names: Sequence[str]) -> str:
    """Write the first few names, and count the rest."""
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def _times(use: Use) -> tuple[str, str]:
    return _iso(int(use.first)), _iso(int(use.last))


@lru_cache(4096)  # the files of one download share their times
def _iso(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _overview(database: Connection) -> Iterator[str]:
    lists = {"Delivered": queries.models(database), "Refused": queries.refused_models(database)}
    if not any(lists.values()):
        yield "The server has not delivered or refused anything yet."
        return
    for title, models in lists.items():
        if models:
            yield from _table(
                (title, "First use", "Last use", "Users"),
                [(m.repo, minute(m.first), minute(m.last), few(m.users)) for m in models],
            )
            yield ""
    yield "Times are UTC. Name a repo to see its commits, files and rules."


def _details(database: Connection, subject: Subject) -> Iterator[str]:
    users = queries.users(database, subject)
    if not users:
        yield f"The server has no record of {subject}."
        return
    holders = {user.who for user in users if user.decision == "delivered"}
    yield f"{subject} was delivered to {counted(len(holders), 'user')}. Times are UTC."
    yield ""
    yield from _table(
        ("User", "Address", "Commit", "Decision", "Files", "First use", "Last use", "Rule"),
        [
            (
                user.user or "-",
                user.address + (f" +{user.addresses - 1:,}" if user.addresses > 1 else ""),
                _commit(user.repo, user.commit, subject),
                user.decision,
                f"{user.files:,}",
                minute(user.first),
                minute(user.last),
                user.rule + (" (waived)" if user.rule and user.decision == "delivered" else ""),
            )
            for user in sorted(users, key=lambda user: user.decision)
        ],
    )
    if files := queries.delivered_files(database, subject, _MAX_FILE_ROWS + 1):
        yield ""
        yield from _table(
            ("File", "Commit", "Size", "sha256"),
            [
                (visible(f.path), _commit(f.repo, f.commit, subject), human_size(f.size), f.sha256)
                for f in files[:_MAX_FILE_ROWS]
            ],
        )
    if len(files) > _MAX_FILE_ROWS:
        yield "These are the largest files. --format csv lists them all."


def _commit(repo: str, commit: str, subject: Subject) -> str:
    """Name a commit, with its repo if that is not the one that was asked about."""
    name = "" if repo.lower() == subject.repo.lower() else repo
    return "@".join(filter(None, (name, commit[:7]))) or "-"


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Align plain columns. rich would take seconds for a large team's rows, and fold digests."""
    widths = [max(map(len, column)) for column in zip(headers, *rows, strict=True)]
    for row in (headers, *rows):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
