import subprocess
import sys

import numpy as np
import pytest

from thalweg import log
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.expressions import derivatives
from thalweg.minlp.presolve.pipeline import presolve
from thalweg.minlp.problem import Problem
from thalweg.minlp.subsolvers import nlp_solver
from thalweg.minlp.subsolvers.nlp_model import INTERIOR_POINT, SQP
from thalweg.minlp.subsolvers.nlp_solver import LocalNlpSolver
from thalweg.minlp.subsolvers.scipy_nlp import ScipyBackend


@pytest.fixture(params=["default", "scipy"])
def each_backend(request, monkeypatch):
    if request.param == "scipy":
        monkeypatch.setattr(nlp_solver, "_BACKEND_TYPE", ScipyBackend)


@pytest.mark.parametrize("exact_hessian", [True, False])
@pytest.mark.parametrize("first_is_fixed", [False, True])
@pytest.mark.parametrize("method", [SQP, INTERIOR_POINT])
@pytest.mark.usefixtures("each_backend")
def test_hock_schittkowski_71(method, first_is_fixed, exact_hessian, monkeypatch):
    if not exact_hessian:
        monkeypatch.setattr(derivatives, "_MAX_HESSIAN_CONTRIBUTIONS", 0)
    problem = Problem()
    x = problem.continuous("x", 1, 5, shape=4)
    problem.require(x[0] * x[1] * x[2] * x[3] >= 25, (x**2).sum() == 40)
    problem.minimize(x[0] * x[3] * x[:3].sum() + x[2])
    solver = LocalNlpSolver(presolve(problem.build_instance()).original_tape, Deadline(np.inf))
    solution = solver.solve(
        np.ones(4), np.array([1 if first_is_fixed else 5, 5, 5, 5.0]), np.array([1, 5, 5, 1.0]), method
    )
    assert solution.violation < 1e-7 and solution.objective == pytest.approx(17.0140173, rel=1e-6)


def test_bqpd_prints_nothing_when_it_needs_more_workspace(capfd):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, 200)) * (rng.random((200, 200)) < 0.03) + np.eye(200)
    problem, expected = Problem(), rng.random(200)
    x = problem.continuous("x", -9, 9, shape=200)
    problem.require(matrix @ x == matrix @ expected)
    problem.minimize((x**2).sum())
    instance = problem.build_instance()
    solver = LocalNlpSolver(presolve(instance).original_tape, Deadline(), is_final=True)
    capfd.readouterr()
    assert solver.solve(instance.lower, instance.upper, np.zeros(200)).x == pytest.approx(expected, abs=1e-6)
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("size", [5, 450])  # the larger one is beyond SQP's size limit
def test_local_solve_with_a_domain_and_a_repeated_equality(size):
    """Maximum entropy: the optimum is a softmax, and the dual follows from its normalising sum."""
    problem, costs = Problem(), np.linspace(0, 1, size)
    x = problem.continuous("x", 0, 10, shape=size)
    problem.require(x.sum() == size, name="total")
    problem.require(2 * x.sum() == 2 * size, name="repeated")
    problem.minimize((x * log(x) + costs * x).sum())
    result, scale = problem.solve(method="local"), 1 / np.exp(-costs).mean()
    assert result.status == "local" and result[x] == pytest.approx(scale * np.exp(-costs), abs=1e-5)
    dual = result.get_dual("total") + 2 * result.get_dual("repeated")
    assert dual == pytest.approx(np.log(scale) + 1, abs=1e-5)


def test_the_solver_proves_an_optimum_without_unopy():
    source = """
import sys
sys.modules["unopy"] = None
import thalweg as tw
problem = tw.Problem()
x, n = problem.continuous("x", 1, 5, shape=3), problem.integer("n", 1, 5)
problem.require(n * x[0] * x[1] * x[2] >= 25, n**2 + (x**2).sum() == 40)
problem.minimize(n * x[2] * (n + x[0] + x[1]) + x[1])
result = problem.solve()
print(result.status, result.objective)
"""
    status, objective = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert status == "optimal" and float(objective) == pytest.approx(17.0140173, rel=1e-4)
