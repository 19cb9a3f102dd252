"""PyTorch's zip checkpoint: one folder with the pickle `data.pkl` and a record for each storage."""

import re
import stat
from collections.abc import Sequence
from zipfile import ZipInfo

from modelvet_hub.formats.containers.zip_reader import Zip
from modelvet_hub.formats.pickles.streams import Stream
from modelvet_hub.formats.pickles.trace import Trace
from modelvet_hub.formats.pickles.walker import trace_pickles
from modelvet_hub.formats.sources import InMemory
from modelvet_hub.model.wording import quoted

_MAIN_PICKLE = re.compile(r"[^/]*/data\.pkl", re.IGNORECASE)
_VERSION = re.compile(r"[^/]*/(\.data/)?version")
_PLAIN_RECORD = re.compile(
    r"data\.pkl|data/[^/]+|version|byteorder|\.format_version|\.storage_alignment"
    r"|\.data/(serialization_id|version)"
)
_TORCHSCRIPT_RECORD = re.compile(r"constants/\d+|code/.*\.(py|debug_pkl)")
_DOTS_OR_DRIVE = re.compile(r"\.\.|\\|^/|^.:")
_TRACED_PICKLES = 4  # one more than the first already makes the file no plain checkpoint


def starts_with_pickle(head: bytes) -> bool:
    """Whether this is the start of a zip whose first member is named as a pickle."""
    name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return head.startswith(b"PK\x03\x04") and name.lower().endswith(b".pkl")


def is_checkpoint(members: Sequence[ZipInfo]) -> bool:
    """Whether PyTorch would load from this zip, as a checkpoint, a script or a package."""
    pickles = _pickles(members)
    return any(_MAIN_PICKLE.fullmatch(member.filename) for member in pickles) or bool(
        pickles and any(_VERSION.fullmatch(member.filename) for member in members)
    )


def other_members(members: Sequence[ZipInfo]) -> list[ZipInfo]:
    """List the members that are not PyTorch's own records, or whose paths need a closer look."""

    traced = _pickles(members)[:_TRACED_PICKLES]

    def is_record(member: ZipInfo) -> bool:
        record = member.filename.partition("/")[2]
        known = _PLAIN_RECORD.fullmatch(record) or _TORCHSCRIPT_RECORD.fullmatch(record)
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        odd_path = any(map(_DOTS_OR_DRIVE.search, (member.filename, member.orig_filename)))
        return bool(known or member in traced) and not (is_link or odd_path)

    return [member for member in members if not is_record(member)]


def trace_checkpoint(archive: Zip, trace: Trace) -> None:
    """Trace the pickles, and note whatever sets the zip apart from a plain checkpoint."""
    pickles = _pickles(archive.members)
    folder = pickles[0].filename.partition("/")[0] + "/"
    records = {member.filename.removeprefix(folder): member for member in archive.members}
    if "constants.pkl" in records or any(name.startswith("code/") for name in records):
        trace.torchscript = True
        trace.note("holds TorchScript code")
    if pickles[0].filename.lower() != f"{folder}data.pkl".lower():
        trace.note(f"is a zip archive that holds the pickle {quoted(pickles[0].filename)}")
    for disagreement in archive.disagreements():
        trace.note(disagreement)
    for member in archive.members:
        inside = member.filename.startswith(folder)
        if not (inside and _PLAIN_RECORD.fullmatch(member.filename.removeprefix(folder))):
            trace.note(f"holds {quoted(member.filename)}, which is no part of a plain checkpoint")
    if len(pickles) > 1:
        trace.note("holds other pickles than a checkpoint's one")

    for member in pickles[:_TRACED_PICKLES]:
        if not archive.header_agrees(member):
            trace.note(f"has zip headers that disagree about {quoted(member.filename)}")
        trace_pickles(Stream(InMemory(archive.read_checked(member))), trace)

    for key, length in trace.storages.items():
        record = records.get(f"data/{key}")
        if record is None or record.file_size != length:
            trace.note(f"has tensor data of another size than it declares ({quoted(key)})")


def _pickles(members: Sequence[ZipInfo]) -> list[ZipInfo]:
    """List the members named *.pkl. An extra field can rename a member for some readers only."""
    return [
        member
        for member in members
        if any(name.lower().endswith(".pkl") for name in (member.filename, member.orig_filename))
    ]
