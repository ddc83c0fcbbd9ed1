"""Lowering of an instance's array expressions to linear expressions over scalar terms."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg import graph
from thalweg.codegen.numba_kernel.unary_functions import UNARY_OPS
from thalweg.graph import Expr, elementwise, leaves, reductions
from thalweg.graph.expr import ArrayOp
from thalweg.graph.functions import exp, log
from thalweg.graph.piecewise import INTERPOLATION
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.tolerances import FEASIBILITY_TOLERANCE
from thalweg.minlp.expressions.size_limits import check_coefficient_count, check_term_count
from thalweg.minlp.expressions.terms import (
    LinearExpression,
    LinearRow,
    TermTable,
    add_scaled,
    get_constant_value,
    make_constant,
    scale_expression,
)
from thalweg.support.errors import InputError

_ADDITIVE_OPS = (elementwise.add, elementwise.subtract)
DISCONTINUOUS_OPS = (
    elementwise.less,
    elementwise.less_equal,
    elementwise.equal,
    elementwise.not_equal,
    elementwise.where,
    elementwise.floor,
)


class ReformulationNeededError(InputError):
    """The instance holds something that only `minlp.disjunctive` can express, with auxiliary integers."""


@dataclass
class LoweredProblem:
    """Minimise `objective` subject to `rows`, which begin with the instance's own."""

    terms: TermTable
    rows: list[LinearRow]
    objective: LinearExpression


def lower_instance(
    instance: ProblemInstance,
    deadline: Deadline | None = None,
    feasibility_tolerance: float = FEASIBILITY_TOLERANCE,
) -> LoweredProblem:
    """Lower `instance` to a minimisation over scalar terms, checking `deadline` throughout.

    Big-M terms are multiplied out only if their rounding error stays below `feasibility_tolerance`.
    """
    if instance.special_ordered_sets or instance.complementarities:
        raise ReformulationNeededError("SOS and complementarity constraints need auxiliary binaries.")
    deadline = deadline or Deadline()
    lowering = _ScalarLowering(instance, deadline, feasibility_tolerance)
    with np.errstate(all="ignore"):
        objective, *bodies = lowering.lower_outputs(
            [instance.objective, *(body for _, body in instance.nonlinear_blocks)]
        )
    starts, columns, coefficients = (
        getattr(instance.linear, attribute).tolist() for attribute in ("indptr", "indices", "data")
    )
    rows = []
    for row, sides in enumerate(zip(instance.row_lower.tolist(), instance.row_upper.tolist(), strict=True)):
        deadline.check()
        span = slice(starts[row], starts[row + 1])
        rows.append(
            LinearRow(_compute_weighted_sum(lowering.variables, columns[span], coefficients[span]), *sides)
        )
    for (first_row, _), expressions in zip(instance.nonlinear_blocks, bodies, strict=True):
        for row, expression in enumerate(deadline.check_each(expressions), first_row):
            add_scaled(rows[row].expression, expression)
    cost_columns = np.flatnonzero(instance.cost)
    total = add_scaled(
        _compute_weighted_sum(
            lowering.variables, cost_columns.tolist(), instance.cost[cost_columns].tolist()
        ),
        objective[0],
    )
    for name, expression in (
        ("the objective", total),
        *zip(instance.row_names, (lowered_row.expression for lowered_row in rows), strict=True),
    ):
        if not math.isfinite(sum(expression.values())):
            raise InputError(f"A coefficient in {name} is not a finite number.")
    return LoweredProblem(lowering.terms, rows, scale_expression(total, -1.0 if instance.maximize else 1.0))


def _compute_weighted_sum(
    expressions: Any, indices: list[int], coefficients: list[float]
) -> LinearExpression:
    total: LinearExpression = {}
    for index, coefficient in zip(indices, coefficients, strict=True):
        add_scaled(total, expressions[index], coefficient)
    return total


def _sum_expressions(expressions: Any) -> LinearExpression:
    return reduce(add_scaled, expressions, {})


def _to_object_array(expressions: list[LinearExpression], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.fromiter(expressions, object, len(expressions)).reshape(shape)


def _is_constant_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype != object


def _to_expression_array(value: Any) -> NDArray[Any]:
    if _is_constant_array(value):
        return _to_object_array([make_constant(x) for x in value.astype(float).ravel().tolist()], value.shape)
    return value if isinstance(value, np.ndarray) else _to_object_array([value], ())


def _compute_mean_length(value: Any) -> float:
    """Return the mean number of entries of the linear expressions in a node's `value`."""
    if _is_constant_array(value):
        return 1.0
    expressions = _to_expression_array(value)
    return sum(map(len, expressions.flat)) / max(expressions.size, 1)


class _ScalarLowering:
    """The value of a node is a linear expression, an object array of them, or an array of numbers."""

    def __init__(self, instance: ProblemInstance, deadline: Deadline, feasibility_tolerance: float) -> None:
        self.deadline = deadline
        check_term_count(instance.column_count)
        self.coefficient_count = 0.0
        self._reserve_coefficients(instance.linear.nnz)
        lower, upper = instance.lower.tolist(), instance.upper.tolist()
        terms = self.terms = TermTable(
            lower, upper, instance.is_integer.tolist(), deadline, feasibility_tolerance
        )
        self.first_columns = instance.first_columns
        self.variables = [
            make_constant(low) if low == high and math.isfinite(low) else {column: 1.0}
            for column, (low, high) in enumerate(zip(lower, upper, strict=True))
        ]
        self.rules: dict[Any, Callable[..., LinearExpression]] = {
            elementwise.add: lambda left, right: add_scaled(dict(left), right),
            elementwise.subtract: lambda left, right: add_scaled(dict(left), right, -1.0),
            elementwise.negative: lambda left: scale_expression(left, -1.0),
            elementwise.multiply: terms.multiply,
            elementwise.divide: terms.divide,
            elementwise.maximum: terms.maximum,
            elementwise.minimum: self._lower_minimum,
            elementwise.CAST: lambda left: left,
            graph.power: self._lower_power,
        }
        self.rules |= {
            record: lambda left, record=record: terms.apply_univariate(record, left) for record in UNARY_OPS
        }

    def lower_outputs(self, outputs: list[Expr]) -> list[list[LinearExpression]]:
        """Return the elements of each of `outputs`, in C order."""
        order = graph.sort_topologically(outputs)
        if any(map(self._is_composite, order)):
            outputs = graph.rewrite_graph(outputs, self._expand_composite)
            order = graph.sort_topologically(outputs)
        use_counts = Counter(operand for expr in order for operand in expr.inputs) + Counter(outputs)
        values: dict[Expr, Any] = {}
        for expr in self.deadline.check_each(order):
            inputs = [values[operand] for operand in expr.inputs]
            if expr.op in _ADDITIVE_OPS and type(inputs[0]) is dict and type(inputs[1]) is dict:
                # A chain of additions extends one expression in place, which keeps the work linear.
                left, right = expr.inputs
                if expr.op is elementwise.add and len(inputs[1]) > len(inputs[0]):
                    left, inputs = right, inputs[::-1]
                total = inputs[0] if left.op in _ADDITIVE_OPS and use_counts[left] == 1 else dict(inputs[0])
                values[expr] = add_scaled(total, inputs[1], 1.0 if expr.op is elementwise.add else -1.0)
            else:
                values[expr] = self._lower_node(expr, inputs)
            if type(values[expr]) is dict:
                values[expr] = self.terms.factor_big_constant(values[expr])
        return [_to_expression_array(values[output]).ravel().tolist() for output in outputs]

    def _reserve_coefficients(self, count: float) -> None:
        self.coefficient_count += count
        check_coefficient_count(self.coefficient_count)

    def _is_composite(self, expr: Expr) -> bool:
        return expr.op not in self.rules and getattr(expr.op, "value", None) is not None

    def _expand_composite(self, expr: Expr) -> Expr:
        op: Any = expr.op
        if op is INTERPOLATION and expr.attrs:
            raise ReformulationNeededError("piecewise_linear needs auxiliary binaries.")
        return op.value(*expr.inputs) if self._is_composite(expr) else expr

    def _lower_node(self, expr: Expr, inputs: list[Any]) -> Any:
        op = expr.op
        if op is leaves.CONSTANT and not expr.shape:
            return make_constant(float(expr.attrs[0]))
        if op is leaves.VARIABLE:
            first_column = self.first_columns[expr]
            expressions = self.variables[first_column : first_column + expr.size]
            return _to_object_array(expressions, expr.shape) if expr.shape else expressions[0]
        if op in self.rules and not expr.shape:
            return self.rules[op](*inputs)
        if all(
            _is_constant_array(value) or (type(value) is dict and get_constant_value(value) is not None)
            for value in inputs
        ):
            constants = {
                operand: get_constant_value(value) if type(value) is dict else value
                for operand, value in zip(expr.inputs, inputs, strict=True)
            }
            constant_node = graph.expr.intern_node(
                op,
                tuple(graph.constant(constants[operand], operand.dtype) for operand in expr.inputs),
                expr.attrs,
                expr.shape,
                expr.dtype,
            )
            (result,) = graph.evaluate_graph([constant_node])
            return result if expr.shape else make_constant(float(result))
        result = self._lower_array_node(expr, inputs)
        return result[()] if isinstance(result, np.ndarray) and not expr.shape else result

    def _lower_array_node(self, expr: Expr, inputs: list[Any]) -> Any:
        op = expr.op
        if op in self.rules:
            self._reserve_coefficients(expr.size * sum(map(_compute_mean_length, inputs)))
            operands = (np.broadcast_to(_to_expression_array(value), expr.shape).flat for value in inputs)
            elements = map(self.terms.factor_big_constant, map(self.rules[op], *operands))
            return _to_object_array(list(self.deadline.check_each(elements)), expr.shape)
        self._reserve_coefficients(expr.size)
        if op is reductions.MATMUL:
            return self._lower_matmul(expr, *inputs)
        if op in (reductions.SUM, reductions.MAX, reductions.MIN):
            return self._lower_reduction(expr, inputs[0])
        if op is elementwise.where and (condition := self._get_constant_array(inputs[0])) is not None:
            return np.where(condition != 0, _to_expression_array(inputs[1]), _to_expression_array(inputs[2]))
        if isinstance(op, ArrayOp) and op.is_layout:
            if op.name != "take":
                return op.forward(np, expr.shape, expr.attrs, *map(_to_expression_array, inputs))
            if (indices := self._get_constant_array(inputs[1])) is not None:
                return op.forward(
                    np, expr.shape, expr.attrs, _to_expression_array(inputs[0]), indices.astype(int)
                )
        # A selection from an array that also holds variables, such as a row's date, may be all constants.
        constants = [[get_constant_value(x) for x in _to_expression_array(value).flat] for value in inputs]
        if not any(None in entries for entries in constants):
            pairs = zip(constants, expr.inputs, strict=True)
            return self._lower_node(expr, [np.array(x, float).reshape(operand.shape) for x, operand in pairs])
        if op in DISCONTINUOUS_OPS:
            raise ReformulationNeededError(f"'{op.name}' of a variable needs auxiliary integers.")
        raise InputError(
            f"The solver cannot bound '{op.name}' of a variable. "
            "Write choices and comparisons with binary variables and constraints."
        )

    @staticmethod
    def _get_constant_array(value: Any) -> NDArray[Any] | None:
        constant = (
            value if _is_constant_array(value) else get_constant_value(value) if type(value) is dict else None
        )
        return None if constant is None else np.asarray(constant)

    def _lower_reduction(self, expr: Expr, expressions: NDArray[Any]) -> NDArray[Any]:
        axes = expr.attrs[0]
        size = math.prod(expressions.shape[axis] for axis in axes)
        groups = np.moveaxis(expressions, axes, range(-len(axes), 0)).reshape(expr.size, size).tolist()
        if expr.op is reductions.SUM:
            return _to_object_array(
                [_sum_expressions(self.deadline.check_each(group)) for group in groups], expr.shape
            )
        combine = self.terms.maximum if expr.op is reductions.MAX else self._lower_minimum
        return _to_object_array([reduce(combine, group) for group in groups], expr.shape)

    def _lower_matmul(self, expr: Expr, left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
        product_shape = (*expr.shape, left.shape[-1])
        rows = np.broadcast_to(left[..., :, None, :], product_shape)
        columns = np.broadcast_to(np.swapaxes(right, -1, -2)[..., None, :, :], product_shape)
        if _is_constant_array(right):
            rows, columns, left, right = columns, rows, right, left
        density = np.count_nonzero(left) / max(left.size, 1) if _is_constant_array(left) else 1.0
        length = product_shape[-1] * density * _compute_mean_length(right)
        self._reserve_coefficients(
            expr.size * min(length, len(self.terms.definitions)) if _is_constant_array(left) else rows.size
        )
        results = []
        for index in self.deadline.check_each(np.ndindex(expr.shape)):
            left_vector, right_vector = rows[index], columns[index]
            if _is_constant_array(left_vector):
                nonzero_indices = np.flatnonzero(left_vector)
                results.append(
                    _compute_weighted_sum(
                        right_vector, nonzero_indices.tolist(), left_vector[nonzero_indices].tolist()
                    )
                )
            else:
                results.append(_sum_expressions(map(self.terms.multiply, left_vector, right_vector)))
        return _to_object_array(results, expr.shape)

    def _lower_minimum(self, left: LinearExpression, right: LinearExpression) -> LinearExpression:
        return scale_expression(
            self.terms.maximum(scale_expression(left, -1.0), scale_expression(right, -1.0)), -1.0
        )

    def _lower_power(self, base: LinearExpression, exponent: LinearExpression) -> LinearExpression:
        terms = self.terms
        if (constant := get_constant_value(exponent)) is not None:
            return terms.power(base, constant)
        if (constant := get_constant_value(base)) is None or constant <= 0:
            terms.variable_exponent_bases.append(terms.intern_expression(base))
        return terms.apply_univariate(exp, terms.multiply(exponent, terms.apply_univariate(log, base)))
