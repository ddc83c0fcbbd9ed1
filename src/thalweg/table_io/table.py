"""An opened table, read in batches so that memory use does not depend on its length."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from thalweg.support.formatting import format_count, format_list
from thalweg.table_io.dialects import Dialect
from thalweg.table_io.header import HeaderLayout
from thalweg.table_io.options import ReadOptions
from thalweg.table_io.row_filter import SkipReason


@dataclass(frozen=True)
class RowBatch:
    """Consecutive data rows of a table, not yet parsed."""

    cells: pl.DataFrame
    row_numbers: pl.Series  # of each row of `cells`; they continue from one sheet to the next
    records: pl.DataFrame | None = None  # of text: every record, data or not; see `iterate_record_blocks`
    numbers: Mapping[str, pl.Series] = field(default_factory=dict)  # of a sheet: the cells that are numbers


class BatchReader(Protocol):
    def __call__(self, number_names: Collection[str] = (), /) -> Iterator[RowBatch]:
        """Yield a table's batches. A text column in `number_names` may come as Float64, which is faster."""


@dataclass(frozen=True)
class TableSource:
    """An opened table. Each call of `iterate_batches` reads it from the start."""

    name: str  # for messages
    names: tuple[str, ...]  # of the columns
    iterate_batches: BatchReader
    options: ReadOptions = field(default_factory=ReadOptions)
    dialect: Dialect | None = None  # of delimited text
    layout: HeaderLayout | None = None  # of delimited text
    notes: list[str] = field(default_factory=list)  # messages for the user; reading appends to them
    in_memory: bool = False
    is_sheet: bool = False
    percent_columns: frozenset[str] = frozenset()  # of a sheet: those that display fractions as percentages
    utc_offsets: Mapping[str, int] = field(default_factory=dict)  # of a pandas frame's columns, in minutes
    sheet_offsets: Mapping[str, int] = field(default_factory=dict)  # added to each sheet's own row numbers
    # The status words and sentinel codes read so far, by column name and then by cell.
    missing_counts: dict[str, Counter[str]] = field(default_factory=dict)
    # These are keyed by row number, so that a second pass over the table counts nothing twice.
    _skipped_rows: dict[SkipReason, set[int]] = field(default_factory=dict)
    _missing_by_batch: dict[str, dict[int, Counter[str]]] = field(default_factory=dict)
    _notes_by_topic: dict[object, str] = field(default_factory=dict)

    @property
    def has_header(self) -> bool:
        return self.layout is None or self.layout.header_row is not None

    @property
    def separator(self) -> str:
        return self.dialect.separator if self.dialect else ","

    @property
    def duplicate_names(self) -> frozenset[str]:
        return self.layout.duplicate_names if self.layout else frozenset()

    def split_row_number(self, row_number: int) -> tuple[str | None, int]:
        """Return the sheet of the row `row_number`, if several are read together, and its number there."""
        for sheet, offset in reversed(list(self.sheet_offsets.items())):
            if row_number > offset:
                return sheet, row_number - offset
        return None, row_number

    def locate_row(self, row_number: int) -> str:
        """Return the start of a message about the row `row_number`, such as `Row 7 of log.csv`."""
        sheet, number = self.split_row_number(row_number)
        return f"Row {number} of {'' if sheet is None else f'the sheet {sheet!r} of '}{self.name}"

    def add_note(self, message: str, topic: object = None) -> None:
        """Append `message` to `notes`, unless it is there already. It replaces an earlier one on `topic`."""
        if topic is not None:
            if self._notes_by_topic.get(topic) in self.notes:
                self.notes.remove(self._notes_by_topic[topic])
            self._notes_by_topic[topic] = message
        if message not in self.notes:
            self.notes.append(message)

    def record_skipped_rows(self, reasons: Mapping[int, SkipReason]) -> None:
        """Note the rows in `reasons`, which maps their numbers to why they are not data."""
        for row, reason in reasons.items():
            self._skipped_rows.setdefault(reason, set()).add(row)
        for reason in dict.fromkeys(reasons.values()):
            rows = sorted(self._skipped_rows[reason])
            subject = f"row{'s' * (len(rows) > 1)} {format_list(rows)}"
            subject = format_count(len(rows), "row") if self.sheet_offsets else subject
            self.add_note(f"Skipped {subject}: {reason}.", reason)

    def record_missing(self, name: str, first_row: int, counts: Counter[str]) -> None:
        """Note the `counts` of status words or codes in the column `name`, in the batch from `first_row`."""
        batches = self._missing_by_batch.setdefault(name, {})
        earlier_counts = batches.setdefault(first_row, Counter())
        total = self.missing_counts.setdefault(name, Counter())
        total += counts - earlier_counts
        earlier_counts |= counts
        cells = format_list([cell for cell, _ in total.most_common()])
        self.add_note(f"Read {format_count(total.total(), 'cell')} of {name!r} as missing: {cells}.", (name,))
