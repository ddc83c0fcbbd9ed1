"""The native engine's `Executable`. It validates every array, since compiled code has no bounds checks."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from thalweg.codegen.target import get_address
from thalweg.engines.native.compiler import compile_program, lower_program
from thalweg.engines.native.external_arrays import allocate_padded_array, as_readable_array
from thalweg.engines.native.module import HeaderSlot
from thalweg.engines.native.thread_pool import MAX_THREADS, get_thread_pool
from thalweg.engines.program import CsrFormat, Program
from thalweg.graph.expr import Expr
from thalweg.graph.leaves import CONSTANT, RUNTIME_PARAMETER, get_leaf_value
from thalweg.graph.shapes import ROWS, ShapeError
from thalweg.support.executors import count_available_cores, wait_for_result
from thalweg.support.types import Array

# Work is counted in vector instructions; a core executes a few thousand per microsecond.
_MIN_WORK_PER_SLICE = 12_000  # per step, to amortise the traffic between cores
_MIN_WORK_TO_WAKE = 400_000  # per call, to amortise waking a worker thread
_STEP_OVERHEAD, _ROW_OVERHEAD = 500, 20
# A longer call runs on another thread, so that the calling thread can handle Ctrl-C.
_MAX_BLOCKING_WORK = 100_000_000
_PAGE_BYTES = 4096
_FIRST_ARRAY = int(HeaderSlot.ARRAYS)


def _as_contiguous(array: Array, dtype: Any) -> Array:
    flags = array.flags
    return (
        array
        if array.dtype == dtype and flags.c_contiguous and flags.aligned
        else np.array(array, dtype, order="C")
    )


class _CsrDescriptor(np.ndarray):
    """The descriptor of a CSR matrix that `emit_sparse_product` reads. `parts` keeps its arrays alive."""

    parts: list[Array]

    @classmethod
    def from_matrix(cls, matrix: Any, input_format: Any) -> Array:
        parts = [_as_contiguous(part, input_format.indices) for part in (matrix.indptr, matrix.indices)]
        parts.append(_as_contiguous(matrix.data, input_format.values))
        if parts[0].size != matrix.shape[0] + 1:
            raise ShapeError(f"A CSR matrix of {matrix.shape[0]} rows has an indptr of size {parts[0].size}.")
        entry_count = min(parts[1].size, parts[2].size)
        descriptor = np.array([*map(get_address, parts), entry_count], np.int64).view(cls)
        descriptor.parts = parts
        return descriptor


class NativeExecutable:
    """`program` as machine code, with its workspace. `threads` limits the thread count, on which the
    rounding of reductions depends."""

    def __init__(self, program: Program, threads: int | None = None) -> None:
        lowered = lower_program(program)
        self._module = compile_program(lowered)
        self._pool = get_thread_pool()
        self._max_threads = min(threads or count_available_cores(), MAX_THREADS)
        metadata = self._module.metadata
        self._row_work, self._step_work = metadata["row_work"], metadata["step_work"]
        block = np.zeros(
            metadata["shared_bytes"] + self._max_threads * metadata["slice_bytes"] + _PAGE_BYTES, np.uint8
        )
        memory = block[-block.ctypes.data % _PAGE_BYTES :]
        self._address = memory.ctypes.data
        self._slots = memory[: metadata["shared_bytes"]].data.cast("q")
        self._slots[HeaderSlot.FORK_JOIN] = self._pool.fork_join
        self._views: dict[Expr, Array] = {}
        for node_index, start, strides in metadata["views"]:
            expr = lowered.order[node_index]
            byte_strides = [stride * expr.dtype.itemsize for stride in strides]
            self._views[expr] = np.ndarray(expr.shape, expr.dtype, memory, start, byte_strides)
            if expr.op is CONSTANT or expr.op is RUNTIME_PARAMETER:
                self._views[expr][...] = get_leaf_value(expr)
        self._external_arrays, self._outputs = lowered.external_arrays, lowered.program.outputs
        self._borrowed_values: dict[Expr, Array] = {}  # of the external state variables, until the next run
        # None for an output that is allocated per call: it has a row axis, or is external.
        self._output_views = [self._views.get(y) for y in self._outputs]
        self._row_output_types = [(y.shape[1:], y.dtype) for y in lowered.program.outputs if ROWS in y.shape]
        self._sizes, self._thread_count, self._is_long_call = (0, 0), 1, False
        self._has_updates = bool(program.updates)
        self._input_types = [
            (x.shape[1:], dtype)
            for x, dtype in zip(program.batch_inputs, program.resolved_formats, strict=True)
        ]

    def set(self, variable: Expr, value: Any) -> None:
        view = self._views.get(variable)
        if view is None:
            self._borrowed_values[variable] = np.asarray(value)
        else:
            view[...] = value

    def get(self, variable: Expr) -> Array:
        return self._views[variable].copy()

    def run(self, *data: Array) -> list[Array]:
        if self._has_updates:
            raise TypeError("This program has updates; call run_batches.")
        arrays, row_count = self._validate_inputs(data)
        row_outputs = [np.empty((row_count, *shape), dtype) for shape, dtype in self._row_output_types]
        external = self._bind_external_arrays() if self._external_arrays else {}
        self._launch([*arrays, *row_outputs, *external.values()], row_count, row_count)
        return [
            view.copy() if view is not None else external[y] if y in external else row_outputs.pop(0)
            for y, view in zip(self._outputs, self._output_views, strict=True)
        ]

    def _bind_external_arrays(self) -> dict[Expr, Array]:
        values, self._borrowed_values = self._borrowed_values, {}
        arrays = {}
        for expr in self._external_arrays:
            layout = expr.shape, expr.dtype, self._module.metadata["lanes"] * expr.dtype.itemsize
            arrays[expr] = (
                allocate_padded_array(*layout) if expr.inputs else as_readable_array(values[expr], *layout)
            )
        return arrays

    def run_batches(self, data: Sequence[Array], order: Array, batch_size: int) -> None:
        if not self._has_updates:
            raise TypeError("This program has outputs; call run.")
        arrays, row_count = self._validate_inputs(data)
        order = np.ascontiguousarray(order, np.int64)
        if order.ndim != 1 or batch_size < 1 or (len(order) and order.view(np.uint64).max() >= row_count):
            raise ShapeError(
                f"order must be a vector of indices below {row_count}, and batch_size at least 1."
            )
        # Short calls let Python handle Ctrl-C without moving the work to another thread and a cold cache.
        batch_size = max(min(batch_size, len(order)), 1)
        steps_per_call = max(int(_MAX_BLOCKING_WORK // self._estimate_work(batch_size, batch_size)), 1)
        rows_per_call = batch_size * steps_per_call
        for start in range(0, len(order), rows_per_call):
            self._slots[HeaderSlot.ORDER] = get_address(order) + start * order.itemsize
            self._launch(arrays, min(rows_per_call, len(order) - start), batch_size)

    def _estimate_work(self, row_count: int, batch_size: int) -> float:
        step_count = row_count / batch_size
        return float(
            (self._row_work + _ROW_OVERHEAD) * row_count + (self._step_work + _STEP_OVERHEAD) * step_count
        )

    def _validate_inputs(self, data: Sequence[Array]) -> tuple[list[Array], int]:
        row_count = data[0].shape[0] if data else 1
        arrays = []
        for array, (shape, input_format) in zip(data, self._input_types, strict=True):
            if array.shape != (row_count, *shape) or not row_count:
                raise ShapeError(
                    f"Expected an array of shape {(row_count or ROWS, *shape)}, not {array.shape}."
                )
            if isinstance(input_format, CsrFormat):
                arrays.append(_CsrDescriptor.from_matrix(array, input_format))
            else:
                arrays.append(_as_contiguous(array, input_format))
        return arrays, row_count

    def _configure_sizes(self, row_count: int, batch_size: int) -> None:
        slots, work = self._slots, self._estimate_work(row_count, batch_size)
        step_work = self._row_work * batch_size + self._step_work
        slice_count = max(min(int(step_work // _MIN_WORK_PER_SLICE), self._max_threads), 1)
        slots[HeaderSlot.TOTAL_ROWS] = row_count
        slots[HeaderSlot.BATCH_SIZE] = batch_size
        slots[HeaderSlot.SLICE_COUNT] = slice_count
        slots[HeaderSlot.THREAD_POOL] = slots[HeaderSlot.CANCEL] = 0
        self._thread_count = slice_count if work > _MIN_WORK_TO_WAKE else 1
        self._is_long_call = work > _MAX_BLOCKING_WORK
        self._sizes = row_count, batch_size

    def _launch(self, arrays: list[Array], row_count: int, batch_size: int) -> None:
        for slot, array in enumerate(arrays, _FIRST_ARRAY):
            self._slots[slot] = get_address(array)
        if self._is_long_call or self._sizes != (row_count, batch_size):
            self._configure_sizes(row_count, batch_size)
        if not self._is_long_call:
            self._call(arrays)
            return
        with ThreadPoolExecutor(1) as executor:
            try:
                wait_for_result(executor.submit(self._call, arrays))
            finally:
                self._slots[HeaderSlot.CANCEL] = 1

    def _call(self, _keep_alive: list[Array]) -> None:
        pool = self._pool
        if self._thread_count == 1 or not pool.lock.acquire(blocking=False):
            self._module.run(self._address)
            return
        try:
            pool.wake_workers(self._thread_count)
            self._slots[HeaderSlot.THREAD_POOL] = pool.address
            self._module.run(self._address)
        finally:
            self._slots[HeaderSlot.THREAD_POOL] = 0
            pool.lock.release()
