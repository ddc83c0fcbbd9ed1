"""Pyomo's own solver test models, from the installed package, with duals: Thalweg beside Ipopt and SCIP.

    python benchmarks/pyomo_models.py [--ipopt PATH] [--scip PATH]

The package omits the models' baseline solutions. So a solver passes a model if it meets the model's own
validation of the status, its point is feasible and as good as the other solvers', and its duals satisfy the
KKT conditions as Pyomo evaluates them. SCIP is not asked for duals, since its AMPL interface returns none.
The exit status is 1 if Thalweg fails a model that another solver passes.
"""

import argparse
import logging
import sys
import unittest

import pyomo.environ as pyo
import pyomo.kernel as pmo
import pyomo.solvers.tests.models  # noqa: F401 (registers the models)
from pyomo.common.collections import ComponentMap
from pyomo.core.expr import differentiate, identify_variables
from pyomo.core.kernel.block import IBlock
from pyomo.solvers.tests.models.base import all_models

NO_POINT_CONDITIONS = ("infeasible", "unbounded", "infeasibleOrUnbounded")
TOLERANCE = 1e-3  # that of Pyomo's own comparisons


def check_side(name, value, lower, upper, multiplier):
    """Check feasibility, and that a minimisation's `multiplier` belongs to an active side."""
    for side, sign in (lower, 1), (upper, -1):
        slack = float("inf") if side is None else sign * (value - side)
        assert slack >= -TOLERANCE, f"{name} is violated"
        assert sign * multiplier <= TOLERANCE or slack <= TOLERANCE, f"{name} has the multiplier {multiplier}"


def check_point(model, has_duals):
    """Check the loaded point and duals of `model`, and return its objective as a minimisation."""
    objective = next(model.component_data_objects(pyo.Objective, active=True))
    sign, gradient = int(objective.sense), ComponentMap()

    def add_gradient(expression, factor):
        for variable in identify_variables(expression, include_fixed=False):
            slope = differentiate(expression, wrt=variable, mode="reverse_numeric")
            gradient[variable] = gradient.get(variable, 0.0) + factor * slope

    add_gradient(objective.expr, sign)
    for row in model.component_data_objects(pyo.Constraint, active=True):
        is_written = (row.has_lb() or row.has_ub()) and not pyo.is_fixed(row.body)
        dual = sign * model.dual[row] if has_duals and is_written else 0.0
        if is_written:
            check_side(row.name, pyo.value(row.body), row.lb, row.ub, dual)
            add_gradient(row.body, -dual)
    for variable, slope in gradient.items():
        is_integer = not variable.is_continuous()
        assert not is_integer or abs(variable.value - round(variable.value)) <= TOLERANCE, (
            "a fractional value"
        )
        multiplier = slope if has_duals and not is_integer else 0.0
        check_side(variable.name, variable.value, variable.lb, variable.ub, multiplier)
    return sign * pyo.value(objective)


def solve_model(model_class, solver, has_duals):
    """Return the checked objective of `solver` on `model_class`, or 0 if it rightly finds no point."""
    case = model_class()
    case.generate_model([])
    case.warmstart_model()
    model = case.model
    if has_duals:
        suffix_class = pmo.suffix if isinstance(model, IBlock) else pyo.Suffix
        model.dual = suffix_class(direction=suffix_class.IMPORT)
    results = solver.solve(model, load_solutions=False, symbolic_solver_labels=True)
    case.post_solve_test_validation(unittest.TestCase(), results)
    if str(results.solver.termination_condition) in NO_POINT_CONDITIONS:
        return 0.0
    if isinstance(model, IBlock):
        model.load_solution(results.Solution)
    else:
        model.solutions.load_from(results)
    # The duals of a special ordered set's rows hold only with its zero pattern fixed.
    return check_point(model, has_duals and not model_class.capabilities & {"sos1", "sos2"})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ipopt", default="ipopt", help="the executable, from conda-forge's package ipopt")
    parser.add_argument("--scip", default="scip", help="the executable, from conda-forge's package scip")
    args = parser.parse_args()
    logging.disable(logging.ERROR)
    solvers = {"thalweg": pyo.SolverFactory("thalweg")}
    solvers |= {name: pyo.SolverFactory(name, executable=getattr(args, name)) for name in ("ipopt", "scip")}
    passed = {name: set() for name in solvers}
    for model_name in sorted(all_models()):
        model_class, objectives = all_models(model_name), {}
        for name, solver in solvers.items():
            if all(solver.has_capability(capability) for capability in model_class.capabilities):
                try:
                    objectives[name] = solve_model(model_class, solver, has_duals=name != "scip")
                except Exception as error:
                    print(f"{model_name}, {name}: {error!r:.150}", flush=True)
        for name, objective in objectives.items():
            if objective <= min(objectives.values()) + TOLERANCE * max(1.0, abs(objective)):
                passed[name].add(model_name)
    for name, models in passed.items():
        print(f"{name} passes {len(models)} of {len(all_models())}")
    missed = set().union(*passed.values()) - passed["thalweg"]
    print("Passed by another solver only:", ", ".join(sorted(missed)) or "none")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
