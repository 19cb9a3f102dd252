"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from modelvet_hub.report.table import ReportFormat


def rule_ids(incomplete: str) -> list[str]:
    """Complete a rule's id in the shell."""
    from modelvet_hub.rules import CATALOGUE

    return [rule for rule in CATALOGUE if rule.startswith(incomplete)]


Repos = Annotated[
    list[str] | None,
    Argument(metavar="REPO", help="org/model[@revision][:quant], or a Hub address."),
]
Lists = Annotated[
    list[str] | None,
    Option("--list", "-r", metavar="LIST", help="A file with one repo a line; - for stdin."),
]
Token = Annotated[
    str | None, Option("--token", metavar="TOKEN", help="Default: HF_TOKEN or `hf auth login`.")
]
Jobs = Annotated[int, Option("--jobs", "-j", min=1, metavar="N", help="Requests in flight.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress and no notices.")]
Format = Annotated[
    ReportFormat, Option("--format", case_sensitive=False, help="The report's form.")
]
Json = Annotated[bool, Option("--json", help="The same as --format json.")]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Write the report here, and text to the screen."),
]
Include = Annotated[
    list[str] | None, Option("--include", metavar="GLOB", help="Take these files. May be repeated.")
]
Exclude = Annotated[
    list[str] | None, Option("--exclude", metavar="GLOB", help="Leave these out. May be repeated.")
]
Minimal = Annotated[
    bool, Option("--minimal", help="Take one set of weights, and no copies in other formats.")
]
Convert = Annotated[
    bool, Option("--convert", help="Deliver checkpoints that hold only tensors as safetensors.")
]
Locked = Annotated[bool, Option("--locked", help="Accept only the bytes in the lock file.")]
Lockfile = Annotated[
    Path | None,
    Option("--lockfile", metavar="FILE", help="Default: the policy's, or modelvet.lock."),
]
PolicyFile = Annotated[
    Path | None,
    Option(
        "--policy", metavar="FILE", help="Default: the nearest modelvet.toml or pyproject.toml."
    ),
]
Allow = Annotated[
    list[str] | None,
    Option(
        "--allow", metavar="RULE", help="Waive a rule. May be repeated.", autocompletion=rule_ids
    ),
]
Strict = Annotated[
    bool,
    Option("--strict", help="Use the STRICT profile's tighter caps."),
]
TrustedKeys = Annotated[
    Path | None,
    Option("--trusted-keys", metavar="DIR", help="A folder of public keys."),
]
RequireSignature = Annotated[
    bool,
    Option("--require-signature", help="Refuse what no trusted key signed."),
]


class TextOrJson(StrEnum):
    """The report formats of the commands that take a single repo."""

    text = "text"
    json = "json"


OneRepo = Annotated[
    str, Argument(metavar="REPO[:QUANT]", help="org/model[@revision], or a Hub address.")
]
TextOrJsonFormat = Annotated[
    TextOrJson, Option("--format", case_sensitive=False, help="The report's form.")
]
