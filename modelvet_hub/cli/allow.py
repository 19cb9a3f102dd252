"""`modelvet-hub allow`: its options and examples."""

from typing import Annotated

from typer import Argument, Option

from modelvet_hub.cli import options

EXAMPLES = """
modelvet-hub allow pickle.tensors-only org/model --reason "Only has a .bin file."
modelvet-hub allow pickle.code "acme/*" --reason "We publish these."
modelvet-hub allow pickle.tensors-only --user
"""


def allow(
    rule: Annotated[
        str, Argument(metavar="RULE", autocompletion=options.rule_ids, help="The rule to waive.")
    ],
    repo: Annotated[
        str | None,
        Argument(metavar="REPO", help='A repo, or a pattern such as "acme/*". Default: all.'),
    ] = None,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="Why. Needed with a REPO, and shown in reports.")
    ] = None,
    user: Annotated[
        bool, Option("--user", help="Write your own policy, used where no project has one.")
    ] = False,
) -> None:
    """Waive a rule from now on, by writing it into the project's policy file."""
    from modelvet_hub.api import allowing
    from modelvet_hub.cli import terminal
    from modelvet_hub.report.blocks import plain

    with terminal.TerminalObserver() as observer:
        done = allowing.allow(rule, repo, reason, user, observer)
    terminal.stdout().print(plain(done), soft_wrap=True)
