"""Removes linear rows that are parallel to another."""

from dataclasses import replace

from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.terms import (
    CONSTANT_COLUMN,
    LinearRow,
    TermTable,
    get_columns,
    scale_expression,
)

_KEY_DIGITS = 12  # dropping a row only relaxes the LP, so it need not be exactly parallel


def _normalize_sides(row: LinearRow, pivot: int) -> tuple[float, float]:
    """Return the sides of `row` without its constant, divided by the coefficient of `pivot`."""
    constant, scale = row.expression.get(CONSTANT_COLUMN, 0.0), row.expression[pivot]
    first, second = (row.lower - constant) / scale, (row.upper - constant) / scale
    return (first, second) if scale > 0 else (second, first)


def _merge_opposite_rows(
    terms: TermTable, first: LinearRow, second: LinearRow, pivot: int
) -> list[LinearRow]:
    """Return one ranged row for the two, unless that would round a side or prevent coefficient tightening."""
    sign = 1.0 if first.expression[pivot] == second.expression[pivot] else -1.0
    columns = get_columns(first.expression)
    is_tight = all(terms.is_integer[column] and abs(first.expression[column]) == 1 for column in columns)
    has_integers = any(terms.is_integer[column] for column in columns)
    if first.expression != scale_expression(second.expression, sign) or (has_integers and not is_tight):
        return [first, second]
    low, high = sorted((sign * second.lower, sign * second.upper))
    low, high = max(first.lower, low), min(first.upper, high)
    if low > high:
        return [first, second]
    return [replace(first, lower=low, upper=high, allowance=max(first.allowance, second.allowance))]


def remove_parallel_rows(terms: TermTable, rows: list[LinearRow]) -> list[LinearRow]:
    """Return `rows` with only the tightest sides of each group of parallel rows over variables of `terms`."""
    rows_by_support: dict[frozenset[int] | int, list[LinearRow]] = {}
    for index, row in enumerate(terms.deadline.check_each(rows)):
        support = frozenset(row.expression.keys() - {CONSTANT_COLUMN})
        is_candidate = len(support) > 1 and not row.is_implied and max(support) < terms.variable_count
        rows_by_support.setdefault(support if is_candidate else index, []).append(row)
    remaining: list[LinearRow] = []
    for similar_rows in terms.deadline.check_each(rows_by_support.values()):
        if len(similar_rows) == 1:
            remaining += similar_rows
            continue
        pivot, *others = sorted(similar_rows[0].expression.keys() - {CONSTANT_COLUMN})
        groups: dict[tuple[str, ...], list[LinearRow]] = {}
        for row in similar_rows:
            ratios = (
                f"{row.expression[column] / row.expression[pivot]:.{_KEY_DIGITS}e}" for column in others
            )
            groups.setdefault(tuple(ratios), []).append(row)
        for group in groups.values():
            remaining += group if len(group) == 1 else _select_tightest_rows(terms, group, pivot)
    return remaining


def _select_tightest_rows(terms: TermTable, group: list[LinearRow], pivot: int) -> list[LinearRow]:
    sides = [_normalize_sides(row, pivot) for row in group]
    low, lower_index = max((low, -index) for index, (low, _) in enumerate(sides))
    high, upper_index = min((high, index) for index, (_, high) in enumerate(sides))
    lower_row, upper_row = group[-lower_index], group[upper_index]
    if low == -INF or high == INF or lower_row is upper_row:
        return [upper_row if low == -INF else lower_row]
    return _merge_opposite_rows(terms, lower_row, upper_row, pivot)
