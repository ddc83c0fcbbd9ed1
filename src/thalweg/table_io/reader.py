"""Parsing a table's cells into columns of numbers, dates and text.

The first batches determine each column's format. Later cells that do not match are reported with their rows.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from thalweg.support.errors import InputError
from thalweg.support.formatting import format_argument, format_list
from thalweg.support.types import Array
from thalweg.table_io import dates
from thalweg.table_io.date_text import parse_date_text, parse_fixed_layout
from thalweg.table_io.dialects import Dialect
from thalweg.table_io.formats import ColumnFormat, ColumnRequest, ColumnType, StoredFormat
from thalweg.table_io.frames import convert_to_frame
from thalweg.table_io.labels import is_na_a_label, normalize_labels
from thalweg.table_io.limits import MAX_CELLS
from thalweg.table_io.missing_values import (
    BARE_CODES,
    MISSING_MARKERS,
    NUMERIC_MISSING_MARKERS,
    STATUS_WORDS,
    VALUE_MISSING_MARKERS,
    find_sentinels,
)
from thalweg.table_io.numbers import LIMIT_PATTERN, parse_numbers, parse_plain_numbers
from thalweg.table_io.schema_inference import infer_column_formats, is_text, scan_column_formats
from thalweg.table_io.sources import wrap_frame
from thalweg.table_io.table import RowBatch, TableSource

_MAX_QUOTED_CHARACTERS = 60  # of an invalid cell, in an error message
_MAX_LISTED_CELLS, _MAX_LISTED_COLUMNS = 13, 12  # `format_list` shows 12 items


class _BatchParser:
    """Parses batches of `table` in `formats`, and collects the cells that are neither valid nor missing."""

    def __init__(self, formats: Mapping[str, ColumnFormat], table: TableSource) -> None:
        self.formats, self.table = formats, table
        self._markers = [marker.strip().lower() for marker in table.options.missing]
        self._missing_numbers: list[float] = []
        if self._markers:
            text = pl.Series(self._markers)
            numbers = parse_numbers(text, table.options.decimal or ".").fill_null(parse_numbers(text, ","))
            self._missing_numbers = numbers.drop_nulls().to_list()
        self._invalid_cells: dict[str, dict[str, int]] = {}  # by column name: the first row of each cell

    def parse(self, batch: RowBatch) -> pl.DataFrame:
        plain_columns = self._cast_plain_columns(batch)
        columns = []
        for name, column_format in self.formats.items():
            cells = batch.cells[name]
            if column_format.column_type == "other":
                column = pl.Series(dtype=pl.String).clear(len(cells))
            elif column_format.column_type == "text":
                column = self._parse_labels(cells, column_format)
            elif is_text(cells):
                column = self._parse_text(batch, name, *plain_columns.get(name, (None, True)))
            else:
                column = self._convert_typed(batch, name)
            if column_format.column_type == "number":
                column = self._finish_numbers(column.alias(name), batch)
            columns.append(column.alias(name))
        return pl.DataFrame(columns)

    def _parse_labels(self, cells: pl.Series, column_format: ColumnFormat) -> pl.Series:
        markers = MISSING_MARKERS.union(self._markers, (f"{n:.15g}" for n in self._missing_numbers))
        return normalize_labels(cells, markers, column_format.labels)

    def _cast_plain_columns(self, batch: RowBatch) -> dict[str, tuple[pl.Series, bool]]:
        """Cast all columns that can hold plain numbers in one query. Other cells become null.

        Each column comes with whether it has such other cells that are not empty.
        """
        indices = {
            name: index
            for index, (name, dtype) in enumerate(batch.cells.schema.items())
            if dtype == pl.String and (column_format := self.formats.get(name))
            if column_format.column_type == "number"
            and not column_format.cell_unit
            and name not in batch.numbers
        }
        if not indices:
            return {}
        values = batch.cells.select(
            parse_plain_numbers(pl.nth(index), self.formats[name].decimal or ".")
            for name, index in indices.items()
        )
        return {
            column.name: (column, not _is_complete(column, batch.cells[column.name])) for column in values
        }

    def _parse_text(
        self, batch: RowBatch, name: str, values: pl.Series | None, has_unparsed: bool
    ) -> pl.Series:
        """Parse the cells of the column `name` that the cast to `values` left null."""
        if values is not None and not has_unparsed:
            return values
        cells, column_format = batch.cells[name].cast(pl.String), self.formats[name]
        if name in batch.numbers:
            values = self._convert_numbers(batch.numbers[name], column_format)
        elif column_format.column_type == "date" and not self._markers:
            values = parse_fixed_layout(cells, column_format)
        if values is None:
            values = pl.Series(dtype=pl.Float64).clear(len(cells))
        indices = (~values.is_finite().fill_null(False) & (cells != "")).arg_true()
        if not len(indices):
            return values
        text = cells.gather(indices).str.strip_chars("\0\x1a").str.strip_chars()
        keys = text.str.to_lowercase()
        is_plain = column_format.column_type == "number" and not column_format.cell_unit
        is_counted = keys.is_in([*STATUS_WORDS, *self._markers, *(() if is_plain else BARE_CODES)])
        is_missing = is_counted | keys.is_in(list(NUMERIC_MISSING_MARKERS))
        if self._missing_numbers and column_format.column_type == "date":
            is_missing |= (
                parse_numbers(text, column_format.decimal or ".")
                .is_in(self._missing_numbers)
                .fill_null(False)
            )
        if is_missing.any():
            if counts := Counter(text.filter(is_counted)):
                self.table.record_missing(name, _get_first_row(batch), counts)
            values = values.scatter(indices.filter(is_missing), None)
            indices, text = indices.filter(~is_missing), text.filter(~is_missing)
            if not len(indices):
                return values
        parsed = self._parse_values(text, column_format)
        self._record_invalid(batch, name, indices.filter(parsed.is_null()))
        return values.scatter(indices, parsed)

    def _parse_values(self, text: pl.Series, column_format: ColumnFormat) -> pl.Series:
        numbers = parse_numbers(text, column_format.decimal or ".", column_format.cell_unit)
        if column_format.column_type == "number":
            if text.str.contains(LIMIT_PATTERN).any():
                self.table.add_note(
                    f"Read each detection limit in {text.name!r} as the number after its < or >."
                )
            return numbers
        days = self._convert_numbers(numbers, column_format) if numbers.count() else numbers
        return days.fill_null(parse_date_text(text, column_format)) if numbers.has_nulls() else days

    def _convert_numbers(self, numbers: pl.Series, column_format: ColumnFormat) -> pl.Series:
        if column_format.column_type == "date":
            return dates.convert_numeric_dates(numbers, column_format.utc_offset)
        return numbers.clone()

    def _convert_typed(self, batch: RowBatch, name: str) -> pl.Series:
        cells, column_format = batch.cells[name], self.formats[name]
        if cells.dtype == pl.Duration:
            cells = cells.dt.total_microseconds() / 1e6
        if cells.dtype.is_temporal():
            if column_format.column_type != "date":
                self._record_invalid(batch, name, cells.is_not_null().arg_true())
            return dates.convert_temporal(cells, column_format.utc_offset)
        floats = cells.cast(pl.Float64)
        if column_format.column_type == "number" and _is_complete(floats, cells):
            return floats
        floats = floats.fill_nan(None)
        values = self._convert_numbers(floats, column_format)
        self._record_invalid(
            batch, name, (floats.is_not_null() & ~values.is_finite().fill_null(False)).arg_true()
        )
        return values

    def _finish_numbers(self, values: pl.Series, batch: RowBatch) -> pl.Series:
        """Remove the declared missing values and the sentinel codes, and convert to the stored unit."""
        column_format, first_row = self.formats[values.name], _get_first_row(batch)
        if self._missing_numbers:
            values = _remove_values(
                values, np.isin(values.to_numpy(), self._missing_numbers), first_row, self.table
            )
        if column_format.value_range is not None:
            low, high = (bound / column_format.scale for bound in column_format.value_range)
            values = _remove_values(
                values, find_sentinels(values.to_numpy(), (low, high)), first_row, self.table
            )
        return values if column_format.scale == 1 else values * column_format.scale

    def _record_invalid(self, batch: RowBatch, name: str, indices: pl.Series) -> None:
        if not len(indices) or self.formats[name].coerce_invalid:
            return
        rows_by_cell = self._invalid_cells.setdefault(name, {})
        for index in indices.gather(batch.cells[name].gather(indices).arg_unique()).head(_MAX_LISTED_CELLS):
            cell = str(batch.cells[name][index]).strip()[:_MAX_QUOTED_CHARACTERS]
            rows_by_cell.setdefault(cell, batch.row_numbers[index])

    def require_valid_cells(self) -> None:
        """Raise an InputError that lists the invalid cells of the batches parsed so far, if there are any."""
        if not self._invalid_cells:
            return
        name, rows_by_cell = next(iter(self._invalid_cells.items()))
        (cell, row_number), column_format = next(iter(rows_by_cell.items())), self.formats[name]
        unit = f" in {column_format.cell_unit!r}" if column_format.cell_unit else ""
        others = [
            f"{format_list(cells)} in {other_name!r}"
            for other_name, rows in self._invalid_cells.items()
            if (cells := list(rows)[other_name == name :])
        ]
        listing = f" Nor can {'; '.join(others[:_MAX_LISTED_COLUMNS])}." if others else ""
        hint = "" if self.table.in_memory else f", or declare it as one with {format_argument('missing')}"
        raise InputError(
            f"{self.table.locate_row(row_number)} has {cell!r} in the column {name!r}, which cannot be "
            f"parsed as a {column_format.column_type}{unit}.{listing} "
            f"Correct {'each' if others else 'the'} value or replace it with a missing value{hint}."
        )


def _is_complete(values: pl.Series, cells: pl.Series) -> bool:
    """Return True if `values` has a finite number for each of `cells` that is not empty."""
    empty_count = cells.null_count()
    if values.null_count() > empty_count and cells.dtype == pl.String:
        empty_count += int((cells == "").sum())
    return values.null_count() == empty_count and math.isfinite(values.sum())


def _get_first_row(batch: RowBatch) -> int:
    return int(batch.row_numbers[0]) if len(batch.row_numbers) else 0


def _remove_values(values: pl.Series, mask: Array | None, first_row: int, table: TableSource) -> pl.Series:
    """Return `values` with null where `mask` is True, and count those cells as missing in `table`."""
    if mask is None or not mask.any():
        return values
    codes, counts = np.unique(values.to_numpy()[mask], return_counts=True)
    table.record_missing(
        values.name, first_row, Counter({f"{c:.7g}": int(n) for c, n in zip(codes, counts, strict=True)})
    )
    return values.set(pl.Series(mask), None)


def parse_batch(batch: RowBatch, formats: Mapping[str, ColumnFormat], table: TableSource) -> pl.DataFrame:
    """Parse the columns of `batch` that `formats` names. `table` is the batch's source.

    Numbers and dates (in days since 1970) become Float64, and text becomes String. Missing values are null.
    """
    parser = _BatchParser(formats, table)
    frame = parser.parse(batch)
    parser.require_valid_cells()
    return frame


@dataclass(frozen=True)
class ParsedTable:
    """Complete columns in `frame`: Float64 for numbers and dates, String for text."""

    frame: pl.DataFrame
    column_types: Mapping[str, ColumnType]
    units: Mapping[str, str | None] = field(default_factory=dict)  # from the cells or a units row
    utc_offsets: Mapping[str, int | None] = field(default_factory=dict)  # in minutes east of UTC
    row_numbers: pl.Series = field(default_factory=pl.Series)  # as messages report them; from 0 for a frame

    def filter_rows(self, row_mask: Array) -> "ParsedTable":
        """Return the rows where the boolean `row_mask` is True."""
        row_numbers = self.row_numbers.filter(row_mask) if len(self.row_numbers) else self.row_numbers
        return replace(self, frame=self.frame.filter(row_mask), row_numbers=row_numbers)

    def select_columns(self, names: Sequence[str]) -> "ParsedTable":
        """Return the columns in `names`, in that order."""
        frame = pl.DataFrame([self.frame[name] for name in names])
        return replace(self, frame=frame, column_types={name: self.column_types[name] for name in names})


def _infer_optional_dates(table: TableSource, names: Sequence[str]) -> dict[str, ColumnFormat]:
    formats = scan_column_formats(replace(table, notes=[]), dict.fromkeys(names))
    return {
        name: replace(column_format, day_first=bool(column_format.day_first), coerce_invalid=True)
        for name, column_format in formats.items()
        if column_format.column_type == "date" or dates.may_imply_times(name)
    }


def _resolve_na(labels: pl.Series, table: TableSource) -> pl.Series:
    """Return `labels` with NA null, unless it is one code among others."""
    distinct = labels.unique().drop_nulls().to_list()
    if "NA" not in distinct:
        return labels
    if not is_na_a_label(distinct):
        return labels.replace("NA", None)
    hint = "" if table.in_memory else f" If it is a missing value, pass {format_argument('missing', 'NA')}."
    table.add_note(f"Read NA in {labels.name!r} as a label.{hint}")
    return labels


def read_columns(
    table: TableSource,
    requested_types: Mapping[str, ColumnRequest],
    optional_date_columns: Sequence[str] = (),
    labels: Mapping[str, Sequence[str]] | None = None,
    keep_sentinels: Collection[str] = (),
) -> ParsedTable:
    """Read and parse all rows of `table`.

    requested_types: the columns to read, each with its type or stored format, or None to infer the type.
    optional_date_columns: columns that are also read if they hold dates, or are named as parts of one.
        No cell of theirs is an error.
    labels: by column, the strings that are categories although they are missing-value markers.
    keep_sentinels: columns in which a code such as -9999 is a number.
    """
    for name in requested_types:
        if name.startswith("^") and name.endswith("$"):
            raise InputError(
                f"Polars would interpret the column name {name!r} as a regular expression. Rename the column."
            )
    formats = infer_column_formats(table, requested_types) | _infer_optional_dates(
        table, optional_date_columns
    )
    formats |= {name: ColumnFormat("text", labels=tuple(values)) for name, values in (labels or {}).items()}
    # Whether NA is a label depends on the column's other labels, so it is decided after the last batch.
    undecided_names = [name for name, f in formats.items() if f.column_type == "text" and not f.labels]
    undecided_names *= "na" not in map(str.lower, table.options.missing)
    parser = _BatchParser(
        formats | {name: ColumnFormat("text", labels=("NA",)) for name in undecided_names}, table
    )
    frames, row_numbers, row_count = [], [], 0
    number_names = {
        name
        for name, column_format in formats.items()
        if column_format.column_type == "number"
        and column_format.decimal != ","
        and not column_format.cell_unit
    }
    for batch in table.iterate_batches(number_names):
        row_count += len(batch.cells)
        if not table.in_memory and row_count * len(formats) > MAX_CELLS:
            raise InputError(f"{table.name} has over {MAX_CELLS:,} cells. Use a sample of its rows.")
        frames.append(parser.parse(batch))
        row_numbers.append(batch.row_numbers)
    parser.require_valid_cells()
    if not row_count:
        raise InputError(f"{table.name} has no rows of data.")
    columns = pl.concat(frames).to_dict()
    columns |= {name: _resolve_na(columns[name], table) for name in undecided_names}
    for name, column_format in formats.items():
        if (
            column_format.column_type == "number"
            and not column_format.value_range
            and name not in keep_sentinels
        ):
            # No batch starts at row -1, so these counts add to those of the batches.
            columns[name] = _remove_values(columns[name], find_sentinels(columns[name].to_numpy()), -1, table)
    return ParsedTable(
        pl.DataFrame(list(columns.values())),
        {name: column_format.column_type for name, column_format in formats.items()},
        {name: column_format.unit for name, column_format in formats.items()},
        {name: column_format.utc_offset for name, column_format in formats.items()},
        pl.concat(row_numbers),
    )


def parse_value(value: object, stored: StoredFormat, name: str) -> float:
    """Return `value`, a number, a date or the text of one, parsed as a cell of the column `name`.

    `stored` is that column's format. A missing value gives NaN, and an invalid one raises InputError.
    A sentinel code stays a number, since the user chose it.
    """
    frame = convert_to_frame([[value]]).rename({"0": name})
    # With a tab as the separator, 1,234 is ambiguous instead of a thousands group.
    table = replace(wrap_frame(frame, "the settings"), dialect=Dialect(separator="\t"))
    parser = _BatchParser(
        {
            name: replace(
                infer_column_formats(table, {name: stored})[name], value_range=None, coerce_invalid=True
            )
        },
        table,
    )
    number = parser.parse(next(table.iterate_batches())).item()
    if number is None and value == value and str(value).strip().lower() not in VALUE_MISSING_MARKERS:
        expected = "a date such as 2024-07-31 14:00" if stored.column_type == "date" else "a number"
        raise InputError(f"Cannot parse {value!r} for the column {name!r} as {expected}.")
    return math.nan if number is None else float(number)
