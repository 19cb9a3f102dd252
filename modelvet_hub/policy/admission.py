"""The policy's own rules, which are about a model's publisher, licence, age and size.

Each function is pure, and yields findings that `judging.judge` then gives a severity.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from fnmatch import fnmatchcase

from modelvet_hub.model.findings import Finding
from modelvet_hub.model.provenance import CommitAge
from modelvet_hub.model.wording import human_size, quoted
from modelvet_hub.policy import fields
from modelvet_hub.policy.policy import Policy
from modelvet_hub.policy.waiver import matches_repo

LICENSE_RULE = "policy.license"
AGE_RULE = "policy.min-age"


def publisher_findings(policy: Policy, repo: str, canonical: str | None) -> Iterator[Finding]:
    """Check a repo's publisher. A renamed repo has two, and both must be acceptable."""
    publishers = {name.partition("/")[0] for name in (repo, canonical or "") if "/" in name}
    allowed = policy.allowed_publishers
    if allowed is not None and not publishers:
        message = f"{quoted(repo)} names no publisher, and the policy allows only some."
        yield Finding("policy.publisher", message)
    for publisher in sorted(publishers):
        if any(matches_repo(publisher, pattern) for pattern in policy.denied_publishers):
            message = f"The policy denies the publisher {quoted(publisher)}."
            yield Finding("policy.publisher", message)
        elif allowed is not None and not any(matches_repo(publisher, p) for p in allowed):
            message = f"{quoted(publisher)} is not among the publishers that the policy allows."
            yield Finding("policy.publisher", message)


def judges_licenses(policy: Policy) -> bool:
    """Tell whether the policy has a list of licences."""
    return policy.allowed_licenses is not None or bool(policy.denied_licenses)


def license_findings(
    policy: Policy, licenses: Sequence[str], name: str | None = None, source: str = "the model card"
) -> Iterator[Finding]:
    """Check a model's licence ids. Each must be acceptable, since they may cover different parts.

    `name` is the free text beside "other". It can match a denied licence, but no allowed one.
    """
    allowed = policy.allowed_licenses
    denied = [text for text in (*licenses, name) if text and _matches(text, policy.denied_licenses)]
    if denied:
        message = f"The policy denies the licence {quoted(denied[0])}, which {source} gives."
        yield Finding(LICENSE_RULE, message)
    elif allowed is not None and not licenses:
        yield Finding(LICENSE_RULE, "No licence is stated, and the policy allows only some.")
    elif allowed is not None:
        for license in licenses:
            if license.lower() == "other":
                named = f", named {quoted(name)}" if name else ""
                stated = f"The licence in {source} is 'other'{named}: the publisher's own terms."
            elif not _matches(license, allowed):
                stated = f"The licence in {source} is {quoted(license)}."
            else:
                continue
            choices = ", ".join(allowed) or "none"
            yield Finding(LICENSE_RULE, f"{stated} The policy allows: {choices}.")
            return


def age_limit(policy: Policy, now: datetime) -> datetime:
    """Return the latest time at which a commit may have been published."""
    return now - fields.duration(policy.min_age, "min-age")


def age_finding(
    policy: Policy, repo: str, history: Sequence[CommitAge], now: datetime
) -> Finding | None:
    """Check a commit against `min-age`. The `history` is the commit and then its ancestors."""
    limit = age_limit(policy, now)
    age, *ancestors = history
    if is_old := age.is_older_than(limit):
        return None
    wanted = f"the policy's min-age is {policy.min_age}"
    if is_old is None:
        message = f"The date of commit {age.commit[:7]} is not known here, and {wanted}."
    elif age.dated and age.dated > limit:
        message = f"Commit {age.commit[:7]} is dated {_when(age.dated)}, and {wanted}."
    else:
        assert age.not_before
        dated = f" is dated {_when(age.dated)}, but" if age.dated else ""
        message = (
            f"Commit {age.commit[:7]}{dated} was not there before {_when(age.not_before)}, "
            f"and {wanted}."
        )
    waiting = f"until {_when(age.published + (now - limit))}" if age.published else "for that long"
    if older := next((a.commit for a in ancestors if a.is_older_than(limit)), None):
        message += f" The newest commit that is old enough is {older}."
        advice = f"Ask for {repo}@{older}, or wait {waiting}."
    else:
        message += " No earlier commit is known to be old enough."
        advice = f"Wait {waiting}."
    return Finding(AGE_RULE, message, advice=advice)


def size_findings(policy: Policy, total: int) -> Iterator[Finding]:
    """Check the total size of the files taken against `max-size`."""
    if policy.max_size is not None and total > (limit := int(policy.max_size)):
        message = (
            f"The files come to {human_size(total)} ({total:,} bytes), "
            f"over the policy's limit of {human_size(limit)}."
        )
        yield Finding("policy.size", message, details=(total, limit))


def _matches(license: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(license.lower(), pattern) for pattern in patterns)


def _when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
