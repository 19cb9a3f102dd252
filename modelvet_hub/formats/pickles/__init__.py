"""Pickles, which are programs: loading one calls whatever functions it names. None is loaded here.

`containers.py` finds the pickle in a file, whether it is bare (`bare.py`), compressed
(`compression.py`), in an array (`arrays.py`) or in a zip (`zips.py`). `walker.py` follows its
opcodes into a `Trace` of what it would do, asking `allowed.py` which calls only build data.
`verdict.py` turns the trace into the file's one finding.
"""

import re

from modelvet_hub.formats.format import Format
from modelvet_hub.formats.inspection import Role
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "pickle.code",
        "Pickle that can run code",
        "Loading a pickle calls whatever functions it names, with your rights. This one names "
        "something outside the short list that rebuilds tensors and plain data, uses a name from "
        "that list in an unusual way, or could not be read to its end. An archive with too many "
        "entries to search for a pickle is reported here too.",
        "Use a safetensors or GGUF version of the model, or load this one only if you would run "
        "a program from its publisher.",
        waivable=True,
    ),
    Rule(
        "pickle.tensors-only",
        "Pickle that only rebuilds tensors",
        "This pickle only rebuilds tensors, numeric arrays and plain data. It is still a "
        "program for the unpickler, and such programs have corrupted memory in PyTorch before "
        "2.10, even with weights_only=True (CVE-2026-24747).",
        "Prefer a safetensors version. Otherwise load it with a current PyTorch and "
        "weights_only=True.",
        waivable=True,
    ),
)

# Names that promise a pickle, and names that loaders hand to an unpickler among other things.
PICKLE_NAME = re.compile(
    r"\.(pkl|pickle|pt|pth|ckpt|joblib|dill)(\.(z|gz|bz2|xz|lzma|lz4|zst|tar))?\Z"
    r"|^((diffusion_)?pytorch_model([.-].*)?|adapter_model|training_args)\.bin\Z"
)
MAYBE_PICKLE_SUFFIXES = (".bin", ".npy", ".npz", ".pt2", ".ptl", ".pdparams", ".sav", ".p", ".th")
_ZIPPED_PICKLE_SUFFIXES = (".pkl.zip", ".pickle.zip")  # as pandas writes them

# The typical name for a file that a loader may hand to an unpickler. Pass it as
# `Candidate.kind` to have any file read that way, such as one that an index names.
OPENED_AS_PICKLE = "model.bin"
NAMED_AS_PICKLE, NAMED_AS_ARRAYS = "model.pt", "arrays.npz"

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # NumPy accepts either
NPY_MAGIC = b"\x93NUMPY"
PICKLE_PROTOCOL = re.compile(rb"\x80[\x02-\x05]")
COMPRESSED = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zlib>\x78)|(?P<bz2>BZh)|(?P<lzma>\xfd7zXZ|\x5d\x00)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)|(?P<old_joblib>ZF0x)"
)
# The opcodes that need nothing on the stack. GGUF's 'G' is one, with the next opcode at byte 9.
_FIRST_OPCODE = re.compile(
    rb"[(BCFIJKLMNSTUVXc}\])\x80\x82-\x84\x88-\x8f\x95-\x97]|G.{8}[^\0-\x27]", re.DOTALL
)


def by_name(name: str) -> str | None:
    if PICKLE_NAME.search(name):
        return NAMED_AS_PICKLE
    if name.endswith(".npz"):
        return NAMED_AS_ARRAYS
    return (
        OPENED_AS_PICKLE if name.endswith(MAYBE_PICKLE_SUFFIXES + _ZIPPED_PICKLE_SUFFIXES) else None
    )


def by_content(head: bytes) -> bool:
    """Whether a file that starts this way may hold a pickle. Most files are ruled out here."""
    return head.startswith(ZIP_MAGIC) or head[257:262] == b"ustar" or may_start(head)


def may_start(head: bytes) -> bool:
    """Whether this can be the start of a pickle, an array or compressed data."""
    return head.startswith(NPY_MAGIC) or bool(_FIRST_OPCODE.match(head) or COMPRESSED.match(head))


FORMAT = Format(
    "pickle",
    f"{__name__}.check",
    by_name,
    by_content,
    rules=RULES,
    weights=True,
    code_rules=("pickle.code", "pickle.tensors-only"),
    role=(Role.WEIGHTS, OPENED_AS_PICKLE),
)
