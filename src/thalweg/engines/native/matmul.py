"""Emitters of register-tiled matrix products and contractions, and of the transposition of their operands.

A tile accumulates a few rows by a few vectors of the result. One factor is loaded as vectors; the other is
broadcast element by element at any strides, so transposing it costs nothing.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from thalweg.codegen.ir_builder import Value, get_element_type
from thalweg.engines.native.kernel_builder import KernelBuilder, LoopIndex, LoopPosition, list_offsets
from thalweg.engines.native.layout import CACHE_LINE_BYTES, MIN_PREFETCHED_BYTES, MemoryRegion
from thalweg.engines.native.operations import get_labels
from thalweg.engines.native.pointwise import NodeValues, store_partial_result
from thalweg.engines.program import is_row_reduction
from thalweg.graph.contraction import get_label_sizes
from thalweg.graph.reductions import MATMUL
from thalweg.graph.shapes import ROWS, resolve_shape

_MAX_TILE_HEIGHT = 8
_MAX_STATIC_TILE_HEIGHT = 16  # for a contraction, whose tiles are narrow when it has few channels
_REMAINDER_TILE_HEIGHT = 2  # for the last rows, when the row count is known only at run time
# A reduction over rows and other axes is split into blocks of about this depth, which stay in the cache.
_BLOCK_DEPTH = 256
_PREFETCH_DEPTH = 32


def _split_evenly(total: int, max_size: int) -> list[tuple[int, int, int]]:
    """Split `total` into nearly equal parts of at most `max_size`. Return (start, count, size) for each of
    up to two part sizes."""
    count = -(-total // max_size)
    size, larger_count = divmod(total, count)
    runs = [(0, larger_count, size + 1), (larger_count * (size + 1), count - larger_count, size)]
    return [run for run in runs if run[1]]


class _MatmulEmitter:
    """Positions index the axes of the result, then the contracted axes.

    A tile's columns are adjacent vectors along the lane axis. Its rows are a part of `split_axis` times all
    of `inner_sizes`, axes that only the broadcast factor has. The result's other axes are outer loops.
    """

    def __init__(self, builder: KernelBuilder) -> None:
        kernel = builder.kernel
        assert kernel.anchor_op is not None and builder.lane_axis is not None
        self.builder, self.anchor_op, self.lane_axis = builder, kernel.anchor_op, builder.lane_axis
        (a, b), (a_labels, b_labels, labels) = self.anchor_op.inputs, get_labels(self.anchor_op)
        sizes = get_label_sizes(a, a_labels, b, b_labels)
        all_labels = "".join(dict.fromkeys(labels + a_labels))
        self.shape, self.width = tuple(sizes[label] for label in all_labels), kernel.shape[self.lane_axis]
        depth_axes = range(len(labels), len(all_labels))
        self.depth_axes = [axis for axis in depth_axes if self.shape[axis] != 1] or [depth_axes[-1]]
        factors = [
            replace(view, strides=tuple(view.strides[own.index(k)] if k in own else 0 for k in all_labels))
            for view, own in zip(kernel.operands, (a_labels, b_labels), strict=False)
        ]
        is_b_vectorized = labels[self.lane_axis] in b_labels
        self.broadcast_factor, self.vector_factor = factors if is_b_vectorized else factors[::-1]
        vector_labels = b_labels if is_b_vectorized else a_labels
        row_axes = [axis for axis, label in enumerate(labels) if label not in vector_labels]
        row_shape = tuple(self.shape[axis] for axis in row_axes)

        is_short = ROWS not in row_shape and math.prod(row_shape) <= _REMAINDER_TILE_HEIGHT
        max_vector_count = builder.register_count // 4 if is_short else max(builder.register_count // 8, 3)
        self.panels = (
            [] if self.width is ROWS else _split_evenly(-(-self.width // builder.lanes), max_vector_count)
        )
        self.max_height = _MAX_TILE_HEIGHT if len(all_labels) == 3 else _MAX_STATIC_TILE_HEIGHT
        max_height = self.get_max_height(max((count for _, _, count in self.panels), default=2))
        self.inner_sizes: dict[int, int] = {}
        while len(row_axes) > 1 and (size := self.shape[row_axes[-1]]) is not ROWS:
            if 2 * size * math.prod(self.inner_sizes.values()) > max_height:
                break
            self.inner_sizes = {row_axes.pop(): size, **self.inner_sizes}
        self.split_axis = row_axes[-1]
        tile_axes = {self.lane_axis, self.split_axis, *self.inner_sizes}
        self.outer_axes = [axis for axis in range(len(labels)) if axis not in tile_axes]
        self.depth_block: tuple[Value, Value] | None = None  # the current range of the first contracted axis

    def get_max_height(self, vector_count: int) -> int:
        return min((self.builder.register_count - vector_count - 1) // vector_count, self.max_height)

    def emit(self) -> None:
        builder = self.builder
        with ExitStack() as loops:
            if is_row_reduction(self.anchor_op) and len(self.depth_axes) > 1:
                first_size, *other_sizes = (self.shape[axis] for axis in self.depth_axes)
                inner_depth = math.prod(resolve_shape(tuple(other_sizes), builder.tiling.chunk_rows))
                step, stop = max(_BLOCK_DEPTH // max(inner_depth, 1), 1), builder.get_extent(first_size)
                stop = builder.ir.as_i64(stop)
                start = loops.enter_context(builder.ir.emit_for_loop(0, stop.maximum(1), step))
                self.depth_block = start, (start + step).minimum(stop)
            origin = LoopPosition((LoopIndex(),) * len(self.shape), self.lane_axis)
            self.emit_panels(loops.enter_context(builder.emit_axis_loops(origin, self.outer_axes)))

    def emit_panels(self, position: LoopPosition) -> None:
        builder, lane_axis = self.builder, self.lane_axis
        if self.width is ROWS:
            vector_count = 2
            panel_width = vector_count * builder.lanes
            panel_count = (builder.get_argument("chunk_rows") + (panel_width - 1)) // panel_width
            with builder.emit_counted_loop(panel_count, panel_width) as j:
                self.emit_panel(position.with_index(lane_axis, j), vector_count, partition=False)
            return
        partition = builder.consume_partition_flag()
        # Partition by column panel only if there are too few rows for the threads.
        by_panel = partition and self.shape[self.split_axis] * builder.lanes < self.width
        for start, count, vector_count in self.panels:
            with builder.emit_counted_loop(count, vector_count * builder.lanes, by_panel) as j:
                panel = position.with_index(lane_axis, j.shift_by(start * builder.lanes))
                self.emit_panel(panel, vector_count, partition and not by_panel)

    def emit_panel(self, panel: LoopPosition, vector_count: int, partition: bool) -> None:
        builder, axis = self.builder, self.split_axis
        max_height = self.get_max_height(vector_count) // math.prod(self.inner_sizes.values())
        if self.shape[axis] is not ROWS:
            for start, count, height in _split_evenly(self.shape[axis], max_height):
                with builder.emit_counted_loop(count, height, partition) as i:
                    self.emit_tile(panel.with_index(axis, i.shift_by(start)), height, vector_count)
            return
        row_count = builder.get_argument("chunk_rows")
        tile_count = (row_count + (_REMAINDER_TILE_HEIGHT - 1)) // max_height
        with builder.emit_counted_loop(tile_count, max_height) as i:
            self.emit_tile(panel.with_index(axis, i), max_height, vector_count)
        with builder.ir.emit_for_loop(tile_count * max_height, row_count, _REMAINDER_TILE_HEIGHT) as index:
            self.emit_tile(panel.with_index(axis, LoopIndex(index)), _REMAINDER_TILE_HEIGHT, vector_count)

    def emit_inner_depth_loop(self, depth: Value | int) -> Iterator[LoopIndex]:
        """Loop over the last contracted axis. With few registers a tile is small, so unroll twice to
        amortise the loop overhead."""
        builder = self.builder
        unroll = 2 if builder.register_count <= 16 else 1
        if isinstance(depth, Value) or depth >= unroll:
            with builder.emit_counted_loop(depth // unroll, unroll) as k:
                yield from map(k.shift_by, range(unroll))
        if isinstance(depth, int):
            yield from map(LoopIndex().shift_by, range(depth - depth % unroll, depth))
        elif unroll > 1:
            with builder.ir.emit_for_loop(depth // unroll * unroll, depth) as remainder_index:
                yield LoopIndex(remainder_index)

    def emit_depth_loops(self, position: LoopPosition) -> Iterator[LoopPosition]:
        builder, (*outer_axes, inner_axis) = self.builder, self.depth_axes
        with ExitStack() as loops:
            for axis in outer_axes:
                bounds = self.depth_block if axis == outer_axes[0] else None
                loop = builder.ir.emit_for_loop(*bounds or (0, builder.get_extent(self.shape[axis])))
                position = position.with_index(axis, LoopIndex(loops.enter_context(loop)))
            for k in self.emit_inner_depth_loop(builder.get_extent(self.shape[inner_axis])):
                yield position.with_index(inner_axis, k)

    def prefetch_weights(self, position: LoopPosition, vector_count: int) -> None:
        """Prefetch a later row of a large shared matrix, part of which another core has just updated."""
        builder, buffer = self.builder, self.vector_factor.buffer
        is_shared = builder.has_updates and buffer.region is MemoryRegion.SHARED
        if is_shared and self.anchor_op.op is MATMUL and buffer.size >= MIN_PREFETCHED_BYTES:
            later_position = position.shift_by({self.depth_axes[-1]: _PREFETCH_DEPTH})
            start, _ = builder.compute_address(self.vector_factor, later_position)
            for offset in range(0, vector_count * builder.lanes * buffer.dtype.itemsize, CACHE_LINE_BYTES):
                start.gep(offset).prefetch()

    def emit_tile(self, corner: LoopPosition, height: int, vector_count: int) -> None:
        builder = self.builder
        rows = list_offsets({self.split_axis: height, **self.inner_sizes})
        columns = [{self.lane_axis: vector * builder.lanes} for vector in range(vector_count)]
        corner = replace(corner, lane_limit=builder.get_extent(self.width))
        zero = builder.ir.make_literal(0, get_element_type(self.anchor_op.dtype), builder.lanes)
        accumulator_rows = [[builder.ir.allocate_local(zero) for _ in columns] for _ in rows]
        for position in self.emit_depth_loops(corner):
            self.prefetch_weights(position, vector_count)
            right = [builder.load(self.vector_factor, position.shift_by(column)) for column in columns]
            for row, accumulators in zip(rows, accumulator_rows, strict=True):
                left = builder.load(self.broadcast_factor, position.shift_by(row))
                for vector, accumulator in zip(right, accumulators, strict=True):
                    accumulator.set(left.call_intrinsic("fmuladd", vector, accumulator.get()))
        corner = replace(corner, indices=corner.indices[: self.anchor_op.ndim])
        for row, accumulators in zip(rows, accumulator_rows, strict=True):
            for column, accumulator in zip(columns, accumulators, strict=True):
                self.emit_epilogue(corner.shift_by(row | column), accumulator.get())

    def emit_epilogue(self, position: LoopPosition, product: Value) -> None:
        builder = self.builder
        if not is_row_reduction(self.anchor_op):
            NodeValues(builder, position, {self.anchor_op: product}).store()
            return
        is_first = builder.get_argument("is_first_chunk").compare("ne", 0)
        if self.depth_block:
            is_first = is_first & self.depth_block[0].compare("eq", 0)
        store_partial_result(
            builder, self.anchor_op, builder.kernel.writes[0][1], position, product, is_first
        )


def emit_matmul(builder: KernelBuilder) -> None:
    """Emit the MATMUL kernel of `builder`."""
    _MatmulEmitter(builder).emit()


def emit_transpose(builder: KernelBuilder) -> None:
    """Emit the TRANSPOSE kernel of `builder`: square blocks of vectors, each transposed by repeated
    interleaving."""
    kernel, lanes = builder.kernel, builder.lanes
    source, target = kernel.operands[0], kernel.writes[0][1]
    row_axis, column_axis = target.strides.index(1), source.strides.index(1)
    other_axes = [axis for axis in range(len(kernel.shape)) if axis not in (row_axis, column_axis)]
    height, width = (builder.get_extent(kernel.shape[axis]) for axis in (row_axis, column_axis))
    half = lanes // 2
    interleavings = [[start + k // 2 + lanes * (k % 2) for k in range(lanes)] for start in (0, half)]
    with (
        builder.emit_axis_loops(LoopPosition((LoopIndex(),) * len(kernel.shape)), other_axes) as outer,
        builder.emit_counted_loop((height + (lanes - 1)) // lanes, lanes) as i,
        builder.emit_counted_loop((width + (lanes - 1)) // lanes, lanes) as j,
    ):
        rows = [i.shift_by(row) for row in range(lanes)]
        if height % lanes if isinstance(height, int) else builder.tiling.has_compact_rows:
            rows = [LoopIndex(row.to_value(builder.ir).minimum(height - 1)) for row in rows]
        corner = replace(outer.with_index(row_axis, i).with_index(column_axis, j), lane_axis=column_axis)
        block = [builder.load(source, corner.with_index(row_axis, row)) for row in rows]
        for _ in range(lanes.bit_length() - 1):
            block = [
                block[k].shuffle(interleaving, block[k + half])
                for k in range(half)
                for interleaving in interleavings
            ]
        for column, vector in enumerate(block):
            builder.store(target, replace(corner, lane_axis=row_axis).shift_by({column_axis: column}), vector)
