"""`usage` and the console's pages at a million events: `python -m benchmarks.usage`."""

import hashlib
import itertools
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.measure import Row, compile_product, cost, show
from modelvet_hub.console import pages
from modelvet_hub.policy.policy import Policy
from modelvet_hub.usage.database import connect, database_path
from modelvet_hub.usage.recorder import Event, Kind, Recorder, write
from testkit.machine import Machine

EVENTS = 1_000_000
REPOS, USERS, FILES = 2000, 300, 8
YEAR_SECONDS = 365 * 86400
TOP_REPO = "org/model-0"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def year_of_events() -> Iterator[Event]:
    """Whole repos are downloaded by Zipf's law, a fifth of them by CI from a new address."""
    chance, start = random.Random(0), time.time() - YEAR_SECONDS
    downloads = EVENTS // FILES
    weights = [1 / rank for rank in range(1, REPOS + 1)]
    for number, repo in enumerate(chance.choices(range(REPOS), weights, k=downloads)):
        user, version = chance.randrange(USERS), number * 3 // downloads
        host = number if chance.random() < 0.2 else user
        for file in range(FILES):
            yield Event(
                time=start + YEAR_SECONDS * number / downloads,
                kind=Kind.REFUSED if repo % 50 == 49 else Kind.DELIVERED,
                user="ci" if host == number else f"user-{user}",
                address=f"10.{host >> 16}.{host >> 8 & 255}.{host & 255}",
                repo=f"org/model-{repo}",
                commit=digest(repo, version)[:40],
                path=f"model-{file}.safetensors",
                sha256=digest(repo, version, file),
            )


def measure(folder: Path) -> Iterator[Row]:
    path = database_path(folder)
    with closing(connect(path)) as database:
        database.execute("PRAGMA cache_size = -1000000")  # only to fill it sooner
        began = time.process_time()
        with database:
            for event in year_of_events():
                write(database, event)
        each = (time.process_time() - began) / EVENTS * 1e6
    yield Row("CPU to write an event", f"{path.stat().st_size / 1e6:.0f} MB", each, unit=" us")

    machine = Machine(folder, "http://127.0.0.1:1")
    for name, arguments in {
        "usage": (),
        "usage REPO, a typical one": ("org/model-100",),
        "usage REPO, the most used": (TOP_REPO,),
        "usage REPO --format json, the most used": (TOP_REPO, "--format", "json"),
        "usage REPO --format csv, the most used": (TOP_REPO, "--format", "csv"),
        "usage sha256:DIGEST, the most used": (f"sha256:{digest(0, 0, 0)}",),
    }.items():
        command = ("modelvet-hub", "usage", *arguments, "--cache-dir", str(folder))
        seconds = min(cost(machine, command).seconds for _ in range(3))
        yield Row(name, "with start-up", seconds, 1, " s")

    for page, query in (
        (pages.overview, {}),
        (pages.models, {}),
        (pages.models, {"q": "user-7"}),
        (pages.model, {"name": TOP_REPO}),
    ):
        with closing(connect(path)) as database:
            began = time.perf_counter()
            page(database, Policy(), query)
            seconds = time.perf_counter() - began
        yield Row(f"the console's queries: {page.__name__}", str(query or ""), seconds, 1, " s")

    events = list(itertools.islice(year_of_events(), 2000))
    recorder = Recorder(path, lambda count, cause: sys.exit(cause))
    began = time.thread_time()
    for event in events:
        recorder.add(event)
    each = (time.thread_time() - began) / len(events) * 1e6
    recorder.close()
    yield Row("CPU that a request spends to queue its event", "", each, unit=" us")


def main() -> int:
    compile_product()
    with tempfile.TemporaryDirectory() as scratch:
        return show(measure(Path(scratch)))


if __name__ == "__main__":
    sys.exit(main())
