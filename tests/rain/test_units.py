"""Unit conversion, against UDUNITS itself."""

from itertools import product

import pytest
from cf_units import Unit, suppress_errors

from thalweg.rain.units import compute_mm_per_unit, convert_unit, is_rate

DEPTHS = [
    *("mm", "m", "cm", "um", "in", "inch", "Inches", "ft", "Millimeters", "millimetre", "METERS", "MM"),
    *("kg m-2", "kg/m2", "kg/m^2", "kg m**-2", "kg.m-2", "kg*m^-2", "kg/m²", "kg·m-2", "g cm-2", "Kg m-2"),
    *("l/m2", "L m-2", "m3 m-2", "0.1 mm", "0.1mm", ".1 mm", "1e-3 m", "1E-3m", "10 mm", "10^-3 m", "mm/24"),
]
PERIODS = [
    *("", "/day", "/Day", "/DAY", "/d", " d-1", " day^-1", " per day", "/hr", "/h", " h-1", "/Hour"),
    *("/s", " s-1", ".s-1", " s**-1", "/sec", "/min", "/(3 hr)", "/(3hr)", "/3hr", " (6 h)-1", "/week"),
    *("/hours", "/month", "/year", " yr-1", " s", "/s/s"),
]
INVALID_UNITS = [
    *("", " ", "1", "K", "Pa", "%", "day/mm", "0 mm", "-1 mm", "mm/0", "mm @ 5", "mm)", "(mm", "mm/", "mm^"),
    *("m of water equivalent", "mm # day", "9**9**9**9 mm", "1e999 mm", "nan mm", "mm, total", "mm + m"),
    *("kg", "mm//day", "mms", "mm - m"),
]


def convert_with_udunits(units, *target_units):
    for target in target_units:
        try:
            with suppress_errors():
                return pytest.approx(Unit(units).convert(1.0, target), rel=1e-9)
        except ValueError:
            continue
    return None


def test_rainfall_units_match_udunits():
    cases = list(map("".join, product(DEPTHS, PERIODS)))
    targets = "mm", "kg m-2", "mm/day", "kg m-2 day-1"
    assert [
        (units, compute_mm_per_unit(units), convert_with_udunits(units, *targets))
        for units in cases
        if compute_mm_per_unit(units) != convert_with_udunits(units, *targets)
        or is_rate(units) != (convert_with_udunits(units, *targets[:2]) is None)
    ] == []


@pytest.mark.parametrize("units", ["1 hr", "30 minutes", "3 hours", "0.5 day", "km", "kilometres"])
def test_intervals_and_distances_match_udunits(units):
    assert convert_unit(units, "s", "km") == convert_with_udunits(units, "s", "km")


def test_invalid_units_are_not_converted():
    assert [units for units in INVALID_UNITS if compute_mm_per_unit(units) is not None] == []
