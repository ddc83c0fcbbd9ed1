"""Conversion of users' comparisons to range constraints: lower <= body <= upper."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.elementwise import equal, less, less_equal, logical_and, not_equal
from thalweg.graph.leaves import CONSTANT, fill_masked_with_nan
from thalweg.support.errors import InputError


def broadcast_to_list(value: Any, shape: tuple[int, ...]) -> list[float]:
    """Return `value` broadcast to `shape`, as a flat list in C order. Masked elements become NaN."""
    if type(value) in (float, int):
        return [float(value)] * math.prod(shape)
    values: list[float] = np.broadcast_to(fill_masked_with_nan(value).astype(float), shape).ravel().tolist()
    return values


def iterate_comparisons(conditions: Iterable[Any]) -> Iterator[Expr]:
    """Yield the comparisons in `conditions` in order, flattening iterables and conjunctions."""
    stack = list(conditions)[::-1]
    while stack:
        condition = stack.pop()
        if isinstance(condition, Expr):
            if condition.op is logical_and:
                stack += condition.inputs[::-1]
            else:
                yield condition
        elif isinstance(condition, bool | np.bool_):
            # An empty Python sum is a number, so its comparison is a `bool`.
            yield graph.constant(0.0) <= (0.0 if condition else -1.0)
        elif isinstance(condition, Iterable) and not isinstance(condition, str | bytes):
            stack += list(condition)[::-1]
        else:
            raise InputError(f"A constraint is a comparison such as x + y <= 3, not {condition!r}.")


def to_scalar_range(condition: Any) -> tuple[Expr, list[float], list[float]] | None:
    """Return `to_range_constraint(condition)` quickly if it compares a scalar with a finite number."""
    if type(condition) is not Expr or condition.shape or condition.op not in (less_equal, equal):
        return None
    left, right = condition.inputs
    body, number = (left, right) if right.op is CONSTANT else (right, left)
    if number.op is not CONSTANT or not math.isfinite(side := number.attrs[0]):
        return None
    if condition.op is equal:
        return body, [side], [side]
    return (body, [-math.inf], [side]) if number is right else (body, [side], [math.inf])


def to_range_constraint(comparison: Expr) -> tuple[Expr, list[float], list[float]]:
    """Return the body of `comparison`, and the lower and upper side of each of its elements."""
    if comparison.op in (less, not_equal):
        raise InputError("A constraint cannot use <, > or !=, since the optimum may not exist. Use <= or >=.")
    if comparison.op not in (less_equal, equal):
        raise InputError("A constraint is a comparison made with <=, >= or ==, such as x + y <= 3.")
    left, right = comparison.inputs
    shape = comparison.shape
    if right.op is CONSTANT or left.op is CONSTANT:
        body, constant = (left, right) if right.op is CONSTANT else (right, left)
        side = broadcast_to_list(
            graph.get_leaf_value(constant) if constant.shape else constant.attrs[0], shape
        )
    else:
        body, side = left - right, [0.0] * comparison.size
    lower = side if comparison.op is equal or body is right else [-math.inf] * len(side)
    upper = side if comparison.op is equal or body is not right else [math.inf] * len(side)
    if not all(low < math.inf and high > -math.inf for low, high in zip(lower, upper, strict=True)):
        raise InputError("A constraint compares with NaN, or with an infinity that no value satisfies.")
    return body if body.shape == shape else graph.broadcast_to(body, shape), lower, upper
