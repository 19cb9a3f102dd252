from modelvet_hub.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
