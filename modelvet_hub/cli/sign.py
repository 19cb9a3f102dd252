"""`sign`: sign a folder before it is uploaded."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from modelvet_hub.cli import options
from modelvet_hub.model.errors import UsageError

EXAMPLES = """
modelvet-hub sign ./model --key ec-key.pem
modelvet-hub sign ./model --repo org/model --key secret.asc
modelvet-hub sign ./model --repo org/model --manifest-only
gpg --armor --detach-sign ./model/modelvet.manifest.json
"""


def sign(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that will be uploaded.")],
    repo: Annotated[
        str | None,
        Option("--repo", metavar="REPO", help="The repo it will be uploaded to. OpenPGP needs it."),
    ] = None,
    key: Annotated[
        Path | None,
        Option(
            "--key",
            metavar="FILE",
            help="An elliptic-curve key in PEM form, for a model.sig, or an OpenPGP secret key. "
            "Its passphrase comes from MODELVET_KEY_PASSPHRASE or a prompt.",
        ),
    ] = None,
    manifest_only: Annotated[
        bool, Option("--manifest-only", help="Leave the signing to gpg, as a hardware key needs.")
    ] = False,
    quiet: options.Quiet = False,
) -> None:
    """Check a folder's structure, then sign the list of its files."""
    from modelvet_hub.api.signing import sign_with_key_file
    from modelvet_hub.cli import terminal
    from modelvet_hub.report import key_pages

    if manifest_only == (key is not None):
        raise UsageError("Give either --key FILE or --manifest-only.")
    with terminal.TerminalObserver(quiet) as observer:
        signed = sign_with_key_file(folder, repo, key, observer)
    summary = key_pages.signing_summary(folder, signed.pins, signed.target, signed.signer)
    terminal.stdout().print(summary, soft_wrap=True)
