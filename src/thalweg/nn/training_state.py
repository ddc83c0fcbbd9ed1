"""The state of a training run: its history, early stopping, and the interface for callbacks."""

import math
from dataclasses import replace

from thalweg.nn.checks import require_non_negative
from thalweg.nn.model import History, Model, OptimizerState
from thalweg.nn.step import Trainer, Validator
from thalweg.support.types import Array


class Training:
    """A training run in progress. Callbacks receive it after each epoch."""

    def __init__(
        self,
        trainer: Trainer,
        validator: Validator | None,
        patience: float | None,
        state: OptimizerState,
        initial_model: Model | None,
    ) -> None:
        self.history = (
            replace(initial_model.history.copy(), interrupted=False) if initial_model else History()
        )
        self.stopped = False
        self._trainer, self._validator, self._patience, self._state = trainer, validator, patience, state
        self._initial_epoch_count = self.epoch
        self._best_loss = math.inf
        self._best_checkpoint: tuple[list[Array], OptimizerState] | None = None  # only with `patience`
        if validator and initial_model and self.epoch:
            self._restore_best_loss(validator, initial_model)

    def _restore_best_loss(self, validator: Validator, initial_model: Model) -> None:
        """Set the validation loss that the epochs of a resumed run must improve on."""
        history, state = self.history, initial_model.optimizer_state
        if self._patience:
            # Of the earlier epochs, only the one that gave `initial_model` can be returned.
            weights, history.best_epoch = self._trainer.weights, None
            epoch_count = state.epoch_count if state else self.epoch
            self._update_best_epoch(validator.compute_loss(weights), weights, epoch_count)
        elif history.best_epoch is not None:
            self._best_loss = history.validation_loss[history.best_epoch]

    @property
    def epoch(self) -> int:
        """The number of completed epochs, including those of a resumed model."""
        return len(self.history.loss)

    @property
    def model(self) -> Model:
        """A model with the current weights, from which training can be resumed."""
        return self._create_model(self._trainer.get_finite_weights(), self._capture_state(self.epoch))

    def stop(self) -> None:
        """End training after the current epoch."""
        self.stopped = True

    def scale_learning_rate(self, factor: float) -> None:
        """Multiply the learning rate of all later steps by `factor`."""
        require_non_negative("factor", factor)
        self._state = replace(self._state, rate_factor=self._state.rate_factor * factor)
        self._trainer.set_scalars(rate_factor=self._state.rate_factor)

    def _capture_state(self, epoch_count: int) -> OptimizerState:
        return replace(self._state, arrays=self._trainer.optimizer_state, epoch_count=epoch_count)

    def _create_model(self, weights: list[Array], state: OptimizerState) -> Model:
        objective = self._trainer.objective
        return Model(objective.net, weights, self.history.copy(), objective.input_format.shape, state)

    def _update_best_epoch(self, loss: float, weights: list[Array], epoch_count: int) -> None:
        if loss < self._best_loss:
            self._best_loss, self.history.best_epoch = loss, epoch_count - 1
            if self._patience:
                self._best_checkpoint = weights, self._capture_state(epoch_count)

    def _record_epoch(self, loss: float) -> None:
        """Append the training `loss` and the validation loss to the history, and apply early stopping."""
        history, epoch_index = self.history, self.epoch
        history.loss.append(loss)
        losses = history.validation_loss
        if self._validator is None:
            losses += [math.nan] * bool(losses)  # an earlier run had validation
            return
        weights = self._trainer.weights
        losses += [math.nan] * (epoch_index - len(losses))  # an earlier run had no validation
        losses.append(self._validator.compute_loss(weights))
        self._update_best_epoch(losses[-1], weights, self.epoch)
        reference_epoch = max(history.best_epoch or 0, self._initial_epoch_count - 1)
        if self._patience and epoch_index - reference_epoch >= self._patience:
            self.stop()

    def _has_best_model(self) -> bool:
        return self._best_checkpoint is not None

    def _create_final_model(self) -> Model:
        return self._create_model(*self._best_checkpoint) if self._best_checkpoint else self.model
