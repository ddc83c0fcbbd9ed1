"""Branch and price on general problems, against SCIP and against the cooling plant's own search."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pyscipopt
import pytest

import thalweg as tw
from tests.chillers.plants import read_example
from thalweg.chillers import dispatch, plant_problem
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.decomposition import search
from thalweg.minlp.decomposition.extraction import extract_separable_problem
from thalweg.minlp.spatial.tree import BranchAndBoundTree


def build_units_problem(seed, demand=None):
    """Three units with cubic costs. The seed's bits select how the model is written."""
    rng, problem = np.random.default_rng(seed), tw.Problem()
    has_reversed_switch, has_defined_cost, has_shared_variable, has_objective_variable = (
        seed >> bit & 1 for bit in range(4)
    )
    shared = problem.continuous("shared", 0.8, 1.3) if has_shared_variable else 1.0
    costs, outputs, emissions = [7.0 + (shared - 1) ** 2], [], []
    for unit in range(3):
        x, switch = problem.continuous(f"x{unit}", 0), problem.binary(f"switch{unit}")
        on = 1 - switch if has_reversed_switch else switch
        problem.require(x <= rng.uniform(6, 10) * on, x >= 2 * on)
        cost = rng.uniform(1, 2) * (3 * x - 0.6 * x * x + 0.04 * x**3) * shared + rng.uniform(1, 3) * on + 0.5
        if has_defined_cost:
            variable = problem.continuous(f"cost{unit}")
            problem.require((2 + 0.1 * x) * variable == cost)
            cost = variable
        costs.append(cost)
        outputs.append(x * shared)
        emissions.append(rng.uniform(1, 2) * x + 1 - on)
    problem.require(sum(outputs) == (demand or rng.uniform(5, 12)), sum(emissions) <= 25, sum(emissions) >= 8)
    if has_objective_variable:
        profit = problem.continuous("profit", upper=np.inf)
        problem.require(2 * profit <= -sum(costs))
        problem.maximize(profit)
    else:
        problem.minimize(sum(costs))
    return problem


def solve_with_scip(problem, path):
    problem.write_nl(path)
    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.setParam("limits/gap", 1e-3)
    model.optimize()
    return model.getObjVal()


@pytest.fixture
def without_spatial_search(monkeypatch):
    monkeypatch.delattr(BranchAndBoundTree, "run")


@pytest.mark.parametrize("seed", [3, 5, 8])
def test_optimum_agrees_with_scip(seed, tmp_path, without_spatial_search):
    problem = build_units_problem(seed)
    result, expected = problem.solve(), solve_with_scip(problem, tmp_path / "units.nl")
    assert result.status == "optimal"
    assert (result.objective, result.bound) == pytest.approx((expected, expected), rel=1e-3)


def test_excess_demand_is_infeasible(without_spatial_search):
    assert build_units_problem(0, demand=24.9).solve().status == "infeasible"


def test_plant_read_from_nl_has_the_dispatch_optimum(tmp_path, without_spatial_search):
    plant = read_example("plant")
    plant_problem(plant, 2000).write_nl(tmp_path / "plant.nl")
    result = tw.read_nl(tmp_path / "plant.nl").solve()
    assert result.status == "optimal"
    assert result.objective == pytest.approx(dispatch(plant, 2000).power_kw, rel=1e-4)


def test_identical_units_share_a_class():
    problem = tw.Problem()
    x = problem.continuous("x", 0, 10, shape=5)
    problem.require(x.sum() == 17)
    problem.minimize((3 * x - 0.6 * x**2 + 0.04 * x**3).sum())
    extracted = extract_separable_problem(problem.build_instance(), Deadline())
    assert search.BlockClasses(extracted.problem).block_class.tolist() == [0] * 5


def test_a_block_with_a_pole_is_left_to_the_spatial_search():
    problem = tw.Problem()
    x = problem.continuous("x", 0, 10, shape=3)
    problem.require(x.sum() == 17)
    problem.minimize((1 / x - 0.6 * x**2).sum())
    with np.errstate(divide="ignore"):
        assert extract_separable_problem(problem.build_instance(), Deadline()) is None


def test_the_spatial_search_finishes_a_stalled_decomposition(monkeypatch):
    problem = build_units_problem(0)
    expected = problem.solve().objective
    limits = replace(PARAMETERS.decomposition, stall_node_count=1)
    monkeypatch.setattr(search, "PARAMETERS", replace(PARAMETERS, decomposition=limits))
    result = problem.solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=2e-4))


def test_objective_variable_at_its_own_bound(monkeypatch):
    refine_cells = Mock(wraps=search.refine_cells)
    monkeypatch.setattr(search, "refine_cells", refine_cells)
    problem = tw.Problem()
    x, cost = problem.continuous("x", 0, 3, shape=3), problem.continuous("cost", lower=-4)
    shared = problem.continuous("shared", 1, 2)
    problem.require(x.sum() == 4, cost == ([0.3, 0.5, 0.7] * x**3 - 2 * shared * x**2 + tw.sin(2 * x)).sum())
    problem.minimize(2 * cost + 1)
    result = problem.solve()
    assert result.status == "optimal" and result.objective == pytest.approx(-7, rel=1e-4)
    assert refine_cells.call_count < 18  # the cells alone need 26 refinements to close the gap
