"""Judging one ONNX file, and comparing its external data with the files of the repo."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from modelvet_hub.formats.impostors import identify
from modelvet_hub.formats.inspection import Candidate, Inspection, RepoView, Role, Source, beside
from modelvet_hub.formats.onnx.graph import Model
from modelvet_hub.formats.protobuf import MalformedMessage, Messages
from modelvet_hub.formats.sources import MAX_REQUESTS, OutOfRequests
from modelvet_hub.formats.tally import Tally, allowance_of
from modelvet_hub.model.findings import Finding, Located
from modelvet_hub.model.wording import quoted


def inspect(file: Candidate) -> Inspection | None:
    with allowance_of(file):
        return inspect_onnx(file.source, named=bool(file.kind))


def inspect_onnx(source: Source, *, named: bool, requests: int = MAX_REQUESTS) -> Inspection | None:
    """A file that is not `named` as ONNX is taken for a model only if it parses as one."""
    model = Model(Messages(source, requests))
    try:
        model.walk()
    except MalformedMessage as error:
        if not named:
            return None
        return Inspection("onnx", (*model.tally.findings, _malformed(source, error)))
    except OutOfRequests:
        unread = "the rest of the graph and its tensors"
        if not (named or model.has_graph):
            return Inspection("unknown", unread=unread)
        return _described(model, unread)
    return _described(model, None)


def check_repo(view: RepoView) -> Iterator[Located]:
    for path, seen in view.inspected.items():
        tally = Tally()
        for name, (needed, tensor) in seen.facts.get("onnx", {}).items():
            size = view.sizes.get(beside(path, name))
            subject = f"Tensor {quoted(tensor)} takes its data from {quoted(name)}"
            if size is not None and size < needed:
                fault = f"up to byte {needed:,}, but that file has {size:,} bytes"
                tally.report("onnx.external-data", f"{subject} {fault}.")
            elif view.complete and beside(path, name) not in view.listed:
                tally.report("onnx.external-data", f"{subject}, which is not in the repo.")
        yield from ((path, finding) for finding in tally.findings)


def _described(model: Model, unread: str | None) -> Inspection:
    summary: dict[str, str | int] = {"producer": model.producer} if model.producer else {}
    if "ai.onnx" in model.opsets:
        summary["opset"] = model.opsets["ai.onnx"]
    description: dict[str, Any] = {"opsets": model.opsets, "operators": model.tally.kinds}
    if not unread:
        summary |= {"nodes": model.tally.total, "parameters": model.parameters}
        description |= {"inputs": model.inputs, "outputs": model.outputs}
    data_files = {name: list(noted) for name, noted in model.tensors.data_files.items()}
    facts = {"onnx": data_files, "description": description}
    named = dict.fromkeys(data_files, Role.DATA)
    findings = model.tally.findings
    return Inspection("onnx", findings, summary, facts=facts, references=named, unread=unread)


def _malformed(source: Source, error: MalformedMessage) -> Finding:
    if impostor := identify(source.head, source.size, "ONNX"):
        message = impostor.message.replace("not a ONNX", "not an ONNX")
        return Finding("onnx.malformed", message, advice=impostor.advice)
    message = f"This file cannot be read as an ONNX model: {error}."
    return Finding("onnx.malformed", message, offset=error.offset)
