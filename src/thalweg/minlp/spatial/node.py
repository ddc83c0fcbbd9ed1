"""Node processing: the loop of LP solves, bound tightening, separation and heuristics before branching."""

from dataclasses import dataclass
from functools import cached_property

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, VIOLATION_TOLERANCE
from thalweg.minlp.relaxation.separators.integer_cuts import IntegerCutSeparator
from thalweg.minlp.relaxation.separators.separation import separate_cuts
from thalweg.minlp.spatial.candidates import (
    BranchingCandidates,
    add_integer_split,
    collect_branching_candidates,
    collect_fallback_candidates,
)
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.spatial.heuristics.scheduler import HeuristicScheduler
from thalweg.minlp.tightening.obbt import Obbt
from thalweg.minlp.tightening.reduced_costs import tighten_by_reduced_costs

_FINE_CUT_TOLERANCE = 0.1 * VIOLATION_TOLERANCE  # used if no coarse cut and no branching candidate exists


@dataclass
class _EffortBudget:
    """The work budget of an optional node step, proportional to the LP work and to the gap that it closes."""

    work_fraction: float
    """The fraction of the LP work that the step would get if it closed every node."""
    closed_gap_sum: float
    """The sum over calls of the fraction of the node's gap closed. It starts at a prior estimate."""
    call_count: int = 1
    work: float = 0.0


class NodeSolver:
    """Solves nodes of `context`, and lists their branching candidates in `candidates`.

    On a convex problem this is single-tree outer approximation (Quesada and Grossmann, 1992).
    """

    def __init__(self, context: SearchContext, candidates: BranchingCandidates) -> None:
        self.context, self.candidates = context, candidates
        self.relaxation, self.workspace = context.relaxation, context.relaxation.workspace
        self.heuristics = HeuristicScheduler(context)
        self._obbt = Obbt(self.relaxation)
        self._obbt_budget = _EffortBudget(
            work_fraction=PARAMETERS.tree.obbt_work_fraction,
            closed_gap_sum=PARAMETERS.tree.obbt_prior_closed_gap,
        )
        self._mir_budget = _EffortBudget(
            work_fraction=PARAMETERS.tree.mir_work_fraction,
            closed_gap_sum=PARAMETERS.tree.mir_prior_closed_gap,
        )
        self.is_root = True
        self.min_applied_cutoff = INF
        """The lowest cutoff used in any tightening. Points above it may have been removed."""

    def apply_cutoff(self) -> None:
        """Set the box's cutoff from the current incumbent."""
        self.workspace.node.box.cutoff = self.min_applied_cutoff = self.context.solve_state.cutoff

    def solve(self, bound: float) -> float:
        """Return the current node's dual bound, which is at least the inherited `bound`.

        If it is below the cutoff, `candidates` lists the node's branching candidates, possibly none.
        """
        return self.run_cut_loop(bound, PARAMETERS.tree.default_cut_rounds)

    def strengthen_node(self, bound: float) -> float:
        """Improve `bound` of a solved node with a large subtree by MIR cuts or OBBT, within their budgets."""
        state = self.context.solve_state
        lp_solver = self.relaxation.lp_solver
        fractional_count = self.candidates.fractional_count
        if not fractional_count and (self.context.presolved.convexity.is_convex or state.cutoff == INF):
            return bound
        budget = self._mir_budget if fractional_count else self._obbt_budget
        if not (
            -INF < bound < state.cutoff
            and budget.work * budget.call_count
            < budget.work_fraction * budget.closed_gap_sum * lp_solver.work
        ):
            return bound
        previous_bound, gap, initial_work = bound, state.estimate_gap(bound), lp_solver.work
        if not fractional_count:
            bound = (
                self.solve(bound)
                if self.run_obbt(PARAMETERS.tree.node_obbt_work, PARAMETERS.tree.min_obbt_reduction)
                else INF
            )
        elif self.mir_separator.separate():
            bound = self.run_cut_loop(bound, max_rounds=1)
        budget.work += lp_solver.work - initial_work
        budget.call_count += 1
        budget.closed_gap_sum += min(1.0, (bound - previous_bound) / gap) if gap else 0.0
        return bound

    @cached_property
    def mir_separator(self) -> IntegerCutSeparator:
        return IntegerCutSeparator(self.relaxation)

    def run_obbt(self, max_work: float, min_reduction: float = 0.0) -> bool:
        """Run OBBT within `max_work`, on the columns with an expected reduction of at least `min_reduction`.

        Return False if the box contains no point below the cutoff.
        """
        self.apply_cutoff()
        is_feasible = self._obbt.tighten_bounds(max_work, min_reduction)
        self.context.debug_checker.check_step("OBBT", self.workspace, -INF if is_feasible else INF)
        return is_feasible

    def run_cut_loop(self, bound: float, max_rounds: int) -> float:
        """Alternate LP solves and separation, and return the dual bound, which is at least `bound`.

        If there are branching candidates, the loop ends after `max_rounds` solves or once the predicted gain
        is small.
        """
        context, workspace, candidates = self.context, self.workspace, self.candidates
        state, stall_count = context.solve_state, 0
        for round_index in range(PARAMETERS.tree.max_cut_rounds):
            previous_bound, bound = bound, max(bound, self._solve_relaxation())
            if self.is_root:
                context.update_dual_bound(min(bound, self.min_applied_cutoff))
            if bound >= state.cutoff:
                return bound
            if not tighten_by_reduced_costs(workspace):
                context.debug_checker.check_step("reduced-cost tightening", workspace, INF)
                return INF
            collect_branching_candidates(workspace, candidates)
            if not candidates.fractional_count:
                if (
                    not context.incumbent_checker.try_solution(workspace.node.x, "relaxation")
                    and not candidates.count
                    and not self._split_integer_row()
                ):
                    return INF
                if (
                    not candidates.count
                    and round_index >= PARAMETERS.tree.rounds_before_local_solve
                    and bound < state.cutoff
                ):
                    self.heuristics.run_at_integral_point(workspace.node.x)
                if bound >= state.cutoff:
                    return bound
            gap = state.estimate_gap(bound)
            stall_count = (
                0 if bound - previous_bound > PARAMETERS.tree.stall_gap_fraction * gap else stall_count + 1
            )
            if (candidates.count and round_index + 1 >= max_rounds) or stall_count > (
                PARAMETERS.tree.max_stalled_rounds if bound > -INF else PARAMETERS.tree.default_cut_rounds
            ):
                break
            if (
                not round_index
                and context.network_separator is not None
                and context.network_separator.separate(workspace)
            ):
                separate_cuts(workspace, PARAMETERS.tree.coarse_cut_tolerance)
            elif not candidates.count:
                if not (
                    separate_cuts(workspace, PARAMETERS.tree.coarse_cut_tolerance)
                    or candidates.is_point_outside_box
                    or separate_cuts(workspace, _FINE_CUT_TOLERANCE)
                ):
                    break
            elif not separate_cuts(workspace, PARAMETERS.tree.coarse_cut_tolerance) or not (
                workspace.node.predicted_bound_gain > PARAMETERS.tree.min_predicted_gain_fraction * gap
                or (self.is_root and stall_count < PARAMETERS.tree.root_stalled_rounds)
            ):
                break
        if candidates.fractional_count:
            self.heuristics.run_at_fractional_point(workspace.node.x)
        else:
            self.heuristics.run_at_integral_point(workspace.node.x, force=not candidates.count)
        if not candidates.count:
            collect_fallback_candidates(workspace, candidates)
        return bound

    def _split_integer_row(self) -> bool:
        """List the variables of a violated all-integer row as candidates. Return False if all are fixed."""
        node, box = self.workspace.node, self.workspace.node.box
        # Reduced-cost tightening may have moved the box away from the LP's solution.
        variables = self.context.incumbent_checker.find_violated_integers(node.x.clip(box.lower, box.upper))
        if variables is None:
            return True
        unfixed = [column for column in variables if box.lower[column] < box.upper[column]]
        for column in unfixed:
            add_integer_split(self.workspace, self.candidates, column)
        return bool(unfixed)

    def _solve_relaxation(self) -> float:
        self.apply_cutoff()
        bound = self.relaxation.solve()
        self.context.debug_checker.check_step("solving the relaxation", self.workspace, bound)
        return bound
