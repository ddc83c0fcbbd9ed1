"""Sparse LU factorization of a basis: singletons first, then Markowitz's rule with a threshold. Kernel code.

The requested active set may be too large, too small or dependent. A constraint that gets no pivot becomes
inactive, and a variable that gets none has its bound made active.
"""

import numpy as np

from thalweg.codegen.numba_kernel.struct import Struct, allocate_ints
from thalweg.minlp.subsolvers.simplex.factors import DROP_TOLERANCE, LuFactors, SparseVectors
from thalweg.support.types import Floats, Ints, Ints32

_MIN_PIVOT = 1e-11
_PIVOT_THRESHOLD = 0.1  # relative to the largest remaining entry of the constraint
_SEARCH_LENGTH = 4  # constraints examined for one pivot
_SPARE_ENTRIES = 4  # for fill-in, in each list
_PENDING = -2  # in `constraint_pivot`: active, but not pivoted on yet


class Elimination(Struct):
    """The submatrix that remains to be factorized. A list that outgrows its capacity moves to the end."""

    normals: SparseVectors
    """The coefficients of each constraint."""
    incidences: SparseVectors
    """The transpose of `normals`, without the bounds."""
    constraint_count: int = 0
    is_repaired: int = 0
    """Whether the last factorization changed the active set."""

    pending_count: int = 0
    pending: Ints
    remaining_count: Ints
    """For each pending constraint, its number of entries in variables without a pivot."""
    occurrence_count: Ints
    """For each variable without a pivot, its number of pending constraints."""
    occurrence_sum: Ints
    """The sum of the indices of those constraints, which identifies the last one."""
    stack: Ints
    stack_size: int = 0

    entry_end: int = 0
    entry_variable: Ints32
    entry_value: Floats
    entry_start: Ints
    entry_stop: Ints
    """The last `remaining_count` entries before this offset are those that remain."""
    entry_limit: Ints
    pattern_end: int = 0
    pattern_constraint: Ints32
    """For each variable, a list of its constraints, including those that are no longer pending."""
    pattern_start: Ints
    pattern_stop: Ints
    pattern_limit: Ints
    bucket_head: Ints
    """For each value of `remaining_count`, a doubly linked list of constraints."""
    bucket_next: Ints
    bucket_previous: Ints
    entry_offset: Ints
    """For each variable, its entry in the constraint being updated. It is stale unless that maps back."""


def create_elimination(normals: SparseVectors, incidences: SparseVectors, max_entries: int) -> Elimination:
    """Return storage to factorize subsets of `normals`, with up to `max_entries` nonzeros."""
    max_constraints, max_columns = len(normals.start), len(incidences.start)
    by_constraint = ("pending", "remaining_count", "stack", "entry_start", "entry_stop", "entry_limit")
    by_variable = ("occurrence_count", "occurrence_sum", "pattern_start", "pattern_stop", "pattern_limit")
    arrays = {name: np.empty(max_constraints, np.int64) for name in by_constraint}
    arrays |= {name: np.empty(max_columns, np.int64) for name in by_variable}
    return Elimination(
        normals=normals,
        incidences=incidences,
        entry_variable=np.empty(max_entries, np.int32),
        entry_value=np.empty(max_entries),
        pattern_constraint=np.empty(max_entries, np.int32),
        bucket_head=allocate_ints(max_columns),
        bucket_next=np.empty(max_constraints, np.int64),
        bucket_previous=np.empty(max_constraints, np.int64),
        entry_offset=allocate_ints(max_columns),
        **arrays,  # type: ignore[arg-type]
    )


def _append_bound_pivot(factors: LuFactors, variable: int) -> None:
    pivot = factors.pivot_count
    factors.pivot_count += 1
    factors.variable_pivot[variable] = factors.constraint_pivot[variable] = pivot
    factors.pivot_constraint[pivot], factors.inverse_pivot[pivot] = variable, 1.0
    factors.upper.start[pivot + 1] = factors.upper.start[pivot]


def _append_pivot(
    factors: LuFactors,
    elimination: Elimination,
    constraint: int,
    variables: Ints32,
    values: Floats,
    start: int,
    stop: int,
    pivot_entry: int,
) -> None:
    """Split the entries `start:stop` of `constraint` into a column of U and a column of L.

    Variables that are left in one pending constraint are pushed on the stack.
    """
    upper, lower, pivot = factors.upper, factors.lower, factors.pivot_count
    upper_end, lower_end = upper.start[pivot], lower.start[factors.lower_count]
    inverse = 1.0 / values[pivot_entry]
    for entry in range(start, stop):
        variable = variables[entry]
        if factors.variable_pivot[variable] >= 0:
            upper.index[upper_end], factors.upper_owner[upper_end] = factors.variable_pivot[variable], pivot
            upper.value[upper_end] = values[entry] * inverse
            upper_end += values[entry] != 0.0
        elif entry != pivot_entry:
            lower.index[lower_end], lower.value[lower_end] = variable, values[entry] * inverse
            factors.lower_owner[lower_end] = pivot
            lower_end += abs(values[entry] * inverse) > DROP_TOLERANCE
            _remove_occurrence(elimination, variable, constraint)
    upper.start[pivot + 1] = upper_end
    if lower_end > lower.start[factors.lower_count]:
        factors.lower_pivot[factors.lower_count] = pivot
        factors.lower_count += 1
        lower.start[factors.lower_count] = lower_end
    factors.pivot_count += 1
    factors.variable_pivot[variables[pivot_entry]] = factors.constraint_pivot[constraint] = pivot
    factors.pivot_constraint[pivot], factors.inverse_pivot[pivot] = constraint, inverse


def _remove_occurrence(elimination: Elimination, variable: int, constraint: int) -> None:
    elimination.occurrence_count[variable] -= 1
    elimination.occurrence_sum[variable] -= constraint
    if elimination.occurrence_count[variable] == 1 and elimination.stack_size < elimination.constraint_count:
        elimination.stack[elimination.stack_size] = variable
        elimination.stack_size += 1


def _find_entry(variables: Ints32, start: int, variable: int) -> int:
    while variables[start] != variable:
        start += 1
    return start


def _eliminate_singletons(factors: LuFactors, elimination: Elimination) -> None:
    """Pivot on constraints with one remaining variable, then on variables with one pending constraint."""
    normals, incidences, stack = elimination.normals, elimination.incidences, elimination.stack
    stack_size = 0
    for index in range(elimination.pending_count):
        constraint, count = elimination.pending[index], 0
        for entry in range(normals.start[constraint], normals.start[constraint + 1]):
            variable = normals.index[entry]
            count += factors.variable_pivot[variable] < 0
            elimination.occurrence_count[variable] += 1
            elimination.occurrence_sum[variable] += constraint
        elimination.remaining_count[constraint], stack[stack_size] = count, constraint
        stack_size += count == 1
    while stack_size:
        stack_size -= 1
        constraint = stack[stack_size]
        if elimination.remaining_count[constraint] != 1:
            continue
        entry = start = normals.start[constraint]
        while factors.variable_pivot[normals.index[entry]] >= 0:
            entry += 1
        if abs(normals.value[entry]) < _MIN_PIVOT:
            continue
        variable, stop = normals.index[entry], normals.start[constraint + 1]
        _append_pivot(factors, elimination, constraint, normals.index, normals.value, start, stop, entry)
        for entry in range(incidences.start[variable], incidences.start[variable + 1]):
            other = stack[stack_size] = incidences.index[entry]
            elimination.remaining_count[other] -= 1
            stack_size += (factors.constraint_pivot[other] == _PENDING) & (
                elimination.remaining_count[other] == 1
            )
    for variable in range(factors.size):
        stack[stack_size] = variable
        stack_size += (factors.variable_pivot[variable] < 0) & (elimination.occurrence_count[variable] == 1)
    elimination.stack_size = stack_size
    while elimination.stack_size:
        elimination.stack_size -= 1
        variable = stack[elimination.stack_size]
        if elimination.occurrence_count[variable] == 1:
            constraint = elimination.occurrence_sum[variable]
            start, stop = normals.start[constraint], normals.start[constraint + 1]
            entry = _find_entry(normals.index, start, variable)
            if abs(normals.value[entry]) >= _MIN_PIVOT:
                _append_pivot(
                    factors, elimination, constraint, normals.index, normals.value, start, stop, entry
                )


def _link_constraint(elimination: Elimination, constraint: int) -> None:
    count = elimination.remaining_count[constraint]
    head = elimination.bucket_next[constraint] = elimination.bucket_head[count]
    elimination.bucket_previous[constraint], elimination.bucket_head[count] = -1, constraint
    if head >= 0:
        elimination.bucket_previous[head] = constraint


def _unlink_constraint(elimination: Elimination, constraint: int) -> None:
    previous, following = elimination.bucket_previous[constraint], elimination.bucket_next[constraint]
    if previous >= 0:
        elimination.bucket_next[previous] = following
    else:
        elimination.bucket_head[elimination.remaining_count[constraint]] = following
    if following >= 0:
        elimination.bucket_previous[following] = previous


def _load_nucleus(factors: LuFactors, elimination: Elimination) -> int:
    """Copy the constraints that are still pending into growable lists. Return their number."""
    normals, end, nucleus_size = elimination.normals, 0, 0
    elimination.bucket_head[factors.size] = -1
    for variable in range(factors.size):
        elimination.bucket_head[variable] = -1
        if factors.variable_pivot[variable] < 0:
            elimination.pattern_start[variable] = elimination.pattern_stop[variable] = end
            end += elimination.occurrence_count[variable] + _SPARE_ENTRIES
            elimination.pattern_limit[variable] = end
    elimination.pattern_end, end = end, 0
    for index in range(elimination.pending_count):
        constraint = elimination.pending[index]
        if factors.constraint_pivot[constraint] != _PENDING:
            continue
        front = elimination.entry_start[constraint] = end
        back = elimination.entry_stop[constraint] = (
            end + normals.start[constraint + 1] - normals.start[constraint]
        )
        end = elimination.entry_limit[constraint] = back + _SPARE_ENTRIES
        for entry in range(normals.start[constraint], normals.start[constraint + 1]):
            variable = normals.index[entry]
            if factors.variable_pivot[variable] >= 0:
                target, front = front, front + 1
            else:
                target = back = back - 1
                elimination.pattern_constraint[elimination.pattern_stop[variable]] = constraint
                elimination.pattern_stop[variable] += 1
            elimination.entry_variable[target] = variable
            elimination.entry_value[target] = normals.value[entry]
        _link_constraint(elimination, constraint)
        nucleus_size += 1
    elimination.entry_end = end
    return nucleus_size


def _select_pivot(factors: LuFactors, elimination: Elimination) -> tuple[int, int]:
    """Return a pending constraint and its pivot entry, which is -1 if the constraint is dependent."""
    variables, values = elimination.entry_variable, elimination.entry_value
    while elimination.stack_size:
        elimination.stack_size -= 1
        variable = elimination.stack[elimination.stack_size]
        if factors.variable_pivot[variable] < 0 and elimination.occurrence_count[variable] == 1:
            constraint = elimination.occurrence_sum[variable]
            entry = _find_entry(variables, elimination.entry_start[constraint], variable)
            if abs(values[entry]) >= _MIN_PIVOT:
                return constraint, entry
    best_constraint, best_entry, best_cost, examined_count = -1, -1, np.inf, 0
    for count in range(factors.size + 1):
        constraint = elimination.bucket_head[count]
        if best_cost <= count - 1:
            break
        while constraint >= 0:
            stop, max_value = elimination.entry_stop[constraint], 0.0
            for entry in range(stop - count, stop):
                max_value = max(max_value, abs(values[entry]))
            if not _MIN_PIVOT <= max_value < np.inf:
                return constraint, -1
            for entry in range(stop - count, stop):
                ratio = abs(values[entry]) / max_value
                cost = (count - 1) * (elimination.occurrence_count[variables[entry]] - 1) - 0.5 * ratio
                if ratio >= _PIVOT_THRESHOLD and cost < best_cost:
                    best_constraint, best_entry, best_cost = constraint, entry, cost
            examined_count += 1
            if examined_count == _SEARCH_LENGTH or best_cost <= count - 1:
                return best_constraint, best_entry
            constraint = elimination.bucket_next[constraint]
    return best_constraint, best_entry


def _add_occurrence(elimination: Elimination, variable: int, constraint: int) -> None:
    pattern = elimination.pattern_constraint
    start, stop = elimination.pattern_start[variable], elimination.pattern_stop[variable]
    if stop == elimination.pattern_limit[variable]:
        end = elimination.pattern_start[variable] = elimination.pattern_end
        for entry in range(stop - start):
            pattern[end + entry] = pattern[start + entry]
        elimination.pattern_end = elimination.pattern_limit[variable] = end + 2 * (stop - start)
        stop += end - start
    pattern[stop], elimination.pattern_stop[variable] = constraint, stop + 1
    elimination.occurrence_count[variable] += 1
    elimination.occurrence_sum[variable] += constraint


def _update_constraint(
    elimination: Elimination, constraint: int, variable: int, lower: SparseVectors, first: int, last: int
) -> None:
    """Eliminate `variable` from `constraint`, with the entries `first:last` of `lower` as the multipliers."""
    variables, values = elimination.entry_variable, elimination.entry_value
    _unlink_constraint(elimination, constraint)
    start, stop = elimination.entry_start[constraint], elimination.entry_stop[constraint]
    if stop + last - first > elimination.entry_limit[constraint]:
        end = elimination.entry_start[constraint] = elimination.entry_end
        for entry in range(stop - start):
            variables[end + entry], values[end + entry] = variables[start + entry], values[start + entry]
        stop += end - start
        elimination.entry_end = elimination.entry_limit[constraint] = stop + 2 * (last - first)
    front = stop - elimination.remaining_count[constraint]
    for entry in range(front, stop):
        elimination.entry_offset[variables[entry]] = entry
    pivot_entry = elimination.entry_offset[variable]
    factor = values[pivot_entry]
    for entry in range(first, last):
        other = lower.index[entry]
        target = elimination.entry_offset[other]
        if front <= target < stop and variables[target] == other:
            values[target] -= factor * lower.value[entry]
        else:
            variables[stop], values[stop] = other, -factor * lower.value[entry]
            stop += 1
            _add_occurrence(elimination, other, constraint)
    variables[pivot_entry], values[pivot_entry] = variables[front], values[front]
    variables[front], values[front] = variable, factor
    elimination.entry_stop[constraint], elimination.remaining_count[constraint] = stop, stop - front - 1
    _link_constraint(elimination, constraint)


def _eliminate_nucleus(factors: LuFactors, elimination: Elimination) -> bool:
    """Pivot on the remaining constraints. Return False if the fill-in exceeds the storage."""
    variables, values, lower = elimination.entry_variable, elimination.entry_value, factors.lower
    for _ in range(_load_nucleus(factors, elimination)):
        constraint, pivot_entry = _select_pivot(factors, elimination)
        if constraint < 0:
            return False
        _unlink_constraint(elimination, constraint)
        start, stop = elimination.entry_start[constraint], elimination.entry_stop[constraint]
        if pivot_entry < 0:
            factors.constraint_pivot[constraint], elimination.is_repaired = -1, 1
            for entry in range(stop - elimination.remaining_count[constraint], stop):
                _remove_occurrence(elimination, variables[entry], constraint)
            continue
        variable, first = variables[pivot_entry], lower.start[factors.lower_count]
        _append_pivot(factors, elimination, constraint, variables, values, start, stop, pivot_entry)
        last = lower.start[factors.lower_count]
        for entry in range(elimination.pattern_start[variable], elimination.pattern_stop[variable]):
            other = elimination.pattern_constraint[entry]
            if factors.constraint_pivot[other] == _PENDING:
                # One update at most triples the used part of either storage, and adds a few lists.
                if 3 * (max(elimination.entry_end, elimination.pattern_end) + last) > factors.max_entries:
                    return False
                _update_constraint(elimination, other, variable, lower, first, last)
    return True


def factorize_basis(factors: LuFactors, elimination: Elimination) -> bool:
    """Factorize the constraints whose `constraint_pivot` is not negative. Return False if out of storage."""
    factors.pivot_count = factors.lower_count = elimination.is_repaired = 0
    for variable in range(factors.size):
        factors.variable_pivot[variable] = -1
        elimination.occurrence_count[variable] = elimination.occurrence_sum[variable] = 0
        if factors.constraint_pivot[variable] >= 0:
            _append_bound_pivot(factors, variable)
    count = 0
    for constraint in range(factors.size, elimination.constraint_count):
        is_active = factors.constraint_pivot[constraint] >= 0
        factors.constraint_pivot[constraint] = _PENDING if is_active else -1
        elimination.pending[count] = constraint
        count += is_active
    elimination.pending_count = count
    _eliminate_singletons(factors, elimination)
    if not _eliminate_nucleus(factors, elimination):
        return False
    for variable in range(factors.size):
        if factors.variable_pivot[variable] < 0:
            _append_bound_pivot(factors, variable)
            elimination.is_repaired = 1
    for entry in range(factors.lower.start[factors.lower_count]):
        factors.lower.index[entry] = factors.variable_pivot[factors.lower.index[entry]]
    return True
