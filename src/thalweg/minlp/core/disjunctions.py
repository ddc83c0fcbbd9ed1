"""Special ordered sets and complementarity conditions, and their violation at a point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thalweg.support.types import Floats, Ints


class SpecialOrderedSet(NamedTuple):
    """At most `kind` of `columns` are nonzero, and those are adjacent. `kind` is 1 or 2."""

    name: str
    kind: int
    columns: Ints


class Complementarity(NamedTuple):
    """The body of `row` is positive only if `column` is at `lower`, and negative only if it is at `upper`.

    An infinite `lower` or `upper` is never reached. The row's own sides are those that this implies.
    """

    row: int
    column: int
    lower: float
    upper: float


def compute_sos_excess(sets: Sequence[SpecialOrderedSet], point: Floats) -> Floats:
    """Return, for each of `sets`, the largest magnitude in `point` outside its heaviest window."""
    excess = np.zeros(len(sets))
    for index, (_, kind, columns) in enumerate(sets):
        if len(columns) > kind:
            magnitudes = abs(point[columns])
            start = int(np.convolve(magnitudes, np.ones(kind), "valid").argmax())
            magnitudes[start : start + kind] = 0.0
            excess[index] = magnitudes.max()
    return excess


def select_row_sides(
    conditions: Sequence[Complementarity], point: Floats, tolerances: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    """Return the row sides `lower` and `upper`, tightened as `conditions` require at `point`.

    A column within its entry of `tolerances` of a bound is at that bound.
    """
    lower, upper = lower.copy(), upper.copy()
    for row, column, column_lower, column_upper in conditions:
        if point[column] - column_lower > tolerances[column]:
            upper[row] = 0.0
        if column_upper - point[column] > tolerances[column]:
            lower[row] = 0.0
    return lower, upper
