"""`explain`: say what a rule means."""

from typing import Annotated

from typer import Argument

from modelvet_hub.cli import options

EXAMPLES = """
modelvet-hub explain
modelvet-hub explain pickle.code
modelvet-hub explain 311
"""


def explain(
    rule: Annotated[
        str | None,
        Argument(metavar="RULE|CODE", autocompletion=options.rule_ids, help="Default: list all."),
    ] = None,
) -> None:
    """Say what a rule or violation code means, and what to do."""
    from modelvet_hub.cli import terminal
    from modelvet_hub.report import rule_pages

    screen = terminal.stdout()
    if rule is None:
        screen.print(rule_pages.index())
    else:
        screen.print(*map(rule_pages.page, rule_pages.find_rules(rule)))
