"""Large neighbourhood search: fix most integers, and search the rest with HiGHS or a depth-first tree.

Each kind of neighbourhood gets work in proportion to its successes. Its size adapts, so that its subproblems
just finish within their limit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.expressions.fbbt import intersect_bounds, propagate_bounds
from thalweg.minlp.expressions.terms import SUM, UNIVARIATE
from thalweg.minlp.relaxation.lp_builder import build_lp
from thalweg.minlp.relaxation.lp_solution import read_primal_solution
from thalweg.minlp.relaxation.separators.linearization import linearize_at_point
from thalweg.minlp.relaxation.separators.separation import separate_cuts
from thalweg.minlp.spatial.heuristics.artificial_bounds import add_artificial_bounds
from thalweg.minlp.spatial.heuristics.neighborhoods import (
    rank_by_disagreement,
    rank_by_graph_distance,
)
from thalweg.minlp.spatial.heuristics.sub_nlp import SubNlpHeuristic
from thalweg.minlp.spatial.heuristics.sub_tree import SubTreeSearch
from thalweg.minlp.subsolvers.highs import solve_milp
from thalweg.support.types import Floats, Ints


@dataclass
class _Neighborhood:
    rank_columns: Callable[[SubNlpHeuristic, Floats], Floats]
    """Returns a key for each column, given the incumbent. The integers with the lowest keys stay free."""
    fixes_factors: bool
    """Whether a factor of each nonconvex term is fixed too, which makes the relaxation exact."""
    uses_highs: bool
    free_fraction: float = PARAMETERS.heuristics.lns_initial_free_fraction
    run_count: int = 0
    success_count: int = 0
    work: float = 0.0


class LargeNeighborhoodSearch:
    """Searches around the incumbent of `sub_nlp.context` or, without one, around the LP solution."""

    def __init__(self, sub_nlp: SubNlpHeuristic) -> None:
        self._sub_nlp, self._context = sub_nlp, sub_nlp.context
        self._workspace = self._context.relaxation.workspace
        self._neighborhoods = [
            _Neighborhood(rank_columns, fixes_factors, uses_highs)
            for uses_highs in (False, True)
            for fixes_factors in ((False,) if self._context.presolved.convexity.is_convex else (True, False))
            for rank_columns in (rank_by_disagreement, rank_by_graph_distance)
        ]
        self._sub_tree = SubTreeSearch(sub_nlp)
        self._construction_count, self._restart_work = 0, 0.0
        self.work = 0.0
        """The work outside the LP and NLP solvers."""

    def run(self) -> None:
        """Solve one subproblem, from the LP solution of the workspace's node, which is overwritten."""
        state, parameters = self._context.solve_state, PARAMETERS.heuristics
        column_count = self._workspace.shared.tape.column_count
        initial_work, previous_cutoff = self.work + self._sub_nlp.total_work, state.cutoff
        self.work += parameters.lns_setup_work + parameters.lns_setup_work_per_column * column_count
        if state.incumbent is None:
            self._construct_solution()
            return
        neighborhood = min(self._neighborhoods, key=lambda item: item.work / (1 + item.success_count))
        self._restrict_to_neighborhood(neighborhood, self._sub_nlp.extend_point(state.incumbent).x.copy())
        is_finished = (
            self._solve_sub_milp(parameters.lns_node_limit, "neighbourhood")
            if neighborhood.uses_highs
            else self._sub_tree.run("neighbourhood")
        )
        neighborhood.work += self.work + self._sub_nlp.total_work - initial_work
        neighborhood.run_count += 1
        is_improved = state.cutoff < previous_cutoff
        neighborhood.success_count += is_improved
        if not (is_finished and is_improved):
            factor = 1 + parameters.lns_adaptation_step / neighborhood.run_count**0.5
            neighborhood.free_fraction = min(
                1.0, neighborhood.free_fraction * (factor if is_finished else 1 / factor)
            )

    def _construct_solution(self) -> None:
        """Search for a first incumbent, with equal work for depth-first restarts and for HiGHS.

        HiGHS solves RENS (Berthold, 2014) at the node and the root's MILP in turn, with a growing node limit.
        """
        workspace, integers = self._workspace, self._sub_nlp.integer_columns
        if self._restart_work < self.work:
            initial_work = self._sub_nlp.total_work
            self._reset_node()
            add_artificial_bounds(workspace)
            self._sub_tree.run("depth-first search", in_column_order=True)
            self._restart_work += self._sub_nlp.total_work - initial_work
            return
        self._construction_count += 1
        if self._construction_count % 2 == 0:
            self._reset_node()
        else:
            x = workspace.node.x[integers].round(6)
            self._restrict_columns(integers, np.floor(x), np.ceil(x))
        node_limit = PARAMETERS.heuristics.lns_construction_size * self._construction_count
        node_limit = 1 + node_limit // workspace.shared.tape.column_count
        self._solve_sub_milp(node_limit, "sub-MILP")

    def _reset_node(self) -> None:
        """Give the workspace's node the root's box and no local cuts."""
        node, root_box = self._workspace.node, self._workspace.shared.root_box
        node.box.lower[:], node.box.upper[:], node.local_cuts.count = root_box.lower, root_box.upper, 0

    def _restrict_columns(self, columns: Ints, lower: Floats, upper: Floats) -> None:
        for column, low, high in zip(columns.tolist(), lower.tolist(), upper.tolist(), strict=True):
            intersect_bounds(self._workspace.node.box, column, low, high)

    def _restrict_to_neighborhood(self, neighborhood: _Neighborhood, center: Floats) -> None:
        """Reset the node to the root's box, and fix columns at the incumbent's values `center`."""
        workspace, sub_nlp = self._workspace, self._sub_nlp
        box, root_box = workspace.node.box, workspace.shared.root_box
        integers = sub_nlp.integer_columns
        integers = integers[root_box.lower[integers] < root_box.upper[integers]]
        keys = neighborhood.rank_columns(sub_nlp, center)
        free_count = int(np.ceil(neighborhood.free_fraction * len(integers)))
        fixed = integers[np.argsort(keys[integers], kind="stable")[free_count:]]
        self._reset_node()
        linearize_at_point(workspace, sub_nlp.extend_point(center), workspace.node.local_cuts)
        separate_cuts(workspace, PARAMETERS.tree.coarse_cut_tolerance)
        values = center.clip(box.lower, box.upper)
        self._restrict_columns(fixed, values[fixed], values[fixed])
        if neighborhood.fixes_factors:
            factors = self._select_factors()
            self._restrict_columns(factors, values[factors], values[factors])

    def _select_factors(self) -> Ints:
        """Return columns whose fixing makes every nonconvex term linear, as Undercover does.

        The cover is greedy: of a product's factors, it takes the one with more products, up to random noise.
        """
        shared, box, rng = self._workspace.shared, self._workspace.node.box, self._context.rng
        tape = shared.tape
        terms = np.flatnonzero((tape.kind > SUM) & (shared.convexity.nonconvex_sides > 0))
        left = tape.left[terms]
        right = np.where(tape.kind[terms] == UNIVARIATE, left, tape.right[terms])
        is_exact = box.upper - box.lower <= tape.is_integer  # fixed or two-valued
        is_relaxed = ~(is_exact[left] | is_exact[right])
        left, right = left[is_relaxed], right[is_relaxed]
        degrees = np.bincount(np.concatenate([left, right]), minlength=tape.column_count)
        is_left = np.bincount(left, minlength=tape.column_count) > 0
        scores = np.log1p(degrees) + rng.normal(0, 1.5) * is_left + 0.2 * rng.random(tape.column_count)
        return np.unique(np.where(scores[left] > scores[right], left, right))

    def _add_tangent_grid(self) -> None:
        """Linearize along the diagonal of the node's box, since the sub-MILP cannot separate cuts."""
        workspace, box = self._workspace, self._workspace.node.box
        if not propagate_bounds(box):
            return
        variables = slice(workspace.shared.tape.variable_count)
        lower, widths = box.lower[variables], (box.upper - box.lower)[variables]
        count = PARAMETERS.heuristics.lns_tangent_count
        for fraction in (np.arange(count) + 0.5) / count:
            x = np.where(np.isfinite(widths), lower + fraction * widths, workspace.node.x[variables])
            linearize_at_point(workspace, self._sub_nlp.extend_point(x), workspace.node.local_cuts)

    def _solve_sub_milp(self, node_limit: int, source: str) -> bool:
        """Solve the node's relaxation with integrality, and try the result. Return False at a limit."""
        workspace, state = self._workspace, self._context.solve_state
        tape, scratch, lp = workspace.shared.tape, workspace.scratch, workspace.scratch.lp
        self._add_tangent_grid()
        workspace.node.box.cutoff = state.cutoff
        if not (build_lp(workspace, 0) and lp.row_count):
            return True
        columns = scratch.tape_column[: lp.column_count]
        integer_mask = (tape.is_integer[columns] > 0) & (columns < tape.variable_count)
        cutoff = (state.cutoff - scratch.cost_offset) / scratch.cost_scale
        max_solutions = 1 if state.incumbent is None else node_limit
        solution, is_finished, work = solve_milp(
            lp, integer_mask, state.deadline, node_limit, cutoff, max_solutions
        )
        self.work += work
        if solution is not None:
            lp.x[: lp.column_count] = solution
            read_primal_solution(workspace)
            self._sub_nlp.complete_point(workspace.node.x, source)
        return is_finished
