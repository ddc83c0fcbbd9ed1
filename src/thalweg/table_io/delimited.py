"""Splitting delimited text into blocks of records."""

import csv
import io
import itertools
import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

import polars as pl

from thalweg.support.errors import InputError
from thalweg.table_io.dialects import Dialect
from thalweg.table_io.limits import MAX_LINE_CHARACTERS

_UNIT_SEPARATOR = "\x1f"  # joins a record's cells for their transfer to Polars
_LEADING_BOM = re.compile("(?<![^\r\n])\ufeff")  # where exports were concatenated


def escape_for_regex(character: str) -> str:
    """Return `character` escaped for a Polars regular expression, also within a character class."""
    return f"\\x{{{ord(character):x}}}"


def _split_quoted(
    lines: list[str], next_lines: Iterator[str], dialect: Dialect, line_number: int
) -> pl.DataFrame:
    """Parse the records that start in `lines`. If the last continues in `next_lines`, extend `lines`."""
    line_count, is_end_of_file = len(lines), False

    def read_continuation() -> Iterator[str]:
        nonlocal is_end_of_file
        for text in next_lines:
            lines.append(text)
            yield text
        is_end_of_file = True

    source = itertools.chain(itertools.islice(lines, line_count), read_continuation())
    options: dict[str, Any] = {"skipinitialspace": dialect.separator != " ", **dialect.csv_options}
    reader = csv.reader(source, **options)
    end_lines, cells = [0], []
    try:
        for record in reader:
            if is_end_of_file:
                if reader.line_num > end_lines[-1] + 1:
                    raise csv.Error
                record.pop()  # the last line ends within a quoted cell
            end_lines.append(reader.line_num)
            cells.append(_UNIT_SEPARATOR.join(record))
            if reader.line_num >= line_count:
                break
    except csv.Error:
        raise InputError(
            f"Row {line_number + end_lines[-1]} opens a quote that does not close within "
            f"{csv.field_size_limit():,} characters. Correct or shorten the cell."
        ) from None
    raw_lines = (
        lines
        if len(cells) == len(lines)
        else ["".join(lines[start:stop]) for start, stop in itertools.pairwise(end_lines)]
    )
    trimmed = pl.Series(raw_lines).str.strip_chars_end("\r\n")
    if trimmed.str.contains(_UNIT_SEPARATOR, literal=True).any():  # splitting would cut a cell in two
        cell_lists = pl.Series([record or [""] for record in csv.reader(lines, **options)])
    else:
        cell_lists = pl.Series(cells).str.split(_UNIT_SEPARATOR)
    return pl.DataFrame(
        {"row": pl.Series(end_lines[:-1]) + line_number, "raw_line": trimmed, "cells": cell_lists}
    )


def _split_plain(text: str, dialect: Dialect, line_number: int) -> pl.DataFrame | None:
    """The fast path: split `text` into lines, or return None unless each is a record with no quoted
    separator."""
    if "\r" in text:
        text = text.replace("\r\n", "\n")
        text = text.replace("\r", "\n") if dialect.cell_pattern else text
    if "\r" in text or (dialect.escape and dialect.escape in text):
        return None
    raw_lines: pl.Series = pl.Series([text.removesuffix("\n")]).str.split("\n")[0].alias("raw_line")
    _check_line_lengths(raw_lines, line_number)
    cells = pl.lit(None, pl.List(pl.String))
    if dialect.cell_pattern:
        cells = pl.col("raw_line").str.extract_all(dialect.cell_pattern)
        cells = cells.list.eval(pl.element().str.strip_chars('"')) if '"' in text else cells
    elif dialect.quote in text:
        separator, quote = map(escape_for_regex, (dialect.separator, dialect.quote))
        cell_pattern = f"(?:{quote}[^{quote}{separator}]*{quote}|[^{quote}{separator}]*)"
        if not raw_lines.str.contains(f"^{cell_pattern}(?:{separator}{cell_pattern})*$").all():
            return None
    row_numbers = pl.int_range(line_number, line_number + len(raw_lines))
    return raw_lines.to_frame().select(row=row_numbers, raw_line="raw_line", cells=cells)


def iterate_record_blocks(file: IO[str], dialect: Dialect, block_characters: int) -> Iterator[pl.DataFrame]:
    """Yield the records of `file`, which has `dialect`, in frames of about `block_characters` characters.

    The columns are `row` (the number of the record's first line), `raw_line` (its text) and `cells` (a list).
    `cells` is null for a plain line, because most need no list: see `split_cells` and `parse_plain_lines`.
    """
    line_number, next_lines = 1, iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
    while text := file.read(block_characters):
        text += next(next_lines, "")
        text = _LEADING_BOM.sub("", text) if "\ufeff" in text else text
        if (block := _split_plain(text, dialect, line_number)) is not None:
            line_number += len(block)
        else:
            lines = io.StringIO(text, newline="").readlines()
            _check_line_lengths(pl.Series(lines), line_number)
            block = _split_quoted(lines, next_lines, dialect, line_number)
            line_number += len(lines)
        yield block


def count_cells(records: pl.DataFrame, dialect: Dialect) -> pl.Series:
    """Return the number of cells in each of `records`, which are in `dialect`."""
    counts = records["cells"].list.len()
    if not counts.has_nulls():
        return counts
    return counts.fill_null(records["raw_line"].str.count_matches(dialect.separator, literal=True) + 1)


def split_cells(records: pl.DataFrame, dialect: Dialect) -> pl.DataFrame:
    """Return `records`, which are in `dialect`, with the `cells` of the plain lines filled in."""
    if not records["cells"].has_nulls():
        return records
    cells = pl.col("raw_line").str.replace_all(dialect.quote, "", literal=True).str.split(dialect.separator)
    return records.with_columns(pl.col("cells").fill_null(cells))


def parse_plain_lines(
    lines: pl.Series, names: Sequence[str], dialect: Dialect, number_names: Collection[str]
) -> pl.DataFrame:
    """Return the String columns `names` of the plain `lines`, each of which has a cell for every name.

    The columns in `number_names` are Float64 instead, if all their cells are empty or plain finite numbers.
    """
    # The leading empty line keeps Polars from taking the first bytes for a compression format's signature.
    data = pl.concat([pl.Series([""]), lines]).str.join("\n").cast(pl.Binary).item()

    def parse_columns(float_names: Collection[str]) -> pl.DataFrame:
        return pl.read_csv(
            data,
            has_header=False,
            skip_lines=1,
            separator=dialect.separator,
            quote_char=dialect.quote,
            schema={name: pl.Float64 if name in float_names else pl.String for name in names},
            empty_string_is_null=False,
        )

    if number_names:
        with suppress(pl.exceptions.ComputeError):
            frame = parse_columns(number_names)
            if all(math.isfinite(frame[name].sum()) for name in number_names):
                return frame
    return parse_columns(())


def _check_line_lengths(lines: pl.Series, line_number: int) -> None:
    if not (lines.str.len_bytes() > MAX_LINE_CHARACTERS).any():  # faster than counting characters
        return
    for index in (lines.str.len_chars() > MAX_LINE_CHARACTERS).arg_true():
        raise InputError(f"Row {line_number + index} has over {MAX_LINE_CHARACTERS:,} characters.")
