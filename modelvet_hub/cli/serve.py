"""`modelvet-hub serve`: the gate as a Hub endpoint, for any client."""

import sys
from typing import Annotated

from typer import Option

from modelvet_hub.cli import options

EXAMPLES = """
modelvet-hub serve
modelvet-hub serve --host 0.0.0.0 --cache-dir /srv/models --max-cache 500GB
modelvet-hub serve --policy modelvet.toml --locked
"""


def serve(
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8765,
    upstream: Annotated[
        str | None, Option(metavar="URL", help="Default: HF_ENDPOINT, or else the Hub.")
    ] = None,
    cache_dir: Annotated[
        str | None, Option(metavar="DIR", help="Default: modelvet-serve in HF_HOME.")
    ] = None,
    max_cache: Annotated[
        str | None, Option(metavar="SIZE", help="Evict the files used longest ago, as in 500GB.")
    ] = None,
    lend_token: Annotated[
        bool,
        Option("--lend-token", help="Use this user's token for every client that sends none."),
    ] = False,
    locked: options.Locked = False,
    lockfile: options.Lockfile = None,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Answer the Hub's read routes through the gate. Point HF_ENDPOINT at it."""
    from modelvet_hub.api.policy_flags import PolicyFlags, bound_lock
    from modelvet_hub.cli import terminal
    from modelvet_hub.hub.settings import hub_settings
    from modelvet_hub.policy import fields
    from modelvet_hub.serve.server import ServerOptions, run_until_stopped, server_cache

    settings = hub_settings(token=lend_token and None, endpoint=upstream)
    flags = PolicyFlags(
        policy, allow or (), strict, trusted_keys, require_signature, locked, lockfile
    )
    with terminal.TerminalObserver(quiet=False) as observer:
        settled = flags.settle(observer)
    server_options = ServerOptions(
        settings=settings,
        policy=settled,
        lock=bound_lock(settled),
        cache_root=server_cache(cache_dir),
        host=host,
        port=port,
        max_cache=None if max_cache is None else fields.byte_count(max_cache, "--max-cache"),
        log=_log,
    )
    run_until_stopped(server_options, _announce)


def _announce(endpoint: str) -> None:
    print(f"export HF_ENDPOINT={endpoint}", flush=True)


def _log(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # one write, since several threads log
    sys.stderr.flush()
