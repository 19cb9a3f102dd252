"""Rules about signatures of both schemes, the keys that make them, and signed bundles."""

from modelvet_hub.model.findings import Severity
from modelvet_hub.model.rule import Rule

_SIGN_AGAIN = "If the change is the publisher's own, ask them to sign the repo again."
_ADD_KEY = (
    "Get the publisher's public key by some way other than the repo, compare its fingerprint, "
    "and put it in the folder of trusted keys."
)

RULES: tuple[Rule, ...] = (
    Rule(
        "signature.missing",
        "The repo is not signed",
        "When a signature is required, a repo must hold a model.sig, or modelvet.manifest.json "
        "and its signature. Otherwise whoever altered a repo could simply delete them.",
        "Ask the publisher to sign it with `modelvet-hub sign`, or sign a copy that you have "
        "reviewed.",
    ),
    Rule(
        "signature.invalid",
        "The signature does not hold",
        "A signature counts only if it matches the exact list of files that it came with, is in "
        "force today, and covers a list that this release can read.",
        "Do not use these files, and tell the publisher.",
    ),
    Rule(
        "signature.unknown-signer",
        "Signed by a key that you do not trust",
        "Anyone can make a key and sign with it, so a required signature must come from a key "
        "in your folder of trusted keys or from one of the policy's signers. Once the policy "
        "names a signer for a repo, a model.sig there from anyone else is refused too.",
        _ADD_KEY,
    ),
    Rule(
        "signature.not-checked",
        "The signature could not be tied to a trusted key",
        "The repo has a signature file, but none of your trusted keys made it, or it is of a "
        "kind that cannot be checked here. It therefore vouches for nothing.",
        _ADD_KEY,
        Severity.WARN,
        waivable=True,
    ),
    Rule(
        "signature.no-signer",
        "The repo has a model.sig, but the policy names no signer for it",
        "A model.sig names no repo, and anyone can make or copy one. It counts only when the "
        "policy says who signs this repo, so until then it changes no verdict.",
        "Ask the publisher who signs for them, and add that to the policy under [[signers]].",
        Severity.NOTE,
        waivable=True,
    ),
    Rule(
        "signature.expired-key",
        "The signing key has expired",
        "Whoever holds a key chooses the date on its signatures, so an expired key, subkey "
        "or certificate counts for nothing, even on a signature dated earlier.",
        "Get the publisher's renewed key, or ask them to sign with a current one.",
    ),
    Rule(
        "signature.revoked-key",
        "The signing key is revoked",
        "Its owner has withdrawn the key or subkey. Whatever reason they gave, whoever holds it "
        "can still make signatures and date them earlier.",
        "Ask the publisher to sign with a current key.",
    ),
    Rule(
        "signature.weak",
        "The signature could be forged",
        "MD5, SHA-1 and RIPEMD-160 digests, and RSA or DSA keys under 2,048 bits, no longer "
        "show who signed.",
        "Ask the publisher to sign with a current key and SHA-256 or stronger.",
    ),
    Rule(
        "signature.out-of-scope",
        "The key is not trusted for this repo",
        "The policy's key-scopes and signers limit a key to some repos, so that one publisher's "
        "key cannot vouch for another's models.",
        "If this key should sign this repo, add the repo to its entry in key-scopes.",
    ),
    Rule(
        "signature.wrong-repo",
        "The signature is for another repo",
        "A manifest names its repo, so that one signed model cannot be passed off as another.",
        "Use the repo that the manifest names, or ask the publisher to sign this one.",
    ),
    Rule(
        "signature.changed-file",
        "A file differs from the signed manifest",
        "The signature vouches for each file's sha256, and for no other bytes.",
        _SIGN_AGAIN,
    ),
    Rule(
        "signature.missing-file",
        "A signed file is gone",
        "Removing a file, such as a config or an adapter, can change what a model does.",
        _SIGN_AGAIN,
    ),
    Rule(
        "signature.unlisted-file",
        "The file is not in the signed manifest",
        "Loaders pick up files by name, so one added after signing can change what is loaded.",
        f"{_SIGN_AGAIN} If they left it out of a model.sig on purpose, name it under ignore-paths "
        "in their [[signers]] table.",
    ),
    Rule(
        "signature.key-expiring",
        "The signing key expires soon",
        "Once the key expires, every repo that it signed is refused. The warning starts 30 days "
        "before.",
        "Get the publisher's renewed key. `modelvet-hub keys` lists the dates.",
        Severity.WARN,
        waivable=True,
    ),
    Rule(
        "bundle.bad-archive",
        "The tarball cannot be unpacked as it is",
        "A member with an escaping path, a link, a repeated name or an oversized header could "
        "write outside its folder, replace a checked file or exhaust memory.",
        "Get the bundle again from its publisher. `save_model` never writes such an archive.",
    ),
)
