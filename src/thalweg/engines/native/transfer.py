"""Emitters of kernels that copy a chunk of rows between the caller's C-order arrays and the workspace."""

from collections.abc import Iterator

import numpy as np

from thalweg.codegen.ir_builder import Value, get_element_type
from thalweg.engines.native.kernel_builder import KernelBuilder, LoopIndex, LoopPosition
from thalweg.engines.native.kernels import KernelKind
from thalweg.engines.native.layout import (
    CACHE_LINE_BYTES,
    MAX_NARROW_AXIS,
    Buffer,
    BufferView,
    MemoryRegion,
)
from thalweg.graph.shapes import count_elements_per_row

_PREFETCH_BYTES, _MAX_PREFETCH_ROWS = 4096, 16


class _TransferEmitter:
    def __init__(self, builder: KernelBuilder) -> None:
        kernel = builder.kernel
        assert kernel.external_array is not None
        self.builder, self.shape = builder, kernel.shape
        self.slot, input_format = kernel.external_array
        assert isinstance(input_format, np.dtype), "sparse rows can only be multiplied by a matrix"
        self.dtype = input_format
        self.is_read = kernel.kind is KernelKind.READ_ROWS
        self.workspace_view = kernel.writes[0][1] if self.is_read else next(iter(kernel.reads.values()))
        # Trailing axes of size 1, such as the channel axis of a greyscale image, need no loop.
        self.last_axis = max(axis for axis, size in enumerate(self.shape) if size != 1)
        self.row_bytes = count_elements_per_row(self.shape) * self.dtype.itemsize

    def get_row_address(self, row_offset: Value) -> Value:
        return self.builder.get_argument(self.slot).gep(
            self.builder.get_data_row(row_offset) * self.row_bytes
        )

    def make_external_view(self, row_stride: int) -> BufferView:
        inner_strides = tuple(
            count_elements_per_row(self.shape[axis + 1 :]) for axis in range(1, len(self.shape))
        )
        return BufferView(Buffer(MemoryRegion.SHARED, self.dtype, 0), (row_stride, *inner_strides))

    def copy_vector(self, external_view: BufferView, base: Value, position: LoopPosition) -> None:
        builder = self.builder
        if not self.is_read:
            builder.store(external_view, position, builder.load(self.workspace_view, position), base)
            return
        if position.lane_limit is None:
            value = builder.load(external_view, position, base)
        else:  # never read past the caller's array
            pointer, _ = builder.compute_address(external_view, position, base)
            value = pointer.load_masked(get_element_type(self.dtype), builder.build_mask(position))
        converted = value.convert_to(
            get_element_type(self.workspace_view.buffer.dtype), signed=self.dtype.kind == "i"
        )
        builder.store(self.workspace_view, position, converted)

    def prefetch(self, row_offset: Value) -> None:
        """Prefetch a row after `row_offset`, since the hardware prefetcher cannot predict shuffled rows."""
        builder = self.builder
        prefetch_distance = max(2, min(_PREFETCH_BYTES // self.row_bytes, _MAX_PREFETCH_ROWS))
        start = self.get_row_address(
            (row_offset + prefetch_distance).minimum(builder.get_argument("last_row_offset"))
        )
        with builder.emit_counted_loop(-(-self.row_bytes // CACHE_LINE_BYTES), CACHE_LINE_BYTES) as line:
            start.gep(line.to_value(builder.ir)).prefetch()

    def iterate_last_axis(self, position: LoopPosition, is_unrolled: bool) -> Iterator[list[LoopPosition]]:
        """Yield the loop bodies for the last axis: its elements if `is_unrolled`, else its vectors."""
        last_axis = self.last_axis
        if is_unrolled:
            yield [position.with_index(last_axis, LoopIndex(None, k)) for k in range(self.shape[last_axis])]
        else:
            yield from self.builder.emit_lane_loops(position, unroll=4)

    def emit(self) -> None:
        builder, rank = self.builder, len(self.shape)
        start = (LoopIndex(),) * rank
        if count_elements_per_row(self.shape) == 1 and not builder.has_updates:
            for (position,) in builder.emit_lane_loops(LoopPosition(start, 0)):
                base = self.get_row_address(builder.get_argument("row_offset"))
                self.copy_vector(self.make_external_view(1), base, position)
            return
        last_axis = self.last_axis
        lane_axis = last_axis if last_axis and builder.lane_axis == last_axis else None
        is_unrolled = last_axis > 0 and lane_axis is None and self.shape[last_axis] <= MAX_NARROW_AXIS
        with builder.emit_axis_loops(LoopPosition(start, lane_axis), [0]) as row:
            row_offset = builder.get_argument("row_offset") + row.indices[0].to_value(builder.ir)
            if builder.has_updates:
                self.prefetch(row_offset)
            base = self.get_row_address(row_offset)
            inner_axes = range(1, last_axis if lane_axis or is_unrolled else rank)
            with builder.emit_axis_loops(row, inner_axes) as inner:
                for positions in self.iterate_last_axis(inner, is_unrolled):
                    for position in positions:
                        self.copy_vector(self.make_external_view(0), base, position)


def emit_transfer(builder: KernelBuilder) -> None:
    """Emit the READ_ROWS or WRITE_ROWS kernel of `builder`."""
    if count_elements_per_row(builder.kernel.shape):
        _TransferEmitter(builder).emit()
