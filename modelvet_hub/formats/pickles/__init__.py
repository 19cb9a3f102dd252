"""Pickles, which are programs: loading one calls whatever functions it names. None is loaded here.

`check.py` finds the pickles in a plain file, `arrays.py` in a NumPy array, and `checkpoints.py` in
PyTorch's zip. `walker.py` follows their opcodes into a `Trace` of what they would do, asking
`allowed.py` which calls only build data. The trace gives the file's one finding.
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
        "that list in an unusual way, or could not be read to its end.",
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

# The kinds of name: one that promises a pickle, and those that loaders may hand to an unpickler.
NAMED_AS_PICKLE, OPENED_AS_PICKLE, NAMED_AS_ARRAYS = "pickle", "maybe", "arrays"
_PICKLE_NAME = re.compile(
    r"\.(pkl|pickle|pt|pth|ckpt|joblib|dill)(\.(z|gz|bz2|xz|lzma|lz4|zst|tar))?\Z"
)
_TORCH_NAME = re.compile(r"((diffusion_)?pytorch_model([.-].*)?|adapter_model|training_args)\.bin")
_OPENED_SUFFIXES = (".bin", ".npy", ".pt2", ".ptl", ".pdparams", ".sav", ".p", ".th")
_ZIPPED_SUFFIXES = (".pkl.zip", ".pickle.zip")  # as pandas writes them

NPY_MAGIC = b"\x93NUMPY"
# joblib's old format, or LZ4, which stores the first bytes of its content as they are.
PACKED_PICKLE = re.compile(rb"ZF0x|\x04\x22\x4d\x18.{7,28}?\x80[\x02-\x05][\x95c}\](]", re.DOTALL)
# The opcodes that need nothing on the stack. GGUF's 'G' is one, with the next opcode at byte 9.
_FIRST_OPCODE = re.compile(
    rb"[(BCFIJKLMNSTUVXc}\])\x80\x82-\x84\x88-\x8f\x95-\x97]|G.{8}[^\0-\x27]", re.DOTALL
)


def by_name(name: str) -> str | None:
    if _PICKLE_NAME.search(name) or _TORCH_NAME.fullmatch(name):
        return NAMED_AS_PICKLE
    if name.endswith(".npz"):
        return NAMED_AS_ARRAYS
    return OPENED_AS_PICKLE if name.endswith(_OPENED_SUFFIXES + _ZIPPED_SUFFIXES) else None


def by_content(head: bytes) -> bool:
    """Whether a file that starts this way may hold a pickle. Most files are ruled out here."""
    starts = head.startswith(NPY_MAGIC) or _FIRST_OPCODE.match(head) or PACKED_PICKLE.match(head)
    return bool(starts) or head[257:262] == b"ustar"  # PyTorch's oldest format is a tar


FORMAT = Format(
    "pickle",
    f"{__name__}.check",
    by_name,
    by_content,
    rules=RULES,
    weights=True,
    may_be_compressed=True,
    code_rules=("pickle.code", "pickle.tensors-only"),
    role=(Role.WEIGHTS, OPENED_AS_PICKLE),
)
