"""`modelvet-hub pull`: its options, and what it prints."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from modelvet_hub.cli import options
from modelvet_hub.model.errors import UsageError

if TYPE_CHECKING:
    from modelvet_hub.api.pulling import Pulled
    from modelvet_hub.model.observer import Observer

EXAMPLES = """
modelvet-hub pull sentence-transformers/all-MiniLM-L6-v2
modelvet-hub pull org/model-GGUF:Q4_K_M --local-dir models
modelvet-hub pull org/model config.json model.safetensors
modelvet-hub pull org/model --minimal
modelvet-hub pull -r models.txt
modelvet-hub pull --locked
llama-cli -m "$(modelvet-hub pull org/model-GGUF:Q4_K_M --print-file)"
"""


def pull(
    repo: Annotated[
        str | None,
        Argument(metavar="REPO[:QUANT]", help="org/model[@revision], or a Hub address."),
    ] = None,
    files: Annotated[
        list[str] | None, Argument(metavar="FILE", help="Files or folders. Default: all.")
    ] = None,
    lists: options.Lists = None,
    revision: Annotated[str | None, Option(metavar="REV", help="A branch, tag or commit.")] = None,
    repo_type: Annotated[
        str | None, Option("--repo-type", "--type", metavar="TYPE", help="model, dataset or space.")
    ] = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    minimal: options.Minimal = False,
    convert: options.Convert = False,
    cache_dir: Annotated[str | None, Option(metavar="DIR", help="The Hub cache to use.")] = None,
    local_dir: Annotated[
        str | None, Option(metavar="DIR", help="Deliver to this folder, not the cache.")
    ] = None,
    token: options.Token = None,
    force_download: Annotated[
        bool, Option("--force-download", help="Fetch files that are already here.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check, but download nothing.")] = False,
    print_file: Annotated[
        bool, Option("--print-file", help="Print the file to hand a loader, not its folder.")
    ] = False,
    max_workers: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The most connections to use. Default: adapt to the link."),
    ] = None,
    quiet: Annotated[
        bool, Option("--quiet", "-q", help="Print only the path, or why there is none.")
    ] = False,
    locked: options.Locked = False,
    lockfile: options.Lockfile = None,
    form: options.TextOrJsonFormat = options.TextOrJson.text,
    as_json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Check a repo's files, then download them. Use it in place of `hf download`."""
    from dataclasses import replace

    from modelvet_hub.api import pulling, repo_list
    from modelvet_hub.api.context import make_context
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.cli import finish, terminal
    from modelvet_hub.hub.settings import hub_settings
    from modelvet_hub.model.address import parse_address
    from modelvet_hub.model.selection import Selection
    from modelvet_hub.report.public import Report
    from modelvet_hub.report.sentences import tally

    as_json = as_json or form is options.TextOrJson.json
    if as_json and print_file:
        raise UsageError("--print-file and --json both write to standard output. Choose one.")
    if repo is not None and lists:
        raise UsageError("Name either a repo or a list with -r, not both.")
    if repo is None and not (lists or locked or lockfile):
        raise UsageError("Name a repo, a list with -r, or --locked for all of the lock file.")
    if repo is None and (revision or repo_type or local_dir):
        raise UsageError("--revision, --repo-type and --local-dir need a single repo.")
    settings = hub_settings(token=token)
    targets = []
    if repo is not None:
        address = parse_address(repo, settings.endpoint).with_options(revision, repo_type)
        selection = Selection.of(address, files or (), include or (), exclude or (), minimal)
        targets.append(repo_list.Target(address, selection))
    flags = PolicyFlags(
        policy, allow or (), strict, trusted_keys, require_signature, locked, lockfile, convert
    )
    report = Report([])
    observer = terminal.TerminalObserver(quiet)
    context = make_context(
        settings, flags, observer, cache_dir=cache_dir, max_connections=max_workers
    )
    for_all = Selection((), tuple(include or ()), tuple(exclude or ()), minimal=minimal)
    for target in targets or repo_list.gather_set(
        (), lists or (), settings.endpoint, for_all, context.lock
    ):
        with observer:  # its bars end before the repo's result is printed
            pulled = pulling.pull(
                context,
                target.address,
                target.selection,
                local_dir=local_dir or None,
                force=force_download,
                dry_run=dry_run,
                for_loader=print_file,
            )
        report.repos.append(replace(pulled.report, selection=None if targets else target.part))
        if not as_json:
            _show(pulled, observer, dry_run=dry_run, quiet=quiet, print_file=print_file)
    if as_json:
        finish.write_bytes(finish.serialised(report, "json"))
    elif not targets:
        observer.notice(tally(report.repos))
    raise Exit(finish.EXIT_CODES[report.outcome])


def _show(
    pulled: "Pulled", observer: "Observer", *, dry_run: bool, quiet: bool, print_file: bool
) -> None:
    """Say how one repo's pull ended, and print its path on standard output."""
    from modelvet_hub.cli import finish, terminal
    from modelvet_hub.model.wording import visible
    from modelvet_hub.report import text
    from modelvet_hub.report.sentences import left_out_warnings

    failed = finish.EXIT_CODES[pulled.report.outcome]
    if failed or dry_run or not quiet:
        console = terminal.stdout() if dry_run and not failed else terminal.stderr()
        console.print(text.pulled(pulled.report, dry_run))
    else:
        for warning in left_out_warnings(pulled.report):
            observer.warning(warning)  # nothing that a model needs is left out in silence
    if not failed and not dry_run:
        path = pulled.loader_path if print_file else pulled.path
        finish.write_bytes(os.fsencode(visible(path) if sys.stdout.isatty() else path) + b"\n")
