"""Evaluation of constraint expressions at a point, with sensitivities and rounding error bounds.

It uses only the graph's NumPy evaluation and derivative records, so it shares no code with the searches.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thalweg import graph
from thalweg.graph import Expr, elementwise, reductions
from thalweg.graph.expr import ArrayOp
from thalweg.graph.tree_ensemble import TREE_ENSEMBLE
from thalweg.minlp.core.tolerances import (
    MAX_EXACT_INTEGER,
    MAX_NONLINEAR_ERROR,
    MIN_VARIABLE_SCALE,
    UNIT_ROUNDOFF,
)

_SUMS = (elementwise.add, elementwise.subtract)
_MAX_EXACT_EXPONENT = 64


class ValueEstimate(NamedTuple):
    """A value, and two first-order bounds that broadcast to its shape."""

    value: Any
    sensitivity: Any
    """The change in the value when each continuous variable changes by its own scale."""
    error: Any
    """The rounding error. It is zero where only integers, all below 2^53, were involved."""


def compute_rounding_error(value: Any, inherited_error: Any = 0.0) -> Any:
    """Return `inherited_error` plus the error of storing `value`, unless that is an exact integer."""
    is_inexact = (inherited_error > 0) | (value % 1 != 0) | (abs(value) >= MAX_EXACT_INTEGER)
    return inherited_error + is_inexact * UNIT_ROUNDOFF * abs(value)


def compute_summation_error(magnitude_sum: Any, term_count: Any, inherited_error: Any) -> Any:
    """Return `inherited_error` plus the error of adding `term_count` terms of total size `magnitude_sum`."""
    is_inexact = (inherited_error > 0) | (magnitude_sum >= MAX_EXACT_INTEGER)
    return inherited_error + is_inexact * term_count * UNIT_ROUNDOFF * magnitude_sum


def estimate_values(outputs: Sequence[Expr], variables: Mapping[Expr, ValueEstimate]) -> list[ValueEstimate]:
    """Evaluate `outputs`, and propagate the sensitivities and errors of `variables` forward to them."""
    order = graph.sort_topologically(outputs)
    partials = {
        node: [node.op.build_partial(node, index) for index in range(len(node.inputs))]
        for node in order
        if isinstance(node.op, elementwise.Elementwise) and node.op not in (*_SUMS, elementwise.multiply)
    }
    nodes = order + [partial for row in partials.values() for partial in row if partial is not None]
    arrays = graph.evaluate_graph(
        nodes, {variable: estimate.value for variable, estimate in variables.items()}
    )
    # A problem may hold millions of scalars, for which Python floats are faster than NumPy arrays.
    values = {node: array if array.ndim else float(array) for node, array in zip(nodes, arrays, strict=True)}

    bounds: dict[Expr, tuple[Any, Any]] = {variable: estimate[1:] for variable, estimate in variables.items()}
    for node in order:
        if node in bounds:
            continue
        value = values[node]
        if not node.inputs:
            sensitivity = error = 0.0
        elif node.op in _SUMS:
            left, right = bounds[node.inputs[0]], bounds[node.inputs[1]]
            sensitivity, error = left[0] + right[0], left[1] + right[1]
        elif node.op is elementwise.multiply:
            left, right = bounds[node.inputs[0]], bounds[node.inputs[1]]
            left_partial, right_partial = abs(values[node.inputs[1]]), abs(values[node.inputs[0]])
            sensitivity, error = (
                left_partial * left[0] + right_partial * right[0],
                left_partial * left[1] + right_partial * right[1],
            )
        elif node in partials:
            sensitivity = error = 0.0
            for operand, partial in zip(node.inputs, partials[node], strict=True):
                if partial is not None:
                    derivative = _get_finite_magnitude(values[partial])
                    sensitivity, error = (
                        sensitivity + derivative * bounds[operand][0],
                        error + derivative * bounds[operand][1],
                    )
            error = np.minimum(error, MAX_NONLINEAR_ERROR * np.maximum(1.0, abs(value)))
        elif node.op is TREE_ENSEMBLE:  # piecewise constant, so each output counts as a continuous variable
            sensitivity = abs(value) + MIN_VARIABLE_SCALE
            error = len(node.attrs[0].roots) * UNIT_ROUNDOFF * abs(value)
        else:
            sensitivity, error = _propagate_through_array_op(node, values, bounds)
        bounds[node] = sensitivity, compute_rounding_error(value, error)
    return [ValueEstimate(values[output], *bounds[output]) for output in outputs]


def _get_finite_magnitude(derivative: Any) -> Any:
    """Return `abs(derivative)`, or zero where it is infinite, as for a square root at zero."""
    if type(derivative) is float:
        return abs(derivative) if math.isfinite(derivative) else 0.0
    return np.where(np.isfinite(derivative), abs(derivative), 0.0)


def _propagate_through_array_op(
    node: Expr, values: Mapping[Expr, Any], bounds: Mapping[Expr, tuple[Any, Any]]
) -> tuple[Any, Any]:
    """Return the sensitivity and inherited error of a node that moves, adds or multiplies elements."""
    op = node.op
    assert isinstance(op, ArrayOp)
    magnitudes = [abs(np.asarray(values[operand])) for operand in node.inputs]
    results = []
    for field_index in range(2):
        operand_bounds = [
            np.broadcast_to(bounds[operand][field_index], operand.shape) for operand in node.inputs
        ]
        if op is reductions.MATMUL:
            results.append(operand_bounds[0] @ magnitudes[1] + magnitudes[0] @ operand_bounds[1])
        elif op in (reductions.MAX, reductions.MIN):
            operand_value = values[node.inputs[0]]
            is_selected = operand_value == getattr(np, op.name)(operand_value, node.attrs[0], keepdims=True)
            results.append(
                np.where(is_selected, operand_bounds[0], 0.0).max(node.attrs[0]).reshape(node.shape)
            )
        else:
            results.append(
                op.forward(np, node.shape, node.attrs, *_restore_indices(node, operand_bounds, values))
            )
    if op in (reductions.MATMUL, reductions.SUM):
        magnitude_sum = op.forward(np, node.shape, node.attrs, *magnitudes)
        term_count = op.forward(np, node.shape, node.attrs, *map(np.sign, magnitudes))
        results[1] = compute_summation_error(magnitude_sum, term_count, results[1])
    return results[0], results[1]


def _restore_indices(node: Expr, operands: list[Any], values: Mapping[Expr, Any]) -> list[Any]:
    """Return `operands`, with the true indices restored where `node` gathers or scatters."""
    if len(operands) == 2 and node.op.name not in ("concatenate", "matmul"):
        return [operands[0], np.asarray(values[node.inputs[1]]).astype(int)]
    return operands


def _raise_to_power(base: Any, exponent: Any) -> Any:
    return base**exponent if 0 <= exponent <= _MAX_EXACT_EXPONENT else np.nan


def _propagate_nan(select: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda left, right: select(left, right) if type(left) is type(right) is int else np.nan


_EXACT_OPERATIONS: dict[Any, Callable[..., Any]] = {
    elementwise.add: operator.add,
    elementwise.subtract: operator.sub,
    elementwise.multiply: operator.mul,
    elementwise.negative: operator.neg,
    elementwise.maximum: _propagate_nan(max),
    elementwise.minimum: _propagate_nan(min),
    graph.absolute: abs,
    graph.power: _raise_to_power,
}


def convert_to_integers(values: Any) -> Any:
    """Return an object array with a Python `int` for each integral element of `values`, and NaN elsewhere."""
    return np.asarray(np.frompyfunc(lambda x: int(x) if x % 1 == 0 else np.nan, 1, 1)(values), object)


def evaluate_in_integers(outputs: Sequence[Expr], variables: Mapping[Expr, Any]) -> list[Any]:
    """Evaluate `outputs` at `variables` in Python integers. An element that needs other arithmetic is NaN."""
    values = {variable: convert_to_integers(value) for variable, value in variables.items()}
    for node in graph.sort_topologically(outputs):
        operands = [values[operand] for operand in node.inputs]
        if node in values:
            continue
        if not operands:
            value = convert_to_integers(graph.evaluate_graph([node])[0])
        elif node.op in _EXACT_OPERATIONS:
            value = np.frompyfunc(_EXACT_OPERATIONS[node.op], len(operands), 1)(*operands)
        elif node.op in (reductions.MAX, reductions.MIN):
            select = _EXACT_OPERATIONS[
                elementwise.maximum if node.op is reductions.MAX else elementwise.minimum
            ]
            axes = node.attrs[0]
            groups = np.moveaxis(operands[0], axes, range(-len(axes), 0)).reshape(node.size, -1)
            value = np.frompyfunc(select, 2, 1).reduce(groups, axis=1).reshape(node.shape)
        elif isinstance(node.op, ArrayOp):
            value = node.op.forward(np, node.shape, node.attrs, *_restore_indices(node, operands, values))
        else:
            value = np.full(node.shape, np.nan)
        values[node] = np.asarray(value, object)
    return [values[output] for output in outputs]
