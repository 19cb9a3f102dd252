"""Data is on the disk before its name or receipt is. These tests watch the real system calls."""

import errno
import os
import re
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from modelvet_hub.store import disk as disk_module
from modelvet_hub.store import staging
from testkit import models
from testkit.hub import Blob
from testkit.tensors import saved, weights

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot flush a folder")


def safetensors(size):
    header = models.safetensors_header({"weight": size})
    return Blob(header, len(header) + size)


FILES = {"config.json": "{}", "a/b/m.safetensors": safetensors(100_000)}
# What may be lost: it is made again, or checked before it is believed.
DISPENSABLE = re.compile(r"/(staging-1|receipts|inspections-2|\.?locks|assets)(/|$)")


def version_of(status):
    return status.st_ino, status.st_size, status.st_mtime_ns


class Disk:
    """Knows what a power cut could lose, and notes that at each call that gives a name."""

    def __init__(self, patch, root):
        self.flushed = set()  # versions of files
        self.unflushed_names = {}  # by the inode of their folder
        self.steps = []  # each new name, with the earlier ones that could still be lost
        self.faults = []
        self._root = root
        fsync = os.fsync

        def flush(descriptor):
            status = os.fstat(descriptor)
            fsync(descriptor)
            self.flushed.add(version_of(status))
            self.unflushed_names.pop(status.st_ino, None)

        patch.setattr(os, "fsync", flush)
        for name in ("rename", "replace", "symlink", "mkdir"):
            patch.setattr(os, name, self._watched(name, getattr(os, name)))

    def holds(self, file):
        return version_of(Path(file).stat()) in self.flushed

    def at_risk(self):
        return {name for names in self.unflushed_names.values() for name in names}

    def at_risk_when(self, pattern):
        """The names that could be lost at the moments when such a name was given."""
        found = [at_risk for name, at_risk in self.steps if re.search(pattern, name)]
        assert found, pattern
        return set().union(*found)

    def _watched(self, kind, call):
        def watched(*arguments, **options):
            name = Path(arguments[0 if kind == "mkdir" else 1]).absolute()
            is_kept = self._root in name.parents and not DISPENSABLE.search(str(name))
            is_rename = kind in ("rename", "replace")
            files = [] if not is_rename else [source := Path(arguments[0]), *source.rglob("*")]
            files = [f for f in files if not f.is_symlink() and (f.is_file() or any(f.glob("*")))]
            lost = [file for file in files if not self.holds(file)]
            at_risk = self.at_risk()
            call(*arguments, **options)
            if lost and is_kept and "/old/" not in str(name):
                self.faults.append(name)
            if kind != "mkdir":
                self.steps.append((str(name), at_risk))
            if is_kept and not re.search(r"/update-1/(old|new)$", str(name)):
                self.unflushed_names.setdefault(name.parent.stat().st_ino, set()).add(str(name))
            if is_rename and source.name == "update-1":
                self.unflushed_names.setdefault(source.parent.stat().st_ino, set()).add(str(source))

        return watched


@pytest.fixture
def watch(here, monkeypatch, tmp_path):
    """Starts watching. At the end of the test, all that was named must be on the disk."""
    disks = []
    yield lambda: disks.append(Disk(monkeypatch, tmp_path)) or disks[0]
    assert disks[0].steps and not disks[0].faults and not disks[0].at_risk()


def pull(machine, *arguments):
    done = machine.cli("pull", "org/m", *arguments)
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


def test_blobs_come_before_links_and_receipts_and_all_of_them_before_the_ref(hub, here, watch):
    hub.add("org/m", FILES)
    disk = watch()
    pull(here)
    assert not disk.at_risk_when("/refs/main$")
    assert not any("/blobs" in name for name in disk.at_risk_when("/snapshots/|/receipts/"))
    assert not any(name.endswith(".json") for name in disk.at_risk_when("/blobs/"))


def test_each_stage_of_a_local_update_is_flushed_before_the_next(hub, here, watch):
    hub.add("org/m", FILES)
    out = pull(here, "--local-dir", "out")
    hub.add("org/m", {"config.json": "{ }", "a/b/m.safetensors": safetensors(200_000)})
    disk = watch()
    pull(here, "--local-dir", "out")
    assert not disk.at_risk_when("/update-1/old/0$")
    assert not any("/old/" in name for name in disk.at_risk_when(f"^{out}/(config|a/)"))
    assert not disk.at_risk_when(r"/staging-1/update\.[^/]*$")


@pytest.mark.parametrize("place", [(), ("--local-dir", "out")], ids=["cache", "folder"])
def test_converted_files_are_flushed(hub, here, watch, place):
    hub.add("org/m", {"config.json": "{}", "pytorch_model.bin": saved(weights())})
    disk = watch()
    assert disk.holds(pull(here, "--convert", *place) / "model.safetensors")


def test_another_clients_file_is_flushed_before_it_gets_a_receipt_or_a_link(hub, here, watch):
    hub.add("org/m", FILES)
    files = [hf_hub_download("org/m", name) for name in FILES]
    disk = watch()
    pull(here)
    assert disk.holds(files[1]) and list(here.cache.glob("*/.modelvet/receipts/*"))
    hub.add("org/m", FILES | {"README.md": "new"})
    pull(here)
    assert disk.holds(files[0])


def test_a_users_file_is_flushed_before_it_gets_a_record(hub, here, watch):
    hub.add("org/m", FILES)
    Path("out").mkdir()
    Path("out/config.json").write_text("{}")
    disk = watch()
    assert disk.holds(pull(here, "--local-dir", "out") / "config.json")


def test_a_lock_file_is_flushed(hub, here, watch):
    hub.add("org/m", FILES)
    disk = watch()
    assert here.cli("lock", "org/m").returncode == 0
    assert disk.holds("modelvet.lock")


def test_a_move_to_another_filesystem_keeps_its_source_until_the_copy_is_flushed(
    watch, monkeypatch, tmp_path
):
    source, destination = tmp_path / "source", tmp_path / "other/destination"
    source.write_text("data")
    disk, replace, unlink, removed = watch(), os.replace, os.unlink, {}

    def within_one_folder(old, new):
        if Path(old).parent != Path(new).parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(old, new)

    monkeypatch.setattr(os, "replace", within_one_folder)
    monkeypatch.setattr(os, "unlink", lambda p: (removed.update({p: disk.at_risk()}), unlink(p)))
    disk_module.move(source, destination)
    assert destination.read_text() == "data" and removed[source] == set()


@pytest.mark.parametrize(("number", "code"), [(errno.EIO, 3), (errno.EINVAL, 0)])
def test_a_failed_flush_stops_a_pull_unless_the_filesystem_has_none(
    hub, here, monkeypatch, number, code
):
    def fail(descriptor):
        if os.fstat(descriptor).st_size > 100_000:
            raise OSError(number, os.strerror(number))

    hub.add("org/m", FILES)
    monkeypatch.setattr(os, "fsync", fail)
    assert here.cli("pull", "org/m").returncode == code
    assert bool(here.published()) == (code == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has sync_file_range")
def test_writeback_starts_while_a_file_is_still_arriving(tmp_path, monkeypatch):
    real, results, started = disk_module._sync_file_range(), [], []
    monkeypatch.setattr(
        disk_module, "_sync_file_range", lambda: lambda *a: results.append(real(*a))
    )
    staged = staging.StagedFile(tmp_path, "ab", 10 << 20)
    staged.open(None)
    staged.write(0, [bytes(1 << 20)] * 10, lambda _: started.append(len(results)))
    assert started[-1] == 1 and results == [0, 0]
