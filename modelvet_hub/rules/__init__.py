"""The rule catalogue, which feeds messages, `explain`, SARIF and the docs.

A format's rules are in its row of the format table. Any other rule is in the `RULES` tuple of a
module in this package.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from modelvet_hub.formats import budget, table
from modelvet_hub.model.rule import Rule


def _rules() -> Iterator[Rule]:
    for row in table.FORMATS:
        yield from row.rules
    yield from budget.RULES
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        yield from importlib.import_module(module.name).RULES


CATALOGUE: Mapping[str, Rule] = {rule.id: rule for rule in _rules()}


def unknown_rule_message(name: str) -> str:
    """Say that a rule does not exist, and suggest the nearest one that does."""
    nearest = get_close_matches(name, CATALOGUE, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]}?" if nearest else "`modelvet-hub explain` lists the rules."
    return f"There is no rule {name!r}. {hint}"
