"""Containers: zip and tar archives, and compressed streams.

A container yields its members as sources, and each goes through the table of formats again
(`members.py`). Nothing is extracted. `zips.py`, `tars.py` and `compressed.py` are the checks.
"""

import re
import struct

from modelvet_hub.formats import pickles
from modelvet_hub.formats.format import Format
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "archive.unsafe-path",
        "Archive member outside the archive's folder",
        "Unpacking a member whose path is absolute or has '..' in it can overwrite any file that "
        "you can write to (CVE-2007-4559).",
        "Take the files from another publisher, or unpack them with a tool that skips such paths.",
        waivable=True,
    ),
    Rule(
        "archive.link",
        "Link or device in an archive",
        "Once a link is unpacked, a loader reads your own files through it, and a later member "
        "can overwrite them.",
        "Take the files from another publisher, or unpack them with a tool that skips links.",
        waivable=True,
    ),
    Rule(
        "archive.unreadable",
        "Archive that could not be checked",
        "An archive that is damaged, encrypted or nested too deeply here may still open in "
        "another tool, and its members could be anything.",
        "Ask the publisher for the plain files, or unpack it yourself and scan the folder.",
        waivable=True,
    ),
)

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # NumPy accepts either
TAR_BLOCK = 512
# Each group names a method. joblib writes bare zlib and the old LZMA format too.
COMPRESSION = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zlib>\x78)|(?P<bz2>BZh)|(?P<xz>\xfd7zXZ)|(?P<lzma>\x5d\x00)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|z|bz2|xz|lzma|zst|zstd)\Z|\.(tgz|tbz2?|txz|tzst)\Z")
_OCTAL = re.compile(rb"\s*([0-7]+)\s*(\0|\Z)")
_SIGNED_TAR_HEADER = struct.Struct("148b8x356b")


def unpacked_name(name: str) -> str | None:
    """Return the name of a compressed file's content, such as `a.tar` for `a.tar.gz` or `a.tgz`."""
    suffix = _COMPRESSION_SUFFIX.search(name.lower())
    return name[: -len(suffix[0])] + (".tar" if suffix[2] else "") if suffix else None


def is_tar_header(block: bytes) -> bool:
    """Whether these bytes start with a tar header. Old ones have no magic, only a checksum."""
    stated = _OCTAL.match(block[148:156])
    if not stated or len(block) < TAR_BLOCK:
        return False
    checksum = int(stated[1], 8) - 8 * ord(" ")  # the field itself counts as spaces
    if checksum == sum(block[:148]) + sum(block[156:TAR_BLOCK]):
        return True
    return bool(checksum == sum(_SIGNED_TAR_HEADER.unpack_from(block)))


def _zip_by_name(name: str) -> str | None:
    if name.endswith((".zip", ".npz", ".keras")):
        return "zip"
    return "checkpoint" if pickles.by_name(name) == pickles.NAMED_AS_PICKLE else None


# An archive that is refused for a pickle can be left out, as that pickle could.
ZIP = Format(
    "zip",
    f"{__name__}.zips",
    _zip_by_name,
    lambda head: head.startswith(ZIP_MAGIC),
    rules=RULES,
    code_rules=pickles.FORMAT.code_rules,
    container=True,
)
TAR = Format(
    "tar",
    f"{__name__}.tars",
    lambda name: "tar" if name.endswith((".tar", ".nemo")) else None,
    is_tar_header,
    code_rules=pickles.FORMAT.code_rules,
    container=True,
    may_be_compressed=True,
)
COMPRESSED = Format(
    "compressed",
    f"{__name__}.compressed",
    by_content=lambda head: bool(COMPRESSION.match(head)),
    container=True,
)
