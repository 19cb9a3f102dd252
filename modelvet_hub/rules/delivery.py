"""Rules about the transfer, the listing, the policy and lock files."""

from modelvet_hub.model.findings import Severity
from modelvet_hub.model.rule import Rule

_RELOCK = "If the change is expected, review it and run `modelvet-hub lock` again."

RULES: tuple[Rule, ...] = (
    Rule(
        "transfer.digest-mismatch",
        "The bytes are not the promised ones",
        "A file of the right length can still be damaged or swapped on the way, and a model with "
        "wrong weights loads without complaint. Each file must match the Hub's digest and hold "
        "the very bytes that were inspected.",
        "Try again. If it repeats, the mirror, proxy or repo is serving wrong bytes: tell its "
        "owner.",
    ),
    Rule(
        "repo.unsafe-path",
        "A file name could escape its folder",
        "Names in a listing become paths on your disk. One that is absolute, climbs with '..' or "
        "lies in git's or the Hub client's own folders could overwrite other files.",
        "Do not use this repo, and tell the owner of the Hub or mirror that served it.",
    ),
    Rule(
        "repo.left-out",
        "A file that the model may need was left out",
        "The policy refuses this pickle or Keras file. Other weights lie beside it, so the rest of "
        "the repo is delivered. It is not known to be a copy of those weights, so whatever uses it "
        "may fail, or carry on without it.",
        "If you need the file, allow the rule that refuses it. If you do not, exclude the file.",
        Severity.WARN,
        waivable=True,
    ),
    Rule(
        "policy.publisher",
        "The policy does not accept this publisher",
        "The policy's allowed-publishers and denied-publishers say whose repos may be used.",
        "Use a repo from an accepted publisher, or change the policy.",
        waivable=True,
    ),
    Rule(
        "policy.denied",
        "Banned by the policy",
        "The policy's denials ban a repo, a revision or a file's digest. No waiver, flag or "
        "signature lifts a ban.",
        "Use another model, or ask the policy's owner to remove the entry from its denials.",
    ),
    Rule(
        "policy.license",
        "The policy does not accept this licence",
        "The policy's allowed-licenses and denied-licenses say on which terms a model may be used. "
        "The licence is the model card's or, if the card gives none, the one in a GGUF file.",
        "Use a model under an accepted licence, or have this one's terms reviewed.",
        waivable=True,
    ),
    Rule(
        "policy.min-age",
        "The commit is too new",
        "A harmful upload is most often reported and removed in its first days. The policy's "
        "min-age waits for that.",
        "Use an older commit, or wait.",
        waivable=True,
    ),
    Rule(
        "policy.server",
        "Refused by your team's server",
        "The endpoint is a modelvet-hub server, which refused the file under a rule that this "
        "release does not know.",
        "Ask whoever runs the server to review the model.",
    ),
    Rule(
        "policy.size",
        "Larger than the policy's limit",
        "The policy's max-size bounds the total size of the files taken from one repo.",
        "Select fewer files, such as one quantisation, or raise max-size.",
        waivable=True,
    ),
    Rule(
        "lock.not-locked",
        "The repo is not in the lock file",
        "With --locked, only what was reviewed and written into the lock file may be fetched.",
        "Add it with `modelvet-hub lock REPO`.",
    ),
    Rule(
        "lock.changed-file",
        "A file differs from the lock file",
        "A commit never changes, so other bytes at the locked commit mean that the server or the "
        "lock file was altered.",
        _RELOCK,
    ),
    Rule(
        "lock.missing-file",
        "A locked file is gone",
        "A locked pull delivers exactly the locked files, and cannot if one is missing.",
        _RELOCK,
    ),
    Rule(
        "lock.unlisted-file",
        "The file is not in the lock file",
        "With --locked, a file that the lock does not list has no reviewed digest to match.",
        "Lock the repo again with this file selected.",
    ),
    Rule(
        "lock.branch-moved",
        "The branch has moved past the lock",
        "The locked commit is still what gets delivered, but the publisher has released changes.",
        _RELOCK,
        Severity.WARN,
        waivable=True,
    ),
)
