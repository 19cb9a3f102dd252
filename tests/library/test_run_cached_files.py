"""`run -- COMMAND` keeps a native client from the refused files that it has cached."""

import sys
from pathlib import Path

import huggingface_hub
import pytest

from testkit import models

GOOD = models.gguf()
READ_ALL = 'cd "$HF_HUB_CACHE" && find -L models--*/snapshots models--*/blobs -type f'


@pytest.fixture
def snapshot(hub, here):
    hub.add("org/m", {"bad.gguf": GOOD[:-1], "good.gguf": GOOD, "later.txt": "later"})
    return Path(huggingface_hub.snapshot_download("org/m", allow_patterns="*.gguf"))


def seen(machine, *options):
    env = {"HF_HUB_CACHE": str(machine.cache)}
    done = machine.cli("run", *options, "--", "sh", "-c", READ_ALL, env=env)
    return {(machine.cache / line).read_bytes() for line in done.stdout.splitlines()}


def test_a_refused_file_is_out_of_sight_and_is_not_deleted(here, snapshot):
    assert seen(here) == {GOOD}
    assert (snapshot / "bad.gguf").read_bytes() == GOOD[:-1]
    (here.cwd / "ban.toml").write_text('[[denials]]\nrepo = "org/m"\nreason = "Reported."\n')
    assert seen(here, "--policy", "ban.toml") == set()


def test_what_a_native_client_downloads_ends_up_in_the_real_cache(hub, here, snapshot):
    hub.add("org/new", {"a.txt": "a"})
    program = (
        "from huggingface_hub import hf_hub_download as get\n"
        "print(get('org/m', 'later.txt'), get('org/new', 'a.txt'), get('org/m', 'good.gguf'))\n"
        "get('org/m', 'bad.gguf')"
    )
    done = here.cli("run", "--", sys.executable, "-E", "-c", program)
    assert done.returncode == 1 and "gguf.tensor-data-extent" in done.stderr
    assert [Path(path).read_bytes() for path in done.stdout.split()] == [b"later", b"a", GOOD]
    assert (snapshot / "later.txt").resolve().parent == snapshot.parents[1] / "blobs"
    assert huggingface_hub.hf_hub_download("org/new", "a.txt", local_files_only=True)


def test_a_guarded_python_keeps_the_real_cache(here, snapshot):
    program = "import huggingface_hub as hub; print(hub.hf_hub_download('org/m', 'good.gguf'))"
    done = here.cli("run", "--", sys.executable, "-c", program)
    assert done.stdout.strip() == str(snapshot / "good.gguf")


def test_a_file_that_could_not_be_checked_is_seen_once_it_can_be(hub, here):
    hub.add("org/m", {"good.gguf": GOOD}, card={"license": "mit"})
    huggingface_hub.hf_hub_download("org/m", "good.gguf")
    (here.cwd / "modelvet.toml").write_text('allowed-licenses = ["mit"]')
    assert seen(here) == set()
    assert here.cli("pull", "org/m", "good.gguf").returncode == 0
    assert seen(here) == {GOOD}
