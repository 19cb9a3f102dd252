"""Chat templates, which are Jinja programs that a loader runs on every conversation.

A template can run code only by looking up one of Python's internal attributes, and each of those
has an underscore in its name. So the rule asks one question of every lookup: can this name be an
internal one? `names.py` answers it for a name that is written out. For a computed name, `risk.py`
rates what the template's own underscores can become, and `flow.py` follows those ratings through
variables and macros. `escapes.py` lists the lookups, and `check.py` turns the answer into findings.
"""

from modelvet_hub.formats.format import Format
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "template.code",
        "Chat template that reaches into Python",
        "A chat template is a Jinja program. Where it is rendered without a sandbox, Python's "
        "internal attributes lead to running any command (CVE-2024-34359, CVE-2026-5760). "
        "Formatting a conversation needs neither those nor other files.",
        "Do not load this model; take it from another publisher, and report the repo.",
        waivable=True,
    ),
    Rule(
        "template.unreadable",
        "Chat template that could not be checked",
        "A template that does not parse here, or is over a cap, may still be rendered by another "
        "Jinja engine, so it could hide anything that template.code looks for.",
        "Read the template yourself, or supply your own when you load the model.",
        waivable=True,
    ),
)


def by_name(name: str) -> str | None:
    return "template" if name.endswith((".jinja", ".jinja2")) else None


FORMAT = Format("template", f"{__name__}.check", by_name, rules=RULES)
