"""A linear program in the array format of HiGHS."""

import numpy as np

from thalweg.codegen.numba_kernel.struct import Struct, allocate_floats, allocate_ints
from thalweg.support.types import Floats, Ints, Ints32

AT_LOWER, BASIC, AT_UPPER, AT_ZERO = range(4)  # as HiGHS numbers them


class LinearProgram(Struct):
    """Minimise cost @ x within the bounds on x and on the rows. Only a prefix of each array is in use.

    A row must not list a column twice.
    """

    column_count: int = 0
    row_count: int = 0
    cost: Floats
    lower: Floats
    upper: Floats
    row_lower: Floats
    row_upper: Floats
    row_start: Ints32
    index: Ints32
    coefficient: Floats

    column_status: Ints
    row_status: Ints
    basic_count: int = 0
    """The number of statuses that are BASIC."""

    x: Floats
    dual: Floats
    basic_variables: Ints32
    """The basic columns, and -1 - row for basic rows."""
    reduced_cost: Floats
    reduced_cost_magnitude: Floats
    """The sum of the absolute values of each reduced cost's terms."""

    # Outputs of the last safe bound. An uncertain column has a far bound and a reduced cost near zero.
    uncertain_count: int = 0
    uncertain_columns: Ints
    uncertain_loss: float = 0.0
    """The amount by which the uncertain columns lower the bound unless the multipliers are repaired."""
    dual_change: Floats
    """The maximum change of each multiplier in a repair."""
    reduced_change: Floats
    is_dual_infeasible: int = 0
    """Whether the bound was weakened by a reduced cost that points towards a far bound."""


def create_linear_program(max_columns: int, max_rows: int, max_entries: int) -> LinearProgram:
    """Return an empty LP with capacity for `max_columns`, `max_rows` and `max_entries` nonzeros."""
    return LinearProgram(
        cost=allocate_floats(max_columns),
        lower=allocate_floats(max_columns),
        upper=allocate_floats(max_columns),
        row_lower=np.empty(max_rows),
        row_upper=np.empty(max_rows),
        row_start=np.zeros(max_rows + 1, np.int32),
        index=np.empty(max_entries, np.int32),
        coefficient=np.empty(max_entries),
        column_status=allocate_ints(max_columns),
        row_status=allocate_ints(max_rows),
        x=allocate_floats(max_columns),
        dual=allocate_floats(max_rows),
        basic_variables=np.zeros(max_rows, np.int32),
        reduced_cost=allocate_floats(max_columns),
        reduced_cost_magnitude=allocate_floats(max_columns),
        dual_change=allocate_floats(max_rows),
        reduced_change=allocate_floats(max_columns),
        uncertain_columns=allocate_ints(max_columns),
    )
