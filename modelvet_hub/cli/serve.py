"""`modelvet-hub serve`: the gate as a Hub endpoint, for any client."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from modelvet_hub.cli import options

if TYPE_CHECKING:
    from modelvet_hub.serve.server import Running

EXAMPLES = """
modelvet-hub serve
modelvet-hub serve --host 0.0.0.0 --cache-dir /srv/models --max-cache 500GB
modelvet-hub serve --host 0.0.0.0 --tls-cert cert.pem --tls-key key.pem --allow-uploads
modelvet-hub serve --policy modelvet.toml --console-port 8766
modelvet-hub serve --locked
"""


def serve(
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8765,
    console_port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="Serve the operator's console on loopback."),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also answer to this host name, such as a proxy's."),
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Serve HTTPS with this PEM certificate chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(metavar="FILE", help="The certificate's private key.")
    ] = None,
    cors_origin: Annotated[
        list[str] | None,
        Option(metavar="ORIGIN", help="Let the web pages of this origin use the server."),
    ] = None,
    upstream: Annotated[
        str | None, Option(metavar="URL", help="Default: HF_ENDPOINT, or else the Hub.")
    ] = None,
    offline: Annotated[
        bool, Option("--offline", help="Serve what is in the cache, and never ask upstream.")
    ] = False,
    allow_uploads: Annotated[
        bool, Option("--allow-uploads", help="Pass clients' uploads on to the Hub.")
    ] = False,
    cache_dir: Annotated[
        str | None, Option(metavar="DIR", help="Default: modelvet-serve in HF_HOME.")
    ] = None,
    max_cache: Annotated[
        str | None, Option(metavar="SIZE", help="Evict the files used longest ago, as in 500GB.")
    ] = None,
    lend_token: Annotated[
        bool,
        Option("--lend-token", help="Download with this user's token for clients that send none."),
    ] = False,
    locked: options.Locked = False,
    lockfile: options.Lockfile = None,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Stand in for the Hub, and check every download. Point HF_ENDPOINT at it."""
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.cli import terminal
    from modelvet_hub.hub.settings import hub_settings
    from modelvet_hub.policy import fields
    from modelvet_hub.serve.listener import tls_context
    from modelvet_hub.serve.reloading import PolicyFiles
    from modelvet_hub.serve.server import ServerOptions, run_until_stopped
    from modelvet_hub.usage.database import server_cache

    settings = hub_settings(token=lend_token and None, endpoint=upstream, offline=offline)
    files = PolicyFiles(
        PolicyFlags(policy, allow or (), strict, trusted_keys, require_signature, locked, lockfile)
    )
    with terminal.TerminalObserver(quiet=False) as observer:
        in_force = files.read(observer)
    server_options = ServerOptions(
        settings=settings,
        in_force=in_force,
        policy_files=files,
        cache_root=server_cache(cache_dir),
        host=host,
        port=port,
        console_port=console_port,
        allowed_hosts=allow_host or (),
        cors_origins=cors_origin or (),
        tls=tls_context(tls_cert, tls_key),
        allow_uploads=allow_uploads,
        max_cache=None if max_cache is None else fields.byte_count(max_cache, "--max-cache"),
        log=_log,
    )
    run_until_stopped(server_options, _announce)


def _announce(running: "Running") -> None:
    print(f"export HF_ENDPOINT={running.endpoint}", flush=True)
    if running.console:  # not in the log, which others read; the # keeps `eval` working
        print(f"# Console: {running.console}", flush=True)


def _log(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # one write, since several threads log
    sys.stderr.flush()
