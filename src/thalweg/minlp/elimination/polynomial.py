"""Rewrites a presolved problem as multilinear polynomials in binary variables, if it has that form."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import MAX_EXACT_INTEGER
from thalweg.minlp.expressions.tape import Tape
from thalweg.minlp.expressions.terms import PRODUCT, SUM, UNIVARIATE, add_scaled
from thalweg.minlp.expressions.univariate import POWER
from thalweg.minlp.presolve.granularity import find_defining_row
from thalweg.minlp.presolve.pipeline import PresolvedProblem
from thalweg.support.types import Floats

Polynomial = dict[int, float]
"""Maps each monomial to its coefficient. Bit j of a monomial is set if it has the factor b[j]."""

_MAX_EXPONENT = 8


class PolynomialConstraint(NamedTuple):
    """lower <= polynomial <= upper. All its numbers are integers, so its evaluation is exact."""

    polynomial: Polynomial
    lower: float
    upper: float


class DefinedVariable(NamedTuple):
    """A variable that occurs in one row, and whose cost pushes that row's activity to `side`."""

    column: int
    row: int
    coefficient: float
    side: float


@dataclass(frozen=True)
class BinaryPolynomialProblem:
    """A relaxation that only omits the bounds of `defined_variables`. Other variables are `offset` + b."""

    objective: Polynomial
    inexact_magnitude: float
    """Bounds the absolute sum of the numbers that formed `objective`. Zero if its arithmetic is exact."""
    constraints: list[PolynomialConstraint]
    offset: Floats
    defined_variables: list[DefinedVariable]


class _UnsupportedProblemError(Exception):
    """The problem is not a binary polynomial problem, or its expansion is too large."""


class _Expansion(NamedTuple):
    polynomial: Polynomial
    magnitude: float
    """The value with every coefficient replaced by its absolute value, at b = 1."""
    is_integral: bool
    """Whether every coefficient that went into it is an integer."""


def iterate_bits(mask: int) -> Iterator[int]:
    """Yield the indices of the set bits of `mask` in increasing order."""
    while mask:
        lowest_bit = mask & -mask
        yield lowest_bit.bit_length() - 1
        mask ^= lowest_bit


class _TapeExpander:
    """Expands the columns of `tape`. Variable j is offset[j] + b[j] if `is_binary[j]`, else offset[j]."""

    def __init__(self, tape: Tape, offset: list[float], is_binary: list[bool], deadline: Deadline) -> None:
        self._tape = tape
        self._remaining_products = PARAMETERS.elimination.max_monomial_products
        self._columns = [
            _Expansion(
                add_scaled({1 << column: 1.0} if flag else {}, {0: value}), abs(value) + flag, value % 1 == 0
            )
            for column, (value, flag) in enumerate(zip(offset, is_binary, strict=True))
        ]
        definitions = zip(tape.kind.tolist(), tape.left.tolist(), tape.right.tolist(), strict=True)
        for kind, left, right in deadline.check_each(list(definitions)[tape.variable_count :]):
            self._columns.append(self._expand_term(kind, left, right))

    def expand_row(self, row: int, constant: float = 0.0) -> _Expansion:
        """Return `constant` plus the activity of `row`, without the sum that the row may define."""
        tape = self._tape
        entries = slice(tape.row_start[row], tape.row_start[row + 1])
        total, magnitude, is_integral = add_scaled({}, {0: constant}), abs(constant), constant % 1 == 0
        for column, coefficient in zip(
            tape.index[entries].tolist(), tape.coefficient[entries].tolist(), strict=True
        ):
            if column < len(self._columns):
                operand = self._columns[column]
                self._charge_products(len(operand.polynomial))
                add_scaled(total, operand.polynomial, coefficient)
                magnitude += abs(coefficient) * operand.magnitude
                is_integral &= operand.is_integral and coefficient % 1 == 0
        return _Expansion(total, magnitude, is_integral)

    def _expand_term(self, kind: int, left: int, right: int) -> _Expansion:
        table = self._tape.univariates
        if kind == SUM:
            return self.expand_row(left, -float(self._tape.row_lower[left]))
        if kind == PRODUCT:
            return self._multiply(self._columns[left], self._columns[right])
        if (
            kind != UNIVARIATE
            or table.op[right] != POWER
            or table.exponent[right] not in range(2, _MAX_EXPONENT + 1)
        ):
            raise _UnsupportedProblemError
        power = self._columns[left]
        for _ in range(int(table.exponent[right]) - 1):
            power = self._multiply(power, self._columns[left])
        return power

    def _multiply(self, left: _Expansion, right: _Expansion) -> _Expansion:
        self._charge_products(len(left.polynomial) * len(right.polynomial))
        total: Polynomial = {}
        for left_monomial, left_coefficient in left.polynomial.items():
            for right_monomial, right_coefficient in right.polynomial.items():
                monomial = left_monomial | right_monomial
                total[monomial] = total.get(monomial, 0.0) + left_coefficient * right_coefficient
        return _Expansion(total, left.magnitude * right.magnitude, left.is_integral and right.is_integral)

    def _charge_products(self, count: int) -> None:
        self._remaining_products -= count
        if self._remaining_products < 0:
            raise _UnsupportedProblemError


def _find_defined_variable(tape: Tape, column: int) -> tuple[DefinedVariable, float]:
    """Return the definition of `column`, and the multiplier of its row that cancels its cost."""
    definition = find_defining_row(tape, column)
    if definition is None:
        raise _UnsupportedProblemError
    row, side, coefficient, cost = definition
    return DefinedVariable(column, row, coefficient, side), cost / coefficient


def extract_binary_polynomial_problem(
    presolved: PresolvedProblem, deadline: Deadline
) -> BinaryPolynomialProblem | None:
    """Return `presolved` as polynomials, or None if it has another form. `deadline` is checked throughout.

    Every variable must be fixed, be an integer with two values, or only carry one row into the objective.
    """
    try:
        return _build_problem(presolved, deadline)
    except _UnsupportedProblemError:
        return None


def _build_problem(presolved: PresolvedProblem, deadline: Deadline) -> BinaryPolynomialProblem:
    tape, instance = presolved.original_tape, presolved.instance
    lower, upper = presolved.lower[: tape.variable_count], presolved.upper[: tape.variable_count]
    is_binary = instance.is_integer & (upper - lower == 1)
    is_fixed = np.where(instance.is_integer, lower == upper, instance.lower == instance.upper)
    if is_binary.sum() < PARAMETERS.elimination.min_binary_count:
        raise _UnsupportedProblemError
    definitions = [
        _find_defined_variable(tape, column)
        for column in deadline.check_each(np.flatnonzero(~(is_binary | is_fixed)).tolist())
    ]
    defining_rows = {variable.row for variable, _ in definitions}
    if len(defining_rows) < len(definitions):
        raise _UnsupportedProblemError
    offset = np.where(is_binary | is_fixed, lower, 0.0)
    expander = _TapeExpander(tape, offset.tolist(), is_binary.tolist(), deadline)
    objective, magnitude, is_integral = expander.expand_row(tape.row_count - 1, tape.objective_offset)
    for variable, multiplier in definitions:
        residual = expander.expand_row(variable.row, -variable.side)
        add_scaled(objective, residual.polynomial, -multiplier)
        magnitude += abs(multiplier) * residual.magnitude
        is_integral &= residual.is_integral and abs(variable.coefficient) == 1 and multiplier % 1 == 0
    constraints = []
    for row in deadline.check_each(range(tape.constraint_count)):
        if row not in defining_rows:
            activity = expander.expand_row(row)
            sides = float(tape.row_lower[row]), float(tape.row_upper[row])
            if not (
                activity.is_integral
                and activity.magnitude < MAX_EXACT_INTEGER
                and all(math.isinf(side) or side % 1 == 0 for side in sides)
            ):
                raise _UnsupportedProblemError
            constraints.append(PolynomialConstraint(activity.polynomial, *sides))
    if not math.isfinite(magnitude):
        raise _UnsupportedProblemError
    is_exact = is_integral and magnitude < MAX_EXACT_INTEGER
    return BinaryPolynomialProblem(
        objective,
        0.0 if is_exact else magnitude,
        constraints,
        offset,
        [variable for variable, _ in definitions],
    )
