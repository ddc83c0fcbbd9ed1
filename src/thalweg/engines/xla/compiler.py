"""The compiled XLA functions of a program, shared by all programs of the same structure.

With several devices, each batch is sharded across them and XLA inserts the all-reduce.
"""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from thalweg.engines.program import Program, hash_structure
from thalweg.engines.xla.convolution import rewrite_convolution
from thalweg.graph.evaluation import Evaluator, expand_composites
from thalweg.graph.expr import Expr
from thalweg.graph.leaves import CONSTANT, RUNTIME_PARAMETER
from thalweg.graph.reductions import MATMUL
from thalweg.graph.structure import TRANSPOSE
from thalweg.graph.traversal import rewrite_graph, sort_topologically
from thalweg.support.errors import InputError
from thalweg.support.memory_cache import MemoryCache

_MAX_CACHED_PROGRAMS = 32
Arrays = list[Any]


def find_devices(gpu_only: bool) -> tuple[Any, ...]:
    """Return JAX's GPUs if `gpu_only`, else the devices of its default backend."""
    # JAX would reserve 75% of a GPU's memory at start-up, which leaves too little for other processes.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        return tuple(jax.devices("gpu" if gpu_only else None))
    except RuntimeError as error:
        raise InputError(
            "JAX finds no GPU on this machine. Check its driver, or use the device 'cpu'."
        ) from error


def find_fixed_leaves(program: Program) -> list[Expr]:
    """Return the leaves of `program` that are arguments of the compiled functions and are never updated."""
    parameters = [expr for expr in sort_topologically(program.roots) if expr.op is RUNTIME_PARAMETER]
    return [
        *[variable for variable in program.state_variables if variable not in program.updates],
        *parameters,
    ]


def call_with_float64(function: Any, *args: Any) -> Any:
    """Call `function(*args)` with float64 enabled, which JAX truncates to float32 by default.

    Enabling it per call leaves the user's own JAX configuration unchanged.
    """
    with jax.enable_x64(True):
        return function(*args)


def split_into_batches(order: Any, batch_size: int) -> Arrays:
    """Return `order` as index matrices with a batch in each row: the full batches, then the remainder."""
    full_length = len(order) - len(order) % batch_size
    parts = order[:full_length], order[full_length:]
    return [part.reshape(-1, min(batch_size, len(part))) for part in parts if len(part)]


def _rewrite_transposed_product(expr: Expr) -> Expr:
    """Rewrite A.T @ column as (column.T @ A).T, because XLA copies A for the former only."""
    if expr.op is MATMUL and expr.shape[1:] == (1,) and expr.inputs[0].op is TRANSPOSE:
        return (expr.inputs[1].T @ expr.inputs[0].T).T
    return expr


class XlaFunctions:
    """`step(state, fixed, rows)` returns the outputs or the new state. `scan(state, fixed, data, batches)`
    runs one step per row of the index matrix `batches`, and `scan_epochs` runs several epochs.

    With `allow_tf32`, a GPU may round the float32 factors of a matrix product to 10 mantissa bits.
    """

    def __init__(self, program: Program, devices: Sequence[Any], allow_tf32: bool) -> None:
        self._matmul_precision = "tensorfloat32" if allow_tf32 else "highest"
        self._leaves = [*program.updates, *find_fixed_leaves(program), *program.batch_inputs]
        roots = rewrite_graph(expand_composites(program.roots), rewrite_convolution)
        self._evaluate = Evaluator(rewrite_graph(roots, _rewrite_transposed_product))
        mesh = Mesh(np.array(devices), ("rows",))
        self._replicated = NamedSharding(mesh, PartitionSpec())
        self._row_sharding = NamedSharding(mesh, PartitionSpec("rows")) if len(devices) > 1 else None
        # Cached: all state starts at zero, and one transfer costs as much as many steps.
        self.get_filled = lru_cache(maxsize=64)(lambda *arguments: self.put(np.full(*arguments)))
        self.step = jax.jit(self._run_step)
        self.scan = jax.jit(self._scan, out_shardings=self._replicated)
        self.scan_epochs = jax.jit(
            self._scan_epochs,
            out_shardings=self._replicated,
            static_argnames=("batch_size", "accumulator_index"),
        )
        self.batched_scan = jax.jit(self._scan_batched, out_shardings=self._replicated)

    def put(self, array: Any) -> Any:
        """Copy `array` to every device."""
        return call_with_float64(jax.device_put, array, self._replicated)

    def _run_step(self, state: Arrays, fixed: Arrays, rows: Arrays) -> Arrays:
        if self._row_sharding:
            rows = jax.lax.with_sharding_constraint(rows, self._row_sharding)
        with jax.default_matmul_precision(self._matmul_precision):
            return self._evaluate(dict(zip(self._leaves, [*state, *fixed, *rows], strict=True)), jnp)

    def _scan(self, state: Arrays, fixed: Arrays, data: Arrays, batches: Any) -> Any:
        def run_step(state: Arrays, batch: Any) -> tuple[Arrays, None]:
            return self._run_step(
                state, fixed, [array.at[batch].get(mode="promise_in_bounds") for array in data]
            ), None

        return jax.lax.scan(run_step, state, batches)[0]

    def _scan_epochs(
        self,
        state: Arrays,
        fixed: Arrays,
        data: Arrays,
        orders: Any,
        epoch_count: Any,
        batch_size: int,
        accumulator_index: int,
    ) -> Any:
        """Run an epoch for each of the first `epoch_count` rows of `orders`. Return the new state, and the
        value of `state[accumulator_index]` after each epoch, which starts it at zero.

        `epoch_count` is not a shape, so that any count up to `len(orders)` uses the same code.
        """

        def run_epoch(epoch: Any, carry: tuple[Arrays, Any]) -> tuple[Arrays, Any]:
            state, totals = list(carry[0]), carry[1]
            state[accumulator_index] = jnp.zeros_like(state[accumulator_index])
            for batches in split_into_batches(orders[epoch], batch_size):
                state = self._scan(state, fixed, data, batches)
            return state, totals.at[epoch].set(state[accumulator_index])

        totals = jnp.zeros(len(orders), state[accumulator_index].dtype)
        return jax.lax.fori_loop(0, epoch_count, run_epoch, (state, totals))

    def _scan_batched(
        self, members: list[tuple[Arrays, Arrays, Arrays, Any]], shared_data: Arrays
    ) -> list[Arrays]:
        """Run the scans of `members` as one, vectorised over a leading axis. `shared_data` precedes each
        member's own data."""
        stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *members)
        states = jax.vmap(
            lambda state, fixed, member_data, batches: self._scan(
                state, fixed, shared_data + member_data, batches
            )
        )(*stacked)
        return [[array[member] for array in states] for member in range(len(members))]


_cached_functions: MemoryCache[tuple[str, tuple[Any, ...], bool], XlaFunctions] = MemoryCache(
    _MAX_CACHED_PROGRAMS
)


def compile_program(program: Program, devices: tuple[Any, ...], allow_tf32: bool) -> XlaFunctions:
    """Return the functions of `program` for `devices`, cached by the program's structure."""
    key = hash_structure(program, is_embedded=lambda leaf: leaf.op is CONSTANT), devices, allow_tf32
    return _cached_functions.get_or_create(key, lambda: XlaFunctions(program, devices, allow_tf32))
