"""Rewrites a problem instance as a `SeparableProblem`, if it is one, and maps the points back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.codegen.numba_kernel.unary_functions import UNARY_OPS
from thalweg.graph import Expr
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.decomposition.block_reduction import BlockReducer, ReducedBlock
from thalweg.minlp.decomposition.partition import (
    BlockPartition,
    Definition,
    eliminate_objective_variable,
    iterate_partitions,
)
from thalweg.minlp.decomposition.separable import (
    LinkingConstraint,
    RangeConstraint,
    SeparableBlock,
    SeparablePoint,
    SeparableProblem,
)
from thalweg.minlp.decomposition.term_algebra import TermAlgebra
from thalweg.minlp.expressions.terms import (
    CONSTANT_COLUMN,
    MAXIMUM,
    PRODUCT,
    SUM,
    LinearExpression,
    add_scaled,
    scale_expression,
)
from thalweg.minlp.expressions.univariate import POWER
from thalweg.minlp.presolve.lowering import lower_instance
from thalweg.support.types import Floats


class _GraphBuilder:
    """Converts terms to graph expressions. Equal ones are one object, which identifies identical blocks."""

    def __init__(self, algebra: TermAlgebra) -> None:
        self._algebra = algebra
        self._nodes: dict[object, Expr] = {}

    def _apply(self, function: Callable[..., Expr], *operands: Any) -> Expr:
        key = function, *((id(x),) if isinstance(x, Expr) else x for x in operands)
        if key not in self._nodes:
            self._nodes[key] = function(*operands)
        return self._nodes[key]

    def _build_sum(self, expression: LinearExpression, values: dict[int, Expr]) -> Expr:
        total = self._apply(graph.constant, expression.get(CONSTANT_COLUMN, 0.0))
        for column in sorted(expression.keys() - {CONSTANT_COLUMN}):
            total = self._apply(
                Expr.__add__, total, self._apply(Expr.__mul__, values[column], expression[column])
            )
        return total

    def build_expressions(
        self, expressions: list[LinearExpression], variables: dict[int, Expr]
    ) -> list[Expr]:
        """Return `expressions` in terms of `variables`, which are keyed by column."""
        values = dict(variables)
        for column in self._algebra.list_terms(expressions):
            kind, left, right = self._algebra.terms[column]
            if kind == SUM:
                values[column] = self._build_sum(dict(left), values)
            elif kind in (PRODUCT, MAXIMUM):
                function = Expr.__mul__ if kind == PRODUCT else graph.maximum
                values[column] = self._apply(function, values[left], values[right])
            elif right.op != POWER:
                values[column] = self._apply(UNARY_OPS[right.op], values[left])
            else:
                power = self._apply(Expr.__pow__, values[left], abs(right.exponent))
                values[column] = power if right.exponent > 0 else self._apply(Expr.__rtruediv__, power, 1.0)
        return [self._build_sum(expression, values) for expression in expressions]


@dataclass(frozen=True)
class ExtractedProblem:
    """`instance`, minimised, as `problem` plus the constant `cost_offset`."""

    instance: ProblemInstance
    problem: SeparableProblem
    cost_offset: float
    _algebra: TermAlgebra
    _blocks: Sequence[ReducedBlock]
    _linking_variables: Sequence[int]
    _definitions: Sequence[Definition]

    def restore_point(self, point: SeparablePoint) -> Floats:
        """Return `point`, of `problem`, as a point of `instance`."""
        values: Floats = np.clip(0.0, self.instance.lower, self.instance.upper)
        values[self._linking_variables] = point.values[0, len(self.problem.local_variables) :]
        definitions = list(self._definitions)
        for (active, inactive), is_active, row in zip(
            self._blocks, point.is_active, point.values, strict=True
        ):
            block = active if is_active or inactive is None else inactive
            for index, (variable, bounds) in enumerate(block.bounds.items()):
                values[variable] = np.clip(row[index] if is_active else 0.0, *bounds)
            definitions += block.definitions
        for variable, expression in reversed(definitions):
            constants = {
                i: {CONSTANT_COLUMN: float(values[i])} for i in self._algebra.find_variables(expression)
            }
            values[variable] = self._algebra.substitute([expression], constants)[0].get(CONSTANT_COLUMN, 0.0)
        return values


def extract_separable_problem(instance: ProblemInstance, deadline: Deadline) -> ExtractedProblem | None:
    """Return `instance` as small blocks that a few rows and variables link, or None if it is not so."""
    limits = PARAMETERS.decomposition
    integer_count, max_columns = instance.is_integer.sum(), limits.max_blocks * limits.max_block_variables
    if integer_count > limits.max_blocks or not 2 * integer_count <= instance.column_count <= max_columns:
        return None
    lowered = lower_instance(instance, deadline)
    algebra = TermAlgebra(lowered.terms)
    if lowered.terms.variable_exponent_bases or len(lowered.terms.definitions) > limits.max_terms:
        return None
    bounds = list(zip(instance.lower.tolist(), instance.upper.tolist(), strict=True))
    objective, rows, definitions = eliminate_objective_variable(
        algebra, lowered.objective, lowered.rows, bounds
    )
    for partition in iterate_partitions(algebra, objective, rows, bounds):
        blocks = _reduce_blocks(algebra, partition, bounds)
        if blocks and _is_decomposition_promising(algebra, partition, blocks):
            problem, cost_offset = _build_problem(algebra, partition, blocks, bounds)
            cost_offset += objective.get(CONSTANT_COLUMN, 0.0)
            return ExtractedProblem(
                instance, problem, cost_offset, algebra, blocks, partition.linking_variables, definitions
            )
    return None


def _reduce_blocks(
    algebra: TermAlgebra, partition: BlockPartition, bounds: Sequence[tuple[float, float]]
) -> list[ReducedBlock] | None:
    reducer = BlockReducer(algebra, {variable: bounds[variable] for variable in partition.linking_variables})
    max_local_count = PARAMETERS.decomposition.max_dimension - len(partition.linking_variables)
    blocks = []
    for block in partition.blocks:
        reduced = reducer.reduce_block(block)
        if not reduced or len(reduced.active.bounds) > max_local_count:
            return None
        blocks.append(reduced)
    return blocks


def _is_decomposition_promising(
    algebra: TermAlgebra, partition: BlockPartition, blocks: Sequence[ReducedBlock]
) -> bool:
    """Return whether the blocks' convex hulls should give a much better bound than the terms' envelopes.

    That needs blocks with several nonlinear terms per variable. About one block per linking row is fractional
    in the master LP, so it also needs at least as many of those blocks as rows.
    """
    composite_count = 0
    for block, _ in blocks:
        columns = algebra.list_terms([*block.outputs, *(row.expression for row in block.rows)])
        composite_count += (
            sum(algebra.terms[column].kind != SUM for column in columns) > len(block.bounds) > 0
        )
    return composite_count >= max(len(partition.linking_rows), PARAMETERS.decomposition.min_blocks)


def _build_problem(
    algebra: TermAlgebra,
    partition: BlockPartition,
    blocks: Sequence[ReducedBlock],
    bounds: Sequence[tuple[float, float]],
) -> tuple[SeparableProblem, float]:
    """Return the problem of `blocks`, padded to one size, and the cost that they have when inactive."""
    builder, zero = _GraphBuilder(algebra), graph.constant(0.0)
    local_count = max(1, *(len(block.active.bounds) for block in blocks))
    row_count = max(len(block.active.rows) for block in blocks)
    local_variables = [graph.variable(f"y{index}") for index in range(local_count)]
    linking_variables = {column: graph.variable(f"s{column}") for column in partition.linking_variables}
    # A range becomes two constraints. The entries are the output's index, its sign and the side.
    sides = [
        (index, sign, side, row.lower == row.upper)
        for index, row in enumerate(partition.linking_rows, 1)
        for sign, side in [(1.0, row.upper), (-1.0, row.lower)][: 1 if row.lower == row.upper else 2]
        if abs(side) < INF
    ]
    separable_blocks, inactive_totals = [], np.zeros(1 + len(partition.linking_rows))
    for active, inactive in blocks:
        outputs = active.outputs
        if inactive:
            inactive_totals += [output.get(CONSTANT_COLUMN, 0.0) for output in inactive.outputs]
            outputs = [add_scaled(dict(a), b, -1.0) for a, b in zip(outputs, inactive.outputs, strict=True)]
        terms = [scale_expression(outputs[index], sign) for index, sign, *_ in sides]
        cost, *expressions = builder.build_expressions(
            [outputs[0], *terms, *(row.expression for row in active.rows)],
            dict(zip(active.bounds, local_variables, strict=False)) | linking_variables,
        )
        constraints = [
            RangeConstraint(expression, row.lower, row.upper)
            for expression, row in zip(expressions[len(terms) :], active.rows, strict=True)
        ]
        constraints += [RangeConstraint(zero, -INF, INF)] * (row_count - len(constraints))
        block_bounds = [*active.bounds.values(), *[(0.0, 0.0)] * (local_count - len(active.bounds))]
        separable_blocks.append(
            SeparableBlock(block_bounds, cost, expressions[: len(terms)], constraints, inactive is not None)
        )
    problem = SeparableProblem(
        local_variables,
        [RangeConstraint(variable, *bounds[column]) for column, variable in linking_variables.items()],
        separable_blocks,
        [
            LinkingConstraint(sign * (side - inactive_totals[index]), is_equation)
            for index, sign, side, is_equation in sides
        ],
    )
    return problem, float(inactive_totals[0])
