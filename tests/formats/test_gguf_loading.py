"""Whether llama.cpp will load a model. tests/oracle compares these warnings with a real one."""

import json
import struct
import tarfile
from dataclasses import replace

import pytest
from gguf import GGUFValueType
from hypothesis import given, settings
from hypothesis import strategies as st

from modelvet_core._ggml import TENSOR_TYPES
from modelvet_hub.formats.budget import Budget, OverBudget
from modelvet_hub.formats.gguf.loading import header, load_rules
from modelvet_hub.formats.gguf.loading.formulas import Variables, formula
from modelvet_hub.formats.gguf.loading.header import Value
from modelvet_hub.formats.gguf.loading.hyperparameters import LIMITS
from modelvet_hub.formats.gguf.loading.language_models import check_loading, language_models
from modelvet_hub.formats.gguf.loading.memory_estimate import estimate_memory
from modelvet_hub.formats.gguf.loading.problems import load_problems
from modelvet_hub.formats.gguf.loading.table import load_table
from modelvet_hub.model.findings import Severity
from testkit.corpus import corpus_folder
from testkit.inspecting import across, inspect
from testkit.language_models.families import FAMILIES
from testkit.language_models.judging import inspected
from testkit.language_models.model import Typed
from testkit.machine import findings

ARCHITECTURE, HYPERPARAMETER = "gguf.load-architecture", "gguf.load-hyperparameter"
MISSING, SURPLUS = "gguf.load-missing-tensor", "gguf.load-surplus-tensor"
SHAPE, TOKENIZER = "gguf.load-shape", "gguf.load-tokenizer"
HEADS, KV_HEADS = "{arch}.attention.head_count", "{arch}.attention.head_count_kv"
MODEL, PRE, TOKENS, MERGES = (f"tokenizer.ggml.{it}" for it in ("model", "pre", "tokens", "merges"))
LLAMA = FAMILIES["llama"]()


@pytest.fixture
def files_of(tmp_path):
    def write(model, name="model.gguf", tensors_per_shard=0):
        paths = model.write(tmp_path / name, tensors_per_shard)
        return {path.name: path.read_bytes() for path in paths}

    return write


def layer(model, number):
    return {name: shape for name, shape in model.tensors.items() if f"blk.{number}." in name}


@pytest.mark.parametrize("family", FAMILIES)
def test_an_ordinary_model_draws_no_warning(family, files_of):
    assert across(files_of(FAMILIES[family]())) == []


@pytest.mark.parametrize(
    ("family", "keys", "rule", "words"),
    [
        ("llama", {"general.architecture": None}, ARCHITECTURE, "is absent"),
        ("llama", {"general.architecture": "llama9"}, ARCHITECTURE, "'llama9', is unknown"),
        ("llama", {"{arch}.context_length": None}, HYPERPARAMETER, "context_length' is absent"),
        ("llama", {"{arch}.block_count": None}, HYPERPARAMETER, "block_count' is absent"),
        ("llama", {"{arch}.rope.freq_base": 1}, HYPERPARAMETER, "must be a single f32"),
        ("llama", {"{arch}.embedding_length": [64]}, HYPERPARAMETER, "must be a single u32"),
        ("llama", {HEADS: Typed(4, GGUFValueType.INT32)}, HYPERPARAMETER, "a single i32 value"),
        ("llama", {HEADS: "four"}, HYPERPARAMETER, "a single string value"),
        ("llama", {HEADS: ["four"] * 4}, HYPERPARAMETER, "its items must be u32"),
        ("llama", {KV_HEADS: [2] * 3}, HYPERPARAMETER, "3 i32 values, but the model has 4 layers"),
        ("llama", {KV_HEADS: [2] * 600}, HYPERPARAMETER, "600 i32 values"),
        ("llama", {HEADS: 0}, HYPERPARAMETER, "head_count is absent or 0"),
        ("llama", {KV_HEADS: 3}, HYPERPARAMETER, "is 4, which is not a multiple"),
        ("llama", {"{arch}.rope.dimension_count": 8}, HYPERPARAMETER, "width of a head, 16"),
        ("llama", {"{arch}.rope.scaling.type": "ntk"}, HYPERPARAMETER, "'ntk', which is none of"),
        ("qwen3moe", {"{arch}.expert_used_count": 9}, HYPERPARAMETER, "9, but expert_count is 4"),
        ("qwen35", {"{arch}.rope.dimension_sections": [2, 1]}, HYPERPARAMETER, "must have 4"),
        ("deepseek2", {"{arch}.attention.q_lora_rank": None}, HYPERPARAMETER, "rank' is absent"),
        ("llama", {"{arch}.block_count": 6}, MISSING, "nothing of layer 4 and 1 more"),
        ("llama", {"{arch}.block_count": 3}, SURPLUS, "block_count is 3, so it has 9 tensors"),
        ("llama", {"{arch}.feed_forward_length": 97}, SHAPE, "must be 97 (feed_forward_length)"),
        ("llama", {TOKENS: list("abcdefghijklm")}, SHAPE, "must be 13 (the number of tokens)"),
        ("llama", {MODEL: None}, TOKENIZER, "has no tokenizer"),
        ("llama", {MODEL: "tiktoken"}, TOKENIZER, "'tiktoken', is unknown"),
        ("llama", {MODEL: 2}, TOKENIZER, "must be a single string"),
        ("llama", {TOKENS: None}, TOKENIZER, "has no tokens"),
        ("llama", {MERGES: None}, TOKENIZER, "has no merges"),
        ("llama", {PRE: "llama9"}, TOKENIZER, "pre-tokenizer, 'llama9', is unknown"),
        ("llama", {"tokenizer.ggml.bos_token_id": 0.0}, TOKENIZER, "must be a single u32"),
    ],
)
def test_a_bad_key_is_named_with_its_numbers(family, keys, rule, words, files_of):
    [(path, finding)] = across(files_of(FAMILIES[family]().with_keys(keys)))
    assert (path, finding.rule) == ("model.gguf", rule)
    assert words in finding.message
    assert load_table()["build"] in finding.message


@pytest.mark.parametrize(
    ("tensors", "rule", "words"),
    [
        ({"blk.2.ffn_up.weight": None}, MISSING, "lacks 1 tensor: 'blk.2.ffn_up.weight'"),
        (dict.fromkeys(layer(LLAMA, 1)), MISSING, "nothing of layer 1, so it lacks 9 tensors"),
        ({"v.patch_embd.weight": (8,)}, SURPLUS, "does not use: 'v.patch_embd.weight'"),
        ({"blk.1.attn_rot_embd.weight": (8,)}, SURPLUS, "'blk.1.attn_rot_embd.weight'"),
        ({"blk.0.ffn_gate_inp.weight": (4, 64)}, SURPLUS, "'blk.0.ffn_gate_inp.weight'"),
        ({"blk.3.attn_k.weight": (64, 64)}, SHAPE, "64 x 64, but dimension 2 must be 32"),
        ({"output_norm.weight": (2, 64)}, SHAPE, "dimension 2 must be 1"),
        ({"output.weight": (64,)}, SHAPE, "is 64, but dimension 2 must be 288"),
    ],
)
def test_a_bad_tensor_is_named_with_its_numbers(tensors, rule, words, files_of):
    [(_, finding)] = across(files_of(LLAMA.with_tensors(tensors)))
    assert finding.rule == rule
    assert words in finding.message


@pytest.mark.parametrize(
    "model",
    [
        LLAMA.with_tensors({"output.weight": None}),
        LLAMA.with_tensors({"blk.0.attn_q.scale": (1,), "output_norm.weight": (1, 64)}),
        LLAMA.with_keys({HEADS: [4] * 4, KV_HEADS: [2] * 4}),
        LLAMA.with_keys({key: None for key in LLAMA.keys if key.endswith("_token_id")}),
        LLAMA.with_keys({PRE: None}),
        LLAMA.with_keys({PRE: "kimi-k2", MERGES: None}),
        LLAMA.with_keys({MODEL: "none", TOKENS: None}),
        FAMILIES["gemma"]().with_keys({PRE: "only-BPE-looks-at-this"}),
    ],
)
def test_what_is_optional_draws_no_warning(model, files_of):
    assert across(files_of(model)) == []


def shown(hub, machine, files):
    """What `show` says of a repo's only model, and the findings on it."""
    hub.add("org/model", files)
    [model] = json.loads(machine.cli("show", "org/model", "--format", "json").stdout)["models"]
    return model["loads"], [finding.message for _, finding in across(files)]


@pytest.mark.parametrize(
    ("keys", "loads"),
    [
        ({"general.architecture": "deepseek4"}, "unknown"),
        ({MODEL: "tiktoken"}, "unknown"),
        ({PRE: "minicpm5"}, "unknown"),
        ({PRE: "minicpm5", MERGES: None}, "no"),
    ],
)
def test_a_name_newer_than_the_table_is_not_said_to_fail(keys, loads, hub, machine, files_of):
    answer, messages = shown(hub, machine, files_of(LLAMA.with_keys(keys)))
    assert answer == loads
    assert f"is unknown to build {load_table()['build']}" in messages[0]
    assert "will not load" not in messages[0]


@pytest.mark.parametrize(("number", "name"), [(41, None), (42, "Q2_0"), (43, "F8_E4M3")])
def test_a_tensor_type_newer_than_the_table(number, name, hub, machine, files_of):
    """Only the last tensor has the type, so the model is not named after it."""
    last, kind = "blk.3.attn_k.scale", TENSOR_TYPES[number]  # it may have any shape
    data = files_of(LLAMA.with_tensors({last: (32, 128)}))["model.gguf"]
    at = data.index(last.encode()) + len(last) + 4 + 2 * 8  # past the rank and two dimensions
    size = 32 * 128 // kind.block_elements * kind.block_bytes
    data = data[:at] + struct.pack("<I", number) + data[at + 4 : len(data) - 32 * 128 * 4 + size]
    answer, messages = shown(hub, machine, {"model.gguf": data})
    assert (answer, len(messages)) == (("unknown", 1) if name else ("yes", 0))
    assert all(f"tensor type, '{name}', is unknown to build" in it for it in messages)


def test_a_list_for_each_of_many_layers_is_read_whole(files_of):
    lfm2 = FAMILIES["lfm2"]()
    deep = lfm2.with_keys({"{arch}.block_count": 40, KV_HEADS: [0, 2] * 20})
    for number in range(40):
        renamed = layer(lfm2, number % 2).items()
        deep = deep.with_tensors({f"blk.{number}.{name[6:]}": shape for name, shape in renamed})
    assert across(files_of(deep)) == []


BROKEN = LLAMA.with_tensors({"blk.2.ffn_up.weight": None})


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("adapter.gguf", BROKEN.with_keys({"general.type": "adapter"})),
        ("vision.gguf", BROKEN.with_keys({"general.architecture": "clip"})),
        ("vocabulary.gguf", replace(LLAMA, tensors={})),
        ("mmproj-f16.gguf", BROKEN),
        ("mtp-model-Q4_0.gguf", BROKEN),
        ("head.gguf", BROKEN.with_keys({"general.architecture": "eagle3"})),
        ("speech.gguf", LLAMA.with_keys({"general.architecture": "qwen3-tts"})),
        ("image.gguf", replace(LLAMA, keys={"general.architecture": "flux"})),
        (
            "last-layer.gguf",
            replace(LLAMA, tensors=layer(LLAMA, 3)).with_keys({"{arch}.nextn_predict_layers": 1}),
        ),
    ],
)
def test_other_kinds_of_gguf_are_not_broken_language_models(name, model, files_of):
    assert across(files_of(model, name)) == []


def test_the_shards_of_a_split_are_judged_together(files_of):
    assert across(files_of(LLAMA, tensors_per_shard=16)) == []
    [(path, finding)] = across(files_of(BROKEN, tensors_per_shard=16))
    assert (path, finding.rule) == ("model-00001-of-00003.gguf", MISSING)


def test_with_only_the_first_shard_at_hand_only_its_keys_are_judged(files_of):
    def rules_on_first_shard(model):
        (name, data), *others = files_of(model, tensors_per_shard=16).items()
        return [found.rule for _, found in across({name: data}, unselected=dict(others))]

    assert rules_on_first_shard(LLAMA) == []
    assert rules_on_first_shard(LLAMA.with_keys({MERGES: None})) == [TOKENIZER]


def test_each_quantisation_gets_its_own_warnings(files_of):
    names = {"a.gguf": BROKEN, "b.gguf": BROKEN, "c.gguf": LLAMA, "d.gguf": BROKEN}
    files = {name: files_of(model, name)[name] for name, model in names.items()}
    assert [path for path, _ in across(files)] == ["a.gguf", "b.gguf", "d.gguf"]


def test_names_from_the_file_stay_inert_in_messages(files_of):
    odd = "x\x1b[2J{arch}::error::"
    for model in (LLAMA.with_keys({"general.architecture": odd}), LLAMA.with_tensors({odd: (1,)})):
        [(_, finding)] = across(files_of(model))
        assert "\x1b" not in finding.message
        assert "::" not in finding.message


ODD_VALUES = st.one_of(
    st.builds(Value, st.just("u32"), st.none(), st.sampled_from([0, 1, 3, 512, 2**32 - 1])),
    st.sampled_from(
        [
            Value("string", None, "text"),
            Value("string", 5, None),
            Value("f32", None, None),
            Value("i64", None, -(2**63)),
            Value("i32", 0, []),
            Value("i32", 4, [0, -1, 2**31 - 1, 1]),
        ]
    ),
)


@pytest.fixture(scope="module")
def headers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    paths = [build().write(folder / f"{name}.gguf")[0] for name, build in FAMILIES.items()]
    return [found for _, found in language_models(inspected(paths))]


@given(data=st.data())
@settings(max_examples=150, deadline=None)
def test_no_value_of_any_key_breaks_the_checks_or_the_estimate(headers, data):
    sound = data.draw(st.sampled_from(headers))
    own = [key for key in sound.keys if key.startswith(sound.architecture)]
    foreign = ("nextn_predict_layers", "ssm.inner_size", "vocab_size", "attention.sliding_window")
    keys = st.sampled_from([*own, *(f"{sound.architecture}.{name}" for name in foreign)])
    changed = replace(
        sound, keys={**sound.keys, **data.draw(st.dictionaries(keys, ODD_VALUES, max_size=3))}
    )
    found = load_problems(changed, load_table())
    assert all(len(finding.message) < 1000 for finding in found)
    if not found and 0 < Variables(changed)["block_count"] <= 512:
        assert estimate_memory(changed, 1, 4096).total > 0


def test_a_file_past_the_caps_gets_no_warning(files_of, monkeypatch):
    monkeypatch.setattr(header, "MAX_TENSORS", 10)
    assert across(files_of(BROKEN)) == []


def test_the_comparison_is_charged_to_the_budget(files_of):
    deep = LLAMA.with_keys({"{arch}.block_count": 512})
    seen = {"m.gguf": inspect("m.gguf", files_of(deep)["model.gguf"])}
    with Budget(10_000).in_force(), pytest.raises(OverBudget):
        list(check_loading(seen))


def test_every_formula_and_limit_in_the_table_is_known():
    architectures = load_table()["architectures"].values()
    texts = {
        key["read"] for it in architectures for key in it.get("keys", {}).values() if "read" in key
    }
    for tensor in (tensor for it in architectures for tensor in it.get("tensors", {}).values()):
        texts |= {tensor.get("needed", "0"), tensor.get("unused", "0")}
        for cases in tensor.get("shape", ()):
            texts |= {cases} if isinstance(cases, str) else {*cases, *cases.values()}
    assert all(callable(formula(text)) for text in texts)
    assert {name for it in architectures for name in it.get("limits", ())} == set(LIMITS)


def test_a_formula_is_never_run_as_code():
    with pytest.raises(ValueError, match="is not a formula"):
        formula("[].copy()")


def test_a_warning_lets_the_pull_through_unless_the_policy_raises_it(hub, machine, files_of):
    assert {rule.severity for rule in load_rules.RULES} == {Severity.WARN}
    hub.add("org/model", files_of(BROKEN))
    for _ in ("read", "remembered"):
        code, report = machine.report("audit", "org/model")
        assert (code, [it["rule"] for it in findings(report)]) == (0, [MISSING])
    (machine.cwd / "modelvet.toml").write_text(f'[severities]\n"{MISSING}" = "block"\n')
    assert machine.cli("pull", "org/model").returncode == 1
    assert machine.published() == []


def test_the_reported_file_without_merges_draws_a_warning():
    with tarfile.open(corpus_folder() / "faults.tar.xz") as archive:
        [member] = [it for it in archive if it.name.endswith("bpe-without-merges/m.gguf")]
        [(_, finding)] = across({"m.gguf": archive.extractfile(member).read()})
    assert finding.rule == TOKENIZER
    assert "no merges" in finding.message
