"""`modelvet-hub export`: its options, and where the tar goes."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from modelvet_hub.cli import options
from modelvet_hub.model.errors import CouldNotCheck, UsageError, describe

EXAMPLES = """
modelvet-hub export --locked -o models.tar
modelvet-hub export -r models.txt -o models.tar
modelvet-hub export org/model-GGUF:Q4_K_M -o - | ssh gateway modelvet-hub import -
"""


def export(
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The tar to write; - for stdout.")
    ],
    repos: options.Repos = None,
    lists: options.Lists = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    minimal: options.Minimal = False,
    convert: options.Convert = False,
    locked: options.Locked = False,
    lockfile: options.Lockfile = None,
    cache_dir: Annotated[str | None, Option(metavar="DIR", help="The Hub cache to use.")] = None,
    token: options.Token = None,
    quiet: options.Quiet = False,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Write a set of repos as one tar, for `import` on a machine with no Hub."""
    from modelvet_hub.api.context import make_context
    from modelvet_hub.api.exporting import prepare_export
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.api.repo_list import gather_set
    from modelvet_hub.cli import finish, terminal
    from modelvet_hub.hub.settings import hub_settings
    from modelvet_hub.model.selection import Selection
    from modelvet_hub.model.wording import counted, human_size
    from modelvet_hub.report import text
    from modelvet_hub.system.typed_path import expanded

    output = expanded(output)
    if output.is_dir() or (str(output) == "-" and sys.stdout.isatty()):
        raise UsageError("-o needs the name of a file, or - with a pipe after it.")
    settings = hub_settings(token=token)
    flags = PolicyFlags(
        policy, allow or (), strict, trusted_keys, require_signature, locked, lockfile, convert
    )
    for_all = Selection((), tuple(include or ()), tuple(exclude or ()), minimal=minimal)
    with terminal.TerminalObserver(quiet) as observer:
        context = make_context(settings, flags, observer, cache_dir=cache_dir)
        targets = gather_set(repos or (), lists or (), settings.endpoint, for_all, context.lock)
        prepared = prepare_export(context, targets)
    code = finish.EXIT_CODES[prepared.report.outcome]
    if code or not quiet:
        terminal.stderr().print(text.overview(prepared.report.repos))
    if code:
        terminal.show_error("No archive was written, since it must hold the whole set.")
        raise Exit(code)
    try:
        _write(output, prepared.chunks())
    except OSError as error:
        raise CouldNotCheck(f"Cannot write the archive: {describe(error)}.") from None
    size = human_size(sum(file.entry.size for file in prepared.blobs.values()))
    observer.notice(f"Exported {counted(len(prepared.repos), 'repo')}, {size}.")


def _write(output: Path, chunks: Iterable[bytes]) -> None:
    """Write to a pipe or a device as it is, and to a file so that it appears only when whole."""
    from modelvet_hub.store.disk import replacing

    if str(output) == "-":
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    elif output.exists() and not output.is_file():
        with output.open("wb") as stream:
            stream.writelines(chunks)
    else:
        with replacing(output.resolve()) as temporary, temporary.open("wb") as file:
            file.writelines(chunks)
