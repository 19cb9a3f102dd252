"""The pickles inside a zip archive: a PyTorch checkpoint, a NumPy .npz or anything else."""

import re
from contextlib import suppress
from zipfile import ZipInfo

from modelvet_hub.formats.pickles import (
    NPY_MAGIC,
    PICKLE_NAME,
    PICKLE_PROTOCOL,
    ZIP_MAGIC,
    by_name,
    may_start,
)
from modelvet_hub.formats.pickles.arrays import trace_array
from modelvet_hub.formats.pickles.bare import trace_pickles
from modelvet_hub.formats.pickles.plain_files import find_in_plain_file
from modelvet_hub.formats.pickles.streams import OutOfSight, in_memory, too_large
from modelvet_hub.formats.pickles.trace import Trace
from modelvet_hub.formats.pickles.zip_reader import Archive
from modelvet_hub.model.wording import quoted

MAX_PICKLE_MEMBERS = 4
MAX_ARRAYS = 20_000
MAX_ARRAY_HEADER_TOTAL = 4 << 20
# How far the search by content goes, since a zip of data can have any number of members.
MAX_SEARCHED_MEMBERS = 1000
MAX_SEARCH_REQUESTS = 32

_TORCH_RECORD = re.compile(
    r"data\.pkl|data/[^/]+|version|byteorder|\.format_version|\.storage_alignment"
    r"|\.data/(serialization_id|version)"
)


def is_keras(archive: Archive) -> bool:
    names = {member.filename for member in archive.members}
    return "config.json" in names and any(name.startswith("model.weights.") for name in names)


def starts_with_pickle(head: bytes) -> bool:
    """Whether the first member of the zip that starts with `head` is named as a pickle."""
    return head[30 : 30 + int.from_bytes(head[26:28], "little")].lower().endswith(b".pkl")


def pickle_members(archive: Archive) -> list[ZipInfo]:
    """List the members named *.pkl. An extra field can rename a member for some readers only."""
    return [
        member
        for member in archive.members
        if any(name.lower().endswith(".pkl") for name in (member.filename, member.orig_filename))
    ]


def trace_checkpoint(archive: Archive, pickles: list[ZipInfo], trace: Trace) -> None:
    """Trace the `pickles`, and note whatever sets the zip apart from a plain checkpoint."""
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
        if not (inside and _TORCH_RECORD.fullmatch(member.filename.removeprefix(folder))):
            trace.note(f"holds {quoted(member.filename)}, which is no part of a plain checkpoint")
    if len(pickles) > 1:
        trace.note("holds other pickles than a checkpoint's one")

    for member in pickles[:MAX_PICKLE_MEMBERS]:
        if not archive.header_agrees(member):
            trace.note(f"has zip headers that disagree about {quoted(member.filename)}")
        trace_pickles(in_memory(archive.read_checked(member)), trace)

    for key, length in trace.storages.items():
        record = records.get(f"data/{key}")
        if record is None or record.file_size != length:
            trace.note(f"has tensor data of another size than it declares ({quoted(key)})")


def trace_arrays(archive: Archive, trace: Trace, *, npz: bool) -> bool:
    """Return whether an array holds a pickle. Every array is read, as NumPy may load any."""
    members = [m for m in archive.members if npz or m.filename.lower().endswith(".npy")]
    if len(members) > MAX_ARRAYS:
        raise too_large()
    headers = 0
    for member in members:
        fetch = archive.content(member)
        prefix = fetch(0, 10)
        if prefix.startswith(NPY_MAGIC):
            headers += int.from_bytes(prefix[8:], "little")
            if headers > MAX_ARRAY_HEADER_TOTAL:
                raise too_large()
            if trace_array(fetch, trace):
                return True
    return False


def search_members(archive: Archive, *, suspect: bool, npz: bool) -> Trace | None:
    """Return the trace of the first member whose content is a pickle, whatever its name."""
    files = [member for member in archive.members if not member.is_dir() or member.file_size]
    alone = len(files) == 1 and not npz  # pandas unpickles a zip's only member, under any name
    if npz:  # `trace_arrays` has read these
        files = [member for member in files if not member.filename.endswith(".npy")]
    files.sort(key=lambda member: by_name(member.filename.lower()) is None)  # likeliest first
    last_request = archive.requests + MAX_SEARCH_REQUESTS
    for member in files[:MAX_SEARCHED_MEMBERS]:
        if archive.requests >= last_request:
            break
        with suppress(OutOfSight):  # a member that cannot be opened must not hide the next
            if trace := _in_member(archive, member, suspect=suspect and alone):
                name = quoted(member.filename)
                trace.oddity = f"is a zip archive that holds the pickle {name}"
                return trace
    return None


def _in_member(archive: Archive, member: ZipInfo, *, suspect: bool) -> Trace | None:
    fetch = archive.content(member)
    start, named = fetch(0, 512), bool(PICKLE_NAME.search(member.filename.lower()))
    if start.startswith(ZIP_MAGIC):
        return Trace() if named or starts_with_pickle(start) else None
    if not (suspect or may_start(start)):
        return None
    trace = find_in_plain_file(fetch, member.file_size, suspect=suspect, packed=True)
    # A name is not enough, since a wheel's .pth is a list of folders.
    return trace or (Trace() if named and PICKLE_PROTOCOL.match(start) else None)
