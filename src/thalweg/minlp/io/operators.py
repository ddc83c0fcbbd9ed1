"""The operators of the .nl format, by opcode."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.elementwise import add, divide, multiply, negative, subtract
from thalweg.graph.expr import Op, allocate_scalar
from thalweg.graph.leaves import CONSTANT

VARIADIC = -1
"""The arity of an operator whose operand count follows it in the file."""
SUM_OPCODE, PIECEWISE_LINEAR_OPCODE = 54, 64


class NlOperator(NamedTuple):
    arity: int
    build: Callable[..., Expr]


def _make_variadic_operator(combine: Callable[[Expr, Expr], Expr]) -> NlOperator:
    return NlOperator(VARIADIC, lambda *operands: reduce(combine, operands))


def _build_asinh(x: Expr) -> Expr:
    """Treat each sign separately, since log(x + sqrt(x**2 + 1)) cancels for negative `x`."""
    positive_branch, negative_branch = (
        graph.log(part + graph.sqrt(part**2 + 1)) for part in (graph.relu(x), graph.relu(-x))
    )
    return positive_branch - negative_branch


def _build_truncation(x: Expr) -> Expr:
    return graph.floor(graph.relu(x)) - graph.floor(graph.relu(-x))


def _build_signed_power(base: Expr, exponent: Expr) -> Expr:
    """Build sign(base) * |base| ** exponent; as two monotone terms where those are differentiable."""
    if exponent.op is CONSTANT and exponent.attrs[0] >= 1:
        return graph.relu(base) ** exponent - graph.relu(-base) ** exponent
    return graph.sign(base) * abs(base) ** exponent


def build_piecewise_linear(*operands: Expr) -> Expr:
    """Build a piecewise-linear function that is zero at zero.

    `operands` holds the slopes alternating with the breakpoints between them, then the argument.
    """
    *parameters, x = operands
    total = parameters[0] * x
    for left_slope, knot, right_slope in zip(
        parameters[::2], parameters[1::2], parameters[2::2], strict=False
    ):
        total = total + (right_slope - left_slope) * (graph.relu(x - knot) - graph.relu(-knot))
    return total


# Graph operations that map to one opcode. The writer uses this table too.
OPCODES = {
    add: 0,
    subtract: 1,
    multiply: 2,
    divide: 3,
    graph.power: 5,
    graph.absolute: 15,
    negative: 16,
    graph.tanh: 37,
    graph.tan: 38,
    graph.sqrt: 39,
    graph.sinh: 40,
    graph.sin: 41,
    graph.log: 43,
    graph.exp: 44,
    graph.cosh: 45,
    graph.cos: 46,
    graph.atan: 49,
    graph.asin: 51,
    graph.acos: 53,
}


def _make_scalar_builder(op: Op) -> Callable[..., Expr]:
    """Skip promotion and interning: every operand in a file is a float64 scalar."""
    return lambda *operands: allocate_scalar(op, operands)


OPERATORS = {opcode: NlOperator(op.arity, _make_scalar_builder(op)) for op, opcode in OPCODES.items()} | {
    4: NlOperator(2, lambda a, b: a - b * _build_truncation(a / b)),
    6: NlOperator(2, lambda a, b: graph.relu(a - b)),
    11: _make_variadic_operator(graph.minimum),
    12: _make_variadic_operator(graph.maximum),
    13: NlOperator(1, graph.floor),
    14: NlOperator(1, graph.ceil),
    20: NlOperator(2, Expr.__or__),
    21: NlOperator(2, Expr.__and__),
    22: NlOperator(2, Expr.__lt__),
    23: NlOperator(2, Expr.__le__),
    24: NlOperator(2, Expr.__eq__),
    28: NlOperator(2, Expr.__ge__),
    29: NlOperator(2, Expr.__gt__),
    30: NlOperator(2, Expr.__ne__),
    34: NlOperator(1, Expr.__invert__),
    35: NlOperator(3, graph.where),
    42: NlOperator(1, graph.log10),
    47: NlOperator(1, lambda x: 0.5 * (graph.log1p(x) - graph.log1p(-x))),
    50: NlOperator(1, _build_asinh),
    52: NlOperator(1, lambda x: graph.log(x + graph.sqrt(x**2 - 1))),
    SUM_OPCODE: _make_variadic_operator(Expr.__add__),
    55: NlOperator(2, lambda a, b: _build_truncation(a / b)),
    59: _make_variadic_operator(Expr.__add__),  # the number of true operands
    70: _make_variadic_operator(Expr.__and__),
    71: _make_variadic_operator(Expr.__or__),
    72: NlOperator(3, graph.where),
    73: NlOperator(2, Expr.__eq__),
    76: NlOperator(2, graph.power),
    77: NlOperator(1, graph.square),
    78: NlOperator(2, graph.power),
    79: NlOperator(1, graph.sigmoid),
    80: NlOperator(2, _build_signed_power),
}

_ROUNDING_NAMES = {56: "precision", 57: "round", 58: "trunc"}
_LOGIC_NAMES = {
    60: "numberof",
    61: "numberof",
    62: "atleast",
    63: "atmost",
    65: "symbolic if",
    66: "exactly",
} | {67: "!atleast", 68: "!atmost", 69: "!exactly", 74: "alldiff", 75: "!alldiff"}


def describe_unsupported_operator(opcode: int) -> str:
    """Return the error message for `opcode`, which is not in `OPERATORS`."""
    for names, hint in (
        (_ROUNDING_NAMES, "Use floor or ceil"),
        (_LOGIC_NAMES, "Model it with binary variables, or with min, max or abs"),
        ({48: "atan2"}, "Use atan"),
    ):
        if opcode in names:
            return f"the operator '{names[opcode]}' (o{opcode}) is not supported. {hint}"
    return f"there is no operator o{opcode} in the .nl format"
