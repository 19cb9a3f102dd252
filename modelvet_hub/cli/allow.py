"""`modelvet-hub allow`: its options and examples."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from modelvet_hub.cli import options

EXAMPLES = """
modelvet-hub allow pickle.tensors-only org/model --reason "Only has a .bin file."
modelvet-hub allow policy.license org/model@v2 --reason "Legal agreed." --expires 2030-06-30
modelvet-hub allow pickle.code "acme/*" --reason "We publish these."
modelvet-hub allow pickle.tensors-only --user
"""

User = Annotated[
    bool, Option("--user", help="Write your own policy, used where no project has one.")
]
FileToEdit = Annotated[
    Path | None, Option("--policy", metavar="FILE", help="The policy file to write.")
]


def allow(
    rule: Annotated[
        str, Argument(metavar="RULE", autocompletion=options.rule_ids, help="The rule to waive.")
    ],
    repo: Annotated[
        str | None,
        Argument(
            metavar="REPO[@REVISION]",
            help='A repo, a path on this disk, or a pattern such as "acme/*". Default: all.',
        ),
    ] = None,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="Why. Needed with a REPO, and shown in reports.")
    ] = None,
    expires: Annotated[
        str | None, Option(metavar="DATE", help="The last day on which it holds, as YYYY-MM-DD.")
    ] = None,
    any_revision: Annotated[
        bool, Option("--any-revision", help="Also accept whatever the publisher pushes later.")
    ] = False,
    user: User = False,
    policy: FileToEdit = None,
) -> None:
    """Approve a repo's present files despite a rule, in the project's policy file."""
    from modelvet_hub.api import allowing
    from modelvet_hub.cli import terminal
    from modelvet_hub.report.blocks import plain

    with terminal.TerminalObserver() as observer:
        done = allowing.allow(
            rule,
            repo,
            reason,
            user,
            observer,
            expires=expires,
            any_revision=any_revision,
            policy_file=policy,
        )
    terminal.stdout().print(plain(done), soft_wrap=True)
