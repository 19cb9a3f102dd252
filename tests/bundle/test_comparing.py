from dataclasses import dataclass
from math import inf, nan

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from modelvet_hub.bundle.validation import first_difference


@dataclass
class Result:
    label: str
    scores: object


class Table:
    """Converts to an array and has labels, as a pandas table does."""

    def __init__(self, columns):
        self.columns = np.array(columns)

    def __array__(self, dtype=None, copy=None):
        return np.ones((1, 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: None,
        lambda: "text",
        lambda: [nan, inf, 1j, 10**400, b"x", {1, 2}],
        lambda: np.array([[1.5, nan], [-inf, 0]], "float32"),
        lambda: np.array(["spam", "ham"]),
        lambda: np.array([{"a": np.ones(2)}, None], object),
        lambda: {"a": [(np.float32(0.1), np.int8(3), np.True_)]},
        lambda: Result("spam", np.ones(3)),
        lambda: csr_matrix(np.eye(2)),
        lambda: Table(["a", "b"]),
    ],
)
def test_equal_results(make):
    assert first_difference(make(), make(), 0) is None


@pytest.mark.parametrize(
    ("expected", "actual", "place"),
    [
        ("spam", "ham", ""),
        (1, True, ""),
        (1, 1.0, ""),
        (1000, 1001, ""),
        (nan, 0.0, ""),
        (0.0, nan, ""),
        (inf, 1e308, ""),
        (1e308, inf, ""),
        (None, np.array([None]), ""),
        ([1], (1,), ""),
        ([1], [1, 1], ""),
        ({"a": 1}, {"a": 1, "b": 1}, ""),
        ({"a": [0.0, 1.0]}, {"a": [0.0, 1.2]}, "['a'][1]"),
        (np.ones(2), np.ones((1, 2)), ""),
        (np.ones(2), [1.0, 1.0], ""),
        (np.array([1000, 5]), np.array([1001, 5]), "[0]"),
        (np.array([1]), np.array([True]), "[0]"),
        (np.eye(2), np.ones((2, 2)), "[0][1]"),
        (np.array(["a", "b"]), np.array(["a", "c"]), "[1]"),
        (Result("a", np.zeros(1)), Result("a", np.ones(1)), "['scores'][0]"),
        (csr_matrix(np.eye(2)), csr_matrix(2 * np.eye(2)), "[0][0]"),
        (Table(["a", "b"]), Table(["b", "a"]), ".columns"),
    ],
)
def test_differences_that_no_tolerance_covers(expected, actual, place):
    assert first_difference(expected, actual, 0.1) == place


@pytest.mark.parametrize("wrap", [float, np.float32, complex, lambda x: {"a": np.array([x])}])
@pytest.mark.parametrize(("expected", "near", "far"), [(0, 0.009, 0.011), (-1000, -1009, -1011)])
def test_tolerance_is_absolute_below_one_and_relative_above(wrap, expected, near, far):
    expected, near, far = (wrap(float(number)) for number in (expected, near, far))
    assert first_difference(expected, near, 0.01) is None
    assert first_difference(expected, far, 0.01) is not None
    assert first_difference(expected, near, 0) is not None
