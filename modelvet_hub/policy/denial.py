"""Denials: bans of a repo, of one revision, or of a file's digest. No waiver lifts one."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from modelvet_hub.model.address import parse_address
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import is_hex_id
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy import fields
from modelvet_hub.policy.waiver import matches_repo

RULE = "policy.denied"
_KEYS = ("repo", "revision", "sha256", "reason", "hub-id")
_COMMIT_PREFIX = re.compile(r"[0-9a-f]{7,64}")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Denial:
    """One entry of a policy's `denials`, after it has been checked."""

    reason: str
    repo: str | None = None  # a name or a pattern
    revision: str | None = None  # a commit id or its start, a branch or a tag
    sha256: str | None = None
    hub_id: str | None = None  # the Hub's own id of the repo, which a rename keeps

    @classmethod
    def parse(cls, value: object) -> Denial:
        """Check one table. An entry that could never match is an error, not an idle ban."""
        given: dict[str, Any] = {}
        for key, item in fields.table(value, "A denial").items():
            name = fields.known(str(key).replace("_", "-"), _KEYS, "denial key")
            if not isinstance(item, str) or not item.strip():
                raise UsageError(f"The {name} of a denial must be one text, in quotes.")
            given[name] = item.strip()
        if "sha256" in given and given.keys() - {"sha256", "reason"}:
            raise UsageError(
                "A denial names a repo or a sha256, not both: a digest is banned in every repo."
            )
        if not given.keys() & {"repo", "sha256"}:
            raise UsageError('A denial needs a repo such as "org/model", or a sha256.')
        if "reason" not in given:
            raise UsageError(
                f"The denial of {given.get('repo') or given['sha256']} needs a reason."
            )
        if "sha256" in given:
            sha256 = fields.sha256(given["sha256"], "The sha256 of a denial")
            return cls(given["reason"], sha256=sha256)
        repo, revision = _repo_and_revision(given["repo"], given.get("revision"))
        return cls(given["reason"], repo, revision, hub_id=given.get("hub-id"))

    @property
    def id(self) -> str:
        """A short name by which this entry can be revoked."""
        return fields.short_id(self)

    @property
    def subject(self) -> str:
        """What is banned, as `deny` takes it."""
        if self.sha256:
            return f"sha256:{self.sha256}"
        return f"{self.repo}@{self.revision}" if self.revision else str(self.repo)

    @property
    def is_pattern(self) -> bool:
        return bool(self.repo and _WILDCARD.search(self.repo))

    @property
    def commit(self) -> str | None:
        """The banned revision, if it is a commit id or the start of one."""
        revision = (self.revision or "").lower()
        return revision if _COMMIT_PREFIX.fullmatch(revision) else None

    @property
    def ref(self) -> str | None:
        """The banned revision, if it may be a branch or a tag and so has to be looked up."""
        # A tag such as 20240806 also reads as the start of a commit id.
        is_commit = self.commit and (is_hex_id(self.commit) or not self.commit.isdigit())
        return None if is_commit else self.revision

    @property
    def finding(self) -> Finding:
        reason = self.reason if self.reason.endswith((".", "!", "?")) else f"{self.reason}."
        return Finding(RULE, f"The policy bans {self.subject}: {' '.join(reason.split())}")

    def covers_repo(self, names: Iterable[str], hub_id: str | None = None) -> bool:
        """Tell whether a repo that goes by these names is meant, at some revision."""
        if self.repo is None:
            return False
        if hub_id is not None and hub_id == self.hub_id:
            return True
        # "acme" is a publisher as well as an old repo's name, and a ban errs on the wide side.
        patterns = (self.repo, f"{self.repo}/*") if "/" not in self.repo else (self.repo,)
        return any(matches_repo(name, pattern) for name in names for pattern in patterns)

    def covers_revision(self, revisions: Collection[str]) -> bool:
        """Tell whether a commit is meant, given its id and the refs that point at it."""
        if self.revision is None or self.revision in revisions:
            return True
        start = self.commit
        return start is not None and any(revision.startswith(start) for revision in revisions)


def _repo_and_revision(repo: str, revision: str | None) -> tuple[str, str | None]:
    """Read a pattern, or a repo in any spelling that `pull` takes."""
    if _WILDCARD.search(repo):
        repo, _, inside = repo.partition("@")
    else:
        address = parse_address(repo)
        if address.path or address.quant:
            raise UsageError(f"{quoted(repo)} is part of a repo. Ban a file by its sha256.")
        repo, inside = address.name, address.revision or ""
    if revision and inside and revision != inside:
        raise UsageError(f"The denial of {repo} gives two revisions: {inside} and {revision}.")
    if revision and _WILDCARD.search(revision):
        raise UsageError(f"To ban every revision of {repo}, leave the revision out.")
    return repo, revision or inside or None
