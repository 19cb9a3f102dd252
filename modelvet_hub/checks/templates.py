"""Chat templates: the caps and the findings. jinja2 is imported when there is one to parse."""

from modelvet_hub.checks.base import Inspection, Source
from modelvet_hub.result import Finding
from modelvet_hub.wording import human_size

MAX_TEMPLATE_BYTES = 256 << 10
_TOO_LONG = f"it is longer than the limit of {human_size(MAX_TEMPLATE_BYTES)}"


def check_template(text: str, where: str) -> list[Finding]:
    """At most one finding. `where` is a phrase such as "key 'tokenizer.chat_template'"."""
    if len(text[: MAX_TEMPLATE_BYTES + 1].encode(errors="replace")) > MAX_TEMPLATE_BYTES:
        return [unreadable(where, _TOO_LONG)]

    from modelvet_hub.checks.template_scan import first_escape
    from modelvet_hub.checks.template_syntax import UnreadableTemplate

    try:
        escape = first_escape(text)
    except UnreadableTemplate as error:
        return [unreadable(where, str(error))]
    if escape is None:
        return []
    line, action = escape
    message = f"Line {line:,} of the chat template in {where} {action}."
    return [Finding("template.code", message)]


def unreadable(where: str, reason: str) -> Finding:
    """`reason` is a clause such as "it is not UTF-8 text"."""
    message = f"The chat template in {where} could not be checked: {reason}."
    return Finding("template.unreadable", message)


def inspect_template(source: Source) -> Inspection:
    if source.size > MAX_TEMPLATE_BYTES:
        return Inspection("template", (unreadable("this file", _TOO_LONG),))
    try:
        text = source.read(0, source.size).decode()
    except UnicodeDecodeError:
        return Inspection("template", (unreadable("this file", "it is not UTF-8 text"),))
    return Inspection("template", tuple(check_template(text, "this file")))
