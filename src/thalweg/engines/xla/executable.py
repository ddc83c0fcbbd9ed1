"""The XLA engine's `Executable`, which keeps a program's state on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg.engines.program import Program
from thalweg.engines.xla.compiler import (
    Arrays,
    call_with_float64,
    compile_program,
    find_devices,
    find_fixed_leaves,
    split_into_batches,
)
from thalweg.engines.xla.lockstep import ScanRequest, lockstep_membership
from thalweg.graph.expr import Expr
from thalweg.graph.leaves import RUNTIME_PARAMETER, get_leaf_value
from thalweg.support.types import Array


class XlaExecutable:
    """`program` on JAX's GPUs if `gpu_only`, else on its default backend; see `XlaFunctions`."""

    def __init__(self, program: Program, gpu_only: bool, allow_tf32: bool) -> None:
        self._functions = compile_program(program, find_devices(gpu_only), allow_tf32)
        self._updated, self._fixed = list(program.updates), find_fixed_leaves(program)
        self._values: dict[Expr, Any] = {}
        for leaf in self._updated + self._fixed:
            self.set(leaf, get_leaf_value(leaf) if leaf.op is RUNTIME_PARAMETER else 0)
        self._device_arrays: dict[int, tuple[Array, Any]] = {}

    def _get_arguments(self) -> list[Arrays]:
        return [[self._values[leaf] for leaf in leaves] for leaves in (self._updated, self._fixed)]

    def set(self, variable: Expr, value: Any) -> None:
        if np.ndim(value):
            self._values[variable] = self._functions.put(np.full(variable.shape, value, variable.dtype))
        else:
            self._values[variable] = self._functions.get_filled(variable.shape, float(value), variable.dtype)

    def get(self, variable: Expr) -> Array:
        return np.array(self._values[variable])

    def run(self, *data: Array) -> list[Array]:
        device_data = self._copy_to_device(data, {})
        outputs = call_with_float64(self._functions.step, *self._get_arguments(), device_data)
        return list(map(np.array, outputs))

    def _copy_to_device(self, data: Sequence[Array], cache: dict[int, tuple[Array, Any]]) -> Arrays:
        """Return device copies of `data`. `cache` also references each host array, so that its id is not
        reused."""
        return [
            (cache.get(id(array)) or cache.setdefault(id(array), (array, self._functions.put(array))))[1]
            for array in data
        ]

    def _get_resident_data(self, data: Sequence[Array]) -> Arrays:
        """Return device copies of `data`, which are kept until a call has other data."""
        membership = lockstep_membership.get()
        self._device_arrays = {
            id(array): self._device_arrays[id(array)] for array in data if id(array) in self._device_arrays
        }
        return self._copy_to_device(data, membership[0].device_arrays if membership else self._device_arrays)

    def run_batches(self, data: Sequence[Array], order: Array, batch_size: int) -> None:
        membership, device_data = lockstep_membership.get(), self._get_resident_data(data)
        for batches in split_into_batches(order.astype(np.int32), batch_size):
            state, fixed = self._get_arguments()
            request = ScanRequest(self._functions, state, fixed, device_data, batches)
            state = membership[0].scan(membership[1], request) if membership else request.run_unbatched()
            self._values.update(zip(self._updated, state, strict=True))

    def run_epochs(
        self, data: Sequence[Array], orders: Array, epoch_count: int, batch_size: int, accumulator: Expr
    ) -> Array:
        state, totals = call_with_float64(
            self._functions.scan_epochs,
            *self._get_arguments(),
            self._get_resident_data(data),
            orders,
            epoch_count,
            batch_size,
            [variable is accumulator for variable in self._updated].index(True),
        )
        self._values.update(zip(self._updated, state, strict=True))
        return np.asarray(totals)[:epoch_count]
