"""Export the README's picture from a real refusal: `python -m scripts.rejection_svg`."""

import io
import re
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

from examples.demo import publish
from testkit.hub import Hub
from testkit.machine import Machine

PICTURE = Path(__file__).parents[1] / "docs/rejection.svg"

if __name__ == "__main__":
    with Hub() as hub, tempfile.TemporaryDirectory() as scratch:
        publish(hub)
        colour = {"FORCE_COLOR": "1", "TERM": "xterm-256color"}
        done = Machine(Path(scratch), hub.endpoint).cli("pull", "demo/big-model", env=colour)
    if done.returncode != 1:
        raise SystemExit(done.stderr)
    console = Console(file=io.StringIO(), width=80, record=True)
    console.print(Text("$ modelvet-hub pull demo/big-model", "bold"))
    console.print(Text.from_ansi(done.stderr.rstrip()))
    svg = console.export_svg(title="modelvet-hub", unique_id="refusal")
    svg = svg.replace("<text ", '<text xml:space="preserve" ')  # some viewers trim the indents
    # Pictures in a README cannot load fonts, so the links to them are dropped.
    PICTURE.write_text(re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL), encoding="utf-8")
