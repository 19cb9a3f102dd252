"""The convert step: writing confirmed checkpoints as safetensors, between confirm and publish.

The results are written in staging. The store then publishes them in place of their sources, which
are deleted with the rest of staging.
"""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from modelvet_core import DEFAULT, STRICT, Profile
from modelvet_hub.formats.inspection import Inspection
from modelvet_hub.gate.context import Context
from modelvet_hub.gate.decide import Verdict, decide
from modelvet_hub.gate.download import Download
from modelvet_hub.gate.evidence import Examined
from modelvet_hub.gate.reader import Reader
from modelvet_hub.gate.transfer import require_free_space
from modelvet_hub.model.conversion import Conversion
from modelvet_hub.model.errors import CouldNotCheck
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Entry
from modelvet_hub.model.reports import Outcome, RepoReport
from modelvet_hub.model.wording import counted
from modelvet_hub.store.conversions import ConvertingStore
from modelvet_hub.store.disk import read_range, start_flushing
from modelvet_hub.store.staging import own_folder
from modelvet_hub.store.store import Store
from modelvet_hub.system.workers import check_cancelled

_WRITEBACK_BYTES = 8 << 20


@contextmanager
def converting(
    context: Context, verdict: Verdict, store: Store, downloads: Sequence[Download]
) -> Iterator[Verdict]:
    """Convert what the verdict says to, and yield it with the results. It may now be a refusal."""
    planned = {file.path: file.converted for file in verdict.report.files if file.converted}
    if not planned:
        yield verdict
        return
    assert isinstance(store, ConvertingStore)  # any other would publish the pickles
    if verdict.evidence.listing.commit is None:
        raise CouldNotCheck("The folder does not say which commit it holds. Pull it while online.")
    files = dict(verdict.evidence.files)
    todo = [path for path in planned if not _is_in_place(store, files[path])]
    if not todo:
        yield verdict
        return
    confirmed = {path: download for download in downloads for path in download.paths}
    profile = STRICT if context.policy.profile == "strict" else DEFAULT
    folder, place_of = own_folder(store.staging, "converting"), store.conversions.place_of

    def convert(path: str, staged: Path) -> None:
        from modelvet_hub.convert.values import Unconvertible

        examined = files[path]
        try:
            done = _stage(examined, confirmed.get(path), planned[path].path, staged, profile)
        except Unconvertible as reason:
            finding = Finding("convert.failed", f"It cannot be converted, because it {reason}.")
            files[path] = replace(examined, inspection=Inspection("pickle", (finding,)))
        else:
            done = replace(done, file=place_of(done.result), staged=staged)
            file = replace(examined.file, conversion=done)
            files[path] = replace(examined, file=file, sha256=done.source_sha256)

    with store.receiving():
        needed = sum(planned[path].size or 0 for path in todo)
        require_free_space(store, verdict.evidence.listing.commit, needed, "the conversion")
        if count := sum(not files[path].file.conversion for path in todo):
            context.observer.hint(f"Converting {counted(count, 'file')} to safetensors.")
        try:
            folder.mkdir()
            for number, path in enumerate(todo):  # one at a time, which bounds the memory
                convert(path, folder / str(number))
            verdict = decide(replace(verdict.evidence, files=files), context.policy)
            if verdict.report.outcome is not Outcome.ACCEPTED:
                _discard(confirmed, planned)
            yield verdict
            _discard(confirmed, planned)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def delivered_to(store: Store, report: RepoReport) -> Path:
    """Return the folder that holds a report's files once they are published."""
    if isinstance(store, ConvertingStore) and any(file.converted for file in report.files):
        return store.converted_folder(str(report.commit))
    return store.folder(report.commit)


def _is_in_place(store: ConvertingStore, examined: Examined) -> bool:
    done = examined.file.conversion
    return done is not None and done.file == store.conversions.place_of(done.result)


def _discard(confirmed: dict[str, Download], paths: Iterable[str]) -> None:
    """Delete the sources, which would otherwise be kept in staging for a later run to resume."""
    for path in confirmed.keys() & paths:
        confirmed[path].staged.discard()


def _stage(
    examined: Examined, download: Download | None, name: str, target: Path, profile: Profile
) -> Conversion:
    """Write one file's conversion to `target`, from its download or else from a copy on disk."""
    from modelvet_hub.convert.checkpoint import read_checkpoint
    from modelvet_hub.convert.index import converted_index
    from modelvet_hub.convert.writer import data_of, header_of, require_valid

    file, entry = examined.file, examined.file.entry
    if file.conversion:  # a local folder takes it from the cache
        shutil.copyfile(file.conversion.file, target)
        return file.conversion
    source = download.staged.path if download else file.copy
    assert source and examined.inspection
    sha256 = download.digests.sha256 if download and download.digests else file.sha256
    sha256 = sha256 or file.hash()
    pieces: Iterable[bytes | bytearray]
    if shards := examined.inspection.facts.get("index", {}):
        pieces = [converted_index(source.read_bytes(), entry.path, sha256)]
    else:
        checkpoint = read_checkpoint(Reader(entry, partial(read_range, source), [], cheap=True))
        header = header_of(checkpoint, entry.path, sha256)
        require_valid(header, sum(tensor.size for tensor in checkpoint.tensors.values()), profile)
        pieces = chain([header], data_of(checkpoint, source, target.parent))
    listed = Entry(entry.path, entry.size, entry.etag or sha256, entry.lfs)
    return Conversion(listed, sha256, _write(pieces, name, target), target, shards)


def _write(pieces: Iterable[bytes | bytearray], name: str, target: Path) -> Entry:
    """Write a file, while another thread hashes it. Each takes about as long as the other."""
    digest = hashlib.sha256()
    with target.open("xb") as file, ThreadPoolExecutor(1) as hasher:
        hashing, flushing = hasher.submit(digest.update, b""), 0
        for piece in pieces:
            check_cancelled()
            earlier, hashing = hashing, hasher.submit(digest.update, piece)
            file.write(piece)
            if (end := file.tell()) - flushing >= _WRITEBACK_BYTES:
                start_flushing(file.fileno(), flushing, end)
                flushing = end
            earlier.result()
        hashing.result()
        return Entry(name, file.tell(), digest.hexdigest(), lfs=True)
