"""Reading, writing and moving ordinary files, so that neither a kill nor a power cut tears one.

A disk may store a rename before the data that was written earlier. So a file is flushed, then
renamed, and then its folder is flushed, before anything else comes to rely on the name.
"""

from __future__ import annotations

import errno
import os
import shutil
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePath, PureWindowsPath
from typing import TypeVar

from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.system.workers import check_cancelled, for_each

CHUNK_BYTES = 1 << 20
_FLUSHES_AT_ONCE = 16  # a filesystem serves those that wait together with one write of its journal
_CANNOT_FLUSH = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EROFS, errno.EBADF)
_SYNC_FILE_RANGE_WRITE = 2  # Linux
_F_BARRIERFSYNC = 85  # macOS: what was flushed reaches the medium before any later write
_P = TypeVar("_P", bound=PurePath)


def read_range(path: Path, start: int, end: int) -> Generator[bytes]:
    """Yield the bytes from `start` up to `end`, a chunk at a time."""
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while start < end:
            check_cancelled()
            chunk = file.read(min(CHUNK_BYTES, end - start))
            if not chunk:
                raise CouldNotCheck(f"{path} became shorter while it was being read.")
            start += len(chunk)
            yield chunk


def unique_suffix() -> str:
    return os.urandom(6).hex()


@contextmanager
def temporary_in(folder: Path) -> Iterator[Path]:
    """Give an unused name in a folder, and afterwards remove any file that still has it."""
    temporary = folder / f".{unique_suffix()}.tmp"
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Give a temporary name to write to. If the block succeeds, that file takes the path's place.

    The temporary file goes in `scratch`, for places where a stray file would be misread.
    """
    scratch = scratch or path.parent
    make_folder(scratch)
    with temporary_in(scratch) as temporary:
        yield temporary
        move(temporary, path)


def write_atomically(path: Path, text: str, scratch: Path | None = None) -> None:
    """Write a text file so that a reader sees either all of it or what was there before."""
    with replacing(path, scratch) as temporary:
        temporary.write_bytes(text.encode())


def write_unflushed(path: Path, text: str) -> None:
    """Write a record that only saves time. Its reader must take a damaged one for none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_in(path.parent) as temporary:
        temporary.write_bytes(text.encode())
        temporary.replace(path)


def write_if_absent(path: Path, text: str) -> None:
    """Write a marker file that nothing depends on. A failure is ignored."""
    with suppress(OSError), path.open("xb") as file:
        file.write(text.encode())


def move(source: Path, destination: Path) -> None:
    """Move a file so that it appears whole at its destination, and stays there."""
    move_all({source: destination})


def move_all(destinations: Mapping[Path, Path]) -> None:
    """Move each file to its destination. Many are flushed together, which is far quicker."""
    flush(filter(Path.is_file, destinations))
    for source, destination in destinations.items():
        rename(source, destination)
    flush_folders(destination.parent for destination in destinations.values())


def rename(source: Path, destination: Path) -> None:
    """Move a file, also to another filesystem. The caller flushes it first, then its folder."""
    make_folder(destination.parent)
    try:
        source.replace(destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with temporary_in(destination.parent) as copy:
            shutil.copy2(source, copy, follow_symlinks=False)
            flush([] if copy.is_symlink() else [copy])
            copy.replace(destination)
        flush_folders([destination.parent])
        source.unlink()


def make_folder(folder: Path) -> None:
    """Make a folder and those above it, and flush the name of each new one."""
    if not folder.is_dir():
        if folder.parent != folder:
            make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        flush_folders([folder.parent])


def flush(files: Iterable[Path]) -> None:
    """Wait until the contents of these files are on the disk."""
    for_each(_flush, list(files), _FLUSHES_AT_ONCE)


def flush_folders(folders: Iterable[Path]) -> None:
    """Wait until the names in these folders are on the disk. Windows offers no way to ask."""
    if sys.platform != "win32":
        flush(set(folders))


def start_flushing(descriptor: int, start: int, end: int) -> None:
    """Have Linux begin to write a range to the disk now, so that `flush` finds little left."""
    if sys.platform == "linux" and (sync_file_range := _sync_file_range()):
        sync_file_range(descriptor, start, end - start, _SYNC_FILE_RANGE_WRITE)


def _flush(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    except PermissionError:  # then we did not write it, or it is a folder that we may not list
        return
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # there, fsync leaves the data in the drive's own cache
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(descriptor, _F_BARRIERFSYNC)
    except OSError as error:
        if error.errno not in _CANNOT_FLUSH:
            raise
    finally:
        os.close(descriptor)


@cache
def _sync_file_range() -> Callable[[int, int, int, int], int] | None:
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        function = ctypes.CDLL(None).sync_file_range
        function.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]
        return function
    return None


def without_length_limit(path: _P) -> _P:
    """Spell an absolute path so that Windows allows over 260 characters in it and below it."""
    if not isinstance(path, PureWindowsPath) or path.drive.startswith("\\\\?\\"):
        return path
    text = str(path)
    is_share = text.startswith("\\\\")
    return type(path)(f"\\\\?\\UNC{text[1:]}" if is_share else f"\\\\?\\{text}")
