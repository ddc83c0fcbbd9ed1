"""Decides whether variable elimination suits a problem, runs it, and reports its result."""

import operator
from functools import reduce

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.core.tolerances import INF, UNIT_ROUNDOFF
from thalweg.minlp.elimination.buckets import minimize_by_elimination
from thalweg.minlp.elimination.ordering import find_elimination_order
from thalweg.minlp.elimination.polynomial import BinaryPolynomialProblem, extract_binary_polynomial_problem
from thalweg.minlp.expressions.tape import Tape, create_tape_point, evaluate_tape
from thalweg.minlp.presolve.pipeline import PresolvedProblem
from thalweg.support.types import Floats

_BYTES_PER_ENTRY = 32  # of the largest table: itself, an addend, their sum and the minimum


def solve_by_elimination(presolved: PresolvedProblem, state: SolveState) -> bool:
    """Solve `presolved` into `state` if it is a binary polynomial problem of small treewidth.

    Return whether that closed the gap or proved infeasibility.
    """
    tape, limits = presolved.original_tape, PARAMETERS.elimination
    if presolved.no_proof_reason or tape.column_count - tape.variable_count < limits.min_term_count:
        return False
    problem = extract_binary_polynomial_problem(presolved, state.deadline)
    if problem is None:
        return False
    scopes = [*problem.objective, *(reduce(operator.or_, row.polynomial, 0) for row in problem.constraints)]
    quadratic_entry_count = (
        limits.entries_per_constrained_monomial
        if problem.constraints
        else limits.entries_per_quadratic_monomial
    )
    # The LP relaxation is far weaker for monomials above degree two, so those justify larger tables.
    max_entry_count = sum(
        quadratic_entry_count if degree <= 2 else limits.entries_per_higher_monomial
        for degree in map(int.bit_count, problem.objective)
        if degree > 1
    )
    max_table_size = min(limits.max_table_size, state.options.node_memory * 2**20 / _BYTES_PER_ENTRY)
    order = find_elimination_order(
        scopes, int(max_table_size).bit_length() - 2, limits.negligible_entry_count
    )
    if order is None or order.entry_count > min(max_entry_count, limits.max_entry_count):
        return False
    minimum, true_variables = minimize_by_elimination(problem, order.variables, state.deadline)
    state.node_count += 1
    if minimum == INF:
        state.set_infeasible("")
        return True
    state.try_solution(_build_point(tape, problem, true_variables), "elimination")
    operation_count = len(tape.index) + tape.column_count + len(scopes)
    state.update_dual_bound(minimum - _compute_rounding_error(problem, operation_count))
    return state.is_finished


def _compute_rounding_error(problem: BinaryPolynomialProblem, operation_count: int) -> float:
    """Bound the error of a value of the objective that at most `operation_count` operations computed."""
    return 2.0 * UNIT_ROUNDOFF * operation_count * problem.inexact_magnitude


def _build_point(tape: Tape, problem: BinaryPolynomialProblem, true_variables: list[int]) -> Floats:
    point = create_tape_point(tape)
    point.x[: tape.variable_count] = problem.offset
    point.x[np.array(true_variables, np.int64)] += 1.0
    evaluate_tape(tape, point)
    for column, row, coefficient, side in problem.defined_variables:
        point.x[column] = (side - point.activities[row]) / coefficient
    return point.x
