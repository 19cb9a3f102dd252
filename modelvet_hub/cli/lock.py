"""`modelvet-hub lock`: its options and examples."""

from modelvet_hub.cli import options
from modelvet_hub.report.table import ReportFormat

EXAMPLES = """
modelvet-hub lock -r models.txt
modelvet-hub lock org/model --minimal --exclude "examples/*"
modelvet-hub lock org/model@v2 org/model-GGUF:Q4_K_M --lockfile prod.lock
"""


def lock(
    repos: options.Repos = None,
    lists: options.Lists = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    minimal: options.Minimal = False,
    lockfile: options.Lockfile = None,
    jobs: options.Jobs = 16,
    token: options.Token = None,
    quiet: options.Quiet = False,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Pin the exact files of each repo that passes. --locked then holds pulls to them."""
    from modelvet_hub.api import repo_list
    from modelvet_hub.api.context import make_context
    from modelvet_hub.api.locking import lock_targets
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.cli import finish, terminal
    from modelvet_hub.hub.settings import hub_settings
    from modelvet_hub.model.selection import Selection

    settings = hub_settings(token=token)
    for_all = Selection(include=tuple(include or ()), exclude=tuple(exclude or ()), minimal=minimal)
    targets = repo_list.gather(repos or (), lists or (), settings.endpoint, for_all)
    flags = PolicyFlags(
        policy, allow or (), strict, trusted_keys, require_signature, locked=True, lockfile=lockfile
    )
    with terminal.TerminalObserver(quiet) as observer:
        context = make_context(settings, flags, observer, max_connections=jobs, with_lock=False)
        report = lock_targets(context, targets)
    finish.exit_with_report(report, ReportFormat.text, None)
