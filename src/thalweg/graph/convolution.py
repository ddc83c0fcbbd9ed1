"""Convolution over one or two spatial axes, channels last."""

from typing import Any

from thalweg.graph.contraction import contract
from thalweg.graph.differentiation import differentiate_decomposition
from thalweg.graph.elementwise import promote_operands
from thalweg.graph.expr import ArrayOp, Expr, intern_node
from thalweg.graph.shapes import ROWS, RowsNeededError, make_shape_error
from thalweg.graph.windows import Padding, Sizes, WindowGeometry, build_windows


def get_convolution_labels(rank: int) -> tuple[str, str, str]:
    """Return the labels of the windows, the kernel and the result, for `rank` spatial axes."""
    positions, offsets = "hw"[:rank], "ij"[:rank]
    return f"n{positions}{offsets}c", f"{offsets}cf", f"n{positions}f"


def _decompose_convolution(convolution: Expr) -> Expr:
    x, kernel = convolution.inputs
    window_labels, kernel_labels, labels = get_convolution_labels(x.ndim - 2)
    windows = build_windows(x, WindowGeometry(*convolution.attrs))
    return contract(windows, window_labels, kernel, kernel_labels, labels)


# attrs: the fields of a WindowGeometry
CONVOLVE = ArrayOp(
    "convolve",
    None,
    differentiate_decomposition,
    decompose=_decompose_convolution,
    build=lambda shape, attrs, x, kernel: convolve(x, kernel, *attrs[1:]),
)


def convolve(x: Any, kernel: Any, stride: Sizes = 1, padding: Padding = "valid") -> Expr:
    """Return the cross-correlation of `x`, of shape (batch, *spatial, channels), with `kernel`, of shape
    (*window, channels, filters). The result has the shape (batch, *spatial, filters).

    There are one or two spatial axes. `stride` is an integer, or one per spatial axis. `padding` adds zeros:
    "valid" none, "same" enough for ceil(size / stride) outputs, and "causal" window - 1 at the start. It may
    also be an integer, or one entry per spatial axis: an integer or a (before, after) pair.
    """
    x, kernel = promote_operands((x, kernel))
    if ROWS in kernel.shape:
        raise RowsNeededError("A kernel with a row axis requires a fixed row count.")
    if x.ndim in (3, 4) and (kernel.ndim != x.ndim or kernel.shape[-2] != x.shape[-1]):
        window = "length" if x.ndim == 3 else "height, width"
        raise make_shape_error(
            f"For x of shape {x.shape}, kernel must have the shape ({window}, {x.shape[-1]}, filters), not "
            f"{kernel.shape}.",
            x.shape[1:],
        )
    geometry = WindowGeometry.from_arguments(x.shape, kernel.shape[:-2], stride, padding)
    shape = (x.shape[0], *geometry.compute_output_sizes(x.shape), kernel.shape[-1])
    return intern_node(CONVOLVE, (x, kernel), tuple(geometry), shape, x.dtype)
