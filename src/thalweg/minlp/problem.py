"""`Problem`: variables, constraints and an objective, written with the graph's expressions."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.decomposition import is_decomposable
from thalweg.graph.expr import FLOAT64
from thalweg.graph.kernel_expansion import is_kernel_marker
from thalweg.graph.leaves import CONSTANT, VARIABLE
from thalweg.graph.traversal import find_reachable_nodes
from thalweg.minlp.constraint_parsing import (
    broadcast_to_list,
    iterate_comparisons,
    to_range_constraint,
    to_scalar_range,
)
from thalweg.minlp.core.instance import MAX_COLUMNS, MAX_ROWS, NonlinearRowBlock, ProblemInstance
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.result import ProgressCallback, Result, SolveProgress
from thalweg.minlp.core.solution import SolutionCallback
from thalweg.minlp.core.solve_log import ProgressLogger
from thalweg.minlp.linear_terms import split_linear_terms
from thalweg.minlp.presolve.softmax_rewrite import REWRITE_RULES, remove_max_shift
from thalweg.minlp.sos_parsing import parse_members, resolve_sets
from thalweg.support.errors import InputError, LimitError, require_within_limit
from thalweg.support.files import PathLike
from thalweg.support.progress import print_to_stderr

ShapeLike = int | tuple[int, ...]

MAX_EXPRESSION_ELEMENTS = 20_000_000  # per expression; the solver lowers each element separately

_EMPTY_ARRAY = np.empty(0)
_EMPTY_INSTANCE = ProblemInstance(
    column_names=(),
    lower=_EMPTY_ARRAY,
    upper=_EMPTY_ARRAY,
    is_integer=np.empty(0, dtype=bool),
    start=_EMPTY_ARRAY,
    first_columns={},
    maximize=False,
    cost=_EMPTY_ARRAY,
    objective=graph.constant(0.0),
    row_names=(),
    row_lower=_EMPTY_ARRAY,
    row_upper=_EMPTY_ARRAY,
    linear=csr_array((0, 0)),
    nonlinear_blocks=(),
)


class _VariableBlock(NamedTuple):
    variable: Expr
    lower: list[float]
    upper: list[float]
    start: list[float]
    is_integer: bool


class _ConstraintBlock(NamedTuple):
    name: str
    body: Expr
    lower: list[float]
    upper: list[float]


class Problem:
    """A mixed-integer nonlinear problem.

    >>> p = Problem()
    >>> x = p.continuous("x", lower=0, upper=4, shape=2)
    >>> n = p.integer("n", lower=1, upper=5)
    >>> p.require(x[0] * x[1] >= n + 1.25)
    >>> p.minimize(x.sum() + n)
    >>> result = p.solve(time_limit=60)
    >>> result.status, round(result.objective, 3), result[n]
    ('optimal', 4.0, 1.0)
    """

    def __init__(self) -> None:
        # The base instance holds the problem read from a file, and the objective. The blocks hold later
        # additions.
        self._base_instance = _EMPTY_INSTANCE
        self._base_column_indices: dict[str, int] = {}
        self._base_variables: dict[int, Expr] = {}
        self._variable_blocks: dict[str, _VariableBlock] = {}
        self._constraint_blocks: list[_ConstraintBlock] = []
        self._sos_blocks: list[tuple[str, int, Expr]] = []
        self._column_count = self._row_count = 0

    def continuous(
        self,
        name: str,
        lower: Any = None,
        upper: Any = None,
        shape: ShapeLike | None = None,
        start: Any = None,
    ) -> Expr:
        """Add a real variable called `name`, and return it.

        `lower`, `upper` and the starting value `start` are numbers or arrays; a bound of None is infinite.
        Without `shape`, the variable takes their broadcast shape.
        """
        return self._add_variable(name, lower, upper, shape, start, is_integer=False)

    def integer(
        self,
        name: str,
        lower: Any = None,
        upper: Any = None,
        shape: ShapeLike | None = None,
        start: Any = None,
    ) -> Expr:
        """Add an integer variable and return it. The parameters are those of `continuous`."""
        return self._add_variable(name, lower, upper, shape, start, is_integer=True)

    def binary(self, name: str, shape: ShapeLike | None = None, start: Any = None) -> Expr:
        """Add a 0-1 variable called `name`, and return it. `shape` and `start` are as in `continuous`."""
        return self._add_variable(name, 0, 1, shape, start, is_integer=True)

    def __getitem__(self, name: str) -> Expr:
        """Return the variable called `name`, such as one read from a file."""
        if name in self._variable_blocks:
            return self._variable_blocks[name].variable
        column = self._base_column_indices[name]
        if (vector := self._base_variables.get(0)) is not None and vector.shape:  # a large file's columns
            return vector[column]
        if column not in self._base_variables:
            self._base_variables[column] = graph.variable(name)
        return self._base_variables[column]

    def require(self, *conditions: Any, name: str | None = None) -> None:
        """Add `conditions`: comparisons made with `<=`, `>=` or `==`, or lists of them.

        Arrays compare elementwise. `name` identifies the constraints in messages and files.
        """
        if len(conditions) == 1 and (scalar_range := to_scalar_range(conditions[0])):  # the common case
            row_number = self._base_instance.row_count + len(self._constraint_blocks) + 1
            require_within_limit(self._base_instance.row_count + self._row_count + 1, MAX_ROWS, "constraints")
            self._row_count += 1
            row_name = f"#{row_number}" if name is None else str(name)
            self._constraint_blocks.append(_ConstraintBlock(row_name, *scalar_range))
            return
        comparisons = list(iterate_comparisons(conditions))
        row_count = self._row_count + sum(comparison.size for comparison in comparisons)
        require_within_limit(self._base_instance.row_count + row_count, MAX_ROWS, "constraints")
        ranges, self._row_count = list(map(to_range_constraint, comparisons)), row_count
        for index, (body, lower, upper) in enumerate(ranges):
            row_name = (
                f"#{self._base_instance.row_count + len(self._constraint_blocks) + 1}"
                if name is None
                else str(name)
            )
            if name is not None and len(ranges) > 1:
                row_name += f"[{index}]"
            self._constraint_blocks.append(_ConstraintBlock(row_name, body, lower, upper))

    def require_sos(self, members: Any, kind: int = 1, name: str | None = None) -> None:
        """Require that at most `kind` (1 or 2) of the variables `members` are nonzero, and those adjacent.

        `members` is a vector or a list. A matrix gives one special ordered set per row.
        """
        name = f"sos#{len(self._sos_blocks) + 1}" if name is None else str(name)
        members = parse_members(members, kind)
        self._sos_blocks.append((name, int(kind), members))

    def minimize(self, objective: Any) -> None:
        """Minimise the scalar `objective`, replacing any earlier one. The default objective is zero."""
        self._set_objective(objective, maximize=False)

    def maximize(self, objective: Any) -> None:
        """Maximise the scalar `objective`, replacing any earlier one."""
        self._set_objective(objective, maximize=True)

    def solve(
        self,
        time_limit: float | None = None,
        gap: float = SolveOptions.gap,
        method: str = "auto",
        *,
        log: bool = False,
        callback: SolutionCallback | None = None,
        progress_callback: ProgressCallback | None = None,
        **other_options: Any,
    ) -> Result:
        """Solve to the relative `gap` with `method`, for at most `time_limit` seconds.

        `callback` receives each new best `Solution`, and returns True to stop the search. `log` writes the
        progress to stderr, and `progress_callback` receives each `SolveProgress`.
        `other_options` sets further fields of `SolveOptions`. Ctrl-C ends the search, which then returns its
        incumbent and bound.
        """
        from thalweg.minlp.solve import solve

        option_names = [field.name for field in fields(SolveOptions)]
        for name in other_options.keys() - option_names:
            raise InputError(f"There is no option {name!r}. The options are: {', '.join(option_names)}.")
        options = SolveOptions(
            math.inf if time_limit is None else time_limit, gap, method=method, **other_options
        )
        if not (callback is None or callable(callback)):
            raise InputError(f"callback must be a function of one solution, not {callback!r}.")
        instance = self.build_instance()
        callbacks = [
            receiver
            for receiver in (ProgressLogger(instance, print_to_stderr) if log else None, progress_callback)
            if receiver
        ]

        def notify_callbacks(progress: SolveProgress) -> None:
            for receiver in callbacks:
                receiver(progress)

        return solve(instance, options, notify_callbacks if callbacks else None, callback)

    def find_conflict(
        self,
        time_limit: float | None = None,
        feasibility_tolerance: float = SolveOptions.feasibility_tolerance,
    ) -> list[str]:
        """Return the names of an irreducible infeasible set of constraints and bounds.

        `time_limit` covers all the solves that this takes, and `feasibility_tolerance` is as in `solve`.
        Raises `InputError` if the problem is feasible.
        """
        from thalweg.minlp.conflict import find_conflict

        seconds = math.inf if time_limit is None else time_limit
        options = SolveOptions(seconds, feasibility_tolerance=feasibility_tolerance)
        return find_conflict(self.build_instance(), options)

    def write_nl(self, path: PathLike) -> None:
        """Write the problem to the .nl file `path`, with its names in .col and .row files beside it."""
        from thalweg.minlp.io.writer import write_instance

        write_instance(self.build_instance(), path)

    def build_instance(self) -> ProblemInstance:
        """Return an immutable snapshot of the problem, in the form that the solver takes."""
        base, blocks = self._base_instance, self._variable_blocks.values()
        names, row_names, row_blocks = (
            list(base.column_names),
            list(base.row_names),
            list(base.nonlinear_blocks),
        )
        first_columns = {variable: column for column, variable in self._base_variables.items()}
        for name, block in self._variable_blocks.items():
            first_columns[block.variable] = len(names)
            names += _make_element_names(name, block.variable.shape)
        if len(set(names)) < len(names):
            raise InputError(f"Two variables are named {Counter(names).most_common(1)[0][0]!r}. Rename one.")
        split = split_linear_terms([rows.body for rows in self._constraint_blocks], first_columns, len(names))
        objective, *added_bodies = _prepare_expressions([base.objective, *split.remainders], first_columns)
        first_rows = []
        for rows, body in zip(self._constraint_blocks, added_bodies, strict=True):
            first_rows.append(len(row_names))
            row_blocks.append(NonlinearRowBlock(len(row_names), body))
            row_names += _make_element_names(rows.name, rows.body.shape)
        linear = base.linear.copy()
        linear.resize((len(row_names), len(names)))
        if split.matrix.nnz:
            entries = split.matrix.tocoo()
            coordinates = np.array(first_rows, np.int32)[entries.row], entries.col
            linear = linear + csr_array((entries.data, coordinates), shape=linear.shape)
        instance = replace(
            base,
            column_names=names,
            lower=_concatenate_values(base.lower, (block.lower for block in blocks)),
            upper=_concatenate_values(base.upper, (block.upper for block in blocks)),
            is_integer=_concatenate_values(
                base.is_integer, ([block.is_integer] * len(block.lower) for block in blocks)
            ),
            start=_concatenate_values(base.start, (block.start for block in blocks)),
            first_columns=first_columns,
            cost=np.pad(base.cost, (0, len(names) - len(base.cost))),
            objective=objective,
            row_names=row_names,
            row_lower=_concatenate_values(base.row_lower, (rows.lower for rows in self._constraint_blocks)),
            row_upper=_concatenate_values(base.row_upper, (rows.upper for rows in self._constraint_blocks)),
            linear=linear,
            nonlinear_blocks=row_blocks,
        )
        sets = [resolved for block in self._sos_blocks for resolved in resolve_sets(instance, *block)]
        return replace(instance, special_ordered_sets=[*base.special_ordered_sets, *sets])

    def _add_variable(
        self, name: str, lower: Any, upper: Any, shape: ShapeLike | None, start: Any, is_integer: bool
    ) -> Expr:
        if not isinstance(name, str) or not name:
            raise InputError(f"A variable's first argument is its name, such as 'x', not {name!r}.")
        if name in self._variable_blocks or name in self._base_column_indices:
            raise InputError(f"The problem already has a variable named {name!r}. Choose another name.")
        arguments = (
            -math.inf if lower is None else lower,
            math.inf if upper is None else upper,
            math.nan if start is None else start,
        )
        if shape is not None and not all(type(n) is int and n >= 0 for n in np.ravel(shape).tolist()):
            raise InputError(f"The shape of {name!r} must consist of non-negative integers, not {shape!r}.")
        try:
            if shape is None:
                shape = (
                    ()
                    if set(map(type, arguments)) <= {int, float}
                    else np.broadcast_shapes(*map(np.shape, arguments))
                )
            variable = graph.variable(name, shape)
            column_count = self._column_count + variable.size
            require_within_limit(self._base_instance.column_count + column_count, MAX_COLUMNS, "variables")
            lower_bounds, upper_bounds, start_values = (
                broadcast_to_list(value, variable.shape) for value in arguments
            )
        except LimitError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The bounds and start of {name!r} must be numbers, or arrays that fit its shape. "
                "Write a bound that depends on variables as a constraint."
            ) from error
        for low, high in zip(lower_bounds, upper_bounds, strict=True):
            if not (low <= high and low < math.inf and high > -math.inf):
                raise InputError(f"No value of {name!r} lies between its bounds {low:g} and {high:g}.")
        self._variable_blocks[name] = _VariableBlock(
            variable, lower_bounds, upper_bounds, start_values, is_integer
        )
        self._column_count = column_count
        return variable

    def _set_objective(self, objective: Any, maximize: bool) -> None:
        expression = graph.as_expr(objective).astype(FLOAT64)
        if expression.size != 1:
            raise InputError(
                f"The objective has the shape {expression.shape}. Reduce it to a scalar, as with .sum()."
            )
        cost = np.zeros_like(self._base_instance.cost)
        self._base_instance = replace(
            self._base_instance, objective=expression.reshape(()), cost=cost, maximize=maximize
        )


def read_nl(path: PathLike) -> Problem:
    """Read the AMPL .nl file `path`, text or binary. `problem[name]` returns one of its variables."""
    from thalweg.minlp.io.reader import read_instance

    return _create_problem(read_instance(path))


def read_problem(path: PathLike) -> Problem:
    """Read the .lp or .mps file `path`, which may be compressed as .gz. Any other name is read as .nl."""
    from thalweg.minlp.io.highs_reader import get_highs_format, read_highs_instance

    file_format = get_highs_format(Path(path))
    return _create_problem(read_highs_instance(Path(path), file_format)) if file_format else read_nl(path)


def _create_problem(base: ProblemInstance) -> Problem:
    problem = Problem()
    problem._base_instance = base
    problem._base_column_indices = {name: column for column, name in enumerate(base.column_names)}
    problem._base_variables = {column: variable for variable, column in base.first_columns.items()}
    return problem


def _make_element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    if len(shape) == 1:
        return [f"{name}[{index}]" for index in range(shape[0])]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)] if shape else [name]


def _concatenate_values(first_part: Any, other_parts: Iterable[list[Any]]) -> Any:
    return np.concatenate(
        [first_part, np.array([item for part in other_parts for item in part], dtype=first_part.dtype)]
    )


def _prepare_expressions(expressions: list[Expr], first_columns: dict[Expr, int]) -> list[Expr]:
    """Validate the sizes and leaves of `expressions`, and return them in a form that the solver can bound."""
    has_max_shift = has_decomposition = False
    for node in find_reachable_nodes(expressions):
        if node.inputs:
            has_max_shift |= node.op in REWRITE_RULES
            has_decomposition |= is_decomposable(node) and not is_kernel_marker(node)
            if node.shape:
                require_within_limit(
                    node.size, MAX_EXPRESSION_ELEMENTS, f"elements in an expression of shape {node.shape}"
                )
        elif node.op is VARIABLE and node not in first_columns:
            raise InputError(f"The variable {node.attrs[0]!r} belongs to another problem.")
        elif node.op is CONSTANT and (
            np.isnan(graph.get_leaf_value(node)).any() if node.shape else math.isnan(node.attrs[0])
        ):
            raise InputError(
                "The problem holds a NaN. Look for a missing value in the data that it was built from."
            )
    if has_decomposition:
        return _prepare_expressions(graph.decompose_graph(expressions, is_kernel_marker), first_columns)
    return remove_max_shift(expressions) if has_max_shift else expressions
