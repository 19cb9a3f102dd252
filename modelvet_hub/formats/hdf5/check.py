"""Judging an HDF5 file: the Keras configs in its attributes, its pickles, and its outside links."""

from __future__ import annotations

import re
from dataclasses import replace

from modelvet_hub.formats import pickles
from modelvet_hub.formats.budget import BYTES_PER_STEP, spend
from modelvet_hub.formats.containers import ZIP_MAGIC
from modelvet_hub.formats.hdf5 import by_content, objects
from modelvet_hub.formats.hdf5.storage import (
    MAX_BLOCK_BYTES,
    CutShort,
    File,
    UnreadableHdf5,
    find_superblock,
    require,
)
from modelvet_hub.formats.inspection import Candidate, Inspection, Source
from modelvet_hub.formats.keras.configs import Configs
from modelvet_hub.formats.sources import Buffered, InMemory, OutOfRequests
from modelvet_hub.formats.tally import MAX_FINDINGS_PER_RULE, allowance_of
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.wording import quoted

# Weights lie between the headers, so a large model cannot be finished by ranges in any case.
_MAX_REQUESTS = 12
_CONFIGS = ("model_config", "training_config")
_KERAS_ATTRIBUTES = ("keras_version", "layer_names")
_KERAS_3_WEIGHTS = re.compile(r"/vars/\d+\Z")
_NUMBERED_PICKLE = re.compile(rb"\x80[\x02-\x05]")


def inspect(file: Candidate) -> Inspection | None:
    is_zip = file.head.startswith(ZIP_MAGIC)
    is_keras_zip = is_zip and "keras" in (file.kind, file.container_format)
    if is_keras_zip and not by_content(file.head):
        return None
    read_ahead = 8 << 10 if file.source.cheap else 128 << 10
    source = Buffered(file.source, read_ahead=read_ahead, requests=_MAX_REQUESTS)
    contents, unread = _Contents(file), None
    try:
        if (base := find_superblock(source)) is None:
            nor_zip = ", nor like the zip that Keras 3 writes" if file.kind == "keras" else ""
            raise UnreadableHdf5(f"it does not start like one{nor_zip}")
        with allowance_of(file):
            for found in objects.walk(File(source, base)):
                contents.add(found)
    except UnreadableHdf5 as error:
        if isinstance(error, CutShort) and not (file.kind or b"model_config" in file.head):
            return None  # the first piece of a large data file, such as data.h5.001
        message = f"This file cannot be read as an HDF5 file: {error}."
        contents.configs.tally.report("hdf5.unreadable", message)
    except OutOfRequests:
        unread = "the rest of its groups and datasets"
    return contents.inspection(unread)


class _Contents:
    """What has been seen of one file so far."""

    def __init__(self, file: Candidate) -> None:
        self._file = file
        self.configs = Configs()
        self._pickles: dict[str, list[Finding]] = {}  # by rule
        self._is_keras = False
        self._datasets = self._parameters = 0

    def add(self, found: objects.Attribute | objects.Dataset | objects.OtherFile) -> None:
        if isinstance(found, objects.Attribute):
            self._attribute(found)
        elif isinstance(found, objects.Dataset):
            self._dataset(found)
        else:
            target = f"the file {quoted(found.target)}" if found.target else "other files"
            message = f"{quoted(found.path)} is {found.means}, which reads {target}."
            self.configs.tally.report("hdf5.external-file", message)

    def inspection(self, unread: str | None) -> Inspection:
        seen = self.configs.inspection()
        is_keras = self._is_keras or bool(seen.summary)
        count = {"parameters": self._parameters} if is_keras else {"datasets": self._datasets}
        return replace(
            seen,
            format="keras" if is_keras else "hdf5",
            findings=(*seen.findings, *(one for each in self._pickles.values() for one in each)),
            summary=seen.summary if unread else {**seen.summary, **count},
            unread=unread,
        )

    def _attribute(self, attribute: objects.Attribute) -> None:
        path, name, value = attribute
        self._is_keras |= path == "/" and name in _KERAS_ATTRIBUTES
        if value is None:
            return
        require(
            value.size <= MAX_BLOCK_BYTES, f"its attribute {quoted(name)} is too large to check"
        )
        spend(value.size / BYTES_PER_STEP)
        data = value.read(0, value.size)
        text = data.partition(b"\0")[0]
        if name in _CONFIGS:
            self.configs.check(bytearray(text), is_model=(path, name) == ("/", "model_config"))
        elif name in ("PSEUDOATOM", "FLAVOR"):
            self._pytables_array(path, name, text)
        # PyTables, and so pandas, unpickles every attribute that ends in a full stop.
        if any(each.rstrip(b"\0 ").endswith(b".") for each in (data, text)):
            self._pickle(f"The attribute {quoted(name)} of {quoted(path)}", InMemory(data))

    def _pytables_array(self, path: str, name: str, value: bytes) -> None:
        is_text = value in (b"vlstring", b"vlunicode")
        if (name == "PSEUDOATOM" and not is_text) or b"Object" in value:
            message = (
                f"The dataset {quoted(path)} holds pickles, which PyTables and pandas load "
                "as they read it."
            )
            self._note(Finding("pickle.code", message))

    def _dataset(self, dataset: objects.Dataset) -> None:
        self._datasets += 1
        self._is_keras |= bool(_KERAS_3_WEIGHTS.search(dataset.path))
        if not dataset.path.startswith(("/optimizer", "/metrics", "/_compile_metrics")):
            self._parameters += dataset.elements
        if dataset.content and _NUMBERED_PICKLE.match(dataset.content.read(0, 2)):
            self._pickle(f"The dataset {quoted(dataset.path)}", dataset.content)

    def _pickle(self, holder: str, value: Source) -> None:
        """Show bytes to the pickle check, as a file that a loader may unpickle."""
        member = replace(self._file, source=value, kind=pickles.OPENED_AS_PICKLE)
        seen = pickles.FORMAT.inspect(replace(member, container_format=""))
        if seen and seen.unread:
            raise OutOfRequests
        for finding in seen.findings if seen else ():
            # pandas pickles every None and list that it stores, as text that imports nothing.
            if finding.imports or _NUMBERED_PICKLE.match(value.read(0, 2)):
                self._note(replace(finding, message=f"{holder} is a pickle. {finding.message}"))

    def _note(self, finding: Finding) -> None:
        noted = self._pickles.setdefault(finding.rule, [])
        if len(noted) < MAX_FINDINGS_PER_RULE:
            noted.append(finding)
