"""The building blocks of a kernel's IR: arguments, loops over axes, and loads and stores through views."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from thalweg.codegen.ir_builder import IRBuilder, Value, get_element_type
from thalweg.engines.native.kernels import Kernel
from thalweg.engines.native.layout import Buffer, BufferView, Tiling
from thalweg.graph.shapes import ROWS


class LoopIndex(NamedTuple):
    """A run-time base plus a constant offset, stored separately so that the offset becomes an address
    displacement."""

    base: Value | None = None
    offset: int = 0

    def shift_by(self, offset: int) -> "LoopIndex":
        return LoopIndex(self.base, self.offset + offset)

    def to_value(self, ir: IRBuilder) -> Value:
        if self.base is None:
            return ir.as_i64(self.offset)
        return self.base + self.offset if self.offset else self.base


@dataclass(frozen=True)
class LoopPosition:
    """The position of one vector in a loop nest, or of one element if `lane_axis` is None."""

    indices: tuple[LoopIndex, ...]
    lane_axis: int | None = None
    lane_limit: Value | int | None = None  # the size of the lane axis, if this vector may extend past it

    def shift_by(self, offsets: Mapping[int, int]) -> "LoopPosition":
        """Return this position moved by `offsets`, which is keyed by axis."""
        indices = tuple(index.shift_by(offsets.get(axis, 0)) for axis, index in enumerate(self.indices))
        return replace(self, indices=indices)

    def with_index(self, axis: int, index: LoopIndex) -> "LoopPosition":
        return replace(self, indices=(*self.indices[:axis], index, *self.indices[axis + 1 :]))


def list_offsets(sizes: Mapping[int, int]) -> list[dict[int, int]]:
    """Return the offsets of every element in a block of `sizes`, which is keyed by axis, in C order."""
    return [dict(zip(sizes, offsets, strict=True)) for offsets in product(*map(range, sizes.values()))]


class KernelBuilder:
    """Builds one kernel's function. Buffers and run-time values become arguments on first use.

    An argument's key is a Buffer, the index of one of the caller's arrays, or one of these names:

        chunk_rows, batch_rows        the row counts of this chunk and of the batch
        first_row                     the index of the chunk's first row in the batch
        row_offset, last_row_offset   the offsets of that row and of the last row in the data, or in `order`
        is_first_chunk                nonzero in a slice's first chunk
        slice, slice_count            this slice's index, and the number of slices
        slice_bytes                   the size of each slice's private memory
        order, cancel                 the addresses of the row indices and of the cancellation flag
    """

    def __init__(self, kernel: Kernel, tiling: Tiling, register_count: int, has_updates: bool) -> None:
        """With `has_updates`, rows are read through `order`, and cancellation never splits an update."""
        self.kernel = kernel
        self.tiling, self.lanes = tiling, tiling.lanes
        self.lane_axis = tiling.get_lane_axis(kernel.shape)
        self.register_count = register_count
        self.has_updates = has_updates
        self.ir = IRBuilder()
        self.arguments: dict[Buffer | str | int, Value] = {}
        self._written_buffers = set(kernel.output_buffers)
        self._needs_partition = kernel.is_parallel

    def get_argument(self, key: Buffer | str | int) -> Value:
        """Return the function's argument for `key`, adding it on first use."""
        if key not in self.arguments:
            element_type = "i64" if isinstance(key, str) and key not in ("order", "cancel") else "ptr"
            self.arguments[key] = Value(self.ir, f"%a{len(self.arguments)}", element_type)
        return self.arguments[key]

    def get_extent(self, size: int) -> Value | int:
        """Return `size`, or the chunk's row count if `size` is ROWS."""
        return self.get_argument("chunk_rows") if size is ROWS else size

    def get_data_row(self, row_offset: Value) -> Value:
        """Return the index into the caller's arrays of the row at `row_offset`."""
        return (
            self.get_argument("order").gep(row_offset, "i64").load("i64") if self.has_updates else row_offset
        )

    def count_lanes(self, position: LoopPosition) -> int:
        return 1 if position.lane_axis is None else self.lanes

    @contextmanager
    def emit_counted_loop(
        self, count: Value | int, step: int = 1, partition: bool = False
    ) -> Iterator[LoopIndex]:
        """Loop over range(0, count * step, step); with `partition`, over this slice's subrange."""
        if isinstance(count, int) and count == 1 and not partition:
            yield LoopIndex()
            return
        start, stop = self.ir.as_i64(0), self.ir.as_i64(count)
        if partition:
            start, stop = (
                stop * (self.get_argument("slice") + k) // self.get_argument("slice_count") for k in (0, 1)
            )
        with self.ir.emit_for_loop(start * step, stop * step, step) as index:
            if partition and not self.has_updates:
                self.ir.emit_return_if_set(self.get_argument("cancel"))
            yield LoopIndex(index)

    def consume_partition_flag(self) -> bool:
        """Return True once in a parallel kernel, for its outermost loop."""
        needs_partition, self._needs_partition = self._needs_partition, False
        return needs_partition

    @contextmanager
    def emit_axis_loops(self, position: LoopPosition, axes: Sequence[int]) -> Iterator[LoopPosition]:
        """Loop from `position` over `axes` of the kernel's shape, one element per iteration."""
        with ExitStack() as loops:
            for axis in axes:
                if self.kernel.shape[axis] != 1:
                    loop = self.emit_counted_loop(
                        self.get_extent(self.kernel.shape[axis]), partition=self.consume_partition_flag()
                    )
                    position = position.with_index(axis, loops.enter_context(loop))
            yield position

    def emit_lane_loops(self, position: LoopPosition, unroll: int = 1) -> Iterator[list[LoopPosition]]:
        """Loop over the lane axis of `position`. Each item is one loop body: up to `unroll` adjacent
        vectors."""
        if position.lane_axis is None:
            yield [position]
            return
        lane_axis, size = position.lane_axis, self.get_extent(self.kernel.shape[position.lane_axis])
        partition = self.consume_partition_flag()
        if isinstance(size, Value) or partition or (unroll == 1 and size > self.lanes):
            is_divisible = isinstance(size, int) and size % self.lanes == 0
            vector_count = (size + (self.lanes - 1)) // self.lanes
            lane_limit = None if is_divisible else size
            with self.emit_counted_loop(vector_count, self.lanes, partition) as index:
                yield [replace(position.with_index(lane_axis, index), lane_limit=lane_limit)]
            return
        block_size = unroll * self.lanes
        if size >= block_size:
            with self.emit_counted_loop(size // block_size, block_size) as index:
                yield [
                    position.with_index(lane_axis, index.shift_by(offset))
                    for offset in range(0, block_size, self.lanes)
                ]
        if size % block_size:
            yield [
                replace(
                    position.with_index(lane_axis, LoopIndex(None, start)),
                    lane_limit=size if start + self.lanes > size else None,
                )
                for start in range(size - size % block_size, size, self.lanes)
            ]

    def _count_remaining_lanes(self, position: LoopPosition) -> Value:
        assert position.lane_axis is not None and position.lane_limit is not None
        return self.ir.as_i64(position.lane_limit) - position.indices[position.lane_axis].to_value(self.ir)

    def build_mask(self, position: LoopPosition) -> Value:
        """Return the mask of the lanes at `position` that are within the array."""
        if position.lane_limit is None or position.lane_axis is None:
            return self.ir.make_literal(1, "i1", self.lanes)
        index = position.indices[position.lane_axis]
        if index.base is None and isinstance(position.lane_limit, int):
            return self.ir.make_int_vector(
                [int(index.offset + k < position.lane_limit) for k in range(self.lanes)], "i1"
            )
        remaining_lanes = self._count_remaining_lanes(position).convert_to("i32").splat(self.lanes)
        return self.ir.make_int_vector(range(self.lanes)).compare("lt", remaining_lanes)

    def compute_address(
        self, view: BufferView, position: LoopPosition, base: Value | None = None
    ) -> tuple[Value, int]:
        """Return the address of `view` at `position`, and the stride between lanes. `base` replaces the
        buffer's address."""
        element_type = get_element_type(view.buffer.dtype)
        strides = (0,) * (len(position.indices) - len(view.strides)) + view.strides
        pointer, offset = base or self.get_argument(view.buffer), view.offset
        for index, stride in zip(position.indices, strides, strict=True):
            offset += index.offset * stride
            if stride and index.base is not None:
                pointer = pointer.gep(index.base * stride if stride != 1 else index.base, element_type)
        lane_stride = 0 if position.lane_axis is None else strides[position.lane_axis]
        return pointer.gep(offset, element_type), lane_stride

    def make_lane_offsets(self, lane_stride: int) -> Value:
        return self.ir.make_int_vector([lane * lane_stride for lane in range(self.lanes)])

    def load(self, view: BufferView, position: LoopPosition, base: Value | None = None) -> Value:
        """Load the vector of `view` at `position`. `base` replaces the buffer's address."""
        element_type, lane_count = get_element_type(view.buffer.dtype), self.count_lanes(position)
        if not any(view.strides) and base is None and view.buffer not in self._written_buffers:
            with self.ir.insert_at_entry():
                pointer = self.get_argument(view.buffer).gep(view.offset, element_type)
                return self.ir.emit_pure(f"load {element_type}, {pointer}", element_type).splat(lane_count)
        pointer, lane_stride = self.compute_address(view, position, base)
        if lane_stride == 0:
            return pointer.load(element_type).splat(lane_count)
        if lane_stride == 1:
            return pointer.load(element_type, lane_count)
        pointers = pointer.gep(self.make_lane_offsets(lane_stride), element_type)
        return pointers.load_masked(element_type, self.build_mask(position))

    def store(
        self, view: BufferView, position: LoopPosition, value: Value, base: Value | None = None
    ) -> None:
        """Store `value` to `view` at `position`. `base` replaces the buffer's address."""
        pointer, lane_stride = self.compute_address(view, position, base)
        if position.lane_axis is None or (
            lane_stride == 1 and (view.is_padded or position.lane_limit is None)
        ):
            pointer.store(value)
        elif lane_stride != 1:
            pointers = pointer.gep(self.make_lane_offsets(lane_stride), value.element_type)
            pointers.store_masked(value, self.build_mask(position))
        else:
            # Masked stores are slow on some processors, so full vectors avoid them.
            is_full_vector = self._count_remaining_lanes(position).compare("ge", self.lanes)
            with self.ir.emit_if(is_full_vector):
                pointer.store(value)
            with self.ir.emit_if(is_full_vector, expected=False):
                pointer.store_masked(value, self.build_mask(position))
