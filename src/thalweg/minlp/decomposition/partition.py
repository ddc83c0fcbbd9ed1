"""Finds the few rows and variables without which a problem falls apart into small blocks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.decomposition.term_algebra import Interval, TermAlgebra, combine_columns
from thalweg.minlp.expressions.terms import (
    CONSTANT_COLUMN,
    LinearExpression,
    LinearRow,
    add_scaled,
    get_columns,
    make_constant,
    scale_expression,
)

Definition = tuple[int, LinearExpression]
"""An eliminated variable and its value."""


@dataclass(frozen=True)
class LoweredBlock:
    """A block in the columns of a `TermTable`."""

    bounds: dict[int, Interval]
    """Of its own variables."""
    outputs: list[LinearExpression]
    """Its cost, then its part of each linking row."""
    rows: list[LinearRow]
    definitions: tuple[Definition, ...] = ()
    """Each may depend on those after it."""


@dataclass(frozen=True)
class BlockPartition:
    blocks: list[LoweredBlock]
    linking_variables: list[int]
    linking_rows: list[LinearRow]


def eliminate_objective_variable(
    algebra: TermAlgebra, objective: LinearExpression, rows: list[LinearRow], bounds: list[Interval]
) -> tuple[LinearExpression, list[LinearRow], tuple[Definition, ...]]:
    """Return `objective` and `rows` without the variable t of "minimise t subject to t >= f(x)" or t == f(x),
    and its definition. Return them unchanged if the problem has another form."""
    unchanged = objective, rows, ()
    match get_columns(objective):
        case [variable] if variable < len(bounds) and not algebra.terms.is_integer[variable]:
            users = [row for row in rows if variable in algebra.find_variables(row.expression)]
        case _:
            return unchanged
    if len(users) != 1 or variable not in users[0].expression:
        return unchanged
    row, others = users[0], dict(users[0].expression)
    coefficient = others.pop(variable)
    side = row.lower if objective[variable] * coefficient > 0 else row.upper
    favoured_bound = bounds[variable][objective[variable] < 0]
    is_tight = row.lower == row.upper or (abs(side) < INF and abs(favoured_bound) == INF)
    if not is_tight or variable in algebra.find_variables(others):
        return unchanged
    value = scale_expression(add_scaled(make_constant(side), others, -1.0), 1 / coefficient)
    remaining_rows = [other for other in rows if other is not row]
    if bounds[variable] != (-INF, INF):
        remaining_rows.append(LinearRow(value, *bounds[variable]))
    return combine_columns(objective, {variable: value}), remaining_rows, ((variable, value),)


def _find_components(
    term_supports: list[frozenset[int]], row_supports: list[frozenset[int]], is_integer: list[bool]
) -> dict[int, frozenset[int]] | None:
    """Return each variable's block, or None. A term lies in one block, and so do all but a few rows."""
    limits = PARAMETERS.decomposition
    components = {variable: frozenset([variable]) for support in term_supports for variable in support}
    component_count = len(components)

    def try_merge(support: frozenset[int]) -> bool:
        nonlocal component_count
        parts = {components[variable] for variable in support}
        merged, merged_count = frozenset().union(*parts), component_count - max(len(parts) - 1, 0)
        if len(merged) > limits.max_block_variables or merged_count < limits.min_blocks:
            return False
        if sum(is_integer[variable] for variable in merged) > 1:
            return False
        components.update(dict.fromkeys(merged, merged))
        component_count = merged_count
        return True

    if not all(map(try_merge, term_supports)):
        return None
    rows = sorted(row_supports, key=lambda support: len({components[variable] for variable in support}))
    linking_row_count = sum(not try_merge(support) for support in rows)
    is_within_limits = linking_row_count <= limits.max_linking_rows and component_count <= limits.max_blocks
    return components if is_within_limits else None


def iterate_partitions(
    algebra: TermAlgebra, objective: LinearExpression, rows: list[LinearRow], bounds: list[Interval]
) -> Iterator[BlockPartition]:
    """Yield ways to split the problem of `objective`, `rows` and the variables' `bounds` into blocks.

    A linking variable is the one that shares terms with the most others, or the one in the most rows.
    """
    row_supports = [algebra.find_variables(row.expression) for row in rows]
    columns = set(objective).union(*(row.expression for row in rows))
    term_supports = [algebra.find_variables([column]) for column in sorted(get_columns(columns))]
    if max(map(len, term_supports), default=0) > PARAMETERS.decomposition.max_block_variables + 1:
        return
    pairs = {(variable, other) for support in term_supports for variable in support for other in support}
    neighbor_counts, row_counts = Counter(pair[0] for pair in pairs), Counter(chain(*row_supports))
    eligible = [
        variable
        for variable, (low, high) in enumerate(bounds)
        if not algebra.terms.is_integer[variable] and 0 < high - low < INF
    ]
    candidates = {
        max(eligible, key=counts.__getitem__) for counts in (neighbor_counts, row_counts) if eligible
    }
    for linking_variables in frozenset[int](), *(frozenset([variable]) for variable in sorted(candidates)):
        components = _find_components(
            [support - linking_variables for support in term_supports],
            [support - linking_variables for support in row_supports],
            algebra.terms.is_integer,
        )
        if components:
            yield _build_partition(algebra, objective, rows, bounds, components, linking_variables)


def _build_partition(
    algebra: TermAlgebra,
    objective: LinearExpression,
    rows: list[LinearRow],
    bounds: list[Interval],
    components: dict[int, frozenset[int]],
    linking_variables: frozenset[int],
) -> BlockPartition:
    def get_component(column: int) -> frozenset[int]:
        """What depends only on linking variables forms a block with no variables of its own."""
        variables = algebra.find_variables([column]) - linking_variables
        return components[min(variables)] if variables else frozenset()

    linking_rows, local_rows = list[LinearRow](), list[tuple[frozenset[int], LinearRow]]()
    for row in rows:
        match list({get_component(column) for column in row.expression} - {frozenset()}):
            case [] | [_] as row_components:
                local_rows.append((frozenset().union(*row_components), row))
            case _:
                linking_rows.append(row)
    blocks: dict[frozenset[int], LoweredBlock] = {}

    def get_block(component: frozenset[int]) -> LoweredBlock:
        if component not in blocks:
            outputs: list[LinearExpression] = [{} for _ in range(1 + len(linking_rows))]
            blocks[component] = LoweredBlock({i: bounds[i] for i in sorted(component)}, outputs, [])
        return blocks[component]

    for index, expression in enumerate([objective, *(row.expression for row in linking_rows)]):
        for column in get_columns(expression):
            get_block(get_component(column)).outputs[index][column] = expression[column]
    for component, row in local_rows:
        get_block(component).rows.append(row)
    shifted_rows = [
        replace(row, lower=row.lower - constant, upper=row.upper - constant)
        for row in linking_rows
        for constant in [row.expression.get(CONSTANT_COLUMN, 0.0)]
    ]
    ordered_blocks = [blocks[component] for component in sorted(blocks, key=sorted)]
    return BlockPartition(ordered_blocks, sorted(linking_variables), shifted_rows)
