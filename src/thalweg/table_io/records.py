"""From the records of delimited text or of a sheet to the layout of their table and its batches."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from thalweg.support.errors import InputError, require_within_limit
from thalweg.support.formatting import format_count
from thalweg.table_io.delimited import count_cells, parse_plain_lines, split_cells
from thalweg.table_io.dialects import Dialect
from thalweg.table_io.header import HeaderLayout, detect_header
from thalweg.table_io.limits import MAX_COLUMNS
from thalweg.table_io.row_filter import TAIL_RECORDS, RowFilter, exclude_code_column
from thalweg.table_io.table import RowBatch, TableSource

_MAX_COMMENT_RECORDS = 20
_HEAD_RECORDS, _HEAD_CELLS = 200, 100_000  # the sample from which the header is detected


def _is_non_blank(dialect: Dialect) -> pl.Expr:
    return pl.col("raw_line").str.strip_chars(f" \t\u00a0\0\x1a{dialect.separator}{dialect.quote}") != ""


def _read_head(blocks: Iterable[pl.DataFrame], dialect: Dialect, name: str) -> pl.DataFrame:
    """Return enough of the leading non-blank records to detect the header."""
    parts, record_count, cell_count = [], 0, 0
    # Of a long comment, only the last lines might be the header.
    is_comment = pl.col("raw_line").str.starts_with("# ")
    is_within_comments = is_comment & is_comment.shift(-_MAX_COMMENT_RECORDS, fill_value=False)
    for block in blocks:
        records = block.filter(_is_non_blank(dialect), ~is_within_comments)
        parts.append(split_cells(records.head(_HEAD_RECORDS - record_count), dialect))
        widths = parts[-1]["cells"].list.len().to_list()
        require_within_limit(max(widths, default=0), MAX_COLUMNS, f"columns in {name}")
        record_count, cell_count = record_count + len(widths), cell_count + sum(widths)
        if record_count == _HEAD_RECORDS or (cell_count > _HEAD_CELLS and record_count >= 8):
            break
    if not record_count:
        raise InputError(f"{name} is empty.")
    return pl.concat(parts)


def detect_layout(
    blocks: Iterable[pl.DataFrame],
    dialect: Dialect,
    name: str,
    header_row: int | None,
    expected_names: Collection[str],
    labels: Sequence[str],
) -> tuple[HeaderLayout, RowFilter]:
    """Return the layout of the table `name`, whose records in `dialect` are `blocks`, and its row filter.

    `header_row` and `expected_names` are as in `detect_header`, and `labels` as in `RowFilter`.
    """
    head = _read_head(blocks, dialect, name)
    rows = head["row"].to_list()
    records = [[cell.strip() for cell in record] for record in head["cells"].to_list()]
    if dialect.cell_pattern:  # NumPy and gnuplot write the header as a comment
        records = [
            record[1:] if record[0] == "#" and len(record) == len(records[-1]) + 1 else record
            for record in records
        ]
    layout = detect_header(rows, records, expected_names, header_row)
    header_lines = [
        line
        for row, line in zip(rows, head["raw_line"].to_list(), strict=True)
        if (layout.header_row or layout.first_data_row) <= row < layout.first_data_row
        and re.search(r"[^\W\d]|---", line)
    ]
    layout = replace(layout, header_line=next(iter(header_lines), None))
    data = [
        record for line, record in zip(head["raw_line"], records, strict=True) if line not in header_lines
    ]
    value_columns = exclude_code_column(layout.value_columns, data)
    return layout, RowFilter(layout.min_cell_count, value_columns, labels, header_lines)


def _mark_last_block(blocks: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Yield each block and whether it is the last. A short last block joins the one before it."""
    pairs = itertools.pairwise(itertools.chain(blocks, [None]))
    for block, next_block in pairs:
        assert block is not None
        if next_block is not None and len(next_block) < min(TAIL_RECORDS, len(block) // 2):
            block, next_block = pl.concat([block, next_block]), next(pairs)[1]
        yield block, next_block is None


def build_batches(
    blocks: Iterable[pl.DataFrame],
    layout: HeaderLayout,
    row_filter: RowFilter,
    table: TableSource,
    number_names: Collection[str] = (),
) -> Iterator[RowBatch]:
    """Yield the data rows in `blocks`, the records of `table`, split into the columns of `layout`.

    `number_names` is as in `BatchReader`.
    """
    dialect = table.dialect
    assert dialect is not None
    for block, is_last in _mark_last_block(blocks):
        data = block.filter(_is_non_blank(dialect), pl.col("row") >= layout.first_data_row)
        cell_counts = count_cells(data, dialect)
        is_one_cell = cell_counts < min(layout.min_cell_count, 2)
        candidates = data.filter(row_filter.select_candidates() | is_one_cell)
        if skipped := row_filter.find_skipped_rows(
            data, candidates, is_last, partial(split_cells, dialect=dialect)
        ):
            table.record_skipped_rows(skipped)
            is_data = ~data["row"].is_in(list(skipped))
            data, cell_counts = data.filter(is_data), cell_counts.filter(is_data)
        is_rectangular = (cell_counts == len(layout.names)).all()
        if len(data) and not data["cells"].count() and is_rectangular and dialect.separator.isascii():
            cells = parse_plain_lines(data["raw_line"], layout.names, dialect, number_names)
        else:
            data = split_cells(data, dialect)
            _check_cell_counts(data, layout, table)
            cells = data["cells"].list.to_struct(fields=layout.names).struct.unnest()
        numbers = dict(zip(layout.names, data.get_columns()[3:], strict=False))
        yield RowBatch(cells, data["row"], block["row", "raw_line", "cells"], numbers)


def _check_cell_counts(data: pl.DataFrame, layout: HeaderLayout, table: TableSource) -> None:
    width, cells = len(layout.names), pl.col("cells")
    is_ragged = data["cells"].list.len() != width
    if not is_ragged.any():
        return
    surplus = cells.list.slice(width).list.join("").str.strip_chars()
    invalid = data.filter(is_ragged).filter((cells.list.len() < layout.min_cell_count) | (surplus != ""))
    for row_number, record in invalid["row", "cells"].head(1).rows():
        raise InputError(
            f"{table.locate_row(row_number)} has {format_count(len(record), 'cell')}, but the table has "
            f"{width} columns. Correct or delete the row."
        )
