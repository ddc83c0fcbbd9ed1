"""Running the epochs of `train`: one at a time, or several in each launch on a GPU."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thalweg.engines.native.shuffle import shuffle_indices
from thalweg.nn.objective import Samples
from thalweg.nn.step import Trainer
from thalweg.support.types import Array

_MAX_STEPS_PER_LAUNCH = 2048
_MAX_ROW_INDICES_PER_LAUNCH = 1 << 20
_TARGET_LAUNCH_SECONDS = 0.1  # a launch delays Ctrl-C and the progress bar


@dataclass(frozen=True)
class EpochRunner:
    """Trains on the rows of `samples` in `row_order`, which `rng` shuffles before each epoch unless None."""

    trainer: Trainer
    samples: Samples
    row_order: Array
    batch_size: int
    rng: np.random.Generator | None

    def _draw_row_order(self) -> Array:
        if self.rng and self.batch_size < len(self.row_order):
            shuffle_indices(self.row_order, self.rng)
        return self.row_order

    def iterate_losses(self, epoch_count: int, may_run_ahead: bool) -> Iterator[float]:
        """Run `epoch_count` epochs and yield the mean loss of each.

        With `may_run_ahead`, later epochs may have run by then. The weights after the last are the same.
        """
        if may_run_ahead and self.trainer.supports_epoch_launches(self.samples):
            return self._iterate_launches(epoch_count)
        return (
            self.trainer.run_epoch(self.samples, self._draw_row_order(), self.batch_size)
            for _ in range(epoch_count)
        )

    def _iterate_launches(self, remaining_count: int) -> Iterator[float]:
        # The host shuffles, so that a seed gives the same batches on every engine.
        row_count = len(self.row_order)
        step_count = math.ceil(row_count / self.batch_size)
        capacity = max(min(_MAX_STEPS_PER_LAUNCH // step_count, _MAX_ROW_INDICES_PER_LAUNCH // row_count), 1)
        orders, epoch_count = np.zeros((capacity, row_count), np.int32), 1
        while remaining_count:
            for order in orders[:epoch_count]:
                order[:] = self._draw_row_order()
            start_time = time.perf_counter()
            yield from self.trainer.run_epochs(self.samples, orders, epoch_count, self.batch_size)
            remaining_count -= epoch_count
            target_count = epoch_count * _TARGET_LAUNCH_SECONDS / (time.perf_counter() - start_time)
            epoch_count = min(math.ceil(target_count), capacity, remaining_count)
