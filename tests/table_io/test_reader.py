"""Files in common formats give the clean file's values, or a message that names the cause."""

import csv
import datetime
import gzip
import io

import numpy as np
import polars as pl
import pytest

from tests.tables.samples import (
    FILE_VARIANTS,
    format_csv,
    generate_orders,
    map_cells,
    write_rows,
    write_variant,
)
from thalweg.cli.main import main
from thalweg.support.errors import InputError
from thalweg.table_io import dates, sources
from thalweg.table_io.delimited import iterate_record_blocks, split_cells
from thalweg.table_io.dialects import Dialect
from thalweg.table_io.options import ReadOptions
from thalweg.table_io.reader import read_columns
from thalweg.table_io.sources import open_table
from thalweg.tables.dataset import FitSpec, read_dataset

EPOCH = datetime.date(1970, 1, 1)


@pytest.fixture
def read_file(tmp_path):
    def write_and_read(content, expected_names=(), name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        table = open_table(tmp_path / name, ReadOptions(**options), expected_names)
        return read_columns(table, dict.fromkeys(table.names)).frame.to_dict(as_series=False)

    return write_and_read


@pytest.mark.parametrize("form", FILE_VARIANTS)
def test_every_format_gives_the_written_values(form, tmp_path):
    rows = generate_orders(60)
    examples = read_dataset(write_variant(tmp_path, form, rows), FitSpec(["Cost"]))
    actual = {cells.name.lower(): cells.to_list() for cells in examples.data.frame}
    written = dict(zip(rows[0], zip(*rows[1:], strict=True), strict=True))
    assert actual["day"] == [(datetime.date.fromisoformat(day) - EPOCH).days for day in written["day"]]
    for name in ("weight", "distance"):
        assert actual[name] == [float(cell) if cell else None for cell in written[name]]
    for name in ("depot", "urgent", "late"):
        assert actual[name] == list(written[name])
    assert examples.targets.values[:, 0].tolist() == list(map(float, written["cost"]))
    assert examples.time_columns[0].lower() == "day"


@pytest.mark.parametrize(
    ("content", "expected_names", "expected"),
    [
        ("1,2.5,a\n3,4.5,b\n5,6.5,a\n", (), {"0": [1, 3, 5], "1": [2.5, 4.5, 6.5], "2": ["a", "b", "a"]}),
        ("?,2\n3,4\n5,6\n", (), {"0": [None, 3, 5], "1": [2, 4, 6]}),
        (",,7\n3,4,5\n5,6,7\n", (), {"0": [None, 3, 5], "1": [None, 4, 6], "2": [7, 5, 7]}),
        ("red,up\nblue,up\nred,down\n", (), {"0": ["red", "blue", "red"], "1": ["up", "up", "down"]}),
        ("hue,way\nred,up\nred,down\n", (), {"hue": ["red", "red"], "way": ["up", "down"]}),
        ("400,402,fat\n1,2,3\n4,5,6\n", ["fat"], {"400": [1, 4], "402": [2, 5], "fat": [3, 6]}),
        ("0,1,2\n5,6,7\n8,9,1\n", (), {"0": [5, 8], "1": [6, 9], "2": [7, 1]}),
        ("to,spam\nme,spam\nme,ham\n", ["spam"], {"to": ["me", "me"], "spam": ["spam", "ham"]}),
        ("1,up\n2,up\n", ["up"], {"0": [1, 2], "1": ["up", "up"]}),
        ("# of rooms,y\n1,2\n3,4\n", ["y"], {"# of rooms": [1, 3], "y": [2, 4]}),
        ("420,400\n1,2\n", ["400", "420"], {"420": [1], "400": [2]}),
        ('a,b\n"1,3",6.508\n"2,4",1.125\n', (), {"a": [1.3, 2.4], "b": [6.508, 1.125]}),
        (
            "g,n,k\ngood,-,-\nfair,1,2\npoor,3,4\n",
            (),
            {"g": ["good", "fair", "poor"], "n": [None, 1, 3], "k": [None, 2, 4]},
        ),
        ("w,per day\n83.5kg,30000\n7kg,40000\n", ["w"], {"w": [83.5, 7], "per day": [30000, 40000]}),
        ("v\n1.1.10\n2.2.11\n", ["v"], {"v": ["1.1.10", "2.2.11"]}),
        ("d\nFeb-70\n02/1970\n01Feb1970\n1970-02-01 00:00 GMT\n", ["d"], {"d": [31] * 4}),
        ("d,e\n01.13.1970,01.02.1970\n01.02.1970,01.03.1970\n", (), {"d": [12, 1], "e": [31, 59]}),
        ("Site,Goma\nx,y\n1,2\n3,4\n", ["y"], {"x": [1, 3], "y": [2, 4]}),
        ("In,,Out\na,b,c\n1,2,3\n4,5,6\n", (), {"a": [1, 4], "b": [2, 5], "c": [3, 6]}),
        ("a,a,\n1,2,3\n4,5,6\n", (), {"a": [1, 4], "a_2": [2, 5], "2": [3, 6]}),
        ("a,b\n1,up\0\n2,up\n3,up\n", (), {"a": [1, 2, 3], "b": ["up"] * 3}),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", (), {"a": [1, 3, 5], "b": [2, 4, 6]}),
        ("k,n\nx,1\nx,3\nz,2\nTotal,6\nAverage,2\n", (), {"k": ["x", "x", "z"], "n": [1, 3, 2]}),
        ("sales to date\n30000\n45000\n", (), {"sales to date": [30000, 45000]}),
        ("x\n1\n2\n", (), {"x": [1, 2]}),
        ('a,b\n1,"two\nlines"\n2,5" pipe\n', (), {"a": [1, 2], "b": ["two lines", '5" pipe']}),
        ("1,'-1'\n2,'1'\n", (), {"0": [1, 2], "1": [-1, 1]}),
        ("a;b\n1.234;0,5\n2.500;1,5\n", (), {"a": [1234, 2500], "b": [0.5, 1.5]}),
        ("a;b\n1.234;0.5\n2.500;1.5\n", (), {"a": [1.234, 2.5], "b": [0.5, 1.5]}),
    ],
)
def test_header_detection(read_file, content, expected_names, expected):
    assert read_file(content, expected_names) == expected


def format_column_file(cells):
    return format_csv([["a", "y"], *[[cell, index] for index, cell in enumerate(cells)]])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["$5.00", "($1,006.00)", "$(7.00)", "-$8", "$-9", " $-   ", "$ (3.00)"],
            [5, -1006, -7, -8, -9, 0, -3],
        ),
        (["5%", "(6%)", "-3 %", "0"], [5, -6, -3, 0]),
        (["CHF 1'200.50", "CHF 3.00"], [1200.5, 3]),
        (["R$ 5,00", "R$ 1.006,50"], [5, 1006.5]),
        (["5 m³/h", "6 m³/h", "7"], [5, 6, 7]),
        (["1,23,456", "12,34,567.5"], [123456, 1234567.5]),
        (["41:15", "5:30"], [41.25, 5.5]),
        (["6:00", "12:00"], [0.25, 0.5]),
        (["12/31/69", "01/13/70"], [-1, 12]),
    ],
)
def test_accounting_unit_and_time_formats(read_file, cells, expected):
    assert read_file(format_column_file(cells), ["y"])["a"] == expected


@pytest.mark.parametrize(
    "cells",
    [["1.2M", "500", "3.4M", "2M"], ["12%", "0.15", "13%", "9%"], ["41:07", "1:02:03", "39:00", "50:10"]],
)
def test_cell_on_another_scale_is_rejected(read_file, cells):
    with pytest.raises(InputError, match=f"Row 3 .*'{cells[1]}'"):
        read_file(format_column_file(cells), ["y"])


def test_total_rows_are_excluded_from_training(tmp_path):
    north, south = ([[site, index % 5, 10.5 + index] for index in range(12)] for site in ("north", "south"))
    data, subtotal = [*north, *south], sum(row[2] for row in north)
    for rows in (
        [*data, ["", "", 2 * subtotal]],
        [
            *north,
            ["north Total", "", subtotal],
            *south,
            ["south Total", "", subtotal],
            ["Grand Total", "", 2 * subtotal],
        ],
    ):
        examples = read_dataset(write_rows(tmp_path / "a.csv", [list("kxy"), *rows]), FitSpec(["y"]))
        assert examples.targets.values[:, 0].tolist() == [row[2] for row in data]
    large = [*data, ["Total Energies", 1, 3 * subtotal]]
    examples = read_dataset(write_rows(tmp_path / "a.csv", [list("kxy"), *large]), FitSpec(["y"], keep=["y"]))
    assert len(examples.data.frame) == 25


def test_na_is_a_class_when_declared(tmp_path):
    path = write_rows(
        tmp_path / "a.csv",
        [list("xy"), *[[index / 7, ["low", "NA", "mid"][index % 3]] for index in range(30)]],
    )
    assert "pass `classes='NA'`" in read_dataset(path, FitSpec(["y"])).notes[0]
    assert read_dataset(path, FitSpec(["y"], classes=["NA"])).targets.classes == ("NA", "low", "mid")


@pytest.mark.parametrize(
    ("content", "message", "options", "first_value"),
    [
        ("a;b\n1,234;1\n5,678;2\n", "'1,234'.*`decimal=','`", {"decimal": ","}, 1.234),
        ("a;b\n1.234;1\n5.678;2\n", "'1.234'.*`decimal=','`", {"decimal": ","}, 1234),
        ("a,b\n01/02/1970,1\n03/04/1970,2\n", "'01/02/1970'.*`day_first=True`", {"day_first": True}, 31),
        ("a,b\n01/02/1970,1\n03/04/1970,2\n", "`day_first=False`", {"day_first": False}, 1),
        ("a,b\n24-01-01,1\n24-01-02,2\n", "or the year", {"day_first": True}, 11346),
        ("a,b\n1,1\n2,2\noops,3\n4,4\n", "Row 4 .*'oops'.*'a'.*`missing`", {"missing": ("OOPS",)}, 1),
    ],
)
def test_ambiguity_is_reported_and_an_option_resolves_it(read_file, content, message, options, first_value):
    with pytest.raises(InputError, match=message):
        read_file(content)
    assert read_file(content, **options)["a"][0] == first_value


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("a,b\n", "a.csv", "no rows"),
        ("a,b,c\n1,2,3\n1,2\n1,2,3\n1,2,3\n", "a.csv", "Row 3 .* 2 cells"),
        ("a,b\n1,2\n1,2,3\n1,2\n1,2\n", "a.csv", "Row 3 .* 3 cells"),
        ('a,b\n1,"x"\n2,"y\n3,z\n', "a.csv", "Row 3 opens a quote"),
        ("a,b\n1,1\n2,2\ninf,3\n", "a.csv", "Row 4 .*'inf'"),
        ("a,b\n2024-01-30,1\n2024-01-31,2\n2024-02-31,3\n", "a.csv", "Row 4 .*'2024-02-31'"),
        (bytes(range(256)) * 9, "a.csv", "not a table"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 99, mtime=0)[:-9], "a.csv.gz", "not a valid gzip"),
        (b"PAR1", "a.parquet", "not a valid Parquet"),
        (b"PK", "a.xlsx", "not a valid workbook"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else value[:20],
)
def test_invalid_files_are_rejected(read_file, content, name, message):
    with pytest.raises(InputError, match=message):
        read_file(content, name=name)


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        ("a,b\n01/02/1970,1\n03/04/1970,2\n", "Pass --day-first or --month-first,"),
        ("a;b\n1,234;1\n5,678;2\n", "Pass --decimal . or --decimal ,"),
        ("a,b\n1,1\n2,2\noops,3\n4,4\n", "with --missing."),
    ],
)
def test_messages_name_flags_under_a_command(content, hint, tmp_path, capsys):
    (tmp_path / "a.csv").write_text(content)
    assert main(["fit", str(tmp_path / "a.csv"), "--target", "b", "-o", str(tmp_path / "model")]) == 2
    assert hint in capsys.readouterr().err


def test_later_blocks_determine_the_format(read_file, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 3000)
    rows = [["01/02/2024", "", "1,500", "two\nlines"]] * 900 + [["13/02/2024", "7", "0,25", "Köln"]]
    actual = read_file(format_csv([list("abcd"), *rows], ";").encode("cp1252"))
    assert len(actual["a"]) == 901
    assert actual["a"][0] == (datetime.date(2024, 2, 1) - EPOCH).days
    assert (actual["b"][-1], actual["c"][0], actual["d"][-1]) == (7, 1.5, "Köln")
    rows[800] = ["01/02/2024", "", "oops", "x"]
    with pytest.raises(InputError, match=r"Row 1602 .*'oops'"):
        read_file(format_csv([list("abcd"), *rows], ";"))


def test_cells_with_equal_interpretations_leave_the_format_undetermined(read_file, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 2000)
    rows = [["01/01/1970", "7"]] * 400 + [["02/01/1970", "1,500"], ["13/01/1970", "0,5"]]
    actual = read_file(format_csv([list("ab"), *rows], ";"))
    assert (actual["a"][-2], actual["b"][-2]) == (1, 1.5)


def test_dates_agree_with_the_standard_library():
    rng = np.random.default_rng(0)
    timestamps = [
        datetime.datetime.fromtimestamp(s, datetime.UTC) for s in rng.integers(0, 2e9, 200).tolist()
    ]
    patterns = ["%Y-%m-%dT%H:%M:%SZ", "%d %b %Y %I:%M:%S %p", "%Y/%m/%d %H:%M:%S.000", "%d.%m.%y %H:%M:%S"]
    for pattern in patterns:
        actual = dates.parse_dates(
            pl.Series([timestamp.strftime(pattern) for timestamp in timestamps]), day_first=True
        )
        assert actual.to_list() == pytest.approx([m.timestamp() / 86400 for m in timestamps], abs=1e-9, rel=0)


def test_invalid_number_is_reported_with_its_row(tmp_path):
    rows = generate_orders(60)
    rows[17][4] = "about 250"
    with pytest.raises(InputError, match=r"Row 18 .*'about 250' in the column 'distance'"):
        read_dataset(write_rows(tmp_path / "a.csv", rows), FitSpec(["cost"]))
    assert read_dataset(tmp_path / "a.csv", FitSpec(["cost"], drop=["distance"])).data.frame.width == 6


def test_labels_among_numbers_are_categories_but_not_silently(tmp_path):
    rows = map_cells(
        generate_orders(60), ["weight"], lambda cell: ["0", "1", "2", "3+"][int(float(cell or 0)) % 4]
    )
    examples = read_dataset(write_rows(tmp_path / "a.csv", rows), FitSpec(["cost"]))
    assert examples.data.column_types["weight"] == "text"
    assert "Read 'weight' as categories" in examples.notes[0]


def test_unit_separator_character_stays_inside_its_cell(read_file):
    assert read_file('a,b\n"x\x1fy",1\n\n"p,q",2\n') == {"a": ["x\x1fy", "p,q"], "b": [1, 2]}


@pytest.mark.parametrize("seed", range(40))
def test_records_are_those_of_the_csv_module(seed):
    rng = np.random.default_rng(seed)
    cells = ["", "a", "1.5", "é x", '""', '"b"', '"2 c"', '"d;e"', '"f""g"', 'h"i', '"j\nk"'][: 4 + seed % 8]
    end = ["\n", "\r\n", "\r"][seed % 3]
    lines = [";".join(rng.choice(cells, rng.integers(1, 5))) for _ in range(30)]
    text = end.join(lines) + end * (seed % 2 or not lines[-1])
    dialect = Dialect(separator=";")
    blocks = split_cells(
        pl.concat(iterate_record_blocks(io.StringIO(text, newline=""), dialect, 25)), dialect
    )
    expected = csv.reader(io.StringIO(text, newline=""), delimiter=";")
    assert blocks["cells"].to_list() == [record or [""] for record in expected]
    assert blocks["raw_line"].to_list() == lines
    assert blocks["row"].to_list() == np.cumsum([1] + [1 + line.count("\n") for line in lines])[:-1].tolist()


@pytest.mark.parametrize(
    "cell",
    [
        "",
        " ",
        "+2",
        " 2",
        "2 ",
        '"2"',
        '""',
        "2e3",
        "2.",
        ".5",
        "2x",
        "0x2",
        "2_0",
        "2d3",
        "inf",
        "nan",
        "1e999",
        "-",
    ],
)
def test_a_late_cell_reads_the_same_in_a_small_and_a_streamed_file(tmp_path, monkeypatch, cell):
    path = tmp_path / "log.csv"
    rows = [f"x^{index % 3},{index}.5" for index in range(600)]
    path.write_text("\n".join(["label,value", *rows[:400], f"x^1,{cell}", *rows[400:]]))

    def read_table():
        try:
            return read_columns(open_table(path), {"label": None, "value": None}).frame.rows()
        except InputError as error:
            return str(error)

    expected = read_table()
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 2000)
    assert read_table() == expected
