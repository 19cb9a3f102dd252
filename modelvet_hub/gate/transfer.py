"""The transfer step: bringing the accepted files into staging, and confirming them there."""

from __future__ import annotations

import errno
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from modelvet_hub.gate.context import Context
from modelvet_hub.gate.download import Download, FileFailed, Watcher, blaming, require_inspected
from modelvet_hub.gate.evidence import Evidence, Examined
from modelvet_hub.gate.parts import SMALLEST_PART_BYTES, PartQueue
from modelvet_hub.model.errors import WrongBytes
from modelvet_hub.model.observer import Observer
from modelvet_hub.model.wording import human_size, quoted
from modelvet_hub.store.locks import blob_locks
from modelvet_hub.store.staging import Leftovers, Range, StagedFile
from modelvet_hub.store.store import Store
from modelvet_hub.system.workers import ThreadGroup, for_each

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def staging(
    context: Context,
    known: Evidence,
    files: Sequence[Examined],
    store: Store,
    fresh: bool,
    watcher: Watcher | None,
) -> Iterator[list[Download]]:
    """Make room for each file that is not yet in place. What is not published is kept to resume."""
    commit = str(known.listing.commit)
    missing = [] if known.is_read_from(store) else _not_in_place(store, commit, files)
    if not missing:
        yield []
        return
    downloads: list[Download] = []
    large = (str(examined.file.entry.etag) for examined in missing if _is_large(examined))
    with store.receiving():
        _require_space(store, commit, missing)
        with blob_locks(store.locks, large, context.observer):
            if not fresh:
                missing = [_if_delivered_meanwhile(store, commit, each) for each in missing]
            leftovers = None if fresh else Leftovers(store.staging)
            try:
                for sharers in _by_destination(
                    store, commit, _not_in_place(store, commit, missing)
                ):
                    staged = _staged_file(store, commit, sharers[0], context.observer, fresh)
                    downloads.append(Download(sharers, staged, context.observer, watcher))
                    downloads[-1].open(leftovers)
                yield downloads
            except FileFailed as failed:
                # Only now have the other parts stopped, which would fail for want of the file.
                for download in downloads:
                    if isinstance(failed.error, WrongBytes) and download.paths == failed.paths:
                        download.discard()
                raise
            except OSError as error:
                if error.errno in _DISK_FULL:
                    for download in downloads:
                        download.staged.discard()
                raise
            finally:
                for download in downloads:
                    download.staged.set_aside()


def transfer(context: Context, downloads: Sequence[Download]) -> None:
    """Fetch every part that is missing, each on a thread of its own while it holds a connection."""
    if not (downloads := [download for download in downloads if not download.digests]):
        return
    sizes = {path: size for download in downloads for path, size in download.sizes.items()}
    sizes |= {d.entry.path: d.resumed + d.bytes_to_fetch for d in downloads}
    resumed = dict.fromkeys(sizes, 0) | {d.entry.path: d.resumed for d in downloads}
    context.observer.downloading(sizes, resumed)

    for download in downloads:
        if content := download.sharers[0].content:
            with blaming(download):
                download.write_kept(content())

    slots = context.client.download_slots
    parts = PartQueue(downloads, slots)

    def fetch(download: Download, part: Range) -> None:
        try:
            with blaming(download):
                download.fetch(*part)
        finally:
            slots.release()
        download.hash_prefix()  # the next part is already on its way

    with ThreadGroup() as threads:
        while not parts.is_empty():
            # The slot comes first, so that a part's size suits the connections that there are now.
            slots.acquire()
            try:
                threads.start(partial(fetch, *parts.take()))
            except Exception:
                slots.release()
                raise


def confirm(context: Context, downloads: Sequence[Download]) -> None:
    """Check each staged file's digest and inspected spans. A resumed one gets a second chance."""
    damaged = []

    def check(download: Download) -> None:
        try:
            with nullcontext() if download.resumed else blaming(download):
                download.confirm()
        except WrongBytes:
            damaged.append(download)

    for_each(check, [each for each in downloads if not each.digests], context.client.connections)
    if damaged:
        for download in damaged:
            name = quoted(download.entry.path)
            context.observer.notice(
                f"What an earlier run left of {name} is damaged. Starting over."
            )
            download.restart()
        transfer(context, damaged)
        confirm(context, damaged)


def _is_large(examined: Examined) -> bool:
    return examined.file.entry.size > SMALLEST_PART_BYTES


def _if_delivered_meanwhile(store: Store, commit: str, examined: Examined) -> Examined:
    """Whoever held the lock may have delivered the file, which must then be the inspected one."""
    entry = examined.file.entry
    if not _is_large(examined) or not (found := store.find(commit, entry)):
        return examined
    try:
        require_inspected(examined, found[0])
    except WrongBytes as error:
        raise FileFailed([entry.path], error) from None
    return replace(examined, file=replace(examined.file, copy=found[0]))


def _not_in_place(store: Store, commit: str, files: Sequence[Examined]) -> list[Examined]:
    return [
        examined
        for examined in files
        if not examined.file.conversion
        and not ((file := examined.file).copy and store.is_in_place(commit, file.entry, file.copy))
    ]


def _by_destination(store: Store, commit: str, files: Sequence[Examined]) -> list[list[Examined]]:
    groups: dict[tuple[Path, str | None, int], list[Examined]] = defaultdict(list)
    for examined in files:
        entry = examined.file.entry
        groups[store.destination(commit, entry), entry.etag, entry.size].append(examined)
    return list(groups.values())


def _staged_file(
    store: Store, commit: str, examined: Examined, observer: Observer, fresh: bool
) -> StagedFile:
    entry = examined.file.entry
    file = store.folder(commit) / entry.path
    # Another run may have published the right file just now, or a server may have evicted it.
    if not fresh and file.exists() and not store.find(commit, entry) and file.exists():
        observer.notice(f"Replacing {quoted(entry.path)}, which differs from the Hub's.")
    return StagedFile(store.staging, str(entry.etag), entry.size)


def _require_space(store: Store, commit: str, missing: Sequence[Examined]) -> None:
    entries = [sharers[0].file.entry for sharers in _by_destination(store, commit, missing)]
    leftovers = Leftovers(store.staging)
    needed = sum(e.size - leftovers.resumable_bytes(str(e.etag), e.size) for e in entries)
    require_free_space(store, commit, needed, "the download")


def require_free_space(store: Store, commit: str, needed: int, what: str) -> None:
    """Raise OSError unless staging has room for `needed` more bytes."""
    usage = shutil.disk_usage(store.staging)
    if usage.total and needed > usage.free:  # some network filesystems report only zeros
        raise OSError(
            errno.ENOSPC,
            f"There is not enough disk space: {what} needs {human_size(needed)}, and "
            f"{human_size(usage.free)} is free at {store.folder(commit)}.",
        )
