"""Write the table. Given architectures, redo only those and keep the rest."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from modelvet_hub.formats.gguf.loading.formulas import LAYER_PREFIX
from modelvet_hub.formats.gguf.loading.problems import load_problems
from modelvet_hub.formats.gguf.loading.table import TABLE, Architecture, LoaderTable, load_table
from scripts.loader_facts.conditions import ConditionFinder, Rows
from scripts.loader_facts.key_facts import key_specs
from scripts.loader_facts.loader import Loader
from scripts.loader_facts.names import Names
from scripts.loader_facts.run_facts import RunFacts
from scripts.loader_facts.samples import Sampler
from scripts.loader_facts.survey import Survey
from scripts.loader_facts.tensor_facts import TensorFacts
from testkit.llama_cpp import VARIABLE, Runner, build_name, compile_runner

_LEAST_TRACES = 300


def main() -> None:
    if VARIABLE not in os.environ:
        raise SystemExit(f"Set {VARIABLE} to a conda prefix that holds llama.cpp.")
    prefix = Path(os.environ[VARIABLE]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        scratch, hooks = Path(folder), Path(__file__).with_name("tracer.cpp")
        with (
            Runner(compile_runner(prefix, scratch / "tracer", [hooks])) as tracer,
            Runner(compile_runner(prefix, scratch / "runner")) as runner,
        ):
            loader = Loader(tracer, runner, scratch / "model.gguf")
            table = load_table() if sys.argv[1:] else _table_of_names(loader, prefix)
            names = sys.argv[1:] or list(table["architectures"])
            disproved = [name for name in names if not _add_architecture(loader, table, name)]
    _gather_common_keys(table)
    TABLE.write_text(_laid_out(table) + "\n", encoding="utf-8")
    if disproved:
        raise SystemExit(f"These were left with only the common keys: {', '.join(disproved)}.")


def _table_of_names(loader: Loader, prefix: Path) -> LoaderTable:
    names = Names(loader, prefix)
    rope_scaling_types = names.rope_scaling_types()
    if not rope_scaling_types:
        raise SystemExit("No sample loaded. Compare tracer.cpp with this llama.cpp's source.")
    pre_tokenizers = names.pre_tokenizers()
    return {
        "build": build_name(prefix),
        "tokenizers": names.tokenizers(pre_tokenizers),
        "pre_tokenizers": pre_tokenizers,
        "rope_scaling_types": rope_scaling_types,
        "quantisations": names.quantisations(),
        "common_keys": names.general_keys(),
        "architectures": {name: {} for name in names.architectures()},
    }


def _add_architecture(loader: Loader, table: LoaderTable, name: str) -> bool:
    """Return False, and keep nothing, if a model that ran would draw a warning."""
    survey = Survey(loader, Sampler(name, table["rope_scaling_types"]))
    facts: Architecture = {}
    table["architectures"][name] = facts
    if len(survey.traces) < _LEAST_TRACES:
        print(f"{name}: only {len(survey.traces)} samples loaded, so only common keys are judged")
        return True

    rows = Rows(survey.traces, each_layer=False)
    finder = ConditionFinder(rows, survey.tests(each_layer=False, of_tensors=False))
    facts["keys"] = key_specs(loader, survey.sampler.keys, survey.traces, finder)
    runs = RunFacts(survey)
    facts["limits"] = runs.limits()
    if (period := runs.window_period()) is not None:
        facts["window_period"] = period
    if any(pattern.startswith(LAYER_PREFIX) for pattern, _ in survey.traces[0].tensors):
        vital, facts["tensors"] = runs.vital_tensors(), {}
        for each_layer in (False, True):
            tensors = TensorFacts(survey, each_layer=each_layer)
            for pattern in tensors.patterns():
                facts["tensors"][pattern] = tensors.spec(pattern, vital=pattern in vital)

    for trace in runs.ran:
        if alarms := load_problems(trace.sample.header(trace.tensors_to_write()), table):
            print(f"{name}: a model ran, against this: {alarms[0].message}\n{trace.sample}")
            facts.clear()
            return False
    print(f"{name}: {len(survey.traces)} samples loaded, and {len(runs.ran)} tiny models ran")
    return True


def _gather_common_keys(table: LoaderTable) -> None:
    """State once what nearly all architectures require of a key that all of them read."""
    all_keys = [facts["keys"] for facts in table["architectures"].values() if "keys" in facts]
    for key in list(all_keys[0]):
        if all(key in keys for keys in all_keys) and key not in table["common_keys"]:
            forms = Counter(json.dumps(keys[key]) for keys in all_keys)
            table["common_keys"][key] = json.loads(forms.most_common(1)[0][0])
    for keys in all_keys:
        for key, spec in table["common_keys"].items():
            if keys.get(key) == spec:
                del keys[key]


def _laid_out(value: Any, depth: int = 0) -> str:
    """JSON with one line for each key and tensor, so that a new release gives a readable diff."""
    if not isinstance(value, dict) or not any(isinstance(it, dict) for it in value.values()):
        return json.dumps(value)
    indent = " " * (depth + 1)
    members = [f"{indent}{json.dumps(k)}: {_laid_out(v, depth + 1)}" for k, v in value.items()]
    return "{\n" + ",\n".join(members) + "\n" + " " * depth + "}"


if __name__ == "__main__":
    main()
