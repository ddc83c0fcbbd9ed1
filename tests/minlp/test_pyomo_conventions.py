import json
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.factory import SolverFactory as ContribSolverFactory
from pyomo.contrib.solver.common.results import TerminationCondition as ContribCondition
from pyomo.contrib.solver.common.util import NoOptimalSolutionError
from pyomo.contrib.solver.solvers.asl_sol_reader import parse_asl_sol_file
from pyomo.core.expr.calculus.derivatives import differentiate
from pyomo.gdp import Disjunction

import thalweg as tw
from tests.minlp.io.samples import build_market_split_model
from thalweg import nn
from thalweg.cli.main import main

Condition = pyo.TerminationCondition


def build_quadratic_model(sign=1):
    """By Lagrange: x = 4/3 and the dual is 8/3. z and w are at a bound, with slopes 2 and -1."""
    m = pyo.ConcreteModel()
    m.x, m.y, m.z, m.w = (pyo.Var(bounds=(lower, 10)) for lower in (0, 0, 1, 0))
    m.demand = pyo.Constraint(expr=m.x + m.y >= 2)
    cost = m.x**2 + 2 * m.y**2 + m.z**2 - m.w
    m.cost = pyo.Objective(expr=sign * cost, sense=pyo.minimize if sign > 0 else pyo.maximize)
    return m


def add_import_suffixes(model, *names):
    for name in names:
        model.add_component(name, pyo.Suffix(direction=pyo.Suffix.IMPORT))
    return model


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("method", "condition"), [("auto", "optimal"), ("local", "locallyOptimal")])
def test_suffixes_hold_derivatives_of_the_objective(sign, method, condition):
    m = add_import_suffixes(build_quadratic_model(sign), "dual", "rc", "ipopt_zL_out", "ipopt_zU_out")
    results = pyo.SolverFactory("thalweg").solve(m, options={"method": method})
    assert results.solver.termination_condition == condition and pyo.check_optimal_termination(results)
    assert (m.x.value, sign * m.dual[m.demand]) == pytest.approx((4 / 3, 8 / 3), abs=1e-6)
    for suffix, expected in (m.rc, [0, 2, -1]), (m.ipopt_zL_out, [0, 2, 0]), (m.ipopt_zU_out, [0, 0, -1]):
        assert [sign * suffix[v] for v in (m.x, m.z, m.w)] == pytest.approx(expected, abs=1e-6)


def test_missing_duals_are_never_silent(caplog):
    m = add_import_suffixes(pyo.ConcreteModel(), "dual")
    m.x = pyo.Var(bounds=(-1, 1))
    m.limit, m.cost = pyo.Constraint(expr=m.x <= 0.9), pyo.Objective(expr=abs(m.x - 0.3) + 0.5 * m.x)
    with pytest.raises(tw.InputError, match="kink"):
        pyo.SolverFactory("thalweg").solve(m)
    assert m.x.value == pytest.approx(0.3)
    m.impossible = pyo.Constraint(expr=m.x >= 2)
    assert pyo.SolverFactory("thalweg").solve(m).solver.termination_condition == Condition.infeasible
    assert "no duals" in caplog.text


def test_the_contrib_interface():
    m, solver = add_import_suffixes(build_quadratic_model(), "dual"), ContribSolverFactory("thalweg")
    results = solver.solve(m, rel_gap=1e-6, time_limit=60)
    assert (m.x.value, m.dual[m.demand]) == pytest.approx((4 / 3, 8 / 3))
    assert results.objective_bound <= results.incumbent_objective == pytest.approx(m.cost())
    assert results.solution_loader.get_reduced_costs([m.z])[m.z] == pytest.approx(2)
    with pytest.raises(NoOptimalSolutionError):
        solver.solve(m, solver_options={"cutoff": -100})
    m = build_market_split_model()
    results = solver.solve(m, solver_options={"node_limit": 20}, raise_exception_on_nonoptimal_result=False)
    assert results.termination_condition == ContribCondition.iterationLimit
    results.solution_loader.solution(1).load_vars()
    assert m.cost() >= results.incumbent_objective - 1e-6


@pytest.mark.parametrize("options", [{}, {"method": "local"}, {"node_limit": 1}])
def test_gdpopt_adds_outer_approximation_cuts(options):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(-5, 9)), pyo.Var(bounds=(-5, 9))
    circles = [[(m.x - a) ** 2 + (m.y - b) ** 2 <= 1] for a, b in [(0, 0), (4, 1), (2, 4)]]
    m.choice, m.cost = Disjunction(expr=circles), pyo.Objective(expr=(m.x - 8) ** 2 + (m.y - 4) ** 2)
    pyo.SolverFactory("gdpopt.loa").solve(
        m, mip_solver="thalweg", nlp_solver="thalweg", nlp_solver_args={"options": options}
    )
    assert m.cost() == pytest.approx(16, rel=1e-4)


@pytest.mark.parametrize("factory", [pyo.SolverFactory, ContribSolverFactory])
def test_a_refusal_names_the_constraint_and_no_file(factory):
    m = build_quadratic_model()
    m.gamma = pyo.ExternalFunction(library="gsl.so", function="gsl_sf_gamma")
    m.balance = pyo.Constraint(expr=m.gamma(m.x) <= 3)
    with pytest.raises(tw.InputError, match="in constraint 'balance', the imported function") as error:
        factory("thalweg").solve(m)
    assert ".nl" not in str(error.value)


def test_the_sol_file_holds_duals(tmp_path, capsys):
    build_quadratic_model(-1).write(str(tmp_path / "stub.nl"))
    assert main(["-s", str(tmp_path / "stub")]) == main(["-="]) == 0
    assert "solution_limit " in capsys.readouterr().out
    with (tmp_path / "stub.sol").open() as file:
        assert parse_asl_sol_file(file).duals == pytest.approx([-8 / 3])


def test_the_solve_command_reports_duals_solutions_and_conflicts(tmp_path, capsys):
    def run_command(*flags):
        m.write(str(tmp_path / "stub.nl"), io_options={"symbolic_solver_labels": True})
        assert main(["solve", str(tmp_path / "stub.nl"), *flags]) == 0
        text = capsys.readouterr().out
        assert main(["solve", str(tmp_path / "stub.nl"), *flags, "--json"]) == 0
        return text, json.loads(capsys.readouterr().out)

    m = build_quadratic_model()
    text, report = run_command("--duals", "--solutions", "3", "--cutoff", "0")
    assert "demand = 2.66666" in text and report["reduced_costs"]["z"] == pytest.approx(2)
    assert report["solutions"][0]["values"] == report["values"]
    m.capacity = pyo.Constraint(expr=m.x + m.y + m.z <= 2.5)
    text, report = run_command("--find-conflict")
    assert report["conflict"] == ["demand", "capacity", "lower bound of z"] and "  capacity\n" in text


@pytest.fixture
def network():
    rng = np.random.default_rng(1)
    weights = [0.5 * rng.normal(size=shape) for shape in [(2, 30), 30, (30, 30), 30, (30, 2), 2]]
    return nn.Model(nn.Sequential(nn.Dense(30), tw.tanh, nn.Dense(30), tw.tanh, nn.Dense(2)), weights)


@pytest.mark.parametrize("factory", [pyo.SolverFactory, ContribSolverFactory])
@pytest.mark.parametrize("has_output_variable", [False, True])
def test_a_model_embedded_in_pyomo_is_proved(network, factory, has_output_variable):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(2), bounds=(-2, 2))
    cost, emission = tw.embed(network, [m.x[0], 0.5 * m.x[1] + 1])
    m.limit = pyo.Constraint(expr=emission <= 0.5)
    if has_output_variable:
        m.y = pyo.Var()
        m.definition, cost = pyo.Constraint(expr=m.y == cost), m.y
    m.cost = pyo.Objective(expr=cost)
    m = pickle.loads(pickle.dumps(m.clone()))
    options = {"options" if factory is pyo.SolverFactory else "solver_options": {"node_limit": 20_000}}
    results = factory("thalweg").solve(m, **options)
    assert factory is ContribSolverFactory or pyo.check_optimal_termination(results)
    grid = network.predict(
        np.stack(np.meshgrid(np.linspace(-2, 2, 200), np.linspace(0, 2, 200)), -1).reshape(-1, 2)
    )
    assert m.cost() == pytest.approx(network.predict([[m.x[0](), 0.5 * m.x[1]() + 1]])[0, 0], abs=1e-4)
    assert m.cost() <= grid[grid[:, 1] <= 0.5, 0].min() + 1e-3 and m.limit.body() <= 0.5 + 1e-6


def test_pyomo_evaluates_and_differentiates_an_embedded_model(network):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(2), initialize=0.3)
    output = tw.embed(network, m.x)[1]
    value, slope = pyo.value(output), differentiate(output, wrt=m.x[0], mode="reverse_numeric")
    assert value == pytest.approx(network.predict([[0.3, 0.3]])[0, 1], abs=1e-5)
    m.x[0].value += 1e-6
    assert slope == pytest.approx((pyo.value(output) - value) / 1e-6, rel=1e-3)


@pytest.mark.parametrize("factory", [pyo.SolverFactory, ContribSolverFactory])
@pytest.mark.parametrize(
    ("level", "sets", "costs", "fixed_value", "expected"),
    [
        (1, [[0, 1], [1, 2]], [2, 3, 0.5], None, [0, 1, 0]),  # a shared member
        (2, [[0, 1, 2]], [1, 0, 2], None, [0, None, 1]),  # a member in no expression
        (2, [[0, 1, 2]], [1, 1, 2], 0, [0, 0, 1]),
        (1, [[0, 1, 2]], [1, 1, 2], 1, [0, 1, 0]),
    ],
)
def test_sos_members_that_an_nl_file_would_lose(factory, level, sets, costs, fixed_value, expected):
    m = add_import_suffixes(pyo.ConcreteModel(), "rc")
    m.x = pyo.Var(range(3), bounds=(0, 1))
    m.profit = pyo.Objective(expr=sum(c * m.x[i] for i, c in enumerate(costs) if c), sense=pyo.maximize)
    m.sets = pyo.SOSConstraint(range(len(sets)), rule=lambda m, k: [m.x[i] for i in sets[k]], sos=level)
    if fixed_value is not None:
        m.x[1].fix(fixed_value)
    factory("thalweg").solve(m)
    for index, value in enumerate(expected):
        assert value is None or m.x[index].value == pytest.approx(value, abs=1e-6)
    assert all(constraint.active for constraint in m.sets.values())


def test_contrib_solver_on_constraints_without_free_variables():
    m = build_quadratic_model()
    m.z.fix(5)
    m.limit = pyo.Constraint(expr=m.z <= 3)
    solver = ContribSolverFactory("thalweg")
    results = solver.solve(m, load_solutions=False, raise_exception_on_nonoptimal_result=False)
    assert results.termination_condition == ContribCondition.provenInfeasible
    for variable in m.x, m.y, m.w:
        variable.fix(1)
    with pytest.raises(ValueError, match="no unfixed variable"):
        solver.solve(m)
