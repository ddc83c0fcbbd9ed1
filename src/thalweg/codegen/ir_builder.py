"""An LLVM IR builder that emits text, which is several times as fast as building an object model."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

_BITS = {"float": 32, "double": 64, "i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64}
_INTEGER_PREDICATES = {"lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge", "eq": "eq", "ne": "ne"}


def get_element_type(dtype: np.dtype[Any]) -> str:
    """Return the name of the LLVM scalar type for `dtype`."""
    return {4: "float", 8: "double"}[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def format_type(element_type: str, lanes: int) -> str:
    return element_type if lanes == 1 else f"<{lanes} x {element_type}>"


@dataclass(eq=False, slots=True)
class Value:
    """An SSA value, scalar or of `lanes` elements. Its operators and methods emit instructions."""

    builder: IRBuilder
    name: str
    element_type: str
    lanes: int = 1
    source_condition: Value | None = None  # for a 0-or-1 result of a comparison, the i1 value

    @property
    def type(self) -> str:
        return format_type(self.element_type, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.element_type in ("float", "double")

    @property
    def is_literal(self) -> bool:
        return not self.name.startswith("%")

    @property
    def intrinsic_suffix(self) -> str:
        """This value's type as mangled in the names of intrinsics."""
        element = f"f{_BITS[self.element_type]}" if self.is_float else self.element_type
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def coerce_operand(self, other: Operand) -> Value:
        """Return `other` if it is a Value; convert a number to a literal of this value's type."""
        return (
            other
            if isinstance(other, Value)
            else self.builder.make_literal(other, self.element_type, self.lanes)
        )

    def emit_binary(self, instruction: str, other: Operand) -> Value:
        """Emit the binary LLVM `instruction` on this value and `other`."""
        return self.builder.emit_pure(
            f"{instruction} {self}, {self.coerce_operand(other).name}", self.element_type, self.lanes
        )

    def _emit_arithmetic(self, name: str, other: Operand) -> Value:
        # No fast-math contraction: a node that two stages compute must have identical bits in both, or
        # `x == x.max()` could be false for every element.
        return self.emit_binary(f"f{name}" if self.is_float else name, other)

    def __add__(self, other: Operand) -> Value:
        return self._emit_arithmetic("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._emit_arithmetic("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self._emit_arithmetic("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Value:
        return self.coerce_operand(other) - self

    def __truediv__(self, other: Operand) -> Value:
        return self.emit_binary("fdiv", other)

    def __floordiv__(self, other: Operand) -> Value:
        return self.emit_binary("udiv", other)

    def __neg__(self) -> Value:
        return (
            self.builder.emit_pure(f"fneg {self}", self.element_type, self.lanes)
            if self.is_float
            else 0 - self
        )

    def __and__(self, other: Operand) -> Value:
        return self.emit_binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.emit_binary("or", other)

    def compare(self, relation: str, other: Operand) -> Value:
        """Compare with `other` by `relation` ("lt", "le", "gt", "ge", "eq", "ne"), giving i1.

        As in Python, only "ne" is true for NaN. Integers are signed, unless `relation` is an unsigned
        predicate such as "ult".
        """
        if self.is_float:
            instruction = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            instruction = f"icmp {_INTEGER_PREDICATES.get(relation, relation)}"
        return self.builder.emit_pure(
            f"{instruction} {self}, {self.coerce_operand(other).name}", "i1", self.lanes
        )

    def select(self, condition: Value, other: Operand) -> Value:
        """Return `other` where `condition` is true, and this value elsewhere."""
        return self.builder.emit_pure(
            f"select {condition}, {self.coerce_operand(other)}, {self}", self.element_type, self.lanes
        )

    def minimum(self, limit: Operand) -> Value:
        """Return the minimum of this value and `limit`. If either is NaN, return this value."""
        return self.select(self.compare("gt", limit), limit)

    def maximum(self, limit: Operand) -> Value:
        """Return the maximum of this value and `limit`. If either is NaN, return this value."""
        return self.select(self.compare("lt", limit), limit)

    def call_intrinsic(self, name: str, *others: Operand) -> Value:
        """Call the intrinsic `llvm.<name>` on this value and `others`, which all have its type."""
        arguments = ", ".join(str(self.coerce_operand(operand)) for operand in (self, *others))
        return self.builder.emit_pure(
            f"call {self.type} @llvm.{name}.{self.intrinsic_suffix}({arguments})",
            self.element_type,
            self.lanes,
        )

    def cast(self, instruction: str, element_type: str) -> Value:
        """Emit the LLVM cast `instruction` to `element_type`."""
        return self.builder.emit_pure(
            f"{instruction} {self} to {format_type(element_type, self.lanes)}", element_type, self.lanes
        )

    def convert_to(self, element_type: str, signed: bool = False) -> Value:
        """Convert numerically to `element_type`. `signed` applies to the integer side of the conversion."""
        if element_type == self.element_type:
            return self
        sign, wider = "s" if signed else "u", _BITS[element_type] > _BITS[self.element_type]
        if element_type in ("float", "double"):
            return self.cast(
                ("fpext" if wider else "fptrunc") if self.is_float else f"{sign}itofp", element_type
            )
        # Without `freeze`, converting NaN gives poison, and unused lanes may hold NaN.
        if self.is_float:
            converted = self.cast(f"fpto{sign}i", element_type)
            return self.builder.emit_pure(f"freeze {converted}", element_type, self.lanes)
        return self.cast(("sext" if signed else "zext") if wider else "trunc", element_type)

    def shuffle(self, lane_indices: Sequence[int], other: Value | None = None) -> Value:
        """Select the lanes `lane_indices` from the concatenation of this vector and `other`."""
        if len(lane_indices) == 1:
            return self.builder.emit_pure(f"extractelement {self}, i32 {lane_indices[0]}", self.element_type)
        second = other or f"{self.type} poison"
        mask = self.builder.make_int_vector(lane_indices)
        return self.builder.emit_pure(
            f"shufflevector {self}, {second}, {mask}", self.element_type, mask.lanes
        )

    def splat(self, lanes: int) -> Value:
        """Broadcast this scalar to a vector of `lanes` elements."""
        if self.lanes == lanes:
            return self
        empty = f"{format_type(self.element_type, lanes)} poison"
        inserted = self.builder.emit_pure(f"insertelement {empty}, {self}, i32 0", self.element_type, lanes)
        return inserted.shuffle([0] * lanes)

    def gep(self, count: Value | int, element_type: str = "i8") -> Value:
        """Return this pointer offset by `count` elements of `element_type`."""
        if isinstance(count, int) and not count:
            return self
        offset = count if isinstance(count, Value) else self.builder.make_literal(count, "i64")
        return self.builder.emit_pure(f"getelementptr {element_type}, {self}, {offset}", "ptr", offset.lanes)

    def load(self, element_type: str, lanes: int = 1) -> Value:
        """Load `lanes` contiguous elements of `element_type` from this pointer."""
        instruction = f"load {format_type(element_type, lanes)}, {self}, align {_get_alignment(element_type)}"
        return self.builder.emit_instruction(instruction, element_type, lanes)

    def store(self, value: Value) -> None:
        """Store `value` at this pointer."""
        self.builder.emit_line(f"store {value}, {self}, align {_get_alignment(value.element_type)}")

    def prefetch(self, for_write: bool = False) -> None:
        """Prefetch the cache line at this pointer, which need not be valid."""
        self.builder.emit_line(f"call void @llvm.prefetch.p0({self}, i32 {int(for_write)}, i32 3, i32 1)")

    def load_masked(self, element_type: str, mask: Value) -> Value:
        """Load from this pointer, or gather from this vector of pointers. Lanes outside `mask` are zero."""
        zero = self.builder.make_literal(0, element_type, mask.lanes)
        name = self._format_masked_intrinsic("load", "gather", zero)
        return self.builder.emit_instruction(
            f"call {zero.type} {name}({self}, i32 1, {mask}, {zero})", element_type, mask.lanes
        )

    def store_masked(self, value: Value, mask: Value) -> None:
        """Store the lanes of `value` in `mask` at this pointer, or scatter them to these pointers."""
        name = self._format_masked_intrinsic("store", "scatter", value)
        self.builder.emit_line(f"call void {name}({value}, {self}, i32 1, {mask})")

    def _format_masked_intrinsic(self, contiguous_name: str, indexed_name: str, data: Value) -> str:
        if self.lanes == 1:
            name = f"@llvm.masked.{contiguous_name}.{data.intrinsic_suffix}.p0"
        else:
            name = f"@llvm.masked.{indexed_name}.{data.intrinsic_suffix}.v{self.lanes}p0"
        return name


Operand = Value | float


def _get_alignment(element_type: str) -> int:
    return _BITS.get(element_type, 64) // 8


class IRBuilder:
    """Builds the body of one function, with common subexpression elimination for pure instructions."""

    def __init__(self) -> None:
        self._entry: list[str] = []
        self._body: list[str] = []
        self._lines = self._body
        # Pure values by instruction text: the entry block's, then those of each open scope.
        self._cse_scopes: list[dict[str, Value]] = [{}, {}]
        self._name_count = 0

    def format_function(self, signature: str, terminator: str = "ret void") -> str:
        """Return the function's IR, with the given `signature` and final `terminator` instruction."""
        return "\n".join([f"{signature} nounwind {{", *self._entry, *self._body, terminator, "}"])

    def emit_line(self, text: str) -> None:
        """Append the IR `text`, which defines no value."""
        self._lines.append(text)

    def _make_unique_name(self, prefix: str) -> str:
        self._name_count += 1
        return f"{prefix}{self._name_count}"

    def emit_instruction(self, text: str, element_type: str, lanes: int = 1) -> Value:
        """Emit the instruction `text` unconditionally. Its result has `lanes` elements of `element_type`."""
        value = Value(self, self._make_unique_name("%v"), element_type, lanes)
        self._lines.append(f"{value.name} = {text}")
        return value

    def emit_pure(self, text: str, element_type: str, lanes: int = 1) -> Value:
        """Emit the side-effect-free instruction `text`, unless an identical one dominates this point."""
        for scope in self._cse_scopes:
            if text in scope:
                return scope[text]
        value = self._cse_scopes[-1][text] = self.emit_instruction(text, element_type, lanes)
        return value

    def make_literal(self, number: float, element_type: str, lanes: int = 1) -> Value:
        """Return the constant `number` in each of `lanes` elements of `element_type`."""
        if element_type in ("float", "double"):
            text = "0x" + struct.pack(">d", np.float32(number) if element_type == "float" else number).hex()
        else:
            text = str(int(number))
        return Value(self, text if lanes == 1 else f"splat ({element_type} {text})", element_type, lanes)

    def make_int_vector(self, numbers: Sequence[int], element_type: str = "i32") -> Value:
        """Return the constant vector `numbers` of the integer type `element_type`."""
        elements = ", ".join(f"{element_type} {number}" for number in numbers)
        return Value(self, f"<{elements}>", element_type, len(numbers))

    def as_i64(self, number: Value | int) -> Value:
        """Return `number` if it is a Value, else an i64 literal."""
        return number if isinstance(number, Value) else self.make_literal(number, "i64")

    def allocate_local(self, initial_value: Value) -> LocalVariable:
        """Allocate a mutable variable and store `initial_value` in it."""
        with self.insert_at_entry():
            slot = self.emit_instruction(f"alloca {initial_value.type}", "ptr")
        slot.store(initial_value)
        return LocalVariable(slot, initial_value.element_type, initial_value.lanes)

    @contextmanager
    def insert_at_entry(self) -> Iterator[None]:
        """Emit the block's instructions in the function's entry block, outside every loop."""
        outer = self._lines, self._cse_scopes
        self._lines, self._cse_scopes = self._entry, self._cse_scopes[:1]
        yield
        self._lines, self._cse_scopes = outer

    @contextmanager
    def _enter_scope(self) -> Iterator[None]:
        self._cse_scopes.append({})
        yield
        self._cse_scopes.pop()

    @contextmanager
    def emit_if(self, condition: Value, expected: bool = True) -> Iterator[None]:
        """Execute the block if `condition` equals `expected`."""
        body, after = self._make_unique_name("then"), self._make_unique_name("after")
        true_label, false_label = (body, after) if expected else (after, body)
        self.emit_line(f"br {condition}, label %{true_label}, label %{false_label}\n{body}:")
        with self._enter_scope():
            yield
        self.emit_line(f"br label %{after}\n{after}:")

    def emit_return_if(self, condition: Value) -> None:
        """Return from the function, which must be void, if `condition` is true."""
        with self.emit_if(condition):
            self.emit_line(f"ret void\n{self._make_unique_name('unreached')}:")

    def emit_return_if_set(self, flag: Value) -> None:
        """Return from the function if another thread has stored a nonzero i64 at the pointer `flag`."""
        self.emit_return_if(self.emit_instruction(f"load volatile i64, {flag}", "i64").compare("ne", 0))

    @contextmanager
    def emit_do_while(self) -> Iterator[list[Value]]:
        """Emit a do-while loop. The block appends the loop's condition to the yielded list."""
        header, after = self._make_unique_name("top"), self._make_unique_name("after")
        continue_conditions: list[Value] = []
        self.emit_line(f"br label %{header}\n{header}:")
        with self._enter_scope():
            yield continue_conditions
        self.emit_line(f"br {continue_conditions[0]}, label %{header}, label %{after}\n{after}:")

    @contextmanager
    def emit_for_loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """Emit `for index in range(start, stop, step)`, and yield the index."""
        counter = self.allocate_local(self.as_i64(start))
        with (
            self.emit_if(self.as_i64(start).compare("lt", stop)),
            self.emit_do_while() as continue_conditions,
        ):
            index = counter.get()
            yield index
            next_index = index.emit_binary("add nsw", step)
            counter.set(next_index)
            continue_conditions.append(next_index.compare("lt", stop))


@dataclass
class LocalVariable:
    """A mutable variable in a stack slot, which LLVM promotes to a register."""

    slot: Value
    element_type: str
    lanes: int

    def get(self) -> Value:
        return self.slot.load(self.element_type, self.lanes)

    def set(self, value: Value) -> None:
        self.slot.store(value)
