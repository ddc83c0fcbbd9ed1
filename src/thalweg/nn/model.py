"""`Model`: a network with its weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.engines.devices import create_executable
from thalweg.engines.program import Program
from thalweg.graph import Expr
from thalweg.graph.shapes import Shape
from thalweg.nn.checks import as_finite_array, is_sparse, require_optional_count
from thalweg.nn.embedding import IndexValidator
from thalweg.nn.inputs import (
    InputFormat,
    InputShape,
    as_inputs,
    create_input_variables,
    format_input_shape,
    get_input_arrays,
    get_input_shape,
    require_inputs_fit,
)
from thalweg.nn.layers import Dense, Net, iterate_layers
from thalweg.nn.predictor import ModelSignature
from thalweg.nn.recorded import Recorded
from thalweg.nn.scope import IndexCheck, Scope, format_layer
from thalweg.support.errors import InputError
from thalweg.support.files import PathLike
from thalweg.support.fork import ForkSafeLock
from thalweg.support.memory_cache import MemoryCache
from thalweg.support.types import Array

_MAX_FORWARD_PASSES = 16  # per model; each holds a copy of the weights
_ForwardPassKey = tuple[InputFormat, str, int | None]  # with the device and the thread count


@dataclass
class History:
    """The mean loss of each epoch, without the L2 term. `history["loss"]` works too."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # the index of the lowest validation loss
    interrupted: bool = False

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def copy(self) -> "History":
        """Return a history that later epochs do not change."""
        return replace(self, loss=list(self.loss), validation_loss=list(self.validation_loss))


@dataclass(frozen=True, eq=False)
class OptimizerState:
    """What `train` needs, besides the weights and the history, to resume a run."""

    optimizer_name: str  # of its class
    learning_rates: Sequence[float]  # at fixed steps, to recognise the schedule
    split_seed: int | None  # of the validation split
    dropout_seed: int
    schedule_start: int = 0  # the step at which the schedule began
    rate_factor: float = 1.0  # from `Training.scale_learning_rate`
    epoch_count: int = 0  # after early stopping, fewer than the history has
    arrays: Sequence[Array] = field(default=(), repr=False)  # `Trainer.optimizer_state`


class CompiledForwardPass:
    """The forward pass of `net`, for inputs of `input_format` and weights of `weight_shapes` and `dtype`.

    A thread that shares it must hold `lock` while it loads weights or calls it.
    """

    def __init__(
        self,
        net: Net,
        input_format: InputFormat,
        weight_shapes: Sequence[Shape],
        dtype: Any,
        device: str,
        threads: int | None = None,
    ) -> None:
        self.lock = ForkSafeLock()
        self._input_format, self._device = input_format, device
        self._weights = [graph.variable("weight", shape, dtype) for shape in weight_shapes]
        x = create_input_variables(input_format.shape, dtype)
        scope, inputs = Scope(dtype, weight_expressions=self._weights), get_input_arrays(x)
        program = Program(self._weights, inputs, [scope.apply(net, x)], input_formats=input_format.storages)
        self._index_validator = IndexValidator(scope.index_checks, inputs)
        self._executable = create_executable(program, device, threads)

    def load_weights(self, weights: Sequence[Array]) -> None:
        """Copy `weights` into the engine, for all later calls."""
        for variable, value in zip(self._weights, weights, strict=True):
            self._executable.set(variable, value)

    def __call__(self, X: Any) -> Array:
        arrays = get_input_arrays(X)
        self._index_validator.validate("X", arrays)
        if not is_sparse(X):
            return self._executable.run(*arrays)[0]
        blocks = self._input_format.iterate_blocks(self._device, X)
        return np.concatenate([self._executable.run(*data)[0] for data, _ in blocks])


def select_weight_dtype(weights: Sequence[Array]) -> np.dtype[Any]:
    """Return float32 if all of `weights` are float32, and otherwise float64."""
    is_float32 = bool(weights) and all(weight.dtype == np.float32 for weight in weights)
    return np.dtype(np.float32 if is_float32 else np.float64)


def _get_names(input_shape: InputShape) -> set[str] | None:
    return set(input_shape) if isinstance(input_shape, dict) else None


class Model:
    """The network `net` with its `weights`. It implements `Predictor`.

    `weights` are in the order in which the layers request them: for Dense, the matrix and then the bias.
    They are read-only; construct another Model to change them. `input_shape` is the shape of one input row,
    or a dict of them for several inputs. `train` sets `optimizer_state`, and reads it to resume.

    >>> from thalweg import nn
    >>> nn.Model(nn.Dense(1), [[[2.0], [3.0]], [1.0]]).predict([[1.0, 1.0]])
    array([[6.]])
    """

    def __init__(
        self,
        net: Net,
        weights: Sequence[Any],
        history: History | None = None,
        input_shape: InputShape | None = None,
        optimizer_state: OptimizerState | None = None,
    ) -> None:
        arrays = [as_finite_array(f"weights[{index}]", weight) for index, weight in enumerate(weights)]
        self.dtype = select_weight_dtype(arrays)
        self._net, self._weights = net, tuple(array.astype(self.dtype) for array in arrays)
        for weight in self._weights:
            weight.flags.writeable = False
        self.history, self.input_shape = history or History(), input_shape
        self.optimizer_state = optimizer_state
        self._forward_passes = MemoryCache[_ForwardPassKey, CompiledForwardPass](_MAX_FORWARD_PASSES)

    @property
    def net(self) -> Net:
        return self._net

    @property
    def weights(self) -> tuple[Array, ...]:
        return self._weights

    def __repr__(self) -> str:
        return f"<Model of {self.net!r} with {sum(weight.size for weight in self.weights):,} weights>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.net, self.weights, self.history, self.input_shape, self.optimizer_state)

    def __call__(self, x: Any) -> Expr:
        """Return the model's graph on the expression `x`, in x's dtype, with the weights as constants.

        For several inputs, `x` is a dict of expressions.
        """
        return self.build_graph(x)[0]

    def build_graph(self, x: Any) -> tuple[Expr, list[IndexCheck]]:
        """Return the result of calling the model on `x`, and the conditions on its embeddings' indices."""
        if isinstance(x, Mapping):
            inputs = {name: graph.as_expr(value) for name, value in x.items()}
            dtype = np.result_type(*[value.dtype for value in inputs.values()])
            x = {name: value.astype(dtype) for name, value in inputs.items()}
        else:
            x = graph.as_expr(x)
            dtype = x.dtype
        actual, expected = get_input_shape(x), self.input_shape
        if expected is not None and actual != expected:
            is_recorded = isinstance(next(iterate_layers(self.net), None), Recorded)  # for one shape only
            if is_recorded or _get_names(actual) != _get_names(expected):
                raise self._make_shape_error(actual, expected)
        constants = [graph.constant(weight, dtype) for weight in self.weights]
        scope = Scope(dtype, weight_expressions=constants)
        return scope.apply(self.net, x), scope.index_checks

    def _accepts_shape(self, actual: InputShape, expected: InputShape) -> bool:
        """Return True if rows of the shape `actual` are as `expected`, or sequences of another length."""
        if actual == expected or isinstance(actual, dict) or isinstance(expected, dict):
            return actual == expected
        layers = iterate_layers(self.net)
        return actual[1:] == expected[1:] and any(
            getattr(layer, "accepts_any_length", False) for layer in layers
        )

    def _make_shape_error(self, actual: InputShape, expected: InputShape) -> InputError:
        layer_name = format_layer(next(iterate_layers(self.net), self.net))
        return InputError(
            f"X has the shape {format_input_shape(actual)}, but the model's first layer, {layer_name}, "
            f"expects {format_input_shape(expected)}."
        )

    def _compile_forward_pass(
        self, input_format: InputFormat, device: str, threads: int | None
    ) -> CompiledForwardPass:
        threads = require_optional_count("threads", threads)
        shapes = [weight.shape for weight in self.weights]
        forward_pass = CompiledForwardPass(self.net, input_format, shapes, self.dtype, device, threads)
        forward_pass.load_weights(self.weights)
        return forward_pass

    def predict(self, X: Any, device: str = "cpu", threads: int | None = None) -> Array:
        """Return the last layer's output for each row of `X`, with dropout disabled.

        It is computed on `device`, with at most `threads` threads.
        """
        X = as_inputs("X", X)
        if self.input_shape is not None and not self._accepts_shape(get_input_shape(X), self.input_shape):
            raise self._make_shape_error(get_input_shape(X), self.input_shape)
        require_inputs_fit("X", X, self.dtype)
        key = InputFormat.from_data(X, self._net), device, threads
        forward_pass = self._forward_passes.get_or_create(key, lambda: self._compile_forward_pass(*key))
        with forward_pass.lock:
            return forward_pass(X)

    def get_signature(self) -> ModelSignature:
        """See `Predictor`. Without `input_shape`, a leading `Dense` layer determines the shape of a row."""
        input_shape = self.input_shape
        if isinstance(input_shape, dict):
            return ModelSignature(
                (sum(map(math.prod, input_shape.values())),), self.dtype, named_shapes=input_shape
            )
        if input_shape is None and isinstance(next(iterate_layers(self.net), None), Dense):
            input_shape = self.weights[0].shape[:1]
        return ModelSignature(input_shape, self.dtype)

    def build_prediction_graph(self, x: Expr) -> Expr:
        """See `Predictor`."""
        return self(self.split_inputs(x))

    def predict_array(self, X: Array, device: str = "cpu") -> Array:
        """See `Predictor`."""
        return self.predict(self.split_inputs(X), device)

    def split_inputs(self, rows: Any) -> Any:
        """Return the network's inputs. For several, `rows` holds them flattened and concatenated."""
        if not isinstance(self.input_shape, dict):
            return rows
        inputs, start = {}, 0
        for name, shape in self.input_shape.items():
            inputs[name] = rows[:, start : start + math.prod(shape)].reshape(rows.shape[0], *shape)
            start += math.prod(shape)
        return inputs

    def save(self, path: PathLike, include_optimizer_state: bool = True) -> None:
        """Write the model to `path`, as a file that `thalweg.load` reads.

        The optimiser's state, which only resuming needs, is up to twice the size of the weights.
        """
        from thalweg.nn.schema import save_network  # deferred: the schema imports this module

        save_network(self, path, include_optimizer_state)
