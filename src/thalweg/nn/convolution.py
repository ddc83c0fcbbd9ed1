"""Convolution and pooling layers. The channels are the last axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.shapes import Shape
from thalweg.nn.checks import require_count
from thalweg.nn.initializers import Initializer, glorot_uniform, zeros
from thalweg.nn.layers import MAX_UNITS, Layer, make_input_shape_error, require_axes, require_expression
from thalweg.nn.scope import Scope
from thalweg.support.errors import InputError

Sizes = int | Sequence[int]  # one for all spatial axes, or one for each


def _expand_sizes(name: str, sizes: Any, rank: int) -> Shape:
    """Return the argument `name` as one positive integer for each of `rank` spatial axes."""
    entries = sizes if isinstance(sizes, list | tuple) else [sizes] * rank
    if len(entries) != rank:
        raise InputError(f"{name} must be an integer, or {rank} of them, not {sizes!r}.")
    return tuple(require_count(name, entry, MAX_UNITS) for entry in entries)


@dataclass(frozen=True)
class _Convolution(Layer):
    filters: int
    kernel_size: Sizes
    stride: Sizes = 1
    padding: Any = "valid"
    bias: bool = True
    init: Initializer = field(default=glorot_uniform, repr=False)
    _spatial_axis_names: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        require_count("filters", self.filters, MAX_UNITS)
        _expand_sizes("kernel_size", self.kernel_size, len(self._spatial_axis_names))
        _expand_sizes("stride", self.stride, len(self._spatial_axis_names))

    def forward(self, x: Expr, scope: Scope) -> Expr:
        require_axes(self, x, *self._spatial_axis_names, "channels")
        window, filters = _expand_sizes("kernel_size", self.kernel_size, x.ndim - 2), int(self.filters)
        # `init` draws a matrix with a row for each input of a filter, so that it sees the true fan-in.
        kernel = scope.weight(
            (*window, x.shape[-1], filters),
            lambda rng, shape: self.init(rng, (math.prod(shape[:-1]), filters)).reshape(shape),
        )
        y = graph.convolve(x, kernel, self.stride, self.padding)
        return y + scope.weight((filters,), zeros) if self.bias else y


class Conv1D(_Convolution):
    """A convolution of inputs of shape (rows, length, channels), with `filters` output channels.

    padding: "valid" (none), "same" (the output has ceil(length / stride) steps), "causal" (no output reads
        a later step), or the number of zeros at each end.

    The weights are the kernel, of shape (kernel_size, channels, filters), and the bias.
    """

    _spatial_axis_names = ("length",)
    accepts_any_length = True


class Conv2D(_Convolution):
    """A convolution of inputs of shape (rows, height, width, channels), with `filters` output channels.

    `kernel_size`, `stride` and `padding` are as in `Conv1D`, or pairs for the height and the width. The
    weights are the kernel, of shape (*kernel_size, channels, filters), and the bias.
    """

    _spatial_axis_names = ("height", "width")


def _count_spatial_axes(layer: Layer, x: Expr) -> int:
    require_expression(layer, x)
    if x.ndim not in (3, 4):
        hint = "A sequence has the shape (rows, length, channels)."
        raise make_input_shape_error(layer, ("rows", "height", "width", "channels"), x, hint)
    return x.ndim - 2


@dataclass(frozen=True)
class _Pooling(Layer):
    size: Sizes = 2
    stride: Sizes | None = None
    padding: Any = "valid"
    _pool: ClassVar[Callable[..., Expr]]

    def __post_init__(self) -> None:
        for name, sizes in ("size", self.size), ("stride", self.size if self.stride is None else self.stride):
            _expand_sizes(name, sizes, 1 if isinstance(sizes, list | tuple) and len(sizes) == 1 else 2)

    def forward(self, x: Expr, scope: Scope) -> Expr:
        rank = _count_spatial_axes(self, x)
        if isinstance(self.size, list | tuple) and len(self.size) != rank:
            axis_names = ("length",) if len(self.size) == 1 else ("height", "width")
            raise make_input_shape_error(self, ("rows", *axis_names, "channels"), x)
        return type(self)._pool(x, self.size, self.stride, self.padding)


class MaxPool(_Pooling):
    """The maximum of each window of `size` in a sequence or an image. `stride` defaults to `size`."""

    _pool = graph.max_pool


class AveragePool(_Pooling):
    """The mean of each window of `size`, without the `padding`. `stride` defaults to `size`."""

    _pool = graph.average_pool


@dataclass(frozen=True)
class GlobalMaxPool(Layer):
    """Each channel's maximum over a whole sequence or image."""

    def forward(self, x: Expr, scope: Scope) -> Expr:
        return graph.max(x, range(1, 1 + _count_spatial_axes(self, x)))


@dataclass(frozen=True)
class GlobalAveragePool(Layer):
    """Each channel's mean over a whole sequence or image."""

    def forward(self, x: Expr, scope: Scope) -> Expr:
        return graph.mean(x, range(1, 1 + _count_spatial_axes(self, x)))
