"""Recording how a model behaves when it is saved, and checking that it still does."""

from __future__ import annotations

import cmath
import copy
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from modelvet_hub.bundle.packages import Changes, changed_packages, changes_text
from modelvet_hub.model.errors import UsageError
from modelvet_hub.model.wording import visible

MAX_SHOWN_CHARACTERS = 500

Recorded = list[tuple[Any, Any]]  # each sample with its result


class ModelValidationError(Exception):
    """The model does not behave as it did when it was saved, or fails its own validation.

    `sample`, `expected` and `actual` are None unless a sample failed. `changed_packages` maps a
    package to its version then and now.
    """

    def __init__(
        self,
        message: str,
        sample: Any = None,
        expected: Any = None,
        actual: Any = None,
        changed_packages: Changes | None = None,
    ) -> None:
        super().__init__(message)
        self.sample = sample
        self.expected = expected
        self.actual = actual
        self.changed_packages = changed_packages or {}


def record(model: Any, samples: Iterable[Any]) -> Recorded:
    """Run the model on each sample, and keep the results."""
    recorded = []
    for sample in samples:
        # Copies, because predict may change its argument or reuse the buffer that it returns.
        result = model.predict(copy.deepcopy(sample))
        kept = copy.deepcopy(result)
        if first_difference(kept, result, 0) is not None:
            raise UsageError(
                f"predict returned {_shown(result)}, which does not equal a copy of itself. "
                "Return numbers, text, arrays or containers of them."
            )
        recorded.append((sample, kept))
    return recorded


def replay(model: Any, recorded: Recorded, tolerance: float, packages: Mapping[str, str]) -> None:
    """Run the model on each recorded sample. Raises ModelValidationError if a result differs."""
    for number, (sample, expected) in enumerate(recorded, 1):
        cause = None
        try:
            actual = model.predict(copy.deepcopy(sample))
            place = first_difference(expected, actual, tolerance)
        except Exception as error:
            actual, cause, place = error, error, ""
        if place is None:
            continue
        within = f", beyond the tolerance of {tolerance:g}" if tolerance else ""
        fault = "fails" if cause else f"differs{visible(place) and ' at '}{visible(place)}{within}"
        changes = changed_packages(packages)
        message = (
            f"The result for sample {number} of {len(recorded)} {fault}.\n"
            f"  sample:   {_shown(sample)}\n"
            f"  expected: {_shown(expected)}\n"
            f"  actual:   {_shown(actual)}\n"
            f"{changes_text(changes)}"
        )
        raise ModelValidationError(message, sample, expected, actual, changes) from cause


def run_hook(model: object, name: str, packages: Mapping[str, str] | None = None) -> None:
    """Call the model's own method, if it has one. It fails by raising or by returning False."""
    if not hasattr(model, name):
        return
    cause = None
    try:
        result = getattr(model, name)()
        # NumPy's False is not Python's.
        if result is not False and not (getattr(result, "dtype", None) == "bool" and not result):
            return
    except Exception as error:
        cause = error
    message = f"The model's {name}() {f'raised {_shown(cause)}' if cause else 'returned False'}."
    changes = changed_packages(packages or {})
    if packages is not None:
        message += f"\n{changes_text(changes)}"
    raise ModelValidationError(message, changed_packages=changes) from cause


def _shown(value: object) -> str:
    text = " ".join(line.strip() for line in repr(value).splitlines())
    return visible(text[:MAX_SHOWN_CHARACTERS]) + "..." * (len(text) > MAX_SHOWN_CHARACTERS)


def first_difference(expected: Any, actual: Any, tolerance: float, at: str = "") -> str | None:
    """Find where two results first differ, as a path such as `['scores'][2]`.

    The path is empty if they differ at the top, and None if they do not differ at all.
    """
    expected, actual = _plain(expected), _plain(actual)
    if _kind(expected) is not _kind(actual):
        return at
    if isinstance(expected, float | complex):
        return None if _close(expected, actual, tolerance) else at
    if hasattr(expected, "__array__"):
        return _array_difference(expected, actual, tolerance, at)
    if isinstance(expected, Mapping):
        if expected.keys() != actual.keys():
            return at
        keys: Any = expected.keys()
    elif isinstance(expected, list | tuple):
        if len(expected) != len(actual):
            return at
        keys = range(len(expected))
    else:
        return None if (expected == actual) is True else at
    found = (first_difference(expected[k], actual[k], tolerance, f"{at}[{k!r}]") for k in keys)
    return next((place for place in found if place is not None), None)


def _plain(value: Any) -> Any:
    """Turn a dataclass into a dict, a sparse matrix into an array, and a 0-d one into a number."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "toarray"):  # a SciPy sparse matrix
        return value.toarray()
    if hasattr(value, "__array__") and getattr(value, "shape", None) == ():
        return value.item()
    return value


def _kind(value: object) -> object:
    """Tell types apart. Python calls 1, 1.0 and True equal, but a result's user may not."""
    kinds = (bool, int, float, complex, Mapping, list, tuple)
    kind = next((kind for kind in kinds if isinstance(value, kind)), None)
    return kind or hasattr(value, "__array__")


def _close(expected: complex, actual: complex, tolerance: float) -> bool:
    if cmath.isnan(expected):
        return cmath.isnan(actual)
    if cmath.isinf(expected):
        return expected == actual
    return abs(actual - expected) <= tolerance * max(1, abs(expected))


def _array_difference(expected: Any, actual: Any, tolerance: float, at: str) -> str | None:
    import numpy

    for labels in ("index", "columns"):  # of a pandas table
        if hasattr(getattr(expected, labels, None), "__array__"):
            then, now = getattr(expected, labels), getattr(actual, labels, None)
            if first_difference(then, now, 0) is not None:
                return f"{at}.{labels}"
    expected, actual = numpy.asarray(expected), numpy.asarray(actual)
    if expected.shape != actual.shape:
        return at
    if expected.dtype == actual.dtype != object and numpy.array_equal(expected, actual):
        return None
    return first_difference(expected.tolist(), actual.tolist(), tolerance, at)
