"""Fuzz the parsers, one after another, and print how many inputs each took: `python -m fuzz`."""

import argparse
import re
import subprocess
import sys

from fuzz.targets import TARGETS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--runs", type=int, default=1_000_000, help="inputs for each target")
    parser.add_argument("--seconds", type=int, default=600, help="the most for each target")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"There is no target {min(unknown)!r}. Choose from {', '.join(TARGETS)}.")
    failed = False
    for name in options.targets or TARGETS:
        # libFuzzer ends its process, so each target gets one of its own.
        flags = [f"-runs={options.runs}", f"-max_total_time={options.seconds}"]
        command = [sys.executable, "-m", "fuzz.worker", name, *flags]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        count = re.search(r"Done (\d+) runs in (\d+) second", done.stderr)
        if count and not done.returncode:
            print(f"{name}: {int(count[1]):,} inputs in {count[2]} s", flush=True)
        else:
            failed = True
            print(f"{name}: FAILED\n{done.stdout[-4000:]}\n{done.stderr[-2000:]}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
