from dataclasses import replace
from datetime import datetime

import polars as pl
import pytest

from tests.chillers.plants import read_example
from thalweg.chillers import schedule
from thalweg.chillers.loads_file import read_loads
from thalweg.support.errors import InputError

PLANT = read_example("part_load")
OFFICE_HOURS = [(day, hour) for day in (17, 18) for hour in range(8, 12)]


def read_times(directory, header, times, plant=PLANT, **arguments):
    lines = [f"{header},load_kw", *(f"{time},2000" for time in times)]
    (directory / "loads.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return read_loads(directory / "loads.csv", plant, **arguments).periods


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("Timestamp", "2025-07-{d} {h}:00"),
        ("Zeit", "{d}.07.2025 {h:02}:00"),
        ("time", "2025-07-{d}T{h:02}:00-05:00"),
        ("time", "{h:02}:00"),
        ("time", "{h:02}00"),
        ("hour", "{h}"),
        ("date,hour", "2025-07-{d},{h:02}00"),
        ("date,time", "2025-07-{d},{h}00"),
        ("date,hour", "2025-07-{d},{h}"),
        ("date,hour", "2025-07-{d},{hour_of_year}"),
        ("date,time", "2025-07-{d},{h:02}:00 - {e:02}:00"),
        ("date,time", "2025-07-{d},{h:02}00-{e:02}00"),
        ("date,time", "2025-07-{d},{h:02}:00-{h:02}:59"),
        ("interval", "{d}.07.2025 {h:02}:00 - {d}.07.2025 {e:02}:00"),
        ("date,start time,end time", "2025-07-{d},{h}:00,{e}:00"),
        ("date,end time", "2025-07-{d},{e}:00"),
        ("year,month,day,hour", "2025,7,{d},{h}"),
        ("Month,Day,Hour,Minute", "7,{d},{h},0"),
        ("Date/Time", " 07/{d}  {e:02}:00:00"),
        ("time (s)", "{seconds}"),
        ("time,run time", "2025-07-{d} {h}:00,{d}"),
    ],
)
def test_office_hours_last_one_hour_with_a_gap_overnight(header, template, tmp_path):
    times = [
        template.format(d=d, h=h, e=h + 1, hour_of_year=24 * (180 + d) + h, seconds=3600 * (24 * d + h))
        for d, h in OFFICE_HOURS
    ]
    periods = read_times(tmp_path, header, times)
    assert [period.hours for period in periods] == [1] * 8
    assert [index for index, period in enumerate(periods) if period.follows_gap] == [4]


@pytest.mark.parametrize(
    ("header", "times", "expected"),
    [
        ("hour,minute", ["8,30", "8,45", "9,0", "9,15"], [0.25] * 4),
        ("date,time", ["2025-07-17,930", "2025-07-17,945", "2025-07-17,1000"], [0.25] * 3),
        ("Date/Time", [" 12/31  23:50:00", " 12/31  24:00:00", " 01/01  00:10:00"], [1 / 6] * 3),
        ("time", ["22:00 - 23:30", "23:30 - 00:00", "00:00 - 03:00"], [1.5, 0.5, 3]),
        ("time", [f"2025-11-02 0{time}" for time in ("0:30", "1:00", "1:30", "1:00", "1:30")], [0.5] * 5),
        ("time", ["2025-07-17 09:00", "2025-07-17 08:30", "2025-07-17 08:00"], [0.5] * 3),
        ("date", ["2025-07-17", "2025-07-18"], [24] * 2),
        ("hour", range(1, 60), [1] * 59),
    ],
)
def test_consecutive_rows(header, times, expected, tmp_path):
    periods = read_times(tmp_path, header, times)
    assert [period.hours for period in periods] == pytest.approx(expected)
    assert not any(period.follows_gap for period in periods)


@pytest.mark.parametrize(
    ("header", "times", "message"),
    [
        ("time", ["08:00", "08:07", "09:40", "09:45", "13:00"], "median step.*until-next"),
        ("time", ["08:00", "08:15", "08:30", "09:30", "09:45", "11:00", "11:15"], "median step.*until-next"),
        ("date", ["2025-07-17"] * 8 + ["2025-07-18"] * 8, "rows 2 and 3 have the same time"),
        ("time", [f"2025-07-17 0{hour}:00" for hour in (0, 1, 1, 2)], "rows 3 and 4 have the same time"),
        ("hour", [100, 200, 300], "from 'hour'"),
        ("time", ["08:00 - 09:00", "08:30 - 09:30"], "rows 2 and 3 overlap"),
        ("time", ["08:00 - 09:00", "09:00 - 10:00", "09:00 - 10:00"], "rows 3 and 4 overlap"),
        ("date,period", [f"2025-07-17,{period}" for period in range(1, 49)], "have the same time"),
        ("hours", [400, 2500, 900], "'hours' .* name it 'duration_h'"),
        ("Hours per year", [400, 2500, 900], "name it 'duration_h'"),
        ("operating_hrs", [400, 2500, 900], "name it 'duration_h'"),
        ("time", ["morning", "noon"], "from 'time'"),
        ("date", ["2025-01-01", "2025-02-01", "2025-03-01"], "a month or more"),
    ],
)
def test_ambiguous_durations_are_rejected(header, times, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_times(tmp_path, header, times)
    assert {period.hours for period in read_times(tmp_path, header, times, row_duration="30min")} == {0.5}


def test_a_change_of_value_log(tmp_path):
    periods = read_times(tmp_path, "time", ["08:00", "08:06", "09:36", "13:36"], row_duration="until-next")
    assert [period.hours for period in periods] == pytest.approx([0.1, 1.5, 4, 0])
    assert not any(period.follows_gap for period in periods)


def test_typed_timestamps(tmp_path):
    times = [datetime(2025, 7, 17, 8, minute) for minute in (0, 20, 40)]
    pl.DataFrame({"time": times, "load_kw": 2000}).write_parquet(tmp_path / "loads.parquet")
    periods = read_loads(tmp_path / "loads.parquet", PLANT).periods
    assert [period.hours for period in periods] == pytest.approx([1 / 3] * 3)


def test_subtotal_rows_are_not_loads(tmp_path):
    rows = [f"2025-07-{d} {h}:00,1000" + ("\nDay total,4000" if h == 11 else "") for d, h in OFFICE_HOURS]
    (tmp_path / "loads.csv").write_text("\n".join(["time,load_kw", *rows]) + "\n")
    periods = read_loads(tmp_path / "loads.csv", PLANT).periods
    assert sum(period.hours * period.conditions.load for period in periods if period.conditions) == 8000


def test_minimum_run_times_do_not_carry_over_a_gap(tmp_path):
    plant = replace(PLANT, chillers=tuple(replace(chiller, min_run_hours=4) for chiller in PLANT.chillers))
    (tmp_path / "loads.csv").write_text(
        "time,load_kw\n2025-07-17 16:00,8000\n2025-07-17 17:00,8000\n"
        "2025-07-18 08:00,2700\n2025-07-18 09:00,2700\n"
    )
    result = schedule(plant, read_loads(tmp_path / "loads.csv", plant).periods)
    assert [len(row.running) for row in result.dispatches] == [3, 3, 1, 1]
    assert result.totals()["flagged"] == 0
