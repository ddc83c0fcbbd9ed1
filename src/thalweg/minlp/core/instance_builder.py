"""Extension of a problem instance with auxiliary columns and rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from thalweg import graph
from thalweg.graph import Expr
from thalweg.minlp.core.instance import MAX_COLUMNS, NonlinearRowBlock, ProblemInstance
from thalweg.minlp.core.tolerances import INF
from thalweg.support.errors import require_within_limit


class InstanceBuilder:
    """Appends to the columns and rows of `base`, whose own indices stay valid."""

    def __init__(self, base: ProblemInstance) -> None:
        self.base = base
        self.column_count, self.row_count = base.column_count, base.row_count
        self.first_columns = dict(base.first_columns)
        self._columns: list[tuple[str, float, float, bool]] = []
        self._rows: list[tuple[str, float, float]] = []
        self._entries: list[tuple[int, int, float]] = []
        self._blocks: list[NonlinearRowBlock] = []
        self._variable_by_column: dict[int, Expr] = {}

    def rewrite_base(self, rewrite: Callable[[list[Expr]], list[Expr]]) -> None:
        """Replace the objective and the nonlinear blocks of `base` with the result of `rewrite`."""
        blocks = self.base.nonlinear_blocks
        objective, *bodies = rewrite(self.base.list_expressions())
        blocks = [block._replace(expression=body) for block, body in zip(blocks, bodies, strict=True)]
        self.base = replace(self.base, objective=objective, nonlinear_blocks=blocks)

    def add_columns(self, label: str, count: int, lower: float, upper: float, is_integer: bool) -> range:
        """Add `count` columns, named after `label`, and return their indices."""
        require_within_limit(self.column_count + count, MAX_COLUMNS, "variables, with the auxiliary ones")
        columns = range(self.column_count, self.column_count + count)
        self._columns += [(f"{label}#{column}", lower, upper, is_integer) for column in columns]
        self.column_count += count
        return columns

    def add_variable(
        self,
        label: str,
        shape: tuple[int, ...],
        lower: float = -INF,
        upper: float = INF,
        is_integer: bool = False,
    ) -> tuple[Expr, range]:
        """Add a graph variable of `shape`. Return it and its columns."""
        columns = self.add_columns(label, math.prod(shape), lower, upper, is_integer)
        variable = graph.variable(label, shape)
        self.first_columns[variable] = columns.start
        return variable, columns

    def add_rows(self, label: str, body: Expr, lower: float, upper: float) -> range:
        """Require `lower` <= `body` <= `upper`, element-wise, and return the rows' indices."""
        self._blocks.append(NonlinearRowBlock(self.row_count, body))
        return self.add_empty_rows(label, body.size, lower, upper)

    def add_empty_rows(self, label: str, count: int, lower: float, upper: float) -> range:
        """Add `count` rows between `lower` and `upper`, without coefficients, and return their indices."""
        rows = range(self.row_count, self.row_count + count)
        self._rows += [(f"{label}#{row}", lower, upper) for row in rows]
        self.row_count = rows.stop
        return rows

    def add_linear_row(
        self, label: str, coefficients: Mapping[int, float], lower: float, upper: float
    ) -> None:
        """Add a row with `coefficients` by column, between `lower` and `upper`."""
        self._entries += [(self.row_count, column, value) for column, value in coefficients.items()]
        self._rows.append((f"{label}#{self.row_count}", lower, upper))
        self.row_count += 1

    def add_coefficient(self, row: int, column: int, value: float) -> None:
        self._entries.append((row, column, value))

    def add_coefficients(self, rows: Any, columns: Any, values: Any) -> None:
        """Call `add_coefficient` for each element of the three arrays, which are broadcast together."""
        arrays = np.broadcast_arrays(rows, columns, values)
        self._entries += zip(*(array.ravel().tolist() for array in arrays), strict=True)

    def get_column_expression(self, column: int) -> Expr:
        """Return `column` as a scalar expression, creating a graph variable if it has none."""
        if not self._variable_by_column:
            self._variable_by_column = {
                first + offset: variable
                for variable, first in self.first_columns.items()
                for offset in range(variable.size)
            }
        if column not in self._variable_by_column:
            self._variable_by_column[column] = variable = graph.variable(f"column#{column}")
            self.first_columns[variable] = column
        variable = self._variable_by_column[column]
        return variable.ravel()[column - self.first_columns[variable]] if variable.shape else variable

    def build_instance(self) -> ProblemInstance:
        base = self.base
        names, lower, upper, is_integer = _transpose(self._columns, 4)
        row_names, row_lower, row_upper = _transpose(self._rows, 3)
        rows, columns, values = _transpose(self._entries, 3)
        shape = self.row_count, self.column_count
        linear = base.linear.copy()
        linear.resize(shape)
        coordinates = np.array(rows, np.int32), np.array(columns, np.int32)
        return replace(
            base,
            column_names=[*base.column_names, *names],
            lower=np.append(base.lower, lower),
            upper=np.append(base.upper, upper),
            is_integer=np.append(base.is_integer, np.array(is_integer, bool)),
            start=np.append(base.start, np.full(len(names), np.nan)),
            first_columns=dict(self.first_columns),
            cost=np.pad(base.cost, (0, len(names))),
            row_names=[*base.row_names, *row_names],
            row_lower=np.append(base.row_lower, row_lower),
            row_upper=np.append(base.row_upper, row_upper),
            linear=linear + csr_array((np.array(values, float), coordinates), shape=shape),
            nonlinear_blocks=[*base.nonlinear_blocks, *self._blocks],
        )


def _transpose(records: list[Any], field_count: int) -> list[tuple[Any, ...]]:
    return list(zip(*records, strict=True)) or [()] * field_count
