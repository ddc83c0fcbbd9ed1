"""Finite bounds for free variables whose highest powers dominate a polynomial row.

Interval arithmetic derives no bound from x**4 - 3 * x * y + y**2 <= 5, because the range of x * y is infinite
on both sides. By Young's inequality, each other monomial is at most a small fraction of the leading powers
plus a constant. A function of bounded slope, such as abs, counts as a linear one with interval coefficients.
"""

import math
from collections import Counter
from functools import cache, reduce
from itertools import product

import numpy as np

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.tolerances import FUNCTION_ROUNDING_ERROR, INF
from thalweg.minlp.expressions import univariate
from thalweg.minlp.expressions.fbbt import Domain, intersect_bounds
from thalweg.minlp.expressions.intervals import compute_image, multiply_intervals
from thalweg.minlp.expressions.terms import MAXIMUM, PRODUCT, SUM, UNIVARIATE, VARIABLE

CoefficientRange = tuple[float, float]
Polynomial = dict[tuple[int, ...], CoefficientRange]
"""Maps a monomial, as a sorted tuple of its factors, to the range of its coefficient."""

_MAX_MONOMIALS = 2000
_MAX_DEGREE = 20
_MAX_EXPANSION_DEPTH = 30
_MAX_WIDTH = 1e7
_DEGREE_TOLERANCE = 1e-12
_MAX_RELATIVE_DEGREE = 0.999  # a monomial above this counts as having the degree of the leading powers
_RADIUS_SAFETY_FACTOR = 1.01


def _sum_monomials(monomials: list[tuple[tuple[int, ...], CoefficientRange]]) -> Polynomial:
    total: Polynomial = {}
    for monomial, (low, high) in monomials:
        total_low, total_high = total.get(monomial, (0.0, 0.0))
        total[monomial] = (
            total_low + low - FUNCTION_ROUNDING_ERROR * abs(low),
            total_high + high + FUNCTION_ROUNDING_ERROR * abs(high),
        )
    return total


def _multiply_polynomials(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) * len(right) > _MAX_MONOMIALS:
        return {(): (-INF, INF)}
    return _sum_monomials(
        [
            (
                tuple(sorted(left_monomial + right_monomial)),
                multiply_intervals(*left[left_monomial], *right[right_monomial]),
            )
            for left_monomial, right_monomial in product(left, right)
        ]
    )


def _compute_radii(box: Domain, polynomial: Polynomial, side: float) -> dict[int, float]:
    """Return a bound on each variable's absolute value that follows from `polynomial` <= `side`."""

    def is_nonnegative(monomial: tuple[int, ...]) -> bool:
        has_nonnegative_factors = all(
            power % 2 == 0 or box.lower[column] >= 0 for column, power in Counter(monomial).items()
        )
        return polynomial[monomial][0] >= 0 and has_nonnegative_factors

    slack = side - polynomial.pop((), (0.0, 0.0))[0]
    leading = {
        monomial[0]: (len(monomial), polynomial[monomial][0])
        for monomial in sorted(polynomial, key=len)
        if len(set(monomial)) == 1 and is_nonnegative(monomial) and polynomial[monomial][0] > 0
    }
    indefinite_monomials = [monomial for monomial in polynomial if not is_nonnegative(monomial)]
    for monomial in indefinite_monomials:
        if not leading.keys() >= set(monomial):
            return {}
        relative_degree = sum(1 / leading[column][0] for column in monomial)
        magnitude = np.abs(polynomial[monomial]).max() / math.prod(
            (leading[column][1] / (2 * len(indefinite_monomials))) ** (1 / leading[column][0])
            for column in monomial
        )
        if relative_degree > 1 + _DEGREE_TOLERANCE or (
            relative_degree > _MAX_RELATIVE_DEGREE and magnitude > 1
        ):
            return {}
        slack += magnitude ** (1 / (1 - min(relative_degree, _MAX_RELATIVE_DEGREE)))
    return {
        column: _RADIUS_SAFETY_FACTOR * (2 * abs(slack) / coefficient) ** (1 / power)
        for column, (power, coefficient) in leading.items()
    }


def _enclose_univariate(box: Domain, term: int) -> tuple[CoefficientRange, CoefficientRange, int] | None:
    """Return (a, b, k) such that the univariate `term` of x lies in a + b * x**k within `box`, or None."""
    table, function, operand = box.tape.univariates, int(box.tape.right[term]), box.tape.left[term]
    exponent = float(table.exponent[function])
    if table.op[function] == univariate.POWER:
        return (
            ((0.0, 1.0), (0.0, 1.0), math.ceil(exponent))
            if 0 < exponent < _MAX_DEGREE and exponent % 1
            else None
        )
    low = max(box.lower[operand], table.domain_lower[function])
    high = min(box.upper[operand], table.domain_upper[function])
    # The derivative is monotone within a piece, so its extremes are at the pieces' ends.
    breakpoints = table.piece_start[table.first_piece[function] + 1 : table.first_piece[function + 1]]
    points = np.clip(
        [low, high, *np.nextafter(breakpoints, -INF), *np.nextafter(breakpoints, INF)], low, high
    )
    slopes = np.array([univariate.evaluate_derivative(table, function, x) for x in points])
    if table.period[function] or not np.isfinite(slopes).all():
        return None
    error = FUNCTION_ROUNDING_ERROR * abs(slopes).max()
    slope_range, center = (slopes.min() - error, slopes.max() + error), min(max(0.0, low), high)
    summands = (
        compute_image(table, function, center, center),
        multiply_intervals(*slope_range, -center, -center),
    )
    return _sum_monomials([((), summand) for summand in summands])[()], slope_range, 1


def bound_by_leading_powers(box: Domain, deadline: Deadline) -> None:
    """Tighten the wide variables of `box` from its polynomial rows, checking `deadline`.

    The objective counts as a row if `box` has a cutoff.
    """
    _bound_by_expansion(box, deadline, encloses_functions=False)
    _bound_by_expansion(box, deadline, encloses_functions=True)


def _bound_by_expansion(box: Domain, deadline: Deadline, encloses_functions: bool) -> None:
    """Other functions than powers count as polynomials if `encloses_functions`, and else as intervals."""
    tape, is_wide = box.tape, box.upper - box.lower > _MAX_WIDTH
    is_polynomial = (tape.kind == SUM) | (tape.kind == PRODUCT)
    is_polynomial[tape.kind == UNIVARIATE] = np.isin(
        tape.univariates.exponent[tape.right[tape.kind == UNIVARIATE]], range(2, _MAX_DEGREE + 1)
    )
    if encloses_functions and not (is_wide & ~is_polynomial)[tape.variable_count :].any():
        return

    def expand_row(start: int, stop: int, sign: float, depth: int) -> Polynomial:
        monomials: list[tuple[tuple[int, ...], CoefficientRange]] = []
        for column, coefficient in zip(
            tape.index[start:stop].tolist(), (sign * tape.coefficient[start:stop]).tolist(), strict=True
        ):
            deadline.check()
            term_range = multiply_intervals(coefficient, coefficient, box.lower[column], box.upper[column])
            is_slack = not depth and not is_polynomial[column] and term_range[0] > -_MAX_WIDTH
            monomials += (
                [((), term_range)]
                if is_slack
                else _multiply_polynomials(
                    {(): (coefficient, coefficient)}, expand_column(column, depth)
                ).items()
            )
        return _sum_monomials(monomials)

    def expand_power(coefficient: CoefficientRange, column: int, exponent: int, depth: int) -> Polynomial:
        return reduce(_multiply_polynomials, [expand_column(column, depth + 1)] * exponent, {(): coefficient})

    @cache
    def expand_column(column: int, depth: int) -> Polynomial:
        deadline.check()
        kind, left, right = tape.kind[column], int(tape.left[column]), int(tape.right[column])
        if is_wide[column] and depth < _MAX_EXPANSION_DEPTH:
            if kind == VARIABLE:
                return {(column,): (1.0, 1.0)}
            if kind == SUM:
                terms = expand_row(tape.row_start[left], tape.row_start[left + 1] - 1, 1.0, depth + 1)
                return _sum_monomials([*terms.items(), ((), (-tape.row_lower[left], -tape.row_lower[left]))])
            if kind == PRODUCT:
                return _multiply_polynomials(expand_column(left, depth + 1), expand_column(right, depth + 1))
            if is_polynomial[column]:
                return expand_power((1.0, 1.0), left, int(tape.univariates.exponent[right]), depth)
            if encloses_functions and kind == MAXIMUM:
                operands = (expand_power((0.0, 1.0), operand, 1, depth) for operand in (left, right))
                return _sum_monomials([item for operand in operands for item in operand.items()])
            if encloses_functions and (enclosure := _enclose_univariate(box, column)):
                constant, coefficient, exponent = enclosure
                return _sum_monomials(
                    [((), constant), *expand_power(coefficient, left, exponent, depth).items()]
                )
        return {(): (box.lower[column], box.upper[column])}

    for row in deadline.check_each((*range(tape.constraint_count), tape.row_count - 1)):
        upper = tape.row_upper[row] if row < tape.constraint_count else box.cutoff - tape.objective_offset
        entries = tape.index[tape.row_start[row] : tape.row_start[row + 1]]
        for sign, side in (1.0, upper), (-1.0, -tape.row_lower[row]):
            if side < INF and is_wide[entries[entries >= tape.variable_count]].any():
                for column, radius in _compute_radii(
                    box, expand_row(tape.row_start[row], tape.row_start[row + 1], sign, 0), side
                ).items():
                    if radius < _MAX_WIDTH:
                        intersect_bounds(
                            box,
                            column,
                            *np.trunc([-radius, radius]) if tape.is_integer[column] else (-radius, radius),
                        )
