"""Reads and writes `modelvet.lock`, which pins a commit and a manifest for each revision."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from modelvet_hub.model.address import Address, parse_address
from modelvet_hub.model.attestation import LOCK_RULES, Attestation
from modelvet_hub.model.errors import UsageError, describe
from modelvet_hub.model.listing import is_hex_id
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.system.ownership import came_with_a_model
from modelvet_hub.trust.manifest import Manifest, pins_of

DEFAULT_NAME = "modelvet.lock"
VERSION = 1


@dataclass(frozen=True)
class LockedRepo:
    """One entry of a lock file."""

    revision: str
    commit: str
    manifest: Manifest
    # These two bind no pull, and a lock file may lack them.
    license: str | None = None  # for a review, even if the publisher has deleted the commit
    selected: tuple[str, ...] = ()  # how the files were asked for, unless all of them were

    @property
    def key(self) -> tuple[str, str]:
        return self.manifest.repo.lower(), self.revision  # the Hub ignores case in repo names

    @property
    def address(self) -> Address:
        """The repo at its locked revision. Raises UsageError if either is no proper name."""
        return parse_address(self.manifest.repo).with_options(self.revision, None)

    @property
    def attestation(self) -> Attestation:
        return Attestation("the lock file", LOCK_RULES, self.manifest.files)


@dataclass(frozen=True)
class Lock:
    """The content of a lock file."""

    repos: tuple[LockedRepo, ...] = ()

    def find(self, address: Address) -> LockedRepo | None:
        """Find the entry for a revision or its commit. With no revision, a sole entry will do."""
        same_repo = [repo for repo in self.repos if repo.key[0] == address.name.lower()]
        for repo in same_repo:
            if address.ref in (repo.revision, repo.commit):
                return repo
        return same_repo[0] if len(same_repo) == 1 and address.revision is None else None

    def updated(self, reports: Sequence[RepoReport]) -> Lock:
        """Add what passed. Pins at the same commit add up, as for two quants of one repo."""
        passed = [report for report in reports if report.outcome is Outcome.ACCEPTED]
        failed = {
            (r.repo.lower(), r.revision) for r in reports if r.outcome is not Outcome.ACCEPTED
        }
        entries = {repo.key: repo for repo in self.repos}
        for repo in map(_locked, passed):
            earlier = entries.get(repo.key)
            if earlier and earlier.commit == repo.commit:
                files = {**earlier.manifest.files, **repo.manifest.files}
                entries[repo.key] = replace(
                    earlier, manifest=Manifest(earlier.manifest.repo, files)
                )
            # A new commit would drop the pins of whatever part failed.
            elif earlier is None or repo.key not in failed:
                entries[repo.key] = repo
        return Lock(tuple(entries[key] for key in sorted(entries)))

    def to_text(self) -> str:
        repos = [
            {"repo": None, "revision": repo.revision, "commit": repo.commit}
            | ({"license": repo.license} if repo.license else {})
            | ({"selected": repo.selected} if repo.selected else {})
            | repo.manifest.to_json()
            for repo in self.repos
        ]
        return json.dumps({"version": VERSION, "repos": repos}, indent=2) + "\n"


def lock_path(given: Path | None) -> Path:
    """Return the lock file to use. One that came with a repo is used only if it is named."""
    if given is None and came_with_a_model(Path(DEFAULT_NAME)):
        raise UsageError(
            f"{DEFAULT_NAME} here belongs to a downloaded repo. Name your own with --lockfile."
        )
    return given or Path(DEFAULT_NAME)


def read_lock(path: Path) -> Lock:
    """Read a lock file. Raises UsageError if it is missing or malformed."""
    try:
        return parse_lock(path.read_bytes())
    except FileNotFoundError:
        raise UsageError(f"There is no lock file {path}. `modelvet-hub lock` writes one.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read the lock file {path}: {describe(error)}.") from None


def parse_lock(data: bytes) -> Lock:
    """Read the bytes of a lock file. Raises ValueError with the cause."""
    match json.loads(data):
        case {"version": 1, "repos": list(repos)}:
            return Lock(tuple(map(_parse_repo, repos)))
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"version {version} needs a newer modelvet-hub")
    raise ValueError("it needs a 'version' and a list of 'repos'")


def _parse_repo(document: object) -> LockedRepo:
    match document:
        case {"revision": str(revision), "commit": str(commit), **rest} if is_hex_id(commit):
            entry = LockedRepo(revision, commit, Manifest.from_json(document))
            match rest.get("license"), rest.get("selected", []):
                case str() | None as license, list(selected):
                    return replace(entry, license=license, selected=tuple(map(str, selected)))
            raise ValueError("a repo's 'license' must be text, and its 'selected' a list")
    raise ValueError("each repo needs a 'revision' and a full 'commit'")


def _locked(report: RepoReport) -> LockedRepo:
    assert report.revision and report.commit
    manifest = Manifest(report.repo, pins_of(report))
    return LockedRepo(report.revision, report.commit, manifest, report.license)
