"""Bounds on single columns that hold unless a binary variable lifts them, and their rows."""

from typing import NamedTuple

from thalweg.minlp.core.instance_builder import InstanceBuilder
from thalweg.minlp.core.tolerances import INF
from thalweg.support.types import Floats

_MAX_BIG_M = 1e7  # beyond it, a product is better conditioned


class Implication(NamedTuple):
    """sign * column <= limit, unless one of the binary columns `exemptions` is 1. At most one of them is."""

    column: int
    sign: float
    limit: float
    exemptions: tuple[int, ...] = ()
    is_strict: bool = False
    definition_row: int = -1
    """The row that defines `column` as the argument of a discontinuous operation, or -1."""


def add_implication_row(
    builder: InstanceBuilder, implication: Implication, margin: float, lower: Floats, upper: Floats
) -> None:
    """Add the row of `implication`, with its limit reduced by `margin`.

    `lower` and `upper` are valid bounds on the columns. Without a moderate one, the row is a product with the
    binaries, which is exact for any value, instead of a big-M row.
    """
    column, sign, limit, exemptions, _, _ = implication
    limit -= margin
    big_m = float(upper[column] if sign > 0 else -lower[column]) - limit
    if big_m <= 0:
        return
    if big_m <= _MAX_BIG_M or not exemptions:
        builder.add_linear_row("implication", {column: sign} | dict.fromkeys(exemptions, -big_m), -INF, limit)
    else:
        is_enforced = 1.0 - sum(map(builder.get_column_expression, exemptions))
        excess = sign * builder.get_column_expression(column) - limit
        builder.add_rows("implication", is_enforced * excess, -INF, 0.0)
