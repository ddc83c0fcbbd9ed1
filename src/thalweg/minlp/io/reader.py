"""Reading an .nl file into a `ProblemInstance`."""

import math
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.expr import allocate_scalar
from thalweg.graph.leaves import CONSTANT, create_scalar_variable, is_number
from thalweg.minlp.core.disjunctions import Complementarity, SpecialOrderedSet
from thalweg.minlp.core.instance import NonlinearRowBlock, ProblemInstance
from thalweg.minlp.io.array_expressions import extract_array_expressions
from thalweg.minlp.io.header import NlHeader, read_header
from thalweg.minlp.io.operators import (
    OPERATORS,
    PIECEWISE_LINEAR_OPCODE,
    VARIADIC,
    NlOperator,
    build_piecewise_linear,
    describe_unsupported_operator,
)
from thalweg.minlp.io.records import (
    BLANK_KEY,
    BinaryRecordReader,
    NlFormatError,
    NlTruncatedError,
    RecordReader,
    TextRecordReader,
    quote_excerpt,
)
from thalweg.minlp.io.sos_suffixes import build_special_ordered_sets
from thalweg.support.errors import InputError
from thalweg.support.files import PathLike
from thalweg.support.garbage_collection import pause_garbage_collection
from thalweg.support.types import Floats

MAX_FILE_BYTES = 128 * 2**20
MAX_EXPRESSION_NODES = 2_000_000
"""Operators, and operands of sums and other lists: each becomes a graph node of about 500 bytes."""

_CONSTANT_LAYOUTS = {b"n": "d", b"l": "i", b"s": "h"}
_TOKEN_LAYOUTS = _CONSTANT_LAYOUTS | {b"o": "i", b"v": "i", b"f": "ii"}
_BOUND_LAYOUTS = {b"0": "dd", b"1": "d", b"2": "d", b"4": "d", b"5": "ii"}

FunctionResolver = Callable[[str], Callable[..., Expr] | None]
"""Returns the builder of calls of the imported function with a name, or None if it is unknown."""


class NlContentError(InputError):
    """An error in a section of an .nl file. `reason` is the message without the file and the position."""

    reason = ""


def read_instance(path: PathLike) -> ProblemInstance:
    """Return the problem in the text or binary .nl file at `path`."""
    return read_header_and_instance(path)[1]


def read_header_and_instance(
    path: PathLike, resolve_function: FunctionResolver = lambda _: None
) -> tuple[NlHeader, ProblemInstance]:
    """Return the header and the problem in the .nl file at `path`.

    Names come from the .col and .row files beside it. Of several objectives, the first is used.
    `resolve_function` provides the imported functions.
    """
    path = Path(path)
    data = read_file_bytes(path).removeprefix(b"\xef\xbb\xbf")
    try:
        header = read_header(data)
    except NlFormatError as error:
        raise InputError(f"{path}, {error}.") from None
    records: RecordReader = (
        BinaryRecordReader(data, header.byte_count, header.byte_order)
        if header.is_binary
        else TextRecordReader(data, header.byte_count)
    )
    if len(data) > 3 * MAX_EXPRESSION_NODES:
        for first_excess_match in islice(records.operator_pattern.finditer(data), MAX_EXPRESSION_NODES, None):
            raise InputError(
                f"{path}, {records.format_position(first_excess_match.end())}: {_make_node_limit_error()}."
            )
    if not header.is_binary and not data.rstrip(b" \t").endswith(b"\n"):
        # The final line break is the only evidence that the last number has all its digits.
        location = "in the middle of a line (if the line is complete, add a line break)"
        raise InputError(f"{path}, {records.format_position(len(data))}: {NlTruncatedError(location)}.")
    column_names = _read_names(path.with_suffix(".col"), header.column_count, "x")
    row_names = _read_names(path.with_suffix(".row"), header.row_count, "c")
    if expressions := extract_array_expressions(data, header):
        remaining_records = TextRecordReader(expressions.remaining_data, header.byte_count)
        reader = _SectionReader(header, remaining_records, column_names, resolve_function)
        reader.seen_sections.update((b"C", row) for row in range(expressions.constraint_count))
        with suppress(NlFormatError), pause_garbage_collection():  # the pass below locates an error
            reader.read_sections()
            return header, expressions.add_to_instance(reader.build_instance(row_names))
    reader = _SectionReader(header, records, column_names, resolve_function)
    try:
        with pause_garbage_collection():
            reader.read_sections()
    except NlFormatError as error:
        reason, position = str(error), records.format_position()
        if (row := reader.current_row) is not None and not isinstance(error, NlTruncatedError):
            owner = f"constraint {row_names[row]!r}" if row < header.row_count else "the objective"
            reason, position = f"in {owner}, {reason}", f"{owner}, {position}"
        content_error = NlContentError(f"{path}, {position}: {error}.")
        content_error.reason = reason
        raise content_error from None
    return header, reader.build_instance(row_names)


def read_file_bytes(path: Path) -> bytes:
    """Return the content of the file at `path`, which may have at most MAX_FILE_BYTES."""
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    size = path.stat().st_size
    with path.open("rb") as file:
        # A pipe has no size, so the limit also applies to the bytes read.
        if size > MAX_FILE_BYTES or len(data := file.read(size or MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is larger than {MAX_FILE_BYTES >> 20} MB, the limit for a problem file."
            )
    return data


def _read_names(path: Path, count: int, prefix: str) -> list[str]:
    if not path.is_file():
        return [f"{prefix}{index}" for index in range(count)]
    # Objectives follow the constraints in a .row file.
    names = [
        name.strip()
        for name in read_file_bytes(path).decode("utf-8-sig", "replace").split("\n", count)[:count]
    ]
    # Variables are looked up by name; constraints' names only appear in messages.
    if len(names) < count or "" in names or (prefix == "x" and len(set(names)) < count):
        raise InputError(
            f"{path} does not contain the {count:,} distinct names, one per line, that its .nl file "
            "requires. Write it again or delete it."
        )
    return names


def _make_node_limit_error() -> NlFormatError:
    return NlFormatError(
        f"the file has more than {MAX_EXPRESSION_NODES:,} nonlinear operations, which is the limit"
    )


def _check_index(value: int, count: int, kind: str) -> int:
    if not 0 <= value < count:
        raise NlFormatError(f"there is no {kind} {value}: the header declares {count:,}")
    return value


def _check_count(value: int, minimum: int = 0) -> int:
    if not minimum <= value < MAX_FILE_BYTES:
        raise NlFormatError(f"{value} is not a valid count")
    return value


class _SectionReader:
    """Parses the sections of an .nl file, which may occur in any order."""

    def __init__(
        self,
        header: NlHeader,
        records: RecordReader,
        names: Sequence[str],
        resolve_function: FunctionResolver,
    ) -> None:
        self.header, self.records, self.names = header, records, names
        self.resolve_function = resolve_function
        self.function_names: dict[int, str] = {}
        self.current_row: int | None = None
        """The row whose expression is being read. Objectives follow the constraints."""
        self.variables: dict[int, Expr] = {}
        self.parsed_tokens: dict[bytes, Expr | NlOperator] = {}
        self.can_read_jacobian_in_bulk = True
        self.node_count = 0
        self.seen_sections: set[tuple[bytes, int]] = set()
        self.bodies: list[NonlinearRowBlock] = []
        self.objective, self.maximize = graph.constant(0.0), False
        self.cost, self.gradient_nonzero_count = np.zeros(header.column_count), 0
        self.start = np.full(header.column_count, np.nan)
        self.bounds: dict[bytes, Floats] = {}
        self.sos_suffixes: dict[str, dict[int, float]] = {"sosno": {}, "ref": {}}
        self.complementary_columns: list[tuple[int, int, int]] = []
        self.special_ordered_sets: list[SpecialOrderedSet] = []
        self.linear_rows, self.linear_counts = array("i"), array("i")
        self.linear_columns, self.linear_values = array("i"), array("d")

    def read_sections(self) -> None:
        sections: dict[bytes, Callable[[], None]] = {
            b"C": self._read_constraint,
            b"O": self._read_objective,
            b"V": self._read_defined_variable,
            b"J": self._read_jacobian,
            b"G": self._read_objective_gradient,
            b"b": lambda: self._read_bounds(b"b", self.header.column_count),
            b"r": lambda: self._read_bounds(b"r", self.header.row_count),
            b"x": self._read_start,
            b"d": lambda: self._skip_section("id"),
            b"k": lambda: self._skip_section("i"),
            b"K": lambda: self._skip_section("i"),
            b"S": self._read_suffix,
            b"F": self._read_function_declaration,
        }
        while key := self.records.read_key():
            if key == b"L":
                raise NlFormatError("logical constraints are not supported. Model them with binary variables")
            if key not in sections:
                raise NlFormatError(f"no section starts with {quote_excerpt(key)}")
            sections[key]()
            self.current_row = None
        self._check_complete()
        self.special_ordered_sets = build_special_ordered_sets(
            self.sos_suffixes["sosno"], self.sos_suffixes["ref"], self.names
        )

    def build_instance(self, row_names: Sequence[str]) -> ProblemInstance:
        header = self.header
        lower, upper = self.bounds.get(b"b", np.empty((2, 0)))
        row_lower, row_upper = self.bounds.get(b"r", np.empty((2, 0)))
        binary_columns = header.binary_columns
        lower[binary_columns], upper[binary_columns] = (
            np.maximum(lower[binary_columns], 0),
            np.minimum(upper[binary_columns], 1),
        )
        coordinates = np.repeat(self.linear_rows, self.linear_counts), np.asarray(self.linear_columns)
        linear = csr_array(
            (np.asarray(self.linear_values), coordinates), shape=(header.row_count, header.column_count)
        )
        linear.eliminate_zeros()
        return ProblemInstance(
            column_names=self.names,
            lower=lower,
            upper=upper,
            is_integer=header.integer_mask,
            start=self.start,
            first_columns={
                variable: column
                for column, variable in self.variables.items()
                if column < header.column_count
            },
            maximize=self.maximize,
            cost=self.cost,
            objective=self.objective,
            row_names=row_names,
            row_lower=row_lower,
            row_upper=row_upper,
            linear=linear,
            nonlinear_blocks=sorted(self.bodies, key=lambda body: body.first_row),
            special_ordered_sets=self.special_ordered_sets,
            complementarities=[
                Complementarity(
                    row,
                    column,
                    lower[column] if flags & 1 else -math.inf,
                    upper[column] if flags & 2 else math.inf,
                )
                for row, column, flags in self.complementary_columns
            ],
        )

    def _check_complete(self) -> None:
        """A file truncated between two sections is detectable only against the header's counts."""
        header = self.header
        for is_missing, description in (
            (header.column_count and b"b" not in self.bounds, "the variables' bounds"),
            (header.row_count and b"r" not in self.bounds, "the constraints' bounds"),
            (
                any((b"C", row) not in self.seen_sections for row in range(header.nonlinear_row_count)),
                "all its constraints",
            ),
            (header.objective_count and (b"O", 0) not in self.seen_sections, "its objective"),
            (len(self.linear_values) < header.jacobian_nonzero_count, "all the constraints' coefficients"),
            (self.gradient_nonzero_count < header.gradient_nonzero_count, "all the objective's coefficients"),
        ):
            if is_missing:
                raise NlTruncatedError(f"without {description}")

    def _register_section(self, key: bytes, index: int) -> int:
        if (key, index) in self.seen_sections:
            raise NlFormatError(f"the section {key.decode()}{index if key.isupper() else ''} occurs twice")
        self.seen_sections.add((key, index))
        return index

    def _read_constraint(self) -> None:
        row = self._register_section(
            b"C", _check_index(self.records.read_number("i"), self.header.row_count, "constraint")
        )
        self.current_row = row
        body = self._read_expression()
        if not is_number(body, 0):
            self.bodies.append(NonlinearRowBlock(row, body))

    def _read_objective(self) -> None:
        index, sense = self.records.read_numbers("ii")
        self._register_section(b"O", _check_index(index, self.header.objective_count, "objective"))
        self.current_row = self.header.row_count + index
        expression = self._read_expression()
        if index == 0:
            self.objective, self.maximize = expression, sense != 0

    def _read_defined_variable(self) -> None:
        index, count, user = self.records.read_numbers("iii")
        self.current_row = user - 1 if user > 0 else None  # zero if several rows use the variable
        _check_index(index - self.header.column_count, self.header.defined_variable_count, "defined variable")
        self._register_section(b"V", index)
        self._count_nodes(2 * _check_count(count))
        # Pyomo lets the linear part refer to other defined variables.
        indices, values = self._read_sparse_entries(
            count, self.header.column_count + self.header.defined_variable_count
        )
        terms = [
            value * self._resolve_variable(column)
            for column, value in zip(indices, values, strict=True)
            if value
        ]
        self.variables[index] = sum(terms, self._read_expression())

    def _read_function_declaration(self) -> None:
        index, _, _ = self.records.read_numbers("iii")
        self.function_names[index] = self.records.read_name()

    def _read_function_call(self) -> tuple[Callable[..., Expr], int]:
        index, argument_count = self.records.read_numbers("ii")
        name = self.function_names.get(index, f"number {index}")
        if (build := self.resolve_function(name)) is None:
            raise NlFormatError(
                f"the imported function '{name}' is not supported. Write it out as an expression"
            )
        return build, argument_count

    def _read_jacobian(self) -> None:
        """Read consecutive sections at once. After an irregularity, read each alone to locate errors."""
        if self.can_read_jacobian_in_bulk and (sections := self.records.read_jacobian_sections()):
            rows, counts, columns, values = sections
            keys = set(zip(repeat(b"J"), rows.tolist()))
            if (
                len(keys) == len(rows)
                and keys.isdisjoint(self.seen_sections)
                and 0 <= rows.min() <= rows.max() < self.header.row_count
                and (columns < self.header.column_count).all()
                and np.isfinite(values).all()
            ):
                self.seen_sections |= keys
                self.linear_rows.frombytes(rows.tobytes())
                self.linear_counts.frombytes(counts.tobytes())
                self.linear_columns.frombytes(columns.tobytes())
                self.linear_values.frombytes(values.tobytes())
                self.can_read_jacobian_in_bulk = len(rows) > 1  # interleaved sections gain nothing
                return
            self.records.unread_jacobian_sections()
        self.can_read_jacobian_in_bulk = False
        self._read_jacobian_row()

    def _read_jacobian_row(self) -> None:
        row, count = self.records.read_numbers("ii")
        self.linear_rows.append(
            self._register_section(b"J", _check_index(row, self.header.row_count, "constraint"))
        )
        columns, values = self._read_sparse_entries(count, self.header.column_count)
        self.linear_counts.append(count)
        self.linear_columns.extend(columns)
        self.linear_values.extend(values)

    def _read_objective_gradient(self) -> None:
        index, count = self.records.read_numbers("ii")
        self._register_section(b"G", _check_index(index, self.header.objective_count, "objective"))
        columns, values = self._read_sparse_entries(count, self.header.column_count)
        self.gradient_nonzero_count += count
        if index == 0 and count:
            np.add.at(self.cost, list(columns), values)

    def _read_start(self) -> None:
        columns, values = self._read_sparse_entries(self.records.read_number("i"), self.header.column_count)
        self.start[list(columns)] = values

    def _read_sparse_entries(self, count: int, column_count: int) -> Sequence[Sequence[Any]]:
        indices, values = table = self.records.read_table("id", _check_count(count))
        if count and not 0 <= min(indices) <= max(indices) < column_count:
            _check_index(min(indices) if min(indices) < 0 else max(indices), column_count, "variable")
        if not all(map(math.isfinite, values)):
            raise NlFormatError("a number in the section that ends here is infinite or NaN")
        return table

    def _skip_section(self, layout: str) -> None:
        self.records.read_table(layout, _check_count(self.records.read_number("i")))

    def _read_suffix(self) -> None:
        kind, count = self.records.read_numbers("ii")
        name = self.records.read_name()
        indices, values = self.records.read_table("id" if kind & 4 else "ii", _check_count(count)) or ((), ())
        # These two suffixes of variables declare SOS. All others are solver hints.
        if name in self.sos_suffixes and kind & 3 == 0:
            for column, value in zip(indices, values, strict=True):
                self.sos_suffixes[name][_check_index(column, self.header.column_count, "variable")] = value

    def _read_complementarity(self, row: int) -> tuple[float, float]:
        """Return the sides of `row`. Flag 1 is for its variable's lower bound, and flag 2 the upper."""
        flags, column_number = self.records.read_numbers("ii")
        column = _check_index(column_number - 1, self.header.column_count, "variable")
        self.complementary_columns.append((row, column, flags))
        return -math.inf if flags & 2 else 0.0, math.inf if flags & 1 else 0.0

    def _read_bounds(self, key: bytes, count: int) -> None:
        self._register_section(key, 0)
        bounds: list[tuple[float, float]] = []
        parsed: dict[bytes, tuple[float, float]] = {}
        for record in self.records.iterate_records(_BOUND_LAYOUTS) if count else ():
            if (pair := parsed.get(record)) is None:
                if (kind := self.records.select_record(record)) == BLANK_KEY:
                    continue
                if kind == b"5" and key == b"r":
                    pair = self._read_complementarity(len(bounds))
                else:
                    pair = parsed[record] = self._read_bound_pair(kind)
            bounds.append(pair)
            if len(bounds) == count:
                break
        if len(bounds) < count:
            raise NlTruncatedError
        self.bounds[key] = np.fromiter(chain.from_iterable(bounds), float).reshape(-1, 2).T.copy()

    def _read_bound_pair(self, kind: bytes) -> tuple[float, float]:
        match kind:
            case b"0":
                lower, upper = self.records.read_numbers("dd")
            case b"1":
                lower, upper = -math.inf, self.records.read_number("d")
            case b"2":
                lower, upper = self.records.read_number("d"), math.inf
            case b"3":
                lower, upper = -math.inf, math.inf
            case b"4":
                lower = upper = self.records.read_number("d")
            case _:
                raise NlFormatError(f"a bound starts with a digit from 0 to 4, not {quote_excerpt(kind)}")
        if not (lower < math.inf and upper > -math.inf):
            raise NlFormatError(f"the bounds {lower} and {upper} admit no finite value")
        return lower, upper

    def _resolve_variable(self, index: int) -> Expr:
        variable = self.variables.get(index)
        if variable is None:
            if 0 <= index - self.header.column_count < self.header.defined_variable_count:
                raise NlFormatError(f"the defined variable {index} is used before its definition")
            variable = create_scalar_variable(
                self.names[_check_index(index, self.header.column_count, "variable")]
            )
            self.variables[index] = variable
        return variable

    def _count_nodes(self, node_count: int) -> None:
        self.node_count += node_count
        if self.node_count > MAX_EXPRESSION_NODES:
            raise _make_node_limit_error()

    def _read_expression(self) -> Expr:
        """Parse prefix notation with an explicit stack, so that depth is unlimited."""
        parsed = self.parsed_tokens
        pending: list[tuple[Callable[..., Expr] | None, int, list[Expr]]] = []
        build: Callable[..., Expr] | None = None
        arity = 0
        operands: list[Expr] = []
        for record in self.records.iterate_records(_TOKEN_LAYOUTS):
            token: Any = parsed.get(record)
            if token is None and (token := self._parse_token(record)) is None:
                continue
            if type(token) is not Expr:
                pending.append((build, arity, operands))
                (arity, build), operands = token, []
                self.node_count += 1
                continue
            while build:
                operands.append(token)
                if len(operands) < arity:
                    break
                token = build(*operands)
                build, arity, operands = pending.pop()
            else:
                if self.node_count > MAX_EXPRESSION_NODES:
                    raise _make_node_limit_error()
                return token  # type: ignore[no-any-return]
        raise NlTruncatedError("in the middle of an expression")

    def _parse_token(self, record: bytes) -> Expr | NlOperator | None:
        """Return the leaf or the operator in `record`, or None for a blank line."""
        key, read_number = self.records.select_record(record), self.records.read_number
        token: Expr | NlOperator
        if key == b"v":
            token = self._resolve_variable(read_number("i"))
        elif key in _CONSTANT_LAYOUTS:
            if not math.isfinite(constant := read_number(_CONSTANT_LAYOUTS[key])):
                raise NlFormatError(f"an expression contains the constant {constant}")
            token = allocate_scalar(CONSTANT, (), (float(constant),))
        elif key == b"o":
            opcode = read_number("i")
            if opcode not in OPERATORS or OPERATORS[opcode].arity == VARIADIC:
                return self._read_list_operator(opcode)  # not cached, since its count follows
            token = OPERATORS[opcode]
        elif key == b"f":
            build, argument_count = self._read_function_call()
            return NlOperator(argument_count, build)
        elif key == BLANK_KEY:
            return None
        else:
            raise NlFormatError(f"expected an operator, a variable or a number, not {quote_excerpt(key)}")
        self.parsed_tokens[record] = token
        return token

    def _read_list_operator(self, opcode: int) -> NlOperator:
        if opcode != PIECEWISE_LINEAR_OPCODE and opcode not in OPERATORS:
            raise NlFormatError(describe_unsupported_operator(opcode))
        count = _check_count(self.records.read_table("i", 1)[0][0], minimum=1)
        if opcode == PIECEWISE_LINEAR_OPCODE:
            self._count_nodes(8 * count)
            return NlOperator(2 * count, build_piecewise_linear)
        self._count_nodes(max(0, count - 2))
        return NlOperator(count, OPERATORS[opcode].build)
