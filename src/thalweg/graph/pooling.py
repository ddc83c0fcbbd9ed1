"""Max pooling and average pooling over one or two spatial axes, channels last."""

import math
from functools import reduce
from typing import Any

import numpy as np

from thalweg.graph.differentiation import differentiate_decomposition
from thalweg.graph.elementwise import add, where
from thalweg.graph.expr import ArrayOp, Expr, intern_node
from thalweg.graph.functions import DECREASING, INF, Unary
from thalweg.graph.leaves import as_expr, constant
from thalweg.graph.windows import Padding, Sizes, WindowGeometry, build_windows
from thalweg.support.errors import InputError


def _get_window_axes(pooled: Expr) -> range:
    return range(pooled.ndim - 1, 2 * pooled.ndim - 3)


def _insert_window_axes(x: Expr) -> Expr:
    return x.reshape(*x.shape[:-1], *[1] * (x.ndim - 2), x.shape[-1])


def _build_max_pool_windows(pooled: Expr) -> Expr:
    # A window that holds a copy of an edge element also holds that element, so its maximum is unchanged.
    return build_windows(pooled.inputs[0], WindowGeometry(*pooled.attrs), repeat_edges=True)


def _differentiate_max_pool(pooled: Expr, cotangent: Expr, _: int) -> Expr:
    """Route `cotangent` to the first maximum of each window."""
    windows, window = _build_max_pool_windows(pooled), pooled.attrs[0]
    size = math.prod(window)
    offsets = constant(np.arange(size).reshape(*window, 1), pooled.dtype)
    first_offset = where(windows == _insert_window_axes(pooled), offsets, size).min(_get_window_axes(pooled))
    result: Any = where(offsets == _insert_window_axes(first_offset), _insert_window_axes(cotangent), 0)
    while windows is not pooled.inputs[0]:  # through the windows and the padding
        result, windows = windows.op.pullback(windows, result, 0), windows.inputs[0]
    return as_expr(result)


def _decompose_average_pool(pooled: Expr) -> Expr:
    (x,), geometry = pooled.inputs, WindowGeometry(*pooled.attrs)
    total = build_windows(x, geometry).sum(_get_window_axes(pooled))
    if not any(map(any, geometry.padding)):
        return total * (1 / math.prod(geometry.window))
    element_counts = []
    for size, count, length, step, (before, _) in zip(
        x.shape[1:-1], pooled.shape[1:-1], *geometry, strict=True
    ):
        starts = np.arange(count) * step - before
        element_counts.append(np.minimum(starts + length, size) - np.maximum(starts, 0))
    return total * constant(1 / reduce(np.multiply.outer, element_counts)[..., None], x.dtype)


# attrs: the fields of a WindowGeometry
MAX_POOL = ArrayOp(
    "max_pool",
    None,
    _differentiate_max_pool,
    decompose=lambda y: _build_max_pool_windows(y).max(_get_window_axes(y)),
    build=lambda shape, attrs, x: max_pool(x, *attrs),
)
AVERAGE_POOL = ArrayOp(
    "average_pool",
    None,
    differentiate_decomposition,
    decompose=_decompose_average_pool,
    build=lambda shape, attrs, x: average_pool(x, *attrs),
)


def _build_pooling(op: ArrayOp, x: Expr, size: Sizes, stride: Sizes | None, padding: Padding) -> Expr:
    geometry = WindowGeometry.from_arguments(x.shape, size, size if stride is None else stride, padding)
    if any(max(pair) >= length for pair, length in zip(geometry.padding, geometry.window, strict=True)):
        raise InputError(f"padding must be less than the window size {geometry.window}, not {padding!r}.")
    shape = (x.shape[0], *geometry.compute_output_sizes(x.shape), x.shape[-1])
    return intern_node(op, (x,), tuple(geometry), shape, x.dtype)


def _is_nondecreasing(op: Any) -> bool:
    return (
        isinstance(op, Unary)
        and op.domain == (-INF, INF)
        and op.period is None
        and all(piece.monotone != DECREASING for piece in op.pieces)
    )


def max_pool(x: Any, size: Sizes, stride: Sizes | None = None, padding: Padding = "valid") -> Expr:
    """Return the maximum of each window of `size` in `x`, of shape (batch, *spatial, channels).

    `stride` defaults to `size`, and `padding` is as in `convolve`. Padding is never the maximum. At a tie,
    the first maximum receives the gradient.
    """
    array = as_expr(x)
    # A nondecreasing activation and a bias commute with the maximum, and apply to fewer elements after it.
    if _is_nondecreasing(array.op):
        pooled = max_pool(array.inputs[0], size, stride, padding)
        return intern_node(array.op, (pooled,), (), pooled.shape, array.dtype)
    if array.op is add and array.inputs[1].ndim <= 1 and array.inputs[0].shape == array.shape:
        return _build_pooling(MAX_POOL, array.inputs[0], size, stride, padding) + array.inputs[1]
    return _build_pooling(MAX_POOL, array, size, stride, padding)


def average_pool(x: Any, size: Sizes, stride: Sizes | None = None, padding: Padding = "valid") -> Expr:
    """Return the mean of each window of `size` in `x`, of shape (batch, *spatial, channels).

    `stride` defaults to `size`, and `padding` is as in `convolve`. The mean excludes the padding.
    """
    return _build_pooling(AVERAGE_POOL, as_expr(x), size, stride, padding)
