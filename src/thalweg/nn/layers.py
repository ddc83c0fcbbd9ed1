"""Layers: immutable descriptions that build a graph. The weights' values are stored in a `Model`.

Any function of an expression can be used as a layer, and compiles just as a built-in layer does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ClassVar, Self

from thalweg import graph
from thalweg.graph import Expr
from thalweg.nn.checks import require_count, require_non_negative, require_positive
from thalweg.nn.initializers import Initializer, glorot_uniform, ones, zeros
from thalweg.nn.initializers import Normal as Normal  # pickled models name them here
from thalweg.nn.initializers import he_normal as he_normal
from thalweg.nn.scope import (
    LayerShapeError,
    Scope,
    format_layer,
    format_shape,
    get_active_scope,
    name_layer_in_shape_errors,
    register_new_layer,
)
from thalweg.support.errors import InputError

MAX_UNITS = 1_000_000


def _wrap_forward(forward: Callable[..., Expr]) -> Callable[..., Expr]:
    @wraps(forward)
    def run_forward(self: "Layer", x: Any, scope: Scope, *args: Any, **kwargs: Any) -> Expr:
        with scope.enter_layer(self, x):
            return forward(self, x, scope, *args, **kwargs)

    return run_forward


class Layer(ABC):
    """The base class of layers. A subclass implements `forward`.

    Inside a network, `layer(x)` applies a layer. An instance that is applied twice shares its weights.
    """

    accepts_any_length: ClassVar[bool] = False  # whether its weights fit sequences of every length

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Wrapping `forward` instead of `__call__` shares the weights whichever of them is called.
        owner = next(base for base in cls.__mro__ if "forward" in vars(base))
        if owner is cls or not issubclass(owner, Layer):
            cls.forward = _wrap_forward(cls.forward)  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if (args or kwargs) and cls.__init__ is object.__init__:  # overriding __new__ disables this check
            raise TypeError(f"{cls.__name__}() takes no arguments")
        layer = super().__new__(cls)
        register_new_layer(layer)
        return layer

    @abstractmethod
    def forward(self, x: Any, scope: Scope) -> Expr:
        """Return the output for `x`, whose last axis holds the features. `scope` provides the weights."""

    def __call__(self, x: Any, scope: Scope | None = None) -> Expr:
        return self.forward(x, scope or get_active_scope())


Net = Callable[[Any], Expr]  # a `Layer`, or a function of an expression or of a dict of them


def require_expression(layer: Layer, x: Any) -> None:
    """Check that the input `x` of the built-in `layer` is a single expression."""
    if isinstance(x, Mapping):
        raise LayerShapeError(
            f"{format_layer(layer)} expects one array, but got a dict with the keys {list(x)}. "
            f"Select an input first, as in lambda x: x[{next(iter(x))!r}]."
        )
    if not isinstance(x, Expr):
        raise LayerShapeError(f"{format_layer(layer)} expects an expression, but got a {type(x).__name__}.")


def make_input_shape_error(layer: Net, expected: Sequence[Any], x: Expr, hint: str = "") -> LayerShapeError:
    """Return the error for an input `x` of `layer` that lacks the shape `expected`, of sizes or names."""
    return LayerShapeError(
        f"{format_layer(layer)} expects the input shape {format_shape(expected)}, "
        f"but got {format_shape(x.shape)}. {hint}".rstrip()
    )


def require_axes(layer: Layer, x: Expr, *axis_names: str) -> None:
    """Check that the input `x` of `layer` has the row axis, then one axis for each of `axis_names`."""
    require_expression(layer, x)
    if x.ndim != 1 + len(axis_names):
        hint = "If the last axis has size 1, add it with X[..., None]." if x.ndim == len(axis_names) else ""
        raise make_input_shape_error(layer, ("rows", *axis_names), x, hint)


def require_features(layer: Layer, x: Expr) -> int:
    """Return the size of the last axis of the input `x` of `layer`. That must not be the row axis."""
    require_expression(layer, x)
    if not x.shape or x.shape[-1] is graph.ROWS:
        raise make_input_shape_error(layer, ("rows", "features"), x, "Add the last axis with x[:, None].")
    return x.shape[-1]


@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """Applies `layers` in order."""

    layers: tuple[Net, ...]

    def __init__(self, *layers: Net) -> None:
        for layer in layers:
            if isinstance(layer, type) or not callable(layer):
                raise InputError(
                    f"{layer!r} is not a layer. Pass instances, as in Sequential(Dense(3), ReLU())."
                )
        object.__setattr__(self, "layers", layers)

    def forward(self, x: Any, scope: Scope) -> Any:
        for layer in self.layers:
            with name_layer_in_shape_errors(layer, x):
                x = layer.forward(x, scope) if isinstance(layer, Layer) else layer(x)
        return x


def iterate_layers(net: Net) -> Iterator[Net]:
    """Yield the layers of `net` in order, with nested `Sequential` layers flattened."""
    if type(net) is Sequential:
        for layer in net.layers:
            yield from iterate_layers(layer)
    else:
        yield net


@dataclass(frozen=True)
class Dense(Layer):
    """x @ W + b, with W of shape (inputs, units). `Dense(1)` alone is a perceptron."""

    units: int
    bias: bool = True
    init: Initializer = field(default=glorot_uniform, repr=False)

    def __post_init__(self) -> None:
        require_count("units", self.units, MAX_UNITS)

    def forward(self, x: Expr, scope: Scope) -> Expr:
        y = x @ scope.weight((require_features(self, x), int(self.units)), self.init)
        return y + scope.weight((int(self.units),), zeros) if self.bias else y


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes each value with probability `rate` and divides the rest by 1 - rate."""

    rate: float = 0.5

    def __post_init__(self) -> None:
        require_non_negative("The dropout rate", self.rate, upper_bound=1)

    def forward(self, x: Expr, scope: Scope) -> Expr:
        require_expression(self, x)
        if not scope.training or not self.rate:
            return x
        keep_mask = scope.sample_uniform(x.shape) >= scope.create_runtime_parameter(self.rate)
        return x * graph.where(keep_mask, scope.create_runtime_parameter(1 / (1 - self.rate)), 0)


@dataclass(frozen=True)
class LayerNorm(Layer):
    """(x - mean) / sqrt(variance + epsilon) over each row's features, then a learned scale and shift."""

    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        require_positive("epsilon", self.epsilon)

    def forward(self, x: Expr, scope: Scope) -> Expr:
        require_features(self, x)
        centered = x - x.mean(-1, keepdims=True)
        variance = (centered**2).mean(-1, keepdims=True)
        normalized = centered * (variance + scope.create_runtime_parameter(self.epsilon)) ** -0.5
        return normalized * scope.weight(x.shape[-1:], ones) + scope.weight(x.shape[-1:], zeros)


@dataclass(frozen=True)
class Flatten(Layer):
    """Reshapes each sample, such as an image, into a vector."""

    def forward(self, x: Expr, scope: Scope) -> Expr:
        require_expression(self, x)
        return x.reshape(x.shape[0], -1)


@dataclass(frozen=True)
class LeakyReLU(Layer):
    """x where x is positive, and `slope` times x elsewhere."""

    slope: float = 0.01

    def forward(self, x: Expr, scope: Scope) -> Expr:
        require_expression(self, x)
        return graph.leaky_relu(x, scope.create_runtime_parameter(self.slope))


@dataclass(frozen=True)
class ActivationLayer(Layer):
    """A layer without parameters that applies `function`."""

    function: ClassVar[Callable[[Expr], Expr]]

    def forward(self, x: Expr, scope: Scope) -> Expr:
        require_expression(self, x)
        return type(self).function(x)


class Sigmoid(ActivationLayer):
    function = graph.sigmoid


class Tanh(ActivationLayer):
    function = graph.tanh


class ReLU(ActivationLayer):
    function = graph.relu


class Softplus(ActivationLayer):
    function = graph.softplus


class GELU(ActivationLayer):
    function = graph.gelu


class SiLU(ActivationLayer):
    function = graph.silu


class Softmax(ActivationLayer):
    function = graph.softmax
