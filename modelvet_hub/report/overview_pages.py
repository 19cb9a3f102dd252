"""The output of `show`, as a page of text and as JSON. docs/show.md lists the JSON's fields."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType

from modelvet_hub.model.overview import Loads, ModelChoice, Overview
from modelvet_hub.model.wording import human_size, json_text, some
from modelvet_hub.report import json_report, sentences, text
from modelvet_hub.report.blocks import COLOURS, Indented, labelled, plain, table

SCHEMA = 1

_MOST_EXPORTS, _MOST_ITEMS = 3, 10  # on the page; the JSON has them all
_DESCRIPTION = ("opsets", "operators", "layers", "inputs", "outputs")
_LOADS_COLOURS = {Loads.YES: "green", Loads.NO: "red", Loads.UNKNOWN: "dim"}


def page(overview: Overview) -> RenderableType:
    report = overview.report
    parts = text.around(report, [*_facts(overview), *_offers(overview), *_exports(overview)])
    if report.files:
        parts.append(plain(f"{sentences.reading([report])} No weights were downloaded.", "dim"))
    return Indented(Group(*parts))


def _facts(overview: Overview) -> Iterator[RenderableType]:
    main = overview.main
    facts = {
        "Architecture": main and main.architecture,
        "Parameters": main and main.parameters and sentences.rounded_count(main.parameters),
        "Context": main and main.context_length and f"{main.context_length:,} tokens",
        "Licence": overview.report.license or ("not stated" if overview.report.files else None),
    }
    for label, value in facts.items():
        if value:
            yield Indented(labelled(f"{label}:".ljust(13), str(value), "dim"), 2)


def _offers(overview: Overview) -> Iterator[RenderableType]:
    offers = overview.offers
    if not offers:
        if overview.report.files:
            yield plain(
                "It has no model that `show` can describe. `modelvet-hub audit` lists its files."
            )
        return
    rows = table(
        *("Model", "Size", "Shards", "Memory", "Outcome", "Loads"),
        names=[offer.name for offer in offers],
        right=("Size", "Shards", "Memory"),
    )
    for offer in offers:
        rows.add_row(
            plain(offer.name),
            human_size(offer.size),
            f"{len(offer.files):,}",
            human_size(offer.memory.total) if offer.memory else "",
            plain(offer.outcome, COLOURS[offer.outcome]),
            plain(offer.loads, _LOADS_COLOURS[offer.loads]),
        )
    yield from ("", Indented(rows, 2), "")
    for basis in _memory_notes(overview):
        yield Indented(plain(basis, "dim"), 2)
    if companions := [file.path for file in overview.companions]:
        yield Indented(plain(f"Beside the model: {some(companions)}.", "dim"), 2)


def _memory_notes(overview: Overview) -> Iterator[str]:
    def contexts(format_name: str) -> set[int]:
        offers = (offer for offer in overview.offers if offer.format == format_name)
        return {offer.memory.context for offer in offers if offer.memory}

    def tokens(numbers: set[int]) -> str:
        return f"a context of {' or '.join(f'{n:,}' for n in sorted(numbers))} tokens"

    if gguf := contexts("gguf"):
        yield f"Estimates are for llama.cpp {overview.llama_cpp} and {tokens(gguf)}."
    if safetensors := contexts("safetensors"):
        cache = f", and a 16-bit cache for {tokens(safetensors - {0})}" if any(safetensors) else ""
        yield f"Memory for safetensors counts only the weights as they are stored{cache}."


def _exports(overview: Overview) -> Iterator[RenderableType]:
    """Describe the graph of each export, or of the main one if there are many."""
    exports = [offer for offer in overview.offers if offer.description]
    shown = (
        exports if len(exports) <= _MOST_EXPORTS else [it for it in exports if it is overview.main]
    )
    for offer in shown:
        yield Indented(plain(offer.name, "bold"), 2)
        described = offer.description
        rows = {
            "Opsets": [
                f"{name} {version}" for name, version in described.get("opsets", {}).items()
            ],
            "Inputs": [*map(_tensor, described.get("inputs", ()))],
            "Outputs": [*map(_tensor, described.get("outputs", ()))],
            "Operators": [f"{name} {n:,}" for name, n in described.get("operators", {}).items()],
            "Layers": [f"{name} {n:,}" for name, n in described.get("layers", {}).items()],
        }
        for label, items in rows.items():
            if items:
                more = f" and {len(items) - _MOST_ITEMS:,} more" if items[_MOST_ITEMS:] else ""
                value = ", ".join(items[:_MOST_ITEMS]) + more
                yield Indented(labelled(f"{label}:".ljust(11), value, "dim"), 4)
    if (
        any(it not in shown or "inputs" not in it.description for it in exports)
        and overview.offers[1:]
    ):
        yield Indented(plain("Name one export after the repo to see all of its graph.", "dim"), 2)


def _tensor(facts: dict[str, Any]) -> str:
    """Write an input or an output, such as "input_ids int64[batch, 128]"."""
    shape = "" if facts["shape"] is None else f"[{', '.join(map(str, facts['shape']))}]"
    return f"{facts['name']} {facts['type'] or ''}{shape}".rstrip()


def as_json(overview: Overview) -> str:
    """The repo as an audit reports it, and the models beside its files."""
    main = overview.main
    (repo,) = json_report.document([overview.report])["repos"]
    return json_text(
        {
            "schema": SCHEMA,
            **repo,
            "architecture": main and main.architecture,
            "parameters": main and main.parameters,
            "context_length": main and main.context_length,
            "llama_cpp": overview.llama_cpp,
            "models": [_offer(offer) for offer in overview.offers],
            "companions": [file.path for file in overview.companions],
        }
    )


def _offer(offer: ModelChoice) -> dict[str, Any]:
    memory = offer.memory
    return {
        "name": offer.name,
        "format": offer.format,
        "files": [file.path for file in offer.files],
        "size": offer.size,
        "shards": len(offer.files),
        "outcome": offer.outcome.value,
        "loads": offer.loads.value,
        "architecture": offer.architecture,
        "parameters": offer.parameters,
        "context_length": offer.context_length,
        "memory": {**memory._asdict(), "total": memory.total} if memory else None,
        **{key: offer.description.get(key) for key in _DESCRIPTION},
    }
