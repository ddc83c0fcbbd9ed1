"""The problem instance: the immutable input of the solver.

    minimise or maximise   cost @ x + objective(x)
    subject to             row_lower <= linear @ x + nonlinear_blocks(x) <= row_upper
                           lower <= x <= upper,  x[is_integer] integral

`Problem` and the .nl reader both build one. Its feasibility check uses only the graph's NumPy evaluation, so
it shares no code with the searches whose results it checks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.traversal import find_reachable_nodes
from thalweg.graph.tree_ensemble import TREE_ENSEMBLE
from thalweg.minlp.core.disjunctions import Complementarity, SpecialOrderedSet
from thalweg.minlp.core.feasibility import FeasibilityViolation, compute_violation
from thalweg.minlp.core.tolerances import FEASIBILITY_TOLERANCE
from thalweg.support.garbage_collection import pause_garbage_collection
from thalweg.support.types import Floats

MAX_COLUMNS = MAX_ROWS = 5_000_000


class NonlinearRowBlock(NamedTuple):
    """An expression of any shape, whose elements in C order are added to the rows from `first_row` on."""

    first_row: int
    expression: Expr


@dataclass(frozen=True, eq=False)
class ProblemInstance:
    """Columns are scalar variables and rows are scalar constraints. A missing side is infinite.

    The objective and the nonlinear blocks may also hold linear terms and constants. A row belongs to at most
    one block.
    """

    column_names: Sequence[str]
    lower: Floats
    upper: Floats
    is_integer: NDArray[np.bool_]
    start: Floats
    """NaN where the user gave no starting value."""
    first_columns: Mapping[Expr, int]
    """The column of each graph variable's first element; the rest follow in C order. A column that appears
    only in `cost` and `linear` need not have a graph variable."""

    maximize: bool
    cost: Floats
    objective: Expr

    row_names: Sequence[str]
    row_lower: Floats
    row_upper: Floats
    linear: csr_array
    nonlinear_blocks: Sequence[NonlinearRowBlock]

    special_ordered_sets: Sequence[SpecialOrderedSet] = ()
    complementarities: Sequence[Complementarity] = ()
    """`solve` replaces these two by rows over auxiliary binaries, so no search sees them."""

    @property
    def column_count(self) -> int:
        return len(self.lower)

    @property
    def row_count(self) -> int:
        return len(self.row_lower)

    def list_expressions(self) -> list[Expr]:
        """Return the objective, then the expression of each nonlinear block."""
        return [self.objective, *(body for _, body in self.nonlinear_blocks)]

    def evaluate(self, expressions: Sequence[Expr], point: Floats) -> list[Any]:
        """Return the values of `expressions` at `point`: NaN or infinite outside their domains."""
        variable_values = {
            variable: point[first_column : first_column + variable.size].reshape(variable.shape)
            for variable, first_column in self.first_columns.items()
        }
        with np.errstate(all="ignore"):
            return list(graph.evaluate_graph(list(expressions), variable_values))

    def evaluate_objective(self, point: Floats) -> float:
        """Return the objective at `point`, in the user's sense."""
        return float(self.cost @ point + self.evaluate([self.objective], point)[0])

    def compute_violation(self, point: Floats) -> FeasibilityViolation:
        """Return the largest violation of a bound, an integrality or a row by `point`."""
        with pause_garbage_collection():
            return compute_violation(self, point)

    def is_feasible(self, point: Floats, tolerance: float = FEASIBILITY_TOLERANCE) -> bool:
        """Return whether no scaled violation at `point` exceeds `tolerance`."""
        return self.compute_violation(point).scaled <= tolerance


def has_ensembles(instance: ProblemInstance) -> bool:
    """Return whether an expression of `instance` contains a tree ensemble."""
    return any(node.op is TREE_ENSEMBLE for node in find_reachable_nodes(instance.list_expressions()))
