"""Judging a SavedModel or a GraphDef. Neither has a mark, so a `.pb` file is tried as both."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from modelvet_hub.formats.budget import BYTES_PER_STEP, spend
from modelvet_hub.formats.inspection import Candidate, Inspection, Source
from modelvet_hub.formats.protobuf import MalformedMessage, Messages
from modelvet_hub.formats.sources import Buffered, InMemory, OutOfRequests, fits
from modelvet_hub.formats.tally import allowance_of
from modelvet_hub.formats.tensorflow import (
    GRAPH_TEXT,
    SAVED_MODEL,
    SAVED_MODEL_TEXT,
    text_format,
)
from modelvet_hub.formats.tensorflow.graph import Graphs
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import human_size

MAX_TEXT_BYTES = 64 << 20
# The walk passes over a SavedModel several times, so one of this size is fetched once, whole.
_FETCHED_WHOLE_BYTES = 8 << 20
_TEXT_KINDS = (SAVED_MODEL_TEXT, GRAPH_TEXT)
_GRAPH_TEXT = re.compile(rb"\b(node|library|meta_graphs)\s*:?\s*[{<\[]")


def inspect(file: Candidate) -> Inspection | None:
    if file.kind == GRAPH_TEXT and not _GRAPH_TEXT.search(file.head):
        return None
    with allowance_of(file):
        found, errors = _read_every_way(file)
    if not found:
        # A cap is no reason to take a file for something else.
        is_over_the_cap = file.kind == GRAPH_TEXT and not fits(file.source, MAX_TEXT_BYTES)
        is_promised = is_over_the_cap or file.kind in (SAVED_MODEL, SAVED_MODEL_TEXT)
        return Inspection("tensorflow", (_malformed(errors),)) if is_promised else None
    findings = tuple(finding for seen in found for finding in seen.findings)
    if file.kind in _TEXT_KINDS:  # the offsets are those of the binary form
        findings = tuple(replace(finding, offset=None) for finding in findings)
    unread = next((seen.unread for seen in found if seen.unread), None)
    known = next((seen for seen in found if seen.format != "unknown"), found[0])
    return replace(known, findings=findings, unread=unread)


def _read_every_way(file: Candidate) -> tuple[list[Inspection], list[MalformedMessage]]:
    """Read the file as a SavedModel and as a GraphDef, since one file could be both."""
    readings = [(Graphs.walk_saved_model, text_format.SAVED_MODEL)]
    if file.kind != SAVED_MODEL_TEXT:  # a frozen graph is sometimes given a SavedModel's name
        readings.append((Graphs.walk_graph_def, text_format.GRAPH_DEF))
    source = file.source
    if file.kind == SAVED_MODEL and not source.cheap and fits(source, _FETCHED_WHOLE_BYTES):
        source = InMemory(source.read(0, _FETCHED_WHOLE_BYTES))
    found, errors = [], []
    for walk, fields in readings:
        try:
            binary = _from_text(source, fields) if file.kind in _TEXT_KINDS else source
            if seen := _walk(binary, walk):
                found.append(seen)
        except MalformedMessage as error:
            errors.append(error)
    return found, errors


def _walk(source: Source, walk: Callable[[Graphs], None]) -> Inspection | None:
    graphs = Graphs(Messages(source))
    try:
        walk(graphs)
    except OutOfRequests:
        kind = "tensorflow" if graphs.is_graph else "unknown"
        return Inspection(kind, graphs.tally.findings, unread="the rest of the graph")
    if not graphs.is_graph:
        return None
    summary: dict[str, str | int] = {"nodes": graphs.tally.total}
    if graphs.parameters:
        summary["parameters"] = graphs.parameters
    description = {
        "operators": graphs.tally.kinds,
        "inputs": graphs.inputs,
        "outputs": graphs.outputs,
    }
    facts = {"description": description}
    return Inspection("tensorflow", graphs.tally.findings, summary, facts=facts)


def _from_text(source: Source, fields: text_format.Fields) -> Source:
    if not fits(source, MAX_TEXT_BYTES):
        raise MalformedMessage(f"as text it is over the limit of {human_size(MAX_TEXT_BYTES)}", 0)
    spend(source.size / BYTES_PER_STEP)
    return InMemory(text_format.to_binary(Buffered(source).read(0, source.size), fields))


def _malformed(errors: list[MalformedMessage]) -> Finding:
    reason, offset = (errors[0], errors[0].offset) if errors else ("it holds no graph", None)
    message = f"This file cannot be read as a TensorFlow model: {reason}."
    return Finding("tensorflow.malformed", message, offset=offset)
