"""The objects that the parts of the LP-based tree share."""

from functools import cache, partial

import numpy as np

from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.presolve.granularity import compute_objective_granularity
from thalweg.minlp.presolve.pipeline import PresolvedProblem
from thalweg.minlp.reduced_space.network_cuts import NetworkCutSeparator
from thalweg.minlp.relaxation.debug_solution import DebugSolutionChecker
from thalweg.minlp.relaxation.lp_relaxation import LpRelaxation
from thalweg.minlp.spatial.incumbent import IncumbentChecker
from thalweg.minlp.subsolvers.nlp_solver import LocalNlpSolver


class SearchContext:
    """The relaxation, sub-solvers and solve `state` of one search over `presolved`.

    `strict` is passed to `IncumbentChecker`. `network_separator` adds cuts for embedded networks.
    """

    def __init__(
        self,
        presolved: PresolvedProblem,
        state: SolveState,
        strict: bool,
        network_separator: NetworkCutSeparator | None = None,
    ) -> None:
        self.presolved, self.solve_state, self.network_separator = presolved, state, network_separator
        self.relaxation = LpRelaxation(presolved, state.deadline)
        self.debug_checker = DebugSolutionChecker(presolved, state.options.known_optimum)
        self.rng = np.random.default_rng(state.options.seed)
        self.has_heuristic_bounds = bool(presolved.no_proof_reason)
        self._get_nlp_solver = cache(
            partial(LocalNlpSolver, presolved.original_tape, state.deadline, presolved.objective_scale)
        )
        self.incumbent_checker = IncumbentChecker(presolved, state, strict, self._get_nlp_solver)
        state.objective_scale = presolved.objective_scale
        state.objective_granularity = compute_objective_granularity(
            presolved.original_tape, presolved.instance
        )

    @property
    def nlp_solver(self) -> LocalNlpSolver:
        """The local solver, which is built on first use."""
        return self._get_nlp_solver()

    def update_dual_bound(self, bound: float) -> None:
        """Report `bound` as the global dual bound, unless node bounds are heuristic."""
        if not self.has_heuristic_bounds:
            self.solve_state.update_dual_bound(bound)
