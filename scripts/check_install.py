"""Build the sdist and the wheel, install as a user would, and pull and serve with each."""

import subprocess
import sys
import tempfile
from pathlib import Path

from testkit import models
from testkit.hub import Hub
from testkit.machine import Machine
from testkit.serving import Endpoint

CHECKOUT = Path(__file__).resolve().parents[1]
WEIGHTS = models.safetensors(5 << 20)
TYPED = """
import importlib.resources as resources
for name in ("modelvet_hub", "modelvet_core"):
    assert (resources.files(name) / "py.typed").is_file()
"""


def run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True, cwd=tempfile.gettempdir())


def try_install(source: object, folder: Path, hub: Hub) -> None:
    tools = folder / "venv/bin"
    run(sys.executable, "-m", "venv", tools.parent)
    run(tools / "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile", source)
    run(tools / "python", "-c", TYPED)
    machine = Machine(folder, hub.endpoint)
    good, bad = (
        subprocess.run(
            [tools / "modelvet-hub", "pull", repo],
            env=machine.env,
            cwd=machine.cwd,
            capture_output=True,
            text=True,
        )
        for repo in ("org/good", "org/bad")
    )
    if good.returncode or Path(good.stdout.strip(), "m.safetensors").read_bytes() != WEIGHTS:
        raise SystemExit(f"The install from {source} did not deliver a model:\n{good.stderr}")
    if bad.returncode != 1 or "code 545" not in bad.stderr:
        raise SystemExit(f"The install from {source} did not refuse a model:\n{bad.stderr}")
    try_serve(source, tools / "modelvet-hub", machine)
    print(f"Installed from {source}: pull and serve each delivered one model and refused one.")


def try_serve(source: object, program: Path, machine: Machine) -> None:
    command = [program, "serve", "--port", "0"]
    with subprocess.Popen(
        command, env=machine.env, cwd=machine.cwd, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            endpoint = Endpoint(server.stdout.readline().strip().partition("=")[2])
            good, bad = (endpoint.file("m.safetensors", repo) for repo in ("org/good", "org/bad"))
        finally:
            server.terminate()
    if (good.body, bad.status, server.returncode) != (WEIGHTS, 403, 0):
        raise SystemExit(f"The install from {source} did not serve as it should.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Hub() as loopback:
        loopback.add("org/good", {"m.safetensors": WEIGHTS, "chat_template.jinja": "{{ a }}"})
        loopback.add("org/bad", {"m.safetensors": WEIGHTS[:-1]})
        # `build` makes the wheel from the sdist, so this tries both.
        run(sys.executable, "-m", "build", "--quiet", "--outdir", scratch, CHECKOUT)
        (wheel,) = Path(scratch).glob("*.whl")
        try_install(wheel, Path(scratch, "wheel"), loopback)
        try_install(f"git+{CHECKOUT.as_uri()}", Path(scratch, "git"), loopback)
