"""A depth-first branch and bound on the integers of one node, as a heuristic. Its bounds are not reported."""

import math

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, INTEGRALITY_TOLERANCE
from thalweg.minlp.expressions.fbbt import intersect_bounds
from thalweg.minlp.relaxation.separators.separation import separate_cuts
from thalweg.minlp.relaxation.snapshot import restore_snapshot, save_snapshot
from thalweg.minlp.spatial.candidates import collect_branching_candidates, create_branching_candidates
from thalweg.minlp.spatial.heuristics.sub_nlp import SubNlpHeuristic
from thalweg.minlp.spatial.pseudocosts import record_gain

_MIN_DISTANCE = 1e-3  # for the pseudocost of a big-M integer, whose LP value may be integral


class SubTreeSearch:
    """Searches the current node of `sub_nlp.context`. Its pseudocosts persist between searches."""

    def __init__(self, sub_nlp: SubNlpHeuristic) -> None:
        self._sub_nlp, self._context = sub_nlp, sub_nlp.context
        self._workspace = self._context.relaxation.workspace
        self._candidates = create_branching_candidates(self._workspace.shared.tape.column_count)

    def run(self, source: str, in_column_order: bool = False) -> bool:
        """Search within a work limit, and label incumbents with `source`. Return whether no node remains.

        `in_column_order` branches on the first fractional integer instead of by pseudocosts. Models list
        related decisions together, so that order exposes conflicts early.
        """
        workspace, state, candidates = self._workspace, self._context.solve_state, self._candidates
        parameters = PARAMETERS.heuristics
        work_limit = self._sub_nlp.total_work + parameters.sub_tree_work
        work_limit += parameters.sub_tree_work_per_column * workspace.shared.tape.column_count
        stack = []
        bound = self._solve_node(source)
        while True:
            if bound < state.cutoff and candidates.fractional_count and candidates.count:
                column, rounds_up = (
                    self._select_first_fractional() if in_column_order else self._select_best()
                )
                snapshot, x = save_snapshot(workspace), float(workspace.node.x[column])
                floor = min(math.floor(x), workspace.node.box.upper[column] - 1)
                children = [
                    (snapshot, bound, column, -INF, floor, 0, max(x - floor, _MIN_DISTANCE)),
                    (snapshot, bound, column, floor + 1, INF, 2, max(floor + 1 - x, _MIN_DISTANCE)),
                ]
                stack += children if rounds_up else children[::-1]
            while stack and stack[-1][1] >= state.cutoff:
                stack.pop()
            if not stack or self._sub_nlp.total_work > work_limit:
                return not stack
            snapshot, parent_bound, column, low, high, offset, distance = stack.pop()
            restore_snapshot(workspace, snapshot)
            intersect_bounds(workspace.node.box, column, low, high)
            bound = self._solve_node(source)
            if math.isfinite(gain := min(bound, state.cutoff) - parent_bound):
                record_gain(candidates.pseudocosts, 4 * column + offset, max(gain, 0.0), distance)

    def _select_best(self) -> tuple[int, bool]:
        """Return the candidate with the best pseudocost score, and whether its up child comes first."""
        column = int(self._candidates.column[0])
        return column, bool(self._workspace.node.x[column] % 1 > PARAMETERS.heuristics.sub_tree_round_up)

    def _select_first_fractional(self) -> tuple[int, bool]:
        """Return the first fractional integer, and whether its up child comes first."""
        x, integers = self._workspace.node.x, self._sub_nlp.integer_columns
        fractional = integers[abs(x[integers] - np.rint(x[integers])) > INTEGRALITY_TOLERANCE]
        if not len(fractional):
            return self._select_best()
        column = int(fractional[0])
        is_reversed = self._context.rng.random() < PARAMETERS.heuristics.sub_tree_reversal_probability
        return column, bool(self._sub_nlp.rounding.round_point(x)[0][column] > x[column]) != is_reversed

    def _solve_node(self, source: str) -> float:
        """Return the node's bound. If its LP solution is integral, try to complete it to an incumbent."""
        context, workspace, parameters = self._context, self._workspace, PARAMETERS.heuristics
        state = context.solve_state
        for _ in range(parameters.sub_tree_cut_rounds):
            workspace.node.box.cutoff = state.cutoff
            bound = context.relaxation.solve()
            if bound >= state.cutoff:
                return bound
            collect_branching_candidates(workspace, self._candidates)
            has_cuts = separate_cuts(workspace, parameters.dive_cut_tolerance)
            if self._candidates.fractional_count:
                return bound
            if not has_cuts:
                break
        self._sub_nlp.complete_point(workspace.node.x, source)
        return bound
