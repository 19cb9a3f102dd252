"""A bundle as one file. Nothing is unpacked beyond what a trusted signature says it holds."""

from __future__ import annotations

import gzip
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from modelvet_hub.bundle.layout import is_only_a_bundle, refusal
from modelvet_hub.model.attestation import Pin
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import path_fault
from modelvet_hub.model.wording import quoted, visible
from modelvet_hub.policy.policy import Policy
from modelvet_hub.report.public import ModelRejectedError
from modelvet_hub.trust.manifest import (
    MANIFEST_NAME,
    MAX_MANIFEST_BYTES,
    SIGNATURE_NAME,
    Manifest,
    needs_no_signature,
)
from modelvet_hub.trust.openpgp.verify import MAX_SIGNATURE_BYTES, verify_manifest
from modelvet_hub.trust.signature_check import combined

SUFFIXES = (".tar.gz", ".tgz", ".tar")
MAX_MEMBERS = 10_000
MAX_HEADER_BYTES = 16 << 10
MAX_HEADER_FIELDS = 32

_GZIP_MAGIC = b"\x1f\x8b"
_CAPS = {MANIFEST_NAME: MAX_MANIFEST_BYTES, SIGNATURE_NAME: MAX_SIGNATURE_BYTES}


class _BadArchive(Exception):
    """Its text completes the sentence "The archive ..."."""


class _Metered:
    """A file that allows only so many bytes to be read.

    tarfile reads a member's extended header whole, however long the header claims to be.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell = file.seek, file.tell
        self.allowance = MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        self.allowance -= size
        if size < 0 or self.allowance < 0:
            raise _BadArchive("has an oversized header")
        return self._file.read(size)


def write(folder: Path, manifest: Manifest, path: Path) -> None:
    """Pack a signed folder. The signature goes first, so that a reader can refuse early."""
    with (
        tarfile.open(path, "w")
        if path.suffix == ".tar"
        else tarfile.open(path, "w:gz", compresslevel=1)
    ) as archive:
        for name in (MANIFEST_NAME, SIGNATURE_NAME, *manifest.files):
            member, status = tarfile.TarInfo(name), (folder / name).stat()
            member.size, member.mtime = status.st_size, int(status.st_mtime)
            with (folder / name).open("rb") as file:
                archive.addfile(member, file)


def is_bundle(path: Path) -> bool:
    """Tell whether a file is an archive that holds a bundle's files and nothing else."""
    try:
        root, _ = _signature_files(path)
        with _opened(path) as files:
            names = {name.removeprefix(root).partition("/")[0] for name, _, _ in files}
    except (_BadArchive, ModelRejectedError):
        return False
    return is_only_a_bundle(names)


def unpack(path: Path, folder: Path, policy: Policy) -> None:
    """Unpack the files that a trusted manifest lists, at the sizes that it gives.

    No digest is compared here, so the caller must then have the gate check the folder.
    """
    try:
        root, signed = _signature_files(path)
        check = verify_manifest(signed[MANIFEST_NAME], signed[SIGNATURE_NAME], None, policy)
        attestations, findings = combined([check], required=True)
        if not attestations:
            raise refusal(path, *findings)
        _unpack_listed(path, root, attestations[0].pins, folder)
    except _BadArchive as error:
        raise refusal(path, Finding("bundle.bad-archive", f"The archive {error}.")) from None
    for name, data in signed.items():
        (folder / name).write_bytes(data)


def _signature_files(path: Path) -> tuple[str, dict[str, bytes]]:
    """Find the manifest and its signature, at the archive's top or in one folder of it.

    Returns that folder as a prefix, and the two files' contents by name.
    """
    found: dict[str, dict[str, bytes]] = {}
    with _opened(path) as files:
        for name, size, file in files:
            root, slash, base = name.rpartition("/")
            if base not in _CAPS or "/" in root:
                continue
            if size > _CAPS[base]:
                raise _BadArchive(f"holds an oversized {base}")
            signed = found.setdefault(root, {})
            if len(found) > 1:
                raise _BadArchive("holds more than one bundle")
            signed[base] = file.read()
            if len(signed) == len(_CAPS):
                return root + slash, signed
    raise refusal(path, Finding("signature.missing", "The archive holds no signed manifest."))


def _unpack_listed(path: Path, root: str, pins: Mapping[str, Pin], folder: Path) -> None:
    with _opened(path) as files:
        for name, size, file in files:
            if not name.startswith(root):
                raise _BadArchive(f"holds {quoted(name)} outside the bundle's folder")
            name = name.removeprefix(root)
            pin = pins.get(name)
            if pin is None and needs_no_signature(name):
                if size > MAX_MANIFEST_BYTES:
                    raise _BadArchive(f"holds an oversized {quoted(name)}")
            elif pin is None:
                message = f"{quoted(name)} is not in the signed manifest."
                raise refusal(path, Finding("signature.unlisted-file", message))
            elif size != pin.size:
                message = f"{quoted(name)} is {size:,} bytes long, but was signed at {pin.size:,}."
                raise refusal(path, Finding("signature.changed-file", message))
            else:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("xb") as copy:
                    shutil.copyfileobj(file, copy)


@contextmanager
def _opened(path: Path) -> Iterator[Iterator[tuple[str, int, IO[bytes]]]]:
    with path.open("rb") as raw:
        compressed = raw.peek(2).startswith(_GZIP_MAGIC)
        metered = _Metered(cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if compressed else raw)
        try:
            with tarfile.TarFile(fileobj=cast(IO[bytes], metered)) as archive:
                yield _files(archive, metered)
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
            raise _BadArchive(f"is not a whole tar file ({visible(str(error))})") from None


def _files(archive: tarfile.TarFile, metered: _Metered) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield each file's name, size and content, and refuse any member that is unsafe to unpack."""
    seen = set()
    for count, member in enumerate(archive, 1):
        name = member.name.removeprefix("./")
        if count > MAX_MEMBERS:
            raise _BadArchive(f"holds more than {MAX_MEMBERS:,} members")
        if member.size < 0 or len(member.pax_headers) > MAX_HEADER_FIELDS:
            raise _BadArchive("has a malformed header")
        if name != "." and (fault := path_fault(name)):
            raise _BadArchive(f"holds the path {quoted(name)}, which {fault}")
        if name in seen:
            raise _BadArchive(f"holds {quoted(name)} twice")
        seen.add(name)
        if member.isfile() and not member.issparse():
            metered.allowance = member.size
            with cast(IO[bytes], archive.extractfile(member)) as file:
                yield name, member.size, file
        elif not member.isdir():
            raise _BadArchive(f"holds {quoted(name)}, which is a link or a special file")
        metered.allowance = MAX_HEADER_BYTES
