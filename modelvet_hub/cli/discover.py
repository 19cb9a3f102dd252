"""`modelvet-hub discover`: its options, and what it prints."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, echo

EXAMPLES = """
modelvet-hub discover . > models.txt
modelvet-hub discover src deploy | modelvet-hub audit -r - --format sarif
"""


def discover(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="Files or folders of source code.")],
    strict: Annotated[
        bool, Option("--strict", help="Exit with 3 if a name or a file could not be worked out.")
    ] = False,
) -> None:
    """List the repos that a code base uses, in the form that -r reads. Nothing is run."""
    from modelvet_hub import discover as discovery
    from modelvet_hub.cli import finish
    from modelvet_hub.model.wording import counted, visible
    from modelvet_hub.system.typed_path import expanded

    found = dict.fromkeys(discovery.discover(map(expanded, paths)))
    uses = [each for each in found if isinstance(each, discovery.Use)]
    gaps = [str(each) for each in found if isinstance(each, discovery.Gap)]
    finish.write_bytes(discovery.repo_list(uses).encode())
    repos = counted(len({use.address.name.lower() for use in uses}), "repo")
    doubt = f" The list may lack others: see the {counted(len(gaps), 'place')} above."
    echo("\n".join(map(visible, [*gaps, f"Found {repos}.{doubt if gaps else ''}"])), err=True)
    raise Exit(3 if strict and gaps else 0)
