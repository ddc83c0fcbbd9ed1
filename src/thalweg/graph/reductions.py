"""Reductions and matrix products, and the functions composed from them."""

from collections.abc import Callable
from typing import Any

from thalweg.graph import annotations, elementwise, functions, leaves, structure
from thalweg.graph.contraction import contract_stacks
from thalweg.graph.expr import ArrayOp, Expr, intern_node
from thalweg.graph.shapes import (
    ROWS,
    Axes,
    Shape,
    ShapeError,
    as_axes,
    broadcast_shapes,
    count_elements_per_row,
    make_shape_error,
    validate_row_axis,
)


def _restore_reduced_axes(reduction: Expr, x: Expr) -> Expr:
    """Reshape `x`, which has the shape of `reduction`, to have the reduced axes at size 1."""
    return structure.reshape(
        x, _compute_reduced_shape(reduction.inputs[0].shape, reduction.attrs[0], keepdims=True)
    )


def _differentiate_extremum(extremum: Expr, cotangent: Expr, _: int) -> Expr:
    is_extremal = extremum.inputs[0] == _restore_reduced_axes(extremum, extremum)
    tie_count = sum(is_extremal, extremum.attrs[0], keepdims=True)
    return is_extremal * (_restore_reduced_axes(extremum, cotangent) / tie_count)


def _swap_last_axes(x: Expr) -> Expr:
    return structure.transpose(x, [*range(x.ndim - 2), -1, -2])


def _differentiate_matmul(product: Expr, cotangent: Expr, input_index: int) -> Expr:
    a, b = product.inputs
    left, right = (_swap_last_axes(a), cotangent) if input_index else (cotangent, _swap_last_axes(b))
    shape = product.inputs[input_index].shape
    return matmul(left, right) if shape[:-2] == product.shape[:-2] else contract_stacks(left, right, shape)


def _make_reduction(name: str, backward: Callable[[Expr, Expr, int], Expr]) -> ArrayOp:
    op: ArrayOp = ArrayOp(
        name,
        lambda xp, shape, attrs, x: xp.reshape(getattr(xp, name)(x, axis=attrs[0]), shape),
        backward,
        build=lambda shape, attrs, x: _reduce(op, x, attrs[0], len(shape) == x.ndim).reshape(shape),
        batch_attrs=lambda attrs: (tuple(axis + 1 for axis in attrs[0]),),
    )
    return op


# attrs: the reduced axes. The result's shape encodes keepdims.
SUM = _make_reduction(
    "sum", lambda y, g, _: structure.broadcast_to(_restore_reduced_axes(y, g), y.inputs[0].shape)
)
MAX = _make_reduction("max", _differentiate_extremum)
MIN = _make_reduction("min", _differentiate_extremum)
# Both inputs have two or more dimensions.
MATMUL = ArrayOp(
    "matmul",
    lambda xp, shape, attrs, a, b: xp.matmul(a, b),
    _differentiate_matmul,
    build=lambda shape, attrs, a, b: matmul(a, b),
)


def _compute_reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape) if keepdims or axis not in axes)


def _reduce(op: ArrayOp, operand: Any, axis: Axes, keepdims: bool) -> Expr:
    x = leaves.as_expr(operand)
    axes = as_axes(axis, x.ndim)
    shape = _compute_reduced_shape(x.shape, axes, keepdims)
    if all(x.shape[axis] == 1 for axis in axes):
        return structure.reshape(x, shape)
    if op is not SUM and any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"Cannot compute {op.name} over an empty axis of shape {x.shape}.")
    return intern_node(op, (x,), (axes,), shape, x.dtype)


def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """Sum `x` over `axis` (default: all axes). `keepdims` keeps the reduced axes at size 1."""
    return _reduce(SUM, x, axis, keepdims)


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """Return the maximum of `x`. `axis` and `keepdims` are as in `sum`."""
    return _reduce(MAX, x, axis, keepdims)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """Return the minimum of `x`. `axis` and `keepdims` are as in `sum`."""
    return _reduce(MIN, x, axis, keepdims)


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """Return the mean of `x`. `axis` and `keepdims` are as in `sum`."""
    x = leaves.as_expr(x)
    sizes = tuple(x.shape[axis] for axis in as_axes(axis, x.ndim))
    count = (
        leaves.build_row_count(x.dtype) * count_elements_per_row(sizes)
        if ROWS in sizes
        else count_elements_per_row(sizes)
    )
    return sum(x, axis, keepdims) / count


def var(x: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """Return the population variance of `x`. `axis` and `keepdims` are as in `sum`."""
    return mean((x - mean(x, axis, keepdims=True)) ** 2, axis, keepdims)


def std(x: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """Return the population standard deviation of `x`. `axis` and `keepdims` are as in `sum`."""
    return functions.sqrt(var(x, axis, keepdims))


def _compute_max_shift(x: Any, axis: Axes) -> Expr:
    """Return the shift that prevents overflow in exp(x - shift). It cancels, so its gradient is stopped."""
    return elementwise.stop_gradient(annotations.FINITE_OR_ZERO(max(x, axis, keepdims=True)))


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """Return log(sum(exp(x))) without overflow. `axis` and `keepdims` are as in `sum`."""
    x = leaves.as_expr(x)
    shift = _compute_max_shift(x, axis)
    result = functions.log(sum(functions.exp(x - shift), axis, keepdims=True)) + shift
    return structure.reshape(result, _compute_reduced_shape(x.shape, as_axes(axis, x.ndim), keepdims))


def softmax(x: Any, axis: int = -1) -> Expr:
    """Return exp(x) normalised to sum to 1 along `axis`, without overflow."""
    x = leaves.as_expr(x)
    exponentials = functions.exp(x - _compute_max_shift(x, axis))
    result = exponentials / sum(exponentials, axis, keepdims=True)
    return annotations.SOFTMAX(result, x) if as_axes(axis, x.ndim) == (x.ndim - 1,) else result


def matmul(left: Any, right: Any) -> Expr:
    """Return `left @ right`, with NumPy's rules for vectors and stacks of matrices."""
    a, b = elementwise.promote_operands((left, right))
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise make_shape_error(
            f"Cannot multiply matrices of shapes {a.shape} and {b.shape}.", a.shape, b.shape
        )
    batch_shape = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = validate_row_axis(batch_shape + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))
    a = a if a.ndim > 1 else structure.expand_dims(a, 0)
    b = b if b.ndim > 1 else structure.expand_dims(b, 1)
    return structure.reshape(
        intern_node(MATMUL, (a, b), (), (*batch_shape, a.shape[-2], b.shape[-1]), a.dtype), shape
    )
