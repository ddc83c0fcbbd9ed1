"""Tracing of an ensemble's input back to a variable, through layout operations and monotone functions.

A threshold on a scaled variable then becomes a threshold on the variable itself, with no rounding error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr, elementwise
from thalweg.graph.expr import FLOAT64, ArrayOp
from thalweg.graph.leaves import VARIABLE
from thalweg.graph.traversal import find_reachable_nodes
from thalweg.support.types import Floats, Ints

_LAYOUT_OPS = ("index", "take", "reshape", "transpose", "broadcast", "concatenate")
_SCALING_OPS = (elementwise.multiply, elementwise.divide)
_MONOTONE_OPS = (
    elementwise.add,
    elementwise.subtract,
    elementwise.maximum,
    elementwise.minimum,
    *_SCALING_OPS,
)
_INFINITY_BITS = int(np.array(np.inf).view(np.int64))

_Step = Callable[[Floats], Floats]


@dataclass(frozen=True)
class InputSource:
    """An input equals `steps`, applied in order, of the element `flat_index` of `expression`."""

    expression: Expr
    flat_index: int
    steps: tuple[_Step, ...]
    is_decreasing: bool

    def map_thresholds(self, thresholds: Floats) -> Floats:
        """Return the last float64 of the source before the input crosses each of `thresholds`."""
        if not self.steps:
            return thresholds
        distinct, inverse = np.unique(thresholds, return_inverse=True)
        # Bisection over the ranks of all floats. The midpoint is computed without overflow.
        low, high = np.full(len(distinct), -_INFINITY_BITS), np.full(len(distinct), _INFINITY_BITS)
        with np.errstate(all="ignore"):
            for _ in range(64):
                middle = (low & high) + ((low ^ high) >> 1)
                values = _convert_ranks(middle)
                for step in self.steps:
                    values = step(values)
                is_before = (values <= distinct) != self.is_decreasing
                low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        return _convert_ranks(np.where(high == _INFINITY_BITS, high, low))[inverse]


def _convert_ranks(ranks: Ints) -> Floats:
    return np.copysign(abs(ranks).view(np.float64), ranks)


class SourceTracer:
    """Finds the `InputSource` of single elements, and caches what it learns about each node."""

    def __init__(self) -> None:
        self._constants: dict[Expr, Any] = {}
        self._layouts: dict[Expr, Any] = {}

    def evaluate_constant(self, expression: Expr) -> Any:
        """Return the value of `expression`, or None if it depends on a variable."""
        if expression not in self._constants:
            has_variable = any(node.op is VARIABLE for node in find_reachable_nodes([expression]))
            self._constants[expression] = None if has_variable else graph.evaluate_graph([expression])[0]
        return self._constants[expression]

    def trace_element(self, expression: Expr, flat_index: int, allows_steps: bool) -> InputSource:
        """Return the source of one element of `expression`: without steps, unless `allows_steps`."""
        steps: list[_Step] = []
        is_decreasing = False
        while expression.dtype is FLOAT64:
            if (layout := self._get_layout(expression)) is not None:
                flat_index, operand_index = divmod(int(layout[flat_index]), len(expression.inputs))
            elif allows_steps and (match := self._match_monotone_step(expression, flat_index)):
                operand_index, step, reverses_order = match
                steps.append(step)
                is_decreasing ^= reverses_order
                operand = expression.inputs[operand_index]
                indices = np.arange(operand.size).reshape(operand.shape)
                flat_index = int(np.broadcast_to(indices, expression.shape).flat[flat_index])
            else:
                break
            expression = expression.inputs[operand_index]
        return InputSource(expression, flat_index, tuple(reversed(steps)), is_decreasing)

    def _get_layout(self, node: Expr) -> Any:
        """Return each element's origin as flat index * operand count + operand index, or None."""
        if not (isinstance(node.op, ArrayOp) and node.op.name in _LAYOUT_OPS):
            return None
        if node not in self._layouts:
            operands = [
                np.arange(operand.size).reshape(operand.shape) * len(node.inputs) + operand_index
                for operand_index, operand in enumerate(node.inputs)
            ]
            if node.op.name == "take":
                operands[1] = self.evaluate_constant(node.inputs[1])
                if operands[1] is None:
                    return None
            self._layouts[node] = np.ravel(node.op.forward(np, node.shape, node.attrs, *operands))
        return self._layouts[node]

    def _match_monotone_step(self, node: Expr, flat_index: int) -> tuple[int, _Step, bool] | None:
        """Return the index of the only variable operand, the function of it, and whether that decreases."""
        if node.op is elementwise.negative:
            return 0, np.negative, True
        if node.op not in _MONOTONE_OPS:
            return None
        function = getattr(np, node.op.name)
        for operand_index in (0,) if node.op is elementwise.divide else (0, 1):
            constants = self.evaluate_constant(node.inputs[1 - operand_index])
            if constants is None:
                continue
            constant = np.broadcast_to(constants, node.shape).flat[flat_index]
            if not np.isfinite(constant) or (node.op in _SCALING_OPS and constant == 0):
                return None
            if node.op is elementwise.subtract and operand_index == 1:
                return 1, lambda x: constant - x, True  # noqa: B023
            return operand_index, lambda x: function(x, constant), node.op in _SCALING_OPS and constant < 0  # noqa: B023
        return None
