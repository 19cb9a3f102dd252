"""Saying what a file really is, when it does not start like the model its name promises."""

from __future__ import annotations

import re
from typing import NamedTuple

from modelvet_hub.formats import lfs_pointers
from modelvet_hub.model.wording import counted, quoted

_UPLOAD_AGAIN = "Ask the publisher to upload the file again. If it is a local copy, fetch it anew."
_PRE_GGUF = {b"lmgg": "GGML", b"fmgg": "GGMF", b"tjgg": "GGJT", b"algg": "GGLA"}
_CONTAINERS = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    b"\x89HDF": "an HDF5 file, such as a Keras model",
    b"\x93NUMPY": "a NumPy array",
    b"\x1f\x8b\x08": "a gzip archive",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    **{bytes([0x80, protocol]): "a Python pickle" for protocol in range(2, 6)},
}
_SAFETENSORS = re.compile(rb'.{4}\0{4}\s*\{\s*["}]', re.DOTALL)
_HTML = re.compile(rb"<(?:!doctype html|html|head|body)\b", re.IGNORECASE)
_TEXT = re.compile(rb"[\t\n\r\x20-\x7e]{8,}")


class Impostor(NamedTuple):
    message: str
    advice: str


def identify(head: bytes, size: int, expected: str) -> Impostor | None:
    """Say what the file is, if not the `expected` "GGUF" or "safetensors" and if it shows."""
    head = head[:1024]
    if size == 0:
        return Impostor(f"This file is empty: 0 bytes, and no {expected} model.", _UPLOAD_AGAIN)
    actual = "GGUF" if head.startswith(b"GGUF") else None
    if _SAFETENSORS.match(head):
        actual = "safetensors"
    if actual == expected:
        return None
    found = _other_format(head, actual) or _placeholder(head, size)
    if found is None:
        return None
    what, advice = found
    return Impostor(f"This is not a {expected} model but {what}.", advice)


def _other_format(head: bytes, weights: str | None) -> tuple[str, str] | None:
    if weights:
        advice = f"Ask the publisher to rename it to end in .{weights.lower()}."
        return f"a {weights} file under the wrong name", advice
    if format_name := _PRE_GGUF.get(head[:4]):
        what = f"a file in the pre-GGUF {format_name} format, which llama.cpp dropped in 2023"
        return what, "Look for a GGUF version of the model, or convert it from its source weights."
    for magic, what in _CONTAINERS.items():
        if head.startswith(magic):
            return what, "Do not load it: its name hides what it is. Tell the publisher."
    return None


def _placeholder(head: bytes, size: int) -> tuple[str, str] | None:
    """Recognise what a failed upload or download leaves in a model's place."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if lfs_pointers.by_content(head):
        return lfs_pointers.describe(head, size), lfs_pointers.RULE.advice
    if text.startswith(b"<") and _HTML.search(text):
        title = re.search(rb"<title[^>]*>([^<]+)<", text, re.IGNORECASE)
        titled = f" titled {quoted(title[1].decode(errors='replace').strip())}" if title else ""
        return (
            f"an HTML page{titled}",
            "A web page was saved in the model's place: a /blob/ link where /resolve/ was meant, "
            "or a proxy's or sign-in page. Fetch the file itself, or tell the publisher.",
        )
    if _TEXT.fullmatch(text):
        return f"text that starts {quoted(text.decode().splitlines()[0], 60)}", _UPLOAD_AGAIN
    if not any(head):
        return f"a file whose first {counted(len(head), 'byte')} are all zero", _UPLOAD_AGAIN
    return None
