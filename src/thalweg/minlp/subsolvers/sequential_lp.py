"""Sequential linear programming for feasibility: Newton steps of least L1 norm, with elastic nonlinear rows.

Unlike an interior-point method it tolerates dependent rows and empty interiors, and it detects local
infeasibility within a few warm-started LPs.
"""

import numpy as np

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.derivatives import DerivativeWorkspace, compute_gradients
from thalweg.minlp.expressions.tape import compute_group_offsets, evaluate_tape
from thalweg.minlp.subsolvers.highs import LpStatus
from thalweg.minlp.subsolvers.linear_program import AT_LOWER, AT_UPPER, BASIC, create_linear_program
from thalweg.minlp.subsolvers.lp_solver import LpSolver
from thalweg.support.types import Floats

_STEP_COST = 1e-5  # of a unit step in a scaled variable, relative to a unit violation of a scaled row
_MIN_VARIABLE_SCALE = 1e-6
_MIN_ROW_SCALE = 1e-3
_CONVERGED_VIOLATION = 1e-8
_MAX_STALLED_RATIO = 0.8  # an LP that retains more of the violation indicates local infeasibility
_WORK_PER_ENTRY = 0.05


class SequentialLp:
    """Moves points toward the constraints of `derivatives`, until `deadline`. Integers are relaxed.

    The LP's columns are the variables' increases, their decreases, and two slacks for each nonlinear row.
    Linear rows of one variable are omitted, because propagated bounds imply them.
    """

    def __init__(
        self, derivatives: DerivativeWorkspace, deadline: Deadline, rng: np.random.Generator
    ) -> None:
        self._derivatives, tape = derivatives, derivatives.tape
        variable_count, row_count = tape.variable_count, tape.constraint_count
        offsets = derivatives.gradient_start[tape.column_count : tape.column_count + row_count + 1]
        tape_rows = np.repeat(np.arange(tape.row_count), np.diff(tape.row_start))
        is_nonlinear = np.bincount(tape_rows, tape.index >= variable_count, tape.row_count)[:row_count] > 0
        is_used = is_nonlinear | (np.diff(offsets) > 1)
        self._rows = np.flatnonzero(is_used)
        self._entries = offsets[0] + np.flatnonzero(np.repeat(is_used, np.diff(offsets)))
        self._entry_rows = np.repeat(np.arange(len(self._rows)), np.diff(offsets)[is_used])
        self._entry_variables = variables = derivatives.gradient_variable[self._entries]
        elastic_rows = np.tile(np.flatnonzero(is_nonlinear[is_used]), 2)
        self._slack_signs = np.repeat([1.0, -1.0], len(elastic_rows) // 2)
        rows = np.concatenate([self._entry_rows, self._entry_rows, elastic_rows])
        self._entry_order = np.argsort(rows, kind="stable")
        column_count = 2 * variable_count + len(elastic_rows)
        columns = [variables, variables + variable_count, np.arange(2 * variable_count, column_count)]

        lp = self._lp = create_linear_program(column_count, len(self._rows), len(rows))
        lp.column_count, lp.row_count, lp.basic_count = column_count, len(self._rows), len(self._rows)
        lp.row_start[:] = compute_group_offsets(rows, lp.row_count)
        lp.index[:] = np.concatenate(columns)[self._entry_order]
        step_costs = _STEP_COST * rng.uniform(0.5, 1.5, variable_count)
        step_costs[tape.is_integer[:variable_count] != 0] *= 0.01
        lp.cost[:] = np.concatenate([step_costs, step_costs, np.ones(len(elastic_rows))])
        lp.upper[:], lp.column_status[:], lp.row_status[:] = INF, AT_LOWER, BASIC
        self._solver = LpSolver(lp, deadline)

    @property
    def work(self) -> float:
        return self._solver.work

    def reduce_violation(
        self, start: Floats, lower: Floats, upper: Floats, max_steps: int, target_slack: float = -INF
    ) -> tuple[Floats, float]:
        """Take at most `max_steps` steps from `start`, toward a feasible point within `lower` and `upper`.

        Return the point and the last LP's slack: the scaled violation that its linearization cannot remove.
        The iteration ends once that is below `target_slack`. It is infinite if an LP fails.
        """
        count, lp, slack = self._derivatives.tape.variable_count, self._lp, INF
        x, lower, upper = start[:count], lower[:count], upper[:count]
        for step_index in range(max_steps):
            scales = np.clip(upper - lower, _MIN_VARIABLE_SCALE, np.maximum(1.0, abs(x)))
            x = np.clip(x, lower, upper)
            violation = self._linearize(x, scales)
            if violation < _CONVERGED_VIOLATION:
                return x, 0.0
            lp.upper[: 2 * count] = np.concatenate([(upper - x) / scales, (x - lower) / scales])
            if not (violation < INF and self._solve_lp()):
                return x, INF
            x = np.clip(x + scales * (lp.x[:count] - lp.x[count : 2 * count]), lower, upper)
            slack = float(lp.x[2 * count :].sum())
            if slack < target_slack or (step_index and slack > _MAX_STALLED_RATIO * violation):
                break
        return x, slack

    def _linearize(self, x: Floats, scales: Floats) -> float:
        """Set the LP's rows at `x`, for steps in units of `scales`. Return their total violation at `x`."""
        derivatives, lp = self._derivatives, self._lp
        tape, point = derivatives.tape, derivatives.point
        point.x[: len(x)] = x
        evaluate_tape(tape, point)
        compute_gradients(derivatives)
        slopes = derivatives.gradient[self._entries] * scales[self._entry_variables]
        if not (point.is_defined and np.isfinite(slopes).all()):
            return INF
        row_scales = np.full(lp.row_count, _MIN_ROW_SCALE)
        np.maximum.at(row_scales, self._entry_rows, abs(slopes))
        slopes /= row_scales[self._entry_rows]
        lp.coefficient[:] = np.concatenate([slopes, -slopes, self._slack_signs])[self._entry_order]
        lp.row_lower[:] = (tape.row_lower[self._rows] - point.activities[self._rows]) / row_scales
        lp.row_upper[:] = (tape.row_upper[self._rows] - point.activities[self._rows]) / row_scales
        self._solver.work += PARAMETERS.heuristics.run_overhead_work + _WORK_PER_ENTRY * len(lp.index)
        return float(np.maximum(0.0, np.maximum(lp.row_lower, -lp.row_upper)).sum())

    def _solve_lp(self) -> bool:
        """Solve the LP and keep its basis for the next one. Return whether it is optimal."""
        lp = self._lp
        if self._solver.solve() is not LpStatus.OPTIMAL:
            return False
        if self._solver.read_basis():
            basic = lp.basic_variables
            lp.column_status[:] = AT_LOWER
            lp.row_status[:] = np.where((lp.dual < 0.0) | (lp.row_lower == -INF), AT_UPPER, AT_LOWER)
            lp.column_status[basic[basic >= 0]] = lp.row_status[-1 - basic[basic < 0]] = BASIC
        return True
