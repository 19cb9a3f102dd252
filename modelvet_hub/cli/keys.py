"""`keys`: list the trusted OpenPGP keys."""

from typing import Annotated

from typer import Exit, Option

from modelvet_hub.cli import options

EXAMPLES = """
modelvet-hub keys --trusted-keys keys/
modelvet-hub keys --days 90
"""


def keys(
    trusted_keys: options.TrustedKeys = None,
    days: Annotated[
        int, Option("--days", min=0, metavar="N", help="How soon an expiry counts as near.")
    ] = 30,
    policy: options.PolicyFile = None,
) -> None:
    """List the trusted OpenPGP keys. Exits 1 if one can no longer sign, or expires soon."""
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.cli import terminal
    from modelvet_hub.report import key_pages
    from modelvet_hub.trust.openpgp.keyring import load_keyring

    flags = PolicyFlags(policy, trusted_keys=trusted_keys)
    with terminal.TerminalObserver() as observer:
        keyring = load_keyring(flags.settle(observer), may_be_empty=False)
    terminal.stdout().print(key_pages.key_list(keyring, days), soft_wrap=True)
    raise Exit(1 if any(key.needs_attention(days) for key in keyring.keys) else 0)
