"""The numerical tolerances that several modules of the solver share."""

import math

INF = math.inf

FEASIBILITY_TOLERANCE = 1e-6
"""The default limit on a returned point's scaled violation."""
MIN_VARIABLE_SCALE = 1e-8
"""The scale of a continuous variable at zero, so that rounding errors in the data do not violate a row."""
POINT_ROUNDING = 2e-14
"""The relative error that a continuous variable may inherit from the linear algebra that computed it."""
MAX_NONLINEAR_ERROR = 1e-9
"""Caps the relative error attributed to a nonlinear function: near a pole, first-order estimates fail."""
UNIT_ROUNDOFF = 2.0**-53
MAX_EXACT_INTEGER = 2.0**53
ROUNDING_ERROR = 1e-15
"""Bounds the relative error of a few floating-point operations. Bounds are rounded outward by it."""
FUNCTION_ROUNDING_ERROR = 1e-13
"""The same for a function of the maths library, or a composition of a few."""
MAX_DERIVED_BOUND = 1e100
"""Derived bounds are clipped to this magnitude, so that their products stay finite."""
SOLVER_INFINITY = 1e20
"""The magnitude that HiGHS and Uno treat as infinite."""
INTEGRALITY_TOLERANCE = 1e-6
BOX_TOLERANCE_FRACTION = 0.1
"""A box is empty only if it is infeasible by more than this fraction of the feasibility tolerance."""
BOUND_CROSSING_TOLERANCE = 1e-7
"""The relative violation of a cut or an envelope, with all its columns fixed, that empties a box."""
FIXED_WIDTH_TOLERANCE = 1e-11
"""An interval of at most this relative width counts as fixed: it is neither split nor tightened."""
VIOLATION_TOLERANCE = 1e-8
"""A term whose relaxed value has at most this relative violation needs no cut or branching."""
LP_FEASIBILITY_TOLERANCE = 1e-9
"""HiGHS's primal and dual tolerance, on the LP as scaled to its box."""
FAR_BOUND = 1e7
"""A bound of the scaled LP beyond this magnitude amplifies the rounding error of a reduced cost too much."""
MAX_SLOPE = 1e13
"""The largest magnitude of a derivative in a cut or a local solve."""
MIN_RELATIVE_GAP = 1e-9
"""The relative gap that counts as closed even if a smaller one is requested."""
MIN_ABSOLUTE_GAP = 1e-12
"""The same for the absolute gap, relative to the objective's scale."""
JUMP_RESOLUTION = 1e-8
"""A proof may treat a point this close to a jump, relative to its argument's scale, as lying on the jump."""
SMALL_SCALE = 1e-3
"""A variable, row or objective whose scale is below this is rescaled."""
