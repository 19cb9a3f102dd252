"""`pull` beside `hf download`, with Xet and without, on loopback: `python -m benchmarks.pull`.

Name some of the groups to run only those. All of them need about 17 GiB of temporary disk space.
"""

import json
import os
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.measure import Cost, Row, compile_product, cost, show
from testkit import models
from testkit.hub import Blob, Hub
from testkit.machine import Machine

MIB, GIB = 1 << 20, 1 << 30
PULL = ("modelvet-hub", "pull", "org/m")
# Each client's command, and what it adds to the environment.
CLIENTS = {
    "pull": (PULL, {}),
    "a first pull": (PULL, {}),
    "HTTP": (("hf", "download", "org/m"), {}),
    "Xet": (("hf", "download", "org/m"), {"HF_HUB_DISABLE_XET": "0"}),
}
SIDE_FILES = {
    "config.json": '{"model_type": "llama"}',
    "tokenizer_config.json": '{"chat_template": "{% for m in messages %}{{ m }}{% endfor %}"}',
    "tokenizer.json": '{"vocab": "%s"}' % ("word " * 400_000),
    "README.md": "# A model\n",
}


def weights(folder: Path, size: int, name: str = "weight") -> dict[str, Path]:
    path, block = folder / f"{name}-{size}.safetensors", os.urandom(MIB)
    if not path.exists():
        with path.open("wb") as file:
            file.write(models.safetensors_header({name: size}))
            file.writelines([block] * (size // MIB))
    return {"model.safetensors": path}


def language_model(folder: Path, template: str, tokens: int = 0, seed: int = 0) -> dict[str, Path]:
    """A GGUF file of 1 GiB, with 58 bytes of header for each token."""
    metadata = {
        "tokenizer.ggml.tokens": [f"{index:050}" for index in range(tokens)],
        "tokenizer.chat_template": template,
    }
    path, block = (
        folder / f"{len(template)}-{tokens}-{seed}.gguf",
        random.Random(seed).randbytes(MIB),
    )
    with path.open("wb") as file:
        file.write(models.gguf_header(metadata, {"weight": (GIB // 4,)})[0])
        file.writelines([block] * (GIB // MIB))
    return {"model.gguf": path}


def race(
    hub: Hub,
    folder: Path,
    clients: list[str],
    rounds: int,
    *,
    cached: bool = False,
    names: Sequence[str] = (),
    earlier: Path | None = None,
) -> dict[str, Cost]:
    """Let the clients take turns, each with its own cache. Gives median time and peak memory.

    Every cache but that of "a first pull" starts as the cache `earlier`, if one is given.
    """
    machines = {name: Machine(folder / name, hub.endpoint) for name in clients}
    costs: dict[str, list[Cost]] = {name: [] for name in clients}
    if hub.xet:
        hub.xet.pack_all()  # so that no client waits for that
    for _ in range(rounds + cached):
        for name, machine in machines.items():
            command, env = CLIENTS[name]
            machine.env |= env
            if earlier and name != "a first pull":
                shutil.copytree(earlier, machine.cache, symlinks=True, copy_function=os.link)
            os.sync()
            hub.log.clear()
            hub.sending.most = 0
            costs[name].append(cost(machine, (*command, *names)))
            if (name == "Xet") != any(request.kind == "xorb" for request in hub.log):
                raise RuntimeError(f"The {name} client did not use the transfer that it should.")
            if not cached:
                shutil.rmtree(machine.home)
    for machine in machines.values():
        shutil.rmtree(machine.home, ignore_errors=True)
    return {
        name: Cost(
            statistics.median(c.seconds for c in series[cached:]), max(c.mib for c in series)
        )
        for name, series in costs.items()
    }


def beside(work: str, costs: dict[str, Cost], other: str, target: float) -> Row:
    ours, theirs = costs["pull"].seconds, costs[other].seconds
    return Row(f"{work}, beside {other}", f"{ours:.2f} / {theirs:.2f} s", ours / theirs, target)


def loopback(folder: Path) -> Iterator[Row]:
    with Hub(xet=True) as hub:
        hub.add("org/m", weights(folder, GIB))
        costs = race(hub, folder, ["pull", "HTTP", "Xet"], rounds=5)
    yield beside("1 GiB, loopback", costs, "HTTP", 0.7)
    yield beside("1 GiB, loopback", costs, "Xet", 0.7)


def throttled(folder: Path) -> Iterator[Row]:
    """Each connection has a limit of its own, as on a CDN. Every request takes 30 ms."""
    with Hub(rate=40e6, latency=0.03) as hub:
        hub.add("org/m", weights(folder, 256 * MIB))
        costs = race(hub, folder, ["pull", "HTTP"], rounds=3)
    yield beside("256 MiB, 40 MB/s a connection", costs, "HTTP", 0.33)
    with Hub(rate=10e6, latency=0.03, xet=True) as hub:
        hub.add("org/m", weights(folder, GIB))
        costs = race(hub, folder, ["Xet", "pull"], rounds=3)
        resolves = sum(request.kind == "resolve" for request in hub.log)
    yield beside("1 GiB, 10 MB/s a connection", costs, "Xet", 0.2)
    ours, theirs = costs["pull"].mib, costs["Xet"].mib
    load = f"at {hub.sending.most} connections"
    yield Row(f"Peak memory, {load}", f"Xet: {theirs:.0f} MiB", ours, 80, " MiB")
    yield Row(f"Resolve requests, {load}", "", resolves, 1, "")


def shared_link(folder: Path) -> Iterator[Row]:
    rate = 40e6
    with Hub(link_rate=rate, latency=0.03) as hub:
        hub.add("org/m", weights(folder, GIB))
        ours, limit = race(hub, folder, ["pull"], rounds=1)["pull"].seconds, GIB / rate
    work = "1 GiB, one link of 40 MB/s, beside its limit"
    yield Row(work, f"{ours:.2f} / {limit:.2f} s", ours / limit, 1.1)


def cached(folder: Path) -> Iterator[Row]:
    with Hub() as hub:
        hub.add("org/m", weights(folder, GIB) | SIDE_FILES)
        for work, names in (("A cached repo", []), ("A cached file", ["model.safetensors"])):
            costs = race(hub, folder, ["pull", "HTTP"], rounds=9, cached=True, names=names)
            yield beside(work, costs, "HTTP", 1.2)


def cache_with_first_revision(hub: Hub, folder: Path, tokens: int = 0) -> Path:
    hub.add("org/m", language_model(folder, "{{ messages }}", tokens))
    machine = Machine(folder / "earlier", hub.endpoint)
    shutil.rmtree(machine.home, ignore_errors=True)
    cost(machine, PULL)
    return machine.cache


def new_header(folder: Path) -> Iterator[Row]:
    """The long header is that of Llama 3, whose vocabulary takes 7 MB."""
    for work, tokens in (("A new short header", 0), ("A new long header", 128_256)):
        with Hub(rate=10e6, latency=0.03, xet=True) as hub:
            earlier = cache_with_first_revision(hub, folder, tokens)
            hub.add("org/m", language_model(folder, "{{ bos_token }}{{ messages }}", tokens))
            costs = race(hub, folder, ["Xet", "pull"], rounds=1, earlier=earlier)
            sent = hub.bytes_sent()
        yield Row(f"{work}: bytes fetched", f"{sent / 1e6:.1f} MB", 100 * sent / GIB, 2, "%")
        yield beside(f"{work}, 10 MB/s", costs, "Xet", 0.1)
        for file in folder.glob("*.gguf"):
            file.unlink()


def new_weights(folder: Path) -> Iterator[Row]:
    with Hub() as hub:
        earlier = cache_with_first_revision(hub, folder)
        hub.add("org/m", language_model(folder, "{{ messages }}", seed=1))
        costs = race(hub, folder, ["pull", "a first pull"], rounds=7, earlier=earlier)
    yield beside("Other weights, loopback", costs, "a first pull", 1.05)


def sharded_model(count: int = 300) -> dict[str, bytes | str]:
    names = [f"model-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)]
    index = {"weight_map": {f"layers.{n}": name for n, name in enumerate(names)}}
    files = {name: models.safetensors(MIB, n, f"layers.{n}") for n, name in enumerate(names)}
    return files | {"model.safetensors.index.json": json.dumps(index)}


def small_texts(count: int = 5000) -> dict[str, str]:
    return {f"{n // 500}/{n}.txt": f"text {n:04} " * 100 for n in range(count)}


def shards(folder: Path) -> Iterator[Row]:
    with Hub() as hub:
        hub.add("org/m", sharded_model())
        costs = race(hub, folder, ["pull", "HTTP"], rounds=5)
    yield beside("300 shards of 1 MiB", costs, "HTTP", 0.7)


def small_files(folder: Path) -> Iterator[Row]:
    with Hub() as hub:
        hub.add("org/m", small_texts())
        costs = race(hub, folder, ["pull", "HTTP"], rounds=1)
    yield beside("5,000 files of 1 kB", costs, "HTTP", 0.6)
    ours, theirs = costs["pull"].mib, costs["HTTP"].mib
    yield Row("5,000 files of 1 kB: memory", f"{ours:.0f} / {theirs:.0f} MiB", ours / theirs, 1)


def header_requests(folder: Path) -> Iterator[Row]:
    merges = ["x" * 32] * 400_000
    with Hub() as hub:
        hub.add("org/m", {"m.gguf": models.gguf({"tokenizer.ggml.merges": merges})})
        cost(Machine(folder / "requests", hub.endpoint), (*PULL, "--dry-run"))
    yield Row("Requests to inspect a 16 MB header", "listing included", len(hub.log), 8, "")


def memory(folder: Path) -> Iterator[Row]:
    tokens = [f"{index:030}" for index in range(263_000)]
    for size in (GIB, 10 * GIB):
        header, _ = models.gguf_header({"tokenizer.ggml.tokens": tokens}, {"weight": (size // 4,)})
        with Hub() as hub:
            hub.add("org/m", {"m.gguf": Blob(header, len(header) + size)})
            peak = race(hub, folder, ["pull"], rounds=1)["pull"].mib
        figures = f"{len(header) / 1e6:.0f} MB header"
        yield Row(f"Peak memory, {size // GIB} GiB", figures, peak, 128, " MiB")


GROUPS = {
    group.__name__: group
    for group in (
        loopback,
        throttled,
        shared_link,
        new_header,
        new_weights,
        shards,
        small_files,
        cached,
        header_requests,
        memory,
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(GROUPS):
        sys.exit(f"There is no group {unknown.pop()}. The groups are: {', '.join(GROUPS)}.")
    compile_product()
    with tempfile.TemporaryDirectory() as scratch:
        chosen = [GROUPS[name] for name in sys.argv[1:] or GROUPS]
        sys.exit(show(row for group in chosen for row in group(Path(scratch))))
