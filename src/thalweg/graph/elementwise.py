"""Element-wise arithmetic, comparison and selection, with NumPy's broadcasting.

Comparisons return 1 or 0 in the dtype of their operands: the graph has no boolean type.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thalweg.graph.expr import FLOAT32, FLOAT64, UINT32, Expr, Op, intern_node
from thalweg.graph.leaves import as_expr, constant, is_number
from thalweg.graph.shapes import Shape, broadcast_shapes
from thalweg.support.errors import InputError

Partials = Callable[..., Sequence[Expr | float | None]]


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Op):
    """The record of an element-wise operation with `arity` inputs.

    `partials(y, *xs)` returns the derivative of the result y with respect to each input, or None where it is
    zero. `value(*xs)` builds the result from other operations. Without `value` the operation is a primitive,
    which every engine implements; on arrays it is the NumPy function of the same name.
    """

    arity: int
    partials: Partials | None = None
    value: Callable[..., Expr] | None = None

    def __call__(self, *operands: Any) -> Expr:
        if len(operands) != self.arity:
            raise TypeError(f"{self.name} takes {self.arity} argument(s), not {len(operands)}.")
        inputs = promote_operands(operands)
        shape = inputs[0].shape
        for other in inputs:
            if other.shape and other.shape != shape:
                shape = broadcast_shapes(shape, other.shape)
        return intern_node(self, inputs, (), shape, inputs[0].dtype)

    def build_partial(self, node: Expr, input_index: int) -> Expr | None:
        """Return the derivative of `node` with respect to its input `input_index`, or None if it is zero."""
        partial = self.partials(node, *node.inputs)[input_index] if self.partials else None
        return None if partial is None else as_expr(partial, node.dtype)

    def pullback(self, node: Expr, cotangent: Expr, input_index: int) -> Expr | None:
        partial = self.build_partial(node, input_index)
        if partial is None:
            return None
        # Unlike a product, a selection does not propagate an infinite cotangent into the unselected branch.
        if self is where:
            product = where(partial, cotangent, 0)
        else:
            product = cotangent if is_number(partial, 1) else cotangent * partial
        source = node.inputs[input_index]
        return cast(sum_to(product, source.shape), source.dtype)


def promote_operands(operands: Sequence[Any]) -> tuple[Expr, ...]:
    """Convert `operands` to expressions of one dtype: the widest among those that already are expressions."""
    if len(operands) == 2:  # fast paths
        a, b = operands
        if type(a) is float and type(b) is Expr:
            return constant(a, b.dtype), b
        if type(a) is Expr and type(b) is Expr and a.dtype is b.dtype:
            return a, b
    dtype = None
    for operand in operands:
        if type(operand) is Expr and (dtype is None or dtype == UINT32 or operand.dtype == FLOAT64):
            dtype = operand.dtype
    if dtype is None:
        return promote_operands([as_expr(operand) for operand in operands])
    exprs = [as_expr(operand, dtype) for operand in operands]
    return tuple([expr if expr.dtype is dtype else cast(expr, dtype) for expr in exprs])


def cast(x: Expr, dtype: Any) -> Expr:
    """Convert `x` to `dtype`, which must be float32, float64 or uint32."""
    dtype = np.dtype(dtype)
    if dtype not in (FLOAT32, FLOAT64, UINT32):
        raise InputError(f"Expressions are float32, float64 or uint32, not {dtype}.")
    return x if x.dtype == dtype else intern_node(CAST, (x,), (), x.shape, dtype)


def sum_to(x: Expr, shape: Shape) -> Expr:
    """Reduce `x` to `shape`, undoing broadcasting: sum over the axes that `shape` lacks or has at size 1."""
    if x.shape == shape:
        return x
    extra_rank = x.ndim - len(shape)
    axes = [axis for axis in range(x.ndim) if axis < extra_rank or shape[axis - extra_rank] != x.shape[axis]]
    return x.sum(axes, keepdims=not extra_rank).reshape(shape)


def _differentiate_max(a: Expr, b: Expr) -> Expr:
    """Return the derivative of maximum(a, b) with respect to `a`, which is 0.5 at a tie."""
    return 0.5 * ((a > b) + (a >= b))


CAST = Elementwise("cast", 1, lambda y, x: [None if UINT32 in (x.dtype, y.dtype) else 1])
stop_gradient = Elementwise("stop_gradient", 1, value=lambda x: x)

negative = Elementwise("negative", 1, lambda y, x: [-1])
add = Elementwise("add", 2, lambda y, a, b: [1, 1])
subtract = Elementwise("subtract", 2, lambda y, a, b: [1, -1])
multiply = Elementwise("multiply", 2, lambda y, a, b: [b, a])
divide = Elementwise("divide", 2, lambda y, a, b: [1 / b, -y / b])
maximum = Elementwise("maximum", 2, lambda y, a, b: [_differentiate_max(a, b), _differentiate_max(b, a)])
minimum = Elementwise("minimum", 2, lambda y, a, b: [_differentiate_max(b, a), _differentiate_max(a, b)])
floor = Elementwise("floor", 1)

less = Elementwise("less", 2)
less_equal = Elementwise("less_equal", 2)
equal = Elementwise("equal", 2)
not_equal = Elementwise("not_equal", 2)
where = Elementwise("where", 3, lambda y, condition, a, b: [None, condition, ~condition])
logical_and = Elementwise("logical_and", 2, value=lambda a, b: (a != 0) * (b != 0))
logical_or = Elementwise("logical_or", 2, value=lambda a, b: maximum(a != 0, b != 0))
sign = Elementwise("sign", 1, value=lambda x: where(x == x, (x > 0) - (x < 0), x))

# Defined only for uint32.
bitwise_xor = Elementwise("bitwise_xor", 2)
right_shift = Elementwise("right_shift", 2)


def ceil(x: Any) -> Expr:
    """Round `x` up to an integer, element-wise."""
    return negative(floor(negative(x)))


def clip(x: Any, lower: Any = None, upper: Any = None) -> Expr:
    """Limit `x` element-wise to [`lower`, `upper`]. A bound of None is not applied."""
    clipped = as_expr(x) if lower is None else maximum(x, lower)
    return clipped if upper is None else minimum(clipped, upper)
