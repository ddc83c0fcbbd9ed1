"""A problem as linear expressions over columns. A column is a variable, or a term of earlier columns.

Equal terms share one column. A linear expression is a dictionary from column to coefficient, with the
constant under `CONSTANT_COLUMN`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thalweg.codegen.numba_kernel import unary_functions
from thalweg.graph import functions as records
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import FEASIBILITY_TOLERANCE
from thalweg.minlp.expressions.size_limits import check_term_count
from thalweg.minlp.expressions.univariate import POWER, UnivariateFunction

VARIABLE, SUM, PRODUCT, MAXIMUM, UNIVARIATE = range(5)
CONSTANT_COLUMN = -1
DOWN, UP, BOTH = 1, 2, 3
"""Locks, as bit flags. DOWN: the problem favours a smaller value, so a term needs underestimators. UP: it
favours a larger value, so a term needs overestimators."""
LinearExpression = dict[int, float]

EXP, LOG = (
    UnivariateFunction(unary_functions.UNARY_OPS.index(record)) for record in (records.exp, records.log)
)
SQUARE, SQRT, RECIPROCAL = (
    UnivariateFunction(POWER, 2.0),
    UnivariateFunction(POWER, 0.5),
    UnivariateFunction(POWER, -1.0),
)

# A quotient of affine functions of one column is split only within these ratios, which limit cancellation.
_MIN_RELATIVE_REMAINDER = 1e-6
_MAX_QUOTIENT = 1e4
# A scale is factored out of a power only if the resulting factor lies between these.
_MIN_POWER_FACTOR, _MAX_POWER_FACTOR = 1e-100, 1e100
# A larger M, or a larger multiple of the feasibility tolerance, would absorb the last digits of other
# constants, so M (1 - b) is not multiplied out.
_MAX_FOLDED_CONSTANT, _MAX_FOLDED_TOLERANCES = 1e9, 1e15
_MAX_SWITCH_SIZE = 100  # the length of k - sum(b), and its constant k
_MAX_INTERPOLATION_ERROR = 1e-9  # relative, of a function of a binary that is written as a line


class Term(NamedTuple):
    """For SUM, `left` holds a linear expression's items. For UNIVARIATE, `right` is the function.

    All other operands are columns.
    """

    kind: int
    left: Any = None
    right: Any = None


@dataclass
class LinearRow:
    """lower <= expression <= upper"""

    expression: LinearExpression
    lower: float
    upper: float
    locks: int = BOTH
    """The sides that can be active: the upper side locks the expression DOWN, the lower side UP."""
    is_implied: bool = False
    """The other rows imply it, so it only serves to tighten the relaxation."""
    allowance: float = 0.0
    """An additional tolerance for the constants and fixed variables folded into the expression."""

    @property
    def is_used(self) -> bool:
        """Whether the LP relaxation holds the row. Otherwise it serves only for propagation."""
        return bool(self.locks) or not self.is_implied


def add_scaled(
    total: LinearExpression, expression: LinearExpression, factor: float = 1.0
) -> LinearExpression:
    """Add `factor` times `expression` to `total` in place, dropping zeros, and return `total`."""
    for column, coefficient in expression.items():
        updated = total.get(column, 0.0) + factor * coefficient
        if updated:
            total[column] = updated
        else:
            total.pop(column, None)
    return total


def scale_expression(expression: LinearExpression, factor: float) -> LinearExpression:
    """Return `factor` times `expression`."""
    return {column: factor * coefficient for column, coefficient in expression.items()} if factor else {}


def make_constant(value: float) -> LinearExpression:
    """Return the linear expression that equals `value`."""
    return {CONSTANT_COLUMN: value} if value else {}


def get_constant_value(expression: LinearExpression) -> float | None:
    """Return the value of `expression` if it is constant, otherwise None."""
    return (
        expression.get(CONSTANT_COLUMN, 0.0) if len(expression) == (CONSTANT_COLUMN in expression) else None
    )


def orient_locks(locks: int, sign: float) -> int:
    """Return the locks on a column whose coefficient has `sign` in an expression with `locks`."""
    return locks if sign > 0 or locks in (0, BOTH) else BOTH - locks


def get_columns(expression: Iterable[int]) -> list[int]:
    """Return the columns of `expression`, without the constant."""
    return [column for column in expression if column != CONSTANT_COLUMN]


class TermTable:
    """The interned columns, and the algebra that creates terms from linear expressions.

    `lower`, `upper` and `is_integer` describe the variables. `feasibility_tolerance` is passed to the tapes.
    """

    def __init__(
        self,
        lower: list[float],
        upper: list[float],
        is_integer: list[bool],
        deadline: Deadline,
        feasibility_tolerance: float = FEASIBILITY_TOLERANCE,
    ) -> None:
        self.deadline = deadline
        """Checked by every pass over the terms or the rows, so that presolve obeys the time limit."""
        self.variable_count = len(lower)
        self.definitions = [Term(VARIABLE)] * self.variable_count
        self.is_integer = list(is_integer)
        self.binary_columns = {
            column
            for column, is_integer_column in enumerate(is_integer)
            if is_integer_column and lower[column] >= 0 and upper[column] <= 1
        }
        self.widths = [high - low for low, high in zip(lower, upper, strict=True)]
        self.feasibility_tolerance = feasibility_tolerance
        self._max_folded_constant = min(_MAX_FOLDED_CONSTANT, _MAX_FOLDED_TOLERANCES * feasibility_tolerance)
        self.variable_exponent_bases: list[int] = []
        """The bases of powers whose exponent is not constant."""
        self._positive_variables = {column for column, low in enumerate(lower) if low > 0}
        self._column_by_term: dict[Term, int] = {}

    def __getitem__(self, column: int) -> Term:
        return self.definitions[column]

    def find_column(self, term: Term) -> int | None:
        """Return the column of `term`, or None if it has not been interned."""
        return self._column_by_term.get(term)

    def get_operands(self, column: int) -> list[int]:
        """Return the columns that `column` reads."""
        kind, left, right = self.definitions[column]
        if kind == SUM:
            return [operand for operand, _ in left if operand != CONSTANT_COLUMN]
        return [] if kind == VARIABLE else [left] if kind == UNIVARIATE else [left, right]

    def get_expression(self, column: int) -> LinearExpression:
        """Return the linear expression that defines `column` if it is a sum, otherwise 1 * `column`."""
        kind, items, _ = self.definitions[column]
        return dict(items) if kind == SUM else {column: 1.0}

    def is_square(self, column: int) -> bool:
        """Return whether `column` is the square of another column."""
        kind, _, function = self.definitions[column]
        return bool(kind == UNIVARIATE and function == SQUARE)

    def is_affine(self, column: int) -> bool:
        """Return whether `column` is a variable or a sum of variables."""
        return all(operand < self.variable_count for operand in self.get_expression(column))

    def intern_expression(self, expression: LinearExpression) -> int:
        """Return a column that equals `expression`."""
        if len(expression) == 1:
            ((column, coefficient),) = expression.items()
            if column != CONSTANT_COLUMN and coefficient == 1.0:
                return column
        return self._intern_term(Term(SUM, tuple(sorted(expression.items()))))

    def factor_big_constant(self, expression: LinearExpression) -> LinearExpression:
        """Return `expression`, as M times one term if it is M (k - a sum of integers) for a huge M."""
        constant = abs(expression.get(CONSTANT_COLUMN, 0.0))
        if not (constant > self._max_folded_constant and 1 < len(expression) <= _MAX_SWITCH_SIZE):
            return expression
        scale = min(map(abs, expression.values()))
        if constant > _MAX_SWITCH_SIZE * scale or not all(
            self.is_integer[column] for column in get_columns(expression)
        ):
            return expression
        switch = {column: float(np.rint(coefficient / scale)) for column, coefficient in expression.items()}
        is_exact = scale_expression(switch, scale) == expression
        return {self.intern_expression(switch): scale} if is_exact else expression

    def multiply(
        self, left_expression: LinearExpression, right_expression: LinearExpression
    ) -> LinearExpression:
        """Return the product of `left_expression` and `right_expression`."""
        for first, second in (left_expression, right_expression), (right_expression, left_expression):
            if (coefficient := get_constant_value(first)) is not None:
                return scale_expression(second, coefficient)
        (left_scale, left), (right_scale, right) = (
            self._normalize_expression(left_expression, True),
            self._normalize_expression(right_expression, True),
        )
        return scale_expression(self.multiply_columns(left, right), left_scale * right_scale)

    def _make_product_term(self, left: int, right: int) -> Term:
        return Term(UNIVARIATE, left, SQUARE) if left == right else Term(PRODUCT, *sorted((left, right)))

    def multiply_columns(self, left: int, right: int) -> LinearExpression:
        """Return `left` * `right`. Powers of one base are merged; otherwise the grouping is preserved."""
        first, second = self._factor_into_powers(left), self._factor_into_powers(right)
        if first.keys().isdisjoint(second):
            return {self.intern_product(left, right): 1.0}
        total = make_constant(1.0)
        for base, exponent in sorted(add_scaled(first, second).items()):
            is_idempotent = base in self.binary_columns and len(first) > 1
            total = self.multiply(total, self.power({base: 1.0}, 1.0 if is_idempotent else exponent))
        return total

    def intern_product(self, left: int, right: int) -> int:
        """Return the column of the product of the columns `left` and `right`, without simplification."""
        column = self._intern_term(self._make_product_term(left, right))
        if left in self.binary_columns and right in self.binary_columns:
            self.binary_columns.add(column)
        return column

    def divide(self, dividend: LinearExpression, divisor: LinearExpression) -> LinearExpression:
        """Return `dividend` / `divisor`."""
        if get_constant_value(divisor) == 0:  # undefined even for a zero `dividend`, which would cancel it
            return self.power(divisor, -1.0)
        divisor_columns = get_columns(divisor)
        if (
            len(divisor_columns) == 1
            and get_columns(dividend) == divisor_columns
            and CONSTANT_COLUMN in divisor
        ):
            # (p x + q) / (r x + s) is a constant plus a multiple of 1 / (r x + s), a univariate term.
            ratio = dividend[divisor_columns[0]] / divisor[divisor_columns[0]]
            remainder = dividend.get(CONSTANT_COLUMN, 0.0) - ratio * divisor[CONSTANT_COLUMN]
            if (
                _MIN_RELATIVE_REMAINDER * abs(ratio) < abs(remainder / divisor[CONSTANT_COLUMN])
                and abs(ratio) < _MAX_QUOTIENT
            ):
                return add_scaled(
                    scale_expression(self.power(divisor, -1.0), remainder), make_constant(ratio)
                )
        return self.multiply(dividend, self.power(divisor, -1.0))

    def power(self, base: LinearExpression, exponent: float) -> LinearExpression:
        """Return `base` raised to the constant `exponent`."""
        if exponent in (0.0, 1.0):
            return dict(base) if exponent else make_constant(1.0)
        is_integer_exponent = exponent % 1 == 0
        if (constant := get_constant_value(base)) is not None and math.isfinite(
            result := float(np.power(constant, exponent))
        ):
            return make_constant(result)
        scale, column = self._normalize_expression(base, is_integer_exponent)
        factor = float(np.power(scale, exponent))
        if not _MIN_POWER_FACTOR < abs(factor) < _MAX_POWER_FACTOR:
            factor, column = 1.0, self.intern_expression(base)
        # The square of a binary is kept, since it may be part of a convex quadratic.
        if column in self.binary_columns and exponent > 0 and exponent != 2:
            return {column: factor}
        kind, inner, function = self.definitions[column]
        if (
            kind == UNIVARIATE
            and function.op == POWER
            and self._can_merge_power(inner, function.exponent)
            and self._can_merge_power(inner, exponent)
        ):
            return scale_expression(self.power({inner: 1.0}, exponent * function.exponent), factor)
        if kind == UNIVARIATE and function == SQUARE and exponent == 0.5:
            return scale_expression(self.apply_univariate(records.absolute, {inner: 1.0}), factor)
        term = Term(UNIVARIATE, column, UnivariateFunction(POWER, exponent))
        return {self._intern_term(term): factor}

    def apply_univariate(self, record: records.Unary, argument: LinearExpression) -> LinearExpression:
        """Return the unary operation `record` applied to `argument`."""
        if record is records.sqrt:
            return self.power(argument, 0.5)
        op = unary_functions.UNARY_OPS.index(record)
        constant = get_constant_value(argument)
        if constant is not None and math.isfinite(
            result := float(unary_functions.evaluate_value(op, np.float64(constant)))
        ):
            return make_constant(result)
        columns = get_columns(argument)
        if len(columns) == 1 and columns[0] in self.binary_columns:  # a function of a binary is affine
            arguments = [
                argument.get(CONSTANT_COLUMN, 0.0) + bit * argument[columns[0]] for bit in (0.0, 1.0)
            ]
            value_at_zero, value_at_one = (
                float(unary_functions.evaluate_value(op, np.float64(x))) for x in arguments
            )
            slope = value_at_one - value_at_zero
            if (
                math.isfinite(slope)
                and abs(value_at_zero) <= self._max_folded_constant
                and abs(value_at_zero + slope - value_at_one) <= _MAX_INTERPOLATION_ERROR * abs(value_at_one)
            ):
                return add_scaled(make_constant(value_at_zero), {columns[0]: slope})
        if record is records.log and constant is None:
            scale, column = self._normalize_expression(argument, False)
            return add_scaled(
                {self._intern_term(Term(UNIVARIATE, column, LOG)): 1.0}, make_constant(math.log(scale))
            )
        return {
            self._intern_term(Term(UNIVARIATE, self.intern_expression(argument), UnivariateFunction(op))): 1.0
        }

    def maximum(
        self, left_expression: LinearExpression, right_expression: LinearExpression
    ) -> LinearExpression:
        """Return the maximum of `left_expression` and `right_expression`."""
        for first, second in (left_expression, right_expression), (right_expression, left_expression):
            if (threshold := get_constant_value(first)) is not None:
                return add_scaled(
                    self.apply_univariate(records.relu, add_scaled(make_constant(-threshold), second)), first
                )
        left, right = sorted(
            (self.intern_expression(left_expression), self.intern_expression(right_expression))
        )
        if left == right:
            return dict(left_expression)
        return {self._intern_term(Term(MAXIMUM, left, right)): 1.0}

    def update_integrality(self) -> None:
        """Recompute which terms are integral, after variables have been marked as integers."""
        for column in self.deadline.check_each(range(self.variable_count, len(self.definitions))):
            self.is_integer[column] = self._is_integer_term(self.definitions[column])

    def _is_integer_term(self, term: Term) -> bool:
        kind, left, right = term
        if kind == SUM:
            return self._is_integer_expression(dict(left))
        if kind == UNIVARIATE:
            return bool(self.is_integer[left] and right.exponent > 0 and right.exponent % 1 == 0)
        return bool(self.is_integer[left] and self.is_integer[right])

    def _intern_term(self, term: Term) -> int:
        self.deadline.check()
        column = self._column_by_term.setdefault(term, len(self.definitions))
        if column == len(self.definitions):
            check_term_count(column + 1)
            self.definitions.append(term)
            self.is_integer.append(self._is_integer_term(term))
        return column

    def _is_integer_expression(self, expression: LinearExpression) -> bool:
        return all(
            coefficient % 1 == 0 and (column == CONSTANT_COLUMN or self.is_integer[column])
            for column, coefficient in expression.items()
        )

    def _normalize_expression(self, expression: LinearExpression, may_negate: bool) -> tuple[float, int]:
        """Return a scale and a column whose product is `expression`, so that its multiples share a column."""
        columns = get_columns(expression)
        if not columns:
            return 1.0, self.intern_expression(expression)
        scale = (
            1.0
            if len(expression) > 1 and self._is_integer_expression(expression)
            else max(abs(expression[column]) for column in columns)
        )
        if may_negate and expression[min(columns)] < 0:
            scale = -scale
        return scale, self.intern_expression(
            {column: coefficient / scale for column, coefficient in expression.items()}
        )

    def _can_merge_power(self, base: int, exponent: float) -> bool:
        """Return whether `base` ** `exponent` can be merged with other powers without widening the domain."""
        return base in self._positive_variables or (exponent > 0 and exponent % 1 == 0)

    def _factor_into_powers(self, column: int) -> LinearExpression:
        """Return `column` as a product of powers: a dictionary from base to exponent."""
        powers: LinearExpression = {}
        pending = [column]
        while pending:
            kind, left, right = self.definitions[current := pending.pop()]
            if kind == PRODUCT and len(powers) + len(pending) < PARAMETERS.presolve.max_merged_factors:
                pending += [left, right]
            elif kind == UNIVARIATE and right.op == POWER and self._can_merge_power(left, right.exponent):
                add_scaled(powers, {left: right.exponent})
            else:
                add_scaled(powers, {current: 1.0})
        return powers
