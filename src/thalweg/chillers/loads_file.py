"""Reads a table of loads, weather and availability as periods."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from thalweg.chillers.load_columns import QUANTITY_ROLES, LoadColumns
from thalweg.chillers.plant import Plant, describe_implausible_temperature
from thalweg.chillers.row_durations import UNTIL_NEXT, RowDurations, compute_row_durations
from thalweg.chillers.row_times import parse_row_times
from thalweg.chillers.schedule_result import Period
from thalweg.chillers.units import DURATION, PRICE
from thalweg.support.errors import InputError
from thalweg.support.files import PathLike
from thalweg.support.formatting import format_argument, format_list
from thalweg.support.types import Bools, Floats
from thalweg.table_io.options import ReadOptions
from thalweg.table_io.reader import ParsedTable, read_columns
from thalweg.table_io.schema_inference import infer_column_formats, scan_column_formats
from thalweg.table_io.sources import RowBatch, TableSource, open_table
from thalweg.table_io.summary_rows import find_total_rows

MAX_ROWS = 1_000_000
_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "y", "on", "available"), True),
    **dict.fromkeys(("0", "false", "no", "n", "off", "unavailable"), False),
}
_ROLE_CONDITIONS = {"condenser": "condenser", "wet_bulb": "condenser", "supply": "supply"}
"""The condition that each temperature column determines."""
_HOURS_NAME_PATTERN = r"\b(hours|hrs|minutes|mins|days)\b|^(run|running|operating) ?time|^h$"
"""Matches the normalised name of a column of lengths of time, such as the hours of each load bin."""


@dataclass(frozen=True)
class LoadProfile:
    table: TableSource
    periods: list[Period]
    decimal_separator: str
    start_days: Floats | None
    """Each row's start in days since 1970, if every row has a date."""


def read_loads(
    path: PathLike,
    plant: Plant,
    options: ReadOptions | None = None,
    unavailable: Sequence[str] = (),
    row_duration: str | None = None,
    **default_temperatures: float,
) -> LoadProfile:
    """Read the table at `path`, with `options`, as periods for `plant`.

    The chillers in `unavailable` are so in every row. `default_temperatures`, named as in `Plant.conditions`,
    apply if the table lacks their columns. A row with a missing or invalid value has an `error_reason`.
    `row_duration` is a duration with its unit, or `UNTIL_NEXT`; it overrides the table's times.
    """
    table = open_table(path, options, skip_summary_rows=True)
    columns = LoadColumns(table, plant)
    batch = _collect_rows(table)
    collected = replace(table, iterate_batches=lambda *_: iter([batch]))
    _ignore_unitless_price(columns, plant, collected)
    parsed = read_columns(collected, columns.required_types)
    frame, row_numbers = parsed.frame, batch.row_numbers.to_list()
    values = {
        role: _convert_to_base_unit(role, frame[name], unit_symbol, parsed.units[name], table)
        for role, (name, unit_symbol) in columns.quantities.items()
    }
    if "condenser" in values or "wet_bulb" in values:
        default_temperatures.pop("condenser", None)
        default_temperatures.pop("wet_bulb", None)
    if "condenser" in values and plant.tower_approach is None:
        values.pop("wet_bulb", None)
    for role, condition in _ROLE_CONDITIONS.items():
        if not plant.needs_condition(condition):
            values.pop(role, None)
    time_words = _find_time_columns(columns, collected)
    is_total = _find_totals(parsed, batch, columns.quantities["load"].name, list(time_words), table)
    stated = _get_stated_durations(values.pop("duration", None), row_duration, is_total, table)
    durations = _read_durations(batch, time_words, columns.others, ~is_total, stated, table)
    _check_row_sequence(table, plant, row_numbers, durations)
    used_names = {column.name for role, column in columns.quantities.items() if role in (*values, "duration")}
    used_names.update(filter(None, [columns.unavailable_list]), columns.availability.values(), time_words)
    if ignored_names := [name for name in table.names if name not in used_names]:
        table.add_note(f"Did not use {format_list(ignored_names)}.")

    periods = []
    timings = zip(durations.hours.tolist(), durations.follows_gap.tolist(), strict=True)
    for index, (row_number, cells) in enumerate(zip(row_numbers, frame.iter_rows(named=True), strict=True)):
        if is_total[index]:
            periods.append(Period(None, 0.0, "The row holds totals."))
            continue
        hours, follows_gap = next(timings)
        row = {role: column[index] for role, column in values.items()}
        location = table.locate_row(row_number)
        row_unavailable = [*unavailable, *_parse_unavailable(cells, columns, plant, location)]
        if "condenser" in row and "wet_bulb" in row:
            del row["condenser" if row["condenser"] is None else "wet_bulb"]
        missing_columns = [columns.quantities[role].name for role, value in row.items() if value is None]
        missing_columns += [name for name in columns.availability.values() if cells[name] is None]
        if math.isnan(hours):
            hours, missing_columns = 0.0, [*missing_columns, columns.quantities["duration"].name]
        row_price = row.pop("price", None)
        if error_reason := _describe_row_error(row, hours, missing_columns):
            periods.append(Period(None, max(hours, 0.0), error_reason, row_price, follows_gap))
        else:
            conditions = plant.conditions(**default_temperatures | row, unavailable=row_unavailable)
            periods.append(Period(conditions, hours, price=row_price, follows_gap=follows_gap))
    formats = infer_column_formats(collected, columns.required_types)
    separator = "," if any(column_format.decimal == "," for column_format in formats.values()) else "."
    start_days = None if is_total.any() else durations.start_days
    return LoadProfile(table, periods, (options and options.decimal) or separator, start_days)


def _collect_rows(table: TableSource) -> RowBatch:
    """Return all rows of `table` as one batch."""
    batches, row_count = [], 0
    for batch in table.iterate_batches():
        batches.append(replace(batch, records=None))
        row_count += len(batch.cells)
        if row_count > MAX_ROWS:
            raise InputError(f"{table.name} has over {MAX_ROWS:,} rows. Split it.")
    if not row_count:
        raise InputError(f"{table.name} has no rows of data.")
    cells = pl.concat([batch.cells for batch in batches], how="vertical_relaxed")
    typed_names = [name for name in table.names if all(name in batch.numbers for batch in batches)]
    numbers = {name: pl.concat([batch.numbers[name] for batch in batches]) for name in typed_names}
    return RowBatch(cells, pl.concat([batch.row_numbers for batch in batches]), numbers=numbers)


def _ignore_unitless_price(columns: LoadColumns, plant: Plant, table: TableSource) -> None:
    """Unless `plant` depends on prices, a column such as `tariff` may hold anything."""
    price = columns.quantities.get("price")
    if price is None or price.unit_symbol or plant.store or plant.has_start_costs:
        return
    if not PRICE.find_unit(scan_column_formats(table, {price.name: None})[price.name].unit or ""):
        table.add_note(f"To use {price.name!r} as the price, name it with its unit, as in 'price_per_kwh'.")
        del columns.quantities["price"]


def _find_time_columns(columns: LoadColumns, table: TableSource) -> dict[str, str]:
    """Return the columns that are named as times and, unless one holds dates, the others that do."""
    if any(re.search("date|stamp", words) for words in columns.times.values()):
        return columns.times
    formats = scan_column_formats(replace(table, notes=[]), dict.fromkeys(columns.others))
    dated = {name: words for name, words in columns.others.items() if formats[name].column_type == "date"}
    return columns.times | dated


def _find_totals(
    parsed: ParsedTable, batch: RowBatch, load_name: str, time_names: list[str], table: TableSource
) -> Bools:
    """Return a mask of the subtotal rows. A row with a complete timestamp is data, whatever its load."""
    labels = batch.cells.drop(load_name).select(pl.selectors.string())
    is_total: Bools = find_total_rows(pl.DataFrame([parsed.frame[load_name], *labels]), load_name)
    if time_names:
        is_time = pl.all().cast(pl.String).str.contains(r"(?i)^\s*\d.*[\dmz]\s*$|^\d$").fill_null(False)
        is_total &= ~batch.cells[time_names].select(pl.all_horizontal(is_time)).to_series().to_numpy()
    if is_total.any():
        table.add_note(
            f"Excluded the totals in row {format_list(batch.row_numbers.filter(is_total).to_list())}."
        )
    return is_total


def _get_stated_durations(
    column: list[float | None] | None, row_duration: str | None, is_total: Bools, table: TableSource
) -> Floats | str | None:
    """Return the hours in `column` or in `row_duration` for the rows that are not totals, or `UNTIL_NEXT`."""
    label = format_argument("row_duration")
    if row_duration is None:
        return None if column is None else np.array(column, dtype=float)[~is_total]
    if column is not None:
        raise InputError(f"{table.name} has a column of durations. Remove it, or do not pass {label}.")
    if row_duration == UNTIL_NEXT:
        return UNTIL_NEXT
    hours = DURATION.parse_value(row_duration, f"{label}, unless it is {UNTIL_NEXT},")
    if hours <= 0:
        raise InputError(f"{label} must be positive, not {row_duration!r}.")
    return np.full((~is_total).sum(), hours)


def _read_durations(
    batch: RowBatch,
    time_words: dict[str, str],
    other_words: dict[str, str],
    is_data: Bools,
    stated: Floats | str | None,
    table: TableSource,
) -> RowDurations:
    row_numbers, times = batch.row_numbers.filter(is_data), None
    if time_words:
        cells = batch.cells[list(time_words)].filter(is_data)
        times = parse_row_times(RowBatch(cells, row_numbers), time_words, table)
        unread = [
            column.name
            for column in cells
            if re.search("time|date|hour|interval", time_words[column.name]) and not _is_row_counter(column)
        ]
        if times is None and stated is None and unread:
            raise InputError(
                f"Cannot infer the duration of a row from {format_list(unread)} in {table.name}. Write times "
                "as 2025-07-17 14:30, add a column 'duration_h', or pass "
                f"{format_argument('row_duration', '1h')}."
            )
    for name, words in other_words.items() if times is None and stated is None else ():
        if re.search(_HOURS_NAME_PATTERN, words) and not _is_row_counter(batch.cells[name].filter(is_data)):
            raise InputError(
                f"The column {name!r} of {table.name} may hold how long each row lasts. If so, name it "
                f"'duration_h'. If not, pass {format_argument('row_duration', '1h')}."
            )
    return compute_row_durations(times, stated, row_numbers.to_list(), table)


def _is_row_counter(column: pl.Series) -> bool:
    steps = column.cast(pl.String).cast(pl.Float64, strict=False).diff().slice(1)
    return bool((steps == 1).fill_null(False).all())


def _convert_to_base_unit(
    role: str, column: pl.Series, header_symbol: str, cell_symbol: str | None, table: TableSource
) -> list[Any]:
    """The unit may be in the header, in the cells, or in both if they agree."""
    _, quantity, example = QUANTITY_ROLES[role]
    if role == "price" and header_symbol and cell_symbol and not quantity.find_unit(cell_symbol):
        cell_symbol = cell_symbol if cell_symbol[-1].isalpha() else None  # a currency sign, as in $0.12
    units = {quantity.find_unit(symbol) for symbol in (header_symbol, cell_symbol) if symbol}
    if len(units) != 1 or not (unit := units.pop()):
        reason = f"holds cells in {cell_symbol!r}" if cell_symbol else "has no unit"
        raise InputError(
            f"The column {column.name!r} of {table.name} {reason}. Name it with its unit "
            f"({quantity.unit_list}), as in '{example}'."
        )
    return list(unit.to_base(column))


def _check_row_sequence(
    table: TableSource, plant: Plant, row_numbers: list[int], durations: RowDurations
) -> None:
    """A plant that couples the periods needs rows that are consecutive and in chronological order."""
    if not durations.is_chronological and plant.couples_periods:
        raise InputError(
            f"{table.name} is not in order of time, which minimum run times, start costs and a store "
            "need. Sort it, oldest row first."
        )
    if (
        len(table.names) == 1
        and not table.sheet_offsets
        and row_numbers[-1] - row_numbers[0] >= len(row_numbers)
    ):
        if plant.couples_periods:
            raise InputError(
                f"{table.name} has empty lines between loads, and it is ambiguous whether they are periods. "
                "Delete them, or write 0."
            )
        table.add_note("Skipped the empty lines between loads: they do not count as periods.")


def _parse_unavailable(cells: dict[str, Any], columns: LoadColumns, plant: Plant, location: str) -> list[str]:
    names = []
    if columns.unavailable_list and (text := cells[columns.unavailable_list]):
        tokens = [text] if text in plant.chiller_names else re.split(r"(?i)[,;+|&]|^(?:none|-+)$", text)
        if not any(" " in name for name in plant.chiller_names):
            tokens = " ".join(tokens).split()
        try:
            names = [plant.resolve_chiller_name(token) for token in tokens if token.strip()]
        except InputError as error:
            raise InputError(f"{location}, column {columns.unavailable_list!r}: {error}") from None
    for chiller, column in columns.availability.items():
        if (text := cells[column]) is None:
            continue
        if text.casefold() not in _BOOLEANS:
            raise InputError(f"{location} has {text!r} in the column {column!r}. Write 1 or 0, or yes or no.")
        if not _BOOLEANS[text.casefold()]:
            names.append(chiller)
    return names


def _describe_row_error(row: dict[str, Any], hours: float, missing_columns: list[str]) -> str:
    """Return why the row cannot be dispatched, or an empty string if it can."""
    if missing_columns:
        return f"There is no value for {format_list(missing_columns)}."
    if row["load"] < 0 or hours < 0:
        return "The load or duration is negative."
    return next(filter(None, (describe_implausible_temperature(*item) for item in row.items())), "")
