"""Replacement of comparisons, `where`, `floor` and interpolations by auxiliary variables.

Every comparison is expressed through `less`, so that those of the same operands share their binaries.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from thalweg import graph
from thalweg.codegen.numba_kernel.unary_functions import UNARY_OPS
from thalweg.graph import Expr, elementwise
from thalweg.graph.expr import FLOAT64, Op, intern_node
from thalweg.graph.leaves import CONSTANT, VARIABLE, is_number
from thalweg.graph.piecewise import INTERPOLATION
from thalweg.minlp.core.instance_builder import InstanceBuilder
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.disjunctive.domain_guards import guard_branch_domains
from thalweg.minlp.disjunctive.implications import Implication
from thalweg.minlp.presolve.lowering import DISCONTINUOUS_OPS


class Jump(NamedTuple):
    """A discontinuity in the user's variables: at `argument` = 0, or at every integer if `is_periodic`.

    The value at the jump is the limit from above.
    """

    argument: Expr
    is_periodic: bool


class Interpolation(NamedTuple):
    """`column` must equal `source` clipped to the range of `breakpoints`. `fills` has one per segment."""

    column: int
    source: int
    fills: list[int]
    breakpoints: Sequence[float]


class GraphRewriter:
    """Adds to `builder` the variables and rows that need no bounds, and lists what is still to be added."""

    def __init__(self, builder: InstanceBuilder) -> None:
        self.builder = builder
        self.implications: list[Implication] = []
        self.jumps: list[Jump] = []
        self.interpolations: list[Interpolation] = []
        self.segment_order_rows: list[int] = []
        self._replacements: dict[Expr, Expr] = {}
        self._indicators: dict[tuple[Expr, Expr], Expr] = {}
        self._booleans: set[Expr] = set()  # original nodes whose elements are 0 or 1

    def rewrite(self, outputs: Sequence[Expr]) -> list[Expr]:
        """Return continuous expressions that equal `outputs` wherever the added constraints hold strictly."""
        outputs = guard_branch_domains(graph.rewrite_graph(outputs, _expand_discontinuous_composite))
        rules: dict[Op, Callable[..., Expr]] = {
            elementwise.less: self._get_indicator,
            elementwise.less_equal: lambda a, b: 1.0 - self._get_indicator(b, a),
            elementwise.equal: lambda a, b: 1.0 - self._build_inequality(a, b),
            elementwise.not_equal: self._build_inequality,
            elementwise.logical_and: lambda a, b: self._build_truth(a) * self._build_truth(b),
            elementwise.logical_or: lambda a, b: (
                1.0 - (1.0 - self._build_truth(a)) * (1.0 - self._build_truth(b))
            ),
        }
        boolean_ops = set(rules)
        rules |= {
            graph.where: self._build_selection,
            graph.floor: self._build_floor,
            graph.sign: self._build_sign,
        }
        variables = {variable for variable in self.builder.first_columns if variable.op is VARIABLE}
        dependents = set(variables)
        for node in graph.sort_topologically(outputs):
            if (
                node.op in boolean_ops
                or self._is_binary_variable(node)
                or (node.op.name in ("index", "reshape", "broadcast") and node.inputs[0] in self._booleans)
            ):
                self._booleans.add(node)
            if dependents.isdisjoint(node.inputs):
                self._replacements[node] = node
                continue
            dependents.add(node)
            if node.op is graph.where and node.inputs[0] not in dependents:
                replacement = graph.where(*(self._replacements[source] for source in node.inputs))
            elif node.op in rules:
                replacement = rules[node.op](*node.inputs)
            elif node.op is INTERPOLATION and node.attrs:
                replacement = self._build_interpolation(node.inputs[1], *node.attrs)
            else:
                inputs = tuple(self._replacements[source] for source in node.inputs)
                replacement = intern_node(node.op, inputs, node.attrs, node.shape, node.dtype)
            self._replacements[node] = graph.broadcast_to(replacement, node.shape).astype(node.dtype)
        return [self._replacements[output] for output in outputs]

    def _is_binary_variable(self, node: Expr) -> bool:
        if node.op is not VARIABLE:
            return False
        base, first = self.builder.base, self.builder.first_columns[node]
        span = slice(first, first + node.size)
        return bool((base.is_integer[span] & (base.lower[span] >= 0) & (base.upper[span] <= 1)).all())

    def _define_argument(self, label: str, value: Expr) -> tuple[range, range]:
        """Add columns that equal `value`. Return them and the rows that define them."""
        variable, columns = self.builder.add_variable(label, value.shape)
        return columns, self.builder.add_rows(label, value.astype(FLOAT64) - variable, 0.0, 0.0)

    def _get_indicator(self, left: Expr, right: Expr) -> Expr:
        """Return binary variables that equal `left` < `right`."""
        if left is right:
            return graph.constant(0.0)
        if (left, right) not in self._indicators:
            difference = self._replacements[left] - self._replacements[right]
            columns, rows = self._define_argument("comparison", difference)
            # With a second binary in place of 1 - is_less, no big-M constant absorbs a row's small side.
            (is_less, less_columns), (is_not_less, other_columns) = (
                self.builder.add_variable(label, difference.shape, 0.0, 1.0, True)
                for label in ("is_less", "is_not_less")
            )
            self.builder.add_rows("comparison", is_less + is_not_less, 1.0, 1.0)
            for column, row, less, other in zip(columns, rows, less_columns, other_columns, strict=True):
                self.implications += [
                    Implication(column, 1.0, 0.0, (other,), True, row),
                    Implication(column, -1.0, 0.0, (less,), False, row),
                ]
            self.jumps.append(Jump(left - right, False))
            self._indicators[left, right] = is_less
            if (right, left) in self._indicators:
                self.builder.add_rows("comparison", is_less + self._indicators[right, left], -INF, 1.0)
        return self._indicators[left, right]

    def _build_inequality(self, left: Expr, right: Expr) -> Expr:
        if left in self._booleans and is_number(right, 0):
            return self._replacements[left]
        return self._get_indicator(left, right) + self._get_indicator(right, left)

    def _get_zero(self, like: Expr) -> Expr:
        zero = graph.constant(0.0, like.dtype)
        return self._replacements.setdefault(zero, zero)

    def _build_truth(self, condition: Expr) -> Expr:
        return self._build_inequality(condition, self._get_zero(condition))

    def _build_sign(self, x: Expr) -> Expr:
        return self._get_indicator(self._get_zero(x), x) - self._get_indicator(x, self._get_zero(x))

    def _build_selection(self, condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
        is_true = self._build_truth(condition)
        return is_true * self._replacements[if_true] + (1.0 - is_true) * self._replacements[if_false]

    def _build_floor(self, x: Expr) -> Expr:
        integer, _ = self.builder.add_variable("floor", x.shape, is_integer=True)
        fraction, columns = self.builder.add_variable("fraction", x.shape, 0.0, 1.0)
        rows = self.builder.add_rows("floor", self._replacements[x] - integer - fraction, 0.0, 0.0)
        for column, row in zip(columns, rows, strict=True):
            self.implications += [
                Implication(column, 1.0, 1.0, (), True, row),
                Implication(column, -1.0, 0.0, (), False, row),
            ]
        self.jumps.append(Jump(x, True))
        return integer

    def _build_interpolation(self, x: Expr, breakpoints: Any, values: Any) -> Expr:
        """The incremental model: a segment is entered only once the one before it is full."""
        builder, segment_count = self.builder, len(breakpoints) - 1
        sources, _ = self._define_argument("interpolation", self._replacements[x])
        ends = breakpoints[0], breakpoints[-1]
        clipped, columns = builder.add_variable("interpolation", x.shape, *ends)
        fill, fill_columns = builder.add_variable("segment_fill", (*x.shape, segment_count), 0.0, 1.0)
        fills = np.reshape(fill_columns, (-1, segment_count)).tolist()
        self.interpolations += [
            Interpolation(column, source, segments, breakpoints)
            for column, source, segments in zip(columns, sources, fills, strict=True)
        ]
        builder.add_rows("interpolation", clipped - (fill * np.diff(breakpoints)).sum(-1), ends[0], ends[0])
        if segment_count > 1:
            is_full, _ = builder.add_variable("is_full", (*x.shape, segment_count - 1), 0.0, 1.0, True)
            for body in is_full - fill[..., :-1], fill[..., 1:] - is_full:
                self.segment_order_rows += builder.add_rows("interpolation", body, -INF, 0.0)
        result: Expr = (fill * np.diff(values)).sum(-1) + values[0]
        return result


def list_thresholds(jumps: Sequence[Jump]) -> list[float]:
    """Return the constants with which `jumps` compare."""
    operands = (operand for jump in jumps if not jump.is_periodic for operand in jump.argument.inputs)
    constants = (graph.get_leaf_value(operand).ravel() for operand in operands if operand.op is CONSTANT)
    return sorted({value for array in constants for value in array.tolist()})


@cache
def _is_discontinuous_composite(op: Op) -> bool:
    if not isinstance(op, elementwise.Elementwise) or op.value is None or op in UNARY_OPS:
        return False
    if op in (graph.sign, elementwise.logical_and, elementwise.logical_or):  # they have rules of their own
        return False
    body = graph.expand_composites([op(*(graph.variable("x") for _ in range(op.arity)))])
    return any(node.op in DISCONTINUOUS_OPS for node in graph.sort_topologically(body))


def _expand_discontinuous_composite(node: Expr) -> Expr:
    op: Any = node.op
    if not _is_discontinuous_composite(op):
        return node
    return graph.rewrite_graph([op.value(*node.inputs)], _expand_discontinuous_composite)[0]
