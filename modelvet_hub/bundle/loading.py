"""`load_model`: check everything, and only then deserialise a private copy of what was checked."""

from __future__ import annotations

import hashlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelvet_hub.api.drop_ins import safe_snapshot_download
from modelvet_hub.api.policy_flags import PolicyFlags
from modelvet_hub.api.scanning import scan
from modelvet_hub.bundle import layout, tarball
from modelvet_hub.bundle.layout import refusal
from modelvet_hub.bundle.packages import changed_packages, changes_text
from modelvet_hub.bundle.serializers import load_pickle, load_with_parts, serializer_named
from modelvet_hub.bundle.validation import replay, run_hook
from modelvet_hub.model.address import parse_address
from modelvet_hub.model.errors import CouldNotCheck, UsageError
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.reports import FileReport, Outcome
from modelvet_hub.model.wording import quoted
from modelvet_hub.policy.loading import PolicyArgument
from modelvet_hub.policy.policy import Policy
from modelvet_hub.report.public import ModelRejectedError
from modelvet_hub.system.typed_path import expanded
from modelvet_hub.trust.manifest import needs_no_signature

_CHUNK_BYTES = 1 << 20


def load_model(
    source: str | os.PathLike[str],
    *,
    trusted_keys: str | os.PathLike[str] | None = None,
    policy: PolicyArgument = None,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | Path | None = None,
) -> Any:
    """Load a bundle from a folder, a tarball or the Hub. A trusted key must have signed it.

    Raises `ModelRejectedError` before anything is deserialised, or `ModelValidationError` if the
    loaded model does not behave as it did. The last three arguments apply to the Hub.
    """
    path = expanded(source)
    keys = Path(trusted_keys) if trusted_keys else None
    # The signer is trusted to run code through the pickle, so a Keras part adds no risk.
    flags = PolicyFlags(policy, allow=["keras.code"], trusted_keys=keys, require_signature=True)
    policy = flags.settle(Observer(), scanned=[path])
    # Only OpenPGP counts here: a model.sig may leave files unsigned, and these will be loaded.
    policy = replace(policy, signers=())
    if not path.exists():
        if (
            not isinstance(source, str)
            or path.is_absolute()
            or source.startswith(".")
            or source.endswith(tarball.SUFFIXES)
        ):
            raise FileNotFoundError(f"There is no bundle at {source}.")
        address = parse_address(source).with_options(revision, None)
        path = Path(
            safe_snapshot_download(
                address.repo,
                repo_type=address.repo_type,
                revision=address.revision,
                token=token,
                cache_dir=cache_dir,
                policy=policy,
            )
        )
    with tempfile.TemporaryDirectory(prefix="modelvet-", ignore_cleanup_errors=True) as scratch:
        private = Path(scratch)
        if path.is_dir():
            description = _copy_checked(path, private, policy)
        else:
            tarball.unpack(path, private, policy)
            description = _description(private, _signed_files(private, policy, path))
        model, recorded = _deserialise(private, description)
    run_hook(model, "post_deserialization_hook", description.packages)
    replay(model, recorded, description.tolerance, description.packages)
    run_hook(model, "validate_model", description.packages)
    return model


def _signed_files(folder: Path, policy: Policy, source: Path) -> dict[str, FileReport]:
    """Have the gate check a folder, and return the files that a trusted signature covers."""
    report = scan(folder, policy=policy)  # a signature makes it hash every file
    if len(report.repos) != 1 or report.repos[0].path not in (str(folder), None):
        raise UsageError(f"{source} is a cache. Name a repo, or one snapshot in it.")
    (repo,) = report.repos
    if source != folder:
        repo.repo, repo.path = str(source), None
    if repo.outcome is Outcome.REJECTED:
        raise ModelRejectedError(report)
    if repo.outcome is not Outcome.ACCEPTED or repo.signer is None:
        errors = [f"{quoted(file.path)}: {file.error}" for file in repo.files if file.error]
        raise CouldNotCheck(f"Could not check {source}. {repo.error or ' '.join(errors)}")
    return {file.path: file for file in repo.files if not needs_no_signature(file.path)}


def _description(private: Path, signed: dict[str, FileReport]) -> layout.Description:
    """Read the description from the private copy, and make sure that its serializers exist."""
    if layout.DESCRIPTION_NAME not in signed:
        raise UsageError(f"This is not a bundle: it has no {layout.DESCRIPTION_NAME}.")
    description = layout.parse_description((private / layout.DESCRIPTION_NAME).read_bytes(), signed)
    for part in description.parts.values():
        serializer_named(part.serializer)
    return description


def _copy_checked(folder: Path, private: Path, policy: Policy) -> layout.Description:
    """Check a bundle's folder, and copy the files that loading needs into `private`."""
    signed = _signed_files(folder, policy, folder)
    if layout.DESCRIPTION_NAME in signed:
        _copy(folder, signed[layout.DESCRIPTION_NAME], private)
    description = _description(private, signed)
    for name in description.files:
        _copy(folder, signed[name], private)
    return description


def _copy(folder: Path, file: FileReport, private: Path) -> None:
    """Copy one file, and hash the copy: the original may have changed since it was checked."""
    target, digest, left = private / file.path, hashlib.sha256(), file.size
    target.parent.mkdir(parents=True, exist_ok=True)
    with (folder / file.path).open("rb") as original, target.open("wb") as copy:
        while chunk := original.read(min(left, _CHUNK_BYTES)):
            digest.update(chunk)
            left -= copy.write(chunk)
    if digest.hexdigest() != file.sha256:
        message = f"{quoted(file.path)} changed after it was checked."
        raise refusal(folder, Finding("signature.changed-file", message))


def _deserialise(private: Path, description: layout.Description) -> tuple[Any, Any]:
    try:
        parts = {
            attribute: serializer_named(part.serializer).load(private / part.file)
            for attribute, part in description.parts.items()
        }
        model = load_with_parts(parts, private / layout.MODEL_NAME)
        return model, load_pickle(private / layout.SAMPLES_NAME)
    except Exception as error:
        error.add_note(changes_text(changed_packages(description.packages)))
        raise
