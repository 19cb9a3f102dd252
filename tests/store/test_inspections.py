"""A warm pull skips the parsing of headers, but only while nothing that matters has changed."""

import os
import time
from pathlib import Path

import pytest

from modelvet_hub import ModelRejectedError, Policy, safe_snapshot_download, scan
from modelvet_hub.formats.inspection import Inspection
from modelvet_hub.formats.routing import NameHints
from modelvet_hub.gate import inspect
from modelvet_hub.model.listing import Entry
from modelvet_hub.store import inspections
from testkit import faults, models

WEIGHTS = models.safetensors(1 << 20)


@pytest.fixture
def parsed(hub, here, monkeypatch):
    """The sizes of the files that the checks were run on."""
    sizes, original = [], inspect.inspect_as

    def counted(readings, source, profile):
        sizes.append(source.size)
        return original(readings, source, profile)

    monkeypatch.setattr(inspect, "inspect_as", counted)
    hub.add("org/m", {"m.safetensors": WEIGHTS})
    return sizes


@pytest.mark.parametrize("where", [{}, {"local_dir": "out"}], ids=["cache", "local-dir"])
def test_a_header_is_parsed_once(parsed, where):
    for offline in (False, False, True):
        safe_snapshot_download("org/m", local_files_only=offline, **where)
    assert parsed == [len(WEIGHTS)]


@pytest.mark.parametrize("change", ["checks", "profile", "damage"])
def test_it_is_parsed_again_after_a_change_of(here, parsed, monkeypatch, change):
    safe_snapshot_download("org/m")
    if change == "checks":
        monkeypatch.setattr(inspections, "checker_version", lambda: "newer")
    if change == "damage":
        next(here.cache.glob("*/.modelvet/inspections-2/*")).write_text("[]")
    policy = Policy(profile="strict") if change == "profile" else None
    for _ in range(2):
        safe_snapshot_download("org/m", policy=policy)
    assert len(parsed) == 2


def test_a_header_that_was_changed_behind_a_receipts_back_is_read(parsed):
    weights = Path(safe_snapshot_download("org/m"), "m.safetensors")
    before = weights.stat()
    time.sleep(0.02)  # a tick of the filesystem's clock
    weights.write_bytes(b"\xff" * 8 + WEIGHTS[8:])
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ModelRejectedError):
        safe_snapshot_download("org/m")


def test_the_policy_judges_a_remembered_finding_afresh(hub, parsed):
    hub.add("org/m", {"m.pkl": models.CODE_PICKLE + bytes(100_000)})
    safe_snapshot_download("org/m", allow=["pickle.code"])
    with pytest.raises(ModelRejectedError, match=r"pickle\.code"):
        safe_snapshot_download("org/m")
    assert len(parsed) == 1


def test_a_wrong_reply_is_never_remembered(hub, here, parsed):
    hub.add("org/m", {"m.safetensors": b"\xff" * 8 + WEIGHTS[8:]})
    hub.faults.append(faults.on("cdn", faults.serve(WEIGHTS), times=1))
    with pytest.raises(ModelRejectedError):
        safe_snapshot_download("org/m")
    assert not list(here.cache.glob("*/.modelvet/inspections-2/*"))


def test_a_record_holds_only_for_the_same_reading_of_the_same_copy(tmp_path):
    (file := tmp_path / "m").touch()
    entry, readings = Entry("m", 1 << 20, "a" * 64), NameHints.of("m.gguf")
    cache = inspections.InspectionCache(tmp_path, "endpoint", "default")
    cache.put(entry, readings, seen := inspections.Inspected(Inspection("gguf"), None, 0), file)
    assert cache.get(entry, readings, file) == seen
    assert cache.get(entry, NameHints.of("m.pkl"), file) is None
    assert cache.get(entry, readings) is None


def test_scan_reads_the_file_itself(parsed):
    safe_snapshot_download("org/m")
    assert [len(repo.files) for repo in scan().repos] == [1] and len(parsed) == 2


@pytest.mark.parametrize("where", [{}, {"local_dir": "out"}], ids=["cache", "local-dir"])
def test_only_files_that_need_a_request_or_hashing_are_given_to_threads(
    hub, here, monkeypatch, where
):
    def threaded(**options):
        paths.clear()
        safe_snapshot_download("org/m", **where, **options)
        return sorted(paths)

    def noting(work, blobs, workers):
        paths.extend(names[0].path for names in blobs)
        for_each(work, blobs, workers)

    paths, for_each = [], inspect.for_each
    monkeypatch.setattr(inspect, "for_each", noting)
    hub.add("org/m", {"a.txt": b"1", "m.safetensors": WEIGHTS})
    assert threaded() == threaded(force_download=True) == ["a.txt", "m.safetensors"]
    assert threaded() == threaded(local_files_only=True) == []
    hub.add("org/m", {"a.txt": b"2", "m.safetensors": WEIGHTS})
    assert threaded() == ["a.txt"]
    next(here.home.parent.glob("**/receipts/*")).unlink()
    assert threaded() == ["m.safetensors"]
