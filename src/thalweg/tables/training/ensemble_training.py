"""Parallel training of the members: one per thread, on an executor, or batched on a GPU."""

import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from thalweg.engines.devices import XLA_DEVICES
from thalweg.support.errors import require_extra
from thalweg.support.executors import count_available_cores, map_tasks
from thalweg.support.progress import create_progress_bar
from thalweg.tables.training.network import Checkpoint, FoldTask, TrainingData, train_member

_MIN_MEMBERS = 2  # trained regardless of the time limit
_MIN_REMAINING_FRACTION = 0.15  # of the time limit, for a further member to start
_PREFERRED_MEMBER_SECONDS = 2.0  # a few members with this much time each outperform many with less
_MIN_TASK_SECONDS = 1e-3
_MIN_THROUGHPUT = 1e10  # weights times rows per second, which any recent core achieves
_MIN_EPOCHS, _MIN_ROWS = 3, 2000


def _apply_time_limit(data: TrainingData, task: FoldTask, seconds: float) -> FoldTask:
    """Limit `task` to `seconds`. That is checked between epochs, so a short task also gets fewer rows."""
    seconds = max(seconds, _MIN_TASK_SECONDS)
    max_rows = max(seconds * _MIN_THROUGHPUT / data.hyperparameters.weight_count / _MIN_EPOCHS, _MIN_ROWS)
    if max_rows < len(task.training_rows):
        shuffled = np.random.default_rng(task.seed).permutation(task.training_rows)
        task = replace(task, training_rows=shuffled[: int(max_rows)])
    return replace(task, time_limit=seconds)


def train_ensemble(
    data: TrainingData,
    tasks: Sequence[FoldTask],
    deadline: float,
    executor: Executor | None,
    progress: bool | None,
) -> list[list[Checkpoint]]:
    """Train a member on `data` for each of `tasks`, and return each member's checkpoints.

    A member that would start too close to `deadline`, a value of `time.monotonic`, gets no checkpoints.
    `executor` replaces the default thread pool, and `progress` is as in `create_progress_bar`.
    """
    worker_count, cancelled = min(count_available_cores(), len(tasks)), threading.Event()
    total_seconds = deadline - time.monotonic()
    if executor is not None:
        task_seconds = total_seconds / math.ceil(len(tasks) / worker_count)
        limited_tasks = [_apply_time_limit(data, task, task_seconds) for task in tasks]
        return list(map_tasks(partial(train_member, data), limited_tasks, executor))
    if data.device in XLA_DEVICES:
        with require_extra("gpu"):
            from thalweg.engines.xla.lockstep import run_batched

        limited_tasks = [replace(task, time_limit=max(total_seconds, _MIN_TASK_SECONDS)) for task in tasks]
        return run_batched(partial(train_member, data, cancelled=cancelled), limited_tasks, cancelled.set)

    def run_task(index: int) -> list[Checkpoint]:
        remaining = deadline - time.monotonic()
        is_too_late = remaining < max(_MIN_REMAINING_FRACTION * total_seconds, 0)
        if cancelled.is_set() or (index >= _MIN_MEMBERS and is_too_late):
            return []
        even_seconds = remaining / math.ceil((len(tasks) - index) / worker_count)
        seconds = max(even_seconds, min(remaining, _PREFERRED_MEMBER_SECONDS))
        checkpoints = train_member(data, _apply_time_limit(data, tasks[index], seconds), cancelled)
        bar.update()
        return checkpoints

    with (
        create_progress_bar(len(tasks), "training", "network", progress) as bar,
        ThreadPoolExecutor(worker_count) as pool,
    ):
        try:
            return list(map_tasks(run_task, range(len(tasks)), pool))
        finally:
            cancelled.set()
