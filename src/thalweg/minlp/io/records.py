"""Readers for the two encodings of an .nl file's body, text and binary, behind one interface.

A record is an optional key letter followed by numbers. A `layout` gives their types in the notation of
`struct`: `i` is an integer, `h` a short integer and `d` a double.
"""

import io
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

BLANK_KEY = b"\n\n"
"""The key of a blank line. No record has a key of two bytes."""
_COMMENT = re.compile(rb"#[^\n]*")
_JACOBIAN_END = re.compile(rb"\n[^J0-9]")


class NlFormatError(Exception):
    """An error in the last record read. The caller adds the file name and the position."""


class NlTruncatedError(NlFormatError):
    def __init__(self, location: str = "in the middle of a section") -> None:
        super().__init__(f"the file is truncated: it ends {location}. Write or copy it again")


class JacobianSections(NamedTuple):
    """For each section its row and entry count, and for each entry its column and value."""

    rows: NDArray[np.int32]
    counts: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: NDArray[np.float64]


class RecordReader(Protocol):
    operator_pattern: re.Pattern[bytes]

    def read_key(self) -> bytes:
        """Return the next record's key letter, or empty bytes at the end of the file."""

    def iterate_records(self, layouts: Mapping[bytes, str]) -> Iterator[bytes]:
        """Yield the bytes of each record. `layouts` gives the numbers that follow each key.

        Equal bytes have equal content, so a caller need parse each distinct record only once.
        """

    def select_record(self, record: bytes) -> bytes:
        """Return the key of `record`, the last one yielded, and let `read_number` read what follows it."""

    def read_jacobian_sections(self) -> JacobianSections | None:
        """Read the run of J sections whose first key was just read, or return None and read nothing."""

    def unread_jacobian_sections(self) -> None:
        """Undo `read_jacobian_sections`, so that an error can be located section by section."""

    def read_number(self, layout: str) -> Any:
        """Return the single number, of type `layout`, that follows the key."""

    def read_numbers(self, layout: str) -> Sequence[Any]:
        """Return the numbers, of types `layout`, that follow the key."""

    def read_name(self) -> str:
        """Return the name that follows those numbers."""

    def read_table(self, layout: str, count: int) -> Sequence[Sequence[Any]]:
        """Read `count` keyless records of types `layout`, and return them column by column."""

    def format_position(self, offset: int | None = None) -> str:
        """Return the line or byte position of the last record, or of the byte at `offset`."""


class TextRecordReader:
    operator_pattern = re.compile(rb"\no")

    def __init__(self, data: bytes, start: int) -> None:
        self._data = data
        if data.find(b"#", start) >= 0:  # the line numbers stay the same
            data = data[:start] + _COMMENT.sub(b"", data[start:])
        self._uncommented = data
        self._lines = io.BytesIO(data)
        self._jacobian_offset = start
        self._lines.seek(start)
        self._line_remainder = b""

    def read_key(self) -> bytes:
        for line in self._lines:
            if not line.isspace():
                self._line_remainder = line[1:]
                return line[:1]
        return b""

    def iterate_records(self, layouts: Mapping[bytes, str]) -> Iterator[bytes]:
        return self._lines

    def select_record(self, record: bytes) -> bytes:
        self._line_remainder = record[1:]
        return BLANK_KEY if record.isspace() else record[:1]

    def read_jacobian_sections(self) -> JacobianSections | None:
        self._jacobian_offset = self._lines.tell()
        start = self._jacobian_offset - len(self._line_remainder) - 1
        match = _JACOBIAN_END.search(self._uncommented, start)
        block = self._uncommented[start : match.start() + 1 if match else None]
        characters = np.frombuffer(block, np.uint8)
        line_starts = np.append(0, np.flatnonzero(characters[:-1] == ord("\n")) + 1)
        is_heading = characters[line_starts] == ord("J")
        if not block[1:2].isdigit():
            return None
        try:
            lines = io.BytesIO(block.replace(b"\nJ", b"\n")[1:])
            table = np.loadtxt(lines, "i4,f8", comments=None, ndmin=1, encoding="ascii")
        except ValueError:
            return None
        if len(table) != len(is_heading):
            return None
        indices, values = table["f0"], table["f1"]
        counts = np.diff(np.flatnonzero(is_heading), append=len(table)) - 1
        if (counts != values[is_heading]).any():
            return None
        self._lines.seek(start + len(block))
        return JacobianSections(
            indices[is_heading], counts.astype(np.int32), indices[~is_heading], values[~is_heading]
        )

    def unread_jacobian_sections(self) -> None:
        self._lines.seek(self._jacobian_offset)

    def read_number(self, layout: str) -> Any:
        try:
            return float(self._line_remainder) if layout == "d" else int(self._line_remainder)
        except ValueError:
            return self.read_numbers(layout)[0]

    def read_numbers(self, layout: str) -> Sequence[Any]:
        return _parse_line(self._line_remainder, layout)

    def read_name(self) -> str:
        return self._line_remainder.split()[-1].decode(errors="replace")

    def read_table(self, layout: str, count: int) -> Sequence[Sequence[Any]]:
        start, field_count = self._lines.tell(), len(layout)
        fields = b"".join(islice(self._lines, count)).split()
        if len(fields) == count * field_count:
            try:
                return [
                    list(map(_PARSERS[type_code], fields[index::field_count]))
                    for index, type_code in enumerate(layout)
                ]
            except ValueError:
                pass
        # The block has extra fields or an error. Parse it line by line, which also locates the error.
        self._lines.seek(start)
        rows = [_parse_line(line, layout) for line in islice(self._lines, count)]
        if len(rows) < count:
            raise NlTruncatedError
        return list(zip(*rows, strict=True))

    def format_position(self, offset: int | None = None) -> str:
        data, end = (self._uncommented, self._lines.tell() - 1) if offset is None else (self._data, offset)
        line = data.count(b"\n", 0, end) + 1
        return f"line {line}"


_PARSERS = {"i": int, "h": int, "d": float}


def _parse_line(line: bytes, layout: str) -> list[Any]:
    fields = line.split(maxsplit=len(layout))
    try:
        return [_PARSERS[type_code](fields[index]) for index, type_code in enumerate(layout)]
    except (ValueError, IndexError):
        expected = " and ".join("a number" if type_code == "d" else "an integer" for type_code in layout)
        raise NlFormatError(f"expected {expected}, not {quote_excerpt(line)}") from None


def quote_excerpt(text: bytes) -> str:
    """Return the start of `text`, quoted for an error message."""
    return repr(text.strip()[:40].decode("ascii", errors="replace"))


class BinaryRecordReader:
    operator_pattern = re.compile(rb"o(?:.\0\0\0|\0\0\0.)", re.DOTALL)

    def __init__(self, data: bytes, start: int, byte_order: str) -> None:
        self._data = data
        self._offset = self._record_offset = start
        self._byte_order = byte_order

    def read_key(self) -> bytes:
        self._record_offset = offset = self._offset
        self._offset += 1
        return self._data[offset : offset + 1]

    def iterate_records(self, layouts: Mapping[bytes, str]) -> Iterator[bytes]:
        while key := self.read_key():
            yield key + self._read_bytes(struct.calcsize("<" + layouts.get(key, "")))

    def select_record(self, record: bytes) -> bytes:
        self._offset = self._record_offset + 1
        return record[:1]

    def read_jacobian_sections(self) -> JacobianSections | None:
        return None

    def unread_jacobian_sections(self) -> None:
        """There is nothing to undo."""

    def read_number(self, layout: str) -> Any:
        return self.read_numbers(layout)[0]

    def read_numbers(self, layout: str) -> Sequence[Any]:
        layout = self._byte_order + layout
        return struct.unpack(layout, self._read_bytes(struct.calcsize(layout)))

    def read_name(self) -> str:
        return self._read_bytes(self.read_number("i"))[:80].decode(errors="replace")

    def read_table(self, layout: str, count: int) -> Sequence[Sequence[Any]]:
        record = struct.Struct(self._byte_order + layout)
        columns = list(zip(*record.iter_unpack(self._read_bytes(count * record.size)), strict=True))
        return columns or [()] * len(layout)

    def format_position(self, offset: int | None = None) -> str:
        return f"byte {self._record_offset if offset is None else offset}"

    def _read_bytes(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._offset:
            raise NlTruncatedError
        self._offset += size
        return self._data[self._offset - size : self._offset]
