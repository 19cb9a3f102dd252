"""Fetching a trusted server's approvals for a repo, and keeping them for use offline."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress

from modelvet_hub.gate.context import Context
from modelvet_hub.hub.api_routes import api_url
from modelvet_hub.model.address import Address
from modelvet_hub.model.errors import CouldNotCheck, Unreachable
from modelvet_hub.policy.approvals import trusts_server, with_approvals
from modelvet_hub.store.disk import write_atomically
from modelvet_hub.store.inspections import assets_folder


def with_server_approvals(context: Context, address: Address | None) -> Context:
    """Return the context for one repo, with the waivers of the endpoint if it is trusted."""
    endpoint = context.settings.endpoint
    if address is None or not trusts_server(context.policy, endpoint):
        return context
    name = hashlib.sha256(f"{endpoint}/{address.name.lower()}".encode()).hexdigest()[:32]
    saved = assets_folder() / "approvals" / name
    document = None
    try:
        url = api_url(context.client, address, "modelvet-approvals", address.ref)
        document, _ = context.client.json(url, tries=1)
    except Unreachable:
        with suppress(OSError, ValueError):
            document = json.loads(saved.read_bytes())
    except CouldNotCheck:  # it approves nothing, and the next request will show why
        with suppress(OSError):
            saved.unlink()
    else:
        with suppress(OSError):
            write_atomically(saved, json.dumps(document))
    return context.with_policy(with_approvals(context.policy, document, address.name))
