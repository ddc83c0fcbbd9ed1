"""`SolverFactory("thalweg")`: solves inside Pyomo's process, so that a loop of solves pays for start-up once.

Pyomo has no entry point for solvers. The installed `thalweg_pyomo.pth` imports this module when Pyomo loads,
so the classes registered here import the solver itself only when asked to solve.
"""

from contextlib import suppress

from pyomo.opt import SolverFactory

from thalweg.minlp.pyomo_interface.legacy_solver import ThalwegSolver

_DESCRIPTION = "Thalweg, a global MINLP solver"

with suppress(ImportError):  # older versions of Pyomo lack this interface
    from pyomo.contrib.solver.common.factory import SolverFactory as ContribSolverFactory

    from thalweg.minlp.pyomo_interface.contrib_solver import ThalwegContribSolver

    ContribSolverFactory.register("thalweg", doc=_DESCRIPTION)(ThalwegContribSolver)

# This replaces the generic wrapper that the registration above adds under the same name.
SolverFactory.register("thalweg", doc=_DESCRIPTION)(ThalwegSolver)
