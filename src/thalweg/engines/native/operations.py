"""The operations that exist only in lowered graphs, and the classes of operations that the passes share."""

from dataclasses import dataclass
from functools import cached_property

from thalweg.engines.program import Program, hash_structure
from thalweg.graph.contraction import CONTRACT
from thalweg.graph.expr import OPS, Expr, Op
from thalweg.graph.indexing import INDEX
from thalweg.graph.leaves import CONSTANT
from thalweg.graph.reductions import MATMUL, MAX, MIN, SUM
from thalweg.graph.structure import BROADCAST, RESHAPE, TRANSPOSE
from thalweg.graph.windows import WINDOWS

COPY = Op("copy")  # attrs: optionally a number, which distinguishes copies of one node
DENSE = Op("dense")  # a copy in C order, without padding
COMBINE = Op("combine")  # combines the slices' partial results of a reduction
# X @ input or X.T @ input for a sparse batch input X. attrs: the index of X
SPARSE_PRODUCT = Op("sparse_product")
# A copy into the windows of a zeroed array, which is its part 0. attrs: window, stride, the array's shape
WINDOW_STORE = Op("window_store")
# Its parts are the loop's results. Its shape is (ROWS,) if they have the row axis. attrs: a LoopBody
LOOP = Op("loop")
PART = Op("part")  # a view of one of the arrays that its input writes. attrs: the array's index
for _internal in (COPY, DENSE, COMBINE, SPARSE_PRODUCT, WINDOW_STORE, LOOP, PART):
    del OPS[_internal.name]

VIEW_OPS = (RESHAPE, TRANSPOSE, BROADCAST, INDEX, WINDOWS, PART)
REDUCTION_OPS = (SUM, MAX, MIN)
PRODUCT_OPS = (MATMUL, CONTRACT)


def is_literal(expr: Expr) -> bool:
    """Return True if `expr` is a constant that is embedded in the code. Other constants are data, so that
    changing them does not recompile."""
    if expr.op is not CONSTANT or expr.shape:
        return False
    return expr.dtype.kind == "u" or expr.attrs[0] in (0, 1, -1, 2, 0.5)


def get_base_node(expr: Expr) -> Expr:
    """Return the node that owns the memory that `expr` views."""
    while expr.op in VIEW_OPS:
        expr = expr.inputs[0]
    return expr


def get_labels(product: Expr) -> tuple[str, ...]:
    """Return the labels of the factors and of the result of `product`, a lowered node of PRODUCT_OPS."""
    return ("ik", "kj", "ij") if product.op is MATMUL else product.attrs


@dataclass(frozen=True, eq=False, repr=False)
class LoopBody:
    """One step of a LOOP node, whose inputs correspond to `captured`, `carries` and `items` in that order.

    Each of `updates` has its own buffer. `results` pairs each part's value with whether it is stacked; a
    stacked value is a carry, an update or another node with its own buffer.
    """

    captured: list[Expr]
    carries: list[Expr]
    items: list[Expr]
    updates: list[Expr]
    results: list[tuple[Expr, bool]]
    length: int
    reverse: bool

    @cached_property
    def program(self) -> Program:
        outputs = [*self.updates, *[value for value, _ in self.results]]
        return Program([*self.captured, *self.carries, *self.items], outputs=outputs)

    def __repr__(self) -> str:
        """Return a description of the structure, which is part of the cache key."""
        counts = len(self.captured), len(self.carries), [is_stacked for _, is_stacked in self.results]
        return repr((hash_structure(self.program, is_literal), counts, self.length, self.reverse))
