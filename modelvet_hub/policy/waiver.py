"""Waivers: permission to break one rule, for some repos, paths, digests or one commit."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase

from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.listing import Listing, is_hex_id
from modelvet_hub.policy import fields

_KEYS = ("rule", "reason", "repo", "path", "sha256", "commit", "contents", "expires")


@dataclass(frozen=True)
class Waiver:
    """One entry of a policy's `waivers`, after it has been checked.

    With `sha256s` it holds for those files at any commit, and `commit` only records where they
    were reviewed. With `commit` alone it holds at that commit, and at any other whose listing has
    the same `contents`. With neither it holds at every revision.
    """

    rule: str
    reason: str
    repo: str | None = None
    sha256s: tuple[str, ...] = ()
    expires: date | None = None  # the last day on which it holds, in UTC
    path: str | None = None  # a pattern, read as --include reads it
    commit: str | None = None
    contents: str | None = None  # see `Listing.contents`

    @classmethod
    def parse(cls, value: object) -> Waiver:
        """Check one table, and raise `UsageError` with the cause if it is wrong."""
        given = fields.table(value, "A waiver")
        for key in given:
            fields.known(key, _KEYS, "waiver key")
        if "rule" not in given:
            raise UsageError("A waiver needs a rule.")
        rule = fields.waivable_rule(given["rule"])
        where = f"the waiver of {rule}"
        reason, repo, written = given.get("reason"), given.get("repo"), given.get("sha256")
        if not isinstance(reason, str) or not reason.strip():
            raise UsageError(f"The waiver of {rule} needs a reason.")
        if not (repo or written) or not isinstance(repo, str | None):
            raise UsageError(f'The waiver of {rule} needs a repo such as "org/*", or a sha256.')
        sha256s: tuple[str, ...] = ()
        if written is not None:  # an empty list is an error too, or it would cover every file
            several = written if written and isinstance(written, list | tuple) else [written]
            sha256s = tuple(fields.sha256(item, f"The sha256 in {where}") for item in several)
        path = given.get("path")
        if path == "" or not isinstance(path, str | None):
            raise UsageError(f'The path in {where} must be one pattern, like "*.pt".')
        commit, contents = given.get("commit"), given.get("contents")
        if commit is not None and not is_hex_id(commit := str(commit).strip().lower()):
            raise UsageError(f"The commit in {where} must be a full commit id.")
        if contents is not None:
            contents = fields.sha256(contents, f"The contents in {where}")
        expires = fields.day(given.get("expires"), f"In {where}, write expires as YYYY-MM-DD.")
        return cls(rule, reason, repo, sha256s, expires, path, commit, contents)

    @property
    def id(self) -> str:
        """A short name by which this entry can be revoked."""
        return fields.short_id(self)

    @property
    def is_broad(self) -> bool:
        """Whether it holds for whatever the publisher pushes next."""
        return not (self.sha256s or self.commit or self.contents)

    def has_expired(self, now: datetime | None = None) -> bool:
        today = (now or datetime.now(UTC)).astimezone(UTC).date()
        return self.expires is not None and self.expires < today

    def covers(self, repo: str | None, path: str | None) -> bool:
        """Tell whether the repo and the path are in scope. `approves` compares the bytes."""
        if self.path is not None and not (path and matches_path(path, self.path)):
            return False
        return self.repo is None or (repo is not None and matches_repo(repo, self.repo))

    def approves(self, sha256: str | None, listing: Listing | None) -> bool:
        """Tell whether this file, or else this commit, is what was reviewed."""
        if self.sha256s:
            return sha256 in self.sha256s
        if listing is None or self.is_broad:
            return self.is_broad
        same_commit = self.commit is not None and self.commit == listing.commit
        return same_commit or (self.contents is not None and self.contents == listing.contents)


def matches_repo(name: str, pattern: str) -> bool:
    """Match a name against a pattern, ignoring letter case as the Hub does."""
    return fnmatchcase(name.lower(), pattern.strip().lower())


def matches_path(path: str, pattern: str) -> bool:
    """Match a file's path against a pattern. One that ends in a slash covers that folder."""
    return fnmatchcase(path, pattern) or (pattern.endswith("/") and path.startswith(pattern))
