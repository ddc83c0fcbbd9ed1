"""Root node processing: probing, OBBT and cut rounds, whose results are valid in the entire tree."""

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, SOLVER_INFINITY
from thalweg.minlp.expressions.fbbt import create_domain, propagate_bounds
from thalweg.minlp.relaxation.lp_solution import compute_interval_bound
from thalweg.minlp.relaxation.separators.separation import add_active_cuts_to_pool, separate_cuts
from thalweg.minlp.spatial.node import NodeSolver
from thalweg.minlp.tightening.monomial_bounds import bound_by_monomials
from thalweg.minlp.tightening.polynomial_bounds import bound_by_leading_powers
from thalweg.minlp.tightening.probing import probe_binaries


class RootNodeSolver:
    """Each step returns the new dual bound, which is infinite if no point below the cutoff remains."""

    def __init__(self, node_solver: NodeSolver) -> None:
        self.node_solver = node_solver
        self.context = node_solver.context
        self.workspace = node_solver.workspace
        self._last_loop_work = 0.0

    def solve(self, strengthen: bool) -> float:
        """Solve the root node and return its dual bound. With `strengthen`, run OBBT and MIR rounds too."""
        self.context.debug_checker.check_step("presolve", self.workspace, -INF)
        self.context.update_dual_bound(compute_interval_bound(self.workspace))
        self.node_solver.heuristics.run_from_start_point()
        bound = self._run_cut_loop(-INF) if self._run_probing() else INF
        if bound == -INF or (self._is_below_cutoff(bound) and self._has_diverged()):
            bound = self._bound_free_variables()
        if strengthen and not self.context.presolved.convexity.is_convex:
            bound = self._run_obbt_rounds(bound)
        if strengthen:
            bound = self._run_mir_rounds(bound)
        self._store_global_bounds()
        return bound

    def _is_below_cutoff(self, bound: float) -> bool:
        return bound < self.context.solve_state.cutoff

    def _has_bound_improved(self, previous_bound: float, bound: float, min_gap_fraction: float) -> bool:
        gap = min(self.context.solve_state.cutoff - previous_bound, abs(previous_bound) + 1.0)
        return bound - previous_bound > min_gap_fraction * gap or previous_bound == -INF < bound

    def _store_global_bounds(self) -> None:
        self.workspace.shared.root_box.lower[:] = self.workspace.node.box.lower
        self.workspace.shared.root_box.upper[:] = self.workspace.node.box.upper

    def _run_cut_loop(self, bound: float, max_rounds: int = PARAMETERS.tree.root_cut_rounds) -> float:
        self._store_global_bounds()
        lp_solver, parameters = self.context.relaxation.lp_solver, PARAMETERS.tree
        affordable_rounds = parameters.root_cut_round_columns // self.workspace.shared.tape.column_count
        initial_work = lp_solver.work
        bound = self.node_solver.run_cut_loop(
            bound, min(max_rounds, max(affordable_rounds, parameters.min_root_cut_rounds))
        )
        self._last_loop_work = lp_solver.work - initial_work
        return bound

    def _has_work_for_round(self) -> bool:
        """Return whether a round that costs a few times the last cut loop fits into the root's budget."""
        predicted_work = PARAMETERS.tree.root_round_work_factor * self._last_loop_work
        return self.context.relaxation.lp_solver.work + predicted_work < PARAMETERS.tree.max_root_work

    def _check_debug_solution(self, step: str, is_feasible: bool) -> bool:
        self.context.debug_checker.check_step(step, self.workspace, -INF if is_feasible else INF)
        return is_feasible

    def _run_probing(self) -> bool:
        workspace, box = self.workspace, self.workspace.node.box
        self.node_solver.apply_cutoff()
        if not propagate_bounds(box):
            return self._check_debug_solution("propagation", False)
        zero_box, one_box = (create_domain(workspace.shared.tape, box.lower, box.upper) for _ in range(2))
        return self._check_debug_solution(
            "probing",
            probe_binaries(
                box,
                zero_box,
                one_box,
                workspace.shared.convexity,
                workspace.shared.indicators,
                workspace.shared.cut_pool,
                workspace.scratch.row_builder,
            ),
        )

    def _bound_free_variables(self) -> float:
        box, state = self.workspace.node.box, self.context.solve_state
        if not self.context.presolved.convexity.is_convex or state.incumbent is None:
            self.node_solver.heuristics.run_multistart()
        self.node_solver.apply_cutoff()
        is_feasible = propagate_bounds(box)
        if is_feasible:
            bound_by_leading_powers(box, state.deadline)
            is_feasible = propagate_bounds(box) and bound_by_monomials(box, state.deadline)
        if not self._check_debug_solution("bounding free variables", is_feasible):
            return INF
        return self._run_cut_loop(-INF)

    def _has_diverged(self) -> bool:
        """Return whether propagation has moved a column's entire range beyond what an LP can represent."""
        box = self.workspace.node.box
        return bool((box.lower > SOLVER_INFINITY).any() or (box.upper < -SOLVER_INFINITY).any())

    def _run_obbt_rounds(self, bound: float) -> float:
        for round_index in range(PARAMETERS.tree.root_obbt_rounds):
            if not (self._is_below_cutoff(bound) and self._has_work_for_round()):
                break
            if not self.node_solver.run_obbt(PARAMETERS.tree.root_obbt_work) or (
                not round_index and not self._run_probing()
            ):
                return INF
            previous_bound, bound = bound, self._run_cut_loop(bound)
            if not self._has_bound_improved(previous_bound, bound, PARAMETERS.tree.root_obbt_stall_fraction):
                break
        return bound

    def _run_mir_rounds(self, bound: float) -> float:
        if not self._is_below_cutoff(bound) or not self.node_solver.candidates.fractional_count:
            return bound
        separator, stall_count = self.node_solver.mir_separator, 0
        for _ in range(PARAMETERS.tree.root_mir_rounds):
            if not (
                self._is_below_cutoff(bound)
                and self.node_solver.candidates.fractional_count
                and self._has_work_for_round()
                and stall_count < PARAMETERS.tree.max_stalled_mir_rounds
                and separator.separate()
            ):
                break
            separate_cuts(self.workspace, PARAMETERS.tree.coarse_cut_tolerance)
            previous_bound, bound = bound, self._run_cut_loop(bound, max_rounds=1)
            stall_count = (
                0
                if self._has_bound_improved(previous_bound, bound, PARAMETERS.tree.root_mir_stall_fraction)
                else stall_count + 1
            )
        add_active_cuts_to_pool(self.workspace)
        return bound
