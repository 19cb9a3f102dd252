"""The `show` command."""

from typing import Annotated

from typer import Argument, Exit, Option

from modelvet_hub.cli import options

EXAMPLES = """
modelvet-hub show org/model-GGUF
modelvet-hub show org/model-GGUF:Q4_K_M --context 32768
modelvet-hub show org/model-GGUF model-Q8_0.gguf --json
"""


def show(
    repo: options.OneRepo,
    file: Annotated[
        str | None, Argument(metavar="FILE", help="A file or a folder. Default: all.")
    ] = None,
    tokens: Annotated[
        int | None,
        Option(
            "--context",
            "-c",
            min=1,
            max=1 << 31,
            metavar="TOKENS",
            help="Estimate memory for this context. Default: 8192, or the model's if shorter.",
        ),
    ] = None,
    form: options.TextOrJsonFormat = options.TextOrJson.text,
    as_json: options.Json = False,
    token: options.Token = None,
    quiet: options.Quiet = False,
    policy: options.PolicyFile = None,
    allow: options.Allow = None,
    strict: options.Strict = False,
    trusted_keys: options.TrustedKeys = None,
    require_signature: options.RequireSignature = False,
) -> None:
    """Tell which file to take, and whether it should load. No weights are downloaded."""
    from modelvet_hub.api import showing
    from modelvet_hub.api.context import make_context
    from modelvet_hub.api.policy_flags import PolicyFlags
    from modelvet_hub.cli import finish, terminal
    from modelvet_hub.hub.settings import hub_settings
    from modelvet_hub.model.address import parse_address
    from modelvet_hub.report import overview_pages

    settings = hub_settings(token=token)
    address = parse_address(repo, settings.endpoint)
    flags = PolicyFlags(policy, allow or (), strict, trusted_keys, require_signature)
    with terminal.TerminalObserver(quiet) as observer:
        context = make_context(settings, flags, observer, with_lock=False)
        overview = showing.show(context, address, file, tokens)
    if as_json or form is options.TextOrJson.json:
        finish.write_bytes(overview_pages.as_json(overview).encode())
    else:
        terminal.stdout().print(overview_pages.page(overview))
    raise Exit(finish.EXIT_CODES[overview.report.outcome])
