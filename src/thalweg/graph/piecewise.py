"""Piecewise-linear interpolation."""

from typing import Any

import numpy as np

from thalweg.graph.elementwise import Elementwise, clip
from thalweg.graph.expr import Expr, intern_node
from thalweg.graph.leaves import as_expr, as_real_array
from thalweg.graph.structure import expand_dims
from thalweg.support.errors import InputError

# It marks `result` as an interpolation in `x`, for the solver. attrs: the breakpoints and the values.
INTERPOLATION = Elementwise("interpolation", 2, lambda y, result, x: [1, None], lambda result, x: result)


def piecewise_linear(x: Any, breakpoints: Any, values: Any) -> Expr:
    """Interpolate linearly between the points (`breakpoints`, `values`), element-wise in `x`.

    `breakpoints` must increase strictly. Outside them the result is the nearest end's value, as in
    `numpy.interp`.
    """
    knots, heights = as_real_array(breakpoints, np.float64), as_real_array(values, np.float64)
    if knots.ndim != 1 or knots.shape != heights.shape or len(knots) < 2:
        raise InputError(
            "`breakpoints` and `values` must be vectors of the same length, 2 or more, "
            f"not of the shapes {knots.shape} and {heights.shape}."
        )
    if not (np.isfinite(knots).all() and np.isfinite(heights).all()):
        raise InputError("`breakpoints` and `values` must be finite numbers.")
    widths = np.diff(knots)
    for index in np.flatnonzero(widths <= 0).tolist():
        raise InputError(
            f"`breakpoints` must increase strictly, but {knots[index + 1]:g} follows {knots[index]:g}. "
            "Write a jump with `where`."
        )
    x = as_expr(x)
    offsets = clip(expand_dims(x, -1), knots[:-1], knots[1:]) - knots[:-1]
    result = (offsets * (np.diff(heights) / widths)).sum(-1) + float(heights[0])
    attributes = tuple(knots.tolist()), tuple(heights.tolist())
    return intern_node(INTERPOLATION, (result, x), attributes, x.shape, result.dtype)
