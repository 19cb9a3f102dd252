"""Write docs/rules.md from the catalogue. With --check, fail if it is out of date instead."""

import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from modelvet_hub.report.markdown import as_text
from modelvet_hub.rules import CATALOGUE

PAGE = Path(__file__).parents[1] / "docs/rules.md"
INTRODUCTION = """# Rules

<!-- Generated from modelvet_hub/rules/ by `make docs`. -->

`block` refuses the repo, while `warn` and `note` let it through. A waivable rule gives way to
`--allow RULE` or a [policy](policy.md). Codes are the core's violation codes, which never change.
`modelvet-hub explain RULE` or `explain CODE` prints an entry."""


def lines() -> Iterator[str]:
    yield INTRODUCTION
    rules = sorted(CATALOGUE.values(), key=lambda rule: rule.id)
    for family, members in groupby(rules, key=lambda rule: rule.id.partition(".")[0]):
        yield f"\n## {family}\n\n| Rule | Default | Codes | Meaning |\n|---|---|---|---|"
        for rule in members:
            default = f"{rule.severity}, waivable" if rule.waivable else rule.severity
            meaning = f"**{as_text(rule.title)}.** {as_text(rule.why)}"
            yield f"| `{rule.id}` | {default} | {', '.join(map(str, rule.codes))} | {meaning} |"


if __name__ == "__main__":
    text = "\n".join(lines()) + "\n"
    if "--check" not in sys.argv:
        PAGE.write_text(text, encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != text:
        raise SystemExit("docs/rules.md is out of date. Run `make docs`.")
