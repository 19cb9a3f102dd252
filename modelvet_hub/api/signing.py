"""`sign`: check a folder's structure, then write a signed list of its files.

The kind of key picks the scheme. An OpenPGP key signs `modelvet.manifest.json`, and an
elliptic-curve key signs an OpenSSF `model.sig`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from modelvet_hub import gate
from modelvet_hub.api.context import offline_context
from modelvet_hub.formats.table import CODE_FORMATS
from modelvet_hub.model.address import parse_address
from modelvet_hub.model.errors import CouldNotCheck, UsageError
from modelvet_hub.model.findings import Severity
from modelvet_hub.model.listing import Listing, path_fault
from modelvet_hub.model.observer import NoticesOnly, Observer
from modelvet_hub.model.reports import Outcome
from modelvet_hub.model.selection import Selection
from modelvet_hub.model.wording import quoted
from modelvet_hub.origins.folder import FolderOrigin
from modelvet_hub.policy.policy import Policy
from modelvet_hub.report.public import ModelRejectedError, Report
from modelvet_hub.rules import CATALOGUE
from modelvet_hub.store.disk import write_atomically
from modelvet_hub.store.folders import list_folder
from modelvet_hub.store.on_disk import Place
from modelvet_hub.trust.key_files import read_secret
from modelvet_hub.trust.manifest import (
    MANIFEST_NAME,
    MAX_MANIFEST_BYTES,
    SIGNATURE_NAME,
    Manifest,
    Pin,
    manifest_bytes,
    needs_no_signature,
    pins_of,
)
from modelvet_hub.trust.openpgp.secret_key import SecretKey, unlock
from modelvet_hub.trust.openssf import MODEL_SIG
from modelvet_hub.trust.openssf.envelope import MAX_MODEL_SIG_BYTES
from modelvet_hub.trust.openssf.statement import MAX_SIGNED_FILES, SignedFiles, statement_bytes
from modelvet_hub.trust.signature_check import require

# What can be waived is for each user's policy to decide, not for the publisher's.
_STRUCTURE_ONLY = Policy(allow=[rule.id for rule in CATALOGUE.values() if rule.waivable])
_PEM_KEY = re.compile(rb"-----BEGIN [A-Z ]*(PRIVATE|PUBLIC) KEY-----")


@dataclass(frozen=True)
class Signed:
    """What `sign` did."""

    pins: Mapping[str, Pin]
    target: str  # the repo that a manifest names, or the model.sig that was written
    signer: str | None  # None if the signing is left to gpg


def sign_with_key_file(
    folder: Path, repo: str | None, key: Path | None, observer: Observer
) -> Signed:
    """Sign a folder in the scheme that the key belongs to. With no key, write only the manifest."""
    name = repo_to_sign(repo) if repo is not None else None
    if key and _PEM_KEY.search(data := read_secret(key)):
        return _write_model_sig(folder, name, key, data, observer)
    if name is None:
        raise UsageError("An OpenPGP manifest names its repo, so give --repo REPO.")
    secret = unlock(key) if key else None
    manifest = sign_folder(folder, name, secret, observer)
    return Signed(manifest.files, name, secret.public.name if secret else None)


def repo_to_sign(text: str) -> str:
    """Read the name of a whole repo."""
    address = parse_address(text)
    if address.revision or address.quant or address.path:
        raise UsageError(f"A signature is for a whole repo: write {address.name}.")
    return address.name


def sign_folder(folder: Path, repo: str, key: SecretKey | None, observer: Observer) -> Manifest:
    """Write an OpenPGP manifest and its signature. With no key, gpg is left to sign it."""
    content = _content(folder, needs_no_signature, key.path if key else None)
    manifest = Manifest(repo, _checked_files(folder, content, observer))
    data = manifest_bytes(manifest, datetime.now(UTC))
    if len(data) > MAX_MANIFEST_BYTES:
        raise UsageError(f"The manifest would be over the limit of {MAX_MANIFEST_BYTES:,} bytes.")
    signature = key.sign(data) if key else None
    write_atomically(folder / MANIFEST_NAME, data.decode())
    if key and signature:
        write_atomically(folder / SIGNATURE_NAME, signature.decode())
        for finding in key.public.findings(key.part):
            observer.notice(finding.message)
    else:
        (folder / SIGNATURE_NAME).unlink(missing_ok=True)
    return manifest


def _write_model_sig(
    folder: Path, repo: str | None, key_path: Path, key_data: bytes, observer: Observer
) -> Signed:
    require("cryptography")
    from modelvet_hub.trust.openssf.ec_keys import unlock_private_key

    key = unlock_private_key(key_path, key_data)
    content = _content(folder, SignedFiles({}).ignores, key_path)
    if len(content.entries) > MAX_SIGNED_FILES:
        raise UsageError(f"A {MODEL_SIG} may list at most {MAX_SIGNED_FILES:,} files.")
    pins = _checked_files(folder, content, observer)
    has_links = any(path.is_symlink() for path in folder.rglob("*"))
    name = (repo or folder.resolve().name).rpartition("/")[2]
    text = key.sign(statement_bytes(name, pins, has_links))
    if len(text) > MAX_MODEL_SIG_BYTES:
        raise UsageError(f"{MODEL_SIG} would be over the limit of {MAX_MODEL_SIG_BYTES:,} bytes.")
    write_atomically(folder / MODEL_SIG, text)
    if (folder / MANIFEST_NAME).exists():
        observer.warning(f"Sign with OpenPGP again, because {MANIFEST_NAME} covers {MODEL_SIG}.")
    return Signed(pins, str(folder / MODEL_SIG), f"the key {key.public.hint[:16]}")


def _content(folder: Path, is_unsigned: Callable[[str], bool], key: Path | None) -> Listing:
    """List the files to sign. An earlier signature is about to be replaced, so it is not one."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    listing = list_folder(folder)
    entries = {path: entry for path, entry in listing.entries.items() if not is_unsigned(path)}
    content = replace(listing, entries=entries)
    _check_names(folder, content)
    for path, entry in listing.entries.items():
        if key and not entry.unreadable and key.exists() and key.samefile(folder / path):
            raise UsageError(f"Move the secret key {quoted(path)} out, or it would be published.")
    return content


def _check_names(folder: Path, content: Listing) -> None:
    if not content.entries:
        raise UsageError(f"{folder} holds no file to sign.")
    for path, entry in content.entries.items():
        if entry.unreadable:
            raise CouldNotCheck(f"Cannot read {quoted(path)}. {entry.unreadable}")
        if fault := path_fault(path):
            raise UsageError(f"The path {quoted(path)} {fault}, so no one could pull it.")


def _checked_files(folder: Path, content: Listing, observer: Observer) -> dict[str, Pin]:
    context = offline_context(_STRUCTURE_ONLY, NoticesOnly(observer))
    origin = FolderOrigin(Place(folder, listed=content))
    verdict = gate.vet(context, gate.Request(origin, Selection(exact=True), all_sha256=True))
    report = verdict.report
    if verdict.refused:
        raise ModelRejectedError(Report([report]))
    if report.outcome is not Outcome.ACCEPTED:
        raise verdict.failure or CouldNotCheck(f"Not every file in {folder} could be checked.")
    for file, finding in report.all_findings():
        blocks = CATALOGUE[finding.rule].severity is Severity.BLOCK
        if blocks and finding.rule not in CODE_FORMATS["pickle"]:
            where = quoted(file.path) if file else "the repo"
            observer.notice(f"Users will need to allow {finding.rule} for {where}.")
    return pins_of(report)
