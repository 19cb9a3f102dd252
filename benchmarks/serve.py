"""`serve` beside the loopback Hub, `pull` and olah: `python -m benchmarks.serve OLAH_CLI`.

OLAH_CLI is the `olah-cli` program of a venv with olah. Needs Linux, and about 4 GiB of temporary
disk space. Name rows after it to run only those: warm, cold, cpu, crowd.
"""

import asyncio
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import aiohttp

from benchmarks.measure import Row, compile_product, cost, show
from benchmarks.pull import weights
from testkit.hub import Hub
from testkit.machine import Machine
from testkit.serving import MIB, Endpoint, Served, eventually, free_port, listens

GIB = 1 << 30
NAME = "model.safetensors"
PATH = f"/org/m/resolve/main/{NAME}"
CLIENTS = 200


def fetch(endpoint: str, size: int) -> float:
    """Read the file and throw it away, so that the client costs as little as a client can."""
    started, buffer, received = time.perf_counter(), bytearray(MIB), 0
    with Endpoint(endpoint).open(PATH, timeout=300) as reply:
        while count := reply.readinto(buffer):
            received += count
    if received != size:
        raise RuntimeError(f"{endpoint} sent {received} of {size} bytes.")
    return time.perf_counter() - started


def fetch_in_child(endpoint: str, size: int) -> float:
    """The loopback Hub runs in this process, and must not share an interpreter with its client."""
    code = f"from benchmarks.serve import fetch; print(fetch({endpoint!r}, {size}))"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def ratio(work: str, ours: Callable[[], float], theirs: Callable[[], float], rounds, target) -> Row:
    """The two take turns, and the medians are compared."""
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    first, second = map(statistics.median, zip(*pairs, strict=True))
    return Row(work, f"{first:.2f} / {second:.2f} s", first / second, target)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def warm(hub: Hub, folder: Path, size: int) -> Iterator[Row]:
    hub.redirects = False
    with Served(folder / "warm", hub.endpoint, child=True) as server:
        fetch(server.endpoint, size)
        os.sync()
        yield ratio(
            "A warm GiB, beside the loopback Hub",
            lambda: fetch_in_child(server.endpoint, size),
            lambda: fetch_in_child(hub.endpoint, size),
            9,
            1.2,
        )
    hub.redirects = True
    shutil.rmtree(folder / "warm")


def cold(hub: Hub, folder: Path, size: int) -> Iterator[Row]:
    def served() -> float:
        os.sync()
        with Served(folder / "cold", hub.endpoint, child=True) as server:
            seconds = fetch_in_child(server.endpoint, size)
        shutil.rmtree(folder / "cold")
        return seconds

    def pulled() -> float:
        os.sync()
        machine = Machine(folder / "cold", hub.endpoint)
        seconds = cost(machine, ("modelvet-hub", "pull", "org/m")).seconds
        shutil.rmtree(folder / "cold")
        return seconds

    yield ratio("A cold GiB, beside pull", served, pulled, 5, 1.3)


def cpu(hub: Hub, folder: Path, size: int) -> Iterator[Row]:
    def spent(pid: int, endpoint: str) -> float:
        before = cpu_seconds(pid)
        fetch(endpoint, size)
        return cpu_seconds(pid) - before

    port, upstream, home = free_port(), hub.endpoint.removeprefix("http://"), folder / "cpu"
    machine = Machine(home, hub.endpoint)
    command = [Path(sys.argv[1]).absolute(), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--hf-scheme", "http", "--hf-netloc", upstream, "--hf-lfs-netloc", upstream]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        Served(home, hub.endpoint, child=True) as server,
        subprocess.Popen(command, cwd=home, env=machine.env | {"HOME": str(home)}, **quiet) as olah,
    ):
        try:
            eventually(lambda: listens(port))
            theirs = f"http://127.0.0.1:{port}"
            fetch(server.endpoint, size), fetch(theirs, size)
            before = hub.bytes_sent()
            row = ratio(
                "CPU for a warm GiB, beside olah",
                lambda: spent(server.process.pid, server.endpoint),
                lambda: spent(olah.pid, theirs),
                3,
                0.1,
            )
        finally:
            olah.kill()
    if hub.bytes_sent() - before > MIB:
        raise RuntimeError("One of the two caches was not warm.")
    shutil.rmtree(home)
    yield row


async def failures_in_crowd(endpoint: str, checksum: int) -> int:
    """Each client has a token of its own, so each is checked upstream."""

    async def succeeds(session: aiohttp.ClientSession, number: int) -> bool:
        found, headers = 0, {"Authorization": f"Bearer hf_{number}"}
        with suppress(aiohttp.ClientError):
            async with session.get(endpoint + PATH, headers=headers) as reply:
                async for chunk in reply.content.iter_any():
                    found = zlib.crc32(chunk, found)
        return found == checksum

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        results = await asyncio.gather(*(succeeds(session, n) for n in range(CLIENTS)))
    return results.count(False)


def crowd(_: Hub, folder: Path, __: int) -> Iterator[Row]:
    file = weights(folder, 64 * MIB)[NAME]
    checksum = zlib.crc32(file.read_bytes())
    with Hub() as hub, Served(folder / "crowd", hub.endpoint, child=True) as server:
        hub.add("org/m", {NAME: file})
        for state in ("cold", "warm"):
            started = time.perf_counter()
            failures = asyncio.run(failures_in_crowd(server.endpoint, checksum))
            seconds = f"64 MiB each, {time.perf_counter() - started:.1f} s"
            yield Row(f"Failures among {CLIENTS} clients, {state}", seconds, failures, 0, "")
        downloads = hub.bytes_sent() / file.stat().st_size
        yield Row("Upstream downloads for all of them", "", downloads, 1.05)
        yield Row("The server's peak memory", "", peak_mib(server.process.pid), 256, " MiB")


def rows(folder: Path, names: list[str]) -> Iterator[Row]:
    file = weights(folder, GIB)[NAME]
    with Hub() as hub:
        hub.add("org/m", {NAME: file})
        for measure in (warm, cold, cpu, crowd):
            if measure.__name__ in names or not names:
                yield from measure(hub, folder, file.stat().st_size)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    compile_product()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(show(rows(Path(scratch), sys.argv[2:])))
