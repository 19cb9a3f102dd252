"""What small repos that are built to be costly cost the gate: `python -m benchmarks.cost`.

Each must end, with a verdict or with a refusal that names the limit, within 8 times the time of a
tiny repo and within 256 MiB. An audit leaves most of a container unread, so those are pulled
instead. Words given as arguments select the inputs that have them in their names. Every input is
inert.
"""

import bz2
import gzip
import json
import struct
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Row, compile_product, show
from testkit import models
from testkit.archives import COMPRESSORS, tar_of
from testkit.checkpoints import zip_of
from testkit.hub import Blob, Hub
from testkit.machine import Machine, blocked_by

MAX_RATIO, MAX_MIB = 8, 256
MB = 1_000_000
INDEX = "model.safetensors.index.json"
Files = dict[str, bytes | Blob]

# A child's peak memory starts from its parent's, so a small parent does the measuring.
_STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "modelvet_hub", *sys.argv[1:]], stderr=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
mib = peak / (1 << (20 if sys.platform == "darwin" else 10))
print(time.perf_counter() - start, mib, file=sys.stderr)
"""


def index(tensors: int, shard: Callable[[int], str] = lambda n: "w.safetensors") -> bytes:
    return json.dumps({"weight_map": {tensor(n): shard(n) for n in range(tensors)}}).encode()


def tensor(number: int) -> str:
    return f"model.layers.{number // 999}.mlp.experts.{number % 999}.up_proj.weight"


def shard(tensors: int, name: Callable[[int], str] = tensor) -> bytes:
    return models.safetensors_header({name(n): 0 for n in range(tensors)})


def header(text: bytes) -> bytes:
    return struct.pack("<Q", len(text)) + text


def copies(count: int, name: str, data: bytes) -> Files:
    """One blob under many names."""
    return dict.fromkeys((name.format(n) for n in range(count)), Blob(data))


def variants(count: int, name: str, data: bytes) -> Files:
    """Different blobs, by the white space at their ends."""
    return {name.format(n): data + b" " * n for n in range(count)}


def colliding_memo_slots() -> bytes:
    return b"N" + b"".join(b"p%d\n" % (n * (2**61 - 1)) for n in range(35_000)) + b"."


def gguf_of_empty_strings(count: int) -> bytes:
    strings = struct.pack("<IIQ", models.ARRAY, models.STRING, count) + bytes(8 * count)
    return models.gguf({"tokenizer.ggml.tokens": strings, "tokenizer.ggml.merges": strings})


def deep_gguf(metadata: dict[str, bytes]) -> bytes:
    tensors = {f"blk.{n}.attn_q.weight": (0,) for n in range(50_000)}
    return models.gguf({"general.architecture": "llama", **metadata}, tensors)


def sizes_in_many_folders() -> Files:
    return {
        **copies(300, "{}/config.json", b'{"num_hidden_layers": 2}'),
        **copies(300, "{}/model.safetensors", shard(50_000)),
    }


def bomb(method: str, streams: int = 64) -> bytes:
    """A tar with one member of gigabytes of zeros, packed as many equal streams."""
    compress, piece = COMPRESSORS[method] if method != "gz" else gzip.compress, 32 << 20
    member = tarfile.TarInfo("zeros")
    member.size = streams * piece
    return compress(member.tobuf()) + compress(bytes(piece)) * streams


def zip_of_zips(width: int, depth: int) -> bytes:
    data = b"words"
    for _ in range(depth):
        data = zip_of([(str(n), data) for n in range(width)], zipfile.ZIP_DEFLATED)
    return data


def overlapping_members(count: int) -> bytes:
    """A directory that lists one packed tar again and again."""
    data = zip_of([("a", tar_of([("zeros", bytes(100 * MB))]))], zipfile.ZIP_DEFLATED)
    start = data.rindex(b"PK\1\2")
    directory = data[start:-22] * count
    end = struct.pack("<4s4xHHIIH", b"PK\5\6", count, count, len(directory), start, 0)
    return data[:start] + directory + end


def empty_members(count: int, method: str) -> bytes:
    return COMPRESSORS[method](tarfile.TarInfo("a").tobuf() * count)


def yaml_aliases() -> bytes:
    levels = (f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 50))
    return ("a0: &a0 [1]\n" + "".join(levels)).encode()


INPUTS: dict[str, Callable[[], Files]] = {
    "pickle: colliding memo slots": lambda: {"a.pkl": colliding_memo_slots()},
    "pickle: opcodes packed by bz2": lambda: {
        f"{n}.bz2": bz2.compress(b"\x80\x04" + b"N0" * (MB + n)) for n in range(8)
    },
    "pickle: lists packed by bz2": lambda: {
        f"{n}.pkl": bz2.compress(b"\x80\x04" + b"]" * (2 * MB + n)) for n in range(16)
    },
    "pickle: strings packed by bz2": lambda: {
        f"{n}.pkl": bz2.compress(b"\x80\x04V" + b"x" * (30 * MB + n)) for n in range(8)
    },
    "pickle: zips of many members": lambda: {
        f"{n}.npz": zip_of([(f"{m}.npy", b"N") for m in range(15_000 + n)]) for n in range(8)
    },
    **{
        f"container: 2 GB of zeros in a tar.{method}": partial(
            lambda method: {f"a.tar.{method}": bomb(method)}, method
        )
        for method in ("gz", "bz2", "xz", "zst")
    },
    "container: a tar.zst of a million members": lambda: {"a.tar.zst": empty_members(MB, "zst")},
    "container: a tar of 50,000 members": lambda: {"a.tar": tarfile.TarInfo("a").tobuf() * 50_000},
    "container: zips in zips, 16 wide and 7 deep": lambda: {"a.zip": zip_of_zips(16, 7)},
    "container: zip members that overlap": lambda: {"a.zip": overlapping_members(2000)},
    "container: 100,000 empty gzip streams": lambda: {"a.gz": COMPRESSORS["gz"](b"") * 100_000},
    "container: 10,000 tiny bz2 streams": lambda: {"a.bz2": COMPRESSORS["bz2"](b"(") * 10_000},
    "yaml: aliases of aliases": lambda: {"a.yaml": yaml_aliases()},
    "yaml: 4 MB of values": lambda: {"a.yaml": b"target: [" + b"1," * 2 * MB + b"]"},
    "yaml: deep brackets": lambda: {
        "a.yaml": b"target:\n" + b"- %s%s\n" % (b"[" * 90, b"]" * 90) * 900
    },
    "index: 7 MB under 16 names": lambda: copies(16, "{}/" + INDEX, index(100_000)),
    "index: 16 different ones of 7 MB": lambda: variants(16, "{}/" + INDEX, index(100_000)),
    "index: 1,000 that name one shard": lambda: {
        **copies(1000, "{}." + INDEX, index(1)),
        "w.safetensors": shard(100_000),
    },
    "index: 1,000 different ones for one shard": lambda: {
        **variants(1000, "{}." + INDEX, index(1)),
        "w.safetensors": shard(100_000),
    },
    "index: many shards, in many folders": lambda: copies(500, "{}/" + INDEX, index(50_000, str)),
    "index: 60 MB of wide text": lambda: {
        INDEX: b'{"weight_map": {"a": "%s"}}' % ("x" * 60 * MB + "\N{GRINNING FACE}").encode()
    },
    "index: 55 MB of names": lambda: {INDEX: index(4_000, lambda n: f"{n:.>14000}")},
    "config: many small values": lambda: variants(
        8, "{}/config.json", b"[" + b'{"a":[]},' * 200_000 + b"0]"
    ),
    "config: many texts as templates": lambda: {
        "config.json": json.dumps({"chat_template": [f"{{{{{n}" for n in range(500_000)]}).encode()
    },
    "config: a chain of redirections": lambda: {
        f"{n or 'config'}.json": b'{"configuration_files": ["%d.json"]}' % (n + 1)
        for n in range(300)
    },
    "config: one model in 300 folders": sizes_in_many_folders,
    "template: 64 of the largest size": lambda: variants(64, "{}.jinja", b"{{a[b~c]}}" * 25_000),
    "safetensors: 20 MB of escaped names": lambda: {
        "m.safetensors": shard(300_000, lambda n: f"\n{n}")
    },
    "safetensors: 20 MB of extra fields": lambda: {
        "m.safetensors": header(shard(300_000, str)[8:].replace(b'"dtype"', b'"x":0,"dtype"'))
    },
    "safetensors: a million tensors": lambda: {"m.safetensors": shard(MB, str)},
    "safetensors: 30 MB of escapes": lambda: {
        "m.safetensors": header(b'{"__metadata__":{"a":"%s"}}' % (b"\\n" * 15 * MB))
    },
    "safetensors: 30 MB of dimensions": lambda: {
        "m.safetensors": header(b'{"a":{"shape":[%s1]}}' % (b"1," * 15 * MB))
    },
    "gguf: 500,000 tensors": lambda: {
        "m.gguf": models.gguf(tensors={f"blk.{n}.w": (0,) for n in range(500_000)})
    },
    "gguf: 131,000 keys, 4 times": lambda: {
        f"{m}.gguf": models.gguf({str(n): m for n in range(131_000)}) for m in range(4)
    },
    "gguf: one model under 1,000 names": lambda: copies(1000, "{}.gguf", deep_gguf({})),
    "gguf: one shard under 1,000 names": lambda: copies(
        1000, "m-{:05}-of-01000.gguf", deep_gguf(models.split_keys(0, 1000, 50_000))
    ),
    "gguf: 64 MB of empty tokens": lambda: {"m.gguf": gguf_of_empty_strings(4 * MB)},
}
# Any client needs two requests for each of these files, whatever it holds. So the time that as many
# plain files add to a tiny repo is taken off, which leaves what the checks cost.
FETCH_BOUND = {"index: 1,000 different ones for one shard"}


def run(hub: Hub, folder: Path, files: Files, command: str) -> tuple[float, float, str]:
    """Return the seconds and MiB of the quicker of two first runs, and how they ended."""
    name = f"org/m{len(hub.repos)}"
    hub.add(name, files)
    results = []
    for attempt in range(2):
        machine = Machine(folder / f"{name}-{attempt}", hub.endpoint)
        done = machine.python("-c", _STOPWATCH, command, name, "--format", "json")
        report = json.loads(done.stdout)
        if report["outcome"] == "error":
            raise SystemExit(f"The {command} ended without a verdict: {done.stdout}")
        seconds, mib = map(float, done.stderr.split())
        results.append((seconds, mib, min(blocked_by(report), default="accepted")))
    hub.repos[name].commits.clear()
    return min(results)


def rows(folder: Path, words: list[str]) -> Iterator[Row]:
    with Hub() as hub:
        tiny = {"config.json": b"{}", "model.safetensors": models.safetensors()}
        base = {command: run(hub, folder, tiny, command)[0] for command in ("audit", "pull")}
        for command, seconds in base.items():
            yield Row(f"A tiny repo: {command}", "", seconds, unit=" s")
        for name, build in INPUTS.items():
            if all(word in name for word in words):
                command = "pull" if name.startswith("container") else "audit"
                files = build()
                seconds, mib, ending = run(hub, folder, files, command)
                if name in FETCH_BOUND:
                    plain = {f"{n}.txt": b"%d" % n for n in range(len(files))}
                    seconds -= run(hub, folder, tiny | plain, command)[0] - base[command]
                yield Row(name, ending, seconds / base[command], MAX_RATIO)
                yield Row("  peak memory", "", mib, MAX_MIB, " MiB")


if __name__ == "__main__":
    compile_product()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(show(rows(Path(scratch), sys.argv[1:])))
