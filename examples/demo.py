"""Pull one good and one bad model from a Hub on loopback: `make demo`."""

import sys
import tempfile
from pathlib import Path

from testkit import models
from testkit.hub import Blob, Hub
from testkit.machine import Machine


def publish(hub: Hub) -> None:
    hub.add(
        "demo/tiny-model",
        {
            "config.json": '{"model_type": "bert"}',
            "model.safetensors": models.safetensors(48_000_000),
            "pytorch_model.bin": models.CODE_PICKLE,
        },
    )
    # A 40 GB file whose name claims to be longer than the whole file.
    header, size = models.gguf_header(
        {"general.architecture": "llama", "general.name": "Big Model"},
        {"token_embd.weight": (100_000, 100_000)},
    )
    damaged = header.replace(models.gguf_string("Big Model"), b"\xff" * 7 + b"\x7fBig Model")
    weights = Blob(damaged, len(header) + size, digest="0" * 64)
    hub.add("demo/big-model", {"big-model-F32.gguf": weights})


def main() -> int:
    with Hub(rate=5e6) as hub, tempfile.TemporaryDirectory() as scratch:
        publish(hub)
        machine = Machine(Path(scratch), hub.endpoint)
        codes = []
        for repo in ("demo/tiny-model", "demo/big-model"):
            print(f"\n$ modelvet-hub pull {repo}", flush=True)
            codes.append(machine.cli("pull", repo, capture_output=False).returncode)
            print(f"(exit code {codes[-1]})", flush=True)
    return int(codes != [0, 1])


if __name__ == "__main__":
    sys.exit(main())
