"""Feasible points and their multipliers, as users read them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from thalweg.graph import Expr
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.support.types import Floats

_ELEMENT_SUFFIX = re.compile(r"(\[[^][]*\])+")
_ARRAY_INDEX = re.compile(r"\[(\d+(?:,\d+)*)\]")


@dataclass(frozen=True, eq=False)
class Solution:
    """A feasible point. `solution[x]` is the value of a variable, an expression, or a column by its name."""

    instance: ProblemInstance = field(repr=False)
    point: Floats = field(repr=False)
    objective: float

    @property
    def values(self) -> dict[str, float]:
        """Each column's value by name."""
        return dict(zip(self.instance.column_names, self.point.tolist(), strict=True))

    def __getitem__(self, key: Expr | str) -> Any:
        if isinstance(key, str):
            return self.values[key]
        value = np.array(self.instance.evaluate([key], self.point)[0])
        return value if value.ndim else value.item()


SolutionCallback = Callable[[Solution], object]
"""Receives each new best solution, and returns True to stop the solve."""


def notify_callback(callback: SolutionCallback, solution: Solution) -> bool:
    """Call `callback` with `solution`, and return whether it asks to stop the solve."""
    response = callback(solution)
    return response is True or response is np.True_  # not any true value: `file.write` returns a count


class Multipliers(NamedTuple):
    """Derivatives of the optimal objective, in the user's sense and units, with the integers fixed."""

    duals: Floats
    """By each row's active side."""
    reduced_costs: Floats
    """By each column's active bound, or by its value if it is fixed or an integer."""


def select_by_name(names: Sequence[str], values: Floats, name: str) -> float | Floats | None:
    """Return the entry of `values` called `name`, the array of those called `name[...]`, or None."""
    indices = [index for index, candidate in enumerate(names) if candidate.startswith(name)]
    if exact_indices := [index for index in indices if names[index] == name]:
        return float(values[exact_indices[0]]) if len(exact_indices) == 1 else values[exact_indices]
    indices = [index for index in indices if _ELEMENT_SUFFIX.fullmatch(names[index], len(name))]
    if not indices:
        return None
    last_index = _ARRAY_INDEX.fullmatch(names[indices[-1]], len(name))
    shape = [int(index) + 1 for index in last_index[1].split(",")] if last_index else []
    return values[indices].reshape(shape if shape and np.prod(shape) == len(indices) else -1)
