"""Whatever the release offered to programs and scripts is still offered."""

import json
import pickle

import pytest

import modelvet_core
from modelvet_hub import Policy, audit, scan
from modelvet_hub.bundle import ModelValidationError
from testkit import release, release_folder

RELEASED = json.loads((release_folder.FIXTURES / "surface.json").read_text())


@pytest.fixture(scope="module")
def today():
    return release.public_surface()


@pytest.mark.parametrize("part", ["members", "flags"])
def test_no_name_or_flag_is_gone(today, part):
    gone = {
        owner: set(names).difference(today[part].get(owner, ()))
        for owner, names in RELEASED[part].items()
    }
    assert {owner: names for owner, names in gone.items() if names} == {}


def test_every_rule_remains_and_can_still_be_waived_if_it_could(today):
    assert RELEASED["rules"].keys() - today["rules"].keys() == set()
    waivable = [rule for rule, kind in RELEASED["rules"].items() if kind == "waivable"]
    assert [rule for rule in waivable if today["rules"][rule] != "waivable"] == []


def test_no_violation_code_is_renumbered(today):
    assert {name: today["codes"].get(name) for name in RELEASED["codes"]} == RELEASED["codes"]


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_every_call_that_worked_still_binds(today, name):
    def names(parameters, kind=""):
        return [p.split()[1].partition("=")[0] for p in parameters if p.startswith(kind)]

    def required(parameters):
        return set(names([p for p in parameters if "=" not in p and "*" not in p]))

    then, now = RELEASED["calls"][name], today["calls"][name]
    positional = names(then, "POSITIONAL")
    assert names(now, "POSITIONAL")[: len(positional)] == positional
    assert set(names(then)) <= set(names(now))
    assert required(now) <= required(then)
    # The text of a profile grows with its fields, so only plain defaults are compared.
    assert {p for p in then if "=" in p and "Profile(" not in p} <= set(now)


def fields(value, prefix=""):
    """The path of every field in a JSON document, apart from a summary's own keys."""
    if isinstance(value, list):
        return {path for item in value for path in fields(item, prefix)}
    if isinstance(value, dict) and not prefix.endswith("summary"):
        return {path for key, item in value.items() for path in fields(item, f"{prefix}.{key}")}
    return {prefix}


def test_the_json_report_keeps_its_fields_and_its_schema_reads_an_old_one(hub, here):
    old = json.loads((release.FIXTURES / "report.json").read_text())
    for name, files in release.repos().items():
        hub.add(name, files)
    new = audit(["org/m", "org/bad", "org/absent"]).to_dict()
    assert fields(old) <= fields(new) and new["schema"] == old["schema"]
    assert [repo["outcome"] for repo in new["repos"]] == [repo["outcome"] for repo in old["repos"]]
    schema = json.loads((release.FIXTURES.parents[2] / "docs/report.schema.json").read_text())
    pytest.importorskip("jsonschema").validate(old, schema)


def test_the_json_of_show_keeps_its_fields(hub, machine):
    old = json.loads((release_folder.FIXTURES / "show.json").read_text())
    hub.add("org/shown", release_folder.SHOWN)
    new = machine.report("show", "org/shown")[1]
    assert fields(old) <= fields(new) and new["schema"] == old["schema"]


def released(name):
    return pickle.loads((release.FIXTURES / "pickles" / f"{name}.pickle").read_bytes())


def test_each_public_class_pickles_and_its_released_pickle_loads(here):
    objects = release.public_objects(here.cwd / "bad")
    for name, value in objects.items():
        copy = pickle.loads(pickle.dumps(value))
        assert type(copy) is type(value)
        if name != "core_arena":  # it has no text of its own
            assert str(copy) == str(value)
    for path in release.FIXTURES.glob("pickles/*"):
        old = released(path.stem)
        assert type(old) is type(objects[path.stem])
        # A field that an old pickle lacks fails here, unless the class has a default for it.
        assert repr(old) and repr(pickle.loads(pickle.dumps(old)))


def test_a_released_policy_still_decides(hub, here):
    policy = released("policy")
    waiver = {"rule": "pickle.code", "repo": "org/legacy-*", "reason": "Reviewed."}
    assert policy == Policy(allow=["keras.code"], max_size="20 MB", waivers=[waiver])
    files = {"extra.pkl": release.repos()["org/bad"]["extra.pkl"]}
    for name in ("org/legacy-1", "org/new"):
        hub.add(name, files)
    report = audit(["org/legacy-1", "org/new"], policy=policy)
    assert [repo.outcome for repo in report.repos] == ["accepted", "rejected"]
    assert scan(release.FIXTURES / "signed/extra.pkl", policy=policy).outcome == "rejected"


def test_a_released_validation_error_keeps_its_details():
    error = released("validation_error")
    assert isinstance(error, ModelValidationError) and str(error) == "Differs."
    assert (error.sample, error.expected, error.actual) == (1, -1, 1)
    assert error.changed_packages == {"numpy": ("1.0", "2.0")}


def test_the_released_core_objects_keep_their_values_and_work():
    profile, arena = released("core_profile"), released("core_arena")
    assert profile == modelvet_core.STRICT and arena.used > 0
    data = release.models.gguf()
    verifier = modelvet_core.GgufVerifier(len(data), profile, arena=arena)
    verifier.feed(data)
    assert verifier.report.accepted
