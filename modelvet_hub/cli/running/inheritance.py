"""What `run` hands down through the environment, and the guard that a child builds from it.

The policy itself is handed down, not its file's name, so a child that runs in another folder, or
after the file has changed, is held to the same one.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from modelvet_hub.api.guarding import GatedDownloads, Guard
from modelvet_hub.api.policy_flags import LOCK_VARIABLE, with_absolute_paths
from modelvet_hub.cli.running.bootstrap import VARIABLE, child_environment
from modelvet_hub.cli.running.refusals import Refusals
from modelvet_hub.policy.policy import Policy

# Well within what one environment variable can hold on Windows, where that is least.
_MAX_INLINE_BYTES = 8 << 10


def environment_for(
    policy: Policy, upstreams: dict[str, str] | None = None, view: tuple[Path, Path] | None = None
) -> dict[str, str]:
    """Return the environment for a child.

    `upstreams` maps a private gate to the Hub behind it. `view` is the cache and the view of it
    that native clients get. A guarded Python needs neither, and goes to what is behind them.
    """
    policy = with_absolute_paths(policy)
    text = json.dumps(asdict(policy), default=str)
    inherited = json.dumps(
        {
            "python": sys.executable,
            "prefix": sys.prefix,
            "import_path": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path),
            **({"policy": text} if len(text) < _MAX_INLINE_BYTES else {"file": _spilled(text)}),
            "locked": policy.lockfile is not None,
            "upstreams": upstreams or {},
            "behind_view": {str(view[1]): str(view[0])} if view else {},
        }
    )
    variables = child_environment({**os.environ, VARIABLE: inherited}, inherited)
    if policy.lockfile is not None:
        variables[LOCK_VARIABLE] = os.fspath(policy.lockfile)
    return variables


def _spilled(text: str) -> str:
    """Write a policy that is too long for the environment to a file that lasts while we run."""
    with tempfile.NamedTemporaryFile("w", prefix="modelvet-policy-", delete=False) as file:
        file.write(text)
    owner = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child runs this too
            Path(file.name).unlink(missing_ok=True)

    return file.name


def inherited_downloads(inherited: str, refusals: Refusals) -> GatedDownloads:
    """Build the gate that a child's downloads go through."""
    run = json.loads(inherited)
    policy = Policy(**json.loads(run.get("policy") or Path(run["file"]).read_bytes()))
    # Under `run -- COMMAND` nothing is known of how a program reports errors, so we do it.
    on_refusal = refusals.show if run["upstreams"] else refusals.remember
    return GatedDownloads(policy, on_refusal, run["upstreams"])


def guard_this_process(inherited: str) -> None:
    """Start the guard in a child that runs in the same Python environment as `run`."""
    refusals = Refusals()
    Guard(inherited_downloads(inherited, refusals)).__enter__()
    earlier_hook = sys.excepthook

    def on_uncaught(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if refusal := refusals.behind(error):
            refusals.show(refusal)
        else:
            earlier_hook(kind, error, trace)

    sys.excepthook = on_uncaught
