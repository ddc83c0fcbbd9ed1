"""`train`: argument validation and the loop over epochs."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Real
from operator import length_hint
from typing import Any

import numpy as np

from thalweg.nn.checks import (
    as_per_row_array,
    as_row_indices,
    as_sample_weights,
    require_count,
    require_no_overflow,
    require_non_negative,
    require_optional_count,
    require_positive,
)
from thalweg.nn.epochs import EpochRunner
from thalweg.nn.inputs import (
    SEVERAL_INPUTS_HINT,
    as_inputs,
    create_input_variables,
    format_input_shape,
    get_input_arrays,
    get_input_shape,
    get_row_count,
    require_inputs_fit,
)
from thalweg.nn.layers import Net
from thalweg.nn.losses import LossFunction, squared_error
from thalweg.nn.model import Model
from thalweg.nn.objective import BatchLoss, Samples, TrainingObjective, ValidationSet
from thalweg.nn.optimizers import Adam, Optimizer
from thalweg.nn.resuming import create_generators, initialize_optimizer
from thalweg.nn.step import DivergenceError, Trainer, TrainingStep, UpdateConfig, Validator
from thalweg.nn.training_state import Training
from thalweg.support.errors import InputError
from thalweg.support.progress import create_progress_bar, is_stderr_interactive
from thalweg.support.types import Array

ClassWeight = Mapping[Any, float] | str | None
ClassWeighter = Callable[[Array], Array]  # from targets to a weight per row


def _get_labels(y: Array) -> Array:
    return y.reshape(-1) if y.size == len(y) else y.argmax(1)


def _create_class_weighter(class_weight: ClassWeight, y: Array) -> ClassWeighter:
    """Validate `class_weight` against the training targets `y`, and return a function that applies it."""
    classes, counts = np.unique(_get_labels(y), return_counts=True)
    if (classes % 1).any():
        raise InputError("class_weight requires class labels in y, but y contains non-integer values.")
    if class_weight == "balanced":
        class_weight = dict(zip(classes.tolist(), len(y) / counts / len(classes), strict=True))
    if not isinstance(class_weight, Mapping) or not all(isinstance(label, Real) for label in class_weight):
        raise InputError(f"class_weight must be 'balanced' or a dict by class index, not {class_weight!r}.")
    for label, weight in class_weight.items():
        require_non_negative(f"class_weight[{label}]", weight)
        # As in scikit-learn: a class that y lacks is an error only if a class of y has no weight.
        if label not in classes and not set(classes.tolist()) <= set(class_weight):
            raise InputError(f"class_weight names the class {label}, but y contains {classes.tolist()}.")

    def get_row_weights(y: Array) -> Array:
        labels, label_indices = np.unique(_get_labels(y), return_inverse=True)
        weights = np.array([class_weight.get(label, 1.0) for label in labels.tolist()], np.float64)
        return weights[label_indices]

    return get_row_weights


def _validate_samples(names: Sequence[str], X: Any, y: Any, sample_weight: Any = None) -> Samples:
    inputs = as_inputs(names[0], X)
    row_count = get_row_count(inputs)
    if isinstance(X, list | tuple) and row_count != length_hint(y) == inputs.shape[1]:
        raise InputError(
            f"{names[0]} has {row_count} rows, but {names[1]} has {len(y)}. {SEVERAL_INPUTS_HINT}"
        )
    X, y = inputs, as_per_row_array(names[1], y, row_count)
    if sample_weight is not None:
        sample_weight = as_sample_weights(names[2], sample_weight, row_count)
    return Samples(X, y, sample_weight)


def _normalize_weights(samples: Samples, row_indices: Array, class_weighter: ClassWeighter | None) -> Samples:
    """Apply the class weights, and scale all weights so that those at `row_indices` have a mean of 1."""
    weights = samples.sample_weight
    if weights is None and class_weighter is None:
        return samples
    weights = np.ones(len(samples.y)) if weights is None else weights / weights.max()
    weights = weights * class_weighter(samples.y) if class_weighter else weights
    if not weights[row_indices].any():
        raise InputError("sample_weight and class_weight give no weight to the rows to train or validate on.")
    return samples._replace(sample_weight=weights / weights[row_indices].mean())


def _split_validation_set(
    samples: Samples, row_indices: Array, validation: Any, rng: np.random.Generator
) -> tuple[Array, ValidationSet | None]:
    """Return the indices of the training rows, and the validation set that `validation` specifies."""
    if validation is None:
        return row_indices, None
    if isinstance(validation, Sequence) and len(validation) in (2, 3):
        names = ["validation's X", "validation's y", "validation's weights"]
        provided = _validate_samples(names, *validation)
        actual, expected = ((get_input_shape(data.X), data.y.shape[1:]) for data in (provided, samples))
        if actual != expected:
            raise InputError(
                f"validation has the shapes {' and '.join(map(format_input_shape, actual))}, but X and y "
                f"have {' and '.join(map(format_input_shape, expected))}."
            )
        return row_indices, ValidationSet.from_samples(provided)
    row_count = len(row_indices)
    if not isinstance(validation, Real) or not 0 < float(validation) * row_count <= row_count - 1:
        raise InputError(
            "validation must be (X, y), (X, y, weights), or a fraction that leaves at least one training row."
        )
    validation_count = math.ceil(float(validation) * row_count)
    validation_indices, training_indices = np.split(rng.permutation(row_indices), [validation_count])
    return np.sort(training_indices), ValidationSet(samples, np.sort(validation_indices))


def _resolve_dtype(dtype: Any, net: Net | Model, X: Any) -> np.dtype[Any]:
    if dtype is None:
        has_float64 = any(array.dtype == np.float64 for array in get_input_arrays(X))
        dtype = net.dtype if isinstance(net, Model) else np.float64 if has_float64 else np.float32
    if dtype not in (np.float32, np.float64, float, "float32", "float64"):
        raise InputError(f"dtype must be float32 or float64, not {dtype!r}.")
    return np.dtype(dtype)  # type: ignore[no-any-return,unused-ignore]


def _update_progress_bar(bar: Any, training: Training) -> None:
    bar.set_postfix_str(f"loss {training.history.loss[-1]:.4g}", refresh=False)
    bar.update()


def train(
    net: Net | Model,
    X: Any,
    y: Any,
    *,
    loss: LossFunction = squared_error,
    optimizer: Optimizer = Adam(),  # noqa: B008
    epochs: int = 100,
    batch_size: int | None = 128,
    seed: int | np.random.Generator | None = None,
    l2: float = 0.0,
    clip_norm: float | None = None,
    sample_weight: Any = None,
    class_weight: ClassWeight = None,
    rows: Any = None,
    validation: Any = None,
    patience: float | None = None,
    callbacks: Sequence[Callable[[Training], object]] = (),
    shuffle: bool = True,
    progress: bool | None = None,
    dtype: Any = None,
    device: str = "cpu",
    threads: int | None = None,
) -> Model:
    """Fit `net` to the inputs `X` and the targets `y`, and return a new model.

    net: layers, or a `Model` to resume, with its weights, its history and its optimiser's state.
    X: an array, or a dict of arrays for a network with several inputs.
    batch_size: None for the full batch, 1 for stochastic gradient descent.
    l2: adds l2 / 2 times the matrices' sum of squares to the mean loss.
    clip_norm: the maximum Euclidean norm of the gradient over all weights.
    class_weight: a dict from class to weight, or "balanced".
    rows: the indices of the rows to train on, if not all; a fold then needs no copy of X.
    validation: (X, y), (X, y, weights), or the fraction of rows to hold out at random.
    patience: stop after this many epochs without a lower validation loss, and return the best weights.
        `math.inf` runs every epoch and still returns the best.
    callbacks: functions called with the `Training` after each epoch.
    progress: whether to show a progress bar; by default, on a terminal or in a notebook.
    dtype: of the weights; by default float64 for float64 X, else float32.
    threads: the maximum thread count. The same seed and threads give bit-identical results on one machine.

    Ctrl-C ends training and returns the model with its current weights.
    """
    epochs = require_count("epochs", epochs)
    batch_size = require_optional_count("batch_size", batch_size)
    threads = require_optional_count("threads", threads)
    require_non_negative("l2", l2)
    require_count("patience", 1 if patience in (None, math.inf) else patience)
    require_positive("clip_norm", 1 if clip_norm is None else clip_norm)
    if not callable(loss) or not isinstance(optimizer, Optimizer):
        raise InputError("loss must be a function such as nn.cross_entropy, and optimizer such as nn.Adam().")
    if patience is not None and validation is None:
        raise InputError("patience needs validation data. Pass validation=0.1 or validation=(X, y).")

    initial_model = net if isinstance(net, Model) else None
    previous_state = initial_model.optimizer_state if initial_model else None
    rng, split_rng, split_seed = create_generators(seed, previous_state)
    samples = _validate_samples(["X", "y", "sample_weight"], X, y, sample_weight)
    row_indices = as_row_indices("rows", rows, len(samples.y))
    row_order, validation_set = _split_validation_set(samples, row_indices, validation, split_rng)
    weighter = None if class_weight is None else _create_class_weighter(class_weight, samples.y[row_order])
    samples = _normalize_weights(samples, row_order, weighter)
    if validation_set:
        validation_set = validation_set._replace(samples=_normalize_weights(*validation_set, weighter))
    rows_per_batch = min(batch_size or len(row_order), len(row_order))

    layers = net.net if isinstance(net, Model) else net
    objective = TrainingObjective.from_net(layers, loss, _resolve_dtype(dtype, net, samples.X), samples)
    require_inputs_fit("X", samples.X, objective.dtype)
    require_no_overflow("y", samples.y, objective.dtype)
    if initial_model:  # a shape that does not match the model's weights raises, and names the layer
        initial_model(create_input_variables(get_input_shape(samples.X), objective.dtype))
    batch_loss = BatchLoss(objective)
    batch_loss.index_validator.validate("X", get_input_arrays(samples.X), row_indices)
    batch_loss.check_targets("y", samples.y)
    if validation_set:
        require_inputs_fit("validation's X", validation_set.samples.X, objective.dtype)
        batch_loss.check_targets("validation's y", validation_set.y)
        validation_arrays = get_input_arrays(validation_set.samples.X)
        batch_loss.index_validator.validate("validation's X", validation_arrays, validation_set.row_indices)

    trainer = Trainer(TrainingStep(objective, UpdateConfig(optimizer, l2, clip_norm)), device, threads)
    if initial_model:
        trainer.weights = initial_model.weights
        if epoch_count := len(initial_model.history.loss):  # the same seed must not repeat the row orders
            rng = np.random.default_rng([int(rng.integers(2**32)), epoch_count])
    else:
        trainer.weights = [weight.init(rng, weight.expr.shape) for weight in batch_loss.weights]
    step_count = epochs * math.ceil(len(row_order) / rows_per_batch)
    state = initialize_optimizer(trainer, previous_state, step_count, int(rng.integers(2**32)), split_seed)
    validator = validation_set and Validator(trainer, validation_set, rows_per_batch, device, threads)
    runner = EpochRunner(trainer, samples, row_order, rows_per_batch, rng if shuffle else None)
    losses = runner.iterate_losses(epochs, may_run_ahead=not validator and not callbacks)
    training = Training(trainer, validator, patience, state, initial_model)
    with ExitStack() as cleanup:
        if is_stderr_interactive() if progress is None else progress:
            bar = cleanup.enter_context(create_progress_bar(epochs, "training", "epoch", True))
            callbacks = [*callbacks, partial(_update_progress_bar, bar)]
        try:
            for mean_loss in losses:
                training._record_epoch(mean_loss)
                for callback in callbacks:
                    callback(training)
                if training.stopped:
                    break
        except DivergenceError as error:
            if not training._has_best_model():
                raise
            warnings.warn(f"{error} The best weights so far are kept.", stacklevel=2)
        except KeyboardInterrupt:
            training.history.interrupted = True
            warnings.warn(f"Training was interrupted after {training.epoch} epochs.", stacklevel=2)
    return training._create_final_model()
