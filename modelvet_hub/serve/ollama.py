"""Answering Ollama's manifest and blob routes.

A manifest names blobs by their sha256. The model and its projector are files of the repo, and go
through the gate. The Hub makes the others (template, parameters, config), which are short texts.
Ollama shows an error's text only for the manifest, so that is where a model is refused.
"""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass

from aiohttp import web

from modelvet_hub.hub import bodies
from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied, Unreachable
from modelvet_hub.model.findings import Finding
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.reports import RepoReport
from modelvet_hub.serve.access import Access, Visit
from modelvet_hub.serve.exchange import Exchange
from modelvet_hub.serve.files import FileReplies
from modelvet_hub.serve.ranges import asked_part
from modelvet_hub.serve.refusals import Refused
from modelvet_hub.serve.repo_gate import try_twice

MAX_TEXT_BYTES = 1 << 20  # of a manifest, and of each blob that the Hub makes
MAX_LAYERS = 64
_MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
_TEXT_TYPES = re.compile(
    r"application/vnd\.ollama\.image\.(template|params|system|license|messages)"
    r"|application/vnd\.docker\.container\.image\.v1\+json"
)


@dataclass(frozen=True)
class _Layer:
    media_type: str
    sha256: str
    size: int

    def to_json(self) -> dict[str, object]:
        return {"mediaType": self.media_type, "digest": f"sha256:{self.sha256}", "size": self.size}


class OllamaReplies:
    def __init__(self, access: Access, files: FileReplies) -> None:
        self._access, self._files = access, files

    async def manifest(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        tag = str(exchange.route.address.quant)
        listing = exchange.line.listing = await self._access.listing(visit)
        manifest, reports = await self._access.ask(
            visit, ("manifest", tag), lambda: _checked_manifest(visit, listing, tag)
        )
        for report in reports:
            exchange.line.add_findings(report)
        return web.Response(body=manifest.encode(), content_type=_MANIFEST_TYPE)

    async def blob(self, exchange: Exchange, visit: Visit) -> web.StreamResponse:
        sha256 = str(exchange.route.sha256)
        listing = await self._access.listing(visit)
        if path := _path_of(listing, sha256):
            return await self._files.answer(exchange, visit, path)
        # Passing on any digest would relay the files of other commits unchecked.
        text = visit.gate.records.ollama.get(sha256)
        if text is None:
            raise HubDenied("No manifest that passed the gate names this blob.", Denial.NO_FILE)
        if listing.gated:
            await self._access.ask(visit, sha256, lambda: _fetch(visit, f"blobs/sha256:{sha256}"))
        body = text.encode()
        part = asked_part(exchange.request, len(body), sha256)
        headers = {"Location": exchange.request.raw_path, **part.headers}
        return web.Response(body=body[part.start : part.end], status=part.status, headers=headers)


def _checked_manifest(visit: Visit, listing: Listing, tag: str) -> tuple[str, list[RepoReport]]:
    records, key = visit.gate.records.ollama, f"{visit.commit}:{tag}"
    try:
        text = _fetch(visit, f"manifests/{tag}")
    except Unreachable:
        if not visit.is_public or not (text := records.get(key) or ""):
            raise
    config, *layers = _parse(text)
    reports = []
    for layer in (config, *layers):
        if path := _path_of(listing, layer.sha256):
            reports.append(visit.gate.vet(listing, path))
        elif not _TEXT_TYPES.fullmatch(layer.media_type):
            message = f"The manifest names the blob {layer.sha256}, which is no file of the repo."
            rule = "lock.not-locked" if visit.gate.shared.lock else "transfer.digest-mismatch"
            raise _refusal(visit, rule, message)
        elif records.get(layer.sha256) is None:
            blob = _fetch(visit, f"blobs/sha256:{layer.sha256}")
            if hashlib.sha256(blob.encode()).hexdigest() != layer.sha256:
                message = f"The blob {layer.sha256} does not have the digest that names it."
                raise _refusal(visit, "transfer.digest-mismatch", message)
            records.put(layer.sha256, blob)
    if not reports:
        raise CouldNotCheck("The manifest names no model.")
    # Written anew, so that Ollama cannot read a layer into it that was not checked.
    manifest = {"schemaVersion": 2, "mediaType": _MANIFEST_TYPE, "config": config.to_json()}
    text = json.dumps(manifest | {"layers": [layer.to_json() for layer in layers]})
    records.put(key, text)
    records.touch()
    return text, reports


def _refusal(visit: Visit, rule: str, message: str) -> Refused:
    return visit.gate.refusal(Finding(rule, message))


def _path_of(listing: Listing, sha256: str) -> str | None:
    """Find the file with these bytes. Ollama reads it as a GGUF, so such a name comes first."""
    paths = [path for path, entry in listing.entries.items() if entry.etag == sha256]
    return min(paths, key=lambda path: not path.lower().endswith(".gguf"), default=None)


def _fetch(visit: Visit, resource: str) -> str:
    client = visit.gate.client()
    url = f"{client.settings.endpoint}/v2/{visit.gate.address.repo}/{resource}"
    seconds = client.settings.read_timeout

    def fetch() -> bytes:
        with client.open("GET", url, {"accept": f"{_MANIFEST_TYPE}, */*"}) as response:
            return bodies.whole(response, MAX_TEXT_BYTES + 1, seconds, seconds)

    data = try_twice(lambda: client.retries.run(fetch, 1))
    try:
        if len(data) <= MAX_TEXT_BYTES:
            return data.decode()
    except ValueError:
        pass
    raise CouldNotCheck(f"The Hub's {resource} is not a text of at most {MAX_TEXT_BYTES:,} bytes.")


def _parse(text: str) -> list[_Layer]:
    """Read a manifest's config and then its layers."""
    try:
        match json.loads(text):
            case {"config": config, "layers": list(layers)} if len(layers) <= MAX_LAYERS:
                return [_parse_layer(layer) for layer in (config, *layers)]
    except (ValueError, RecursionError):
        pass
    raise CouldNotCheck("The Hub's answer is not an Ollama manifest.")


def _parse_layer(layer: object) -> _Layer:
    match layer:
        case {"mediaType": str(media_type), "digest": str(digest), "size": int(size)}:
            if re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
                return _Layer(media_type, digest.removeprefix("sha256:"), size)
    raise ValueError(layer)
