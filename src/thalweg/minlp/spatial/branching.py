"""Reliability branching (Achterberg, Koch and Martin, 2005), for integer and spatial branching alike.

A candidate is scored by strong branching until its pseudocosts have enough observations.
"""

import math
from typing import NamedTuple

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.spatial.candidates import create_branching_candidates
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.spatial.pseudocosts import compute_product_score, record_gain
from thalweg.minlp.spatial.strong_branching import StrongBrancher
from thalweg.support.types import Floats


class BranchingChild(NamedTuple):
    """One child of a branching: new bounds on `column`, and the child's dual bound."""

    column: int
    lower: float
    upper: float
    bound: float
    pseudocost_index: int
    """Index into the pseudocost arrays, or -1 if strong branching has already recorded this child."""
    distance: float


class ReliabilityBrancher:
    """Selects branchings in `context`. Without `use_strong_branching`, it uses pseudocosts alone."""

    def __init__(self, context: SearchContext, use_strong_branching: bool) -> None:
        self.context = context
        self.candidates = create_branching_candidates(context.presolved.relaxed_tape.column_count)
        self._strong_brancher = StrongBrancher(context, use_strong_branching)

    def update_pseudocost(self, child: BranchingChild, gain: float) -> None:
        """Record `gain`, the increase of the dual bound in `child`, unless infinite or already recorded."""
        if child.pseudocost_index >= 0 and math.isfinite(gain):
            record_gain(self.candidates.pseudocosts, child.pseudocost_index, max(gain, 0.0), child.distance)

    def create_children(self, column: int, bound: float) -> list[BranchingChild]:
        """Return the down and up children of the candidate `column`, each with the dual bound `bound`."""
        candidates = self.candidates
        is_spatial = not candidates.fractional_count
        down_upper = up_lower = float(candidates.branching_point[column])
        if self.context.presolved.relaxed_tape.is_integer[column]:
            down_upper = math.floor(down_upper)
            up_lower = down_upper + 1
        return [
            BranchingChild(
                column,
                -INF,
                down_upper,
                bound,
                4 * column + is_spatial,
                float(candidates.distance[2 * column]),
            ),
            BranchingChild(
                column,
                up_lower,
                INF,
                bound,
                4 * column + 2 + is_spatial,
                float(candidates.distance[2 * column + 1]),
            ),
        ]

    def restrict_to_integer_candidates(self, needs_incumbent: bool) -> None:
        """Replace spatial candidates by one unfixed integer if `needs_incumbent`, and otherwise by none."""
        candidates, workspace = self.candidates, self.context.relaxation.workspace
        variable_count, box = workspace.shared.tape.variable_count, workspace.node.box
        unfixed = np.flatnonzero(
            (workspace.shared.tape.is_integer[:variable_count] > 0)
            & (box.lower[:variable_count] < box.upper[:variable_count])
        )
        candidates.count = int(needs_incumbent and len(unfixed) > 0)
        if candidates.count:
            column = candidates.column[0] = unfixed[0]
            candidates.branching_point[column] = min(
                max(np.rint(workspace.node.x[column]), box.lower[column]), box.upper[column] - 1
            )
            candidates.distance[2 * column : 2 * column + 2] = 1.0

    def select_children(self, snapshot: Floats, bound: float, parent_bound: float) -> list[BranchingChild]:
        """Return the two children of the best candidate. Strong branching overwrites the workspace's node.

        `snapshot` is the node and `bound` its dual bound. Gains are recorded relative to `parent_bound`, the
        value of its last LP.
        """
        candidates, context = self.candidates, self.context
        is_spatial = not candidates.fractional_count
        best_column, best_score = int(candidates.column[0]), -1.0
        if candidates.count == 1 or bound == -INF or not self._strong_brancher.has_budget():
            return self.create_children(best_column, bound)
        # Early observations of no gain would otherwise exclude a column from the entire tree.
        doubling_count = (
            context.solve_state.node_count // PARAMETERS.tree.reliability_growth_nodes
        ).bit_length()
        reliability_threshold = PARAMETERS.tree.reliability_threshold + doubling_count
        best_children, stall_count = None, 0
        observation_counts = candidates.pseudocosts.observation_count.data
        for column, score in zip(
            candidates.column[: candidates.count].tolist(),
            candidates.score[: candidates.count].tolist(),
            strict=True,
        ):
            children, index = None, 4 * column + is_spatial
            if min(observation_counts[index], observation_counts[index + 2]) < reliability_threshold:
                children = [
                    self._run_strong_branching(snapshot, child, parent_bound)
                    for child in self.create_children(column, bound)
                ]
                if max(child.bound for child in children) >= context.solve_state.cutoff:
                    return children
                gains = [child.bound - bound for child in children]
                score = compute_product_score(gains[0], gains[1], max(gains), int(is_spatial))
            stall_count += 1
            if score > best_score:
                best_column, best_children, best_score, stall_count = column, children, score, 0
            if stall_count >= PARAMETERS.tree.strong_branching_lookahead:
                break
        return best_children or self.create_children(best_column, bound)

    def _run_strong_branching(
        self, snapshot: Floats, child: BranchingChild, parent_bound: float
    ) -> BranchingChild:
        bound = self._strong_brancher.solve_child(snapshot, child.column, child.lower, child.upper)
        self.update_pseudocost(child, min(bound, self.context.solve_state.cutoff) - parent_bound)
        return child._replace(bound=max(bound, child.bound), pseudocost_index=-1)
