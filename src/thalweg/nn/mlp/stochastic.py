"""The epoch loop of the "sgd" and "adam" solvers, with scikit-learn's stopping and learning-rate rules."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from thalweg.engines.native.shuffle import shuffle_indices
from thalweg.nn.objective import Samples, TrainingObjective, ValidationSet
from thalweg.nn.optimizers import Adam, Momentum, Nesterov, Optimizer
from thalweg.nn.step import DivergenceError, Trainer, TrainingStep, UpdateConfig, Validator
from thalweg.support.types import Array

if TYPE_CHECKING:
    from thalweg.nn.mlp.base import BaseMLP

# scikit-learn's constants.
_AUTO_BATCH_SIZE = 200
_MIN_ADAPTIVE_RATE = 1e-6
_ADAPTIVE_RATE_DIVISOR = 5
# Users' warning filters match this text.
_MAX_ITER_MESSAGE = (
    "Stochastic Optimizer: Maximum iterations ({}) reached and the optimization hasn't converged yet."
)
_TrainerArguments = tuple[TrainingObjective, UpdateConfig, str]


@dataclass
class OptimizerState:
    """The state that `partial_fit` carries from one call to the next."""

    solver: str
    learning_rate: float
    arrays: list[Array] | None = None  # `Trainer.optimizer_state`


# `partial_fit` is called often with little data, so each estimator reuses its trainer. Executables cannot
# be pickled, so the trainer is not an attribute; its entry lives as long as the estimator.
_trainers: WeakKeyDictionary[BaseMLP, tuple[_TrainerArguments, Trainer]] = WeakKeyDictionary()
# Building and lowering the graph takes longer than a small fit, and cross-validation repeats one graph.
_get_cached_step = lru_cache(maxsize=32)(TrainingStep)


def _create_trainer(mlp: BaseMLP, arguments: _TrainerArguments) -> Trainer:
    objective, config, device = arguments
    # A user's loss may read variables that have changed since it was last traced.
    create_step = _get_cached_step if isinstance(mlp.loss, str) else TrainingStep
    return Trainer(create_step(objective, config), device)


def _get_or_create_trainer(mlp: BaseMLP, arguments: _TrainerArguments) -> Trainer:
    if mlp not in _trainers or _trainers[mlp][0] != arguments:
        _trainers[mlp] = arguments, _create_trainer(mlp, arguments)
    return _trainers[mlp][1]


def _create_optimizer(mlp: BaseMLP) -> Optimizer:
    if mlp.solver == "adam":
        return Adam(mlp.learning_rate_init, mlp.beta_1, mlp.beta_2, mlp.epsilon)
    return (Nesterov if mlp.nesterovs_momentum else Momentum)(mlp.learning_rate_init, mlp.momentum)


def _resolve_batch_size(mlp: BaseMLP, row_count: int) -> int:
    if isinstance(mlp.batch_size, str):
        return min(_AUTO_BATCH_SIZE, row_count)
    if mlp.batch_size > row_count:
        warnings.warn(
            f"`batch_size` is larger than the sample size, so it is clipped to {row_count}.", stacklevel=5
        )
    return min(int(mlp.batch_size), row_count)


class EpochLoop:
    """One call of `fit`, or of `partial_fit` if `incremental`, on the rows of `samples` in `row_order`.

    It writes the weights and the learning curves to the estimator `mlp`.
    """

    def __init__(
        self,
        mlp: BaseMLP,
        samples: Samples,
        row_order: Array,
        validation_set: ValidationSet | None,
        incremental: bool,
    ) -> None:
        self.mlp, self.samples, self.row_order = mlp, samples, row_order
        self.validation_set, self.incremental = validation_set, incremental
        self.batch_size = _resolve_batch_size(mlp, len(row_order))
        objective = mlp._create_objective(samples)
        config = UpdateConfig(_create_optimizer(mlp), mlp.alpha, normalize_by_weight_sum=True)
        arguments = objective, config, mlp.device
        self.trainer = (_get_or_create_trainer if incremental else _create_trainer)(mlp, arguments)
        state = getattr(mlp, "_optimizer", None)
        if not incremental or state is None or state.solver != mlp.solver:
            state = OptimizerState(mlp.solver, float(mlp.learning_rate_init))
        self.state: OptimizerState = replace(state)  # a copy, so that a failed call leaves the original
        mlp._optimizer = self.state
        self.trainer.weights, self.trainer.optimizer_state = mlp._get_weights(), state.arrays
        self.validator = validation_set and Validator(
            self.trainer, validation_set, self.batch_size, mlp.device, None
        )
        self.best_weights = mlp._get_weights()

    def run(self, rng: np.random.Generator) -> None:
        """Train until a stopping rule applies. `rng` shuffles the rows and seeds dropout."""
        mlp = self.mlp
        if mlp.dropout:  # without dropout, the random draws are exactly scikit-learn's
            self.trainer.set_scalars(seed=int(rng.integers(2**31)))
        mlp.n_iter_ = 0
        try:
            while self._run_epoch(rng) and not self.incremental:
                if mlp.n_iter_ == mlp.max_iter:
                    warnings.warn(_MAX_ITER_MESSAGE.format(mlp.max_iter), ConvergenceWarning, stacklevel=4)
                    break
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=4)
        except DivergenceError as error:
            if not (mlp.early_stopping and mlp.validation_scores_):
                raise
            mlp.validation_scores_.append(math.nan)
            warnings.warn(f"{error} The best weights so far are kept.", ConvergenceWarning, stacklevel=4)
        has_best_weights = mlp.early_stopping and mlp.validation_scores_
        mlp._set_weights(self.best_weights if has_best_weights else self.trainer.get_finite_weights())
        self.state.arrays = self.trainer.optimizer_state

    def _run_epoch(self, rng: np.random.Generator) -> bool:
        """Run one epoch, and return True if training should continue."""
        mlp, trainer, row_count = self.mlp, self.trainer, len(self.row_order)
        if mlp.shuffle:
            shuffle_indices(self.row_order, rng)
        trainer.set_scalars(rate_factor=self.state.learning_rate / mlp.learning_rate_init)
        loss = trainer.run_epoch(self.samples, self.row_order, self.batch_size)
        mlp.loss_ = mlp._rescale_loss(loss) + trainer.compute_mean_penalty(row_count)
        mlp.loss_curve_.append(mlp.loss_)
        mlp.n_iter_ += 1
        mlp.t_ += row_count
        self._print_if_verbose(f"Iteration {mlp.n_iter_}, loss = {mlp.loss_:.8f}")
        mlp._no_improvement_count = 0 if self._update_best_score() else mlp._no_improvement_count + 1
        if mlp.solver == "sgd" and mlp.learning_rate == "invscaling":
            self.state.learning_rate = mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t
        return bool(mlp._no_improvement_count <= mlp.n_iter_no_change) or self._try_reduce_learning_rate()

    def _update_best_score(self) -> bool:
        """Record the validation results, and return True if the monitored score improved by `tol`."""
        mlp = self.mlp
        weights = self.trainer.weights if self.validator else []
        if self.validator:
            mlp.validation_loss_curve_.append(mlp._rescale_loss(self.validator.compute_loss(weights)))
        if not mlp.early_stopping:
            has_improved = bool(mlp.loss_ <= mlp.best_loss_ - mlp.tol)
            mlp.best_loss_ = min(mlp.best_loss_, mlp.loss_)
            return has_improved
        assert self.validation_set is not None
        score = mlp._compute_validation_score(weights, self.validation_set)
        mlp.validation_scores_.append(score)
        self._print_if_verbose(f"Validation score: {score:f}")
        has_improved = bool(score >= mlp.best_validation_score_ + mlp.tol)
        if score > mlp.best_validation_score_:
            mlp.best_validation_score_, self.best_weights = score, weights
        return has_improved

    def _try_reduce_learning_rate(self) -> bool:
        """On a plateau, reduce an adaptive learning rate and return True, or return False to stop."""
        mlp, state = self.mlp, self.state
        metric = "Validation score" if mlp.early_stopping else "Training loss"
        message = f"{metric} did not improve by tol={mlp.tol:f} in {mlp.n_iter_no_change} epochs."
        if (
            mlp.solver != "sgd"
            or mlp.learning_rate != "adaptive"
            or state.learning_rate <= _MIN_ADAPTIVE_RATE
        ):
            self._print_if_verbose(f"{message} Stopping.")
            return False
        state.learning_rate /= _ADAPTIVE_RATE_DIVISOR
        mlp._no_improvement_count = 0
        self._print_if_verbose(f"{message} Setting learning rate to {state.learning_rate:f}")
        return True

    def _print_if_verbose(self, message: str) -> None:
        if self.mlp.verbose:
            print(message)
