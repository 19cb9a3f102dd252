"""`audit`: what a pull would do for each of many repos, without the download."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from modelvet_hub import gate
from modelvet_hub.api.context import make_context
from modelvet_hub.api.policy_flags import PolicyFlags
from modelvet_hub.api.repo_list import Target, gather
from modelvet_hub.hub.settings import hub_settings
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.observer import NoticesOnly, Observer
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.origins.stored import StoredOrigin
from modelvet_hub.policy.loading import PolicyArgument
from modelvet_hub.policy.policy import selection_under
from modelvet_hub.report.public import Report
from modelvet_hub.system.workers import for_each

DEFAULT_JOBS = 16


def audit(
    repos: str | Iterable[str],
    *,
    policy: PolicyArgument = None,
    token: bool | str | None = None,
    endpoint: str | None = None,
    jobs: int = DEFAULT_JOBS,
    lockfile: str | os.PathLike[str] | None = None,
) -> Report:
    """Tell what a pull would do for each repo, from headers and small side files alone.

    A repo is `org/model[@revision][:quant]` or a Hub address, which `--include`, `--exclude` and
    `--minimal` may follow as on a list's line. One that is refused or cannot be checked is a row of
    the report, not an exception. Weights are not hashed.
    """
    if jobs < 1:
        raise UsageError("jobs must be at least 1.")
    settings = hub_settings(token=token, endpoint=endpoint)
    targets = gather([repos] if isinstance(repos, str) else repos, (), settings.endpoint)
    flags = PolicyFlags(policy, lockfile=lockfile)
    return audit_targets(make_context(settings, flags, Observer(), max_connections=jobs), targets)


def audit_targets(
    context: gate.Context,
    targets: Sequence[Target],
    *,
    all_sha256: bool = False,
    to_the_end: bool = False,
) -> Report:
    """Check the targets in parallel, within the context's limit on requests in flight.

    With `to_the_end`, a model that ranges cannot cover is read whole.
    """
    observer = context.observer
    context = replace(context, observer=NoticesOnly(observer))
    reports: dict[int, RepoReport] = {}

    def check(index: int) -> None:
        target = targets[index]
        request = gate.Request(
            context.hub(target.address),
            selection_under(context.policy, target.selection),
            stand_in=_cached(context, target.address),
            all_sha256=all_sha256,
            warn_if_moved=not context.settings.offline,
        )
        verdict = gate.vet(context, request)
        if to_the_end:
            verdict = gate.read_to_the_end(context, verdict, target.address)
        reports[index] = replace(verdict.report, selection=target.part, origin=target.origin)
        observer.checked()

    observer.checking(len(targets))
    for_each(check, range(len(targets)), context.client.connections)
    return Report([reports[index] for index in range(len(targets))])


def _cached(context: gate.Context, address: Address) -> StoredOrigin | None:
    """Offline, the cache is audited. In an outage it is not, since it may be out of date."""
    return StoredOrigin(context.store(address), address) if context.settings.offline else None
