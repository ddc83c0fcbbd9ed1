"""Separation of a problem into its tree ensembles and a base instance without them."""

from dataclasses import dataclass, replace

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.leaves import VARIABLE
from thalweg.graph.tree_ensemble import TREE_ENSEMBLE, TreeEnsemble
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.instance_builder import InstanceBuilder
from thalweg.minlp.core.scaling import round_bounds_inward
from thalweg.minlp.ensembles.cells import CellGrid, EnsembleCall, build_cell_grid
from thalweg.minlp.ensembles.leaves import LeafTable, build_leaf_table
from thalweg.minlp.ensembles.sources import InputSource, SourceTracer
from thalweg.minlp.expressions.fbbt import create_domain, propagate_bounds
from thalweg.minlp.expressions.tape import build_tape
from thalweg.minlp.presolve.implied_integers import mark_implied_integers
from thalweg.minlp.presolve.lowering import lower_instance
from thalweg.support.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class EnsembleProblem:
    """A problem in which each ensemble output, and each input that is not a variable, is a new column."""

    base: ProblemInstance
    """It begins with the original columns and rows. Nothing in it links the outputs to the inputs."""
    grid: CellGrid
    leaves: LeafTable
    output_columns: Ints


def extract_ensembles(instance: ProblemInstance, deadline: Deadline) -> EnsembleProblem:
    """Separate `instance` into its ensembles and the base instance, checking `deadline` throughout."""
    extractor = _Extractor(instance, deadline)
    extractor.builder.rewrite_base(lambda outputs: graph.rewrite_graph(outputs, extractor.replace_ensemble))
    base = _tighten_base(extractor.builder.build_instance(), extractor.derived_columns, deadline)
    grid = build_cell_grid(base, extractor.calls)
    leaves = build_leaf_table(grid, extractor.calls, deadline)
    output_columns = np.concatenate([call.output_columns for call in extractor.calls])
    base.lower[output_columns], base.upper[output_columns] = (
        bounds[output_columns] for bounds in leaves.compute_output_bounds(base.column_count)
    )
    return EnsembleProblem(base, grid, leaves, output_columns)


def _tighten_base(base: ProblemInstance, derived_columns: list[int], deadline: Deadline) -> ProblemInstance:
    """Return `base` with the bounds and integrality that its rows imply for `derived_columns`.

    A row `x <= b` also becomes an exact bound, because FBBT rounds outward, possibly past a threshold.
    """
    lowered = lower_instance(base, deadline)
    mark_implied_integers(lowered)
    tape, _ = build_tape(lowered.terms, lowered.rows, lowered.objective)
    lower, upper, is_integer = base.lower.copy(), base.upper.copy(), base.is_integer.copy()
    rows = np.flatnonzero(np.diff(tape.row_start[: tape.constraint_count + 1]) == 1)
    for row, entry in zip(rows.tolist(), tape.row_start[rows].tolist(), strict=True):
        column, coefficient = tape.index[entry], tape.coefficient[entry]
        if abs(coefficient) == 1.0 and column < base.column_count and not is_integer[column]:
            low, high = sorted((coefficient * tape.row_lower[row], coefficient * tape.row_upper[row]))
            low, high = max(low, lower[column]), min(high, upper[column])
            if low <= high:
                lower[column], upper[column] = low, high
    is_integer[derived_columns] = tape.is_integer[derived_columns]
    if derived_columns and propagate_bounds(domain := create_domain(tape, lower, upper)):
        lower[derived_columns] = domain.lower[derived_columns]
        upper[derived_columns] = domain.upper[derived_columns]
    lower, upper = round_bounds_inward(lower, upper, is_integer)
    return replace(base, lower=lower, upper=upper, is_integer=is_integer)


class _Extractor:
    def __init__(self, instance: ProblemInstance, deadline: Deadline) -> None:
        self.builder = InstanceBuilder(instance)
        self.calls: list[EnsembleCall] = []
        self.derived_columns: list[int] = []
        self._instance, self._deadline, self._tracer = instance, deadline, SourceTracer()
        self._source_columns: dict[tuple[Expr, int], int] = {}

    def replace_ensemble(self, node: Expr) -> Expr:
        """Return new variables for the outputs of `node` if it is an ensemble, and otherwise `node`."""
        if node.op is not TREE_ENSEMBLE:
            return node
        outputs, column_range = self.builder.add_variable("ensemble_output", node.shape)
        columns = np.reshape(column_range, node.shape)
        for row_index, output_columns in enumerate(self._deadline.check_each(columns)):
            self.calls.append(self._build_call(node.attrs[0], node.inputs[0], row_index, output_columns))
        return outputs

    def _build_call(self, ensemble: TreeEnsemble, rows: Expr, row_index: int, outputs: Ints) -> EnsembleCall:
        columns = np.full(len(ensemble.input_index), -1)
        thresholds: Floats = ensemble.threshold.copy()
        is_reversed = np.zeros(len(columns), bool)
        for input_index in range(ensemble.input_count):
            splits = np.flatnonzero(ensemble.input_index == input_index)
            if len(splits):
                source = self._tracer.trace_element(
                    rows,
                    row_index * ensemble.input_count + input_index,
                    not ensemble.is_categorical[splits].any(),
                )
                columns[splits], is_reversed[splits] = self._get_source_column(source), source.is_decreasing
                thresholds[splits] = source.map_thresholds(thresholds[splits])
        return EnsembleCall(ensemble, columns, thresholds, is_reversed, outputs)

    def _get_source_column(self, source: InputSource) -> int:
        expression, flat_index = key = source.expression, source.flat_index
        if expression.op is VARIABLE and expression in self._instance.first_columns:
            return self._instance.first_columns[expression] + flat_index
        if key not in self._source_columns:
            constants = self._tracer.evaluate_constant(expression)
            if constants is None:
                variable, columns = self.builder.add_variable("ensemble_input", ())
                self.derived_columns.append(columns[0])
                self.builder.add_rows(
                    "ensemble_input", variable - expression.reshape(-1)[flat_index], 0.0, 0.0
                )
            else:
                value = float(constants.flat[flat_index])
                columns = self.builder.add_columns("ensemble_input", 1, value, value, False)
            self._source_columns[key] = columns[0]
        return self._source_columns[key]
