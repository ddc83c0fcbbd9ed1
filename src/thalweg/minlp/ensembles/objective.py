"""The objective as an increasing function of a linear expression, such as the margin inside a sigmoid."""

import numpy as np

from thalweg.codegen.numba_kernel.unary_functions import UNARY_OPS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions import univariate
from thalweg.minlp.expressions.tape import Tape
from thalweg.minlp.expressions.terms import SUM, UNIVARIATE

_BISECTION_STEPS = 100


class MonotoneObjective:
    """The objective of `tape`, as a non-decreasing function of `cost @ columns`, called the inner value."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._layers: list[tuple[float, float, int]] = []
        """From the inside out: the value is offset + factor * function(inner value)."""
        entries = slice(tape.row_start[-2], tape.row_start[-1])
        columns, coefficients = tape.index[entries], tape.coefficient[entries]
        self._offset, self._sign = tape.objective_offset, 1.0
        while len(columns) == 1 and (direction := self._get_direction(columns[0])):
            self._layers.insert(0, (self._offset, float(coefficients[0]), int(tape.right[columns[0]])))
            self._sign *= direction * float(np.sign(coefficients[0]))
            operand = tape.left[columns[0]]
            columns, coefficients, self._offset = np.array([operand]), np.ones(1), 0.0
            if tape.kind[operand] == SUM:
                row = tape.left[operand]
                entries = slice(tape.row_start[row], tape.row_start[row + 1] - 1)
                columns, coefficients = tape.index[entries], tape.coefficient[entries]
                self._offset = -float(tape.row_upper[row])
        self.cost = np.zeros(tape.column_count)
        self.cost[columns] = self._sign * coefficients

    def _get_direction(self, column: int) -> int:
        """Return 1 or -1 if `column` is an increasing or decreasing function on all reals, otherwise 0."""
        tape = self._tape
        if tape.kind[column] != UNIVARIATE or tape.univariates.op[tape.right[column]] == univariate.POWER:
            return 0
        record = UNARY_OPS[tape.univariates.op[tape.right[column]]]
        directions = {piece.monotone for piece in record.pieces}
        return (
            directions.pop()
            if len(directions) == 1 and record.domain == (-INF, INF) and not record.period
            else 0
        )

    def evaluate(self, inner_value: float) -> float:
        """Return the objective at `inner_value`. An infinite value is returned unchanged."""
        if abs(inner_value) == INF:
            return inner_value
        value = self._offset + self._sign * inner_value
        for offset, factor, function in self._layers:
            value = offset + factor * univariate.evaluate_value(
                self._tape.univariates, function, np.float64(value)
            )
        return float(value)

    def invert(self, cutoff: float, low: float, high: float) -> float:
        """Return an inner value, sought from `low` to `high`, above which the objective reaches `cutoff`."""
        if not self._layers:
            return cutoff - self._offset
        if high - low == INF or not self.evaluate(high) >= cutoff:
            return INF
        for _ in range(_BISECTION_STEPS):
            middle = 0.5 * (low + high)
            low, high = (low, middle) if self.evaluate(middle) >= cutoff else (middle, high)
        return high
