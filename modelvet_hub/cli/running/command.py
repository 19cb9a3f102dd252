"""`run -- COMMAND`: running any program with its Hub address set to a private gate."""

from __future__ import annotations

import os
from dataclasses import replace
from urllib.parse import urlsplit

from modelvet_hub.api.context import offline_context
from modelvet_hub.api.policy_flags import bound_lock
from modelvet_hub.cli.running.cached_files import cache_views
from modelvet_hub.cli.running.child_process import exit_as, run_child, signals_held
from modelvet_hub.cli.running.inheritance import environment_for
from modelvet_hub.cli.running.refusals import Refusals
from modelvet_hub.hub.settings import hub_settings
from modelvet_hub.model.observer import NoticesOnly, Observer
from modelvet_hub.policy.policy import Policy
from modelvet_hub.serve.private import private_gate


def run_command(command: list[str], policy: Policy) -> None:
    """Run the command with a gate that lives as long as it does, then exit as it did."""
    settings, lock = hub_settings(), bound_lock(policy)
    on_disk = replace(offline_context(policy, NoticesOnly(Observer())), lock=lock)
    with (
        cache_views(on_disk) as views,
        signals_held(),
        private_gate(settings, policy, lock, Refusals().show_report) as endpoint,
    ):
        # The address holds a secret. Other users can read a command line, but no environment.
        environment = environment_for(
            policy, {endpoint: settings.endpoint}, views.get("HF_HUB_CACHE")
        )
        environment |= {name: str(view) for name, (_, view) in views.items()}
        environment["HF_ENDPOINT"] = endpoint
        environment["MODEL_ENDPOINT"] = f"{endpoint}/"  # llama.cpp prefers this one
        unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        if unproxied != "*":
            unproxied = ",".join(filter(None, [unproxied, urlsplit(endpoint).hostname]))
        environment["no_proxy"] = environment["NO_PROXY"] = unproxied
        status = run_child(command, environment)
    exit_as(status)
