"""Finding Keras configs in a JSON file and in the `keras_metadata.pb` of a SavedModel."""

from __future__ import annotations

import re
from dataclasses import replace

from modelvet_hub.formats.inspection import SMALL_FILE_BYTES, Candidate, Inspection, Source
from modelvet_hub.formats.keras import METADATA
from modelvet_hub.formats.keras.configs import MAX_CONFIG_BYTES, Configs
from modelvet_hub.formats.protobuf import MalformedMessage, Messages, tag
from modelvet_hub.formats.side_files import inspect_side_file
from modelvet_hub.formats.sources import OutOfRequests, fits

# The key of every Keras object, or an escape that could stand for one of its characters.
_MAY_BE_KERAS = re.compile(rb'"class_name"|\\u00[5-7]')
_NODE, _NODE_PATH, _NODE_CONFIG = tag(1), tag(3), tag(5)


def inspect(file: Candidate) -> Inspection | None:
    if file.kind == METADATA:
        return _inspect_metadata(file.source)
    # A small file has been read whole. A large one is usually data, unless its name or start says.
    if fits(file.source, SMALL_FILE_BYTES):
        wanted = _may_be_keras(file.source.read(0, SMALL_FILE_BYTES))
    else:
        wanted = bool(file.kind) or (
            b'"class_name"' in file.head and fits(file.source, MAX_CONFIG_BYTES)
        )
    if not wanted:
        return None
    seen = inspect_side_file(file.source, "config", MAX_CONFIG_BYTES, _judge_json)
    return seen if seen.summary or seen.findings else None


def _may_be_keras(data: bytes | bytearray) -> bool:
    # Dropping the NULs makes the key readable in UTF-16 and UTF-32 too.
    return bool(_MAY_BE_KERAS.search(data.replace(b"\0", b"")))


def _judge_json(data: bytearray) -> Inspection:
    configs = Configs()
    if _may_be_keras(data):
        configs.check(data, is_model=True)
    return configs.inspection()


def _inspect_metadata(source: Source) -> Inspection:
    """The file has one entry for the model and one for each layer, each with its JSON config."""
    messages, configs = Messages(source), Configs()
    try:
        for node in messages.spans(_NODE, messages.whole):
            is_model = messages.text_of(_NODE_PATH, node) == "root"
            for start, end in messages.spans(_NODE_CONFIG, node):
                text = messages.read(start, min(end, start + MAX_CONFIG_BYTES + 1))
                configs.check(bytearray(text), is_model=is_model)
    except MalformedMessage as error:
        message = f"This file cannot be read as Keras metadata: {error}."
        configs.tally.report("keras.unreadable", message, error.offset)
    except OutOfRequests:
        return replace(configs.inspection(), unread="the rest of its layers")
    return configs.inspection()
