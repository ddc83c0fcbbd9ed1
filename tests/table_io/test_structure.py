"""Exports give the values that were logged, whatever surrounds them, and are written back with them."""

import os

import openpyxl
import polars as pl
import pytest

from tests.table_io.exports import (
    EXPORTS,
    NAMES,
    STATISTICS,
    build_workbook,
    build_zip,
    format_lines,
    generate_log,
    read_table,
    to_expected_columns,
    write_file,
)
from thalweg.support.errors import InputError
from thalweg.table_io import sources
from thalweg.table_io.reader import read_columns
from thalweg.table_io.sources import open_table
from thalweg.table_io.writer import write_table

LOG = generate_log()


def get_columns(parsed, names=NAMES):
    return parsed.frame[names].to_dict(as_series=False)


def append_row_numbers(table, path):
    added = ((batch, batch.row_numbers.alias("added").to_frame()) for batch in table.iterate_batches())
    write_table(table, added, path, ".")


@pytest.mark.parametrize("name", EXPORTS)
def test_export_gives_the_logged_values_and_can_be_extended(name, tmp_path):
    table, parsed = read_table(write_file(tmp_path / name, EXPORTS[name](LOG)))
    assert get_columns(parsed) == to_expected_columns(LOG)
    append_row_numbers(table, tmp_path / "output.txt")
    _, extended = read_table(tmp_path / "output.txt")
    assert get_columns(extended, [*NAMES, "added"]) == get_columns(parsed) | {
        "added": list(parsed.row_numbers)
    }


@pytest.mark.parametrize("name", ["statistics-section.csv", "comments.csv", "joined.csv", "cut-short.csv"])
@pytest.mark.parametrize("block_characters", [700, 1590, 1650])
def test_block_boundaries_change_nothing(name, block_characters, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", block_characters)
    _, parsed = read_table(write_file(tmp_path / name, EXPORTS[name](LOG)))
    assert get_columns(parsed) == to_expected_columns(LOG)


@pytest.mark.parametrize(
    ("name", "expected_note"),
    [
        ("statistics.csv", "Skipped rows 42, 43, 44 and 45: totals or statistics."),
        ("cut-short.csv", "Skipped row 42: the last line is incomplete."),
        (
            "monthly.xlsx",
            "Read the sheets 'Jun' and 'Jul' together, and not 'About'. Select one with `sheet`.",
        ),
    ],
)
def test_skipped_parts_are_named(name, expected_note, tmp_path):
    assert expected_note in read_table(write_file(tmp_path / name, EXPORTS[name](LOG)))[0].notes


@pytest.mark.parametrize("name", ["two-subheaders.csv", "descriptions.csv", "joined-with-titles.csv"])
@pytest.mark.parametrize("row_count", [40, 1])
def test_units_row_gives_the_units(name, row_count, tmp_path):
    content = EXPORTS[name](LOG[:row_count]) if "joined" not in name else EXPORTS[name](LOG)
    units = read_table(write_file(tmp_path / name, content))[1].units
    assert units == {"time": None, "flow": "m3/h", "temp": "degC", "mode": None, "power": "kW"}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["name,age", "Ann,3", "Bob,4", "Max,5"], ["Ann", "Bob", "Max"]),
        (["mode,x", "min,3", "max,4", "min,5", "max,6"], ["min", "max", "min", "max"]),
        (["ticket,x", "#12,3", "# note", "#13,4"], ["#12", "#13"]),
        (["city", "New York", "San Jose", "Los Angeles"], ["New York", "San Jose", "Los Angeles"]),
        (["room temp", "4.5 C", "5.5 C", "6 C"], [4.5, 5.5, 6]),
        (["when", "1970-01-02 00:00", "1970-01-03 12:00"], [1, 2.5]),
        (["tags,x", "a;b,1", "c;d,2", "e;f,3"], ["a;b", "c;d", "e;f"]),
        (["note,x", r'"a \"b\", c",1', '"d",2'], ['a "b", c', "d"]),
        (["path,x", '"C:\\",1', '"D:\\a",2'], ["C:\\", "D:\\a"]),
        (["1,5;2,5", "3,5;4,5"], [1.5, 3.5]),
        (["site,x", "north,1", "Pump room 2,", "south,"], ["north", "Pump room 2", "south"]),
    ],
)
def test_data_that_resembles_structure_is_kept(lines, expected, tmp_path):
    assert read_table(write_file(tmp_path / "a.csv", lines))[1].frame.to_series().to_list() == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", ["k,x,y", "a,1,2", "b,3,4", "c,5,6", "Leeds, West,7,8"], "Row 5 .* 4 cells"),
        ("a.csv", ["x,y,z", *["1,2,3"] * 6, "4,5", "6,7"], "Row 8 .* 2 cells"),
        ("a.csv", ["x,y", "1,2", "3,4", "oops,5"], "Row 4 .*'oops'"),
        ("a.zip", build_zip({"a.csv": "x", "b.csv": "y"}), "'a.csv' and 'b.csv'"),
        ("a.xls", "<html><table>", "is HTML or XML"),
        (
            "a.xlsx",
            build_workbook({"Jun": [NAMES, *LOG], "Jul": [NAMES, [LOG[0][0], "oops", 1, "auto", 2], *LOG]}),
            "Row 2 of the sheet 'Jul' .*'oops'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_data_is_not_skipped(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_table(write_file(tmp_path / name, content))


def test_sheets_with_other_headers_or_units_are_not_joined(tmp_path):
    units = ["", "m3/h", "C", "", "kW"]
    sheets = {
        "a": [NAMES, units, *LOG],
        "b": [NAMES, [*units[:4], "MW"], *LOG[:9]],
        "c": [["x", "y"], [1, 2]],
    }
    table, parsed = read_table(write_file(tmp_path / "a.xlsx", build_workbook(sheets)))
    assert get_columns(parsed) == to_expected_columns(LOG)
    assert table.notes[0].startswith("Read the sheet 'a', and not 'b' or 'c'.")


def test_frame_loses_the_same_rows_as_its_file(tmp_path):
    path = write_file(tmp_path / "a.csv", [*format_lines(LOG), *STATISTICS])
    table = open_table(pl.read_csv(path), skip_summary_rows=True)
    parsed = read_columns(table, dict.fromkeys(NAMES))
    assert get_columns(parsed) == to_expected_columns(LOG)
    assert parsed.row_numbers.to_list() == list(range(len(LOG)))


def test_stray_far_cell_is_rejected_before_the_sheet_is_loaded(tmp_path, monkeypatch):
    workbook = openpyxl.Workbook()
    for row in [NAMES, *LOG]:
        workbook.active.append(row)
    workbook.active["ZZ9000"].number_format = "0.0"  # a formatted empty cell allocates nothing
    workbook.save(tmp_path / "a.xlsx")
    assert get_columns(read_table(tmp_path / "a.xlsx")[1]) == to_expected_columns(LOG)
    workbook.active["ZZ9000"] = "note"
    workbook.save(tmp_path / "a.xlsx")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="reaches row 9,000 and column 702"):
        patch.setattr("thalweg.table_io.workbook.Workbook._map_sheet_members", lambda _: {})  # as for xls
        open_table(tmp_path / "a.xlsx")
    monkeypatch.setattr("python_calamine.CalamineWorkbook.get_sheet_by_name", None)
    with pytest.raises(InputError, match="reaches row 9,000 and column 702"):
        open_table(tmp_path / "a.xlsx")


def test_duplicate_names_get_unused_suffixes(tmp_path):
    table = open_table(write_file(tmp_path / "a.csv", ["a,a,a_2,b,a", "1,2,3,4,5"]))
    assert (table.names, table.duplicate_names) == (("a", "a_3", "a_2", "b", "a_4"), {"a"})


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ["Фильтр", "Котёл"]),
        ("cp1251", ["да", "нет"]),
        ("koi8-r", ["Москва", "Казань", "Самара"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1250", ["mały", "średni", "duży"]),
        ("cp932", ["東京", "大阪", "名古屋"]),
        ("cp932", ["ポンプ", "ボイラー"]),
        ("cp1252", ["Zürich", "Genève", "Århus"]),
        ("cp1252", ["Málaga", "Logroño"]),
        ("cp1252", ["très", "peu"]),
        ("cp1250", ["Gdańsk", "Toruń"]),
        ("cp1252", ["in m³/h", "over £5"]),
        ("cp1252", ["in °C", "in µg"]),
        ("utf-8", ["é", "a"]),
        ("utf-16-le", ["Köln", "m³"]),
    ],
)
def test_labels_are_decoded(encoding, labels, tmp_path):
    log = [[*row[:3], labels[index % len(labels)], row[4]] for index, row in enumerate(LOG)]
    path = write_file(tmp_path / "a.csv", "\r\n".join(format_lines(log, ";")).encode(encoding))
    assert get_columns(read_table(path)[1]) == to_expected_columns(log)


def test_negative_numbers_with_units_are_written_unchanged(tmp_path):
    lines = ["speed,note", "-1.5 m/s,-2 deg C", "-3 m/s,-1+cmd|a!b", "4 m/s,-2 SUM(A1)"]
    append_row_numbers(open_table(write_file(tmp_path / "a.csv", lines)), tmp_path / "b.csv")
    expected = ["-1.5 m/s,-2 deg C,2", "-3 m/s,'-1+cmd|a!b,3", "4 m/s,'-2 SUM(A1),4"]
    assert (tmp_path / "b.csv").read_text().splitlines()[1:] == expected


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems require Unicode file names")
def test_parquet_in_a_directory_whose_name_is_not_utf8(tmp_path):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    directory.mkdir()
    append_row_numbers(
        open_table(write_file(directory / "a.csv", format_lines(LOG))), directory / "b.parquet"
    )
    assert get_columns(read_table(directory / "b.parquet")[1]) == to_expected_columns(LOG)
