import os
import subprocess
import sys
from pathlib import Path

import pyomo.environ as pyo
import pytest

from tests.minlp.io.samples import (
    CONVEX_MODEL_OPTIMUM,
    build_convex_model,
    build_market_split_model,
    build_nearly_feasible_model,
    build_nonconvex_model,
)

Condition = pyo.TerminationCondition


def test_no_import_and_no_path_is_needed():
    script = """
import sys
assert "thalweg" not in sys.modules
from pyomo.opt import SolverFactory
import pyomo.environ as pyo
assert "thalweg.graph" not in sys.modules
m = pyo.ConcreteModel()
m.x = pyo.Var(bounds=(-1, 2))
m.f = pyo.Objective(expr=m.x**2, sense=pyo.maximize)
solver = SolverFactory("thalweg")
assert solver.available() and solver.version()
results = solver.solve(m)
pyo.assert_optimal_termination(results)
print(round(m.x.value, 6), round(results.problem.lower_bound, 2), round(results.problem.upper_bound, 2))
"""
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | {"PATH": ""}
    )
    assert process.stdout == "2.0 4.0 4.0\n", process.stderr


def test_values_bounds_and_tee(capsys, tmp_path):
    m = build_convex_model()
    results = pyo.SolverFactory("thalweg").solve(
        m, tee=True, logfile=str(tmp_path / "log"), symbolic_solver_labels=True
    )
    assert pyo.check_optimal_termination(results)
    assert (m.count.value, m.on.value, m.in_rows.value) == (2, 1, 4)
    assert results.problem.lower_bound <= results.problem.upper_bound == pytest.approx(m.cost())
    assert m.cost() == pytest.approx(CONVEX_MODEL_OPTIMUM, rel=1e-4)
    assert "best point" in (tmp_path / "log").read_text() == capsys.readouterr().out
    pyo.SolverFactory("thalweg").solve(m, warmstart=True)
    assert capsys.readouterr().out == ""


def build_infeasible_model():
    m = build_nonconvex_model()
    m.impossible = pyo.Constraint(expr=pyo.sin(m.x) + m.n >= 4.1)
    return m


def build_unbounded_model():
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(), pyo.Var(bounds=(0, 1))
    m.f = pyo.Objective(expr=m.x + m.y)
    m.c = pyo.Constraint(expr=m.x <= m.y)
    return m


@pytest.mark.parametrize(
    ("model", "arguments", "condition"),
    [
        (build_infeasible_model, {}, Condition.infeasible),
        (build_unbounded_model, {}, Condition.unbounded),
        (build_nonconvex_model, {"options": {"bonmin.algorithm": "B-BB"}}, Condition.feasible),
        (build_infeasible_model, {"timelimit": 0}, Condition.maxTimeLimit),
        (build_market_split_model, {"timelimit": 0.3}, Condition.maxTimeLimit),
        (build_market_split_model, {"options": {"time_limit": 0.3}}, Condition.maxTimeLimit),
        (build_market_split_model, {"options_string": "node_limit=5"}, Condition.feasible),
    ],
)
def test_termination_conditions(model, arguments, condition):
    results = pyo.SolverFactory("thalweg").solve(model(), **arguments)
    assert results.solver.termination_condition == condition
    assert not pyo.check_optimal_termination(results)


def test_feasibility_tolerance():
    solver, model = pyo.SolverFactory("thalweg"), build_nearly_feasible_model()
    assert solver.solve(model).solver.termination_condition == Condition.infeasible
    assert pyo.check_optimal_termination(solver.solve(model, options={"feasibility_tolerance": 1e-2}))


def test_a_limit_returns_the_incumbent_and_obeys_load_solutions():
    m, solver = build_market_split_model(), pyo.SolverFactory("thalweg")
    solver.options["node_limit"] = 50
    start = m.cost()
    results = solver.solve(m, load_solutions=False)
    assert m.cost() == start
    m.solutions.load_from(results)
    assert m.cost() == pytest.approx(results.problem.upper_bound)
    assert m.cost() < start


def test_pyomos_generic_driver_runs_the_command():
    """As AMPL and JuMP do, it starts `thalweg FILE -AMPL` and reads the .sol file."""
    m = build_nonconvex_model()
    solver = pyo.SolverFactory("asl:thalweg", executable=str(Path(sys.executable).with_name("thalweg")))
    assert solver.available()
    assert pyo.check_optimal_termination(solver.solve(m, options={"bonmin.time_limit": 60}))
    assert m.cost() == pytest.approx(-10, rel=1e-4)
