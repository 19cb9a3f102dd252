"""Fuzz one parser: `python -m fuzz.core gguf|safetensors [libFuzzer flags] [corpus folder]`.

Each input must get the C library's verdict under STRICT, the same report however it is cut, and
a finding from the catalogue. Without a corpus folder, the run starts from generated files.
"""

import struct
import sys
import tempfile
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["modelvet_core", "modelvet_hub"]):
    from testkit.invariants import check_invariants
    from testkit.mutations import mutated_gguf, mutated_safetensors

GENERATORS = {"gguf": mutated_gguf, "safetensors": mutated_safetensors}
SEED_FILES = 400
MAX_INPUT_BYTES = 4096


def check(kind: str, data: bytes) -> None:
    cuts = (1 + len(data) % 61, 1, 7)
    check_invariants(kind, data, cuts)
    if kind == "safetensors":
        # Most insertions break the length field, so also try the input with that mended.
        length = max(0, data.rfind(b"}") - 7)
        mended = struct.pack("<Q", length) + data[8:]
        if mended != data:
            check_invariants(kind, mended, cuts)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in GENERATORS:
        raise SystemExit(__doc__)
    kind, flags = sys.argv[1], sys.argv[2:]
    with tempfile.TemporaryDirectory(prefix="modelvet-fuzz-") as folder:
        if all(flag.startswith("-") for flag in flags):
            for seed in range(SEED_FILES):
                Path(folder, str(seed)).write_bytes(GENERATORS[kind](seed))
            flags.append(folder)
        atheris.Setup([sys.argv[0], f"-max_len={MAX_INPUT_BYTES}", *flags], partial(check, kind))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
