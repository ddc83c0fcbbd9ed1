"""Sharing pseudocost observations between the workers of a parallel search."""

from typing import Any, NamedTuple

import numpy as np

from thalweg.minlp.spatial.pseudocosts import Pseudocosts
from thalweg.support.types import Floats, Ints


class PseudocostChanges(NamedTuple):
    """The increases of the entries `indices`."""

    indices: Ints
    gains: Floats
    distances: Floats
    counts: Ints


class PseudocostExchange:
    """Tracks which observations in `pseudocosts` the other workers do not have yet."""

    def __init__(self, pseudocosts: Pseudocosts) -> None:
        self._pseudocosts = pseudocosts
        self._current: list[Any] = [
            pseudocosts.gain_sum,
            pseudocosts.distance_sum,
            pseudocosts.observation_count,
        ]
        self._shared = [array.copy() for array in self._current]

    def collect_changes(self) -> PseudocostChanges:
        """Return the observations that this worker has made since the last call."""
        indices = np.flatnonzero(self._current[2] != self._shared[2])
        increases = []
        for current, shared in zip(self._current, self._shared, strict=True):
            increases.append(current[indices] - shared[indices])
            shared[indices] = current[indices]
        return PseudocostChanges(indices, *increases)

    def apply_changes(self, changes: PseudocostChanges) -> None:
        """Add `changes`, the observations of another worker."""
        for current, shared, increase in zip(self._current, self._shared, changes[1:], strict=True):
            current[changes.indices] += increase
            shared[changes.indices] += increase
        np.add.at(self._pseudocosts.total_gain_sum, changes.indices & 1, changes.gains)
        np.add.at(self._pseudocosts.total_distance_sum, changes.indices & 1, changes.distances)
