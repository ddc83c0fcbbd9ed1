"""Conversion of units in the CF conventions' UDUNITS syntax, with Pint."""

import math
import re
from functools import cache
from typing import Any

_DEPTH_UNITS = ("mm", "kg m-2")
_RATE_UNITS = ("mm/day", "kg m-2 day-1")
# In each of these units, 1 is one millimetre of water per day.
_MM_EQUIVALENT_UNITS = (*_DEPTH_UNITS, *_RATE_UNITS)
_MAX_UNITS_LENGTH = 200

# Pint's default definitions are slow to load, and differ from those of UDUNITS, as in the year's length.
_DEFINITIONS = """
micro- = 1e-6 = u- = µ- = μ-
milli- = 1e-3 = m-
centi- = 1e-2 = c-
deci- = 1e-1 = d-
kilo- = 1e3 = k-
meter = [length] = m = metre
inch = 0.0254 * meter = in = inches
foot = 12 * inch = ft = feet
liter = 1e-3 * meter ** 3 = l = L = litre
gram = [mass] = g
second = [time] = s = sec
minute = 60 * second = min
hour = 60 * minute = h = hr
day = 24 * hour = d
week = 7 * day
year = 365.242198781 * day = yr
month = year / 12
""".strip().splitlines()
# Pint would evaluate a sum, and ignore other characters, such as the @ of an offset.
_PRODUCT_PATTERN = r"(?:[\w\s.*/^()·]|-(?=\w)|\+(?=\d))+"
_NAME = r"[^\W\d²³¹]"
# The substitutions that translate UDUNITS syntax into Pint's, in order.
_TRANSLATIONS: tuple[tuple[str, Any], ...] = (
    (r"(?i)\sper\s", "/"),
    # Names are case-insensitive, and symbols are not. No symbol has over three letters.
    (rf"{_NAME}{{4,}}|(?i:\b(?:day|sec)\b)", lambda match: match[0].lower()),
    (rf"(?:(?<={_NAME})(?<!\d[eE])|(?<=\)))(?=[-+]?\d)", "^"),  # m-2
    (rf"[.-](?={_NAME})(?![eE][-+]?\d)", " "),  # kg.m-2
    # Pint computes with integers exactly, so a tower of powers would not terminate.
    (r"(?<![\d.])(?<![eE][-+])(?<![eE])\d+(?![\d.eE])", r"\g<0>.0"),
)


@cache
def _create_registry() -> Any:
    import pint

    return pint.UnitRegistry(_DEFINITIONS)


@cache
def _parse_units(units: str) -> Any:
    for pattern, replacement in _TRANSLATIONS:
        units = re.sub(pattern, replacement, units)
    return _create_registry().Quantity(units)


@cache
def convert_unit(units: str, *target_units: str) -> float | None:
    """Return a value of 1 in `units` in the first of `target_units` that it converts to, or None."""
    if units in target_units:  # which avoids the import of Pint
        return 1.0
    if len(units) > _MAX_UNITS_LENGTH or not re.fullmatch(_PRODUCT_PATTERN, units):
        return None
    for target in target_units:
        try:
            factor = float((_parse_units(units) / _parse_units(target)).m_as(""))
        except Exception:  # Pint's parser raises many types, including AssertionError
            continue
        if 0 < factor < math.inf:
            return float(f"{factor:.12g}")
    return None


def compute_mm_per_unit(units: str) -> float | None:
    """Return the millimetres per day that a value of 1 in `units` represents, or None if not convertible."""
    return convert_unit(units, *_MM_EQUIVALENT_UNITS)


def is_rate(units: str) -> bool:
    """Return True if the rainfall `units` are per unit of time."""
    return units in _RATE_UNITS or convert_unit(units, *_DEPTH_UNITS) is None
