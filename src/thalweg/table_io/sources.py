"""Opening a table in a file or in memory."""

import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from thalweg.support.errors import InputError, require_within_limit
from thalweg.support.formatting import format_argument, format_list
from thalweg.table_io.cell_kinds import find_value_columns
from thalweg.table_io.column_names import NameIndex, normalize_name
from thalweg.table_io.containers import PARQUET_SUFFIXES, identify_format, is_utf8_path, load_bytes
from thalweg.table_io.delimited import iterate_record_blocks
from thalweg.table_io.dialects import Dialect, detect_dialect, open_text
from thalweg.table_io.frames import compute_pandas_offsets, convert_to_frame
from thalweg.table_io.header import HeaderLayout
from thalweg.table_io.limits import MAX_COLUMNS, MAX_SHEET_CELLS
from thalweg.table_io.options import ReadOptions
from thalweg.table_io.records import build_batches, detect_layout
from thalweg.table_io.row_filter import TAIL_RECORDS, RowFilter, exclude_code_column
from thalweg.table_io.table import BatchReader, RowBatch, TableSource
from thalweg.table_io.workbook import Sheet, Workbook

__all__ = ["RowBatch", "TableSource", "open_table", "wrap_frame"]

BLOCK_CHARACTERS = 3 << 20  # for each 200 columns, because each column of a batch has a fixed cost
_HEAD_BLOCK_CHARACTERS = 1 << 17
_UNPRINTABLE_TYPES = (pl.Binary, pl.Object, pl.Duration)
_CELLS_PER_BATCH, _MIN_ROWS_PER_BATCH = 2_000_000, 2000


def open_table(
    source: Any,
    options: ReadOptions | None = None,
    expected_names: Collection[str] = (),
    labels: Sequence[str] = (),
    *,
    name: str = "X",
    single_batch: bool = True,
    skip_summary_rows: bool = False,
) -> TableSource:
    """Open `source`: the path of a table file, or a pandas or Polars frame, an array or a list of rows.

    options: overrides of what is inferred from the file.
    expected_names: column names, which help to find the header and the sheet.
    labels: known categories. A last row that starts with one is data, even if it looks like a total row.
    name, single_batch: as in `wrap_frame`, if `source` is not a path.
    skip_summary_rows: whether a frame's or a Parquet file's summary rows are skipped, as a text file's are.
    """
    options = options or ReadOptions()
    if not isinstance(source, str | os.PathLike):
        table = wrap_frame(convert_to_frame(source, name), name, single_batch)
        table = replace(table, options=options, utc_offsets=compute_pandas_offsets(source))
    elif not (path := Path(source)).is_file():
        raise InputError(
            f"There is no file {path}." if not path.exists() else f"{path} is not a regular file."
        )
    elif (file_format := identify_format(path)) == "parquet":
        table = _open_parquet(path, options)
    else:
        open_file = _open_workbook if file_format == "workbook" else _open_delimited
        return open_file(path, options, expected_names, labels)
    return _skip_summary_rows(table, labels) if skip_summary_rows else table


def wrap_frame(frame: pl.DataFrame, name: str = "X", single_batch: bool = True) -> TableSource:
    """Return `frame` as a table called `name`, with rows numbered from 0; as one batch if `single_batch`."""
    require_within_limit(frame.width, MAX_COLUMNS, f"columns in {name}")
    row_numbers = pl.int_range(len(frame), eager=True)
    size = len(frame) + 1 if single_batch else _compute_batch_size(frame.width)
    batches = [
        RowBatch(frame.slice(start, size), row_numbers.slice(start, size))
        for start in range(0, len(frame) or 1, size)
    ]
    return TableSource(name, tuple(frame.columns), lambda *_: iter(batches), in_memory=True)


def _compute_batch_size(column_count: int) -> int:
    return max(_CELLS_PER_BATCH // max(column_count, 8), _MIN_ROWS_PER_BATCH)


def _skip_summary_rows(table: TableSource, labels: Sequence[str]) -> TableSource:
    """Return the typed `table` without the rows that the filter of a text file would skip."""

    def filter_batch(batch: RowBatch, is_last: bool) -> RowBatch:
        is_scalar = [not (dtype.is_nested() or dtype in _UNPRINTABLE_TYPES) for dtype in batch.cells.dtypes]
        scalars = pl.DataFrame(list(itertools.compress(batch.cells, is_scalar)))
        if pl.String not in scalars.dtypes or len(scalars) < 2:
            return batch

        def build_records(indices: pl.Series) -> pl.DataFrame:
            cells = pl.concat_list(pl.all().cast(pl.String).fill_null(""))
            return scalars[indices].select(row=batch.row_numbers[indices], raw_line=pl.lit(""), cells=cells)

        tail = build_records(pl.int_range(len(scalars), eager=True).tail(TAIL_RECORDS))
        sample = tail["cells"].head(TAIL_RECORDS // 4).to_list()
        row_filter = RowFilter(scalars.width, exclude_code_column(find_value_columns(sample), sample), labels)
        first_cells = scalars.to_series().alias("raw_line").to_frame()
        candidates = tail.clear()
        if first_cells.dtypes == [pl.String]:
            candidates = build_records(
                first_cells.select(row_filter.select_candidates().arg_true()).to_series()
            )
        if not (skipped := row_filter.find_skipped_rows(tail, candidates, is_last)):
            return batch
        table.record_skipped_rows(skipped)
        is_data = ~batch.row_numbers.is_in(list(skipped))
        return RowBatch(batch.cells.filter(is_data), batch.row_numbers.filter(is_data))

    def read_batches(*_: object) -> Iterator[RowBatch]:
        for batch, next_batch in itertools.pairwise(itertools.chain(table.iterate_batches(), [None])):
            assert batch is not None
            yield filter_batch(batch, next_batch is None)

    if table.in_memory:
        batches = list(read_batches())
        return replace(table, iterate_batches=lambda *_: iter(batches))
    return replace(table, iterate_batches=read_batches)


@contextmanager
def _wrap_parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{path} is not a valid Parquet file: {str(error).splitlines()[0]}") from None


def _open_parquet(path: Path, options: ReadOptions) -> TableSource:
    is_scannable = path.suffix.lower() in PARQUET_SUFFIXES and is_utf8_path(path.resolve())
    with _wrap_parquet_errors(path):
        scan = pl.scan_parquet(path.resolve() if is_scannable else load_bytes(path), glob=False)
        names, row_count = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
    require_within_limit(len(names), MAX_COLUMNS, f"columns in {path}")

    def read_batches(*_: object) -> Iterator[RowBatch]:
        size = _compute_batch_size(len(names))
        for start in range(0, row_count, size):
            with _wrap_parquet_errors(path):
                cells = scan.slice(start, size).collect()
            yield RowBatch(cells, pl.int_range(start + 1, start + 1 + len(cells), eager=True))

    return TableSource(str(path), tuple(names), read_batches, options)


def _open_delimited(
    path: Path, options: ReadOptions, expected_names: Collection[str], labels: Sequence[str]
) -> TableSource:
    dialect = detect_dialect(path, options)
    with open_text(path, dialect.encoding) as file:
        blocks = iterate_record_blocks(file, dialect, min(_HEAD_BLOCK_CHARACTERS, BLOCK_CHARACTERS))
        head = list(itertools.islice(blocks, 2))
        layout, row_filter = detect_layout(
            itertools.chain(head, blocks), dialect, str(path), options.header, expected_names, labels
        )
    block_characters = BLOCK_CHARACTERS * min(len(layout.names) // 200 + 1, 8)

    def read_batches(number_names: Collection[str] = ()) -> Iterator[RowBatch]:
        with open_text(path, dialect.encoding) as file:
            blocks = iterate_record_blocks(file, dialect, block_characters)
            yield from build_batches(blocks, layout, row_filter, table, number_names)

    # A small file is already in memory, and is split only once.
    build_only_batch = cache(lambda: list(build_batches(head, layout, row_filter, table)))
    iterate_batches: BatchReader = read_batches if len(head) > 1 else lambda *_: iter(build_only_batch())
    table = TableSource(str(path), layout.names, iterate_batches, options, dialect, layout, [*layout.notes])
    if not options.encoding and not dialect.encoding.startswith(("utf", "cp1252")):
        hint = f"If its labels are garbled, specify {format_argument('encoding')}."
        table.add_note(f"Read {path} as {dialect.encoding} text. {hint}")
    return table


@dataclass(frozen=True)
class _SheetTable:
    sheet: Sheet
    layout: HeaderLayout
    row_filter: RowFilter

    def has_columns(self, names: Collection[str]) -> bool:
        return all(map(NameIndex(self.layout.names).get, names))

    @property
    def signature(self) -> object:
        """Sheets are parts of one table if their signatures are equal."""
        if self.layout.header_row is None:
            return id(self)
        names = self.layout.names[: self.layout.min_cell_count]
        return [(normalize_name(n), self.layout.units.get(n)) for n in names], self.sheet.percent_columns


def _load_sheets(
    path: Path, options: ReadOptions, expected_names: Collection[str], labels: Sequence[str]
) -> tuple[dict[str, _SheetTable], list[str]]:
    """Return the sheets that make up the table, and the names of the other visible sheets."""
    workbook, tables, cell_count = Workbook(path), {}, 0
    names, load_errors, layout_errors = workbook.list_sheets(options.sheet), [], []
    for name in names:
        subject = f"{path} (sheet {name!r})"
        try:
            sheet = workbook.load_sheet(name)
        except InputError as error:
            load_errors.append(error)
            continue
        try:
            blocks = [sheet.records] if sheet else []
            layout = detect_layout(blocks, Dialect(), subject, options.header, expected_names, labels)
        except InputError as error:
            layout_errors.append(error)
            continue
        assert sheet is not None
        tables[name] = _SheetTable(sheet, *layout)
        cell_count += len(sheet.records) * sheet.records.width
        require_within_limit(cell_count, 2 * MAX_SHEET_CELLS, f"cells in the sheets of {path}")
    matches = [table for table in tables.values() if expected_names and table.has_columns(expected_names)]
    if not tables or (load_errors and not matches):  # a sheet that is too large may be the table
        raise (load_errors or layout_errors)[0]
    first = (
        matches[0]
        if matches
        else max(tables.values(), key=lambda t: len(t.sheet.records) * len(t.layout.names))
    )
    parts = {name: table for name, table in tables.items() if table.signature == first.signature}
    return parts, [name for name in names if name not in parts]


def _open_workbook(
    path: Path, options: ReadOptions, expected_names: Collection[str], labels: Sequence[str]
) -> TableSource:
    parts, other_names = _load_sheets(path, options, expected_names, labels)
    first = next(iter(parts.values()))
    layout, notes = first.layout, list(first.layout.notes)
    if len(parts) > 1 or other_names:
        subject = (
            f"sheets {format_list(list(parts))} together"
            if len(parts) > 1
            else f"sheet {next(iter(parts))!r}"
        )
        others = f", and not {format_list(other_names, 'or')}" if other_names else ""
        notes.insert(0, f"Read the {subject}{others}. Select one with {format_argument('sheet')}.")
    row_counts = [len(part.sheet.records) for part in parts.values()]
    offsets = dict(zip(parts, itertools.accumulate([0, *row_counts]), strict=False))

    @cache
    def build_all_batches() -> list[RowBatch]:
        batches: list[RowBatch] = []
        for name, part in parts.items():
            first_row = part.layout.first_data_row if batches else 1  # the header is written only once
            block = part.sheet.records.slice(first_row - 1).with_columns(pl.col("row") + offsets[name])
            part_layout = replace(layout, first_data_row=part.layout.first_data_row + offsets[name])
            batches += build_batches([block], part_layout, part.row_filter, table)
        return batches

    table = TableSource(
        str(path) if len(parts) > 1 else f"{path} (sheet {next(iter(parts))!r})",
        layout.names,
        lambda *_: iter(build_all_batches()),
        options,
        Dialect(),
        layout,
        notes,
        is_sheet=True,
        percent_columns=frozenset(n for i, n in enumerate(layout.names) if i in first.sheet.percent_columns),
        sheet_offsets=offsets if len(parts) > 1 else {},
    )
    return table
