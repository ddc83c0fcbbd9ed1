"""`jit`: compilation of a Python function to machine code."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from thalweg.engines.program import Program, is_row_reduction
from thalweg.graph.expr import Expr
from thalweg.graph.leaves import MASK_VARIABLE_NAME, VARIABLE, as_expr, as_real_array, variable
from thalweg.graph.loops import LOOP_INDEX, Schedule
from thalweg.graph.shapes import ROWS, guard_row_count
from thalweg.graph.structure import transpose
from thalweg.graph.tracing import flatten_tree, map_tree, unflatten_tree
from thalweg.graph.traversal import sort_topologically
from thalweg.support.fork import ForkSafeLock
from thalweg.support.memory_cache import MemoryCache
from thalweg.support.types import Array

# Arguments that share the longest first axis get a symbolic row axis, if it has at least this size.
MIN_SYMBOLIC_ROWS = 32
_MAX_ROW_PASSES = 4  # each pass recomputes the per-row values of the earlier ones
_MAX_CACHED_SIGNATURES = 128
_FAST_PATH_TYPES = frozenset({np.ndarray, float, int, np.float64})


def _get_variable_names(call: Any) -> list[str]:
    return [
        MASK_VARIABLE_NAME if np.asarray(leaf).dtype == bool else "argument" for leaf in flatten_tree(call)
    ]


class _TracedFunction:
    """The graph of `function` for one signature. A first axis of size `row_count` becomes symbolic."""

    def __init__(
        self, function: Callable[..., Any], call: Any, arrays: Sequence[Array], row_count: int | None
    ) -> None:
        self.inputs = [
            variable(name, (ROWS, *a.shape[1:]) if a.shape[:1] == (row_count,) else a.shape, a.dtype)
            for name, a in zip(_get_variable_names(call), arrays, strict=True)
        ]
        args, kwargs = unflatten_tree(call, self.inputs)
        self.result = map_tree(as_expr, function(*args, **kwargs))
        self.outputs: list[Expr] = flatten_tree(self.result)

    def is_nested(self) -> bool:
        """Return True if the function reads variables of an enclosing trace."""
        inputs = set(self.inputs)
        return any(e.op in (VARIABLE, LOOP_INDEX) and e not in inputs for e in Schedule(self.outputs).order)


class _CompiledFunction:
    def __init__(self, traced: _TracedFunction) -> None:
        from thalweg.engines.native.executable import NativeExecutable

        self.traced = traced
        self.lock = ForkSafeLock()
        self.row_axes = [y.shape.index(ROWS) if ROWS in y.shape else 0 for y in traced.outputs]
        rows_first = [
            transpose(y, sorted(range(y.ndim), key=lambda axis, row_axis=row_axis: axis != row_axis))  # type: ignore[misc]
            for y, row_axis in zip(traced.outputs, self.row_axes, strict=True)
        ]
        state_variables = [x for x in traced.inputs if ROWS not in x.shape]
        batch_inputs = [x for x in traced.inputs if ROWS in x.shape]
        self.executable = NativeExecutable(
            Program(state_variables, batch_inputs, rows_first, borrows_arrays=True)
        )

    def __call__(self, arrays: Sequence[Array]) -> Any:
        data = []
        with self.lock:
            for x, array in zip(self.traced.inputs, arrays, strict=True):
                if ROWS in x.shape:
                    data.append(array)
                else:
                    self.executable.set(x, array)
            results = self.executable.run(*data)
        outputs = [
            np.moveaxis(y, 0, axis) if axis else y if y.ndim else float(y)
            for y, axis in zip(results, self.row_axes, strict=True)
        ]
        return outputs[0] if type(self.traced.result) is Expr else unflatten_tree(self.traced.result, outputs)


def _count_row_passes(outputs: Sequence[Expr]) -> int:
    """Return the length of the longest chain of row reductions in `outputs`."""
    pass_counts: dict[Expr, int] = {}
    for expr in sort_topologically(outputs):
        earlier_passes = max((pass_counts[source] for source in expr.inputs), default=0)
        pass_counts[expr] = earlier_passes + is_row_reduction(expr)
    return max(pass_counts.values(), default=0)


def _trace_with_symbolic_rows(
    function: Callable[..., Any], call: Any, arrays: Sequence[Array]
) -> _TracedFunction | None:
    row_count = max((len(array) for array in arrays if array.ndim), default=0)
    if row_count < MIN_SYMBOLIC_ROWS:
        return None
    try:
        with guard_row_count():
            traced = _TracedFunction(function, call, arrays, row_count)
    except (ValueError, TypeError, AssertionError):
        return None  # it needs a concrete row count; any other error recurs with fixed shapes
    return traced if _count_row_passes(traced.outputs) <= _MAX_ROW_PASSES else None


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` to machine code, once for each signature (the arguments' shapes and dtypes).

    Arguments are numbers, arrays, or tuples, lists and dicts of them. `function` runs only during tracing, so
    the globals and closure variables that it reads become constants. A different row count does not recompile
    unless `function` depends on it, for example by slicing rows.

    >>> jit(lambda x, a: (a * x**2).sum())([1.0, 2.0], 3.0)
    15.0
    """
    cache: MemoryCache[Any, _CompiledFunction] = MemoryCache(_MAX_CACHED_SIGNATURES)

    @wraps(function)
    def call_compiled(*args: Any, **kwargs: Any) -> Any:
        fast_key = (
            None
            if kwargs
            else tuple([(x.shape, x.dtype) if type(x) is np.ndarray else type(x) for x in args])
        )
        if compiled := cache.get(fast_key):
            return compiled(args)
        call = args, kwargs
        leaves = flatten_tree(call)
        if any(isinstance(leaf, Expr) for leaf in leaves):
            return function(*args, **kwargs)
        arrays = [as_real_array(leaf) for leaf in leaves]
        if all(array.dtype == np.float32 for array in arrays if array.ndim) and any(a.ndim for a in arrays):
            # As in NumPy, Python scalars do not promote float32 arrays.
            arrays = [
                a.astype(np.float32) if type(x) in (int, float) else a
                for x, a in zip(leaves, arrays, strict=True)
            ]
        array_types = [(array.shape, array.dtype.char) for array in arrays]
        signature = repr((unflatten_tree(call, array_types), _get_variable_names(call)))
        compiled = cache.get(signature)
        if compiled is None:
            traced = _trace_with_symbolic_rows(function, call, arrays)
            traced = traced or _TracedFunction(function, call, arrays, None)
            if traced.is_nested():
                return function(*args, **kwargs)
            compiled = cache.get_or_create(signature, partial(_CompiledFunction, traced))
        if fast_key and _FAST_PATH_TYPES.issuperset(map(type, args)):  # enable the fast path
            cache.get_or_create(fast_key, lambda: compiled)
        return compiled(arrays)

    return call_compiled
