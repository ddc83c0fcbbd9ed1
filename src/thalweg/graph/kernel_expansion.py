"""Weighted sums of stationary kernels, and a Gaussian process's posterior variance.

Each is built from ordinary operations, between two identity nodes. Those let the solver bound it as a whole:
its weights are often large and cancel, so bounds on the single terms would be useless.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thalweg.graph import elementwise, functions
from thalweg.graph.expr import FLOAT64, ArrayOp, Expr, intern_node
from thalweg.support.types import Floats


class KernelProfile(NamedTuple):
    """A kernel k(r) of the scaled distance r, with k(0) = 1, and its feature map phi.

    `value(xp, s)` is k and `slope(xp, s)` is k'(r) / r, both of s = r^2, with the array namespace `xp`.
    """

    value: Callable[[Any, Any], Any]
    slope: Callable[[Any, Any], Any] | None = None
    """None if the kernel is not differentiable at zero."""
    curvature: float = math.inf
    """-k''(0), which bounds every second derivative."""
    remainder: tuple[float, float] = (math.inf, 1.0)
    """(c, p) such that the first-order Taylor remainder of phi has a norm of at most c r^p."""


def _decay(xp: Any, s: Any) -> Any:
    return xp.exp(-xp.sqrt(s))


RBF = KernelProfile(
    lambda xp, s: xp.exp(-0.5 * s), lambda xp, s: -xp.exp(-0.5 * s), 1.0, (math.sqrt(3) / 2, 2.0)
)
MATERN = {
    0.5: KernelProfile(_decay),
    1.5: KernelProfile(
        lambda xp, s: (1 + xp.sqrt(3 * s)) * _decay(xp, 3 * s),
        lambda xp, s: -3 * _decay(xp, 3 * s),
        3.0,
        (2 / 3 * math.sqrt(12 * math.sqrt(3)), 1.5),
    ),
    2.5: KernelProfile(
        lambda xp, s: (1 + xp.sqrt(5 * s) + 5 / 3 * s) * _decay(xp, 5 * s),
        lambda xp, s: -5 / 3 * (1 + xp.sqrt(5 * s)) * _decay(xp, 5 * s),
        5 / 3,
        (2.5, 2.0),
    ),
    math.inf: RBF,
}
"""By the smoothness nu."""


class StationaryKernel(NamedTuple):
    """`amplitude * profile(r)`, where r is the norm of a difference times `inverse_length_scales`."""

    profile: KernelProfile
    amplitude: float
    inverse_length_scales: Floats


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """A function of k(x), the vector of the summed `kernels` between x and each row of `centers`.

    With a vector of `weights` it is `k(x) @ weights`. With a matrix it is the posterior variance,
    `prior_variance - |k(x) @ weights|^2`; `weights @ weights.T` must then be the inverse of the kernel matrix
    of `centers`, to which any noise is added.
    """

    kernels: Sequence[StationaryKernel]
    centers: Floats
    weights: Floats

    @property
    def is_variance(self) -> bool:
        return self.weights.ndim == 2

    @property
    def prior_variance(self) -> float:
        return sum(kernel.amplitude for kernel in self.kernels)


def _create_marker(name: str) -> ArrayOp:
    return ArrayOp(
        name,
        lambda xp, shape, attrs, x: x,
        lambda node, cotangent, input_index: cotangent,
        decompose=lambda node: node.inputs[0],
        is_layout=True,
    )


KERNEL_INPUT = _create_marker("kernel_input")
KERNEL_OUTPUT = _create_marker("kernel_output")  # attrs: the expansion


def is_kernel_marker(expr: Expr) -> bool:
    """Return whether `expr` is one of the identity nodes around a kernel expansion."""
    return expr.op is KERNEL_INPUT or expr.op is KERNEL_OUTPUT


def apply_kernel_expansion(expansion: KernelExpansion, rows: Expr) -> Expr:
    """Return the values of `expansion`, of shape (rows,), at `rows`, of shape (rows, inputs)."""
    rows = intern_node(KERNEL_INPUT, (rows.astype(FLOAT64),), (), rows.shape, FLOAT64)
    differences = rows[:, None, :] - expansion.centers
    covariances, *others = (
        amplitude * profile.value(functions, ((differences * scales) ** 2).sum(-1))
        for profile, amplitude, scales in expansion.kernels
    )
    for other in others:
        covariances = elementwise.add(covariances, other)
    values: Expr = covariances @ np.asarray(expansion.weights, float)
    if expansion.is_variance:
        values = expansion.prior_variance - (values**2).sum(-1)
    if any(kernel.profile.slope is None for kernel in expansion.kernels):
        return values
    return intern_node(KERNEL_OUTPUT, (values,), (expansion,), values.shape, FLOAT64)
