"""The operation that sums decision trees. It is piecewise constant, so its derivative is zero."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thalweg.graph.expr import FLOAT64, ArrayOp, Expr, intern_node
from thalweg.support.errors import InputError
from thalweg.support.types import Bools, Floats, Ints

LEAF = -1
NOT_COMPILABLE_MESSAGE = "A tree ensemble cannot be compiled. Use it in a Problem, or call its own predict."


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """Decision trees over `input_count` inputs. All arrays but `roots` have one entry per node.

    A numerical split selects its left child if `input <= threshold` in float64. A converter moves the
    threshold to the last float64 that the source library sends left, so the two agree for every input.
    """

    input_count: int
    roots: Ints
    input_index: Ints
    """The input that a node tests, or LEAF."""
    threshold: Floats
    left: Ints
    right: Ints
    values: Floats
    """Of shape (nodes, outputs). Only the rows of leaves are read."""
    left_categories: Mapping[int, Ints]
    """For each categorical split, the integer values that select its left child."""

    @property
    def output_count(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def is_categorical(self) -> Bools:
        """Whether each node is a categorical split."""
        mask = np.zeros(len(self.input_index), bool)
        mask[list(self.left_categories)] = True
        return mask

    @cached_property
    def _category_keys(self) -> Any:
        """The sorted (node, category) pairs, as complex numbers, which NumPy orders lexicographically."""
        keys = [node + 1j * categories for node, categories in self.left_categories.items()]
        return np.sort(np.concatenate([*keys, [np.inf]]))

    def is_left_category(self, nodes: Ints, inputs: Floats) -> Bools:
        """Return whether the categorical splits `nodes` select their left child for `inputs`, elementwise."""
        keys = nodes + 1j * np.nan_to_num(inputs)
        is_member: Bools = self._category_keys[np.searchsorted(self._category_keys, keys)] == keys
        return is_member

    def predict(self, rows: Floats) -> Floats:
        """Return the summed leaf values for each of `rows`, or NaN for a row that contains NaN."""
        nodes = np.tile(self.roots, len(rows))
        pending = np.flatnonzero(self.input_index[nodes] != LEAF)
        while len(pending):
            splits = nodes[pending]
            inputs = rows[pending // len(self.roots), self.input_index[splits]]
            is_left = inputs <= self.threshold[splits]
            if self.left_categories:
                is_left = np.where(
                    self.is_categorical[splits], self.is_left_category(splits, inputs), is_left
                )
            nodes[pending] = np.where(is_left, self.left[splits], self.right[splits])
            pending = pending[self.input_index[nodes[pending]] != LEAF]
        sums = self.values[nodes.reshape(len(rows), len(self.roots))].sum(1)
        return np.where(np.isnan(rows).any(1, keepdims=True), np.nan, sums)


def _evaluate_ensemble(xp: Any, shape: Any, attrs: tuple[TreeEnsemble], rows: Any) -> Floats:
    if xp is not np:
        raise InputError(NOT_COMPILABLE_MESSAGE)
    return attrs[0].predict(np.asarray(rows, float))


TREE_ENSEMBLE = ArrayOp("tree_ensemble", _evaluate_ensemble)  # attrs: the ensemble


def apply_ensemble(ensemble: TreeEnsemble, rows: Expr) -> Expr:
    """Return the outputs of `ensemble`, of shape (rows, outputs), for `rows`, of shape (rows, inputs)."""
    shape = (rows.shape[0], ensemble.output_count)
    return intern_node(TREE_ENSEMBLE, (rows.astype(FLOAT64),), (ensemble,), shape, FLOAT64)
