"""`allow` and `deny`: finding out what is meant, and writing it into the right policy file."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from modelvet_hub import gate
from modelvet_hub.api import policy_edits
from modelvet_hub.api.policy_flags import bound_lock
from modelvet_hub.api.scanning import Scanner
from modelvet_hub.hub.api_routes import resolve_revision
from modelvet_hub.hub.settings import hub_settings
from modelvet_hub.model.address import Address, parse_address
from modelvet_hub.model.errors import CouldNotCheck, UsageError
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.observer import NoticesOnly, Observer
from modelvet_hub.model.reports import FileReport, RepoReport
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import quoted, some
from modelvet_hub.origins.stored import StoredOrigin
from modelvet_hub.policy import denial, fields
from modelvet_hub.policy.judging import covering
from modelvet_hub.policy.loading import (
    FILE_NAME,
    find_policy,
    project_folders,
    user_policy_path,
)
from modelvet_hub.policy.policy import Policy
from modelvet_hub.store.on_disk import pulled_from
from modelvet_hub.system.ownership import came_with_a_model
from modelvet_hub.system.typed_path import expanded

# These refuse a repo before its files are read, and so would hide the rule under review.
_EARLY_RULES = ("policy.publisher", "policy.license", "policy.min-age")
_DIGEST = re.compile(r"(?i)sha256:.*|[0-9a-f]{64}")


def allow(
    rule: str,
    repo: str | None,
    reason: str | None,
    user: bool,
    observer: Observer,
    *,
    expires: str | None = None,
    any_revision: bool = False,
    policy_file: Path | None = None,
) -> str:
    """Waive `rule` for what a repo holds now, for a pattern or everywhere. Say what was done."""
    rule, reason = fields.waivable_rule(rule.strip().lower()), (reason or "").strip()
    fields.day(expires, "Write --expires as YYYY-MM-DD.")
    if repo is None and expires:
        raise UsageError('--expires needs a repo. For every repo, give "*".')
    target = None if repo is None else _target(repo)
    if target is not None and not reason:
        raise UsageError('A waiver for a repo needs a reason. Add --reason "why it is acceptable".')
    path = _file_to_edit(policy_file, user, observer)
    if target is None:
        changed, scope = policy_edits.allow_everywhere(path, rule, reason), "everywhere"
    elif any_revision or isinstance(target, str):
        if isinstance(target, Address) and target.revision not in (None, "main"):
            raise UsageError(f"Give either --any-revision or the revision {target.revision}.")
        name = target.name if isinstance(target, Address) else str(target)
        changed = policy_edits.waive_at_any_revision(
            path, rule, name, reason=reason, expires=expires
        )
        scope = f"for {name}, at every revision"
    else:
        in_force = find_policy(path if path.exists() else None, Observer()).policy
        reports = _review(rule, target, in_force, observer)
        done = [_approve(path, rule, report, reason, expires) for report in reports]
        changed, scope = any(new for new, _ in done), "for " + "; ".join(what for _, what in done)
    until = f", until {expires}" if expires else ""
    return f"{path} {'now' if changed else 'already'} allows {rule} {scope}{until}."


def deny(
    subject: str, reason: str, user: bool, observer: Observer, *, policy_file: Path | None = None
) -> str:
    """Ban a repo, a pattern, one revision or a digest. Say what was done."""
    subject = subject.strip()
    if not reason.strip():
        raise UsageError('A ban needs a reason. Add --reason "why".')
    if _DIGEST.fullmatch(subject):
        new = denial.Denial.parse({"sha256": subject, "reason": reason})
    else:
        typed = subject.removeprefix(f"{hub_settings().endpoint}/")
        new = denial.Denial.parse({"repo": typed, "reason": reason})
    path = _file_to_edit(policy_file, user, observer)
    if new.repo and not new.is_pattern:
        new = _pinned(new, observer)
    changed = policy_edits.ban(
        path,
        reason=reason,
        repo=new.repo,
        revision=new.revision,
        sha256=new.sha256,
        hub_id=new.hub_id,
    )
    return (
        f"{path} {'now' if changed else 'already'} bans {new.subject}. "
        "`modelvet-hub scan --quarantine` puts copies on this disk out of loaders' reach."
    )


def _target(typed: str) -> str | Path | Address:
    """Read a pattern, the path of something to scan, or a repo."""
    typed = typed.strip()
    if "*" in typed:
        if "@" in typed:
            raise UsageError("A pattern covers every revision, so it cannot name one.")
        return typed
    if typed and os.path.lexists(typed) and not _is_repo_pulled_into_its_name(typed):
        return Path(typed)  # as an address, models/a would be the repo "a"
    return parse_address(typed, hub_settings().endpoint)


def _is_repo_pulled_into_its_name(typed: str) -> bool:
    """Tell whether "org/model" is a folder only because of `--local-dir org/model`."""
    source = pulled_from(Path(typed))
    return source is not None and (source.current_name or "").lower() == typed.lower()


def _review(
    rule: str, target: Path | Address, policy: Policy, observer: Observer
) -> list[RepoReport]:
    """Check the target as the gate would, and return the reports in which the rule is raised."""
    reports: list[RepoReport] = []
    for reports in _attempts(rule, target, policy, observer):
        if raised := [report for report in reports if _raising(rule, report)]:
            reports = raised
        for report in reports:
            for file, error in report.all_errors():
                # A file that could not be read may break the rule too. It is just not approved.
                problem = f"{report.label}{f', {quoted(file.path)}' if file else ''}: {error}"
                if not raised:
                    raise CouldNotCheck(f"Nothing was approved. {problem}")
                observer.warning(f"Not all could be reviewed. {problem}")
                break
            for _, finding in report.all_findings():
                if finding.rule == denial.RULE:
                    raise UsageError(f"{finding.message} No waiver lifts a ban.")
        if raised:
            return raised
    at = f" at {reports[0].commit[:7]}" if reports and reports[0].commit else ""
    raise UsageError(
        f"Nothing in {target.name if isinstance(target, Address) else target}{at} breaks {rule}, "
        "so there is nothing to approve. To waive it for whatever comes, add --any-revision."
    )


def _attempts(
    rule: str, target: Path | Address, policy: Policy, observer: Observer
) -> Iterator[list[RepoReport]]:
    """Check every file. If that shows nothing, the refusal may have come under `--strict`."""
    rules = covering(rule)
    lenient = replace(
        policy,
        allow=[*(name for name in policy.allow if name not in rules), *_EARLY_RULES],
        waivers=[waiver for waiver in policy.waivers if waiver["rule"] not in rules],
        require_signature=False,
    )
    for profile in dict.fromkeys((policy.profile, "strict")):
        under = replace(lenient, profile=profile)
        if isinstance(target, Path):
            yield Scanner(under, observer, hash_all=True).scan([target])
        else:
            yield [_vet(target, under, observer)]


def _vet(address: Address, policy: Policy, observer: Observer) -> RepoReport:
    """Check a repo's files, those too that a whole pull would leave out. The cache stands in."""
    lock = bound_lock(policy)
    if locked := lock and lock.find(address):  # it is this commit that the user was refused
        address = replace(address, revision=locked.commit)
    context = gate.Context(settings=hub_settings(), policy=policy, observer=NoticesOnly(observer))
    store = context.store(address)
    request = gate.Request(
        context.hub(address, store),
        replace(Selection.of(address), exact=True),
        stand_in=StoredOrigin(store, address),
        all_sha256=True,
    )
    return gate.vet(context, request).report


def _raising(rule: str, report: RepoReport) -> list[FileReport | None]:
    """List the files that raise a rule. None stands for the repo as a whole.

    A file that only a download reads to its end may raise it too, so its present bytes count.
    """
    return [
        file
        for file, finding in report.all_findings()
        if rule in covering(finding.rule) or finding.rule == "repo.partly-read"
    ]


def _approve(
    path: Path, rule: str, report: RepoReport, reason: str, expires: str | None
) -> tuple[bool, str]:
    """Write the waivers for one report. Return whether any is new, and what they cover."""
    raising = _raising(rule, report)
    files = {file.path: file.sha256 for file in raising if file and file.sha256}
    is_whole = any(file is None or not file.sha256 for file in raising)
    if is_whole and not report.commit:
        raise UsageError(
            f"{rule} is about {report.repo} as a whole, which has no commit to approve. "
            "To waive it whatever the folder holds, add --any-revision."
        )
    # A folder's path is spelled in many ways, and the digests say all that is needed.
    repo = report.repo if report.is_on_the_hub else None
    approve = partial(
        policy_edits.approve, path, rule, reason=reason, commit=report.commit, expires=expires
    )
    changed = bool(files) and approve(repo, sha256s=files.values())
    if is_whole:
        changed |= approve(repo or glob.escape(report.repo), contents=report.contents)
    where = f"{report.repo} at commit {report.commit}" if report.commit else report.repo
    if is_whole:
        return changed, where
    return changed, f"the present bytes of {some(list(files))} in {where}"


def _pinned(ban: denial.Denial, observer: Observer) -> denial.Denial:
    """Add the repo's id, and put a commit in place of a branch or tag, which could be moved."""
    address = parse_address(str(ban.repo))
    context = gate.Context(settings=hub_settings(), policy=Policy(), observer=observer)
    found: Listing | None = None
    try:
        if not context.settings.offline:
            found = resolve_revision(context.client, address, ban.ref or address.ref, tries=1)
    except CouldNotCheck as error:
        # A harmful repo is often gone by now, and a ban must not wait for the network.
        observer.warning(f"{error} The ban is written all the same; check its spelling.")
    if found is None:
        found = context.store(address).listing(ban.ref or address.ref)
    if found is None:
        return ban
    return replace(ban, revision=found.commit if ban.ref else ban.revision, hub_id=found.hub_id)


def _file_to_edit(named: Path | None, user: bool, observer: Observer) -> Path:
    """Choose the policy file. A project's new one goes at the root of its git checkout."""
    if named and user:
        raise UsageError("Give either --policy or --user.")
    if named:
        return expanded(named)
    in_force = find_policy(None, observer).path
    if user:
        path = user_policy_path()
    elif in_force not in (None, user_policy_path()):
        path = in_force
    else:
        *_, top = project_folders()
        path = (top if (top / ".git").exists() else Path.cwd()) / FILE_NAME
        if came_with_a_model(path):
            raise UsageError(
                f"{path} belongs to a downloaded repo, and would be ignored. "
                "Run this in your own project, or add --user."
            )
    if in_force not in (None, path):
        used, unused = (in_force, path) if user else (path, in_force)
        observer.warning(f"In this folder {used} is the policy, so {unused} does not apply.")
    return path
