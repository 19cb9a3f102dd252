"""`modelvet-hub policy`: its options and examples."""

from modelvet_hub.cli import options

EXAMPLES = """
modelvet-hub policy
modelvet-hub policy --policy strict.toml --allow pickle.tensors-only
"""


def policy(
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
    locked: options.Locked = False,
    lockfile: options.Lockfile = None,
) -> None:
    """Print the policy in force, and where each part of it came from."""
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.api.policy_listing import describe_policy
    from modelvet_hub.cli import finish, terminal

    flags = PolicyFlags(
        policy, allow or (), strict, trusted_keys, require_signature, locked, lockfile
    )
    with terminal.TerminalObserver() as observer:
        text = describe_policy(flags, observer)
    finish.write_bytes(text.encode())
