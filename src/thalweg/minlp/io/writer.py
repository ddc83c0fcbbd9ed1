"""Writing a `ProblemInstance` as a text .nl file, for other solvers.

The solver's lowering already splits the problem into linear expressions and shared nonlinear terms, as the
format requires. A term that is used more than once becomes a defined variable.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

import numpy as np

from thalweg import graph
from thalweg.codegen.numba_kernel.unary_functions import UNARY_OPS
from thalweg.graph import Expr
from thalweg.graph.leaves import CONSTANT
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.disjunctive.reformulation import Reformulation
from thalweg.minlp.ensembles.milp import expand_ensembles
from thalweg.minlp.expressions import terms as kinds
from thalweg.minlp.expressions.terms import CONSTANT_COLUMN, LinearExpression, TermTable, scale_expression
from thalweg.minlp.expressions.univariate import POWER, UnivariateFunction
from thalweg.minlp.io.operators import OPCODES, SUM_OPCODE
from thalweg.minlp.presolve.lowering import ReformulationNeededError, lower_instance
from thalweg.support.errors import InputError
from thalweg.support.files import PathLike, write_atomically

# A token is a line of the file (str), or a column that is still to be expanded (int).
Tokens = list[str | int]

_X, _Y = graph.variable("x"), graph.variable("y")
# Equivalent formulas in operators that every solver reads. SCIP, for example, has neither max nor tanh.
_PORTABLE_FORMULAS = {
    graph.maximum: lambda a, b: 0.5 * (a + b + abs(a - b)),
    graph.minimum: lambda a, b: 0.5 * (a + b - abs(a - b)),
    graph.relu: lambda x: 0.5 * (x + abs(x)),
    graph.tanh: lambda x: 1 - 2 / (graph.exp(2 * x) + 1),
    graph.expm1: lambda x: graph.exp(x) - 1,
    graph.log1p: lambda x: graph.log(1 + x),
}


def write_instance(instance: ProblemInstance, path: PathLike) -> None:
    """Write `instance` to `path`.

    The format dictates the order of columns and rows, so their names go to .col and .row files beside it.
    """
    try:
        instance = expand_ensembles(instance)
        lowered = lower_instance(instance)
    except ReformulationNeededError:
        instance = expand_ensembles(_reformulate_exactly(instance))
        lowered = lower_instance(instance)
    objective = scale_expression(lowered.objective, -1.0 if instance.maximize else 1.0)
    expressions = [row.expression for row in lowered.rows[: instance.row_count]]
    layout = _NlLayout(instance, lowered.terms, expressions, objective)
    contents = {
        Path(path): layout.iter_lines(),
        Path(path).with_suffix(".col"): _format_name_lines(instance.column_names, layout.columns),
        Path(path).with_suffix(".row"): [*_format_name_lines(instance.row_names, layout.rows), "objective"],
    }
    with ExitStack() as open_files:  # replace all three files or none, so that the names stay consistent
        for target, lines in contents.items():
            open_files.enter_context(write_atomically(target)).write_bytes("\n".join([*lines, ""]).encode())


def _reformulate_exactly(instance: ProblemInstance) -> ProblemInstance:
    """Return `instance` with auxiliary binaries, which every MINLP solver reads."""
    reformulation = Reformulation(instance, Deadline())
    if reformulation.inexact_mask.any():
        raise InputError(
            "Cannot write a comparison, `where` or `floor` of a continuous variable to an .nl file: no "
            "constraints equal its strict inequality. Model the choice with a binary variable."
        )
    return reformulation.build_instance(reformulation.exact_margins)


def _format_name_lines(names: Sequence[str], order: list[int]) -> list[str]:
    return [" ".join(names[index].splitlines()) for index in order]


def _format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _format_bounds(lower: float, upper: float) -> str:
    if lower == upper:
        return f"4 {_format_number(lower)}"
    if lower == -math.inf:
        return "3" if upper == math.inf else f"1 {_format_number(upper)}"
    return (
        f"2 {_format_number(lower)}"
        if upper == math.inf
        else f"0 {_format_number(lower)} {_format_number(upper)}"
    )


def _format_sparse_section(label: str, pairs: list[tuple[int, float]]) -> list[str]:
    return [f"{label}{len(pairs)}", *[f"{index} {coefficient}" for index, coefficient in pairs]]


def _tokenize_formula(expr: Expr, operands: dict[Expr, int]) -> Tokens:
    """Return the small formula `expr` in prefix notation."""
    if expr in operands:
        return [operands[expr]]
    if expr.op is CONSTANT:
        return [f"n{_format_number(expr.attrs[0])}"]
    if expr.op in OPCODES and expr.op not in _PORTABLE_FORMULAS:
        return [
            f"o{OPCODES[expr.op]}",
            *(token for source in expr.inputs for token in _tokenize_formula(source, operands)),
        ]
    formula = _PORTABLE_FORMULAS.get(expr.op) or getattr(expr.op, "value", None)  # type: ignore[call-overload]
    if formula is None:
        raise InputError(
            f"The .nl format has no {expr.op.name}, which this problem requires (GELU is built from it)."
        )
    return _tokenize_formula(formula(*expr.inputs), operands)


def _tokenize_sum(expression: LinearExpression) -> Tokens:
    if not expression:
        return ["n0"]
    count = len(expression)
    tokens: Tokens = [] if count == 1 else ["o0"] if count == 2 else [f"o{SUM_OPCODE}", str(count)]
    for column, coefficient in expression.items():
        factor = f"n{_format_number(coefficient)}"
        tokens += (
            [factor]
            if column == CONSTANT_COLUMN
            else [column]
            if coefficient == 1
            else ["o2", factor, column]
        )
    return tokens


@lru_cache(maxsize=256)
def _build_term_template(kind: int, curve: UnivariateFunction | None) -> Tokens:
    """Return a term's tokens, with 0 and 1 as placeholders for its operands."""
    if curve is None:
        return _tokenize_formula(_X * _Y if kind == kinds.PRODUCT else graph.maximum(_X, _Y), {_X: 0, _Y: 1})
    return _tokenize_formula(_X**curve.exponent if curve.op == POWER else UNARY_OPS[curve.op](_X), {_X: 0})


def _tokenize_term(terms: TermTable, column: int) -> Tokens:
    kind, left, right = terms[column]
    if kind == kinds.SUM:
        return _tokenize_sum(dict(left))
    template = _build_term_template(kind, right if kind == kinds.UNIVARIATE else None)
    return [(left, right)[token] if isinstance(token, int) else token for token in template]


def _collect_variables(terms: TermTable, body: LinearExpression) -> list[int]:
    visited, stack = set(body), list(body)
    while stack:
        unvisited = set(terms.get_operands(stack.pop())) - visited
        visited |= unvisited
        stack += unvisited
    return [column for column in visited if column < terms.variable_count]


class _NlLayout:
    def __init__(
        self,
        instance: ProblemInstance,
        terms: TermTable,
        expressions: list[LinearExpression],
        objective: LinearExpression,
    ) -> None:
        self.instance, column_count = instance, instance.column_count
        self.expressions = [*expressions, objective]
        self.bodies = [
            {j: coefficient for j, coefficient in expression.items() if j >= column_count}
            for expression in self.expressions
        ]
        # Operands precede their terms, so one reverse pass counts all uses.
        use_counts = Counter(column for body in self.bodies for column in body)
        self.definitions: dict[int, Tokens] = {}
        for column in reversed(range(column_count, len(terms.definitions))):
            if use_counts[column]:
                self.definitions[column] = _tokenize_term(terms, column)
                use_counts.update(token for token in self.definitions[column] if isinstance(token, int))
        self.nonlinear_variables = [_collect_variables(terms, body) for body in self.bodies]

        in_rows, in_objective = np.zeros((2, column_count), dtype=bool)
        in_rows[[column for columns in self.nonlinear_variables[:-1] for column in columns]] = True
        in_objective[self.nonlinear_variables[-1]] = True
        self.group = np.select([in_rows & in_objective, in_rows, in_objective], [0, 1, 2], 3)
        self.binary_mask = (
            instance.is_integer & (instance.lower == 0) & (instance.upper == 1) & (self.group == 3)
        )
        self.columns = np.lexsort((~self.binary_mask, instance.is_integer, self.group)).tolist()
        self.rows = sorted(range(len(expressions)), key=lambda row: not self.bodies[row])
        self.defined_columns = [column for column in reversed(self.definitions) if use_counts[column] > 1]
        self.file_indices = {
            column: index for index, column in enumerate([*self.columns, *self.defined_columns])
        }

    def iter_lines(self) -> Iterator[str]:
        instance = self.instance
        entries = [self._collect_gradient_entries(row) for row in self.rows]
        gradient = self._collect_gradient_entries(-1)
        yield from self._format_header(sum(map(len, entries)), len(gradient))
        for column in self.defined_columns:
            yield f"V{self.file_indices[column]} 0 0"
            yield from self._expand_tokens(self.definitions[column])
        for index, row in enumerate(self.rows):
            yield f"C{index}"
            yield from self._expand_tokens(_tokenize_sum(self.bodies[row]))
        yield f"O0 {int(instance.maximize)}"
        constant = (
            {CONSTANT_COLUMN: self.expressions[-1][CONSTANT_COLUMN]}
            if CONSTANT_COLUMN in self.expressions[-1]
            else {}
        )
        yield from self._expand_tokens(_tokenize_sum(self.bodies[-1] | constant))
        start = instance.start[self.columns]
        yield from _format_sparse_section(
            "x", [(index, start[index]) for index in np.flatnonzero(np.isfinite(start)).tolist()]
        )
        if self.rows:
            yield "r"
            constants = [self.expressions[row].get(CONSTANT_COLUMN, 0.0) for row in self.rows]
            shifted_bounds = (
                bounds[self.rows] - constants for bounds in (instance.row_lower, instance.row_upper)
            )
            yield from map(_format_bounds, *(bounds.tolist() for bounds in shifted_bounds))
        yield "b"
        yield from map(
            _format_bounds, instance.lower[self.columns].tolist(), instance.upper[self.columns].tolist()
        )
        if self.rows:
            column_nonzero_counts = np.bincount(
                [index for row in entries for index, _ in row], minlength=len(self.columns)
            )
            yield f"k{len(self.columns) - 1}"
            yield from map(str, column_nonzero_counts.cumsum()[:-1].tolist())
        for label, pairs in (*((f"J{index} ", row) for index, row in enumerate(entries)), ("G0 ", gradient)):
            if pairs:
                yield from _format_sparse_section(label, pairs)

    def _collect_gradient_entries(self, row: int) -> list[tuple[int, float]]:
        """Return the linear coefficients of `row`, with a zero for each purely nonlinear column."""
        file_indices, column_count = self.file_indices, len(self.columns)
        coefficients = dict.fromkeys(self.nonlinear_variables[row], 0.0) | self.expressions[row]
        return sorted(
            [
                (file_indices[j], coefficient)
                for j, coefficient in coefficients.items()
                if 0 <= j < column_count
            ]
        )

    def _expand_tokens(self, tokens: Tokens) -> Iterator[str]:
        stack = tokens[::-1]
        while stack:
            token = stack.pop()
            if isinstance(token, str):
                yield token
            elif token in self.file_indices:
                yield f"v{self.file_indices[token]}"
            else:
                stack += self.definitions[token][::-1]

    def _format_header(self, jacobian_nonzero_count: int, gradient_nonzero_count: int) -> list[str]:
        instance = self.instance
        row_lower, row_upper = instance.row_lower, instance.row_upper
        equation_count = int((row_lower == row_upper).sum())
        range_count = int((np.isfinite(row_lower) & np.isfinite(row_upper)).sum()) - equation_count
        both, rows_only, objective_only, _ = np.bincount(self.group, minlength=4).tolist()
        *nonlinear_integers, linear_integers = np.bincount(
            self.group[instance.is_integer], minlength=4
        ).tolist()
        binary_count = int(self.binary_mask.sum())
        in_objective = both + rows_only + objective_only if objective_only else both
        max_name_lengths = [
            max((len(name.encode()) for name in names), default=0)
            for names in ((*instance.row_names, "objective"), instance.column_names)
        ]
        counts = {
            "variables, constraints, objectives, ranges, equations": (
                len(self.columns),
                len(self.rows),
                1,
                range_count,
                equation_count,
            ),
            "nonlinear constraints, objectives": (
                sum(map(bool, self.bodies[:-1])),
                int(bool(self.bodies[-1])),
            ),
            "network constraints": (0, 0),
            "nonlinear variables in constraints, objectives, both": (both + rows_only, in_objective, both),
            "network variables, functions, arithmetic, flags": (0, 0, 0, 1),
            "binary, integer and nonlinear integer variables": (
                binary_count,
                linear_integers - binary_count,
                *nonlinear_integers,
            ),
            "nonzeros in the Jacobian and the gradient": (jacobian_nonzero_count, gradient_nonzero_count),
            "longest names": max_name_lengths,
            "defined variables": (len(self.defined_columns), 0, 0, 0, 0),
        }
        return [
            "g3 1 1 0",
            *(f" {' '.join(map(str, numbers))}\t# {label}" for label, numbers in counts.items()),
        ]
