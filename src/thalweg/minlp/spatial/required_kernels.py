"""The kernels that almost every spatial search calls.

Loading them together lets the first solve compile them on several cores. All others load at their first call.
"""

from thalweg.codegen.numba_kernel.kernel import load_kernels
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance

# Prefixes of module names below `thalweg.minlp`.
_COMMON_MODULES = (
    "expressions",
    "presolve.convexity",
    "relaxation.lp_",
    "relaxation.separators.linearization",
    "relaxation.separators.separation",
    "spatial.candidates",
    "spatial.heuristics.sub_nlp",
    "subsolvers.simplex",
)
_INTEGER_MODULES = (
    "presolve.disjunctive_bounds",
    "relaxation.separators.mir",
    "relaxation.separators.odd_cycles",
    "tightening.probing",
    "tightening.reduced_costs",
)


def load_spatial_kernels(instance: ProblemInstance, deadline: Deadline) -> None:
    """Load the kernels for a spatial search of `instance`, unless `deadline` is interrupted."""
    modules = _COMMON_MODULES + (_INTEGER_MODULES if instance.is_integer.any() else ())
    load_kernels(*(f"thalweg.minlp.{module}" for module in modules), check_interrupt=deadline.check)
