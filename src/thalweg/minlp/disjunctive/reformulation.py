"""The mixed-integer reformulation of an instance with SOS, complementarity or discontinuous operations."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.tree_ensemble import TREE_ENSEMBLE
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.disjunctions import Complementarity, SpecialOrderedSet
from thalweg.minlp.core.error_analysis import ValueEstimate
from thalweg.minlp.core.feasibility import estimate_rows
from thalweg.minlp.core.instance import ProblemInstance, has_ensembles
from thalweg.minlp.core.instance_builder import InstanceBuilder
from thalweg.minlp.core.scaling import round_bounds_inward
from thalweg.minlp.core.tolerances import INF, MIN_VARIABLE_SCALE, POINT_ROUNDING
from thalweg.minlp.disjunctive.implications import Implication, add_implication_row
from thalweg.minlp.disjunctive.rewriting import GraphRewriter
from thalweg.minlp.expressions.fbbt import create_domain, propagate_bounds
from thalweg.minlp.expressions.tape import build_tape
from thalweg.minlp.expressions.terms import get_columns
from thalweg.minlp.presolve.lowering import LoweredProblem, lower_instance
from thalweg.minlp.presolve.pipeline import compute_objective_scale
from thalweg.support.types import Floats

_MAX_DENOMINATOR = 10_000  # of the coefficients of an argument that counts as discrete
_MAX_COEFFICIENT_ERROR = 1e-15  # relative
_BOUND_SLACK = 1e-12  # relative; propagation rounds bounds outward
_ERROR_FACTOR = 100.0  # a margin is at least this multiple of the argument's rounding error


class Reformulation:
    """`original` with auxiliary columns and rows after its own.

    `core` lacks the rows of `implications`, since those depend on the margin of the strict ones.
    """

    def __init__(self, original: ProblemInstance, deadline: Deadline) -> None:
        self.original = original
        lower, upper = round_bounds_inward(original.lower, original.upper, original.is_integer)
        builder = InstanceBuilder(replace(original, lower=lower, upper=upper))
        rewriter = GraphRewriter(builder)
        builder.rewrite_base(rewriter.rewrite)
        self.jumps, self.implications = rewriter.jumps, rewriter.implications
        self.interpolations, self.segment_order_rows = rewriter.interpolations, rewriter.segment_order_rows
        for ordered_set in deadline.check_each(original.special_ordered_sets):
            self.implications += _add_sos(builder, ordered_set)
        row_lower, row_upper = original.row_lower.copy(), original.row_upper.copy()
        for condition in deadline.check_each(original.complementarities):
            self.implications += _add_complementarity(builder, condition)
            row_lower[condition.row] = row_upper[condition.row] = 0.0
        builder.base = replace(
            builder.base,
            row_lower=row_lower,
            row_upper=row_upper,
            special_ordered_sets=(),
            complementarities=(),
        )
        self.core = core = builder.build_instance()

        relaxed = _relax_ensembles(core) if has_ensembles(core) else core
        lowered = lower_instance(relaxed, deadline)
        domain = create_domain(
            build_tape(lowered.terms, lowered.rows, lowered.objective)[0], relaxed.lower, relaxed.upper
        )
        # An infeasible core is left to the search, which explains it. A variable exponent's base may be
        # negative, which propagation would exclude.
        is_valid = propagate_bounds(domain) and not lowered.terms.variable_exponent_bases
        self.lower = domain.lower[: core.column_count] if is_valid else core.lower
        self.upper = domain.upper[: core.column_count] if is_valid else core.upper
        self.objective_scale = compute_objective_scale(domain) if is_valid else 1.0
        self.exact_margins = np.array(
            [_compute_exact_margin(lowered, item) if item.is_strict else 0.0 for item in self.implications]
        )
        """For a strict implication with a discrete argument, a margin that excludes only the limit itself."""
        is_strict = np.array([item.is_strict for item in self.implications], bool)
        self.inexact_mask = is_strict & (self.exact_margins == 0)

    def build_instance(self, margins: Floats) -> ProblemInstance:
        """Return `core` with the rows of `implications`, each tightened by its entry of `margins`."""
        builder = self.create_builder(self.core)
        for implication, margin in zip(self.implications, margins.tolist(), strict=True):
            add_implication_row(builder, implication, margin, self.lower, self.upper)
        return builder.build_instance()

    def create_builder(self, base: ProblemInstance) -> InstanceBuilder:
        """Return a builder on `base`, a variant of `core`, with the rows that link clipped columns."""
        builder = InstanceBuilder(base)
        for column, source, _, breakpoints in self.interpolations:
            lower, upper = breakpoints[0], breakpoints[-1]
            slack = _BOUND_SLACK * max(abs(lower), abs(upper))
            minimum = lower if self.lower[source] < lower - slack else None
            maximum = upper if self.upper[source] > upper + slack else None
            clipped = graph.clip(builder.get_column_expression(source), minimum, maximum)
            builder.add_rows("interpolation", builder.get_column_expression(column) - clipped, 0.0, 0.0)
        return builder

    def estimate_margins(self, point: Floats | None, relative_margin: float) -> Floats:
        """Return for each implication of a jump `relative_margin` times its argument's scale, at most one.

        Rounding errors are estimated at `point`. The entries of other implications are zero.
        """
        core, count = self.core, self.core.column_count
        point = np.clip(0.0, self.lower, self.upper) if point is None else point[:count]
        magnitudes = np.minimum(np.maximum(abs(self.lower), abs(self.upper)), 1.0 / MIN_VARIABLE_SCALE)
        is_continuous = ~core.is_integer
        columns = ValueEstimate(
            point,
            (magnitudes + MIN_VARIABLE_SCALE) * is_continuous,
            POINT_ROUNDING * abs(point) * is_continuous,
        )
        _, scales, errors = np.nan_to_num(estimate_rows(core, columns), posinf=0.0)
        rows = np.array([implication.definition_row for implication in self.implications], int)
        margins = relative_margin * np.minimum(scales[rows], 1.0) + _ERROR_FACTOR * errors[rows]
        return np.where(rows >= 0, margins, 0.0)


def _relax_ensembles(instance: ProblemInstance) -> ProblemInstance:
    """Return `instance` with a free variable for each tree ensemble, which cannot be lowered."""
    builder = InstanceBuilder(instance)

    def replace_ensemble(node: Expr) -> Expr:
        if node.op is not TREE_ENSEMBLE:
            return node
        return builder.add_variable("ensemble", node.shape)[0].astype(node.dtype)

    builder.rewrite_base(lambda outputs: graph.rewrite_graph(outputs, replace_ensemble))
    return builder.build_instance()


def _add_sos(builder: InstanceBuilder, ordered_set: SpecialOrderedSet) -> list[Implication]:
    """One binary per window of adjacent members selects those that may be nonzero."""
    name, kind, columns = ordered_set
    if len(columns) <= kind:
        return []
    windows = builder.add_columns(name, len(columns) - kind + 1, 0.0, 1.0, True)
    builder.add_linear_row(name, dict.fromkeys(windows, 1.0), 1.0, 1.0)
    return [
        Implication(column, sign, 0.0, tuple(windows[max(index - kind + 1, 0) : index + 1]))
        for index, column in enumerate(columns.tolist())
        for sign in (1.0, -1.0)
    ]


def _add_complementarity(builder: InstanceBuilder, condition: Complementarity) -> list[Implication]:
    """The row defines a column for its body, whose sign a pair of binaries per finite bound restricts."""
    row, column, lower, upper = condition
    name = builder.base.row_names[row]
    (body,) = builder.add_columns(name, 1, -INF if upper < INF else 0.0, INF if lower > -INF else 0.0, False)
    builder.add_coefficient(row, body, -1.0)
    implications = []
    for sign, bound in (1.0, lower), (-1.0, upper):
        if math.isfinite(bound):
            is_at_bound, is_free = pair = builder.add_columns(name, 2, 0.0, 1.0, True)
            builder.add_linear_row(name, dict.fromkeys(pair, 1.0), 1.0, 1.0)
            implications += [
                Implication(column, sign, sign * bound, (is_free,)),
                Implication(column, -sign, -sign * bound),
                Implication(body, sign, 0.0, (is_at_bound,)),
            ]
    return implications


def _compute_exact_margin(lowered: LoweredProblem, implication: Implication) -> float:
    """Return the step between the values of the argument of `implication`, or 0 if it is not discrete."""
    expression = dict(lowered.rows[implication.definition_row].expression)
    expression.pop(implication.column, None)
    if not all(lowered.terms.is_integer[column] for column in get_columns(expression)):
        return 0.0
    denominator = _compute_common_denominator(list(expression.values()))
    # Other steps are not representable, so half of one keeps rounding errors from excluding a value.
    return 0.0 if denominator > _MAX_DENOMINATOR else 1.0 if denominator == 1 else 0.5 / denominator


def _compute_common_denominator(values: Sequence[float]) -> float:
    denominator = 1
    for value in values:
        fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
        if abs(fraction - value) > _MAX_COEFFICIENT_ERROR * abs(value):
            return INF
        denominator = math.lcm(denominator, fraction.denominator)
    return denominator
