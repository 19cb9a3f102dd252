"""`modelvet-hub usage`: who got a repo or a file from the server."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

EXAMPLES = """
modelvet-hub usage
modelvet-hub usage acme/legacy-ner --cache-dir /srv/models
modelvet-hub usage acme/legacy-ner --format csv > users.csv
"""


class UsageFormat(StrEnum):
    text = "text"
    json = "json"
    csv = "csv"


def usage(
    subject: Annotated[
        str | None,
        Argument(metavar="[REPO[@COMMIT]|sha256:DIGEST]", help="Default: every repo."),
    ] = None,
    cache_dir: Annotated[
        str | None,
        Option(metavar="DIR", help="The server's cache. Default: modelvet-serve in HF_HOME."),
    ] = None,
    form: Annotated[
        UsageFormat, Option("--format", help="text sums up; json and csv list every file.")
    ] = UsageFormat.text,
) -> None:
    """Say who got a repo or a file from `serve`, who was refused, and when."""
    from modelvet_hub.cli.finish import write_bytes
    from modelvet_hub.usage.database import server_cache
    from modelvet_hub.usage.output import answer
    from modelvet_hub.usage.queries import Subject

    asked = Subject() if subject is None else Subject.parse(subject)
    write_bytes(answer(server_cache(cache_dir), asked, form).encode())
