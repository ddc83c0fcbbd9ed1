"""The LP solver of the tree: the compiled simplex method, with HiGHS for large or ill-conditioned LPs."""

from functools import cached_property

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.subsolvers.highs import HighsLpSolver, LpStatus
from thalweg.minlp.subsolvers.linear_program import LinearProgram
from thalweg.minlp.subsolvers.simplex import driver, state
from thalweg.support.types import Floats

_STATUSES = {
    state.OPTIMAL: LpStatus.OPTIMAL,
    state.INFEASIBLE: LpStatus.INFEASIBLE,
    state.UNBOUNDED: LpStatus.UNBOUNDED,
    state.CUTOFF: LpStatus.CUTOFF,
}
_MICROSECONDS_PER_ENTRY = 1.5e-3
_MICROSECONDS_PER_SOLVE = 15.0
_BUILD_MICROSECONDS_PER_DIMENSION = 0.15  # propagation, building the LP and reading its solution


class LpSolver:
    """Solves `lp` in its current state, and writes the solution, the multipliers and the basis into it.

    Each solve loads the entire LP with a starting basis, so every row may depend on the current box. The
    results are not trusted: `compute_safe_bound` verifies them.
    """

    def __init__(self, lp: LinearProgram, deadline: Deadline) -> None:
        self.lp, self.deadline = lp, deadline
        self.work = 0.0
        """A deterministic estimate of the microseconds spent, from problem sizes and operation counts."""
        self._simplex = state.create_simplex_state(lp)
        self._is_in_highs = False
        """Whether HiGHS performed the last solve."""

    @cached_property
    def _highs(self) -> HighsLpSolver:
        return HighsLpSolver(self.lp, self.deadline)

    def solve(self, artificial_bound: float = INF, cutoff: float = INF) -> LpStatus:
        """Run the dual simplex from the LP's basis, until the objective reaches `cutoff`.

        Column bounds are clipped to plus or minus `artificial_bound`.
        """
        dimension = self.lp.column_count + self.lp.row_count
        self.work += _BUILD_MICROSECONDS_PER_DIMENSION * dimension
        if dimension > PARAMETERS.subsolvers.max_simplex_dimension:
            return self.solve_with_highs(artificial_bound, cutoff)
        return self._run_simplex(driver.LOAD, artificial_bound, cutoff)

    def solve_with_highs(self, artificial_bound: float = INF, cutoff: float = INF) -> LpStatus:
        """As `solve`, but always by HiGHS."""
        return self._record_highs_run(self._highs.solve(artificial_bound, cutoff))

    def solve_from_scratch(self) -> LpStatus:
        """Solve without a starting basis, with HiGHS's default scaling and tolerances."""
        return self._record_highs_run(self._highs.solve_from_scratch())

    def resume(self) -> LpStatus:
        """Continue the last solve without a cutoff."""
        if self._is_in_highs:
            return self._record_highs_run(self._highs.resume())
        return self._run_simplex(driver.RESUME)

    def resolve_with_new_cost(self) -> LpStatus:
        """Run the primal simplex from the last solution, after a change to the cost only."""
        if self._is_in_highs:
            return self._record_highs_run(self._highs.resolve_with_new_cost())
        return self._run_simplex(driver.CHANGE_COST)

    def refine(self) -> LpStatus:
        """Continue the last solve by HiGHS, with a dual tolerance of a few rounding errors."""
        if not self._is_in_highs:
            self.solve_with_highs()
        return self._record_highs_run(self._highs.refine())

    def read_basis(self) -> bool:
        """Make the LP's `basic_variables` current. Return False if there is no basis."""
        return not self._is_in_highs or self._highs.read_basis()

    def get_basis_inverse_row(self, position: int) -> Floats:
        """Return the row multipliers that yield the tableau row of the basic variable at `position`."""
        if self._is_in_highs:
            return self._highs.get_basis_inverse_row(position)
        simplex = self._simplex
        driver.compute_basis_inverse_row(simplex, position)
        return simplex.direction[self.lp.column_count : simplex.constraint_count].copy()

    def _run_simplex(self, command: int, artificial_bound: float = INF, cutoff: float = INF) -> LpStatus:
        simplex, status, self._is_in_highs = self._simplex, state.RUNNING, False
        while status == state.RUNNING:
            self.deadline.check()
            status, command = driver.run_simplex(simplex, command, artificial_bound, cutoff), driver.CONTINUE
            self.work += _MICROSECONDS_PER_SOLVE + _MICROSECONDS_PER_ENTRY * simplex.work
        return (
            self.solve_with_highs(artificial_bound, cutoff) if status == state.FAILED else _STATUSES[status]
        )

    def _record_highs_run(self, status: LpStatus) -> LpStatus:
        self._is_in_highs = True
        self.work, self._highs.work = self.work + self._highs.work, 0.0
        return status
