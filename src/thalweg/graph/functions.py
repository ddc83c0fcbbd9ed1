"""Elementary functions and activations: one record each, from which every pass derives its rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from thalweg.graph.elementwise import Elementwise, clip, maximum, minimum, multiply, negative, sign, where
from thalweg.graph.expr import Expr
from thalweg.graph.leaves import CONSTANT

INCREASING, FLAT, DECREASING = 1, 0, -1
CONVEX, LINEAR, CONCAVE = 1, 0, -1
INF, PI = math.inf, math.pi
_GELU_TANH_SCALE, _GELU_TANH_CUBIC = math.sqrt(8 / PI), 0.044715


class Piece(NamedTuple):
    """An interval, from `start` to the next piece's start, of constant monotonicity and curvature.

    `monotone` is INCREASING, FLAT or DECREASING; `curvature` is CONVEX, LINEAR or CONCAVE.
    """

    start: float
    monotone: int
    curvature: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Unary(Elementwise):
    """The record of a univariate function.

    `slope(x, y)` is its derivative at x, where y is its value. `domain` and `range` are closed intervals.
    With a `period`, `pieces` covers one period. `inverse` is provided only if the function is injective.
    With `is_activation`, the solver counts each element after a matrix product as a neuron, and searches a
    problem with enough neurons as a network.
    """

    arity: int = 1
    slope: Callable[[Expr, Expr], Expr]
    pieces: tuple[Piece, ...]
    domain: tuple[float, float] = (-INF, INF)
    range: tuple[float, float] = (-INF, INF)
    period: float | None = None
    inverse: Callable[[Expr], Expr] | None = None
    is_activation: bool = True

    @property
    def has_poles(self) -> bool:
        """Whether there is a pole in every period. The solver then bounds `value` in place of `pieces`."""
        return self.period is not None and not math.isfinite(self.range[1])

    def build_partial(self, node: Expr, input_index: int) -> Expr:
        return self.slope(node.inputs[0], node)


def _make_pieces(*pieces: tuple[float, int, int]) -> tuple[Piece, ...]:
    return tuple(Piece(*piece) for piece in pieces)


def _build_normal_cdf(x: Expr) -> Expr:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def _build_gelu_tanh_gate(x: Expr) -> Expr:
    """Return (1 + tanh(u)) / 2 as sigmoid(2 u), which does not cancel for negative `x`."""
    return sigmoid(_GELU_TANH_SCALE * x * (1 + _GELU_TANH_CUBIC * (x * x)))


def _differentiate_gelu_tanh(x: Expr, y: Expr) -> Expr:
    gate = _build_gelu_tanh_gate(x)
    return gate + y * (1 - gate) * _GELU_TANH_SCALE * (1 + 3 * _GELU_TANH_CUBIC * (x * x))


def _differentiate_mish(x: Expr, y: Expr) -> Expr:
    gate = tanh(softplus(x))
    return gate + x * sigmoid(x) * (1 - gate * gate)


def _differentiate_power(y: Expr, base: Expr, exponent: Expr) -> list[Expr | float | None]:
    if exponent.op is CONSTANT and not exponent.shape:
        p = exponent.attrs[0]
        return [None if p == 0 else 1 if p == 1 else p * (base if p == 2 else base ** (p - 1)), None]
    base_partial = exponent * base ** where(exponent == 0, 1, exponent - 1)
    return [base_partial, y * log(where(base == 0, 1, base))]


_SIGMOIDAL = _make_pieces((-INF, INCREASING, CONVEX), (0, INCREASING, CONCAVE))
_INCREASING_CONVEX = _make_pieces((-INF, INCREASING, CONVEX))
_CONVEX_WITH_MINIMUM_AT_ZERO = _make_pieces((-INF, DECREASING, CONVEX), (0, INCREASING, CONVEX))


def _make_smooth_relu_pieces(inflection: float, minimizer: float) -> tuple[Piece, ...]:
    """Return the pieces of a smooth ReLU with a minimum at `minimizer` and inflections at +-`inflection`."""
    return _make_pieces(
        (-INF, DECREASING, CONCAVE),
        (-inflection, DECREASING, CONVEX),
        (minimizer, INCREASING, CONVEX),
        (inflection, INCREASING, CONCAVE),
    )


def _make_sine_pieces(phase: float) -> tuple[Piece, ...]:
    """Return the pieces of one period of a sine with an upward zero crossing at `phase`."""
    quarters = (INCREASING, CONCAVE), (DECREASING, CONCAVE), (DECREASING, CONVEX), (INCREASING, CONVEX)
    return tuple(Piece(phase + index * PI / 2, *quarter) for index, quarter in enumerate(quarters))


# For functions that mostly occur in formulas, which the LP-based tree bounds better.
_make_elementary = partial(Unary, is_activation=False)

power = Elementwise("power", 2, _differentiate_power)

exp: Unary = _make_elementary(
    "exp", slope=lambda x, y: y, pieces=_INCREASING_CONVEX, range=(0, INF), inverse=lambda y: log(y)
)
expm1: Unary = Unary(
    "expm1", slope=lambda x, y: exp(x), pieces=_INCREASING_CONVEX, range=(-1, INF), inverse=lambda y: log1p(y)
)
log: Unary = _make_elementary(
    "log",
    slope=lambda x, y: 1 / x,
    pieces=_make_pieces((0, INCREASING, CONCAVE)),
    domain=(0, INF),
    inverse=exp,
)
log1p: Unary = _make_elementary(
    "log1p",
    slope=lambda x, y: 1 / (1 + x),
    pieces=_make_pieces((-1, INCREASING, CONCAVE)),
    domain=(-1, INF),
    inverse=expm1,
)
sqrt = _make_elementary(
    "sqrt",
    slope=lambda x, y: 0.5 / y,
    pieces=_make_pieces((0, INCREASING, CONCAVE)),
    domain=(0, INF),
    range=(0, INF),
    inverse=lambda y: y * y,
)
absolute = _make_elementary(
    "absolute", slope=lambda x, y: sign(x), pieces=_CONVEX_WITH_MINIMUM_AT_ZERO, range=(0, INF)
)
erfc = _make_elementary(
    "erfc",
    slope=lambda x, y: exp(-(x * x)) * (-2 / math.sqrt(PI)),
    pieces=_make_pieces((-INF, DECREASING, CONCAVE), (0, DECREASING, CONVEX)),
    range=(0, 2),
)

sin: Unary = Unary(
    "sin", slope=lambda x, y: cos(x), pieces=_make_sine_pieces(0), range=(-1, 1), period=2 * PI
)
cos: Unary = Unary(
    "cos", slope=lambda x, y: -sin(x), pieces=_make_sine_pieces(-PI / 2), range=(-1, 1), period=2 * PI
)
tan = _make_elementary(
    "tan",
    value=lambda x: sin(x) / cos(x),
    slope=lambda x, y: 1 + y * y,
    pieces=_make_pieces((-PI / 2, INCREASING, CONCAVE), (0, INCREASING, CONVEX)),
    period=PI,  # each period starts at a pole
)
asin = _make_elementary(
    "asin",
    slope=lambda x, y: 1 / sqrt(1 - x * x),
    pieces=_make_pieces((-1, INCREASING, CONCAVE), (0, INCREASING, CONVEX)),
    domain=(-1, 1),
    range=(-PI / 2, PI / 2),
    inverse=sin,
)
acos = _make_elementary(
    "acos",
    slope=lambda x, y: -1 / sqrt(1 - x * x),
    pieces=_make_pieces((-1, DECREASING, CONVEX), (0, DECREASING, CONCAVE)),
    domain=(-1, 1),
    range=(0, PI),
    inverse=cos,
)
atan = _make_elementary(
    "atan", slope=lambda x, y: 1 / (1 + x * x), pieces=_SIGMOIDAL, range=(-PI / 2, PI / 2), inverse=tan
)

sinh: Unary = _make_elementary(
    "sinh",
    value=lambda x: 0.5 * (expm1(x) - expm1(-x)),
    slope=lambda x, y: cosh(x),
    pieces=_make_pieces((-INF, INCREASING, CONCAVE), (0, INCREASING, CONVEX)),
)
cosh: Unary = _make_elementary(
    "cosh",
    value=lambda x: 0.5 * (exp(x) + exp(-x)),
    slope=lambda x, y: sinh(x),
    pieces=_CONVEX_WITH_MINIMUM_AT_ZERO,
    range=(1, INF),
)
tanh = Unary(
    "tanh",
    slope=lambda x, y: 1 - y * y,
    pieces=_SIGMOIDAL,
    range=(-1, 1),
    inverse=lambda y: 0.5 * (log1p(y) - log1p(-y)),
)

sigmoid = Unary(
    "sigmoid",
    value=lambda x: 1 / (1 + exp(-x)),
    slope=lambda x, y: y * (1 - y),
    pieces=_SIGMOIDAL,
    range=(0, 1),
    inverse=lambda y: log(y) - log1p(-y),
)
relu = Unary(
    "relu",
    value=lambda x: maximum(x, 0),
    slope=lambda x, y: y > 0,
    pieces=_make_pieces((-INF, FLAT, LINEAR), (0, INCREASING, LINEAR)),
    range=(0, INF),
)
softplus = Unary(
    "softplus",
    value=lambda x: maximum(x, 0) + log1p(exp(-absolute(x))),
    slope=lambda x, y: sigmoid(x),
    pieces=_INCREASING_CONVEX,
    range=(0, INF),
    inverse=lambda y: y + log(-expm1(-y)),
)
gelu = Unary(
    "gelu",
    value=lambda x: x * _build_normal_cdf(x),
    slope=lambda x, y: _build_normal_cdf(x) + x * exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * PI)),
    pieces=_make_smooth_relu_pieces(inflection=math.sqrt(2), minimizer=-0.7517915246935645),
    range=(-0.17, INF),
)
silu = Unary(
    "silu",
    value=lambda x: x * sigmoid(x),
    slope=lambda x, y: y + sigmoid(x) * (1 - y),
    pieces=_make_smooth_relu_pieces(inflection=2.3993572805154675, minimizer=-1.2784645427610738),
    range=(-0.2785, INF),
)

# Activations of other libraries' networks, for `embed`.
gelu_tanh = Unary(
    "gelu_tanh",
    value=lambda x: x * _build_gelu_tanh_gate(x),
    slope=_differentiate_gelu_tanh,
    pieces=_make_smooth_relu_pieces(inflection=1.4185040087908283, minimizer=-0.7524614220710163),
    range=(-0.1701, INF),
)
mish = Unary(
    "mish",
    value=lambda x: x * tanh(softplus(x)),
    slope=_differentiate_mish,
    pieces=_make_pieces(
        (-INF, DECREASING, CONCAVE),
        (-2.256376396360793, DECREASING, CONVEX),
        (-1.1924312145154952, INCREASING, CONVEX),
        (1.4905711794854284, INCREASING, CONCAVE),
    ),
    range=(-0.3089, INF),
)
elu = Unary(
    "elu",
    value=lambda x: maximum(x, 0) + expm1(minimum(x, 0)),
    slope=lambda x, y: exp(minimum(x, 0)),
    pieces=_INCREASING_CONVEX,
    range=(-1, INF),
    inverse=lambda y: maximum(y, 0) + log1p(minimum(y, 0)),
)
hardswish = Unary(
    "hardswish",
    value=lambda x: x * hardsigmoid(x),
    slope=lambda x, y: where(x < -3, 0, where(x < 3, x / 3 + 0.5, 1)),
    pieces=_make_pieces(
        (-INF, FLAT, LINEAR), (-3, DECREASING, CONVEX), (-1.5, INCREASING, CONVEX), (3, INCREASING, LINEAR)
    ),
    range=(-0.375, INF),
)


def hardsigmoid(x: Expr) -> Expr:
    """Return `x / 6 + 1 / 2`, clipped to [0, 1]."""
    return clip((x + 3) / 6, 0, 1)


def leaky_relu(x: Any, slope: Any = 0.01) -> Expr:
    """Return `x` where it is positive and `slope * x` elsewhere."""
    return relu(x) - multiply(slope, relu(negative(x)))


def log10(x: Any) -> Expr:
    """Return the base-10 logarithm of `x`, element-wise."""
    return log(x) * (1 / math.log(10))


def square(x: Any) -> Expr:
    """Return `x ** 2`, element-wise."""
    return power(x, 2)
