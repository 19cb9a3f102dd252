"""Interrupts, kills, rival processes and a disk that fails."""

import hashlib
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from modelvet_hub import ModelRejectedError, safe_hf_hub_download
from modelvet_hub.store import staging
from testkit import faults, models
from testkit.faults import on
from testkit.hub import Blob
from testkit.machine import Machine, words

MIB = 1 << 20
WEIGHTS = models.safetensors(24 * MIB)
FILES = {"m.safetensors": WEIGHTS, "config.json": b"{}"}
MAIN = "from modelvet_hub.cli.app import main; main()"


@pytest.fixture(autouse=True)
def served(hub):
    hub.add("org/m", FILES)


def assert_pulls(machine, *arguments):
    done = machine.cli("pull", "org/m", *arguments)
    assert done.returncode == 0, done.stderr
    assert {name: (Path(done.stdout.strip()) / name).read_bytes() for name in FILES} == FILES
    return done


def staged(machine):
    return list(machine.cache.glob("*/.modelvet/staging*/*"))


def start_and_hang(hub, machine):
    """A pull that has written the first 16 MiB and waits for the rest."""
    hanging = threading.Event()

    def hang(request, reply):
        hanging.set()
        return faults.stall(hub)(request, reply)

    hub.faults.append(on("cdn", hang, when=lambda request: request.range[0] >= 16 * MIB))
    # A shell that started the tests in the background would pass on an ignored SIGINT.
    process = machine.start(
        *("pull", "org/m", "--max-workers", "1"),
        env={"HF_HUB_DOWNLOAD_TIMEOUT": "200"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert hanging.wait(60)
    hub.faults.clear()
    return process


def interrupt(hub, machine, how):
    process = start_and_hang(hub, machine)
    process.send_signal(how)
    _, stderr = process.communicate(timeout=30)  # the stalled read would last far longer
    assert "Traceback" not in stderr and machine.published() == []
    assert ("again to resume" in stderr) == (how == signal.SIGINT)
    hub.log.clear()
    return process.returncode


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_pull_resumes_after(hub, machine, how, code):
    assert interrupt(hub, machine, how) == code
    assert "Resuming" in assert_pulls(machine).stderr
    assert hub.bytes_sent() < 13 * MIB and staged(machine) == []


def test_a_partial_file_from_another_machine_is_copied_and_never_adopted(hub, machine):
    interrupt(hub, machine, signal.SIGKILL)
    (folder,) = [path for path in staged(machine) if (path / "written").exists()]
    foreign = folder.rename(folder.with_name(f"{folder.name.partition('.')[0]}.elsewhere.7.ab"))
    weights = Path(assert_pulls(machine).stdout.strip()) / "m.safetensors"
    assert hub.bytes_sent() < 13 * MIB
    (foreign / "data").write_bytes(b"its writer woke up")
    assert weights.read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("data", lambda data: data[:MIB] + b"rot" + data[MIB + 3 :]),
        ("data", lambda data: data[:100]),
        ("written", lambda data: b"\xff\x00junk\n5 1\n0 99999999999\n" + data[:-2]),
        ("written", lambda data: b"0 %d\n" % len(WEIGHTS)),
    ],
    ids=["wrong bytes", "cut short", "garbled journal", "claims to be complete"],
)
def test_a_damaged_partial_file_is_fetched_again(hub, machine, name, damage):
    interrupt(hub, machine, signal.SIGKILL)
    (file,) = [path / name for path in staged(machine) if (path / "written").exists()]
    file.write_bytes(damage(file.read_bytes()))
    assert_pulls(machine)


def test_abandoned_staging_of_any_repo_is_cleaned_up(hub, machine):
    interrupt(hub, machine, signal.SIGKILL)
    hub.add("org/other", {"a.txt": b"a"})
    machine.cli("pull", "org/other")
    assert staged(machine)
    long_ago = time.time() - staging.KEEP_SECONDS - 60
    for path in machine.cache.glob("*/.modelvet/staging*/**/*"):
        os.utime(path, (long_ago, long_ago))
    machine.cli("pull", "org/other", "--force-download")
    assert staged(machine) == []


def test_rivals_with_working_locks_download_once(hub, machine):
    rivals = [machine.start("pull", "org/m") for _ in range(3)]
    assert len({rival.communicate()[0] for rival in rivals}) == 1
    assert [rival.returncode for rival in rivals] == [0, 0, 0]
    assert hub.bytes_sent() < len(WEIGHTS) + 2 * MIB
    assert_pulls(machine)


def test_a_rival_without_working_locks_cannot_spoil_the_blob(hub, machine):
    first = start_and_hang(hub, machine)
    no_locks = f"import fcntl; fcntl.flock = lambda *_: None; {MAIN}"
    second = machine.python("-c", no_locks, "pull", "org/m")
    weights = Path(second.stdout.strip()) / "m.safetensors"
    (live,) = [path / "data" for path in staged(machine) if (path / "written").exists()]
    assert weights.read_bytes() == WEIGHTS and not live.samefile(weights)
    first.kill()
    first.communicate()


KILL_AT_RENAME = f"""
import os, sys
left = int(sys.argv.pop(1))
def count(event, arguments):
    global left
    if event == "os.rename" and (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
sys.addaudithook(count)
{MAIN}
"""


@pytest.mark.parametrize("target", [[], ["--local-dir", "out"]], ids=["cache", "local-dir"])
def test_a_kill_at_each_step_of_publishing(hub, tmp_path, target):
    for step in range(30):
        machine = Machine(tmp_path / str(step), hub.endpoint)
        done = machine.python("-c", KILL_AT_RENAME, step, "pull", "org/m", *target)
        visible = [*machine.cache.glob("*/snapshots/*/*"), *machine.cwd.glob("out/[!.]*")]
        assert all(path.read_bytes() == FILES[path.name] for path in visible)
        if list(machine.cache.glob("*/refs/*")):
            assert len(visible) == len(FILES)
        if done.returncode == 0:
            break
        assert done.returncode == -9
        assert_pulls(machine, *target)
    assert 5 <= step < 29


def test_free_space_is_checked_before_starting(hub, machine):
    size = 1 << 43
    header = models.safetensors_header({"t": size})
    hub.add("org/huge", {"m.safetensors": Blob(header, len(header) + size, digest="ab" * 32)})
    done = machine.cli("pull", "org/huge")
    assert done.returncode == 3 and "not enough disk space" in words(done.stderr)
    assert hub.bytes_sent() < MIB and not list(machine.cache.glob("models--*"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_disk_that_fills_up_mid_transfer(hub, machine):
    def fill(request, reply):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (8 * MIB, 8 * MIB))

    hub.faults.append(on("cdn", fill, after=1))
    process = machine.start("pull", "org/m")
    _, stderr = process.communicate()
    assert process.returncode == 3 and "too large" in stderr and "Traceback" not in stderr
    assert machine.published() == [] and staged(machine) == []


# Root ignores permission bits, so the refusals of a read-only mount are made by an audit hook.
READ_ONLY = f"""
import errno, os, sys
def refuse(event, arguments):
    writes = event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.symlink")
    if writes or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        if os.environ["HF_HOME"] in str(arguments):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(arguments[0]))
sys.addaudithook(refuse)
{MAIN}
"""


def test_a_read_only_cache_serves_what_it_has(hub, machine):
    empty = machine.python("-c", READ_ONLY, "pull", "org/m")
    assert empty.returncode == 3 and "Read-only file system" in words(empty.stderr)
    path = assert_pulls(machine).stdout
    for receipt in machine.cache.glob("*/.modelvet/receipts/*"):
        receipt.unlink()
    assert machine.python("-c", READ_ONLY, "pull", "org/m").stdout == path
    (machine.cache / "models--org--m/refs/main").unlink()
    assert machine.python("-c", READ_ONLY, "pull", "org/m").stdout == path


NO_SYMLINKS = f"""
import sys
def refuse(event, arguments):
    if event == "os.symlink":
        raise PermissionError(1, "Operation not permitted")
sys.addaudithook(refuse)
{MAIN}
"""


def test_without_symlinks_the_snapshot_holds_the_real_files(hub, machine):
    weights = (
        Path(machine.python("-c", NO_SYMLINKS, "pull", "org/m").stdout.strip()) / "m.safetensors"
    )
    assert weights.read_bytes() == WEIGHTS and not weights.is_symlink()
    assert not list(machine.cache.glob("*/blobs/*"))
    hub.log.clear()
    assert_pulls(machine)
    assert hub.bytes_sent() == 0
    assert machine.cli("pull", "org/m", env={"HF_HUB_OFFLINE": "1"}).returncode == 0


def test_what_a_rival_delivered_during_the_wait_must_be_what_was_inspected(hub, machine):
    malformed = b"\xff" * 8 + WEIGHTS[8:]
    hub.add("org/m", {"m.safetensors": malformed})
    hub.faults.append(on("cdn", faults.serve(WEIGHTS), times=1))
    etag = hashlib.sha256(malformed).hexdigest()
    lock, blob = (
        machine.cache / part for part in (".locks/models--org--m", "models--org--m/blobs")
    )
    lock.mkdir(parents=True)
    with FileLock(lock / f"{etag}.lock"):
        process = machine.start("pull", "org/m")
        assert "Waiting" in process.stderr.readline()
        blob.mkdir()
        (blob / etag).write_bytes(malformed)
    assert "to be inspected" in words(process.communicate()[1]) and process.returncode == 1


@pytest.mark.parametrize("options", [{}, {"local_dir": "out"}])
def test_many_threads_fetch_from_one_repo_while_others_fail(hub, here, options):
    hub.add("org/many", {f"{n}.dat": b"%d" % n * 150_000 for n in range(100, 220)})
    # The right length and the right first bytes, so that these fail only once they are staged.
    spoiled = faults.serve(b"100" * 149_999 + b"bad")
    hub.faults.append(on("file", spoiled, when=lambda request: request.path == "100.dat"))

    def fetch(n):
        if n % 3:
            path = safe_hf_hub_download("org/many", f"{n}.dat", **options)
            assert Path(path).read_bytes() == b"%d" % n * 150_000
        else:
            with pytest.raises(ModelRejectedError):
                safe_hf_hub_download("org/many", "100.dat", **options)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, range(102, 220)))


def test_a_subfolder_on_another_filesystem(hub, machine):
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("needs a second filesystem")
    hub.add("org/nested", {"unet/a.txt": b"a"})
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        (machine.cwd / "unet").symlink_to(elsewhere)
        assert machine.cli("pull", "org/nested", "--local-dir", ".").returncode == 0
        assert [path.read_bytes() for path in Path(elsewhere).iterdir()] == [b"a"]
