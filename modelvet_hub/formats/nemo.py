"""NeMo models: a tar archive, perhaps gzipped, that holds a YAML config and a PyTorch checkpoint.

The check of tar archives judges the members. This row requires a `.nemo` file to be one.
"""

from modelvet_hub.formats import pickles
from modelvet_hub.formats.containers import is_tar_header
from modelvet_hub.formats.format import Format
from modelvet_hub.formats.inspection import Candidate, Inspection
from modelvet_hub.model.findings import Finding

FORMAT = Format(
    "nemo",
    __name__,
    lambda name: "nemo" if name.endswith(".nemo") else None,
    weights=True,
    code_rules=(*pickles.FORMAT.code_rules, "yaml.code"),
    export=True,
    may_be_compressed=True,
)


def inspect(file: Candidate) -> Inspection:
    if is_tar_header(file.head) or file.container_format == "nemo":
        return Inspection("nemo")
    message = "This file is named as a NeMo model, but it is not a tar archive."
    return Inspection("nemo", (Finding("archive.unreadable", message),))
