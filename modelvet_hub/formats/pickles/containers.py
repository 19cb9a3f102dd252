"""Finding the pickle in a file, whatever it is wrapped in."""

import tarfile
from typing import NamedTuple

from modelvet_hub.formats.inspection import Candidate
from modelvet_hub.formats.pickles import NAMED_AS_ARRAYS, NAMED_AS_PICKLE, ZIP_MAGIC, zips
from modelvet_hub.formats.pickles.plain_files import find_in_plain_file
from modelvet_hub.formats.pickles.streams import OutOfSight, OverCap, bounded
from modelvet_hub.formats.pickles.trace import Trace
from modelvet_hub.formats.pickles.zip_reader import AMBIGUOUS_DIRECTORY, Archive

_TORCH_TAR_MEMBERS = (b"sys_info\0", b"pickle\0", b"tensors\0", b"storages\0")


class Contents(NamedTuple):
    pickles: Trace | None
    keras: bool = False  # a zip can hold a Keras model, with or without a pickle


def look_inside(file: Candidate) -> Contents:
    suspect = bool(file.kind)  # a loader may hand it to an unpickler
    keras = False
    if file.head.startswith(ZIP_MAGIC):
        trace, keras = _in_zip(file, suspect=suspect)
    else:
        trace = find_in_plain_file(bounded(file.source), file.source.size, suspect=suspect)
    if _is_torch_tar(file.head, suspect=suspect or trace is not None):
        trace = trace or Trace()
        trace.oddity = "is a tar archive, which PyTorch opens as its oldest pickle format"
    if trace is None and not keras and file.kind == NAMED_AS_PICKLE:
        if file.recognised:  # torch.jit.load looks for a zip from the end, whatever comes first
            trace, _ = _in_zip(file, suspect=False)
        else:
            trace = Trace(oddity="is named as a pickle and cannot be read as one")
    return Contents(trace, keras)


def _in_zip(file: Candidate, *, suspect: bool) -> Contents:
    npz = file.kind == NAMED_AS_ARRAYS
    found = file.head.startswith(ZIP_MAGIC) and zips.starts_with_pickle(file.head)
    trace, keras = Trace(), False
    try:
        archive = Archive(file.source)
        keras = zips.is_keras(archive)
        if pickles := zips.pickle_members(archive):
            found = True
            zips.trace_checkpoint(archive, pickles, trace)
        elif found:
            trace.note("starts with a pickle that its zip directory leaves out")
        elif suspect and zips.trace_arrays(archive, trace, npz=npz):
            found = True
        elif member := zips.search_members(archive, suspect=suspect, npz=npz):
            return Contents(member, keras)
        elif suspect and not archive.directory_is_where_stated():
            raise OutOfSight(AMBIGUOUS_DIRECTORY)
    except OutOfSight as error:
        if isinstance(error, OverCap) and not found:
            trace.too_many = "arrays" if npz else "zip entries"
        else:
            trace.note(str(error))
        found = found or suspect
    return Contents(trace if found else None, keras)


def _is_torch_tar(head: bytes, *, suspect: bool) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    blocks = range(0, len(head), tarfile.BLOCKSIZE)
    return suspect or any(head.startswith(_TORCH_TAR_MEMBERS, start) for start in blocks)
