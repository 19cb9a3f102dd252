"""Tiny models, whole and changed, are run by llama.cpp and judged by the checks."""

from collections import Counter
from typing import NamedTuple

import gguf
import pytest

from modelvet_hub.formats.gguf.loading.table import load_table
from testkit.language_models.changes import changes
from testkit.language_models.families import FAMILIES
from testkit.language_models.judging import findings_on
from testkit.llama_cpp import build_name

LEAST_FORETOLD = 0.95


class Result(NamedTuple):
    kind: str
    what: str
    ran: bool
    messages: list[str]


@pytest.fixture(scope="module")
def results_for(llama_cpp, tmp_path_factory):
    path, known = tmp_path_factory.mktemp("changed") / "model.gguf", {}

    def attempt(change):
        shards = change.model.write(path, change.tensors_per_shard)
        messages = [finding.message for finding in findings_on(shards)]
        return Result(change.kind, change.what, llama_cpp.run(shards[0]).ran, messages)

    def results(family):
        if family not in known:
            known[family] = [attempt(change) for change in changes(FAMILIES[family]())]
        return known[family]

    return results


def test_the_table_comes_from_this_build(prefix):
    assert load_table()["build"] == build_name(prefix)


def test_the_families_cover_many_architectures():
    assert len({build().architecture for build in FAMILIES.values()}) >= 15


@pytest.mark.parametrize("family", FAMILIES)
def test_a_whole_model_runs_and_draws_no_warning(family, llama_cpp, tmp_path):
    paths = FAMILIES[family]().write(tmp_path / "model.gguf")
    ran, log = llama_cpp.run(paths[0])
    assert ran, log
    assert findings_on(paths) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_no_changed_model_that_runs_draws_a_warning(family, results_for):
    running = [result for result in results_for(family) if result.ran]
    assert len(running) >= 10
    assert [(result.what, result.messages) for result in running if result.messages] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tensor_that_only_converters_know_is_surplus(family, llama_cpp, tmp_path):
    """The `gguf` package lists tensors, such as attn_rot_embd, that the loader never asks for."""
    model = FAMILIES[family]()
    [known] = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == model.architecture)
    tensors = load_table()["architectures"][model.architecture]["tensors"]
    asked = {*tensors, *(name.rpartition(".")[0] for name in tensors)}
    stems = {gguf.TENSOR_NAMES[it] for it in gguf.MODEL_TENSORS[known]}
    never_asked = {it for it in stems if "{xid}" not in it and it.format(bid="N") not in asked}
    for stem in never_asked | {"blk.{bid}.attn_rot_embd"}:
        name = f"{stem.format(bid=0)}.weight"
        paths = model.with_tensors({name: (8,)}).write(tmp_path / "model.gguf")
        assert not llama_cpp.run(paths[0]).ran, name
        assert [it.rule for it in findings_on(paths)] == ["gguf.load-surplus-tensor"], name


@pytest.mark.timeout(900)
def test_nearly_all_failures_are_foretold(results_for):
    """Run with -s to see the figures for the docs."""
    failed, foretold, ran = Counter(), Counter(), Counter()
    for family in FAMILIES:
        for result in results_for(family):
            (ran if result.ran else failed)[result.kind] += 1
            if not result.ran and result.messages:
                foretold[result.kind] += 1
            elif not result.ran:
                print(f"missed in {family}: {result.what}")
    for kind in failed:
        print(f"{kind}: {foretold[kind]} of {failed[kind]} failures foretold, and {ran[kind]} ran")
    assert len(failed) == 6
    assert {kind for kind in failed if foretold[kind] < LEAST_FORETOLD * failed[kind]} == set()
