"""The largest entries of a row, found without sorting it."""

from math import inf
from typing import NamedTuple

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, lanes
from ..._simd.strip import along
from ..._simd.vector import any_lane, first_lane, maximum, splat
from ..memory.blocks import padded

# With two groups for each entry wanted, about 1.4 k entries of a row in any usual order reach the
# k-th highest of the groups' maxima. More groups would take longer to choose among.
GROUPS_PER_ENTRY = 2


class Entries(NamedTuple):
    """Room for a whole row, and a vector more."""

    values: Pointer
    indices: Pointer


@routine
def kth_largest(values: Pointer, count: int, k: int) -> float:
    """Hoare's selection, which reorders the `values`. None of them may be NaN."""
    low, high = 0, count - 1
    while low < high:
        pivot, i, j = values[(low + high) // 2], low, high
        while i <= j:
            while values[i] > pivot:
                i += 1
            while values[j] < pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < k - 1:
            low = i
        if k - 1 < i:
            high = j
    return values[k - 1]


@routine
def fold(row: Pointer, n_entries: int, maxima: Pointer, n_groups: int) -> None:
    """Deal the entries out to the groups, a vector at a time, and keep each group's maximum."""
    x, groups = along(row, n_entries, -inf), along(maxima, n_groups, -inf)
    for g in range(len(groups)):
        groups[g] = splat(x, -inf)
    for first in range(0, len(x), len(groups)):
        for g in range(min(len(groups), len(x) - first)):
            groups[g] = maximum(groups[g], x[first + g])


@routine
def gather(row: Pointer, n_entries: int, floor: float, k: int, found: Entries) -> int:
    """Copy the entries above `floor`, and those equal to it while there are fewer than `k`."""
    x, width, count = along(row, n_entries, -inf), lanes(row), 0
    for j in range(len(x)):
        if any_lane(x[j] > floor) or (count < k and any_lane(x[j] == floor)):
            wants_ties = count < k
            for i in range(j * width, min((j + 1) * width, n_entries)):
                found.values[count], found.indices[count] = row[i], i
                count += int((row[i] > floor) | (wants_ties & (row[i] == floor)))
    return count


@inline
def shortlist(row: Pointer, n_entries: int, k: int, found: Entries) -> int:
    """Copy a few entries, in their order, among which are the `k` largest. NaN is left out."""
    n_groups = GROUPS_PER_ENTRY * k
    if n_groups >= n_entries:
        return gather(row, n_entries, first_lane(splat(row, -inf)), n_entries, found)
    n_groups = padded(n_groups, lanes(row))
    fold(row, n_entries, found.values, n_groups)
    floor = kth_largest(found.values, min(n_groups, n_entries), k)
    return gather(row, n_entries, floor, k, found)


@inline
def merge(source: Entries, start: int, middle: int, stop: int, k: int, target: Entries) -> None:
    """The first `k` of two neighbouring runs. No branch depends on a value: none is predictable."""
    left, right = start, middle
    for place in range(start, min(stop, start + k)):
        is_right = (left == middle) | (source.values[right] > source.values[left])
        is_right &= right < stop
        taken = left + int(is_right) * (right - left)
        target.values[place], target.indices[place] = source.values[taken], source.indices[taken]
        left, right = left + 1 - int(is_right), right + int(is_right)


@routine
def sort_largest(entries: Entries, count: int, k: int, spare: Entries) -> Entries:
    """Whichever of the two then starts with the `k` largest, falling. Ties keep their order."""
    run = 1
    while run < count:
        for start in range(0, count, 2 * run):
            merge(entries, start, min(start + run, count), min(start + 2 * run, count), k, spare)
        entries, spare, run = spare, entries, 2 * run
    return entries
