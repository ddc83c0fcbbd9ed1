"""Polishing: a last local solve from the incumbent, with its integers fixed.

A gap of 1e-4 on a smooth objective leaves the point itself right to about two digits.
"""

from thalweg.minlp.core.tolerances import MIN_RELATIVE_GAP
from thalweg.minlp.expressions.terms import SUM
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.spatial.heuristics.sub_nlp import SubNlpHeuristic
from thalweg.minlp.spatial.indicator_snapping import IndicatorSnapper


def polish_incumbent(context: SearchContext) -> None:
    """Replace the incumbent of `context` by the local optimum near it, if that passes the full check."""
    state, instance, tape = context.solve_state, context.presolved.instance, context.presolved.original_tape
    if state.incumbent is None or state.is_unbounded or instance.is_integer.all():
        return
    is_exact = abs(state.primal_bound - state.dual_bound) <= MIN_RELATIVE_GAP * abs(state.primal_bound)
    if is_exact or not (tape.kind > SUM).any():
        return
    solver = context.nlp_solver
    if state.primal_bound in solver.converged_objectives:
        return
    sub_nlp = SubNlpHeuristic(context)
    if not sub_nlp.fix_integers(state.incumbent):
        return
    solution = solver.solve(sub_nlp.box.lower, sub_nlp.box.upper, state.incumbent)
    # A point that needs snapping owes its objective to the tolerance in a big-M row.
    snapper = IndicatorSnapper(tape, instance.lower, instance.upper)
    if solution.converged and snapper.snap_point(solution.x) is solution.x:
        state.try_polished_solution(solution.x, solution.objective)
