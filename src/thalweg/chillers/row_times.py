"""Combines the time columns of a table of loads into one timestamp per row. `table_io` parses the cells."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from thalweg.chillers.units import DURATION
from thalweg.support.types import Floats
from thalweg.table_io.date_text import COMMON_YEAR, LEAP_YEAR
from thalweg.table_io.dates import find_implied_times, parse_dates
from thalweg.table_io.reader import read_columns
from thalweg.table_io.sources import RowBatch, TableSource

HOURS_PER_DAY = 24
_INTERVAL_PATTERNS = [
    rf"(?i)^({instant}) ?(?:[-\u2013\u2014]|to) ?({instant})$"
    for instant in (r".*\d:\d\d(?: ?[ap]m)?", r"\d{4}")
]
_UTC_OFFSET_PATTERN = r"^\d{4}-\d\d-\d\d[T ][\d:.]+-\d\d:\d\d$"
_ENERGYPLUS_PATTERN = r"^(\d\d?)/(\d\d?)\s+(\d\d?:\d\d(?::\d\d)?)$"
_HHMM_PATTERN = r"^([01]\d|2[0-4])([0-5]\d)$"
_FIELD_PATTERNS = {
    "year": "year|yr",
    "month": "month|mo",
    "day": "day( of (the )?(month|year))?|doy",
    "minute": "minutes?|min",
    "second": "seconds?|sec",
}
CALENDAR_FIELD_PATTERN = "|".join(_FIELD_PATTERNS.values())
"""Matches the normalised name of a column that holds one field of a date or of a time of day."""
_END_NAME_PATTERN = r"\b(end|to|until|stop)\b"


class RowTimes(NamedTuple):
    hours: Floats
    """Each row's timestamp, or NaN. It counts from 1970 if `has_dates`."""
    has_dates: bool
    end_hours: Floats | None = None
    """Each row's end, if the table states intervals."""
    marks_end: bool = False
    """Whether a timestamp is the end of its row, as in EnergyPlus's output."""


class _TimeColumns:
    """The parsed time columns that describe one instant per row."""

    def __init__(self, batch: RowBatch, words: Mapping[str, str], table: TableSource) -> None:
        self._words = words
        self.timestamps: list[Floats] = []
        """In hours since 1970. A time of day without a date lies on the first day."""
        self.numbers: dict[str, Floats] = {}
        source = replace(table, names=tuple(batch.cells.columns), iterate_batches=lambda *_: iter([batch]))
        parsed = read_columns(source, dict.fromkeys(batch.cells.columns))
        self._units = parsed.units
        implied = find_implied_times(parsed.frame)
        for name, column_type in parsed.column_types.items():
            days = parsed.frame[name] if column_type == "date" else implied.get((name,))
            if days is not None and days.count():
                self.timestamps.append(HOURS_PER_DAY * days.to_numpy())
            elif column_type == "number" and parsed.frame[name].count():
                self.numbers[name] = parsed.frame[name].to_numpy()

    def _get_field(self, field: str) -> Floats | None:
        names = (name for name in self.numbers if re.fullmatch(_FIELD_PATTERNS[field], self._words[name]))
        return next((self.numbers[name] for name in names), None)

    def _compute_calendar_hours(self) -> Floats | None:
        """Return the dates in the year, month and day columns. Without a month, days count from zero."""
        year, month, day = map(self._get_field, ("year", "month", "day"))
        if month is None or day is None:
            return None if day is None else HOURS_PER_DAY * day
        if year is None:
            year = np.full(len(day), LEAP_YEAR if ((month == 2) & (day == 29)).any() else COMMON_YEAR)
        fields = pl.DataFrame([year, month, day], orient="col").cast(pl.Int64, strict=False)
        text = fields.select(pl.concat_str(pl.all(), separator="-")).to_series()
        hours: Floats = HOURS_PER_DAY * parse_dates(text, None).to_numpy()
        return hours

    def _convert_to_hours(self, name: str, dates: Floats | None) -> Floats | None:
        """Return the number column `name` as hours since `dates`, or None if its meaning is ambiguous."""
        values, words = self.numbers[name], self._words[name]
        known = values[np.isfinite(values)]
        unit = DURATION.find_unit(self._units.get(name) or words.rpartition(" ")[2])
        is_hour = re.search(r"\b(hour|hr)\b", words) or (self._units.get(name) or "").startswith("h:mm")
        is_hhmm = (
            known.max() > HOURS_PER_DAY and not ((known % 1 > 0) | (known % 100 > 59) | (known > 2400)).any()
        )
        if not (is_hour or unit):
            if dates is None or not is_hhmm or known.max() < 100:  # 1 to 48 may number half hours
                return None
        elif not is_hour or not is_hhmm or np.median(abs(np.diff(known, append=known[-1] + 1))) <= 1:
            hours: Floats = unit.to_base(values) if unit else values
            if dates is None or np.nanmax(hours) <= HOURS_PER_DAY:
                return hours
            offsets: Floats = hours - dates  # an hour of the year, beside its date
            if not np.nanmax(offsets) - np.nanmin(offsets) <= HOURS_PER_DAY:
                return None
            return hours - dates - np.nanmin(offsets)
        return None if dates is None else values // 100 + values % 100 / 60

    def combine_columns(self) -> RowTimes | None:
        """Return the rows' timestamps, or None if no column gives them."""
        clocks = [hours for hours in self.timestamps if np.nanmax(abs(hours)) <= HOURS_PER_DAY]
        dated = [hours for hours in self.timestamps if np.nanmax(abs(hours)) > HOURS_PER_DAY]
        dates = (
            max(dated, key=lambda hours: len(np.unique(hours))) if dated else self._compute_calendar_hours()
        )
        has_dates = bool(dated) or (dates is not None and self._get_field("month") is not None)
        if dates is not None and np.nan_to_num(dates % HOURS_PER_DAY).any():
            return RowTimes(dates, has_dates)
        if not clocks:
            names = [
                name for name in self.numbers if not re.fullmatch(CALENDAR_FIELD_PATTERN, self._words[name])
            ]
            names.sort(key=lambda name: "hour" not in self._words[name])
            clocks = [hours for name in names if (hours := self._convert_to_hours(name, dates)) is not None]
            for field, per_hour in ("minute", 60), ("second", 3600):
                if (values := self._get_field(field)) is not None:
                    clocks = [(clocks[0] if clocks else 0.0) + values / per_hour]
        if dates is not None:
            return RowTimes(dates + clocks[0] if clocks else dates, has_dates)
        return RowTimes(_unwrap_midnight(clocks[0]), False) if clocks else None


def _unwrap_midnight(hours: Floats) -> Floats:
    """Add a day to times of day wherever they move against their prevailing direction."""
    is_known = np.isfinite(hours)
    steps = np.diff(hours[is_known])
    if not len(steps) or np.nanmax(hours) > HOURS_PER_DAY + 1:
        return hours
    is_forward = np.where(abs(steps) > HOURS_PER_DAY / 2, -steps, steps) >= 0
    direction = 1 if 2 * is_forward.sum() >= len(steps) else -1
    unwrapped = hours.copy()
    unwrapped[is_known] += direction * HOURS_PER_DAY * np.cumsum([0, *(direction * steps < 0)])
    return unwrapped


def _matches_all(text: pl.Series, pattern: str) -> bool:
    return bool(text.count() and text.str.contains(pattern).all())


def _insert_colon(text: pl.Series) -> pl.Series:
    """Write 0800 as 08:00. Only a leading zero distinguishes such a column from one of numbers."""
    is_hhmm = _matches_all(text, _HHMM_PATTERN) and text.str.starts_with("0").any()
    return text.str.replace(_HHMM_PATTERN, "${1}:${2}") if is_hhmm else text


def _insert_year(text: pl.Series) -> pl.Series:
    """Write EnergyPlus's 07/17 01:00:00 with a year, which advances from December to January."""
    month = text.str.extract(_ENERGYPLUS_PATTERN, 1).cast(pl.Int64)
    first_year = LEAP_YEAR if text.str.contains(r"^0?2/29").any() else COMMON_YEAR
    year = first_year + (month.diff() == -11).fill_null(False).cum_sum()
    return (year.cast(pl.String) + text.str.replace(_ENERGYPLUS_PATTERN, "-${1}-${2} ${3}")).alias(text.name)


def parse_row_times(batch: RowBatch, words: Mapping[str, str], table: TableSource) -> RowTimes | None:
    """Return the times in the columns of `batch`, which come from `table`, or None if they give none.

    `words` maps each column's name to its normalised form.
    """
    starts, ends, marks_end = list[pl.Series](), list[pl.Series](), False
    for column in batch.cells:
        is_end = batch.cells.width > 1 and re.search(_END_NAME_PATTERN, words[column.name])
        if column.dtype == pl.String:
            column = column.str.strip_chars().replace("", None)
            if _matches_all(column, _ENERGYPLUS_PATTERN) and words[column.name] == "date time":
                column, marks_end = _insert_year(column), True
            for pattern in _INTERVAL_PATTERNS:
                if _matches_all(column, pattern) and not _matches_all(column, _UTC_OFFSET_PATTERN):
                    ends.append(_insert_colon(column.str.extract(pattern, 2)))
                    column = column.str.extract(pattern, 1)
            column = _insert_colon(column)
        (ends if is_end else starts).append(column)

    def combine_columns(columns: list[pl.Series]) -> RowTimes | None:
        if not columns:
            return None
        return _TimeColumns(
            RowBatch(pl.DataFrame(columns), batch.row_numbers), words, table
        ).combine_columns()

    start, end = combine_columns(starts), combine_columns(ends)
    if start is None or end is None:
        return start._replace(marks_end=marks_end) if start else end and end._replace(marks_end=True)
    durations = end.hours - start.hours
    if not (start.has_dates and end.has_dates):
        if not np.nan_to_num(start.hours % HOURS_PER_DAY).any():  # a date, and the time at which a row ends
            return RowTimes(start.hours + (end.hours - 1e-9) % HOURS_PER_DAY, start.has_dates, marks_end=True)
        durations = HOURS_PER_DAY - (-durations.round(6)) % HOURS_PER_DAY
    return start._replace(end_hours=start.hours + durations)
