"""The base class of `MLPClassifier` and `MLPRegressor`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from thalweg import graph
from thalweg.graph import Expr
from thalweg.nn.checks import (
    as_input_array,
    as_sample_weights,
    is_all_finite,
    is_sparse,
    require_no_overflow,
    require_non_negative,
)
from thalweg.nn.inputs import InputFormat
from thalweg.nn.layers import Dense, Dropout, Net, Sequential
from thalweg.nn.losses import Loss, LossFunction
from thalweg.nn.mlp.lbfgs import FullBatchLoss, run_lbfgs
from thalweg.nn.mlp.schema import serialize_estimator
from thalweg.nn.mlp.stochastic import EpochLoop
from thalweg.nn.model import CompiledForwardPass, Model, select_weight_dtype
from thalweg.nn.objective import Samples, TrainingObjective, ValidationSet
from thalweg.nn.predictor import ModelSignature, Probabilities, expand_binary_probabilities
from thalweg.nn.scope import MAX_WEIGHTS
from thalweg.nn.step import DivergenceError
from thalweg.support.errors import InputError, require_within_limit
from thalweg.support.files import PathLike
from thalweg.support.model_file import write_model_file
from thalweg.support.types import Array

_ACTIVATIONS: dict[str, Net] = {
    "identity": Sequential(),
    "logistic": graph.sigmoid,
    "tanh": graph.tanh,
    "relu": graph.relu,
    "softmax": graph.softmax,
    "exp": graph.exp,
}
# Programs written for scikit-learn match this text.
_NON_FINITE_MESSAGE = (
    "Solver produced non-finite parameter weights. "
    "The input data may contain large values and need to be preprocessed. "
)
_SCORING_BLOCK_SIZE = 4096
_SMALL_BATCH_MAX_ROWS = 2
_SMALL_BATCH_MAX_COMPILED_WEIGHTS = 250_000
_VALIDATION_OPTIONS: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}
_FitArguments = tuple[Any, Any, Any]  # X, y and sample_weight, not yet validated

# The weights can be assigned at any time, so each prediction loads them into a shared forward pass.
_get_forward_pass = lru_cache(maxsize=8)(CompiledForwardPass)


def _is_finite_array(data: Any) -> bool:
    is_native = type(data) is np.ndarray and data.dtype.kind in "iuf" and data.dtype.isnative
    return is_native and data.size > 0 and data.flags.c_contiguous and is_all_finite(data)


@lru_cache(maxsize=64)
def _build_network(widths: tuple[int, ...], activation: str, dropout: float, output_activation: str) -> Net:
    hidden: list[tuple[Net, ...]] = [
        (Dense(width), _ACTIVATIONS[activation], Dropout(dropout)) for width in widths[:-1]
    ]
    return Sequential(*chain.from_iterable(hidden), Dense(widths[-1]), _ACTIVATIONS[output_activation])


@dataclass(eq=False, repr=False, kw_only=True)
class BaseMLP(BaseEstimator, ABC):  # type: ignore[misc,unused-ignore]
    """The parameters, validation and training that both estimators share. It implements `Predictor`.

    In the private methods, `incremental` is True within `partial_fit`, and `reset` is True if the call
    discards any earlier fit.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    device: str = "cpu"

    _parameter_constraints: ClassVar[dict[str, Any]]
    _model_file_kind: ClassVar[str]

    @abstractmethod
    def _infer_output_layer(self, y: Any, reset: bool, incremental: bool) -> tuple[int, str]:
        """Record or check the kind of targets in `y`. Return the output count and the output activation."""

    @abstractmethod
    def _encode_samples(self, X: Any, y: Any, sample_weight: Array | None) -> Samples:
        """Return the samples in the encoding that the loss reads."""

    @abstractmethod
    def _get_loss_function(self) -> LossFunction: ...

    @abstractmethod
    def _score_outputs(self, outputs: Array, validation_set: ValidationSet) -> float: ...

    def _rescale_loss(self, loss: float) -> float:
        """Return the mean `loss` in scikit-learn's convention."""
        return loss

    def _get_strata(self, y: Array) -> Array | None:
        return None

    def _get_weights(self) -> list[Array]:
        return [
            np.asarray(weight)
            for layer in zip(self.coefs_, self.intercepts_, strict=True)
            for weight in layer
        ]

    def _set_weights(self, weights: Sequence[Array]) -> None:
        self.coefs_: list[Array] = list(weights[::2])
        self.intercepts_: list[Array] = list(weights[1::2])

    def _get_network(self, output_activation: str, dropout: float = 0.0) -> Net:
        widths = tuple(np.shape(coef)[1] for coef in self.coefs_)
        return _build_network(widths, self.activation, dropout, output_activation)

    def _create_objective(self, samples: Samples) -> TrainingObjective:
        dtype = np.result_type(self.coefs_[0].dtype, np.float32)
        net = self._get_network("identity", self.dropout)
        return TrainingObjective.from_net(net, self._get_loss_function(), dtype, samples)

    def _compute_outputs(self, X: Any, weights: Sequence[Array], device: str | None = None) -> Array:
        net = self._get_network(self.out_activation_)
        dtype = np.result_type(X.dtype, weights[0].dtype, np.float32)
        # For a small batch, copying large weights into the compiled code's layout would dominate the time.
        device = device or self.device
        if X.size <= _SMALL_BATCH_MAX_ROWS * X.shape[1] and device == "cpu":
            if is_sparse(X) and weights[0].shape[0] > weights[0].shape[1]:
                X, weights = X @ weights[0], [np.eye(weights[0].shape[1], dtype=dtype), *weights[1:]]
            if sum(weight.size for weight in weights) > _SMALL_BATCH_MAX_COMPILED_WEIGHTS:
                device = "numpy"
        shapes = tuple(weight.shape for weight in weights)
        forward_pass = _get_forward_pass(net, InputFormat.from_data(X, net), shapes, dtype, device)
        with forward_pass.lock:
            forward_pass.load_weights(weights)
            return forward_pass(X)

    def _predict_outputs(self, X: Any) -> Array:
        if not (hasattr(self, "coefs_") and self._can_skip_validation(X)):
            check_is_fitted(self, "coefs_")
            X = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        return self._compute_outputs(X, self._get_weights())

    def _can_skip_validation(self, X: Any) -> bool:
        """Return True if scikit-learn's validation, slower than a small job, would not change `X`."""
        is_csr = is_sparse(X) and X.format == "csr"
        return (
            _is_finite_array(X.data if is_csr else X)
            and X.dtype.char in "fd"
            and X.shape[1:] == (getattr(self, "n_features_in_", None),)
            and not hasattr(self, "feature_names_in_")
        )

    def _compute_validation_score(self, weights: Sequence[Array], validation_set: ValidationSet) -> float:
        X, indices, size = validation_set.samples.X, validation_set.row_indices, _SCORING_BLOCK_SIZE
        blocks = [indices[start : start + size] for start in range(0, len(indices), size)]
        outputs = np.concatenate([self._compute_outputs(X[block], weights) for block in blocks])
        return self._score_outputs(outputs, validation_set) if np.isfinite(outputs).all() else math.nan

    def _validate_samples(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> Samples:
        if reset or not (self._can_skip_validation(X) and _is_finite_array(y) and y.shape == X.shape[:1]):
            X, y = validate_data(self, X, y, reset=reset, multi_output=True, order="C", **_VALIDATION_OPTIONS)
        y = y.toarray() if is_sparse(y) else y
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        if np.isscalar(sample_weight):
            sample_weight = np.full(len(y), sample_weight)
        if sample_weight is not None:
            sample_weight = as_sample_weights("sample_weight", sample_weight, len(y))
        # A new object for each call: callers refill their buffers, and engines may cache copies by identity.
        return Samples(X.view() if isinstance(X, np.ndarray) else X, y, sample_weight)

    def _initialize_weights(self, widths: list[int], dtype: Any, rng: np.random.RandomState) -> None:
        """Draw Glorot-uniform weights in scikit-learn's order, so that a seed gives the same values."""
        weight_count = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths))
        require_within_limit(weight_count, MAX_WEIGHTS, "weights in the network")
        weights = []
        for fan_in, fan_out in pairwise(widths):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / (fan_in + fan_out))
            weights += [
                rng.uniform(-bound, bound, shape).astype(dtype) for shape in ((fan_in, fan_out), fan_out)
            ]
        self._set_weights(weights)
        self.n_layers_, self.n_iter_, self.t_ = len(widths), 0, 0
        for attribute in ("loss_curve_", "_optimizer"):
            self.__dict__.pop(attribute, None)

    def _initialize_curves(self, has_validation_set: bool) -> None:
        """Initialise each learning curve that this call appends to, unless a warm start continues it."""
        reset = not hasattr(self, "loss_curve_")
        if reset:
            self.loss_curve_: list[float] = []
            self.loss_ = math.nan
        if reset or (getattr(self, "best_loss_", None) is None) != self.early_stopping:
            self._no_improvement_count = 0
            self.best_loss_: Any = None if self.early_stopping else math.inf
            self.validation_scores_: Any = [] if self.early_stopping else None
            self.best_validation_score_: Any = -math.inf if self.early_stopping else None
        if reset or getattr(self, "validation_loss_curve_", None) is None:
            self.validation_loss_curve_: Any = [] if has_validation_set else None

    def _split_validation_set(
        self, samples: Samples, rng: np.random.RandomState
    ) -> tuple[Array, ValidationSet]:
        training_indices, validation_indices = train_test_split(
            np.arange(len(samples.y)),
            test_size=self.validation_fraction,
            random_state=rng,
            stratify=self._get_strata(samples.y),
        )
        if len(validation_indices) < 2:
            raise InputError(
                "The validation set is too small. Increase validation_fraction, or pass X_val and y_val."
            )
        return training_indices, ValidationSet(samples, np.sort(validation_indices))

    def _get_hidden_widths(self) -> list[int]:
        widths = np.atleast_1d(self.hidden_layer_sizes)
        if widths.size and (widths.ndim > 1 or widths.dtype.kind not in "iu" or widths.min() <= 0):
            raise InputError(f"hidden_layer_sizes must be > 0 and integral, got {widths.tolist()}.")
        return [Dense(width).units for width in widths.tolist()]

    def _check_parameters(self, incremental: bool, validation: _FitArguments) -> None:
        # As in scikit-learn, later calls of partial_fit skip this: it takes longer than a small batch.
        if not (incremental and hasattr(self, "coefs_")):
            self._validate_params()
        require_non_negative("dropout", self.dropout, upper_bound=1)
        if incremental and self.early_stopping:
            raise InputError("partial_fit does not support early_stopping=True")
        X_val, y_val, sample_weight_val = validation
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise InputError("X_val and y_val must be passed together, and sample_weight_val needs both.")
        if self.solver == "lbfgs" and (self.dropout or X_val is not None):
            raise InputError("dropout and X_val need the solver 'adam' or 'sgd'.")

    def _fit_atomically(self, training: _FitArguments, validation: _FitArguments, incremental: bool) -> Self:
        """Fit on `training`. If the fit raises, restore the estimator's previous state."""
        previous_state = dict(self.__dict__)
        # Training only appends to the lists, and copying them would make repeated partial_fit quadratic.
        lengths = [(curve, len(curve)) for curve in previous_state.values() if type(curve) is list]
        try:
            self._check_parameters(incremental, validation)
            self._fit_in_place(training, validation, incremental)
        except BaseException as error:
            self.__dict__ = previous_state
            for curve, length in lengths:
                del curve[length:]
            if isinstance(error, DivergenceError):
                raise DivergenceError(error.step, _NON_FINITE_MESSAGE) from None
            raise
        return self

    def _fit_in_place(self, training: _FitArguments, validation: _FitArguments, incremental: bool) -> None:
        hidden_widths = self._get_hidden_widths()
        reset = not hasattr(self, "coefs_") or not (self.warm_start or incremental)
        unencoded = self._validate_samples(*training, reset=reset)
        output_count, activation = self._infer_output_layer(unencoded.y, reset, incremental)
        if not reset and [np.shape(coef)[1] for coef in self.coefs_] != [*hidden_widths, output_count]:
            raise InputError(
                "hidden_layer_sizes or the shape of y differs from the fitted model's. "
                "Call fit with warm_start=False."
            )
        self.n_outputs_, self.out_activation_ = output_count, activation
        samples, validation_set = self._encode_samples(*unencoded), None
        if validation[0] is not None:
            try:
                validation_set = ValidationSet.from_samples(
                    self._encode_samples(*self._validate_samples(*validation, reset=False))
                )
            except ValueError as error:
                raise InputError(f"In X_val, y_val or sample_weight_val: {error}") from error
            if validation_set.y.shape[1:] != samples.y.shape[1:]:
                raise InputError(f"y_val has the shape {validation_set.y.shape}, unlike y.")
        if isinstance(loss := self._get_loss_function(), Loss):
            loss.check_targets("y", samples.y, (output_count,))
        rng = check_random_state(self.random_state)
        if reset:
            self._initialize_weights(
                [unencoded.X.shape[1], *hidden_widths, output_count], unencoded.X.dtype, rng
            )
        self._run_solver(samples, validation_set, rng, incremental)

    def _run_solver(
        self,
        samples: Samples,
        validation_set: ValidationSet | None,
        rng: np.random.RandomState,
        incremental: bool,
    ) -> None:
        if self.solver == "lbfgs":
            loss = FullBatchLoss(self._create_objective(samples), samples, self.alpha, self.device)
            result = run_lbfgs(loss, self._get_weights(), self.max_iter, self.max_fun, self.tol)
            self._set_weights(result.weights)
            self.n_iter_, self.loss_ = (
                result.iteration_count,
                self._rescale_loss(result.loss) + result.penalty,
            )
            return
        row_order = np.arange(len(samples.y))
        if self.early_stopping and validation_set is None:
            row_order, validation_set = self._split_validation_set(samples, rng)
        self._initialize_curves(has_validation_set=validation_set is not None)
        generator = np.random.default_rng(rng)  # continues the random stream of `rng`
        EpochLoop(self, samples, row_order, validation_set, incremental).run(generator)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the network to the inputs `X` and the targets `y`, with an optional `sample_weight` per row.

        `X_val`, `y_val` and `sample_weight_val` are a validation set, which gives `validation_loss_curve_`.
        With `early_stopping`, it replaces the rows that would be held out.
        """
        return self._fit_atomically(
            (X, y, sample_weight), (X_val, y_val, sample_weight_val), incremental=False
        )

    def _check_stochastic_solver(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs the solver 'adam' or 'sgd'.")
        return True

    def as_model(self) -> Model:
        """Return the fitted network, with its output activation, as an `nn.Model`."""
        check_is_fitted(self, "coefs_")
        return Model(
            self._get_network(self.out_activation_), self._get_weights(), input_shape=self.coefs_[0].shape[:1]
        )

    def _get_output_classes(self) -> tuple[Any, ...] | None:
        """Return `ModelSignature.classes`."""
        return None

    def get_signature(self) -> ModelSignature:
        """See `Predictor`."""
        check_is_fitted(self, "coefs_")
        names, classes = getattr(self, "feature_names_in_", None), self._get_output_classes()
        weights = self._get_weights()
        return ModelSignature(
            input_shape=weights[0].shape[:1],
            dtype=select_weight_dtype(weights),
            input_names=None if names is None else tuple(map(str, names)),
            classes=classes,
            has_scalar_output=classes is None and weights[-1].size == 1,
        )

    def _convert_to_predictions(self, outputs: Probabilities) -> Probabilities:
        classes = self._get_output_classes()
        if classes is None:
            return outputs
        probabilities = expand_binary_probabilities(outputs)
        # A classifier that was fitted on a single class still has a logistic output.
        return probabilities[:, :1] if len(classes) == 1 else probabilities

    def build_prediction_graph(self, x: Expr) -> Expr:
        """See `Predictor`."""
        return self._convert_to_predictions(self.as_model()(x))

    def predict_array(self, X: Array, device: str = "cpu") -> Array:
        """See `Predictor`."""
        dtype, X = self.get_signature().dtype, as_input_array("X", X)
        require_no_overflow("X", X, dtype)
        outputs = self._compute_outputs(X.astype(dtype, copy=False), self._get_weights(), device)
        return self._convert_to_predictions(outputs)

    def save(self, path: PathLike) -> None:
        """Write the estimator to `path`, as a file that `thalweg.load` reads.

        Unlike a pickle, the file runs no code and stays readable in later releases.
        """
        self.as_model()  # raises unless the estimator is fitted and its weights are finite
        write_model_file(path, self._model_file_kind, serialize_estimator(self, self._model_file_kind))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(frozen=True)
class SummedLoss:
    """`loss` times `factor`, summed over a row's outputs, as in scikit-learn's gradients."""

    loss: LossFunction
    factor: float = 1.0

    def __call__(self, output: Expr, target: Expr) -> Expr:
        losses = self.factor * self.loss(output, target)
        return losses.sum(1, keepdims=True) if losses.ndim > 1 else losses
