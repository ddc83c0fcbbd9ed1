"""The memory layout of arrays.

Every array has a lane axis, along which it is vectorised. That axis is contiguous and padded to a multiple of
the vector width. Padding is undefined and affects no result. Reshapes, transposes, slices, broadcasts and
windows are views.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from thalweg.graph.expr import DType, Expr
from thalweg.graph.indexing import INDEX
from thalweg.graph.shapes import ROWS, Shape
from thalweg.graph.structure import BROADCAST, TRANSPOSE
from thalweg.graph.windows import WINDOWS

CACHE_LINE_BYTES = 64
MIN_PREFETCHED_BYTES = 32 * 1024  # a smaller array is too short to prefetch ahead in
# An axis up to this size would leave most lanes idle, so the row axis is vectorised instead.
MAX_NARROW_AXIS = 12


def round_up(size: int, unit: int) -> int:
    """Return the smallest multiple of `unit` that is at least `size`."""
    return -(-size // unit) * unit


def get_default_lane_axis(shape: Shape) -> int | None:
    """Return the axis of `shape` to vectorise: the last wide axis, else the row axis, else the longest.

    It depends only on `shape`, so the operands of an element-wise operation agree.
    """
    wide_axes = [axis for axis, size in enumerate(shape) if size is not ROWS and size > MAX_NARROW_AXIS]
    if wide_axes:
        return wide_axes[-1]
    if ROWS in shape:
        return shape.index(ROWS)
    longest = max(reversed(range(len(shape))), key=shape.__getitem__, default=None)
    return None if longest is None or shape[longest] == 1 else longest


class MemoryRegion(Enum):
    SHARED = auto()  # one copy for all slices
    PRIVATE = auto()  # one copy per slice
    PARTIAL = auto()  # each slice's partial result of a reduction


class StepSlot(NamedTuple):
    """The address of `parent` plus `stride_bytes` times (step + `shift`) % `slot_count`, where step is the
    index of the enclosing loop at nesting `depth`."""

    parent: "Buffer"
    depth: int
    stride_bytes: int
    shift: int
    slot_count: int | None


@dataclass(eq=False)
class Buffer:
    region: MemoryRegion
    dtype: DType
    size: int  # in bytes
    start: int = -1  # byte offset within the region; -1 until allocated
    slot: StepSlot | None = None  # set if this is the part of another buffer that a loop's step selects
    external_index: int | None = None  # set if this is one of the caller's arrays


@dataclass(frozen=True)
class BufferView:
    """A strided view of a buffer, in units of elements. An axis of size 1 has stride 0, so it broadcasts."""

    buffer: Buffer
    strides: Shape
    offset: int = 0
    is_padded: bool = False  # full vectors may be stored along the contiguous axis
    is_accumulated: bool = False  # elements overlap, so a store adds to the current value

    def transpose(self, order: Shape) -> "BufferView":
        return BufferView(
            self.buffer, tuple(self.strides[axis] for axis in order), self.offset, self.is_padded
        )

    def select(self, selectors: tuple[int | range | None, ...]) -> "BufferView":
        offset, strides = self.offset, []
        for selector, stride in zip(selectors, self.strides, strict=True):
            if selector is None:
                strides.append(stride)
            elif isinstance(selector, int):
                offset += selector * stride
            else:
                offset += selector.start * stride if selector else 0
                strides.append(selector.step * stride if len(selector) > 1 else 0)
        return BufferView(self.buffer, tuple(strides), offset)

    def get_windows(self, shape: Shape, stride: Shape) -> "BufferView":
        """Return the view of `shape` for the WINDOWS operation with `stride`."""
        leading, spatial = self.strides[: -1 - len(stride)], self.strides[-1 - len(stride) : -1]
        between_windows = [step * size for step, size in zip(stride, spatial, strict=True)]
        strides = zip((*leading, *between_windows, *spatial, self.strides[-1]), shape, strict=True)
        return BufferView(self.buffer, tuple(0 if size == 1 else s for s, size in strides), self.offset)


@dataclass(frozen=True)
class Tiling:
    lanes: int
    chunk_rows: int  # rows are processed in chunks, so that intermediates stay in the CPU cache
    # The channel counts of convolutions and the widths of loops' values. A last axis of such a size is the
    # lane axis even if it is narrow, so that consecutive layers, and the slices of a gate, share one layout.
    feature_sizes: frozenset[int] = frozenset()
    keeps_rows: bool = False  # costly per-row values stay in memory from one row stage to the next
    single_chunk_rows: int = 0  # a slice of up to this many rows is not split, so that its values can be kept

    def get_lane_axis(self, shape: Shape) -> int | None:
        """Return the axis of `shape` to vectorise."""
        last_axis = max((axis for axis, size in enumerate(shape) if size != 1), default=None)
        lane_axis = get_default_lane_axis(shape)
        if last_axis is None or lane_axis is None or shape[last_axis] is ROWS:
            return lane_axis
        is_wider_than_chunk = shape[lane_axis] is ROWS and shape[last_axis] > self.chunk_rows
        return last_axis if is_wider_than_chunk or shape[last_axis] in self.feature_sizes else lane_axis

    @property
    def max_last_chunk_rows(self) -> int:
        """The last of several chunks absorbs a remainder of up to half a chunk."""
        return self.chunk_rows + self.chunk_rows // 2

    @property
    def max_chunk_rows(self) -> int:
        return max(self.max_last_chunk_rows, self.single_chunk_rows)

    @property
    def has_compact_rows(self) -> bool:
        """Whether a row axis is padded to whole vectors only where it is the lane axis. Feature maps and
        sequences have large rows and few per chunk, so the padding would multiply their memory."""
        return bool(self.feature_sizes)

    def compute_sizes(self, shape: Shape) -> list[int]:
        # Tiles may run past the last row by up to two vectors.
        capacity = round_up(self.max_chunk_rows + 1, 2 * self.lanes)
        return [capacity if size is ROWS else size for size in shape]

    def compute_dense_strides(self, shape: Shape) -> tuple[Shape, int]:
        """Return the C-order strides of `shape`, and its element count."""
        return _compute_strides(self.compute_sizes(shape), list(range(len(shape))), shape)

    def allocate_view(
        self, shape: Shape, dtype: DType, region: MemoryRegion, lane_axis: int | None = None
    ) -> BufferView:
        """Create a padded buffer of `shape` and `dtype` in `region`, contiguous along `lane_axis` (default:
        that of `shape`)."""
        sizes = self.compute_sizes(shape)
        if lane_axis is None:
            lane_axis = self.get_lane_axis(shape)
            if self.has_compact_rows and ROWS in shape and lane_axis != shape.index(ROWS):
                sizes[shape.index(ROWS)] = self.max_chunk_rows + 1  # a tile may run one row past the last
        order = [axis for axis in range(len(shape)) if axis != lane_axis]
        if lane_axis is not None:
            order.append(lane_axis)
            sizes[lane_axis] = round_up(sizes[lane_axis], self.lanes)
            if sizes[lane_axis] * dtype.itemsize % 512 == 0:
                # At this stride, the elements of a column would map to a few cache sets and evict each other.
                sizes[lane_axis] += max(self.lanes, CACHE_LINE_BYTES // dtype.itemsize)
        strides, count = _compute_strides(sizes, order, shape)
        return BufferView(Buffer(region, dtype, count * dtype.itemsize), strides, is_padded=True)

    def derive_view(self, expr: Expr, source: BufferView) -> BufferView:
        """Return the view for `expr`, whose operation is in VIEW_OPS and whose input has the view
        `source`."""
        if expr.op is TRANSPOSE:
            return source.transpose(expr.attrs)
        if expr.op is INDEX:
            return source.select(expr.attrs)
        if expr.op is WINDOWS:
            return source.get_windows(expr.shape, expr.attrs[1])
        if expr.op is BROADCAST:
            strides = (0,) * (expr.ndim - len(source.strides)) + source.strides
        elif is_regrouping(expr):
            strides = self.compute_dense_strides(expr.shape)[0]
        else:
            source_strides = iter(
                [s for s, size in zip(source.strides, expr.inputs[0].shape, strict=True) if size != 1]
            )
            strides = tuple(0 if size == 1 else next(source_strides) for size in expr.shape)
        return BufferView(source.buffer, strides, source.offset)


def _compute_strides(sizes: list[int], order: list[int], shape: Shape) -> tuple[Shape, int]:
    strides, count = [0] * len(sizes), 1
    for axis in reversed(order):
        strides[axis] = 0 if shape[axis] == 1 else count
        count *= sizes[axis]
    return tuple(strides), count


def is_regrouping(reshape: Expr) -> bool:
    """Return True if `reshape` does more than add and remove axes of size 1, and so needs a C-order input."""
    return [n for n in reshape.shape if n != 1] != [n for n in reshape.inputs[0].shape if n != 1]
