"""ONNX's convolution, pooling and padding operators as graph expressions.

ONNX has the channels on axis 1, and the graph's operations have them last.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr

_Padding = list[tuple[int, int]]  # before and after, for each axis


def _move_channels_last(x: Expr) -> Expr:
    if x.ndim not in (3, 4):
        raise ValueError(f"its input has the shape {x.shape}, but only 1 or 2 spatial axes are supported")
    return x.transpose(0, *range(2, x.ndim), 1)


def _move_channels_first(x: Expr) -> Expr:
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def _resolve_padding(
    sizes: Sequence[int], window: Sequence[int], strides: Sequence[int], auto_pad: bytes, pads: Any
) -> _Padding:
    """Return the padding of the spatial axes of `sizes`, from the attributes `auto_pad` and `pads`."""
    if auto_pad in (b"SAME_UPPER", b"SAME_LOWER"):
        totals = [
            max((size - 1) // stride * stride + width - size, 0)
            for size, width, stride in zip(sizes, window, strides, strict=True)
        ]
        befores = [(total + (auto_pad == b"SAME_LOWER")) // 2 for total in totals]
        return [(before, total - before) for before, total in zip(befores, totals, strict=True)]
    if auto_pad not in (b"NOTSET", b"VALID"):
        raise ValueError(f"auto_pad={auto_pad.decode()!r} is not defined")
    pads = pads if pads and auto_pad == b"NOTSET" else [0] * 2 * len(sizes)
    return list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))


def _pad_with_constant(x: Expr, padding: _Padding, value: float = 0.0) -> Expr:
    """Add `value` at the ends of each axis of `x`. A negative entry of `padding` removes elements."""
    for axis, (before, after) in enumerate(padding):
        head, tail = (
            np.full((*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]), value) for n in (before, after)
        )
        if min(before, after) < 0:
            x = x[(slice(None),) * axis + (slice(max(-before, 0), x.shape[axis] + min(after, 0)),)]
        x = graph.concatenate([part for part in (head, x, tail) if part.size], axis)
    return x


def _expand_kernel(kernel: Any, dilations: Sequence[int], group_count: int) -> Any:
    """Return `kernel` as (*window, channels, filters), with zeros between dilated taps and between groups."""
    filter_count, channels_per_group, *window = kernel.shape
    dilated_window = [(width - 1) * dilation + 1 for width, dilation in zip(window, dilations, strict=True)]
    expanded = np.zeros((*dilated_window, channels_per_group * group_count, filter_count))
    taps = expanded[tuple(slice(None, None, dilation) for dilation in dilations)]
    for index, block in enumerate(np.split(kernel, group_count)):
        channels = slice(index * channels_per_group, (index + 1) * channels_per_group)
        filters = slice(index * len(block), (index + 1) * len(block))
        taps[..., channels, filters] = np.moveaxis(block, (0, 1), (-1, -2))
    return expanded


def _convert_conv(
    x: Any,
    kernel: Any,
    bias: Any = None,
    *,
    auto_pad: bytes,
    group: int,
    dilations: Any = None,
    kernel_shape: Any = None,  # repeats the shape of `kernel`
    pads: Any = None,
    strides: Any = None,
) -> Expr:
    if isinstance(kernel, Expr):
        raise ValueError("its kernel depends on the input")
    x = _move_channels_last(graph.as_expr(x))
    unit_steps = [1] * (x.ndim - 2)
    kernel, strides = _expand_kernel(kernel, dilations or unit_steps, group), strides or unit_steps
    padding = _resolve_padding(x.shape[1:-1], kernel.shape[:-2], strides, auto_pad, pads)
    y = graph.convolve(x, kernel, strides, padding)
    return _move_channels_first(y if bias is None else y + bias)


def _count_ceil_padding(size: int, width: int, stride: int, before: int, after: int) -> int:
    """Return the further padding that completes a last window, unless that starts after the input's end."""
    last_start = -(-(before + size + after - width) // stride) * stride
    return last_start + width - (before + size + after) if last_start < before + size else 0


def _create_pooling_converter(pool: Callable[..., Expr]) -> Callable[..., Expr]:
    def convert_pooling(
        x: Expr,
        *,
        auto_pad: bytes,
        kernel_shape: Sequence[int],
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Any = None,
        pads: Any = None,
        storage_order: int = 0,  # applies to MaxPool's second output, which is not supported
        strides: Any = None,
    ) -> Expr:
        if any(dilation != 1 for dilation in dilations or ()):
            raise ValueError(f"dilations={dilations} is not supported")
        x, strides = _move_channels_last(x), strides or [1] * len(kernel_shape)
        sizes = x.shape[1:-1]
        padding = _resolve_padding(sizes, kernel_shape, strides, auto_pad, pads)
        ceil_padding = [
            _count_ceil_padding(size, width, stride, *ends) if ceil_mode else 0
            for size, width, stride, ends in zip(sizes, kernel_shape, strides, padding, strict=True)
        ]
        if count_include_pad:
            x, padding = _pad_with_constant(x, [(0, 0), *padding]), [(0, 0)] * len(sizes)
        padding = [
            (before, after + extra) for (before, after), extra in zip(padding, ceil_padding, strict=True)
        ]
        return _move_channels_first(pool(x, kernel_shape, strides, padding))

    return convert_pooling


def _convert_pad(
    x: Expr, pads: Any, constant_value: Any = None, axes: Any = None, *, mode: bytes, value: float = 0.0
) -> Expr:
    """Before opset 11, `pads` and `value` are attributes."""
    if mode != b"constant":
        raise ValueError(f"mode={mode.decode()!r} is not supported; only 'constant' is")
    padding = [(0, 0)] * x.ndim
    for index, axis in enumerate(range(x.ndim) if axes is None else axes):
        padding[axis] = int(pads[index]), int(pads[index + len(pads) // 2])
    return _pad_with_constant(x, padding, value if constant_value is None else constant_value)


CONVOLUTION_OPERATORS: dict[str, Callable[..., Any]] = {
    "Conv": _convert_conv,
    "MaxPool": _create_pooling_converter(graph.max_pool),
    "AveragePool": _create_pooling_converter(graph.average_pool),
    "GlobalMaxPool": lambda x: x.max(range(2, x.ndim), keepdims=True),
    "GlobalAveragePool": lambda x: x.mean(range(2, x.ndim), keepdims=True),
    "Pad": _convert_pad,
}
