"""The LU factors of a basis: triangular solves and the update of Forrest and Tomlin (1972). Kernel code.

Vectors are indexed by pivot. An update retires the pivot of the leaving constraint, by setting its column to
zero, and appends a new one. So no stored entry is ever moved or deleted.
"""

import numpy as np

from thalweg.codegen.numba_kernel.struct import Struct, allocate_floats, allocate_ints
from thalweg.support.types import Floats, Ints, Ints32

MAX_UPDATES = 100
DROP_TOLERANCE = 1e-14


class SparseVectors(Struct):
    """A sequence of sparse vectors: vector k has the entries `start[k]:start[k + 1]`."""

    start: Ints
    index: Ints32
    value: Floats


class LuFactors(Struct):
    size: int = 0
    """The order of the basis matrix."""
    pivot_count: int = 0
    """`size` plus the number of updates."""
    max_entries: int
    variable_pivot: Ints
    """For each LP column, the pivot of its row of the basis matrix."""
    constraint_pivot: Ints
    """For each constraint, its pivot, or -1 if it is inactive."""
    pivot_constraint: Ints
    inverse_pivot: Floats
    upper: SparseVectors
    """The columns of U without the diagonal, each divided by its pivot."""
    upper_owner: Ints32
    """The pivot of each entry. A transposed solve is then one loop, without a branch for each column."""
    lower: SparseVectors
    """The nonempty columns of L."""
    lower_count: int = 0
    lower_pivot: Ints
    lower_owner: Ints32
    row_etas: SparseVectors
    """For each update, the combination of rows that forms the row of its pivot."""

    solution_count: int = 0
    solution_pivot: Ints
    """With `solution_value`, the nonzeros of the result of `solve_forward`."""
    solution_value: Floats
    right_side: Floats
    """The input of `solve_forward`. It is zero between solves."""


def create_sparse_vectors(max_count: int, max_entries: int) -> SparseVectors:
    """Return storage for `max_count` vectors with `max_entries` nonzeros in all."""
    return SparseVectors(
        start=allocate_ints(max_count + 2), index=np.empty(max_entries, np.int32), value=np.empty(max_entries)
    )


def create_lu_factors(max_columns: int, max_constraints: int, max_entries: int) -> LuFactors:
    """Return storage for factors of order `max_columns`, each with up to `max_entries` nonzeros."""
    max_pivots = max_columns + MAX_UPDATES + 1
    return LuFactors(
        max_entries=max_entries,
        variable_pivot=allocate_ints(max_columns),
        constraint_pivot=allocate_ints(max_constraints),
        pivot_constraint=allocate_ints(max_pivots),
        inverse_pivot=allocate_floats(max_pivots),
        upper=create_sparse_vectors(max_pivots, max_entries + 2 * max_pivots),
        lower=create_sparse_vectors(max_columns, max_entries + max_pivots),
        upper_owner=np.empty(max_entries + 2 * max_pivots, np.int32),
        lower_owner=np.empty(max_entries + max_pivots, np.int32),
        lower_pivot=allocate_ints(max_columns),
        row_etas=create_sparse_vectors(MAX_UPDATES, max_entries + 2 * max_pivots),
        solution_pivot=allocate_ints(max_pivots),
        solution_value=allocate_floats(max_pivots),
        right_side=allocate_floats(max_pivots),
    )


def add_multiple(vectors: SparseVectors, vector: int, factor: float, dense: Floats) -> None:
    """Add `factor` times element `vector` of `vectors` to `dense`."""
    for entry in range(vectors.start[vector], vectors.start[vector + 1]):
        dense[vectors.index[entry]] += factor * vectors.value[entry]


def solve_forward(factors: LuFactors, drop_tolerance: float) -> None:
    """Express `right_side` in the basis (FTRAN), omitting coefficients up to `drop_tolerance`.

    The partial result is stored as the column of U that `commit_update` would append.
    """
    vector, upper, pivot_count = factors.right_side, factors.upper, factors.pivot_count
    for column in range(factors.lower_count):
        value = vector[factors.lower_pivot[column]]
        if value != 0.0:
            add_multiple(factors.lower, column, -value, vector)
    etas = factors.row_etas
    for update in range(pivot_count - factors.size):
        value = 0.0
        for entry in range(etas.start[update], etas.start[update + 1]):
            value += etas.value[entry] * vector[etas.index[entry]]
        vector[factors.size + update] = value
    end = upper.start[pivot_count]
    for pivot in range(pivot_count):
        upper.index[end], upper.value[end] = pivot, vector[pivot]
        end += (abs(vector[pivot]) > DROP_TOLERANCE) & (factors.inverse_pivot[pivot] != 0.0)
    upper.start[pivot_count + 1] = end
    count = 0
    for pivot in range(pivot_count - 1, -1, -1):
        factor, vector[pivot] = -vector[pivot], 0.0
        value = -factor * factors.inverse_pivot[pivot]
        if abs(value) > drop_tolerance:
            for entry in range(upper.start[pivot], upper.start[pivot + 1]):
                vector[upper.index[entry]] += factor * upper.value[entry]
            factors.solution_pivot[count], factors.solution_value[count] = pivot, value
            count += 1
    factors.solution_count = count


def solve_upper_transposed(factors: LuFactors, vector: Floats, first_pivot: int) -> None:
    """Apply the first half of a transposed solve (BTRAN) to `vector`, which is zero before `first_pivot`."""
    for pivot in range(first_pivot, factors.pivot_count):
        vector[pivot] *= factors.inverse_pivot[pivot]
    upper = factors.upper
    for entry in range(upper.start[first_pivot], upper.start[factors.pivot_count]):
        vector[factors.upper_owner[entry]] -= upper.value[entry] * vector[upper.index[entry]]


def solve_lower_transposed(factors: LuFactors, vector: Floats) -> None:
    """Apply the second half of a transposed solve to `vector`. `variable_pivot` indexes the result."""
    for pivot in range(factors.pivot_count - 1, factors.size - 1, -1):
        if vector[pivot] != 0.0:
            add_multiple(factors.row_etas, pivot - factors.size, vector[pivot], vector)
            vector[pivot] = 0.0
    lower = factors.lower
    for entry in range(lower.start[factors.lower_count] - 1, -1, -1):
        vector[factors.lower_owner[entry]] -= lower.value[entry] * vector[lower.index[entry]]


def solve_unit_transposed(factors: LuFactors, vector: Floats, leaving_pivot: int) -> None:
    """Store the row of the basis inverse for `leaving_pivot` in the zero `vector`.

    The partial result is stored as the row eta that `commit_update` would append.
    """
    etas, update = factors.row_etas, factors.pivot_count - factors.size
    vector[leaving_pivot] = 1.0
    solve_upper_transposed(factors, vector, leaving_pivot)
    end, scale = etas.start[update], 1.0 / factors.inverse_pivot[leaving_pivot]
    for pivot in range(leaving_pivot, factors.pivot_count):
        value = scale * vector[pivot]
        etas.index[end], etas.value[end] = pivot, value
        end += abs(value) > DROP_TOLERANCE
    etas.start[update + 1] = end
    solve_lower_transposed(factors, vector)


def commit_update(factors: LuFactors, leaving_pivot: int, entering: int, coefficient: float) -> None:
    """Replace the constraint of `leaving_pivot` by `entering`, whose solution has `coefficient` there.

    `solve_forward` and `solve_unit_transposed` must have been called last for these two.
    """
    pivot, upper = factors.pivot_count, factors.upper
    factors.pivot_count += 1
    inverse = factors.inverse_pivot[pivot] = factors.inverse_pivot[leaving_pivot] / coefficient
    for entry in range(upper.start[pivot], upper.start[pivot + 1]):
        upper.value[entry] *= inverse
        factors.upper_owner[entry] = pivot
    for entry in range(upper.start[leaving_pivot], upper.start[leaving_pivot + 1]):
        upper.value[entry] = 0.0
    factors.inverse_pivot[leaving_pivot] = 0.0
    factors.constraint_pivot[factors.pivot_constraint[leaving_pivot]] = -1
    factors.pivot_constraint[pivot], factors.constraint_pivot[entering] = entering, pivot


def count_entries(factors: LuFactors, pivot_count: int) -> int:
    """Return the number of nonzeros that the factors had with `pivot_count` pivots."""
    return int(
        factors.lower.start[factors.lower_count]
        + factors.upper.start[pivot_count]
        + factors.row_etas.start[pivot_count - factors.size]
    )
