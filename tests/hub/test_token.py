"""A plain token is read without the library's slow import, and must be the one it would give."""

import sys

import huggingface_hub
import pytest

from modelvet_hub.hub.settings import hub_settings

ONE, OTHER = "hf_" + "a" * 34, "hf_" + "b" * 34


@pytest.mark.parametrize(
    ("variables", "saved", "asks_the_library"),
    [
        ({}, None, False),
        ({}, "", False),
        ({}, ONE + "\n", False),
        ({"HF_TOKEN": OTHER}, ONE, False),
        ({"HF_TOKEN": ""}, ONE, False),
        ({"HF_TOKEN": " "}, ONE, True),
        ({"HUGGING_FACE_HUB_TOKEN": OTHER}, ONE, True),
        ({"COLAB_RELEASE_TAG": "1"}, None, True),
        ({}, "hf_oauth_" + "a" * 28, True),
    ],
)
def test_the_saved_token_is_the_librarys(here, monkeypatch, variables, saved, asks_the_library):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    if saved is not None:
        here.home.mkdir(exist_ok=True)
        (here.home / "token").write_text(saved)
    token, asked = huggingface_hub.get_token(), []
    monkeypatch.setitem(vars(huggingface_hub), "get_token", lambda: asked.append(1) or token)
    monkeypatch.delitem(sys.modules, "huggingface_hub.utils")
    assert hub_settings().headers.get("authorization") == (token and f"Bearer {token}")
    assert bool(asked) == asks_the_library


def test_a_cached_pull_loads_no_library_that_it_does_not_use(hub, machine):
    template = '{"chat_template": "{% for m in messages %}{{ m }}{% endfor %}"}'
    hub.add("org/m", {"config.json": "{}", "tokenizer_config.json": template})
    assert machine.cli("pull", "org/m").returncode == 0
    done = machine.python("-X", "importtime", "-m", "modelvet_hub", "pull", "org/m")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "requests" in loaded
    assert not loaded & {"huggingface_hub.utils", "jinja2", "yaml", "filelock", "numpy"}
