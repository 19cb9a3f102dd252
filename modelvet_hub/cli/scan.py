"""The `scan` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from modelvet_hub.cli import options
from modelvet_hub.report.table import ReportFormat

EXAMPLES = """
modelvet-hub scan
modelvet-hub scan --hash
modelvet-hub scan --quarantine
modelvet-hub scan --locked
modelvet-hub scan models/ model.gguf --json
"""


def scan(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="PATH", readable=False, help="Default: the whole Hub cache."),
    ] = None,
    hash_all: Annotated[
        bool, Option("--hash", help="Also compare each file with its recorded digest.")
    ] = False,
    quarantine: Annotated[
        bool, Option("--quarantine", help="Move refused and banned files out of loaders' sight.")
    ] = False,
    restore: Annotated[
        bool, Option("--restore", help="Put quarantined files back, and check nothing.")
    ] = False,
    locked: Annotated[
        bool, Option("--locked", help="Report files that are changed, missing or not in the lock.")
    ] = False,
    lockfile: options.Lockfile = None,
    form: options.Format = ReportFormat.text,
    as_json: options.Json = False,
    output: options.Output = None,
    quiet: options.Quiet = False,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Check files and folders on this disk, offline. Nothing is ever deleted."""
    from modelvet_hub.api import quarantining
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.api.scanning import scan_paths
    from modelvet_hub.cli import finish, terminal
    from modelvet_hub.model.errors import UsageError

    form = ReportFormat.json if as_json else form
    if restore:
        if quarantine or locked or lockfile or hash_all or output:
            raise UsageError("--restore checks nothing, so it takes only the paths to restore.")
        with terminal.TerminalObserver(quiet) as observer:
            done = quarantining.restore(paths, observer)
        (terminal.stdout() if form is ReportFormat.text else terminal.stderr()).print(done)
        return
    flags = PolicyFlags(
        policy, allow or (), strict, trusted_keys, require_signature, locked, lockfile
    )
    with terminal.TerminalObserver(quiet) as observer:
        report = scan_paths(
            paths or None, flags, observer, hash_all or form.needs_digests, quarantine
        )
    finish.exit_with_report(report, form, output)
