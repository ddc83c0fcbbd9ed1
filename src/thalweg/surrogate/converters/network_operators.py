"""Activations and normalisations that the ONNX and PyTorch converters share.

Each activation becomes a single operation where one exists, which has a much tighter relaxation than its
formula.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr, elementwise, functions

MIN_SOFTPLUS_THRESHOLD = 20
"""PyTorch's softplus switches to its asymptote at a threshold. At this one the two differ by 2e-9."""

_GATES: dict[Callable[[Expr], Expr], Callable[[Expr], Expr]] = {
    graph.silu: graph.sigmoid,
    functions.mish: lambda x: graph.tanh(graph.softplus(x)),
    functions.hardswish: functions.hardsigmoid,
}
"""Each activation is `x * gate(x)`."""


def multiply_operands(a: Any, b: Any) -> Expr:
    """Return `a * b`, as one activation if one operand is that activation's gate of the other."""
    if isinstance(a, Expr) and isinstance(b, Expr):
        for activation, build_gate in _GATES.items():
            for x, gate in (a, b), (b, a):
                if gate is build_gate(x):
                    return activation(x)
    return elementwise.multiply(a, b)


def multiply_along_axes(x: Expr, axes: tuple[int, ...] | None, keepdims: bool) -> Expr:
    """Return the product of the elements of `x` along `axes`, or along all axes for None."""
    axes = tuple(range(x.ndim)) if axes is None else tuple(axis % x.ndim for axis in axes)
    other_axes = [axis for axis in range(x.ndim) if axis not in axes]
    factors = x.transpose(*axes, *other_axes).reshape(math.prod(x.shape[axis] for axis in axes), -1)
    shape = np.empty(x.shape, bool).any(axes, keepdims=keepdims).shape
    return reduce(elementwise.multiply, factors).reshape(shape)


def apply_elu(x: Expr, alpha: float) -> Expr:
    """Return `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return functions.elu(x) if alpha == 1 else alpha * functions.elu(x) + (1 - alpha) * graph.relu(x)


def apply_celu(x: Expr, alpha: float = 1.0) -> Expr:
    """Return `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha <= 0:
        raise ValueError(f"alpha={alpha} is not positive")
    return alpha * functions.elu(x / alpha)


def apply_gelu(x: Expr, approximate: str = "none") -> Expr:
    """Return the GELU of `x`: exact, or with `approximate="tanh"` its approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate={approximate!r} is neither 'none' nor 'tanh'")
    return graph.gelu(x) if approximate == "none" else functions.gelu_tanh(x)


def apply_log_softmax(x: Expr, axis: int) -> Expr:
    """Return the logarithm of the softmax of `x` along `axis`, without underflow."""
    return x - graph.logsumexp(x, axis, keepdims=True)


def align_with_channels(parameter: Any, rank: int) -> Any:
    """Append axes to `parameter`, so that its first axis broadcasts against axis 1 of a tensor of `rank`."""
    return np.reshape(parameter, np.shape(parameter) + (1,) * (rank - 1 - np.ndim(parameter)))


def apply_batch_norm(x: Expr, *parameters: Any, epsilon: float) -> Expr:
    """Normalise `x`, with channels on axis 1. `parameters` are the scale, bias, mean and variance."""
    scale, bias, mean, variance = (align_with_channels(parameter, x.ndim) for parameter in parameters)
    normalized: Expr = (x - mean) * (scale / np.sqrt(variance + epsilon)) + bias
    return normalized


def apply_layer_norm(x: Expr, scale: Any = None, bias: Any = None, *, axis: int, epsilon: float) -> Expr:
    """Normalise `x` jointly over `axis` and all later axes."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    centered = x - x.mean(axes, keepdims=True)
    normalized: Expr = centered * ((centered**2).mean(axes, keepdims=True) + epsilon) ** -0.5
    normalized = normalized if scale is None else normalized * scale
    return normalized if bias is None else normalized + bias
