"""Turns numbers and untrusted text into words for people.

A publisher chooses every name and message that comes from a repo. All such text leaves the
program through `visible`, or through `json_text` where a reader must get the exact value back.
"""

import json
import re
from collections.abc import Callable, Sequence

# CI runners obey `::command::`, `##[command]`, `##vso[...]` and `##teamcity[...]` in a job's log.
_CI_COMMAND = re.compile(r"##[A-Za-z]*\[|(?<=:):")


def visible(text: str) -> str:
    """Spell out all that a terminal or a CI runner would act on, so that it stays text.

    That means control characters, bidi marks, lone surrogates and the marks that open a CI
    command. Text that has been through here once is not changed by a second pass.
    """
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return break_ci_commands(text, lambda char: f"\\x{ord(char):02x}")


def json_text(document: object, indent: int | None = 2) -> str:
    """Write JSON that is inert in a log, and that still decodes to exactly `document`."""
    text = json.dumps(document, indent=indent)
    return break_ci_commands(text, lambda char: f"\\u{ord(char):04x}") + "\n"


def break_ci_commands(text: str, respell: Callable[[str], str]) -> str:
    """Replace the last character of each mark that opens a CI command with `respell` of it."""
    if "::" not in text and "##" not in text:  # far quicker than the pattern on a long text
        return text
    return _CI_COMMAND.sub(lambda mark: mark[0][:-1] + respell(mark[0][-1]), text)


def quoted(name: str, limit: int = 80) -> str:
    """Quote a name from a repo for use inside a sentence, cut to `limit` characters."""
    return f"'{visible(name[:limit])}{'...' if len(name) > limit else ''}'"


def some(names: Sequence[str], limit: int = 5) -> str:
    """Quote the first few names, and say how many more there are."""
    shown = ", ".join(quoted(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, such as "1 file" or "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def human_size(size: float) -> str:
    """Write a number of bytes in decimal units, as the Hub shows them."""
    if size < 1000:
        return f"{size:.0f} B"
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        if size < 999.95:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:,.1f} TB"
