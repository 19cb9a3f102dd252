"""HDF5 files, which hold Keras models, Keras weights and all kinds of scientific data.

`check.py` is what the format table calls. `objects.py` lists a file's groups and datasets with
their attributes, and `storage.py` reads the trees and heaps in which the format keeps them.
"""

from modelvet_hub.formats.format import Format
from modelvet_hub.model.rule import Rule

RULES: tuple[Rule, ...] = (
    Rule(
        "hdf5.external-file",
        "HDF5 file that reads other files",
        "An external link, external storage or a virtual dataset makes the HDF5 library open "
        "another file. Loading such weights can copy a file of yours into the model.",
        "Do not load it as a model. For data that is split on purpose, check the paths first.",
        waivable=True,
    ),
    Rule(
        "hdf5.unreadable",
        "HDF5 file that could not be checked",
        "The file is cut short, damaged, not HDF5 at all, or uses a rare part of the format. What "
        "could not be read may hold a Keras config with code, a pickle or a link to another file.",
        "Fetch the file again, or ask the publisher to save it anew with h5py or Keras.",
        waivable=True,
    ),
)

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_STARTS_IN_HEAD = (0, 512, 1024, 2048, 4096)  # other data may come first


def by_content(head: bytes) -> bool:
    return any(head.startswith(SIGNATURE, start) for start in _STARTS_IN_HEAD)


def by_name(name: str) -> str | None:
    if name.endswith(".keras"):  # Keras 2 wrote HDF5 under this name, and Keras 3 writes a zip
        return "keras"
    return "hdf5" if name.endswith((".h5", ".hdf5")) else None


FORMAT = Format(
    "hdf5",
    f"{__name__}.check",
    by_name,
    by_content,
    rules=RULES,
    weights=True,
    code_rules=("hdf5.external-file",),
    export=True,
)
