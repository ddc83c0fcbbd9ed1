"""PyTorch's ATen operators as graph expressions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr, elementwise, functions
from thalweg.surrogate.converters import network_operators
from thalweg.surrogate.converters.onnx_convolution import CONVOLUTION_OPERATORS


def _scale(x: Any, factor: float) -> Any:
    return x if factor == 1 else factor * x


def _convert_addmm(bias: Any, a: Any, b: Any, *, beta: float = 1, alpha: float = 1) -> Expr:
    return elementwise.add(_scale(graph.matmul(a, b), alpha), _scale(bias, beta))


def _convert_softplus(x: Expr, beta: float = 1, threshold: float = 20) -> Expr:
    if threshold < network_operators.MIN_SOFTPLUS_THRESHOLD:
        raise ValueError(
            f"it jumps at threshold={threshold:g}. Use a threshold of at least "
            f"{network_operators.MIN_SOFTPLUS_THRESHOLD}"
        )
    return graph.softplus(x) if beta == 1 else graph.softplus(beta * x) / beta


def _convert_elu(x: Expr, alpha: float = 1, scale: float = 1) -> Any:
    return _scale(network_operators.apply_elu(x, alpha), scale)


def _convert_batch_norm(
    x: Expr, scale: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, epsilon: float
) -> Expr:
    if training:
        raise ValueError("it normalises by the statistics of its input. Set track_running_stats=True")
    scale, bias = 1.0 if scale is None else scale, 0.0 if bias is None else bias
    return network_operators.apply_batch_norm(x, scale, bias, mean, variance, epsilon=epsilon)


def _convert_layer_norm(x: Expr, shape: Sequence[int], scale: Any, bias: Any, epsilon: float) -> Expr:
    return network_operators.apply_layer_norm(x, scale, bias, axis=-len(shape), epsilon=epsilon)


def _convert_reduction(
    reduction: Callable[..., Expr], x: Expr, dim: Any = None, keepdim: bool = False
) -> Expr:
    return reduction(x, tuple(np.ravel([] if dim is None else dim).tolist()) or None, keepdim)


def _repeat_for_axes(values: Sequence[int], x: Expr) -> list[int]:
    """Return one entry for each spatial axis of `x`. ATen repeats a single entry."""
    return list(values) * (x.ndim - 2 if len(values) == 1 else 1)


def _convert_convolution(
    x: Expr,
    kernel: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    if transposed:
        raise ValueError("it is a transposed convolution")
    strides, pads, dilations = (_repeat_for_axes(values, x) for values in (stride, padding, dilation))
    return CONVOLUTION_OPERATORS["Conv"](
        x, kernel, bias, auto_pad=b"NOTSET", group=groups, dilations=dilations, pads=pads * 2, strides=strides
    )


def _apply_pooling(
    name: str,
    x: Expr,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    **attributes: Any,
) -> Any:
    images = x.reshape(-1, *x.shape[-3:])  # the batch axis is optional
    window, strides, pads = (_repeat_for_axes(values, images) for values in (window, stride, padding))
    pooled = CONVOLUTION_OPERATORS[name](
        images,
        auto_pad=b"NOTSET",
        kernel_shape=window,
        strides=strides or window,
        pads=pads * 2,
        **attributes,
    )
    return pooled.reshape(*x.shape[:-2], *pooled.shape[-2:])


def _convert_max_pool(
    x: Expr, window: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil_mode: bool = False
) -> Any:
    return _apply_pooling("MaxPool", x, window, stride, padding, dilations=dilation, ceil_mode=ceil_mode)


def _convert_average_pool(
    x: Expr,
    window: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is not None:
        raise ValueError(f"divisor_override={divisor_override} is not supported")
    return _apply_pooling(
        "AveragePool", x, window, stride, padding, ceil_mode=ceil_mode, count_include_pad=count_include_pad
    )


def _convert_adaptive_pool(reduction: Callable[..., Expr], x: Expr, output_size: Sequence[int]) -> Expr:
    for count in output_size:  # each pass pools the last axis but one, and appends the result
        size = x.shape[-2]
        windows = [x[..., i * size // count : -(-(i + 1) * size // count), :] for i in range(count)]
        x = graph.stack([reduction(window, -2) for window in windows], -1)
    return x


def _convert_constant_pad(x: Expr, pad: Sequence[int], value: float = 0.0) -> Any:
    axes = [-1 - index for index in range(len(pad) // 2)]
    return CONVOLUTION_OPERATORS["Pad"](x, [*pad[::2], *pad[1::2]], value, axes, mode=b"constant")


_SAME_NAME_OPERATORS = (
    *("relu", "tanh", "sigmoid", "silu", "leaky_relu", "exp", "expm1", "log", "log1p", "log10", "sqrt"),
    *("sin", "cos", "tan", "atan", "sinh", "cosh", "erfc", "maximum", "minimum"),
)

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(graph, name) for name in _SAME_NAME_OPERATORS},
    **dict.fromkeys(("mm", "bmm"), graph.matmul),
    **dict.fromkeys(("mv", "dot"), graph.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _convert_addmm),
    "add": lambda a, b, alpha=1: elementwise.add(a, _scale(b, alpha)),
    "sub": lambda a, b, alpha=1: elementwise.subtract(a, _scale(b, alpha)),
    "rsub": lambda a, b, alpha=1: elementwise.subtract(b, _scale(a, alpha)),
    "mul": network_operators.multiply_operands,
    "div": elementwise.divide,
    "pow": graph.power,
    "neg": elementwise.negative,
    "abs": graph.absolute,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: x**-0.5,
    "erf": lambda x: 1 - graph.erfc(x),
    **dict.fromkeys(("clamp", "clamp_min"), graph.clip),
    "clamp_max": graph.minimum,
    "hardtanh": lambda x, lower=-1, upper=1: graph.clip(x, lower, upper),
    "_prelu_kernel": graph.leaky_relu,
    "elu": _convert_elu,
    "celu": network_operators.apply_celu,
    "gelu": network_operators.apply_gelu,
    "mish": functions.mish,
    "hardswish": functions.hardswish,
    "hardsigmoid": functions.hardsigmoid,
    "softplus": _convert_softplus,
    "log_sigmoid_forward": lambda x: -graph.softplus(-x),
    "_softmax": lambda x, dim, half_to_float: graph.softmax(x, dim),
    "_log_softmax": lambda x, dim, half_to_float: network_operators.apply_log_softmax(x, dim),
    "native_batch_norm": _convert_batch_norm,
    "native_layer_norm": _convert_layer_norm,
    "sum": partial(_convert_reduction, graph.sum),
    "mean": partial(_convert_reduction, graph.mean),
    "prod": partial(_convert_reduction, network_operators.multiply_along_axes),
    **dict.fromkeys(("max", "amax"), partial(_convert_reduction, graph.max)),
    **dict.fromkeys(("min", "amin"), partial(_convert_reduction, graph.min)),
    "convolution": _convert_convolution,
    "max_pool2d_with_indices": _convert_max_pool,
    "avg_pool2d": _convert_average_pool,
    "_adaptive_avg_pool2d": partial(_convert_adaptive_pool, graph.mean),
    "adaptive_max_pool2d": partial(_convert_adaptive_pool, graph.max),
    "constant_pad_nd": _convert_constant_pad,
    "cat": lambda tensors, dim=0: graph.concatenate([tensor for tensor in tensors if tensor.size], dim),
    "stack": lambda tensors, dim=0: graph.stack(tensors, dim),
    "clone": lambda x, **options: x,
    "_to_copy": lambda x, **options: x,
    "copy": lambda x, source, non_blocking=False: source,
    "fill": lambda x, value: value,
    "zero": lambda x: 0.0,
}
"""Each function takes the operator's arguments, with expressions or arrays for tensors, and returns its first
output. The in-place variant of an operator uses the same function."""

SELECTION_OPERATORS = {
    *(
        "index",
        "index_select",
        "gather",
        "flip",
        "roll",
        "repeat",
        "upsample_nearest1d",
        "upsample_nearest2d",
    ),
    *("reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d"),
}
"""Each element of their output is an element of their first argument."""

FACTORY_OPERATORS = {
    *("empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros", "new_ones", "new_full"),
}
"""They read only the shape and dtype of their first argument."""
