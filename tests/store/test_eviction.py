"""A cache that is kept under a size limit."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub as hf
import pytest

from modelvet_hub import safe_snapshot_download, scan
from modelvet_hub.store.cache import CacheStore
from modelvet_hub.store.eviction import STALLED_SECONDS, CacheContents, open_in_use
from testkit import models

FILES = {f"{name}.safetensors": models.safetensors(100_000, n) for n, name in enumerate("abc")}
SIZE = len(FILES["a.safetensors"])


def evict(root, max_bytes, keep_seconds=0):
    """Return the bytes that are left, and those that were freed."""
    (contents := CacheContents(root)).count()
    freed = contents.shrink(max_bytes, keep_seconds).bytes_freed
    return contents.size, freed


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.fixture(params=["links", "real files"])
def snapshot(request, hub, here, monkeypatch):
    """Three files, of which `a` was used longest ago and `c` last."""
    monkeypatch.setattr(CacheStore, "_uses_links", request.param == "links")
    hub.add("org/m", FILES)
    folder = Path(safe_snapshot_download("org/m"))
    for name, seconds in zip(FILES, (300, 200, 100), strict=True):
        age(folder / name, seconds)
    return folder


def kept(snapshot):
    return "".join(sorted(path.stem for path in snapshot.glob("*")))


def test_the_oldest_file_goes_with_its_link_and_receipt(hub, here, snapshot):
    assert evict(here.cache, 3 * SIZE) == (3 * SIZE, 0)
    assert evict(here.cache, 3 * SIZE - 1) == (2 * SIZE, SIZE)
    assert kept(snapshot) == "bc" and len(list(here.cache.glob("*/.modelvet/receipts/*"))) == 2
    assert scan().outcome == "accepted" and not hf.scan_cache_dir(here.cache).warnings
    assert here.cli("pull", "org/m", env={"HF_HUB_OFFLINE": "1"}).returncode == 3
    hub.log.clear()
    safe_snapshot_download("org/m")
    assert kept(snapshot) == "abc" and hub.bytes_sent() == SIZE


def test_use_makes_a_file_the_newest_and_keeps_its_modification_time(here, snapshot):
    weights = snapshot / "a.safetensors"
    modified = weights.stat().st_mtime_ns
    open_in_use(weights).close()
    evict(here.cache, SIZE)
    assert kept(snapshot) == "a" and weights.stat().st_mtime_ns == modified


def test_files_in_use_or_used_lately_are_spared(here, snapshot):
    with open_in_use(snapshot / "a.safetensors"):
        age(snapshot / "a.safetensors", 300)
        assert evict(here.cache, 0, keep_seconds=150) == (2 * SIZE, SIZE)
    assert kept(snapshot) == "ac"
    assert evict(here.cache, 0) == (0, 2 * SIZE)


def test_servers_that_evict_at_once_leave_no_broken_link(here, snapshot):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: evict(here.cache, 0), range(4)))
    assert sum(freed for _, freed in results) == 3 * SIZE and kept(snapshot) == ""


def test_unfinished_downloads_count_and_go_unless_they_may_be_running(tmp_path):
    root = tmp_path / "models--org--m/.modelvet/staging-1"
    idle = {"ab.any.0.x": 0, "ab.other.7.live": 60, "ab.other.8.dead": STALLED_SECONDS + 60}
    for name, seconds in idle.items():
        (root / name).mkdir(parents=True)
        (root / name / "data").write_bytes(bytes(10))
        age(root / name / "data", seconds)
    assert evict(tmp_path, 0) == (10, 20)
    assert [path.name for path in root.iterdir()] == ["ab.other.7.live"]


def test_a_repo_goes_with_its_last_file_but_a_quarantine_stays(hub, here, snapshot):
    hub.add("org/held", FILES)
    held = Path(safe_snapshot_download("org/held")).parents[1] / ".modelvet/quarantine/item"
    converted = snapshot.parents[1] / ".modelvet/converted-1/blobs" / ("a" * 64)
    for file in (held, converted):
        file.parent.mkdir(parents=True)
        file.write_bytes(bytes(10))
    assert evict(here.cache, 0) == (0, 6 * SIZE + 10)
    assert sorted(here.cache.glob("models*/**/*")) == sorted([held, *held.parents[:2]])
    assert not snapshot.parents[1].exists()


def test_a_file_that_was_used_after_the_count_is_spared(here, snapshot):
    (contents := CacheContents(here.cache)).count()
    open_in_use(snapshot / "a.safetensors").close()
    contents.shrink(2 * SIZE)
    assert kept(snapshot) == "ac"
