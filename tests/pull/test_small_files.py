"""A small file is fetched whole for its checks, and not again while there is room to keep it."""

from pathlib import Path

import pytest

from modelvet_hub import safe_snapshot_download
from modelvet_hub.store import spool

FILES = {f"{n}.txt": f"text {n}" for n in range(6)} | {"empty.txt": ""}


@pytest.mark.parametrize(("room", "is_once"), [(1000, True), (12, False)])
def test_files_beyond_those_in_memory_are_spooled(hub, here, monkeypatch, room, is_once):
    monkeypatch.setattr(spool, "_FILES_IN_MEMORY", 1)
    monkeypatch.setattr(spool, "_MOST_BYTES", room)
    hub.add("org/m", FILES)
    folder = Path(safe_snapshot_download("org/m"))
    assert {name: (folder / name).read_text() for name in FILES} == FILES
    assert (hub.bytes_sent() == 36) == is_once


def test_what_comes_back_from_the_spool_is_confirmed_again(hub, here, monkeypatch):
    monkeypatch.setattr(spool, "_FILES_IN_MEMORY", 0)
    monkeypatch.setattr(spool.Spool, "_read", lambda _, start, length: bytes(length))
    hub.add("org/m", FILES)
    assert here.cli("pull", "org/m").returncode != 0 and not here.published()


def test_a_cached_pull_does_not_parse_a_chat_template_again(hub, machine):
    template = '{"chat_template": "{% for m in messages %}{{ m }}{% endfor %}"}'
    hub.add("org/m", {"config.json": "{}", "tokenizer_config.json": template})
    assert machine.cli("pull", "org/m").returncode == 0
    done = machine.python("-X", "importtime", "-m", "modelvet_hub", "pull", "org/m")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "requests" in loaded and "jinja2" not in loaded
