"""Judging the chat templates of one file: the limits on their size, and the findings."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from modelvet_hub.formats.budget import once, spend
from modelvet_hub.formats.inspection import Candidate, Inspection, RepoView
from modelvet_hub.model.findings import Finding, Located
from modelvet_hub.model.wording import human_size

MAX_TEMPLATE_BYTES = 256 << 10
MAX_TEMPLATES = 64
MAX_TEMPLATE_TOTAL = 2 * MAX_TEMPLATE_BYTES

_WORD = re.compile(r"(?:\w|[^\0-\x7f\s])+")  # Jinja's names may hold combining marks too


@dataclass(frozen=True)
class Template:
    """One template as a file holds it."""

    where: str  # a phrase such as "key 'tokenizer.chat_template'"
    content: str | bytes  # all of it, unless it is over the cap
    size: int  # in bytes
    problem: str | None = None  # why the file's format cannot give its content, as a clause

    @classmethod
    def of_text(cls, where: str, text: str) -> "Template":
        start = text[: MAX_TEMPLATE_BYTES + 1]
        return cls(where, start, len(start.encode(errors="replace")))


def inspect(file: Candidate) -> Inspection:
    size = file.source.size
    data = file.source.read(0, size) if size <= MAX_TEMPLATE_BYTES else b""
    return inspect_templates([Template("this file", data, size)])


def check_repo(view: RepoView) -> Iterator[Located]:
    """Judge a template again if it uses a token to which some config gives an unusual name."""
    facts = {path: seen.facts.get("template", {}) for path, seen in view.inspected.items()}
    tokens = {name for fact in facts.values() for name in fact.get("tokens", ())}
    judged: dict[tuple[str, str], list[Finding]] = {}
    for path, fact in facts.items() if tokens else ():
        for text, where in fact.get("texts", {}).items():
            if (text, where) not in judged:
                used = tokens.intersection(_WORD.findall(text))
                judged[text, where] = list(judge_template(text, where, used)) if used else []
            yield from ((path, finding) for finding in judged[text, where])


def inspect_templates(templates: Sequence[Template], tokens: Collection[str] = ()) -> Inspection:
    """Judge a file's templates, and record what `check_repo` needs.

    `tokens` are the names of the special tokens that the file defines.
    """
    findings = tuple(check_templates(templates))
    texts = {} if findings else {_text(each.content): each.where for each in templates}
    # Names like `bos_token` count as the publisher's whether or not a file defines them.
    unusual = sorted(name for name in tokens if not name.endswith("_token"))
    facts = {"template": {"texts": texts, "tokens": unusual}} if texts or unusual else {}
    return Inspection("template", findings, facts=facts)


def check_templates(templates: Sequence[Template]) -> Iterator[Finding]:
    """Judge a file's templates. Those that fit the limits are judged even if others do not."""
    total = 0
    for index, template in enumerate(templates):
        too_long = template.size > MAX_TEMPLATE_BYTES
        total += 0 if too_long or template.problem else template.size
        if index == MAX_TEMPLATES or total > MAX_TEMPLATE_TOTAL:
            reason = (
                f"the file has {len(templates):,} templates, and the limit is {MAX_TEMPLATES} "
                f"or {human_size(MAX_TEMPLATE_TOTAL)} together"
            )
            yield _unreadable(template.where, reason)
            return
        if template.problem:
            yield _unreadable(template.where, template.problem)
        elif too_long:
            reason = f"it is longer than the limit of {human_size(MAX_TEMPLATE_BYTES)}"
            yield _unreadable(template.where, reason)
        else:
            yield from judge_template(template.content, template.where)


def judge_template(
    content: str | bytes, where: str, tokens: Collection[str] = ()
) -> Iterator[Finding]:
    """Yield one finding, or none for a template that passes."""
    # Imported late, so that a repo with no template does not wait for jinja2.
    from modelvet_hub.formats.templates.escapes import first_escape
    from modelvet_hub.formats.templates.syntax import UnreadableTemplate

    spend(200 + len(content) / 4)
    try:
        text = _text(content)
        # Every quantisation of a model carries the same template.
        escape = once(("template", text, frozenset(tokens)), lambda: first_escape(text, tokens))
    except UnicodeDecodeError:
        yield _unreadable(where, "it is not UTF-8 text")
    except UnreadableTemplate as error:
        yield _unreadable(where, str(error))
    else:
        if escape is not None:
            line, action = escape
            message = f"Line {line:,} of the chat template in {where} {action}."
            yield Finding("template.code", message)


def _text(content: str | bytes) -> str:
    return content if isinstance(content, str) else content.decode()


def _unreadable(where: str, reason: str) -> Finding:
    """`reason` is a clause such as "it is not UTF-8 text"."""
    message = f"The chat template in {where} could not be checked: {reason}."
    return Finding("template.unreadable", message)
