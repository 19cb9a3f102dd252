"""`modelvet-hub import`: its options, and where the tar comes from."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from modelvet_hub.cli import options
from modelvet_hub.model.errors import UsageError
from modelvet_hub.report.table import ReportFormat

EXAMPLES = """
modelvet-hub import models.tar --locked
zstd -dc models.tar.zst | modelvet-hub import - --cache-dir /srv/models
"""


def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="A tar from `export`; - for stdin.")],
    convert: options.Convert = False,
    locked: options.Locked = False,
    lockfile: options.Lockfile = None,
    cache_dir: Annotated[str | None, Option(metavar="DIR", help="The Hub cache to fill.")] = None,
    form: options.Format = ReportFormat.text,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Check each repo in a tar from `export`, and put those that pass into the cache."""
    from modelvet_hub.api.context import make_context
    from modelvet_hub.api.importing import import_archive
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.cli import finish, terminal
    from modelvet_hub.hub.settings import hub_settings
    from modelvet_hub.store.archive import Archive
    from modelvet_hub.system.typed_path import expanded

    settings = hub_settings(token=False, offline=True)
    flags = PolicyFlags(
        policy, allow or (), strict, trusted_keys, require_signature, locked, lockfile, convert
    )
    name = "standard input" if str(file) == "-" else str(file)
    with terminal.TerminalObserver(quiet) as observer:
        context = make_context(settings, flags, observer, cache_dir=cache_dir)
        with _seekable(expanded(file), context.cache_root) as path:
            report = import_archive(context, Archive(path, name))
    finish.exit_with_report(report, ReportFormat.json if as_json else form, None)


@contextmanager
def _seekable(file: Path, cache: Path) -> Iterator[Path]:
    """Give the tar as a file. What a pipe brings is kept meanwhile on the cache's own disk."""
    from modelvet_hub.store.disk import CHUNK_BYTES, temporary_in

    is_stdin = str(file) == "-"
    if not is_stdin and not (file.is_fifo() or file.is_char_device()):
        yield file
        return
    if is_stdin and sys.stdin.isatty():
        raise UsageError("- needs a pipe before it.")
    cache.mkdir(parents=True, exist_ok=True)
    with temporary_in(cache) as copy:
        with (
            nullcontext(sys.stdin.buffer) if is_stdin else file.open("rb") as source,
            copy.open("wb") as kept,
        ):
            shutil.copyfileobj(source, kept, CHUNK_BYTES)
        yield copy
