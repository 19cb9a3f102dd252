"""The `modelvet-hub` command: its subcommands, and how failures become exit codes."""

import gc
import io
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import Annotated

from typer import Exit, Option, Typer

from modelvet_hub.cli.run import Handover
from modelvet_hub.model.errors import CouldNotCheck, UsageError, describe
from modelvet_hub.version import __version__

EXAMPLES = """
modelvet-hub pull sentence-transformers/all-MiniLM-L6-v2
modelvet-hub audit -r models.txt
modelvet-hub scan
"""
# Each is a module of this package with a function of the same name, in the order of --help.
_COMMANDS = (
    "pull",
    "show",
    "audit",
    "scan",
    "discover",
    "lock",
    "export",
    "import_",
    "allow",
    "deny",
    "policy",
    "usage",
    "explain",
    "sign",
    "keys",
    "run",
    "serve",
)
_EXIT_CODES = "Exit codes: 0 passed, 1 rejected, 2 wrong usage, 3 could not check."


def _epilog(examples: str) -> str:
    lines = "\n".join(f"  {line.strip()}" for line in examples.strip().splitlines())
    return f"\b\nExamples:\n{lines}"


def make_app(commands: Iterable[str] = _COMMANDS) -> Typer:
    """Build the command line, with all of its subcommands or only with some."""
    app = Typer(
        help="Check model files before they are downloaded from the Hugging Face Hub.",
        epilog=f"{_epilog(EXAMPLES)}\n\n{_EXIT_CODES}",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they can print locals, and so the token
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in commands:
        module = import_module(f"{__package__}.{name}")
        app.command(
            name.rstrip("_"),
            epilog=_epilog(module.EXAMPLES),
            context_settings=getattr(module, "CONTEXT_SETTINGS", None),
        )(getattr(module, name))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"modelvet-hub {__version__}")
        raise Exit


def _options(
    version: Annotated[
        bool, Option("--version", is_eager=True, callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Holds the options that come before a subcommand."""


def main() -> None:
    """Run the command line as this process's program, and exit."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")
    # Most of a short run is imports, whose objects the collector would walk again and again.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        sys.exit(run_command(sys.argv[1:]))
    except Handover as handover:
        program = handover.program
    finally:
        gc.freeze()
    gc.set_threshold(*thresholds)
    program()


def run_command(arguments: list[str]) -> int:
    """Run one command in this process, and return its exit code."""
    # Building every subcommand would add a twentieth to a cached pull.
    named = [name for name in _COMMANDS if [name.rstrip("_")] == arguments[:1]]
    try:
        make_app(named or _COMMANDS)(arguments, prog_name="modelvet-hub")
    except SystemExit as ending:
        # typer and rich exit with 1 when a pipe closes, and here 1 means "rejected".
        if isinstance(ending.__context__, BrokenPipeError) and ending.code == 1:
            return 3
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        return _report_failure(error)
    return 0


def _report_failure(error: Exception) -> int:
    """Print an error that ended a command, and return the exit code for it."""
    from modelvet_hub.cli import terminal
    from modelvet_hub.model.wording import visible
    from modelvet_hub.report import text
    from modelvet_hub.report.public import ModelRejectedError

    if isinstance(error, ModelRejectedError):
        terminal.stderr().print(text.refusals(error.report.repos))
        return 1
    if not isinstance(error, UsageError | CouldNotCheck | OSError):
        # A fault of ours, which must not read as "rejected". Its text may quote the repo.
        lines = "".join(traceback.format_exception(error)).splitlines()
        with suppress(OSError):
            print(*map(visible, lines), sep="\n", file=sys.stderr)
    terminal.show_error(describe(error))
    return 2 if isinstance(error, UsageError) else 3
