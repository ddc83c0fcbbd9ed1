"""Writing a table with added columns. Delimited text keeps its raw lines and its dialect."""

import codecs
import csv
import gzip
import io
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from thalweg.support.errors import InputError
from thalweg.support.files import write_atomically
from thalweg.support.formatting import format_argument
from thalweg.table_io.containers import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, is_utf8_path
from thalweg.table_io.delimited import count_cells, escape_for_regex, split_cells
from thalweg.table_io.dialects import Dialect
from thalweg.table_io.sources import RowBatch, TableSource, wrap_frame
from thalweg.table_io.workbook_writer import write_workbook

_FORMULA_PATTERN = r"^\s*[=+\-@]"
# A unit has no character with which a formula could call a function or refer to another program.
_SIGNED_NUMBER_PATTERN = (
    r"^\s*(?:-+|[+-][$€£¥]?[\d.,'\s]+(?:[eE][+-]?\d+)?[%‰$€£¥°℃/·^ \p{L}\p{N}]*(?:\([ag]\))?|-inf)\s*$"
)
AddedColumns = Iterable[tuple[RowBatch, pl.DataFrame]]


def _is_formula(cell: pl.Expr) -> pl.Expr:
    return cell.str.contains(_FORMULA_PATTERN) & ~cell.str.contains(_SIGNED_NUMBER_PATTERN)


def _build_formula_line_pattern(dialect: Dialect) -> str:
    """Return a pattern for lines that may have a formula. It is faster than checking each cell.

    Plain negative numbers do not match.
    """
    characters = dialect.separator, dialect.quote, dialect.escape or dialect.quote
    separator, quote, escape = map(escape_for_regex, characters)
    return rf"{escape}|{quote}|(?:^|{separator})\s*(?:[=+@]|-[[0-9.,]--{separator}]*[^0-9.,{separator}])"


def _escape_formula(cell: pl.Expr) -> pl.Expr:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return pl.when(_is_formula(cell)).then("'" + cell).otherwise(cell)


def _get_written_separator(dialect: Dialect) -> str:
    """In aligned text, one space may be part of a cell."""
    return "  " if dialect.cell_pattern else dialect.separator


def _format_rows(frame: pl.DataFrame, dialect: Dialect, decimal: str) -> pl.Series:
    """Return each row of `frame` as a record in `dialect`."""

    def format_column(name: str) -> pl.Expr:
        dtype = frame.schema[name]
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            raise InputError(
                f"CSV cannot store the column {name!r} ({dtype}). "
                f"Pass a .parquet file as {format_argument('output')}."
            )
        column = pl.nth(frame.get_column_index(name))
        text = (column.dt.to_string() if dtype == pl.Duration else column.cast(pl.String)).fill_null("")
        if dtype.is_numeric() and decimal == ".":
            return text
        text = text.str.replace(".", decimal, literal=True) if dtype.is_numeric() else _escape_formula(text)
        quote = dialect.quote
        quoted = quote + text.str.replace_all(quote, 2 * quote, literal=True) + quote
        return (
            pl.when(text.str.contains_any([dialect.separator, quote, "\n", "\r"]))
            .then(quoted)
            .otherwise(text)
        )

    separator = _get_written_separator(dialect)
    return frame.select(pl.concat_str(map(format_column, frame.columns), separator=separator)).to_series()


def _format_header(names: Sequence[str], dialect: Dialect) -> str:
    header = pl.DataFrame({str(index): [name] for index, name in enumerate(names)})
    return str(_format_rows(header, dialect, ".")[0])


def _format_record(cells: Sequence[str], dialect: Dialect) -> str:
    if dialect.cell_pattern:
        return _get_written_separator(dialect).join(f'"{cell}"' if " " in cell else cell for cell in cells)
    text = io.StringIO()
    csv.writer(text, **dialect.csv_options).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _append_to_raw_lines(
    batch: RowBatch, added: pl.DataFrame, table: TableSource, dialect: Dialect, decimal: str
) -> pl.Series:
    """Return the raw lines of `batch`, with `added` appended to the header and the data rows only."""
    records, layout, width = batch.records, table.layout, len(table.names)
    assert records is not None and layout is not None and table.dialect is not None
    cells, cell_counts = pl.col("cells"), count_cells(records, table.dialect)
    # Only records that must be modified go through the slow writer.
    candidate_indices = (
        records["raw_line"].str.contains(_build_formula_line_pattern(table.dialect)).arg_true()
    )
    has_formula = (
        split_cells(records[candidate_indices], table.dialect)
        .select(cells.list.eval(_is_formula(pl.element())).list.any())
        .to_series()
    )
    needs_rewrite = (cell_counts > width) | (dialect.separator != table.dialect.separator)
    rewrite_indices = needs_rewrite.scatter(candidate_indices.filter(has_formula), True).arg_true()
    raw_lines = records["raw_line"].clone()
    if len(rewrite_indices):
        escaped_rows = (
            split_cells(records[rewrite_indices], table.dialect)
            .select(cells.list.eval(_escape_formula(pl.element())))
            .to_series()
            .to_list()
        )
        trimmed_rows = [row if "".join(row[width:]).strip() else row[:width] for row in escaped_rows]
        raw_lines = raw_lines.scatter(
            rewrite_indices, [_format_record(row, dialect) if row else "" for row in trimmed_rows]
        )
    suffixes = _format_rows(added, dialect, decimal)
    row_numbers = batch.row_numbers
    if layout.header_row is not None:
        row_numbers = pl.concat([pl.Series([layout.header_row], dtype=row_numbers.dtype), row_numbers])
        suffixes = pl.concat([pl.Series([_format_header(added.columns, dialect)]), suffixes])
    padding = pl.lit(dialect.separator * (width + 1)).str.head(width + 1 - pl.lit(cell_counts).clip(1, width))
    if dialect.cell_pattern:
        padding = pl.lit(_get_written_separator(dialect))
    elif layout.has_row_names:  # the header stays one cell short
        padding = pl.when(row=layout.header_row).then(pl.lit(dialect.separator)).otherwise(padding)
    suffix = pl.col("row").replace_strict(row_numbers, suffixes, default=None)
    if layout.header_line is not None:
        suffix = pl.when(raw_line=layout.header_line).then(pl.lit(suffixes[0])).otherwise(suffix)
    return records.select(pl.concat_str(raw_lines, (padding + suffix).fill_null(""))).to_series()


def _iterate_line_blocks(
    added: AddedColumns, table: TableSource, dialect: Dialect, decimal: str
) -> Iterator[pl.Series]:
    for batch_index, (batch, new_columns) in enumerate(added):
        if batch.records is not None:
            yield _append_to_raw_lines(batch, new_columns, table, dialect, decimal)
            continue
        frame = batch.cells.hstack(new_columns)
        if batch_index == 0:
            yield pl.Series([_format_header(frame.columns, dialect)])
        yield _format_rows(frame, dialect, decimal)


def _write_text(file: IO[bytes], lines: Iterable[pl.Series], dialect: Dialect) -> None:
    encoder = codecs.getincrementalencoder(dialect.encoding)()
    for block in lines:
        try:
            file.write(encoder.encode((block + dialect.line_end).str.join().item()))
        except UnicodeEncodeError as error:
            raise InputError(
                f"The table's encoding, {dialect.encoding}, cannot encode {error.object[error.start]!r} "
                "in the added columns. Save the table as UTF-8."
            ) from None


def _write_parquet(path: Path, frames: Iterable[pl.DataFrame]) -> None:
    parent = path.parent if is_utf8_path(path.resolve()) else None
    with tempfile.TemporaryDirectory(prefix=".parts-", dir=parent) as directory, path.open("wb") as file:
        part_paths: list[Path] = []
        try:
            for frame in frames:
                part_paths.append(Path(directory) / f"{len(part_paths)}.parquet")
                frame.write_parquet(part_paths[-1], compression="lz4")
            pl.scan_parquet(part_paths, glob=False).sink_parquet(file)
        except (pl.exceptions.ComputeError, OSError) as error:
            # Polars keeps only the message of an operating system error.
            if (code := re.search(r"os error (\d+)", str(error))) is None:
                raise
            raise OSError(int(code[1]), str(error), str(path)) from None


def write_table(table: TableSource, added: AddedColumns, path: Path | None, decimal: str) -> None:
    """Write `table` with added columns to `path`, atomically, or to stdout if `path` is None.

    added: each batch of `table`, with a frame of the columns to add to it.
    decimal: the decimal separator of numbers in text.

    The suffix of `path` selects the format.
    """
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] if path else []
    last_suffix = "".join(suffixes[-1:])
    if last_suffix in (*WORKBOOK_SUFFIXES, ".zip") and last_suffix != ".xlsx":
        raise InputError(f"Cannot write {path}. Use a name that ends in .xlsx, .csv or .parquet.")
    dialect = table.dialect or Dialect()
    if ".tsv" in suffixes:
        dialect = Dialect(dialect.encoding, "\t", dialect.quote, dialect.escape, dialect.line_end)
    with ExitStack() as stack:
        temporary_path = None if path is None else stack.enter_context(write_atomically(path))
        if temporary_path is not None and last_suffix in (*PARQUET_SUFFIXES, ".xlsx"):
            write = (
                _write_parquet
                if last_suffix in PARQUET_SUFFIXES
                else partial(write_workbook, decimal=decimal)
            )
            write(temporary_path, (batch.cells.hstack(new_columns) for batch, new_columns in added))
            return
        file: Any = (
            sys.stdout.buffer if temporary_path is None else stack.enter_context(temporary_path.open("wb"))
        )
        if last_suffix == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", 3, file))
        _write_text(file, _iterate_line_blocks(added, table, dialect, decimal), dialect)


def write_frame(frame: pl.DataFrame, path: Path | None) -> None:
    """Write `frame` to `path`, or to stdout if that is None, as `write_table` does."""
    batch = RowBatch(frame, pl.int_range(len(frame), eager=True))
    write_table(wrap_frame(frame), [(batch, pl.DataFrame())], path, ".")
