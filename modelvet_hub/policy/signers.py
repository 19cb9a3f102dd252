"""The `[[signers]]` of a policy: who may sign an OpenSSF `model.sig`, and for which repos.

A `model.sig` names no repo, and re-uploads carry copies of it. Only `repos` ties it to one.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy import fields
from modelvet_hub.policy.waiver import matches_repo
from modelvet_hub.system.typed_path import expanded

_KEYS = ("repos", "identity", "issuer", "public-key", "certificate-roots", "ignore-paths")
_METHODS = ({"identity", "issuer"}, {"public-key"}, {"certificate-roots"})


@dataclass(frozen=True)
class Signer:
    """One entry. It has a Sigstore identity and issuer, a public key, or certificate roots."""

    repos: tuple[str, ...]
    identity: str | None = None
    issuer: str | None = None
    public_key: Path | None = None
    certificate_roots: tuple[Path, ...] = ()
    # Files and folders that may be unsigned. Before 1.1, model-signing did not record these.
    ignore_paths: tuple[str, ...] = ()

    @classmethod
    def parse(cls, value: object, folder: Path = Path()) -> Signer:
        """Check one table. Its relative paths start at `folder`. No file is opened yet."""
        given: dict[str, Any] = {}
        for key, item in fields.table(value, "A signer").items():
            name = fields.known(str(key).replace("_", "-"), _KEYS, "signer key")
            if name in given:
                raise UsageError(f"A signer has the key {name} in two spellings.")
            given[name] = item
        repos = _repos(given.pop("repos", ()))
        signer = cls(repos, ignore_paths=_ignore_paths(given.pop("ignore-paths", ())))
        if set(given) not in _METHODS:
            raise UsageError(
                f"The signer of {quoted(repos[0])} needs exactly one of these: "
                "identity together with issuer, public-key, or certificate-roots."
            )
        if "identity" in given:
            return replace(signer, identity=_text(given, "identity"), issuer=_text(given, "issuer"))
        if "public-key" in given:
            return replace(signer, public_key=_path(given["public-key"], "public-key", folder))
        roots = given["certificate-roots"]
        roots = roots if isinstance(roots, list | tuple) and roots else [roots]
        paths = tuple(_path(root, "certificate-roots", folder) for root in roots)
        return replace(signer, certificate_roots=paths)

    def covers(self, repo: str) -> bool:
        return any(matches_repo(repo, pattern) for pattern in self.repos)

    def as_table(self) -> dict[str, Any]:
        """The entry as a policy file would spell it."""
        table = {
            "repos": list(self.repos),
            "identity": self.identity,
            "issuer": self.issuer,
            "public-key": self.public_key and str(self.public_key),
            "certificate-roots": [str(root) for root in self.certificate_roots],
            "ignore-paths": list(self.ignore_paths),
        }
        return {key: value for key, value in table.items() if value}


def signer_tables(value: object, folder: Path = Path()) -> tuple[dict[str, Any], ...]:
    """Check a policy's `signers`, and return them with their paths joined to `folder`."""
    if not isinstance(value, list | tuple):
        raise UsageError("signers must be a list of tables, each under [[signers]].")
    return tuple(Signer.parse(item, folder).as_table() for item in value)


def _repos(value: object) -> tuple[str, ...]:
    repos = tuple(repo.strip() for repo in fields.texts(value, "A signer's repos"))
    if not repos or not all(repos):
        raise UsageError('A signer needs the repos that it may sign, such as repos = ["org/*"].')
    return repos


def _ignore_paths(value: object) -> tuple[str, ...]:
    typed = fields.texts(value, "A signer's ignore-paths")
    paths = tuple(path.strip().replace("\\", "/").removeprefix("./").rstrip("/") for path in typed)
    for written, path in zip(typed, paths, strict=True):
        if "*" in path or {"", ".", ".."}.intersection(path.split("/")):
            raise UsageError(
                f"A signer's ignore-paths cannot hold {quoted(written)}. Name each file or folder "
                'from the top of the repo, without a pattern, as in ignore-paths = ["logs"].'
            )
    return paths


def _text(given: Mapping[str, object], key: str) -> str:
    value = given[key]
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"A signer's {key} must be one string that is not empty.")
    return value.strip()


def _path(value: object, key: str, folder: Path) -> Path:
    if not isinstance(value, str | os.PathLike) or not value:
        raise UsageError(f"A signer's {key} must be the path of a PEM file.")
    return folder / expanded(value)
