"""Programs that run a list of compiled steps on a batch of boxes, one box per SIMD lane.

A step is a function that emits LLVM IR. It is compiled once per activation and vector type and takes sizes
and weights as arguments, so a new network needs no compilation. Numba cannot be directed to vectorise across
boxes.
"""

import ctypes
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from thalweg.codegen import target
from thalweg.codegen.cache import get_or_build_entry
from thalweg.codegen.compilation_lock import enter_compilation
from thalweg.codegen.ir_builder import IRBuilder, Value, get_element_type
from thalweg.support.types import Floats

_CACHE_LINE_BYTES = 64
StepEmitter = Callable[..., Value | None]
"""A step. If it returns a condition that is false, the remaining steps are skipped for this group of
lanes."""


class VectorType(NamedTuple):
    """The element type and the lane count of a SIMD vector."""

    dtype: np.dtype[Any]
    lanes: int

    @property
    def byte_count(self) -> int:
        return self.dtype.itemsize * self.lanes


@dataclass(frozen=True)
class BufferSlice:
    """Rows of `width` vectors in a buffer.

    A persistent slice exists once per group of lanes. Any other is scratch memory that all groups share.
    """

    offset: int
    row_count: int
    width: int
    is_persistent: bool

    def shift(self, row_count: int, column_count: int = 0) -> "BufferSlice":
        """Return the slice that starts `row_count` rows and `column_count` vectors later."""
        return replace(
            self,
            offset=self.offset + row_count * self.width + column_count,
            row_count=self.row_count - row_count,
        )


class SimdBufferLayout:
    """Allocates slices of vectors of `vector_type`. `sizes` counts the scratch and the persistent vectors."""

    def __init__(self, vector_type: VectorType) -> None:
        self.vector_type, self.sizes = vector_type, [0, 0]

    def allocate(self, row_count: int, width: int = 1, is_persistent: bool = False) -> BufferSlice:
        """Return a new slice of `row_count` rows of `width` vectors; `is_persistent` is as in
        `BufferSlice`."""
        self.sizes[is_persistent] += row_count * width
        return BufferSlice(self.sizes[is_persistent] - row_count * width, row_count, width, is_persistent)


class SimdBuffer:
    """The memory for the slices of `layout`, for `box_count` boxes."""

    def __init__(self, layout: SimdBufferLayout, box_count: int) -> None:
        (dtype, lanes), (scratch_size, persistent_size) = layout.vector_type, layout.sizes
        self.box_count, self.group_count = box_count, -(-box_count // lanes)
        size = (scratch_size + persistent_size * self.group_count) * layout.vector_type.byte_count
        block = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
        padding = -(address := block.ctypes.data) % _CACHE_LINE_BYTES
        self.address = address + padding
        vectors = block[padding : padding + size].view(dtype).reshape(-1, lanes)
        self._persistent = (
            vectors[scratch_size:].reshape(self.group_count, persistent_size, lanes).swapaxes(0, 1)
        )

    def __getitem__(self, buffer_slice: BufferSlice) -> Floats:
        """Return a float64 copy of the persistent `buffer_slice`, of shape (rows, width, boxes)."""
        vectors = self._persistent[
            buffer_slice.offset : buffer_slice.offset + buffer_slice.row_count * buffer_slice.width
        ].astype(float, order="C")
        return vectors.reshape(buffer_slice.row_count, buffer_slice.width, -1)[..., : self.box_count]

    def __setitem__(self, buffer_slice: BufferSlice, values: Floats) -> None:
        """Store `values`, of shape (rows, boxes), in `buffer_slice`. Unused lanes repeat the last box."""
        _, group_count, lanes = self._persistent.shape
        if self.box_count < group_count * lanes:
            values = values.take(np.arange(group_count * lanes), -1, mode="clip")
        self._persistent[buffer_slice.offset : buffer_slice.offset + buffer_slice.row_count] = values.reshape(
            buffer_slice.row_count, group_count, lanes
        )


@dataclass(frozen=True)
class VectorView:
    """A `BufferSlice` inside a step: indexing emits loads and stores of vectors."""

    address: Value
    width: Value
    vector_type: VectorType

    def _emit_address(self, index: Value | int) -> Value:
        return self.address.gep(index * self.vector_type.byte_count)

    def get_row(self, row: Value | int) -> "VectorView":
        """Return the view that starts at `row`."""
        return self.shift(self.width * row)

    def shift(self, vector_count: Value | int) -> "VectorView":
        """Return the view that starts `vector_count` vectors later."""
        return replace(self, address=self._emit_address(vector_count))

    def __getitem__(self, index: Value | int) -> Value:
        return self._emit_address(index).load(
            get_element_type(self.vector_type.dtype), self.vector_type.lanes
        )

    def __setitem__(self, index: Value | int, value: Value | float) -> None:
        self._emit_address(index).store(self.as_vector(value))

    def as_vector(self, value: Value | float) -> Value:
        """Return `value`, with a Python number converted to a vector literal."""
        if isinstance(value, Value):
            return value
        return self.address.builder.make_literal(
            value, get_element_type(self.vector_type.dtype), self.vector_type.lanes
        )


class ScalarArrayView(NamedTuple):
    """A NumPy array inside a step. A floating-point element is broadcast to all lanes."""

    address: Value
    element_type: str
    lanes: int

    def load(self, index: Value | int) -> Value:
        """Emit a load of the element at `index`."""
        return self.address.gep(index, self.element_type).load(self.element_type).splat(self.lanes)

    def gather(self, indices: Value) -> Value:
        """Emit a load of one element per lane, at `indices`."""
        all_lanes = self.address.builder.make_literal(1, "i1", self.lanes)
        return self.address.gep(indices, self.element_type).load_masked(self.element_type, all_lanes)


@dataclass(frozen=True)
class CompileTimeConstant:
    """An argument that is compiled into a step."""

    value: Hashable


def _compile_and_load(builder: IRBuilder, signature: str, terminator: str) -> int:
    ir = builder.format_function(signature, terminator)
    with enter_compilation():
        object_code, _ = get_or_build_entry(
            "solver", ir, lambda: (target.emit_object_code(ir, target.get_host_target()), {})
        )
        return target.load_object_code(object_code, "step")[0]


@cache
def _compile_step(step: StepEmitter, vector_type: VectorType, argument_types: tuple[Any, ...]) -> int:
    """Compile `step` and return its address.

    The code reads its arguments from a table of 64-bit entries. A slice has three: its offset, its stride per
    group of lanes, and its width.
    """
    builder = IRBuilder()
    table, memory, group = (
        Value(builder, "%table", "ptr"),
        Value(builder, "%memory", "ptr"),
        Value(builder, "%g", "i64"),
    )
    table_indices = iter(range(3 * len(argument_types)))

    def emit_table_load(element_type: str = "i64") -> Value:
        return table.gep(next(table_indices), "i64").load(element_type)

    def emit_argument(argument_type: Any) -> Any:
        if argument_type is BufferSlice:
            return VectorView(
                memory.gep(emit_table_load() + emit_table_load() * group), emit_table_load(), vector_type
            )
        if isinstance(argument_type, np.dtype):
            return ScalarArrayView(
                emit_table_load("ptr"),
                get_element_type(argument_type),
                vector_type.lanes if argument_type.kind == "f" else 1,
            )
        return emit_table_load() if argument_type is int else argument_type.value

    should_continue = step(builder, *map(emit_argument, argument_types)) or builder.make_literal(1, "i1")
    return _compile_and_load(
        builder, f"define i1 @step({table}, {memory}, {group})", f"ret {should_continue}"
    )


@cache
def _compile_driver() -> Callable[[int, int, int], None]:
    """Return the function that runs a null-terminated list of (step, table) pairs on each group of lanes."""
    builder = IRBuilder()
    steps, memory, group_count = (
        Value(builder, "%steps", "ptr"),
        Value(builder, "%memory", "ptr"),
        Value(builder, "%n", "i64"),
    )
    with builder.emit_for_loop(0, group_count) as group:
        cursor = builder.allocate_local(steps)
        with builder.emit_do_while() as conditions:
            step, table = cursor.get().load("ptr"), cursor.get().gep(8).load("ptr")
            should_continue = builder.emit_instruction(
                f"call i1 {step.name}({table}, {memory}, {group})", "i1"
            )
            cursor.set(cursor.get().gep(16))
            conditions.append(should_continue & cursor.get().load("i64").compare("ne", 0))
    address = _compile_and_load(builder, f"define void @step({steps}, {memory}, {group_count})", "ret void")
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(address)


class SimdProgram:
    """A compiled sequence of steps over the slices of `layout`.

    Each of `calls` is a step followed by its arguments: slices, integers, arrays and `CompileTimeConstant`s.
    """

    def __init__(self, layout: SimdBufferLayout, calls: list[tuple[Any, ...]]) -> None:
        vector_type, (scratch_size, persistent_size) = layout.vector_type, layout.sizes
        self._arrays: list[Any] = []  # the tables hold their addresses
        entries: list[int] = []
        steps, starts = [], []
        for step, *arguments in calls:
            starts.append(len(entries))
            argument_types: list[Any] = []
            for argument in arguments:
                if isinstance(argument, BufferSlice):
                    start = argument.offset + scratch_size * argument.is_persistent
                    entries += [
                        start * vector_type.byte_count,
                        persistent_size * argument.is_persistent * vector_type.byte_count,
                        argument.width,
                    ]
                    argument_types.append(BufferSlice)
                elif isinstance(argument, np.ndarray):
                    array = np.ascontiguousarray(
                        argument, vector_type.dtype if argument.dtype.kind == "f" else np.int64
                    )
                    self._arrays.append(array)
                    entries.append(array.ctypes.data)
                    argument_types.append(array.dtype)
                elif isinstance(argument, CompileTimeConstant):
                    argument_types.append(argument)
                else:
                    entries.append(argument)
                    argument_types.append(int)
            steps.append(_compile_step(step, vector_type, tuple(argument_types)))
        self._table = np.array(entries, np.int64)
        tables = self._table.ctypes.data + 8 * np.array(starts)
        self._steps = np.append(np.column_stack([steps, tables]), 0)
        self._address = self._steps.ctypes.data

    def run(self, buffer: SimdBuffer) -> None:
        """Run the steps on every box in `buffer`."""
        _compile_driver()(self._address, buffer.address, buffer.group_count)
