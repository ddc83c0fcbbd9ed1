"""Loading the sheets of a workbook as blocks of records."""

import datetime
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import polars as pl

from thalweg.support.errors import InputError, require_within_limit
from thalweg.support.formatting import format_argument
from thalweg.table_io.column_names import NameIndex
from thalweg.table_io.containers import load_bytes
from thalweg.table_io.limits import MAX_COLUMNS, MAX_SHEET_CELLS, MAX_SHEET_SPARSITY, MAX_WORKBOOK_BYTES

_CSV_HINT = "Save its table as CSV."
_UNCHECKED_SHEET_CELLS = 2_000_000
_XML_BLOCK_BYTES = 1 << 22
_FILLED_CELL = re.compile(rb'c (?:[a-z]="\w+" )*?r="([A-Z]+)([0-9]+)"[^>]*(?<!/)>(?!</)')
_BUILT_IN_PERCENT_FORMATS = ("9", "10")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass(frozen=True)
class Sheet:
    """`records` is as in `iterate_record_blocks`, and has the cells that are numbers in columns 0, 1, ..."""

    records: pl.DataFrame
    percent_columns: frozenset[int]  # the indices of the columns that display fractions as percentages


def _format_cell(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell)


def _build_records(rows: Sequence[Sequence[object]]) -> pl.DataFrame:
    """The text is for finding the header and for writing the table. Numbers are not read from it."""
    numbers, texts = {}, {}
    for index, cells in enumerate(zip(*rows, strict=True)):
        values = pl.Series([cell if type(cell) in (float, int) else None for cell in cells], dtype=pl.Float64)
        others = [None if type(cell) in (float, int) else _format_cell(cell) for cell in cells]
        numbers[str(index)] = values
        texts[str(index)] = (
            values.cast(pl.String).str.strip_suffix(".0").fill_null(pl.Series(others, dtype=pl.String))
        )
    text = pl.all()
    quoted = '"' + text.str.replace_all('"', '""', literal=True) + '"'
    fields = pl.DataFrame(texts).select(
        pl.when(text.str.contains('[,"\r\n]')).then(quoted).otherwise(text).name.keep()
    )
    return pl.DataFrame(texts).select(
        row=pl.int_range(1, len(rows) + 1),
        raw_line=fields.select(pl.concat_str(text, separator=",")).to_series(),
        cells=pl.concat_list(text),
        **numbers,
    )


def _to_column_index(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


class Workbook:
    """The workbook at `path`."""

    def __init__(self, path: Path) -> None:
        from python_calamine import CalamineWorkbook

        self.path, content = path, load_bytes(path)
        with self._wrap_errors():
            self._archive = zipfile.ZipFile(content) if zipfile.is_zipfile(content) else None
            if self._archive and sum(m.file_size for m in self._archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"{path} unzips to over {MAX_WORKBOOK_BYTES >> 20:,} MB. {_CSV_HINT}")
            self._check_ods_extents()
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(content.getvalue()))
            self._members, self._percent_styles = self._map_sheet_members(), self._find_percent_styles()

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        from python_calamine import CalamineError

        try:
            yield
        except (
            CalamineError,
            zipfile.BadZipFile,
            NotImplementedError,
            UnicodeError,
            ElementTree.ParseError,
        ) as error:
            raise InputError(f"{self.path} is not a valid workbook ({error}). {_CSV_HINT}") from None

    def _find_elements(self, member: str, pattern: str) -> list[Any]:
        """Return the elements that match `pattern` in the xlsx part `member`; none in other formats."""
        if self._archive is None or member not in self._archive.namelist():
            return []
        return ElementTree.fromstring(self._archive.read(member)).findall(pattern)

    def _map_sheet_members(self) -> dict[str, str]:
        targets = {
            e.get("Id"): e.get("Target", "") for e in self._find_elements("xl/_rels/workbook.xml.rels", "*")
        }
        return {
            sheet.get("name"): "xl/" + targets.get(value, "").removeprefix("/").removeprefix("xl/")
            for sheet in self._find_elements("xl/workbook.xml", "{*}sheets/*")
            for key, value in sheet.items()
            if key.endswith("}id")
        }

    def _find_percent_styles(self) -> list[str]:
        format_ids = {*_BUILT_IN_PERCENT_FORMATS}
        for element in self._find_elements("xl/styles.xml", "{*}numFmts/*"):
            if "%" in re.sub(
                r'"[^"]*"|[\\_*].', "", element.get("formatCode", "")
            ):  # a quoted % does not scale
                format_ids.add(element.get("numFmtId"))
        styles = self._find_elements("xl/styles.xml", "{*}cellXfs/*")
        return [str(index) for index, style in enumerate(styles) if style.get("numFmtId") in format_ids]

    def list_sheets(self, requested_name: str | None) -> list[str]:
        """Return the name that matches `requested_name`, or those of all visible sheets if it is None."""
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        if requested_name is not None:
            if (name := NameIndex(self._book.sheet_names).get(requested_name)) is None:
                names = ", ".join(self._book.sheet_names)
                raise InputError(f"{self.path} has no sheet {requested_name!r}. It has {names}.")
            return [name]
        sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        visible = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible]
        if not visible:
            raise InputError(f"{self.path} has no visible sheet. Select one with {format_argument('sheet')}.")
        return visible

    def _check_extent(self, name: str, row_count: int, column_count: int, filled_count: int) -> None:
        limit = min(MAX_SHEET_CELLS, _UNCHECKED_SHEET_CELLS + MAX_SHEET_SPARSITY * filled_count)
        if row_count * column_count > limit:
            raise InputError(
                f"The sheet {name!r} of {self.path} reaches row {row_count:,} and column {column_count:,}; "
                f"the limit for it is {limit:,} cells. Delete any stray cell, or save its table as CSV."
            )

    def _check_ods_extents(self) -> None:
        """Check the sheets of an ods file, all of which calamine allocates when it opens the file."""
        if self._archive is None or "content.xml" not in self._archive.namelist():
            return
        row_number = row_count = column_count = filled_count = 0
        for _, element in ElementTree.iterparse(self._archive.open("content.xml")):
            if element.tag == f"{_ODS_TABLE}table-row":
                row_number += int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
                column_number = 0
                for cell in element:
                    column_number += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
                    if cell.get(_ODS_VALUE_TYPE):
                        row_count, column_count = row_number, max(column_count, column_number)
                        filled_count += 1
                element.clear()
            elif element.tag == f"{_ODS_TABLE}table":
                self._check_extent(
                    element.get(f"{_ODS_TABLE}name", ""), row_count, column_count, filled_count
                )
                row_number = row_count = column_count = filled_count = 0

    def _scan_sheet(self, name: str) -> frozenset[int]:
        """Check an xlsx sheet's extent, for which calamine allocates at once. Return its percent columns."""
        if self._archive is None or self._members.get(name) not in self._archive.namelist():
            return frozenset()
        filled_counts: Counter[bytes] = Counter()
        percent_counts: Counter[bytes] = Counter()
        styles, row_count = "|".join(self._percent_styles).encode(), 0
        percent_cell = re.compile(rb'c (?=[^>]*\bs="(?:%b)")[^>]*\br="([A-Z]+)[^>]*(?<!/)>' % styles)
        with self._archive.open(self._members[name]) as file:
            remainder = b""
            while block := file.read(_XML_BLOCK_BYTES):
                block, _, remainder = (
                    (remainder + block).rpartition(b">") if b">" in block else (b"", b"", b"")
                )
                if references := _FILLED_CELL.findall(block + b">"):
                    letters, rows = zip(*references, strict=True)
                    filled_counts.update(letters)
                    row_count = max(row_count, *map(int, set(rows)))
                percent_counts.update(percent_cell.findall(block + b">") if styles else ())
        column_count = 1 + max(map(_to_column_index, filled_counts), default=0)
        self._check_extent(name, row_count, column_count, filled_counts.total())
        return frozenset(
            _to_column_index(c) for c, count in percent_counts.items() if 2 * count >= filled_counts[c] - 2
        )

    def load_sheet(self, name: str) -> Sheet | None:
        """Return the sheet `name`, from cell A1, or None if it is empty. Raise InputError if too large."""
        with self._wrap_errors():
            percent_columns = self._scan_sheet(name)
            sheet = self._book.get_sheet_by_name(name, load_merged_cells=False)
            if sheet.end is None:
                return None
            row_count, column_count = sheet.end[0] + 1, sheet.end[1] + 1
            filled_count = sheet.height * sheet.width
            if not self._members and _UNCHECKED_SHEET_CELLS < row_count * column_count <= MAX_SHEET_CELLS:
                # xls and xlsb are not scanned, so their check precedes only the conversion to records.
                filled_count = sum(len(row) - row.count("") for row in sheet.iter_rows())
            self._check_extent(name, row_count, column_count, filled_count)
            require_within_limit(column_count, MAX_COLUMNS, f"columns in {self.path} (sheet {name!r})")
            return Sheet(_build_records(sheet.to_python(skip_empty_area=False)), percent_columns)
