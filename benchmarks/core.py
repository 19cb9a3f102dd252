"""The core's speed beside native code: `python -m benchmarks.core`.

Set MODELVET_CORPUS to a folder whose `vocab/` holds xz-compressed vocabulary GGUFs from
llama.cpp. Without it, a generated vocabulary stands in. Exits with 1 if a target is missed.
"""

import json
import lzma
import os
import random
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import modelvet
from safetensors import safe_open

from benchmarks.measure import Row, show
from modelvet_core import DEFAULT, STRICT, verify_gguf, verify_safetensors
from testkit import models

ROUNDS = 9


def ratio(
    work: str, ours: Callable[[], object], beside: Callable[[], object], target: float
) -> Row:
    """The two take turns, and each keeps its best processor time."""
    best = [float("inf")] * 2
    for _ in range(ROUNDS):
        for side, run in enumerate((ours, beside)):
            start = time.process_time()
            run()
            best[side] = min(best[side], time.process_time() - start)
    return Row(work, f"{best[0] * 1e3:.1f} / {best[1] * 1e3:.1f} ms", best[0] / best[1], target)


def generated_vocabulary(tokens: int) -> bytes:
    rng = random.Random(0)
    words = [f"{index:x}{'é' * rng.randrange(4)}" for index in range(tokens)]
    return models.gguf({"tokenizer.ggml.tokens": words})


def vocabularies() -> Iterator[tuple[str, bytes]]:
    if "MODELVET_CORPUS" not in os.environ:
        yield "generated vocabulary", generated_vocabulary(150_000)
        return
    paths = sorted(Path(os.environ["MODELVET_CORPUS"], "vocab").glob("*.gguf.xz"))
    if not paths:
        raise SystemExit("MODELVET_CORPUS has no vocab/*.gguf.xz")
    for path in paths:
        name = path.name.removeprefix("ggml-vocab-").removesuffix(".gguf.xz")
        yield name, lzma.decompress(path.read_bytes())


def gguf_rows() -> Iterator[Row]:
    for name, data in vocabularies():
        for profile in (DEFAULT, STRICT):
            ours, theirs = partial(verify_gguf, data, profile), partial(modelvet.verify_gguf, data)
            if not (ours().accepted and theirs().accepted):
                raise SystemExit(f"{name} was rejected, so its time would mean nothing")
            yield ratio(f"{name}, {profile.name} / modelvet", ours, theirs, 2.5)


def many_tensors(count: int) -> bytes:
    entries = {
        f"model.layers.{index // 768}.mlp.experts.{index % 768}.up_proj.weight": {
            "dtype": "BF16",
            "shape": [2, 4],
            "data_offsets": [16 * index, 16 * index + 16],
        }
        for index in range(count)
    }
    header = json.dumps(entries, separators=(",", ":")).encode()
    return struct.pack("<Q", len(header)) + header + bytes(16 * count)


def safetensors_rows() -> Iterator[Row]:
    small, large = many_tensors(10_000), many_tensors(100_000)
    ours, tenth = partial(verify_safetensors, large), partial(verify_safetensors, small)
    if not (ours().accepted and tenth().accepted):
        raise SystemExit("the generated safetensors file was rejected")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        path.write_bytes(large)
        yield ratio("100,000 tensors / safe_open", ours, partial(safe_open, path, "numpy"), 3)
    yield ratio("100,000 tensors / 10,000 tensors", ours, tenth, 14)


if __name__ == "__main__":
    sys.exit(show(chain(gguf_rows(), safetensors_rows())))
