"""The presolve pipeline: from a problem instance to the two tapes of the LP-based search."""

from dataclasses import dataclass, replace

import numpy as np

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.error_analysis import ValueEstimate
from thalweg.minlp.core.feasibility import estimate_rows
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.scaling import compute_scale, round_bounds_inward
from thalweg.minlp.core.tolerances import BOX_TOLERANCE_FRACTION, FEASIBILITY_TOLERANCE, ROUNDING_ERROR
from thalweg.minlp.expressions.fbbt import Domain, compute_term_bounds, create_domain, propagate_bounds
from thalweg.minlp.expressions.tape import Tape, build_tape
from thalweg.minlp.expressions.terms import CONSTANT_COLUMN, get_columns
from thalweg.minlp.presolve.clique_lifting import lift_rows_by_cliques
from thalweg.minlp.presolve.column_reduction import reduce_columns
from thalweg.minlp.presolve.convexity import ConvexityInfo, analyze_convexity
from thalweg.minlp.presolve.implied_integers import mark_implied_integers
from thalweg.minlp.presolve.lowering import LoweredProblem, lower_instance
from thalweg.minlp.presolve.parallel_rows import remove_parallel_rows
from thalweg.minlp.presolve.reformulation import reformulate
from thalweg.minlp.presolve.symmetry import build_symmetry_breaking_rows
from thalweg.support.types import Floats


@dataclass(frozen=True)
class PresolvedProblem:
    """A minimisation. Both tapes begin with the instance's columns, so points need no translation."""

    instance: ProblemInstance
    original_tape: Tape
    """The original rows, for local solves and feasibility checks."""
    relaxed_tape: Tape
    """The reformulated rows, for dual bounds."""
    convexity: ConvexityInfo
    lower: Floats
    upper: Floats
    """Bounds on the relaxed tape's columns."""
    no_proof_reason: str
    """Why no search can prove a result for the instance; empty if one can."""
    objective_scale: float
    """One, or less if the objective's range is small."""

    def compute_objective_bound(self) -> float:
        """Return the objective's minimum between `lower` and `upper`, rounded down."""
        tape = self.relaxed_tape
        entries = slice(tape.row_start[-2], tape.row_start[-1])
        columns, costs = tape.index[entries], tape.coefficient[entries]
        values = np.where(costs > 0, self.lower[columns], self.upper[columns])
        error = ROUNDING_ERROR * len(costs) * (abs(costs) @ abs(values) + abs(tape.objective_offset))
        return float(costs @ values + tape.objective_offset - error)


class PresolveInfeasibleError(Exception):
    """Presolve has proved infeasibility. The message gives the reason, if a simple one is known."""


def presolve(
    instance: ProblemInstance,
    keep_every_optimum: bool = False,
    deadline: Deadline | None = None,
    feasibility_tolerance: float = FEASIBILITY_TOLERANCE,
) -> PresolvedProblem:
    """Lower, propagate and reformulate `instance`, or raise `PresolveInfeasibleError`.

    `keep_every_optimum` disables symmetry breaking and dual fixing. `deadline` is checked throughout, and
    `feasibility_tolerance` is stored in the tapes.
    """
    problem = lower_instance(instance, deadline, feasibility_tolerance)
    terms = problem.terms
    mark_implied_integers(problem)
    _set_row_allowances(instance, problem)
    is_integer = np.array(terms.is_integer[: terms.variable_count], bool)
    lower, upper = round_bounds_inward(instance.lower, instance.upper, is_integer)
    for column in np.flatnonzero((lower > upper) | np.isposinf(lower) | np.isneginf(upper)).tolist():
        raise PresolveInfeasibleError(
            f"No value that '{instance.column_names[column]}' may take lies within its bounds."
        )
    original_tape, original_columns = build_tape(terms, problem.rows, problem.objective)
    no_proof_reason = _diagnose_negative_base(problem, lower, upper)
    domain = create_domain(original_tape, lower, upper)
    if not propagate_bounds(domain) and not no_proof_reason:
        raise PresolveInfeasibleError(_diagnose_undefined_constant(instance, problem, original_columns))
    terms.deadline.check()
    problem.rows = lift_rows_by_cliques(problem.rows, domain)
    if not keep_every_optimum:
        problem.rows += build_symmetry_breaking_rows(original_tape, lower, upper)
    natural_domain = _compute_natural_bounds(domain)
    natural_lower, natural_upper = (
        dict(zip(original_columns, side.tolist(), strict=True))
        for side in (natural_domain.lower, natural_domain.upper)
    )
    declared_bounds = dict(enumerate(lower.tolist())), dict(enumerate(upper.tolist()))
    reformulated = reformulate(problem, natural_lower, natural_upper, declared_bounds)
    reduced = reduce_columns(
        replace(reformulated, rows=remove_parallel_rows(terms, reformulated.rows)),
        (natural_lower, natural_upper),
        np.flatnonzero(np.isinf(lower) & np.isinf(upper) & ~instance.is_integer).tolist(),
        keep_every_optimum,
    )
    relaxed_tape, columns = build_tape(terms, reduced.rows, reduced.objective)

    _, relaxed_indices, original_indices = np.intersect1d(
        columns, original_columns, True, return_indices=True
    )
    relaxed_domain = create_domain(relaxed_tape, lower, upper)
    relaxed_domain.lower[relaxed_indices], relaxed_domain.upper[relaxed_indices] = (
        domain.lower[original_indices],
        domain.upper[original_indices],
    )
    if not propagate_bounds(relaxed_domain) and not no_proof_reason:
        raise PresolveInfeasibleError
    convexity = analyze_convexity(
        terms, columns, reformulated.rows, reformulated.objective, _compute_natural_bounds(relaxed_domain)
    )
    # The locks come from the rows before their reduction, since a recovery row needs exact terms.
    convexity.is_row_used = np.array([row.is_used for row in reduced.rows], np.int64)
    convexity.is_column_used[reduced.removed_columns] = 0
    return PresolvedProblem(
        instance,
        original_tape,
        relaxed_tape,
        convexity,
        relaxed_domain.lower,
        relaxed_domain.upper,
        no_proof_reason,
        compute_objective_scale(domain),
    )


def _set_row_allowances(instance: ProblemInstance, problem: LoweredProblem) -> None:
    """Record in each row the tolerance and the rounding error that lowering has folded into its constant."""
    point = np.clip(0.0, instance.lower, instance.upper)
    fixed_sizes = abs(point) * ((instance.lower == instance.upper) & ~instance.is_integer)
    is_integer = problem.terms.is_integer
    if fixed_sizes.any() or any(
        row.expression.get(CONSTANT_COLUMN, 0.0) % 1
        and all(is_integer[column] for column in get_columns(row.expression))
        for row in problem.rows
    ):
        _, scales, errors = estimate_rows(instance, ValueEstimate(point, fixed_sizes, 0.0 * point))
        allowances = np.nan_to_num(
            BOX_TOLERANCE_FRACTION * problem.terms.feasibility_tolerance * np.minimum(scales, 1.0) + errors,
            posinf=0.0,
        )
        for row, allowance in zip(problem.rows, allowances.tolist(), strict=True):
            row.allowance = allowance


def compute_objective_scale(domain: Domain) -> float:
    """Return the objective's scale from its range in `domain`. An unbounded column counts as of width 1."""
    tape = domain.tape
    entries = slice(tape.row_start[-2], tape.row_start[-1])
    widths = (domain.upper - domain.lower)[tape.index[entries]]
    return compute_scale(float(abs(tape.coefficient[entries]) @ np.nan_to_num(widths, posinf=1.0)))


def _compute_natural_bounds(domain: Domain) -> Domain:
    """Return a domain with the variable bounds of `domain`, and term bounds derived from those alone."""
    natural_domain = create_domain(domain.tape, domain.lower, domain.upper)
    compute_term_bounds(natural_domain)
    return natural_domain


def _diagnose_undefined_constant(
    instance: ProblemInstance, problem: LoweredProblem, used_columns: list[int]
) -> str:
    """Describe a row that holds an undefined constant, such as 1 / 0: only those remain as terms."""
    terms = problem.terms
    undefined: set[int] = set()
    for column in used_columns[terms.variable_count :]:
        operands = terms.get_operands(column)
        if not (operands or column in terms.variable_exponent_bases) or not undefined.isdisjoint(operands):
            undefined.add(column)
    expressions = problem.objective, *(row.expression for row in problem.rows)
    for name, expression in zip(("the objective", *instance.row_names), expressions, strict=True):
        if not undefined.isdisjoint(expression):
            return f"There is a division by zero in {name}, or a number outside a function's domain."
    return ""


def _diagnose_negative_base(problem: LoweredProblem, lower: Floats, upper: Floats) -> str:
    """Return a no-proof reason if needed: x ** y is lowered to exp(y log x), which excludes negative x."""
    bases = problem.terms.variable_exponent_bases
    if not bases:
        return ""
    tape, columns = build_tape(problem.terms, [], dict.fromkeys(bases, 1.0))
    domain = create_domain(tape, lower, upper)
    compute_term_bounds(domain)
    if domain.lower[np.searchsorted(columns, bases)].min() >= 0:
        return ""
    return "The base of a power with a variable exponent may be negative. A proof needs a lower bound of 0."
