"""Finding and reading a policy file."""

from __future__ import annotations

import dataclasses
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from modelvet_hub.model.errors import UsageError, describe
from modelvet_hub.model.observer import Observer
from modelvet_hub.policy import fields
from modelvet_hub.policy.policy import Policy
from modelvet_hub.policy.signers import signer_tables
from modelvet_hub.system.ownership import came_with_a_model, is_hub_clone
from modelvet_hub.system.typed_path import expanded

POLICY_VARIABLE = "MODELVET_POLICY"
FILE_NAME = "modelvet.toml"
VERSION = 1
BYTE_ORDER_MARK = "\ufeff"
MAX_POLICY_BYTES = 4 << 20
_KEYS = ("version", *(field.name.replace("_", "-") for field in dataclasses.fields(Policy)))

PolicyArgument = Policy | str | os.PathLike[str] | None


@dataclasses.dataclass(frozen=True)
class PolicySource:
    """A policy, with the file that it was read from and the reason that this file was chosen."""

    policy: Policy
    reason: str
    path: Path | None = None
    keys: frozenset[str] = frozenset()  # the fields of `Policy` that the file sets


def find_policy(
    given: PolicyArgument, observer: Observer, scanned: Sequence[Path] = ()
) -> PolicySource:
    """Find the policy in force. Sources are never merged: the first one that exists is used.

    The order is the argument, `MODELVET_POLICY`, the project's file, the user's file and the
    defaults. A file inside one of the `scanned` folders is not trusted to be the project's.
    """
    if isinstance(given, Policy):
        return PolicySource(given, "given in Python")
    if given:
        return _named(expanded(given), "named by --policy")
    if named := os.environ.get(POLICY_VARIABLE):
        return _named(expanded(named), f"named by {POLICY_VARIABLE}")
    for path in _nearby_files():
        if came_with_a_model(path, scanned):
            if path.name == FILE_NAME or b"modelvet" in _start_of(path):
                observer.warning(
                    f"Ignoring {path}: it came with a repo, or lies in a scanned folder. "
                    "If it is yours, name it with --policy."
                )
        elif source := parse_policy(read_text(path), path, "the project's policy"):
            return source
    # Unlike Path.exists(), this does not raise in a container whose home folder is closed to us.
    if os.path.lexists(path := user_policy_path()):
        return _named(path, "your user policy")
    return PolicySource(Policy(), "the defaults")


def user_policy_path() -> Path:
    """Return the place of the per-user policy, in the platform's configuration folder."""
    return platformdirs.user_config_path("modelvet-hub", appauthor=False) / FILE_NAME


def project_folders() -> Iterator[Path]:
    """List the working folder and its parents, up to the root of its git checkout.

    A clone of a Hub repo is no project, so the search goes on above it.
    """
    for folder in (Path.cwd(), *Path.cwd().parents):
        yield folder
        if (folder / ".git").exists() and not is_hub_clone(folder):
            return


def read_text(path: Path) -> str:
    """Read a policy file, keeping its line ends and any byte order mark."""
    try:
        data = _start_of(path)
        if len(data) > MAX_POLICY_BYTES:
            raise ValueError(f"it is over {MAX_POLICY_BYTES >> 20} MiB")
        return data.decode()
    except UnicodeDecodeError:
        raise UsageError(f"The policy {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the policy {path}: {describe(error)}.") from None


def parse_policy(text: str, path: Path, reason: str = "") -> PolicySource | None:
    """Parse the text of the file at `path`. Return None for a pyproject.toml with no policy."""
    try:
        document = tomllib.loads(text.removeprefix(BYTE_ORDER_MARK))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read the policy {path}: {describe(error)}.") from None
    settings = settings_in(document, path)
    if settings is None:
        return None
    try:
        arguments = _policy_arguments(settings, path.absolute().parent)
        return PolicySource(Policy(**arguments), reason, path.absolute(), frozenset(arguments))
    except UsageError as error:
        raise UsageError(f"In the policy {path}: {error}") from None


def settings_in(document: Mapping[str, Any], path: Path) -> Any:
    """Return the table that holds the policy: `[tool.modelvet]`, or else the whole document."""
    match document:
        case {"tool": {"modelvet": settings}} if (
            path.name == "pyproject.toml" or len(document) == 1
        ):
            return settings
        case {"tool": {"modelvet-hub": _} | {"modelvet_hub": _}}:
            raise UsageError(f"In {path}, the policy's table must be named [tool.modelvet].")
    return None if path.name == "pyproject.toml" else document


def _named(path: Path, reason: str) -> PolicySource:
    source = parse_policy(read_text(path), path, reason)
    if source is None:
        raise UsageError(f"{path} has no [tool.modelvet] table.")
    return source


def _nearby_files() -> Iterator[Path]:
    for folder in project_folders():
        for name in (FILE_NAME, "pyproject.toml"):
            if (folder / name).is_file():
                yield folder / name


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_POLICY_BYTES + 1)


def _policy_arguments(settings: object, folder: Path) -> dict[str, Any]:
    """Turn a file's keys into the arguments of `Policy`. Relative paths start at `folder`."""
    arguments: dict[str, Any] = {}
    for key, value in fields.table(settings, "The policy").items():
        name = fields.known(key.replace("_", "-"), _KEYS, "key").replace("-", "_")
        if name in arguments:
            raise UsageError(f"The key {key} is given in two spellings.")
        arguments[name] = value
    if (version := arguments.pop("version", VERSION)) != VERSION:
        hint = " Write the number without quotes." if isinstance(version, str) else ""
        raise UsageError(f"This release reads policy version {VERSION}, not {version!r}.{hint}")
    for name in ("trusted_keys", "lockfile"):
        if (written := arguments.get(name)) and isinstance(written, str):
            arguments[name] = folder / expanded(written)
    if "signers" in arguments:
        arguments["signers"] = signer_tables(arguments["signers"], folder)
    return arguments
