"""Fuzz one target with atheris: `python -m fuzz.worker TARGET [libFuzzer flags] [inputs]`.

Give it the `crash-*` file of a failed run to see that failure again.
"""

import sys
import tempfile
from pathlib import Path

import atheris

MAX_INPUT_BYTES = 4096  # unless a seed is longer


def main() -> None:
    name, flags = sys.argv[1], sys.argv[2:]
    with atheris.instrument_imports(include=["modelvet_core", "modelvet_hub"]):
        from fuzz.targets import TARGETS

        target = TARGETS[name]
        seeds = list(target.seeds())
        for seed in seeds:  # a check is imported on first use, which must happen in here
            target.check(seed)
    with tempfile.TemporaryDirectory(prefix="modelvet-fuzz-") as folder:
        if all(flag.startswith("-") for flag in flags):
            for number, seed in enumerate(seeds):
                Path(folder, str(number)).write_bytes(seed)
            flags.append(folder)
        longest = max(MAX_INPUT_BYTES, *map(len, seeds))
        atheris.Setup([sys.argv[0], f"-max_len={longest}", *flags], target.check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
