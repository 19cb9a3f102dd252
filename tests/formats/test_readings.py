"""A file is judged by its name, by its content, and in the role that another file gives it."""

import json

import pytest

from modelvet_hub.formats.inspection import SMALL_FILE_BYTES, Role
from modelvet_hub.formats.roles import Roles
from modelvet_hub.formats.routing import NameHints
from testkit import models
from testkit.checkpoints import torch_zip
from testkit.inspecting import inspect, requests, rules

BAD = "{{ messages.__class__ }}"
KERNEL = {"_attn_implementation_internal": "nobody/none"}
COMPANION = b"\0\5\x16\7\0\2\0\0Mac OS X        ".ljust(4096, b"\0")


def encoded(document, encoding="utf-8"):
    return json.dumps(document).encode(encoding)


@pytest.mark.parametrize("name", ["config.1+a.index.json", "CONFIG.bin.index.fp16.json"])
def test_a_name_of_two_formats_gets_both_checks(name):
    document = {"weight_map": {"a": "../a"}, **KERNEL}
    assert rules(name, encoded(document)) == ["index.unsafe-path", "config.loads-code"]


@pytest.mark.parametrize("name", ["decision.json", "params", "a.index.json", "tokenizer.json"])
@pytest.mark.parametrize(
    "data",
    [
        encoded({"chat_template": BAD}),
        encoded([{"model": {"chat_template": [{"name": "default", "template": BAD}]}}]),
        encoded({"chat_template": BAD}, "utf-16"),
        encoded({"chat_template": BAD}, "utf-32-be"),
        encoded({"chat_template": BAD}, "utf-8-sig"),
        encoded({"chat_template": BAD}).replace(b"t_t", b"t\\u005Ft"),
        b" " * 20_000 + encoded({"chat_template": BAD}),
        encoded({"padding": "x" * 200_000, "chat_template": BAD}),
        encoded({"chat_template": BAD, "padding": "x" * SMALL_FILE_BYTES}),
    ],
    ids=["plain", "nested", "16", "32", "bom", "escape", "spaces", "late", "large"],
)
def test_a_template_is_found_in_any_small_json_file(name, data):
    assert rules(name, data) == ["template.code"]


@pytest.mark.parametrize(
    "data",
    [
        encoded({"chat_template": "{{ messages }}", "trust_remote_code": True}),
        encoded({"chat_template": 7, "auto_map": 8}),
        encoded([{"chat_template": f"name-{number}"} for number in range(500)]),
        encoded([{"chat_template": "{{ messages }}"}] * 500),
        b'{"chat_template": "chatml"}\n{"chat_template": "llama3"}\n',
    ],
    ids=["results", "vocabulary", "names", "copies", "lines"],
)
def test_other_json_is_not_held_to_the_rules_for_configs(data):
    found = inspect("data.json", data)
    assert (found.format, found.findings) == ("unknown", ())


def test_nesting_does_not_hide_a_template_in_other_json():
    data = b'{"a": %s, "chat_template": "%s"}' % (b"[" * 99_000 + b"]" * 99_000, BAD.encode())
    assert rules("data.json", data) == ["config.unreadable"]


def test_a_large_vocabulary_is_not_fetched():
    assert requests("vocab.json", encoded({f"token{n}": n for n in range(50_000)})) == 0


@pytest.mark.parametrize(
    ("name", "document", "expected"),
    [
        ("a.bin.index.json", {"weight_map": {"a": "x", "b": "x"}}, {"m/x": Role.WEIGHTS}),
        ("config.json", {"transformers_weights": "./w/x"}, {"m/w/x": Role.WEIGHTS}),
        ("config.json", {"configuration_files": ["c.json"]}, {"m/c.json": Role.CONFIG}),
        ("modules.json", [{"path": ""}, {"path": "2"}], {"m": Role.MODULE, "m/2": Role.MODULE}),
        (
            "model_index.json",
            {"_class_name": ["a", "B"], "vae": ["diffusers", "A"], "off": [None, None], "n": 1},
            {"m/vae": Role.MODULE},
        ),
    ],
)
def test_what_a_file_names_is_recorded(name, document, expected):
    assert inspect(name, encoded(document)).referenced_from(f"m/{name}") == expected


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("config.json", {"configuration_files": ["/tmp/config.4.json"]}),
        ("modules.json", [{"path": "../other"}]),
        ("model_index.json", {"../other": ["diffusers", "AutoencoderKL"]}),
    ],
)
def test_a_config_may_not_name_a_path_outside_its_folder(name, document):
    assert rules(name, encoded(document)) == ["index.unsafe-path"]


def roles_given(index_name, shard):
    index = inspect(index_name, encoded({"weight_map": {"w": shard}}))
    return Roles({index_name: index.references})


@pytest.mark.parametrize(
    "spelling",
    ["é.data", "./a/é.data", "É.DATA", "a\\é.data", "e\u0301.data", "é.data. ", "é.data/."],
)
def test_a_role_reaches_a_file_under_any_spelling_of_its_name(spelling):
    roles = roles_given("model.safetensors.index.json", spelling)
    assert (roles.of("a/é.data"), roles.of("a/other.data")) == ({Role.WEIGHTS}, set())


@pytest.mark.parametrize(
    ("index_name", "shard", "unpickled"),
    [
        ("model.safetensors.index.json", "a.safetensors", False),
        ("model.safetensors.index.json", "a.SafeTensors", True),
        ("model.safetensors.index.json", "._a.safetensors", True),
        ("pytorch_model.bin.index.json", "a.safetensors", True),
    ],
)
def test_which_shards_may_reach_an_unpickler(index_name, shard, unpickled):
    hints = NameHints.of(shard, roles_given(index_name, shard).of(shard))
    assert ("pickle" in dict(hints.kinds)) == unpickled


def test_a_role_that_the_name_already_promises_adds_no_work():
    name = "pytorch_model-00001-of-00002.bin"
    assert NameHints.of(name, {Role.WEIGHTS}) == NameHints.of(name) == NameHints.of("a.ckpt")


def test_a_file_named_as_a_config_is_judged_as_one():
    assert rules("old-config.4.json", encoded(KERNEL)) == []
    assert rules("old-config.4.json", encoded(KERNEL), {Role.CONFIG}) == ["config.loads-code"]


@pytest.mark.parametrize(
    "name", ["m.safetensors", "m.gguf", "m.pt", "m.keras", "m.py", "m.jinja", "m.bin.index.json"]
)
def test_a_macos_companion_is_passed_over(name):
    found = inspect(f"._{name}", COMPANION)
    assert (found.format, found.findings, found.facts) == ("unknown", (), {})


@pytest.mark.parametrize(
    ("name", "data", "roles"),
    [
        ("m.safetensors", COMPANION, set()),
        ("._m.safetensors", COMPANION, {Role.WEIGHTS}),
        ("._m.safetensors", b"<html>", set()),
        ("._m.safetensors", COMPANION + bytes(SMALL_FILE_BYTES), set()),
        ("._m.pt", models.CODE_PICKLE, set()),
        ("._m.pt", COMPANION + torch_zip(models.CODE_PICKLE), set()),
        ("._m.jinja", COMPANION + BAD.encode(), set()),
    ],
    ids=["content alone", "named", "name alone", "large", "pickle", "zip", "template"],
)
def test_a_file_that_only_poses_as_a_companion_is_judged(name, data, roles):
    assert rules(name, data, roles)
