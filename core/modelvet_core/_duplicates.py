"""Finding a repeated name by sorting, so that no choice of names can make it slow."""

from collections.abc import Sequence
from itertools import compress, islice, pairwise
from operator import eq

from ._arena import Names
from ._codes import Code
from ._profiles import Profile
from ._report import Rejected


def unique_names(table: Names, code: Code, profile: Profile) -> tuple[str, ...]:
    """The names in file order. Of several repeated ones, the lowest in byte order is reported."""
    names = table.decoded()
    ordered = sorted(names)
    repeated = next(compress(ordered, map(eq, ordered, islice(ordered, 1, None))), None)
    if repeated is None:
        return names
    first = names.index(repeated)
    second = names.index(repeated, first + 1)
    if not profile.lenient and names.count(repeated) > 2:
        # Which two copies modelvet names is decided by an unstable sort.
        pairs = pairwise(_heapsort_order(names))
        first, second = sorted(next((a, b) for a, b in pairs if names[a] == names[b]))
    earlier, later = table.offsets[first], table.offsets[second]
    raise Rejected(code, later, earlier, later, repeated)


def _heapsort_order(names: Sequence[str]) -> list[int]:
    order = list(range(len(names)))

    def sink(parent: int, size: int) -> None:
        while (child := 2 * parent + 1) < size:
            if child + 1 < size and names[order[child]] < names[order[child + 1]]:
                child += 1
            if names[order[parent]] >= names[order[child]]:
                return
            order[parent], order[child] = order[child], order[parent]
            parent = child

    for parent in reversed(range(len(order) // 2)):
        sink(parent, len(order))
    for last in reversed(range(1, len(order))):
        order[0], order[last] = order[last], order[0]
        sink(0, last)
    return order
