"""Refusals that wait for the operator's decision, one review for each repo and commit."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from sqlite3 import Connection
from typing import NamedTuple

from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.reports import FileReport
from modelvet_hub.policy.judging import judge
from modelvet_hub.policy.policy import Policy, denial_for, waivers_of
from modelvet_hub.policy.waiver import matches_repo
from modelvet_hub.report.grouping import AlikeFindings, FileFinding, grouped
from modelvet_hub.rules import CATALOGUE
from modelvet_hub.usage import queries
from modelvet_hub.usage.queries import Commit, StoredFile, Subject, UserSummary

MAX_FILES = 2000  # only the latest refused files are read


@dataclass
class Review:
    """The findings that the policy in force still blocks, in the files that clients asked for."""

    repo: str
    commit: str
    last: float
    findings: list[FileFinding] = field(default_factory=list)

    @cached_property
    def groups(self) -> list[AlikeFindings]:
        return grouped(self.findings)

    @cached_property
    def files(self) -> list[FileReport]:
        by_path = {file.path: file for file, _ in self.findings if file}
        return [by_path[path] for path in sorted(by_path)]

    @cached_property
    def unapprovable(self) -> set[str | None]:
        """The paths that no waiver would help, or whose digest is unknown. None is the repo."""
        return {
            file.path if file else None
            for file, finding in self.findings
            if not (CATALOGUE[finding.rule].waivable and (file.sha256 if file else self.commit))
        }

    @cached_property
    def approvals(self) -> dict[str, list[str]]:
        """The digests that approving would write, by rule. A rule with none is for the commit."""
        if None in self.unapprovable:
            return {}
        digests: dict[str, set[str]] = {}
        for file, finding in self.findings:
            if file and file.sha256 and file.path not in self.unapprovable:
                digests.setdefault(finding.rule, set()).add(file.sha256)
        whole = {finding.rule: list[str]() for file, finding in self.findings if not file}
        return {rule: sorted(found) for rule, found in digests.items()} | whole

    @property
    def fingerprint(self) -> str:
        """Stands in the page's form for what it showed, so that nothing else gets approved."""
        shown = (self.repo.lower(), self.commit, sorted(self.approvals.items()))
        return hashlib.sha256(ascii(shown).encode()).hexdigest()


class ChangedFile(NamedTuple):
    path: str
    change: str  # "added", "changed" or "removed"
    size: int


@dataclass(frozen=True)
class Changes:
    """How a commit differs from the one that was approved, or else last delivered."""

    since: Commit
    was_approved: bool
    files: list[ChangedFile] | None  # None if either listing was not kept
    unchanged: int
    new_imports: list[str]


def waiting(database: Connection, policy: Policy, subject: Subject) -> list[Review]:
    """List the reviews, the latest refusal first. What is approved or banned by now is left out."""
    reviews: dict[tuple[str, str], Review] = {}
    for stored in queries.refused_files(database, subject, MAX_FILES):
        if findings := _still_blocking(stored, policy):
            new = Review(stored.repo, stored.commit, stored.last)
            review = reviews.setdefault((stored.repo.lower(), stored.commit), new)
            # Each file's request repeats the findings about the repo.
            review.findings += [pair for pair in findings if pair[0] or pair not in review.findings]
    return list(reviews.values())


def find(database: Connection, policy: Policy, repo: str, commit: str) -> Review | None:
    for review in waiting(database, policy, Subject(repo, commit)):
        if (review.repo.lower(), review.commit) == (repo.lower(), commit):
            return review
    return None


def askers(database: Connection, review: Review) -> list[UserSummary]:
    refused = queries.users(database, Subject(review.repo, review.commit), only_refused=True)
    return [user for user in refused if user.commit == review.commit]


def changes(database: Connection, policy: Policy, review: Review) -> Changes | None:
    """Compare with the approved commit. Return None if the server knows no other commit."""
    approved = [
        waiver.commit
        for waiver in reversed(waivers_of(policy))
        if waiver.commit and waiver.repo and matches_repo(review.repo, waiver.repo)
    ]
    delivered = [id for _, id in queries.deliveries_by_commit(database, Subject(review.repo))]
    base = next((id for id in (*approved, *delivered) if id != review.commit), None)
    if not base:
        return None
    since = queries.commit(database, review.repo, base)
    before, after = (queries.listing(database, review.repo, id) for id in (base, review.commit))
    if before is None or after is None:
        return Changes(since, base in approved, None, 0, [])
    files = [
        ChangedFile(path, "changed" if path in before else "added", size)
        for path, (size, digest) in after.items()
        if not digest or before.get(path) != (size, digest)
    ]
    unchanged = len(after) - len(files)
    files += [ChangedFile(path, "removed", before[path][0]) for path in before.keys() - after]
    earlier = queries.delivered_files(database, Subject(review.repo, base), MAX_FILES)
    imported = {name for file in earlier for finding in file.findings for name in finding.imports}
    imports = {name for _, finding in review.findings for name in finding.imports}
    return Changes(since, base in approved, sorted(files), unchanged, sorted(imports - imported))


def _still_blocking(stored: StoredFile, policy: Policy) -> list[FileFinding]:
    sha256, listing = stored.sha256 or None, Listing({}, stored.commit or None)
    if denial_for(policy, stored.repo, revisions=[stored.commit], sha256=sha256):
        return []

    def blocks(finding: Finding, sha256: str | None, path: str | None) -> bool:
        if not (finding.blocks and finding.rule in CATALOGUE):  # an upgrade may drop a rule
            return False
        return judge(policy, finding, stored.repo, sha256, path, listing=listing).blocks

    file = FileReport(stored.path, stored.size, stored.format, sha256=sha256)
    return [
        *((None, finding) for finding in stored.repo_findings if blocks(finding, None, None)),
        *((file, finding) for finding in stored.findings if blocks(finding, sha256, stored.path)),
    ]
