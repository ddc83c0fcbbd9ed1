"""Test points in the form in which a scikit-learn estimator was fitted."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def build_table(rows: Any, column_names: Sequence[str], has_labels: bool) -> Any:
    """Return the object array `rows` as a data frame if there are `column_names`, otherwise as an array.

    The array is converted to float unless `has_labels`.
    """
    if column_names:
        library = import_module("pandas" if find_spec("pandas") else "polars")
        return library.DataFrame(dict(zip(column_names, rows.T.tolist(), strict=True)))
    return rows if has_labels else rows.astype(float)
