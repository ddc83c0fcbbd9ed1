"""The library-independent form of a tree model, which each reader builds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from thalweg.graph import Expr
from thalweg.graph.tree_ensemble import LEAF, TreeEnsemble
from thalweg.support.errors import InputError
from thalweg.support.types import Floats, Ints

Link = Callable[[Expr], Expr]


class Tree(NamedTuple):
    """One tree, rooted at node 0. The fields are those of `TreeEnsemble`; a leaf has a negative `left`."""

    input_index: Any
    threshold: Floats
    left: Any
    right: Any
    values: Floats
    """One value per node for the output `first_output`, or one row of values for consecutive outputs."""
    first_output: int = 0
    left_categories: Mapping[int, Ints] = {}


@dataclass(frozen=True)
class TreeModel:
    """The prediction is `link` of the ensemble's outputs plus `offset`."""

    ensemble: TreeEnsemble
    predict: Callable[[Floats], Any]
    """The library's own prediction for rows of the ensemble's inputs."""
    input_names: Sequence[str] = ()
    offset: Any = 0.0
    link: Link = lambda margins: margins
    category_codes: Mapping[int, Mapping[Any, int]] = field(default_factory=dict)
    """For each input whose labels the model records, the ensemble's input value for each label."""


def combine_trees(trees: Sequence[Tree], input_count: int, output_count: int) -> TreeEnsemble:
    """Return the sum of `trees` as an ensemble with `input_count` inputs and `output_count` outputs."""
    if not trees:
        raise InputError("The model has no trees. Train it for at least one iteration.")
    sizes = [len(tree.left) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    values = np.zeros((sum(sizes), output_count))
    left_categories: dict[int, Ints] = {}
    for tree, root, size in zip(trees, roots.tolist(), sizes, strict=True):
        tree_values = np.reshape(tree.values, (size, -1))
        values[root : root + size, tree.first_output : tree.first_output + tree_values.shape[1]] = tree_values
        left_categories |= {root + node: categories for node, categories in tree.left_categories.items()}
    input_index, left, right = (
        np.concatenate([getattr(tree, name) for tree in trees]).astype(np.int64)
        for name in ("input_index", "left", "right")
    )
    if not np.isfinite(values[left < 0]).all():
        raise InputError("The model has a leaf whose value is not a finite number.")
    offsets = np.repeat(roots, sizes)
    thresholds = np.concatenate([tree.threshold for tree in trees], dtype=float)
    return TreeEnsemble(
        input_count,
        roots,
        np.where(left < 0, LEAF, input_index),
        thresholds,
        left + offsets,
        right + offsets,
        values,
        left_categories,
    )


def convert_thresholds(thresholds: Any, input_dtype: Any, is_strict: Any = False) -> Floats:
    """Return the largest float64 inputs that satisfy `input <= thresholds` after a cast to `input_dtype`.

    Where `is_strict`, the comparison is `<`.
    """
    thresholds = np.asarray(thresholds, float)
    with np.errstate(all="ignore"):
        nearest = thresholds.astype(input_dtype)
        is_excluded = (nearest > thresholds) | ((nearest == thresholds) & is_strict)
        largest: Floats = np.where(is_excluded, np.nextafter(nearest, -np.inf), nearest)
        if input_dtype == np.float64:
            return largest
        # The cast rounds to nearest, and a tie to the even neighbour.
        midpoints: Floats = 0.5 * (largest.astype(float) + np.nextafter(largest, np.inf))
        is_included = midpoints.astype(input_dtype) <= largest
        return np.where(is_included, midpoints, np.nextafter(midpoints, -np.inf)).astype(np.float64)


def list_set_bits(words: Any) -> Ints:
    """Return the indices of the set bits in the 32-bit `words`, least significant bit first."""
    return np.flatnonzero(np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little"))
