"""Kernel descriptions: the loop nests that the planner specifies and the emitters generate."""

from dataclasses import dataclass, field
from enum import Enum, auto

from thalweg.engines.native.layout import Buffer, BufferView
from thalweg.engines.program import StorageFormat
from thalweg.graph.expr import Expr
from thalweg.graph.shapes import Shape


class KernelKind(Enum):
    MAP = auto()  # pointwise nodes, or a copy if there are none
    REDUCE = auto()  # pointwise nodes, then `anchor_op` over some axes
    MATMUL = auto()  # `anchor_op`, then pointwise nodes on its accumulators
    TRANSPOSE = auto()  # a copy of a matrix that is contiguous along the other axis
    SCATTER_ADD = auto()
    SPARSE_PRODUCT = auto()  # accumulates into its result
    READ_ROWS = auto()  # from the caller's array
    WRITE_ROWS = auto()
    LOOP = auto()  # runs `body` once per step of `anchor_op`


@dataclass(eq=False)
class Kernel:
    """One loop nest over `shape`. `anchor_op` is its only node that is not pointwise, if it has one."""

    kind: KernelKind
    shape: Shape
    anchor_op: Expr | None = None
    pointwise_nodes: list[Expr] = field(default_factory=list)
    reads: dict[Expr, BufferView] = field(default_factory=dict)
    writes: list[tuple[Expr, BufferView]] = field(default_factory=list)
    operands: list[BufferView] = field(default_factory=list)  # read at other indices than the loop's
    is_parallel: bool = False  # the outermost loop is partitioned among the slices
    first_chunk_only: bool = False  # runs only for a slice's first chunk of rows
    external_array: tuple[int, StorageFormat] | None = None  # the index and format of the caller's array
    body: list["Kernel"] = field(default_factory=list)

    @property
    def input_buffers(self) -> list[Buffer]:
        buffers = [view.buffer for view in (*self.reads.values(), *self.operands)]
        return buffers + [buffer for kernel in self.body for buffer in _add_parents(kernel.input_buffers)]

    @property
    def output_buffers(self) -> list[Buffer]:
        buffers = [view.buffer for _, view in self.writes]
        return buffers + [buffer for kernel in self.body for buffer in _add_parents(kernel.output_buffers)]


def _add_parents(buffers: list[Buffer]) -> list[Buffer]:
    """Return `buffers` and the buffers that they are slots of, which code outside their loop refers to."""
    return buffers + [buffer.slot.parent for buffer in buffers if buffer.slot]


@dataclass
class Stage:
    """The kernels between two barriers. In a row stage, each slice runs them in order on each of its
    chunks; otherwise they are mutually independent."""

    kernels: list[Kernel]
    is_row_stage: bool = False
    # If not empty, these replace `kernels` in a slice that has one chunk. They read earlier stages' rows.
    single_chunk_kernels: list[Kernel] = field(default_factory=list)

    @property
    def all_kernels(self) -> list[Kernel]:
        return self.single_chunk_kernels + self.kernels
