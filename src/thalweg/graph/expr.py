"""The node type `Expr`, the base records of operations, and node interning."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from thalweg.graph.shapes import Axes, Shape
from thalweg.support.errors import InputError

DType = np.dtype[Any]
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
UINT32: DType = np.dtype(np.uint32)

OPS: dict[str, Op] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """The record of one operation. Constructing a record registers it in `OPS` under `name`."""

    name: str

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_op, (self.name,)

    def pullback(self, node: Expr, cotangent: Expr, input_index: int) -> Expr | None:
        """Return the contribution of `node`'s `cotangent` to that of input `input_index`, or None if zero."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class ArrayOp(Op):
    """The record of an operation that creates, rearranges or reduces elements.

    `forward(xp, shape, attrs, *arrays)` computes the result, of shape `shape`, with the array namespace `xp`.
    `backward(node, cotangent, input_index)` is the pullback.
    `decompose(node)` builds the result from more basic operations. A pass that has no rule for the operation
    uses it, and so does every engine if `forward` is None.
    `build(shape, attrs, *inputs)` rebuilds a node from a model file, with the checks of its public function.
    `batch_attrs(attrs)` is for a linear operation: it returns the attrs for a new leading axis.
    `is_layout` states that each element of the result is a copy of an element of an input.
    """

    forward: Any
    backward: Callable[[Expr, Expr, int], Expr | None] | None = None
    decompose: Callable[[Expr], Expr] | None = None
    build: Callable[..., Expr] | None = None
    batch_attrs: Callable[[tuple[Any, ...]], tuple[Any, ...]] | None = None
    is_layout: bool = False

    def pullback(self, node: Expr, cotangent: Expr, input_index: int) -> Expr | None:
        return self.backward(node, cotangent, input_index) if self.backward else None


class TracingError(InputError, TypeError):
    """A symbolic expression was used where Python needs a concrete value."""


class Expr:
    """An immutable array expression. Equal nodes are interned, so compare them with `is`; scalar
    arithmetic is the exception (see `_apply_arithmetic`)."""

    __slots__ = ("__weakref__", "attrs", "dtype", "elements", "inputs", "op", "shape")
    op: Op
    inputs: tuple[Expr, ...]
    attrs: tuple[Any, ...]
    shape: Shape
    dtype: DType
    elements: dict[Any, weakref.ref[Expr]]
    """The results of integer subscripts. It is set by the first subscript."""

    __hash__ = object.__hash__
    __pandas_priority__ = 5000  # so that pandas defers to `__rsub__` in `series - expression`

    def __repr__(self) -> str:
        return f"<{self.attrs[0] if self.op is leaves.VARIABLE else self.op} {self.shape} {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return traversal.deserialize_graph, (traversal.serialize_graph([self]),)

    def _raise_tracing_error(self, *_: Any, **__: Any) -> NoReturn:
        raise TracingError(
            "A symbolic expression has no value. Use thalweg.where for `if`, thalweg.maximum for `max`, "
            "thalweg.exp for `math.exp` and thalweg.stack for `np.array`. "
            "Write `a <= x <= b` as two comparisons. "
            "Convert a pandas or sparse left operand of `@` to an array."
        )

    __bool__ = __float__ = __int__ = __array__ = _raise_tracing_error

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if ufunc is np.multiply and method == "__call__" and not kwargs:  # as in weights[i] * x[i]
            return _apply_arithmetic(elementwise.multiply, *args)
        return numpy_dispatch.call_numpy_function(
            ufunc.__name__ if method == "__call__" else method, args, kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_dispatch.call_numpy_function(function.__name__, args, kwargs)

    @staticmethod
    def from_sequence(items: Any) -> Expr:
        """Convert `items`, a nested sequence that contains expressions, as `np.array` converts numbers."""
        return structure.stack(items)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Expr:
        return structure.transpose(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar expression has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Expr:
        # Single elements dominate in a problem that is written term by term. 1.0 and True equal 1 as keys,
        # so the type is tested first.
        if type(key) is not int and not (type(key) is tuple and _INTEGER_TYPES.issuperset(map(type, key))):
            return indexing.apply_subscript(self, key)
        try:
            if (element := self.elements[key]()) is not None:
                return element
        except AttributeError:
            self.elements = {}
        except KeyError:
            pass
        element = indexing.apply_subscript(self, key)
        self.elements[key] = weakref.ref(element)
        return element

    def reshape(self, *shape: Any) -> Expr:
        return structure.reshape(self, shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> Expr:
        return self.reshape(-1)

    flatten = ravel

    def transpose(self, *axes: Any) -> Expr:
        return structure.transpose(self, (axes[0] if len(axes) == 1 else axes) or None)

    def dot(self, other: Any) -> Expr:
        result: Expr = numpy_dispatch.call_numpy_function("dot", (self, other), {})
        return result

    def astype(self, dtype: Any) -> Expr:
        """Convert to `dtype`. For a boolean or signed integer `dtype` the result remains floating-point,
        with the values 0 and 1 or truncated values."""
        kind = np.dtype(dtype).kind
        if kind in "bi":
            return self != 0 if kind == "b" else elementwise.sign(self) * elementwise.floor(abs(self))
        return elementwise.cast(self, dtype)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return reductions.sum(self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return reductions.mean(self, axis, keepdims)

    def var(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return reductions.var(self, axis, keepdims)

    def std(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return reductions.std(self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return reductions.max(self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return reductions.min(self, axis, keepdims)

    def __add__(self, other: Any) -> Expr:
        if type(other) is Expr and not (self.shape or other.shape) and self.dtype is other.dtype is FLOAT64:
            return allocate_scalar(elementwise.add, (self, other))
        return _apply_arithmetic(elementwise.add, self, other)

    def __radd__(self, other: Any) -> Expr:
        return _apply_arithmetic(elementwise.add, other, self)

    def __sub__(self, other: Any) -> Expr:
        return _apply_arithmetic(elementwise.subtract, self, other)

    def __rsub__(self, other: Any) -> Expr:
        return _apply_arithmetic(elementwise.subtract, other, self)

    def __mul__(self, other: Any) -> Expr:
        return _apply_arithmetic(elementwise.multiply, self, other)

    def __rmul__(self, other: Any) -> Expr:
        if type(other) is float and not self.shape and self.dtype is FLOAT64:
            return allocate_scalar(
                elementwise.multiply, (allocate_scalar(leaves.CONSTANT, (), (other,)), self)
            )
        return _apply_arithmetic(elementwise.multiply, other, self)

    def __truediv__(self, other: Any) -> Expr:
        return _apply_arithmetic(elementwise.divide, self, other)

    def __rtruediv__(self, other: Any) -> Expr:
        return _apply_arithmetic(elementwise.divide, other, self)

    def __mod__(self, other: Any) -> Expr:
        return elementwise.subtract(self, elementwise.multiply(self // other, other))

    def __rmod__(self, other: Any) -> Expr:
        return leaves.as_expr(other, self.dtype) % self

    def __floordiv__(self, other: Any) -> Expr:
        return elementwise.floor(self / other)

    def __rfloordiv__(self, other: Any) -> Expr:
        return elementwise.floor(elementwise.divide(other, self))

    def __pow__(self, other: Any) -> Expr:
        return _apply_arithmetic(functions.power, self, other)

    def __rpow__(self, other: Any) -> Expr:
        return _apply_arithmetic(functions.power, other, self)

    def __matmul__(self, other: Any) -> Expr:
        return reductions.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Expr:
        return reductions.matmul(other, self)

    def __lt__(self, other: Any) -> Expr:
        return elementwise.less(self, other)

    def __le__(self, other: Any) -> Expr:
        return _apply_arithmetic(elementwise.less_equal, self, other)

    def __gt__(self, other: Any) -> Expr:
        return elementwise.less(other, self)

    def __ge__(self, other: Any) -> Expr:
        return _apply_arithmetic(elementwise.less_equal, other, self)

    def __eq__(self, other: Any) -> Expr:  # type: ignore[override]
        return elementwise.equal(self, other)

    def __ne__(self, other: Any) -> Expr:  # type: ignore[override]
        return elementwise.not_equal(self, other)

    def __and__(self, other: Any) -> Expr:
        return elementwise.logical_and(self, other)

    def __or__(self, other: Any) -> Expr:
        return elementwise.logical_or(self, other)

    def __invert__(self) -> Expr:
        return elementwise.equal(self, 0)

    def __neg__(self) -> Expr:
        return elementwise.negative(self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return functions.absolute(self)


class _InternEntry(weakref.ref[Expr]):
    """A keyed weak reference. With WeakValueDictionary, interning would take half of the time to build a
    large problem."""

    __slots__ = ("key",)
    key: tuple[Any, ...]


_interned: dict[tuple[Any, ...], _InternEntry] = {}

# A node refers only to older nodes, so it is never in a reference cycle. If it were tracked, the garbage
# collector would traverse a growing graph repeatedly, which takes four times as long as building it.
_untrack = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyObject_GC_UnTrack", ctypes.pythonapi))


def _remove_entry(entry: _InternEntry, interned: dict[tuple[Any, ...], _InternEntry] = _interned) -> None:
    if interned.get(entry.key) is entry:
        interned.pop(entry.key, None)


def allocate_scalar(op: Op, inputs: tuple[Expr, ...], attrs: tuple[Any, ...] = ()) -> Expr:
    """Return a float64 scalar node without interning it. The caller validates `inputs` and `attrs`."""
    expr = Expr()
    expr.op = op
    expr.inputs = inputs
    expr.attrs = attrs
    expr.shape = ()
    expr.dtype = FLOAT64
    _untrack(id(expr))
    if inputs:
        _untrack(id(inputs))
    return expr


def intern_node(op: Op, inputs: tuple[Expr, ...], attrs: tuple[Any, ...], shape: Shape, dtype: DType) -> Expr:
    """Return the interned node with these fields. The caller validates `inputs`, `attrs`, `shape` and
    `dtype`."""
    # Ids are safe in the key, since a live node keeps its inputs alive. The garbage collector does not track
    # a tuple of such values.
    key = (id(op), attrs, shape, dtype.char, *map(id, inputs))
    entry = _interned.get(key)
    expr = None if entry is None else entry()
    if expr is None:
        expr = allocate_scalar(op, inputs, attrs)
        expr.shape, expr.dtype = shape, dtype
        entry = _InternEntry(expr, _remove_entry)
        entry.key = key
        _interned[key] = entry
        _untrack(id(entry))
    return expr


_INTEGER_TYPES = frozenset({int, np.int64})
_SCALAR_TYPES = frozenset({float, int, np.float64, np.int64})


def _apply_arithmetic(op: Any, a: Any, b: Any) -> Expr:
    """Return `op(a, b)`. A problem written term by term creates millions of float64 scalars, and interning
    them would dominate its construction time, so they remain distinct nodes until `rewrite_graph` merges
    them."""
    if type(a) is Expr and not a.shape and a.dtype is FLOAT64:
        if type(b) in _SCALAR_TYPES:
            return allocate_scalar(op, (a, allocate_scalar(leaves.CONSTANT, (), (float(b),))))
        if type(b) is Expr and not b.shape and b.dtype is FLOAT64:
            return allocate_scalar(op, (a, b))
    elif type(a) in _SCALAR_TYPES and not b.shape and b.dtype is FLOAT64:
        return allocate_scalar(op, (allocate_scalar(leaves.CONSTANT, (), (float(a),)), b))
    result: Expr = op(a, b)
    return result


def _get_op(name: str) -> Op:
    return OPS[name]


# Imported last: the operator overloads above call these modules, which import `Expr`. Every import cycle in
# this package passes through here.
from thalweg.graph import (  # noqa: E402
    elementwise,
    functions,
    indexing,
    leaves,
    numpy_dispatch,
    reductions,
    structure,
    traversal,
)
