"""What the format table calls for a file that may hold a pickle."""

from modelvet_hub.formats.inspection import Candidate, Inspection
from modelvet_hub.formats.pickles.containers import look_inside
from modelvet_hub.formats.pickles.verdict import verdict_on
from modelvet_hub.model.findings import Finding

KERAS_MODEL = Finding(
    "keras.code", "This is a Keras model file, a format that can run Python code as it is loaded."
)


def inspect(file: Candidate) -> Inspection | None:
    contents = look_inside(file)
    keras = (KERAS_MODEL,) if contents.keras else ()
    if contents.pickles is not None:
        return Inspection("pickle", (verdict_on(contents.pickles), *keras))
    return Inspection("keras", keras) if keras else None
