"""`serve` beside the loopback Hub, `pull` and olah: `python -m benchmarks.serve OLAH_CLI`.

OLAH_CLI is the `olah-cli` program of a venv with olah. Needs Linux, and about 4 GiB of temporary
disk space. Name rows after it to run only those: warm, cold, cpu, crowd, many_cold, many_warm,
many_repos, many_strangers. Only `cpu` runs OLAH_CLI.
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
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import aiohttp

from benchmarks.measure import Row, compile_product, cost, show
from benchmarks.pull import weights
from testkit.hub import Hub
from testkit.machine import Machine
from testkit.server import Reply, Request, json_reply
from testkit.serving import MIB, Endpoint, Served, eventually, free_port, listens

GIB = 1 << 30
NAME = "model.safetensors"
PATH = f"/org/m/resolve/main/{NAME}"
CLIENTS = 200
SMALL_FILES, CACHED_REPOS, STRANGERS = 5000, 10_000, 100_000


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


def small_files(count: int) -> dict[str, bytes]:
    return {f"data/{n}.txt": (b"%7d\n" % n) * 256 for n in range(count)}


async def ask_all(endpoint: str, requests: Iterable[tuple[str, str]], status: set[int]) -> None:
    """Send a GET for each path and token, from eight clients."""
    pending = iter(requests)

    async def client(session: aiohttp.ClientSession) -> None:
        for path, token in pending:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            async with session.get(endpoint + path, headers=headers) as reply:
                await reply.read()
                if reply.status not in status:
                    raise RuntimeError(f"{endpoint}{path} gave {reply.status}.")

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(8)))


def fetch_small_files(endpoint: str, count: int, rounds: int) -> float:
    requests = [(f"/org/small/resolve/main/{path}", "") for path in small_files(count)] * rounds
    started = time.perf_counter()
    asyncio.run(ask_all(endpoint, requests, {200}))
    return time.perf_counter() - started


def many_cold(folder: Path) -> Iterator[Row]:
    def download(endpoint: str) -> float:
        machine = Machine(folder / "many" / "client", endpoint)
        return cost(machine, ("hf", "download", "org/small", "--quiet")).seconds

    def served() -> float:
        with Served(folder / "many", hub.endpoint, child=True) as server:
            seconds = download(server.endpoint)
            spent.append(cpu_seconds(server.process.pid))
        shutil.rmtree(folder / "many")
        return seconds

    def direct() -> float:
        seconds = download(hub.endpoint)
        shutil.rmtree(folder / "many")
        return seconds

    spent: list[float] = []
    with Hub() as hub:
        hub.add("org/small", small_files(SMALL_FILES))
        yield ratio(f"hf download of {SMALL_FILES:,} small files, cold", served, direct, 3, 1.3)
    yield Row("The server's CPU time for each", "", 1000 * min(spent) / SMALL_FILES, None, " ms")


def many_warm(folder: Path) -> Iterator[Row]:
    """A rate of 0.8 times the Hub's is 1.25 times its time."""

    def in_child(endpoint: str) -> float:
        code = f"from benchmarks.serve import *; print(fetch_small_files({endpoint!r}, 500, 10))"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    with Hub() as hub, Served(folder / "rate", hub.endpoint, child=True) as server:
        hub.add("org/small", small_files(500))
        hub.redirects = False
        fetch_small_files(server.endpoint, 500, 1)
        ours, theirs = partial(in_child, server.endpoint), partial(in_child, hub.endpoint)
        yield ratio("5,000 warm 2 kB files, 8 clients", ours, theirs, 5, 1.25)


def many_repos(folder: Path) -> Iterator[Row]:
    def cold_files(server: Served) -> float:
        started = time.perf_counter()
        for _ in range(20):
            hub.add(repo := f"org/new-{len(hub.repos)}", {"a.txt": "a"})
            if server.file("a.txt", repo).body != b"a":
                raise RuntimeError(f"{repo} was not served.")
        return time.perf_counter() - started

    with Hub() as hub:
        with Served(folder / "full", hub.endpoint, child=True) as first:
            cold_files(first)
        sample = next(first.cache.glob("models--*"))
        for number in range(CACHED_REPOS):
            shutil.copytree(sample, first.cache / f"models--org--{number}", symlinks=True)
        for options in ((), ("--max-cache", "1TB")):
            with (
                Served(folder / "full", hub.endpoint, *options, child=True) as full,
                Served(folder / "empty", hub.endpoint, *options, child=True) as empty,
            ):
                work = f"20 cold files, {CACHED_REPOS:,} repos cached {' '.join(options[:1])}"
                yield ratio(work, partial(cold_files, full), partial(cold_files, empty), 25, 1.2)
    shutil.rmtree(folder / "full")


def many_strangers(folder: Path) -> Iterator[Row]:
    """Every request has a new token, repo and file name. Half of the repos exist."""

    def whoami(request: Request) -> Reply | None:
        return json_reply({"name": "stranger"}) if request.url == "/api/whoami-v2" else None

    def requests(numbers: range) -> Iterator[tuple[str, str]]:
        for number in numbers:
            if number % 2:
                hub.add(f"org/{number}", {"config.json": "{}"})
            hub.log.clear()
            yield f"/org/{number}/resolve/main/{number}.txt", f"hf_{number}"

    with Hub() as hub, Served(folder / "strangers", hub.endpoint, child=True) as server:
        hub.routes = [whoami]  # the usual one looks through every repo
        peaks = []
        for half in (range(STRANGERS // 2), range(STRANGERS // 2, STRANGERS)):
            asyncio.run(ask_all(server.endpoint, requests(half), {404}))
            peaks.append(peak_mib(server.process.pid))
    shutil.rmtree(folder / "strangers")
    yield Row(f"Peak memory after {STRANGERS:,} strangers", "", peaks[1], 128, " MiB")
    yield Row("Beside that after half of them", f"{peaks[0]:.0f} MiB", peaks[1] / peaks[0], 1.1)


def rows(folder: Path, names: list[str]) -> Iterator[Row]:
    if large := [row for row in (warm, cold, cpu, crowd) if row.__name__ in names or not names]:
        file = weights(folder, GIB)[NAME]
        with Hub() as hub:
            hub.add("org/m", {NAME: file})
            for measure in large:
                yield from measure(hub, folder, file.stat().st_size)
    for measure in (many_cold, many_warm, many_repos, many_strangers):
        if measure.__name__ in names or not names:
            yield from measure(folder)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    compile_product()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(show(rows(Path(scratch), sys.argv[2:])))
