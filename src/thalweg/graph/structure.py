"""Operations that rearrange elements."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from thalweg.graph import elementwise, leaves
from thalweg.graph.expr import ArrayOp, Expr, intern_node
from thalweg.graph.shapes import (
    ROWS,
    RowsNeededError,
    Shape,
    ShapeError,
    as_axis,
    as_shape,
    broadcast_shapes,
    count_elements_per_row,
    make_shape_error,
    resolve_shape,
)


def _differentiate_concatenate(concatenation: Expr, cotangent: Expr, input_index: int) -> Expr:
    axis = concatenation.attrs[0]
    start = concatenation.attrs[1][input_index]
    return cotangent[
        (slice(None),) * axis + (slice(start, start + concatenation.inputs[input_index].shape[axis]),)
    ]


RESHAPE = ArrayOp(
    "reshape",
    lambda xp, shape, attrs, x: xp.reshape(x, shape),
    lambda y, g, _: reshape(g, y.inputs[0].shape),
    build=lambda shape, attrs, x: reshape(x, shape),
    is_layout=True,
)
TRANSPOSE = ArrayOp(
    "transpose",
    lambda xp, shape, attrs, x: xp.transpose(x, attrs),
    lambda y, g, _: transpose(g, np.argsort(y.attrs).tolist()),
    build=lambda shape, attrs, x: transpose(x, attrs),
    batch_attrs=lambda axes: (0, *[axis + 1 for axis in axes]),
    is_layout=True,
)
BROADCAST = ArrayOp(
    "broadcast",
    lambda xp, shape, attrs, x: xp.broadcast_to(x, shape),
    lambda y, g, _: elementwise.sum_to(g, y.inputs[0].shape),
    build=lambda shape, attrs, x: broadcast_to(x, shape),
    is_layout=True,
)
# attrs: the axis, and the offset of each input along it
CONCATENATE = ArrayOp(
    "concatenate",
    lambda xp, shape, attrs, *xs: xp.concatenate(xs, attrs[0]),
    _differentiate_concatenate,
    build=lambda shape, attrs, *parts: concatenate(parts, attrs[0]),
    batch_attrs=lambda attrs: (attrs[0] + 1, attrs[1]),
    is_layout=True,
)


def _count_elements_before_rows(shape: Shape) -> int | None:
    return count_elements_per_row(shape[: shape.index(ROWS)]) if ROWS in shape else None


def reshape(x: Any, shape: int | Sequence[int]) -> Expr:
    """Reshape `x` to `shape` in C order. One size may be -1, and is then inferred."""
    x = leaves.as_expr(x)
    new_shape = as_shape(shape)
    if new_shape.count(-1) == 1:
        known_size = -count_elements_per_row(new_shape)
        inferred_size = (
            ROWS
            if ROWS in x.shape and ROWS not in new_shape
            else count_elements_per_row(x.shape) // (known_size or 1)
        )
        new_shape = tuple(inferred_size if size == -1 else size for size in new_shape)
    if any(size is not ROWS and size < 0 for size in new_shape) or count_elements_per_row(
        new_shape
    ) != count_elements_per_row(x.shape):
        raise make_shape_error(f"Cannot reshape {x.shape} to {shape}.", x.shape)
    if _count_elements_before_rows(new_shape) != _count_elements_before_rows(x.shape):
        raise RowsNeededError(f"Reshaping {x.shape} to {shape} mixes rows.")
    source = x.inputs[0] if x.op is RESHAPE else x
    return source if new_shape == source.shape else intern_node(RESHAPE, (source,), (), new_shape, x.dtype)


def expand_dims(x: Any, axis: int) -> Expr:
    """Insert an axis of size 1 into `x` at index `axis`."""
    x = leaves.as_expr(x)
    axis = as_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(operand: Any, axes: Sequence[int] | None = None) -> Expr:
    """Permute the axes of `operand` by `axes` (default: reverse them)."""
    x = leaves.as_expr(operand)
    identity = tuple(range(x.ndim))
    order = identity[::-1] if axes is None else tuple(as_axis(axis, x.ndim) for axis in axes)
    if tuple(sorted(order)) != identity:
        raise ShapeError(f"The axes {axes} are not a permutation of {x.ndim} axes.")
    if x.op is TRANSPOSE:
        x, order = x.inputs[0], tuple(x.attrs[axis] for axis in order)
    if order == identity:
        return x
    return intern_node(TRANSPOSE, (x,), order, tuple(x.shape[axis] for axis in order), x.dtype)


def broadcast_to(x: Any, shape: int | Sequence[int]) -> Expr:
    """Broadcast `x` to `shape`."""
    x = leaves.as_expr(x)
    shape = as_shape(shape)
    if broadcast_shapes(x.shape, shape) != shape or min(resolve_shape(shape, 1), default=0) < 0:
        raise make_shape_error(f"Cannot broadcast {x.shape} to {shape}.", x.shape, shape)
    return x if shape == x.shape else intern_node(BROADCAST, (x,), (), shape, x.dtype)


def zeros_like(x: Expr) -> Expr:
    """Return zeros with the shape and dtype of `x`."""
    return broadcast_to(leaves.constant(0, x.dtype), x.shape)


def ones_like(x: Expr) -> Expr:
    """Return ones with the shape and dtype of `x`."""
    return broadcast_to(leaves.constant(1, x.dtype), x.shape)


def concatenate(arrays: Iterable[Any], axis: int = 0) -> Expr:
    """Concatenate `arrays` along the existing axis `axis`."""
    operands = list(arrays)
    if not operands:
        raise ShapeError("concatenate requires at least one array.")
    parts = elementwise.promote_operands(operands)
    axis = as_axis(axis, parts[0].ndim)
    leading_shape, trailing_shape = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    starts = [0]
    for part in parts:
        if (part.ndim, part.shape[:axis], part.shape[axis + 1 :]) != (
            parts[0].ndim,
            leading_shape,
            trailing_shape,
        ):
            raise make_shape_error(
                f"Cannot concatenate {parts[0].shape} and {part.shape} on axis {axis}.", part.shape
            )
        starts.append(starts[-1] + part.shape[axis])
    if len(parts) == 1:
        return parts[0]
    return intern_node(
        CONCATENATE,
        parts,
        (axis, tuple(starts[:-1])),
        (*leading_shape, starts[-1], *trailing_shape),
        parts[0].dtype,
    )


def stack(arrays: Iterable[Any], axis: int = 0) -> Expr:
    """Stack `arrays`, which have one shape, along a new axis `axis`."""
    operands = list(arrays)
    parts = elementwise.promote_operands(operands) if operands else ()
    return concatenate([expand_dims(part, axis) for part in parts], axis)
