"""The work budget of a heuristic: a fraction of the tree's work that decays while the heuristic fails."""

from thalweg.minlp.core.parameters import PARAMETERS, BudgetParameters
from thalweg.minlp.core.solve_state import SolveState

_MAX_CREDIT_FRACTION = 0.5  # of the tree's work; limits a burst of runs after a long pause


class HeuristicBudget:
    """Schedules the runs of one heuristic of the search `state` by `parameters`."""

    def __init__(self, parameters: BudgetParameters, state: SolveState) -> None:
        self._parameters, self._state = parameters, state
        self.due_tree_work = parameters.initial_delay
        """The work of the tree at which the heuristic next runs."""
        self.total_work = 0.0
        self._failure_count = 0.0
        """Runs since the last success. A short run counts as a fraction of one."""
        self._has_succeeded = False

    def charge_run(self, work: float, is_success: bool, tree_work: float) -> None:
        """Record a run that used `work` when the tree had used `tree_work`, and schedule the next one."""
        self.total_work += work
        self._has_succeeded |= is_success
        failure = min(1.0, work / self._parameters.full_run_work)
        self._failure_count = 0.0 if is_success else self._failure_count + failure
        start = max(self.due_tree_work, (1 - _MAX_CREDIT_FRACTION) * tree_work)
        self.due_tree_work = start + work / self._compute_fraction()

    def _compute_fraction(self) -> float:
        parameters, state, shared = self._parameters, self._state, PARAMETERS.heuristics
        decay: float = parameters.decay**self._failure_count
        fraction = parameters.min_fraction + parameters.max_fraction * decay
        if state.incumbent is None:
            return max(fraction, parameters.no_incumbent_fraction)
        gap = state.primal_bound - state.dual_bound
        full_gap = shared.full_budget_gap * abs(state.primal_bound)
        gap_factor = max(gap / full_gap, shared.min_gap_factor) if gap < full_gap else 1.0
        return fraction * gap_factor * (1.0 if self._has_succeeded else shared.no_success_factor)
