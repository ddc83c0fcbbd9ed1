"""Tracing: calling a Python function on placeholder variables to obtain its graph."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from thalweg.graph.evaluation import Evaluator
from thalweg.graph.expr import Expr
from thalweg.graph.leaves import VARIABLE, as_expr, variable
from thalweg.graph.loops import LOOP_INDEX
from thalweg.graph.traversal import substitute_leaves


def _is_numeric_list(items: list[Any]) -> bool:
    return bool(items) and all(
        _is_numeric_list(item) if type(item) is list else isinstance(item, Real) for item in items
    )


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to each leaf of `tree`: nested tuples, lists and dicts. A numeric list is one leaf."""
    if isinstance(tree, dict):
        return {key: map_tree(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple):
        items = [map_tree(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    if isinstance(tree, list) and not _is_numeric_list(tree):
        return [map_tree(function, item) for item in tree]
    return None if tree is None else function(tree)


def flatten_tree(tree: Any) -> list[Any]:
    """Return the leaves of `tree`, in the order of `map_tree`."""
    leaves: list[Any] = []
    map_tree(leaves.append, tree)
    return leaves


def unflatten_tree(tree: Any, items: Sequence[Any]) -> Any:
    """Return the structure of `tree` with `items` as its leaves."""
    remaining: Iterator[Any] = iter(items)
    return map_tree(lambda _: next(remaining), tree)


def as_result(array: Any) -> Any:
    """Return a float for a scalar `array`, else a copy that the caller owns."""
    return np.array(array) if array.ndim else float(array)


class Trace:
    """The placeholder variables of one traced call, and their `values`. Each trace creates its own, which
    prevents perturbation confusion in nested derivatives."""

    def __init__(self) -> None:
        self.values: dict[Expr, Expr] = {}
        self.is_nested = False

    def create_placeholders(self, tree: Any, name: str = "x") -> Any:
        """Return `tree` with each leaf replaced by a new variable called `name`."""

        def create_placeholder(value: Any) -> Expr:
            self.is_nested |= isinstance(value, Expr)
            expr = as_expr(value)
            placeholder = variable(name, expr.shape, expr.dtype)
            self.values[placeholder] = expr
            return placeholder

        return map_tree(create_placeholder, tree)

    def evaluate_tree(self, tree: Any) -> Any:
        """Evaluate the expressions in `tree`. Inside an outer trace, return them as expressions instead."""
        outputs = substitute_leaves(flatten_tree(tree), self.values)
        if self.is_nested:
            return unflatten_tree(tree, outputs)
        evaluator = Evaluator(outputs)
        if any(expr.op is VARIABLE or expr.op is LOOP_INDEX for expr in evaluator.order):
            return unflatten_tree(tree, outputs)
        return unflatten_tree(tree, [as_result(array) for array in evaluator({})])
