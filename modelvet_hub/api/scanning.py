"""`scan`: the same checks, on what is already on disk."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from modelvet_hub import gate
from modelvet_hub.api.context import offline_context
from modelvet_hub.api.policy_flags import PolicyFlags, bound_lock
from modelvet_hub.api.quarantining import quarantine_refused
from modelvet_hub.gate.approvals import with_server_approvals
from modelvet_hub.gate.decide import decide
from modelvet_hub.gate.evidence import Evidence
from modelvet_hub.model.address import Address, parse_address
from modelvet_hub.model.conversion import Conversion
from modelvet_hub.model.errors import CouldNotCheck, UsageError, describe
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.observer import NoticesOnly, Observer
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import some
from modelvet_hub.origins.folder import FolderOrigin
from modelvet_hub.policy.admission import LICENSE_RULE, judges_licenses
from modelvet_hub.policy.loading import PolicyArgument
from modelvet_hub.policy.policy import Policy
from modelvet_hub.report.public import Report
from modelvet_hub.store.cache import cache_root
from modelvet_hub.store.conversion_records import converted_pins
from modelvet_hub.store.on_disk import Found, Place, contents_of
from modelvet_hub.store.quarantine import is_cached_repo
from modelvet_hub.system.typed_path import expanded
from modelvet_hub.trust.lockfile import Lock, LockedRepo

PathArgument = str | os.PathLike[str]


def scan(
    paths: PathArgument | Iterable[PathArgument] | None = None,
    *,
    policy: PolicyArgument = None,
    hash: bool = False,
    lockfile: PathArgument | None = None,
) -> Report:
    """Check files, folders or, given no path, the whole Hub cache. Nothing is changed.

    Only headers are read, unless `hash` asks to compare each downloaded file with the digest that
    its cache or its local folder has recorded, or `lockfile` to compare it with that file's.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    listed = None if given is None else [expanded(path) for path in given]
    return scan_paths(listed, PolicyFlags(policy, lockfile=lockfile), Observer(), hash)


def scan_paths(
    paths: Sequence[Path] | None,
    flags: PolicyFlags,
    observer: Observer,
    hash_all: bool,
    quarantine: bool = False,
) -> Report:
    """Check each path, or the cache if `paths` is None. A path that fails is one error row."""
    if paths is not None and not paths:
        return Report([RepoReport("", error="No path was given, so nothing was checked.")])
    policy = flags.settle(observer, scanned=paths or [cache_root()])
    # The policy's own lock file binds downloads. A disk may well hold other projects' models.
    lock = bound_lock(policy) if flags.locked or flags.lockfile else None
    scanner = Scanner(policy, observer, hash_all, lock)
    reports = scanner.scan(paths)
    if quarantine:  # only now, since one revision's blob may be another's too
        for place, report in scanner.checked:
            quarantine_refused(place, _with_files_judged(place, report, policy), observer)
    return Report(reports)


def _with_files_judged(place: Place, report: RepoReport, policy: Policy) -> RepoReport:
    """Judge the files of a folder that was refused as a whole, before any of them was read.

    Such a refusal moves only downloads, and a harmful file among the rest must not stay.
    """
    if report.outcome is Outcome.REJECTED and not (report.files or place.address):
        by_digest = [denial for denial in policy.denials if "sha256" in denial]
        lenient = replace(
            policy, allow=[*policy.allow, LICENSE_RULE], require_signature=False, denials=by_digest
        )
        report.files = Scanner(lenient, Observer(), hash_all=False).check(place).files
    return report


class Scanner:
    """Checks what lies under some paths, under one policy and perhaps against a lock file."""

    def __init__(
        self, policy: Policy, observer: Observer, hash_all: bool, lock: Lock | None = None
    ) -> None:
        self.checked: list[tuple[Place, RepoReport]] = []
        self._policy, self._observer, self._lock = policy, observer, lock
        self._hash_all = hash_all
        self._context = offline_context(policy, NoticesOnly(observer))
        self._unseen = list(lock.repos) if lock else []

    def scan(self, paths: Sequence[Path] | None) -> list[RepoReport]:
        reports: list[RepoReport] = []
        should_hold_all = False
        for root in [cache_root()] if paths is None else dict.fromkeys(paths):
            try:
                places = self._places(root, is_the_cache=paths is None)
            except (OSError, CouldNotCheck) as error:
                reports.append(RepoReport(str(root), error=describe(error)))
                continue
            is_one_repo = [place.path for place in places] == [root] or is_cached_repo(
                root.resolve()
            )
            should_hold_all |= not is_one_repo
            self._observer.checking(len(places))
            for place in places:
                reports.append(self.check(place))
                self.checked.append((place, reports[-1]))
                self._observer.checked()
        return [*reports, *self._absent_repos()] if should_hold_all else reports

    def _places(self, root: Path, is_the_cache: bool) -> list[Place]:
        judges_repos = bool(self._lock or self._policy.denials or judges_licenses(self._policy))
        no_cache = is_the_cache and not root.exists()
        contents = Found() if no_cache else contents_of(root, downloads_apart=judges_repos)
        for what, names in contents.passed_over.items():
            self._observer.warning(f"In {root}, {what} were not checked: {some(sorted(names))}.")
        if not contents.places:
            if not (is_the_cache or contents.quarantines):
                raise CouldNotCheck("The folder holds no files to check.")
            self._observer.notice(
                f"{'The cache at ' if is_the_cache else ''}{root} holds no models."
            )
        return contents.places

    def check(self, place: Place) -> RepoReport:
        is_folder = os.path.isdir(place.path)  # noqa: PTH112 - must not raise
        include = () if is_folder else (glob.escape(place.path.name),)
        origin = FolderOrigin(place, hash_files=self._hash_all)
        verdict = gate.vet(
            with_server_approvals(self._context, _downloaded_from(place)),
            gate.Request(
                origin, Selection(include=include, exact=True), all_sha256=bool(self._lock)
            ),
        )
        evidence, paths = verdict.evidence, verdict.evidence.listing.paths
        if conversions := place.conversions(evidence.listing.commit or place.commit):
            restated = (
                replace(signed, pins=converted_pins(signed.pins, conversions, paths))
                for signed in evidence.attestations
            )
            evidence = replace(evidence, attestations=tuple(restated))
        if self._lock and not evidence.failure and evidence.listing.entries:
            evidence = self._against_lock(evidence, is_folder, conversions)
        if evidence is not verdict.evidence:
            verdict = decide(evidence, verdict.policy)
        return replace(
            verdict.report,
            revision=place.revision,
            commit=verdict.report.commit or place.commit,
            hashed=self._hash_all or bool(self._lock),
            path=str(place.path if is_folder else place.path.parent),
        )

    def _against_lock(
        self, evidence: Evidence, is_folder: bool, conversions: Sequence[Conversion]
    ) -> Evidence:
        """Add the lock file's entry to the evidence, so that every difference is reported."""
        assert self._lock
        locked = _entry_for(self._lock, evidence)
        if locked is None:
            at = f"@{evidence.listing.commit}" if evidence.listing.commit else ""
            finding = Finding(
                "lock.not-locked", f"The lock file has no entry for {evidence.repo}{at}."
            )
            return replace(evidence, findings=(*evidence.findings, finding))
        # Two branches may be locked at one commit, and its snapshot then holds the files of both.
        twins = [
            repo
            for repo in self._lock.repos
            if (repo.key[0], repo.commit) == (locked.key[0], locked.commit)
        ]
        self._unseen = [repo for repo in self._unseen if repo not in twins]
        pins = {path: pin for repo in twins for path, pin in repo.manifest.files.items()}
        pins = converted_pins(pins, conversions, evidence.listing.paths)
        attestation = replace(locked.attestation, pins=pins)
        missing = sorted(pins.keys() - evidence.listing.paths) if is_folder else []
        return replace(
            evidence,
            attestations=(attestation, *evidence.attestations),
            findings=(
                *evidence.findings,
                *([attestation.missing_files(missing)] if missing else []),
            ),
        )

    def _absent_repos(self) -> Iterator[RepoReport]:
        for locked in self._unseen:
            finding = Finding(
                "lock.missing-file",
                "The lock file lists this commit, and none of its files were found.",
                advice="Fetch it with `modelvet-hub pull --locked`.",
            )
            listing = Listing({}, locked.commit)
            evidence = Evidence(
                locked.manifest.repo,
                Selection(),
                locked.revision,
                listing=listing,
                findings=(finding,),
            )
            yield decide(evidence, self._policy).report


def _downloaded_from(place: Place) -> Address | None:
    """Return the repo that was pulled into a local folder, if its records name one."""
    with suppress(OSError, CouldNotCheck, UsageError):
        if not place.address and (name := place.listing().current_name):
            return parse_address(name)
    return None


def _entry_for(lock: Lock, evidence: Evidence) -> LockedRepo | None:
    """Find a cached revision's entry by its commit, and a folder's by its records or its files."""
    listing = evidence.listing
    if evidence.revision:
        wanted = evidence.repo.lower(), listing.commit
        return next((repo for repo in lock.repos if (repo.key[0], repo.commit) == wanted), None)
    name = (listing.current_name or "").lower()

    def likeness(repo: LockedRepo) -> tuple[bool, int, int]:
        pins = repo.manifest.files
        same = sum(
            path in pins and pins[path].sha256 == seen.sha256
            for path, seen in evidence.files.items()
        )
        return repo.commit == listing.commit, same, len(listing.paths.intersection(pins))

    candidates = [
        repo for repo in lock.repos if repo.commit == listing.commit or name in ("", repo.key[0])
    ]
    best = max(candidates, key=likeness, default=None)
    return best if best and (name or any(likeness(best))) else None
