"""`modelvet-hub audit`: its options and examples."""

from typing import Annotated

from typer import Option

from modelvet_hub.cli import options
from modelvet_hub.report.table import ReportFormat

EXAMPLES = """
modelvet-hub audit openai-community/gpt2 org/model-GGUF:Q4_K_M
modelvet-hub audit -r models.txt --format sarif --output models.sarif
modelvet-hub audit -r models.txt --format cyclonedx --output models.cdx.json
modelvet-hub audit -r models.txt --locked --shard 2/4
"""


def audit(
    repos: options.Repos = None,
    lists: options.Lists = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    minimal: options.Minimal = False,
    form: options.Format = ReportFormat.text,
    as_json: options.Json = False,
    output: options.Output = None,
    jobs: options.Jobs = 16,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Check only part I of N, counting from 1.")
    ] = None,
    locked: options.Locked = False,
    lockfile: options.Lockfile = None,
    token: options.Token = None,
    quiet: options.Quiet = False,
    convert: options.Convert = False,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Tell what a pull would do for each repo. No weights are downloaded."""
    from modelvet_hub.api import repo_list
    from modelvet_hub.api.auditing import audit_targets
    from modelvet_hub.api.context import make_context
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.cli import finish, terminal
    from modelvet_hub.hub.settings import hub_settings
    from modelvet_hub.model.selection import Selection

    form = ReportFormat.json if as_json else form
    settings = hub_settings(token=token)
    for_all = Selection(include=tuple(include or ()), exclude=tuple(exclude or ()), minimal=minimal)
    targets = repo_list.gather(repos or (), lists or (), settings.endpoint, for_all)
    if shard is not None:
        targets = repo_list.shard(targets, shard)
    flags = PolicyFlags(
        policy,
        allow or (),
        strict,
        trusted_keys,
        require_signature,
        locked,
        lockfile,
        convert=convert,
    )
    with terminal.TerminalObserver(quiet) as observer:
        if not targets:
            observer.notice(f"No repo falls in shard {shard}. The other shards cover the list.")
        context = make_context(settings, flags, observer, max_connections=jobs)
        report = audit_targets(context, targets, all_sha256=form.needs_digests)
    finish.exit_with_report(report, form, output)
