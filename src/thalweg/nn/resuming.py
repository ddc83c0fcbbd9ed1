"""The start of a training run: from zero, or from the optimiser state of an earlier run."""

import secrets
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.nn.model import OptimizerState
from thalweg.nn.optimizers import Optimizer
from thalweg.nn.step import Trainer
from thalweg.support.errors import InputError

_SCHEDULE_PROBES = ((0, 100), (1, 100), (60, 100), (7001, 10_000), (900_001, 1_000_000))  # step, step count


def create_generators(
    seed: Any, previous: OptimizerState | None
) -> tuple[np.random.Generator, np.random.Generator, int | None]:
    """Return the generator of a run, that of its validation split, and the split's seed if it is an integer.

    Without `seed`, a run that resumes `previous` repeats its split, so that it validates on no trained row.
    """
    if seed is None and previous is not None and previous.split_seed is not None:
        return np.random.default_rng(), np.random.default_rng(previous.split_seed), previous.split_seed
    seed = secrets.randbits(63) if seed is None else seed
    rng = np.random.default_rng(seed)
    return rng, rng, int(seed) if isinstance(seed, Integral) else None


def _sample_learning_rates(optimizer: Optimizer) -> list[float]:
    """Return the rates at fixed steps. They identify a schedule, whose code a model file cannot store."""
    schedule = optimizer.learning_rate
    if not callable(schedule):
        return [float(schedule)] * len(_SCHEDULE_PROBES)
    step, step_count = graph.variable("step"), graph.variable("step_count")
    evaluator = graph.Evaluator([graph.as_expr(schedule(step, step_count))])
    return [float(evaluator({step: index, step_count: count})[0]) for index, count in _SCHEDULE_PROBES]


def initialize_optimizer(
    trainer: Trainer,
    previous: OptimizerState | None,
    step_count: int,
    dropout_seed: int,
    split_seed: int | None,
) -> OptimizerState:
    """Prepare `trainer` for `step_count` further steps, and return the run's state without its arrays.

    The arrays of `previous` carry over to an optimiser of the same class, and its position in the schedule
    if the learning rates are also the same.
    """
    optimizer = trainer.config.optimizer
    state = OptimizerState(
        type(optimizer).__name__, _sample_learning_rates(optimizer), split_seed, dropout_seed
    )
    completed_steps = 0
    if previous is not None and previous.optimizer_name == state.optimizer_name:
        if list(map(np.shape, previous.arrays)) != list(map(np.shape, trainer.optimizer_state)):
            raise InputError("The model's optimizer_state does not match the shapes of its weights.")
        trainer.optimizer_state, completed_steps = previous.arrays, int(previous.arrays[0])
        if split_seed is not None and split_seed == previous.split_seed:
            state = replace(state, dropout_seed=previous.dropout_seed)
        if np.allclose(state.learning_rates, previous.learning_rates, rtol=1e-9, atol=0, equal_nan=True):
            state = replace(state, schedule_start=previous.schedule_start, rate_factor=previous.rate_factor)
        else:
            state = replace(state, schedule_start=completed_steps)
    trainer.set_scalars(
        seed=state.dropout_seed,
        schedule_start=state.schedule_start,
        step_count=completed_steps - state.schedule_start + step_count,
        rate_factor=state.rate_factor,
    )
    return state
