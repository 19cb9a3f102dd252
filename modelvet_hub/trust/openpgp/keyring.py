"""The folder of trusted keys, and the repos that each key may sign."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from modelvet_hub.model.errors import UsageError, describe
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy.policy import KEYS_VARIABLE, Policy, keys_folder
from modelvet_hub.policy.waiver import matches_repo
from modelvet_hub.trust.key_files import read_trusted
from modelvet_hub.trust.openpgp.keys import Key, merged_keys, read_certs
from modelvet_hub.trust.signature_check import require

KEY_SUFFIXES = (".asc", ".gpg", ".pgp", ".pub")
# special_k is an older tool for signed models. Its folders of keys work here as they are.
SPECIAL_K_INDEX = "keyname-to-fingerprint.json"
# special_k publishes the secret half of this key, so anyone can sign with it.
SPECIAL_K_TEST_KEY = "56BC24E20C87C09D3F8C76A96FD20A3075CFFAF2"


@dataclass(frozen=True)
class Keyring:
    """The trusted OpenPGP keys."""

    keys: tuple[Key, ...]
    scopes: Mapping[str, Sequence[str]]  # by fingerprint; a key without one may sign any repo

    def may_sign(self, key: Key, repo: str) -> bool:
        return any(matches_repo(repo, p) for p in self.scopes.get(key.fingerprint, ("*",)))


@dataclass(frozen=True)
class _KeyFile:
    path: Path
    data: bytes
    fingerprint: str | None  # what a special_k index says it holds


def load_keyring(policy: Policy, may_be_empty: bool = True) -> Keyring:
    """Read the folder afresh, so that a long-lived process sees a key removed or revoked."""
    require("pysequoia")
    folder = keys_folder(policy)
    keys = _parse(tuple(_key_files(folder))) if folder else ()
    if not keys and not may_be_empty:
        raise UsageError(
            f"No key is trusted{f': {folder} holds none' if folder else ''}. "
            f"Name a folder of public keys with --trusted-keys, the policy or {KEYS_VARIABLE}. "
            "For a model.sig, add [[signers]] to the policy."
        )
    scopes: dict[str, list[str]] = {}
    for written, patterns in policy.key_scopes.items():
        fingerprint = _normalised(written)
        if not any(key.fingerprint == fingerprint for key in keys):
            raise UsageError(
                f"The key scope {quoted(written)} is not the full fingerprint of a trusted key. "
                "`modelvet-hub keys` lists them."
            )
        scopes.setdefault(fingerprint, []).extend(patterns)
    return Keyring(keys, scopes)


def _normalised(fingerprint: str) -> str:
    return "".join(fingerprint.split()).upper().removeprefix("0X")


def _key_files(folder: Path) -> Iterator[_KeyFile]:
    try:
        for name, fingerprint in sorted(_key_names(folder).items()):
            yield _KeyFile(folder / name, read_trusted(folder / name), fingerprint)
    except OSError as error:
        raise UsageError(f"Cannot read the trusted keys: {describe(error)}.") from None


def _key_names(folder: Path) -> Mapping[str, str | None]:
    """List the key files. If the folder has an index, it is the whole list."""
    names = [path.name for path in folder.iterdir() if not path.name.startswith(".")]
    if SPECIAL_K_INDEX not in names:
        return dict.fromkeys(name for name in names if name.lower().endswith(KEY_SUFFIXES))
    index = folder / SPECIAL_K_INDEX
    try:
        listed = json.loads(index.read_bytes())
    except ValueError as error:
        raise UsageError(f"{index} is not JSON: {error}.") from None
    if not isinstance(listed, dict) or not all(isinstance(v, str) for v in listed.values()):
        raise UsageError(f"{index} must map file names to fingerprints.")
    if absent := sorted(set(listed).difference(names)):
        raise UsageError(f"{index} lists {quoted(absent[0])}, which is not in that folder.")
    return {name: _normalised(fingerprint) for name, fingerprint in listed.items()}


@lru_cache(maxsize=8)
def _parse(files: tuple[_KeyFile, ...]) -> tuple[Key, ...]:
    certs = []
    for file in files:
        try:
            found = read_certs(file.data)
        except ValueError as error:
            raise UsageError(f"Cannot use the key file {file.path}: {error}.") from None
        if file.fingerprint is not None:
            found = [cert for cert in found if cert.fingerprint.upper() == file.fingerprint]
            if not found:
                raise UsageError(
                    f"{file.path} does not hold the key that {SPECIAL_K_INDEX} lists for it."
                )
        if any(cert.fingerprint.upper() == SPECIAL_K_TEST_KEY for cert in found):
            raise UsageError(f"Remove {file.path}: anyone can sign with special_k's test key.")
        certs += found
    return tuple(merged_keys(certs))
