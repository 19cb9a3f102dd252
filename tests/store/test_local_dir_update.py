"""An update of a local folder is all or nothing, whatever stops it."""

import errno
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub as hf
import pytest

from modelvet_hub import safe_hf_hub_download, safe_snapshot_download, scan
from modelvet_hub.store.local_dir import LocalDirStore
from testkit import models
from testkit.machine import words

LONG = "n" * 250 + ".txt"
OLD = {
    "config.json": b'{"v": 1}',
    "m.safetensors": models.safetensors(100_000, 1),
    "same.txt": b"same",
    "was-folder/deep/a.txt": b"a",
    "was-file": b"file",
    LONG: b"long 1",
}
NEW = {
    "config.json": b'{"v": 2}',
    "m.safetensors": models.safetensors(100_000, 2),
    "same.txt": b"same",
    "was-folder": b"now a file",
    "was-file/b.txt": b"b",
    LONG: b"long 2",
}
UPDATE = "out/.cache/huggingface/modelvet/update-1"


def pull(folder="out", **options):
    return safe_snapshot_download("org/m", local_dir=folder, **options)


def contents(folder="out"):
    files = {p.relative_to(folder).as_posix(): p for p in Path(folder).rglob("*") if p.is_file()}
    return {name: p.read_bytes() for name, p in files.items() if not name.startswith(".cache")}


@pytest.fixture
def commits(hub, here):
    """`out` holds the old commit, and the branch has moved to the new one."""
    old = hub.add("org/m", OLD)
    pull()
    return old, hub.add("org/m", NEW)


def before_each_rename(patch, action):
    """Call `action` with the destination of each rename that is about to be made."""

    def watched(rename):
        return lambda source, destination: (action(destination), rename(source, destination))

    for name in ("rename", "replace"):
        patch.setattr(os, name, watched(getattr(os, name)))


def test_folders_become_files_and_long_names_are_updated(hub, commits):
    pull()
    assert contents() == NEW and not Path(UPDATE).exists()
    hub.log.clear()
    pull(local_files_only=True, revision=commits[1])
    pull()
    assert hub.bytes_sent() == 0 and scan("out", hash=True).outcome == "accepted"
    pull(revision=commits[0])
    assert contents() == OLD


def test_a_kill_at_any_moment_leaves_no_mix_and_the_next_pull_ends_it(commits, monkeypatch):
    states = []  # a copy of the folder is what a kill at that moment would leave

    def copy_folder(_):
        states.append(shutil.copytree("out", f"state-{len(states)}"))

    with monkeypatch.context() as patch:
        before_each_rename(patch, copy_folder)
        pull()
    halfway = 0
    for state in states:
        found = contents(state)
        assert found.items() <= OLD.items() or found.items() <= NEW.items()
        if found not in (OLD, NEW):
            halfway += 1
            assert scan(state).outcome == "error"
            with pytest.raises(OSError, match="interrupted"), monkeypatch.context() as patch:
                patch.setattr(LocalDirStore, "recover", lambda *_: None)  # as if read-only
                pull(state, local_files_only=True)
        pull(state, local_files_only=True)
        assert contents(state) in (OLD, NEW) and scan(state, hash=True).outcome == "accepted"
    assert halfway > 8


KILL_HALFWAY = """
import os, sys
def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("out/m.safetensors"):
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
from modelvet_hub.cli.app import main
main()
"""


def test_a_real_kill_costs_no_second_download(hub, here, commits):
    arguments = ("pull", "org/m", "--local-dir", "out")
    assert here.python("-c", KILL_HALFWAY, *arguments).returncode == -9
    halfway = contents()
    dry = here.cli(*arguments, "--dry-run", env={"HF_HUB_OFFLINE": "1"})
    assert dry.returncode == 3 and contents() == halfway != NEW
    hub.log.clear()
    done = here.cli(*arguments)
    assert done.returncode == 0 and "interrupted update" in words(done.stderr)
    assert contents() == NEW and hub.bytes_sent() == 0


@pytest.mark.parametrize("stop", [OSError(errno.EIO, "Broken"), KeyboardInterrupt()], ids=repr)
def test_an_error_at_any_step_undoes_the_update(commits, monkeypatch, stop):
    for step in range(100):
        left = [step]

        def fail(destination, left=left):
            if not re.search(
                "/(trees|listings|receipts|inspections-2|staging-1)/", str(destination)
            ):
                left[0] -= 1
                if left[0] == -1:
                    raise stop

        with monkeypatch.context() as patch:
            before_each_rename(patch, fail)
            try:
                pull()
                break
            except type(stop):
                assert contents() == OLD and not Path(UPDATE).exists()
        pull(local_files_only=True, revision=commits[0])
    assert step > 15 and contents() == NEW


def test_an_undone_update_keeps_its_downloads(hub, here, monkeypatch):
    weights = models.safetensors(3 << 20)
    hub.add("org/m", {"m.safetensors": weights})

    def in_use(destination):
        if Path(destination).name == "m.safetensors":
            raise PermissionError(errno.EACCES, "The file is in use")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="in use"):
        before_each_rename(patch, in_use)
        pull()
    hub.log.clear()
    pull()
    assert contents() == {"m.safetensors": weights} and hub.bytes_sent() < 1 << 20


@pytest.mark.parametrize("own", ["was-folder/notes.txt", "was-folder/deep/a.txt", "was-file"])
def test_the_users_own_work_is_never_removed_to_make_room(commits, own):
    Path("out", own).write_bytes(b"mine")
    os.utime(Path("out", own), (2**32, 2**32))
    with pytest.raises(OSError, match=f"'{own}' is in its way"):
        pull()
    assert contents() == OLD | {own: b"mine"}


def test_files_of_two_commits_are_an_error_offline(hub, commits):
    safe_hf_hub_download("org/m", "config.json", local_dir="out")
    for revision in ("main", *commits):
        with pytest.raises(OSError, match="another commit"):
            pull(local_files_only=True, revision=revision)
    safe_hf_hub_download("org/m", "config.json", local_dir="out", local_files_only=True)
    pull()
    pull(local_files_only=True)


@pytest.mark.parametrize("whole", [True, False])
def test_a_mix_that_the_stock_client_made_is_an_error_too(hub, here, whole):
    hub.add("org/m", {"a.txt": b"1", "b.txt": b"1"})
    hf.snapshot_download("org/m", local_dir="out", allow_patterns=None if whole else "a.txt")
    hub.add("org/m", {"a.txt": b"2", "b.txt": b"2"})
    hf.hf_hub_download("org/m", "b.txt", local_dir="out")
    with pytest.raises(OSError, match="another commit"):
        pull(local_files_only=True)


def test_a_file_that_the_release_was_replacing_is_an_error_offline(commits):
    Path("out/.cache/huggingface/download/config.json.metadata").write_text("")
    with pytest.raises(OSError, match="interrupted"):
        pull(local_files_only=True)


def test_a_file_that_the_repo_dropped_stays_and_is_named(hub, here, caplog):
    hub.add("org/m", {"a.txt": b"1", "dropped.txt": b"1"})
    pull()
    commit = hub.add("org/m", {"a.txt": b"2"})
    pull()
    assert contents() == {"a.txt": b"2", "dropped.txt": b"1"}
    assert "no longer has 'dropped.txt'" in caplog.text
    pull(local_files_only=True, revision=commit)


def test_two_repos_can_share_a_folder(hub, here):
    for name in "ab":
        hub.add(f"org/{name}", {f"{name}.gguf": models.gguf()})
        safe_snapshot_download(f"org/{name}", local_dir="out")
    for name in "ab":
        safe_snapshot_download(f"org/{name}", local_dir="out", local_files_only=True)
    assert contents().keys() == {"a.gguf", "b.gguf"}


def test_a_file_that_changes_after_its_check_is_not_recorded(commits, monkeypatch):
    publish = LocalDirStore.publish

    def after_a_rival(*arguments):
        Path("out/same.txt").write_bytes(b"else")
        publish(*arguments)

    monkeypatch.setattr(LocalDirStore, "publish", after_a_rival)
    with pytest.raises(OSError, match="changed during the pull"):
        pull()
    assert contents() == OLD | {"same.txt": b"else"}


def test_rival_updates_leave_one_commit(hub, here):
    versions = [{f"{n}.txt": b"%d" % v for n in range(20)} for v in range(4)]
    revisions = [hub.add("org/m", files) for files in versions]
    with ThreadPoolExecutor(4) as pool:
        ended = [pool.submit(pull, revision=r, force_download=True) for r in revisions]
    assert all(future.result() for future in ended) and contents() in versions


@pytest.mark.parametrize("journal", ["{", json.dumps({"old": ["../mine.txt"], "new": []})])
def test_a_journal_that_is_damaged_or_leaves_the_folder_is_not_followed(here, commits, journal):
    Path("mine.txt").write_text("mine")
    Path(UPDATE, "old").mkdir(parents=True)
    Path(UPDATE, "journal.json").write_text(journal)
    for offline in (True, False):
        with pytest.raises(OSError, match="journal cannot be used"):
            pull(local_files_only=offline)
    assert Path("mine.txt").exists() and contents() == OLD
