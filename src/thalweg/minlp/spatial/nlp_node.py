"""Node processing for the method `bb`: solve the continuous relaxation with the local NLP solver."""

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.fbbt import propagate_bounds
from thalweg.minlp.relaxation.separators.linearization import linearize_at_point
from thalweg.minlp.spatial.candidates import collect_branching_candidates
from thalweg.minlp.spatial.node import NodeSolver
from thalweg.minlp.subsolvers.nlp_model import INTERIOR_POINT


class NlpNodeSolver(NodeSolver):
    """On a convex problem, an LP with the tangents at the local optimum proves the node's dual bound.

    On any other problem the local optimum's value is used as a heuristic bound.
    """

    def solve(self, bound: float) -> float:
        context, workspace, box = self.context, self.workspace, self.workspace.node.box
        self.apply_cutoff()
        if not propagate_bounds(box):
            return INF
        solution = context.nlp_solver.solve(box.lower, box.upper, workspace.node.x)
        if not solution.is_feasible and not context.presolved.convexity.is_convex:
            solution = context.nlp_solver.solve(box.lower, box.upper, workspace.node.x, INTERIOR_POINT)
        point = self.heuristics.sub_nlp.extend_point(solution.x)
        if context.presolved.convexity.is_convex:
            context.incumbent_checker.try_solution(solution.x, "relaxation")
            linearize_at_point(workspace, point, workspace.node.local_cuts)
            return self.run_cut_loop(bound, max_rounds=1)
        workspace.node.bound = solution.objective if solution.is_feasible else INF
        if (
            not solution.is_feasible
            and context.solve_state.incumbent is None
            and context.solve_state.node_count < PARAMETERS.tree.min_nodes_to_trust_infeasibility
        ):
            # The tree then branches on any integer, which yields new starting points.
            self.candidates.fractional_count = 0
            workspace.node.bound = bound
            return bound
        workspace.node.x[:] = point.x
        collect_branching_candidates(workspace, self.candidates)
        if solution.is_feasible and not self.candidates.fractional_count:
            self.candidates.count = 0
            if not context.incumbent_checker.try_solution(solution.x, "relaxation"):
                self.heuristics.sub_nlp.solve_near_point(solution.x, "local solve", skip_if_solved=True)
        return workspace.node.bound
