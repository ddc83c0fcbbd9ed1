"""A primal heuristic: completes a grid cell to a point, by fixing one variable at a time and propagating."""

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.ensembles.extraction import EnsembleProblem
from thalweg.minlp.ensembles.subproblems import MARGINS, CellBox
from thalweg.minlp.expressions.fbbt import (
    Domain,
    create_domain,
    enqueue_all,
    intersect_bounds,
    propagate_bounds,
)
from thalweg.minlp.expressions.tape import Tape
from thalweg.support.types import Floats, Ints


class PointCompleter:
    """Submits points of `problem` to `state`. A column without a `cost` is centred in its cell."""

    def __init__(self, problem: EnsembleProblem, tape: Tape, cost: Floats, state: SolveState) -> None:
        self._problem, self._cost, self._state = problem, cost, state
        self._domain = create_domain(tape, problem.base.lower, problem.base.upper)
        self._cost_columns = np.flatnonzero(cost)
        columns = np.setdiff1d(np.arange(tape.variable_count), problem.output_columns)
        is_axis = np.isin(columns, problem.grid.columns)
        self._fixing_order = columns[
            np.lexsort((~is_axis, cost[columns] == 0, tape.is_integer[columns] == 0))
        ].tolist()

    def try_cells(self, box: Domain, cells: Ints, outputs: Floats, limit: float) -> None:
        """Seek a point of `box` in `cells`, where the ensembles take `outputs`, with a cost below `limit`."""
        problem, domain = self._problem, self._domain
        lower, upper, axes, output_columns = (
            domain.lower,
            domain.upper,
            problem.grid.columns,
            problem.output_columns,
        )
        lower[:], upper[:] = box.lower, box.upper
        lower[axes] = np.maximum(lower[axes], problem.grid.cell_lower[cells])
        upper[axes] = np.minimum(upper[axes], problem.grid.cell_upper[cells])
        lower[output_columns] = upper[output_columns] = outputs[output_columns]
        cost = self._cost[self._cost_columns]
        min_cost = cost @ np.where(cost > 0, lower[self._cost_columns], upper[self._cost_columns])
        if min_cost >= limit or (lower > upper).any():
            return
        domain.is_empty, domain.cutoff = 0, self._state.cutoff
        enqueue_all(domain)
        if (
            not propagate_bounds(domain)
            or len(self._fixing_order) > PARAMETERS.ensembles.max_completed_variables
        ):
            return
        cell_box = CellBox(problem, cells, cells)
        inset_lower, inset_upper = cell_box.compute_bounds(MARGINS[0])
        inset_bounds = dict(zip(axes.tolist(), zip(inset_lower, inset_upper, strict=True), strict=True))
        for column in self._fixing_order:
            value = self._select_value(column, *inset_bounds.get(column, (-INF, INF)))
            intersect_bounds(domain, column, value, value)
            if not propagate_bounds(domain):
                return
        cell_box.try_point(self._state, lower[: problem.base.column_count])

    def _select_value(self, column: int, preferred_lower: float, preferred_upper: float) -> float:
        lower, upper, cost = self._domain.lower[column], self._domain.upper[column], self._cost[column]
        value = lower if cost > 0 else upper if cost < 0 else 0.5 * (lower + upper)
        value = min(max(value if np.isfinite(value) else 0.0, preferred_lower), preferred_upper)
        return float(
            min(max(np.rint(value) if self._domain.tape.is_integer[column] else value, lower), upper)
        )
