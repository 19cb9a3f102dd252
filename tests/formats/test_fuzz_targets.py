"""The fuzz targets still run, so that `make fuzz` does not break unnoticed."""

from itertools import islice

import pytest

from fuzz import targets
from modelvet_hub.formats.inspection import Inspection


@pytest.mark.parametrize("name", targets.TARGETS)
def test_a_target_holds_on_its_seeds_whole_and_cut(name):
    target = targets.TARGETS[name]
    seeds = list(islice(target.seeds(), 12))
    assert seeds
    for seed in seeds:
        target.check(seed)
        target.check(seed[: len(seed) // 2])


@pytest.mark.parametrize("name", ["zip", "tar"])
def test_a_missed_member_fails_the_target(monkeypatch, name):
    monkeypatch.setattr(targets, "inspect_source", lambda name, source: Inspection("unknown"))
    target = targets.TARGETS[name]
    with pytest.raises(AssertionError):
        target.check(next(iter(target.seeds())))
