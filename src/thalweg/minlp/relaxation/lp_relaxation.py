"""Solves the LP relaxation of the current node, with retries, to a safe dual bound."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.data_errors import estimate_data_errors
from thalweg.minlp.presolve.pipeline import PresolvedProblem
from thalweg.minlp.relaxation.lp_builder import build_lp
from thalweg.minlp.relaxation.lp_solution import (
    compute_infeasibility_margin,
    compute_interval_bound,
    read_dual_bound,
    read_lp_solution,
)
from thalweg.minlp.relaxation.workspace import create_shared_data, create_workspace
from thalweg.minlp.subsolvers.highs import LpStatus
from thalweg.minlp.subsolvers.lp_solver import LpSolver
from thalweg.minlp.subsolvers.safe_bound import compute_safe_bound
from thalweg.support.types import Floats, Ints

_CUTOFF_MARGIN = 1e-7  # of the scaled objective; covers the error that the safe bound subtracts
_ARTIFICIAL_BOUND_FACTOR = 1e3  # the first artificial bound of an unbounded scaled LP, and its growth factor
_MAX_ARTIFICIAL_BOUND = 1e13


class LpRelaxation:
    """Owns the node workspace and the LP solver for `presolved`. Solves stop at `deadline`."""

    def __init__(self, presolved: PresolvedProblem, deadline: Deadline) -> None:
        self.workspace = create_workspace(create_shared_data(presolved))
        self.box = self.workspace.node.box
        self.lp_solver = LpSolver(self.workspace.scratch.lp, deadline)
        self.is_solved = False
        """Whether the node's `x` is the relaxation's optimum. Otherwise it is some point of the box."""

    def solve(self) -> float:
        """Return a dual bound for the box's points below the cutoff; infinite if there is none.

        If the dual simplex reaches the cutoff, the bound at that iteration is returned without a solution.
        """
        workspace = self.workspace
        self.is_solved = False
        bound = self._try_solve(self.lp_solver.solve)
        if bound is None:
            workspace.scratch.feasibility_relaxation = 1.0
            for solve_lp in (
                self.lp_solver.solve,
                self.lp_solver.solve_with_highs,
                lambda *_: self.lp_solver.solve_from_scratch(),
            ):
                if (bound := self._try_solve(solve_lp)) is not None:
                    break
            workspace.scratch.feasibility_relaxation = 0.0
        if bound is None:
            workspace.node.bound = bound = compute_interval_bound(workspace)
            workspace.node.dual_value[:] = workspace.node.reduced_cost[:] = 0.0
            np.clip(workspace.node.x, self.box.lower, self.box.upper, out=workspace.node.x)
        return bound

    def compute_lp_bound(self, with_cost: bool = True) -> float:
        """Return the safe bound that the last multipliers prove on the scaled LP, `with_cost` or without."""
        return compute_safe_bound(self.workspace.scratch.lp, with_cost, self._get_data_errors)

    @cached_property
    def _data_errors(self) -> Floats:
        return estimate_data_errors(self.workspace.shared.tape)

    def _get_data_errors(self, lp_columns: Ints) -> Floats:
        return self._data_errors[self.workspace.scratch.tape_column[lp_columns]]

    def verify_farkas_proof(self) -> bool:
        """Return whether the dual ray of the last solve proves that the box is empty."""
        return self.compute_lp_bound(with_cost=False) > compute_infeasibility_margin(self.workspace)

    def _try_solve(self, solve_lp: Callable[[float, float], LpStatus]) -> float | None:
        """Build the LP and call `solve_lp` with an artificial bound and a cutoff.

        Return the dual bound, or None if the solve failed or could not be verified.
        """
        workspace, lp_solver, lp = self.workspace, self.lp_solver, self.workspace.scratch.lp
        if not build_lp(workspace, 0):
            return INF
        if not lp.row_count:
            return self._solve_without_rows()
        cutoff = (
            self.box.cutoff - workspace.scratch.cost_offset
        ) / workspace.scratch.cost_scale + _CUTOFF_MARGIN
        status = solve_lp(INF, cutoff)
        if status is LpStatus.CUTOFF:
            bound = read_dual_bound(workspace, self.compute_lp_bound())
            if bound >= self.box.cutoff:
                return bound
            status = lp_solver.resume()
        if status is LpStatus.INFEASIBLE:
            return INF if self.verify_farkas_proof() else None
        bound = self.compute_lp_bound() if status is LpStatus.OPTIMAL else -INF
        if status is LpStatus.OPTIMAL and workspace.scratch.has_far_bounds and lp.is_dual_infeasible:
            status = lp_solver.refine()
            bound = self.compute_lp_bound() if status is LpStatus.OPTIMAL else -INF
        self.is_solved = status is LpStatus.OPTIMAL
        artificial_bound = _ARTIFICIAL_BOUND_FACTOR
        while (
            status in (LpStatus.UNBOUNDED, LpStatus.INFEASIBLE) and artificial_bound < _MAX_ARTIFICIAL_BOUND
        ):
            status = lp_solver.solve(artificial_bound)
            artificial_bound = artificial_bound * _ARTIFICIAL_BOUND_FACTOR
        if status is not LpStatus.OPTIMAL:
            return None
        if not self.is_solved:
            bound = self.compute_lp_bound()
        has_basis = lp_solver.read_basis()
        self.is_solved &= has_basis
        return read_lp_solution(workspace, bound, has_basis)

    def _solve_without_rows(self) -> float:
        lp = self.workspace.scratch.lp
        minimizer = np.where(lp.cost > 0, lp.lower, np.where(lp.cost < 0, lp.upper, 0.0))
        lp.x[:] = np.where(
            np.isfinite(minimizer),
            minimizer,
            np.clip(minimizer, -_ARTIFICIAL_BOUND_FACTOR, _ARTIFICIAL_BOUND_FACTOR),
        )
        bound = read_lp_solution(self.workspace, self.compute_lp_bound(), 1)
        self.is_solved = bound > -INF
        return bound
