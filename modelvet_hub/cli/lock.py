"""`modelvet-hub lock`: its options and examples."""

from enum import StrEnum
from typing import Annotated

from typer import Exit, Option

from modelvet_hub.cli import options
from modelvet_hub.model.errors import UsageError

EXAMPLES = """
modelvet-hub lock -r models.txt
modelvet-hub lock -r models.txt --prune --dry-run --format markdown
modelvet-hub lock -r models.txt --check
modelvet-hub lock org/model --minimal --exclude "examples/*"
modelvet-hub lock org/model@v2 org/model-GGUF:Q4_K_M --lockfile prod.lock
"""


class ReviewFormat(StrEnum):
    text = "text"
    markdown = "markdown"
    json = "json"


def lock(
    repos: options.Repos = None,
    lists: options.Lists = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    minimal: options.Minimal = False,
    convert: options.Convert = False,
    check: Annotated[
        bool, Option("--check", help="Only compare the list with the lock; exit 1 if they differ.")
    ] = False,
    prune: Annotated[bool, Option("--prune", help="Drop what is no longer listed.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what would change, and write nothing.")
    ] = False,
    form: Annotated[
        ReviewFormat, Option("--format", case_sensitive=False, help="The form of the changes.")
    ] = ReviewFormat.text,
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
    """Pin the exact files of each repo that passes, and say what has changed."""
    from modelvet_hub.api import repo_list
    from modelvet_hub.api.context import make_context
    from modelvet_hub.api.locking import disagreements, lock_targets
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.cli import finish, terminal
    from modelvet_hub.hub.settings import hub_settings
    from modelvet_hub.model.selection import Selection
    from modelvet_hub.report import changes, text

    if check and prune:
        raise UsageError("--check changes nothing, so it cannot go with --prune.")
    settings = hub_settings(token=token)
    for_all = Selection(include=tuple(include or ()), exclude=tuple(exclude or ()), minimal=minimal)
    targets = repo_list.gather(repos or (), lists or (), settings.endpoint, for_all)
    flags = PolicyFlags(
        policy,
        allow or (),
        strict,
        trusted_keys,
        require_signature,
        locked=True,
        lockfile=lockfile,
        convert=convert,
    )
    with terminal.TerminalObserver(quiet) as observer:
        context = make_context(settings, flags, observer, max_connections=jobs, with_lock=False)
        if check:
            found = disagreements(context, targets)
            finish.write_bytes(changes.check_as(form, found).encode())
            raise Exit(1 if found else 0)
        update = lock_targets(context, targets, prune=prune, dry_run=dry_run)
    if form is ReviewFormat.text:
        terminal.stdout().print(text.overview(update.repos))
    render = {"text": changes.as_text, "markdown": changes.as_markdown, "json": changes.as_json}
    finish.write_bytes(render[form](update).encode())
    raise Exit(finish.EXIT_CODES[update.outcome])
