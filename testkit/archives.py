"""Tar archives and compressed files, as the standard library and zstd write them."""

import bz2
import gzip
import io
import lzma
import sys
import tarfile
import zlib
from functools import partial

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {
    "gz": partial(gzip.compress, compresslevel=1, mtime=0),
    "bz2": partial(bz2.compress, compresslevel=1),
    "xz": partial(lzma.compress, preset=0),
    "lzma": partial(lzma.compress, format=lzma.FORMAT_ALONE, preset=0),
    "z": zlib.compress,
    "zst": zstd.compress,
}


def tar_of(members, tar_format=tarfile.PAX_FORMAT) -> bytes:
    """Each member is a name and bytes, and perhaps a dict of other fields for its header."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tar_format) as archive:
        for name, data, *fields in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            for field, value in dict(*fields).items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
