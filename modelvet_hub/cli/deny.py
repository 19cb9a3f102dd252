"""`modelvet-hub deny`: its options and examples."""

from typing import Annotated

from typer import Argument, Option

from modelvet_hub.cli import allow

EXAMPLES = """
modelvet-hub deny org/model --reason "Reported as malicious."
modelvet-hub deny org/model@v2 --reason "Trained on data that we may not use."
modelvet-hub deny "org/*" --reason "The account was taken over."
modelvet-hub deny sha256:DIGEST --reason "A backdoored checkpoint."
"""


def deny(
    subject: Annotated[
        str,
        Argument(
            metavar="REPO[@REVISION]|sha256:DIGEST",
            help='A repo, one revision, a pattern such as "acme/*", or a file under any name.',
        ),
    ],
    reason: Annotated[str, Option(metavar="TEXT", help="Why. It is shown with each refusal.")],
    user: allow.User = False,
    policy: allow.FileToEdit = None,
) -> None:
    """Ban a repo, a revision or a file, by writing it into the project's policy file."""
    from modelvet_hub.api import allowing
    from modelvet_hub.cli import terminal
    from modelvet_hub.report.blocks import plain

    with terminal.TerminalObserver() as observer:
        done = allowing.deny(subject, reason, user, observer, policy_file=policy)
    terminal.stdout().print(plain(done), soft_wrap=True)
