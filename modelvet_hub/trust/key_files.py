"""Reads key files for both signature schemes, and asks for their passphrases."""

from __future__ import annotations

import getpass
import os
import sys
from pathlib import Path

from modelvet_hub.model.errors import UsageError, describe
from modelvet_hub.policy.policy import Policy, keys_folder
from modelvet_hub.system.ownership import came_with_a_model

PASSPHRASE_VARIABLE = "MODELVET_KEY_PASSPHRASE"


def check_keys(policy: Policy) -> None:
    """Raise UsageError if a key, a key scope or a signer cannot be used, or none is trusted.

    Commands call this first, so that a typo stops them before their first request.
    """
    # Imported here, since most commands involve no signature.
    from modelvet_hub.trust.openpgp.keyring import load_keyring
    from modelvet_hub.trust.openssf.verify import check_signers

    if keys_folder(policy) or policy.key_scopes or not policy.signers:
        load_keyring(policy, may_be_empty=bool(policy.signers) or not policy.require_signature)
    check_signers(policy)


def read_trusted(path: Path) -> bytes:
    """Read a public key or certificate that the policy trusts, unless it came with a repo."""
    try:
        if came_with_a_model(path) or came_with_a_model(path.resolve()):
            raise UsageError(
                f"The key file {path} was downloaded with a repo, which cannot vouch for "
                "itself. Check its fingerprint with the publisher and copy it elsewhere."
            )
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read the trusted keys: {describe(error)}.") from None


def read_secret(path: Path) -> bytes:
    """Read a secret key file."""
    try:
        return path.read_bytes()
    except OSError as error:
        # Not `describe`, which would print the "path" of someone who passed the key itself.
        raise UsageError(f"Cannot read the secret key file: {error.strerror}.") from None


def ask_passphrase(key_name: str) -> str:
    """Take a key's passphrase from the environment, or else from a prompt on a terminal."""
    if passphrase := os.environ.get(PASSPHRASE_VARIABLE):
        return passphrase
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError(f"The key needs its passphrase: set {PASSPHRASE_VARIABLE}.")
    return getpass.getpass(f"Passphrase for {key_name}: ")
