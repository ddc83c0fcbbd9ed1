"""Finding the rows among a table's data that are not data: comments, summaries, footers and the like."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

import polars as pl

from thalweg.table_io.cell_kinds import CellKind, classify_cell
from thalweg.table_io.labels import CategoryIndex
from thalweg.table_io.summary_rows import SUMMARY_LABEL_PATTERN, is_summary_label

TAIL_RECORDS = 200  # searched for footers
_MAX_TRAILING_RECORDS = 30  # more than these are an error, since they may be another table
_MAX_FOOTER_RECORDS = 10  # after a blank line
_COMMENT_START = re.compile("[#%;]|//")
_MAX_CODE_COUNT = 12


class SkipReason(StrEnum):
    """Why rows were skipped, as the note for the user says it."""

    REPEATED_HEADER = "the header is repeated there"
    COMMENT = "comments or remarks"
    SUMMARY = "totals or statistics"
    FOOTER = "text outside the table"
    TRUNCATED = "the last line is incomplete"


def exclude_code_column(value_columns: frozenset[int], records: Sequence[Sequence[str]]) -> frozenset[int]:
    """Return `value_columns`, without the first if it has codes such as 1, 2, 3 and Max in `records`."""
    counts = Counter(record[0] for record in records if any(record[1:]))
    if len(counts) > _MAX_CODE_COUNT:
        return value_columns
    labels = [cell for cell, count in counts.items() if count > 1 and classify_cell(cell) == CellKind.TEXT]
    has_codes = labels and not any(is_summary_label(label, include_statistics=False) for label in labels)
    return value_columns - {0} if has_codes else value_columns


@dataclass(frozen=True)
class RowFilter:
    """Classifies records by the structure of their table."""

    min_cell_count: int
    value_columns: Collection[int]
    labels: Sequence[str] = ()  # known categories; a row that starts with one is not a summary
    header_lines: Sequence[str] = ()  # the raw header, and the rows of units below it

    def select_candidates(self) -> pl.Expr:
        """Return a fast test for the records of several cells that may be skipped before the tail."""
        labels = f"|{SUMMARY_LABEL_PATTERN}" if 0 in self.value_columns else ""
        line = pl.col("raw_line")
        return line.str.contains(f"^[ \"']*(?:{_COMMENT_START.pattern}{labels})") | line.is_in(
            list(self.header_lines)
        )

    def _classify_anywhere(self, line: str, cells: Sequence[str]) -> SkipReason | None:
        if line in self.header_lines:
            return SkipReason.REPEATED_HEADER
        is_value_expected = 0 in self.value_columns
        if _COMMENT_START.match(cells[0]) and classify_cell(cells[0]) == CellKind.TEXT:
            has_values = any(classify_cell(cell) == CellKind.VALUE for cell in cells[1:])
            # In a text column, #12 may be a label.
            is_prose = not has_values and (cells[0][1:2] in " /" or not any(cells[1:]))
            if is_value_expected or len(cells) < self.min_cell_count or (self.value_columns and is_prose):
                return SkipReason.COMMENT
        if is_value_expected and is_summary_label(cells[0]):
            return SkipReason.SUMMARY
        is_lone_text = len(cells) == 1 < self.min_cell_count and classify_cell(cells[0]) == CellKind.TEXT
        return SkipReason.COMMENT if is_lone_text and is_value_expected and cells[0][:1].isalpha() else None

    def _classify_trailing(
        self, cells: Sequence[str], other_labels: Sequence[str], is_detached: bool
    ) -> SkipReason | None:
        """`other_labels` are the cells near the first filled one of `cells`, in its column.

        `is_detached` means that a blank line is not far above.
        """
        filled = [(column, cell) for column, cell in enumerate(cells) if cell]
        if not filled or classify_cell(filled[0][1]) != CellKind.TEXT:
            return None
        (column, label), is_short = filled[0], len(cells) < self.min_cell_count
        is_misplaced = column in self.value_columns
        if is_misplaced and any(map(is_summary_label, label.split()[:2])):  # `Total (kWh)`, `Daily Max`
            return SkipReason.SUMMARY
        if is_summary_label(label):
            # Max alone may be a name or a mode of operation.
            lacks_labels = any(not cell and i not in self.value_columns for i, cell in enumerate(cells))
            has_evidence = is_detached or lacks_labels or any(map(is_summary_label, other_labels))
            is_category = label in other_labels or CategoryIndex(self.labels).get(label)
            if is_misplaced or (not is_category and (has_evidence or is_summary_label(label, False))):
                return SkipReason.SUMMARY
        has_values = any(classify_cell(cell) == CellKind.VALUE for _, cell in filled)
        is_sparse = 2 * len(filled) <= self.min_cell_count
        if is_short and (not has_values or is_detached or is_misplaced or label.endswith(":")):
            return SkipReason.FOOTER
        if is_misplaced and self.min_cell_count > 1 and (is_sparse or not has_values):
            return SkipReason.FOOTER
        is_lone_text = len(filled) == 1 and label not in other_labels and (is_misplaced or " " in label)
        return SkipReason.FOOTER if is_detached and is_lone_text and self.value_columns else None

    def _classify_tail(
        self, tail: pl.DataFrame, skipped: dict[int, SkipReason], may_be_truncated: bool
    ) -> None:
        """Add the records that end `tail` and are not data to `skipped`. The first record is always data."""
        rows, cell_lists = tail["row"].to_list(), tail["cells"]
        for index in range(len(rows) - 1, max(len(rows) - 1 - _MAX_TRAILING_RECORDS, 0), -1):
            if rows[index] in skipped:
                continue
            cells = [cell.strip() for cell in cell_lists[index]]
            first_index = max(index - _MAX_FOOTER_RECORDS, 0)
            is_detached = rows[index] - rows[first_index] > index - first_index
            column = next((column for column, cell in enumerate(cells) if cell), 0)
            labels = []
            if classify_cell(cells[column]) == CellKind.TEXT:
                labels = ["".join(record[column : column + 1]).strip() for record in cell_lists.to_list()]
            reason = self._classify_trailing(cells, labels[:index] + labels[index + 1 :], is_detached)
            if reason is None and may_be_truncated and len(cells) < self.min_cell_count:
                reason, may_be_truncated = SkipReason.TRUNCATED, False
            if reason is None:
                return
            skipped[rows[index]] = reason

    def find_skipped_rows(
        self,
        records: pl.DataFrame,
        candidates: pl.DataFrame,
        is_last: bool,
        fill_cells: Callable[[pl.DataFrame], pl.DataFrame] = lambda records: records,
    ) -> dict[int, SkipReason]:
        """Return the reason to skip each of the non-blank `records` that is not data, by row number.

        candidates: the records that `select_candidates` selects, and those of a single cell.
        is_last: whether `records` end the table.
        fill_cells: fills in the null `cells` of the few records that are classified.
        """
        skipped: dict[int, SkipReason] = {}
        header_rows = []
        candidate_rows = (
            fill_cells(candidates)["row", "raw_line", "cells"].iter_rows() if len(candidates) else ()
        )
        for row, line, cells in candidate_rows:
            if reason := self._classify_anywhere(line, [cell.strip() for cell in cells]):
                skipped[row] = reason
                header_rows += [row] if line in self.header_lines[:1] else []
        for row in header_rows:  # the footer of one export, and the titles of the next
            end = records["row"].search_sorted(row)
            self._classify_tail(fill_cells(records[max(end - TAIL_RECORDS, 0) : end]), skipped, False)
        if is_last:
            self._classify_tail(fill_cells(records.tail(TAIL_RECORDS)), skipped, True)
        return skipped
