"""Reduces a block to the form that the search needs: few bounded variables, and no integer.

A binary that switches the block off becomes the block's activity. Equations eliminate variables.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from thalweg.minlp.core.tolerances import FUNCTION_ROUNDING_ERROR, INF
from thalweg.minlp.decomposition.partition import Definition, LoweredBlock
from thalweg.minlp.decomposition.term_algebra import Interval, TermAlgebra
from thalweg.minlp.expressions.terms import (
    CONSTANT_COLUMN,
    LinearExpression,
    LinearRow,
    add_scaled,
    get_columns,
    make_constant,
)


class ReducedBlock(NamedTuple):
    active: LoweredBlock
    inactive: LoweredBlock | None
    """Its outputs are constant, and it has no rows. None if the block cannot be switched off."""


class BlockReducer:
    """Reduces blocks whose linking variables have the bounds `linking_bounds`."""

    def __init__(self, algebra: TermAlgebra, linking_bounds: Mapping[int, Interval]) -> None:
        self._algebra, self._linking_bounds = algebra, linking_bounds

    def reduce_block(self, block: LoweredBlock) -> ReducedBlock | None:
        """Return `block` reduced, or None if it has no such form."""
        if (tightened := self._absorb_singleton_rows(block)) is None:
            return None
        integers = [variable for variable in tightened.bounds if self._algebra.terms.is_integer[variable]]
        if not integers:
            active = self._reduce_active_block(tightened)
            return ReducedBlock(active, None) if active else None
        if len(integers) > 1 or tightened.bounds[integers[0]] != (0.0, 1.0):
            return None
        states = [
            self._absorb_singleton_rows(
                self._eliminate_variable(tightened, integers[0], make_constant(value))
            )
            for value in (0.0, 1.0)
        ]
        for inactive, active in states, states[::-1]:
            if inactive and active and not inactive.rows and not any(map(get_columns, inactive.outputs)):
                active = self._reduce_active_block(active)
                return ReducedBlock(active, inactive) if active else None
        return None

    def _eliminate_variable(
        self, block: LoweredBlock, variable: int, value: LinearExpression
    ) -> LoweredBlock:
        expressions = [*block.outputs, *(row.expression for row in block.rows)]
        expressions, output_count = (
            self._algebra.substitute(expressions, {variable: value}),
            len(block.outputs),
        )
        return LoweredBlock(
            {other: bounds for other, bounds in block.bounds.items() if other != variable},
            expressions[:output_count],
            [replace(r, expression=e) for r, e in zip(block.rows, expressions[output_count:], strict=True)],
            (*block.definitions, (variable, value)),
        )

    def _absorb_singleton_rows(self, block: LoweredBlock) -> LoweredBlock | None:
        """Turn rows of one variable into bounds, and eliminate fixed variables. None if infeasible."""
        while True:
            bounds, rows = dict(block.bounds), []
            for row in block.rows:
                constant = row.expression.get(CONSTANT_COLUMN, 0.0)
                match get_columns(row.expression):
                    case []:
                        margin = FUNCTION_ROUNDING_ERROR * abs(constant)
                        if not row.lower - margin <= constant <= row.upper + margin:
                            return None
                    case [variable] if variable in bounds:
                        sides = (row.lower - constant, row.upper - constant)
                        low, high = sorted(side / row.expression[variable] for side in sides)
                        bounds[variable] = max(low, bounds[variable][0]), min(high, bounds[variable][1])
                    case _:
                        rows.append(row)
            block = replace(block, bounds=bounds, rows=rows)
            fixed = next((variable for variable, (low, high) in bounds.items() if low >= high), None)
            if fixed is None:
                return block
            low, high = bounds[fixed]
            if low - high > FUNCTION_ROUNDING_ERROR * abs(low) or (
                self._algebra.terms.is_integer[fixed] and low % 1
            ):
                return None
            block = self._eliminate_variable(block, fixed, make_constant(low))

    def _reduce_active_block(self, block: LoweredBlock) -> LoweredBlock | None:
        while solved := self._solve_equation(block):
            equation, (variable, value) = solved
            rows = [row for row in block.rows if row is not equation]
            rows.append(LinearRow({variable: 1.0}, *block.bounds[variable]))
            eliminated = self._eliminate_variable(replace(block, rows=rows), variable, value)
            if (tightened := self._absorb_singleton_rows(eliminated)) is None:
                return None
            block = tightened
        if not all(high - low < INF for low, high in block.bounds.values()):
            return None
        expressions = [*(row.expression for row in block.rows), *block.outputs]
        if (ranges := self._compute_ranges(block, expressions)) is None:
            return None
        pairs = zip(block.rows, ranges, strict=False)
        return replace(block, rows=[row for row, (low, high) in pairs if low < row.lower or high > row.upper])

    def _compute_ranges(
        self, block: LoweredBlock, expressions: list[LinearExpression]
    ) -> list[Interval] | None:
        return self._algebra.compute_ranges(expressions, {**self._linking_bounds, **block.bounds})

    def _solve_equation(self, block: LoweredBlock) -> tuple[LinearRow, Definition] | None:
        """Return an equation of `block`, solved for a variable whose coefficient cannot be zero."""
        candidates = []
        for row in block.rows:
            variables = self._algebra.find_variables(row.expression) if row.lower == row.upper else ()
            for variable in sorted(block.bounds.keys() & variables):
                coefficient = self._algebra.extract_coefficient(row.expression, variable)
                ranges = coefficient and self._compute_ranges(block, [coefficient])
                if coefficient and ranges and (ranges[0][0] > 0 or ranges[0][1] < 0):
                    low, high = block.bounds[variable]
                    # An unbounded variable must go. The less a divisor varies, the tighter the enclosures.
                    smallest, largest = sorted(map(abs, ranges[0]))
                    priority = high - low == INF, smallest / largest, len(variables), variable
                    candidates.append((priority, row, variable, coefficient))
        if not candidates:
            return None
        _, row, variable, coefficient = max(candidates, key=lambda candidate: candidate[0])
        (remainder,) = self._algebra.substitute([row.expression], {variable: {}})
        dividend = add_scaled(make_constant(row.lower), remainder, -1.0)
        return row, (variable, self._algebra.terms.divide(dividend, coefficient))
