"""The schedule of the primal heuristics. Effort is measured in deterministic work units, not in time."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.fbbt import propagate_bounds
from thalweg.minlp.expressions.terms import PRODUCT
from thalweg.minlp.relaxation.separators.linearization import linearize_at_point
from thalweg.minlp.relaxation.snapshot import restore_snapshot
from thalweg.minlp.relaxation.workspace import set_basis_from_optimum
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.spatial.heuristics.artificial_bounds import add_artificial_bounds
from thalweg.minlp.spatial.heuristics.budget import HeuristicBudget
from thalweg.minlp.spatial.heuristics.diving import run_diving
from thalweg.minlp.spatial.heuristics.feasibility_pump import run_feasibility_pump
from thalweg.minlp.spatial.heuristics.lns import LargeNeighborhoodSearch
from thalweg.minlp.spatial.heuristics.local_search.search import LocalSearch
from thalweg.minlp.spatial.heuristics.nonlinear_diving import NonlinearDiving
from thalweg.minlp.spatial.heuristics.sub_nlp import SubNlpHeuristic
from thalweg.support.types import Floats


class HeuristicScheduler:
    """Runs the primal heuristics, which search for incumbents in `context`, within their work budgets."""

    def __init__(self, context: SearchContext) -> None:
        self.context = context
        self.sub_nlp = SubNlpHeuristic(context)
        parameters, state = PARAMETERS.heuristics, context.solve_state
        self._local_search_budget = HeuristicBudget(parameters.local_search_budget, state)
        self._node_heuristics = [
            (self._run_diving, HeuristicBudget(parameters.diving_budget, state)),
            (self._run_feasibility_pump, HeuristicBudget(parameters.pump_budget, state)),
            (self._run_nonlinear_diving, HeuristicBudget(parameters.nonlinear_diving_budget, state)),
            (self._run_lns, HeuristicBudget(parameters.lns_budget, state)),
        ]
        """The heuristics that start from a node and overwrite it. Each returns its work outside the LP."""
        self._heuristic_lp_work = self._other_work = 0.0
        self._rounding_count = 0
        self._is_convex = bool(context.presolved.convexity.is_convex)

    @property
    def total_work(self) -> float:
        """The work of all LPs, local solves and heuristics."""
        return self.sub_nlp.total_work + self._other_work

    @cached_property
    def _local_search(self) -> LocalSearch:
        return LocalSearch(self.context.presolved, self.context.solve_state.deadline)

    @cached_property
    def _nonlinear_diving(self) -> NonlinearDiving:
        return NonlinearDiving(self.sub_nlp)

    @cached_property
    def _lns(self) -> LargeNeighborhoodSearch:
        return LargeNeighborhoodSearch(self.sub_nlp)

    def run_from_start_point(self) -> None:
        """Try the user's starting point, and solve locally from it where that is likely to save time."""
        instance = self.context.presolved.instance
        x = np.clip(np.nan_to_num(instance.start), instance.lower, instance.upper)
        has_start = not np.isnan(instance.start).all()
        if has_start:
            integers = self.sub_nlp.integer_columns
            x[integers] = np.clip(
                x[integers], self.context.presolved.lower[integers], self.context.presolved.upper[integers]
            )
            self.context.incumbent_checker.try_solution(x, "starting point")
        workspace = self.context.relaxation.workspace
        term_count = workspace.shared.tape.column_count - workspace.shared.tape.variable_count
        is_large = workspace.shared.tape.column_count > PARAMETERS.heuristics.large_lp_column_count
        if len(self.sub_nlp.integer_columns) and term_count >= PARAMETERS.local_search.min_terms_before_root:
            self._run_local_search_before_root(x)
        if self._is_convex and not len(self.sub_nlp.integer_columns):
            # With the tangents at the optimum, the first LP proves optimality.
            if term_count > PARAMETERS.heuristics.max_terms_without_initial_nlp and (
                solution := self.sub_nlp.solve_near_point(x, "local solve from the start", adds_cuts=False)
            ):
                point = self.sub_nlp.extend_point(solution.x)
                # The incumbent's value bounds most free columns, which then need only one tangent.
                workspace.node.box.cutoff = (
                    self.context.solve_state.primal_bound + abs(self.context.solve_state.primal_bound) + 1.0
                )
                propagate_bounds(workspace.node.box)
                linearize_at_point(workspace, point, workspace.node.local_cuts)
                set_basis_from_optimum(workspace, point)
        elif is_large or (has_start and not self._is_convex):
            self.sub_nlp.solve_near_point(x, "local solve from the start")

    def run_multistart(self) -> None:
        """Solve locally from a few random points."""
        for _ in range(PARAMETERS.heuristics.root_multistart_count):
            self.sub_nlp.solve_near_point(self._sample_point(), "multistart")

    def run_at_integral_point(self, x: Floats, force: bool = False) -> None:
        """Solve locally from the integral LP solution `x`.

        With `force`, a new assignment ignores the budget.
        """
        if self.sub_nlp.is_new_assignment(x):
            if (
                force
                or self.context.solve_state.no_proof_reason
                or self._has_nlp_budget(PARAMETERS.heuristics.new_assignment_work_fraction)
            ):
                self.sub_nlp.solve_near_point(x, "local solve")
        elif not self._is_convex and self._has_nlp_budget(
            PARAMETERS.heuristics.known_assignment_work_fraction
        ):
            self.sub_nlp.solve_near_point(x, "local solve")

    def run_at_fractional_point(self, x: Floats) -> None:
        """Round the LP solution `x` and solve locally, if the budget allows."""
        self._run_local_search_if_due(x)
        if self._has_nlp_budget(PARAMETERS.heuristics.rounding_work_fraction):
            self._rounding_count += 1
            point = x if self._rounding_count % 2 else self.sub_nlp.rounding.move_toward_targets(x)
            self.sub_nlp.solve_near_point(point, "rounding", skip_if_solved=True)

    def run_due_heuristic(self, snapshot: Floats, is_fractional: bool) -> None:
        """Run the heuristics that are due. Those that round run only if `is_fractional`.

        They start from `snapshot`, and overwrite the workspace's node.
        """
        context = self.context
        # Without a finite dual bound, LP solutions have huge values and are poor starting points.
        lacks_dual_bound = (
            context.relaxation.workspace.node.bound == -INF
            and self.sub_nlp.solve_count < PARAMETERS.heuristics.multistart_count_without_bound
        )
        if not self._is_convex and (
            lacks_dual_bound or self._has_nlp_budget(PARAMETERS.heuristics.multistart_work_fraction)
        ):
            self.sub_nlp.solve_near_point(self._sample_point(), "multistart")
        if not len(self.sub_nlp.integer_columns):
            return
        self._run_local_search_if_due(context.relaxation.workspace.node.x)
        tree_work = self._get_tree_work()
        for run_heuristic, budget in self._node_heuristics if is_fractional else self._node_heuristics[-1:]:
            while budget.due_tree_work <= tree_work:
                restore_snapshot(context.relaxation.workspace, snapshot)
                self._run_within_budget(run_heuristic, budget)

    def _run_within_budget(self, run_heuristic: Callable[[], float], budget: HeuristicBudget) -> None:
        """Call `run_heuristic`, and charge `budget` with the work that it returns and that of its solves."""
        state, lp_solver = self.context.solve_state, self.context.relaxation.lp_solver
        state.deadline.check()
        lp_work, nlp_work, previous_cutoff = lp_solver.work, self.sub_nlp.work, state.cutoff
        box = self.context.relaxation.workspace.node.box
        applied_cutoff = box.cutoff
        work = run_heuristic() + PARAMETERS.heuristics.run_overhead_work
        box.cutoff = applied_cutoff  # the tree records each cutoff with which it tightens bounds
        self._other_work += work if work < INF else 0.0
        self._heuristic_lp_work += lp_solver.work - lp_work
        work += lp_solver.work - lp_work + self.sub_nlp.work - nlp_work
        budget.charge_run(work, state.cutoff < previous_cutoff, self._get_tree_work())

    def _get_tree_work(self) -> float:
        """Return the work of the nodes and their LPs, of which their budgets are fractions."""
        node_work = PARAMETERS.heuristics.node_overhead_work * self.context.solve_state.node_count
        return self.context.relaxation.lp_solver.work - self._heuristic_lp_work + node_work

    def _run_diving(self) -> float:
        add_artificial_bounds(self.context.relaxation.workspace)
        self.sub_nlp.complete_point(run_diving(self.sub_nlp), "diving")
        return 0.0

    def _run_feasibility_pump(self) -> float:
        if self.context.solve_state.incumbent is not None:
            return INF
        self.sub_nlp.complete_point(run_feasibility_pump(self.sub_nlp), "feasibility pump")
        return 0.0

    def _run_nonlinear_diving(self) -> float:
        if self._is_convex or self.context.solve_state.incumbent is not None:
            return INF
        self.sub_nlp.complete_point(self._nonlinear_diving.run(), "nonlinear diving")
        return 0.0

    def _run_lns(self) -> float:
        initial_work = self._lns.work
        self._lns.run()
        return self._lns.work - initial_work

    def _run_local_search_before_root(self, x: Floats) -> None:
        """Run once, and then within the work predicted for a root LP over the products of integers."""
        tape, parameters = self.context.presolved.original_tape, PARAMETERS.local_search
        self._run_within_budget(partial(self._run_local_search, x), self._local_search_budget)
        product_count = np.count_nonzero(tape.is_integer[tape.kind == PRODUCT])
        predicted_work = parameters.root_work_per_squared_product * float(product_count) ** 2
        self._run_local_search_if_due(x, min(predicted_work, PARAMETERS.tree.max_root_work))

    def _run_local_search_if_due(self, x: Floats, predicted_work: float = 0.0) -> None:
        while self._local_search_budget.due_tree_work <= self._get_tree_work() + predicted_work:
            self._run_within_budget(partial(self._run_local_search, x), self._local_search_budget)

    def _run_local_search(self, x: Floats) -> float:
        """Search from the incumbent or else from `x`. Later runs are longer, as slower cooling finds more."""
        context, parameters = self.context, PARAMETERS.local_search
        incumbent = context.solve_state.incumbent
        work = max(
            parameters.work_per_column * context.presolved.original_tape.column_count,
            parameters.min_run_work,
            parameters.run_growth * self._local_search_budget.total_work,
        )
        point, work = self._local_search.run(x if incumbent is None else incumbent, work, context.rng)
        if point is not None and context.incumbent_checker.try_solution(point, "local search"):
            self.sub_nlp.complete_point(point, "local search")
        return work

    def _sample_point(self) -> Floats:
        """Return a random point of the root box with the incumbent's integers, near zero in wide ranges."""
        context, workspace = self.context, self.context.relaxation.workspace
        variable_count = workspace.shared.tape.variable_count
        lower = workspace.shared.root_box.lower[:variable_count]
        upper = workspace.shared.root_box.upper[:variable_count]
        radius = np.where(
            upper - lower < PARAMETERS.heuristics.max_sampling_width,
            PARAMETERS.heuristics.max_sampling_width,
            10 ** context.rng.uniform(0, 2),
        )
        centre = np.clip(0.0, lower, upper)
        x: Floats = context.rng.uniform(
            np.maximum(centre - radius, lower), np.minimum(centre + radius, upper)
        )
        x[self.sub_nlp.integer_columns] = (
            workspace.node.x if context.solve_state.incumbent is None else context.solve_state.incumbent
        )[self.sub_nlp.integer_columns]
        return x

    def _has_nlp_budget(self, work_fraction: float) -> bool:
        context, sub_nlp, parameters = self.context, self.sub_nlp, PARAMETERS.heuristics
        success_score = parameters.nlp_success_factor * (
            1 + parameters.success_weight * sub_nlp.success_count
        )
        work_fraction *= success_score / (1 + sub_nlp.solve_count) + parameters.min_nlp_factor
        if context.solve_state.incumbent is None:
            work_fraction *= parameters.nlp_no_incumbent_factor
        return (
            not sub_nlp.solve_count
            or sub_nlp.work < work_fraction * context.relaxation.lp_solver.work + parameters.base_nlp_work
        )
