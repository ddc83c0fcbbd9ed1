"""`Scope`: the weights, state and random numbers of a network while its layers build their graph."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from thalweg import graph
from thalweg.graph import Expr, random
from thalweg.graph.leaves import VARIABLE
from thalweg.graph.loops import find_free_indices
from thalweg.graph.shapes import RowsNeededError, Shape, ShapeError, guard_row_count
from thalweg.nn.initializers import Initializer
from thalweg.support.errors import InputError, require_within_limit

MAX_WEIGHTS = 250_000_000
_MAX_LAYER_NAME_LENGTH = 100
_active_scope: ContextVar["Scope | None"] = ContextVar("active_scope", default=None)


@dataclass(frozen=True, eq=False)
class Weight:
    """A weight array's expression in the graph, and its initialiser."""

    expr: Expr
    init: Initializer
    is_regularized: bool  # whether L2 regularisation and weight decay apply
    is_trainable: bool  # False for state, which its layer updates instead of the optimiser


class IndexCheck(NamedTuple):
    """The layer `layer_name` requires each element of `indices` to be an integer from 0 to `count` - 1."""

    indices: Expr
    index_count: int
    layer_name: str

    def find_inputs(self, inputs: Sequence[Expr]) -> list[int]:
        """Return the indices of the `inputs` that `indices` depends on; none if it needs other variables."""
        variables = {expr for expr in graph.sort_topologically([self.indices]) if expr.op is VARIABLE}
        input_indices = [index for index, variable in enumerate(inputs) if variable in variables]
        return input_indices if len(input_indices) == len(variables) else []


def format_layer(layer: Any) -> str:
    """Return the name of `layer` for a message, with its parameters if they are short."""
    if is_dataclass(layer) and len(text := repr(layer)) <= _MAX_LAYER_NAME_LENGTH:
        return text
    return str(getattr(layer, "__name__", type(layer).__name__))


def format_shape(shape: Sequence[Any] | Mapping[str, Sequence[Any]]) -> str:
    """Return `shape`, whose entries are sizes or axis names, as text. A dict has a shape for each input."""
    if isinstance(shape, Mapping):
        return "{" + ", ".join(f"{name!r}: {format_shape(entry)}" for name, entry in shape.items()) + "}"
    sizes = ["rows" if size is graph.ROWS else str(size) for size in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def _format_input_shape(x: Any) -> str:
    if isinstance(x, Mapping):
        return format_shape({name: getattr(value, "shape", ()) for name, value in x.items()})
    return format_shape(x.shape) if isinstance(x, Expr) else f"of a {type(x).__name__}"


class LayerShapeError(RowsNeededError):
    """A shape error whose message already names the layer. A fixed row count might avoid it."""


@contextmanager
def name_layer_in_shape_errors(layer: Any, x: Any) -> Iterator[None]:
    """Name `layer` and its input `x` in a graph operation's shape error, or in a missing input's KeyError."""
    try:
        yield
    except ShapeError as error:
        if isinstance(error, LayerShapeError):
            raise
        message = f"{format_layer(layer)} got the input shape {_format_input_shape(x)}. {error}"
        raise LayerShapeError(message) from error
    except KeyError as error:
        if not isinstance(x, Mapping):
            raise
        raise LayerShapeError(
            f"{format_layer(layer)} reads the input {error}, but X has only {list(x)}."
        ) from error


@dataclass(eq=False)
class _LayerRecord:
    """What `layer` requested in its first call. Later calls receive the same, in the same order."""

    layer: Any
    weight_indices: list[int] = field(default_factory=list)
    children: list["_LayerRecord"] = field(default_factory=list)


@dataclass
class _CallFrame:
    """A call of `layer` on `x` that is in progress, with the number of weights and calls so far."""

    layer: Any
    x: Any
    record: _LayerRecord
    weight_count: int = 0
    child_count: int = 0


def get_active_scope() -> "Scope":
    """Return the scope of the network that is being built."""
    scope = _active_scope.get()
    if scope is None:
        raise InputError(
            "A layer can be called only inside a network, because it holds no weights. "
            "Pass it to nn.train, or call an nn.Model."
        )
    return scope


def register_new_layer(layer: Any) -> None:
    """Record that `layer` was constructed while a network is being built, if one is."""
    if scope := _active_scope.get():
        scope._transient_layers[id(layer)] = layer


class Scope:
    """Provides weights, runtime parameters and random numbers to layers while they build their graph.

    dtype: the floating-point type of the weights.
    random_key: the key of the training step's random numbers. None builds the graph for prediction.
    weight_expressions: the expressions that `weight` and `state` return, in order. By default they create
        variables.
    """

    def __init__(
        self, dtype: Any, random_key: Expr | None = None, weight_expressions: Sequence[Expr] | None = None
    ) -> None:
        self.dtype = np.dtype(dtype)
        self.training = random_key is not None
        self.weights: list[Weight] = []
        self.state_updates: dict[int, Expr] = {}  # by index into `weights`
        self.index_checks: list[IndexCheck] = []
        self._random_key, self._weight_expressions = random_key, weight_expressions
        self._draw_count, self._parameter_count = 0, 0
        self._state_indices: dict[Expr, int] = {}
        self._state_owners: dict[int, Any] = {}  # the layer that makes each of `state_updates`
        # By the layer's id, since equal layers have separate weights. The entry keeps the layer alive.
        self._records: dict[int, tuple[Any, _LayerRecord]] = {}
        self._transient_layers: dict[int, Any] = {}  # by id: those constructed during the build
        self._frames = [_CallFrame(None, None, _LayerRecord(None))]

    def weight(self, shape: Shape, init: Initializer, regularize: bool | None = None) -> Expr:
        """Return the layer's next trainable array, which has `shape` and is initialised by `init`.

        `regularize` selects L2 regularisation and weight decay; by default, for matrices but not vectors.
        """
        is_regularized = len(shape) > 1 if regularize is None else regularize
        return self.weights[self._request_weight(tuple(shape), init, is_regularized, True)].expr

    def state(self, shape: Shape, init: Initializer) -> Expr:
        """Return the layer's next non-trainable array, such as a running mean. See `update_state`."""
        index = self._request_weight(tuple(shape), init, False, False)
        value = self.state_updates.get(index, self.weights[index].expr)
        self._state_indices[value] = index
        return value

    def update_state(self, state: Expr, value: Expr) -> None:
        """Assign `value` to `state`, a result of `Scope.state`, in each training step."""
        if state not in self._state_indices:
            raise InputError("The first argument of update_state must be a result of scope.state.")
        if value.shape != state.shape:
            raise ShapeError(f"The state has the shape {state.shape}, but its new value has {value.shape}.")
        if self.training:
            self.state_updates[self._state_indices[state]] = graph.stop_gradient(value.astype(self.dtype))
            self._state_owners[self._state_indices[state]] = self._frames[-1].layer

    def _require_updates_outside_loops(self) -> None:
        free_indices = find_free_indices(list(self.state_updates.values()))
        for index, value in self.state_updates.items():
            if free_indices[value]:
                raise InputError(
                    f"{format_layer(self._state_owners[index])} cannot update its state in the step function "
                    "of scan. Apply it before or after scan, or use a Python loop."
                )

    def _request_weight(
        self, shape: Shape, init: Initializer, is_regularized: bool, is_trainable: bool
    ) -> int:
        """Return the index into `weights` of the current layer's next array, which its first call creates."""
        frame = self._frames[-1]
        indices = frame.record.weight_indices
        is_shared = frame.weight_count < len(indices)
        if not is_shared:
            indices.append(len(self.weights))
            self.weights.append(Weight(self._create_expression(shape), init, is_regularized, is_trainable))
        index = indices[frame.weight_count]
        frame.weight_count += 1
        if self.weights[index].expr.shape != shape:
            raise self._make_mismatch_error(index, shape, is_shared)
        return index

    def _create_expression(self, shape: Shape) -> Expr:
        index, provided = len(self.weights), self._weight_expressions
        self._parameter_count += math.prod(shape)
        require_within_limit(self._parameter_count, MAX_WEIGHTS, "or more weights in the network")
        if provided is None:
            return graph.variable(f"weights[{index}]", shape, self.dtype)
        if index >= len(provided):
            layer_name = format_layer(self._frames[-1].layer)
            raise InputError(f"{layer_name} needs weights[{index}] of shape {shape}, but it is missing.")
        return provided[index]

    def _make_mismatch_error(self, index: int, requested: Shape, is_shared: bool) -> LayerShapeError:
        frame, actual = self._frames[-1], self.weights[index].expr.shape
        differences = [(a, b) for a, b in zip(requested, actual, strict=False) if a != b]
        input_shape = getattr(frame.x, "shape", ())
        message = f"{format_layer(frame.layer)} "
        if len(requested) == len(actual) and len(differences) == 1 and differences[0][:1] == input_shape[-1:]:
            expected = format_shape((*input_shape[:-1], differences[0][1]))
            message += f"expects the input shape {expected}, but got {format_shape(input_shape)}."
        else:
            message += f"got the input shape {_format_input_shape(frame.x)}."
        message += f" It needs weights[{index}] of shape {requested}, but that has the shape {actual}."
        if is_shared:
            message += " A layer that is used twice shares its weights; construct another for separate ones."
        return LayerShapeError(message)

    def create_runtime_parameter(self, value: float) -> Expr:
        """Return `value` as a runtime parameter: another value needs no recompilation."""
        return graph.runtime_parameter(value, self.dtype)

    def sample_uniform(self, shape: Shape) -> Expr:
        """Return random numbers in [0, 1) of `shape`, which are drawn again at each training step."""
        assert self._random_key is not None, "random numbers exist only in training"
        self._draw_count += 1
        return random.sample_uniform(random.fold_in(self._random_key, self._draw_count), shape, self.dtype)

    def _find_record(self, layer: Any) -> _LayerRecord:
        """Return the record of `layer`, which the current layer is about to call."""
        parent = self._frames[-1]
        siblings = parent.record.children
        earlier = siblings[parent.child_count] if parent.child_count < len(siblings) else None
        if id(layer) not in self._records:
            # A shared parent may construct `layer` again in each call of its `forward`.
            is_repeated = (
                earlier is not None
                and type(earlier.layer) is type(layer)
                and {id(earlier.layer), id(layer)} <= self._transient_layers.keys()
            )
            self._records[id(layer)] = layer, earlier if earlier and is_repeated else _LayerRecord(layer)
        _, record = self._records[id(layer)]
        if earlier is None:
            siblings.append(record)
        parent.child_count += 1
        return record

    @contextmanager
    def enter_layer(self, layer: Any, x: Any) -> Iterator[None]:
        """Attribute the weights requested within the block to `layer`, which is applied to `x`."""
        if self._frames[-1].layer is layer:  # `super().forward` continues the same call
            yield
            return
        self._frames.append(_CallFrame(layer, x, self._find_record(layer)))
        token = _active_scope.set(self)
        try:
            with name_layer_in_shape_errors(layer, x):
                yield
        finally:
            _active_scope.reset(token)
            self._frames.pop()

    def apply(self, net: Callable[[Any], Expr], x: Any) -> Expr:
        """Return the output of `net` for `x`, an expression or a dict of them.

        The network must use all `weight_expressions`.
        """
        from thalweg.nn.layers import Sequential  # deferred: the layers import this module

        with guard_row_count():
            y = Sequential(net).forward(x, self)
        if isinstance(y, Mapping):
            raise InputError(f"The network must return one array, not a dict with the keys {list(y)}.")
        y = graph.as_expr(y).astype(self.dtype)
        self._require_updates_outside_loops()
        provided = self._weight_expressions
        if provided is not None and len(provided) != len(self.weights):
            raise InputError(
                f"The network has {len(self.weights)} weights, but {len(provided)} were provided. "
                "A layer that is used twice has one set of weights."
            )
        input_shape = (next(iter(x.values())) if isinstance(x, Mapping) else x).shape
        if y.shape[:1] != input_shape[:1] and graph.ROWS in input_shape:
            raise InputError(f"The network must return one output per row, not the shape {y.shape}.")
        return y
