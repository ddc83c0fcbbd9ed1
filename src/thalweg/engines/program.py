"""`Program`, the unit that an engine runs, and the `Executable` interface of every engine."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from thalweg.graph.expr import Expr
from thalweg.graph.shapes import ROWS, ShapeError
from thalweg.graph.traversal import sort_topologically
from thalweg.support.types import Array as Array


def is_row_reduction(expr: Expr) -> bool:
    """Return True if `expr` reduces over the symbolic row axis."""
    return ROWS not in expr.shape and any(ROWS in source.shape for source in expr.inputs)


class CsrFormat(NamedTuple):
    """The dtypes of a CSR matrix. The native engine accepts one for an input that is used only as the left
    operand of a matrix product."""

    values: np.dtype[Any]
    indices: np.dtype[Any]


StorageFormat = np.dtype[Any] | CsrFormat


@dataclass(frozen=True, eq=False)
class Program:
    """A graph with ordered inputs. It has either `outputs` or `updates`.

    `state_variables` keep their values in the executable between runs. `batch_inputs` are the variables whose
    first axis is ROWS; each run supplies them. `updates` maps state variables to new values, which are
    assigned simultaneously after each batch.
    """

    state_variables: Sequence[Expr] = ()
    batch_inputs: Sequence[Expr] = ()
    outputs: Sequence[Expr] = ()
    updates: Mapping[Expr, Expr] = field(default_factory=dict)
    # The storage format of each batch input's array (default: the variable's dtype). Reads convert from it.
    input_formats: Sequence[Any] | None = None
    # Flush subnormal numbers to zero: arithmetic on them is slow, and exponential decay produces many.
    flush_to_zero: bool = False
    # The caller sets every state variable before each run, and leaves those arrays unchanged until it ends,
    # so an engine may read them without a copy.
    borrows_arrays: bool = False

    def __post_init__(self) -> None:
        if self.outputs and self.updates:
            raise ValueError("A program has outputs or updates, not both.")
        for variable, new_value in self.updates.items():
            if (variable.shape, variable.dtype) != (new_value.shape, new_value.dtype):
                raise ShapeError(f"Cannot update {variable} with {new_value}.")

    @property
    def roots(self) -> list[Expr]:
        return [*self.outputs, *self.updates.values()]

    @cached_property
    def node_indices(self) -> dict[Expr, int]:
        """The index of every node, in an order that is identical for all programs of this structure."""
        return {
            expr: index
            for index, expr in enumerate(
                sort_topologically([*self.state_variables, *self.batch_inputs, *self.roots])
            )
        }

    @property
    def resolved_formats(self) -> list[StorageFormat]:
        formats = self.input_formats or [variable.dtype for variable in self.batch_inputs]
        return [entry if isinstance(entry, CsrFormat) else np.dtype(entry) for entry in formats]


def hash_structure(program: Program, is_embedded: Callable[[Expr], bool]) -> str:
    """Return a digest of everything in `program` that compiled code depends on. A leaf's value is included
    only if `is_embedded(leaf)`."""
    index_of = program.node_indices
    nodes = [
        (
            e.op,
            [index_of[i] for i in e.inputs],
            e.attrs if e.inputs or is_embedded(e) else None,
            e.shape,
            e.dtype.char,
        )
        for e in index_of
    ]
    interface = [
        [index_of[expr] for expr in exprs] for exprs in (program.batch_inputs, program.updates, program.roots)
    ]
    description = (
        nodes,
        interface,
        len(program.state_variables),
        program.resolved_formats,
        program.flush_to_zero,
        program.borrows_arrays,
    )
    return hashlib.sha256(repr(description).encode()).hexdigest()


class Executable(Protocol):
    """A program prepared on one engine. State variables start at zero. It is not thread-safe."""

    def set(self, variable: Expr, value: Any) -> None:
        """Assign `value` to the state variable `variable`."""

    def get(self, variable: Expr) -> Array:
        """Return a copy of the state variable `variable`."""

    def run(self, *data: Array) -> list[Array]:
        """Return the outputs for all rows of `data`, which has one array per batch input."""

    def run_batches(self, data: Sequence[Array], order: Array, batch_size: int) -> None:
        """Apply the updates once per batch of `batch_size` row indices from `order` into `data`.

        An engine may cache a copy of an array by identity, so pass a new object for new contents.
        """


@runtime_checkable
class MultiEpochExecutable(Executable, Protocol):
    """An executable for which a call costs as much as many steps, and which can run many epochs in one."""

    def run_epochs(
        self, data: Sequence[Array], orders: Array, epoch_count: int, batch_size: int, accumulator: Expr
    ) -> Array:
        """As `run_batches` for each of the first `epoch_count` rows of `orders`. The scalar state variable
        `accumulator` starts each at zero; return its value after each."""
