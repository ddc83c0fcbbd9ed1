"""The training step as one graph (forward pass, backward pass, update), and the classes that execute it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any
from weakref import WeakMethod

import numpy as np

from thalweg import graph
from thalweg.engines.devices import create_executable
from thalweg.engines.program import Executable, MultiEpochExecutable, Program
from thalweg.graph import ROWS, Expr, random, runtime_parameter
from thalweg.nn.checks import is_sparse
from thalweg.nn.objective import BatchLoss, Samples, TrainingObjective, ValidationSet
from thalweg.nn.optimizers import Optimizer
from thalweg.support.errors import InputError
from thalweg.support.types import Array

_FLOAT_SCALARS = (
    "step",  # the number of completed steps
    "schedule_start",  # the value of `step` at which the schedule began
    "step_count",  # the planned number of steps from `schedule_start`, for schedules
    "rate_factor",  # multiplies the learning rate
    "loss_sum",  # over the current epoch
    "penalty_sum",  # over the current epoch, of `squared_norm`
    "squared_norm",  # of the weights that L2 regularisation applies to
    "divergence_step",  # the first step with a non-finite loss, or 0
)


class DivergenceError(InputError):
    """The loss or the weights became non-finite at `step`. `prefix` is prepended to the message."""

    def __init__(self, step: int, prefix: str = "") -> None:
        super().__init__(step, prefix)
        self.step, self.prefix = step, prefix

    def __str__(self) -> str:
        return (
            f"{self.prefix}Training stopped: the loss diverged at step {self.step}. "
            "Try a lower learning rate, or scale the inputs and targets to about unit size. "
            "A custom loss must be finite for every target and for a final partial batch."
        )


@dataclass(frozen=True)
class UpdateConfig:
    """How the weights are updated from the gradient.

    A batch's objective is the mean of its weighted losses plus l2 / 2 times the matrices' sum of squares.
    With `normalize_by_weight_sum`, scikit-learn's convention, the sum of the losses and the L2 term is
    divided by the batch's total sample weight.
    """

    optimizer: Optimizer
    l2: float = 0.0
    clip_norm: float | None = None
    normalize_by_weight_sum: bool = False


def _sum_squares(arrays: Sequence[Expr]) -> Expr:
    return reduce(Expr.__add__, [(array * array).sum() for array in arrays], graph.constant(0))


class _BatchSizeDispatcher:
    """Runs the program that `build_program` returns for each batch size, and carries the state between them.

    Unless `needs_static_size`, a single program with a symbolic row axis serves all sizes.
    """

    def __init__(
        self,
        build_program: Callable[[int], Program],
        needs_static_size: bool,
        device: str,
        threads: int | None,
    ) -> None:
        # A strong reference would form a cycle with the owner, and keep the data alive after training.
        self._build_program_reference: Any = WeakMethod(build_program)
        self._needs_static_size, self._device, self._threads = needs_static_size, device, threads
        self._executables: dict[int, Executable] = {}
        self._active: Executable | None = None
        self._pending_values: dict[Expr, Any] = {}  # set before any executable exists
        self._state_variables: Sequence[Expr] = ()
        if not needs_static_size:
            self._activate_executable(ROWS)

    def _activate_executable(self, batch_size: int) -> Executable:
        if batch_size not in self._executables:
            program: Program = self._build_program_reference()(batch_size)
            self._executables[batch_size] = create_executable(program, self._device, self._threads)
            self._state_variables = program.state_variables
        executable = self._executables[batch_size]
        if executable is not self._active:
            for variable in self._state_variables if self._active or self._pending_values else ():
                executable.set(variable, self.get_value(variable))
            self._active = executable
        return executable

    def get_multi_epoch_executable(self) -> MultiEpochExecutable | None:
        """Return the executable that serves all batch sizes, if there is one and it runs several epochs."""
        executable = self._executables.get(ROWS)
        return executable if isinstance(executable, MultiEpochExecutable) else None

    def set_value(self, variable: Expr, value: Any) -> None:
        if self._active is None:
            self._pending_values[variable] = value
        else:
            self._active.set(variable, value)

    def get_value(self, variable: Expr) -> Array:
        if self._active is None:
            value = self._pending_values.get(variable, 0)
            return np.array(np.broadcast_to(value, variable.shape), variable.dtype)
        return self._active.get(variable)

    def run_batches(self, data: Sequence[Array], row_order: Array, batch_size: int) -> None:
        if not self._needs_static_size:
            self._activate_executable(ROWS).run_batches(data, row_order, batch_size)
            return
        # The full batches, then the remainder.
        for indices in np.split(row_order, [len(row_order) - len(row_order) % batch_size]):
            if len(indices):
                self._activate_executable(min(batch_size, len(indices))).run_batches(
                    data, indices, batch_size
                )


class TrainingStep:
    """The variables and programs of one step on `objective`. It holds no values, so trainers can share it."""

    def __init__(self, objective: TrainingObjective, config: UpdateConfig) -> None:
        self.objective, self.config = objective, config
        self.scalars = {name: graph.variable(name) for name in _FLOAT_SCALARS}
        self.scalars["seed"] = graph.variable("seed", (), np.uint32)
        random_key = random.fold_in(self.scalars["seed"], self.scalars["step"].astype(np.uint32))
        self.batch_loss = BatchLoss(objective, random_key)
        self.weights = [weight.expr for weight in self.batch_loss.weights]
        self._trainable = [weight for weight in self.batch_loss.weights if weight.is_trainable]
        if not self._trainable:
            raise InputError("net has no weights to train. Add a layer such as Dense.")
        self._slots = [
            [
                graph.variable("slot", weight.expr.shape, objective.dtype)
                for _ in range(config.optimizer.slot_count)
            ]
            for weight in self._trainable
        ]
        self.optimizer_state = [self.scalars["step"], *[slot for slots in self._slots for slot in slots]]
        self.needs_static_size = self.batch_loss.needs_static_batch_size()
        self._programs: dict[int, Program] = {}

    def get_program(self, batch_size: int) -> Program:
        """Return the program for `batch_size`, which may be ROWS."""
        if batch_size not in self._programs:
            self._programs[batch_size] = self._build_program(batch_size)
        return self._programs[batch_size]

    def _build_gradients(self, loss_sum: Expr, scale: Expr) -> list[Expr]:
        config, dtype = self.config, self.objective.dtype
        l2 = runtime_parameter(config.l2, dtype)
        if config.normalize_by_weight_sum:
            l2 = l2 * scale
        # Scaling after the sum over rows avoids a separate pass for the batch's weight sum.
        unscaled = graph.build_gradients(loss_sum, [weight.expr for weight in self._trainable])
        gradients = [
            gradient * scale + l2 * weight.expr if weight.is_regularized and config.l2 else gradient * scale
            for gradient, weight in zip(unscaled, self._trainable, strict=True)
        ]
        if config.clip_norm is None:
            return gradients
        norm = graph.sqrt(_sum_squares(gradients))
        clip_factor = graph.minimum(runtime_parameter(config.clip_norm) / norm, 1).astype(dtype)
        return [gradient * clip_factor for gradient in gradients]

    def _build_program(self, batch_size: int) -> Program:
        scalars, optimizer, dtype = self.scalars, self.config.optimizer, self.objective.dtype
        batch_loss = self.batch_loss
        loss_sum, row_count = batch_loss.build_loss_sum(batch_size), graph.build_row_count(dtype)
        divisor = batch_loss.weight_sum if self.config.normalize_by_weight_sum else row_count
        scale = graph.where(divisor > 0, 1 / divisor, 0)
        step, schedule = scalars["step"], optimizer.learning_rate
        base_rate = (
            schedule(step - scalars["schedule_start"], scalars["step_count"])
            if callable(schedule)
            else runtime_parameter(schedule)
        )
        rate = scalars["rate_factor"] * base_rate
        update_rule = optimizer.build_update_rule(rate, step + 1, dtype)
        weight_decay = optimizer.build_weight_decay(rate)

        updates = dict(batch_loss.state_updates)
        gradients = self._build_gradients(loss_sum, scale)
        for weight, gradient, slots in zip(self._trainable, gradients, self._slots, strict=True):
            delta, new_slots = update_rule(gradient, slots)
            if weight.is_regularized and weight_decay is not None:
                delta = delta + weight_decay.astype(dtype) * weight.expr
            updates |= {weight.expr: weight.expr - delta, **dict(zip(slots, new_slots, strict=True))}

        rows_per_weight = (row_count * scale).astype(np.float64)
        divergence_step = scalars["divergence_step"]
        is_first_divergence = (divergence_step == 0) & ~(abs(loss_sum.astype(np.float64)) < math.inf)
        updates[step] = step + 1
        updates[scalars["loss_sum"]] = scalars["loss_sum"] + loss_sum * rows_per_weight
        updates[divergence_step] = graph.where(is_first_divergence, step + 1, divergence_step)
        if self.config.normalize_by_weight_sum:
            penalty_sum, squared_norm = scalars["penalty_sum"], scalars["squared_norm"]
            updates[penalty_sum] = penalty_sum + squared_norm * rows_per_weight
            # Summed as the new weights are written, which avoids reading them again at the next step.
            regularized = [updates[weight.expr] for weight in batch_loss.weights if weight.is_regularized]
            updates[squared_norm] = _sum_squares(regularized)
        return Program(
            [*scalars.values(), *self.weights, *self.optimizer_state[1:]],
            batch_loss.batch_inputs,
            updates=updates,
            input_formats=batch_loss.input_formats,
            flush_to_zero=True,
        )


class Trainer:
    """Runs epochs of `step`. The engine holds the weights and the optimiser state."""

    def __init__(self, step: TrainingStep, device: str = "cpu", threads: int | None = None) -> None:
        self._step, self._device = step, device
        self.objective, self.config, self.batch_loss = step.objective, step.config, step.batch_loss
        self._dispatcher = _BatchSizeDispatcher(step.get_program, step.needs_static_size, device, threads)
        self.set_scalars(rate_factor=1, step_count=1)

    def set_scalars(self, **values: float) -> None:
        """Set scalar state by name: `seed` (for dropout), or one of `_FLOAT_SCALARS`."""
        for name, value in values.items():
            self._dispatcher.set_value(self._step.scalars[name], value)

    def _get_scalar(self, name: str) -> float:
        return float(self._dispatcher.get_value(self._step.scalars[name]))

    @property
    def weights(self) -> list[Array]:
        return [np.asarray(self._dispatcher.get_value(weight)) for weight in self._step.weights]

    @weights.setter
    def weights(self, values: Sequence[Array]) -> None:
        for weight, value in zip(self._step.weights, values, strict=True):
            self._dispatcher.set_value(weight, value)
        if self.config.normalize_by_weight_sum:
            pairs = zip(values, self.batch_loss.weights, strict=True)
            regularized = [value.ravel() for value, weight in pairs if weight.is_regularized]
            self.set_scalars(squared_norm=sum(np.einsum("i,i", value, value) for value in regularized))

    @property
    def optimizer_state(self) -> list[Array]:
        """The number of completed steps, then the optimiser's slots. Assigning None resets them to zero."""
        return [np.asarray(self._dispatcher.get_value(variable)) for variable in self._step.optimizer_state]

    @optimizer_state.setter
    def optimizer_state(self, values: Sequence[Array] | None) -> None:
        variables = self._step.optimizer_state
        for variable, value in zip(variables, values or [np.zeros(())] * len(variables), strict=True):
            self._dispatcher.set_value(variable, value)
        self.set_scalars(divergence_step=0)

    def run_epoch(self, samples: Samples, row_order: Array, batch_size: int) -> float:
        """Run one step for each `batch_size` rows of `samples`, taken in `row_order`.

        Return the mean loss, without the L2 term.
        """
        self.set_scalars(loss_sum=0, penalty_sum=0)
        for data, indices in self.objective.iterate_blocks(self._device, samples, row_order, batch_size):
            self._dispatcher.run_batches(data, indices, batch_size)
        return self._require_finite_loss(self._get_scalar("loss_sum") / len(row_order))

    def supports_epoch_launches(self, samples: Samples) -> bool:
        """Return True if `run_epochs` can train on `samples`."""
        return self._dispatcher.get_multi_epoch_executable() is not None and not is_sparse(samples.X)

    def run_epochs(
        self, samples: Samples, row_orders: Array, epoch_count: int, batch_size: int
    ) -> Iterator[float]:
        """As `run_epoch` for each of the first `epoch_count` rows of `row_orders`, in one launch."""
        executable = self._dispatcher.get_multi_epoch_executable()
        assert executable is not None
        data, _ = next(self.objective.iterate_blocks(self._device, samples, None))
        loss_sums = executable.run_epochs(
            data, row_orders, epoch_count, batch_size, self._step.scalars["loss_sum"]
        )
        return map(self._require_finite_loss, (loss_sums / row_orders.shape[1]).tolist())

    def _require_finite_loss(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise DivergenceError(int(self._get_scalar("divergence_step") or self._get_scalar("step")))
        return loss

    def compute_mean_penalty(self, row_count: int) -> float:
        """Return the mean L2 term of the last epoch of `row_count` rows, with `normalize_by_weight_sum`."""
        return 0.5 * self.config.l2 * self._get_scalar("penalty_sum") / row_count

    def get_finite_weights(self) -> list[Array]:
        """Return the weights, or raise DivergenceError: no loss has been computed since the last update."""
        weights = self.weights
        if not all(np.isfinite(weight).all() for weight in weights):
            raise DivergenceError(int(self._get_scalar("step")))
        return weights


class Validator:
    """Computes the mean loss of `trainer`'s network on `validation_set`, with dropout disabled."""

    def __init__(
        self,
        trainer: Trainer,
        validation_set: ValidationSet,
        batch_size: int,
        device: str,
        threads: int | None,
    ) -> None:
        self._samples, self._row_indices = validation_set
        net, loss, dtype = trainer.objective.net, trainer.objective.loss, trainer.objective.dtype
        self._objective = TrainingObjective.from_net(net, loss, dtype, self._samples)
        self._weights = [weight.expr for weight in trainer.batch_loss.weights]
        self._batch_loss = BatchLoss(self._objective, weight_expressions=self._weights)
        self._loss_sum, self._device = graph.variable("loss_sum"), device
        needs_static_size = self._batch_loss.needs_static_batch_size()
        row_count, sample_weight = len(self._row_indices), validation_set.sample_weight
        is_batched = needs_static_size or is_sparse(self._samples.X)
        self._batch_size = batch_size if is_batched else row_count
        self._weight_sum = row_count if sample_weight is None else float(sample_weight.sum())
        if not self._weight_sum:
            raise InputError("sample_weight is zero for all the validation rows.")
        self._dispatcher = _BatchSizeDispatcher(self._build_loss_program, needs_static_size, device, threads)

    def _build_loss_program(self, batch_size: int) -> Program:
        return Program(
            [self._loss_sum, *self._weights],
            self._batch_loss.batch_inputs,
            updates={self._loss_sum: self._loss_sum + self._batch_loss.build_loss_sum(batch_size)},
            input_formats=self._batch_loss.input_formats,
            flush_to_zero=True,
        )

    def compute_loss(self, weights: Sequence[Array]) -> float:
        """Return the mean validation loss of the network with `weights`."""
        for variable, value in zip(self._weights, weights, strict=True):
            self._dispatcher.set_value(variable, value)
        self._dispatcher.set_value(self._loss_sum, 0)
        blocks = self._objective.iterate_blocks(
            self._device, self._samples, self._row_indices, self._batch_size
        )
        for data, indices in blocks:
            self._dispatcher.run_batches(data, indices, self._batch_size)
        return float(self._dispatcher.get_value(self._loss_sum)) / self._weight_sum
