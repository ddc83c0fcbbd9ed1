"""The branch-and-bound loop of all three methods."""

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.fbbt import intersect_bounds
from thalweg.minlp.relaxation.snapshot import restore_snapshot, save_snapshot
from thalweg.minlp.spatial.branching import ReliabilityBrancher
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.spatial.nlp_node import NlpNodeSolver
from thalweg.minlp.spatial.node import NodeSolver
from thalweg.minlp.spatial.node_queue import OpenNode, OpenNodeQueue
from thalweg.minlp.spatial.root import RootNodeSolver
from thalweg.minlp.spatial.unboundedness import diagnose_missing_bound, find_unbounded_ray

_NODE_OVERHEAD_WORK = 80  # approximate microseconds outside the LP solves


class BranchAndBoundTree:
    """The open nodes of the search described by `context`."""

    def __init__(self, context: SearchContext) -> None:
        self.context = context
        self.solve_state = context.solve_state
        self.workspace = context.relaxation.workspace
        method = self.solve_state.method
        self.uses_spatial_branching = method == "spatial" or bool(context.presolved.convexity.is_convex)
        self.brancher = ReliabilityBrancher(context, use_strong_branching=method != "bb")
        self.node_solver = (NlpNodeSolver if method == "bb" else NodeSolver)(
            context, self.brancher.candidates
        )
        self.open_nodes = OpenNodeQueue()
        self.closed_bound = INF
        """The minimum dual bound of the closed nodes."""
        self._pruning_cutoff = INF
        self._overhead_work = 0.0
        self._failure_node_limit = INF
        self._ray_variable: str | None = None

    @property
    def work(self) -> float:
        """A deterministic estimate of the microseconds that this process has spent on the search."""
        return self.node_solver.heuristics.total_work + self._overhead_work

    def solve_root(self) -> float:
        """Solve the root node, branch on it, and return its dual bound."""
        context, state = self.context, self.solve_state
        bound = RootNodeSolver(self.node_solver).solve(strengthen=state.method != "bb")
        if bound == -INF:
            state.failure_reason = diagnose_missing_bound(
                context, self.workspace.shared.root_box.lower, self.workspace.shared.root_box.upper
            )
        self.node_solver.is_root = False
        self._ray_variable = find_unbounded_ray(context) if bound == -INF else None
        if state.method == "bb" and not self.uses_spatial_branching:
            context.update_dual_bound(min(bound, self.node_solver.min_applied_cutoff))
            context.has_heuristic_bounds = True
            bound = self.node_solver.solve(bound) if bound < state.cutoff else bound
        self._prune_or_branch(bound, 0)
        return bound

    def run(self, pause_work: float = INF) -> bool:
        """Search below the root until the gap closes or the problem is proved unbounded, and return True.

        Return False once `work` exceeds `pause_work` with several open nodes. A limit raises `LimitReached`.
        """
        state = self.solve_state
        while not (self._ray_variable and state.incumbent is not None):
            self.prune_open_nodes()
            min_bound = self.open_nodes.compute_min_bound()
            self.context.update_dual_bound(self.compute_dual_bound(min_bound))
            if min_bound >= state.cutoff or state.node_count >= self._failure_node_limit:
                state.open_node_count = 0
                return True
            state.open_node_count = len(self.open_nodes)
            state.check_limits(self.open_nodes.byte_count)
            state.report_progress()
            if pause_work < INF and self.work > pause_work and state.open_node_count > 1:
                return False
            self.process_next_node(min_bound)
        state.is_unbounded = True
        state.failure_reason = (
            "The problem is unbounded: the objective improves without limit along a ray in variable "
            f"'{self._ray_variable}'."
        )
        return True

    def compute_dual_bound(self, open_bound: float) -> float:
        """Return the dual bound of all nodes, if `open_bound` is that of the open ones."""
        return min(open_bound, self.closed_bound, self.node_solver.min_applied_cutoff)

    def prune_open_nodes(self) -> None:
        """Close the open nodes that a new cutoff excludes, which frees their memory."""
        if self.solve_state.cutoff < self._pruning_cutoff:
            self._pruning_cutoff = self.solve_state.cutoff
            self.closed_bound = min(self.closed_bound, self.open_nodes.prune_heap(self._pruning_cutoff))

    def process_next_node(self, min_bound: float) -> None:
        """Select an open node, and close it or branch on it. `min_bound` is the minimum of their bounds."""
        node = self.open_nodes.select_node(min_bound, self.solve_state.cutoff)
        if node.bound < self.solve_state.cutoff:
            self._prune_or_branch(self._solve_node(node, min_bound), node.depth)
        else:
            self.closed_bound = min(self.closed_bound, node.bound)

    def _solve_node(self, node: OpenNode, min_bound: float) -> float:
        workspace, child = self.workspace, node.branching
        restore_snapshot(workspace, node.parent_snapshot)
        intersect_bounds(workspace.node.box, child.column, child.lower, child.upper)
        self.context.debug_checker.enter_node(workspace.node.box.lower, workspace.node.box.upper)
        bound = self.node_solver.solve(node.bound)
        self.brancher.update_pseudocost(child, min(bound, self.solve_state.cutoff) - node.parent_bound)
        is_best = self.uses_spatial_branching and self.solve_state.method != "bb" and node.bound <= min_bound
        return self.node_solver.strengthen_node(bound) if is_best else bound

    def _prune_or_branch(self, bound: float, depth: int) -> None:
        state, candidates = self.solve_state, self.brancher.candidates
        state.node_count += 1
        self._overhead_work += _NODE_OVERHEAD_WORK
        if bound < state.cutoff and not self.uses_spatial_branching and not candidates.fractional_count:
            self.brancher.restrict_to_integer_candidates(needs_incumbent=state.incumbent is None)
        is_too_deep = (
            bound == -INF
            and depth
            > PARAMETERS.tree.max_depth_without_bound + 2 * self.workspace.shared.tape.variable_count
        )
        if bound >= state.cutoff or not candidates.count or is_too_deep:
            if bound < min(state.cutoff, self.closed_bound) and self.uses_spatial_branching:
                self._record_unresolved_node(bound)
            self.closed_bound = min(self.closed_bound, bound)
            self.open_nodes.push_children([])
            return
        snapshot, lp_bound = save_snapshot(self.workspace), self.workspace.node.bound
        self.node_solver.heuristics.run_due_heuristic(snapshot, candidates.fractional_count > 0)
        children = []
        for child in self.brancher.select_children(snapshot, bound, lp_bound):
            if child.bound >= state.cutoff:
                self.closed_bound = min(self.closed_bound, child.bound)
            else:
                children.append(OpenNode(child.bound, depth + 1, snapshot, lp_bound, child))
        self.open_nodes.push_children(sorted(children, key=self._compute_child_priority, reverse=True))

    def _record_unresolved_node(self, bound: float) -> None:
        """Record a node that can be neither pruned nor branched on.

        Only a better incumbent can close its gap.
        """
        box = self.workspace.node.box
        self.solve_state.failure_reason = self.solve_state.failure_reason or diagnose_missing_bound(
            self.context, box.lower, box.upper
        )
        if bound == -INF:
            self._failure_node_limit = min(
                self._failure_node_limit,
                self.solve_state.node_count + PARAMETERS.tree.max_nodes_after_failure,
            )

    def _compute_child_priority(self, child: OpenNode) -> tuple[float, float]:
        """Order by dual bound, then by distance from the LP solution, with a preference for rounding up."""
        branching, tape = child.branching, self.workspace.shared.tape
        x = child.parent_snapshot.item(2 * tape.column_count + branching.column)
        preference = PARAMETERS.tree.up_branch_preference * tape.is_integer.item(branching.column)
        return child.bound, max(branching.lower - x - preference, x - branching.upper)
