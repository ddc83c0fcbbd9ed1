"""Subscripts and `take`, with their adjoint operations SLICE_SCATTER and SCATTER_ADD."""

import math
import operator
from typing import Any

import numpy as np

from thalweg.graph.elementwise import floor, where
from thalweg.graph.expr import FLOAT64, UINT32, ArrayOp, Expr, intern_node
from thalweg.graph.leaves import MASK_VARIABLE_NAME, VARIABLE, as_expr, constant
from thalweg.graph.shapes import ROWS, RowsNeededError, Shape, ShapeError, as_axis, validate_row_axis
from thalweg.graph.structure import broadcast_to, concatenate, expand_dims, reshape
from thalweg.graph.traversal import sort_topologically

# One selector per axis: an index, a range, or None for the full axis.
Selectors = tuple[int | range | None, ...]
_INTEGER_TYPES = frozenset({int, np.int64})
_MASK_PRODUCING_OPS = ("less", "less_equal", "equal", "not_equal", "logical_and", "logical_or")
_MASK_PRESERVING_OPS = {"add", "multiply", "maximum", "minimum", "max", "min", "where"}


def get_slice_arguments(selector: range | None) -> tuple[int | None, ...]:
    """Return the arguments of the `slice` that is equivalent to `selector`."""
    if selector is None:
        return (None,)
    return (
        (selector.start, selector.stop if selector.stop >= 0 else None, selector.step) if selector else (0,)
    )


def _to_subscript(selectors: Selectors) -> tuple[int | slice, ...]:
    return tuple(
        [
            selector if isinstance(selector, int) else slice(*get_slice_arguments(selector))
            for selector in selectors
        ]
    )


def _scatter_add_into_zeros(xp: Any, shape: Shape, key: Any, values: Any) -> Any:
    zeros = xp.zeros(shape, values.dtype)
    if xp is not np:
        return zeros.at[key].add(values)
    np.add.at(zeros, key, values)
    return zeros


def scatter_slice(xp: Any, shape: Shape, key: Any, values: Any) -> Any:
    """Return zeros of `shape` with `values` at the subscript `key`, which has no index arrays."""
    zeros = xp.zeros(shape, values.dtype)
    if xp is np:
        zeros[key] = values
        return zeros
    from jax import linear_transpose

    # The transpose of a slice is a padding, which XLA fuses; `at[key].set` would be a scatter.
    return linear_transpose(lambda x: x[key], zeros)(values)[0]


def _make_axis_subscript(xp: Any, axis: int, size: int, indices: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (xp.minimum(indices, size - 1),)


def _decompose_slice_scatter(scattered: Expr) -> Expr:
    """Along each sliced axis, append a zero to the input and take it for the unselected indices."""
    (x,) = scattered.inputs
    for axis, (selector, size) in enumerate(zip(scattered.attrs, scattered.shape, strict=True)):
        if selector is not None:
            x = expand_dims(x, axis) if isinstance(selector, int) else x
            indices = np.full(size, x.shape[axis])
            indices[np.atleast_1d(selector).astype(int)] = np.arange(x.shape[axis])
            zeros = broadcast_to(constant(0, x.dtype), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
            x = take_clamped(concatenate([x, zeros], axis), constant(indices, UINT32), axis)
    return x


def _build_saved_index(shape: Shape, entries: Any, x: Expr) -> Expr:
    return x[tuple(entry if isinstance(entry, int) else slice(*entry) for entry in entries)]


INDEX: ArrayOp = ArrayOp(
    "index",
    lambda xp, shape, selectors, x: x[_to_subscript(selectors)],
    lambda y, g, _: intern_node(SLICE_SCATTER, (g,), y.attrs, y.inputs[0].shape, g.dtype),
    build=_build_saved_index,
    batch_attrs=lambda selectors: (None, *selectors),
    is_layout=True,
)
# The names "unindex" and "untake" are part of the model file format.
SLICE_SCATTER: ArrayOp = ArrayOp(
    "unindex",
    lambda xp, shape, selectors, g: scatter_slice(xp, shape, _to_subscript(selectors), g),
    lambda y, g, _: intern_node(INDEX, (g,), y.attrs, y.inputs[0].shape, g.dtype),
    decompose=_decompose_slice_scatter,
    batch_attrs=INDEX.batch_attrs,
)
# The second input of TAKE and SCATTER_ADD holds uint32 indices, which are clamped to the axis.
TAKE: ArrayOp = ArrayOp(
    "take",
    lambda xp, shape, attrs, x, indices: x[_make_axis_subscript(xp, attrs[0], x.shape[attrs[0]], indices)],
    lambda y, g, input_index: (
        None if input_index else scatter_add(g, y.inputs[1], y.attrs[0], y.inputs[0].shape)
    ),
    build=lambda shape, attrs, x, indices: take_clamped(x, indices, as_axis(attrs[0], x.ndim)),
    batch_attrs=lambda attrs: (attrs[0] + 1,),
    is_layout=True,
)
SCATTER_ADD: ArrayOp = ArrayOp(
    "untake",
    lambda xp, shape, attrs, g, indices: _scatter_add_into_zeros(
        xp, shape, _make_axis_subscript(xp, attrs[0], shape[attrs[0]], indices), g
    ),
    lambda y, g, input_index: None if input_index else take_clamped(g, y.inputs[1], y.attrs[0]),
    batch_attrs=TAKE.batch_attrs,
)


def take_clamped(x: Expr, indices: Expr, axis: int) -> Expr:
    """Take the entries of `x` at `indices` along `axis`. An index past the end selects the last entry."""
    shape = validate_row_axis((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    if x.shape[axis] is ROWS:
        raise RowsNeededError("Indexing the row axis requires a fixed row count.")
    if x.shape[axis] == 0:
        raise ShapeError("Cannot take from an empty axis.")
    return intern_node(TAKE, (x, indices.astype(UINT32)), (axis,), shape, x.dtype)


def scatter_add(values: Expr, indices: Expr, axis: int, shape: Shape) -> Expr:
    """Return zeros of `shape` with `values` added at `indices` along `axis`."""
    return intern_node(SCATTER_ADD, (values, indices.astype(UINT32)), (axis,), shape, values.dtype)


def _preserves_mask(expr: Expr) -> bool:
    return expr.op.name in _MASK_PRESERVING_OPS or (isinstance(expr.op, ArrayOp) and expr.op.is_layout)


def _is_mask(expr: Expr) -> bool:
    """Return True if NumPy would give `expr` a boolean dtype."""
    masks: set[Expr] = set()
    for subexpr in sort_topologically([expr], stop=lambda e: not _preserves_mask(e)):
        value_inputs = subexpr.inputs[:1] if subexpr.op is TAKE else subexpr.inputs[subexpr.op is where :]
        produces_mask = subexpr.op.name in _MASK_PRODUCING_OPS or (
            subexpr.op is VARIABLE and subexpr.attrs[0] == MASK_VARIABLE_NAME
        )
        if produces_mask or (_preserves_mask(subexpr) and masks.issuperset(value_inputs)):
            masks.add(subexpr)
    return expr in masks


def _normalize_index(index: Expr, size: int) -> Expr:
    """Map `index` to 0..size - 1, or to NaN if it is fractional or out of range."""
    if _is_mask(index):
        raise ShapeError("Indexing by a mask gives a data-dependent shape. Use thalweg.where(mask, x, 0).")
    index = index.astype(FLOAT64) if index.dtype == UINT32 else index
    valid = (index >= -size) * (index < size) * (floor(index) == index)
    return where(valid, where(index < 0, index + size, index), math.nan)


def take(x: Any, indices: Any, axis: int | None = None) -> Expr:
    """Take the entries of `x` at `indices` along `axis`, or from the flattened `x` if `axis` is None.

    If `indices` is an expression, a fractional or out-of-range index gives NaN.
    """
    x = reshape(x, -1) if axis is None else as_expr(x)
    axis = as_axis(axis or 0, x.ndim)
    size = operator.index(x.shape[axis])
    if not isinstance(indices, Expr):
        return take_clamped(x, constant(np.arange(size)[np.asarray(indices)], UINT32), axis)
    normalized = _normalize_index(indices, size)
    valid = normalized >= 0
    taken = take_clamped(x, where(valid, normalized, 0), axis)
    return where(reshape(valid, valid.shape + (1,) * (x.ndim - axis - 1)).astype(x.dtype), taken, math.nan)


def _is_array(entry: Any) -> bool:
    return isinstance(entry, Expr | list) or (isinstance(entry, np.ndarray) and entry.ndim > 0)


def _normalize_selector(entry: Any, size: int) -> int | range | None:
    if isinstance(entry, slice):
        return None if entry == slice(None) else range(size)[entry]
    if isinstance(entry, bool):
        raise IndexError("An index cannot be True or False.")
    if isinstance(entry, str):
        raise ShapeError(f"An array has no entry named {entry!r}. For named inputs, pass a dict of arrays.")
    if not -size <= operator.index(entry) < size:
        raise IndexError(f"The index {entry} is out of range for an axis of size {size}.")
    return int(entry) % size


def _apply_advanced_index(x: Expr, entries: tuple[Any, ...]) -> Expr:
    """Return `x[entries]`, where `entries` contains arrays or expressions."""
    array_axes = [axis for axis, entry in enumerate(entries) if _is_array(entry)]
    full_slice_count = sum(isinstance(entry, slice) and entry == slice(None) for entry in entries)
    if len(array_axes) == 1 and full_slice_count == len(entries) - 1:
        entry = entries[array_axes[0]]
        if isinstance(entry, Expr) or np.ndim(entry) == 1:
            return take(x, entry, array_axes[0])
    if not any(isinstance(entry, Expr) for entry in entries):
        return take(x, np.arange(x.size).reshape(x.shape)[entries])
    if len(entries) != x.ndim or any(
        isinstance(entry, slice) or entry is None or entry is ... for entry in entries
    ):
        raise ShapeError("An expression can index one axis, as in x[:, i], or all of them, as in x[i, j].")
    flat_index = constant(0)
    for entry, size in zip(entries, x.shape, strict=True):
        index = entry if isinstance(entry, Expr) else constant(np.arange(size)[entry])
        flat_index = flat_index * size + _normalize_index(index, operator.index(size))
    return take(x, flat_index)


def apply_subscript(x: Expr, key: Any) -> Expr:
    """Return `x[key]`, with NumPy's indexing rules."""
    entries = key if type(key) is tuple else (key,)
    # Fast paths: single elements dominate in a problem that is written term by term.
    if type(key) is int and len(x.shape) == 1 and 0 <= key < x.shape[0]:
        return intern_node(INDEX, (x,), entries, (), x.dtype)
    if len(entries) == len(x.shape) > 0 and _INTEGER_TYPES.issuperset(map(type, entries)):
        return intern_node(INDEX, (x,), tuple(map(_normalize_selector, entries, x.shape)), (), x.dtype)
    if any(map(_is_array, entries)):
        return _apply_advanced_index(x, entries)
    implicit_axis_count = x.ndim - sum(entry is not None and entry is not ... for entry in entries)
    if implicit_axis_count < 0:
        raise IndexError(f"Too many indices for the shape {x.shape}.")
    ellipsis_index = entries.index(...) if ... in entries else len(entries)
    selectors: list[int | range | None] = []
    shape: list[int] = []
    new_axes: list[int] = []
    full_slices = [slice(None)] * implicit_axis_count
    for entry in (*entries[:ellipsis_index], *full_slices, *entries[ellipsis_index + 1 :]):
        if entry is None:
            new_axes.append(len(shape) + len(new_axes))
            continue
        size = x.shape[len(selectors)]
        selector = _normalize_selector(entry, size)
        selectors.append(selector)
        if not isinstance(selector, int):
            shape.append(size if selector is None else len(selector))
    if selectors.count(None) < len(selectors):
        x = intern_node(INDEX, (x,), tuple(selectors), tuple(shape), x.dtype)
    for axis in new_axes:
        x = expand_dims(x, axis)
    return x
