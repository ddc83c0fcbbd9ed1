"""Sliding windows over the spatial axes of a channels-last array, and their geometry.

Convolution and pooling are reductions over WINDOWS, so their derivatives need only its adjoint, OVERLAP_ADD.
"""

from collections.abc import Sequence
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from thalweg.graph.expr import UINT32, ArrayOp, Expr, intern_node
from thalweg.graph.indexing import SLICE_SCATTER, scatter_slice, take_clamped
from thalweg.graph.leaves import constant
from thalweg.graph.shapes import ROWS, RowsNeededError, Shape, ShapeError
from thalweg.graph.structure import transpose
from thalweg.support.errors import InputError

Sizes = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]


class WindowGeometry(NamedTuple):
    """Each field has one entry per spatial axis. An entry of `padding` is a (before, after) pair."""

    window: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]

    @classmethod
    def from_arguments(cls, shape: Shape, window: Sizes, stride: Sizes, padding: Padding) -> "WindowGeometry":
        """Validate the arguments for an array of `shape`, which is (batch, *spatial, channels)."""
        spatial_shape = shape[1:-1]
        if len(spatial_shape) not in (1, 2):
            raise ShapeError(
                f"x must have the shape (batch, length, channels) or (batch, height, width, channels), not "
                f"{shape}."
            )
        if ROWS in shape[1:]:
            raise RowsNeededError("A window along the row axis requires a fixed row count.")
        window = _as_sizes("The window size", window, len(spatial_shape), minimum=1)
        stride = _as_sizes("stride", stride, len(spatial_shape), minimum=1)
        geometry = cls(window, stride, _resolve_padding(padding, spatial_shape, window, stride))
        if 0 in spatial_shape or min(geometry.compute_output_sizes(shape)) < 1:
            raise ShapeError(
                f"A window of size {window} does not fit the spatial shape {spatial_shape} with "
                f"padding={padding!r}."
            )
        return geometry

    def compute_output_sizes(self, shape: Shape) -> Shape:
        """Return the number of windows along each spatial axis of an array of `shape`."""
        return tuple(
            (size + sum(padding) - window) // stride + 1
            for size, window, stride, padding in zip(shape[1:-1], *self, strict=True)
        )


def _as_sizes(name: str, value: Any, count: int, minimum: int) -> Shape:
    sizes = list(value) if isinstance(value, Sequence | np.ndarray) else [value] * count
    if len(sizes) != count or not all(isinstance(size, Integral) and int(size) >= minimum for size in sizes):
        raise InputError(
            f"{name} must be an integer of at least {minimum}, or {count} of them, not {value!r}."
        )
    return tuple(map(int, sizes))


def _resolve_padding(padding: Any, spatial_shape: Shape, window: Shape, stride: Shape) -> Any:
    rank = len(window)
    if isinstance(padding, str):
        if padding == "same":
            totals = [
                max((-(-size // step) - 1) * step + length - size, 0)
                for size, length, step in zip(spatial_shape, window, stride, strict=True)
            ]
            return tuple((total // 2, total - total // 2) for total in totals)
        if padding not in ("valid", "causal"):
            raise InputError(f"padding must be 'valid', 'same', 'causal' or integers, not {padding!r}.")
        return tuple((length - 1 if padding == "causal" else 0, 0) for length in window)
    entries = list(padding) if isinstance(padding, Sequence | np.ndarray) else [padding] * rank
    if len(entries) != rank:
        raise InputError(f"padding must have one entry for each of {rank} spatial axes, not {padding!r}.")
    return tuple(_as_sizes("An entry of padding", entry, 2, minimum=0) for entry in entries)


def _make_subscript(offsets: Shape, stride: Shape, counts: Shape) -> tuple[Any, ...]:
    """Return the subscript of the element at `offsets` in every window."""
    slices = [
        slice(offset, offset + (count - 1) * step + 1, step)
        for offset, step, count in zip(offsets, stride, counts, strict=True)
    ]
    return (..., *slices, slice(None))


def _extract_windows(xp: Any, shape: Shape, attrs: tuple[Shape, Shape], x: Any) -> Any:
    window, stride = attrs
    counts = shape[-1 - 2 * len(window) : -1 - len(window)]
    elements = [x[_make_subscript(offsets, stride, counts)] for offsets in np.ndindex(window)]
    return xp.reshape(xp.stack(elements, -2), shape)


def _add_windows(xp: Any, shape: Shape, attrs: tuple[Shape, Shape], windows: Any) -> Any:
    window, stride = attrs
    counts = windows.shape[-1 - 2 * len(window) : -1 - len(window)]
    total = xp.zeros(shape, windows.dtype)
    for offsets in np.ndindex(window):
        subscript, term = _make_subscript(offsets, stride, counts), windows[(..., *offsets, slice(None))]
        if xp is np:
            total[subscript] += term
        else:
            total = total + scatter_slice(xp, shape, subscript, term)
    return total


def _decompose_windows(windows: Expr) -> Expr:
    (x,), (window, stride) = windows.inputs, windows.attrs
    first, last = x.ndim - 1 - len(window), windows.ndim - 1
    for axis in reversed(range(len(window))):
        indices = np.arange(windows.shape[first + axis])[:, None] * stride[axis] + np.arange(window[axis])
        x = take_clamped(x, constant(indices, UINT32), first + axis)
    return transpose(x, [*range(first), *range(first, last, 2), *range(first + 1, last, 2), last])


def _decompose_overlap_add(total: Expr) -> Expr:
    (windows,), (window, stride) = total.inputs, total.attrs
    first = total.ndim - 1 - len(window)
    terms = []
    for offsets in np.ndindex(window):
        slices = _make_subscript(offsets, stride, windows.shape[first : first + len(window)])[1:-1]
        selectors = (*[None] * first, *[range(s.start, s.stop, s.step) for s in slices], None)
        term = windows[(..., *offsets, slice(None))]
        terms.append(intern_node(SLICE_SCATTER, (term,), selectors, total.shape, total.dtype))
    return reduce(Expr.__add__, terms)


# (..., *spatial, channels) -> (..., *counts, *window, channels). attrs: the window's sizes, and the strides
WINDOWS: ArrayOp = ArrayOp(
    "windows",
    _extract_windows,
    lambda y, g, _: intern_node(OVERLAP_ADD, (g,), y.attrs, y.inputs[0].shape, g.dtype),
    decompose=_decompose_windows,
    batch_attrs=lambda attrs: attrs,
)
OVERLAP_ADD: ArrayOp = ArrayOp(
    "overlap_add",
    _add_windows,
    lambda y, g, _: intern_node(WINDOWS, (g,), y.attrs, y.inputs[0].shape, g.dtype),
    decompose=_decompose_overlap_add,
    batch_attrs=lambda attrs: attrs,
)


def _pad_with_zeros(x: Expr, padding: Sequence[tuple[int, int]]) -> Expr:
    sizes = list(zip(x.shape[1:-1], padding, strict=True))
    selectors = [range(before, before + size) if before or after else None for size, (before, after) in sizes]
    shape = (x.shape[0], *[size + sum(pair) for size, pair in sizes], x.shape[-1])
    return intern_node(SLICE_SCATTER, (x,), (None, *selectors, None), shape, x.dtype)


def _pad_with_edges(x: Expr, padding: Sequence[tuple[int, int]]) -> Expr:
    for axis, (before, after) in enumerate(padding, 1):
        if before or after:
            x = take_clamped(x, constant(np.arange(-before, x.shape[axis] + after).clip(0), UINT32), axis)
    return x


def build_windows(x: Expr, geometry: WindowGeometry, repeat_edges: bool = False) -> Expr:
    """Return the windows of `x`, of shape (batch, *counts, *window, channels). The padding holds zeros or,
    with `repeat_edges`, the nearest element."""
    window, stride, padding = geometry
    shape = (x.shape[0], *geometry.compute_output_sizes(x.shape), *window, x.shape[-1])
    if any(map(any, padding)):
        x = (_pad_with_edges if repeat_edges else _pad_with_zeros)(x, padding)
    return intern_node(WINDOWS, (x,), (window, stride), shape, x.dtype)
