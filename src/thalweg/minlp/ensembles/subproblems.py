"""Subproblems that the general search solves, and the conversion of their points to the original problem."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.ensembles.extraction import EnsembleProblem
from thalweg.support.types import Floats, Ints

GeneralSearch = Callable[[SolveState], None]

MARGINS = (1e-9, 1e-7, 1e-5)
"""A point's relative distances from a threshold, in the order in which they are tried."""
_GAP_FRACTION = 0.5
"""A subproblem uses this fraction of the gap. The rest allows for moving its point away from thresholds."""


class SubproblemState(SolveState):
    """The state of a solve on behalf of `parent`, whose limits and cutoff apply.

    `submit_point` receives each incumbent. If `is_relaxation`, the dual bound also holds for `parent`.
    """

    def __init__(
        self,
        parent: SolveState,
        instance: ProblemInstance,
        submit_point: Callable[[Floats], object],
        is_relaxation: bool,
    ) -> None:
        options = parent.options
        super().__init__(
            instance,
            SolveOptions(
                gap=options.gap,
                absolute_gap=options.absolute_gap,
                method=options.method,
                node_memory=options.node_memory,
                seed=options.seed,
                feasibility_tolerance=options.feasibility_tolerance,
                threads=1,
            ),
            parent.deadline,
        )
        self.cutoff = self.objective_limit = parent.cutoff
        self._parent, self._submit_point, self._is_relaxation = parent, submit_point, is_relaxation
        self._initial_node_count = parent.node_count

    @property
    def gap_tolerance(self) -> float:
        return _GAP_FRACTION * super().gap_tolerance

    def set_incumbent(self, point: Floats, objective: float, source: str) -> None:
        super().set_incumbent(point, objective, source)
        self._submit_point(point)

    def check_limits(self, used_bytes: int) -> None:
        self._update_parent()
        self._parent.check_limits(used_bytes)

    def report_progress(self, note: str = "") -> None:
        self._update_parent()
        self._parent.report_progress()

    def run_search(self, search: GeneralSearch) -> float:
        """Run `search` on this state, and return the dual bound."""
        try:
            search(self)
        finally:
            self._update_parent()
        self._parent.is_unbounded |= self.is_unbounded
        self._parent.failure_reason = self._parent.failure_reason or self.failure_reason
        return self._get_valid_bound()

    def _get_valid_bound(self) -> float:
        return min(self.dual_bound, self.primal_bound, self.objective_limit)

    def _update_parent(self) -> None:
        parent = self._parent
        parent.node_count = self._initial_node_count + self.node_count
        parent.no_proof_reason = parent.no_proof_reason or self.no_proof_reason
        if self._is_relaxation:
            parent.open_node_count = self.open_node_count
            parent.update_dual_bound(self._get_valid_bound())


class CellBox:
    """The cells `first_cells` to `last_cells` of each axis, on which every tree of `problem` is constant."""

    def __init__(self, problem: EnsembleProblem, first_cells: Ints, last_cells: Ints) -> None:
        self._problem, self._first_cells, self._last_cells = problem, first_cells, last_cells

    def compute_bounds(self, margin: float) -> tuple[Floats, Floats]:
        """Return the bounds of the axes, at the relative distance `margin` from thresholds."""
        return self._problem.grid.compute_inset_bounds(self._first_cells, self._last_cells, margin)

    def try_point(self, state: SolveState, point: Floats) -> bool:
        """Move `point` into the box, away from its thresholds if feasible, and submit it to `state`."""
        columns, moved_point = self._problem.grid.columns, point.copy()
        for margin in MARGINS[0], 0.0:
            moved_point[columns] = np.clip(point[columns], *self.compute_bounds(margin))
            if state.try_solution(moved_point, "trees"):
                return True
        return False

    def build_instance(self, margin: float) -> ProblemInstance:
        """Return the base instance within the box, with the ensembles' outputs fixed."""
        problem = self._problem
        lower, upper = problem.base.lower.copy(), problem.base.upper.copy()
        lower[problem.grid.columns], upper[problem.grid.columns] = self.compute_bounds(margin)
        outputs = problem.leaves.evaluate_cells(self._first_cells, problem.base.column_count)
        lower[problem.output_columns] = upper[problem.output_columns] = outputs[problem.output_columns]
        return replace(problem.base, lower=lower, upper=upper)

    def solve(self, state: SolveState, search: GeneralSearch) -> float:
        """Optimise over the box with `search`, submit the points to `state`, and return the dual bound."""

        def solve_with_margin(margin: float) -> float:
            instance = self.build_instance(margin)
            subproblem = SubproblemState(state, instance, lambda point: self.try_point(state, point), False)
            return subproblem.run_search(search)

        bound = solve_with_margin(0.0)
        # An input that is computed from several variables may have crossed a threshold within the tolerance.
        for margin in MARGINS:
            if bound >= state.cutoff or state.is_unbounded:
                break
            solve_with_margin(margin)
        if bound < state.cutoff:
            state.failure_reason = state.failure_reason or (
                "The constraints hold an input of a tree model within rounding error of a threshold, "
                "so the leaf that it selects is uncertain."
            )
        return bound
